"""Gives each line or domain of a figure its own colour."""

from colorsys import hls_to_rgb

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""The Okabe-Ito palette, whose colours are distinct to colour-blind readers."""
_GOLDEN_TURN = 0.381966


def colour(number: int) -> str:
    """Returns one of `COLOURS` or, past their end, a hue that is far from the ones before it."""
    if (further := number - len(COLOURS)) < 0:
        return COLOURS[number]
    rgb = hls_to_rgb((0.76 + further * _GOLDEN_TURN) % 1, (0.35, 0.5, 0.25)[further % 3], 0.8)
    return "#" + "".join(f"{round(255 * part):02X}" for part in rgb)
