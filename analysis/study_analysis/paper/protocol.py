"""The paragraph for the appendix, which says once what the short captions leave out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from study.core.statistics.intervals import Comparison
from study_analysis import names
from study_analysis.formats.latex import escape
from study_analysis.paper.captions import all_data_text
from study_analysis.paper.parts import Part
from study_analysis.pivot import protocol_of
from study_analysis.selection import CellResult
from study_analysis.tables import Table
from study_analysis.wording import listed, margin_text

_MARKS = (
    "In the tables, the best mean on the same data is bold. An underlined entry is equivalent to "
    "it, one with • is clearly worse, and for one with ? the seeds cannot tell. An entry without a "
    "mark has not been tested. An entry with diverged runs is best only if all have some. "
    "These verdicts rest on 95% t intervals, which are paired by seed unless two entries have "
    "different seeds. They have Bonferroni's correction for a data set's comparisons that answer "
    "the same question: those with the first method, those of a loss term, or all the others."
)
_POOLED = "Since the seeds are few, variances are pooled over the rows."
_MOST_SEEDS_LISTED = 5


class Protocol:
    """Collects what the tables and figures rest on."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, str], tuple[Part, dict[str, None]]] = {}
        self._comparisons: dict[tuple[str, str], dict[str, list[Comparison]]] = {}
        self._notes: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, reference: str, parts: Sequence[Part], notes: Iterable[str]) -> None:
        """Notes what a table or a figure shows. `reference` is the LaTeX that refers to it."""
        for part in parts:
            _, labels = self._parts.setdefault(_key(part), (part, {}))
            labels.update(dict.fromkeys(result.cell.label for result in part.cells))
        for note in filter(None, notes):
            self._notes[note][reference] = None

    def add_tests(self, part: Part, table: Table) -> None:
        """Notes the comparisons behind the marks of a part's table of one metric."""
        made = (entry.comparison for row in table.rows for entry in row.entries)
        by_metric = self._comparisons.setdefault(_key(part), defaultdict(list))
        by_metric[table.metrics[0]] += filter(None, made)

    def latex(self) -> str:
        """First what holds for all data sets, then for some, and then for one table or figure."""
        holders: dict[str, dict[str, None]] = defaultdict(dict)
        for key, (part, labels) in self._parts.items():
            cells = [result for result in part.tabulator.results if result.cell.label in labels]
            for text in filter(None, self._texts(part, cells, self._comparisons.get(key, {}))):
                holders[text][self._name(part)] = None
        groups = _by_holders(holders)
        lines = [r"\paragraph{Protocol.}", escape(self._data_text())]
        for own_names in sorted(groups, key=len, reverse=True):
            if len(own_names) < len(self._parts):
                lines.append(rf"\emph{{On {escape(listed(list(own_names)))}.}}")
            lines += map(escape, groups[own_names])
        for references, notes in _by_holders(self._notes).items():
            lines += [rf"\emph{{In {listed(list(references))}.}}", *map(escape, notes)]
        return "\n".join(lines) + "\n"

    def _data_text(self) -> str:
        parts = list({part.name: part for part, _ in self._parts.values()}.values())
        whole = [replace(part, cells=list(part.tabulator.results)) for part in parts]
        return f"The results are on {all_data_text(whole)}." + (
            f" {_MARKS}" if self._comparisons else ""
        )

    def _name(self, part: Part) -> str:
        """A data set that is shown under another selection rule is described again."""
        rule, own = part.tabulator.rule, part.cells[0].study.manifest.select
        return part.name if rule == own else f"{part.name} under the rule {rule}"

    def _texts(
        self, part: Part, cells: list[CellResult], by_metric: dict[str, list[Comparison]]
    ) -> Iterator[str]:
        for manifest in {r.study.manifest.name: r.study.manifest for r in cells}.values():
            yield f"The seeds are {_seeds_text(manifest.seeds)}."
            # Another selection rule picks its own winners, which have only the search's seeds.
            is_own_rule = part.tabulator.rule == manifest.select
            if manifest.final_seeds and is_own_rule and any(result.tuned for result in cells):
                yield f"Tuned cells report the fresh seeds {_seeds_text(manifest.final_seeds)}."
            if manifest.max_seeds:
                yield (
                    f"Where a comparison was open, seeds were added, up to {manifest.max_seeds}, "
                    "and the intervals are corrected for every round."
                )
        yield part.tabulator.selection_text(cells)
        with names.displayed_as(part.display):
            protocol = protocol_of(cells)
        yield protocol
        for metric, comparisons in by_metric.items():
            if tested := [comparison for comparison in comparisons if comparison.is_tested]:
                margin = margin_text(part.tabulator.family(metric))
                yield f"In {names.in_text(metric)}, equivalent means within {margin}."
                yield _POOLED if any(comparison.is_pooled for comparison in tested) else ""


def _by_holders(holders: dict[str, dict[str, None]]) -> dict[tuple[str, ...], list[str]]:
    """Groups texts by the data sets, tables or figures for which they hold."""
    groups = defaultdict(list)
    for text, own in holders.items():
        groups[tuple(own)].append(text)
    return groups


def _key(part: Part) -> tuple[str, str]:
    return part.name, part.tabulator.rule


def _seeds_text(seeds: Sequence[int]) -> str:
    is_range = list(seeds) == list(range(seeds[0], seeds[0] + len(seeds)))
    if is_range and len(seeds) > _MOST_SEEDS_LISTED:
        return f"{seeds[0]} to {seeds[-1]}"
    return listed(list(map(str, seeds)))
