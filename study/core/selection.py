"""The rules that pick the checkpoint which a run reports."""

from collections.abc import Mapping
from dataclasses import dataclass

LAST = "last"
ORACLE = "oracle"
DEFAULT, SOURCE_ACCURACY = "information", "source_accuracy"
SEED_AGREEMENT = "seed_agreement"
"""The one rule that compares runs, and so is applied by the report and not during training."""
LEAVE_ONE_OUT, TARGET_LABELS = "leave_one_out", "target_labels"
COLLAPSED = 0.5
"""The `variety` under which a target's predictions are flagged as collapsed."""


@dataclass(frozen=True)
class Rule:
    """A selection rule, which picks the checkpoint with the best value of a metric.

    Attributes:
        metrics: The rule uses the first of these that the run has.
        sign: 1 if a higher value is better, and -1 if a lower one is.
        reads_truth: Whether the metric is computed from the scored rows' labels or true latents.
    """

    metrics: tuple[str, ...]
    description: str
    sign: int = 1
    reads_truth: bool = False

    def merit(self, metrics: Mapping[str, float]) -> float | None:
        """The rule's metric with the sign that makes higher better, or None if it is absent."""
        name = self.metric(metrics)
        return self.sign * metrics[name] if name else None

    def metric(self, metrics: Mapping[str, float]) -> str | None:
        """The name of the metric that the rule uses for this run."""
        return next((name for name in self.metrics if name in metrics), None)


RULES: Mapping[str, Rule] = {
    LAST: Rule(("step",), "the last checkpoint"),
    SOURCE_ACCURACY: Rule(
        ("source_accuracy",), "the checkpoint with the best accuracy on held-out source rows"
    ),
    "validation_loss": Rule(
        ("validation_loss",), "the checkpoint with the lowest loss on held-out rows", sign=-1
    ),
    "elbo": Rule(("elbo",), "the checkpoint with the best ELBO on held-out rows"),
    "information": Rule(
        ("information",), "the checkpoint with the most informative predictions on the target"
    ),
    "nuclear_norm": Rule(
        ("nuclear_norm",), "the checkpoint whose target predictions have the largest nuclear norm"
    ),
    "smoothness": Rule(
        ("smoothness",), "the checkpoint whose predictions agree most between target neighbours"
    ),
    LEAVE_ONE_OUT: Rule(
        ("left_out_accuracy", "left_out_r2"),
        "the checkpoint at which models trained without one source did best on that source",
    ),
    TARGET_LABELS: Rule(
        ("revealed_accuracy", "revealed_r2"),
        "the checkpoint that does best on the revealed target rows",
    ),
    SEED_AGREEMENT: Rule(
        (SEED_AGREEMENT,), "the checkpoint at which the seeds agree most on the target"
    ),
    ORACLE: Rule(
        ("target_accuracy", "target_r2", "mcc"),
        "the checkpoint and restart with the best target accuracy or R² or, without a target, MCC",
        reads_truth=True,
    ),
    "oracle_r2": Rule(
        ("r2",), "the checkpoint and restart with the best R² on the true latents", reads_truth=True
    ),
}


def selected(by_rule: Mapping[str, dict[str, float]], rule: str) -> dict[str, float]:
    """A run's metrics under a rule. A run that lacks the rule's score has its last checkpoint."""
    return by_rule.get(rule) or by_rule.get(LAST, {})


def objective(rule: str, metrics: Mapping[str, float]) -> Rule:
    """The rule that compares a search's trials: `rule` if it applies, or else a label-free one."""
    candidates = (RULES[name] for name in (rule, DEFAULT, "validation_loss") if name != LAST)
    return next((candidate for candidate in candidates if candidate.metric(metrics)), RULES[LAST])


def merit(rule: str, metrics: Mapping[str, float]) -> float:
    """A run's value of the search objective. Higher is better."""
    return objective(rule, metrics).merit(metrics) or 0.0
