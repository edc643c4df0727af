"""iMSDA's generative model, fitted by natural gradient, with an estimate of n_s."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from study.core.data import DataShape, Rows
from study.core.errors import SettingError
from study.core.seeds import derive
from study.core.settings import Mark, TrainingSettings, Weight
from study.methods.base import Batch, Stack, needs_domains
from study.methods.generative.decoding import Generative
from study.methods.parts.curved_subspace import CurvedSubspace
from study.methods.parts.natural_gradient import NaturalGradient
from study.methods.parts.networks import Width
from study.methods.parts.subspace import Subspace
from study.methods.phases import MAIN, Group
from study.nn.domains import Domains
from study.nn.flows import Affine
from study.nn.invertible import InvertibleMLP

MAX_PARAMETERS = 4096
"""A step's time grows with the cube of the number of parameters, and its memory with the square."""
_FIRST_SMOOTHNESS, _LAST_SMOOTHNESS = 0.3, 0.005
_MIN_INFORMATION = 0.1
"""A latent counts as changing if it has more than this many nats about the domain."""
_SATURATION = 0.5
"""The penalty is level well above this information, so that it does not rotate z_s."""


class ImsdaNaturalSettings(TrainingSettings):
    """Settings of `imsda_natural`, which can estimate `n_s`.

    Attributes:
        latents: The number of latents. x is projected on this many principal components. The
            default is the size of x.
        autoencoder_steps: If it is above 0, an autoencoder is first trained for this many steps,
            and reduces x to `latents` numbers in place of PCA. Use it for pixels, which lie near
            a curved surface.
        n_s: The number of latents that may change with the domain. By default all may, and the
            method counts those that do.
        depth: The number of nonlinear layers in the invertible encoder. The default is as many as
            2,000 parameters allow, from 6 to 20.
        sparsity: The weight of a penalty that makes as few latents change as possible.
        sparsity_start: The fraction of the steps before that penalty starts. From the first step
            it would suppress latents that have not yet been found.
        damping: What is added to the diagonal of the Fisher matrix.
    """

    latents: Width
    autoencoder_steps: NonNegativeInt = 0
    n_s: Width | None = None
    depth: Annotated[int, Field(ge=0, le=64)]
    sparsity: Weight = 0.25
    sparsity_start: Annotated[float, Field(ge=0, le=1)] = 0.25
    damping: Annotated[PositiveFloat, Mark.PER_RUN] = 0.01


