"""The data that a user's training function receives."""

from dataclasses import dataclass

import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.seeds import generator


@dataclass(frozen=True)
class ScriptData:
    """Scaled rows as tensors on the CPU. It holds no label of the target, and no held-out row.

    Attributes:
        x: The sources' training rows, (rows, features).
        y: Their classes (rows,), or their standardised values (rows, outputs), or None.
        domain: The number of each row's source, (rows,).
        x_validation: The sources' held-out rows. `y_validation` has their labels.
        x_target: The target's rows that training may see, in random order. There may be none.
        features: The number of features in a row.
        row_shape: The shape that a row has in the data's arrays. Here every row is flat.
        outputs: The number of classes, or of tasks.
        classes: The names of the classes.
    """

    x: Tensor
    y: Tensor | None
    domain: Tensor
    x_validation: Tensor
    y_validation: Tensor | None
    x_target: Tensor
    features: int
    row_shape: tuple[int, ...]
    outputs: int
    classes: list[str]

    @classmethod
    def of(cls, data: Dataset, seed: int) -> "ScriptData":
        """Copies the rows, so that the function may change them."""
        train, labelled = data.train, sum(data.train.sizes[: data.shape.sources])
        return cls(
            x=_tensor(train.x[:labelled]),
            y=None if train.y is None else _tensor(train.y),
            domain=_tensor(train.domain[:labelled]),
            x_validation=_tensor(data.validation.x),
            y_validation=None if data.validation.y is None else _tensor(data.validation.y),
            x_target=_tensor(generator(seed, "order of rows").permutation(train.x[labelled:])),
            features=train.features,
            row_shape=data.shape.row_shape,
            outputs=data.outputs,
            classes=list(data.classes),
        )


def _tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else torch.int64)
