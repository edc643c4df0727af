"""Draws when iMSDA's VAE term and n_s matter, from the finished study `shapes`.

python benchmarks/shapes_figure.py [--dir studies] [--out docs/shapes.svg]
"""

import argparse
from itertools import product

from study import api
from study_analysis.charts import Chart, Plot, Series
from study_analysis.figures.drawing import drawn, styled

SIGNAL, SHIFT = "data.style_signal", "data.label_shift"
SCORES = {"target_accuracy": "Target accuracy", "mcc_within": "MCC within domains"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dir", default="studies")
    parser.add_argument("--out", default="docs/shapes.svg")
    options = parser.parse_args()
    runs = api.runs("shapes", dir=options.dir)
    if set(runs["status"]) != {"finished"}:
        raise SystemExit(
            "Some runs have not finished, so the points would rest on different seeds."
        )
    has_vae = runs["label"] == "iMSDA, no entropy"
    runs.loc[has_vae, "label"] += runs.loc[has_vae, "method.n_s"].map(", n_s {:g}".format)
    shifts, plots = sorted(set(runs[SHIFT])), []
    for (score, title), shift in product(SCORES.items(), shifts):
        series = []
        for style, (label, part) in enumerate(
            runs[runs[SHIFT] == shift].groupby("label", sort=False)
        ):
            values = part.groupby(SIGNAL)[score]
            mean, error = values.mean(), values.sem()
            band = {"low": list(mean - error), "high": list(mean + error)}
            series.append(Series(label, style, list(mean.index), list(mean), [], **band))
        ticks = sorted(set(runs[SIGNAL]))
        plots.append(Plot(f"label_shift {shift:g}", "style_signal", title, series, ticks, (0, 1)))
    with styled():
        figure = drawn(Chart("shapes", "", plots, across=len(shifts)), width=6.5)
        figure.savefig(options.out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
