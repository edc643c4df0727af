"""The rules that pick the checkpoint which a run reports."""

from collections.abc import Mapping
from dataclasses import dataclass

LAST = "last"
ORACLE = "oracle"


@dataclass(frozen=True)
class Rule:
    """Picks the checkpoint with the best of the first of `metrics` that the run has."""

    metrics: tuple[str, ...]
    description: str
    sign: int = 1
    reads_truth: bool = False

    def merit(self, metrics: Mapping[str, float]) -> float | None:
        """Higher is better. None when the rule does not apply to the run."""
        return next((self.sign * metrics[name] for name in self.metrics if name in metrics), None)


RULES: Mapping[str, Rule] = {
    LAST: Rule(("step",), "the last checkpoint"),
    "source_accuracy": Rule(
        ("source_accuracy",), "the checkpoint with the best accuracy on held-out source rows"
    ),
    "validation_loss": Rule(
        ("validation_loss",), "the checkpoint with the lowest loss on held-out rows", sign=-1
    ),
    "elbo": Rule(("elbo",), "the checkpoint with the best ELBO on held-out rows"),
    ORACLE: Rule(
        ("target_accuracy", "mcc"),
        "the checkpoint and restart with the best target accuracy or, without a target, MCC",
        reads_truth=True,
    ),
    "oracle_r2": Rule(
        ("r2",), "the checkpoint and restart with the best R² on the true latents", reads_truth=True
    ),
}
