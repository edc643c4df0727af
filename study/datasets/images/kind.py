"""Images in class folders or in lists, seen through a frozen or a fine-tuned backbone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from torch import cuda

from study.core.data import Dataset, DataShape, FineTuning, Scaling
from study.core.errors import SettingError
from study.core.settings import Mark
from study.core.tasks import in_batches
from study.datasets.domain import Domain, Files, check_size
from study.datasets.images.cache import cached
from study.datasets.images.extraction import extract
from study.datasets.observed import FileKind
from study.datasets.readers import pictures
from study.datasets.readers.image_folders import Listed, images_under, scan_folders
from study.datasets.readers.image_lists import Lists, read_lists
from study.nn.backbones import Backbone, load_backbone

_FOR_FINETUNING = {"backbone_lr", "augment", "crop_scale", "mixed_precision"}


class _Album(dict[str, Domain]):
    """Domains whose x holds positions in `paths` and `digests`."""

    def __init__(self, paths: Sequence[str], digests: Sequence[str]) -> None:
        super().__init__()
        self.paths = paths
        self.digests = digests
        self.backbone: Backbone | None = None
        self.gathered: dict[Any, Files] = {}


class Images(FileKind):
    """A domain's images are ordered by content, so that names and layout change no result."""

    lists: Annotated[Lists | None, Mark.LOCATION] = None
    backbone: str = "timm/resnet18.a1_in1k"
    weights: Annotated[Path | None, Mark.LOCATION] = None
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    finetune: bool = False
    backbone_lr: Annotated[float, Field(ge=0, le=10)] = 0.1
    augment: Literal["none", "crop_flip", "crop_flip_colour"] = "crop_flip"
    crop_scale: Annotated[float, Field(gt=0, le=1)] = 0.08
    mixed_precision: bool = True

    def read(self) -> Files:
        if not self.path.is_dir():
            raise SettingError(
                "path", f"is {self.path}, which is no folder. Give the images' root."
            )
        try:
            found = read_lists(self.path, self.lists) if self.lists else scan_folders(self.path)
        except OSError as error:
            raise SettingError("path", f"cannot be read: {error}.") from error
        images = [image for domain in found.values() for image in domain]
        digests = _checked(images)

        album, start = _Album([image.path for image in images], digests), 0
        for name, domain in found.items():
            order = sorted(range(start, start := start + len(domain)), key=digests.__getitem__)
            album[name] = Domain(
                x=np.array(order)[:, None],
                y=np.array([images[i].label for i in order]),
                rows=[str(Path(images[i].path).relative_to(self.path)) for i in order],
                content="".join(digests[i] for i in order),
            )
        return album

    def read_new(self, path: Path, columns: object) -> Domain:
        """One image, or all under a folder. For a fine-tuned model x holds their positions."""
        paths = list(images_under(path)) if path.is_dir() else [str(path)]
        if not paths:
            raise SettingError("path", "holds no image.")
        digests, blank = _checked([Listed(each, "") for each in paths]), np.full(len(paths), "")
        if self.finetune:
            return Domain(
                np.arange(len(paths), dtype=np.float32)[:, None], blank, paths, " ".join(digests)
            )
        return Domain(
            extract(self._backbone(), self.backbone, paths, digests, cuda.is_available()),
            blank,
            paths,
        )

    def fine_tuning(
        self, backbone: Backbone | None, paths: Sequence[str], digests: Sequence[str]
    ) -> FineTuning:
        return FineTuning(
            backbone or self._backbone(), paths, digests, **self.model_dump(include=_FOR_FINETUNING)
        )

    def identity(self, files: Files) -> dict[str, Any]:
        idle = {"row_norm", "scale"} if self.finetune else _FOR_FINETUNING
        identity = {key: each for key, each in super().identity(files).items() if key not in idle}
        return identity | {"weights": self._backbone().fingerprint}

    def protocol(self) -> str:
        weights = f" with the weights {self.weights.name}" if self.weights else ""
        use = "fine-tuned" if self.finetune else "frozen"
        return f"{self.backbone}{weights}, {use}, at {self.size} pixels"

    def shape(self, files: Files, seed: int) -> DataShape:
        features = self._backbone().features
        if not self.finetune:
            check_size("path", features * sum(len(files[name].y) for name in self.in_use(files)))
        return replace(super().build(files, seed).shape, features=features, finetune=self.finetune)

    def gather(self, files: Files, use_gpu: bool) -> Files:
        assert isinstance(files, _Album)
        used = frozenset(self.in_use(files))
        key = (self.backbone, self.weights, self.size, self.finetune, used)
        if key not in files.gathered:
            files.gathered[key] = self._gather(files, used, use_gpu and cuda.is_available())
        return files.gathered[key]

    def build(self, files: Files, seed: int) -> Dataset:
        data = super().build(files, seed)
        if not isinstance(files, _Album) or files.backbone is None:
            return data
        return replace(data, images=self.fine_tuning(files.backbone, files.paths, files.digests))

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        if isinstance(files, _Album):
            return {name: files[name] for name in self.in_use(files)}, None
        return super().prepared(files, seed)

    def _gather(self, album: _Album, used: frozenset[str], use_gpu: bool) -> Files:
        if self.finetune:
            gathered = _Album(album.paths, album.digests)
            gathered.update(album)
            gathered.backbone = self._backbone()
            return gathered
        names = [name for name in album if name in used]
        order = np.concatenate([album[name].x[:, 0] for name in names])
        paths, digests = ([each[i] for i in order] for each in (album.paths, album.digests))
        features = extract(self._backbone(), self.backbone, paths, digests, use_gpu)
        parts = np.split(features, np.cumsum([len(album[name].y) for name in names])[:-1])
        return album | {
            name: replace(album[name], x=x) for name, x in zip(names, parts, strict=True)
        }

    def _backbone(self) -> Backbone:
        return load_backbone(self.backbone, self.weights, self.size)


def _checked(images: Sequence[Listed]) -> list[str]:
    """The images' digests. Each that has not been seen before is decoded once."""
    digests = [
        pictures.content_digest(_content(image))
        for batch in in_batches("reading images", images, 256)
        for image in batch
    ]
    list(cached("sound", "checking images", digests, lambda at: [_check(images[i]) for i in at]))
    return digests


def _content(image: Listed) -> bytes:
    try:
        return Path(image.path).read_bytes()
    except OSError as error:
        raise _unreadable(image, error.strerror) from error


def _check(image: Listed) -> bytes:
    content = _content(image)
    try:
        pictures.decode(content)
    except Exception as error:  # A damaged file can raise nearly anything inside a decoder.
        reason = "not an image" if "cannot identify" in str(error) else error
        raise _unreadable(image, reason) from error
    return b""


def _unreadable(image: Listed, reason: object) -> SettingError:
    line = f" ({image.line})" if image.line else ""
    return SettingError(
        "path", f"holds {image.path}{line}, which cannot be read: {reason}. Replace or remove it."
    )
