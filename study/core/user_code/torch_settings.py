"""Keeps what a user's code sets for all of PyTorch from reaching any other code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SETTINGS = {
    "get_default_dtype": "set_default_dtype",
    "get_default_device": "set_default_device",
    "get_num_threads": "set_num_threads",
    "is_grad_enabled": "set_grad_enabled",
    "is_anomaly_enabled": "set_anomaly_enabled",
    "get_deterministic_debug_mode": "set_deterministic_debug_mode",
}
"""The functions of `torch` that read and that change each setting."""


@contextmanager
def torch_settings_restored() -> Iterator[None]:
    """Restores the settings after the block. It does not import PyTorch."""
    torch = sys.modules.get("torch")
    before = {read: getattr(torch, read)() for read in _SETTINGS} if torch else {}
    try:
        yield
    finally:
        for read, value in before.items():
            if getattr(torch, read)() != value:
                getattr(torch, _SETTINGS[read])(value)
