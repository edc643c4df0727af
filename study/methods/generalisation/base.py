"""The base class of the methods that compare the losses of the sources."""

from typing import Any

from study.core.data import DataShape
from study.methods.erm import Erm


class SourceComparison(Erm):
    """ERM's networks, for a subclass whose loss treats each source as an environment."""

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline data with one source, and any that ERM declines."""
        if settings.whiten and shape.task == "regression":
            return "it cannot whiten regression labels"
        too_few = "it needs two or more sources" if shape.sources < 2 else None
        return super().declines(settings, shape) or too_few
