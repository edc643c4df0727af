"""The commands and their flags. Each returns its exit status."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from study import api
from study.cli import display
from study.cli.progress import ProgressDisplay

app = App(
    name="study",
    help="Ablation studies for domain adaptation and identifiable representation learning.",
    version=lambda: version("latent-study"),
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
)

Study = Annotated[str, Parameter(help="A study file, or the name of a bundled study.")]
Name = Annotated[str, Parameter(help="The study's name.")]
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


_DEFAULT_PLACE = Place()


@app.command
def run(study: Study, /, *, overrides: Overrides = None, place: Place = _DEFAULT_PLACE) -> int:
    """Train what is missing, print the tables and write the report."""
    with ProgressDisplay() as progress:
        result = api.run(
            study,
            overrides or (),
            on_start=progress.start,
            on_progress=progress.update,
            **vars(place),
        )
    display.show_report(result)
    return 0 if result.status.complete else 1


@app.command
def plan(study: Study, /, *, overrides: Overrides = None, place: Place = _DEFAULT_PLACE) -> int:
    """Check a study and its data, and show what would be trained."""
    display.show_plan(api.plan(study, overrides or (), **vars(place)))
    return 0


@app.command
def status(name: Name, /, *, place: Place = _DEFAULT_PLACE) -> int:
    """Count a study's runs by state, with the reason for each failure."""
    result = api.status(name, **vars(place))
    display.show_status(result, tracebacks=True)
    return 0 if result.complete else 1


@app.command
def report(
    name: Name,
    /,
    *,
    select: Annotated[str | None, Parameter(help="Another selection rule to report.")] = None,
    place: Place = _DEFAULT_PLACE,
) -> int:
    """Build a study's report from MLflow alone."""
    result = api.report(name, select=select, **vars(place))
    display.show_report(result)
    return 0 if result.status.complete else 1


@app.command(name="list")
def list_studies(*, place: Annotated[Place, Parameter(show=False)] = _DEFAULT_PLACE) -> int:
    """Show the bundled studies."""
    display.show_studies(api.list_studies())
    return 0
