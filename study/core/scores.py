"""The metrics by which methods can be compared: their titles, and which direction is better."""

from collections.abc import Collection, Mapping
from math import inf
from typing import NamedTuple


class Score(NamedTuple):
    """How a metric is shown and compared.

    Attributes:
        direction: 1 if higher is better, and -1 if lower is.
        is_minor: Whether the report looks for its effects only if it is the study's `metric`.
        lowest, highest: The range of its values, apart from the error of an estimate.
    """

    title: str
    direction: int = 1
    is_minor: bool = False
    lowest: float = 0
    highest: float = 1

    @property
    def in_percent(self) -> bool:
        return self.title.endswith("(%)")


LABEL_SCORES: Mapping[str, Score] = {
    "accuracy": Score("accuracy (%)"),
    "balanced_accuracy": Score("balanced accuracy (%)", is_minor=True),
    "macro_f1": Score("macro-F1 (%)", is_minor=True),
    "auroc": Score("AUROC", is_minor=True),
    "log_loss": Score("log loss", -1, is_minor=True, highest=inf),
    "ece": Score("calibration error", -1, is_minor=True),
    "r2": Score("R²", lowest=-inf),
    "mae": Score("MAE", -1, is_minor=True, highest=inf),
    "rmse": Score("RMSE", -1, is_minor=True, highest=inf),
}
"""The scores of predicted labels. Each is recorded as `target_NAME` and as `source_NAME`."""

_TARGET, _SOURCE = (
    {
        f"{rows}_{name}": score._replace(title=f"{rows.capitalize()} {score.title}")
        for name, score in LABEL_SCORES.items()
    }
    for rows in ("target", "source")
)

SEPARATION = "separation"
OF_LATENTS: Mapping[str, Score] = {
    "mcc": Score("MCC"),
    "mcc_within": Score("MCC within domains"),
    "r2": Score("R² of z_c"),
    SEPARATION: Score("Separation", lowest=-1),
    "leak": Score("Leak of z_s", -1),
}
"""The scores against the true latents. A run records the `LEVELS` of each beside it."""
LEVELS = ("ceiling", "chance")
SPLIT_AXES = ("method.n_s", "method.n_c", "method.latents", "data.n_s", "data.n_c")
"""These move the chance levels, except that of `separation`, so only it is compared along them."""

PROBES: Mapping[str, Score] = {
    "domain_from_content": Score("Domain from z_c (%)", -1, is_minor=True),
    "domain_from_style": Score("Domain from z_s (%)"),
    "label_from_content": Score("Label from z_c (%)"),
    "label_from_style": Score("Label from z_s (%)"),
}
"""A probe's balanced accuracies. Only the first follows the true scores, and so is in `SCORES`."""
FLOORS = ("untrained", "pca")
"""The levels that a run records beside the `PROBES` and `agreement`."""

SCORES: Mapping[str, Score] = {
    **{name: score for name, score in _TARGET.items() if not score.is_minor},
    **OF_LATENTS,
    "label_r2": Score("Label R²", lowest=-inf),
    "label_accuracy": Score("Label accuracy (%)"),
    **{name: score for name, score in _SOURCE.items() if not score.is_minor},
    "domain_from_content": PROBES["domain_from_content"],
    "agreement": Score("Agreement of restarts", is_minor=True),
    **_TARGET,
    **_SOURCE,
}
"""The metrics by which methods are compared, the most important first."""

DIRECTIONS: Mapping[str, int] = {
    **{name: score.direction for name, score in SCORES.items()},
    **dict.fromkeys(("elbo", "information", "nuclear_norm", "smoothness", "seed_agreement"), 1),
    **dict.fromkeys(("left_out_accuracy", "left_out_r2", "revealed_accuracy", "revealed_r2"), 1),
    "guarded_accuracy": 1,
    "validation_loss": -1,
}
"""The direction of every metric that has one. This includes the selection rules' scores."""


ARROWS = {1: "↑", -1: "↓"}
"""The name of a user's metric ends in one of these, if its direction is known."""


def level_of(metric: str, level: str) -> str:
    """The name under which one of the `LEVELS` of a score is recorded, such as `mcc_ceiling`."""
    return f"{metric}_{level}"


def moves_with_split(metric: str) -> bool:
    """Whether the `SPLIT_AXES` change this score, whatever is learned."""
    return metric in (*OF_LATENTS, *PROBES, "agreement") and metric != SEPARATION


def bounds(metric: str) -> tuple[float, float]:
    """The lowest and the highest value of a metric, as far as they are known."""
    return (SCORES[metric].lowest, SCORES[metric].highest) if metric in SCORES else (-inf, inf)


def is_label_score(metric: str) -> bool:
    """Whether it is a built-in score of predicted labels, such as `target_macro_f1`."""
    return metric in _TARGET or metric in _SOURCE


def main_metric(chosen: str, recorded: Collection[str]) -> str | None:
    """The study's `metric` if any run has it, and otherwise the most important recorded score."""
    return next((name for name in (chosen, *SCORES) if name in recorded), None)


def agree(recorded: Mapping[str, float], repeated: Mapping[str, float]) -> bool:
    """Whether every metric is repeated to 0.001, relative to its size if that is over 1."""
    return all(
        abs(repeated.get(name, float("inf")) - value) <= 1e-3 * max(1, abs(value))
        for name, value in recorded.items()
    )
