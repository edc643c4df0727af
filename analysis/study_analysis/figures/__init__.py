"""The report's figures. Each function yields those that the results allow."""

import pandas as pd

from study_analysis.document import Importances, Picture
from study_analysis.figures import ablations, latents, selection
from study_analysis.figures.style import styled
from study_analysis.layouts import Tabulator


def make_pictures(
    tabulator: Tabulator, trials: pd.DataFrame, importances: Importances
) -> list[Picture]:
    if not tabulator.scores():
        return []
    with styled():
        return [
            *ablations.against_counts(tabulator),
            *ablations.heat_maps(tabulator),
            *latents.latent_pictures(tabulator),
            *selection.curves(tabulator),
            *selection.scores_against_accuracy(tabulator),
            *selection.searches(tabulator, trials, importances),
        ]
