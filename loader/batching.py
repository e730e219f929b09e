"""Joining samples into a batch. Large arrays are painted straight into it, never copied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from loader.memory import Memory

Batch = dict[str, Any]


@dataclass(frozen=True)
class Canvas:
    """An array that is painted once the batch has memory for it.

    `paint` gets at least `shape`, more if other samples are larger, and must write every element. An image is
    painted as (..., H, W, 3) and appears in the batch as (..., 3, H, W).
    """

    shape: tuple[int, ...]
    paint: Callable[[np.ndarray], None]
    dtype: DTypeLike = np.uint8
    is_image: bool = False


def allocate(samples: Sequence[dict[str, Any]], memory: Memory) -> tuple[Batch, list[Callable[[], None]]]:
    """The batch, and for each sample a function that fills in its part.

    Arrays are padded with zeros to the largest. Strings and None, and lists, are gathered in lists.
    """
    batch: Batch = {}
    arrays: dict[str, np.ndarray] = {}
    for key, first in samples[0].items():
        values = [sample[key] for sample in samples]
        if isinstance(first, Canvas | np.ndarray):
            shape = map(max, zip(*(value.shape for value in values), strict=True))
            arrays[key] = memory.array((len(values), *shape), first.dtype)
            tensor = torch.from_numpy(arrays[key])
            batch[key] = tensor.movedim(-1, -3) if isinstance(first, Canvas) and first.is_image else tensor
        elif isinstance(first, int | float | np.number | np.bool_):
            batch[key] = torch.from_numpy(np.array(values, np.float32 if type(first) is float else None))
        else:
            batch[key] = values

    def filler(row: int) -> Callable[[], None]:
        def fill() -> None:
            for key, array in arrays.items():
                _fill(array[row, ...], samples[row][key])

        return fill

    return batch, [filler(row) for row in range(len(samples))]


def _fill(out: np.ndarray, value: Canvas | np.ndarray) -> None:
    if isinstance(value, Canvas):
        value.paint(out)
    elif value.shape == out.shape:
        out[...] = value
    else:
        out[...] = 0
        out[tuple(map(slice, value.shape))] = value


def from_tensors(sample: dict[str, Any]) -> dict[str, Any]:
    """A sample of tensors in the form that `allocate` takes. Images get their channels-last layout back."""
    arrays = {key: value.numpy() if isinstance(value, torch.Tensor) else value for key, value in sample.items()}
    return {key: _as_canvas(value) if _is_image(key, value) else value for key, value in arrays.items()}


def _is_image(key: str, value: Any) -> bool:
    return key.endswith(("images", "views")) and isinstance(value, np.ndarray) and value.shape[-3:-2] == (3,)


def _as_canvas(image: np.ndarray) -> Canvas:
    pixels = np.moveaxis(image, -3, -1)
    return Canvas(pixels.shape, lambda out: _fill(out, pixels), pixels.dtype, is_image=True)


def joined(samples: Sequence[dict[str, Any]], memory: Memory) -> Batch:
    batch, fillers = allocate(samples, memory)
    for fill in fillers:
        fill()
    return batch
