"""Long measurements of accuracy and speed. Run them from the repository's root with `python -m benchmarks.<name>`."""
