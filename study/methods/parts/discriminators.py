"""Discriminators that each tell one source from the target."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from study.methods.base import Batch, Stack
from study.methods.parts import networks


class SourceDiscriminators(nn.ModuleList):
    """A network with one hidden layer for each source. Its logit is high for a source's row."""

    def __init__(self, settings: networks.NetworkSettings, stack: Stack, latents: int) -> None:
        sizes = [latents, settings.width, 1]
        super().__init__(networks.mlp(sizes, settings, stack) for _ in range(stack.shape.sources))

    def losses(self, z: Tensor, batch: Batch, source_share: float = 1.0) -> Tensor:
        """Return the mean logistic loss on each source and on the target, (2, runs, sources).

        A source's rows have the label `source_share`, and the target's have 1 − `source_share`.
        """

        def loss(logits: Tensor) -> Tensor:
            return (F.softplus(logits) - source_share * logits).mean((1, 2))

        *sources, target = z.split(batch.domains.sizes, dim=1)
        pairs = [
            torch.stack([loss(network(rows, batch.domains)), loss(-network(target, batch.domains))])
            for network, rows in zip(self, sources, strict=True)
        ]
        return torch.stack(pairs, dim=2)
