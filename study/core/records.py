"""The names and shapes of what is stored in MLflow. docs/records.md describes the format."""

import json
from enum import StrEnum
from typing import Any

from pydantic import BaseModel

from study.core.errors import InputError
from study.core.settings import digest

FORMAT = 1
"""The version of the MLflow records, the outbox and the weights."""


class Status(StrEnum):
    FINISHED = "finished"
    DIVERGED = "diverged"
    FAILED = "failed"
    KILLED = "killed"
    RUNNING = "running"
    MISSING = "missing"

    @property
    def is_result(self) -> bool:
        """Whether the run is done for good. A diverged run is a result."""
        return self in (Status.FINISHED, Status.DIVERGED)


class Tag(StrEnum):
    FORMAT = "study.format"
    RUN_ID = "study.run_id"
    ATTEMPT = "study.attempt"
    STATUS = "study.status"
    NOTE = "study.note"
    LABEL = "study.label"
    CONFIG = "study.config"
    VERSIONS = "study.versions"
    MANIFEST = "study.manifest"


class Cell(BaseModel, frozen=True):
    """One labelled method at one value of every axis.

    Attributes:
        axes: Values by dotted name, such as `method.alpha_2`.
        config_id: The hash of the configuration and the data's content; empty when declined.
        declined: Why the method does not apply to this cell's data.
    """

    label: str
    axes: dict[str, Any]
    config_id: str = ""
    declined: str = ""


class Manifest(BaseModel, frozen=True):
    """The study as it was last run, from which a report knows the runs that belong in it."""

    name: str
    select: str
    seeds: list[int]
    cells: list[Cell]
    warnings: list[str]
    format: int = FORMAT

    def run_ids(self, cell: Cell) -> dict[int, str]:
        """The cell's run ids by seed."""
        return {} if cell.declined else {seed: run_id(cell.config_id, seed) for seed in self.seeds}


def run_id(config_id: str, seed: int) -> str:
    return digest([config_id, seed])


def selected_prefix(rule: str) -> str:
    """What the names of the metrics at a rule's checkpoint begin with."""
    return f"by_{rule}/"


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


def run_name(label: str, axes: dict[str, Any], seed: int) -> str:
    """What sets a run apart in its study, as in `iMSDA n_s=4 seed=0`."""
    place = [f"{name.partition('.')[2]}={plain(value)}" for name, value in axes.items()]
    return " ".join([label, *place, f"seed={seed}"])
