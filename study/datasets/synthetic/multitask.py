"""The `multitask` kind of data: the synthetic process of the ERM-ICA paper."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from study.core.data import Array, Dataset, Latents, Rows
from study.core.seeds import generator
from study.core.settings import Seed
from study.datasets.base import DataKind
from study.datasets.domain import MAX_GENERATED_VALUES, Files, check_size
from study.datasets.synthetic.mixing import leaky_relu

_DRAWS = 1000
_VALUES_AT_ONCE = 2**16


class Multitask(DataKind):
    """Synthetic data with d independent latents z, inputs x = g(z), and k tasks linear in z.

    The process is from Ahuja et al., "Towards Efficient Representation Identification in Supervised
    Learning", CLeaR 2022.

        y = 50 Γz / √d + N(0, I),          Γ ~ N(0, 1)    for regression
        y ~ Bernoulli(sigmoid(Γz / √d)),   Γ ~ N(0, 10)   for classification

    Adding tasks leaves the existing ones unchanged.

    Attributes:
        latents: The number of latents d, which is also the size of x.
        tasks: The number of tasks k.
        task: The kind of every task: `regression`, or binary `classification`.
        distribution: The distribution of each latent: `binary` on {0, 1}, `uniform` on [0, 1], or
            `laplace`.
        weights: `normal` draws Γ at random. `ones` puts ones in place of the normal draws, which is
            the paper's process for a single task.
        samples: The number of training rows, and of test rows. The validation set has a quarter as
            many.
        seed: A fixed seed for the data. By default each run's seed draws its data too.
    """

    latents: Annotated[int, Field(ge=2, le=256)] = 16
    tasks: Annotated[int, Field(ge=1, le=1000)] = 16
    task: Literal["regression", "classification"] = "regression"
    distribution: Literal["binary", "uniform", "laplace"] = "binary"
    weights: Literal["normal", "ones"] = "normal"
    samples: Annotated[int, Field(ge=100)] = 5000
    seed: Seed | None = None

    def build(self, files: Files, seed: int) -> Dataset:
        """Draw the latents and labels, and split the rows into train, validation and test."""
        ends = np.cumsum([self.samples, self.samples // 4, self.samples])
        check_size("samples", int(ends[-1]) * (self.latents + self.tasks), MAX_GENERATED_VALUES)
        seed = seed if self.seed is None else self.seed
        z = self._latents(generator(seed, "latents"), (int(ends[-1]), self.latents))
        first, second = _mixing(seed, self.latents)
        x = (leaky_relu(z @ first) @ second).astype(np.float32)
        y = np.stack([self._labels(generator(seed, "task", k), z) for k in range(self.tasks)], 1)
        train, validation, test = (
            Rows(inputs, (len(inputs),), labels.astype(np.float32))
            for inputs, labels in zip(np.split(x, ends[:2]), np.split(y, ends[:2]), strict=True)
        )
        return Dataset(
            family="multitask",
            task="regression" if self.task == "regression" else "binary",
            outputs=self.tasks,
            has_target=False,
            train=train,
            validation=validation,
            test=test,
            latents=Latents(z[ends[1] :]),
        )

    def _latents(self, random: np.random.Generator, shape: tuple[int, int]) -> Array:
        if self.distribution == "binary":
            return random.integers(2, size=shape).astype(float)
        return (
            random.random(shape) if self.distribution == "uniform" else random.laplace(size=shape)
        )

    def _labels(self, random: np.random.Generator, z: Array) -> Array:
        from scipy.special import expit

        drawn = random.normal(size=self.latents)
        signal = (
            z @ (drawn if self.weights == "normal" else np.ones_like(drawn)) / np.sqrt(self.latents)
        )
        if self.task == "regression":
            return 50 * signal + random.normal(size=len(z))
        return random.random(len(z)) < expit(np.sqrt(10) * signal)


@lru_cache(maxsize=64)
def _mixing(seed: int, d: int) -> tuple[Array, ...]:
    """Return two matrices with unit columns, each the best conditioned of many U(−1, 1) draws."""
    random = generator(seed, "mixing")
    return _best_conditioned(random, d), _best_conditioned(random, d)


def _best_conditioned(random: np.random.Generator, d: int) -> Array:
    """Draw `_DRAWS` matrices A, and return the first that has the lowest condition number.

    Most are ruled out without their singular values. If s is at most A's largest one, A can have a
    condition number below c only if AᵀA − (s / c)² I is positive definite, which is quick to test.
    """
    from scipy.linalg.lapack import dpotrf

    best, lowest = np.eye(d), np.inf
    batch_size = max(1, _VALUES_AT_ONCE // d**2)
    for start in range(0, _DRAWS, batch_size):
        matrices = random.uniform(-1, 1, (min(batch_size, _DRAWS - start), d, d))
        matrices /= np.linalg.norm(matrices, axis=1, keepdims=True)
        grams = matrices.mT @ matrices
        # No row of AᵀA is longer than the square of A's largest singular value.
        squares = np.sqrt(np.einsum("ijk,ijk->ij", grams, grams).max(axis=1))
        grams -= (0.99 * squares / lowest**2)[:, None, None] * np.eye(d)
        for matrix, gram in zip(matrices, grams, strict=True):
            is_definite = dpotrf(gram.T, lower=True, clean=False, overwrite_a=True)[1] == 0
            if is_definite and (condition := np.linalg.cond(matrix)) < lowest:
                best, lowest = matrix.copy(), condition
    return best
