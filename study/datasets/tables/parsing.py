"""Reads tables, gives each column its role, and divides the rows into domains and splits."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError, suggest
from study.core.words import counted, listed
from study.datasets.domain import Domain, ReadFiles
from study.datasets.readers.cells import Column, parse
from study.datasets.readers.file_names import NO_SPLIT, DomainFile
from study.datasets.readers.sheets import USUAL_LABELS, Sheet, column_name
from study.datasets.readers.splits import split_named, splits_to_read
from study.datasets.readers.table_files import Layout, from_frame, read_sheets
from study.datasets.tables.columns import ColumnCategories, Columns, one_hot
from study.datasets.tables.leaks import leak_cautions
from study.datasets.tables.options import TableOptions

_MAX_SPLITS = 20
_ONE_DOMAIN = "all"
_INDEX = re.compile(r"index|level_\d+|unnamed:_0(\.\d+)+|_index_level_\d+_")


def read_domains(files: Sequence[DomainFile], options: TableOptions) -> ReadFiles:
    """Read the tables, encode their columns, and divide the rows by domain."""
    tables = _read({file.name: file.path for file in files}, options)
    widest = max(tables, key=lambda sheet: len(sheet.cells))
    names = list(widest.cells)
    labels = _label_columns(widest, options)
    latents = [_find_column("latents", name, names) for name in options.latents]
    domain = _domain_column(files, tables, names, options)
    ignored = {*labels, *latents, domain}
    ignored |= {_find_column("ignore", name, names) for name in options.ignore}
    words = dict.fromkeys(labels, "-") | ({domain: "na"} if domain else {})
    columns = Columns.joined(
        tables, [parse(s, options.missing, options.decimal, words) for s in tables]
    )

    sizes = [len(sheet.lines) for sheet in tables]
    splits = np.repeat([file.split or "" for file in files], sizes)
    if domain:
        written = np.concatenate([np.asarray(sheet.cells[domain], object) for sheet in tables])
        domains = columns.domains(domain, written.tolist())
        if len(files) > 1:
            splits = np.repeat([split_named(file.domain) or "" for file in files], sizes)
    else:
        domains = np.repeat([file.domain or _ONE_DOMAIN for file in files], sizes)
    kept = {_find_column("keep", name, names) for name in options.keep}
    categorical = {_find_column("categorical", name, names) for name in options.categorical}
    split = _split_column(columns, [name for name in names if name not in (*labels, domain)], kept)
    has_splits = split and len(set(columns.cells[split].categories())) <= _MAX_SPLITS
    if split and has_splits and options.splits != "none":
        splits = _splits_in(columns.cells[split], splits)
    groups = np.char.add(np.char.add(domains, "/"), splits)
    read = _rows_to_read(domains, splits, options)
    columns, domains, splits = columns.only(read), domains[read], splits[read]

    candidates = [name for name in names if name not in ignored]
    unused = _not_data(columns, set(candidates) - kept - categorical, labels, groups[read])
    features = [name for name in candidates if name not in unused and name != split]
    _check_features(features, widest, tables)
    categorical = categorical.union(*(sheet.categorical for sheet in tables))
    categories = {name: columns.categories(name, name in categorical) for name in features}
    values, y = columns.values(categories), _labels(columns, labels, options)
    z = columns.numbers("latents", latents, allow_missing=False) if latents else None

    result, compact = ReadFiles(), {}
    for name in sorted(np.unique(domains).tolist(), key=str.casefold):
        mask = domains == name
        compact[name] = Domain(values[mask], y[mask])
        own = np.where(splits[mask] == "", NO_SPLIT, splits[mask]) if any(splits[mask]) else None
        x, rows = one_hot(compact[name].x, categories), columns.places[mask].tolist()
        true = None if z is None else z[mask]
        result[name] = Domain(x, y[mask], rows, columns=categories, splits=own, z=true)
    result.cautions += _cautions(result, tables, unused, domain, options)
    if split in candidates and not all(map(split_named, set(splits) - {""} or [""])):
        result.cautions.append(
            f"data: the column {split} is not used as a feature. If it is one, rename it. List it "
            "under ignore to end this warning."
        )
    result.cautions += leak_cautions(compact, features, "List it under ignore, unless it is data.")
    return result


def read_new_rows(path: Path, categories: ColumnCategories, options: TableOptions) -> Domain:
    """Read a table that has the columns of a trained model."""
    return _new_rows(_read({path.name: path}, options, categories)[0], categories, options)


def encode_frame(frame: Any, categories: ColumnCategories, options: TableOptions) -> Array:
    """Encode a data frame that has the columns of a trained model."""
    return _new_rows(from_frame("data", frame.reset_index(drop=True)), categories, options).x


def _new_rows(sheet: Sheet, categories: ColumnCategories, options: TableOptions) -> Domain:
    if lacking := [name for name in categories if name not in sheet.cells]:
        raise SettingError("path", f"lacks the column {lacking[0]}, which the model needs.")
    columns = Columns.joined([sheet], [parse(sheet, options.missing, options.decimal)])
    x = one_hot(columns.values(categories), categories)
    return Domain(x, np.full(len(x), ""), columns.places.tolist())


def _read(
    paths: Mapping[str, Path], options: TableOptions, named: Iterable[str] = ()
) -> list[Sheet]:
    domain = None if options.domain == "none" else options.domain
    written = (*_written_labels(options), *options.latents, domain, *named)
    layout = Layout(
        {column_name(name) for name in written if name and not name.isdecimal()},
        options.format,
        options.header,
        options.delimiter,
        options.decimal,
        options.encoding,
        options.sheet,
    )
    return read_sheets(paths, layout)


def _find_column(key: str, written: str, names: list[str]) -> str:
    if column_name(written) in names:
        return column_name(written)
    if written.isdecimal() and 1 <= int(written) <= len(names):
        return names[int(written) - 1]
    raise SettingError(
        key, f"names {written}, which is not a column. {suggest(written, names[:50])}"
    )


def _written_labels(options: TableOptions) -> tuple[str, ...]:
    return (options.label,) if isinstance(options.label, str) else options.label or ()


def _label_columns(sheet: Sheet, options: TableOptions) -> list[str]:
    """Return the label columns. Under `task: none` they are only kept out of the features."""
    names = list(sheet.cells)
    if written := [_find_column("label", name, names) for name in _written_labels(options)]:
        if len(set(written)) < len(written):
            raise SettingError("label", "names a column twice. Keep one.")
        return written
    usual = [name for name in names if name in USUAL_LABELS]
    if options.task == "none":
        return usual
    if len(usual) > 1 or not (usual or sheet.label_is_last):
        raise SettingError("label", f"is needed. Name one of: {', '.join(names[:50])}.")
    return usual or names[-1:]


def _labels(columns: Columns, names: list[str], options: TableOptions) -> Array:
    if options.task == "none":
        return np.full(len(columns.places), "")
    if options.task == "regression":
        if options.positive_above is not None:
            raise SettingError("positive_above", "makes classes. Remove it, or task: regression.")
        return columns.numbers("label", names, allow_missing=True)
    if len(names) > 1:
        return columns.binary_tasks(names, options.positive_above)
    return columns.labels(names[0], options.positive_above)


def _domain_column(
    files: Sequence[DomainFile], tables: list[Sheet], names: list[str], options: TableOptions
) -> str | None:
    """Return the column of domains, in a single file or in files such as train.csv and test.csv."""
    are_splits = options.splits != "none" and all(split_named(file.domain) for file in files)
    if len(files) > 1 and not (are_splits and (options.domain or "domain" in names)):
        if options.domain:
            raise SettingError("domain", "is for one file. In a folder each file is a domain.")
        return None
    if options.domain == "none" and "none" not in names:
        return None
    if not options.domain and "domain" not in names:
        hint = f"{suggest('domain', names[:50])} For data from one domain, set domain: none."
        raise SettingError("domain", f"names domain, which is not a column. {hint}")
    column = _find_column("domain", options.domain or "domain", names)
    if lacking := [sheet.name for sheet in tables if column not in sheet.cells]:
        raise SettingError("path", f"has {lacking[0]} without the column {column}. Add it.")
    return column


def _split_column(columns: Columns, names: list[str], kept: Collection[str]) -> str | None:
    """Return the column named `split`, or else one that holds only words such as train and test."""
    if "split" in names:
        if "split" in kept:
            raise SettingError("keep", "names split, which is never a feature. Rename the column.")
        return "split"
    for name in names:
        if name not in kept and (words := columns.cells[name].words) is not None:
            splits = {split_named(word) for word in set(words)}
            if {"train"} < splits and None not in splits:
                return name
    return None


def _splits_in(column: Column, of_files: Array) -> Array:
    """Return each row's split. Where its cell is empty, that is the split of its file."""
    cells, positions = np.unique(column.categories().astype(str), return_inverse=True)
    splits = np.array([split_named(cell) or cell for cell in cells.tolist()])[positions]
    return np.where(splits == "", of_files, splits)


