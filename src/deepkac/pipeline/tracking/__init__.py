"""A copy of each run in MLflow."""
