"""A small folder of made-up images, and a small backbone with random weights."""

import hashlib
import re
from itertools import product

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

BACKBONE = "timm/test_resnet"


def make_images(root, domains=("clean", "grainy", "noisy")):
    """Write images whose colour is the class, and whose amount of noise is the domain."""
    random = np.random.default_rng(0)
    for noise, domain in enumerate(domains, 1):
        for channel, name in enumerate(["fire engine", "leaf"]):
            (folder := root / domain / name).mkdir(parents=True)
            for i in range(6):
                pixels = random.integers(40 * noise, size=(24, 20, 3)) + 130 * np.eye(3)[channel]
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"image {i}.png")
    return root


def make_weights(path, seed=0):
    """Save random weights for `BACKBONE` at `path`, and return the path."""
    import timm  # It needs torchvision, which `make test-torch` lacks.

    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        # By default the residual branches start at zero, and nothing in them would be tested.
        network = timm.create_model(BACKBONE.removeprefix("timm/"), zero_init_last=False)
        save_file(network.state_dict(), path)
    return path


def write_images(root, *patterns):
    """Write a different small image at each path. `{a,b}` in a pattern stands for both."""
    paths = [path for pattern in patterns for path in _expanded(pattern)]
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        colours = hashlib.sha256(path.encode()).digest()[:12]
        Image.frombytes("RGB", (2, 2), colours).save(root / path, "png")
    return paths


def _expanded(pattern):
    parts = re.split(r"\{(.*?)\}", pattern)
    choices = [part.split(",") if i % 2 else [part] for i, part in enumerate(parts)]
    return map("".join, product(*choices))
