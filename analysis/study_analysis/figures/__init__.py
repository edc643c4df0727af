"""The report's figures. Each function yields the charts that the results allow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from study_analysis.charts import Chart
from study_analysis.confusions import Columns
from study_analysis.data_names import data_sentence
from study_analysis.document import Importances, Picture, Topic
from study_analysis.figures import along_axes, classes, heat_maps, inspections, latents, selection
from study_analysis.figures.drawing import picture
from study_analysis.layouts import Tabulator


def make_pictures(
    tabulator: Tabulator, confusions: Mapping[str, Columns], importances: Importances
) -> dict[Topic, list[Picture]]:
    """Draws the figures. Each data set has its own, and its `confusions` under its name."""
    pictures = defaultdict(list)
    for number, part in enumerate(tabulator.by_data_set(), 1):
        prefix, data = f"data-{number}-" if part.data_set else "", data_sentence(part.results)
        for topic, charts in _charts(part, confusions[part.data_set], importances).items():
            for chart in charts:
                named = replace(chart, name=prefix + chart.name, caption=f"{data} {chart.caption}")
                pictures[topic].append(picture(named))
    return pictures


def _charts(
    tabulator: Tabulator, confusions: Columns, importances: Importances
) -> dict[Topic, Iterable[Chart]]:
    if not tabulator.scores():  # As on real data without labels.
        return {Topic.LATENTS: inspections.inspection_charts(tabulator)}
    return {
        Topic.CURVES: [*along_axes.curves(tabulator), *selection.curves(tabulator)],
        Topic.ABLATIONS: heat_maps.heat_maps(tabulator),
        Topic.ORACLE: selection.scores_against_accuracy(tabulator),
        Topic.CLASSES: classes.confusion_matrices(tabulator, confusions),
        Topic.LATENTS: [
            *inspections.inspection_charts(tabulator),
            *latents.latent_charts(tabulator),
        ],
        Topic.SEARCHES: selection.searches(tabulator, importances),
    }
