"""Turns failures of MLflow and its database into messages, and tells refusals from outages."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException, RestException
from requests import Response
from sqlalchemy.exc import SQLAlchemyError

from study.core.errors import StoreError
from study.core.passwords import without_passwords
from study.store.http_status import last_status

FAILURES = (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError)
_TRY_LATER = (408, 409, 423, 425, 429, 499)
"""The HTTP statuses below 500 that say nothing against the request itself."""
_STATUS_IN_MESSAGE = re.compile(r"failed with error code (\d{3})")


@contextmanager
def store_errors() -> Iterator[None]:
    """Raises any failure of the store as a `StoreError` of one line, without passwords."""
    try:
        yield
    except FAILURES as error:
        raise StoreError(f"MLflow cannot be used: {reason_of(error)}") from None


@contextmanager
def artifact_errors() -> Iterator[None]:
    """Raises the errors of an artifact store's own library, such as boto3, as `OSError`."""
    try:
        yield
    except FAILURES:
        raise
    except Exception as error:
        raise OSError(str(error)) from error


def reason_of(error: Exception) -> str:
    """The first line of an error's message, without the passwords in any address."""
    return without_passwords(str(error).strip().partition("\n")[0][:4000])[:400]


def is_refusal(error: BaseException) -> bool:
    """Whether sending the same again cannot help. Anything that is not known to be so is an outage.

    It is so if the request is forbidden, invalid or too large, or if a driver or a key is lacking.
    """
    lacks_key = type(error).__name__ == "NoCredentialsError"  # This is boto3's.
    if lacks_key or isinstance(error, ImportError | PermissionError):
        return True
    if status := _http_status(error):
        return 400 <= status < 500 and status not in _TRY_LATER
    cause = error.__cause__ or error.__context__
    return cause is not None and is_refusal(cause)


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # This is boto3's.
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(error, RestException):
        return last_status()
    if isinstance(error, MlflowException):
        # MLflow calls most answers of a proxy an internal error, and gives their status in words.
        told = _STATUS_IN_MESSAGE.search(str(error))
        return int(told[1]) if told else error.get_http_status_code()
    return response.status_code if isinstance(response, Response) else None
