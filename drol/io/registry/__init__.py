"""The mirror of a project's history in MLflow."""
