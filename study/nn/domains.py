"""Which rows of a batch belong to which domain."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Domains:
    """Rows lie in the order of their domains, in the same way for every run of a stack.

    Attributes:
        sizes: The number of rows of each domain, which may be zero.
        index: (rows,), each row's domain.
        one_hot: (domains, rows).
    """

    def __init__(self, sizes: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
        self.sizes = list(sizes)
        self.index = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(device)
        self.one_hot = torch.eye(len(sizes), device=device, dtype=dtype)[:, self.index]

    def spread(self, values: Tensor) -> Tensor:
        """Gives each row its domain's value: (runs, n, domains) -> (runs, rows, n)."""
        return (values @ self.one_hot).mT
