"""Derives independent random streams from one seed."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Returns the random stream for one purpose, such as the batches of restart `index`."""
    key = (zlib.crc32(purpose.encode()), index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def derive(seed: int, purpose: str, index: int = 0) -> int:
    """Returns an integer seed for one purpose, for a library that has its own generator."""
    return int(generator(seed, purpose, index).integers(2**32))
