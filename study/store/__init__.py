"""Writes and reads a study's records. It is the only package that uses MLflow.

Writing: `recorder` puts `messages` in the `outbox` on disk, and `delivery` takes them to MLflow
through `writer`. It keeps a `local_copy` of a remote store's records.
Reading: `reader` loads a study's `history`, and never writes. Both go through `client`.
MLflow's UI: `view` says what it is to show, `publishing` renews that, and `ui` serves it.
"""

from study.core.quiet import quiet_mlflow

quiet_mlflow()
