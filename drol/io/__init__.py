"""Everything that touches a file, the store or MLflow."""
