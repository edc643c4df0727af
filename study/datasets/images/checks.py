"""Checks the content of images: for damage, for copies, and for overlap between domains."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from study.core.errors import SettingError
from study.core.tasks import in_batches
from study.core.words import counted, listed
from study.datasets.images.cache import cached
from study.datasets.readers import pictures
from study.datasets.readers.found_images import FoundImages, ImageFile

_MOST_NAMED = 200


def hash_images(found: FoundImages, skip_damaged: bool, remedy: str) -> dict[str, str]:
    """Return each image's hash by its path, after checking that all can be decoded.

    Damaged images are left out of `found` if `skip_damaged` is set. Otherwise one error names them
    all, and gives the `remedy`.
    """
    images = [image for domain in found.domains.values() for image in domain]
    digests, reasons = _hashes_and_damage([image.path for image in images])
    if reasons and not skip_damaged:
        lines = [
            f"\n  {found.name(image)}{f' ({image.line})' * bool(image.line)}: {reasons[image.path]}"
            for image in images
            if image.path in reasons
        ]
        others = f"\n  and {len(lines) - _MOST_NAMED:,} more" * (len(lines) > _MOST_NAMED)
        raise SettingError(
            "path",
            f"holds {counted(len(lines), 'image')} that cannot be read. {remedy}"
            f"{''.join(lines[:_MOST_NAMED])}{others}",
        )
    for name, domain in list(found.domains.items()):
        found.leave_out(name, "that cannot be read", (i for i in domain if i.path in reasons))
        found.domains[name] = sound = [image for image in domain if image.path not in reasons]
        if not sound:
            del found.domains[name]
            found.cautions.append(f"data: no image of {name} can be read, so it is not a domain.")
        elif lost := sorted({i.label for i in domain} - {i.label for i in sound} - {""}):
            found.cautions.append(
                f"data: no image of {name} with the label {listed(lost)} can be read."
            )
    return digests


def drop_copies_between_splits(found: FoundImages, digests: Mapping[str, str]) -> None:
    """Count an image once if several of a domain's split folders hold a copy of it."""
    for name, images in found.domains.items():
        first_split: dict[tuple[str, str], str] = {}
        kept: list[ImageFile] = []
        copies: list[ImageFile] = []
        for image in images:
            split = first_split.setdefault((digests[image.path], image.label), image.split)
            (kept if split == image.split else copies).append(image)
        found.domains[name] = kept
        found.leave_out(name, "that another split has too", copies)


def overlap_cautions(domains: Mapping[str, Sequence[tuple[str, str]]]) -> list[str]:
    """Warn of images that the target, which is the last domain, shares with a source.

    Args:
        domains: The hash and the name of each image of each domain.
    """
    *sources, target = domains
    cautions = []
    for source in sources:
        # The words do not depend on which is the target, so `target: each` shows them once.
        first, second = sorted((source, target))
        names = dict(domains[second])
        if shared := [(name, names[digest]) for digest, name in domains[first] if digest in names]:
            cautions.append(
                f"data: {len(shared):,} of the {len(domains[first]):,} images of {first} are also "
                f"in {second} ({shared[0][0]} is {shared[0][1]}). One is a source and the other "
                "the target, so the scores may be too high. Remove the images from one of them."
            )
    return cautions


def _hashes_and_damage(paths: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the hash of each file, and why some cannot be read. A sound one is decoded once."""
    digests, reasons = {}, {}
    for batch in in_batches("reading images", paths, 256):
        for path in batch:
            try:
                digests[path] = pictures.content_digest(Path(path).read_bytes())
            except OSError as error:
                reasons[path] = str(error.strerror)
    readable = list(digests)

    def check(position: int) -> bytes | None:
        try:
            pictures.decode(Path(readable[position]).read_bytes())
        except Exception as error:  # A damaged file can raise nearly anything inside a decoder.
            is_unknown = "cannot identify" in str(error)
            reasons[readable[position]] = "not an image" if is_unknown else str(error)
            return None
        return b""

    hashes = list(digests.values())
    list(cached("sound", "checking images", hashes, lambda positions: list(map(check, positions))))
    return digests, reasons
