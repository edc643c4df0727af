"""Checks the images of an index: for damage, for their range of values, and for repeats."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from study.core.data import PixelRange
from study.core.errors import SettingError
from study.core.tasks import in_batches
from study.core.words import counted, listed
from study.datasets.find.index import Index, Item
from study.datasets.names import LetterCase, folded, one_spelling, tidy
from study.datasets.readers import pictures
from study.datasets.readers.image_cache import cached

_MOST_NAMED = 200
_AGREEMENT = 0.8
"""If this share of the images have their folder's usual label, the folders follow the classes."""
_FEW_LEVELS = 16


class Picture(NamedTuple):
    """The hashes of an image's file and of its pixels, and their range if they have over 8 bits."""

    digest: str
    pixels: str
    values: PixelRange | None


def check_images(index: Index, skip_damaged: bool, remedy: str) -> dict[str, Picture]:
    """Describe each image by its path. Each is decoded once, and the result is cached.

    Damaged images are left out of the index if `skip_damaged` is set. Otherwise one error names
    them all, and gives the `remedy`.
    """
    digests, reasons = {}, {}
    for batch in in_batches(
        "reading images", list(dict.fromkeys(i.path for i in index.items)), 256
    ):
        for path in batch:
            try:
                digests[path] = pictures.content_digest(Path(path).read_bytes())
            except OSError as error:
                reasons[path] = str(error.strerror)
    paths = list(digests)

    def describe(position: int) -> bytes | None:
        try:
            return json.dumps(pictures.describe(Path(paths[position]).read_bytes())).encode()
        except Exception as error:  # A damaged file can raise nearly anything inside a decoder.
            is_unknown = "cannot identify" in str(error)
            reasons[paths[position]] = "not an image" if is_unknown else str(error)
            return None

    stored = cached(
        "pixels", "checking images", list(digests.values()), lambda i: list(map(describe, i))
    )
    found = {
        p: Picture(digests[p], *json.loads(v)) for p, v in zip(paths, stored, strict=True) if v
    }
    if reasons and not skip_damaged:
        damaged = [item for item in index.items if item.path in reasons]
        lines = [
            f"{index.name(i)}{f' ({i.line})' if i.line else ''}: {reasons[i.path]}" for i in damaged
        ]
        problem = f"holds {counted(len(lines), 'image')} that cannot be read. {remedy}"
        raise SettingError("path", problem + _as_lines(lines))
    before = index.by_domain() if reasons else {}
    index.leave_out(lambda item: item.path in reasons, "that cannot be read")
    for name, items in before.items():
        if not (sound := {item.label for item in items if item.path in found}):
            index.cautions.append(f"data: no image of {name} can be read, so it is not a domain.")
        elif lost := listed(sorted({item.label for item in items} - sound - {""})):
            index.cautions.append(f"data: no image of {name} with the label {lost} can be read.")
    return found


def range_of(
    found: Mapping[str, Picture], given: PixelRange | None, index: Index
) -> PixelRange | None:
    """Return the values that become black and white, if any image has more than 8 bits."""
    if not (ranges := [picture.values for picture in found.values() if picture.values]):
        return None
    low, high = given or (min(low for low, _ in ranges), max(high for _, high in ranges))
    high = high if high > low else low + 1
    for name, items in index.by_domain().items():
        own = [values for item in items if (values := found[item.path].values)]
        bottom, top = map(median, zip(*own, strict=True)) if own else (low, high)
        if 255 * (min(top, high) - max(bottom, low)) / (high - low) < _FEW_LEVELS:
            index.cautions.append(
                f"data: with the range {low:g} to {high:g}, most images of {name} keep under "
                f"{_FEW_LEVELS} levels. Theirs is {bottom:g} to {top:g}. Set pixel_range."
            )
    return low, high


def count_once(index: Index, key: str, keep_conflicts: bool) -> None:
    """Drop a line that repeats another. Stop at those that give one image several labels."""
    first: dict[tuple[str, str, str], Item] = {}
    for item in index.items:
        first.setdefault((item.domain, item.name or item.path, item.label), item)
    index.items = list(first.values())
    lines = [
        f"{index.name(own[0])}: " + ", ".join(f"{i.label or 'none'} at {i.line}" for i in own)
        for own in _repeated(index)
    ]
    if lines and not keep_conflicts:
        raise SettingError(
            key,
            f"gives {counted(len(lines), 'image')} more than one label. Correct the lines, or set "
            "duplicates: keep to use each as it stands, as a published protocol may."
            + _as_lines(lines),
        )


