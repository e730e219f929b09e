"""Windows as data. Pixels, boxes and masks all go through the same map, so they cannot disagree.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

_EVERYWHERE = -np.inf, -np.inf, np.inf, np.inf
_SHAPE_OF_ONE = {"maps": (2, 3), "sizes": (2,), "clip": (4,), "grey": (), "brightness": (), "blur_width": ()}


@dataclass(frozen=True, eq=False)
class Windows:
    """Says, for V windows in each of n samples, which part of a frame goes where in the output.

    Make them with `Windows.showing` or `Windows.scaled`, and change them with the methods or `dataclasses.replace`.
    A value that is the same for many windows is broadcast.

    Attributes:
        maps: Affine maps (n, V, 2, 3) from x, y in the frame to x, y in the output.
        sizes: The outputs' heights and widths, (n, V, 2).
        border: What lies beyond the frame: its repeated "edge", or "zeros".
        shown: Which of a sample's K frames each window shows, (V,) in rising order. By default each shows its own.
        clip: A box (n, V, 4) in the frame's pixels, beyond which the output is black.
        grey: Whether to decode only the brightness, (n, V).
        brightness: A factor (n, V) from 0 to 2. The result is clamped.
        blur_width: The width (n, V) of a horizontal box blur, in output pixels.
        fill: The colour beyond the frame and `clip`, whatever the `border`: red, green and blue, or each frame's
            "mean". A JPEG's mean comes from its blocks' means, and is within about a grey level of the true one.
        antialias: Shrink with PIL's bilinear filter, which averages all the pixels under a result and not just four.
        smooth_masks: Resample masks bilinearly and round them, instead of taking the nearest pixel.
    """

    maps: np.ndarray
    sizes: np.ndarray
    border: Literal["edge", "zeros"] = "edge"
    shown: np.ndarray = None  # type: ignore[assignment]
    clip: ArrayLike = _EVERYWHERE
    grey: ArrayLike = False
    brightness: ArrayLike = 1.0
    blur_width: ArrayLike = 0
    fill: tuple[int, int, int] | Literal["mean"] | None = None
    antialias: bool = False
    smooth_masks: bool = False

    def __post_init__(self) -> None:
        if self.border not in ("edge", "zeros"):
            raise ValueError(f'border must be "edge" or "zeros", got {self.border!r}')
        if not (self.fill is None or _is_fill(self.fill)):
            raise ValueError(f'fill must be "mean", or red, green and blue from 0 to 255, got {self.fill!r}')
        if np.ndim(self.maps) != 4 or np.asarray(self.sizes).dtype.kind not in "iu":
            raise ValueError("windows need one map for each window of each sample, and sizes in whole pixels")
        samples, count = self.maps.shape[:2]
        vars(self)["shown"] = np.arange(count) if self.shown is None else _broadcast(self.shown, (count,))
        for name, shape in _SHAPE_OF_ONE.items():
            vars(self)[name] = _broadcast(getattr(self, name), (samples, count, *shape))

    @classmethod
    def scaled(
        cls, scale: ArrayLike, shift: ArrayLike, size: ArrayLike, border: Literal["edge", "zeros"] = "edge"
    ) -> Self:
        """Return windows that multiply x, y by `scale` and add `shift`, (n, V, 2). `size` is height and width."""
        return cls(_affine(scale, shift), np.asarray(size), border)

    @classmethod
    def showing(cls, regions: ArrayLike, size: ArrayLike, border: Literal["edge", "zeros"] = "edge") -> Self:
        """Return windows that stretch `regions` (n, V, 4) over outputs whose height and width are `size`."""
        regions, size = np.asarray(regions, float), np.asarray(size) * (1, 1)
        with np.errstate(divide="ignore", invalid="ignore"):  # Padding has no region. The painter refuses any other.
            scale = size[..., ::-1] / (regions[..., 2:] - regions[..., :2])
            return cls.scaled(scale, -regions[..., :2] * scale, size, border)

    def __getitem__(self, samples: slice) -> Self:
        part = copy.copy(self)
        vars(part).update({name: getattr(self, name)[samples] for name in _SHAPE_OF_ONE})
        return part

    def repeated(self, times: int) -> Self:
        """Return each window that many times in a row."""
        each = {name: getattr(self, name).repeat(times, axis=1) for name in _SHAPE_OF_ONE}
        return replace(self, shown=self.shown.repeat(times), **each)

    def then(self, maps: np.ndarray) -> Self:
        """Return windows whose outputs are moved by further affine `maps` (n, V, 2, 3)."""
        joined = maps[..., :1] * self.maps[..., :1, :] + maps[..., 1:2] * self.maps[..., 1:, :]
        joined[..., 2] += maps[..., 2]
        return replace(self, maps=joined)

    def mirrored(self, which: ArrayLike) -> Self:
        """Return windows whose outputs are flipped left to right where `which` (n, V) is true."""
        flips = np.asarray(which)[..., None] & (True, False)
        return self.then(_affine(np.where(flips, -1, 1), flips * self.sizes[..., ::-1]))

    def shifted(self, pixels: ArrayLike) -> Self:
        """Return windows whose outputs are moved by x, y (n, V, 2)."""
        return self.then(_affine(1, pixels))

    def clipped(self, boxes: np.ndarray) -> Self:
        """Return windows that are also black beyond `boxes` (n, V, 4), in the frames' pixels."""
        return replace(self, clip=intersection(np.asarray(self.clip), boxes))

    def of_regions(self, regions: np.ndarray, sizes: np.ndarray) -> Self:
        """Return windows that show `regions` (n, V, 4) as these show whole frames of `sizes` (n, V, 2)."""
        return replace(self.clipped(regions), maps=self.showing(regions, sizes).then(self.maps).maps)

    def sheared(self, degrees: np.ndarray) -> Self:
        """Return windows whose outputs lean by `degrees` (n, V) along x, about their centres."""
        maps, slope = _affine(1, np.zeros(self.sizes.shape)), np.tan(np.radians(degrees))
        maps[..., 0, 1], maps[..., 0, 2] = slope, -slope * self.sizes[..., 0] / 2
        return self.then(maps)

    def turned(self, degrees: np.ndarray, zoom: ArrayLike = 1.0) -> Self:
        """Return windows whose outputs are turned by `degrees` and enlarged by `zoom`, (n, V), about their centres."""
        cos, sin = np.cos(np.radians(degrees)) * zoom, np.sin(np.radians(degrees)) * zoom
        x, y = self.sizes[..., 1] / 2, self.sizes[..., 0] / 2
        maps = np.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y], axis=-1)
        return self.then(maps.reshape(self.maps.shape))

    def move(self, boxes: np.ndarray) -> np.ndarray:
        """Return boxes (n, V, ..., 4) in the outputs' pixels. A turned box becomes the upright one around it."""
        return _moved(self.maps, boxes)

    def regions(self) -> np.ndarray:
        """Return the box (n, V, 4) around what each output shows, in the frame's pixels."""
        (a, b, c), (d, e, f) = np.moveaxis(self.maps, (2, 3), (0, 1))
        inverse = np.stack([e, -b, b * f - c * e, -d, a, c * d - a * f], axis=-1) / (a * e - b * d)[..., None]
        return _moved(inverse.reshape(self.maps.shape), corners_of(self.sizes))


