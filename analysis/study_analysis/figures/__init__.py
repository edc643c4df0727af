"""The report's figures. Each function yields those that the results allow."""

from collections.abc import Mapping
from dataclasses import replace

from study_analysis.confusions import Columns
from study_analysis.document import Importances, Picture
from study_analysis.figures import ablations, classes, latents, selection
from study_analysis.figures.style import styled
from study_analysis.layouts import Tabulator


def make_pictures(
    tabulator: Tabulator, confusions: Mapping[str, Columns], importances: Importances
) -> list[Picture]:
    """Draws the figures. Each data set has its own, and its `confusions` under its name."""
    pictures = []
    for number, part in enumerate(tabulator.by_data_set(), 1):
        for picture in (
            _pictures(part, confusions[part.data_set], importances) if part.scores() else ()
        ):
            name, caption = (
                f"data-{number}-{picture.name}",
                f"On {part.data_set}. {picture.caption}",
            )
            pictures.append(
                replace(picture, name=name, caption=caption) if part.data_set else picture
            )
    return pictures


def _pictures(tabulator: Tabulator, confusions: Columns, importances: Importances) -> list[Picture]:
    # The rows of `ablate: terms` have their own table, and would crowd out the methods here.
    methods = replace(tabulator, results=[r for r in tabulator.results if not r.cell.term])
    with styled():
        return (
            [
                *ablations.against_counts(methods),
                *ablations.heat_maps(methods),
                *classes.confusion_matrices(confusions),
                *latents.latent_pictures(methods),
                *selection.curves(methods),
                *selection.scores_against_accuracy(tabulator),
                *selection.searches(methods, importances),
            ]
            if methods.scores()
            else []
        )
