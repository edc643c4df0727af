"""The interface that the image models of all libraries share."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn

from study.core.errors import SettingError

Statistics = tuple[Sequence[float], Sequence[float]]
"""The mean and the standard deviation of red, green and blue, for pixels from 0 to 1."""


class Backbone(nn.Module):
    """Maps pixels (images, size, size, 3) from 0 to 255 to pooled features (images, features).

    Attributes:
        corrected: Whether an earlier release took other, wrong features from the same model.
        code_hash: The hash of the user's code, for a backbone of their own.
    """

    code_hash = ""
    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, statistics: Statistics, size: int, corrected: bool = False
    ) -> None:
        super().__init__()
        self.network = network.float()
        self.size = size
        self.corrected = corrected
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, 255 * torch.tensor(values))
        with torch.no_grad():
            self.features = self.eval().forward(torch.zeros(1, size, size, 3)).shape[1]

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalises the pixels and passes them through the network."""
        return self.network(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)).flatten(1)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and the normalisation, for run ids and the cache of features.

        A corrected backbone has another hash, so that nothing made from wrong features is reused.
        """
        content = hashlib.sha256(b"corrected" if self.corrected else b"")
        content.update(self.code_hash.encode())
        for values in self.state_dict().values():
            content.update(values.cpu().numpy().tobytes())
        return content.hexdigest()


@contextmanager
def trying_size(size: int, own_size: object) -> Iterator[None]:
    """Blames `size` for a failure in the block, unless it is the size the model was made for."""
    try:
        yield
    except Exception as error:  # Each library has its own error for a wrong shape.
        if size == own_size:
            raise
        remedy = f"Set size: {own_size}." if isinstance(own_size, int) else "Try another size."
        problem = f"is {size}, which the backbone does not take: {reason_of(error)} {remedy}"
        raise SettingError("size", problem) from error


def reason_of(error: Exception) -> str:
    """Returns the start of a library's error message, as one line that ends in a full stop."""
    return " ".join(str(error).split())[:300].rstrip(".") + "."
