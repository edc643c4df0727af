"""The `images` kind of data: image files, passed through a frozen or a fine-tuned backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from study.core.data import (
    ONLY_STATISTICS,
    Array,
    Dataset,
    DataShape,
    FineTuning,
    PixelRange,
    Scaling,
)
from study.core.data_summary import left_out_note
from study.core.errors import SettingError
from study.core.migrations import FORMER_PIXEL_RANGE
from study.core.notices import warn_once
from study.core.settings import Mark
from study.core.user_code.code import Reference, names_file
from study.core.user_code.loader import LoadedCode
from study.datasets.audit import images as audit
from study.datasets.domain import Domain, Files, ReadFiles, check_size
from study.datasets.file_kind import IndexedKind
from study.datasets.find.image_folders import scan_folders
from study.datasets.find.image_lists import Lists, is_table, list_files, read_lists
from study.datasets.find.index import Index, Item, entries, files_under
from study.datasets.find.splits import NO_SPLIT
from study.datasets.images.extraction import extract
from study.datasets.names import if_distinct, lower_name
from study.datasets.readers.pictures import is_image
from study.nn.backbones import Backbone, load_backbone
from study.nn.backbones.blocks import cut
from study.nn.gpus import has_working_gpu

_FINETUNING_SETTINGS = {"backbone_lr", "augment", "crop_scale", "mixed_precision"}
_Columns = Mapping[str, list[str] | None]


class _ImageIndex(ReadFiles):
    """Domains whose x holds indices into `paths` and `pictures`, instead of features."""

    def __init__(
        self,
        paths: Sequence[str],
        pictures: Sequence[audit.Picture],
        pixel_range: PixelRange | None,
    ) -> None:
        super().__init__()
        self.paths, self.pictures, self.pixel_range = paths, pictures, pixel_range
        self.backbone: Backbone | None = None


class Images(IndexedKind):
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
        encoding: The text encoding of the lists or the table, such as `utf-8` or `cp1252`.
        skip_damaged: Whether to leave out images that cannot be read, instead of stopping.
        pixel_range: For images of more than 8 bits, the values that become black and white, such as
            `[0, 4095]`. The default is the lowest and the highest value in the data set.
        backbone: The pretrained network: `torchvision/MODEL`, `timm/MODEL` or the name of a Hugging
            Face model, which is downloaded on first use. `file.py:function` names a function that
            returns your own.
        weights: Local weights for the backbone: a safetensors or `.pth` file, or a Hugging Face
            folder.
        size: The side, in pixels, of the square to which each image is resized.
        finetune: What of the backbone is trained with the method. `true` is all of it. A block's
            name, such as `layer4`, is that block and the later ones. With `statistics` no weight is
            trained, but the batch norms follow a method's `batch_norm: per_domain`. Such runs
            ignore `row_norm` and `scale`. By default the backbone is frozen, and its features are
            extracted once and cached.
        views: If `finetune` leaves blocks frozen, the number of fixed versions of each image that
            pass through them: the plain image, and augmented ones.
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
    encoding: Annotated[str, Mark.LOCATION] = "utf-8"
    skip_damaged: Annotated[bool, Mark.LOCATION] = False
    pixel_range: Annotated[PixelRange | None, Mark.LOCATION] = None
    backbone: str = "timm/resnet18.a1_in1k"
    weights: Annotated[Path | None, Mark.LOCATION] = None
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    finetune: bool | str = False
    views: Annotated[int, Field(ge=1, le=64)] = 4
    backbone_lr: Annotated[float, Field(ge=0, le=10)] = 0.1
    augment: Literal["none", "crop_flip", "crop_flip_colour"] = "crop_flip"
    crop_scale: Annotated[float, Field(gt=0, le=1)] = 0.08
    mixed_precision: bool = True
    _code: LoadedCode | None = None

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, ends: PixelRange | None) -> PixelRange | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("must go from a lower value to a higher one")
        return ends

    @field_validator("finetune", mode="before")
    @classmethod
    def _flag_or_block(cls, value: Any) -> Any:
        """Read true and false as flags. Anything else, a number too, is the name of a block."""
        flags = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
            ("false", "no", "off"), False
        )
        return flags.get(str(value).lower(), str(value))

    @property
    def first_block(self) -> str:
        """The first block that is trained, or "" if all or none are."""
        return self.finetune if isinstance(self.finetune, str) else ""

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
            index = self.find()
        except OSError as error:
            raise SettingError("path", f"cannot be read: {error}.") from error
        remedy = "Replace or remove them, or set skip_damaged: true to leave them out."
        found = audit.check_images(index, self.skip_damaged, remedy)
        if not index.items:
            raise SettingError("path", "holds no image that can be read. Replace the files.")
        if self.path.is_dir() and not self.lists:
            audit.drop_copies_between_splits(index, found)
        domains = index.by_domain()
        for items in domains.values():
            items.sort(key=lambda item: found[item.path].digest)
        paths = [item.path for items in domains.values() for item in items]
        pixel_range = audit.range_of(found, self.pixel_range, index)
        files, start = _ImageIndex(paths, [found[path] for path in paths], pixel_range), 0
        labels = {item.label for item in index.items}
        keys = if_distinct({label: lower_name(label).strip("_") for label in labels})
        for name, items in domains.items():
            splits = np.array([item.split for item in items])
            files[name] = Domain(
                x=np.arange(start, start := start + len(items))[:, None],
                y=np.array([item.label for item in items]),
                rows=list(map(index.name, items)),
                content="".join(found[item.path].digest for item in items),
                splits=None if (splits == NO_SPLIT).all() else splits,
                groups=np.array([item.group for item in items]) if self.group else None,
                label_keys=keys,
            )
        files.left_out, files.cautions = index.left_out, index.cautions
        if pixel_range:
            files.notes.append(
                f"In images of more than 8 bits, {pixel_range[0]:g} becomes black and "
                f"{pixel_range[1]:g} white (pixel_range)."
            )
        return files

    def find(self) -> Index:
        """Find the images in a table, in lists, or in folders."""
        root, key, tables = self.path, "lists", []
        if not self.path.is_dir():
            if self.lists or not is_table(self.path, self.encoding):
                raise SettingError(
                    "path",
                    f"is {self.path}, which is not a folder. Give the images' root or, without "
                    "lists, a CSV or Parquet table with a header.",
                )
            root, key, tables = self.path.parent, "path", [self.path]
        elif self.lists and not isinstance(self.lists, dict):
            files = [file for (file,) in list_files(self.lists).values()]
            tables = files if all(is_table(file, self.encoding) for file in files) else []
        if tables:
            from study.datasets.find.image_tables import ImageColumns, read_tables

            columns = ImageColumns(
                self.image, self.label, self.domain, self.split, self.group_columns, self.encoding
            )
            index = read_tables(root, tables, columns, self.splits, self.task, self.letter_case)
        elif given := [
            k for k in ("image", "label", "domain", "split", "group") if getattr(self, k)
        ]:
            raise SettingError(given[0], "names a table's column. Give the table as path or lists.")
        elif not self.lists:
            index = scan_folders(root, self.splits)
            audit.spell_folders_alike(index, self.letter_case)
            return index
        elif self.task == "regression":
            problem = "holds class numbers. For regression, give a CSV table with a header."
            raise SettingError("lists", problem)
        else:
            index = read_lists(root, self.lists, self.splits, self.encoding)
        audit.count_once(index, key, keep_conflicts=self.duplicates == "keep")
        if not tables:
            audit.name_classes(index, self.shifted_labels, self.letter_case)
        folders = sorted({Path(item.path).parent for item in index.items if not item.name})
        beside = (e.path for folder in folders for e in entries(folder) if is_image(e.name))
        index.account_for(beside, lambda _: "that no line names")
        return index

    def check_features(self, columns: _Columns | None) -> None:
        """Stop or warn if the run that stored `columns` was trained on other features."""
        if columns is None and self._backbone().corrected:
            raise SettingError(
                "backbone",
                f"is {self.backbone}, from which the release that trained this run took wrong "
                "features. This release cannot make those, so the run cannot predict on images. "
                "Run the study again, and use the new run.",
            )
        # Another version of a library may order or fill the same tensors differently.
        if (
            self.finetune is not True
            and columns
            and columns["backbone"] != [self._backbone().fingerprint]
        ):
            warn_once(
                f"The weights of {self.backbone}, or its library, have changed since this run was "
                "trained. If the weights have, the predictions are wrong: restore them."
            )

    def read_new(self, path: Path, columns: _Columns | None) -> Domain:
        """Read one image, or all images under a folder, and return their frozen features."""
        images = self.new_images(path, columns, None)
        use_gpu, values = has_working_gpu(), images.pixel_range
        x = extract(images.backbone, self.backbone, images.paths, images.digests, use_gpu, values)
        return Domain(x, np.full(len(x), ""), images.paths)

    def new_images(
        self, path: Path, columns: _Columns | None, backbone: Backbone | None
    ) -> FineTuning:
        """Check the images for a trained model to predict. They get the range of its training."""
        self.check_features(columns)
        paths = filter(is_image, files_under(path)) if path.is_dir() else [str(path)]
        index = Index(path, [Item(file, "") for file in paths])
        found = audit.check_images(index, self.skip_damaged, "Replace or remove them.")
        for group in index.left_out:
            warn_once(left_out_note(group.domain, group.reason, list(group.names)))
        if not found:
            raise SettingError("path", "holds no image.")
        ends = [float(end) for end in (columns or {}).get("pixel_range", FORMER_PIXEL_RANGE) or ()]
        known = (ends[0], ends[1]) if ends else self.pixel_range
        if (pixel_range := audit.range_of(found, known, index)) and not known:
            raise SettingError(
                "path",
                "has images of more than 8 bits, and the run was trained on 8. Convert them as its "
                "images were, or train with data.pixel_range.",
            )
        return self.fine_tuning(
            backbone, _ImageIndex(list(found), list(found.values()), pixel_range)
        )

    def fine_tuning(
        self, backbone: Backbone | None, images: _ImageIndex | None = None
    ) -> FineTuning:
        """Return what the engine needs to fine-tune the backbone on these images."""
        images = _ImageIndex([], [], None) if images is None else images
        return FineTuning(
            backbone or self._backbone(),
            images.paths,
            [picture.digest for picture in images.pictures],
            pixel_range=images.pixel_range,
            first_block=self.first_block,
            views=1 if self.augment == "none" else self.views,
            **self.model_dump(include=_FINETUNING_SETTINGS),
        )

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids, with the weights' hash and without unused settings."""
        unused = {"row_norm", "scale"} if self.finetune else _FINETUNING_SETTINGS
        unused = unused | (set() if self.first_block else {"views"})
        identity = {
            key: value for key, value in super().identity(files).items() if key not in unused
        }
        if names_file(self.backbone):
            identity["backbone"] = Reference.parse(self.backbone).name
        if isinstance(files, _ImageIndex) and files.pixel_range:
            identity["pixel_range"] = files.pixel_range
        return identity | {"weights": self._backbone().fingerprint}

    def idle(self) -> dict[str, str]:
        """Return the settings that only fine-tuning uses, or those that it ignores."""
        if not self.finetune:
            frozen = dict.fromkeys((*_FINETUNING_SETTINGS, "views"), "while the backbone is frozen")
            return super().idle() | frozen
        idle = super().idle() | dict.fromkeys(
            ("row_norm", "scale"), "while the backbone is fine-tuned"
        )
        if not self.first_block:
            idle["views"] = "while the whole backbone is fine-tuned"
        elif self.views == 1:
            idle |= dict.fromkeys(("augment", "crop_scale"), "with one view of each image")
        if self.first_block == ONLY_STATISTICS:
            idle["backbone_lr"] = "while no block is trained"
        if self.augment == "none":
            idle |= dict.fromkeys(("crop_scale", "views"), "without augmentation")
        return idle

    def protocol(self) -> str:
        """Describe the backbone, how it is used, and the image size, for table captions."""
        weights = f" with the weights {self.weights.name}" if self.weights else ""
        uses = {
            True: "fine-tuned",
            False: "frozen",
            ONLY_STATISTICS: "frozen but for its batch norm statistics",
        }
        use = uses.get(self.finetune, f"fine-tuned from {self.finetune} on")
        name = Path(self.backbone).name if names_file(self.backbone) else self.backbone
        return f"{name}{weights}, {use}, at {self.size} pixels"

    def shape(self, files: Files, seed: int) -> DataShape:
        """Return the shape of the data set, without extracting any features."""
        features = self._backbone().features
        if not self.finetune:
            check_size("path", features * sum(len(files[name].y) for name in self.in_use(files)))
        shape = replace(super().shape(files, seed), features=features, finetune=bool(self.finetune))
        if not self.first_block:
            return shape
        assert isinstance(files, _ImageIndex)
        cut(self._backbone(), self.first_block)  # This refuses a wrong block before any training.
        return replace(shape, frozen_blocks=self.fine_tuning(None, files).frozen_blocks)

    def gather(self, files: Files, use_gpu: bool) -> Files:
        """Extract the features of the domains in use, or load the backbone for fine-tuning."""
        assert isinstance(files, _ImageIndex)
        used = frozenset(self.offered(files))
        key = (self.backbone, self.weights, self.size, bool(self.finetune), used)
        if key not in files.gathered:
            files.gathered[key] = self._gather(files, used, use_gpu)
        return (
            files.gathered[key] if self.finetune else super().gather(files.gathered[key], use_gpu)
        )

    def build(self, files: Files, seed: int) -> Dataset:
        """Return one run's data set, with the images and backbone if it is fine-tuned."""
        data = super().build(files, seed)
        if not isinstance(files, _ImageIndex) or files.backbone is None:
            return data
        return replace(data, images=self.fine_tuning(files.backbone, files))

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """Scale extracted features. Image indices are returned unchanged."""
        if isinstance(files, _ImageIndex):
            return self.used(files, seed), None
        return super().prepared(files, seed)

    def _file_names(
        self, domains: Mapping[str, Domain], chosen: Sequence[tuple[str, Array]]
    ) -> Sequence[str]:
        return [str(domains[name].rows[i]) for name, ids in chosen for i in ids]

    def _contents(self, files: Files) -> Mapping[str, Array]:
        assert isinstance(files, _ImageIndex)
        pixels = np.array([picture.pixels for picture in files.pictures])
        return {name: pixels[domain.x[:, 0]] for name, domain in files.items()}

    def _gather(self, index: _ImageIndex, used: frozenset[str], use_gpu: bool) -> Files:
        columns: _Columns = {
            "backbone": [self._backbone().fingerprint],
            "pixel_range": list(map(repr, index.pixel_range or ())),
        }
        if self.finetune:
            gathered = _ImageIndex(index.paths, index.pictures, index.pixel_range)
            gathered.update({name: replace(index[name], columns=columns) for name in index})
            gathered.backbone = self._backbone()
            return gathered
        names = [name for name in index if name in used]
        order = np.concatenate([index[name].x[:, 0] for name in names])
        paths, digests = [index.paths[i] for i in order], [index.pictures[i].digest for i in order]
        features = extract(
            self._backbone(), self.backbone, paths, digests, use_gpu, index.pixel_range
        )
        parts = np.split(features, np.cumsum([len(index[name].y) for name in names])[:-1])
        extracted = {
            name: replace(index[name], x=x, columns=columns)
            for name, x in zip(names, parts, strict=True)
        }
        return ReadFiles(index | extracted)

    def _backbone(self) -> Backbone:
        return load_backbone(self._code or self.backbone, self.weights, self.size)
