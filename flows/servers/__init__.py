"""The local Prefect and MLflow servers, and the deployments that run on them."""
