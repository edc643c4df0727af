"""Defines the events that a stack reports while it trains.

In every event, `run` is the index of a run within its stack.
"""

from dataclasses import dataclass, field
from pathlib import Path

from study.core.predictions import Predictions, TargetOutputs
from study.core.records import Status
from study.core.samples import Sample
from study.core.user_code.code import Code

Metrics = dict[str, float]


@dataclass(frozen=True)
class Progress:
    """The fraction of the stack's training steps that is done."""

    fraction: float


@dataclass(frozen=True)
class Checkpoint:
    """The metrics of one run at one step, which add a point to each of its curves."""

    run: int
    step: int
    metrics: Metrics


@dataclass(frozen=True)
class Outcome:
    """The final status of one run, with its results.

    Attributes:
        selected: The metrics of the checkpoint that each rule picks, by the rule's name.
        weights: A safetensors file by step, for each checkpoint that a label-free rule picks.
        predictions: The predicted classes of the target at each checkpoint, if it has any.
        note: Why the run did not finish, or a remark about its result.
        sample: Some of the run's latents, for figures.
        curve: The metrics at each checkpoint.
        outputs: The model's outputs on the target at the selected checkpoints.
    """

    run: int
    status: Status
    selected: dict[str, Metrics] = field(default_factory=dict)
    weights: dict[int, bytes] = field(default_factory=dict)
    note: str = ""
    predictions: Predictions | None = None
    sample: Sample | None = None
    curve: list[Metrics] = field(default_factory=list)
    outputs: TargetOutputs | None = None


@dataclass(frozen=True)
class Snapshot:
    """The saved state from which a run can resume at `step`, in any stack.

    Attributes:
        content: A safetensors file, or its path once it has been sent to the driver's disk.
        paused: Whether the run has stopped there. It then reports no more events.
    """

    run: int
    step: int
    content: bytes | Path
    paused: bool


@dataclass(frozen=True)
class Failure:
    """An error that ended a whole stack early.

    Attributes:
        lost: Whether the worker was lost, which may be no fault of the runs.
        stalled: Whether the stack was ended because it made no progress.
    """

    note: str
    lost: bool = False
    stalled: bool = False


@dataclass(frozen=True)
class Notice:
    """A message to show to the user once, such as why training is slower than usual."""

    text: str


@dataclass(frozen=True)
class FilesUsed:
    """A run's `method` or `data` code, after it has imported or read more files."""

    run: int
    role: str
    code: Code


@dataclass(frozen=True)
class Printed:
    """What the stack has printed. It is kept with each of its runs that has not ended."""

    text: str


@dataclass(frozen=True)
class TimeSpent:
    """The stack's time since its last such event. The runs still in it share that equally."""

    seconds: float
    device: str


Event = (
    Progress | Checkpoint | Outcome | Snapshot | Failure | Notice | FilesUsed | Printed | TimeSpent
)
