"""Saves a trained run in MLflow's model format."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc


def save_model(
    folder: Path, loader_module: str, files: Mapping[str, bytes], packages: Mapping[str, str]
) -> None:
    """Writes a pyfunc model. MLflow loads it by passing `files` to the module's `_load_pyfunc`."""
    with TemporaryDirectory() as scratch:
        (data := Path(scratch, "run")).mkdir()
        for name, content in files.items():
            (data / name).write_bytes(content)
        requirements = [f"latent-study>={version('latent-study')}"]
        requirements += (f"{name}=={number}" for name, number in packages.items())
        mlflow.pyfunc.save_model(
            str(folder), loader_module, str(data), pip_requirements=requirements
        )
