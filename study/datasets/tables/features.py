"""The `features` kind of data: a folder with files of feature vectors for each domain."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from study.core.errors import SettingError
from study.core.settings import Mark
from study.core.tasks import announce
from study.datasets.domain import Domain, ReadFiles
from study.datasets.readers.domain_files import FoundFiles
from study.datasets.readers.feature_files import (
    ArrayLayout,
    FeatureFile,
    read_arrays,
    read_libsvm,
    read_one,
)
from study.datasets.readers.file_names import NO_SPLIT, DomainFile
from study.datasets.readers.formats import FEATURE_ENDINGS, FeatureFormat, format_of
from study.datasets.readers.matrices import float32_rows
from study.datasets.tables.folder_kind import FolderKind
from study.datasets.tables.leaks import leak_cautions


class Features(FolderKind):
    """Precomputed features, in `.mat`, `.npz`, `.npy`, HDF5, safetensors or libsvm files.

    Domains are named after their files, and sorted by name without regard to letter case.

    Attributes:
        format: The files' format, if their endings do not tell it: `mat`, `npz`, `npy`, `hdf5`,
            `safetensors` or `libsvm`.
        features_key: The name of the feature array in a file of several arrays. By default a usual
            name is looked for, such as `fts`, `features` or `x`.
        labels_key: The name of the label array in such a file. By default a usual name is looked
            for, such as `labels`, `gnd` or `y`.
        label_column: The column of the feature array that holds the label: `first`, `last`, or its
            number, starting from 1.
        latents: The name of an array of true latents in each file. Only scoring reads it.
    """

    format: Annotated[FeatureFormat | None, Mark.LOCATION] = None
    features_key: Annotated[str | None, Mark.LOCATION] = None
    labels_key: Annotated[str | None, Mark.LOCATION] = None
    label_column: Annotated[int | Literal["first", "last"] | None, Mark.LOCATION] = None
    latents: Annotated[str | None, Mark.LOCATION] = None
    endings = FEATURE_ENDINGS

    def find(self, skipped: Collection[Path] = ()) -> FoundFiles:
        """Find each domain's files. A single file is one domain, if there is to be no target."""
        if self.path.is_file() and (self.target == "none" or self.task == "none"):
            return FoundFiles([DomainFile(self.path.name, self.path, "all")])
        return super().find(skipped)

    def read_new(self, path: Path, columns: Mapping[str, object] | None) -> Domain:
        """Read one feature file for a trained model to predict."""
        return read_one(path, self._layout(), [int(index) for index in columns or ()])

    def read_found(self, found: FoundFiles) -> ReadFiles:
        """Read every file, and check that all have the same features and type of label."""
        contents = read_libsvm(
            {
                file.name: file.path
                for file in found.files
                if (self.format or format_of(file.path, self.endings)) == "libsvm"
            },
            task=self.task,
        )
        for file in found.files:
            if file.name not in contents:
                before = sum(content.x.size for content in contents.values())
                layout = self._layout()
                contents[file.name] = read_arrays(file.name, file.path, file.labels, layout, before)
            announce("reading features", len(contents), len(found.files))
        if self._layout().latents and any(content.z is None for content in contents.values()):
            raise SettingError("latents", "names an array, and a libsvm file has none. Remove it.")
        _check_alike(contents, renames=bool(self.class_map), task=self.task)

        parts: dict[str, list[tuple[DomainFile, FeatureFile]]] = {}
        for file in found.files:
            parts.setdefault(file.domain, []).append((file, contents[file.name]))
        known = {name: np.concatenate([part.known for _, part in parts[name]]) for name in parts}
        # Only text can say that a row has no label, and all domains must have one type of label.
        as_text = any(mask.any() and not mask.all() for mask in known.values()) or any(
            content.y.dtype.kind == "U" and content.known.any() for content in contents.values()
        )
        names = sorted(parts, key=lambda name: not known[name].any())
        files = ReadFiles({name: _joined(parts[name], as_text) for name in names})
        columns = [str(i + 1) for i in range(files[names[0]].x.shape[1])]
        files.cautions += leak_cautions(
            files, columns, "Remove it from the files, unless it is data."
        )
        return files

    def _layout(self) -> ArrayLayout:
        keys = self.features_key, self.labels_key, self.label_column
        return ArrayLayout(self.format, *keys, self.task, self.latents)


def _check_alike(contents: Mapping[str, FeatureFile], renames: bool, task: str) -> None:
    first = next(
        (name for name, content in contents.items() if content.known.any() or task == "none"), None
    )
    if first is None:
        raise SettingError(
            "label_column",
            f"is needed if a column holds the labels, since {min(contents)} and the other files "
            "have features alone. Or add an array named labels, or a file NAME_labels.npy.",
        )
    for name, content in contents.items():
        if content.x.shape[1] != contents[first].x.shape[1]:
            raise SettingError(
                "path",
                f"holds {name} with {content.x.shape[1]} features and {first} with "
                f"{contents[first].x.shape[1]}. Every domain needs the same features.",
            )
    if len({content.z.shape[1] for content in contents.values() if content.z is not None}) > 1:
        raise SettingError("latents", "has another number of columns in some files. Make it equal.")
    if len({content.y.shape[1] for content in contents.values() if content.y.ndim == 2}) > 1:
        raise SettingError("path", "holds files with different numbers of labels a row.")
    # A file in which every label is -1 may be one without labels, whatever the others' type.
    by_type = {
        content.y.dtype.kind: name
        for name, content in contents.items()
        if content.known.any() and not (content.y == -1).all()
    }
    if "U" in by_type and len(by_type) > 1 and not renames:
        raise SettingError(
            "path",
            f"holds {by_type.pop('U')} and {min(by_type.values())}, one with text labels "
            "and one with numbers. Label every domain in the same way, in the files or with "
            "class_map.",
        )


def _joined(parts: list[tuple[DomainFile, FeatureFile]], as_text: bool) -> Domain:
    """Return the rows of one domain's files, one file after the other."""
    first, sizes = parts[0][1], [len(part.y) for _, part in parts]
    labels = [
        np.where(part.known, part.y.astype(str), "") if as_text or not part.known.any() else part.y
        for _, part in parts
    ]
    if width := max(part.y.shape[1] if part.y.ndim == 2 else 0 for _, part in parts):
        labels = [
            part.y if part.y.ndim == 2 else np.full((len(part.y), width), np.nan)
            for _, part in parts
        ]
    latents = [part.z for _, part in parts if part.z is not None]
    rows = [
        f"{file.name}:{i + 1}" for file, part in parts if len(parts) > 1 for i in range(len(part.y))
    ]
    splits = [file.split or NO_SPLIT for file, _ in parts]
    return Domain(
        float32_rows([part.x for _, part in parts], first.x.shape[1]),
        np.concatenate(labels),
        rows or (),
        columns=dict.fromkeys(map(str, first.feature_range)) or None,
        splits=np.repeat(splits, sizes) if set(splits) != {NO_SPLIT} else None,
        z=np.concatenate(latents) if latents else None,
    )
