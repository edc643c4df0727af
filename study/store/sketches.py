"""Small SVG figures for each run's artifact page in MLflow.

The driver draws them for every run, so they are written as plain text. Even a small chart library
takes longer over them than everything else that goes into recording a run.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from html import escape

import numpy as np

from study.core.colours import colour
from study.core.data import Array
from study.core.events import Metrics
from study.core.samples import Sample

_PANEL_WIDTH, _PANEL_HEIGHT = 260, 220
_MAX_LATENT_PANELS = 8
_MAX_DOTS, _MAX_DOTS_PER_PANEL = 600, 300
"""Time and file size grow with the number of dots, so a larger sample is thinned."""
_ILLEGAL_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 236, 34, 178
"""The edges of the plot within a panel, in pixels."""
_PANEL = f"""<g transform="translate({{left}} {{top}})">
<path d="M{_LEFT - 5} {_TOP}V{_BOTTOM + 5}H{_RIGHT}" fill="none" stroke="#bbb"/>
<text x="{_LEFT - 5}" y="{_TOP - 12}" font-size="13" fill="#222">{{title}}</text>
<g text-anchor="end">{{y_ticks}}</g><g text-anchor="middle">{{x_ticks}}
<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 32}">{{x_label}}</text></g>
<g fill="none" stroke-linecap="round" stroke-width="4">{{marks}}</g></g>"""


def curves_svg(curve: Sequence[Metrics]) -> bytes:
    """Plot each metric of the last checkpoint against the step, in a panel of its own."""
    names = [name for name in curve[-1] if name not in ("step", "restart")]
    return _render(
        [
            _panel(name, "step", [(r["step"], r[name], 0) for r in curve if name in r], True)
            for name in names
        ]
    )


def latents_svg(sample: Sample) -> bytes:
    """Plot each estimated latent against the true one, with a colour for each domain.

    If the true latents are unknown, plot the first two principal components of the estimates.
    """
    if sample.true is None:
        panels = [("latents, by domain", "principal components", _project(sample.estimated))]
    else:
        true = dict(zip(sample.names, sample.true.T, strict=True))
        panels = [
            (f"estimated {name}", "true", np.column_stack([true[name], values]))
            for name, values in zip(sample.estimated_names, sample.estimated.T, strict=True)
            if name in true
        ][-_MAX_LATENT_PANELS:]
    # The rows are ordered by domain, so evenly spaced rows keep the domains' proportions.
    dot_count = min(len(sample.domain), _MAX_DOTS_PER_PANEL, _MAX_DOTS // max(1, len(panels)))
    rows = np.linspace(0, len(sample.domain) - 1, dot_count).round().astype(int)
    return _render(
        [
            _panel(title, x_label, np.column_stack([points, sample.domain])[rows].tolist())
            for title, x_label, points in panels
        ]
    )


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


def _panel(
    title: str, x_label: str, points: Sequence[Sequence[float]], is_curve: bool = False
) -> dict[str, str]:
    """Return the fields of `_PANEL` for the finite points, each an x, a y and a colour's number."""
    points = [point for point in points if math.isfinite(point[0]) and math.isfinite(point[1])]
    xs, x_ticks = _scaled([point[0] for point in points], _LEFT, _RIGHT)
    ys, y_ticks = _scaled([point[1] for point in points], _BOTTOM, _TOP)
    by_colour = defaultdict(list)
    for x, y, point in zip(xs, ys, points, strict=True):
        by_colour[colour(int(point[2]))].append(f"{x} {y}")
    marks = []
    for stroke, places in by_colour.items():
        if is_curve:
            marks.append(f'<path stroke="{stroke}" stroke-width="2" d="M{"L".join(places)}"/>')
        # A stroke with round ends and no length is a dot.
        marks.append(f'<path stroke="{stroke}" class="dots" d="M{"h0M".join(places)}h0"/>')
    return {
        "title": escape(_ILLEGAL_IN_XML.sub(" ", title)),
        "x_label": x_label if points else "no finite values",
        "x_ticks": "".join(f'<text x="{x}" y="{_BOTTOM + 18}">{n}</text>' for x, n in x_ticks),
        "y_ticks": "".join(f'<text x="{_LEFT - 9}" y="{y + 4}">{n}</text>' for y, n in y_ticks),
        "marks": "".join(marks),
    }


def _scaled(values: list[float], start: int, end: int) -> tuple[list[int], list[tuple[int, str]]]:
    """Return each value's pixel, and the pixel and label of the smallest and the largest."""
    if not values:
        return [], []
    low, high = min(values), max(values)
    # Halving first keeps the difference of two huge values finite.
    if not (half_range := high / 2 - low / 2):
        return [(start + end) // 2] * len(values), [((start + end) // 2, _label(low))]
    pixels = [round(start + (value / 2 - low / 2) / half_range * (end - start)) for value in values]
    return pixels, [(start, _label(low)), (end, _label(high))]


def _label(value: float) -> str:
    """Whole numbers, such as steps, are written in full."""
    return f"{value:.0f}" if value == round(value) and abs(value) < 1e6 else f"{value:.3g}"


def _render(panels: Sequence[dict[str, str]]) -> bytes:
    """Arrange the panels in a nearly square grid, and return the SVG file."""
    panels = panels or [_panel("", "", [])]
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    size = f'width="{columns * _PANEL_WIDTH}" height="{rows * _PANEL_HEIGHT}"'
    body = "".join(
        _PANEL.format(left=i % columns * _PANEL_WIDTH, top=i // columns * _PANEL_HEIGHT, **panel)
        for i, panel in enumerate(panels)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" '
        f'fill="#555"><rect {size} fill="white"/>{body}</svg>'
    ).encode()
