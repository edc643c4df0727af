"""Draws charts for a paper: as wide as one of two columns, with no text under 7 points."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import matplotlib as mpl
import numpy as np
from fontTools.subset import Options  # type: ignore[import-untyped]
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from study_analysis.charts import Bars, Chart, Cloud, HeatMap, Panel, Plot, Series, Tiles
from study_analysis.colours import colour
from study_analysis.document import Picture

WIDTH = 3.25
"""In inches. Most conferences' columns are at least this wide."""
_POINTS = 7
_LINE, _LETTER = 0.125, 0.062
"""The height of a line and the width of a digit, in inches."""
_LONGEST_TICK, _LONGEST_TEXT = 16, 160
_MARKERS = "os^DvPX*<>"
_SYMBOLS = {"alpha_1": "α₁", "alpha_2": "α₂", "beta": "β"}
_STYLE: Any = {
    "font.size": _POINTS,
    "axes.titlesize": _POINTS,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "latent-study",
    "text.parse_math": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Applies the style to the figures that are drawn within the block."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def picture(chart: Chart, width: float = WIDTH) -> Picture:
    """Renders a chart as PNG, PDF and SVG."""
    options: dict[str, dict[str, Any]] = {
        "png": {},
        "pdf": {"metadata": {"CreationDate": None}},
        "svg": {"metadata": {"Date": None, "Creator": None}},
    }
    files = {}
    with styled(), _without_layout_tables():
        figure = drawn(chart, width)
        for ending in options:
            figure.savefig(content := io.BytesIO(), format=ending, dpi=220, **options[ending])
            files[ending] = content.getvalue()
    return Picture(chart, files)


def _without_layout_tables() -> AbstractContextManager[object]:
    """Leaves a font's tables for placing letters out of a PDF, whose letters are placed already.

    To cut them down to the letters in use would take a third of a figure's time.
    """
    dropped = [*Options().drop_tables, "GPOS", "GSUB", "MATH"]
    return patch.object(Options, "_drop_tables_default", dropped, create=True)


def undrawable(chart: Chart) -> list[str]:
    """The characters of a chart of plots that the font lacks, and that are drawn as boxes."""
    plots = [panel for panel in chart.panels if isinstance(panel, Plot)]
    texts = [text for p in plots for text in (p.title, p.x_label, p.y_label, *p.x_names)]
    texts += (series.name for plot in plots for series in plot.series)
    known = font_manager.get_font(
        font_manager.findfont(font_manager.FontProperties())
    ).get_charmap()
    return [letter for letter in dict.fromkeys("".join(texts)) if ord(letter) not in known]


def drawn(chart: Chart, width: float = WIDTH) -> Figure:
    """The chart as a figure, with one legend under all its panels. Call it within `styled`."""
    across = min(chart.across, len(chart.panels))
    panel_width = width / across
    titles = [_wrapped(panel.title, panel_width - 0.7 / across**2) for panel in chart.panels]
    heights = [
        _height(panel, panel_width) + _LINE * len(title.splitlines())
        for panel, title in zip(chart.panels, titles, strict=True)
    ]
    rows = [max(heights[start : start + across]) for start in range(0, len(heights), across)]
    figure = Figure((width, sum(rows)), layout=(layout := ConstrainedLayoutEngine()))
    axes = list(figure.subplots(len(rows), across, squeeze=False, height_ratios=rows).flat)
    for spare in axes[len(chart.panels) :]:
        spare.remove()
    for ax, panel, title in zip(axes, chart.panels, titles, strict=False):
        _draw(ax, panel, panel_width)
        ax.set_title(title)
    _legend(figure, axes[: len(chart.panels)])
    # With a layout engine, the figure would be drawn twice for each format.
    layout.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _height(panel: Panel, width: float) -> float:
    if isinstance(panel, Bars):
        return 0.55 + 1.4 * _LINE * max(3, len(panel.shares))
    if isinstance(panel, Tiles):
        rows, columns, height, across = panel.pixels.shape[:4]
        return 0.5 + min(6, (width - 0.8) * rows * height / (columns * across))
    if isinstance(panel, HeatMap):
        ticks = _LINE if _fit_across(panel) else _LETTER * _longest(panel.columns)
        return 0.4 + ticks + _map_height(panel)
    if isinstance(panel, Plot) and _has_names(panel) and not _fit_along(panel, width):
        return 1.6 + 0.65 * _LETTER * max(map(len, panel.x_names))
    return 0.95 * width if isinstance(panel, Cloud) else 1.6


def _draw(ax: Axes, panel: Panel, width: float) -> None:
    if isinstance(panel, Plot):
        _plot(ax, panel, width)
    elif isinstance(panel, HeatMap):
        _heat_map(ax, panel)
    elif isinstance(panel, Cloud):
        _cloud(ax, panel)
    elif isinstance(panel, Tiles):
        _tiles(ax, panel)
    else:
        names, shares = zip(*panel.shares, strict=True)
        ax.barh(range(len(shares)), shares, 0.6, color=colour(0), tick_label=_ticks(names))
        ax.set(xlim=(0, 1))
        ax.invert_yaxis()
    ax.set_xlabel(_wrapped(_SYMBOLS.get(panel.x_label, panel.x_label), width - 0.3))
    ax.set_ylabel(_wrapped(_SYMBOLS.get(panel.y_label, panel.y_label), 1.4))


def _style(series: Series) -> dict[str, Any]:
    marker = _MARKERS[series.style % len(_MARKERS)]
    return {"color": colour(series.style), "marker": marker}


def _plot(ax: Axes, plot: Plot, width: float) -> None:
    for series in plot.series:
        x, y, style = np.array(series.x), np.array(series.y, float), _style(series)
        if series.shape == "steps":
            ax.step(x, y, where="post", color=style["color"], label=f" {series.name}")
        elif series.shape == "rug":
            style |= {"transform": ax.get_xaxis_transform(), "clip_on": False, "zorder": 3}
            ax.plot(x, np.zeros(len(x)), ls="", label=f" {series.name}", **style)
        elif series.shape == "dashes":
            ax.plot(x, y, "--", color=style["color"], lw=0.8, label=f" {series.name}")
        elif series.shape == "bars":
            ax.plot(x, y, ls="", label=f" {series.name}", **style)
        else:
            dots = {"ls": "", "ms": 2.5, "alpha": 0.7}
            looks = dots if series.shape == "points" else {"markevery": 1 + len(x) // 25}
            ax.plot(x, y, label=f" {series.name}", **style | looks)
        if series.hollow:
            ax.plot(x[series.hollow], y[series.hollow], ls="", ms=5, mfc="white", **style)
        if series.low:
            low, high = np.array(series.low, float), np.array(series.high, float)
            if series.shape == "bars":
                ax.vlines(x, low, high, color=style["color"], lw=0.8)
            else:
                ax.fill_between(x, low, high, color=style["color"], alpha=0.12, lw=0)
    if plot.threshold:
        ax.axvline(plot.threshold[0], color="grey", linestyle=":", label=f" {plot.threshold[1]}")
    if _has_names(plot):
        # A number can be read off between two ticks, but a name cannot.
        turned: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(plot.x_ticks, plot.x_names, **({} if _fit_along(plot, width) else turned))
        ax.set_xlim(-0.5, len(plot.x_ticks) - 0.5)
    elif plot.x_ticks:
        texts = dict(
            zip(plot.x_ticks, plot.x_names or map("{:g}".format, plot.x_ticks), strict=True)
        )
        places = _apart(plot.x_ticks, width - 0.7, max(map(len, texts.values())))
        ax.set_xticks(places, [texts[place] for place in places])
    else:
        left, right = ax.get_xlim()
        ax.locator_params(axis="x", nbins=int(1.6 * width))
        if places := [place for place in ax.get_xticks() if left <= place <= right]:
            spanned = (places[-1] - places[0]) / (right - left) or 1
            places = _apart(places, (width - 0.6) * spanned, max(len(f"{x:g}") for x in places))
            ax.set_xticks(places, [f"{round(place, 12):zg}" for place in places])
    if plot.y_range:
        ax.set_ylim(plot.y_range)


def _has_names(plot: Plot) -> bool:
    return any(series.shape == "bars" for series in plot.series)


def _fit_along(plot: Plot, width: float) -> bool:
    return _LETTER * (max(map(len, plot.x_names)) + 1) * len(plot.x_names) <= width - 0.6


def _apart(places: Sequence[float], width: float, letters: int) -> list[float]:
    """As many of the ascending places as can be labelled on an axis of this width."""
    least = (places[-1] - places[0]) * (1 + letters) * _LETTER / width
    kept = [places[0]]
    for place in places[1:]:
        if place - kept[-1] >= least:
            kept.append(place)
    return kept


def _longest(ticks: Sequence[str]) -> int:
    return min(_LONGEST_TICK, max(map(len, ticks)))


def _column_width(heat_map: HeatMap) -> float:
    """What the rows' labels and the colour bar leave for each column."""
    return (WIDTH - 1.05 - _LETTER * _longest(heat_map.rows)) / len(heat_map.columns)


def _fit_across(heat_map: HeatMap) -> bool:
    return _LETTER * (_longest(heat_map.columns) + 1) <= _column_width(heat_map)


def _map_height(heat_map: HeatMap) -> float:
    return min(1.6 if heat_map.rows == heat_map.columns else 5, max(1.2, 0.17 * len(heat_map.rows)))


def _heat_map(ax: Axes, heat_map: HeatMap) -> None:
    name, low, high = heat_map.scale
    values = np.array(heat_map.values, float)
    colours = mpl.colormaps["Blues"].with_extremes(bad="#dddddd")
    image = ax.imshow(values, colours, aspect="auto", vmin=low, vmax=high, interpolation="none")
    wide, tall = _column_width(heat_map), _map_height(heat_map) / len(heat_map.rows)
    if len(gaps := np.argwhere(np.isnan(values))):
        size = min(5, 40 * min(wide, tall))
        ax.plot(gaps[:, 1], gaps[:, 0], "kx", ms=size, mew=0.6, scalex=False, scaley=False)
    if tall >= _LINE and wide >= _LETTER * max(len(text) for r in heat_map.texts for text in r):
        for (i, j), value in np.ndenumerate(values):
            ink = "white" if value > low + 0.6 * (high - low) else "black"
            if text := heat_map.texts[i][j]:
                ax.text(j, i, text, ha="center", va="center", color=ink, in_layout=False)
    for set_ticks, labels, room, turn in (
        (ax.set_xticks, heat_map.columns, wide, 0 if _fit_across(heat_map) else 90),
        (ax.set_yticks, heat_map.rows, tall, 0),
    ):
        stride = int(np.ceil(_LINE / room))
        set_ticks(range(0, len(labels), stride), _ticks(labels[::stride]), rotation=turn)
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, label=_wrapped(name, 1.4), fraction=0.05)


def _ticks(labels: Sequence[str]) -> list[str]:
    return [_shortened(_SYMBOLS.get(label, label), _LONGEST_TICK) for label in labels]


def _cloud(ax: Axes, cloud: Cloud) -> None:
    for series in cloud.series:
        size = {"marker": "o", "ms": 0.8 + 3 / len(cloud.columns)} if cloud.columns else {"ms": 2.2}
        y = np.array(series.y, float)
        looks: dict[str, Any] = {"ls": "", "mew": 0, "alpha": 0.75, "rasterized": True}
        ax.plot(series.x, y, label=f" {series.name}", **_style(series) | size | looks)
    ax.spines[:].set(visible=True, color="#999999", linewidth=0.5)
    ax.tick_params(length=0)
    ax.set_xticks(np.arange(len(cloud.columns)) + 0.5, _ticks(cloud.columns))
    ax.set_yticks(np.arange(len(cloud.rows)) + 0.5, _ticks(cloud.rows[::-1]))
    if (across := len(cloud.columns)) and (down := len(cloud.rows)):
        for lines, count, length in ((ax.hlines, down, across), (ax.vlines, across, down)):
            lines(range(count + 1), 0, length, color="#999999", lw=0.5, clip_on=False)
        ax.set(xlim=(0, across), ylim=(0, down))


def _tiles(ax: Axes, tiles: Tiles) -> None:
    rows, columns, height, width, _ = tiles.pixels.shape
    whole = tiles.pixels.swapaxes(1, 2).reshape(rows * height, columns * width, -1)
    colours = np.broadcast_to(whole, (*whole.shape[:2], 3))
    ax.imshow(colours, extent=(0, columns, rows, 0), aspect=height / width, interpolation="none")
    ax.hlines(range(1, rows), 0, columns, color="white", lw=1.5)
    ax.vlines(range(1, columns), 0, rows, color="white", lw=1.5)
    is_turned = _LETTER * (_longest(tiles.columns) + 1) * columns > WIDTH - 0.8
    ax.set_xticks(np.arange(columns) + 0.5, _ticks(tiles.columns), rotation=30 * is_turned)
    ax.set_yticks(np.arange(rows) + 0.5, _ticks(tiles.rows))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def _legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """Adds the legend, and makes the figure taller by as much.

    Labels begin with a space until now, because Matplotlib hides those that begin with "_".
    """
    labelled = ((str(line.get_label()), line) for ax in axes for line in ax.lines)
    entries = {label[1:]: line for label, line in labelled if label[0] == " " and label[1:]}
    if not entries:
        return
    width, height = figure.get_size_inches()
    texts = [_wrapped(label, width - 0.35) for label in entries]
    across = max(1, int(width / (_LETTER * max(map(len, texts)) + 0.4)))
    lines = sum(len(text.splitlines()) + 0.2 for text in texts)
    figure.set_figheight(height + _LINE * (np.ceil(lines / across) + 0.5))
    spacing = {"labelspacing": 0.3, "columnspacing": 1, "handlelength": 1.6, "handletextpad": 0.4}
    figure.legend(entries.values(), texts, loc="outside lower center", ncols=across, **spacing)


def _wrapped(text: str, width: float) -> str:
    return textwrap.fill(_shortened(text, _LONGEST_TEXT), int(width / _LETTER))


def _shortened(text: str, most: int) -> str:
    """Names often differ only at their end, so the middle is cut."""
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"
