"""The studies that are timed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from study.core.data import Dataset
from study.planning.configurations import PlannedRun
from study.planning.plan import Plan, make_plan

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Workload:
    """The baseline is timed on `sampled` of its runs."""

    name: str
    sampled: int
    overrides: tuple[str, ...] = ()

    @property
    def file(self) -> Path:
        return HERE / f"{self.name}.yaml"

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.file, self.overrides)

    def sample(self) -> list[PlannedRun]:
        """Evenly spaced, so that every size of model has its share."""
        runs = self.plan.runs
        return [runs[i * len(runs) // self.sampled] for i in range(self.sampled)]


def data_of(planned: PlannedRun) -> Dataset:
    cell = planned.configuration.data
    return cell.settings.build(cell.gathered(True), planned.run.seed)
