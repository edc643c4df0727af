"""The arguments and flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from study import api

Study = Annotated[str, Parameter(help="A study file, or the name of a bundled study.")]
Name = Annotated[str, Parameter(help="The study's name.")]
RunId = Annotated[str, Parameter(help="A run_id from runs.csv, or the run's id in MLflow.")]
Select = Annotated[str | None, Parameter(help="A selection rule in place of the study's own.")]
Figures = Annotated[bool, Parameter(negative="--no-figures", help="Draw the report's figures.")]
Overrides = Annotated[
    list[str] | None,
    Parameter(
        name="--set",
        json_list=False,
        help="KEY=VALUE: a dotted path into the study file, and a YAML value. Repeatable.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True)
class Place:
    """
    Parameters
    ----------
    dir
        The folder for reports, weights and the default MLflow database.
    tracking_uri
        The MLflow store. By default MLFLOW_TRACKING_URI, or else SQLite in the folder.
    """

    dir: Path = api.DEFAULT_DIR
    tracking_uri: str | None = None


HERE = Place()
Unused = Annotated[Place, Parameter(show=False)]
"""For a command that needs no store, so that scripts may pass the two flags to every one."""
