"""Reads lists of `path label` lines, one or more to a domain."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from study.core.errors import SettingError
from study.datasets.readers.image_folders import Listed, check_count, class_name
from study.datasets.readers.pictures import SUFFIXES

Lists = Path | tuple[Path, ...] | dict[str, Path | tuple[Path, ...]]
_LINE = re.compile(r"(?P<path>.+?\.\w+)\"?(?:[\s,;]+(?P<label>-?\d+))?[,;]*")
_MOST_BYTES = 200_000_000


def read_lists(root: Path, lists: Lists) -> dict[str, list[Listed]]:
    """A repeated line counts once. Where the folders are the classes, they name the labels."""
    seen: dict[str, tuple[str, Listed]] = {}
    domains = _files(lists)
    for domain, files in domains.items():
        for image in (image for file in files for image in _read(root, file)):
            first_domain, first = seen.setdefault(image.path, (domain, image))
            check_count("lists", len(seen))
            if first_domain != domain:
                raise _refuse(
                    f"{first.line} and {image.line} put one image in two domains. Give each "
                    "domain its own list, as in splits/*_test_kfold.txt."
                )
            if first.label != image.label:
                raise _contradiction(first, image, "one image")
    names = _class_names([image for _, image in seen.values() if image.label])
    found: dict[str, list[Listed]] = {domain: [] for domain in domains}
    for domain, image in seen.values():
        found[domain].append(replace(image, label=names.get(image.label, image.label)))
    return found


def _files(lists: Lists) -> dict[str, tuple[Path, ...]]:
    if isinstance(lists, dict):
        found = {name: each if isinstance(each, tuple) else (each,) for name, each in lists.items()}
    else:
        before, after = "", ""
        if isinstance(lists, Path):
            pattern = lists if "*" in lists.name else lists / "*.txt"
            before, _, after = pattern.name.partition("*")
            lists = tuple(p for p in pattern.parent.glob(pattern.name) if p.name[0] != ".")
        found = {p.name.removeprefix(before).removesuffix(after or p.suffix): (p,) for p in lists}
        if len(found) < len(lists):
            raise _refuse("two of the files have one name. Write lists as {domain: file}.")
    if len(found) < 2 or not all(found.values()):
        raise _refuse("there must be a list for each of two or more domains.")
    return dict(sorted(found.items(), key=lambda pair: pair[0].casefold()))


def _read(root: Path, file: Path) -> Iterator[Listed]:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise _refuse(f"{file} is over {_MOST_BYTES:,} bytes, which is the limit.")
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise _refuse(f"{file} cannot be read as UTF-8 text: {error}.") from error
    foreign = None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        place, parsed = f"{file.name}:{number}", _LINE.fullmatch(line.removeprefix('"'))
        parts = PureWindowsPath(parsed["path"]).parts if parsed else ()
        if not parsed or Path(parts[-1]).suffix.lower() not in SUFFIXES:
            raise _refuse(f"{place} should be an image's path and a whole number: {line[:80]!r}.")
        if foreign is None:
            # The first line shows how much of each path belongs to the machine that wrote it.
            tails = range(parsed["path"][0] in "/\\" or ":" in parts[0], len(parts))
            foreign = next((i for i in tails if root.joinpath(*parts[i:]).is_file()), tails.start)
        path = root.joinpath(*parts[foreign:])
        if not path.is_file():
            raise _refuse(f"{place} names {parsed['path']}, which is not under {root}.")
        label = int(parsed["label"] or -1)
        yield Listed(str(path), str(label) if label >= 0 else "", place)
    if foreign is None:
        raise _refuse(f"{file.name} names no image.")


def _class_names(images: list[Listed]) -> dict[str, str]:
    """Each label's folder if the folders are the classes, in which case all lines must agree."""
    by_folder: dict[str, list[Listed]] = defaultdict(list)
    for image in images:
        by_folder[class_name(Path(image.path).parent.name)].append(image)
    # Judged list by list, since a whole list that counts from 1 is a contradiction to report.
    votes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for folder, inside in by_folder.items():
        for image in inside:
            votes[image.line.rpartition(":")[0], folder][image.label] += 1
    agreeing = sum(max(counts.values()) for counts in votes.values())
    if agreeing < 0.8 * len(images) or len(by_folder) > len({image.label for image in images}):
        return {}
    names = {}
    for folder, inside in by_folder.items():
        usual = Counter(image.label for image in inside).most_common(1)[0][0]
        if stray := next((image for image in inside if image.label != usual), None):
            typical = next(image for image in inside if image.label == usual)
            raise _contradiction(stray, typical, f"the class {folder}")
        names[usual] = folder
    return names


def _contradiction(first: Listed, second: Listed, what: str) -> SettingError:
    return _refuse(
        f"{first.line} gives {what} the label {first.label or 'none'}, and {second.line} gives it "
        f"{second.label or 'none'}. Correct one of them."
    )


def _refuse(problem: str) -> SettingError:
    return SettingError("lists", f"cannot be used: {problem}")
