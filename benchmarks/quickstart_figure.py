"""Draws the README's figure from the finished study `quickstart`: accuracy along each axis.

python benchmarks/quickstart_figure.py [--dir studies] [--out docs/quickstart.svg]
"""

import argparse

from study.core.workspace import Workspace
from study.store.reader import load_study
from study_analysis.charts import Chart, with_shared_ranges
from study_analysis.figures.along_axes import sweep_of
from study_analysis.figures.drawing import drawn, styled
from study_analysis.layouts import Tabulator

AXES = ("method.alpha_2", "method.n_s", "data.domains")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dir", default="studies")
    parser.add_argument("--out", default="docs/quickstart.svg")
    options = parser.parse_args()
    results = Tabulator.of([load_study(Workspace.at(options.dir), "quickstart")], None)
    (plots,) = with_shared_ranges(
        [[sweep_of(results, axis)[0].plot("target_accuracy") for axis in AXES]]
    )
    with styled():
        figure = drawn(Chart("quickstart", "", plots, across=len(AXES)), width=6.5)
        figure.savefig(options.out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
