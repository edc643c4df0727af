"""Shows an error in a user's code by the user's own lines, without those of libraries."""

import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from traceback import FrameSummary

from study.core.user_code.own_files import PACKAGE, is_installed

_MOST_CALLERS = 5


class ReportedError(Exception):
    """An error in another process. Its text is what `explained` gave there."""


def explained(error: BaseException) -> str:
    """The user's line that failed, the lines that called it, and the error.

    If none of the user's code is involved, it is Python's whole traceback.
    """
    if isinstance(error, ReportedError):
        return str(error)
    if not (frames := _own_frames(error)):
        return "".join(traceback.format_exception(error)).strip()
    first, *callers = frames
    lines = [f"{_place(first)}, in {first.name}", f"    {first.line}"]
    lines += [f"  called from {_place(f)}, in {f.name}: {f.line}" for f in callers[:_MOST_CALLERS]]
    return "\n".join([*lines, _message(error)])


def in_one_line(error: BaseException, instead: str = "") -> str:
    """The user's line that failed, if any, and the start of the error or the text `instead`."""
    text = instead or _message(error).splitlines()[0].rstrip(". ")
    return "".join(f"{_place(frame)}: " for frame in _own_frames(error)[:1]) + text


def is_own_file(path: str) -> bool:
    """Whether code at this path is the user's, and not that of Python or of a library."""
    return Path(path).is_absolute() and not is_installed(path)


def _own_frames(error: BaseException) -> list[FrameSummary]:
    """From the innermost outwards. The program that called this package is left out."""
    for link in _chain(error):
        frames = list(traceback.extract_tb(link.__traceback__))
        ours = [i for i, frame in enumerate(frames) if frame.filename.startswith(PACKAGE)]
        own = [frame for frame in frames[ours[0] if ours else 0 :] if is_own_file(frame.filename)]
        if isinstance(link, SyntaxError) and is_own_file(link.filename or ""):
            own.append(FrameSummary(str(link.filename), link.lineno, "<module>", line=link.text))
        if own:
            return list({(f.filename, f.lineno): f for f in reversed(own)}.values())
    return []


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _message(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    named = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return "\n".join([named, *getattr(error, "__notes__", ())])


def _place(frame: FrameSummary) -> str:
    """A path is short if it is under the working folder, or in a copy of stored code."""
    path = Path(frame.filename)
    if any(part.startswith("study-code-") for part in path.parts):
        return f"{path.name}:{frame.lineno}"
    return f"{frame.filename.removeprefix(f'{Path.cwd()}{os.sep}')}:{frame.lineno}"
