"""Turns image files into pixels."""

import hashlib
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from study.core.data import Array

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of an image's sides."""
WHOLE: Box = (0, 0, 1, 1)
Colours = tuple[float, float, float]
"""Factors on brightness, contrast and saturation."""


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def read_unchanged(path: str, digest: str) -> bytes:
    content = Path(path).read_bytes()
    if content_digest(content) != digest:
        raise OSError(f"{path} has changed since the study was planned. Run the study again.")
    return content


def decode(content: bytes) -> Image.Image:
    """The image upright and in RGB, with white behind what is transparent."""
    image = ImageOps.exif_transpose(Image.open(BytesIO(content), formats=_FORMATS))
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to 255 instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def pixels(
    content: bytes, size: int, box: Box = WHOLE, flip: bool = False, colours: Colours | None = None
) -> Array:
    """A part of the image, resized to (size, size, 3)."""
    image = decode(content)
    left, top, right, bottom = np.multiply(box, image.size * 2)
    image = image.resize((size, size), Image.Resampling.BICUBIC, (left, top, right, bottom))
    changes = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for change, factor in zip(changes, colours or (), strict=False):
        image = change(image).enhance(factor)
    values = np.asarray(image)
    return values[:, ::-1] if flip else values
