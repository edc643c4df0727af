"""The one training loop. It needs neither Ray nor MLflow."""
