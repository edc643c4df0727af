"""The `study` command: a thin layer over `study.api`."""

import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from study.cli.commands import app
from study.core.errors import InputError, StoreError


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when the study is complete, 1 when work is left, and 2 for bad input."""
    try:
        status = app(
            arguments, exit_on_error=False, print_error=False, result_action="return_value"
        )
    except (InputError, CycloptsError) as error:
        print(error, file=sys.stderr)
        status = 2
    except StoreError as error:
        print(error, file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept; the same command trains the rest.", file=sys.stderr)
        status = 1
    sys.exit(status or 0)
