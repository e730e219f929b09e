"""Batches as dicts, the memory that they are made in, and joining samples into one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import DTypeLike

from _framedex import Pool

Batch = dict[str, Any]  # Each value has the samples along its first axis, or is a list with one entry for each.

# Images are (..., 3, H, W), boxes (..., 4) as x1, y1, x2, y2, and masks (..., H, W). Values are anything else.
Kind = Literal["images", "boxes", "masks", "values"]

ROLES = ("reference", "target")

_AS_INTEGERS = {torch.bfloat16: torch.int16, torch.float8_e4m3fn: torch.int8, torch.float8_e5m2: torch.int8}

_OF_EACH_ROLE: dict[str, Kind] = {"images": "images", "boxes": "boxes", "masks": "masks"}
_OF_EACH_ROLE |= {"padding": "values", "sizes": "values", "maps": "values"}
STANDARD_KINDS = {f"{role}_{name}": kind for role in ROLES for name, kind in _OF_EACH_ROLE.items()}


class Memory(Pool):
    """A pool of blocks from `allocate(size)`, each reused once no array holds it. It pickles as a new ordinary pool."""

    def __init__(self, allocate: Callable[[int], np.ndarray] | None = None) -> None:
        super().__init__(allocate or _block)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memory, ()


def _block(size: int) -> np.ndarray:
    return np.empty(size + size // 4, np.uint8)  # Padded batches vary in size, and untouched pages cost nothing.


def channels_first(images: np.ndarray) -> np.ndarray:
    """Return (..., H, W, 3) seen as (..., 3, H, W). Moving the pixels would cost more than decoding them."""
    return images.swapaxes(-1, -3).swapaxes(-1, -2)


def as_tensors(batch: Batch) -> Batch:
    return {key: _as_tensor(value) if isinstance(value, np.ndarray) else value for key, value in batch.items()}


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy())  # torch has no read-only tensors.


def sample_at(batch: Batch, position: int) -> dict[str, Any]:
    """Return one sample of a batch, without the axis of samples."""
    return {key: values[position] for key, values in batch.items()}


def join(samples: Sequence[Mapping[str, Any]], memory: Memory) -> Batch:
    """Join samples into a batch of arrays, padding with zeros. What is no array or number goes into lists."""
    for sample in samples:
        if sample.keys() != samples[0].keys():
            odd = ", ".join(sorted(sample.keys() ^ samples[0].keys()))
            raise ValueError(f"only some samples of a batch have {odd}; a transform must return the same keys for all")
    return {key: _joined(key, [sample[key] for sample in samples], memory) for key in samples[0]}


def _joined(key: str, values: list[Any], memory: Memory) -> np.ndarray | torch.Tensor | list[Any]:
    try:
        values = [value.numpy(force=True) if isinstance(value, torch.Tensor) else value for value in values]
    except TypeError as error:  # NumPy lacks types such as bfloat16, so those are joined as integers of their size.
        dtypes = {getattr(value, "dtype", None) for value in values}
        if len(dtypes) > 1 or not (as_integers := _AS_INTEGERS.get(dtype := values[0].dtype)):
            raise TypeError(f"{key} cannot be joined into a batch: {error}") from None
        return torch.as_tensor(_joined(key, [value.view(as_integers) for value in values], memory), device="cpu").view(
            dtype
        )
    if isinstance(values[0], int | float | np.number | np.bool_):
        return np.array(values, np.float32 if float in map(type, values) else None)
    if not isinstance(values[0], np.ndarray):
        return values
    # Otherwise all would be cast to the first sample's type, and so depend on their batch.
    if len(forms := {(value.dtype, value.ndim) for value in values}) > 1:
        found = " and ".join(sorted(f"{dtype} with {axes} axes" for dtype, axes in forms))
        raise ValueError(f"{key} is {found} in one batch; a transform must return the same form for all samples")
    return stack(values, memory)


def stack(
    arrays: Sequence[np.ndarray], memory: Memory, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
) -> np.ndarray:
    """Stack arrays, each padded with zeros to `shape` or to the largest. Interleaved channels stay interleaved."""
    first = arrays[0]
    shape = (len(arrays), *(shape or map(max, zip(*[array.shape for array in arrays], strict=True))))
    if first.ndim >= 3 and first.shape[-3] == shape[-3] == 3 and first.strides[-3] == first.itemsize:
        out = channels_first(memory.array((*shape[:-3], *shape[-2:], 3), dtype or first.dtype))
    else:
        out = memory.array(shape, dtype or first.dtype)
    for position, array in enumerate(arrays):
        if array.shape == shape[1:]:
            out[position] = array
            continue
        filled: Any = (position, *map(slice, array.shape))
        out[filled] = array
        for axis, length in enumerate(array.shape, 1):
            if length < shape[axis]:
                out[(*filled[:axis], slice(length, None))] = 0
    return out
