"""Defines the commands that share and tidy a study's records. Each returns its exit status."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from study import api
from study.cli import display
from study.cli.flags import DEFAULT_STORE, Name, Overrides, StoreFlags, Study, TrustCode
from study.cli.progress import ProgressDisplay
from study.core.errors import InputError
from study.core.words import counted, size


def import_runs(
    name: Annotated[str, Parameter(help="The study that gets the runs.")],
    source: Annotated[
        str,
        Parameter(
            help="A folder of studies, an MLflow store, a CSV file, or the name of a study or an "
            "experiment in your own store."
        ),
    ],
    /,
    *,
    experiment: Annotated[
        str | None, Parameter(help="The study or experiment to take from a folder or a store.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        Parameter(
            json_list=False,
            help="Give a column, param or metric its name here, as in acc=target_accuracy. NAME= "
            "drops it. May be repeated.",
        ),
    ] = None,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """Add a co-author's runs, or another program's results, to a study's tables."""
    names = {}
    for argument in rename or ():
        old, equals, names[old] = argument.rpartition("=")
        if not equals:
            raise InputError(f"--rename {argument}: write OLD=NEW, as in acc=target_accuracy.")
    with ProgressDisplay(display.errors):
        result = api.import_runs(name, source, experiment=experiment, rename=names, **vars(store))
    known = f", and had {result.known:,} already" if result.known else ""
    display.console.print(f"{name} got {counted(result.added, 'run')} from {result.source}{known}.")
    if result.in_tables:
        labels = ", ".join(f"{label} {count:,}" for label, count in result.in_tables.items())
        display.console.print(f"In the tables: {labels}. Write them with study report.")
    for note in result.notes:
        display.console.print(note)
    return 0


def clean(
    study: Study,
    /,
    *others: Annotated[str, Parameter(help="More study files.")],
    overrides: Overrides = None,
    yes: Annotated[bool, Parameter(help="Remove what is listed. This cannot be undone.")] = False,
    trust_code: TrustCode = False,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """List the runs and files of these studies that their study files no longer need."""
    with ProgressDisplay(display.errors):
        parts = api.clean(
            [study, *others], overrides or (), yes=yes, trust_code=trust_code, **vars(store)
        )
    for part in parts:
        display.console.print(f"{part.study}: {part.what}, {size(part.size)}")
    total = size(sum(part.size for part in parts))
    done = (
        f"Removed, which freed {total}." if yes else f"Add --yes to remove these and free {total}."
    )
    display.console.print(done if parts else "These studies hold nothing that they do not need.")
    return 0


def pack(
    name: Name,
    /,
    *,
    output: Annotated[
        Path | None, Parameter(help="The file to write. By default NAME.study.zip.")
    ] = None,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """Write one file with a study's file, code, package versions, results and data digests."""
    with ProgressDisplay(display.errors):
        path = api.pack(name, output, **vars(store))
    display.console.print(
        f"Wrote {path} ({size(path.stat().st_size)}). It holds neither data nor weights. "
        "Anyone who has the data can check it with study verify."
    )
    return 0


def verify(
    file: Annotated[Path, Parameter(help="A file that study pack wrote.")],
    /,
    *,
    overrides: Overrides = None,
    runs: Annotated[int, Parameter(help="The number of runs to train again.")] = 5,
    trust_code: TrustCode = False,
) -> int:
    """Train a sample of a pack's runs again, and say whether their scores agree."""
    with ProgressDisplay(display.errors):
        result = api.verify(file, overrides or (), runs=runs, trust_code=trust_code)
    display.show_verification(result)
    return 0 if result.agrees else 1
