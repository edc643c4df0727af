"""Decodes changed latents, to show what each one does, and draws the results if x is an image."""

from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.methods.base import Method
from study.methods.generative.decoding import Generative
from study.nn.domains import Domains
from study.training.evaluation.latent_probes import ProbedRows, evenly_spaced

_MOVED_ROWS, _DRAWN_DOMAINS, _WALKED_LATENTS, _LARGEST_SIDE = 32, 6, 8, 128
_QUANTILES = (0.02, 0.2, 0.5, 0.8, 0.98)


def can_decode(model: Method) -> TypeGuard[Generative]:
    """Whether it is a built-in generative method. A subclass may call its decoder differently."""
    return isinstance(model, Generative) and type(model).__module__.startswith("study.")


class Decodings:
    """What a stack's decoders make of the rows x (runs, rows, features), whose latents are z.

    Attributes:
        moves: (runs, n, features). How far one standard deviation of a latent moves a feature, in
            the feature's standard deviations: the root mean square, with the sign of the mean.
        explained: For each run, the share of the variance of x that decoding restores.
    """

    def __init__(
        self, model: Generative, x: Tensor, z: Tensor, domains: Domains, data: Dataset
    ) -> None:
        self._model, self._x, self._z = model, x, z
        errors = (model.decoded(z, domains) - x).square().mean(1).sum(1)
        self.explained: list[float] = (1 - errors / x.var(1, correction=0).sum(1)).tolist()
        self._domain = domains.index.cpu().numpy()
        rows = evenly_spaced(z.shape[1], _MOVED_ROWS)
        some, moves = self._domains_of(self._domain[rows]), []
        for step in torch.diag_embed(z.std(1)).unbind(1):
            up, down = (model.decoded(z[:, rows] + sign * step[:, None], some) for sign in (1, -1))
            change = (up - down) / (2 * x.std(1, keepdim=True).clamp(min=1e-6))
            moves.append(change.square().mean(1).sqrt().copysign(change.mean(1)).cpu())
        self.moves: Array = torch.stack(moves, dim=1).nan_to_num(0, 0, 0).numpy()
        self._is_drawn = (
            bool(data.train_files) or 0 < max(data.picture_shape or [0]) <= _LARGEST_SIDE
        )
        if self._is_drawn:
            seen = np.unique(self._domain)
            self._drawn = seen[evenly_spaced(len(seen), _DRAWN_DOMAINS)]
            self._starts = np.searchsorted(self._domain, self._drawn)
            self._walks = self._walked()
            self._restyled = self._in_every_style() if model.has_styles else None

    def drawings(self, run: int, shown: Array, data: Dataset, probed: ProbedRows) -> dict[str, Any]:
        """Returns the pictures of a run's `Inspection`, by the names of its fields."""
        if not self._is_drawn:
            return {}
        x = self._x[run].cpu().numpy()

        def draw(values: Array, domain: Array) -> Array:
            if data.train_files:
                return _nearest_files(values, x, probed.in_train, data)
            return _as_pixels(values, domain, x, self._domain, data)

        pictures = {"walks": draw(self._walks[run, shown[:_WALKED_LATENTS]], self._drawn[0])}
        if self._restyled is not None:
            originals = draw(x[self._starts, None], self._drawn[:, None])
            pictures["restyled"] = np.concatenate(
                [originals, draw(self._restyled[run], self._drawn)], 1
            )
        return pictures | {"drawn_domains": self._drawn}

    def _walked(self) -> Array:
        """Returns (runs, n, quantiles, features): the first row, with one latent set to each."""
        z, steps = self._z, len(_QUANTILES)
        ranks = [round(quantile * (z.shape[1] - 1)) for quantile in _QUANTILES]
        values, domains = z.sort(1).values[:, ranks], self._domains_of(self._drawn[[0] * steps])
        masks = torch.eye(z.shape[2], dtype=torch.bool, device=z.device)
        walks = (self._model.decoded(values.where(mask, z[:, :1]), domains).cpu() for mask in masks)
        return torch.stack(list(walks), dim=1).numpy()

    def _in_every_style(self) -> Array:
        """Returns (runs, domains, domains, features): each domain's first row, in each style."""
        model, origin, columns = self._model, self._domains_of(self._drawn), []
        for domain in self._drawn:
            destination = self._domains_of(np.full(len(self._drawn), domain))
            z = model.restyled(self._z[:, self._starts], origin, destination)
            columns.append(model.decoded(z, destination).cpu())
        return torch.stack(columns, dim=2).numpy()

    def _domains_of(self, domain: Array) -> Domains:
        stack = self._model.stack
        sizes = np.bincount(domain, minlength=stack.shape.domains).tolist()
        return Domains(sizes, stack.device, stack.dtype)


def _nearest_files(values: Array, x: Array, in_train: Array, data: Dataset) -> Array:
    """Names the training image of any domain whose features have the smallest angle to each."""
    mean, candidates = x.mean(0), np.flatnonzero(in_train >= 0)
    real = x[candidates] - mean
    real /= np.linalg.norm(real, axis=1, keepdims=True).clip(min=1e-12)
    nearest = (np.nan_to_num(values - mean) @ real.T).argmax(-1)
    return np.vectorize(data.train_files.__getitem__, [object])(
        in_train[candidates][nearest]
    ).astype(str)


def _as_pixels(values: Array, domain: Array, x: Array, domain_of_x: Array, data: Dataset) -> Array:
    """Maps (..., features) to uint8 (..., height, width, colours), over the range of x."""
    if data.scaling:
        values, x = data.scaling.undo(values, domain), data.scaling.undo(x, domain_of_x)
    shares = np.nan_to_num((values - x.min()) / (np.ptp(x) or 1)).clip(0, 1)
    pixels = (
        (255 * shares).round().astype(np.uint8).reshape(*values.shape[:-1], *data.picture_shape)
    )
    if len(data.picture_shape) == 2:
        return pixels[..., None]
    return pixels if data.picture_shape[2] in (1, 3) else np.moveaxis(pixels, -3, -1)
