"""Finds a study's MLflow experiment. It is known by the study's id, and may have any name."""

import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from mlflow.entities import Experiment

from study.core.errors import InputError
from study.core.identity import Identity
from study.core.passwords import may_hold_password
from study.core.records import Tag
from study.store.client import Store, manifest_of

_FOLDER_NAME = re.compile(r"\w[\w .+-]{0,99}")


def identity_tags(name: str, identity: Identity) -> dict[str, str]:
    """The tags that make an experiment that of a study. It has an id for each of its folders."""
    return {f"{Tag.ID}.{identity.id}": "true", Tag.NAME.value: name}


def study_name(experiment: Experiment) -> str:
    """The name of the study in an experiment, made safe for use as a folder's."""
    name = experiment.tags.get(Tag.NAME) or (manifest_of(experiment) or experiment).name
    return name if _FOLDER_NAME.fullmatch(name) else "study"


def own_experiment(store: Store, name: str, identity: Identity) -> Experiment | None:
    """The experiment of the study in the folder `name`, also if it has been deleted."""
    if tagged := store.experiments(f"{Tag.ID}.{identity.id}", "true"):
        return _preferred(tagged, name)
    may_be_former = identity.is_former or store.workspace.is_own
    own = [
        experiment
        for experiment in _named(store, name, may_be_former)
        if store.workspace.is_own
        or (Tag.NAME not in experiment.tags and identity.is_former)
        or (_is_unclaimed(experiment) and _is_active(experiment))
        or identity.has_same_origin(getattr(manifest_of(experiment), "origin", None))
    ]
    return _preferred(own, name) if own else None


def is_own(store: Store, experiment: Experiment) -> bool:
    """Whether the folder with the name of the experiment's study is that study's, or is free."""
    identity = Identity.read(store.workspace.folder(name := study_name(experiment)))
    if identity is None:
        return True
    own = own_experiment(store, name, identity)
    return own is not None and own.experiment_id == experiment.experiment_id


def folder_name(store: Store, experiment: Experiment) -> str:
    """The name of the folder for an experiment's report, which is never that of another study."""
    name = study_name(experiment)
    return name if is_own(store, experiment) else f"{name}@{experiment.experiment_id}"


def find_experiment(store: Store, name: str, identity: Identity | None) -> Experiment | None:
    """The experiment that a command's NAME stands for: the folder's own study, or else any.

    NAME may also be an experiment's name, or `NAME@ID` with the experiment's id.
    """
    if identity:
        return usable(store, own_experiment(store, name, identity))
    study, _, number = name.rpartition("@")
    found = [e for e in _named(store, study, True) if e.experiment_id == number] if study else []
    found = found or [e for e in _named(store, name, True) if Tag.MANIFEST in e.tags]
    found = found or [e for e in store.experiments(name=name) if Tag.MANIFEST in e.tags]
    if len(active := list(filter(_is_active, found))) > 1 and not store.workspace.is_own:
        choices = "; ".join(f"{name}@{e.experiment_id}{_origin_text(e)}" for e in active)
        raise InputError(f"The store has {len(active)} studies named {name}. Give one: {choices}.")
    return usable(store, _preferred(found, name) if found else None)


def study_names(store: Store) -> list[str]:
    """The name by which a command finds each study."""
    experiments = store.study_experiments()
    counts = Counter(map(study_name, experiments))
    return [
        name if counts[name] == 1 and is_own(store, e) else f"{name}@{e.experiment_id}"
        for e in experiments
        for name in [study_name(e)]
    ]


def usable(store: Store, experiment: Experiment | None) -> Experiment | None:
    """Returns the experiment, or says how to restore it if it has been deleted."""
    if experiment is None or _is_active(experiment):
        return experiment
    restore = ["-m", "mlflow", "experiments", "restore", "-x", experiment.experiment_id]
    command, uri = shlex.join([sys.executable, *restore]), store.workspace.tracking_uri
    is_secret = may_hold_password(uri)
    raise InputError(
        f"The MLflow experiment {experiment.name} was deleted. Give the study another name, or "
        f"restore it{', with MLFLOW_TRACKING_URI set to the store' if is_secret else ''}:\n  "
        + (command if is_secret else f"MLFLOW_TRACKING_URI={shlex.quote(uri)} {command}")
    )


def free_name(store: Store, names: Iterable[str]) -> str:
    """The first of the names that no experiment has, not even a deleted one."""
    return next(name for name in names if not store.experiments(name=name))


def _named(store: Store, name: str, with_former: bool) -> list[Experiment]:
    """The experiments of the studies with this name, and one of this name that holds no study."""
    found = store.experiments(Tag.NAME, name) if _FOLDER_NAME.fullmatch(name) else []
    untagged = [e for e in store.experiments(name=name) if Tag.NAME not in e.tags]
    if with_former and not any(Tag.MANIFEST in e.tags for e in (*found, *untagged)):
        # An earlier format has the name only in its manifest, if the experiment has been renamed.
        untagged += (e for e in store.study_experiments() if Tag.NAME not in e.tags)
    return found + [e for e in untagged if study_name(e) == name]


def _preferred(experiments: Sequence[Experiment], name: str) -> Experiment:
    def rank(e: Experiment) -> tuple[bool, ...]:
        return not _is_unclaimed(e), _is_active(e), e.name == name

    return max(experiments, key=rank)


def _is_unclaimed(experiment: Experiment) -> bool:
    return Tag.NAME not in experiment.tags and Tag.MANIFEST not in experiment.tags


def _is_active(experiment: Experiment) -> bool:
    return bool(experiment.lifecycle_stage == "active")


def _origin_text(experiment: Experiment) -> str:
    origin = getattr(manifest_of(experiment), "origin", None)
    return f" ({origin.user}, {origin.file or 'from Python'})" if origin else ""
