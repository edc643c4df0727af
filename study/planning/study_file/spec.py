"""Validates the top-level keys of a study file, and parses its grids."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from study.core.errors import SettingError, suggest
from study.core.records import DEFAULT_MARGIN, Published, SearchSettings
from study.core.scores import DIRECTIONS
from study.core.selection import DEFAULT, RULES, SEED_AGREEMENT
from study.core.settings import Seed, Settings
from study.core.statistics.intervals import LEAST_SEEDS
from study.planning.study_file.document import Document
from study.planning.study_file.grid import Grid
from study.planning.study_file.validation import located, validate

MAX_RUNS = 100_000
_MOST_RUNS = 1_000_000
"""The driver keeps every run in memory, so no `max_runs` allows more."""
_PROTOCOL_KEYS = ("target_holdout", "split_seed", "target_labels", "target_labels_for", "train_on")
_NAME = re.compile(r"\w[\w .+-]{0,99}")


class Resources(Settings):
    """The hardware that each stack of runs reserves while it trains.

    Attributes:
        cpus: The number of CPU cores for each stack.
        gpus: The share of one GPU for each stack, from 0.01 to 1, or 0 to train on the CPU. By
            default a stack takes a whole GPU if there is one.
    """

    cpus: PositiveInt = 1
    gpus: NonNegativeFloat | None = None

    @field_validator("gpus")
    @classmethod
    def _zero_or_share_of_one(cls, gpus: float | None) -> float | None:
        if gpus is not None and not (gpus == 0 or 0.01 <= gpus <= 1):
            raise ValueError("should be 0, or a share of one GPU from 0.01 to 1")
        return gpus


class SeedRange(Settings):
    """A number of seeds that grows only where a comparison is open.

    Attributes:
        min: The number of seeds that every cell is trained on.
        max: The most seeds for a cell. Its seeds double until its comparisons are settled.
    """

    min: Annotated[int, Field(ge=LEAST_SEEDS)] = LEAST_SEEDS
    max: PositiveInt

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max < self.min:
            raise SettingError("max", f"is {self.max}, but should be at least min, {self.min}.")
        return self


class TopLevel(Settings):
    """The top-level keys of a study file.

    Attributes:
        name: The name of the study's MLflow experiment and of its folder. By default it is the
            file's name without the extension.
        seeds: The number of seeds, counted from 0, or a list of seeds. Every configuration is
            trained once with each seed. With `min` and `max`, more seeds go to open comparisons.
        data: The `kind` of data and its settings.
        methods: The methods to compare. Each key is a label for the tables, and its value holds
            the method's `kind` and settings.
        select: The selection rule, which picks the checkpoint and the tuned configuration that
            each cell reports. The default is `information`, unless the data's protocol implies
            another.
        metric: The metric of the main tables, and the one whose comparisons get more seeds. By
            default it is target accuracy or R² or, without a target, MCC.
        margin: Two results are equivalent if they surely differ by less than this. It is in the
            metric's stored unit, so 0.01 is one point of accuracy.
        resources: The `cpus` and `gpus` that each stack reserves. By default they are detected.
        search: How tuned settings are searched, such as the number of trials and the sampler.
        published: Figures from other papers, to quote beside the results in the report.
        names: Display names for labels, domains, axes and their values, such as `{dvd_400: DVD}`.
            Tables follow their order.
        max_runs: The largest number of runs allowed. A larger study is refused before it starts,
            and so is any study of over 1,000,000 runs.
        max_minutes: A time limit for training. After it, runs are saved and the command exits
            with status 1; the same command continues them.
        retries: How many times in a row a run starts again from one snapshot after its worker is
            lost.
        save_seconds: The time between two snapshots of a running stack, or for each gigabyte if
            its snapshots are larger. An interrupted run continues from its last snapshot.
        stall_minutes: A stack that makes no progress for this long is ended. Its runs are tried
            again in smaller stacks, and only a run that stalls alone fails.
    """

    name: str
    seeds: PositiveInt | tuple[Seed, ...] | dict[str, Any] = 3
    data: dict[str, Any]
    methods: dict[str, Any]
    select: str = DEFAULT
    metric: str | None = None
    margin: NonNegativeFloat = DEFAULT_MARGIN
    resources: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    published: tuple[dict[str, Any], ...] = ()
    names: dict[str, str] = Field(default={})
    max_runs: PositiveInt = MAX_RUNS
    max_minutes: PositiveFloat | None = None
    retries: NonNegativeInt = 3
    save_seconds: NonNegativeFloat = 60.0
    stall_minutes: PositiveFloat = 10.0

    @field_validator("name")
    @classmethod
    def _usable_as_folder(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        if not _NAME.fullmatch(name) or name.endswith((".", " ")) or name.startswith("mlflow."):
            raise ValueError("names a folder. Use up to 100 letters, digits, spaces, _, + and -")
        return name

    @field_validator("seeds")
    @classmethod
    def _distinct_seeds(cls, seeds: Any) -> Any:
        if isinstance(seeds, tuple) and (not seeds or len(set(seeds)) < len(seeds)):
            raise ValueError("should list one or more seeds, each once")
        return seeds

    @field_validator("names")
    @classmethod
    def _printable_names(cls, names: dict[str, str]) -> dict[str, str]:
        for key, name in names.items():
            if not name.strip() or not name.isprintable() or len(name) > 200:
                raise SettingError(f"names.{key}", "needs 1 to 200 printable characters.")
        return names

    @field_validator("select")
    @classmethod
    def _known_rule(cls, select: str) -> str:
        if select not in RULES:
            raise ValueError(f"is not a selection rule. {suggest(select, RULES)}")
        return select

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str | None) -> str | None:
        if metric is not None and metric not in DIRECTIONS:
            raise ValueError(f"is not a score. {suggest(metric, DIRECTIONS)}")
        return metric


@dataclass(frozen=True)
class Spec:
    """A study file that has passed every check that needs neither its data nor its methods.

    Most fields hold the validated value of the `TopLevel` key with the same name.

    Attributes:
        document: The file itself, which adds the line to error messages.
        seeds: The seeds that every cell is trained on.
        max_seeds: The most seeds for a cell, if `seeds` has a `min` and a `max`.
        data: The `data` block as it was written.
        methods: Each method's block as it was written, by label.
        data_grid: The parsed `data` block.
        method_grids: Each method's parsed block, by label.
    """

    document: Document
    name: str
    seeds: Sequence[int]
    max_seeds: int | None
    data: dict[str, Any]
    methods: dict[str, dict[str, Any]]
    data_grid: Grid
    method_grids: dict[str, Grid]
    select: str
    metric: str | None
    margin: float
    resources: Resources
    search: SearchSettings
    published: list[Published]
    names: dict[str, str]
    max_runs: int
    max_minutes: float | None
    retries: int
    save_seconds: float
    stall_minutes: float

    @property
    def all_seeds(self) -> list[int]:
        """The study's seeds, with those that an open comparison or a search's winner may add."""
        first = max(self.seeds) + 1
        return [*self.seeds, *range(first, self.max_seeds or first + self.search.final_seeds)]

    def is_tuned(self, label: str) -> bool:
        """Tells whether the cells of the method `label` need a search."""
        return bool(self.method_grids[label].tuned or self.data_grid.tuned)

    def check_runs(self, data_choices: int) -> None:
        """Refuses the study if this many choices of data would give more than `max_runs` runs."""
        self.check_run_count(data_choices * self._runs_per_data_choice)

    def check_run_count(self, runs: int) -> None:
        """Refuses the study if this number of runs is over `max_runs`."""
        if runs > _MOST_RUNS:
            raise self.document.error(
                ("seeds" if self.runs_per_cell(False) > _MOST_RUNS else "methods",),
                f"gives this study {runs:,} runs or more, and a study can hold {_MOST_RUNS:,}. Use "
                "fewer seeds, grid values or trials, or split the study into several.",
            )
        if runs > self.max_runs:
            raise self.document.error(
                ("max_runs",),
                f"is {self.max_runs:,}, and this study has {runs:,} runs or more. Use fewer grid "
                f"values or seeds, or raise the limit with --set max_runs={runs}.",
            )

    def runs_per_cell(self, is_tuned: bool) -> int:
        """Returns the most runs that one cell can have."""
        # len() of a range overflows at sizes that a typing mistake can reach.
        seeds = self.seeds.stop if isinstance(self.seeds, range) else len(self.seeds)
        added = self.max_seeds - seeds if self.max_seeds else 0
        return added + (self.search.trials * seeds + self.search.final_seeds if is_tuned else seeds)

    @cached_property
    def _runs_per_data_choice(self) -> int:
        return sum(
            grid.count() * self.runs_per_cell(self.is_tuned(label))
            for label, grid in self.method_grids.items()
        )


def read_spec(document: Document) -> Spec:
    """Validates a study file, and raises an `InputError` at the first mistake."""
    with located(document, ()):
        top = validate(TopLevel, {"name": document.path.stem} | document.content, "a study file")
    with located(document, ("resources",)):
        resources = validate(Resources, top.resources or {}, "resources")
    with located(document, ("search",)):
        search = validate(SearchSettings, top.search or {}, "search")
    with located(document, ("published",)):
        published = [validate(Published, figure, "a published figure") for figure in top.published]
    methods = _method_blocks(document, top.methods)
    seeds, max_seeds = _seeds(document, top, search)
    parsed: dict[str, Any] = {
        "seeds": seeds,
        "max_seeds": max_seeds,
        "methods": methods,
        "data_grid": _data_grid(document, top.data),
        "method_grids": {label: _method_grid(document, label, methods[label]) for label in methods},
        "resources": resources,
        "search": search,
        "published": published,
    }
    spec = Spec(document, **dict(top) | parsed)
    if top.search is not None and not any(map(spec.is_tuned, methods)):
        problem = "has nothing to tune. Give a setting a range, such as {log_uniform: [1e-3, 0.1]}."
        raise document.error(("search",), problem)
    spec.check_runs(spec.data_grid.count())
    return spec


def _seeds(
    document: Document, top: TopLevel, search: SearchSettings
) -> tuple[Sequence[int], int | None]:
    """Returns the seeds of every cell, and the most seeds for a cell if more may be added."""
    if not isinstance(top.seeds, dict):
        return range(top.seeds) if isinstance(top.seeds, int) else top.seeds, None
    with located(document, ("seeds",)):
        counts = validate(SeedRange, top.seeds, "seeds")
    if search.final_seeds:
        problem = "cannot be combined with a min and a max of seeds. Remove one of the two."
        raise document.error(("search", "final_seeds"), problem)
    if top.select == SEED_AGREEMENT:
        problem = (
            f"is {SEED_AGREEMENT}, under which a new seed changes the results of the others. "
            "Use another rule, or a fixed number of seeds."
        )
        raise document.error(("select",), problem)
    return range(counts.min), counts.max if counts.max > counts.min else None


def _method_blocks(document: Document, blocks: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Checks the labels and blocks, and drops the methods removed by `--set methods.LABEL=null`."""
    methods = {}
    for label, block in blocks.items():
        key = ("methods", label)
        if block is None and document.is_overridden(key):
            continue
        if not label.strip() or not label.isprintable() or len(label) > 200:
            raise document.error(key, "needs a label of 1 to 200 printable characters.")
        if not isinstance(block, dict) or "kind" not in block:
            others = [other for other in blocks if other != label]
            hint = suggest(label, others) if others and document.is_overridden(key) else ""
            raise document.error(key, f"needs a kind, as in {{kind: erm}}. {hint}".strip())
        methods[label] = block
    if not methods:
        raise document.error(("methods",), "is empty. Add one, as in Source only: {kind: erm}.")
    return methods


def _data_grid(document: Document, block: dict[str, Any]) -> Grid:
    if "kind" not in block:
        raise document.error(("data",), "needs a kind, as in kind: rotated_digits.")
    with located(document, ("data",)):
        grid = Grid(block)
    if untunable := {"kind", "target", "seed", *_PROTOCOL_KEYS} & set(grid.tuned):
        problem = "defines the problem to solve, so it cannot be tuned. Use a grid."
        raise document.error(("data", min(untunable)), problem)
    return grid


def _method_grid(document: Document, label: str, block: dict[str, Any]) -> Grid:
    with located(document, ("methods", label)):
        return Grid(block)
