"""What is recorded about a run when it starts, at each checkpoint, and when it ends."""

import json
import platform
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any

from study.core.events import Outcome
from study.core.predictions import OUTPUTS, PREDICTIONS
from study.core.records import FORMAT, Status, Tag, flatten, plain, run_name, weights_path
from study.core.runs import Run
from study.core.samples import SAMPLE
from study.core.selection import LAST, ORACLE, RULES, selected
from study.core.tags import packed_tags
from study.core.user_code.packages import package_versions
from study.store.outbox import Message
from study.store.run_record import file_check
from study.store.view import TRAIN_SECONDS, RunView

_LIBRARIES = ("latent-study", "torch", "numpy", "scipy", "scikit-learn", "nflows", "ray", "mlflow")
_NOTE_CHARACTERS = 4000
_PARAM_CHARACTERS = 6000
_TAG_CHARACTERS = 5000
"""Longer settings are packed into several tags, because MLflow cuts a tag at 8,000."""


def new_attempt() -> str:
    """An id for an attempt. It begins with the time, which keeps a large SQLite store fast.

    In such a store it is the MLflow run's id too, so new rows go to the end of every index.
    """
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def started(attempt: str, run: Run, device: str, replaces: str, view: RunView | None) -> Message:
    """The message that opens an attempt, with the run's settings and the code's versions.

    Args:
        replaces: The attempt whose result this one is to replace, if there is one.
        view: What to add for MLflow's UI, if the study's manifest is known.
    """
    versions = {"revisions": run.revisions, "device": device} | _library_versions()
    versions |= package_versions(code.code for code in run.code.values())
    config: dict[str, Any] = {
        "data": run.data.described(),
        "method": run.method.described(),
        "seed": run.seed,
    }
    params = config_params(config)
    if drawn := getattr(run.data.settings, "drawn", ()):
        config["drawn"], params["sources_used"] = drawn, ", ".join(drawn)[:_PARAM_CHARACTERS]
    tags = {
        "mlflow.runName": run_name(run.label, run.axes, run.seed)[:250],
        Tag.FORMAT: str(FORMAT),
        Tag.RUN_ID: run.id,
        Tag.ATTEMPT: attempt,
        Tag.LABEL: run.label,
        Tag.VERSIONS: json.dumps(versions),
        **config_tags(config),
        **code_tags(run),
    }
    if replaces:
        tags[Tag.REPLACES] = replaces
    if view:
        params |= view.params(run.label, flatten(config) | run.axes)
        tags[Tag.CELL] = view.first_group(run.label, run.axes, run.config_id, run.seed)
        tags[Tag.SHOWN_AXES] = " ".join(view.param_names)
    return Message(attempt, run.id, now(), params=params, tags=tags)


def config_params(config: dict[str, Any]) -> dict[str, str]:
    return {name: plain(value)[:_PARAM_CHARACTERS] for name, value in flatten(config).items()}


def config_tags(config: dict[str, Any]) -> dict[str, str]:
    text = json.dumps(config)
    is_short = len(text) <= _TAG_CHARACTERS
    return {Tag.CONFIG.value: text} if is_short else packed_tags(Tag.LONG_CONFIG, config)


def code_tags(run: Run) -> dict[str, str]:
    """The tags that list the user's files that are known so far, if the run has any."""
    by_role = {role: loaded.code.model_dump() for role, loaded in run.code.items()}
    return packed_tags(Tag.CODE, by_role) if by_role else {}


def with_time(message: Message, tags: Mapping[str, str]) -> Message:
    """Adds the run's time and device from `tags`. At the end, the UI gets a metric to sort by."""
    kept = {str(key): tags[key] for key in (Tag.TRAIN_SECONDS, Tag.DEVICE) if key in tags}
    metrics = message.metrics
    if kept and message.status != Status.RUNNING:
        metrics = metrics | {TRAIN_SECONDS: float(kept[Tag.TRAIN_SECONDS])}
    return replace(message, metrics=metrics, tags=message.tags | kept)


def ended(
    attempt: str,
    run_id: str,
    outcome: Outcome,
    files: Mapping[str, bytes] | None = None,
    view: RunView | None = None,
    label: str = "",
) -> Message:
    """The message that closes an attempt.

    The metrics of each rule's checkpoint go in a tag. Its target accuracy or MCC is also logged as
    a metric, as are all the scores under the study's own rule, for MLflow's UI to sort by.
    """
    metrics = {
        f"by_{rule}/{name}": values[name]
        for rule, values in outcome.selected.items()
        if rule != LAST and (name := RULES[ORACLE].metric(values))
    }
    # A traceback may hold characters that are not Unicode, or that PostgreSQL refuses.
    note = outcome.note[-_NOTE_CHARACTERS:].replace("\0", " ").encode(errors="replace").decode()
    tags = {Tag.PROGRESS.value: outcome.status.value} | ({Tag.NOTE.value: note} if note else {})
    if outcome.selected:
        picks = list(outcome.selected.values())
        distinct = [pick for i, pick in enumerate(picks) if pick not in picks[:i]]
        rules = {rule: distinct.index(pick) for rule, pick in outcome.selected.items()}
        tags |= packed_tags(Tag.SELECTED, {"checkpoints": distinct, "rules": rules})
    if outcome.selected or files:
        tags[Tag.FILES] = " ".join(files or ())
        tags[Tag.FILE_CHECKS] = " ".join(map(file_check, (files or {}).values()))
    if view and outcome.status == Status.FINISHED:
        rule = view.rules.get(label, view.manifest.select)
        scores, shown = view.result(selected(outcome.selected, rule), rule, list(files or ()))
        metrics, tags = metrics | scores, tags | shown
    if any(stored and stored.rows for stored in (outcome.predictions, outcome.outputs)):
        tags[Tag.UNLABELLED] = "true"
    return Message(attempt, run_id, now(), 0, metrics, tags=tags, status=outcome.status)


def artifacts(outcome: Outcome) -> dict[str, bytes]:
    """The run's files by their paths in MLflow."""
    files = {weights_path(step): weights for step, weights in outcome.weights.items()}
    if outcome.predictions:
        files[PREDICTIONS] = outcome.predictions.packed()
    if outcome.outputs:
        files[OUTPUTS] = outcome.outputs.packed()
    if outcome.sample:
        files[SAMPLE] = outcome.sample.packed()
    return files


def now() -> int:
    return time.time_ns() // 1_000_000


@cache
def _library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
