"""Reads the MLflow experiments that other programs have written."""

from collections.abc import Iterator
from typing import NamedTuple

from study.core.records import Tag
from study.store.client import Store


class PlainRun(NamedTuple):
    """One run with the last value of each metric."""

    name: str
    is_finished: bool
    params: dict[str, str]
    metrics: dict[str, float]


def plain_experiments(store: Store) -> dict[str, str]:
    """By name, the ids of the experiments that have runs, and were not written by this package."""
    found = store.tables.experiments() if store.tables else store.client.search_experiments()
    return {
        experiment.name: experiment.experiment_id
        for experiment in found
        if experiment.lifecycle_stage == "active"
        and experiment.tags.keys().isdisjoint((Tag.MANIFEST, Tag.NAME, Tag.REPORT_OF, Tag.CELLS_OF))
        and not experiment.name.endswith(" (report)")
        and (experiment.name != "Default" or any(store.tagged_runs(experiment.experiment_id)))
    }


def plain_runs(store: Store, experiment_id: str) -> Iterator[PlainRun]:
    """The runs that have not been deleted, oldest first."""
    for mlflow_id, status, tags in store.tagged_runs(experiment_id):
        name = tags.get("mlflow.runName", mlflow_id)
        yield PlainRun(
            name, status == "FINISHED", store.params(mlflow_id), store.last_metrics(mlflow_id)
        )
