"""A paper's figures: any score against any axis."""

from collections.abc import Sequence
from dataclasses import replace

from study.core.errors import SettingError
from study.core.paper import PaperFigure
from study.core.records import plain
from study.core.statistics.cells import DATA_SET_AXES
from study_analysis import names
from study_analysis.charts import Chart, Plot, with_shared_ranges
from study_analysis.figures.sweeps import LINES_AT_ONCE, Line, Sweep
from study_analysis.means import comparable
from study_analysis.paper import captions
from study_analysis.paper.choosing import with_choices
from study_analysis.paper.parts import Part, Studies, find_axes
from study_analysis.paper.protocol import Protocol
from study_analysis.pivot import origin_marks
from study_analysis.selection import CellResult, Key, axes_of, grouped
from study_analysis.wording import listed

_MOST_PANELS, _MOST_ACROSS = 12, 3


def paper_chart(
    name: str, studies: Studies, wanted: PaperFigure, protocol: Protocol, styles: dict[str, int]
) -> Chart:
    """A panel for each data set, score and axis.

    Args:
        styles: Those of the lines of earlier figures, by name. This figure adds its own.
    """
    parts = studies.parts(wanted)
    xs, apart = find_axes(parts, "x", wanted.x), find_axes(parts, "lines", wanted.lines)
    if wrong := {"label", "study"} & {*xs}:
        raise SettingError(
            "x", f"has {names.short(min(wrong))}. Name an axis of a grid, or target."
        )
    if set(xs) & set(DATA_SET_AXES):
        parts = studies.parts(wanted, whole_studies=True)
    apart = tuple(axis for axis in apart if axis not in ("label", "study"))
    asked = wanted.choose and find_axes(parts, "choose", wanted.choose)
    found: list[tuple[Part, str, list[Line]]] = []
    notes = []
    for x in xs:
        # With several panels, an axis may be chosen in one and drawn in another.
        own = asked and tuple(axis for axis in asked if axis != x or len(xs) == 1)
        having, stuck = with_choices([p for p in parts if x in axes_of(p.cells)], own, (x, *apart))
        apart += stuck
        for part in having:
            lines, left_out = _lines(part, x, apart)
            where = f"On {part.name}, " if len(parts) > 1 else ""
            where += f"{'a' if where else 'A'}long {names.short(x)}, " if len(xs) > 1 else ""
            notes += [where + text for text in (part.chosen_text(), left_out) if text]
            found.append((part, x, lines))
    style = _styles(list(dict.fromkeys(line.name for *_, own in found for line in own)), styles)
    drawn = [
        (part, x, Sweep(x, [replace(line, style=style[line.name]) for line in lines]))
        for part, x, lines in found
    ]
    parts = list({part.name: part for part, *_ in drawn}.values())
    panels: list[Plot] = []
    for part in parts:
        sweeps = [sweep for owner, _, sweep in drawn if owner.name == part.name]
        plots = [sweep.plot(metric) for metric in part.metrics for sweep in sweeps]
        title = part.name if len(parts) > 1 else ""
        panels += (replace(plot, title=title) for plot in with_shared_ranges([plots])[0])
    if not 0 < len(panels) <= _MOST_PANELS:
        problem = f"gives {len(panels)} panels, and a figure has 1 to {_MOST_PANELS}."
        raise SettingError("x", problem)
    protocol.add(rf"Figure~\ref{{fig:{name}}}", parts, notes)
    metrics, shown = list(dict.fromkeys(m for part in parts for m in part.metrics)), {*xs, *apart}
    scores, against = (
        listed(list(map(captions.score_title, metrics))),
        listed(list(map(names.short, xs))),
    )
    caption = captions.sentences(
        f"{wanted.title or f'{scores} against {against}'} on {captions.data_text(parts, shown)}.",
        captions.seeds_text(parts, "standard error"),
        captions.warnings_text(parts, (result for part in parts for result in part.cells)),
        captions.settings_text(parts, shown) if len(xs) == 1 else _panels_text(drawn, shown),
        *dict.fromkeys(text for *_, sweep in drawn for text in sweep.notes(metrics, panels)),
    )
    across = 2 if len(panels) == 4 else _MOST_ACROSS
    return Chart(name, caption, panels, across if len(panels) > 1 else 1)


def _styles(lines: list[str], earlier: dict[str, int]) -> dict[str, int]:
    """A line keeps its colour from figure to figure, as far as the colours go round."""
    if len(lines) > LINES_AT_ONCE:
        problem = f"would give {len(lines)} lines: {'; '.join(lines)}."
        raise SettingError("x", f"{problem} Keep at most {LINES_AT_ONCE}, with the key where.")
    own: dict[str, int] = {}
    for name in sorted(lines, key=lambda name: name not in earlier):
        free = (style for style in range(LINES_AT_ONCE) if style not in own.values())
        own[name] = min(free, key=lambda s: (s != earlier.get(name), s in earlier.values()))
        earlier.setdefault(name, own[name])
    return own


def _panels_text(drawn: Sequence[tuple[Part, str, Sweep]], shown: set[str]) -> str:
    """Says what the panels of several axes do with the axes that they do not show."""
    parts = [part for part, *_ in drawn]
    chosen = {axis for part in parts for axis in part.chosen_axes}
    along = (
        f"Along {names.short(x)}: {captions.chosen_text(part, part.chosen_axes)}."
        for part, x, _ in drawn
        if part.chosen_axes
    )
    return captions.sentences(
        captions.settings_text(parts, shown | chosen),
        *dict.fromkeys(along),
        "A panel averages over the other axes.",
    )


def _lines(part: Part, x: str, apart: Key) -> tuple[list[Line], str]:
    """The lines of one panel, and a sentence on the settings that their means leave out."""
    lines, sentences = [], []
    for (label, *_), own in grouped(part.at_chosen(), ["label", *apart]).items():
        cells, left_out = comparable(own, (x,), part.choice[label])
        name = _line_name(label, own[0], apart) + origin_marks(cells)
        points = {value: same for (value,), same in grouped(cells, [x]).items()}
        lines.append(Line(name, 0, points))
        sentences.append(left_out)
    return lines, captions.sentences(*sentences)


def _line_name(label: str, result: CellResult, apart: Key) -> str:
    axes = result.cell.axes
    return ", ".join([label, *(f"{names.short(a)} {plain(axes[a])}" for a in apart if a in axes)])
