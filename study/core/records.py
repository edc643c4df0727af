"""The names and shapes of what is stored in MLflow. docs/records.md describes the format."""

import json
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from study.core.data_summary import DataSummary
from study.core.draws import drawn_sources, order_of_drawing
from study.core.errors import InputError
from study.core.settings import Seed, Settings, digest
from study.core.user_code.code import Code

FORMAT = 3
"""The version of the MLflow records, the outbox, the snapshots and the weights."""
DEFAULT_MARGIN = 0.01


class Status(StrEnum):
    """The state of a run. A missing run has no record."""

    FINISHED = "finished"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"
    KILLED = "killed"
    RUNNING = "running"
    MISSING = "missing"

    @property
    def is_result(self) -> bool:
        """Whether the run has a final result, and so is never trained again."""
        return self in (Status.FINISHED, Status.DIVERGED)

    @property
    def is_done(self) -> bool:
        """Whether the run has a result or was pruned. A search needs no more of it."""
        return self.is_result or self == Status.PRUNED


class Tag(StrEnum):
    """The keys of the MLflow tags."""

    FORMAT = "study.format"
    RUN_ID = "study.run_id"
    ATTEMPT = "study.attempt"
    STATUS = "study.status"
    NOTE = "study.note"
    LABEL = "study.label"
    SELECTED = "study.selected"
    FILES = "study.files"
    FILE_CHECKS = "study.file_checks"
    UNLABELLED = "study.unlabelled"
    CONFIG = "study.config"
    LONG_CONFIG = "study.long_config"
    VERSIONS = "study.versions"
    TRAIN_SECONDS = "study.train_seconds"
    DEVICE = "study.device"
    REPLACES = "study.replaces"
    CELL = "study.cell"
    PROGRESS = "study.progress"
    MODEL = "study.reported_model"
    SHOWN_AXES = "study.shown_axes"
    SHOWN_SCORES = "study.shown_scores"
    CODE = "study.code"
    IMPORTED = "study.imported"
    MANIFEST = "study.manifest"
    NAME = "study.name"
    ID = "study.id"
    REPORT_OF = "study.report_of"
    CELLS_OF = "study.cells_of"
    PUBLISHED = "study.published"
    ROW = "study.row"
    DESCRIPTION = "study.description"


class Cell(BaseModel, frozen=True):
    """One labelled method at one value of every axis.

    Attributes:
        axes: Values by dotted name, such as `method.alpha_2`.
        config_id: The hash of the configuration and the data's content, if the cell has just one.
        search_id: The key in `Manifest.searches`, if the cell is tuned.
        declined: Why the method does not apply to this cell's data.
        protocol: How the inputs were made, such as by which backbone.
        ablation_of: For a row that `ablate: terms` added, the label of the whole method.
        term: For such a row, the weight that is set to 0.
        scaling: How the features of real data are standardised, in a few words.
        scored_on: Sentences on the rows that are trained on and scored, where that is not usual.
        target_labels: A sentence on the target labels that its runs use, if they use any.
        is_upper_bound: Whether it trains on the target. It then never counts as the best row.
        select: The rule that selects its results in place of the study's default, if one does.
        sources: The names of its sources or, if seeds draw them, of those on offer.
        target: The name of its target, if it has one that no search changes.
        drawn: The number of sources that each seed draws, or 0 if all have the same.
        has_fixed_domains: Whether a domain is the same distribution for every seed.
        ranges: If it is tuned, the range of each tuned setting in words, by dotted name.
        data_id: The hash of the data's settings and content.
        imported: For a row that only `study import` has added, where its runs came from.
        is_foreign: Whether another program made those runs, so that only their scores are known.
        imported_seeds: The seeds that it has through `study import`, and not from the study file.
    """

    label: str
    axes: dict[str, Any]
    config_id: str = ""
    search_id: str = ""
    declined: str = ""
    protocol: str = ""
    ablation_of: str = ""
    term: str = ""
    scaling: str = ""
    scored_on: str = ""
    target_labels: str = ""
    is_upper_bound: bool = False
    select: str = ""
    sources: list[str] = []
    target: str = ""
    drawn: int = 0
    has_fixed_domains: bool = True
    ranges: dict[str, str] = {}
    data_id: str = ""
    imported: str = ""
    is_foreign: bool = False
    imported_seeds: list[int] = []

    def sources_of(self, seed: int) -> list[str]:
        """The names of the sources that this seed trains on."""
        return drawn_sources(self.sources, self.drawn, seed) if self.drawn else self.sources


