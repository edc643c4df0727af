"""Rebuilds a trained run's model from its weights, and applies it to new data."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load
from scipy.special import expit, softmax
from torch import Tensor

from study.core.data import Array, DataShape, FineTuning, LabelScaling, Rows, Scaling, feature_names
from study.core.errors import InputError, SettingError
from study.core.notices import warn_once
from study.core.records import check_format
from study.core.snapshots import snapshot_metadata
from study.core.user_code.code import names_file
from study.core.user_code.loader import LoadedCode, running
from study.datasets.base import DataKind, find_domain
from study.datasets.images.kind import Images
from study.datasets.registry import DATA_KINDS
from study.datasets.tables.table import Table
from study.methods.base import CPU, Member, Method, Stack
from study.methods.estimator import Estimator
from study.methods.generative.decoding import Generative
from study.methods.ordinary import stack_as_stored
from study.methods.registry import METHODS
from study.methods.script import Script
from study.nn.domains import Domains
from study.planning.kinds import KindFinder, found_code
from study.planning.own_networks import OwnNetworks, network_codes
from study.trained.former_models import FIRST_CORRECTED, former_class, upgraded_state
from study.trained.run_code import RunCode, finder_of
from study.training.checkpoints.input_metadata import SCALING
from study.training.data.batches import StackedRows
from study.training.evaluation.evaluator import apply
from study.training.evaluation.outputs import Function
from study.training.images.finetuning import ImageFront
from study.training.images.later_blocks import front_of

_Data: TypeAlias = str | Path | Array | pd.DataFrame


class TrainedModel:
    """The model of a finished run, which predicts labels and latents, and may decode latents.

    Attributes:
        config: The run's recorded configuration.
        weights: The content of the run's safetensors file.
        code: The user's code that trained it, by role.
        classes: The labels, in the order of the probabilities.
        domains: The names of the source domains, and then of the target.
    """

    def __init__(self, config: dict[str, Any], weights: bytes, code: RunCode | None = None) -> None:
        self.config, self.weights, self.code = config, weights, code or {}
        self._kind = config["method"]["kind"]
        self._metadata = json.loads(snapshot_metadata(weights)["study"])
        check_format(self._metadata["format"], "The weights file")
        self.classes: list[str] = config.get("classes") or self._metadata["classes"]
        self.domains: list[str] = self._metadata["domains"]
        shape = self._metadata["shape"]
        sizes = {name: tuple(value) for name, value in shape.items() if isinstance(value, list)}
        self._shape = DataShape(**shape | sizes)
        state = load(weights)
        self._scaling = None
        if row_norm := self._metadata["row_norm"]:
            statistics = (state.pop(f"scaling/{name}").numpy() for name in SCALING)
            self._scaling = Scaling(row_norm, *statistics)
        labels = self._metadata.get("label_scaling")
        self._label_scaling = LabelScaling(*map(np.array, labels)) if labels else None
        try:
            find_code = finder_of(config, self.code)
            data_kind = KindFinder(DATA_KINDS, DataKind, find_code)(config["data"]["kind"], Path())
            self._data: DataKind = _recorded(data_kind.cls, config["data"], data_kind.code)
            if isinstance(self._data, Images) and names_file(backbone := self._data.backbone):
                found = found_code(find_code, "backbone", backbone, Path())
                self._data = self._data.with_backbone(found, backbone)
            kind = KindFinder(METHODS, Method, find_code)(config["method"]["kind"], Path())
            if issubclass(kind.cls, Estimator):
                raise InputError(
                    "The run fitted an estimator, which is not stored, since only a pickle could "
                    "hold it. Its predictions on the target are stored."
                )
            if issubclass(kind.cls, Script):
                raise InputError(
                    "The run was trained by a function, which alone can build its model. Its "
                    "weights in MLflow are that model's state_dict, with the features' scaling."
                )
            find = partial(found_code, find_code, folder=Path())
            codes = network_codes(kind.cls.Settings, config["method"], find)
            own = OwnNetworks(kind.cls.Settings, codes)
            settings = _recorded(own.settings, config["method"], kind.code)
            self._running = kind.component(settings).running
            stack = Stack([Member(settings, config["seed"])], self._shape)
            is_former = self._metadata["format"] < FIRST_CORRECTED
            method = former_class(kind.cls) if is_former else kind.cls
            with self._running(), stack.global_seed():
                self._model: Method = method(settings, stack)
            state = upgraded_state(self._model, state) if is_former else state
            if isinstance(self._data, Images) and self._data.finetune:
                self._data.check_features(self._metadata["columns"])
                self._model.front = front_of(self._data.fine_tuning(None), self._model)
            stack_as_stored(self._model, list(state))
            self._model.eval().load_state_dict(state)
        except (SettingError, RuntimeError) as error:
            raise InputError(f"The run's model cannot be built again: {error}") from error

    def predict(self, data: _Data, domain: str | None = None) -> pd.DataFrame:
        """Returns a table of predictions, with one row for each row of `data`.

        Its columns are `row`, then `label` and `probability.*` (or `y.*`), and the latents `z.*`.

        Args:
            data: A file or folder of the kind that the run was trained on, or a feature matrix.
            domain: The domain whose scaling and normalisation to use. By default the target.
        """
        x, rows = self._inputs(data, index := self._domain("domain", domain))
        latents, outputs = self._apply(Rows(x, self._sizes(len(x), index)))
        columns = {"row": list(rows)} | ({} if outputs is None else self._label_columns(outputs))
        return pd.DataFrame(columns | {f"z.{i}": z for i, z in enumerate(latents.T, 1)})

    @cached_property
    def latents(self) -> dict[str, list[str]]:
        """The latents' columns in `predict`: under `z_c` and `z_s`, or all under `z`."""
        model, x = self._model, torch.zeros(1, 2, self._shape.features)
        with self._running(), torch.no_grad():
            count = model.encode(x, self._rows_in(2, 0)).shape[2]
            estimate = model.estimate_changing()
        names = [f"z.{i + 1}" for i in range(count)]
        n_s = model.changing if estimate is None else max(1, int(estimate))
        return {"z_c": names[:-n_s], "z_s": names[-n_s:]} if n_s else {"z": names}

    def decode(self, latents: Array | pd.DataFrame, domain: str | None = None) -> pd.DataFrame:
        """Returns the features that these latents stand for, in the data's own units.

        Args:
            latents: A matrix (rows, latents), or a table with the columns `z.*` of `predict`.
            domain: The domain whose scaling to undo. By default the target.
        """
        model, index = self._generative(), self._domain("domain", domain)
        z = self._as_latents(latents)
        with self._running(), torch.no_grad():
            x = model.decoded(z, self._rows_in(z.shape[1], index))[0].numpy()
        names = feature_names(self._metadata["columns"], x.shape[1])
        return pd.DataFrame(self._scaling.undo(x, index) if self._scaling else x, columns=names)

    def walk(
        self, data: _Data, latent: str, domain: str | None = None, steps: int = 7
    ) -> pd.DataFrame:
        """Decodes the first row of `data` while one latent goes through its range over all rows.

        The table has a row for each step. Its index has the latent's values, from the 2nd to the
        98th percentile.

        Args:
            latent: A column of `predict`, such as `z.61`.
        """
        self._generative()
        names = [name for block in self.latents.values() for name in block]
        if latent not in names:
            raise InputError(f"latent is {latent}, but should be one of z.1 to {names[-1]}.")
        if steps < 2:
            raise InputError(f"steps is {steps}, but should be 2 or more.")
        z = pd.DataFrame(self._to_redraw(data, domain), columns=names)
        if len(z) < 2:
            raise InputError("data has one row. Give more, which say how far the latent ranges.")
        values = np.linspace(z[latent].quantile(0.02), z[latent].quantile(0.98), steps)
        walked = z.iloc[[0] * steps].assign(**{latent: values})
        return self.decode(walked, domain).set_index(pd.Index(values, name=latent))

    def restyle(self, data: _Data, to: str, domain: str | None = None) -> pd.DataFrame:
        """Redraws rows of `domain` in the style of the domain `to`, with the same z_c and z̃_s."""
        if not (model := self._generative()).has_styles:
            raise InputError(f"{self._kind} has one prior for all domains, and so has no styles.")
        ends = self._domain("domain", domain), self._domain("to", to)
        z = self._as_latents(self._to_redraw(data, domain))
        with self._running(), torch.no_grad():
            z = model.restyled(z, *(self._rows_in(z.shape[1], end) for end in ends))
        return self.decode(z[0].numpy(), to)

    def _to_redraw(self, data: _Data, domain: str | None) -> Array:
        """Returns the latents of rows, and warns if decoding them does not give the rows back."""
        model, index = self._generative(), self._domain("domain", domain)
        inputs, _ = self._inputs(data, index)
        rows = Rows(inputs, self._sizes(len(inputs), index))
        z, x = self._passed(rows, lambda features, _: features)
        assert x is not None
        with self._running(), torch.no_grad():
            decoded = model.decoded(torch.from_numpy(z)[None], self._rows_in(len(z), index))
        error, variance = np.square(decoded[0].numpy() - x).mean(0).sum(), x.var(0).sum()
        if 0 < variance < 2 * error:
            warn_once(
                f"The decoder restores {max(0, 1 - error / variance):.0%} of the variance of these "
                "rows, which is too little to trust what it draws. With iMSDA, raise alpha_2."
            )
        return z

    def _generative(self) -> Generative:
        if not isinstance(self._model, Generative):
            raise InputError(
                f"{self._kind} has no decoder. Use a generative method, such as imsda."
            )
        return self._model

    def _as_latents(self, latents: Array | pd.DataFrame) -> Tensor:
        names = [name for block in self.latents.values() for name in block]
        if isinstance(latents, pd.DataFrame) and set(names) <= set(latents.columns):
            latents = latents[names]
        if np.ndim(latents) != 2 or np.shape(latents)[1] != len(names) or not len(latents):
            raise InputError(
                f"latents has the shape {np.shape(latents)}, but the model needs one or more rows "
                f"of z.1 to {names[-1]}."
            )
        return torch.from_numpy(np.array(latents, np.float32))[None]

    def _domain(self, key: str, name: str | None) -> int:
        """Returns the position of a domain. The default is the last, which is any target."""
        if name is None:
            return self._shape.domains - 1
        try:
            return self.domains.index(find_domain(key, name, self.domains))
        except SettingError as error:
            raise InputError(f"{error.key} {error.problem}") from error

    def _sizes(self, rows: int, domain: int) -> tuple[int, ...]:
        return tuple(rows * (i == domain) for i in range(self._shape.domains))

    def _rows_in(self, rows: int, domain: int) -> Domains:
        return Domains(self._sizes(rows, domain), CPU, torch.float32)

    def _inputs(self, data: _Data, domain: int) -> tuple[Array, Sequence[Any]]:
        """Returns the features of `data`, scaled as in a domain, and the names of the rows."""
        if "data" in self.code and type(self._data).read_new is DataKind.read_new:
            warn_once(
                f"{self.code['data']} has no method read_new, so the rows are taken to be as "
                "its own code makes them. Raw rows that it would change give wrong predictions."
            )
        try:
            places = [Path(data).expanduser()] if isinstance(data, str | Path) else []
            code = self.code.get("data")
            with code.reading_data(places) if code else nullcontext():
                x, rows = self._read(data)
        except SettingError as error:
            subject = data if isinstance(data, str | Path) and error.key == "path" else error.key
            raise InputError(f"{subject} {error.problem}") from error
        return self._scaling.apply(x, domain) if self._scaling else x, rows

    def _apply(self, rows: Rows, images: FineTuning | None = None) -> tuple[Array, Array | None]:
        """Returns the latents of scaled rows, and their logits or values in the labels' units."""
        if images and isinstance(self._model.front, ImageFront):
            self._model.front.images = images
        latents, outputs = self._passed(rows, self._model.predict)
        if outputs is not None and self._label_scaling:
            outputs = self._label_scaling.undo(outputs)
        return latents, outputs

    def _passed(self, rows: Rows, function: Function) -> tuple[Array, Array | None]:
        """Returns the latents of scaled rows, and what a function makes of their features."""
        model = self._model
        with self._running(), torch.no_grad():
            stacked = StackedRows([rows], model.stack, model.front, shuffled=model.may_mix_rows)
            latents, outputs = apply([model.encode, function], stacked, len(rows.sizes))
        if isinstance(model.front, ImageFront):
            model.front.close()
        assert latents is not None
        return latents[0], None if outputs is None else outputs[0]

    def _read(self, data: _Data) -> tuple[Array, Sequence[Any]]:
        """Returns the features of `data`, and a name or number for each row."""
        front, columns = self._model.front, self._metadata["columns"]
        rows: Sequence[Any]
        if isinstance(data, str | Path):
            if not (path := Path(data).expanduser()).exists():
                raise SettingError("path", "does not exist.")
            if isinstance(front, ImageFront) and isinstance(self._data, Images):
                front.images = self._data.new_images(path, columns, front.images.backbone)
                rows = front.images.paths
                return np.arange(len(rows), dtype=np.float32)[:, None], rows
            new_data = self._data.read_new(path, columns)
            x, rows = new_data.x, new_data.rows
        elif front is not None:
            raise SettingError("data", "must be an image or a folder for a fine-tuned model.")
        elif isinstance(data, pd.DataFrame) and isinstance(self._data, Table):
            x, rows = self._data.read_new(data, columns).x, ()
        else:
            x, rows = np.array(data, np.float32), ()
            x = x.reshape(len(x), -1) if x.ndim > 2 and x.size else x
        if x.ndim != 2 or x.shape[1] != self._shape.features or not len(x):
            problem = (
                f"has the shape {x.shape}, but the model needs one or more rows of "
                f"{self._shape.features} features."
            )
            raise SettingError("path" if isinstance(data, str | Path) else "data", problem)
        return x, rows or range(1, len(x) + 1)

    def _label_columns(self, outputs: Array) -> dict[str, Any]:
        if self._shape.task != "classes":
            values = expit(outputs) if self._shape.task == "binary" else outputs
            return {f"y.{i}": column for i, column in enumerate(values.T, 1)}
        names = self.classes or [str(i) for i in range(self._shape.outputs)]
        probabilities = softmax(outputs, axis=1)
        labels = {"label": np.array(names)[outputs.argmax(axis=1)]}
        return labels | {
            f"probability.{name}": column
            for name, column in zip(names, probabilities.T, strict=True)
        }


def outputs_on(model: TrainedModel, rows: Rows, images: FineTuning | None) -> Array | None:
    """Returns a model's outputs (rows, outputs) for some of the rows of its own data set."""
    return model._apply(rows, images)[1]


def _recorded(cls: Any, values: dict[str, Any], code: LoadedCode | None) -> Any:
    """Builds recorded settings. One that was added since has the value that it had at first."""
    with running(code):
        return cls(**cls.former_defaults() | {k: v for k, v in values.items() if k != "kind"})
