"""Confusion matrices of the target."""

import textwrap
from collections.abc import Iterator

import numpy as np

from study_analysis.confusions import Columns
from study_analysis.document import Picture
from study_analysis.figures.style import panels, picture
from study_analysis.pivot import USES_LABELS, protocol_of
from study_analysis.wording import method_name

_MOST_ACROSS, _MOST_DOWN = 4, 4
_MOST_TICKS = 16


def confusion_matrices(columns: Columns) -> Iterator[Picture]:
    """One figure, with a row of panels for each choice of data and a panel for each method."""
    if not (shown := list(columns.items())[:_MOST_DOWN]):
        return
    across = min(_MOST_ACROSS, max(len(confusions) for _, confusions in shown))
    figure, axes = panels(across * len(shown), across, (1.8, 1.9))
    for number, ax in enumerate(axes):
        (heading, confusions), column = shown[number // across], number % across
        if column >= len(confusions):
            ax.set_axis_off()
            continue
        confusion = confusions[column]
        counts = confusion.counts.sum(axis=0)
        rows = counts.sum(axis=1, keepdims=True)
        shares = 100 * counts / np.where(rows, rows, np.nan)
        image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        names = [name[:14] for name in confusion.names] * (len(counts) <= _MOST_TICKS)
        is_left, is_lowest = column == 0, number // across == len(shown) - 1
        ax.set_yticks(range(len(names) * is_left), names * is_left, fontsize=7)
        ax.set_xticks(range(len(names) * is_lowest), names * is_lowest, fontsize=7, rotation=90)
        mark = USES_LABELS * bool(confusion.result.cell.target_labels)
        title = ", ".join(filter(None, [method_name(confusion.result) + mark, heading]))
        ax.set(
            title=textwrap.fill(title, 24), xlabel="predicted" * is_lowest, ylabel="true" * is_left
        )
    figure.colorbar(image, ax=axes, label="% of the true class", shrink=0.6)
    caption = (
        "Confusion matrices of the target at the selected checkpoints, summed over seeds, for the "
        "first cells of the tables by class. confusions.csv has the counts. "
        + protocol_of([confusion.result for _, confusions in shown for confusion in confusions])
    )
    yield picture(figure, "confusions", caption.strip())
