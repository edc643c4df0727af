"""Any component-wise nflows transform as the flow. These train as a stack of one."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from study.core.errors import SettingError
from study.nn.domains import Domains
from study.nn.flows.base import Flow
from study.nn.flows.placement import placed_like, register_plain_tensors


class NflowsFlow(Flow):
    """One instance per domain of the transform that `name`, a `package.module:Class`, refers to.

    The class receives `arguments`, and the number of components if it takes `shape` or `features`.
    It computes on the model's device and in its precision, even if it was written for the CPU.
    """

    def __init__(self, name: str, arguments: Mapping[str, Any], n: int, domains: int) -> None:
        super().__init__()
        try:
            transform = pkgutil.resolve_name(name)
            taken = inspect.signature(transform).parameters
            size = {"shape": [n], "features": n}
            size = {key: value for key, value in size.items() if key in taken}
            self.transforms = nn.ModuleList(transform(**size, **arguments) for _ in range(domains))
            jacobian = self._probe(transform(**size, **arguments), n)
        except Exception as error:
            raise SettingError(
                "flow",
                f"is {name}, which fails with {error!r}. Check the name and flow_args; the "
                "transform must take any real number, so nflows' splines need tails: linear.",
            ) from error
        if not torch.equal(jacobian, jacobian * torch.eye(n)):
            raise SettingError("flow", f"is {name}, which mixes components. Use one that does not.")
        register_plain_tensors(self.transforms)

    @staticmethod
    def _probe(transform: nn.Module, n: int) -> Tensor:
        """The Jacobian away from the initial parameters, where many transforms are the identity."""
        for parameter in transform.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        z = torch.linspace(-2.0, 2.0, 2 * n).view(2, n)
        jacobian: Tensor = torch.autograd.functional.jacobian(lambda z: transform(z)[0], z)
        return jacobian[0, :, 0]

    def forward(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        parts = zip(self.transforms, z[0].split(domains.sizes), strict=True)
        with placed_like(z):
            z_tilde, log_det = zip(*(flow(part) for flow, part in parts if len(part)), strict=True)
            return torch.cat(z_tilde)[None], torch.cat(log_det)[None]
