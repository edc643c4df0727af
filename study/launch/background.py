"""Slow imports and set-up, done while the driver would only wait for Ray."""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from study.core.workspace import Workspace


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Does `work` in a thread, and waits for it at the end of the block.

    It only prepares what is needed later, and whoever needs that then reports what is wrong.
    """

    def attempt() -> None:
        with suppress(Exception):
            work()

    thread = threading.Thread(target=attempt, name="preparing")
    thread.start()
    try:
        yield
    finally:
        thread.join()


def open_store(workspace: Workspace) -> None:
    from study.store.reader import Store

    Store(workspace, create=True)


def import_report(figures: bool) -> None:
    importlib.import_module("study_analysis.report")
    if figures:
        for name in ("study_analysis.figures", "matplotlib.backends.backend_pdf"):
            importlib.import_module(name)
