"""Decides on which of its hidden axes each method of a table or a figure is chosen."""

from collections.abc import Sequence
from dataclasses import replace

from study.core.errors import SettingError
from study_analysis import names
from study_analysis.choices import chosen_axes
from study_analysis.paper.parts import Part
from study_analysis.selection import Key, axes_of, grouped


def with_choices(parts: Sequence[Part], asked: Key | None, shown: Key) -> tuple[list[Part], Key]:
    """Returns the parts with their `choice`, and the axes that no label-free score can choose.

    Unless axes are `asked` for, a method that stands as a whole is chosen on all its axes. Along
    one of its own axes the others are averaged, so that the axis changes only one thing.
    """
    for axis in asked or ():
        if axis in shown or not axis.startswith("method."):
            problem = f"has {names.short(axis)}, but only a method's hidden axis can be chosen."
            raise SettingError("choose", problem)
    chosen, stuck = [], list[str]()
    for part in parts:
        choice = {}
        for (label,), own in grouped(part.candidates, ["label"]).items():
            axes = [axis for axis in axes_of(own) if axis.startswith("method.")]
            varied = [axis for axis in axes if len(grouped(own, [axis])) > 1]
            if asked is None:
                wanted = varied if set(varied).isdisjoint(shown) else []
            else:
                wanted = [axis for axis in varied if axis in asked]
            choice[label] = chosen_axes(own, part.tabulator.rule, wanted)
            stuck += (axis for axis in wanted if axis not in choice[label])
        chosen.append(replace(part, choice=choice))
    if stuck and asked is not None:
        problem = f"has {names.short(stuck[0])}, which no label-free score can choose here."
        raise SettingError("choose", f"{problem} State its value under where.")
    return chosen, tuple(dict.fromkeys(stuck))
