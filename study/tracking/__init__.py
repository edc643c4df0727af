"""The one writer to MLflow, and the outbox on disk that stands before it."""
