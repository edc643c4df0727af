"""Applies random crops, flips and colour changes to a batch of images, on the batch's device.

Each image has its own parameters, which come from the run's random stream. The random transforms of
torchvision and kornia cannot be used, because they draw from PyTorch's global generator. Nothing
here copies a value to or from the device, so a CUDA graph can capture it.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

DRAWS_PER_IMAGE = 9
"""Each image needs four random numbers for the crop, one for the flip and four for the colours."""
_JITTER = 0.3
"""Brightness, contrast and saturation are each scaled by a factor within 1 ± this value."""
_GREY_PROBABILITY = 0.1


def size_before_crop(size: int) -> int:
    """Returns the size to which images are decoded before cropping: 256 for 224, as in papers.

    With much larger images, the widest crops would show aliasing.
    """
    return math.ceil(size * 256 / 224)


def augment(pixels: Tensor, draws: Tensor, size: int, crop_scale: float, colours: bool) -> Tensor:
    """Augments pixels (images, height, width, 3) to (images, size, size, 3), from 0 to 255.

    Args:
        draws: (images, 9), uniform on [0, 1). The result has their dtype.
        crop_scale: The smallest fraction of an image's area that a crop may have.
        colours: Whether to vary the colours too.
    """
    # A few images at a time fit in a CPU's cache, which halves the time at 224 pixels.
    chunk_size = 2 * torch.get_num_threads()
    if pixels.is_cpu and len(pixels) > chunk_size:
        parts = zip(pixels.split(chunk_size), draws.split(chunk_size), strict=True)
        return torch.cat([augment(*part, size, crop_scale, colours) for part in parts])
    images = pixels.permute(0, 3, 1, 2).to(draws.dtype, memory_format=torch.contiguous_format)
    starts, sides = _random_boxes(draws[:, :4], crop_scale)
    images = _resized_crops(images, starts, sides, draws[:, 4] < 0.5, size)
    if colours:
        images = _random_colours(images, draws[:, 5:])
    return images.permute(0, 2, 3, 1).contiguous()


def _random_boxes(draws: Tensor, crop_scale: float) -> tuple[Tensor, Tensor]:
    """Returns each crop's (left, top) and (width, height) as fractions of the image, (images, 2).

    The area is uniform. The aspect ratio is log-uniform from 3:4 to 4:3, limited so that the box
    fits. The libraries instead draw again until a box fits, which needs values on the host.
    """
    area = crop_scale + (1 - crop_scale) * draws[:, 0]
    ratio = area.reciprocal().clamp(max=4 / 3) ** (2 * draws[:, 1] - 1)
    sides = torch.stack([area * ratio, area / ratio], dim=1).sqrt().clamp(max=1)
    return draws[:, 2:] * (1 - sides), sides


def _resized_crops(
    images: Tensor, starts: Tensor, sides: Tensor, flip: Tensor, size: int
) -> Tensor:
    """Crops, flips and resizes (images, 3, height, width) to (images, 3, size, size), bicubically.

    It calls `grid_sample` directly. torchvision's `resized_crop` takes one box of Python integers
    for the whole batch. kornia's `warp_affine` takes a matrix per image, but inverts it to build
    this same grid, which is slower and less exact.
    """
    centres = (torch.arange(size, device=images.device, dtype=images.dtype) + 0.5) / size
    # For grid_sample the edges of an image are at -1 and 1.
    x, y = (2 * (starts[..., None] + sides[..., None] * centres) - 1).unbind(1)
    x = torch.where(flip[:, None], x.flip(1), x)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=3)
    return grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp_(0, 255)


def _random_colours(images: Tensor, draws: Tensor) -> Tensor:
    """Scales brightness, contrast and saturation in turn, and makes some images grey.

    `images` is (images, 3, height, width), from 0 to 255, and is overwritten. `draws` is
    (images, 4). kornia is used because it takes a tensor with one factor per image, whereas
    torchvision takes one Python number for the whole batch.
    """
    # The import takes a quarter of a second, and only colour augmentation needs it.
    from kornia import enhance

    brightness, contrast, saturation = (1 + _JITTER * (2 * draws[:, :3] - 1)).unbind(1)
    saturation = saturation * (draws[:, 3] >= _GREY_PROBABILITY)
    images = enhance.adjust_brightness_accumulative(images.div_(255), brightness)
    images = enhance.adjust_contrast_with_mean_subtraction(images, contrast)
    return enhance.adjust_saturation_with_gray_subtraction(images, saturation).mul_(255)
