"""The `features` kind of data: files of feature vectors for each domain."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np

from study.core.errors import SettingError
from study.core.settings import Mark
from study.core.tasks import announce
from study.core.words import listed
from study.datasets.audit.columns import ALL
from study.datasets.domain import Domain, Files, ReadFiles, check_size
from study.datasets.find.index import Index, Item
from study.datasets.find.splits import NO_SPLIT, domains_and_splits, split_order
from study.datasets.names import LetterCase, one_spelling
from study.datasets.readers import feature_files
from study.datasets.readers.archives import reporting_damage
from study.datasets.readers.array_files import Arrays, open_arrays, read_libsvm
from study.datasets.readers.feature_files import REMEDY, ROW_SHAPE, ROWS_LAST, ArrayLayout
from study.datasets.readers.formats import FEATURE_ENDINGS, FeatureFormat
from study.datasets.readers.matrices import float32_rows
from study.datasets.readers.roles import FEATURES, LABELS, Roles
from study.datasets.tables.folder_kind import ONE_DOMAIN, FolderKind


class _Part(NamedTuple):
    """The rows that one file has of one domain, with its arrays' names and a row's shape."""

    item: Item
    rows: Domain
    arrays: Sequence[str]
    row_shape: tuple[int, ...]
    rows_last: bool


class Features(FolderKind):
    """Precomputed features, in `.mat`, `.npz`, `.npy`, HDF5, safetensors or libsvm files.

    Domains are named after their files, and sorted by name without regard to letter case. A row of
    several dimensions, such as (channels, time), is flattened. Columns are counted from 1.

    Attributes:
        format: The files' format, if their endings do not tell it: `mat`, `npz`, `npy`, `hdf5`,
            `safetensors` or `libsvm`.
        features_key: The name of the feature array in a file of several arrays. By default a usual
            name is looked for, such as `fts`, `features` or `x`.
        labels_key: The name of the label array in such a file. By default a usual name is looked
            for, such as `labels`, `gnd` or `y`.
        label_column: The column of the feature array that holds the label: `first`, `last`, or its
            number.
        domain: The array that holds each row's domain, when `path` is a single file. The default
            is the one named `domain`.
        latents: The name of an array of true latents in each file. Only scoring reads it.
    """

    format: Annotated[FeatureFormat | None, Mark.LOCATION] = None
    features_key: Annotated[str | None, Mark.LOCATION] = None
    labels_key: Annotated[str | None, Mark.LOCATION] = None
    label_column: Annotated[int | Literal["first", "last"] | None, Mark.LOCATION] = None
    domain: Annotated[str | None, Mark.LOCATION] = None
    latents: Annotated[str | None, Mark.LOCATION] = None
    endings = FEATURE_ENDINGS

    def read_new(self, path: Path, columns: Mapping[str, list[str] | None] | None) -> Domain:
        """Read one feature file for a trained model to predict."""
        return feature_files.read_one(path, self._layout(), columns or {})

    def read_found(self, index: Index) -> ReadFiles:
        """Read every file, and check that all have the same features and type of label."""
        layout, files = self._layout(), ReadFiles()
        libsvm = [item for item in index.items if layout.format_of(Path(item.path)) == "libsvm"]
        loaded, numbered = read_libsvm([Path(i.path) for i in libsvm]) if libsvm else ([], None)
        sparse = dict(zip(libsvm, loaded, strict=True))
        parts = list(self._parts(index, sparse, rows_last=False))
        if any(part.rows_last for part in parts):
            parts = list(self._parts(index, sparse, rows_last=True))
            files.notes.append("The arrays have a column for each label, so each column is a row.")
        files.cautions += _check_alike(parts, layout, renames=bool(self.class_map))
        width = parts[0].rows.x.shape[1]
        if not numbered and layout.taken:
            numbered = (1, width)
        columns: dict[str, list[str] | None] = dict.fromkeys(map(str, numbered or ()))
        if len(row_shape := parts[0].row_shape) > 1 or any(part.rows_last for part in parts):
            columns[ROW_SHAPE] = list(map(str, row_shape))
            columns |= {ROWS_LAST: None} if any(part.rows_last for part in parts) else {}
        # Only text can say that a row has no label, and all domains must have one type of label.
        texts = {p.item.name: p.rows.counts for p in parts if p.rows.y.dtype.kind == "U"}
        spellings = one_spelling(texts, self.letter_case, "the labels")
        rows = _with_groups_alike({part.item: part.rows for part in parts}, self.letter_case)
        own = Index(index.root, sorted(rows, key=lambda item: split_order(item.split)))
        own.keep_splits(self.splits)  # A single file may have splits too.
        by_domain = own.by_domain()
        has_labels = {name: {rows[i].labelled > 0 for i in by_domain[name]} for name in by_domain}
        as_text = bool(spellings) or any(len(flags) > 1 for flags in has_labels.values())
        for name in sorted(by_domain, key=lambda name: True not in has_labels[name]):
            domain = _joined({i: rows[i] for i in by_domain[name]}, spellings if as_text else None)
            files[name] = replace(domain, columns=columns or None)
        classes = set().union(*(rows[p.item].classes for p in parts))
        if libsvm and classes == {"-1", "0", "1"}:
            marked = (name for name, domain in files.items() if len(domain.classes) != 2)
            files.no_label = dict.fromkeys(marked, "0")
        return files

    def _row_shape(self, domain: Domain) -> tuple[int, ...]:
        return tuple(map(int, (domain.columns or {}).get(ROW_SHAPE) or ()))

    def feature_columns(self, files: Files) -> Mapping[str, list[str] | None]:
        """Return the number that each feature has in the files."""
        layout, features = self._layout(), next(iter(files.values())).x.shape[1]
        width = features + layout.taken
        taken = layout.taken_columns("each file", width)
        columns = {str(i + 1): None for i in range(width) if i not in taken}
        if unknown := sorted(set(self.keep) - {*columns, ALL}):
            raise SettingError("keep", f"has {unknown[0]}. Give the number of a feature's column.")
        return columns

    def _roles(self) -> Roles:
        return self._layout().roles

    def _layout(self) -> ArrayLayout:
        if len(self.group_columns) > 1:
            raise SettingError("group", "may name one array or column, beside the word domain.")
        values = {key.name: getattr(self, key.name) for key in fields(ArrayLayout)}
        values["group"] = next(iter(self.group_columns), None)
        return ArrayLayout(**values)

    def _parts(
        self, index: Index, sparse: Mapping[Item, Arrays], rows_last: bool
    ) -> Iterator[_Part]:
        """Read the files. `rows_last` holds for those whose own labels do not show how they lie."""
        layout, values = self._layout(), 0
        if self.domain and len(index.items) > 1:
            raise SettingError("domain", "is for one file. In a folder each file is a domain.")
        for done, item in enumerate(index.items, 1):
            with reporting_damage(Path(item.path), REMEDY), ExitStack() as opened:
                names, domains = self._arrays(index.name(item), item, sparse, opened)
                apart = domains_and_splits(list(domains), self.splits) if len(domains) > 1 else {}
                for domain, arrays in domains.items():
                    name = index.name(item) + (f" ({domain})" if len(domains) > 1 else "")
                    check_size("path", values := values + arrays[FEATURES].size)
                    is_last = self.label_column is None and feature_files.has_rows_last(
                        arrays, rows_last
                    )
                    rows = feature_files.read_rows(name, arrays, layout, is_last)
                    shape = arrays[FEATURES].shape[:-1] if is_last else arrays[FEATURES].shape[1:]
                    for own, part in self._divided(name, domain, arrays, rows).items():
                        own, split = apart.get(own, (own, item.split))
                        own_item = replace(item, domain=own, split=split, name=name)
                        yield _Part(own_item, part, names, shape, is_last)
            announce("reading features", done, len(index.items))

    def _arrays(
        self, name: str, item: Item, sparse: Mapping[Item, Arrays], opened: ExitStack
    ) -> tuple[list[str], dict[str, Arrays]]:
        """Return the names of a file's arrays, and each of its domains' arrays by their role."""
        layout, path = self._layout(), Path(item.path)
        if item in sparse:
            return [], {item.domain: sparse[item]}
        if (file_format := layout.format_of(path)) == "npy":
            arrays = {}
            for role, own in ((FEATURES, item.path), *item.beside):
                with reporting_damage(Path(own), REMEDY):
                    (arrays[role],) = opened.enter_context(open_arrays(Path(own), "npy")).values()
            return [], {item.domain: arrays}
        arrays = opened.enter_context(open_arrays(path, file_format))
        if self.path.is_file() and len(domains := feature_files.by_domain(arrays, layout)) > 1:
            return list(arrays), domains
        return list(arrays), {item.domain: feature_files.by_role(name, arrays, layout)}

    def _divided(self, name: str, domain: str, arrays: Arrays, rows: Domain) -> dict[str, Domain]:
        """Divide the rows of a single file by its array of domains."""
        if domain != ONE_DOMAIN or not self.path.is_file() or self.domain == "none":
            return {domain: rows}
        if (domains := feature_files.names_in(name, arrays, "domain", len(rows.y))) is not None:
            return {own: rows.only(domains == own) for own in np.unique(domains).tolist()}
        if self.target != "none" and self.task != "none":
            raise SettingError(
                "path",
                f"is {name}, which holds one domain. Give a folder with a file for each, name its "
                "arrays as in X_src and X_tar, name the array of each row's domain under domain, "
                "or set target: none.",
            )
        return {domain: rows}


def _check_alike(parts: Sequence[_Part], layout: ArrayLayout, renames: bool) -> list[str]:
    """Raise an error unless the files fit together, and warn of arrays that may be labels."""
    labelled = [part for part in parts if part.rows.labelled or layout.task == "none"]
    if not labelled and len(parts[0].arrays) > 1:
        arrays = f"{parts[0].item.name}: {', '.join(parts[0].arrays)}"
        raise SettingError("labels_key", f"must name one of the arrays in {arrays}.")
    if not labelled:
        raise SettingError(
            "label_column",
            f"is needed if a column holds the labels, since {parts[0].item.name} and the other "
            "files have features alone. Or add an array named labels, or a file NAME_labels.npy.",
        )
    first = labelled[0]
    for part in parts:
        shapes = [[size for size in own.row_shape if size > 1] or [1] for own in (part, first)]
        is_other = min(map(len, shapes)) > 1 and shapes[0] != shapes[1]
        if is_other or part.rows.x.shape[1] != first.rows.x.shape[1]:
            sizes = [" × ".join(map(str, shape)) for shape in shapes]
            raise SettingError(
                "path",
                f"holds {part.item.name} with {sizes[0]} features and {first.item.name} with "
                f"{sizes[1]}. Every domain needs the same features.",
            )
    if len({part.rows.z.shape[1] for part in parts if part.rows.z is not None}) > 1:
        raise SettingError("latents", "has another number of columns in some files. Make it equal.")
    if len({part.rows.y.shape[1] for part in parts if part.rows.y.ndim == 2}) > 1:
        raise SettingError("path", "holds files with different numbers of labels a row.")
    # A file in which every label is -1 may be one without labels, whatever the others' type.
    by_type = {
        all(label.removeprefix("-").isdecimal() for label in part.rows.classes): part.item.name
        for part in labelled
        if part.rows.classes - {"-1"}
    }
    if len(by_type) > 1 and not renames and any(p.rows.y.dtype.kind == "i" for p in labelled):
        raise SettingError(
            "path",
            f"holds {by_type[False]} and {by_type[True]}, one with text labels and one with "
            "numbers. Label every domain in the same way, in the files or with class_map.",
        )
    used = {*layout.keys.values()} - {layout.keys.get(FEATURES), layout.keys.get(LABELS)}
    return [
        f"data: {part.item.name} is read without labels. If one of its arrays "
        f"({listed(part.arrays)}) holds them, name it as in the other files."
        for part in parts
        if not part.rows.labelled and layout.task != "none" and len(set(part.arrays) - used) > 1
    ]


def _with_groups_alike(parts: Mapping[Item, Domain], letter_case: LetterCase) -> dict[Item, Domain]:
    """Give each group one spelling in all files."""
    groups = {item: rows.groups.tolist() for item, rows in parts.items() if rows.groups is not None}
    names = one_spelling({i.name: own for i, own in groups.items()}, letter_case, "the groups")
    return dict(parts) | {
        item: replace(parts[item], groups=np.array([names[group] for group in own]))
        for item, own in groups.items()
    }


def _joined(parts: Mapping[Item, Domain], spellings: Mapping[str, str] | None) -> Domain:
    """Return the rows of one domain's files. With `spellings`, its labels are text."""
    own = list(parts.values())
    labels = [part.y for part in own]
    if width := max(y.shape[1] if y.ndim == 2 else 0 for y in labels):
        labels = [y if y.ndim == 2 else np.full((len(y), width), np.nan) for y in labels]
    elif spellings is not None:
        labels = [np.array([spellings.get(str(v), str(v)) for v in y.tolist()]) for y in labels]
    names = [f"{item.name}:{i + 1}" for item in parts if own[1:] for i in range(len(parts[item].y))]
    splits = np.repeat([item.split for item in parts], [len(y) for y in labels])
    others = {
        key: np.concatenate([getattr(part, key) for part in own])
        for key in ("z", "groups")
        if all(getattr(part, key) is not None for part in own)
    }
    return Domain(
        float32_rows([part.x for part in own], own[0].x.shape[1]),
        np.concatenate(labels),
        names or own[0].rows,
        splits=splits if (splits != NO_SPLIT).any() else None,
        z=others.get("z"),
        groups=others.get("groups"),
    )
