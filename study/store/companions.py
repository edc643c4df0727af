"""The two experiments beside a study's own: one holds its report, and one a row for each cell.

So the study's experiment holds nothing but training runs.
"""

from itertools import chain, count

from mlflow.entities import Experiment

from study.core.records import Tag
from study.core.settings import digest
from study.store.client import Store
from study.store.experiments import free_name
from study.store.links import server_address

REPORT, CELLS = "report", "cells"
_TAGS = {REPORT: Tag.REPORT_OF, CELLS: Tag.CELLS_OF}
KIND_TAG = {"mlflow.experimentKind": "custom_model_development"}
"""Without it, the UI may take an experiment for one about language models."""


def companions(store: Store, study: Experiment, name: str, kind: str) -> list[Experiment]:
    """The study's experiments of one kind, also deleted ones. The active ones come first."""
    found = store.experiments(_TAGS[kind], study.experiment_id)
    if not found and kind == REPORT and Tag.DESCRIPTION in study.tags:
        # An earlier format's is known by its name.
        named = store.experiments(name=f"{name} (report)")
        found = [experiment for experiment in named if Tag.REPORT_OF not in experiment.tags]
    return sorted(found, key=lambda experiment: experiment.lifecycle_stage != "active")


def restored(store: Store, study: Experiment, name: str, kind: str) -> Experiment | None:
    """The companion, if there is one. A deleted one is restored, so that its links work again."""
    experiment = next(iter(companions(store, study, name, kind)), None)
    if experiment and experiment.lifecycle_stage != "active":
        store.client.restore_experiment(experiment.experiment_id)
    return experiment


def companion_id(store: Store, study: Experiment, name: str, kind: str) -> str:
    """The id of the companion, which is restored or made if need be."""
    if experiment := restored(store, study, name, kind):
        return str(experiment.experiment_id)
    folder = store.workspace.artifact_folder(name) / kind
    is_local = not server_address(store.workspace.tracking_uri)
    endings = chain([kind], (f"{kind} {number}" for number in count(2)))
    return store.client.create_experiment(
        free_name(store, (f"{study.name} ({ending})" for ending in endings)),
        folder.as_uri() if is_local else None,
        {_TAGS[kind].value: study.experiment_id, **KIND_TAG},
    )


def report_holder(store: Store, experiment_id: str) -> str | None:
    """The id of the run whose file is the report, if there is one. A deleted one is restored."""
    for mlflow_id, *_ in store.tagged_runs(experiment_id):
        return mlflow_id
    for mlflow_id, *_ in store.tagged_runs(experiment_id, deleted=True):
        store.client.restore_run(mlflow_id)
        return mlflow_id
    return None


def manifest_digest(study: Experiment) -> str:
    """Tells whether the list of cells is that of the study as it was last run."""
    return digest(study.tags.get(Tag.MANIFEST))
