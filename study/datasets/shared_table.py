"""Keeps a large data set as one scaled table, which all runs and workers of a node share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np
from platformdirs import user_cache_path

from study.core.data import Array, Scaling
from study.core.errors import StoreError
from study.core.tasks import announce
from study.datasets.domain import Domain
from study.datasets.scaling import row_blocks


class SharedTable(dict[str, Domain]):
    """Domains whose scaled features lie one after the other in `x`, and not in the domains.

    Ray puts `x` in each node's shared memory once, and every worker maps it from there.

    Attributes:
        starts: The position in `x` of each domain's first row.
    """

    def __init__(self, domains: Mapping[str, Domain], x: Array, scaling: Scaling) -> None:
        empty = {name: np.empty((len(domain.y), 0), np.float32) for name, domain in domains.items()}
        super().__init__({name: replace(domains[name], x=empty[name]) for name in domains})
        sizes = [len(domain.y) for domain in domains.values()]
        self.starts = dict(zip(domains, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.x, self._scaling = x, scaling

    @classmethod
    def scaled(cls, domains: Mapping[str, Domain], scaling: Scaling) -> "SharedTable":
        """Scale the domains into a file that is mapped to memory, and vanishes after use."""
        folder, (rows, features) = user_cache_path("latent-study"), _shape(domains)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with TemporaryFile(dir=folder) as file:
                for position, domain in enumerate(domains.values()):
                    for block in row_blocks(domain.x):
                        file.write(scaling.apply(block, position).astype(np.float32, "C").data)
                        announce("scaling rows", file.tell() // (4 * features), rows)
                file.flush()
                x = np.asarray(np.memmap(file, np.float32, "r", shape=(rows, features)))
        except OSError as error:
            raise StoreError(
                f"The scaled data cannot be written to {folder}: {error.strerror}. Free some "
                "space, or set XDG_CACHE_HOME to another folder."
            ) from error
        return cls(domains, x, scaling)

    def prepared(self, names: Sequence[str]) -> tuple[dict[str, Domain], Scaling]:
        """Return these domains, each with a view of its rows, and the scaling in their order."""
        domains = {
            name: replace(self[name], x=self.x[self.starts[name] :][: len(self[name].y)])
            for name in names
        }
        order = [list(self).index(name) for name in names]
        return domains, self._scaling.of_domains(order)


def _shape(domains: Mapping[str, Domain]) -> tuple[int, int]:
    first = next(iter(domains.values()))
    return sum(len(domain.y) for domain in domains.values()), first.x.shape[1]
