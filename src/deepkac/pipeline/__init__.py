"""The Hydra entry point, its tasks, MLflow tracking and reports."""
