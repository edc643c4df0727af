"""Error rates and power of the report's comparisons, on simulated studies.

    python benchmarks/error_rates.py [--studies 2000]

A question has an error if any of its intervals misses the true difference. Every wrong verdict is
such an error. Scores have a standard deviation of 1 unless the scenario says otherwise.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from itertools import combinations
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy.stats import t

from study.core.data import Array
from study.core.records import Cell, Manifest, Status, run_id
from study.core.seed_rounds import added_seeds, looks
from study.core.statistics.cells import TARGET, CellFamily, ScoredCell
from study.core.statistics.family import Sample
from study.core.statistics.intervals import Verdict
from study.core.statistics.trends import trend, turn

MARGIN = 0.5
Noise = Callable[[np.random.Generator, tuple[int, int, int]], Array]


class Design(NamedTuple):
    """A study of methods on targets. With `max_seeds`, seeds are added to open comparisons."""

    methods: int
    targets: int
    seeds: int = 3
    max_seeds: int | None = None


def _scaled(index: tuple[int | slice, ...], factor: float) -> Noise:
    def noise(random: np.random.Generator, shape: tuple[int, int, int]) -> Array:
        values = random.normal(size=shape)
        values[index] *= factor
        return values

    return noise


def _similar_methods(random: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    values = random.normal(size=shape)
    values[2:] = values[-1] + 0.15 * random.normal(size=values[2:].shape)
    return values


DIVERGING = "one method's worst 16% of runs diverge"
SCENARIOS: dict[str, Noise] = {
    "equal variances": lambda random, shape: random.normal(size=shape),
    "one method 5 times as noisy": _scaled((0,), 5),
    "one target 4 times as noisy": _scaled((slice(None), 0), 4),
    "one cell 10 times as noisy": _scaled((0, 0), 10),
    "every cell has its own variance": lambda random, shape: (
        random.normal(size=shape) * random.lognormal(0, 0.7, (*shape[:2], 1))
    ),
    "a seed's luck is shared by all targets": lambda random, shape: (
        0.3 * random.normal(size=shape) + random.normal(size=(shape[0], 1, shape[2]))
    ),
    "most methods nearly the same": _similar_methods,
    "heavy tails (t, 3 degrees of freedom)": lambda random, shape: random.standard_t(3, shape),
    "5% of all runs collapse by 10": lambda random, shape: (
        random.normal(size=shape) - 10 * (random.random(shape) < 0.05) + 0.5
    ),
    DIVERGING: lambda random, shape: random.normal(size=shape),
    "5% of one method's runs collapse by 10": lambda random, shape: (
        random.normal(size=shape)
        + (np.arange(shape[0]) == 0)[:, None, None] * (0.5 - 10 * (random.random(shape) < 0.05))
    ),
}
"""Each gives noise of mean 0, with the shape (methods, targets, seeds)."""


def simulated_family(design: Design, scores: Array) -> CellFamily:
    """Compares the cells as a report does. A score of NaN is a run that diverged."""
    positions = list(np.ndindex(design.methods, design.targets))
    cells = [Cell(label=str(m), axes={TARGET: d}, config_id=f"{m} {d}") for m, d in positions]
    manifest = Manifest(
        name="simulation",
        select="last",
        seeds=list(range(design.seeds)),
        cells=cells,
        warnings=[],
        max_seeds=design.max_seeds,
        margin=MARGIN,
    )
    results = {
        run_id(cell.config_id, seed): SimpleNamespace(
            status=Status.DIVERGED if np.isnan(score) else Status.FINISHED,
            selected={"last": {"mcc": score}},
        )
        for cell, position in zip(cells, positions, strict=True)
        for seed, score in enumerate(scores[position].tolist() if design.max_seeds else ())
    }
    scored = []
    for cell, position, added in zip(cells, positions, added_seeds(manifest, results), strict=True):
        by_seed = dict(enumerate(scores[position][: design.seeds + len(added)].tolist()))
        diverged = frozenset(seed for seed, score in by_seed.items() if np.isnan(score))
        values = {seed: score for seed, score in by_seed.items() if seed not in diverged}
        scored.append(ScoredCell(manifest.name, cell, None, values, diverged, looks(manifest)))
    return CellFamily(scored, 1, MARGIN)


def error_rate(design: Design, scenario: str, studies: int, seed: int = 2) -> float:
    """The share of studies in which an interval misses, for the question that has most errors.

    All methods are equally good, and the first is the baseline.
    """
    random, errors = np.random.default_rng(seed), Counter[str]()
    shape = design.methods, design.targets, design.max_seeds or design.seeds
    for _ in range(studies):
        scores = SCENARIOS[scenario](random, shape)
        if scenario == DIVERGING:
            scores[0][scores[0] < -1] = np.nan
        family = simulated_family(design, scores)
        pairs = (pair for column in family.columns.values() for pair in combinations(column, 2))
        made = (family.compare(*pair) for pair in pairs)
        errors.update(
            {c.among[1] for c in made if c.interval and not c.interval[0] <= 0 <= c.interval[1]}
        )
    return max(errors.values(), default=0) / studies


def axis_error_rate(values: int, seeds: int, scenario: str, studies: int, seed: int = 2) -> float:
    """The share of studies with a clear trend or turn, along an axis that changes nothing."""
    random, errors = np.random.default_rng(seed), 0
    for _ in range(studies):
        scores = SCENARIOS[scenario](random, (values, 1, seeds))[:, 0]
        # A value with a diverged run is not compared.
        is_lost = scenario == DIVERGING and scores[0].min() < -1
        line = [Sample(i, "", dict(enumerate(row))) for i, row in enumerate(scores[int(is_lost) :])]
        low, high = trend(line, 1, 0, np.inf).interval or (0, 0)
        errors += not low <= 0 <= high or turn(line, 0, np.inf) is not None
    return errors / studies


def power(design: Design, gap: float, studies: int, seed: int = 2) -> tuple[float, float, float]:
    """How often a method that leads all others by `gap` is better than the baseline on one target.

    Also returns how often paired t tests with Bonferroni's correction find that with the first
    seeds, and the mean number of seeds in a cell.
    """
    random, found, found_by_t_test, seeds = np.random.default_rng(seed), 0, 0, 0.0
    for _ in range(studies):
        shape = design.methods, design.targets, design.max_seeds or design.seeds
        scores = random.normal(size=shape)
        scores[1] += gap
        family = simulated_family(design, scores)
        first, second, *_ = next(iter(family.columns.values()))
        found += (result := family.compare(second, first)).verdict == Verdict.BETTER
        differences = (scores[1, 0] - scores[0, 0])[: design.seeds]
        statistic = differences.mean() / differences.std(ddof=1) * design.seeds**0.5
        found_by_t_test += statistic > t.isf(0.025 / result.among[0], design.seeds - 1)
        seeds += np.mean([len(s.values) for s in family.cells if s.averaged == 1])
    return found / studies, found_by_t_test / studies, seeds / studies


DESIGNS = {
    "2 × 4": Design(2, 4),
    "6 × 1": Design(6, 1),
    "7 × 3": Design(7, 3),
    "7 × 3, 10 seeds": Design(7, 3, 10),
    "4 × 2, 3 to 20 seeds": Design(4, 2, 3, 20),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=2000)
    studies = parser.parse_args().studies
    print("| studies with an error (%) |", " | ".join(DESIGNS), "| an axis of 4, 5 seeds |")
    for scenario in SCENARIOS:
        rates = [error_rate(design, scenario, studies) for design in DESIGNS.values()]
        rates.append(axis_error_rate(4, 5, scenario, studies))
        print(f"| {scenario} |", " | ".join(f"{100 * rate:.1f}" for rate in rates), "|", flush=True)
    print("\n| found (%), here / by t tests |", " | ".join(DESIGNS), "|")
    for gap in (2, 4, 6, 8):
        shares = (power(design, gap, studies // 4) for design in DESIGNS.values())
        texts = (f"{100 * ours:.0f} / {100 * plain:.0f}" for ours, plain, _ in shares)
        print(f"| a lead of {gap} |", " | ".join(texts), "|", flush=True)


if __name__ == "__main__":
    main()
