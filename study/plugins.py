"""Exports what you need to write your own method or kind of data. See docs/extending.md."""

from typing import Any

from study.core.data import Dataset, DataShape, Latents, Rows
from study.core.errors import SettingError, suggest
from study.core.settings import Settings, TrainingSettings, Weight
from study.datasets.base import DataKind
from study.datasets.domain import Domain
from study.datasets.file_kind import FileKind
from study.methods.adaptation.adapter import Adapter, AdapterSettings
from study.methods.base import Batch, Method, Stack, row_losses
from study.methods.parts.moving_means import MovingMeans
from study.methods.parts.networks import mlp
from study.methods.phases import Group, Phase
from study.methods.registry import METHODS
from study.nn.domains import Domains

__all__ = [
    "Adapter",
    "AdapterSettings",
    "Batch",
    "DataKind",
    "DataShape",
    "Dataset",
    "Domain",
    "Domains",
    "FileKind",
    "Group",
    "Latents",
    "Method",
    "MovingMeans",
    "Phase",
    "Rows",
    "SettingError",
    "Settings",
    "Stack",
    "TrainingSettings",
    "Weight",
    "builtin",
    "mlp",
    "row_losses",
]


def builtin(kind: str) -> Any:
    """Returns the class of a built-in method, to subclass. `.Settings` is its settings class."""
    if kind not in METHODS:
        raise ValueError(f"{kind} is not a built-in method. {suggest(kind, METHODS)}")
    return METHODS[kind]
