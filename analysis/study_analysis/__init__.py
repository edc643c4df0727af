"""From MLflow to tables and reports. Imports neither torch nor Ray."""

from study.core.quiet import quiet_mlflow

quiet_mlflow()
