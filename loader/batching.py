"""Joining samples into a batch. A canvas is painted straight into it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike

from loader.memory import Memory

Batch = dict[str, Any]
Values = dict[str, Any]  # A batch of NumPy arrays and lists, before any is a tensor.

_IMAGE_KEYS = "images", "views", "image_rgb"


class Canvas(NamedTuple):
    """An array that is painted once the batch has memory for it.

    `paint` gets at least `shape`, more if other samples are larger, and must write every element. An image is
    painted as (..., H, W, 3) and appears in the batch as (..., 3, H, W).
    """

    shape: tuple[int, ...]
    paint: Callable[[np.ndarray], None]
    dtype: DTypeLike = np.uint8
    is_image: bool = False


def joined(samples: Sequence[dict[str, Any]], memory: Memory) -> Values:
    """Arrays and canvases are padded with zeros to the largest. Strings and None, and lists, are gathered in lists."""
    _check_keys(samples)
    return {key: _joined(key, [sample[key] for sample in samples], memory) for key in samples[0]}


def _joined(key: str, values: list[Any], memory: Memory) -> np.ndarray | list[Any]:
    first = values[0]
    if isinstance(first, int | float | np.number | np.bool_):
        return np.array(values, np.float32 if type(first) is float else None)
    if not isinstance(first, Canvas | np.ndarray):
        return values
    _check_alike(key, values)
    shape = map(max, zip(*[value.shape for value in values], strict=True))
    array = memory.array((len(values), *shape), first.dtype)
    for row, value in enumerate(values):
        if isinstance(value, Canvas):
            value.paint(array[row])
        else:
            _fill(array[row, ...], value)
    return channels_first(array) if getattr(first, "is_image", False) else array


def channels_first(images: np.ndarray) -> np.ndarray:
    """(..., H, W, 3) seen as (..., 3, H, W). Moving the pixels would cost more than decoding them."""
    return images.swapaxes(-1, -3).swapaxes(-1, -2)


def as_tensors(values: Values) -> Batch:
    return {key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value for key, value in values.items()}


def only_sample(batch: Batch) -> dict[str, Any]:
    """A batch of one, without its first axis."""
    return {key: values[0] for key, values in batch.items()}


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
    """A sample of tensors in the form that `joined` takes. Images get their channels-last layout back."""
    arrays = {key: value.numpy() if isinstance(value, torch.Tensor) else value for key, value in sample.items()}
    return {key: _as_canvas(value) if _is_image(key, value) else value for key, value in arrays.items()}


def _is_image(key: str, value: Any) -> bool:
    return key.endswith(_IMAGE_KEYS) and isinstance(value, np.ndarray) and value.shape[-3:-2] == (3,)


def _as_canvas(image: np.ndarray) -> Canvas:
    pixels = np.moveaxis(image, -3, -1)
    return Canvas(pixels.shape, lambda out: _fill(out, pixels), pixels.dtype, is_image=True)
