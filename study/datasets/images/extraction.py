"""Features of a frozen backbone, computed once for each image."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import torch

from study.core.data import Array
from study.core.errors import InputError
from study.core.settings import digest
from study.datasets.images.cache import cached
from study.datasets.readers import pictures
from study.nn.backbones import Backbone


def extract(
    backbone: Backbone, name: str, paths: Sequence[str], digests: Sequence[str], use_gpu: bool
) -> Array:
    """(images, features). Single precision throughout, so that every device gives the same."""
    device = torch.device("cuda" if use_gpu else "cpu")
    network = deepcopy(backbone).to(device) if use_gpu else backbone

    def load(position: int) -> Array:
        try:
            content = pictures.read_unchanged(paths[position], digests[position])
        except OSError as error:
            raise InputError(str(error)) from error
        return pictures.pixels(content, backbone.size)

    def compute(positions: Sequence[int]) -> list[bytes]:
        images = torch.from_numpy(np.stack(list(threads.map(load, positions)))).to(device)
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            # A few at a time keeps a CPU's activations in its cache.
            values = torch.cat([network(part) for part in images.split(32 if use_gpu else 4)])
        return [row.tobytes() for row in values.cpu().numpy()]

    recipe = digest([name, backbone.fingerprint, backbone.size])
    features = np.empty((len(paths), backbone.features), np.float32)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for i, row in enumerate(
            cached(recipe, f"extracting features with {name}", digests, compute)
        ):
            features[i] = np.frombuffer(row, np.float32)
    if use_gpu:
        network.cpu()
        torch.cuda.empty_cache()
    return features
