"""Every weighted term does its job in training: runs with it beat the same runs with weight 0."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from engine_support import job, train
from loss_cases import CASES
from loss_comparison import weights_of
from study.core.data import Dataset, Rows
from study.datasets.synthetic.domain_shift import DomainShift
from study.datasets.synthetic.multitask import Multitask
from study.datasets.synthetic.rotated_digits import RotatedDigits

SEEDS = range(3)


class Shortcut:
    """Two classes and two features. The cleaner feature tells the class only in the two sources.

    In the target, that feature always looks like class 1. So a model that does not adapt is right
    half of the time, and one that ignores the feature is right 99% of the time.
    """

    def build(self, files, seed):
        random = np.random.default_rng(seed)

        def rows(count, domains, labelled):
            y = random.integers(2, size=(domains, count))
            means = np.stack([2 * y - 1, 4 * y - 2], axis=2)
            means[2:, :, 1] = 2
            x = random.normal(means, [0.4, 0.3]).astype(np.float32)
            sizes = (count,) * domains + (0,) * (3 - domains)
            return Rows(x.reshape(-1, 2), sizes, y[:labelled].ravel())

        splits = rows(300, 3, labelled=2), rows(50, 2, labelled=2), rows(200, 3, labelled=3)
        return Dataset("domain_shift", "classes", 2, True, *splits)


@dataclass(frozen=True)
class Problem:
    """A kind of data, with a small budget on which the methods learn it."""

    data: object
    budget: dict


SMALL = {"steps": 150, "batch_size": 48, "optimizer": "adamw", "lr": 0.01, "depth": 1, "dropout": 0}
SHORTCUT = Problem(
    Shortcut(), SMALL | {"steps": 200, "width": 16, "classifier_width": 16, "init": "torch"}
)
DIGITS = Problem(
    RotatedDigits(domains=3, max_angle=45), SMALL | {"width": 32, "classifier_width": 32}
)
SHIFT = Problem(DomainShift(domains=5, samples=300), SMALL)
TASKS = Problem(Multitask(latents=4, tasks=4, samples=500), {"steps": 300, "batch_size": 128})

BALANCE_ALONE = {"alpha_1": 1, "target_entropy": 0, "class_balance": 1}
NEIGHBOURS_ALONE = {"alpha_1": 1, "target_entropy": 0, "neighbours": 1}
ENTROPY_ALONE = {"alpha_1": 0.5, "class_balance": 0, "target_entropy": 1}

# Each row is a method, the weight to set to 0, and the settings of the runs that keep it.
SOLVE_THE_SHORTCUT = [
    ("dann", "alignment", {"latents": 4, "alignment": 1}),
    ("dann_bsp", "alignment", {"latents": 4, "alignment": 1}),
    ("dan", "alignment", {"latents": 4, "alignment": 1}),
    ("m3sda", "moments", {"latents": 4, "alignment": 0, "moments": 0.1}),
    ("erm", "class_balance", {"latents": 4} | BALANCE_ALONE),
    ("imsda", "class_balance", {"n_c": 3, "alpha_2": 0.01} | BALANCE_ALONE),
]
# The last two entries are a metric, and a factor by which the term must at least multiply it. A
# weight that a row does not give has its default value.
CHANGE_A_METRIC = [
    ("imsda", "alpha_1", DIGITS, {}, "entropy", 0.9),
    ("imsda", "alpha_2", DIGITS, {}, "reconstruction", 0.3),
    ("imsda", "beta", SHIFT, {"beta": 0.5}, "kl", 0.5),
    ("imsda", "target_entropy", DIGITS, ENTROPY_ALONE, "information", 1.05),
    ("imsda", "neighbours", DIGITS, NEIGHBOURS_ALONE, "smoothness", 1.2),
    ("erm", "target_entropy", DIGITS, ENTROPY_ALONE, "information", 1.05),
    ("erm", "neighbours", DIGITS, NEIGHBOURS_ALONE, "smoothness", 1.2),
    ("beta_vae", "beta", SHIFT, {"beta": 0.5}, "kl", 0.5),
    ("ivae", "beta", SHIFT, {"beta": 0.5}, "kl", 0.5),
    ("ic_erm", "independence", TASKS, {}, "mcc", 1.1),
    ("ic_erm", "independence", TASKS, {"penalty": "hsic"}, "dependence", 0.5),
    ("dann", "alignment", DIGITS, {}, "domain", 1.1),
    ("dann_bsp", "spectral", DIGITS, {}, "spectrum", 0.5),
    ("dan", "alignment", DIGITS, {"batch_norm": "pooled"}, "mmd", 0.8),
    # The classifiers raise MCD's discrepancy and the encoder lowers it, so accuracy is the test.
    ("mcd", "alignment", DIGITS, {}, "target_accuracy", 1.05),
    ("m3sda", "alignment", DIGITS, {"alignment": 5}, "target_accuracy", 1.05),
]


@cache
def built(data, seed):
    return data.build({}, seed)


def without_and_with(kind, weight, problem, given):
    """Train every seed with the weight at 0 and with it on, in one stack. Return both means."""
    settings = problem.budget | given | {"checkpoints": 1}
    jobs = [
        job(kind, built(problem.data, seed), seed, **settings | change)
        for change in ({weight: 0}, {})
        for seed in SEEDS
    ]
    metrics = [outcome.selected["last"] for outcome in train(kind, jobs)]
    return [
        {name: np.mean([run[name] for run in runs]) for name in runs[0]}
        for runs in (metrics[: len(SEEDS)], metrics[len(SEEDS) :])
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "weight", "given"),
    SOLVE_THE_SHORTCUT,
    ids=[f"{kind} {weight}" for kind, weight, _ in SOLVE_THE_SHORTCUT],
)
def test_the_term_solves_a_problem_that_needs_adaptation(kind, weight, given):
    without, with_it = without_and_with(kind, weight, SHORTCUT, given)
    assert without["source_accuracy"] > 0.95
    assert without["target_accuracy"] < 0.65
    assert with_it["target_accuracy"] > 0.75


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "weight", "problem", "given", "metric", "factor"),
    CHANGE_A_METRIC,
    ids=[f"{kind} {weight} {metric}" for kind, weight, _, _, metric, _ in CHANGE_A_METRIC],
)
def test_the_term_moves_what_it_acts_on(kind, weight, problem, given, metric, factor):
    without, with_it = without_and_with(kind, weight, problem, given)
    assert without[metric] > 0
    ratio = with_it[metric] / without[metric]
    assert ratio > factor if factor > 1 else ratio < factor
    if problem is DIGITS:
        assert with_it["source_accuracy"] > 0.85
        assert with_it["target_accuracy"] > 0.5


def test_every_weight_is_shown_to_do_its_job():
    """The baselines share one implementation of the target terms, so `erm` stands for them all.

    Their `alpha_1` cannot be 0 in a stack where it is on. test_target_terms.py trains with it.
    """
    shown = {(kind, weight) for kind, weight, *_ in SOLVE_THE_SHORTCUT + CHANGE_A_METRIC}
    shared = {weight for kind, weight in shown if kind == "erm"} | {"alpha_1"}
    for case, (kind, _, _) in CASES.items():
        for weight in weights_of(case):
            assert (kind, weight) in shown or (kind != "imsda" and weight in shared)
