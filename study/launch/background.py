"""Slow imports and set-up, done while the driver would only wait for Ray."""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from study.core.workspace import Workspace


@contextmanager
def in_background(work: Callable[[], object]) -> Iterator[None]:
    """Does `work` in a thread, and waits for it at the end of the block.

    Errors are ignored: `work` only prepares something, and its later use raises them again.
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


def create_store(workspace: Workspace) -> None:
    """Imports MLflow and makes its database."""
    from study.store.client import Store

    Store.create(workspace)


def import_report(figures: bool) -> None:
    """Imports the modules that the report will need."""
    importlib.import_module("study_analysis.report")
    if figures:
        for name in ("study_analysis.figures", "matplotlib.backends.backend_pdf"):
            importlib.import_module(name)
