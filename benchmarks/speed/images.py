"""Times feature extraction and fine-tuning against torchvision's transforms and a plain loop."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler
from torchvision.transforms import v2

from study.core.data import Dataset
from study.core.settings import TrainingSettings
from study.datasets.find.index import files_under
from study.datasets.images.extraction import extract
from study.datasets.readers import pictures
from study.launch.ray_tune.environment import environment
from study.nn.backbones import load_backbone
from study.nn.precision import has_bfloat16
from study.planning.plan import make_plan
from study.training.data.batches import batch_sizes
from training import seconds, side_by_side, stacked
from workloads import data_of

_NAME = "resnet18.a1_in1k"
_TO_TENSOR = (v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45], [0.23]))


def extraction(pacs: Path, device: torch.device) -> dict[str, float]:
    """Measures images per second, at 224 pixels and with an empty cache."""
    paths = list(filter(pictures.is_image, files_under(pacs)))[:: 50 if device.type == "cpu" else 2]
    network = timm.create_model(_NAME, pretrained=True, num_classes=0).eval().to(device)
    transform = v2.Compose([v2.Resize((224, 224), v2.InterpolationMode.BICUBIC), *_TO_TENSOR])
    backbone = load_backbone(f"timm/{_NAME}", None, 224)
    digests = [pictures.content_digest(Path(path).read_bytes()) for path in paths]

    @torch.inference_mode()
    def plain() -> None:
        for start in range(0, len(paths), 32):
            network(_loaded(paths[start : start + 32], transform).to(device)).cpu()

    with TemporaryDirectory() as cache, environment({"XDG_CACHE_HOME": cache}):
        ours = seconds(lambda: extract(backbone, _NAME, paths, digests, device.type == "cuda"))
    return {"plain": len(paths) / seconds(plain), "ours": len(paths) / ours}


def fine_tuning(
    pacs: Path, device: torch.device, overrides: Sequence[str] = ()
) -> dict[str, float]:
    """Times a step of `pacs-blocks`. The baseline trains the whole backbone, and a linear head."""
    runs = make_plan("pacs-blocks", [f"data.path={pacs}", *overrides]).runs[:1]
    settings, data = runs[0].run.method.settings, data_of(runs[0])
    # On a GPU a round must be long, or the plain loop would use only prefetched batches.
    steps = 2 if device.type == "cpu" else 100
    if data.shape.frozen_blocks:
        stacked(runs, device, 10 * steps)()  # This fills the cache for the steps that are timed.
    with closing(plain_fine_tuning(data, settings, device)) as losses:
        makers = {
            "plain": lambda: lambda: list(islice(losses, steps))[-1].item(),
            "ours": lambda: stacked(runs, device, steps),
        }
        timings = side_by_side(makers, device, rounds=3)
    return timings | {name: timings[name] / steps for name in makers}


def plain_fine_tuning(
    data: Dataset, settings: TrainingSettings, device: torch.device
) -> Iterator[Tensor]:
    """Trains the backbone and a linear classifier, one step for each loss that it yields.

    A step has as many images as that of a method that uses the target, but all come from the
    sources. The losses stay on the device. Closing the iterator ends the loader's workers.
    """
    images, on_cuda = data.images, device.type == "cuda"
    backbone = deepcopy(images.backbone.network).train().requires_grad_()
    classifier = nn.Linear(data.shape.features, data.outputs)
    network = nn.Sequential(backbone, nn.Flatten(), classifier)
    network.to(device, memory_format=torch.channels_last)
    groups = [
        {"params": backbone.parameters(), "lr": settings.lr * images.backbone_lr},
        {"params": classifier.parameters()},
    ]
    shared = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True, **shared)
    else:
        optimizer = torch.optim.AdamW(groups, **shared)

    sources = _SourceImages(data)
    loader = DataLoader(
        sources,
        batch_size=sum(batch_sizes(data.shape, settings.batch_size, with_target=True)),
        sampler=RandomSampler(sources, replacement=True, num_samples=sys.maxsize),
        num_workers=torch.get_num_threads(),
        pin_memory=on_cuda,
    )
    mean, std = (
        values.to(device)[:, None, None] for values in (images.backbone.mean, images.backbone.std)
    )
    in_bfloat16 = images.mixed_precision and has_bfloat16(device)
    torch.backends.cudnn.benchmark = True
    for pixels, labels in loader:
        pixels = pixels.to(device, non_blocking=on_cuda)
        inputs = (pixels.to(torch.float32, memory_format=torch.channels_last) - mean) / std
        with torch.autocast(device.type, torch.bfloat16, in_bfloat16):
            loss = cross_entropy(network(inputs), labels.to(device, non_blocking=on_cuda))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.detach()


class _SourceImages(torch.utils.data.Dataset):
    """The labelled training images, augmented, as (3, size, size) in uint8 with their labels."""

    def __init__(self, data: Dataset) -> None:
        images, size = data.images, data.images.backbone.size
        rows = data.train.first(data.shape.sources)
        self._paths = [images.paths[int(position)] for position in rows.x[:, 0]]
        self._labels = rows.y.tolist()
        bicubic = v2.InterpolationMode.BICUBIC
        crop = v2.RandomResizedCrop(size, (images.crop_scale, 1), interpolation=bicubic)
        crop_flip = [crop, v2.RandomHorizontalFlip()]
        changes = {
            "none": [v2.Resize((size, size), bicubic)],
            "crop_flip": crop_flip,
            "crop_flip_colour": [
                *crop_flip,
                v2.ColorJitter(0.3, 0.3, 0.3),
                v2.RandomGrayscale(0.1),
            ],
        }
        self._transform = v2.Compose([*changes[images.augment], v2.PILToTensor()])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self._transform(Image.open(self._paths[row]).convert("RGB")), self._labels[row]


def _loaded(paths: list[str], transform: v2.Compose) -> Tensor:
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
