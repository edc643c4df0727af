"""Stores JSON values of any size in MLflow tags, whose length is limited."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from study.core.settings import digest

_MAX_LENGTH = 4000


def packed_tags(key: str, value: Any) -> dict[str, str]:
    """Returns tags that hold `value`, compressed and split into parts if it is long.

    The tag `key` comes last and names the parts, so a reader never sees half a value.
    """
    text = base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()
    if len(text) <= _MAX_LENGTH:
        return {str(key): text}
    prefix = f"{key}.{digest(text)}"
    starts = range(0, len(text), _MAX_LENGTH)
    parts = {f"{prefix}.{i}": text[start : start + _MAX_LENGTH] for i, start in enumerate(starts)}
    return parts | {str(key): f"{prefix} {len(parts)}"}


def unpacked(tags: Mapping[str, str], key: str) -> Any:
    """Returns the value that `packed_tags` stored under `key`."""
    text, _, count = tags[key].partition(" ")
    if count:
        text = "".join(tags[f"{text}.{i}"] for i in range(int(count)))
    return json.loads(zlib.decompress(base64.b64decode(text)))
