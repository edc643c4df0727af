"""Decides which cells go into a table's means, so that all of a method's rest on the same ones."""

from collections.abc import Sequence

from study.core.statistics.cells import SOURCES, averaged_axes
from study_analysis import names
from study_analysis.selection import CellResult, Key, axes_of, grouped

_MOST_LISTED = 6


def comparable(
    results: Sequence[CellResult], shown: Key, chosen: Key = ()
) -> tuple[list[CellResult], str]:
    """Leaves out the settings that lack results in some entry. Returns the rest, and a sentence.

    An entry in which no setting has all its results is a gap, and takes nothing from the others.

    Args:
        shown: The axes of the rows and columns. The others are averaged.
        chosen: The axes on which each entry has one value of its own.
    """
    methods = grouped(results, ["study", "label"])
    left_out, sentences = set[CellResult](), []
    for (_, label), cells in methods.items():
        # Methods that are to be compared must keep the same data.
        block = "method." if len(methods) > 1 else ""
        # No domain is its own source, so the targets of pairs cannot have the same sources.
        averaged = averaged_axes(result.cell for result in cells)
        pairs = averaged if SOURCES in averaged and set(averaged) & set(shown) else ()
        hidden = [
            axis
            for axis in axes_of(cells)
            if axis not in (*shown, *chosen, *pairs) and axis.startswith(block)
        ]
        if not hidden:
            continue
        entries = [grouped(part, hidden) for part in grouped(cells, shown).values()]
        whole = [{key for key in entry if all(map(is_whole, entry[key]))} for entry in entries]
        whole = list(filter(None, whole))
        common = set.intersection(*whole) if whole else set()
        if whole and not common:
            sentences.append(f"The means of {label} rest on different settings.")
        dropped: dict[Key, list[CellResult]] = {}
        for entry in (entry for entry in entries if entry.keys() & common):
            for key in (key for key in entry if key not in common):
                dropped.setdefault(key, []).extend(entry[key])
        if dropped:
            left_out.update(cell for part in dropped.values() for cell in part)
            sentences.append(_left_out_text(label, hidden, list(dropped)))
    return [result for result in results if result not in left_out], " ".join(sentences)


def is_whole(result: CellResult) -> bool:
    """Whether the cell has runs, and all of them have finished."""
    return bool(result.by_seed) and not result.unfinished


def _left_out_text(label: str, axes: Sequence[str], settings: Sequence[Key]) -> str:
    texts = [
        ", ".join(f"{names.short(axis)} {value}" for axis, value in zip(axes, key, strict=True))
        for key in settings[:_MOST_LISTED]
    ]
    if (more := len(settings) - _MOST_LISTED) > 0:
        texts.append(f"and {more:,} more")
    return f"Left out of every mean of {label}, for diverged or missing runs: {'; '.join(texts)}."
