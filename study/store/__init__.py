"""Writes and reads a study's records. It is the only package that uses MLflow.

Writing: `recorder` puts `messages` in the `outbox` on disk, and `writer` delivers them to MLflow.
Reading: `reader` loads a study, and never writes. Both go through `client`.
"""

from study.core.quiet import quiet_mlflow

quiet_mlflow()
