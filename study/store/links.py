"""Addresses of pages in MLflow's UI."""

from collections.abc import Sequence
from urllib.parse import urlencode

from study.core.passwords import public_address

HOST, USUAL_PORT = "127.0.0.1", 5050
"""Where `study ui` listens, unless that port is taken. A report's links lead there."""


def server_address(tracking_uri: str) -> str | None:
    """The address of the MLflow server that the URI names, without any password, or None."""
    is_server = tracking_uri.lower().startswith(("http://", "https://"))
    return public_address(tracking_uri).rstrip("/") if is_server else None


def ui_address(tracking_uri: str) -> str:
    """Where the UI of this store is, or will be once `study ui` has started it."""
    return server_address(tracking_uri) or f"http://{HOST}:{USUAL_PORT}"


def runs_page(experiment_id: str, **query: str) -> str:
    """The path of the list of an experiment's runs."""
    # Without the workflow type, the UI opens on a page for language models, which shows no runs.
    arguments = urlencode({"workflowType": "machine_learning"} | query)
    return f"/#/experiments/{experiment_id}/runs?{arguments}"


def link_to_view(experiment_id: str, key: str) -> str:
    """The list under a saved view, relative to any other page of the UI."""
    return runs_page(experiment_id, viewStateShareKey=key).removeprefix("/")


def link_to_runs(experiment_id: str, mlflow_ids: Sequence[str], order: str) -> str:
    """The list of just these runs, sorted by any column `order`, relative to any other page."""
    query = {"searchFilter": f"attributes.run_id IN ({','.join(map(repr, mlflow_ids))})"}
    query |= {"orderByKey": order} if order else {}
    return runs_page(experiment_id, **query).removeprefix("/")


def artifact_page(experiment_id: str, mlflow_id: str, path: str) -> str:
    """The page that shows one of a run's files, relative to any other page of the UI."""
    run = f"#/experiments/{experiment_id}/runs/{mlflow_id}"
    return f"{run}/artifacts/{path}?workflowType=machine_learning"
