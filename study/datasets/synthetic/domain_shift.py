"""The synthetic process of Kong et al., Partial Identifiability for Domain Adaptation (2022)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from study.core.data import Array, Dataset, Latents, Rows
from study.core.seeds import generator
from study.core.settings import Seed
from study.datasets.base import DomainKind
from study.datasets.domain import Files, check_size
from study.datasets.synthetic.mixing import leaky_relu

Count = Annotated[int, Field(ge=1, le=1000)]


class DomainShift(DomainKind):
    """z_c, z̃_s ~ N(0, I), z_s = m_u + s_u z̃_s and x = g(z_c, z_s).

    g is `mixing_layers` orthogonal maps with leaky ReLUs between them. The label is the largest of
    `classes` random projections of (z_c, z̃_s). Each domain has its own random stream, so more
    domains extend the same problem.
    """

    domains: Count = 9
    n_c: Count = 2
    n_s: Count = 2
    samples: Annotated[int, Field(ge=100)] = 10_000
    spread: Literal["std", "variance"] = "std"
    mixing_layers: Annotated[int, Field(ge=1, le=16)] = 2
    classes: Annotated[int, Field(ge=0, le=1000)] = 0
    seed: Seed | None = None

    @field_validator("classes")
    @classmethod
    def _refuse_one_class(cls, classes: int) -> int:
        if classes == 1:
            raise ValueError("should be 0 for no labels, or at least 2")
        return classes

    @property
    def labelled(self) -> bool:
        return self.classes > 0

    def names(self, files: Files) -> list[str]:
        return [str(domain) for domain in range(self.domains)]

    def cautions(self, files: Files) -> list[str]:
        if len(self.in_use(files)) > 2 * self.n_s:
            return []
        return [
            f"data: with a true n_s of {self.n_s}, the theory identifies z_s from "
            f"{2 * self.n_s + 1} domains (2 n_s + 1), and some cells have fewer."
        ]

    def build(self, files: Files, seed: int) -> Dataset:
        n = self.n_c + self.n_s
        check_size("samples", self.samples * self.domains * max(n, self.classes))
        seed = seed if self.seed is None else self.seed
        used = self.in_use(files)
        sources = len(used) - self.labelled
        held_out = self.samples // 10
        drawn = [self._latents(seed, int(name), self.samples + 2 * held_out) for name in used]
        z, invariant = (np.stack(part) for part in zip(*drawn, strict=True))

        x = self._mix(z, generator(seed, "mixing")).astype(np.float32)
        y = None
        if self.labelled:
            directions = generator(seed, "classes").normal(size=(n, self.classes))
            y = (invariant @ (directions / np.linalg.norm(directions, axis=0))).argmax(-1)

        def rows(part: slice, domains: int, labelled: int) -> Rows:
            taken = x[:domains, part]
            sizes = (taken.shape[1],) * domains + (0,) * (len(used) - domains)
            labels = None if y is None else y[:labelled, part].ravel()
            return Rows(taken.reshape(-1, n), sizes, labels)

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
            classes=[str(each) for each in range(self.classes)],
            domains=used,
        )

    def _mix(self, z: Array, random: np.random.Generator) -> Array:
        x = z @ _orthogonal(z.shape[-1], random)
        for _ in range(self.mixing_layers - 1):
            x = leaky_relu(x) @ _orthogonal(z.shape[-1], random)
        return x

    def _latents(self, seed: int, domain: int, rows: int) -> tuple[Array, Array]:
        """(z_c, z_s) and (z_c, z̃_s) of one domain."""
        random = generator(seed, "domain", domain)
        mean = random.uniform(-4, 4, self.n_s)
        spread = random.uniform(0.01, 1, self.n_s)
        invariant = random.normal(size=(rows, self.n_c + self.n_s))
        z = invariant.copy()
        z[:, self.n_c :] *= spread if self.spread == "std" else np.sqrt(spread)
        z[:, self.n_c :] += mean
        return z, invariant


def _orthogonal(n: int, random: np.random.Generator) -> Array:
    """Uniform among the orthogonal matrices."""
    q, r = np.linalg.qr(random.normal(size=(n, n)))
    return q * np.sign(r.diagonal())
