"""The `images` kind of data: image files, passed through a frozen or a fine-tuned backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from torch import cuda

from study.core.data import Dataset, DataShape, FineTuning, Scaling
from study.core.data_summary import left_out_note
from study.core.errors import SettingError
from study.core.notices import warn_once
from study.core.settings import Mark
from study.core.user_code.code import Reference, names_file
from study.core.user_code.loader import LoadedCode
from study.datasets.domain import Domain, Files, ReadFiles, check_size
from study.datasets.file_kind import FileKind
from study.datasets.images.checks import drop_copies_between_splits, hash_images, overlap_cautions
from study.datasets.images.extraction import extract
from study.datasets.readers.folder_tree import images_under
from study.datasets.readers.found_images import NO_SPLIT, FoundImages, ImageFile
from study.datasets.readers.image_folders import scan_folders
from study.datasets.readers.image_lists import Lists, list_files, read_lists
from study.datasets.readers.image_tables import Columns, is_table, read_tables
from study.nn.backbones import Backbone, load_backbone

_FINETUNING_SETTINGS = {"backbone_lr", "augment", "crop_scale", "mixed_precision"}


class _ImageIndex(ReadFiles):
    """Domains whose x holds indices into `paths` and `digests`, instead of features."""

    def __init__(self, paths: Sequence[str], digests: Sequence[str]) -> None:
        super().__init__()
        self.paths = paths
        self.digests = digests
        self.backbone: Backbone | None = None


class Images(FileKind):
    """Images in `domain/class/image` folders, in lists or in a table, passed through a backbone.

    Within a domain the images are ordered by their content, so file names and folder layout do not
    change any result.

    Attributes:
        path: The folder that holds the images, or a CSV or Parquet table with a row for each.
        lists: Text files of `path label` lines, or tables, to use instead of class folders. Give
            one file for all domains, a folder of lists, a pattern such as
            `splits/*_test_kfold.txt`, a list of files, or a mapping from each domain to its lists.
        image: A table's column of images, or a path with columns in braces, such as
            `train/{filename}`. The default is the column named `image`, `path`, `filename` or the
            like.
        label: A table's column of labels. The default is the one named `label`, `class`, `target`
            or `y`.
        domain: A table's column of domains. The default is the one named `domain`.
        split: A table's column of splits. The default is the one named `split`, if there is one.
        skip_damaged: Whether to leave out images that cannot be read, instead of stopping.
        backbone: The pretrained network: `torchvision/MODEL`, `timm/MODEL` or the name of a Hugging
            Face model, which is downloaded on first use. `file.py:function` names a function that
            returns your own.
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
    image: Annotated[str | None, Mark.LOCATION] = None
    label: Annotated[str | None, Mark.LOCATION] = None
    domain: Annotated[str | None, Mark.LOCATION] = None
    split: Annotated[str | None, Mark.LOCATION] = None
    skip_damaged: Annotated[bool, Mark.LOCATION] = False
    backbone: str = "timm/resnet18.a1_in1k"
    weights: Annotated[Path | None, Mark.LOCATION] = None
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    finetune: bool = False
    backbone_lr: Annotated[float, Field(ge=0, le=10)] = 0.1
    augment: Literal["none", "crop_flip", "crop_flip_colour"] = "crop_flip"
    crop_scale: Annotated[float, Field(gt=0, le=1)] = 0.08
    mixed_precision: bool = True
    _code: LoadedCode | None = None

    @property
    def backbone_code(self) -> LoadedCode | None:
        """The user's code that builds the backbone, if `backbone` names any."""
        return self._code

    def with_backbone(self, code: LoadedCode, name: str) -> Self:
        """Return the settings with the code that `backbone` names. It is never loaded from here."""
        settings = self.model_copy(update={"backbone": name})
        settings._code = code
        return settings

    def read(self) -> Files:
        """Find, hash and check the images. Each domain's x holds indices, not features yet."""
        try:
            found = self._find()
        except OSError as error:
            raise SettingError("path", f"cannot be read: {error}.") from error
        remedy = "Replace or remove them, or set skip_damaged: true to leave them out."
        digests = hash_images(found, self.skip_damaged, remedy)
        if not found.domains:
            raise SettingError("path", "holds no image that can be read. Replace the files.")
        if self.path.is_dir() and not self.lists:
            drop_copies_between_splits(found, digests)

        paths: list[str] = []
        domains = {}
        for name, images in found.domains.items():
            images = sorted(images, key=lambda image: digests[image.path])
            splits = np.array([image.split for image in images])
            domains[name] = Domain(
                x=np.arange(len(paths), len(paths) + len(images))[:, None],
                y=np.array([image.label for image in images]),
                rows=list(map(found.name, images)),
                content="".join(digests[image.path] for image in images),
                splits=None if (splits == NO_SPLIT).all() else splits,
            )
            paths += [image.path for image in images]
        index = _ImageIndex(paths, [digests[path] for path in paths])
        index.update(domains)
        index.left_out, index.cautions = found.left_out, found.cautions
        return index

    def cautions(self, files: Files) -> list[str]:
        """Add a warning for each source that holds some of the target's images."""
        if not isinstance(files, _ImageIndex) or not self.has_target(files):
            return super().cautions(files)
        used = {name: self.raw(files, name, 0) for name in self.in_use(files)}
        images = {
            name: list(zip((files.digests[i] for i in domain.x[:, 0]), domain.rows, strict=True))
            for name, domain in used.items()
        }
        return super().cautions(files) + overlap_cautions(images)

    def check_features(self, columns: object) -> None:
        """Stop or warn if the run that stored `columns` was trained on other features."""
        if columns is None and self._backbone().corrected:
            raise SettingError(
                "backbone",
                f"is {self.backbone}, from which the release that trained this run took wrong "
                "features. This release cannot make those, so the run cannot predict on images. "
                "Run the study again, and use the new run.",
            )
        # Another version of a library may order or fill the same tensors differently.
        if not self.finetune and columns not in (None, self._columns()):
            warn_once(
                f"The weights of {self.backbone}, or its library, have changed since this run was "
                "trained. If the weights have, the predictions are wrong: restore them."
            )

    def read_new(self, path: Path, columns: object) -> Domain:
        """Read one image, or all images under a folder, for a trained model to predict.

        x holds the images' features or, for a fine-tuned model, their indices.
        """
        self.check_features(columns)
        files = images_under(path) if path.is_dir() else [str(path)]
        found = FoundImages(path, {"": [ImageFile(file, "") for file in files]})
        hashes = hash_images(found, self.skip_damaged, "Replace or remove them.")
        for group in found.left_out:
            warn_once(left_out_note(group.domain, group.reason, list(group.names)))
        if not (paths := [image.path for image in found.domains.get("", ())]):
            raise SettingError("path", "holds no image.")
        digests, no_labels = [hashes[file] for file in paths], np.full(len(paths), "")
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
        if names_file(self.backbone):
            identity["backbone"] = Reference.parse(self.backbone).name
        return identity | {"weights": self._backbone().fingerprint}

    def idle(self) -> dict[str, str]:
        """Return the settings that only fine-tuning uses, or those that it ignores."""
        if not self.finetune:
            frozen = dict.fromkeys(_FINETUNING_SETTINGS, "while the backbone is frozen")
            return super().idle() | frozen
        idle = super().idle() | dict.fromkeys(
            ("row_norm", "scale"), "while the backbone is fine-tuned"
        )
        return idle | ({"crop_scale": "without augmentation"} if self.augment == "none" else {})

    def protocol(self) -> str:
        """Describe the backbone, how it is used, and the image size, for table captions."""
        weights = f" with the weights {self.weights.name}" if self.weights else ""
        use = "fine-tuned" if self.finetune else "frozen"
        name = Path(self.backbone).name if names_file(self.backbone) else self.backbone
        return f"{name}{weights}, {use}, at {self.size} pixels"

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
        return (
            files.gathered[key] if self.finetune else super().gather(files.gathered[key], use_gpu)
        )

    def build(self, files: Files, seed: int) -> Dataset:
        """Return one run's data set, with the images and backbone if it is fine-tuned."""
        data = super().build(files, seed)
        if not isinstance(files, _ImageIndex) or files.backbone is None:
            return data
        return replace(data, images=self.fine_tuning(files.backbone, files.paths, files.digests))

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """Scale extracted features. Image indices are returned unchanged."""
        if isinstance(files, _ImageIndex):
            return {name: self.raw(files, name, seed) for name in self.in_use(files)}, None
        return super().prepared(files, seed)

    def _find(self) -> FoundImages:
        """Find the images in a table, in lists, or in folders."""
        columns = Columns(self.image, self.label, self.domain, self.split)
        has_classes = self.task == "classification"
        if not self.path.is_dir():
            if self.lists or not self.path.is_file() or not is_table(self.path):
                raise SettingError(
                    "path",
                    f"is {self.path}, which is not a folder. Give the images' root or, without "
                    "lists, a CSV or Parquet table with a header.",
                )
            return read_tables(
                "path", self.path.parent, [self.path], columns, self.splits, has_classes
            )
        if self.lists and not isinstance(self.lists, dict):
            files = [file for (file,) in list_files(self.lists).values()]
            if all(map(is_table, files)):
                return read_tables("lists", self.path, files, columns, self.splits, has_classes)
        for key, column in columns._asdict().items():
            if column is not None:
                raise SettingError(key, "names a table's column. Give the table as path or lists.")
        if self.lists and self.task == "regression":
            problem = "holds class numbers. For regression, give a CSV table with a header."
            raise SettingError("lists", problem)
        if self.lists:
            return read_lists(self.path, self.lists, self.splits, self.shifted_labels)
        return scan_folders(self.path, self.splits)

    def _gather(self, index: _ImageIndex, used: frozenset[str], use_gpu: bool) -> Files:
        columns = self._columns()
        if self.finetune:
            gathered = _ImageIndex(index.paths, index.digests)
            gathered.update({name: replace(index[name], columns=columns) for name in index})
            gathered.backbone = self._backbone()
            return gathered
        names = [name for name in index if name in used]
        order = np.concatenate([index[name].x[:, 0] for name in names])
        paths, digests = ([values[i] for i in order] for values in (index.paths, index.digests))
        features = extract(self._backbone(), self.backbone, paths, digests, use_gpu)
        parts = np.split(features, np.cumsum([len(index[name].y) for name in names])[:-1])
        extracted = {
            name: replace(index[name], x=x, columns=columns)
            for name, x in zip(names, parts, strict=True)
        }
        return ReadFiles(index | extracted)

    def _columns(self) -> Mapping[str, list[str] | None]:
        """What a run stores about its features."""
        return {"backbone": [self._backbone().fingerprint]}

    def _backbone(self) -> Backbone:
        return load_backbone(self._code or self.backbone, self.weights, self.size)
