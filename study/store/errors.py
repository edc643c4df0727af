"""Turns failures of MLflow and its database into messages for the user."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from mlflow.exceptions import MlflowException
from requests import HTTPError
from sqlalchemy.exc import SQLAlchemyError

from study.core.errors import StoreError

_REFUSALS = (HTTPStatus.FORBIDDEN, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


@contextmanager
def store_errors(advice: str = "") -> Iterator[None]:
    """Raises any failure of the store as a `StoreError` of one line, without passwords."""
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
        raise StoreError(f"MLflow cannot be used: {reason_of(error)} {advice}".strip()) from None


def reason_of(error: Exception) -> str:
    """The first line of an error's message, without the passwords in any address."""
    return re.sub(r"(?<=://)[^/\s]*@", "", str(error).strip().partition("\n")[0])[:400]


def is_refusal(error: Exception) -> bool:
    """Whether sending the same again cannot help: it is forbidden, too large, or lacks a driver."""
    if isinstance(error, MlflowException):
        return error.get_http_status_code() in _REFUSALS
    if isinstance(error, HTTPError):
        return error.response is not None and error.response.status_code in _REFUSALS
    return isinstance(error, ImportError)
