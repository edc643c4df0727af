"""Trains with the user's code in force, and reports the files that this code uses."""

from collections.abc import Iterable, Iterator, Sequence

from study.core.events import Event, FilesUsed, Notice
from study.core.runs import Run
from study.core.user_code.loader import LoadedCode


def with_files_used(runs: Sequence[Run], events: Iterable[Event]) -> Iterator[Event]:
    """Yields the events of a stack. Before each, it tells of any files that are newly used."""
    first_use: dict[LoadedCode, tuple[int, str]] = {}
    for position, run in enumerate(runs):
        for role, code in run.code.items():
            first_use.setdefault(code, (position, role))
    told = {code: code.files.state for code in first_use}

    def news() -> Iterator[Event]:
        for code, (position, role) in first_use.items():
            code.files.catch_up()
            if told[code] != (state := code.files.state):
                told[code] = state
                yield FilesUsed(position, role, code.summary)
                for key in sorted(code.files.rewritten):
                    yield Notice(
                        f"{code} reads {key} and then writes it, so the file counts as an output. "
                        "If it affects the results, keep the two apart: an edit trains nothing."
                    )

    with runs[0].method.running():
        try:
            for event in events:
                yield from news()
                yield event
        except Exception:
            yield from news()
            raise
