"""Long measurements of accuracy and speed. Run them from the repository's root with `python -m benchmarks.<name>`."""

import tasks  # noqa: F401  (it switches telemetry off before any library loads)
