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
from study_analysis.paper.parts import Part, Studies, axes_to_choose, find_axes
from study_analysis.paper.protocol import Protocol
from study_analysis.pivot import origin_marks
from study_analysis.selection import CellResult, Key, axes_of, grouped
from study_analysis.wording import listed

_MOST_PANELS, _MOST_ACROSS = 12, 3


def paper_chart(name: str, studies: Studies, wanted: PaperFigure, protocol: Protocol) -> Chart:
    """A panel for each data set, score and axis. A line has the same colour in all of them."""
    parts = studies.parts(wanted)
    xs, apart = find_axes(parts, "x", wanted.x), find_axes(parts, "lines", wanted.lines)
    if wrong := {"label", "study"} & {*xs}:
        raise SettingError(
            "x", f"has {names.short(min(wrong))}. Name an axis of a grid, or target."
        )
    if set(xs) & set(DATA_SET_AXES):
        parts = studies.parts(wanted, whole_studies=True)
    apart = tuple(axis for axis in apart if axis not in ("label", "study"))
    styles: dict[str, int] = {}
    rows, notes, drawn, words = [], [], [], []
    for x in xs:
        having = [part for part in parts if x in axes_of(part.cells)]
        chosen, stuck = axes_to_choose(parts, _without(wanted, parts, x), (x, *apart))
        for part in having:
            lines, left_out = _lines(part, x, (*apart, *stuck), chosen, styles)
            where = f"On {part.name}, " if len(parts) > 1 else ""
            where += f"{'a' if where else 'A'}long {names.short(x)}, " if len(xs) > 1 else ""
            notes += [where + text for text in (part.chosen_text(chosen), left_out) if text]
            rows.append((part, Sweep(x, lines)))
        drawn += [part for part in having if part not in drawn]
        words.append((x, (*apart, *stuck), chosen))
    if len(styles) > LINES_AT_ONCE:
        problem = f"must keep at most {LINES_AT_ONCE} lines, and the figure has {len(styles)}."
        raise SettingError("where", problem)
    panels: list[Plot] = []
    for part in drawn:
        sweeps = [sweep for owner, sweep in rows if owner is part]
        plots = [sweep.plot(metric) for metric in part.metrics for sweep in sweeps]
        title = part.name if len(drawn) > 1 else ""
        panels += (replace(plot, title=title) for plot in with_shared_ranges([plots])[0])
    if not 0 < len(panels) <= _MOST_PANELS:
        problem = f"gives {len(panels)} panels, and a figure has 1 to {_MOST_PANELS}."
        raise SettingError("x", problem)
    protocol.add(rf"Figure~\ref{{fig:{name}}}", drawn, notes)
    metrics = list(dict.fromkeys(metric for part in drawn for metric in part.metrics))
    shown = {axis for x, own, _ in words for axis in (x, *own)}
    chosen_anywhere = tuple(axis for *_, own in words for axis in own)
    subject = (
        f"{listed(list(map(names.title, metrics)))} against {listed(list(map(names.short, xs)))}"
    )
    caption = captions.sentences(
        f"{wanted.title or subject} on {captions.data_text(drawn, shown)}.",
        captions.seeds_text(drawn, "standard error"),
        captions.warnings_text(drawn, (result for part in drawn for result in part.cells)),
        captions.settings_text(drawn, shown, chosen_anywhere),
        _other_axes_text(xs, chosen_anywhere),
        *dict.fromkeys(text for _, sweep in rows for text in sweep.notes(metrics, panels)),
    )
    across = 2 if len(panels) == 4 else _MOST_ACROSS
    return Chart(name, caption, panels, across if len(panels) > 1 else 1)


def _without(wanted: PaperFigure, parts: Sequence[Part], x: str) -> PaperFigure:
    """With several panels, an axis may be chosen in one and drawn in another."""
    if wanted.choose is None or len(wanted.x) == 1:
        return wanted
    kept = tuple(axis for axis in find_axes(parts, "choose", wanted.choose) if axis != x)
    return wanted.model_copy(update={"choose": kept})


def _other_axes_text(xs: Key, chosen: Key) -> str:
    """Says what each panel does with the axes of the other panels."""
    if len(xs) == 1:
        return ""
    picked = listed([names.short(x) for x in xs if x in chosen])
    averaged = listed([names.short(x) for x in xs if x not in chosen])
    parts = [f"chooses {picked}"] * bool(picked) + [f"averages over {averaged}"] * bool(averaged)
    return f"Where it does not show them, a panel {' and '.join(parts)}."


def _lines(
    part: Part, x: str, apart: Key, chosen: Key, styles: dict[str, int]
) -> tuple[list[Line], str]:
    """The lines of one panel, and a sentence on the settings that their means leave out."""
    lines, sentences = [], []
    for (label, *_), own in grouped(part.at_chosen(chosen), ["label", *apart]).items():
        cells, left_out = comparable(own, (x,), chosen)
        name = _line_name(label, own[0], apart) + origin_marks(cells)
        points = {value: same for (value,), same in grouped(cells, [x]).items()}
        lines.append(Line(name, styles.setdefault(name, len(styles)), points))
        sentences.append(left_out)
    return lines, captions.sentences(*sentences)


def _line_name(label: str, result: CellResult, apart: Key) -> str:
    axes = result.cell.axes
    return ", ".join([label, *(f"{names.short(a)} {plain(axes[a])}" for a in apart if a in axes)])
