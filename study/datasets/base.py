"""What a kind of data provides."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PositiveInt

from study.core.data import Array, Dataset
from study.core.errors import SettingError, suggest
from study.core.settings import Settings

EACH = "each"
MAX_VALUES = 500_000_000
"""The most numbers in one data set: 2 GB in single precision."""


@dataclass(frozen=True)
class Domain:
    """One domain as it was read: x (rows, features) and its labels y (rows,)."""

    x: Array
    y: Array

    @cached_property
    def fingerprint(self) -> str:
        content = hashlib.sha256(str(self.x.shape).encode())
        for values in (self.x, self.y):
            content.update(np.ascontiguousarray(values).tobytes())
        return content.hexdigest()


Files = Mapping[str, Domain]
"""What a kind read from disk, by domain."""


class DataKind(Settings):
    """The settings of a kind of data, and how they become a run's data."""

    def read(self) -> Files:
        """Reads from disk, once, on the driver. It may use only settings marked `LOCATION`."""
        return {}

    @abstractmethod
    def build(self, files: Files, seed: int) -> Dataset:
        """One run's data. Its shape must not depend on the seed."""

    def identity(self, files: Files) -> dict[str, Any]:
        """All that decides the data, for run ids: settings and content, but no location."""
        content = {name: domain.fingerprint for name, domain in files.items()}
        return self.essentials() | {"content": content}

    def cautions(self, files: Files) -> list[str]:
        """Where these settings lie outside the theory."""
        return []


class DomainKind(DataKind):
    """Data in named domains, of which one may be the target."""

    target: str | None = None
    sources: PositiveInt | tuple[str, ...] | None = None

    @abstractmethod
    def names(self, files: Files) -> list[str]:
        """All the domains, in order."""

    @property
    def labelled(self) -> bool:
        return True

    def targets(self, files: Files) -> list[str]:
        """The targets that `each` stands for: every domain that is not listed as a source."""
        names = self.names(files)
        listed = self.sources if isinstance(self.sources, tuple) else ()
        sources = [_find("sources", name, names) for name in listed]
        if len(set(sources)) == len(names):
            raise SettingError("sources", "lists every domain. Leave one out, to be the target.")
        return [name for name in names if name not in sources]

    def in_use(self, files: Files) -> list[str]:
        """The sources in their order, then the target if the data has labels."""
        names = self.names(files)
        if not self.labelled and self.target is not None:
            raise SettingError("target", "needs labels. Set classes, or remove target.")
        target = [_find("target", self.target or names[-1], names)] if self.labelled else []
        others = [name for name in names if name not in target]
        if not others:
            raise SettingError("domains", "leaves no source beside the target. Use 2 or more.")
        if not isinstance(self.sources, tuple):
            if self.sources and self.sources > len(others):
                raise SettingError(
                    "sources", f"is {self.sources}, but the data offers {len(others)}. Use fewer."
                )
            return others[: self.sources] + target
        listed = [_find("sources", name, names) for name in self.sources]
        if not listed or len(set(listed)) < len(listed):
            raise SettingError("sources", "must list one or more domains, each once.")
        if target and target[0] in listed:
            raise SettingError("sources", f"includes the target, {target[0]}. Remove it.")
        return [name for name in others if name in listed] + target

    def identity(self, files: Files) -> dict[str, Any]:
        # However the domains were spelled, the same ones in the same roles are the same data.
        used = self.in_use(files)
        identity = super().identity({name: files[name] for name in used if name in files})
        return identity | {"target": None, "sources": used}


def check_size(key: str, values: int) -> None:
    if values > MAX_VALUES:
        raise SettingError(
            key, f"makes {values:,} numbers, and the limit is {MAX_VALUES:,}. Use less data."
        )


def leaky_relu(x: Array) -> Array:
    """The nonlinearity of both papers' mixing functions."""
    return np.where(x > 0, x, 0.2 * x)


def _find(key: str, given: str, names: list[str]) -> str:
    """The domain with this name, or the only one with this word in it, in any letter case."""
    if given in names:
        return given
    wanted = given.casefold()
    words = {name: (name.casefold(), *re.split(r"[\W_]+", name.casefold())) for name in names}
    matches = [name for name in names if wanted in words[name]]
    if len(matches) != 1:
        raise SettingError(key, f"names {given}, which is no domain. {suggest(given, names)}")
    return matches[0]
