"""Wraps any component-wise nflows transform as a flow. Such a flow trains as a stack of one."""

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
    """Applies an nflows transform, with one instance for each domain.

    `name` has the form `package.module:Class`. The class receives `arguments`, and the number of
    components if it takes `shape` or `features`. It computes on the model's device and in the
    model's precision, even if it was written for the CPU.
    """

    def __init__(self, name: str, arguments: Mapping[str, Any], n: int, domains: int) -> None:
        super().__init__()
        try:
            transform = pkgutil.resolve_name(name)
            accepted = inspect.signature(transform).parameters
            size = {"shape": [n], "features": n}
            size = {key: value for key, value in size.items() if key in accepted}
            self.transforms = nn.ModuleList(transform(**size, **arguments) for _ in range(domains))
            jacobian = self._perturbed_jacobian(transform(**size, **arguments), n)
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
    def _perturbed_jacobian(transform: nn.Module, n: int) -> Tensor:
        """Returns the Jacobian at perturbed parameters, since many flows start as the identity."""
        for parameter in transform.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        z = torch.linspace(-2.0, 2.0, 2 * n).view(2, n)
        jacobian: Tensor = torch.autograd.functional.jacobian(lambda z: transform(z)[0], z)
        return jacobian[0, :, 0]

    def forward(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        """Maps z (1, rows, n) to z̃ of the same shape and log |det ∂z̃/∂z| (1, rows)."""
        parts = zip(self.transforms, z[0].split(domains.sizes), strict=True)
        with placed_like(z):
            z_tilde, log_det = zip(*(flow(part) for flow, part in parts if len(part)), strict=True)
            return torch.cat(z_tilde)[None], torch.cat(log_det)[None]
