"""The base class of `features` and `table`, which choose a folder's files in the same way."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import NonNegativeInt

from study.core.data import Dataset, Family
from study.core.errors import SettingError
from study.core.settings import Mark
from study.core.words import listed
from study.datasets.domain import Files, LeftOut, ReadFiles
from study.datasets.file_kind import FileKind
from study.datasets.readers import formats
from study.datasets.readers.domain_files import FoundFiles, Patterns, find_files
from study.datasets.readers.file_names import pair_of_domains, stem
from study.datasets.readers.splits import split_named

_MAIN_FORMATS = ("csv", "parquet", "mat", "npz", "libsvm")
_FEW_FEATURES = 64


class FolderKind(FileKind):
    """Rows of features, in a folder that has one or more files for each domain.

    Attributes:
        files: The files to read, within `path`. Give a pattern such as `amazon_*.csv`, whose `*`
            is the domain's name, or map each domain to a file, a pattern or a list of them. By
            default every file with a known ending is read.
        n_s: How many of the true `latents` change with the domain. They must be the last ones.
    """

    files: Annotated[Patterns, Mark.LOCATION] = None
    format: Annotated[str | None, Mark.LOCATION] = None
    n_s: NonNegativeInt = 0
    endings: ClassVar[Mapping[str, str]]

    @abstractmethod
    def read_found(self, found: FoundFiles) -> ReadFiles:
        """Read the files that were found, and join those of each domain."""

    def find(self, skipped: Collection[Path] = ()) -> FoundFiles:
        """Find each domain's files, as if those in `skipped` were absent."""
        return find_files(self.path, self.endings, self.files, self.format, self.splits, skipped)

    def read(self) -> ReadFiles:
        """Read every domain, and report the files that were not used."""
        extras = self._extras()
        try:
            files = self._read_all_but([])
        except SettingError as error:
            if not extras:
                raise
            files, names = self._read_all_but(extras), [path.name for path in extras]
            files.left_out.append(LeftOut("", "unlike the others", names))
            files.cautions.append(
                f"data: left out {listed(names)}, so a domain may be lost. The reason: {error} "
                "To end this warning, name the files to read under files."
            )
            return files
        files.cautions += [
            f"data: {path.name} is read as a domain without labels. To end this warning, or if "
            "it is something else, name the files to read under files."
            for path in extras
            if stem(path.name) in self.unlabelled(files)
        ]
        return files

    def build(self, files: Files, seed: int) -> Dataset:
        """Return one run's data set. A small identifiability problem gets its own defaults."""
        data = super().build(files, seed)
        if self.n_s:
            count = data.latents.z.shape[1] if data.latents else 0
            if not data.latents or self.n_s > count:
                raise SettingError("n_s", f"is {self.n_s}, but latents gives {count} true latents.")
            data = replace(data, latents=replace(data.latents, n_s=self.n_s))
        return replace(data, family=_family(data))

    def cautions(self, files: Files) -> list[str]:
        """Also warn of what the names of files and splits suggest."""
        cautions = super().cautions(files) + _network_cautions(self.in_use(files), self.files)
        if self.splits != "none" and self.path.is_dir() and all(map(split_named, files)):
            cautions.append(
                f"data: {listed(list(files))} are read as domains, though they are named like "
                "splits. If that is meant, set splits: none."
            )
        return cautions + [
            f"data: every row in the split {split} of {name} has the label -1, which is read as a "
            "class. If it means no label, set class_map: {-1: null}."
            for name, domain in files.items()
            if domain.splits is not None and domain.y.ndim == 1
            for split in np.unique(domain.splits)
            if (domain.y[domain.splits == split].astype(str) == "-1").all()
        ]

    def _read_all_but(self, skipped: Collection[Path]) -> ReadFiles:
        files = self.read_found(found := self.find(skipped))
        if isinstance(self.splits, tuple):
            _check_splits_exist(self.splits, files)
        files.left_out += found.left_out
        files.cautions += found.cautions
        return files

    def _extras(self) -> list[Path]:
        """Return files such as `codebook.xlsx` or `mean.npy` that lie beside two or more domains.

        They are domains if they can be read as such. Otherwise they must not stop the study.
        """
        if self.files or self.format or not self.path.is_dir():
            return []
        paths = [path for path in self.path.iterdir() if not path.name.startswith((".", "~$"))]
        known = {path: kind for path in paths if (kind := formats.format_of(path, self.endings))}
        main = {p for p in known if known[p] in _MAIN_FORMATS and not formats.is_compressed(p)}
        return sorted(known.keys() - main) if len(main) > 1 else []


def _family(data: Dataset) -> Family:
    if data.has_target or data.task == "classes" or data.train.features > _FEW_FEATURES:
        return "features"
    return "domain_shift" if data.task == "none" else "multitask"


def _check_splits_exist(wanted: Collection[str], files: Files) -> None:
    """Raise an error if no row was read from one of the wanted splits."""
    read = {split for d in files.values() if d.splits is not None for split in np.unique(d.splits)}
    if not read:
        raise SettingError("splits", "is set, but the data has no splits. Remove it.")
    if absent := [name for name in wanted if (split_named(name) or name) not in read]:
        raise SettingError(
            "splits",
            f"names {absent[0]}, which is not a split. Correct it. Without this key, `study plan` "
            "shows all splits.",
        )


def _network_cautions(used: list[str], patterns: Patterns) -> list[str]:
    """Warn of files such as `amazon_amazon.csv`, whose network has seen the labels of amazon."""
    target = used[-1]
    tuned_on: dict[str, str] = {}
    for name in used:
        pattern = patterns.get(name) if isinstance(patterns, dict) else patterns
        file = pattern.replace("*", name) if isinstance(pattern, str) else name
        for first, second in pair_of_domains(Path(file).name.split(".")[0]):
            if first == second:
                tuned_on[name] = first
    if len(tuned_on) > 1:
        return [
            f"data: the files of {listed(list(tuned_on))} seem to come from different networks, "
            "whose features cannot be compared. Use the files of one source."
        ]
    if target in tuned_on:
        return [
            "data: the features seem to come from a network that was fine-tuned on "
            f"{tuned_on[target]}, so its score as a target is too high. List it under sources."
        ]
    return []
