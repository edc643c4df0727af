"""A few hundred of a run's latents at its last checkpoint, kept for figures."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.core.data import Array
from study.core.records import FORMAT, check_format

SAMPLE = "latents.npz"


@dataclass(frozen=True)
class Sample:
    """Where the truth is known, `names` name it and `estimated` ends in the matching order."""

    estimated: Array
    domain: Array
    is_target: Array
    true: Array | None = None
    names: tuple[str, ...] = ()

    def packed(self) -> bytes:
        content = io.BytesIO()
        arrays = {name: each for name, each in vars(self).items() if each is not None}
        np.savez(content, format=FORMAT, **arrays)
        return content.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> "Sample":
        arrays: dict[str, Any] = dict(np.load(io.BytesIO(content), allow_pickle=False))
        check_format(int(arrays.pop("format")), SAMPLE)
        arrays["names"] = tuple(arrays["names"].tolist())
        return cls(**arrays)
