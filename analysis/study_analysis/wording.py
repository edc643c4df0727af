"""How comparisons are put into words, so that tables, captions and findings say the same."""

import math
from collections.abc import Iterable

from study.core.records import plain
from study.core.statistics.cells import SOURCES, TARGET, Purpose, averaged_axes, single_source
from study.core.statistics.family import Sample
from study.core.statistics.intervals import LEAST_SEEDS, Comparison, Verdict
from study.core.words import counted
from study_analysis import names
from study_analysis.families import ResultFamily, span
from study_analysis.selection import CellResult, Key, grouped

AVERAGE = "average"
MOST_SEEDS = 100
"""A larger estimate of the seeds that would settle a comparison says only that they are many."""
_FAMILIES = {
    Purpose.BASELINE: "with the baseline",
    Purpose.TERM: "of a term",
    Purpose.LEADER: "that could involve the leader",
}


def interval_text(comparison: Comparison, metric: str) -> str:
    """The difference with its interval, as in `+4.2 [1.0, 7.4]`."""
    if comparison.difference is None:
        return comparison.reason
    difference = names.number(comparison.difference, metric, "+")
    if comparison.interval is None:
        return difference
    if comparison.interval == (-span(metric), span(metric)):
        return f"{difference} [any]"
    low, high = (
        names.number(end, metric) if math.isfinite(end) else "no bound"
        for end in comparison.interval
    )
    return f"{difference} [{low}, {high}]"


def comparison_text(comparison: Comparison, metric: str) -> str:
    """The difference, its interval and the verdict, as in `+1.2 [-3.0, 5.4] open (9)`."""
    text = interval_text(comparison, metric)
    if comparison.difference is None:
        return text
    if comparison.reason:
        return f"{text} {comparison.verdict} ({comparison.reason})"
    needed = f" ({seeds_text(comparison.seeds_needed)})" if comparison.seeds_needed else ""
    return f"{text} {comparison.verdict}{needed}"


def seeds_text(seeds: int) -> str:
    """An estimated number of seeds, as in `12` or `over 100`."""
    return str(seeds) if seeds <= MOST_SEEDS else f"over {MOST_SEEDS}"


def amount_text(comparison: Comparison, metric: str, where: str = "") -> str:
    """A difference without its sign, as in `4.2 points of accuracy (95% interval 1.0 to 7.4)`."""
    sign = math.copysign(1, comparison.difference or 0)
    size = names.number(sign * (comparison.difference or 0), metric)
    unit = "points of" if names.scale(metric) == 100 else "in"
    text = f"{size} {unit} {names.in_text(metric)}{where}"
    if comparison.interval is None:
        return f"{text} (not tested: {comparison.reason})"
    ends = sorted(sign * end for end in comparison.interval)
    low, high = (names.number(end, metric) if math.isfinite(end) else "no bound" for end in ends)
    return f"{text} (95% interval {low} to {high})"


def verdict_counts(comparisons: Iterable[Comparison]) -> str:
    """As in `2 better, 1 equivalent and 4 open`."""
    verdicts = [comparison.verdict for comparison in comparisons]
    return listed([f"{verdicts.count(v):,} {v}" for v in Verdict if v in verdicts])


def listed(parts: list[str]) -> str:
    """As in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def margin_text(family: ResultFamily) -> str:
    """As in `±1`, in the printed unit."""
    return f"±{names.scale(family.metric) * family.margin:g}"


def procedure_text(family: ResultFamily, comparisons: Iterable[Comparison]) -> str:
    """The sentences of a caption that say how these comparisons of the family were made."""
    made = [comparison for comparison in comparisons if comparison.difference is not None]
    tested = [comparison for comparison in made if comparison.is_tested]
    if not tested:
        return f"No test is made: it needs {LEAST_SEEDS} seeds, whose results vary."
    unpaired = sum(not comparison.paired for comparison in tested)
    pairing = "paired by seed"
    if unpaired == len(tested):
        pairing = "unpaired, because the cells have different seeds"
    elif unpaired:
        pairing += f", except for {unpaired:,} between cells with different seeds"
    rounds = f" and all {family.rounds} rounds of seeds" if family.rounds else ""
    sizes = {purpose: size for size, purpose in (comparison.among for comparison in tested)}
    corrected = ", and apart for ".join(
        f"the {counted(sizes[key], 'comparison')} {words}"
        for key, words in _FAMILIES.items()
        if key in sizes
    )
    pooled = ", and with variances pooled over rows" if any(c.is_pooled for c in tested) else ""
    text = (
        f"Comparisons are 95% t intervals, {pairing}{pooled}. They have Bonferroni's correction "
        f"for {corrected}{rounds}. Equivalent means within {margin_text(family)}."
    )
    if any(math.isinf(end) for comparison in tested for end in comparison.interval or ()):
        text += " A cell with diverged runs is never called better."
    return text


def row_name(family: ResultFamily, sample: Sample) -> str:
    """The sample's method with its settings, as in `iMSDA n_s=4`."""
    result = family.results[sample][0]
    study = f" of {result.study.manifest.name}" if family.has_several_studies else ""
    return method_name(result) + study


def method_name(result: CellResult) -> str:
    """A cell's label with the values of its method's axes, as in `iMSDA n_s=4`."""
    axes = {axis: value for axis, value in result.cell.axes.items() if axis.startswith("method.")}
    return " ".join([result.cell.label, *(f"{names.short(a)}={plain(axes[a])}" for a in axes)])


def settings_text(result: CellResult, axes: Key) -> str:
    """A cell's values on some axes, as in `alpha_2 0.1, n_s 4`."""
    own = result.cell.axes
    return ", ".join(f"{names.short(axis)} {plain(own[axis])}" for axis in axes if axis in own)


def column_heading(axes: Key, result: CellResult) -> str:
    """The heading of the column that holds this cell, such as `A→B` for a pair of domains."""
    (values,) = grouped([result], axes)
    named = {
        axis: value if axis in (TARGET, "label", "study") else f"{names.short(axis)} {value}"
        for axis, value in zip(axes, values, strict=True)
        if value
    }
    if {SOURCES, TARGET} <= named.keys() and (pair := pair_name(result)):
        named[TARGET] = pair
        del named[SOURCES]
    return ", ".join(named.values()) or "none"


def pair_name(result: CellResult) -> str:
    """As in `A→B`. It is empty unless the cell has one source, and that and the target are axes."""
    source, axes = single_source(result.cell), result.cell.axes
    return f"{source}→{plain(axes[TARGET])}" if source and TARGET in axes else ""


def column_name(family: ResultFamily, sample: Sample) -> str:
    """The sample's data, as in `target sketch`. It is empty if the data has no axes."""
    first = family.results[sample][0]
    parts = {
        axis: f"{names.short(axis)} {plain(value)}"
        for axis, value in first.cell.axes.items()
        if axis.startswith("data.")
    }
    cells = (result.cell for results in family.results.values() for result in results)
    if are_pairs := SOURCES in parts and SOURCES in averaged_axes(cells):
        del parts[SOURCES]
        parts[TARGET] = column_heading((SOURCES, TARGET), first)
    if sample.averaged > 1:
        parts[TARGET] = f"the {AVERAGE} {'pair' if are_pairs else 'target'}"
    return ", ".join(parts.values())