def corners_of(sizes: np.ndarray) -> np.ndarray:
    """Return the boxes (..., 4) that cover images of these heights and widths (..., 2)."""
    return np.concatenate([np.zeros_like(sizes), sizes[..., ::-1]], axis=-1)


def intersection(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the part (..., 4) that two boxes share. If they share none, it ends before it starts."""
    low, high = np.maximum(boxes[..., :2], others[..., :2]), np.minimum(boxes[..., 2:], others[..., 2:])
    return np.concatenate([low, high], axis=-1)


def _is_fill(fill: Any) -> bool:
    if isinstance(fill, str):
        return fill == "mean"
    return np.shape(fill) == (3,) and all(isinstance(level, int | np.integer) and 0 <= level <= 255 for level in fill)


def _broadcast(values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """`np.broadcast_to` is slow, and most values have been through it in the windows that these replace."""
    if isinstance(values, np.ndarray) and values.shape == shape and not values.flags.writeable:
        return values
    return np.broadcast_to(values, shape)


def _affine(scale: ArrayLike, shift: ArrayLike) -> np.ndarray:
    maps = np.zeros((*np.broadcast(scale, shift).shape, 3))
    maps.reshape(*maps.shape[:-2], 6)[..., ::4], maps[..., 2] = scale, shift  # Every fourth is on the diagonal.
    return maps


def _moved(maps: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    maps = maps.reshape(*maps.shape[:2], *[1] * (boxes.ndim - 3), 2, 3)
    # Each term of a coordinate is least at one end of its axis, and greatest at the other.
    one, other = maps[..., :2] * boxes[..., None, :2], maps[..., :2] * boxes[..., None, 2:]
    low, high = np.minimum(one, other), np.maximum(one, other)
    return np.concatenate([ends[..., 0] + ends[..., 1] + maps[..., 2] for ends in (low, high)], axis=-1)
