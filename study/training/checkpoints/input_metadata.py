"""Describes a model's inputs in its weights file, so that the model can be used on new data."""

import json
from dataclasses import asdict

import torch
from torch import Tensor

from study.core.data import Dataset
from study.core.records import FORMAT

SCALING = ("fill", "shift", "spread")


def input_metadata(data: Dataset) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Returns the input scaling as tensors, and the metadata for the weights file."""
    scaling, labels = data.scaling, data.label_scaling
    tensors = {
        f"scaling/{name}": torch.tensor(getattr(scaling, name)) for name in SCALING if scaling
    }
    metadata = {
        "format": FORMAT,
        "shape": asdict(data.shape),
        "classes": list(data.classes),
        "domains": list(data.domains),
        "columns": data.columns,
        "row_norm": scaling.row_norm if scaling else None,
        "label_scaling": labels and [labels.shift.tolist(), labels.spread.tolist()],
    }
    return tensors, {"study": json.dumps(metadata)}
