"""Reads image lists: text files of `path label` lines, with one or more files per domain."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from study.core.errors import SettingError
from study.datasets.readers.image_folders import ImageFile, check_count, class_name
from study.datasets.readers.pictures import SUFFIXES

Lists = Path | tuple[Path, ...] | dict[str, Path | tuple[Path, ...]]
_LINE = re.compile(r"(?P<path>.+?\.\w+)\"?(?:[\s,;]+(?P<label>-?\d+))?[,;]*")
_MAX_BYTES = 200_000_000


def read_lists(root: Path, lists: Lists) -> dict[str, list[ImageFile]]:
    """Return the images of each domain, as the list files name them.

    A repeated line counts once. If the images lie in one folder per class, the folders' names
    replace the numeric labels.
    """
    seen: dict[str, tuple[str, ImageFile]] = {}
    domains = _list_files_by_domain(lists)
    for domain, files in domains.items():
        for image in (image for file in files for image in _read_list(root, file)):
            first_domain, first = seen.setdefault(image.path, (domain, image))
            check_count("lists", len(seen))
            if first_domain != domain:
                raise _lists_error(
                    f"{first.line} and {image.line} put one image in two domains. Give each "
                    "domain its own list, as in splits/*_test_kfold.txt."
                )
            if first.label != image.label:
                raise _contradiction(first, image, "one image")
    names = _class_names([image for _, image in seen.values() if image.label])
    images_by_domain: dict[str, list[ImageFile]] = {domain: [] for domain in domains}
    for domain, image in seen.values():
        images_by_domain[domain].append(replace(image, label=names.get(image.label, image.label)))
    return images_by_domain


def _list_files_by_domain(lists: Lists) -> dict[str, tuple[Path, ...]]:
    if isinstance(lists, dict):
        files = {
            name: paths if isinstance(paths, tuple) else (paths,) for name, paths in lists.items()
        }
    else:
        prefix, suffix = "", ""
        if isinstance(lists, Path):
            pattern = lists if "*" in lists.name else lists / "*.txt"
            prefix, _, suffix = pattern.name.partition("*")
            lists = tuple(path for path in pattern.parent.glob(pattern.name) if path.name[0] != ".")
        files = {
            path.name.removeprefix(prefix).removesuffix(suffix or path.suffix): (path,)
            for path in lists
        }
        if len(files) < len(lists):
            raise _lists_error("two of the files have one name. Write lists as {domain: file}.")
    if len(files) < 2 or not all(files.values()):
        raise _lists_error("there must be a list for each of two or more domains.")
    return dict(sorted(files.items(), key=lambda pair: pair[0].casefold()))


def _read_list(root: Path, file: Path) -> Iterator[ImageFile]:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise _lists_error(f"{file} is over {_MAX_BYTES:,} bytes, which is the limit.")
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise _lists_error(f"{file} cannot be read as UTF-8 text: {error}.") from error
    prefix_length = None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        place, parsed = f"{file.name}:{number}", _LINE.fullmatch(line.removeprefix('"'))
        parts = PureWindowsPath(parsed["path"]).parts if parsed else ()
        if not parsed or Path(parts[-1]).suffix.lower() not in SUFFIXES:
            raise _lists_error(
                f"{place} should be an image's path and a whole number: {line[:80]!r}."
            )
        if prefix_length is None:
            # The list may come from another machine. Its first line shows how many leading
            # folders must be dropped for the paths to exist under `root`.
            lengths = range(parsed["path"][0] in "/\\" or ":" in parts[0], len(parts))
            prefix_length = next(
                (i for i in lengths if root.joinpath(*parts[i:]).is_file()), lengths.start
            )
        path = root.joinpath(*parts[prefix_length:])
        if not path.is_file():
            raise _lists_error(f"{place} names {parsed['path']}, which is not under {root}.")
        label = int(parsed["label"] or -1)
        yield ImageFile(str(path), str(label) if label >= 0 else "", place)
    if prefix_length is None:
        raise _lists_error(f"{file.name} names no image.")


def _class_names(images: list[ImageFile]) -> dict[str, str]:
    """Map each label to its folder's name, or return {} if the folders are not the classes.

    If they are the classes, it is an error for two lines to give one folder different labels.
    """
    by_folder: dict[str, list[ImageFile]] = defaultdict(list)
    for image in images:
        by_folder[class_name(Path(image.path).parent.name)].append(image)
    # Agreement is counted within each list. Otherwise a whole list whose labels start at 1 would
    # hide that the folders are the classes, and its contradiction would not be reported.
    votes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for folder, folder_images in by_folder.items():
        for image in folder_images:
            votes[image.line.rpartition(":")[0], folder][image.label] += 1
    agreeing = sum(max(counts.values()) for counts in votes.values())
    if agreeing < 0.8 * len(images) or len(by_folder) > len({image.label for image in images}):
        return {}
    names = {}
    for folder, folder_images in by_folder.items():
        majority = Counter(image.label for image in folder_images).most_common(1)[0][0]
        if outlier := next((image for image in folder_images if image.label != majority), None):
            typical = next(image for image in folder_images if image.label == majority)
            raise _contradiction(outlier, typical, f"the class {folder}")
        names[majority] = folder
    return names


def _contradiction(first: ImageFile, second: ImageFile, what: str) -> SettingError:
    return _lists_error(
        f"{first.line} gives {what} the label {first.label or 'none'}, and {second.line} gives it "
        f"{second.label or 'none'}. Correct one of them."
    )


def _lists_error(problem: str) -> SettingError:
    return SettingError("lists", f"cannot be used: {problem}")
