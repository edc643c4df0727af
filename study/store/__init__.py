"""The one writer to MLflow, and the outbox on disk that stands before it."""

from study.core.quiet import quiet_mlflow

quiet_mlflow()
