"""Shows an error in a user's code by the user's own lines, without those of libraries."""

import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from traceback import FrameSummary
from types import FrameType, TracebackType

from study.core.user_code.own_files import PACKAGE, is_installed

SKIPPED_BREAKPOINT = "breakpoint() is skipped while a study trains. It works under `study try`."
_MOST_CALLERS, _MOST_CHARACTERS = 5, 2000
_LEAD = re.compile(r"(.+:\d+), in \S+\n(?:  .*\n)*(.*)")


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
    return led_by(frames, _message(error)[:_MOST_CHARACTERS])


def led_by(frames: Sequence[FrameSummary], message: str) -> str:
    """The message after the lines of these frames, which go from the innermost outwards."""
    lines = []
    for first in frames[:1]:
        lines += [f"{_place(first)}, in {first.name}", *[f"    {first.line}"] * bool(first.line)]
    for caller in frames[1 : 1 + _MOST_CALLERS]:
        lines.append(
            f"  called from {_place(caller)}, in {caller.name}: {caller.line}".rstrip(": ")
        )
    return "\n".join([*lines, message])


def gist(text: str) -> str:
    """One line of what `explained` gave: the user's line and the error, or else the last line."""
    found = _LEAD.match(text)
    return f"{found[1]}: {found[2]}" if found else text.strip().rpartition("\n")[2]


def traceback_at(frame: FrameType) -> TracebackType | None:
    """The traceback that an error in this frame would have now."""
    return _linked(traceback.walk_stack(frame))


def cause_in_own_code(error: BaseException) -> BaseException | None:
    """The error, or the first of its causes, whose traceback has a line of the user's."""
    return next((link for link in _chain(error) if _own(_frames_of(link))), None)


def up_to_own_code(error: BaseException) -> TracebackType | None:
    """The traceback, cut off after the user's innermost line, so that a debugger starts there."""
    error = cause_in_own_code(error) or error
    steps = list(traceback.walk_tb(error.__traceback__))
    own = [i for i, (frame, _) in enumerate(steps) if is_own_file(frame.f_code.co_filename)]
    return _linked(reversed(steps[: own[-1] + 1] if _own(_frames_of(error)) and own else steps))


def in_one_line(error: BaseException, instead: str = "") -> str:
    """The user's line that failed, if any, and the start of the error or the text `instead`."""
    text = instead or _message(error).splitlines()[0].rstrip(". ")
    return "".join(f"{_place(frame)}: " for frame in _own_frames(error)[:1]) + text


def is_own_file(path: str) -> bool:
    """Whether code at this path is the user's, and not that of Python or of a library."""
    return Path(path).is_absolute() and not is_installed(path)


def _linked(steps: Iterable[tuple[FrameType, int]]) -> TracebackType | None:
    """The traceback of these frames and lines, which go from the innermost outwards."""
    result = None
    for frame, line in steps:
        result = TracebackType(result, frame, frame.f_lasti, line)
    return result


def _own_frames(error: BaseException) -> list[FrameSummary]:
    cause = cause_in_own_code(error)
    return _own(_frames_of(cause)) if cause else []


def _frames_of(error: BaseException) -> list[FrameSummary]:
    frames = list(traceback.extract_tb(error.__traceback__))
    if isinstance(error, SyntaxError):
        frames.append(FrameSummary(str(error.filename), error.lineno, "<module>", line=error.text))
    return frames


def _own(frames: Sequence[FrameSummary]) -> list[FrameSummary]:
    """From the innermost outwards. The program that called this package is left out."""
    first = next((i for i, frame in enumerate(frames) if frame.filename.startswith(PACKAGE)), 0)
    own = (frame for frame in reversed(frames[first:]) if is_own_file(frame.filename))
    return list({(frame.filename, frame.lineno): frame for frame in own}.values())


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
