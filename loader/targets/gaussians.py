"""Gaussian maps around the centres of boxes."""

import torch
from torch import Tensor

from loader.arguments import check_number, whole_pair


def gaussian_maps(
    boxes: Tensor, image_size: int | tuple[int, int], feature_size: int | tuple[int, int], sigma: float
) -> Tensor:
    """Return maps (..., h, w) that peak at 1 on the centre of each box (..., 4), on the boxes' device.

    The `feature_size` (h, w) cells cover an image of `image_size` (height, width), and each has the value at its
    own centre. `sigma` is in cells. A box without area, such as padding, gives zeros.
    """
    if boxes.shape[-1:] != (4,):
        raise ValueError(f"boxes must have shape (..., 4), got {tuple(boxes.shape)}")
    check_number(0, exclusive=True, sigma=sigma)
    height, width = whole_pair("image_size", image_size)
    rows, columns = whole_pair("feature_size", feature_size)
    x1, y1, x2, y2 = boxes.float().unbind(-1)

    def bell(centre: Tensor, cells: int) -> Tensor:
        distance = torch.arange(cells, device=boxes.device) + 0.5 - centre[..., None]
        return torch.exp(-0.5 * (distance / sigma) ** 2).where(((x2 > x1) & (y2 > y1))[..., None], 0)

    across, down = bell((x1 + x2) * (columns / width / 2), columns), bell((y1 + y2) * (rows / height / 2), rows)
    return down[..., :, None] * across[..., None, :]