class ImsdaNatural(Generative):
    """Fits the model of `imsda_exact` by natural gradient, and finds out which latents change.

    The model is from Kong et al., "Partial Identifiability for Domain Adaptation", ICML 2022, and
    the estimator is this project's. Every latent has a mean and a scale in each domain u:

        loss = −log N((z − m_u) / s_u; 0, I) + Σ log s_u − log |det ∂z/∂h|
               + sparsity × Σ tanh(the latent's information about the domain / 0.5)

    h (runs, rows, latents) is the whitened principal components of x, and z is an invertible
    function of h. The encoder's bends start smooth, and may sharpen as training goes on. The
    latents whose m and s differ between the domains are z_s, and come last. Labels are not used.
    """

    Settings = ImsdaNaturalSettings
    uses_target = True
    smoothness: Tensor

    def __init__(self, settings: ImsdaNaturalSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        if settings.latents > (features := stack.shape.features):
            raise SettingError("latents", f"must be at most the {features} features of x.")
        if (settings.n_s or 0) > settings.latents:
            raise SettingError("n_s", f"must be at most the {settings.latents} latents.")
        self.changing = settings.n_s
        self.subspace: Subspace | CurvedSubspace = Subspace(stack.size, features, settings.latents)
        if steps := settings.autoencoder_steps:
            seeds = [derive(member.seed, "autoencoder") for member in stack.members]
            self.subspace = CurvedSubspace(seeds, features, settings.latents, steps)
        self.encoder = InvertibleMLP(settings.latents, settings.depth, stack.weights)
        self.flow = Affine(stack.size, settings.latents, stack.shape.domains)
        count = _count_parameters(settings.latents, settings.depth, stack.shape)
        self.natural = NaturalGradient(stack.size, count)
        self.damping, self.sparsity = stack.per_run("damping"), stack.per_run("sparsity")
        self.register_buffer("smoothness", torch.full((stack.size, 1, 1), _FIRST_SMOOTHNESS))

    def prepare(self, run: int, rows: Rows) -> None:
        """Fit one run's principal components, or its autoencoder."""
        self.subspace.fit(run, rows.x)

    def parameter_groups(self) -> dict[str, Group]:
        """Use plain gradient descent, so that a step follows the natural gradient."""
        return {MAIN: Group([self.encoder, self.flow], optimizer="sgd", betas=(0.0, 0.0))}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, (runs,). Its gradient is the natural gradient."""
        ratio = _LAST_SMOOTHNESS / _FIRST_SMOOTHNESS
        self.smoothness.copy_(_FIRST_SMOOTHNESS * ratio**batch.progress)
        trace = self.encoder.trace(self.subspace(batch.x), self.smoothness)
        mean, log_scale = map(batch.domains.spread, self.flow.parameters())
        losses = -self._log_prior(trace.z, mean, log_scale) - trace.log_det
        *of_encoder, of_mean, of_scale = torch.autograd.grad(
            losses.sum(), [*trace.row_parameters, mean, log_scale]
        )
        of_flow = torch.cat([of_mean, of_scale], 2).mT[:, :, None] * batch.domains.one_hot
        gradients = torch.cat([*trace.row_gradients(of_encoder), of_flow.flatten(1, 2)], dim=1)
        weight = self.sparsity * (batch.progress >= self.settings.sparsity_start)
        penalty = weight * (self._information() / _SATURATION).tanh().sum(1)
        of_penalty = torch.cat(torch.autograd.grad(penalty.sum(), [*self.flow.parameters()]), 1)
        of_penalty = F.pad(of_penalty.flatten(1), (gradients.shape[1] - of_penalty[0].numel(), 0))
        direction = self.natural(gradients, of_penalty, self.damping, batch.counter)
        values = torch.cat([parameter.flatten(1) for parameter in self.parameters()], dim=1)
        return {
            "loss": (losses.mean(1) + penalty).detach()
            + (direction * (values - values.detach())).sum(1)
        }

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return z. Without `n_s`, it is sorted by how much each latent changes."""
        z = self.encoder.trace(self.subspace(x), self.smoothness).z
        return z.take_along_dim(self._order(), dim=2)

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        """Standardise the changing ones of `encode`'s latents, and return the log-determinant."""
        counts = self.estimate_changing()
        n_s = (self.changing or 0) if counts is None else counts.clamp(min=1)[:, None, None]
        is_changing = torch.arange(z.shape[2], 0, -1, device=z.device) <= n_s
        mean, log_scale = (
            domains.spread(values).take_along_dim(self._order(), dim=2) * is_changing
            for values in self.flow.parameters()
        )
        return (z - mean) * (-log_scale).exp(), -log_scale.sum(2)

    def decoded(self, z: Tensor, domains: Domains) -> Tensor:
        """Return x = g(z), which lies in the subspace."""
        unsorted = z.take_along_dim(self._order().argsort(dim=2), dim=2)
        return self.subspace.inverse(self.encoder.inverse(unsorted, self.smoothness))

    def elbo(self, x: Tensor, domains: Domains) -> Tensor:
        """Return log p(x | u), (runs, rows), with Gaussian noise outside the subspace."""
        trace = self.encoder.trace(self.subspace(x), self.smoothness)
        log_prior = self._log_prior(trace.z, *map(domains.spread, self.flow.parameters()))
        return log_prior + trace.log_det + self.subspace.log_density_of_rest(x)

    def estimate_changing(self) -> Tensor | None:
        """Return the number of latents that change, (runs,), unless `n_s` is given."""
        return None if self.changing else (self._information() > _MIN_INFORMATION).sum(1)

    def _order(self) -> Tensor:
        """Return the position in the encoder's output of each latent, (runs, 1, latents)."""
        information = self._information() * (not self.changing)
        return information.argsort(dim=1, stable=True)[:, None]

    def _log_prior(self, z: Tensor, mean: Tensor, log_scale: Tensor) -> Tensor:
        """Return log p(z | u), (runs, rows). A given `n_s` fixes m and s of the other latents."""
        if self.changing:
            is_changing = torch.arange(z.shape[2], 0, -1, device=z.device) <= self.changing
            mean, log_scale = mean * is_changing, log_scale * is_changing
        standard = (z - mean) * (-log_scale).exp()
        return -(standard.square() / 2 + log_scale + math.log(2 * math.pi) / 2).sum(2)

    def _information(self) -> Tensor:
        """Return each latent's log (pooled spread / spread within domains), (runs, latents)."""
        mean, log_scale = self.flow.mean, self.flow.log_scale
        pooled = mean.var(2, correction=0) + (2 * log_scale).exp().mean(2)
        return pooled.log() / 2 - log_scale.mean(2)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the one recipe, which was tuned on `domain_shift` data."""
        budget = {"steps": 800, "batch_size": 2048, "lr": 0.5, "schedule": "cosine", "clip": 2.0}
        written = str(given.get("latents")).removesuffix(".0")
        latents = int(written) if written.isdecimal() else shape.features
        fitting = (d for d in range(21) if _count_parameters(latents, d, shape) <= 2000)
        return budget | {"checkpoints": 2, "depth": max([6, *fitting]), "latents": latents}

    @classmethod
    def declines(cls, settings: ImsdaNaturalSettings, shape: DataShape) -> str | None:
        """Decline a fine-tuned backbone, too many latents, and data with only one domain."""
        if shape.finetune:
            return "it cannot whiten the features of a backbone that is being fine-tuned"
        if (count := _count_parameters(settings.latents, settings.depth, shape)) > MAX_PARAMETERS:
            return (
                f"it would have {count} parameters, over {MAX_PARAMETERS}; lower latents or depth"
            )
        return needs_domains(shape)

    @classmethod
    def stackable(cls, settings: ImsdaNaturalSettings) -> bool:
        """Return True: all layers have a run dimension."""
        return True

    @classmethod
    def idle(cls, settings: ImsdaNaturalSettings, shape: DataShape) -> dict[str, str]:
        """Return `optimizer`, which the method replaces."""
        return {"optimizer": "with the natural gradient"}


def _count_parameters(n: int, depth: int, shape: DataShape) -> int:
    return n * ((depth + 1) * (n + 1) + 2 * depth + 2 * shape.domains)
