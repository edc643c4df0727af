"""A trained run as an MLflow model. It holds JSON and safetensors, and no pickle."""

import json
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import pandas as pd

from study.core.errors import InputError
from study.trained.model import TrainedModel


def export_model(model: TrainedModel, folder: Path) -> None:
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Give a new or an empty folder.")
    with TemporaryDirectory() as scratch:
        (run := Path(scratch, "run")).mkdir()
        (run / "config.json").write_text(json.dumps(model.config))
        (run / "weights.safetensors").write_bytes(model.weights)
        requirements = [f"latent-study>={version('latent-study')}"]
        mlflow.pyfunc.save_model(str(folder), __name__, str(run), pip_requirements=requirements)


class _Served:
    def __init__(self, model: TrainedModel) -> None:
        self._model = model

    def predict(self, data: Any, params: object = None) -> pd.DataFrame:
        return self._model.predict(data)


def _load_pyfunc(path: str) -> _Served:
    """What `mlflow.pyfunc.load_model` calls."""
    config = json.loads(Path(path, "config.json").read_text())
    return _Served(TrainedModel(config, Path(path, "weights.safetensors").read_bytes()))
