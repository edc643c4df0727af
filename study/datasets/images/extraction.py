"""Extracts image features with a frozen backbone, once for each image."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import torch

from study.core.data import Array, PixelRange
from study.core.errors import InputError
from study.core.settings import digest
from study.datasets.readers import pictures
from study.datasets.readers.image_cache import cached
from study.nn.backbones import Backbone


def extract(
    backbone: Backbone,
    name: str,
    paths: Sequence[str],
    digests: Sequence[str],
    use_gpu: bool,
    pixel_range: PixelRange | None = None,
) -> Array:
    """Return the backbone's features (images, features), from the cache where possible.

    It computes in single precision throughout, so that every device gives the same features.
    """
    device = torch.device("cuda" if use_gpu else "cpu")
    network = deepcopy(backbone).to(device) if use_gpu else backbone

    def load(position: int) -> Array:
        try:
            content = pictures.read_unchanged(paths[position], digests[position])
        except OSError as error:
            raise InputError(str(error)) from error
        return pictures.pixels(content, backbone.size, pixel_range)

    def compute(positions: Sequence[int]) -> list[bytes]:
        images = torch.from_numpy(np.stack(list(threads.map(load, positions)))).to(device)
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            # On a CPU, small batches keep the activations in the processor's cache.
            values = torch.cat([network(part) for part in images.split(32 if use_gpu else 4)])
        return [row.tobytes() for row in values.cpu().numpy()]

    cache_name = digest([name, backbone.fingerprint, backbone.size, *(pixel_range or ())])
    features = np.empty((len(paths), backbone.features), np.float32)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for i, row in enumerate(
            cached(cache_name, f"extracting features with {name}", digests, compute)
        ):
            features[i] = np.frombuffer(row, np.float32)
    if use_gpu:
        network.cpu()
        torch.cuda.empty_cache()
    return features