class Imported(BaseModel, frozen=True):
    """What `study import` notes on a run.

    Attributes:
        source: Where the run came from, in a few words.
        cell: The row that it adds to the tables, unless the study has a cell for it.
    """

    source: str
    cell: Cell | None = None


class SearchSettings(Settings):
    """How Optuna searches the settings that are given as ranges.

    Attributes:
        trials: The total number of configurations to try in each cell. Raising it adds new ones.
        sampler: How configurations are suggested. `tpe` learns from the earlier rounds. `random`
            and `qmc`, which spreads its trials evenly, have one round.
        rounds: The number of rounds in which TPE's trials are trained. The first is random. More
            rounds let TPE learn more often, and fewer fill more slots.
        pruner: How poor trials are stopped early. `median` keeps the better half at checkpoints
            1, 2, 4 and so on, and `halving` the best third at 1, 3, 9 and so on.
        final_seeds: The winner trains again on this many new seeds, and the tables report those.
        seed: The sampler's seed.
    """

    trials: PositiveInt = 20
    sampler: Literal["tpe", "random", "qmc"] = "tpe"
    rounds: PositiveInt = 4
    pruner: Literal["none", "median", "halving"] = "none"
    final_seeds: Annotated[NonNegativeInt, Field(le=1000)] = 0
    seed: Seed = 0


class Trial(BaseModel, frozen=True):
    """One configuration that a search tried.

    Attributes:
        values: The tuned settings by dotted name, without those that were left at their default.
        sampler: What chose them: `tpe`, `random` or `qmc`.
    """

    values: dict[str, Any]
    config_id: str
    sampler: str = ""


class Search(BaseModel, frozen=True):
    """The trials of one cell's search.

    Attributes:
        closed: Whether the budget or the search space is used up, and every trial has ended.
        is_used_up: Whether the space has no other trial, however large the budget.
        winner: The best trial's `config_id`. It is for other tools; `search_winner` computes it.
    """

    trials: list[Trial] = []
    closed: bool = False
    is_used_up: bool = False
    winner: str = ""

    def reopened(self) -> "Search":
        """The same trials, to which more may be added."""
        return Search(trials=self.trials, is_used_up=self.is_used_up)


class Published(Settings):
    """Figures from a paper, which are quoted under the main table.

    Attributes:
        label: The name of the row.
        source: Where the figures come from. The caption cites it.
        metric: The metric that the figures are values of.
        values: The figures by column, in the units that the table prints.
    """

    label: str
    source: str
    metric: str = "target_accuracy"
    values: dict[str, float]


class Origin(BaseModel, frozen=True):
    """The study file that a plan was made from, and who ran it.

    Attributes:
        file: Its absolute path, or the name of a bundled study. It is empty for a dict.
        text: Its content.
        overrides: The values of `--set`.
    """

    file: str
    text: str
    overrides: list[str]
    user: str
    host: str


