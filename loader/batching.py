"""Joining samples into a batch. Large arrays are painted straight into it, never copied."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike

from loader.memory import Memory

Batch = dict[str, Any]
Stroke = Callable[[], object]


class Canvas(NamedTuple):
    """An array that is painted once the batch has memory for it.

    `paint` gets at least `shape`, more if other samples are larger, and must write every element. An image is
    painted as (..., H, W, 3) and appears in the batch as (..., 3, H, W).
    """

    shape: tuple[int, ...]
    paint: Callable[[np.ndarray], None]
    dtype: DTypeLike = np.uint8
    is_image: bool = False


class Sketch(NamedTuple):
    """A canvas whose `strokes` only returns the calls that will paint it, and touches no file.

    Decoding empties the processor's caches, and Python that runs after it holds the GIL three times as long. So a
    batch's arithmetic is all done first, and between two decodes there is little but ready calls into C.
    """

    shape: tuple[int, ...]
    strokes: Callable[[np.ndarray], list[Stroke]]
    dtype: DTypeLike = np.uint8
    is_image: bool = False


def allocate(samples: Sequence[dict[str, Any]], memory: Memory) -> tuple[Batch, list[list[Stroke]]]:
    """The batch, and for each sample the calls that fill in its part.

    Arrays are padded with zeros to the largest. Strings and None, and lists, are gathered in lists.
    """
    batch: Batch = {}
    strokes: list[list[Stroke]] = [[] for _ in samples]
    _check_keys(samples)
    for key, first in samples[0].items():
        values = [sample[key] for sample in samples]
        if isinstance(first, Canvas | Sketch | np.ndarray):
            _check_alike(key, values)
            shape = map(max, zip(*[value.shape for value in values], strict=True))
            array = memory.array((len(values), *shape), first.dtype)
            for row, value in enumerate(values):
                if isinstance(value, Sketch):
                    strokes[row] += value.strokes(array[row])
                elif isinstance(value, Canvas):
                    strokes[row].append(partial(value.paint, array[row]))
                else:
                    _fill(array[row, ...], value)
            batch[key] = torch.from_numpy(np.moveaxis(array, -1, -3) if getattr(first, "is_image", False) else array)
        elif isinstance(first, int | float | np.number | np.bool_):
            batch[key] = torch.from_numpy(np.array(values, np.float32 if type(first) is float else None))
        else:
            batch[key] = values
    return batch, strokes


def _check_keys(samples: Sequence[dict[str, Any]]) -> None:
    for sample in samples:
        if sample.keys() != samples[0].keys():
            odd = ", ".join(sorted(sample.keys() ^ samples[0].keys()))
            raise ValueError(f"only some samples of a batch have {odd}; a transform must return the same keys for all")


def _check_alike(key: str, values: list[Any]) -> None:
    """Otherwise all would be cast to the first sample's type, and so depend on their batch."""
    forms = {(value.dtype, len(value.shape)) for value in values}
    if len(forms) > 1:
        found = " and ".join(sorted(f"{np.dtype(dtype)} with {axes} axes" for dtype, axes in forms))
        raise ValueError(f"{key} is {found} in one batch; a transform must return the same form for all samples")


def _fill(out: np.ndarray, value: np.ndarray) -> None:
    if value.shape == out.shape:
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
    batch, strokes = allocate(samples, memory)
    for stroke in chain.from_iterable(strokes):
        stroke()
    return batch
