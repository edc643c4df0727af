"""scikit-learn's bundled digits, turned by one angle per domain."""

from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from study.core.data import Array
from study.core.seeds import generator
from study.core.settings import Seed
from study.datasets.domain import Domain, Files
from study.datasets.observed import ObservedKind


class RotatedDigits(ObservedKind):
    """The 1,797 images are dealt out among the domains, so that none appears in two.

    The angles are evenly spaced from 0 to `max_angle` degrees and name the domains.
    """

    domains: Annotated[int, Field(ge=2, le=30)] = 4
    max_angle: Annotated[int, Field(ge=30, le=330)] = 60
    scale: Literal["none", "pooled", "per_domain"] = "none"
    seed: Seed | None = None

    def names(self, files: Files) -> list[str]:
        return [str(round(angle)) for angle in np.linspace(0, self.max_angle, self.domains)]

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        from scipy.ndimage import rotate

        images, labels = _digits()
        order = generator(seed if self.seed is None else self.seed, "deal").permutation(len(images))
        mine = order[self.names(files).index(name) :: self.domains]
        turned = rotate(
            images[mine], int(name), axes=(1, 2), reshape=False, order=1, mode="grid-constant"
        )
        return Domain(turned.reshape(len(mine), -1), labels[mine])


@cache
def _digits() -> tuple[Array, Array]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images / 16).astype(np.float32), digits.target
