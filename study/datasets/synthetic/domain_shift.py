"""The `domain_shift` kind of data: the synthetic process of the iMSDA paper."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from study.core.data import Array, Dataset
from study.core.errors import SettingError
from study.core.seeds import generator
from study.datasets.domain import MAX_GENERATED_VALUES, Files, check_size
from study.datasets.synthetic.generated import Drawn, GeneratedKind
from study.datasets.synthetic.mixing import leaky_relu

Count = Annotated[int, Field(ge=1, le=1000)]
_NOISE_DOMAINS = [str(domain) for domain in range(9)]
"""The noise is scaled to these, so that it does not depend on the domains in use."""


class DomainShift(GeneratedKind):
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
            a tenth as many, and the target's test set has `test_rows`.
        spread: Which quantity of z_s is drawn from U(0.01, 1): the standard deviation (`std`), as
            in the authors' code, or the `variance`, as in the paper.
        mixing_layers: The number of random orthogonal maps in g. There is a leaky ReLU between each
            two.
        classes: The number of classes, or 0 for no labels. A row's class is the largest of this
            many random projections of (z_c, z̃_s).
        observed: The size of x, if it is larger than z. A random linear map that keeps distances
            then follows g.
        noise: The standard deviation of Gaussian noise on each feature of x, as a share of that
            feature's own over the first nine domains.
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

    @property
    def held_out(self) -> int:
        """A tenth of `samples`."""
        return self.samples // 10

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids. The noise was once scaled to the domains in use."""
        is_other = self.noise and set(self.in_use(files)) != set(_NOISE_DOMAINS)
        return super().identity(files) | ({"noise_domains": _NOISE_DOMAINS} if is_other else {})

    def cautions(self, files: Files) -> list[str]:
        """Warn if fewer than the 2 n_s + 1 domains that the theory needs are in use."""
        if len(self.in_use(files)) > 2 * self.n_s:
            return []
        return [
            f"data: a true n_s of {self.n_s} needs {2 * self.n_s + 1} domains (2 n_s + 1), and "
            "some cells have fewer."
        ]

    def idle(self) -> dict[str, str]:
        """Return `domains` if `sources` and `target` already say which domains are used."""
        is_named = isinstance(self.sources, tuple) and (self.target or not self.labelled)
        return {"domains": "while sources fixes the domains in use"} if is_named else {}

    def build(self, files: Files, seed: int) -> Dataset:
        """Draw the latents, mix them into x, and split the rows into train, validation and test."""
        n = self.n_c + self.n_s
        if (features := self.observed or n) < n:
            raise SettingError("observed", f"is {features}, but must be at least n_c + n_s, {n}.")
        values = self.samples * self.domains * max(features, self.classes)
        check_size("samples", values, MAX_GENERATED_VALUES)
        check_size("test_rows", self.more_test_rows * features, MAX_GENERATED_VALUES)
        seed, used = seed if self.seed is None else self.seed, self.in_use(files)
        rows, spread = self.samples + 2 * self.held_out, None
        if self.noise:
            clean = [self._domain(seed, name, rows).x for name in _NOISE_DOMAINS]
            spread = self.noise * np.concatenate(clean).std(axis=0)
        domains = []
        for name in used:
            x, y, z = self._domain(seed, name, rows + self.more_test_rows * (name == used[-1]))
            if spread is not None:
                x = x + spread * generator(seed, "noise", int(name)).normal(size=x.shape)
            domains.append(Drawn(x.astype(np.float32), y, z))
        return Dataset(
            family="domain_shift",
            task="classes" if self.labelled else "none",
            outputs=self.classes,
            has_target=self.labelled,
            classes=[str(label) for label in range(self.classes)],
            domains=used,
            **self._split(domains, self.n_s)._asdict(),
        )

    def _domain(self, seed: int, name: str, rows: int) -> Drawn:
        """Draw one domain without its noise. More rows leave the first ones unchanged."""
        z, invariant = self._latents(seed, int(name), rows)
        x, n = self._mix(z, generator(seed, "mixing")), z.shape[1]
        if self.observed and self.observed > n:
            x = x @ np.linalg.qr(generator(seed, "observed").normal(size=(self.observed, n)))[0].T
        if not self.labelled:
            return Drawn(x, None, z)
        directions = generator(seed, "classes").normal(size=(n, self.classes))
        return Drawn(
            x, (invariant @ (directions / np.linalg.norm(directions, axis=0))).argmax(1), z
        )

    def _mix(self, z: Array, random: np.random.Generator) -> Array:
        x = z @ _orthogonal(z.shape[-1], random)
        for _ in range(self.mixing_layers - 1):
            x = leaky_relu(x) @ _orthogonal(z.shape[-1], random)
        return x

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
