"""The families of comparisons behind every mark and sentence of a report."""

from collections.abc import Iterable, Sequence

from study.core.scores import bounds
from study.core.seed_rounds import looks
from study.core.statistics.cells import CellFamily, ScoredCell
from study.core.statistics.family import Sample
from study_analysis import names
from study_analysis.data_sets import by_data_set
from study_analysis.selection import CellResult


class ResultFamily(CellFamily):
    """The comparisons of one metric on one data set.

    Attributes:
        results: The cells that each sample is made of.
    """

    def __init__(self, results: Sequence[CellResult], metric: str, baseline: str | None) -> None:
        by_scored = {_scored(result, metric): result for result in results}
        manifests = {r.study.manifest.name: r.study.manifest for r in results}.values()
        margin = min(manifest.margin for manifest in manifests)
        super().__init__(list(by_scored), names.direction(metric), margin, baseline, span(metric))
        self.metric, self.has_several_studies = metric, len(manifests) > 1
        self.results = {
            sample: [by_scored[scored] for scored in cells] for sample, cells in self.cells.items()
        }
        self._samples = {frozenset(cells): sample for sample, cells in self.results.items()}

    def sample_of(self, results: Iterable[CellResult]) -> Sample | None:
        """The sample of one cell, or of one row's cells on all targets. Other means have none."""
        return self._samples.get(frozenset(results))


class Families:
    """Makes each family once, from all the report's cells, whichever of them a table shows."""

    def __init__(self, results: Sequence[CellResult], baseline: str | None = None) -> None:
        self._by_data_set, self.baseline = by_data_set(results), baseline
        self._families: dict[tuple[str, str], ResultFamily] = {}

    def get(self, data_set: str, metric: str) -> ResultFamily:
        if (data_set, metric) not in self._families:
            results = self._by_data_set[data_set]
            self._families[data_set, metric] = ResultFamily(results, metric, self.baseline)
        return self._families[data_set, metric]


def span(metric: str) -> float:
    """The largest difference between two values of a metric."""
    lowest, highest = bounds(metric)
    return highest - lowest


def _scored(result: CellResult, metric: str) -> ScoredCell:
    manifest = result.study.manifest
    values, rounds = result.values(metric), looks(manifest)
    return ScoredCell(manifest.name, result.cell, result.trial, values, result.diverged, rounds)
