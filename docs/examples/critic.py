"""Two methods that need more than one loss: a critic with its own optimiser, and a mean teacher."""

from copy import deepcopy

import torch
from torch import Tensor

from study.plugins import Adapter, AdapterSettings, Batch, Group, Phase, Stack, builtin, mlp


class Wasserstein(Adapter):
    """A critic estimates the distance from sources to target, and the encoder reduces it."""

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.critic = mlp([settings.latents, 32, 1], settings, stack)

    def parameter_groups(self) -> dict[str, Group]:
        return {"critic": Group([self.critic], optimizer="adamw", lr=1e-3, weight_decay=0)}

    def update_phases(self) -> dict[str, Phase]:
        return {"critic": Phase(self.critic_loss, ["critic"], repeats=2), "main": Phase(self.loss)}

    def distance(self, z: Tensor, batch: Batch) -> Tensor:
        scores = self.critic(z, batch.domains)
        return batch.sources.of(scores).mean((1, 2)) - batch.target.of(scores).mean((1, 2))

    def critic_loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.encoder(batch.x, batch.domains).detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(z, batch.domains).sum(), z, create_graph=True)
        penalty = (slope.norm(dim=2) - 1).square().mean(1)
        return {"penalty": penalty, "loss": 10 * penalty - self.distance(z, batch)}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.encoder(batch.x, batch.domains)
        cross_entropy = self.cross_entropy(self.classifier(z, batch.domains), batch)
        distance = self.distance(z, batch)
        return {"distance": distance, "loss": cross_entropy + self.weight(batch) * distance}


class TaughtDan(builtin("dan")):
    """DAN whose encoder, on a noisy view, is also held to a moving average of itself."""

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.teacher = deepcopy(self.encoder).requires_grad_(False)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        terms = super().loss(batch)
        student = self.encoder(batch.augmented(), batch.domains)
        gap = batch.target.of(student - self.teacher(batch.x, batch.domains)).square().mean((1, 2))
        return terms | {"gap": gap, "loss": terms["loss"] + batch.progress * gap}

    def end_of_step(self, batch: Batch) -> None:
        for average, value in zip(
            self.teacher.parameters(), self.encoder.parameters(), strict=True
        ):
            average.lerp_(value, 0.05)