class Manifest(BaseModel, frozen=True):
    """The study as it was last run, from which a report knows the runs that belong in it.

    Attributes:
        seeds: The seeds that every cell is trained on.
        max_seeds: If it is set, cells in an open comparison get more seeds, up to this many.
        metric: The metric of the main tables. If it is empty, the data decides.
        margin: Differences that are surely smaller than this count as equivalent.
        searches: By search id. Earlier searches stay, so that returning to one repeats nothing.
        inputs: A hash of what was read from each data path, so that a change can be reported.
        data: What was read from the data's files.
        names: The display names of labels, axes and their values, in the order of the tables.
        present_code: By version, the user's code that was read from its files, not the store.
    """

    name: str
    select: str
    seeds: list[int]
    cells: list[Cell]
    warnings: list[str]
    search: SearchSettings | None = None
    searches: dict[str, Search] = {}
    published: list[Published] = []
    inputs: dict[str, str] = {}
    max_seeds: int | None = None
    metric: str = ""
    margin: float = DEFAULT_MARGIN
    data: list[DataSummary] = []
    names: dict[str, str] = {}
    present_code: dict[str, Code] = {}
    origin: Origin | None = None
    format: int = FORMAT

    @property
    def final_seeds(self) -> list[int]:
        """The seeds on which each search's winner trains again. They follow the study's own."""
        first = max(self.seeds) + 1
        return list(range(first, first + (self.search.final_seeds if self.search else 0)))

    def rule_for(self, cell: Cell, rule: str | None = None) -> str:
        """The rule that selects a cell's results under `rule`, or else under the study's."""
        return rule if rule and rule != self.select else cell.select or self.select

    def rules_by_label(self) -> dict[str, str]:
        """The rule of each method. All its cells have the same."""
        return {cell.label: self.rule_for(cell) for cell in self.cells}

    def rule_of_run(self, run: str, seed: int) -> str:
        """The rule by which the study reports the run with this id."""
        own = (c for c in self.cells for t in self.trials(c) if run_id(t.config_id, seed) == run)
        return next(map(self.rule_for, own), self.select)

    def seeds_of(self, cell: Cell) -> list[int]:
        """The seeds of an untuned cell, before any are added for an open comparison."""
        return cell.imported_seeds if cell.imported else self.seeds + cell.imported_seeds

    def trials(self, cell: Cell) -> list[Trial]:
        """The cell's configurations: those that its search has tried, or its only one."""
        if self.search and cell.search_id:
            return self.searches.get(cell.search_id, Search()).trials[: self.search.trials]
        return [Trial(values={}, config_id=cell.config_id)] if cell.config_id else []

    def trials_left(self, search_id: str) -> int:
        """How many more trials the search may suggest."""
        search = self.searches.get(search_id, Search())
        if search.closed or search.is_used_up or self.search is None:
            return 0
        return max(0, self.search.trials - len(search.trials))

    def continuing(self, earlier: "Manifest | None") -> "Manifest":
        """This manifest with the searches of an earlier one. New search settings reopen them."""
        if earlier is None:
            return self
        unchanged = {cell.search_id for cell in earlier.cells if earlier.search == self.search}
        searches = {
            search_id: search if search_id in unchanged else search.reopened()
            for search_id, search in earlier.searches.items()
        }
        return self.model_copy(update={"searches": searches})


def orders_of_drawing(cells: Sequence[Cell], seeds: Sequence[int]) -> list[list[str]]:
    """For each seed, the sources that it draws for any of these cells, from the first added."""
    offered = dict.fromkeys(name for cell in cells for name in cell.sources)
    # With several targets, one of the first may be the target itself.
    most = max(cell.drawn + len(offered) - len(cell.sources) for cell in cells)
    return [order_of_drawing(offered, seed)[:most] for seed in seeds]


def run_id(config_id: str, seed: int) -> str:
    """The id of the run that trains this configuration with this seed."""
    return digest([config_id, seed])


def is_run_id(text: str) -> bool:
    """Whether it has the form of a run's own id, or of MLflow's."""
    return bool(re.fullmatch("[0-9a-f]{16}|[0-9a-f]{32}", text))


def weights_path(step: int) -> str:
    return f"weights/{step}.safetensors"


def check_format(version: int, what: str) -> None:
    """Refuses records that a later release wrote. `what` names them in the message."""
    if version > FORMAT:
        raise InputError(
            f"{what} has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade latent-study."
        )


def flatten(config: dict[str, Any]) -> dict[str, Any]:
    """A run's settings by dotted name, such as `method.alpha_2`."""
    blocks = ("data", "method")
    settings = {f"{block}.{key}": value for block in blocks for key, value in config[block].items()}
    return {"seed": config["seed"], **settings}


def plain(value: Any) -> str:
    """A setting's value as text: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_same_value(first: str, second: str) -> bool:
    """Whether two texts are the same number, or the same word in any letter case."""
    try:
        return float(first) == float(second)
    except ValueError:
        return first.casefold() == second.casefold()


def cell_name(label: str, axes: dict[str, Any]) -> str:
    """A cell's label and axis values, as in `iMSDA n_s=4`."""
    settings = [f"{name.partition('.')[2]}={plain(value)}" for name, value in axes.items()]
    return " ".join([label, *settings])


def run_name(label: str, axes: dict[str, Any], seed: int) -> str:
    return f"{cell_name(label, axes)} seed={seed}"
