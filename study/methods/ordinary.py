"""Gives a run dimension to the ordinary PyTorch modules inside a user's method."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from study.methods.base import Method, Stack
from study.nn.stacking.module import INNER, Stacked


class _WithStackedModules(Method):
    """Builds the method once more for each further run, to get that run's ordinary modules."""

    written: ClassVar[type[Method]]
    ordinary: ClassVar[Sequence[str]]
    is_stackable: ClassVar[bool]

    def __init__(self, settings: Any, stack: Stack) -> None:
        super().__init__(settings, stack)
        models: list[Method] = [self]
        for member in stack.members[1:] if self.ordinary else ():
            with (alone := Stack([member], stack.shape, stack.device, stack.dtype)).global_seed():
                models.append(self.written(member.settings, alone))
        for path in self.ordinary:
            copies = [model.get_submodule(path) for model in models]
            self.set_submodule(path, Stacked(copies, stack.noise))

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        """Return what planning has found out."""
        return cls.is_stackable


def with_stacked_modules(
    method: type[Method], paths: Sequence[str], stackable: bool = True
) -> type[Method]:
    """Return a subclass of `method` in which the modules at these paths are `Stacked`."""
    members = {"written": method, "ordinary": tuple(paths), "is_stackable": stackable}
    bases = (_WithStackedModules, method)
    return type(method.__name__, bases, members | {"__module__": method.__module__})


def ordinary_modules(one: nn.Module, two: nn.Module, prefix: str = "") -> Iterator[str]:
    """Yield the paths of the modules that are the same in a stack of `one` run and of `two`."""
    others = dict(two.named_children())
    for name, part in one.named_children():
        if isinstance(part, Stacked) or name not in others:
            continue
        shapes, other = (
            [values.shape for values in module.state_dict().values()]
            for module in (part, others[name])
        )
        is_container = isinstance(part, nn.ModuleList | nn.ModuleDict)
        is_random = any(isinstance(layer, _DropoutNd) for layer in part.modules())
        if shapes == other and (shapes or is_random) and not is_container:
            yield prefix + name
        else:
            yield from ordinary_modules(part, others[name], f"{prefix}{name}.")


def stack_as_stored(model: Method, names: Sequence[str]) -> None:
    """Make `Stacked` the modules of one run's model that were so in the stored `state_dict`."""
    for path in {name.partition(f".{INNER}.")[0] for name in names if f".{INNER}." in name}:
        if not isinstance(module := model.get_submodule(path), Stacked):
            model.set_submodule(path, Stacked([module], model.stack.noise))
