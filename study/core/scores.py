"""The metrics by which methods can be compared: their titles, and which direction is better."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Score(NamedTuple):
    """A metric's title in tables. `direction` is 1 if higher is better, and -1 if lower is."""

    title: str
    direction: int = 1


SCORES: Mapping[str, Score] = {
    "target_accuracy": Score("Target accuracy (%)"),
    "mcc": Score("MCC"),
    "mcc_within": Score("MCC within domains"),
    "r2": Score("R² of z_c"),
    "leak": Score("Leak of z_s", -1),
    "label_r2": Score("Label R²"),
    "label_accuracy": Score("Label accuracy (%)"),
    "source_accuracy": Score("Source accuracy (%)"),
    "agreement": Score("Agreement of restarts"),
}
"""The metrics that get a table in the report, the most important first."""

DIRECTIONS: Mapping[str, int] = {
    **{name: score.direction for name, score in SCORES.items()},
    **dict.fromkeys(("elbo", "information", "nuclear_norm", "smoothness", "seed_agreement"), 1),
    "validation_loss": -1,
}
"""The direction of every metric that has one. This includes the selection rules' scores."""


def main_metric(chosen: str, recorded: Collection[str]) -> str | None:
    """The study's `metric` if any run has it, and otherwise the most important recorded score."""
    return next((name for name in (chosen, *SCORES) if name in recorded), None)
