"""What the trackers' converters share: the originals' batch, axis order and box format."""

from typing import Any, Self

import torch
from torch import Tensor


class TrainerBatch(dict[str, Any]):
    """A dict that moves its tensors with `to`, as the originals' trainers expect of a batch."""

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move them in place, so that the loader sees the epoch which the trainer then writes into the batch."""
        self.update({key: each.to(*args, **kwargs) for key, each in self.items() if isinstance(each, Tensor)})
        return self


def frames_first(values: Tensor) -> Tensor:
    """Return (frames, B, ...). It is contiguous, because the originals call `view` on it."""
    return values.transpose(0, 1).contiguous()


def xywh(boxes: Tensor) -> Tensor:
    """Return boxes (..., 4) as x, y, w, h, from corners."""
    return torch.cat([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)
