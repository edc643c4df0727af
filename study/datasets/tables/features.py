"""A folder with one file of feature vectors per domain."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from study.core.errors import SettingError
from study.core.settings import Mark
from study.datasets.domain import Domain, Files
from study.datasets.observed import FileKind
from study.datasets.readers.domain_files import domain_files
from study.datasets.readers.feature_files import (
    LIBSVM,
    SUFFIXES,
    read_arrays,
    read_libsvm,
    read_one,
)


class Features(FileKind):
    """Domains are named after their files, and ordered by name without regard to letter case."""

    features_key: Annotated[str | None, Mark.LOCATION] = None
    labels_key: Annotated[str | None, Mark.LOCATION] = None

    def read_new(self, path: Path, columns: Mapping[str, object] | None) -> Domain:
        return read_one(path, self.features_key, [int(each) for each in columns or ()])

    def read(self) -> Files:
        paths = domain_files(self.path, SUFFIXES)
        domains = read_libsvm([path for path in paths if path.suffix.lower() in LIBSVM])
        for path in paths:
            if path not in domains:
                domains[path] = read_arrays(path, self.features_key, self.labels_key)
        paths.sort(key=lambda path: not domains[path].known.any())
        first = domains[paths[0]]
        for path, domain in domains.items():
            if domain.x.shape[1] != first.x.shape[1]:
                raise SettingError(
                    "path",
                    f"holds {path.name} with {domain.x.shape[1]} features and {paths[0].name} "
                    f"with {first.x.shape[1]}. Every domain needs the same features.",
                )
            if domain.known.any() and domain.y.dtype.kind != first.y.dtype.kind:
                raise SettingError(
                    "path",
                    f"holds {path.name} and {paths[0].name}, one with text labels and one with "
                    "numbers. Label every domain in the same way.",
                )
        return {path.stem: domains[path] for path in paths}
