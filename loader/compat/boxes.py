"""The originals' box format."""

import torch
from torch import Tensor


def xywh(boxes: Tensor) -> Tensor:
    """(..., 4) as x, y, w, h, from corners."""
    return torch.cat([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)
