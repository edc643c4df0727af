"""A run's predictions on its target, stored as one file beside its weights."""

import gzip

from pydantic import BaseModel

from study.core.records import FORMAT, check_format

PREDICTIONS = "predictions.json.gz"


class Predicted(BaseModel, frozen=True):
    """One checkpoint: its metrics, and the position in `Predictions.names` of each row's class."""

    metrics: dict[str, float]
    classes: list[int]


class Predictions(BaseModel, frozen=True):
    """`rows` names the target's rows if some of them have no label, and is otherwise empty.

    `target` is equal for two runs when their targets have the same rows.
    """

    names: list[str]
    rows: list[str]
    target: str
    checkpoints: list[Predicted]
    format: int = FORMAT

    def packed(self) -> bytes:
        return gzip.compress(self.model_dump_json().encode(), compresslevel=3, mtime=0)

    @classmethod
    def unpack(cls, content: bytes) -> "Predictions":
        predictions = cls.model_validate_json(gzip.decompress(content))
        check_format(predictions.format, PREDICTIONS)
        return predictions
