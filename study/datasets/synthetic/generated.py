"""The base class of the synthetic kinds of data whose seed draws each domain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from study.core.data import Array, Latents, Rows
from study.core.draws import even_shares
from study.core.errors import SettingError
from study.core.settings import Seed
from study.datasets.base import DomainKind
from study.datasets.domain import Files

_LEAST_ROWS = 10


class Drawn(NamedTuple):
    """One domain's rows: those for training, for validation, and then for the test."""

    x: Array
    y: Array | None
    z: Array


class Splits(NamedTuple):
    """The fields of a `Dataset` that hold rows."""

    train: Rows
    validation: Rows
    test: Rows
    latents: Latents


class GeneratedKind(DomainKind):
    """Synthetic domains, named 0, 1, 2 and so on. Adding domains leaves the others unchanged.

    Attributes:
        target: The target domain. `each` makes every domain the target in turn. The default is 0,
            whatever the number of domains, or the last domain if `sources` is a list.
        source_rows: The total of the sources' training rows, in place of `samples` for each.
        test_rows: The least number of rows on which the target's predictions are scored. The
            default keeps the standard error of an accuracy under one point.
        seed: A fixed seed for the data. By default each run's seed draws its data too.
    """

    domains: int
    samples: int
    target: str | None = None
    source_rows: PositiveInt | None = None
    test_rows: NonNegativeInt = 2500
    seed: Seed | None = None

    @model_validator(mode="before")
    @classmethod
    def _keep_the_target_along_a_count(cls, values: Any) -> Any:
        if not isinstance(values, dict) or isinstance(values.get("sources"), list | tuple):
            return values
        classes = cls.model_fields.get("classes")
        is_labelled = not classes or values.get("classes", classes.default) not in (0, "0")
        return {"target": "0"} | values if is_labelled else values

    @property
    def held_out(self) -> int:
        """The number of a domain's validation rows, and of the test rows with known latents."""
        raise NotImplementedError

    @property
    def more_test_rows(self) -> int:
        """The number of test rows that the target has beyond those of a source."""
        return max(0, self.test_rows - self.held_out) if self.labelled else 0

    @property
    def has_fixed_domains(self) -> bool:
        """Whether a domain is the same for every seed, which needs the data's own `seed`."""
        return self.seed is not None

    def names(self, files: Files) -> list[str]:
        """Return the domains' numbers as text, starting from "0"."""
        return [str(domain) for domain in range(self.domains)]

    def essentials(self) -> dict[str, Any]:
        """Leave `test_rows` out of run ids if it adds no row."""
        values = super().essentials()
        return {k: v for k, v in values.items() if k != "test_rows" or self.more_test_rows}

    def _split(self, domains: Sequence[Drawn], n_s: int) -> Splits:
        """Divide the rows of the sources and of any target, which comes last."""
        sources, samples, held_out = len(domains) - self.labelled, self.samples, self.held_out
        train = self._training_rows(sources)
        validation = [max(1, held_out * rows // samples) for rows in train]

        def rows(start: int, sizes: list[int], labelled: int) -> Rows:
            sizes = sizes[: len(domains)]
            parts = [(d, slice(start, start + n)) for d, n in zip(domains, sizes, strict=True)]
            y = [d.y[part] for d, part in parts[:labelled] if d.y is not None]
            x = np.concatenate([d.x[part] for d, part in parts])
            return Rows(x, tuple(sizes), np.concatenate(y) if y else None)

        test, test_sizes = samples + held_out, [held_out] * sources
        return Splits(
            rows(0, [*train, samples], sources),
            rows(samples, [*validation, 0], sources),
            rows(test, [*test_sizes, held_out + self.more_test_rows], len(domains)),
            Latents(np.concatenate([d.z[test : test + held_out] for d in domains]), n_s),
        )

    def _training_rows(self, sources: int) -> list[int]:
        total = self.source_rows or sources * self.samples
        if not _LEAST_ROWS * sources <= total <= self.samples * sources:
            raise SettingError(
                "source_rows",
                f"is {total:,}, but each of the {sources} sources can have from {_LEAST_ROWS} to "
                f"{self.samples:,} rows (samples). Change one of the two.",
            )
        return even_shares(total, [self.samples] * sources)
