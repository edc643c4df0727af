"""A folder with one file of feature vectors per domain."""

from pathlib import Path
from typing import Annotated

from study.core.errors import SettingError
from study.core.settings import Mark
from study.datasets.base import EACH, Domain, Files
from study.datasets.feature_files import LIBSVM, SUFFIXES, read_arrays, read_libsvm
from study.datasets.observed import ObservedKind


class Features(ObservedKind):
    """Domains are named after their files, and ordered by name without regard to letter case."""

    path: Annotated[Path, Mark.LOCATION]
    features_key: Annotated[str | None, Mark.LOCATION] = None
    labels_key: Annotated[str | None, Mark.LOCATION] = None
    target: str | None = EACH

    def names(self, files: Files) -> list[str]:
        return list(files)

    def domain(self, files: Files, name: str, seed: int) -> Domain:
        return files[name]

    def read(self) -> Files:
        paths = self._paths()
        domains = read_libsvm([path for path in paths if path.suffix.lower() in LIBSVM])
        for path in paths:
            if path not in domains:
                domains[path] = read_arrays(path, self.features_key, self.labels_key)
        first = domains[paths[0]]
        for path, domain in domains.items():
            if domain.x.shape[1] != first.x.shape[1]:
                raise SettingError(
                    "path",
                    f"holds {path.name} with {domain.x.shape[1]} features and {paths[0].name} "
                    f"with {first.x.shape[1]}. Every domain needs the same features.",
                )
            if domain.y.dtype.kind != first.y.dtype.kind:
                raise SettingError(
                    "path",
                    f"holds {path.name} and {paths[0].name}, one with text labels and one with "
                    "numbers. Label every domain in the same way.",
                )
        return {path.stem: domains[path] for path in paths}

    def _paths(self) -> list[Path]:
        if not self.path.is_dir():
            raise SettingError(
                "path", f"is {self.path}, which is no folder. Give the folder of domain files."
            )
        found: dict[str, Path] = {}
        for path in sorted(self.path.iterdir(), key=lambda path: (path.stem.casefold(), path.name)):
            if path.suffix.lower() not in SUFFIXES or path.name.startswith("."):
                continue
            if found.setdefault(path.stem, path) != path:
                raise SettingError(
                    "path", f"holds both {found[path.stem].name} and {path.name}. Keep one."
                )
        if len(found) < 2:
            raise SettingError(
                "path",
                f"is {self.path}, which has {len(found)} files ending in {', '.join(SUFFIXES)}. "
                "It needs one for each of two or more domains.",
            )
        return list(found.values())
