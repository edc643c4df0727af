"""Turns failures of MLflow and its database into messages for the user."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from study.core.errors import StoreError


@contextmanager
def store_errors(advice: str = "") -> Iterator[None]:
    """Raises any failure of the store as a `StoreError` of one line, without passwords."""
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
        reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error).strip().partition("\n")[0])
        raise StoreError(f"MLflow cannot be used: {reason[:400]} {advice}".strip()) from None
