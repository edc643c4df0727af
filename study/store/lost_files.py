"""Reads the files of finished runs, and finds those that are missing or damaged."""

import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from zipfile import BadZipFile

from study.core.errors import LostFileError
from study.core.output import OUTPUT
from study.core.predictions import PREDICTIONS, Predictions
from study.core.records import Status
from study.core.samples import SAMPLE, Sample
from study.core.snapshots import is_whole
from study.core.tasks import in_batches
from study.store.history import History
from study.store.run_record import RunRecord, file_check

T = TypeVar("T")
REMEDY = "Add --retrain to `study run` to train again the runs that have lost a file."


def whole_weights(content: bytes) -> bytes:
    """Returns the content, or raises a `ValueError` if it is not a whole safetensors file."""
    if not is_whole(content, len(content)):
        raise ValueError("not a whole safetensors file")
    return content


def parsed_file(history: History, record: RunRecord, path: str, parse: Callable[[bytes], T]) -> T:
    """One of a run's files. It raises a `LostFileError`, or a `StoreError` in an outage."""
    if (content := history.file(record, path)) is None:
        raise LostFileError(_problem(record, path, "missing"))
    if (check := record.files[path]) and check != file_check(content):
        raise LostFileError(_problem(record, path, "damaged"))
    try:
        return parse(content)
    except (ValueError, KeyError, EOFError, OSError, BadZipFile, zlib.error):
        raise LostFileError(_problem(record, path, "damaged")) from None


def lost_at_a_glance(history: History, records: Sequence[RunRecord]) -> dict[str, str]:
    """By run id, a file that is missing or has the wrong size. Only the study's folder is seen."""
    lost: dict[str, str] = {}
    if not history.keeps_files:
        return lost
    for batch in in_batches("checking files", records, 2000):
        for record in (record for record in batch if record.mlflow_run_id):
            folder = f"{history.artifact_folder}/{record.mlflow_run_id}/artifacts"
            for path, check in _needed_files(record).items():
                try:
                    size = os.stat(f"{folder}/{path}").st_size  # noqa: PTH116, as Path is slower
                    if check and not check.startswith(f"{size}:"):
                        lost.setdefault(record.run_id, _problem(record, path, "damaged"))
                except FileNotFoundError:
                    lost.setdefault(record.run_id, _problem(record, path, "missing"))
    return lost


def done_runs(history: History, retrain: bool) -> dict[str, RunRecord]:
    """By run id, the runs that have a result or were pruned.

    With `retrain`, the files of each are read, to set `lost_file`.
    """
    done = {run: record for run, record in history.records.items() if record.status.is_done}
    if retrain and not history.outage:
        current = [record for record in done.values() if not record.is_incomplete]
        for batch in in_batches("checking files", current, 20):
            for record in batch:
                try:
                    for path, check in _needed_files(record).items():
                        parsed_file(history, record, path, len if check else _parser(path))
                except LostFileError as error:
                    done[record.run_id] = replace(record, lost_file=str(error))
    return done


def _needed_files(record: RunRecord) -> dict[str, str]:
    """No result needs a run's output, an earlier release's figures, or a failed run's files."""
    files = record.files if record.status == Status.FINISHED else {}
    return {
        path: check for path, check in files.items() if not path.startswith(("figures/", OUTPUT))
    }


def _parser(path: str) -> Callable[[bytes], Any]:
    """A file that was recorded without a checksum is whole if it can be read."""
    parsers: dict[str, Callable[[bytes], Any]] = {
        PREDICTIONS: Predictions.unpack,
        SAMPLE: Sample.unpack,
    }
    return parsers.get(path, whole_weights)


def _problem(record: RunRecord, path: str, state: str) -> str:
    return f"The file {path} of the run {record.run_id} is {state}."