def drop_copies_between_splits(index: Index, found: Mapping[str, Picture]) -> None:
    """Count an image once if several of a domain's split folders hold a copy of it."""
    first: dict[tuple[str, str, str], str] = {}

    def is_copy(item: Item) -> bool:
        key = (item.domain, found[item.path].digest, item.label)
        return first.setdefault(key, item.split) != item.split

    index.leave_out(is_copy, "that another split has too")


def spell_folders_alike(index: Index, letter_case: LetterCase) -> None:
    """Give the class folders of all domains and splits one spelling."""
    by_folder: dict[str, dict[str, None]] = defaultdict(dict)
    for item in index.items:
        by_folder[f"{item.domain} ({item.split})".removesuffix(" (other)")][item.label] = None
    spellings = one_spelling(by_folder, letter_case, "the class folders")
    index.items = [replace(item, label=spellings[item.label]) for item in index.items]


def name_classes(index: Index, trust_numbers: bool, letter_case: LetterCase) -> None:
    """Replace the numbers of lists by the folders' names, if there is one folder for each class.

    It is an error to number a class differently, unless `trust_numbers` is set.
    """
    conflicts = {item for own in _repeated(index) for item in own}
    items = [item for item in index.items if item.label and item not in conflicts]
    paths: dict[str, dict[str, None]] = defaultdict(dict)
    for item in items:
        *parent, folder, _ = f"{os.sep}{item.path}".rsplit(os.sep, 2)
        paths["".join(parent)][tidy(folder)] = None
    # The numbers say whether `A` and `a` are one class, so two such folders need no key.
    are_apart = any(len(set(map(folded, own))) < len(own) for own in paths.values())
    spellings = one_spelling(paths, letter_case or ("keep" if are_apart else None), "the folders")
    # Agreement is counted within each list. Otherwise a whole list whose labels start at 1 would
    # hide that the folders are the classes, and its contradiction would not be reported.
    groups: dict[tuple[str, str, str], list[Item]] = defaultdict(list)
    for item in items:
        folder = spellings[tidy(f"{os.sep}{item.path}".rsplit(os.sep, 2)[-2])]
        groups[folder, item.domain, item.line.rpartition(":")[0]].append(item)
    usual = {key: _usual(own) for key, own in groups.items()}
    if sum(i.label == usual[key].label for key in groups for i in groups[key]) < _AGREEMENT * len(
        items
    ):
        return
    are_classes = len({folder for folder, _, _ in groups}) <= len({item.label for item in items})
    # With more folders than labels, a folder may be a patient or a video that has several labels.
    by_folder: dict[str, list[Item]] = defaultdict(list)
    for key, own in groups.items():
        by_folder[key[0]] += own if are_classes else [usual[key]]
    names = {}
    for folder, own in by_folder.items():
        names[(typical := _usual(own)).label] = folder
        if outlier := next((item for item in own if item.label != typical.label), None):
            if trust_numbers:
                return
            raise SettingError(
                "lists",
                f"cannot be used: {outlier.line} gives the class {folder} the label "
                f"{outlier.label}, and {typical.line} gives it {typical.label}. Correct one of "
                "them. Or set shifted_labels: true to take the numbers as they are, and change "
                "them with class_map if need be.",
            )
    if are_classes:
        index.items = [replace(i, label=names.get(i.label, i.label)) for i in index.items]
    elif not trust_numbers:
        index.cautions += _shared_numbers({key: item.label for key, item in usual.items()})


def _shared_numbers(labels: Mapping[tuple[str, str, str], str]) -> list[str]:
    """Warn if every domain has one folder for a label, but these have different names."""
    folders: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for (folder, domain, _), label in labels.items():
        folders[label][domain].add(folder)
    examples = []
    for label, by_domain in folders.items():
        domain_of = {min(names): domain for domain, names in by_domain.items()}
        are_single = all(len(names) == 1 for names in by_domain.values())
        if are_single and len({folded(name).replace("_", "") for name in domain_of}) > 1:
            places = " and ".join(f"{name} in {domain}" for name, domain in domain_of.items())
            examples.append(f"{label} is {places}")
    text = (
        f"data: the lists give one label to folders of different names: {listed(examples, 3)}. "
        "They are taken as one class. If that is right, set shifted_labels: true."
    )
    return [text] if examples else []


def _repeated(index: Index) -> list[list[Item]]:
    """Return the items of each image that one domain has several times."""
    by_image = defaultdict(list)
    for item in index.items:
        by_image[item.domain, item.name or item.path].append(item)
    return [own for own in by_image.values() if len(own) > 1]


def _usual(items: Sequence[Item]) -> Item:
    """Return the first image that has the most frequent label."""
    label = Counter(item.label for item in items).most_common(1)[0][0]
    return next(item for item in items if item.label == label)


def _as_lines(lines: list[str]) -> str:
    others = [f"and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
    return "".join(f"\n  {line}" for line in lines[:_MOST_NAMED] + others)
