"""Stores some rows of a run's latents at its last checkpoint, and what they stand for."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.core.data import Array
from study.core.records import FORMAT, check_format

SAMPLE = "latents.npz"
_INSPECTION = "inspection."


@dataclass(frozen=True)
class Inspection:
    """What a model's n latents stand for, as far as one can tell without the true ones.

    A picture is uint8 (height, width, colours), or the name of the nearest real image.

    Attributes:
        n_s: How many of the last latents are z_s, or 0 if the method does not say.
        domains: The names of the domains that the method sees.
        information: (n,), how many nats each latent has about the domain.
        shown: The positions of a few latents: those of z_s, and those that move x most.
        features: The names of the few features that these move most.
        moves: (shown, features), through the decoder or else as correlations.
        anchors: (rows, n_s or n), the latents of rows that every seed picks from the same data.
        anchor_hash: A hash of those rows.
        explained: The share of the variance of x that the decoder restores, if there is one.
        task_weights: (n, tasks), from a linear fit of the standardised outputs to the latents.
        drawn_domains: The positions among `domains` of those in the pictures.
        walks: For the first of `shown`, pictures of one row at rising values of that latent.
        restyled: For each drawn domain, pictures of a row: as it is, and then in each one's style.
    """

    n_s: int
    domains: Array
    information: Array
    shown: Array
    features: Array
    moves: Array
    anchors: Array
    anchor_hash: str
    explained: float | None = None
    task_weights: Array | None = None
    drawn_domains: Array | None = None
    walks: Array | None = None
    restyled: Array | None = None


@dataclass(frozen=True)
class Sample:
    """The latents of some rows of data.

    Attributes:
        estimated: The model's latents, of shape (rows, latents).
        domain: The index of each row's domain.
        is_target: Whether each row is from the target domain.
        true: The true latents, if they are known.
        names: The names of the true latents, such as `z_s 1`.
        estimated_names: The names of the model's latents in its own blocks. One that is matched to
            a true latent has the same name.
    """

    estimated: Array
    domain: Array
    is_target: Array
    true: Array | None = None
    names: tuple[str, ...] = ()
    estimated_names: tuple[str, ...] = ()
    inspection: Inspection | None = None

    def packed(self) -> bytes:
        """Returns the content of the stored file, which is a NumPy archive."""
        content = io.BytesIO()
        values = vars(self) | {"inspection": None}
        if self.inspection:
            values |= {_INSPECTION + name: value for name, value in vars(self.inspection).items()}
        arrays = {name: value for name, value in values.items() if value is not None}
        np.savez(content, format=FORMAT, **arrays)
        return content.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> "Sample":
        """Reads what `packed` wrote, and checks its format version."""
        arrays: dict[str, Any] = dict(np.load(io.BytesIO(content), allow_pickle=False))
        check_format(int(arrays.pop("format")), SAMPLE)
        names = arrays["names"] = tuple(arrays["names"].tolist())
        if "estimated_names" in arrays:
            arrays["estimated_names"] = tuple(arrays["estimated_names"].tolist())
        elif names:
            # An earlier sample does not say in which block a latent is. The matched ones are last.
            arrays["estimated"] = arrays["estimated"][:, -len(names) :]
            arrays["estimated_names"] = tuple(f"z {i + 1}" for i in range(len(names)))
        own = {key: arrays.pop(key) for key in list(arrays) if key.startswith(_INSPECTION)}
        fields = {k.removeprefix(_INSPECTION): v if v.ndim else v.item() for k, v in own.items()}
        return cls(**arrays, inspection=Inspection(**fields) if fields else None)
