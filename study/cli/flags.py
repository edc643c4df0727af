"""Defines the arguments and flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from study import api
from study.core.errors import InputError

Study = Annotated[str, Parameter(help="A study file, or the name of a bundled study.")]
Name = Annotated[str, Parameter(help="The name of a study that has been run.")]
RunId = Annotated[str, Parameter(help="A run_id from runs.csv, or the run's id in MLflow.")]
Select = Annotated[
    str | None, Parameter(help="The selection rule to use instead of the study's own.")
]
Figures = Annotated[
    bool, Parameter(negative="--no-figures", help="Whether to draw the report's figures.")
]
Retrain = Annotated[bool, Parameter(help="Train again the runs that have lost a file.")]
TrustCode = Annotated[
    bool, Parameter(help="Run stored code, also if someone else stored it. Read that code first.")
]
Overrides = Annotated[
    list[str] | None,
    Parameter(
        name="--set",
        json_list=False,
        help="Override a value of the study file. Write KEY=VALUE with a dotted path and a YAML "
        "value, as in data.domains=5. May be repeated.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True)
class StoreFlags:
    """The flags that say where results are stored.

    Parameters
    ----------
    dir
        The folder for reports, weights and the default MLflow database.
    tracking_uri
        The address of the MLflow store. The default is MLFLOW_TRACKING_URI if it is set, and
        otherwise an SQLite database in the folder given by --dir.
    """

    dir: Path = api.DEFAULT_DIR
    tracking_uri: str | None = None


DEFAULT_STORE = StoreFlags()


def parse_conditions(arguments: list[str] | None) -> dict[str, str]:
    """Reads the values of `--where`."""
    conditions = {}
    for argument in arguments or ():
        axis, equals, value = argument.partition("=")
        if not equals:
            raise InputError(f"--where {argument}: write AXIS=VALUE, as in --where n_s=4.")
        conditions[axis] = value
    return conditions
