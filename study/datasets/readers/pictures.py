"""Turns image files into pixels."""

import hashlib
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from study.core.data import Array

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def content_digest(content: bytes) -> str:
    """Return the hash that identifies an image file's content."""
    return hashlib.sha256(content).hexdigest()[:32]


def read_unchanged(path: str, digest: str) -> bytes:
    """Return a file's bytes, or raise OSError if they no longer match the hash `digest`."""
    content = Path(path).read_bytes()
    if content_digest(content) != digest:
        raise OSError(f"{path} has changed since the study was planned. Run the study again.")
    return content


def decode(content: bytes) -> Image.Image:
    """Decode an image as RGB, rotated by its EXIF tag, with transparent parts made white."""
    image = ImageOps.exif_transpose(Image.open(BytesIO(content), formats=_FORMATS))
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to 255 instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def pixels(content: bytes, size: int) -> Array:
    """Decode an image and resize the whole of it to a uint8 array of shape (size, size, 3)."""
    return np.asarray(decode(content).resize((size, size), Image.Resampling.BICUBIC))
