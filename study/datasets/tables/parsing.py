"""Gives each column of some tables its role, and divides their rows into domains and splits."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError, suggest
from study.core.words import counted, listed
from study.datasets.audit.columns import ALL
from study.datasets.domain import Domain, ReadFiles
from study.datasets.find.index import Index
from study.datasets.find.splits import NO_SPLIT, split_name, split_named, splits_to_read
from study.datasets.readers.columns import Columns
from study.datasets.readers.sheets import USUAL_LABELS, Sheet
from study.datasets.readers.table_files import from_frame, read_sheets
from study.datasets.tables.encoding import Categories, encode_new, encode_training
from study.datasets.tables.options import TableOptions

_MAX_SPLITS, _MAX_DOMAINS = 20, 1000
_INDEX = re.compile(r"index|level_\d+|unnamed:_0(\.\d+)*|_index_level_\d+_")
_GROUP = re.compile(r"patient|subject|participant|person|speaker|user|animal|donor|(^|_)id$")


def read_domains(index: Index, options: TableOptions) -> ReadFiles:
    """Read the tables, encode their columns, and divide the rows by domain."""
    layout = options.layout
    tables = read_sheets({index.name(item): Path(item.path) for item in index.items}, layout)
    columns = Columns(tables, layout, options.letter_case)
    labels, domain = _label_columns(columns, options), _domain_column(columns, index, options)
    latents, groups, ignored, kept, categorical = (
        [columns.find(key, name) for name in written if (key, name) != ("keep", ALL)]
        for key, written in (
            ("latents", options.latents),
            ("group", options.group_columns),
            ("ignore", options.ignore),
            ("keep", options.keep),
            ("categorical", options.categorical),
        )
    )
    columns.not_missing = dict.fromkeys(labels, "-") | {domain: "na"}
    split = _split_column(columns, {*labels, domain}, kept)
    roles = {*labels, *latents, *groups, *ignored, domain}
    candidates = [name for name in columns.header if name not in roles]
    declared = {name for sheet in tables for name in sheet.categorical}.union(categorical)
    used = (*candidates, *labels, *latents)
    columns.take_decimal_marks_from([n for n in used if n not in declared and n != split])
    domains, splits = _domains_and_splits(columns, index, domain, split, options)

    unused = _not_data(columns, set(candidates) - {*kept, *categorical}, labels, domains + splits)
    features = [name for name in candidates if name not in unused and name != split]
    _check_features(features, columns)
    names, numbers = np.unique(domains, return_inverse=True)
    order = np.argsort(numbers, kind="stable")
    x, categories = encode_training(columns, features, declared, order, options.letter_case)
    y, keys = _labels(columns, labels, options)
    by_row = {"y": y, "splits": splits, "rows": columns.places}
    by_row |= (
        {"groups": np.unique(columns.groups(groups), return_inverse=True)[1]} if groups else {}
    )
    by_row |= {"z": _latents(columns, latents)} if latents else {}

    files, ends = ReadFiles(), np.cumsum([0, *np.bincount(numbers)])
    for i in sorted(range(len(names)), key=lambda i: names[i].casefold()):
        part = slice(ends[i], ends[i + 1])
        own: dict[str, Any] = {key: values[order[part]] for key, values in by_row.items()}
        own["splits"] = own["splits"].astype(str) if (own["splits"] != NO_SPLIT).any() else None
        own["rows"] = own["rows"].tolist()
        files[names[i]] = Domain(x[part], columns=categories, label_keys=keys, **own)
    if split in candidates and not all(map(split_named, set(splits) - {NO_SPLIT} or [""])):
        unused[split] = "is taken for the splits"
    files.kept = kept + [ALL] * (ALL in options.keep)
    files.cautions += _cautions(files, tables, unused, domain)
    lacking = (
        [name for name in features if categories[name] is None] if np.isnan(x[0]).any() else []
    )
    if empty := [name for name in lacking if np.isnan(columns.numbers(name)[0]).all()]:
        files.cautions.append(
            f"data: the column {listed(empty)} has no values. If it holds formulas, open the file "
            "in a spreadsheet program and save it. Otherwise list it under ignore."
        )
    files.cautions += _possible_groups(columns, ignored if not groups else [])
    return files


def read_new_rows(data: Path | Any, categories: Categories, options: TableOptions) -> Domain:
    """Read a file or a data frame that has the columns of a trained model."""
    # The last name finds the header or gives the width. Categories are read as they are written.
    names = [*(name for name in categories if categories[name] is not None), list(categories)[-1]]
    layout = options.layout._replace(named=tuple(names))
    if isinstance(data, Path):
        (sheet,) = read_sheets({data.name: data}, layout)
    else:
        sheet = from_frame("data", data.reset_index(drop=True))
    columns = Columns([sheet], layout, "keep")
    x = encode_new(columns, categories, options.letter_case)
    return Domain(x, np.full(len(x), ""), columns.places.tolist())


def _label_columns(columns: Columns, options: TableOptions) -> list[str]:
    """Return the label columns. Under `task: none` they are only kept out of the features."""
    if written := [columns.find("label", name) for name in options.label]:
        if len(set(written)) < len(written):
            raise SettingError("label", "names a column twice. Keep one.")
        return written
    usual = [name for name in columns.header if name.lower() in USUAL_LABELS]
    if options.task == "none":
        return usual
    if len(usual) > 1 or not (usual or columns.widest.label_is_last):
        raise SettingError("label", f"is needed. Name one of: {', '.join(columns.header[:50])}.")
    return usual or columns.header[-1:]


def _labels(
    columns: Columns, names: list[str], options: TableOptions
) -> tuple[Array, dict[str, str]]:
    """Return the labels, and their `Domain.label_keys`."""
    if options.task == "none":
        return np.full(len(columns.places), ""), {}
    threshold = options.positive_above
    if options.task == "classification" and threshold is None and len(names) == 1:
        cells, keys = columns.classes(names[0])
        return cells.astype(str), keys
    key = "label" if threshold is None else "positive_above"
    y = np.stack([columns.values(key, name) for name in names], axis=1)
    if options.task == "regression":
        if threshold is not None:
            raise SettingError("positive_above", "makes classes. Remove it, or task: regression.")
        return y, {}
    y = y if threshold is None else np.where(np.isnan(y), np.nan, y > threshold)
    remedy = "Several label columns must hold 0 or 1. Or set task: regression or positive_above."
    for name, column in zip(names, y.T, strict=True):
        columns.refuse("label", name, (column != 0) & (column != 1) & ~np.isnan(column), remedy)
    return y if len(names) > 1 else np.select([y[:, 0] == 0, y[:, 0] == 1], ["0", "1"], ""), {}


def _latents(columns: Columns, names: list[str]) -> Array:
    z = np.stack([columns.values("latents", name) for name in names], axis=1)
    for name, column in zip(names, z.T, strict=True):
        columns.refuse("latents", name, np.isnan(column), "Give every row a value.")
    return z


def _domain_column(columns: Columns, index: Index, options: TableOptions) -> str:
    """Return the column of domains, in a single file or in files such as train.csv and test.csv."""
    has_usual = "domain" in columns.header
    are_splits = options.splits != "none" and all(split_named(item.domain) for item in index.items)
    if len(index.items) > 1 and not (are_splits and (options.domain or has_usual)):
        if options.domain:
            raise SettingError("domain", "is for one file. In a folder each file is a domain.")
        return ""
    if options.domain == "none" and "none" not in columns.header:
        return ""
    if not options.domain and not has_usual:
        hint = (
            f"{suggest('domain', columns.header[:50])} For data from one domain, set domain: none."
        )
        raise SettingError("domain", f"names domain, which is not a column. {hint}")
    return columns.find("domain", options.domain or "domain")


def _split_column(columns: Columns, taken: Collection[str], kept: Collection[str]) -> str:
    """Return the column named `split`, or else one that holds only words such as train and test."""
    if "split" in columns.header and "split" not in taken:
        if "split" in kept:
            raise SettingError("keep", "names split, which is never a feature. Rename the column.")
        return "split"
    for name, (_, text) in columns.widest.cells.items():
        if text is not None and split_named(text[0].as_py()) and name not in (*taken, *kept):
            splits = set(map(split_named, set(columns.written(name))))
            if {"train"} < splits and None not in splits:
                return name
    return ""


def _domains_and_splits(
    columns: Columns, index: Index, domain: str, split: str, options: TableOptions
) -> tuple[Array, Array]:
    """Choose the rows of the wanted splits, and return the domain and the split of each."""
    splits = columns.for_each_row([item.split for item in index.items])
    domains = columns.for_each_row([item.domain for item in index.items])
    if domain:
        if len(index.items) > 1:
            splits = columns.for_each_row([str(split_named(item.domain)) for item in index.items])
        domains = columns.required("domain", domain)
        if not 2 <= (count := len(set(domains))) <= _MAX_DOMAINS:
            problem = f"is a column with {count:,} values. It needs 2 to {_MAX_DOMAINS:,}."
            raise SettingError("domain", problem)
    if split and options.splits != "none":
        cells, positions = np.unique(columns.written(split), return_inverse=True)
        if len(cells) <= _MAX_SPLITS:
            own = np.array([split_name(cell) for cell in cells], object)[positions]
            splits = np.where(own == "", splits, own)
    found: dict[str, set[str]] = {}
    for name, own_split in set(zip(domains, splits, strict=True)):
        found.setdefault(name, set()).add(own_split)
    if (chosen := splits_to_read(dict(sorted(found.items())), options.splits)) != found:
        columns.chosen = np.array([s in chosen[d] for d, s in zip(domains, splits, strict=True)])
    return domains[columns.chosen], splits[columns.chosen]


def _not_data(
    columns: Columns, names: Collection[str], labels: Sequence[str], parts: Array
) -> dict[str, str]:
    """Return the columns that are surely not features, each with what it is. No label is read.

    Args:
        parts: The domain and split of each row, within which an index does not repeat.
    """
    stems = ["label", "class", "target"] if set(labels) & set(USUAL_LABELS) else []
    stems += [re.sub(r"_?(name|id|idx|index)$", "", label) or label for label in labels]
    copy = re.compile(rf"({'|'.join(map(re.escape, stems))})_?(names?|text|str|id|idx|index)")
    found = {}
    for name in sorted(names):
        if labels and copy.fullmatch(name):
            found[name] = "names the label again"
        elif name in columns.widest.dates:
            found[name] = "holds dates"
        elif _INDEX.fullmatch(name):
            numbers, _ = columns.numbers(name)
            is_given = ~np.isnan(numbers)
            pairs = set(zip(parts[is_given], numbers[is_given].tolist(), strict=True))
            if 0 < is_given.sum() == len(pairs) and all(n.is_integer() for _, n in pairs):
                found[name] = "holds row numbers"
    return found


def _check_features(features: list[str], columns: Columns) -> None:
    if not features:
        raise SettingError("path", "has no column beside the label and the domain. Add one.")
    for sheet in columns.tables:
        if lacking := [name for name in features if name not in sheet.cells]:
            raise SettingError(
                "path",
                f"has {columns.widest.name} with the column {lacking[0]}, and {sheet.name} "
                "without. Give every file the same columns, or list it under ignore.",
            )


def _possible_groups(columns: Columns, ignored: Sequence[str]) -> list[str]:
    """Warn of an ignored column such as `patient`, if its values repeat."""
    cautions = []
    for name in filter(_GROUP.search, ignored):
        cells = [cell for cell in columns.written(name) if cell]
        if 1 < len(set(cells)) <= 0.8 * len(cells):
            cautions.append(
                f"data: several rows have one value in the ignored column {name}. If they belong "
                f"together, set group: {name}, or the scores on held-out rows are too high."
            )
    return cautions


def _cautions(
    files: ReadFiles, tables: list[Sheet], unused: Mapping[str, str], domain: str
) -> list[str]:
    """Say which columns were left out, and which domains may be something else."""
    cautions = [
        f"data: the column {name} {what}, and is left out. List it under ignore to end this "
        f"warning. If it is a feature, {'rename it' if name == 'split' else 'list it under keep'}."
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
