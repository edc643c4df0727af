"""Learns the status of each HTTP answer from urllib3's log, since MLflow's errors drop it."""

import logging
import re
import threading

_ANSWER = re.compile(r'" (\d{3}) \w+$')
_last = threading.local()


def last_status() -> int | None:
    """The status of the last answer that this thread has got."""
    return getattr(_last, "status", None)


def _note(record: logging.LogRecord) -> bool:
    """Lets a record pass only if it would have without this module."""
    if answer := _ANSWER.search(record.getMessage()):
        _last.status = int(answer[1])
    return logging.getLogger("urllib3").isEnabledFor(record.levelno)


_log = logging.getLogger("urllib3.connectionpool")
_log.setLevel(logging.DEBUG)
_log.addFilter(_note)
