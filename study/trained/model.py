"""A trained run, ready for new data."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load
from scipy.special import expit, softmax

from study.core.data import Array, DataShape, Rows, Scaling
from study.core.errors import InputError, SettingError
from study.core.records import check_format
from study.core.snapshots import snapshot_metadata
from study.datasets.base import DataKind, find_domain
from study.datasets.images.kind import Images
from study.datasets.registry import DATA_KINDS
from study.datasets.tables.table import Table
from study.methods.base import Member, Method, Stack
from study.methods.registry import METHODS
from study.planning.kinds import find_kind
from study.training.checkpoints.input_metadata import SCALING
from study.training.data.batches import StackedRows
from study.training.evaluation.evaluator import apply
from study.training.images.finetuning import FineTuned


class TrainedModel:
    """New rows are scaled and normalised as those of `domain` were: the target, by default.

    Attributes:
        classes: The labels, in the order of the probabilities.
        domains: The sources, and then the target.
    """

    def __init__(self, config: dict[str, Any], weights: bytes) -> None:
        self.config, self.weights = config, weights
        self._about = json.loads(snapshot_metadata(weights)["study"])
        check_format(self._about["format"], "The weights file")
        self.classes: list[str] = self._about["classes"]
        self.domains: list[str] = self._about["domains"]
        sizes = {k: tuple(v) for k, v in self._about["shape"].items() if isinstance(v, list)}
        self._shape = DataShape(**self._about["shape"] | sizes)
        state = load(weights)
        self._scaling = None
        if row_norm := self._about["row_norm"]:
            self._scaling = Scaling(row_norm, *(state.pop(f"scaling/{n}").numpy() for n in SCALING))
        try:
            data, given = _component(config, "data", DATA_KINDS, DataKind)
            self._data: DataKind = data(**given)
            method, given = _component(config, "method", METHODS, Method)
            settings = method.Settings(**given)
            stack = Stack([Member(settings, config["seed"])], self._shape)
            with stack.global_seed():
                self._model: Method = method(settings, stack)
            if isinstance(self._data, Images) and self._data.finetune:
                self._model.front = FineTuned(self._data.fine_tuning(None, (), ()), self._model)
            self._model.eval().load_state_dict(state)
        except (SettingError, RuntimeError) as error:
            raise InputError(f"The run's model cannot be built again: {error}") from error

    def predict(
        self, data: str | Path | Array | pd.DataFrame, domain: str | None = None
    ) -> pd.DataFrame:
        """A row for each of `data`'s, with `label`, `probability.*` (or `y.*`) and `z.*` columns.

        `data` is a file or folder of the kind that the run was trained on, or a matrix of features.
        """
        try:
            position = self._shape.domains - 1
            if domain is not None:
                position = self.domains.index(find_domain("domain", domain, self.domains))
            x, rows = self._read(data)
        except SettingError as error:
            subject = data if isinstance(data, str | Path) and error.key == "path" else error.key
            raise InputError(f"{subject} {error.problem}") from error
        if self._scaling:
            x = self._scaling.apply(x, position)
        sizes = tuple(len(x) * (i == position) for i in range(self._shape.domains))
        model = self._model
        with torch.no_grad():
            stacked = StackedRows([Rows(x, sizes)], model.stack, model.front)
            latents, outputs = apply([model.encode, model.predict], stacked, len(sizes))
        if isinstance(model.front, FineTuned):
            model.front.close()
        assert latents is not None
        columns = {"row": list(rows)} | ({} if outputs is None else self._labels(outputs[0]))
        return pd.DataFrame(columns | {f"z.{i}": z for i, z in enumerate(latents[0].T, 1)})

    def _read(self, data: str | Path | Array | pd.DataFrame) -> tuple[Array, Sequence[Any]]:
        front = self._model.front
        rows: Sequence[Any]
        if isinstance(data, str | Path):
            if not (path := Path(data).expanduser()).exists():
                raise SettingError("path", "does not exist.")
            read = self._data.read_new(path, self._about["columns"])
            x, rows = read.x, read.rows
            if isinstance(front, FineTuned) and isinstance(self._data, Images):
                front.images = self._data.fine_tuning(
                    front.backbone, read.rows, read.content.split()
                )
                return x, rows
        elif front is not None:
            raise SettingError("data", "must be an image or a folder, for a fine-tuned model.")
        elif isinstance(data, pd.DataFrame) and isinstance(self._data, Table):
            x, rows = self._data.encode(data, self._about["columns"]), ()
        else:
            x, rows = np.array(data, np.float32), ()
        if x.ndim != 2 or x.shape[1] != self._shape.features or not len(x):
            problem = (
                f"has the shape {x.shape}, and the model takes rows of {self._shape.features}."
            )
            raise SettingError("path" if isinstance(data, str | Path) else "data", problem)
        return x, rows or range(1, len(x) + 1)

    def _labels(self, outputs: Array) -> dict[str, Any]:
        if self._shape.task != "classes":
            values = expit(outputs) if self._shape.task == "binary" else outputs
            return {f"y.{i}": column for i, column in enumerate(values.T, 1)}
        names = self.classes or [str(i) for i in range(self._shape.outputs)]
        p = softmax(outputs, axis=1)
        labels = {"label": np.array(names)[outputs.argmax(axis=1)]}
        return labels | {
            f"probability.{name}": column for name, column in zip(names, p.T, strict=True)
        }


def _component(
    config: dict[str, Any], block: str, kinds: Any, base: type
) -> tuple[Any, dict[str, Any]]:
    given = dict(config[block])
    name = given.pop("kind")
    return find_kind(config["sources"][block] or name, kinds, base, Path()).cls, given