def _rows_to_read(domains: Array, splits: Array, options: TableOptions) -> Array:
    """Return a mask of the rows in the wanted splits. A domain without splits is read whole."""
    read = np.ones(len(domains), bool)
    for name in np.unique(domains[splits != ""]).tolist():
        own = np.where(splits == "", NO_SPLIT, splits)[mask := domains == name]
        read[mask] = np.isin(own, splits_to_read(name, np.unique(own).tolist(), options.splits))
    return read


def _not_data(
    columns: Columns, names: Collection[str], labels: Sequence[str], groups: Array
) -> dict[str, str]:
    """Return the columns that are surely not features, each with what it is. No label is read.

    Args:
        groups: The domain and split of each row, within which an index does not repeat.
    """
    stems = ["label", "class", "target"] if set(labels) & set(USUAL_LABELS) else []
    stems += [re.sub(r"_?(name|id|idx|index)$", "", label) or label for label in labels]
    copy = re.compile(rf"({'|'.join(map(re.escape, stems))})_?(names?|text|str|id|idx|index)")
    found = {}
    for name in sorted(names):
        if labels and copy.fullmatch(name):
            found[name] = "names the label again"
        elif _INDEX.fullmatch(name):
            numbers = columns.cells[name].numbers
            is_given = ~np.isnan(numbers)
            pairs = set(zip(groups[is_given].tolist(), numbers[is_given].tolist(), strict=True))
            if 0 < is_given.sum() == len(pairs) and all(n.is_integer() for _, n in pairs):
                found[name] = "holds row numbers"
    return found


