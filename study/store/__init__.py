"""Writes and reads a study's records. It is the only package that uses MLflow.

Writing: `recorder` puts `messages` in the `outbox` on disk, and `delivery` takes them to MLflow
through `writer`. It keeps a `local_copy` of a remote store's records.
Reading: `reader` loads a study's `history`, and never writes. Both go through `client`, and
`experiments` finds the study there. `imports` adds imported rows to what is read, `stored_code`
lists the users' code, and `past` offers that to planning. `cleaning` removes what is not needed.
MLflow's UI: `view` says what it is to show, `publishing` renews that, and `ui` serves it.
"""

from study.core.quiet import quiet_mlflow

quiet_mlflow()
