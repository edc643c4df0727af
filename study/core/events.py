"""What a stack reports while it trains. `run` is a position in the stack."""

from dataclasses import dataclass, field

from study.core.records import Status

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
        note: Why the run did not finish, or what to know about its result.
    """

    run: int
    status: Status
    selected: dict[str, Metrics] = field(default_factory=dict)
    weights: dict[int, bytes] = field(default_factory=dict)
    note: str = ""


Event = Progress | Checkpoint | Outcome
