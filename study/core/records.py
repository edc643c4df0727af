"""The names and shapes of what is stored in MLflow. docs/records.md describes the format."""

import json
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from study.core.errors import InputError
from study.core.settings import Seed, Settings, digest

FORMAT = 2
"""The version of the MLflow records, the outbox, the snapshots and the weights."""
GENERATOR = 2
"""The version of the random generator for batches and noise. Format 1 always used generator 1."""


class Status(StrEnum):
    FINISHED = "finished"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"
    KILLED = "killed"
    RUNNING = "running"
    MISSING = "missing"

    @property
    def is_result(self) -> bool:
        """Whether the run is done for good. A pruned one is done only for its search."""
        return self in (Status.FINISHED, Status.DIVERGED)


class Tag(StrEnum):
    FORMAT = "study.format"
    RUN_ID = "study.run_id"
    ATTEMPT = "study.attempt"
    STATUS = "study.status"
    NOTE = "study.note"
    LABEL = "study.label"
    SELECTED = "study.selected"
    FILES = "study.files"
    UNLABELLED = "study.unlabelled"
    CONFIG = "study.config"
    GENERATOR = "study.generator"
    VERSIONS = "study.versions"
    MANIFEST = "study.manifest"


class Cell(BaseModel, frozen=True):
    """One labelled method at one value of every axis.

    Attributes:
        axes: Values by dotted name, such as `method.alpha_2`.
        config_id: The hash of the configuration and the data's content, if the cell has just one.
        search_id: The key in `Manifest.searches`, if the cell is tuned.
        declined: Why the method does not apply to this cell's data.
        protocol: How the inputs were made, such as by which backbone.
    """

    label: str
    axes: dict[str, Any]
    config_id: str = ""
    search_id: str = ""
    declined: str = ""
    protocol: str = ""


class SearchSettings(Settings):
    """`trials` is a total for each cell. The winner trains again on `final_seeds` fresh seeds."""

    trials: PositiveInt = 20
    sampler: Literal["tpe", "random", "qmc"] = "tpe"
    pruner: Literal["none", "median", "halving"] = "none"
    final_seeds: Annotated[NonNegativeInt, Field(le=1000)] = 0
    seed: Seed = 0


class Trial(BaseModel, frozen=True):
    """One configuration that a search tried, with its tuned values by dotted name."""

    values: dict[str, Any]
    config_id: str


class Search(BaseModel, frozen=True):
    """`winner` is a trial's `config_id`, set once the budget or the space is used up."""

    trials: list[Trial] = []
    closed: bool = False
    winner: str = ""


class Published(Settings):
    """Someone else's figures, by column of the table, in the units that the table prints."""

    label: str
    source: str
    metric: str = "target_accuracy"
    values: dict[str, float]


class Manifest(BaseModel, frozen=True):
    """The study as it was last run, from which a report knows the runs that belong in it.

    Attributes:
        searches: Also those that no cell has now, so that going back to one repeats nothing.
        inputs: A hash of each data path and user's file, by which a change is pointed out.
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
    format: int = FORMAT

    @property
    def final_seeds(self) -> list[int]:
        """The seeds that follow the study's own."""
        first = max(self.seeds) + 1
        return list(range(first, first + (self.search.final_seeds if self.search else 0)))

    def trials(self, cell: Cell) -> list[Trial]:
        """The cell's configurations: those that its search has tried, or its only one."""
        if self.search and cell.search_id:
            return self.searches.get(cell.search_id, Search()).trials[: self.search.trials]
        return [Trial(values={}, config_id=cell.config_id)] if cell.config_id else []


def run_id(config_id: str, seed: int) -> str:
    return digest([config_id, seed])


def weights_path(step: int) -> str:
    return f"weights/{step}.safetensors"


def check_format(version: int, what: str) -> None:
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


def cell_name(label: str, axes: dict[str, Any]) -> str:
    """What sets a cell apart in its study, as in `iMSDA n_s=4`."""
    place = [f"{name.partition('.')[2]}={plain(value)}" for name, value in axes.items()]
    return " ".join([label, *place])


def run_name(label: str, axes: dict[str, Any], seed: int) -> str:
    return f"{cell_name(label, axes)} seed={seed}"
