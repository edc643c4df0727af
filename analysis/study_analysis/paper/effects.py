"""A paper's table of the effect of each axis. It has the figures of the report's findings."""

from collections.abc import Sequence
from dataclasses import replace

from study.core.errors import SettingError
from study.core.words import listed
from study_analysis import names
from study_analysis.effects import Effect, effects_of, main_methods
from study_analysis.joining import Piece, joined
from study_analysis.paper import captions
from study_analysis.paper.parts import Part
from study_analysis.paper.protocol import Protocol
from study_analysis.pivot import origin_marks
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import interval_text

_METHOD = (
    "For an axis of numbers, the effect is the linear trend over all its values, with a t interval "
    "that is paired by seed. Other axes go from the worst value to the best, with Bonferroni's "
    "correction for choosing those two. The other axes are averaged, except that a method is at "
    "its chosen settings along an axis of the data."
)


def effects_table(parts: Sequence[Part], title: str, protocol: Protocol, reference: str) -> Table:
    """A row for each method and axis, and a column for each data set and score."""
    pieces, metrics = [], list(dict.fromkeys(metric for part in parts for metric in part.metrics))
    for part in parts:
        labels = {result.cell.label for result in part.cells}
        effects = [e for e in effects_of(part.tabulator) if e.cell.cell.label in labels]
        effects = [e for e in (effects if part.stated else main_methods(effects)) if e.values]
        for metric in part.metrics:
            if metric not in (scores := part.tabulator.scores()):
                raise SettingError("metric", f"has {metric}. Effects are of {listed(scores, 9)}.")
            rows = [_row(effect) for effect in effects if effect.metric == metric]
            above = [part.name] if len(parts) > 1 else []
            above += [f"Change of {names.in_text(metric)}"] if len(metrics) > 1 or not above else []
            table = Table((metric,), "", "", ["method", "axis", "values", ""], rows)
            pieces += [Piece(table, above=tuple(above))] if rows else []
    if not pieces:
        raise SettingError(
            "show", "is effects, but no method has results at two values of an axis."
        )
    protocol.add(reference, parts, [_METHOD])
    subject = title or f"Effect of each axis on {', '.join(map(names.in_text, metrics))},"
    caption = captions.sentences(
        "The change from the first value to the second, with its 95% interval.",
        captions.warnings_text(parts, (result for part in parts for result in part.cells)),
    )
    table = joined(pieces, f"{subject} on {captions.all_data_text(parts)}", "–")
    return replace(table, caption=caption)


def _row(effect: Effect) -> Row:
    at = f", at {effect.at}" if effect.at else ""
    values = f"{effect.values[0]} to {effect.values[-1]}{at}"
    stubs = (effect.cell.cell.label, names.short(effect.axes[0]), values)
    if effect.is_built_in or not effect.comparison:
        return Row(stubs, [Entry("not comparable", metric=effect.metric)])
    text = interval_text(effect.comparison, effect.metric) + origin_marks([effect.cell])
    return Row(stubs, [Entry(text, metric=effect.metric, comparison=effect.comparison)])
