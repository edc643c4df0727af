"""Small SVG figures for each run's page in MLflow. Matplotlib would cost more than a small run."""

from collections.abc import Sequence
from html import escape

import numpy as np

from study.core.colours import COLOURS
from study.core.data import Array
from study.core.events import Metrics
from study.core.samples import Sample

_SIDE, _MARGIN, _ACROSS = 150, 44, 4


def curves_svg(curve: Sequence[Metrics]) -> bytes:
    names = [name for name in curve[-1] if name not in ("step", "restart")]
    panels = []
    for name in names:
        points = np.array([(each["step"], each[name]) for each in curve if name in each])
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in _placed(points))
        drawing = f'<polyline points="{line}" fill="none" stroke="{COLOURS[0]}" stroke-width="2"/>'
        panels.append(_panel(name, "step", points, drawing + _dots(_placed(points), COLOURS[0], 5)))
    return _page(panels)


def latents_svg(sample: Sample) -> bytes:
    """Each estimate against its true latent or, without the truth, two principal components."""
    if sample.true is None:
        centred = np.pad(sample.estimated - sample.estimated.mean(0), ((0, 0), (0, 1)))
        axes = np.linalg.eigh(centred.T.astype(float) @ centred)[1][:, :-3:-1]
        views = [("latents, by domain", "principal components", centred @ axes)]
    else:
        count = min(len(sample.names), 2 * _ACROSS)
        pairs = np.stack([sample.true[:, -count:], sample.estimated[:, -count:]], axis=2)
        views = [
            (f"estimated {n}", "true", pairs[:, i]) for i, n in enumerate(sample.names[-count:])
        ]
    panels = []
    for title, across, points in views:
        placed = _placed(points)
        dots = (_dots(placed[sample.domain == u], COLOURS[u % 8], 3) for u in set(sample.domain))
        panels.append(_panel(title, across, points, "".join(dots)))
    return _page(panels)


def _placed(points: Array) -> Array:
    shares = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    return np.abs([0, 1] - shares) * _SIDE


def _dots(placed: Array, colour: str, size: int) -> str:
    path = "".join(f"M{x} {y}h0" for x, y in placed.astype(int).tolist())
    return f'<path d="{path}" stroke="{colour}" stroke-width="{size}" stroke-linecap="round"/>'


def _panel(title: str, across: str, points: Array, drawing: str) -> str:
    (left, bottom), (right, top) = points.min(0), points.max(0)
    labels = [
        (_SIDE / 2, -10, "middle", escape(title)),
        (-6, 8, "end", f"{top:.3g}"),
        (-6, _SIDE, "end", f"{bottom:.3g}"),
        (_SIDE / 2, _SIDE + 18, "middle", f"{across}, {left:.4g} to {right:.4g}"),
    ]
    texts = (f'<text x="{x}" y="{y}" text-anchor="{at}">{text}</text>' for x, y, at, text in labels)
    return (
        f'<path d="M-3 0V{_SIDE + 3}H{_SIDE}" fill="none" stroke="#888"/>{drawing}{"".join(texts)}'
    )


def _page(panels: Sequence[str]) -> bytes:
    cell = _SIDE + 1.6 * _MARGIN
    width, height = cell * min(len(panels), _ACROSS), cell * -(-len(panels) // _ACROSS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}"',
        ' font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="white"/>',
    ]
    for i, panel in enumerate(panels):
        left, top = 1.2 * _MARGIN + i % _ACROSS * cell, 30 + i // _ACROSS * cell
        parts.append(f'<g transform="translate({left:.0f} {top:.0f})">{panel}</g>')
    return "".join([*parts, "</svg>"]).encode()
