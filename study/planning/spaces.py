"""The configurations that a cell's search may try."""

from dataclasses import dataclass
from typing import Any

from study.core.errors import InputError
from study.core.selection import RULES, SEED_AGREEMENT
from study.core.settings import TrainingSettings, digest
from study.methods.base import Method
from study.planning.configurations import Configuration, Configurer, Declined
from study.planning.study_file.ranges import Range
from study.planning.study_file.spec import Spec

_BUDGET = ("steps", "epochs", "checkpoints")


@dataclass(frozen=True)
class Space:
    """`blocks` holds the cell's `data` and `method` values. `ranges` are by dotted name, and
    `first` is the configuration at the first value of each."""

    label: str
    axes: dict[str, Any]
    ranges: dict[str, Range]
    blocks: dict[str, dict[str, Any]]
    first: Configuration
    configurer: Configurer

    @property
    def id(self) -> str:
        return digest([self.first.id, {name: vars(each) for name, each in self.ranges.items()}])

    def configure(self, tuned: dict[str, Any]) -> Configuration | Declined:
        blocks = {block: dict(values) for block, values in self.blocks.items()}
        for dotted, value in tuned.items():
            block, _, name = dotted.partition(".")
            blocks[block][name] = value
        return self.configurer(
            self.label, self.configurer.data.cell(blocks["data"]), blocks["method"]
        )

    def check(self, spec: Spec) -> None:
        """Tries every choice and both ends of every range, and refuses an unsound objective."""
        for name, each in self.ranges.items():
            inside = [sum(each.values) * 0.4999] if each.kind.endswith("uniform") else []
            for value in [*each.values, *(v for v in inside if v > each.values[0])]:
                self.configure({name: value})
            if spec.search.pruner != "none" and name.partition(".")[2] in _BUDGET:
                problem = "is tuned, and a pruner compares trials at the same step. Use a grid."
                raise self._error(spec, name, problem)
        if spec.select == SEED_AGREEMENT:
            raise spec.document.error(("select",), "cannot guide a search. Use another rule.")
        if RULES[spec.select].reads_truth:
            return
        if not isinstance(self.first.component.settings, TrainingSettings):
            problem = f"is tuned, but {self.label} has no held-out score to tune on. Use a grid."
            raise self._error(spec, next(iter(self.ranges)), problem)
        method = self.first.method
        predicts = self.first.data.shape.task != "none" and method.predict is not Method.predict
        if method.elbo is not Method.elbo and (spec.select == "elbo" or not predicts):
            for name in self.ranges:
                block, _, key = name.partition(".")
                if block == "data" or key in ("beta", "kind"):
                    raise self._error(
                        spec,
                        name,
                        "is tuned on the ELBO, whose scale it changes, so the search would rank "
                        "the scale and not the model. Use a grid.",
                    )

    def _error(self, spec: Spec, dotted: str, problem: str) -> InputError:
        block, _, name = dotted.partition(".")
        key = ("data", name) if block == "data" else ("methods", self.label, name)
        return spec.document.error(key, problem)
