"""What a weights file says about the model's inputs, so that it can be used on new data."""

import json
from dataclasses import asdict

import torch
from torch import Tensor

from study.core.data import Dataset
from study.core.records import FORMAT

SCALING = ("fill", "shift", "spread")


def stored_inputs(data: Dataset) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The scaling's tensors, and the file's metadata."""
    scaling = data.scaling
    tensors = {f"scaling/{n}": torch.tensor(getattr(scaling, n)) for n in SCALING if scaling}
    about = {
        "format": FORMAT,
        "shape": asdict(data.shape),
        "classes": list(data.classes),
        "domains": list(data.domains),
        "columns": data.columns,
        "row_norm": scaling.row_norm if scaling else None,
    }
    return tensors, {"study": json.dumps(about)}
