"""The commands that plan, run and report a study. Each returns its exit status."""

import json
import signal
import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from study import api
from study.cli import display
from study.cli.flags import HERE, Figures, Name, Overrides, Place, Select, Study, Unused
from study.cli.progress import ProgressDisplay
from study.core.errors import InputError

Axes = Annotated[
    list[str] | None, Parameter(json_list=False, help="Axes, such as n_s or method,n_s.")
]


def run(
    study: Study,
    /,
    *,
    overrides: Overrides = None,
    address: Annotated[str | None, Parameter(help="A Ray cluster: auto, or HOST:PORT.")] = None,
    figures: Figures = True,
    place: Place = HERE,
) -> int:
    """Train what is missing, print the tables and write the report."""
    with ProgressDisplay() as progress:
        result = api.run(
            study,
            overrides or (),
            address=address,
            figures=figures,
            on_start=progress.start,
            on_progress=progress.update,
            **vars(place),
        )
    display.show_report(result)
    return 0 if result.complete else 1


def plan(study: Study, /, *, overrides: Overrides = None, place: Place = HERE) -> int:
    """Check a study and its data, and show what would be trained."""
    with ProgressDisplay():
        outline = api.plan(study, overrides or (), **vars(place))
    display.show_plan(outline)
    return 0


def status(name: Name, /, *, place: Place = HERE) -> int:
    """Count a study's runs by state, with the reason for each failure."""
    result = api.status(name, **vars(place))
    display.show_status(result, tracebacks=True)
    return 0 if result.complete else 1


def report(
    name: Name,
    /,
    *others: Annotated[str, Parameter(help="More studies for the same report.")],
    rows: Axes = None,
    columns: Axes = None,
    metric: Annotated[str | None, Parameter(help="What the table shows.")] = None,
    where: Annotated[
        list[str] | None, Parameter(json_list=False, help="AXIS=VALUE. Repeatable.")
    ] = None,
    select: Select = None,
    baseline: Annotated[
        str | None, Parameter(help="The label that others are compared with.")
    ] = None,
    figures: Figures = True,
    place: Place = HERE,
) -> int:
    """Build the report from MLflow alone, or one table (--rows, --columns, --metric, --where)."""
    if not (rows or columns or metric or where):
        result = api.report(
            [name, *others], select=select, baseline=baseline, figures=figures, **vars(place)
        )
        display.show_report(result)
        return 0 if result.complete else 1
    if wrong := [each for each in where or () if "=" not in each]:
        raise InputError(f"--where {wrong[0]}: write AXIS=VALUE, as in --where n_s=4.")
    down, across = (
        [axis.strip() for each in flag or () for axis in each.split(",")]
        for flag in (rows, columns)
    )
    conditions = dict(each.split("=", 1) for each in where or ())
    table = api.table(
        [name, *others],
        rows=down,
        columns=across,
        metric=metric,
        where=conditions,
        select=select,
        write=True,
        **vars(place),
    )
    display.show_tables([table])
    display.console.print(
        "Saved in the report's folder as tables/custom.tex and tables/custom.csv."
    )
    return 0


def ui(
    name: Annotated[str | None, Parameter(help="The study to open; by default the newest.")] = None,
    /,
    *,
    port: Annotated[int, Parameter(help="On 127.0.0.1; by default any free one.")] = 0,
    place: Place = HERE,
) -> int:
    """Start MLflow's UI and print a link that opens on the runs."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with api.ui(name, port=port, **vars(place)) as link:
            display.console.print(f"{link}\nPress Ctrl-C to stop.")
            while True:
                time.sleep(0.5)
    except KeyboardInterrupt:
        pass
    return 0


def list_studies(*, place: Unused = HERE) -> int:
    """Show the bundled studies."""
    display.show_studies(api.list_studies())
    return 0


def new(file: Path = Path("study.yaml"), /, *, place: Unused = HERE) -> int:
    """Write a commented study file."""
    file = file if file.suffix else file.with_suffix(".yaml")
    api.new(file)
    display.console.print(
        f"Wrote {file}, and study.schema.json for your editor. Try: study plan {file}"
    )
    return 0


def schema(*, place: Unused = HERE) -> int:
    """Print the JSON Schema of study files."""
    print(json.dumps(api.schema(), indent=1))
    return 0


def check(study: Study, /, *, overrides: Overrides = None, place: Unused = HERE) -> int:
    """Test a study's methods and data, such as your own, against the rules of stacked training."""
    failed = False
    with ProgressDisplay():
        for each in api.check(study, overrides or ()):
            display.show_check(each)
            failed |= bool(each.problem)
    return int(failed)
