"""What a stack reports while it trains. `run` is a position in the stack."""

from dataclasses import dataclass, field

from study.core.predictions import Predictions
from study.core.records import GENERATOR, Status
from study.core.samples import Sample

Metrics = dict[str, float]


@dataclass(frozen=True)
class Progress:
    """The share of the stack's steps that is done."""

    fraction: float


@dataclass(frozen=True)
class Checkpoint:
    """One point on each of a run's curves."""

    run: int
    step: int
    metrics: Metrics


@dataclass(frozen=True)
class Outcome:
    """How a run ended.

    Attributes:
        selected: The metrics of the checkpoint that each rule picks, by the rule's name.
        weights: Safetensors by step, for each checkpoint that a label-free rule picks.
        predictions: The predicted classes of the target at each checkpoint, if it has any.
        note: Why the run did not finish, or what to know about its result.
        generator: The version of the random generator that drew its batches and noise.
    """

    run: int
    status: Status
    selected: dict[str, Metrics] = field(default_factory=dict)
    weights: dict[int, bytes] = field(default_factory=dict)
    note: str = ""
    predictions: Predictions | None = None
    sample: Sample | None = None
    curve: list[Metrics] = field(default_factory=list)
    generator: int = GENERATOR


@dataclass(frozen=True)
class Snapshot:
    """All that a run needs to go on from `step`, in any stack. A paused run reports no more."""

    run: int
    step: int
    content: bytes
    paused: bool


@dataclass(frozen=True)
class Failure:
    """What ended a whole stack early. Only a lost worker is no fault of its runs."""

    note: str
    lost: bool = False


@dataclass(frozen=True)
class Notice:
    """Something that the user should be told once, such as why training is slower than usual."""

    text: str


Event = Progress | Checkpoint | Outcome | Snapshot | Failure | Notice
