"""Defines the commands that use one finished run. Each returns its exit status."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from study import api
from study.cli import display
from study.cli.flags import DEFAULT_STORE, Overrides, RunId, Select, StoreFlags, TrustCode
from study.cli.progress import ProgressDisplay
from study.core.errors import InputError
from study.core.words import counted


def predict(
    run_id: RunId,
    data: Annotated[
        Path, Parameter(help="A file or a folder of images, in the format of the run's data.")
    ],
    /,
    *,
    output: Annotated[
        Path | None, Parameter(help="The CSV file to write. By default the result is printed.")
    ] = None,
    domain: Annotated[
        str | None, Parameter(help="The domain that the data comes from. By default the target.")
    ] = None,
    select: Select = None,
    trust_code: TrustCode = False,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """Predict labels, probabilities and latents for new data with a trained run."""
    from study_analysis.formats.spreadsheet import frame_csv

    if output and output.resolve() == data.resolve():
        raise InputError(f"--output {output} would overwrite the input data. Give another file.")
    with ProgressDisplay(display.errors):
        model = api.load(run_id, select=select, trust_code=trust_code, **vars(store))
        frame = model.predict(data, domain)
    if style := model.latents.get("z_s"):
        span = " to ".join(dict.fromkeys((style[0], style[-1])))
        display.errors.print(f"z_s is {span}. The latents before it are z_c.")
    if output is None:
        sys.stdout.write(frame_csv(frame))
        return 0
    try:
        output.write_text(frame_csv(frame), encoding="utf-8")
    except OSError as error:
        raise InputError(f"--output {output} cannot be written: {error.strerror}.") from error
    display.console.print(f"Wrote {counted(len(frame), 'row')} to {output}.")
    return 0


def export(
    run_id: RunId,
    folder: Annotated[Path, Parameter(help="The new folder to write the model to.")],
    /,
    *,
    select: Select = None,
    trust_code: TrustCode = False,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """Save a trained run as an MLflow model."""
    api.export(api.load(run_id, select=select, trust_code=trust_code, **vars(store)), folder)
    display.console.print(f"Wrote {folder}. Load it with mlflow.pyfunc.load_model.")
    return 0


def repeat(
    run_id: RunId,
    /,
    *,
    overrides: Overrides = None,
    trust_code: TrustCode = False,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """Train a recorded run again, and compare the new results with the recorded ones."""
    with ProgressDisplay():
        result = api.repeat(run_id, overrides or (), trust_code=trust_code, **vars(store))
    display.show_repetition(result)
    return 0 if result.agrees else 1
