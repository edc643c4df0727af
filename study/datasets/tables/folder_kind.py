"""The base class of `features` and `table`, which find and check their files in the same way."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import NonNegativeInt

from study.core.data import Dataset, Family, Task
from study.core.errors import SettingError
from study.core.settings import Mark
from study.core.words import listed
from study.datasets.audit.columns import check_columns
from study.datasets.domain import Files, ReadFiles
from study.datasets.file_kind import IndexedKind
from study.datasets.find.domain_files import FileFinder, Patterns, pairs_of_domains
from study.datasets.find.index import Index, Item
from study.datasets.find.splits import split_named
from study.datasets.readers import formats
from study.datasets.readers.roles import Roles

ONE_DOMAIN = "all"
"""The name of the domain of a single file that does not divide its rows."""
Names = Annotated[tuple[str, ...], Mark.LOCATION]
_FEW_FEATURES = 64


class FolderKind(IndexedKind):
    """Rows of features, in one file or in a folder that has one or more files for each domain.

    Attributes:
        files: The files to read, within `path`. Give a pattern such as `amazon_*.csv`, whose `*`
            is the domain's name, or map each domain to a file, a pattern or a list of them. By
            default every file with a known ending is read.
        ignore: Columns to leave out.
        keep: Columns to use as features, although they alone give the label, count the rows, or
            have a name such as `index`. `[all]` accepts every column that gives the label.
        n_s: How many of the true `latents` change with the domain. They must be the last ones.
    """

    files: Annotated[Patterns, Mark.LOCATION] = None
    format: Annotated[str | None, Mark.LOCATION] = None
    ignore: Names = ()
    keep: Names = ()
    n_s: NonNegativeInt = 0
    endings: ClassVar[Mapping[str, str]]

    @abstractmethod
    def read_found(self, index: Index) -> ReadFiles:
        """Read the files of the index, and join those of each domain."""

    @abstractmethod
    def feature_columns(self, files: Files) -> Mapping[str, list[str] | None]:
        """Return the name of each column that gives features, with its categories or None."""

    def find(self) -> Index:
        """Find each domain's files. A single file may divide its rows into domains itself."""
        if not self.path.is_file():
            finder = FileFinder(self.path, self.endings, self.format, self.splits, self._roles())
            return finder.find(self.files)
        if self.files:
            raise SettingError("files", "is for a folder, and path is one file. Remove it.")
        return Index(self.path.parent, [Item(str(self.path), ONE_DOMAIN, name=self.path.name)])

    def read(self) -> ReadFiles:
        """Read every domain, and report the files that were not used."""
        index = self.find()
        endings = [formats.ending(Path(item.path)) for item in index.items]
        usual = max(set(endings), key=endings.count)
        unlike = [
            index.name(i) for i, end in zip(index.items, endings, strict=True) if end != usual
        ]
        unlike = [] if self.files else unlike
        try:
            files = self.read_found(index)
        except SettingError as error:
            if not (suspects := [name for name in unlike if Path(name).name in error.problem]):
                raise
            remedy = f"If {suspects[0]} is not a domain, name the files to read under files."
            raise SettingError(error.key, f"{error.problem} {remedy}") from error
        files.left_out += index.left_out
        files.cautions += index.cautions + [
            f"data: {index.name(item)} is read as a domain without labels. To end this warning, or "
            "if it is something else, name the files to read under files."
            for item in index.items
            if index.name(item) in unlike and item.domain in self.unlabelled(files)
        ]
        return files

    def load(self) -> Files:
        """Also stop at a column that gives the label away."""
        files = super().load()
        assert isinstance(files, ReadFiles)
        files.cautions += check_columns(files, self.feature_columns(files), files.kept or self.keep)
        if self.splits != "none" and self.path.is_dir() and all(map(split_named, files)):
            files.cautions.append(
                f"data: {listed(list(files))} are read as domains, though they are named like "
                "splits. If that is meant, set splits: none."
            )
        return files

    def build(self, files: Files, seed: int) -> Dataset:
        """Return one run's data set, with the number of true latents that change."""
        data = super().build(files, seed)
        return replace(data, latents=data.latents and replace(data.latents, n_s=self.n_s))

    def cautions(self, files: Files) -> list[str]:
        """Also warn of what the names of the files suggest."""
        z = next(iter(files.values())).z
        if self.n_s > (count := 0 if z is None else z.shape[1]):
            raise SettingError("n_s", f"is {self.n_s}, but latents gives {count} true latents.")
        return super().cautions(files) + _network_cautions(files, self.in_use(files), self.files)

    def _family(self, task: Task, has_target: bool, features: int) -> Family:
        """A small identifiability problem gets its own defaults."""
        if has_target or task == "classes" or features > _FEW_FEATURES:
            return "features"
        return "domain_shift" if task == "none" else "multitask"

    def _roles(self) -> Roles:
        return {}


def _network_cautions(files: Files, used: list[str], patterns: Patterns) -> list[str]:
    """Warn of files such as `amazon_amazon.csv`, whose network has seen the labels of amazon."""

    def network(name: str) -> str:
        pattern = patterns.get(name) if isinstance(patterns, dict) else patterns
        file = pattern.replace("*", name) if isinstance(pattern, str) else name
        pairs = pairs_of_domains(file.rpartition("/")[2].split(".")[0])
        return next((first for first, second in pairs if first == second), "")

    networks = {name: files[name].once("network", name, partial(network, name)) for name in used}
    tuned_on = {name: own for name, own in networks.items() if own}
    if len(tuned_on) > 1:
        return [
            f"data: the files of {listed(list(tuned_on))} seem to come from different networks, "
            "whose features cannot be compared. Use the files of one source."
        ]
    if used[-1] in tuned_on:
        return [
            "data: the features seem to come from a network that was fine-tuned on "
            f"{tuned_on[used[-1]]}, so its score as a target is too high. List it under sources."
        ]
    return []
