"""Defines the errors that commands show to the user as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A mistake in a study file, a flag or a data file. Commands exit with status 2."""


class SettingError(InputError):
    """A mistake in one setting. Planning puts the file, the line and the path before `problem`."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key} {self.problem}"


class UnknownStudyError(InputError):
    """The store holds no study of the name that was given."""


class StoreError(Exception):
    """MLflow or the study's folder cannot be used at present. Commands exit with status 1."""


class UndeliveredError(StoreError):
    """Training has ended, but MLflow is down. The results of `study` wait in its outbox."""

    def __init__(self, message: str, study: str = "") -> None:
        super().__init__(message)
        self.study = study


class IncompleteError(StoreError):
    """A result that is asked for is missing or stale. The message says how to train it."""


class LostFileError(StoreError):
    """One of a finished run's files is missing or damaged. Its scores are not affected."""


def suggest(misspelled: object, choices: Iterable[str]) -> str:
    """Returns a hint for a misspelled name: the closest choice, or else a list of all choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = str(misspelled).casefold()
    matches = get_close_matches(folded, by_folded, n=1) or [
        choice for choice in by_folded if len(folded) > 2 and choice.startswith(folded)
    ]
    if matches:
        return f"Did you mean {by_folded[matches[0]]}?"
    return f"Choose from: {', '.join(by_folded.values())}."
