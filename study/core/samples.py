"""Stores a few hundred rows of a run's latents at its last checkpoint, for figures."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.core.data import Array
from study.core.records import FORMAT, check_format

SAMPLE = "latents.npz"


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

    def packed(self) -> bytes:
        """Returns the content of the stored file, which is a NumPy archive."""
        content = io.BytesIO()
        arrays = {name: value for name, value in vars(self).items() if value is not None}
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
        return cls(**arrays)
