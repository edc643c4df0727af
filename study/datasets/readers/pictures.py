"""Turns image files into pixels."""

import hashlib
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from study.core.data import Array, PixelRange

_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH = 24
"""The position of the bits per sample in a PNG file."""


def is_image(name: str) -> bool:
    """Whether a file's name ends like that of an image that can be read."""
    return name[name.rfind(".") :].lower() in _SUFFIXES


def content_digest(content: bytes) -> str:
    """Return the hash that identifies an image file's content."""
    return hashlib.sha256(content).hexdigest()[:32]


def read_unchanged(path: str, digest: str) -> bytes:
    """Return a file's bytes, or raise OSError if they no longer match the hash `digest`."""
    content = Path(path).read_bytes()
    if content_digest(content) != digest:
        raise OSError(f"{path} has changed since the study was planned. Run the study again.")
    return content


def describe(content: bytes) -> tuple[str, PixelRange | None]:
    """Return a hash of an image's pixels and, if they have more than 8 bits, their range."""
    if (values := _deep_values(content)) is None:
        return content_digest(np.asarray(decode(content, None)).tobytes()), None
    colours = values[..., :3] if values.ndim == 3 else values
    if not (finite := colours[np.isfinite(colours)]).size:
        raise ValueError("it has no finite value")
    return content_digest(values.tobytes()), (float(finite.min()), float(finite.max()))


def decode(content: bytes, pixel_range: PixelRange | None) -> Image.Image:
    """Decode an image as RGB, rotated by its EXIF tag, with transparent parts made white.

    If it has more than 8 bits, the ends of `pixel_range` become black and white.
    """
    if (values := _deep_values(content)) is None:
        image = ImageOps.exif_transpose(Image.open(BytesIO(content), formats=_FORMATS))
    else:
        assert pixel_range, "An image of more than 8 bits needs a range."
        low, high = pixel_range
        shares = np.nan_to_num((values.astype(np.float64) - low) / (high - low)).clip(0, 1)
        if values.ndim == 3 and values.shape[2] == 4:
            # A fourth channel is often a band of the same range, so only 0 counts as transparent.
            shares[..., 3] = values[..., 3] > 0
        image = Image.fromarray((255 * shares).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def pixels(content: bytes, size: int, pixel_range: PixelRange | None = None) -> Array:
    """Decode an image and resize the whole of it to a uint8 array of shape (size, size, 3)."""
    return np.asarray(decode(content, pixel_range).resize((size, size), Image.Resampling.BICUBIC))


def _deep_values(content: bytes) -> Array | None:
    """Return the values (height, width[, channels]) of an image of more than 8 bits, or None.

    Pillow would cut the low bits off its colours, and knows few of TIFF's types of number.
    """
    values: Any = None
    if content.startswith(_TIFF):
        from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

        with TiffFile(BytesIO(content)) as file:
            page = file.pages.first
            if (pages := file.series[0].size // page.size) > 1:
                raise ValueError(f"it is a stack of {pages} images. Save each in its own file")
            if page.dtype is not None and (page.bitspersample > 8 or page.dtype.kind == "i"):
                values = page.asarray()
                values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
                is_rgb = page.photometric == PHOTOMETRIC.RGB
                if is_rgb and set(page.extrasamples) != {EXTRASAMPLE.UNASSALPHA}:
                    values = values[..., :3]
                elif not is_rgb and values.ndim == 3 and values.shape[2] != 3:
                    raise ValueError(f"it has {values.shape[2]} channels, and needs one or three")
                if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
                    values = 2**page.bitspersample - 1 - values
    elif content.startswith(b"\x89PNG") and content[_PNG_DEPTH : _PNG_DEPTH + 1] == b"\x10":
        from imagecodecs import png_decode

        values = png_decode(content)
    elif content.startswith((b"P5", b"P6")):
        image = Image.open(BytesIO(content), formats=_FORMATS)
        _, _, offset, options = image.tile[0]
        if image.mode == "I" or (isinstance(options, tuple) and options[-1] > 255):
            shape = (image.height, image.width, len(image.getbands()))
            values = np.frombuffer(content, ">u2", int(np.prod(shape)), offset).reshape(shape)
    if values is None or values.ndim == 2 or values.shape[2] in (3, 4):
        return None if values is None else np.asarray(values)
    return np.asarray(values[..., 0])
