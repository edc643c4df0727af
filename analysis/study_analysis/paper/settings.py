"""A paper's table of all settings and search ranges."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from study.core.records import flatten, plain
from study.core.selection import LAST
from study_analysis import names
from study_analysis.paper.captions import all_data_text
from study_analysis.paper.choosing import with_choices
from study_analysis.paper.parts import Part
from study_analysis.selection import CellResult, grouped, rule_applies
from study_analysis.tables import Entry, Row, Table

_DATA, _USUAL = "data", "shared"
_OFF = ("–", "none", "false")
_NEVER_SHARED = ("method.kind", "search")
_MOST_VALUES = 8


def settings_table(parts: Sequence[Part], title: str) -> Table:
    """A row for each method and setting, and a column for each data set.

    A value that most methods have stands once, and the others are listed after it.
    """
    texts: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    present: dict[str, set[int]] = defaultdict(set)
    for column, part in enumerate(with_choices(parts, None, ())[0]):
        picks = grouped(part.at_chosen(), ["label"])
        own = [r for r in part.cells if not (r.cell.term or r.cell.is_foreign or r.cell.declined)]
        for (label,), cells in grouped(own, ["label"]).items():
            present[label].add(column)
            for setting, text in _settings(part, cells, picks[label,]).items():
                texts[setting][label][column] = text
    groups: dict[str, list[Row]] = {name: [] for name in (_DATA, _USUAL, *present)}
    for setting, by_label in texts.items():
        is_of_data = setting.startswith("data.")
        usual = _usual(by_label, present, len(parts)) if setting not in _NEVER_SHARED else {}
        shown = {_DATA if is_of_data else _USUAL: usual} if usual else {}
        shown |= {label: own for label, own in by_label.items() if not own.items() <= usual.items()}
        for group, own_texts in shown.items():
            name = setting if is_of_data and group != _DATA else names.short(setting)
            entries = [Entry(own_texts.get(column, "–")) for column in range(len(parts))]
            # For data, 0 may be a threshold or a seed. For a method it turns a term off.
            off = _OFF if is_of_data else (*_OFF, "0")
            is_set = any(entry.text not in off for entry in entries)
            if is_set or (usual and group in by_label):
                groups[group].append(Row((group, name), entries))
    caption = (
        "Methods that have a shared setting use its value, unless they list their own. Settings "
        "that are off everywhere are left out."
    )
    rows = [row for group in groups.values() for row in group]
    if any(" → " in entry.text for row in rows for entry in row.entries):
        caption += " An arrow leads from a grid or a search range to what was chosen."
    header = ["", "setting", *(part.name for part in parts)]
    return Table((), f"{title or 'Settings'} on {all_data_text(parts)}", caption, header, rows)


def _usual(
    by_label: dict[str, dict[int, str]], present: dict[str, set[int]], columns: int
) -> dict[int, str]:
    """For each data set on which most methods have the setting, its most common value."""
    usual = {}
    for column in range(columns):
        labels = [label for label in present if column in present[label]]
        values = [by_label[name][column] for name in labels if column in by_label.get(name, {})]
        if values and 2 * len(values) > len(labels):
            usual[column] = max(values, key=values.count)
    return usual


def _settings(
    part: Part, cells: Sequence[CellResult], picks: Sequence[CellResult]
) -> dict[str, str]:
    """One method's settings in words, by dotted name. `picks` are its chosen cells."""
    values: dict[str, list[Any]] = defaultdict(list)
    for result in cells:
        for record in result.ended_records[:1]:
            for name, value in (flatten(record.config) | result.cell.axes).items():
                values[name].append(value)
    values.pop("seed", None)
    values["data.path"] = [PurePath(path).name for path in values["data.path"] if path]
    values["data.target"] = [r.cell.target for r in cells if r.cell.target]
    texts = {name: _listed(values[name]) for name in values if values[name]}
    for axis in part.choice[cells[0].cell.label]:
        texts[axis] += f" → {_listed(result.cell.axes[axis] for result in picks)}"
    for name, words in {n: text for r in cells for n, text in r.cell.ranges.items()}.items():
        found = (result.tuned[name] for result in picks if name in result.tuned)
        rounded = (float(f"{x:.3g}") if isinstance(x, float) else x for x in found)
        texts[name] = f"{words} → {_listed(rounded)}"
    manifest = cells[0].study.manifest
    if manifest.search and any(result.cell.search_id for result in cells):
        search = manifest.search
        pruner = f", {search.pruner} pruning" if search.pruner != "none" else ""
        trials = [manifest.trials(result.cell) for result in cells if result.cell.search_id]
        samplers = _listed(trial.sampler or search.sampler for own in trials for trial in own)
        texts["search"] = f"{_listed(sorted(set(map(len, trials))))} trials ({samplers}){pruner}"
    texts["seeds"] = _listed(sorted({result.seeds for result in cells}))
    rule = cells[0].rule(part.tabulator.rule)
    texts["select"] = rule if rule_applies(rule, cells) else LAST
    if texts.get("data.sources") == "none" and any(result.cell.sources for result in cells):
        texts["data.sources"] = "all others" if values["data.target"] else "all"
    if texts.get("data.target_labels") == "0":
        texts.pop("data.target_labels_for", None)
    return texts


def _listed(values: Iterable[Any]) -> str:
    texts = list(dict.fromkeys(map(_text, values))) or ["none"]
    if len(texts) > _MOST_VALUES:
        return f"{', '.join(texts[: _MOST_VALUES - 1])} and {len(texts) - _MOST_VALUES + 1} more"
    return ", ".join(texts)


def _text(value: Any) -> str:
    if value in (None, "", [], {}):
        return "none"
    if isinstance(value, list):
        return f"({', '.join(map(_text, value))})"
    return f"{value:.6g}" if isinstance(value, float) else plain(value)
