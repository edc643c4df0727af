"""Feature extraction and a fine-tuning step, against torchvision's transforms and a plain loop."""

import statistics
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2

from study.datasets import pictures
from study.datasets.extraction import extract
from study.datasets.image_folders import images_under
from study.launch.environment import environment
from study.methods.base import Member, Stack
from study.nn.backbones import load_backbone
from study.planning.plan import make_plan
from study.training.batches import StackedRows, batch_sizes
from study.training.finetuning import FineTuned
from study.training.loop import Loop
from training import seconds
from workloads import data_of

_NAME = "resnet18.a1_in1k"
_TO_TENSOR = (v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45], [0.23]))


def extraction(pacs: Path, device: torch.device) -> dict[str, float]:
    """Images a second, at 224 pixels and with an empty cache."""
    paths = list(images_under(pacs))[:: 50 if device.type == "cpu" else 2]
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


def fine_tuning(pacs: Path, device: torch.device) -> dict[str, float]:
    """Seconds a step of `pacs-finetune-small`. The plain step has only a linear classifier."""
    (planned,) = make_plan("pacs-finetune-small", [f"data.path={pacs}"]).runs
    settings, data = planned.run.method.settings, data_of(planned)
    stack = Stack([Member(settings, 0)], data.shape, device)
    model = planned.configuration.method(settings, stack)
    model.front = FineTuned(data.images, model)
    loop = Loop(model.to(device), StackedRows([data.train], stack, model.front))

    network = deepcopy(data.images.backbone.network).train().requires_grad_()
    network = nn.Sequential(network, nn.Linear(data.shape.features, data.outputs)).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    crop = v2.RandomResizedCrop(data.images.backbone.size, (data.images.crop_scale, 1))
    colours = v2.ColorJitter(0.3, 0.3, 0.3), v2.RandomGrayscale(0.1)
    transform = v2.Compose([crop, v2.RandomHorizontalFlip(), *colours, *_TO_TENSOR])

    def plain() -> None:
        total = 0
        for size in batch_sizes(data.shape, settings.batch_size, with_target=True):
            paths = [data.images.paths[i] for i in torch.randint(len(data.images.paths), (size,))]
            logits = network(_loaded(paths, transform).to(device))
            total += nn.functional.cross_entropy(logits, logits.argmax(1))
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
        total.item()

    steps = {"plain": plain, "ours": lambda: list(loop.advance(loop.step + 1))}
    rounds = [{name: seconds(step) for name, step in steps.items()} for _ in range(4)][1:]
    return {name: statistics.median(each[name] for each in rounds) for name in steps}


def _loaded(paths: list[str], transform: v2.Compose) -> Tensor:
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
