"""The `features` kind of data: a folder with one file of feature vectors per domain."""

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
    """Precomputed features, in a folder with one `.mat`, `.npz` or libsvm file per domain.

    Domains are named after their files, and sorted by name without regard to letter case.

    Attributes:
        features_key: The name of the feature array in `.mat` and `.npz` files. By default a usual
            name is looked for, such as `fts`, `features` or `x`.
        labels_key: The name of the label array in `.mat` and `.npz` files. By default a usual name
            is looked for, such as `labels`, `gnd` or `y`.
    """

    features_key: Annotated[str | None, Mark.LOCATION] = None
    labels_key: Annotated[str | None, Mark.LOCATION] = None

    def read_new(self, path: Path, columns: Mapping[str, object] | None) -> Domain:
        """Read one feature file for a trained model to predict."""
        return read_one(path, self.features_key, [int(index) for index in columns or ()])

    def read(self) -> Files:
        """Read every domain, and check that all have the same features and type of label."""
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
