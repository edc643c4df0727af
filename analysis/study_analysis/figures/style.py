"""The style that all figures share."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.core.colours import COLOURS
from study_analysis.document import Picture

_MARKERS = "os^DvPX*<>"
_SYMBOLS = {"alpha_1": "α₁", "alpha_2": "α₂", "beta": "β"}
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Applies the style to the figures that are drawn within the block."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_style(position: int) -> dict[str, Any]:
    """The colour and the marker of the method at this position."""
    return {"color": COLOURS[position % len(COLOURS)], "marker": _MARKERS[position % len(_MARKERS)]}


def symbol(name: str) -> str:
    """A setting's name as a Greek letter, if it has one."""
    return _SYMBOLS.get(name, name)


def panels(
    count: int, across: int = 3, size: tuple[float, float] = (2.5, 2.2), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels of `size` inches, in rows of `across`."""
    across = min(count, across)
    down = -(-count // across)
    figure = Figure((max(3.6, size[0] * across), size[1] * down + 0.35), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """One legend under all panels."""
    entries = {str(a.get_gid()): a for ax in axes for a in ax.get_children() if a.get_gid()}
    across = max(1, int(figure.get_figwidth() * 12 / (max(map(len, entries), default=0) + 5)))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=across)


def picture(figure: Figure, name: str, caption: str) -> Picture:
    """Renders a figure as PNG and PDF."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=170)
    figure.set_layout_engine("none")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())