def _check_features(features: list[str], widest: Sheet, tables: list[Sheet]) -> None:
    if not features:
        raise SettingError("path", "has no column beside the label and the domain. Add one.")
    for sheet in tables:
        if lacking := [name for name in features if name not in sheet.cells]:
            raise SettingError(
                "path",
                f"has {widest.name} with the column {lacking[0]}, and {sheet.name} without. "
                "Give every file the same columns, or list it under ignore.",
            )


def _cautions(
    files: ReadFiles,
    tables: list[Sheet],
    unused: Mapping[str, str],
    domain: str | None,
    options: TableOptions,
) -> list[str]:
    """Say which columns were left out, and which domains may be something else."""
    cautions = [
        f"data: the column {name} {what}, and is left out. List it under ignore to end this "
        "warning, or under keep if it is a feature."
        for name, what in unused.items()
    ]
    if indexed := [sheet.name for sheet in tables if sheet.had_row_names]:
        cautions.append(
            f"data: the column without a name in {listed(indexed, 3)} is taken for row names, and "
            "is left out. Give it a name if it is a feature."
        )
    cautions += [
        f"data: {name} is read as a domain of {counted(len(files[name].y), 'row')}. If it means "
        "that their domain is unknown, remove them."
        for name in files
        if domain and name.casefold() == "na"
    ]
    if not domain and any("domain" in (rows.columns or ()) for rows in files.values()):
        cautions.append(
            "data: the column domain is used as a feature, since each file is a domain. List it "
            "under ignore, unless it is data."
        )
    return cautions
