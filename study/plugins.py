"""What a user's own method or kind of data is written against. docs/extending.md shows how."""

from study.core.data import Dataset, DataShape, Latents, Rows
from study.core.errors import SettingError
from study.core.settings import Settings, TrainingSettings, Weight
from study.datasets.base import DataKind, Domain
from study.datasets.observed import FileKind
from study.methods.adapter import Adapter, AdapterSettings
from study.methods.base import Batch, Method, Stack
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
    "Latents",
    "Method",
    "Rows",
    "SettingError",
    "Settings",
    "Stack",
    "TrainingSettings",
    "Weight",
]
