"""Moving averages of groups of rows, such as the class prototypes of each domain."""

import torch
from torch import Tensor, nn

from study.methods.batch import Batch


class MovingMeans(nn.Module):
    """The mean of each group's rows, averaged over the batches. The means start at zero.

    Args:
        momentum: The share of the old mean that an update keeps.
    """

    means: Tensor

    def __init__(self, runs: int, groups: int, size: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("means", torch.zeros(runs, groups, size))

    def update(self, values: Tensor, membership: Tensor) -> Tensor:
        """Add a batch, and return the new means (runs, groups, size), with its gradient.

        `values` is (runs, rows, size), and `membership` (runs, rows, groups) is each row's weight
        in each group. A group with no row in the batch keeps its mean.
        """
        totals = membership.sum(1)[..., None]
        of_batch = membership.mT @ values / totals.clamp(min=1e-12)
        old = self.means.clone()
        means = torch.where(totals > 0, of_batch.lerp(old, self.momentum), old)
        self.means.copy_(means.detach())
        return means


def one_hot(labels: Tensor, like: Tensor) -> Tensor:
    """Return labels (runs, rows) as zeros and ones, with the classes and type of logits `like`."""
    return (labels[..., None] == torch.arange(like.shape[2], device=like.device)).to(like.dtype)


def known_or_predicted(logits: Tensor, batch: Batch) -> Tensor:
    """Return each source row's label and each target row's predicted class, in one-hot form."""
    assert batch.y is not None
    return one_hot(torch.cat([batch.y, batch.target.of(logits).argmax(2)], dim=1), logits)


def by_domain(classes: Tensor, batch: Batch) -> Tensor:
    """Turn classes (runs, rows, classes) into groups (runs, rows, domains × classes)."""
    return (batch.domains.one_hot.T[..., None] * classes[:, :, None]).flatten(2)
