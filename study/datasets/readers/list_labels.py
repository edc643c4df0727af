"""Compares the numeric labels of image lists with the folders in which the images lie."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.readers.found_images import FoundImages, ImageFile, class_name, contradiction

_AGREEMENT = 0.8
"""If this share of the images have their folder's usual label, the folders follow the classes."""


def name_classes(found: FoundImages, trust_numbers: bool) -> None:
    """Replace the numbers by the folders' names, if there is one folder for each class.

    It is an error to number a class differently, unless `trust_numbers` is set.
    """
    # Agreement is counted within each list. Otherwise a whole list whose labels start at 1 would
    # hide that the folders are the classes, and its contradiction would not be reported.
    groups: dict[tuple[str, str, str], list[ImageFile]] = defaultdict(list)
    for domain, images in found.domains.items():
        for image in images:
            if image.label:
                folder = class_name(image.path.rsplit(os.sep, 2)[-2:][0])
                groups[folder, domain, image.line.rpartition(":")[0]].append(image)
    usual = {key: _usual(images) for key, images in groups.items()}
    agreeing = sum(image.label == usual[key].label for key in groups for image in groups[key])
    if agreeing < _AGREEMENT * sum(map(len, groups.values())):
        return
    labels = {image.label for images in groups.values() for image in images}
    are_classes = len({folder for folder, _, _ in groups}) <= len(labels)
    # With more folders than labels, a folder may be a patient or a video that has several labels.
    by_folder: dict[str, list[ImageFile]] = defaultdict(list)
    for key, images in groups.items():
        by_folder[key[0]] += images if are_classes else [usual[key]]
    names = {}
    for folder, images in by_folder.items():
        typical = _usual(images)
        if outlier := next((image for image in images if image.label != typical.label), None):
            if trust_numbers:
                return
            raise SettingError(
                "lists",
                f"{contradiction(outlier, typical, f'the class {folder}')} Or set shifted_labels: "
                "true to take the numbers as they are, and change them with class_map if need be.",
            )
        names[typical.label] = folder
    if are_classes:
        for domain, images in found.domains.items():
            found.domains[domain] = [
                replace(image, label=names.get(image.label, "")) for image in images
            ]
    elif not trust_numbers:
        _warn_of_shared_numbers(found, {key: image.label for key, image in usual.items()})


def _warn_of_shared_numbers(found: FoundImages, labels: dict[tuple[str, str, str], str]) -> None:
    """Warn if every domain has one folder for a label, but these have different names."""
    folders: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for (folder, domain, _), label in labels.items():
        folders[label][domain].add(folder)
    examples = []
    for label, by_domain in folders.items():
        if any(len(names) > 1 for names in by_domain.values()):
            continue
        domain_of = {min(names): domain for domain, names in by_domain.items()}
        if len({name.replace("_", "") for name in domain_of}) > 1:
            places = " and ".join(f"{name} in {domain}" for name, domain in domain_of.items())
            examples.append(f"{label} is {places}")
    if examples:
        found.cautions.append(
            f"data: the lists give one label to folders of different names: {listed(examples, 3)}. "
            "They are taken as one class. If that is right, set shifted_labels: true."
        )


def _usual(images: Sequence[ImageFile]) -> ImageFile:
    """Return the first image that has the most frequent label."""
    label = Counter(image.label for image in images).most_common(1)[0][0]
    return next(image for image in images if image.label == label)
