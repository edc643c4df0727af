"""The base classes of all kinds of data."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PositiveInt, PrivateAttr

from study.core.data import Dataset, DataShape
from study.core.errors import SettingError, suggest
from study.core.settings import Settings
from study.datasets.domain import Domain, Files
from study.datasets.names import named
from study.datasets.readers.feature_files import ArrayLayout, read_one

EACH = "each"


class DataKind(Settings):
    """The settings of a kind of data, with the code that turns them into a run's data set."""

    def read(self) -> Files:
        """Read the data from disk. This happens once, on the driver.

        It may use only the settings that are marked `LOCATION`.
        """
        return {}

    def load(self) -> Files:
        """Return the result of `read`, after any corrections that apply to every reader."""
        return self.read()

    def gather(self, files: Files, use_gpu: bool) -> Files:
        """Return the input of `build`, after any slow preparation that only training needs.

        It runs on the driver. Extracting image features is an example.
        """
        return files

    @abstractmethod
    def build(self, files: Files, seed: int) -> Dataset:
        """Return the data set of one run. Its shape must not depend on the seed."""

    def shape(self, files: Files, seed: int) -> DataShape:
        """Return the shape of the data set, given the result of `read`."""
        return self.build(files, seed).shape

    def read_new(self, path: Path, columns: Mapping[str, list[str] | None] | None) -> Domain:
        """Read unscaled rows for a trained model to predict, by default from a feature file."""
        return read_one(path, ArrayLayout(), {})

    def protocol(self) -> str:
        """Return the text that a table's caption must include about how the inputs were made."""
        return ""

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids: the settings and the content, but not the location."""
        content = {name: domain.fingerprint for name, domain in files.items()}
        return self.essentials() | {"content": content}

    def cautions(self, files: Files) -> list[str]:
        """Return warnings about the data, such as an assumption of the theory that it breaks."""
        return []

    def idle(self) -> dict[str, str]:
        """Return the settings that have no effect, given the others, each with the reason."""
        return {}


class DomainKind(DataKind):
    """Data that is divided into named domains, one of which may be the target.

    Attributes:
        target: The target domain, given by its name or by a word that only its name contains, in
            any letter case. `each` makes every domain the target in turn. The default is the last
            domain.
        sources: The source domains: a list of names, or a number. Each seed then draws that many,
            and a larger number only adds to them. `each` takes one source at a time. The default
            is all domains except the target.
    """

    target: str | None = None
    sources: PositiveInt | tuple[str, ...] | Literal["each"] | None = None
    _drawn: tuple[str, ...] = PrivateAttr(default=())

    @abstractmethod
    def names(self, files: Files) -> list[str]:
        """Return the names of all domains, in order."""

    @property
    def labelled(self) -> bool:
        """Whether the data has labels. Data without labels has no target."""
        return True

    @property
    def has_fixed_domains(self) -> bool:
        """Whether a domain's name stands for the same distribution under every seed."""
        return True

    @property
    def drawn(self) -> tuple[str, ...]:
        """The sources that a seed has drawn, if `sources` is a number."""
        return self._drawn

    def with_drawn(self, sources: Sequence[str]) -> Self:
        """Return these settings with one seed's sources. Without them, a number takes the first."""
        settings = self.model_copy()
        settings._drawn = tuple(sources)
        return settings

    def offered(self, files: Files) -> list[str]:
        """Return `in_use`, with all the sources that a seed could have drawn."""
        whole = self.with_drawn(()).model_copy(update={"sources": None}) if self.drawn else self
        return whole.in_use(files)

    def has_target(self, files: Files) -> bool:
        """Return whether one of the domains is a target."""
        return self.labelled

    def unlabelled(self, files: Files) -> list[str]:
        """Return the domains that have no labels, and so cannot be sources."""
        return []

    def targets(self, files: Files) -> list[str]:
        """Return the domains that `target: each` stands for.

        These are the domains without labels. If there are none, they are all domains that are not
        listed under `sources`.
        """
        names = self.names(files)
        listed = self.sources if isinstance(self.sources, tuple) else ()
        sources = [find_domain("sources", name, names) for name in listed]
        if len(set(sources)) == len(names):
            raise SettingError("sources", "lists every domain. Leave one out, to be the target.")
        return self.unlabelled(files) or [name for name in names if name not in sources]

    def in_use(self, files: Files) -> list[str]:
        """Return the names of the sources in order, followed by the target if there is one."""
        names = self.names(files)
        if not self.labelled and self.target is not None:
            raise SettingError("target", "needs labels. Set classes, or remove target.")
        has_target = self.has_target(files)
        target = [find_domain("target", self.target or names[-1], names)] if has_target else []
        unlabelled = self.unlabelled(files)
        others = {*target, *unlabelled}
        candidates = [name for name in names if name not in others]
        if not candidates:
            raise SettingError("target", "leaves no domain with labels to be a source. Add one.")
        if isinstance(self.sources, str):
            return candidates + target
        if not isinstance(self.sources, tuple):
            if self.sources and self.sources > len(candidates):
                raise SettingError(
                    "sources",
                    f"is {self.sources}, but the data offers {len(candidates)}. Use fewer.",
                )
            return [*(self.drawn or candidates[: self.sources]), *target]
        listed = [find_domain("sources", name, names) for name in self.sources]
        if not listed or len(set(listed)) < len(listed):
            raise SettingError("sources", "must list one or more domains, each once.")
        if target and target[0] in listed:
            raise SettingError("sources", f"includes the target, {target[0]}. Remove it.")
        if without_labels := [name for name in listed if name in unlabelled]:
            raise SettingError(
                "sources", f"includes {without_labels[0]}, which has no labels. Remove it."
            )
        return [name for name in candidates if name in listed] + target

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids, counting only the domains that are in use."""
        # However the domains were spelled, the same ones in the same roles are the same data.
        used = self.in_use(files)
        identity = super().identity({name: files[name] for name in used if name in files})
        return identity | {"target": None, "sources": used}


def find_domain(key: str, written: str, names: list[str]) -> str:
    """Return the domain that the user means: by its name, or by a word that only its name has.

    Letter case is ignored. `key` is the setting that an error message names.
    """
    matches = named(written, names) or [
        name for name in names if written.casefold() in re.split(r"[\W_]+", name.casefold())
    ]
    if len(matches) != 1:
        raise SettingError(
            key, f"names {written}, which is not a domain. {suggest(written, names)}"
        )
    return matches[0]
