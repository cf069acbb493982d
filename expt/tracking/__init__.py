"""From the sweep's folder to MLflow."""
