"""Stores a run's predictions on its target domain, in files beside its weights."""

import gzip
import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from study.core.data import Array
from study.core.records import FORMAT, check_format

PREDICTIONS = "predictions.json.gz"
OUTPUTS = "outputs.npz"
MOST_LOGITS = 2**22
"""The logits of a larger target are not stored. They can be computed again from the weights."""


def checkpoint_key(metrics: Mapping[str, float]) -> str:
    """Names the checkpoint that has these metrics, as `STEP.RESTART`."""
    return f"{int(metrics['step'])}.{int(metrics.get('restart', 0))}"


class Predicted(BaseModel, frozen=True):
    """The predictions of one checkpoint.

    Attributes:
        metrics: The checkpoint's metrics.
        classes: The predicted class of each row, as an index into `Predictions.names`.
    """

    metrics: dict[str, float]
    classes: list[int]


class Predictions(BaseModel, frozen=True):
    """The classes that one run predicts for its target domain, at each checkpoint.

    Attributes:
        names: The names of the classes.
        rows: The names of the target's rows if some of them have no label. Otherwise it is empty.
        target: A value that is equal for two runs whose targets have the same rows.
        checkpoints: The predictions of each checkpoint.
        labels: Each row's true class, as an index into `names + unseen`, or a negative number if
            it has none.
        unseen: The names of the target's classes that no source has.
        format: The version of the record format.
    """

    names: list[str]
    rows: list[str]
    target: str
    checkpoints: list[Predicted]
    labels: list[int] = []
    unseen: list[str] = []
    format: int = FORMAT

    def at(self, metrics: Mapping[str, float]) -> list[int] | None:
        """Returns the classes predicted at the checkpoint with these metrics, if they are kept."""
        key = checkpoint_key(metrics)
        return next((c.classes for c in self.checkpoints if checkpoint_key(c.metrics) == key), None)

    def packed(self) -> bytes:
        """Returns the content of the stored file, which is gzipped JSON."""
        return gzip.compress(self.model_dump_json().encode(), compresslevel=3, mtime=0)

    @classmethod
    def unpack(cls, content: bytes) -> "Predictions":
        """Reads what `packed` wrote, and checks its format version."""
        predictions = cls.model_validate_json(gzip.decompress(content))
        check_format(predictions.format, PREDICTIONS)
        return predictions


@dataclass(frozen=True)
class TargetOutputs:
    """What a run's model gives for the scored target rows, at each checkpoint that a rule picks.

    Attributes:
        by_checkpoint: Logits, or predicted values in the labels' units, by `checkpoint_key`. Each
            is (rows, outputs).
        labels: For tasks other than classes, the true values (rows, outputs), with NaN for none.
        rows: For those tasks, the names of the rows if some of them have no label.
    """

    task: str
    by_checkpoint: dict[str, Array]
    labels: Array
    rows: list[str]

    def packed(self) -> bytes:
        """Returns the content of the stored file, which is a NumPy archive."""
        content, keys = io.BytesIO(), sorted(self.by_checkpoint)
        np.savez(
            content,
            format=FORMAT,
            task=self.task,
            checkpoints=keys,
            outputs=[self.by_checkpoint[key] for key in keys],
            labels=self.labels,
            rows=self.rows,
        )
        return content.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> "TargetOutputs":
        """Reads what `packed` wrote, and checks its format version."""
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        check_format(int(arrays["format"]), OUTPUTS)
        outputs = dict(zip(arrays["checkpoints"].tolist(), arrays["outputs"], strict=True))
        return cls(str(arrays["task"]), outputs, arrays["labels"], arrays["rows"].tolist())
