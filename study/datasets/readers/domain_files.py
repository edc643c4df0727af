"""Finds the files of each domain and split in a folder, and reports those that are left out."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from study.core.errors import SettingError
from study.core.words import counted, listed
from study.datasets.domain import LeftOut
from study.datasets.readers import file_names, formats
from study.datasets.readers.file_names import DomainFile, read_name, stem
from study.datasets.readers.splits import Splits, splits_to_read

Patterns = str | dict[str, str | tuple[str, ...]] | None
"""The `files` setting: a pattern whose `*` is the domain, or the files of each domain."""

_NOTES = re.compile(
    r"(readme|licen[cs]e|citation|changelog|notes|makefile)\b.*|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|names|pdf|html|docx?|py|m|r|sh|ipynb|ya?ml|toml|log|bib|png|jpe?g|md5|sha256)",
    re.IGNORECASE,
)
_SPLIT_ORDER = {"train": 0, "validation": 1, "test": 3}


@dataclass
class FoundFiles:
    """The files to read, in order of domain and split, and what to say about the others."""

    files: list[DomainFile]
    left_out: list[LeftOut] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def find_files(
    folder: Path,
    endings: Mapping[str, str],
    patterns: Patterns,
    file_format: str | None,
    splits: Splits,
    skipped: Collection[Path] = (),
) -> FoundFiles:
    """Find the files of two or more domains.

    Args:
        endings: The format that each known ending stands for.
        file_format: The format of the files, if their endings do not tell it.
        skipped: Files to treat as absent.
    """
    if not folder.is_dir():
        raise SettingError("path", f"is {folder}, which is not a folder. Give the domains' folder.")

    def is_readable(path: Path) -> bool:
        if not file_format:
            return bool(formats.format_of(path, endings))
        is_other = formats.ending(path) in formats.TELLING or _NOTES.fullmatch(path.name)
        return formats.format_of(path, endings) == file_format or not is_other

    def named(path: Path, labels: Path | None, matched: str = "") -> DomainFile:
        name, is_npy = _relative(folder, path), path.suffix.lower() == ".npy"
        domain, split = read_name(matched or stem(name), is_npy, has_splits=splits != "none")
        return DomainFile(name, path, domain, split, labels)

    def with_labels(paths: Iterable[Path]) -> dict[Path, Path | None]:
        readable = [path for path in paths if is_readable(path)]
        return file_names.npy_pairs(readable) if ".npy" in endings else dict.fromkeys(readable)

    top = [path for path in _matches(folder, "*") if path not in skipped]
    below = _matches(folder, "*/*")
    if patterns:
        files = []
        for domain, matched, path in _chosen(folder, patterns):
            beside = _matches(path.parent, "*.npy") if path.suffix == ".npy" else [path]
            if path in (pairs := with_labels(beside)):
                # Under a domain's name, even a file that is only named `train` is a split.
                file = named(path, pairs[path], f"domain/{matched}" if domain else matched)
                files.append(replace(file, domain=domain or file.domain))
        if isinstance(patterns, dict) and (lost := patterns.keys() - {f.domain for f in files}):
            advice = [formats.how_to_read(p) for d, _, p in _chosen(folder, patterns) if d in lost]
            raise SettingError("files", f"gives {min(lost)} nothing that is read. {advice[0]}")
    else:
        if len(pairs := with_labels(top)) < 2:
            below += _matches(folder, "*/*/*")
            pairs |= with_labels(below)
        files = [named(path, labels) for path, labels in pairs.items()]
        file_names.refuse_pairs_of_domains(files)
    if not isinstance(patterns, dict):
        file_names.refuse_repeats(files)
    if not patterns and splits is None:
        files = file_names.with_whole_names(files)
    files.sort(key=lambda file: (file.domain.casefold(), _SPLIT_ORDER.get(file.split or "", 2)))

    used = {path for file in files for path in (file.path, file.labels)}
    others = [path for path in top + below if path not in used]
    domains = list(dict.fromkeys(file.domain for file in files))
    if len(domains) < 2:
        raise _too_few(folder, endings, files, others, patterns)
    found = _with_splits_chosen(folder, files, splits)
    if patterns:
        reasons = dict.fromkeys(others, "not chosen by the key files")
    else:
        reasons = {path: _reason(folder, path, is_readable(path)) for path in others}
        found.cautions += _lost_domains(folder, others, domains, endings)
    for reason in dict.fromkeys(reasons.values()):
        names = [_relative(folder, path) for path in others if reasons[path] == reason]
        found.left_out.append(LeftOut("", reason, names))
    return found


def _relative(folder: Path, path: Path) -> str:
    return path.relative_to(folder).as_posix()


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Return the files that match, without hidden ones and those that Excel and macOS leave."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if not path.is_dir()
        and not any(
            re.match(r"\.(?!\.$)|~\$|__MACOSX|__pycache__", part)
            for part in path.relative_to(folder).parts
        )
    )


def _chosen(folder: Path, patterns: Patterns) -> Iterable[tuple[str, str, Path]]:
    """Yield each file that `files` names, after its domain in a map and a part of its name.

    The part is what the `*` of a single pattern matches, or in a map the whole.
    """
    by_domain: Mapping[str, str | tuple[str, ...]]
    by_domain = patterns if isinstance(patterns, dict) else {"": patterns or ""}
    owners: dict[Path, str] = {}
    for domain, group in by_domain.items():
        for written in [group] if isinstance(group, str) else group or [""]:
            pattern = Path(written).as_posix()
            if Path(pattern).is_absolute() or pattern == "." or "**" in pattern:
                problem = f"has {written!r}. Give a pattern within path, with one * for each level."
                raise SettingError("files", problem)
            if not (paths := _matches(folder, pattern)):
                present = listed([path.name for path in sorted(folder.iterdir())])
                problem = f"has {written}, which matches no file. The folder holds {present}."
                raise SettingError("files", problem)
            start, end = re.split(r"[*?[\]]", pattern)[0], re.split(r"[*?[\]]", pattern)[-1]
            for path in paths:
                if path in owners:
                    raise SettingError("files", f"names {path.name} twice. Name each file once.")
                owners[path], name = domain, _relative(folder, path)
                last = len(name) - len(end) if end else len(stem(name))
                yield domain, stem(name) if domain else name[len(start) : last], path


def _with_splits_chosen(folder: Path, files: list[DomainFile], splits: Splits) -> FoundFiles:
    """Leave out the splits that are not wanted. A file without a split is always read."""
    found = FoundFiles([])
    for domain in dict.fromkeys(file.domain for file in files):
        own = [file for file in files if file.domain == domain]
        present = list(dict.fromkeys(file.split for file in own if file.split))
        chosen = [None, *(splits_to_read(domain, present, splits) if present else [])]
        found.files += [file for file in own if file.split in chosen]
        paths = [
            path for file in own if file.split not in chosen for path in (file.path, file.labels)
        ]
        if names := [_relative(folder, path) for path in paths if path]:
            found.left_out.append(LeftOut(domain, "of splits that are not read", names))
    return found


def _reason(folder: Path, path: Path, is_readable: bool) -> str:
    if path.parent != folder and is_readable:
        return "in folders"
    if is_readable:
        return "of labels without features"
    return f"ending in {path.suffix.lower()}" if path.suffix else "without an ending"


def _lost_domains(
    folder: Path, others: list[Path], domains: list[str], endings: Mapping[str, str]
) -> list[str]:
    """Warn of files that were not read, and that could hold a domain or its labels."""
    suspects = [
        path
        for path in others
        if not _NOTES.fullmatch(path.name)
        and stem(path.name) not in domains
        and (path.parent == folder or formats.ending(path) in formats.TELLING)
    ]
    if not suspects:
        return []
    if not formats.format_of(suspects[0], endings):
        advice = formats.how_to_read(suspects[0])
    elif suspects[0].suffix.lower() == ".npy":
        advice = "Name a pair as in NAME_features.npy and NAME_labels.npy."
    else:
        advice = "List each domain's files under files."
    names = listed([_relative(folder, path) for path in suspects])
    return [
        f"data: left out {names}, so a domain may be lost. {advice} To end this warning, "
        "name the files to read under files."
    ]


def _too_few(
    folder: Path,
    endings: Mapping[str, str],
    files: list[DomainFile],
    others: list[Path],
    patterns: Patterns,
) -> SettingError:
    unread = [p for p in others if not (_NOTES.fullmatch(p.name) or formats.format_of(p, endings))]
    advice = formats.how_to_read(unread[0]) if unread else ""
    if len(files) > 1:
        advice = f"If {files[0].name} and {files[1].name} are two domains, set splits: none."
    return SettingError(
        "files" if patterns else "path",
        f"is {patterns or folder}, which has {counted(len(files), 'file')} ending in "
        f"{', '.join(endings)}. It needs one for each of two or more domains. {advice}".rstrip(),
    )
