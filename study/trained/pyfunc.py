"""Exports a trained run as an MLflow model, which holds JSON, safetensors and the user's code.

Exported models name this module as their loader, so it must keep its path.
"""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from study.core.errors import InputError
from study.core.user_code.code import CODE, packed_code, unpacked_code
from study.core.user_code.packages import package_versions
from study.store.models import save_model
from study.trained.model import TrainedModel
from study.trained.run_code import code_on_disk, loaded


def export_model(model: TrainedModel, folder: Path) -> None:
    """Writes the model to a folder that is new or empty."""
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Give a new or an empty folder.")
    files = {"config.json": json.dumps(model.config).encode(), "weights.safetensors": model.weights}
    code = {role: own.code for role, own in model.code.items()}
    files |= {CODE: packed_code(code)} if code else {}
    save_model(folder, __name__, files, package_versions(code.values()))


class _PyfuncModel:
    def __init__(self, model: TrainedModel) -> None:
        self._model = model

    def predict(self, data: Any, params: object = None) -> pd.DataFrame:
        return self._model.predict(data)


def _load_pyfunc(path: str) -> _PyfuncModel:
    """Loads an exported model. `mlflow.pyfunc.load_model` calls this."""
    config = json.loads(Path(path, "config.json").read_text())
    # An MLflow model names the code that loads it, so whoever loads one trusts its code.
    stored = Path(path, CODE)
    code = loaded(unpacked_code(stored.read_bytes())) if stored.exists() else code_on_disk(config)
    return _PyfuncModel(TrainedModel(config, Path(path, "weights.safetensors").read_bytes(), code))
