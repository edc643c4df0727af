"""The `domain_shift` kind of data: the synthetic process of the iMSDA paper."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from study.core.data import Array, Dataset, Latents, Rows
from study.core.errors import SettingError
from study.core.seeds import generator
from study.core.settings import Seed
from study.datasets.base import DomainKind
from study.datasets.domain import MAX_GENERATED_VALUES, Files, check_size
from study.datasets.synthetic.mixing import leaky_relu

Count = Annotated[int, Field(ge=1, le=1000)]


class DomainShift(DomainKind):
    """Synthetic domains whose latents have an invariant part z_c and a changing part z_s.

    The process is from Kong et al., "Partial Identifiability for Domain Adaptation", ICML 2022. In
    domain u,

        z_c, z̃_s ~ N(0, I),   z_s = m_u + s_u z̃_s,   x = g(z_c, z_s)

    with m_u ~ U(−4, 4). Each domain has its own random stream, so adding domains leaves the
    existing ones unchanged.

    Attributes:
        domains: The number of domains. They are named 0, 1, 2 and so on.
        n_c: The true number of invariant latents.
        n_s: The true number of changing latents. A method's own `n_s` is the number that it
            assumes.
        samples: The number of training rows in each domain. The validation and test sets each have
            a tenth as many.
        spread: Which quantity of z_s is drawn from U(0.01, 1): the standard deviation (`std`), as
            in the authors' code, or the `variance`, as in the paper.
        mixing_layers: The number of random orthogonal maps in g. There is a leaky ReLU between each
            two.
        classes: The number of classes, or 0 for no labels. A row's class is the largest of this
            many random projections of (z_c, z̃_s).
        observed: The size of x, if it is larger than z. A random linear map that keeps distances
            then follows g.
        noise: The standard deviation of Gaussian noise on each feature of x, as a share of that
            feature's own.
        seed: A fixed seed for the data. By default each run's seed draws its data too.
    """

    domains: Count = 9
    n_c: Count = 2
    n_s: Count = 2
    samples: Annotated[int, Field(ge=100)] = 10_000
    spread: Literal["std", "variance"] = "std"
    mixing_layers: Annotated[int, Field(ge=1, le=16)] = 2
    classes: Annotated[int, Field(ge=0, le=1000)] = 0
    observed: Annotated[int, Field(ge=2, le=4096)] | None = None
    noise: Annotated[float, Field(ge=0, le=100)] = 0.0
    seed: Seed | None = None

    @field_validator("classes")
    @classmethod
    def _refuse_one_class(cls, classes: int) -> int:
        if classes == 1:
            raise ValueError("should be 0 for no labels, or at least 2")
        return classes

    @property
    def labelled(self) -> bool:
        """Whether the data has labels, which is when `classes` is set."""
        return self.classes > 0

    def names(self, files: Files) -> list[str]:
        """Return the domains' numbers as text, starting from "0"."""
        return [str(domain) for domain in range(self.domains)]

    def cautions(self, files: Files) -> list[str]:
        """Warn if fewer than the 2 n_s + 1 domains that the theory needs are in use."""
        if len(self.in_use(files)) > 2 * self.n_s:
            return []
        return [
            f"data: with a true n_s of {self.n_s}, the theory identifies z_s from "
            f"{2 * self.n_s + 1} domains (2 n_s + 1), and some cells have fewer."
        ]

    def idle(self) -> dict[str, str]:
        """Return `domains` if `sources` and `target` already say which domains are used."""
        is_named = isinstance(self.sources, tuple) and (self.target or not self.labelled)
        is_counted = isinstance(self.sources, int) and not self.labelled
        return (
            {"domains": "while sources fixes the domains in use"} if is_named or is_counted else {}
        )

    def build(self, files: Files, seed: int) -> Dataset:
        """Draw the latents, mix them into x, and split the rows into train, validation and test."""
        n = self.n_c + self.n_s
        if (features := self.observed or n) < n:
            raise SettingError("observed", f"is {features}, but must be at least n_c + n_s, {n}.")
        values = self.samples * self.domains * max(features, self.classes)
        check_size("samples", values, MAX_GENERATED_VALUES)
        seed = seed if self.seed is None else self.seed
        used = self.in_use(files)
        sources = len(used) - self.labelled
        held_out = self.samples // 10
        drawn = [self._latents(seed, int(name), self.samples + 2 * held_out) for name in used]
        z, invariant = (np.stack(part) for part in zip(*drawn, strict=True))

        x = self._observe(self._mix(z, generator(seed, "mixing")), seed, used).astype(np.float32)
        y = None
        if self.labelled:
            directions = generator(seed, "classes").normal(size=(n, self.classes))
            y = (invariant @ (directions / np.linalg.norm(directions, axis=0))).argmax(-1)

        def rows(part: slice, domains: int, labelled: int) -> Rows:
            taken = x[:domains, part]
            sizes = (taken.shape[1],) * domains + (0,) * (len(used) - domains)
            labels = None if y is None else y[:labelled, part].ravel()
            return Rows(taken.reshape(-1, features), sizes, labels)

        test = slice(-held_out, None)
        return Dataset(
            family="domain_shift",
            task="classes" if self.labelled else "none",
            outputs=self.classes,
            has_target=self.labelled,
            train=rows(slice(self.samples), len(used), sources),
            validation=rows(slice(self.samples, -held_out), sources, sources),
            test=rows(test, len(used), len(used)),
            latents=Latents(z[:, test].reshape(-1, n), self.n_s),
            classes=[str(label) for label in range(self.classes)],
            domains=used,
        )

    def _mix(self, z: Array, random: np.random.Generator) -> Array:
        x = z @ _orthogonal(z.shape[-1], random)
        for _ in range(self.mixing_layers - 1):
            x = leaky_relu(x) @ _orthogonal(z.shape[-1], random)
        return x

    def _observe(self, x: Array, seed: int, used: list[str]) -> Array:
        """Widen x (domains, rows, n) to `observed` features, and add the noise."""
        if self.observed and self.observed > x.shape[2]:
            drawn = generator(seed, "observed").normal(size=(self.observed, x.shape[2]))
            x = x @ np.linalg.qr(drawn)[0].T
        if not self.noise:
            return x
        noise = [generator(seed, "noise", int(name)).normal(size=x.shape[1:]) for name in used]
        return np.asarray(x + self.noise * x.std(axis=(0, 1)) * np.stack(noise))

    def _latents(self, seed: int, domain: int, rows: int) -> tuple[Array, Array]:
        """Draw one domain's latents, and return both (z_c, z_s) and (z_c, z̃_s)."""
        random = generator(seed, "domain", domain)
        mean = random.uniform(-4, 4, self.n_s)
        spread = random.uniform(0.01, 1, self.n_s)
        invariant = random.normal(size=(rows, self.n_c + self.n_s))
        z = invariant.copy()
        z[:, self.n_c :] *= spread if self.spread == "std" else np.sqrt(spread)
        z[:, self.n_c :] += mean
        return z, invariant


def _orthogonal(n: int, random: np.random.Generator) -> Array:
    """Draw an n × n matrix uniformly from the orthogonal matrices."""
    q, r = np.linalg.qr(random.normal(size=(n, n)))
    return q * np.sign(r.diagonal())
