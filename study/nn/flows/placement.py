"""Runs modules that assume the CPU and single precision on any device, in any precision."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def register_plain_tensors(network: nn.Module) -> None:
    """Turns tensor attributes into non-persistent buffers, so that `Module.to` moves them."""
    for module in network.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor):
                delattr(module, name)
                module.register_buffer(name, value, persistent=False)


@contextmanager
def placed_like(example: Tensor) -> Iterator[None]:
    """Gives CPU and float32 tensors inside the block the device and dtype of `example`."""
    default = torch.get_default_dtype()
    if example.is_cpu and example.dtype == default:
        yield
        return
    torch.set_default_dtype(example.dtype)
    try:
        with example.device, _Placement(example.device, example.dtype):
            yield
    finally:
        torch.set_default_dtype(default)


class _Placement(TorchFunctionMode):
    """Converts the tensors that a default device and a default dtype do not affect.

    These come from casts such as `x.type(torch.Tensor)` and `x.float()`, from
    `torch.Tensor([...])`, from NumPy, from a list or from a global variable.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._device = device
        self._dtype = dtype
        self._moved: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        args = self._place(args)
        kwargs = {name: self._place(value) for name, value in (kwargs or {}).items()}
        if func is Tensor.float:
            return args[0].to(self._dtype)
        if func is Tensor.type and (target := args[1] if args[1:] else kwargs.get("dtype")):
            return args[0].to(self._dtype_for(target))
        if func in (Tensor.numpy, Tensor.__array__):
            args = (args[0].cpu(), *args[1:])
        return func(*args, **kwargs)

    def _place(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._place(item) for item in value)
        if not isinstance(value, Tensor):
            return value
        dtype = self._dtype_for(value.dtype)
        if (value.device, value.dtype) == (self._device, dtype):
            return value
        # A tensor is moved only once, so that later operations see what is written into it.
        if value not in self._moved:
            self._moved[value] = value.to(self._device, dtype)
        return self._moved[value]

    def _dtype_for(self, target: Any) -> torch.dtype:
        """Returns the dtype to use for a dtype, a class like `torch.LongTensor`, or its name."""
        if isinstance(target, str):
            target = pkgutil.resolve_name(target)
        if not isinstance(target, torch.dtype):
            target = torch.float32 if target is Tensor else target.dtype
        return self._dtype if target == torch.float32 else target
