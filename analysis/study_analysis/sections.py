"""Decides which tables a report has, and which of them are its main ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from study.core.selection import RULES
from study_analysis.comparisons import from_baseline, oracle_gap, term_gains
from study_analysis.document import Topic
from study_analysis.effects import Effect, effects_table
from study_analysis.layouts import Tabulator
from study_analysis.levels import levels_table
from study_analysis.probes import probes_table
from study_analysis.sources import sources_table
from study_analysis.tables import Table

_MOST_ROWS = 8


def result_tables(
    selected: Tabulator,
    oracle: Tabulator,
    effects: Sequence[tuple[Tabulator, Sequence[Effect]]],
) -> dict[Topic, list[Table]]:
    """The tables of results under each heading. Any of the lists may be empty."""
    parts, families = _parts(selected), selected.families
    main, other_scores = [], []
    for part in parts:
        headline = part.headline()
        main += part.main(headline)
        other_scores += part.main(part.other_scores())
    mattered = [*(term_gains(t, families) for t in main), *(effects_table(*e) for e in effects)]
    mattered += (sources_table(part) for part, _ in effects)
    levels = [table for part, _ in effects if (table := levels_table(part))]
    differences = [d for table in main if (d := from_baseline(table, families.baseline, families))]
    return {
        Topic.RESULTS: main,
        Topic.CHOSEN: [table for part in parts for table in part.chosen_settings()],
        Topic.METHODS: [table for part in parts for table in part.methods()],
        Topic.MATTERED: list(filter(None, mattered)),
        Topic.DIFFERENCES: differences,
        Topic.ABLATIONS: [table for part in selected.by_data_set() for table in part.ablations()],
        Topic.OTHER_SCORES: levels + other_scores,
        Topic.LATENTS: [table for part, _ in effects if (table := probes_table(part))],
        Topic.ORACLE: list(_oracle_tables(selected, oracle, main)),
    }


def main_topic(tables: Mapping[Topic, Sequence[Table]]) -> Topic:
    """Where the main tables are: those of every cell or, if those are long, of each method."""
    is_long = sum(len(table.rows) for table in tables[Topic.RESULTS]) > _MOST_ROWS
    return Topic.METHODS if is_long and tables[Topic.METHODS] else Topic.RESULTS


def _parts(tabulator: Tabulator) -> list[Tabulator]:
    """One study's axes keep its data sets apart in the main tables. Several studies' do not."""
    return tabulator.by_data_set() if "study" in tabulator.method_axes() else [tabulator]


def _oracle_tables(selected: Tabulator, oracle: Tabulator, main: list[Table]) -> Iterator[Table]:
    """The main tables under the oracle, without marks, and what the oracle adds to each."""
    if RULES[selected.rule].reads_truth:
        return
    by_title = {table.title: table for table in main}
    for part in _parts(oracle):
        headline = part.headline()
        has_oracle = any(name == "mcc" or name.startswith("target_") for name in headline)
        for table in part.main(headline, bare=True) if has_oracle else ():
            if table.title in by_title:
                yield replace(table, title=f"Oracle: {table.title}")
                yield oracle_gap(table, by_title[table.title])
