"""Reads a file's domain and split from its name, and stops at names that are ambiguous."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from pathlib import Path

from study.core.errors import SettingError
from study.datasets.readers import formats
from study.datasets.readers.splits import domain_and_split, split_named

NO_SPLIT = "other"
"""The split of rows that have none, in a domain whose other rows have one."""
_FEATURE_WORDS = ("x", "features", "feature", "feats", "feat", "fts", "fea", "data", "embeddings")
_LABEL_WORDS = ("y", "labels", "label", "gnd", "targets")
_SHARD = re.compile(r"-\d{5}-of-\d{5}")
"""Hugging Face cuts a split into files such as `train-00000-of-00002.parquet`."""


@dataclass(frozen=True)
class DomainFile:
    """A file that holds rows of one domain.

    Attributes:
        name: Its path within the data's folder.
        labels: The .npy file that holds its labels, if it is one of a pair.
    """

    name: str
    path: Path
    domain: str
    split: str | None = None
    labels: Path | None = None


def stem(name: str) -> str:
    """Return a path without its ending. The `.train` of `amazon.train` is a split, and stays."""
    path = Path(name)
    path = path.with_suffix("") if formats.is_compressed(path) else path
    return (path if split_named(path.suffix[1:]) else path.with_suffix("")).as_posix()


def read_name(name: str, is_npy: bool, has_splits: bool) -> tuple[str, str | None]:
    """Return the domain and split in a path without its ending, such as `amazon/train`.

    A name that is only a split's, such as `train`, is taken for a domain.
    """
    *folders, last = _SHARD.sub("", name).split("/")
    if is_npy and (folders or _without_role(last)[0]):
        last = _without_role(last)[0]
    parts = [part for part in (*folders, last) if part] or [name]
    taken = [_without_split(part) for part in parts]
    if not (has_splits and (domain := next((rest for rest, _ in taken if rest), None))):
        return "_".join(parts), None
    return domain, next((split for _, split in taken if split), None)


def npy_pairs(paths: list[Path]) -> dict[Path, Path | None]:
    """Map each file of features to its .npy file of labels, if it has one."""
    roles = {path: _without_role(path.stem) for path in paths if path.suffix.lower() == ".npy"}
    labels: dict[tuple[Path, str], Path] = {}
    for path, (rest, is_labels) in roles.items():
        if is_labels and labels.setdefault((path.parent, rest), path) != path:
            problem = f"holds both {labels[path.parent, rest].name} and {path.name}. Keep one."
            raise SettingError("path", problem)
    return {
        path: labels.get((path.parent, roles[path][0])) if path in roles else None
        for path in paths
        if path not in labels.values()
    }


def pair_of_domains(name: str) -> list[tuple[str, str]]:
    """Return each way to read a name such as `amazon_dslr` as two names."""
    return [(name[: mark.start()], name[mark.end() :]) for mark in re.finditer("[-_]", name)]


def refuse_pairs_of_domains(files: list[DomainFile]) -> None:
    """Stop at names such as `amazon_dslr`: dslr's rows, from a network fine-tuned on amazon."""
    named = {pair: file for file in files for pair in pair_of_domains(file.domain)}
    domains = {domain for _, domain in named}
    pairs = sorted(pair for pair in named if pair[0] in domains)
    for (source, domain), other_pair in combinations(pairs, 2):
        if domain == other_pair[1]:
            one, other = named[source, domain], named[other_pair]
            pattern = one.name.replace(one.domain, one.domain.removesuffix(domain) + "*")
            raise SettingError(
                "files",
                f"is needed, since {one.name} and {other.name} look like the same domain, "
                f"{domain}, with features from networks trained on different sources. For the "
                f'source {source}, set files: "{pattern}" and sources: [{source}]. If each file '
                'is a domain of its own, set files: "*".',
            )


def refuse_repeats(files: list[DomainFile]) -> None:
    """Check that the names give each split of each domain one file, or the shards of one."""
    by_domain = defaultdict(list)
    for file in {_SHARD.sub("", file.name): file for file in files}.values():
        by_domain[file.domain].append(file)
    for one, other in (pair for group in by_domain.values() for pair in permutations(group, 2)):
        if one.split in (other.split, None):
            remedy = "Keep one" if one.split == other.split else "Set splits: none for two domains"
            raise SettingError(
                "path",
                f"holds both {one.name} and {other.name}. {remedy}, or list each domain's files, "
                f"as in files: {{{one.domain}: [{one.name}, {other.name}], ...}}.",
            )


def with_whole_names(files: list[DomainFile]) -> list[DomainFile]:
    """If no two files join, name domains after files: `source_train` and `target_test` stay so."""
    if len({file.domain for file in files}) < len(files):
        return files
    return [
        replace(file, domain=stem(file.name))
        if file.split and "/" not in file.name and file.path.suffix.lower() != ".npy"
        else file
        for file in files
    ]


def _without_split(name: str) -> tuple[str, str | None]:
    """Take a split's name out of a name, also from its middle as in `amazon_train_resnet`."""
    if split := split_named(name):
        return "", split
    if (taken := domain_and_split(name))[1]:
        return taken
    pieces = re.split(r"([-_. ])", name)
    for i in range(2, len(pieces) - 2, 2):
        if split := split_named(pieces[i]):
            return "".join(pieces[:i] + pieces[i + 2 :]), split
    return name, None


def _without_role(name: str) -> tuple[str, bool]:
    """Return a .npy file's name without `features` or `labels`, and whether it has the latter."""
    pieces = re.split(r"([-_. ])", name)
    for i in (len(pieces) - 1, *range(0, len(pieces), 2)):
        if (word := pieces[i].casefold()) in _FEATURE_WORDS + _LABEL_WORDS:
            before, after = pieces[:i], pieces[i + 1 :]
            rest = before + after[1:] if after else before[:-1]
            return "".join(rest), word in _LABEL_WORDS
    return name, False
