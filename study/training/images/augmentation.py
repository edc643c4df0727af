"""Random crops, flips and colour changes for a batch on its device, with its own for each image.

Nothing here reads a value back from the device or copies one to it, so a CUDA graph can hold it.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

DRAWS_PER_IMAGE = 9
"""Four for the crop, one for the flip and four for the colours."""
_JITTER = 0.3
"""How far brightness, contrast and saturation vary."""
_GREY_SHARE = 0.1


def size_before_crop(size: int) -> int:
    """256 for 224, as in the papers. From much larger images, the widest crops would alias."""
    return math.ceil(size * 256 / 224)


def augment(pixels: Tensor, draws: Tensor, size: int, crop_scale: float, colours: bool) -> Tensor:
    """Maps pixels (images, height, width, 3) to new ones (images, size, size, 3), from 0 to 255.

    Args:
        draws: (images, 9), uniform on [0, 1). The result has their dtype.
        crop_scale: The smallest share of an image's area that a crop may have.
        colours: Whether to vary the colours too.
    """
    # A few at a time stay in a CPU's cache, which halves the time at 224 pixels.
    at_once = 2 * torch.get_num_threads()
    if pixels.is_cpu and len(pixels) > at_once:
        parts = zip(pixels.split(at_once), draws.split(at_once), strict=True)
        return torch.cat([augment(*part, size, crop_scale, colours) for part in parts])
    planes = pixels.permute(0, 3, 1, 2).to(draws.dtype, memory_format=torch.contiguous_format)
    starts, sides = _random_boxes(draws[:, :4], crop_scale)
    planes = _resized_crops(planes, starts, sides, draws[:, 4] < 0.5, size)
    if colours:
        planes = _random_colours(planes, draws[:, 5:])
    return planes.permute(0, 2, 3, 1).contiguous()


def _random_boxes(draws: Tensor, crop_scale: float) -> tuple[Tensor, Tensor]:
    """(left, top) and (width, height) as shares of an image's sides, both (images, 2).

    The area is uniform. The aspect ratio is log-uniform from 3:4 to 4:3, as far as the box fits.
    """
    area = crop_scale + (1 - crop_scale) * draws[:, 0]
    ratio = area.reciprocal().clamp(max=4 / 3) ** (2 * draws[:, 1] - 1)
    sides = torch.stack([area * ratio, area / ratio], dim=1).sqrt().clamp(max=1)
    return draws[:, 2:] * (1 - sides), sides


def _resized_crops(
    planes: Tensor, starts: Tensor, sides: Tensor, flip: Tensor, size: int
) -> Tensor:
    """Maps (images, 3, height, width) to (images, 3, size, size), by bicubic interpolation."""
    centres = (torch.arange(size, device=planes.device, dtype=planes.dtype) + 0.5) / size
    # For grid_sample the edges of an image are at -1 and 1.
    across, down = (2 * (starts[..., None] + sides[..., None] * centres) - 1).unbind(1)
    across = torch.where(flip[:, None], across.flip(1), across)
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), dim=3)
    return grid_sample(planes, grid, "bicubic", "border", align_corners=False).clamp_(0, 255)


def _random_colours(planes: Tensor, draws: Tensor) -> Tensor:
    """Scales brightness, contrast and saturation in turn, as Pillow's ImageEnhance does."""
    draws = draws[..., None, None, None]
    brightness, contrast, saturation = (1 + _JITTER * (2 * draws[:, :3] - 1)).unbind(1)
    saturation = saturation * (draws[:, 3] >= _GREY_SHARE)
    planes = (planes * brightness).clamp_(0, 255)
    planes = _grey(planes).mean((2, 3), keepdim=True).lerp(planes, contrast).clamp_(0, 255)
    return _grey(planes).lerp(planes, saturation).clamp_(0, 255)


def _grey(planes: Tensor) -> Tensor:
    """The luma of ITU-R 601, (images, 1, height, width)."""
    red, green, blue = planes.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)
