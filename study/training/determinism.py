"""Makes CUDA give the same result every time, in full single precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Turns deterministic algorithms on and TF32 off inside the block.

    The CPU needs neither change. If a user's operation has no deterministic version, PyTorch warns
    and still runs it.
    """
    if device.type != "cuda":
        yield
        return
    # cuBLAS reads this variable when it is first used.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    flags = [
        (matmul, "allow_tf32", False),
        (cudnn, "allow_tf32", False),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ]
    previous_values = [getattr(owner, name) for owner, name, _ in flags]
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    warned_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        for owner, name, value in flags:
            setattr(owner, name, value)
        torch.use_deterministic_algorithms(True, warn_only=True)
        yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic, warn_only=warned_only)
        for (owner, name, _), value in zip(flags, previous_values, strict=True):
            setattr(owner, name, value)
