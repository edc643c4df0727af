"""Keeps a GPU from rounding single precision to TF32, which has ten bits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from study.core.user_code.torch_settings import torch_settings_restored


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns TF32 off inside the block, by whichever of PyTorch's flags it was turned on."""
    backends: Any = torch.backends
    with torch_settings_restored():
        # Other code may read the older flags, which raises unless they agree with the newer ones.
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for owner in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            owner.fp32_precision = "ieee"
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16. Emulating it is slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def bfloat16_if(is_used: bool, device: torch.device) -> AbstractContextManager[object]:
    """Computes in mixed precision within the block, if `is_used`."""
    # A CUDA graph cannot hold autocast's cache of converted weights.
    return (
        torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
        if is_used
        else nullcontext()
    )
