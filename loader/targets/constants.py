"""Small tables that stay on the device, so that no batch has to make or upload them again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

_WITHOUT_FLOAT64 = ("mps",)


def exact_device(device: torch.device) -> torch.device:
    """Return where to compute in float64 for a device: on it, or on the CPU if it lacks that type."""
    return torch.device("cpu") if device.type in _WITHOUT_FLOAT64 else device


@lru_cache(maxsize=512)
def constant(values: Sequence[Any], device: torch.device, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """Return a range or nested tuples as a tensor, which is shared and must not be changed.

    The copy has ended when this returns, so any stream may read the tensor.
    """
    return torch.tensor(values, dtype=dtype, device="cpu").to(device)
