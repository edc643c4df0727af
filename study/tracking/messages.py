"""What is recorded about a run when it starts, at each checkpoint, and when it ends."""

import hashlib
import json
import platform
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path

from study.core.events import Checkpoint, Outcome
from study.core.records import FORMAT, Tag, flatten, plain, run_name, selected_prefix
from study.core.runs import Run
from study.core.selection import LAST
from study.tracking.outbox import Message

_LIBRARIES = ("latent-study", "torch", "numpy", "scipy", "scikit-learn", "nflows", "ray", "mlflow")
_NOTE_CHARACTERS = 4000
_PARAM_CHARACTERS = 6000


def started(attempt: str, run: Run, device: str) -> Message:
    config = {"data": run.data.described(), "method": run.method.described(), "seed": run.seed}
    params = {name: plain(value)[:_PARAM_CHARACTERS] for name, value in flatten(config).items()}
    tags = {
        "mlflow.runName": run_name(run.label, run.axes, run.seed)[:250],
        Tag.FORMAT: str(FORMAT),
        Tag.RUN_ID: run.id,
        Tag.ATTEMPT: attempt,
        Tag.LABEL: run.label,
        Tag.CONFIG: json.dumps(config),
        Tag.VERSIONS: json.dumps(_versions() | {"device": device}),
    }
    return Message(attempt, run.id, _now(), params=params, tags=tags)


def checkpointed(attempt: str, run: Run, checkpoint: Checkpoint) -> Message:
    return Message(attempt, run.id, _now(), checkpoint.step, checkpoint.metrics)


def ended(attempt: str, run_id: str, outcome: Outcome) -> Message:
    """The last checkpoint needs no copy of its metrics: they end the curves."""
    metrics = {
        selected_prefix(rule) + name: value
        for rule, values in outcome.selected.items()
        if rule != LAST
        for name, value in values.items()
    }
    tags = {Tag.NOTE.value: outcome.note[-_NOTE_CHARACTERS:]} if outcome.note else {}
    return Message(attempt, run_id, _now(), 0, metrics, tags=tags, status=outcome.status)


def _now() -> int:
    return time.time_ns() // 1_000_000


@cache
def _versions() -> dict[str, str]:
    """The libraries' versions, and a hash of this package's code, which may have been edited."""
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        code.update(path.read_bytes())
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"code": code.hexdigest()[:16], "python": platform.python_version(), **libraries}
