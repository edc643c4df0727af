"""The report's figures. Each function yields the charts that the results allow."""

from collections.abc import Mapping
from dataclasses import replace

from study_analysis.charts import Chart
from study_analysis.confusions import Columns
from study_analysis.document import Importances, Picture
from study_analysis.figures import along_axes, classes, heat_maps, latents, selection
from study_analysis.figures.drawing import picture
from study_analysis.layouts import Tabulator


def make_pictures(
    tabulator: Tabulator, confusions: Mapping[str, Columns], importances: Importances
) -> list[Picture]:
    """Draws the figures. Each data set has its own, and its `confusions` under its name."""
    pictures = []
    for number, part in enumerate(tabulator.by_data_set(), 1):
        for chart in _charts(part, confusions[part.data_set], importances) if part.scores() else ():
            name, caption = f"data-{number}-{chart.name}", f"On {part.data_set}. {chart.caption}"
            named = replace(chart, name=name, caption=caption) if part.data_set else chart
            pictures.append(picture(named))
    return pictures


def _charts(tabulator: Tabulator, confusions: Columns, importances: Importances) -> list[Chart]:
    return [
        *along_axes.curves(tabulator),
        *heat_maps.heat_maps(tabulator),
        *selection.curves(tabulator),
        *classes.confusion_matrices(tabulator, confusions),
        *latents.latent_charts(tabulator),
        *selection.scores_against_accuracy(tabulator),
        *selection.searches(tabulator, importances),
    ]
