"""Tests the scores that need no true latents, on studies whose data has them.

    study run latent-scores
    study run shapes-latents
    python benchmarks/latents.py latent-scores shapes-latents [--dir studies]

For each method it prints how often the recommended n_s is right, with the seeds in groups of three.
It then prints the rank correlation of each label-free score with each true one: over the runs that
assume the true n_s, and over all runs. Ranks are taken among the runs with one true n_s.
"""

import argparse
from collections import Counter

import pandas as pd

from study import api
from study.core.scores import PROBES
from study.core.statistics.changing import LEAST_SEEDS, Probed, recommend

TRUE_SCORES = ["mcc", "mcc_within", "r2", "leak"]
SHAPES_N_S = 2


def verdicts(runs: pd.DataFrame) -> Counter[str]:
    counts: Counter[str] = Counter()
    for true, own in runs.groupby("true"):
        by_seed: dict[int, dict[int, Probed]] = {}
        for _, run in own.iterrows():
            scores = run[["domain_from_content", "domain_from_style", "domain_from_content_chance"]]
            by_seed.setdefault(run["seed"], {})[run["method.n_s"]] = Probed(*scores)
        seeds = sorted(by_seed)
        for start in range(0, len(seeds), LEAST_SEEDS):
            n_s = recommend({seed: by_seed[seed] for seed in seeds[start:][:LEAST_SEEDS]}).n_s
            wrong = "too large" if n_s and n_s > true else "too small"
            counts["does not tell" if n_s is None else "right" if n_s == true else wrong] += 1
    return counts


def correlations(runs: pd.DataFrame) -> pd.DataFrame:
    free = [name for name in (*PROBES, "agreement") if name in runs and runs[name].notna().any()]
    ranks = runs.groupby("true")[[*free, *TRUE_SCORES]].rank(pct=True)
    return ranks.corr().loc[free, TRUE_SCORES].round(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="+")
    parser.add_argument("--dir", default="studies")
    options = parser.parse_args()
    for name in options.studies:
        runs = api.runs(name, dir=options.dir)
        runs = runs.assign(true=runs.get("data.n_s", SHAPES_N_S))
        for label, own in runs.groupby("label", sort=False):
            print(f"\n{name}, {label}: {dict(verdicts(own))}")
            print("At the true n_s:", correlations(own[own["method.n_s"] == own["true"]]), sep="\n")
            print("At every n_s:", correlations(own), sep="\n")


if __name__ == "__main__":
    main()
