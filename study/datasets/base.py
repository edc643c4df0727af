"""What a kind of data provides."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from study.core.data import Dataset, DataShape
from study.core.errors import SettingError, suggest
from study.core.settings import Settings
from study.datasets.domain import Domain, Files
from study.datasets.readers.feature_files import read_one

EACH = "each"


class DataKind(Settings):
    """The settings of a kind of data, and how they become a run's data."""

    def read(self) -> Files:
        """Reads from disk, once, on the driver. It may use only settings marked `LOCATION`."""
        return {}

    def gather(self, files: Files, use_gpu: bool) -> Files:
        """What `build` is given. Slow work that only training needs is done here, on the driver."""
        return files

    @abstractmethod
    def build(self, files: Files, seed: int) -> Dataset:
        """One run's data. Its shape must not depend on the seed."""

    def shape(self, files: Files, seed: int) -> DataShape:
        """The shape of `build`'s result, from the files as they were read."""
        return self.build(files, seed).shape

    def read_new(self, path: Path, columns: Mapping[str, list[str] | None] | None) -> Domain:
        """Rows for a trained model, before scaling. By default from a file of features."""
        return read_one(path, None, ())

    def protocol(self) -> str:
        """What a table's caption must say about how the inputs were made."""
        return ""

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

    def unlabelled(self, files: Files) -> list[str]:
        """The domains that cannot be sources."""
        return []

    def targets(self, files: Files) -> list[str]:
        """What `each` stands for: the domains without labels, or else all but listed sources."""
        names = self.names(files)
        listed = self.sources if isinstance(self.sources, tuple) else ()
        sources = [find_domain("sources", name, names) for name in listed]
        if len(set(sources)) == len(names):
            raise SettingError("sources", "lists every domain. Leave one out, to be the target.")
        return self.unlabelled(files) or [name for name in names if name not in sources]

    def in_use(self, files: Files) -> list[str]:
        """The sources in their order, then the target if the data has labels."""
        names = self.names(files)
        if not self.labelled and self.target is not None:
            raise SettingError("target", "needs labels. Set classes, or remove target.")
        target = [find_domain("target", self.target or names[-1], names)] if self.labelled else []
        unlabelled = self.unlabelled(files)
        others = [name for name in names if name not in target + unlabelled]
        if not others:
            raise SettingError("target", "leaves no domain with labels to be a source. Add one.")
        if not isinstance(self.sources, tuple):
            if self.sources and self.sources > len(others):
                raise SettingError(
                    "sources", f"is {self.sources}, but the data offers {len(others)}. Use fewer."
                )
            return others[: self.sources] + target
        listed = [find_domain("sources", name, names) for name in self.sources]
        if not listed or len(set(listed)) < len(listed):
            raise SettingError("sources", "must list one or more domains, each once.")
        if target and target[0] in listed:
            raise SettingError("sources", f"includes the target, {target[0]}. Remove it.")
        if blank := [name for name in listed if name in unlabelled]:
            raise SettingError("sources", f"includes {blank[0]}, which has no labels. Remove it.")
        return [name for name in others if name in listed] + target

    def identity(self, files: Files) -> dict[str, Any]:
        # However the domains were spelled, the same ones in the same roles are the same data.
        used = self.in_use(files)
        identity = super().identity({name: files[name] for name in used if name in files})
        return identity | {"target": None, "sources": used}


def find_domain(key: str, given: str, names: list[str]) -> str:
    """The domain with this name, or the only one with this word in it, in any letter case."""
    if given in names:
        return given
    wanted = given.casefold()
    words = {name: (name.casefold(), *re.split(r"[\W_]+", name.casefold())) for name in names}
    matches = [name for name in names if wanted in words[name]]
    if len(matches) != 1:
        raise SettingError(key, f"names {given}, which is no domain. {suggest(given, names)}")
    return matches[0]
