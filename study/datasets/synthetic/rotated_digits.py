"""The `rotated_digits` kind of data: scikit-learn's digits, with one rotation per domain."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from study.core.data import Array
from study.core.seeds import generator
from study.core.settings import Seed
from study.datasets.domain import Domain, Files
from study.datasets.observed import ObservedKind
from study.datasets.scaling import Scale


class RotatedDigits(ObservedKind):
    """scikit-learn's 1,797 handwritten digits, rotated by a different angle in each domain.

    The images are divided among the domains at random, so no image is in two domains. Each domain
    is named after its angle.

    Attributes:
        domains: The number of domains. In a grid, the largest number makes the domains, and a
            smaller one draws its sources from those.
        max_angle: The largest angle, in degrees. The angles are evenly spaced from 0 to this.
        scale: How pixels are standardised: `none` (the default here), `pooled` over all domains,
            `per_domain`, or by the statistics of the `source` domains.
        seed: A fixed seed for dividing the images among the domains. By default each run's seed is
            used.
    """

    domains: Annotated[int, Field(ge=2, le=30)] = 4
    max_angle: Annotated[int, Field(ge=30, le=330)] = 60
    scale: Scale = "none"
    seed: Seed | None = None

    def names(self, files: Files) -> list[str]:
        """Return each domain's angle in whole degrees, as text."""
        return [str(round(angle)) for angle in np.linspace(0, self.max_angle, self.domains)]

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain's share of the images, rotated and flattened."""
        from scipy.ndimage import rotate

        images, labels = _digits()
        order = generator(seed if self.seed is None else self.seed, "deal").permutation(len(images))
        rows = order[self.names(files).index(name) :: self.domains]
        rotated = rotate(
            images[rows], int(name), axes=(1, 2), reshape=False, order=1, mode="grid-constant"
        )
        return Domain(rotated.reshape(len(rows), -1), labels[rows])

    def _picture_shape(self, domain: Domain) -> tuple[int, ...]:
        return (8, 8)


@cache
def _digits() -> tuple[Array, Array]:
    """Reads the file of `load_digits`, since importing scikit-learn takes seconds."""
    spec = find_spec("sklearn")
    assert spec and spec.origin
    table = np.loadtxt(Path(spec.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    return (table[:, :-1].reshape(-1, 8, 8) / 16).astype(np.float32), table[:, -1].astype(int)
