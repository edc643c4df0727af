"""The values from which the report's page makes whatever table its reader asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

from study.core.scores import SCORES
from study.core.selection import ORACLE, RULES, SEED_AGREEMENT, TARGET_LABELS
from study.core.statistics.cells import averaged_axes
from study.store.reader import StoredStudy
from study_analysis import names
from study_analysis.choices import chosen, chosen_text
from study_analysis.data_names import data_sentence
from study_analysis.layouts import Tabulator
from study_analysis.pivot import COLLAPSE_NOTE, origin_marks, protocol_of, spread_text
from study_analysis.selection import CellResult, grouped
from study_analysis.wording import pair_name

_MOST_VALUES = 200_000
"""About 4 MB. A larger study offers fewer selection rules, and then fewer scores."""


def explorer_data(
    studies: Sequence[StoredStudy],
    selected: Tabulator,
    oracle: Tabulator,
    display: Mapping[str, str],
) -> dict[str, Any]:
    """A JSON object with each cell's scores by seed, under each selection rule.

    `selected` and `oracle` must have the display names already.
    """
    recorded = selected.metrics()
    scores = list(dict.fromkeys([*selected.scores(), *(n for n in recorded if n in SCORES)]))
    runs = max(1, sum(len(result.by_seed) for result in selected.results))
    offered = {
        rule for r in selected.results for run in r.records.values() for rule in run.selected
    }
    others = (rule for rule in RULES if rule in offered and rule != SEED_AGREEMENT)
    rules = list(dict.fromkeys([selected.rule, *[ORACLE] * (ORACLE in offered), *others]))
    room = max(1, _MOST_VALUES // runs)
    kept_rules = rules[: max(1, room // max(1, len(scores)))]
    kept_scores = scores[:room]
    tabulators = [
        {ORACLE: oracle, selected.rule: selected}.get(rule)
        or Tabulator.of(studies, rule).with_names(display)
        for rule in kept_rules
    ]
    by_rule = [tabulator.by_data_set() for tabulator in tabulators]
    data_sets = [
        _data_set(part, [parts[number] for parts in by_rule], kept_scores)
        for number, part in enumerate(by_rule[0])
        if part.scores() and all(len(parts) == len(by_rule[0]) for parts in by_rule)
    ]
    is_cut = len(kept_rules) < len(rules) or len(kept_scores) < len(scores)
    return {"dataSets": data_sets, "isCut": is_cut, "collapseNote": COLLAPSE_NOTE}


def _data_set(part: Tabulator, by_rule: Sequence[Tabulator], scores: list[str]) -> dict[str, Any]:
    axes, recorded = [*part.method_axes(), *part.axes()], set(part.metrics())
    scores = [name for name in scores if name in recorded]
    averaged = averaged_axes(result.cell for result in part.results)
    pairs = list(map(pair_name, part.results))
    return {
        "name": part.data_set,
        "protocol": protocol_of(part.results),
        "axes": [
            {"name": axis, "title": names.short(axis), "hasAverage": axis in averaged}
            | {"place": "columns" if axis in part.column_axes() else "rows"}
            for axis in axes
        ],
        "scores": [{"name": n, "title": names.title(n), "scale": names.scale(n)} for n in scores],
        "cells": [next(iter(grouped([result], axes))) for result in part.results],
        "pairs": pairs if any(pairs) else [],
        "rules": [_rule(tabulator, scores) for tabulator in by_rule],
    }


def _rule(tabulator: Tabulator, scores: Sequence[str]) -> dict[str, Any]:
    """The results under one selection rule, and the setting that it chooses for each method."""
    results, rule = tabulator.results, tabulator.rule
    axes = tabulator.chosen_axes(results)
    picks = set(chosen(results, rule, axes))
    return {
        "name": rule,
        "readsTruth": RULES[rule].reads_truth or rule == TARGET_LABELS,
        "spreadText": f"{data_sentence(results)} {spread_text(results)}".strip(),
        "selectionText": tabulator.selection_text(results),
        "chosenAxes": axes,
        "chosenText": chosen_text(results, rule, axes),
        "results": [_result(result, scores, result in picks) for result in results],
    }


def _result(result: CellResult, scores: Sequence[str], is_chosen: bool) -> dict[str, Any]:
    """`values` is (scores, seeds). What is empty or false is left out."""
    fields = {
        "wanted": result.seeds,
        "seeds": list(result.by_seed),
        "values": [[run.get(name) for run in result.by_seed.values()] for name in scores],
        "unfinished": dict(result.unfinished),
        "declined": bool(result.cell.declined),
        "collapsed": result.has_collapsed,
        "chosen": is_chosen,
        "marks": origin_marks([result]),
    }
    return {key: value for key, value in fields.items() if value}
