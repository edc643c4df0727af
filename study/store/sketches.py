"""Small SVG figures for each run's artifact page in MLflow.

The driver draws them for every run, so they must be cheap. They use leather, because matplotlib
would take several times as long as a small run takes to train.
"""

import io
import math
import re
from collections.abc import Sequence
from typing import Any

import leather
import numpy as np
from leather import theme

from study.core.colours import COLOURS
from study.core.data import Array
from study.core.events import Metrics
from study.core.samples import Sample

_PANEL_WIDTH, _PANEL_HEIGHT = 260, 220
_MAX_LATENT_PANELS = 8
_MAX_DOTS, _MAX_DOTS_PER_PANEL = 600, 300
"""Time and file size grow with the number of dots, so a larger sample is thinned."""
_ILLEGAL_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

# leather's style is global. Its default margin would cut off the label of the last step.
theme.margin = 0.08
theme.label_color = theme.axis_title_color = "#555"
theme.title_font_family = theme.axis_title_font_family = theme.tick_font_family = "sans-serif"
theme.title_font_size, theme.axis_title_font_size, theme.tick_font_size = 13, 11, 11
theme.tick_font_char_height, theme.tick_font_char_width, theme.axis_title_gap = 11, 7, 4


def curves_svg(curve: Sequence[Metrics]) -> bytes:
    """Plot each metric of the last checkpoint against the step, in a panel of its own."""
    names = [name for name in curve[-1] if name not in ("step", "restart")]
    charts = []
    for name in names:
        points = np.array([(row["step"], row[name]) for row in curve if name in row], float)
        charts.append(_chart(name, "step", points, _LineWithDots(COLOURS[0])))
    return _render(charts)


def latents_svg(sample: Sample) -> bytes:
    """Plot each estimated latent against the true one, with a colour for each domain.

    If the true latents are unknown, plot the first two principal components of the estimates.
    """
    if sample.true is None:
        panels = [("latents, by domain", "principal components", _project(sample.estimated))]
    else:
        count = min(len(sample.names), _MAX_LATENT_PANELS)
        pairs = np.stack([sample.true[:, -count:], sample.estimated[:, -count:]], axis=2)
        panels = [
            (f"estimated {name}", "true", pairs[:, i])
            for i, name in enumerate(sample.names[-count:])
        ]
    # The rows are ordered by domain, so evenly spaced rows keep the domains' proportions.
    dot_count = min(len(sample.domain), _MAX_DOTS_PER_PANEL, _MAX_DOTS // max(1, len(panels)))
    rows = np.linspace(0, len(sample.domain) - 1, dot_count).round().astype(int)
    dots = leather.Dots(lambda dot: COLOURS[int(dot.row[2]) % len(COLOURS)], radius=2)
    return _render(
        [
            _chart(title, x_label, np.column_stack([points, sample.domain])[rows], dots)
            for title, x_label, points in panels
        ]
    )


class _LineWithDots(leather.Line):
    """A line with a dot at each point. As two separate series, leather would add a legend."""

    def __init__(self, colour: str) -> None:
        super().__init__(colour)
        self._dots = leather.Dots(colour, radius=2.5)

    def to_svg(self, *arguments: Any) -> Any:
        """Return the SVG element of the line, with the dots inside it."""
        element = super().to_svg(*arguments)
        element.append(self._dots.to_svg(*arguments))
        return element


class _RangeScale(leather.Scale):
    """A linear scale with ticks at the smallest and the largest value.

    leather's own linear scale is several times slower, writes 28 digits for each coordinate, and
    cannot show constant or huge values.
    """

    def __init__(self, values: Array) -> None:
        self._low, self._high = float(values.min()), float(values.max())
        # Halving first keeps the difference of two huge values finite.
        self._half_range = self._high / 2 - self._low / 2

    def contains(self, value: float) -> bool:
        """Return whether the value lies on the scale."""
        return self._low <= value <= self._high

    def project(self, value: float, start: float, end: float) -> int:
        """Return the value's position in pixels. A constant series lies in the middle."""
        fraction = (value / 2 - self._low / 2) / self._half_range if self._half_range else 0.5
        return round(start + fraction * (end - start))

    def ticks(self) -> list[float]:
        """Return the values to label."""
        return sorted({self._low, self._high})

    def format_tick(self, value: float, index: int, count: int) -> str:
        """Return a tick's label. Whole numbers, such as steps, are written in full."""
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e6 else f"{value:.3g}"


def _project(latents: Array) -> Array:
    """Return the first two principal components (rows, 2). A non-finite row gives NaN."""
    is_finite = np.isfinite(latents).all(axis=1)
    components = np.full((len(latents), 2), np.nan)
    if is_finite.any():
        finite = latents[is_finite].astype(float)
        # The column of zeros gives a single latent a second component.
        centred = np.pad(finite - finite.mean(axis=0), ((0, 0), (0, 1)))
        scaled = centred / (np.abs(centred).max() or 1)
        components[is_finite] = centred @ np.linalg.eigh(scaled.T @ scaled)[1][:, :-3:-1]
    return components


def _chart(title: str, x_label: str, points: Array, shape: leather.Shape) -> leather.Chart:
    """Draw the finite rows of `points`, whose first two columns are x and y."""
    points = points[np.isfinite(points).all(axis=1)]
    chart = leather.Chart(_ILLEGAL_IN_XML.sub(" ", title))
    if not len(points):
        # leather refuses a chart without data, so this one gets an invisible dot.
        points, shape, x_label = np.zeros((1, 2)), leather.Dots("none"), "no finite values"
    chart.set_x_scale(_RangeScale(points[:, 0]))
    chart.set_y_scale(_RangeScale(points[:, 1]))
    chart.add_x_axis(name=x_label)
    chart.add_series(leather.Series(points.tolist()), shape)
    return chart


def _render(charts: Sequence[leather.Chart]) -> bytes:
    """Arrange the charts in a nearly square grid, and return the SVG file."""
    charts = charts or [_chart("", "", np.empty((0, 2)), leather.Dots())]
    grid = leather.Grid()
    grid.add_many(charts)
    columns = math.ceil(math.sqrt(len(charts)))
    rows = math.ceil(len(charts) / columns)
    grid.to_svg(file := io.StringIO(), columns * _PANEL_WIDTH, rows * _PANEL_HEIGHT)
    # leather begins with a DOCTYPE that links to an external file. Browsers do not need it.
    text = file.getvalue()
    return text[text.index("<svg") :].encode()
