"""Keeping the precision that a training script has chosen out of the mining."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, enabled=False) if torch.amp.is_autocast_available(device.type) else nullcontext()


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """Multiply float32 matrices in full precision for the block, and then restore the caller's settings."""
    # Since torch 2.9 each backend has a setting too, and the overall one can be read only while none contradicts it.
    backends = (torch.backends.cuda, torch.backends.mkldnn) if hasattr(torch.backends, "fp32_precision") else ()
    own = [(backend.matmul, backend.matmul.fp32_precision) for backend in backends]
    for matmul, _ in own:
        matmul.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with without_autocast(device):
            yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for matmul, precision in own:
            matmul.fp32_precision = "none"  # It then follows its parent's setting again, if it did before.
            if matmul.fp32_precision != precision:
                matmul.fp32_precision = precision
