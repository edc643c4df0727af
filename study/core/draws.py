"""Draws the source domains of each seed, when a study gives their number and not their names."""

from collections.abc import Iterable, Sequence

from study.core.settings import digest


def order_of_drawing(offered: Iterable[str], seed: int) -> list[str]:
    """Returns the sources in the order in which a seed adds them, as their count rises.

    The seed ranks each source by a hash of its name, so the draw is the same for every method and
    on every machine, and two targets share it as far as they share their sources.
    """
    return sorted(offered, key=lambda name: digest(["sources", seed, name]))


def drawn_sources(offered: Sequence[str], count: int, seed: int) -> list[str]:
    """Returns the `count` sources that a seed draws, in the order of `offered`."""
    chosen = set(order_of_drawing(offered, seed)[:count])
    return [name for name in offered if name in chosen]


def even_shares(total: int, sizes: Sequence[int]) -> list[int]:
    """Divides `total` as evenly as the sizes allow. No share is larger than its size."""
    shares = [0] * len(sizes)
    for done, position in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[position] = min(sizes[position], total // (len(sizes) - done))
        total -= shares[position]
    return shares
