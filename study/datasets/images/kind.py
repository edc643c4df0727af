"""The `images` kind of data: image files, passed through a frozen or a fine-tuned backbone."""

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
from study.datasets.readers.image_folders import ImageFile, images_under, scan_folders
from study.datasets.readers.image_lists import Lists, read_lists
from study.nn.backbones import Backbone, load_backbone

_FINETUNING_SETTINGS = {"backbone_lr", "augment", "crop_scale", "mixed_precision"}


class _ImageIndex(dict[str, Domain]):
    """Domains whose x holds indices into `paths` and `digests`, instead of features."""

    def __init__(self, paths: Sequence[str], digests: Sequence[str]) -> None:
        super().__init__()
        self.paths = paths
        self.digests = digests
        self.backbone: Backbone | None = None
        self.gathered: dict[Any, Files] = {}


class Images(FileKind):
    """Images in `domain/class/image` folders or in list files, passed through a backbone.

    Within a domain the images are ordered by their content, so file names and folder layout do not
    change any result.

    Attributes:
        lists: Text files of `path label` lines, to use instead of class folders. Give a folder of
            such files, a pattern such as `splits/*_test_kfold.txt`, a list of files, or a mapping
            from each domain to its files.
        backbone: The pretrained network: `torchvision/MODEL`, `timm/MODEL` or the name of a Hugging
            Face model. It is downloaded on first use.
        weights: Local weights for the backbone: a safetensors or `.pth` file, or a Hugging Face
            folder.
        size: The side, in pixels, of the square to which each image is resized.
        finetune: Whether to train the backbone together with the method. Such runs train one at a
            time, and ignore `row_norm` and `scale`. By default the backbone is frozen, and its
            features are extracted once and cached.
        backbone_lr: The backbone's learning rate in fine-tuning, as a multiple of the method's
            `lr`.
        augment: The augmentation in fine-tuning. `crop_flip` is a random crop and a flip.
            `crop_flip_colour` also varies the colours. `none` turns it off.
        crop_scale: The smallest fraction of an image's area that a random crop keeps.
        mixed_precision: Whether to fine-tune the backbone in bfloat16, if the hardware supports it.
    """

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
        """Find, hash and check the images. Each domain's x holds indices, not features yet."""
        if not self.path.is_dir():
            raise SettingError(
                "path", f"is {self.path}, which is not a folder. Give the images' root."
            )
        try:
            images_by_domain = (
                read_lists(self.path, self.lists) if self.lists else scan_folders(self.path)
            )
        except OSError as error:
            raise SettingError("path", f"cannot be read: {error}.") from error
        images = [image for domain in images_by_domain.values() for image in domain]
        digests = _hash_and_check(images)

        index, start = _ImageIndex([image.path for image in images], digests), 0
        for name, domain in images_by_domain.items():
            order = sorted(range(start, start := start + len(domain)), key=digests.__getitem__)
            index[name] = Domain(
                x=np.array(order)[:, None],
                y=np.array([images[i].label for i in order]),
                rows=[str(Path(images[i].path).relative_to(self.path)) for i in order],
                content="".join(digests[i] for i in order),
            )
        return index

    def read_new(self, path: Path, columns: object) -> Domain:
        """Read one image, or all images under a folder, for a trained model to predict.

        x holds the images' features or, for a fine-tuned model, their indices.
        """
        paths = list(images_under(path)) if path.is_dir() else [str(path)]
        if not paths:
            raise SettingError("path", "holds no image.")
        digests, no_labels = (
            _hash_and_check([ImageFile(file, "") for file in paths]),
            np.full(len(paths), ""),
        )
        if self.finetune:
            return Domain(
                np.arange(len(paths), dtype=np.float32)[:, None],
                no_labels,
                paths,
                " ".join(digests),
            )
        return Domain(
            extract(self._backbone(), self.backbone, paths, digests, cuda.is_available()),
            no_labels,
            paths,
        )

    def fine_tuning(
        self, backbone: Backbone | None, paths: Sequence[str], digests: Sequence[str]
    ) -> FineTuning:
        """Return what the engine needs to fine-tune the backbone on these images."""
        return FineTuning(
            backbone or self._backbone(),
            paths,
            digests,
            **self.model_dump(include=_FINETUNING_SETTINGS),
        )

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids, with the weights' hash and without unused settings."""
        unused = {"row_norm", "scale"} if self.finetune else _FINETUNING_SETTINGS
        identity = {
            key: value for key, value in super().identity(files).items() if key not in unused
        }
        return identity | {"weights": self._backbone().fingerprint}

    def protocol(self) -> str:
        """Describe the backbone, how it is used, and the image size, for table captions."""
        weights = f" with the weights {self.weights.name}" if self.weights else ""
        use = "fine-tuned" if self.finetune else "frozen"
        return f"{self.backbone}{weights}, {use}, at {self.size} pixels"

    def shape(self, files: Files, seed: int) -> DataShape:
        """Return the shape of the data set, without extracting any features."""
        features = self._backbone().features
        if not self.finetune:
            check_size("path", features * sum(len(files[name].y) for name in self.in_use(files)))
        return replace(super().build(files, seed).shape, features=features, finetune=self.finetune)

    def gather(self, files: Files, use_gpu: bool) -> Files:
        """Extract the features of the domains in use, or load the backbone for fine-tuning."""
        assert isinstance(files, _ImageIndex)
        used = frozenset(self.in_use(files))
        key = (self.backbone, self.weights, self.size, self.finetune, used)
        if key not in files.gathered:
            files.gathered[key] = self._gather(files, used, use_gpu and cuda.is_available())
        return files.gathered[key]

    def build(self, files: Files, seed: int) -> Dataset:
        """Return one run's data set, with the images and backbone if it is fine-tuned."""
        data = super().build(files, seed)
        if not isinstance(files, _ImageIndex) or files.backbone is None:
            return data
        return replace(data, images=self.fine_tuning(files.backbone, files.paths, files.digests))

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """Scale extracted features. Image indices are returned unchanged."""
        if isinstance(files, _ImageIndex):
            return {name: files[name] for name in self.in_use(files)}, None
        return super().prepared(files, seed)

    def _gather(self, index: _ImageIndex, used: frozenset[str], use_gpu: bool) -> Files:
        if self.finetune:
            gathered = _ImageIndex(index.paths, index.digests)
            gathered.update(index)
            gathered.backbone = self._backbone()
            return gathered
        names = [name for name in index if name in used]
        order = np.concatenate([index[name].x[:, 0] for name in names])
        paths, digests = ([values[i] for i in order] for values in (index.paths, index.digests))
        features = extract(self._backbone(), self.backbone, paths, digests, use_gpu)
        parts = np.split(features, np.cumsum([len(index[name].y) for name in names])[:-1])
        return index | {
            name: replace(index[name], x=x) for name, x in zip(names, parts, strict=True)
        }

    def _backbone(self) -> Backbone:
        return load_backbone(self.backbone, self.weights, self.size)


def _hash_and_check(images: Sequence[ImageFile]) -> list[str]:
    """Return the images' hashes, and check that every image not seen before can be decoded."""
    digests = [
        pictures.content_digest(_read_bytes(image))
        for batch in in_batches("reading images", images, 256)
        for image in batch
    ]
    list(
        cached(
            "sound",
            "checking images",
            digests,
            lambda positions: [_check_decodes(images[i]) for i in positions],
        )
    )
    return digests


def _read_bytes(image: ImageFile) -> bytes:
    try:
        return Path(image.path).read_bytes()
    except OSError as error:
        raise _unreadable(image, error.strerror) from error


def _check_decodes(image: ImageFile) -> bytes:
    content = _read_bytes(image)
    try:
        pictures.decode(content)
    except Exception as error:  # A damaged file can raise nearly anything inside a decoder.
        reason = "not an image" if "cannot identify" in str(error) else error
        raise _unreadable(image, reason) from error
    return b""


def _unreadable(image: ImageFile, reason: object) -> SettingError:
    line = f" ({image.line})" if image.line else ""
    return SettingError(
        "path", f"holds {image.path}{line}, which cannot be read: {reason}. Replace or remove it."
    )
