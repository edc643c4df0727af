"""The commands that take one finished run. Each returns its exit status."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from study import api
from study.cli import display
from study.cli.flags import HERE, Overrides, Place, RunId, Select
from study.cli.progress import ProgressDisplay
from study.core.errors import InputError


def predict(
    run_id: RunId,
    data: Annotated[Path, Parameter(help="A file, or a folder of images, like the run's data.")],
    /,
    *,
    output: Annotated[
        Path | None, Parameter(help="The CSV file to write; by default standard output.")
    ] = None,
    domain: Annotated[
        str | None, Parameter(help="The data's domain; by default the target.")
    ] = None,
    select: Select = None,
    place: Place = HERE,
) -> int:
    """Give labels, probabilities and latents for new data."""
    from study_analysis.formats.spreadsheet import frame_csv

    if output and output.resolve() == data.resolve():
        raise InputError(f"--output {output} is the data itself. Give another file.")
    with ProgressDisplay(display.errors):
        frame = api.load(run_id, select=select, **vars(place)).predict(data, domain)
    if output is None:
        sys.stdout.write(frame_csv(frame))
        return 0
    try:
        output.write_text(frame_csv(frame), encoding="utf-8")
    except OSError as error:
        raise InputError(f"--output {output} cannot be written: {error.strerror}.") from error
    display.console.print(f"Wrote {display.counted(len(frame), 'row')} to {output}.")
    return 0


def export(run_id: RunId, folder: Path, /, *, select: Select = None, place: Place = HERE) -> int:
    """Write a run as an MLflow model."""
    api.export(api.load(run_id, select=select, **vars(place)), folder)
    display.console.print(f"Wrote {folder}. Load it with mlflow.pyfunc.load_model.")
    return 0


def repeat(run_id: RunId, /, *, overrides: Overrides = None, place: Place = HERE) -> int:
    """Train a recorded run again, and compare the results."""
    with ProgressDisplay():
        result = api.repeat(run_id, overrides or (), **vars(place))
    display.show_repetition(result)
    return 0 if result.agrees else 1
