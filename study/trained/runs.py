"""Finds a finished run by its id, to load it or to train it again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from study.core.errors import InputError, suggest
from study.core.events import Metrics, Notice, Outcome, Progress
from study.core.notices import warn_once
from study.core.records import GENERATOR, Tag, weights_path
from study.core.scores import agree
from study.core.selection import LAST, RULES, SEED_AGREEMENT, selected
from study.core.tasks import announce
from study.core.workspace import Workspace
from study.planning.configurations import PlannedRun
from study.planning.plan import plan_document
from study.planning.study_file.document import Document
from study.store.lost_files import whole_weights
from study.store.reader import load_run
from study.store.run_record import RunRecord
from study.trained.model import TrainedModel
from study.training.engine import Job, train_stack


@dataclass(frozen=True)
class Repetition:
    """A run's metrics at its last checkpoint: as recorded, and as trained again.

    Attributes:
        notes: Reasons why they may differ, such as another device or an older random generator.
    """

    recorded: Metrics
    repeated: Metrics
    notes: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        """Whether every metric is repeated to 0.001, relative to its size if that is over 1."""
        return agree(self.recorded, self.repeated)


def load_model(workspace: Workspace, run_id: str, select: str | None) -> TrainedModel:
    """Loads the checkpoint that the rule `select`, or else the study's rule, picks."""
    study, record = load_run(workspace, run_id)
    config, rule = record.whole_config, select or study.manifest.select
    with_weights = [
        name for name in RULES if not RULES[name].reads_truth and name != SEED_AGREEMENT
    ]
    if rule not in with_weights:
        raise InputError(
            f"No weights are kept for the rule {rule}. Give --select. {suggest('', with_weights)}"
        )
    weights = study.artifact(
        record, weights_path(int(selected(record.selected, rule)["step"])), whole_weights
    )
    if weights is None:
        raise InputError(f"The run {run_id} has no weights in MLflow.")
    return TrainedModel(config, weights)


def repeat_run(workspace: Workspace, run_id: str, overrides: Sequence[str]) -> Repetition:
    """Trains a run again in this process, with its own generator and kind of device."""
    _, record = load_run(workspace, run_id)
    planned, config = planned_again(record, overrides), record.whole_config
    trained_on = json.loads(record.tags[Tag.VERSIONS])["device"].rpartition(" on ")[0] or "cpu"
    use_gpu = trained_on != "cpu" and torch.cuda.is_available()
    configuration, generator = planned.configuration, int(record.tags.get(Tag.GENERATOR, 1))
    built = configuration.data.settings.build(configuration.data.gathered(use_gpu), config["seed"])
    job = Job(configuration.component.settings, built, config["seed"], generator=generator)
    repeated: Metrics = {}
    for event in train_stack(
        configuration.method, [job], torch.device("cuda" if use_gpu else "cpu")
    ):
        if isinstance(event, Progress):
            announce("training", round(100 * event.fraction), 100)
        elif isinstance(event, Notice):
            warn_once(event.text)
        elif isinstance(event, Outcome):
            repeated = event.selected.get(LAST, {})
    notes = []
    if trained_on != (device := torch.cuda.get_device_name() if use_gpu else "cpu"):
        notes.append(f"The run was trained on {trained_on}, and is repeated on {device}.")
    if generator != GENERATOR:
        notes.append(
            "The run was drawn by the older random generator, and is repeated with that one. "
            "A new run with the same seed draws other batches and noise."
        )
        if built.images and built.images.augment != "none":
            notes.append("Its images were augmented by other code, with slightly other pixels.")
    return Repetition(record.selected[LAST], repeated, tuple(notes))


def planned_again(record: RunRecord, overrides: Sequence[str] = ()) -> PlannedRun:
    """Plans a recorded run from its settings, and checks that its data and code are unchanged."""
    config = record.whole_config
    data, method = (
        config[block] | {"kind": config["sources"][block] or config[block]["kind"]}
        for block in ("data", "method")
    )
    content = {"seeds": [config["seed"]], "data": data, "methods": {"run": method}}
    text = json.dumps(content, ensure_ascii=False).encode()
    document = Document(text, Path("repeat"), f"run {record.run_id}", overrides)
    (planned,) = plan_document(document).runs[:1]
    if planned.run.id != record.run_id:
        raise InputError(
            f"This would not be the run {record.run_id}: its data, backbone or method's file has "
            "changed, or --set changed more than where they lie."
        )
    return planned
