"""Draws when iMSDA's VAE term and n_s matter, from the finished study `shapes`.

python benchmarks/shapes_figure.py [--dir studies] [--out docs/shapes.svg]
"""

import argparse
from itertools import product

import matplotlib as mpl

from study import api
from study_analysis.figures.style import legend, line_style, panels, styled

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
    shifts = sorted(set(runs[SHIFT]))
    with styled(), mpl.rc_context({"svg.hashsalt": "shapes", "svg.fonttype": "none"}):
        figure, axes = panels(len(SCORES) * len(shifts), len(shifts), sharex=True, sharey="row")
        for ax, (score, shift) in zip(axes, product(SCORES, shifts), strict=True):
            rows = runs[runs[SHIFT] == shift].groupby("label", sort=False)
            for position, (label, part) in enumerate(rows):
                values = part.groupby(SIGNAL)[score].agg(["mean", "sem"])
                x, style = values.index + 0.012 * (position - 2.5), line_style(position)
                ax.errorbar(x, values["mean"], values["sem"], ls="", color=style["color"], lw=0.7)
                ax.plot(x, values["mean"], gid=label, **style)
            ax.set(title=f"label_shift {shift:g}", xticks=values.index)
            ax.set(xlabel="style_signal", ylabel=SCORES[score])
            ax.label_outer()
        legend(figure, axes)
        figure.savefig(options.out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
