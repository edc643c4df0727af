"""Gives a training function the arguments, folders and helpers that a script of its own has."""

import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from study.core.user_code import spawned
from study.core.user_code.loader import LoadedCode
from study.core.user_code.run_folder import copy_empty_folders, seeing_own_files

_LONGEST_TEMPORARY_PATH = 60
"""A socket's path may have 103 bytes, of which `multiprocessing` takes up to 40."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder in TMPDIR. If its path is too long for sockets, it gets a short link."""
    with ExitStack() as exits:
        made = tempfile.TemporaryDirectory(prefix="study-run-", ignore_cleanup_errors=True)
        folder = Path(exits.enter_context(made))
        if len(os.fsencode(folder)) > _LONGEST_TEMPORARY_PATH:
            short = exits.enter_context(tempfile.TemporaryDirectory(prefix="study-", dir="/tmp"))
            Path(short, "t").symlink_to(folder)
            folder = Path(short, "t")
        yield folder


@contextmanager
def as_a_script(code: LoadedCode, scratch: Path) -> Iterator[None]:
    """Within the block, the code works in a folder of its own, and may start processes."""
    # It is as deep as the study file's folder, so that a path such as ../data stays in `scratch`.
    (work := Path(scratch, "work", *Path(code.files.home).parts[1:])).mkdir(parents=True)
    main = sys.modules["__main__"]
    copy_empty_folders(code, work)
    with code.running():
        (scratch / "code").write_bytes(pickle.dumps((code, code.files.link)))
        variables = {"TMPDIR": str(scratch), spawned.VARIABLE: str(scratch / "code")}
        with (
            patch.dict(os.environ, variables),
            patch.object(tempfile, "tempdir", str(scratch)),
            patch.object(sys, "argv", [code.file]),
            chdir(work),
            seeing_own_files(code),
        ):
            sys.modules["__main__"] = spawned
            try:
                yield
            finally:
                sys.modules["__main__"] = main
