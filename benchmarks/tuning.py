"""Gives every method the same grid of weights for the target terms, and prints each one's best.

    python benchmarks/tuning.py STUDY [--seeds 10 11] [--set KEY=VALUE] [--dir studies]

It tunes the methods whose label ends in "+ extras". The score is the target accuracy, averaged over
the seeds and the study's other axes. It reads target labels, so keep the study's own seeds out.
"""

import argparse

import pandas as pd

from study import api

SUFFIX = "+ extras"
GRID = {"alpha_1": [0.1, 0.5], "class_balance": [0, 1], "neighbours": [0, 5]}
FIXED = {"entropy_ramp": 0.5, "ablate": "none"}


def accuracies(study: str, seeds: list[int], overrides: list[str], folder: str) -> pd.DataFrame:
    """Returns the mean accuracy (%), with a row per point of the grid and a column per method."""
    outline = api.plan(study, overrides, dir=folder)
    name = f"{outline.name}-tuning"
    settings = FIXED | {key: f"{{grid: {values}}}" for key, values in GRID.items()}
    changes = [f"name={name}", f"seeds={seeds}"]
    for label in dict.fromkeys(cell.label for cell in outline.cells if not cell.ablation_of):
        if label.endswith(SUFFIX):
            changes += [f"methods.{label}.{key}={value}" for key, value in settings.items()]
        else:
            changes.append(f"methods.{label}=null")
    api.run(study, [*overrides, *changes], figures=False, dir=folder)
    runs = api.runs(name, dir=folder).rename(columns={f"method.{key}": key for key in GRID})
    # A run that diverged has no accuracy, and must not drop out of its mean.
    runs["accuracy"] = 100 * runs["target_accuracy"].fillna(0)
    return runs.pivot_table("accuracy", list(GRID), "label", sort=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study")
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11])
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    parser.add_argument("--dir", default="studies")
    options = parser.parse_args()
    table = accuracies(options.study, options.seeds, options.overrides, options.dir)
    print(table.round(1).to_string())
    for label, scores in table.items():
        best = ", ".join(f"{k}: {v:g}" for k, v in zip(GRID, scores.idxmax(), strict=True))
        print(f"{label}: {{{best}}} scores {scores.max():.1f}")


if __name__ == "__main__":
    main()
