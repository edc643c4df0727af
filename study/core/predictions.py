"""Stores a run's predictions on its target domain, as one file beside its weights."""

import gzip

from pydantic import BaseModel

from study.core.records import FORMAT, check_format

PREDICTIONS = "predictions.json.gz"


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
        format: The version of the record format.
    """

    names: list[str]
    rows: list[str]
    target: str
    checkpoints: list[Predicted]
    format: int = FORMAT

    def packed(self) -> bytes:
        """Returns the content of the stored file, which is gzipped JSON."""
        return gzip.compress(self.model_dump_json().encode(), compresslevel=3, mtime=0)

    @classmethod
    def unpack(cls, content: bytes) -> "Predictions":
        """Reads what `packed` wrote, and checks its format version."""
        predictions = cls.model_validate_json(gzip.decompress(content))
        check_format(predictions.format, PREDICTIONS)
        return predictions
