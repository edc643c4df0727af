"""Short captions. They say what is shown, on which data and target, and all that could mislead."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from study.core.records import plain
from study.core.selection import RULES, TARGET_LABELS, is_label_free
from study.core.statistics.cells import DATA_SET_AXES, SOURCES, TARGET, averaged_axes
from study_analysis import names
from study_analysis.data_names import data_name, targets_of
from study_analysis.paper.parts import Part
from study_analysis.pivot import FOREIGN, USES_LABELS
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.wording import listed

_MOST_VALUES, _LONGEST_CHOICES = 4, 70
_Holders = dict[tuple[str, str], list[str]]
"""By a method's label and a phrase about it, the data sets on which that holds."""


def sentences(*texts: str) -> str:
    """Joins those that are not empty."""
    return " ".join(filter(None, texts))


def data_text(parts: Sequence[Part], shown: Collection[str]) -> str:
    """As in `PACS (target sketch) and heart (mean of 4 targets)`."""
    phrases = []
    for part in parts:
        data = data_name(part.cells) or part.name
        # A study's own name, which a heading may show, need not say what its data is.
        name = part.name if part.is_named or len(parts) > 1 else data
        is_named = (
            part.is_named or _letters(data) in _letters(name) or _letters(name) in _letters(data)
        )
        details = ["" if is_named else data, _target_text(part.cells, shown)]
        averaged = averaged_axes(result.cell for result in part.cells)
        for axis in part.tabulator.data_axes():
            if axis not in (*shown, *averaged, *DATA_SET_AXES):
                details.append(_values_text(part.cells, axis))
        text = "; ".join(filter(None, details))
        phrases.append(f"{name} ({text})" if text else name)
    return listed(phrases)


def all_data_text(parts: Sequence[Part]) -> str:
    """The same for what covers each value of the data's axes, and so averages over none."""
    return data_text(parts, {axis for part in parts for axis in part.tabulator.data_axes()})


def score_title(metric: str) -> str:
    """The metric's heading, with an arrow if lower is better."""
    title = names.title(metric)
    return f"{title} ↓" if names.direction(metric) < 0 and not title.endswith("↓") else title


def seeds_text(parts: Sequence[Part], spread: str) -> str:
    counts = sorted({result.seeds for part in parts for result in part.cells})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    mean = f"Mean ± {spread}" if spread else "Mean"
    return "One seed." if counts == [1] else f"{mean} over {seeds} seeds."


def chosen_text(part: Part, axes: Iterable[str]) -> str:
    """As in `alpha_2 and n_s chosen label-free`."""
    picks = listed(list(dict.fromkeys(map(names.short, axes))))
    return f"{picks} chosen {_how_chosen(part)}"


def settings_text(parts: Sequence[Part], shown: Collection[str]) -> str:
    """Says at which values of its hidden axes each method is: stated, averaged or chosen."""
    fixed: _Holders = defaultdict(list)
    chosen: _Holders = defaultdict(list)
    for part in parts:
        for (label,), own in grouped(part.cells, ["label"]).items():
            hidden = [a for a in axes_of(own) if a.startswith("method.") and a not in shown]
            for axis in (axis for axis in hidden if axis not in part.choice[label]):
                fixed[label, _values_text(own, axis)].append(part.name)
            picked = [axis for axis in hidden if axis in part.choice[label]]
            picked += (name for result in own for name in result.cell.ranges)
            if picked:
                chosen[label, chosen_text(part, picked)].append(part.name)
    of_chosen = _by_method(parts, chosen)
    if len(of_chosen) > _LONGEST_CHOICES:
        # The protocol and the table of settings have them all.
        of_chosen = f"{'Other s' if fixed else 'S'}ettings are chosen {_how_chosen(parts[0])}."
    return sentences(_by_method(parts, fixed), of_chosen)


def _by_method(parts: Sequence[Part], holders: _Holders) -> str:
    """As in `A and B: n_s = 2.` A phrase that holds on only some data sets names those."""
    labels = defaultdict(list)
    for (label, text), places in holders.items():
        everywhere = sum(any(r.cell.label == label for r in part.cells) for part in parts)
        labels[text + (f" on {listed(places)}" if len(places) < everywhere else "")].append(label)
    by_methods = defaultdict(list)
    for text, own in labels.items():
        by_methods[listed(own) if len(own) <= _MOST_VALUES else "Methods that have it"].append(text)
    return " ".join(f"{methods}: {'; '.join(own)}." for methods, own in by_methods.items())


def _how_chosen(part: Part) -> str:
    return "label-free" if is_label_free(part.tabulator.rule) else "by the same rule"


def warnings_text(parts: Sequence[Part], cells: Iterable[CellResult]) -> str:
    """The sentences on results that rest on target labels, or that another program made."""
    rules, records = {part.tabulator.rule for part in parts}, [result.cell for result in cells]
    return sentences(
        "ORACLE: selected with target labels or true latents."
        if any(RULES[rule].reads_truth for rule in rules)
        else "",
        "Selected with some target labels." if TARGET_LABELS in rules else "",
        f"{USES_LABELS} Uses target labels." if any(c.target_labels for c in records) else "",
        f"{FOREIGN} Made by another program." if any(c.is_foreign for c in records) else "",
    )


def _target_text(cells: Sequence[CellResult], shown: Collection[str]) -> str:
    targets = targets_of(cells)
    averaged = averaged_axes(result.cell for result in cells)
    if SOURCES in averaged and (pairs := len(grouped(cells, averaged))) > 1:
        if len(hidden := [axis for axis in averaged if axis not in shown]) == 1:
            over = "targets" if TARGET in hidden else "sources"
            return f"{pairs} pairs of domains, mean over {over}"
        return f"{'mean' if hidden else 'each'} of {pairs} pairs of domains"
    if len(targets) > 1 and TARGET in axes_of(cells):
        return f"{'each' if TARGET in shown else 'mean'} of {len(targets)} targets"
    # A number alone would read as a count.
    kind = "target domain" if any(name.isdecimal() for name in targets) else "target"
    return f"{kind} {' or '.join(targets)}" if targets else ""


def _values_text(cells: Sequence[CellResult], axis: str) -> str:
    values = list(dict.fromkeys(plain(r.cell.axes[axis]) for r in cells if axis in r.cell.axes))
    if len(values) < 2:
        return f"{names.short(axis)} = {values[0]}" if values else ""
    if len(values) > _MOST_VALUES:
        return f"mean over {len(values)} values of {names.short(axis)}"
    return f"mean over {names.short(axis)} {', '.join(values)}"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
