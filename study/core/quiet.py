"""Sets the environment variables that MLflow reads when it is imported."""

import os


def quiet_mlflow() -> None:
    """Turns off MLflow's telemetry, logging and retries. Values set by the user are kept."""
    # Without these first two, MLflow contacts its makers.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # The outbox does the retrying, and MLflow's own retries would delay a command for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
