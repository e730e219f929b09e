"""Frames made small, and the comparisons between them that resizing and compression do not disturb."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from indexer.media.pictures import Picture

_LONGEST_SIDE, _LEAST_DECODED_SIDE, _LEAST_COMPARED_SIDE = 192, 120, 16
_CELLS, _MARGIN = 12, 0.04
SIGNATURE_LENGTH = _CELLS**2

# These are in grey levels, of 255.
_BAR, _BESIDE_A_BAR = 10, 24
_LEAST_CONTRAST, _DETAIL, _MOTION, _LEAST_EDGE = 1, 2, 5, 20
_COLOUR, _OTHER_COLOUR = 4, 20

# These are shares of the height of the edge at a pixel.
_ERROR, _TIMES_THE_USUAL_ERROR, _MOST_ERROR = 0.25, 6, 0.9

# The motion that a copy does not share is a small part of all its motion, or no more than its noise explains.
_UNSHARED, _TIMES_THE_NOISE, _MOST_UNSHARED = 0.15, 2, 0.5

_LEAST_CORRELATION = 0.88
_LEAST_DETAILED_SHARE = 0.05
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class View(NamedTuple):
    """A frame without its black bars.

    Attributes:
        pixels: uint8 (h, w, 3) in YCrCb, at no more than half the frame's size, which hides most of JPEG's noise.
        signature: Its coarse layout, as a unit vector.
    """

    pixels: np.ndarray
    signature: np.ndarray

    @classmethod
    def of(cls, picture: Picture) -> Self | None:
        """Return None for a blank frame."""
        step = picture.coarsest_step(min(picture.width, picture.height) / _LEAST_DECODED_SIDE)
        decoded = picture.decode(step=step)
        grey = cv2.cvtColor(decoded, cv2.COLOR_RGB2GRAY)
        left, top = (_bar(cv2.reduce(grey, axis, cv2.REDUCE_AVG).ravel()) for axis in (0, 1))
        right, bottom = picture.width / step - left, picture.height / step - top
        width, height = (
            int(np.clip(side / (2 if step == 1 else 1), _LEAST_COMPARED_SIDE, _LONGEST_SIDE))
            for side in (right - left, bottom - top)
        )
        box = left, top, right, bottom
        small = Image.fromarray(decoded).resize((width, height), Image.Resampling.BICUBIC, box, reducing_gap=2)
        pixels = cv2.cvtColor(np.asarray(small), cv2.COLOR_RGB2YCrCb)
        layout = _layout(pixels[..., 0])
        return cls(pixels, layout / np.linalg.norm(layout)) if layout.std() >= _LEAST_CONTRAST else None

    @property
    def grey(self) -> np.ndarray:
        return self.pixels[..., 0]

    def distance(self, other: "View") -> float:
        return float(np.linalg.norm(self.signature - other.signature))

    def has_detail(self) -> bool:
        """Return whether there is enough in the frame to know it by, without any motion."""
        return bool((np.abs(_detail(self.grey.astype(np.float32))) > _DETAIL).mean() >= _LEAST_DETAILED_SHARE)


def likeness(one: View, other: View) -> float:
    """Return the correlation of two frames' details, or 0 unless they are the same picture in every part."""
    ours, theirs = _at_one_size(one.pixels, other.pixels)
    correlation = _cosine(_detail(ours[..., 0]), _detail(theirs[..., 0]))
    if correlation < _LEAST_CORRELATION or _differ_in_a_part(ours[..., 0], theirs[..., 0]):
        return 0
    return 0 if _differ_in_colour(ours[..., 1:] - 128, theirs[..., 1:] - 128) else correlation


def difference(one: View, other: View) -> float:
    """Return how far two frames are apart, in grey levels. Unlike `View.distance`, it notices a small step."""
    ours, theirs = _at_one_size(one.grey, other.grey)
    return _rms(ours - _exposed_as(ours, theirs))


def move_alike(ours: Sequence[View], theirs: Sequence[View], exactly: bool = False) -> bool:
    """Return whether something moves in these matching frames of two sequences, and does so alike in both.

    In one frame, an object that is a pixel off looks like an error of compression. Over several frames it does not.
    With `exactly`, the moving parts may differ by no more than the rest of the picture explains.
    """
    our_greys, their_greys = np.split(_at_one_size(*(view.grey for view in (*ours, *theirs))), 2)
    their_greys = np.stack(list(map(_exposed_as, our_greys, their_greys)))
    motion, their_motion = _motion(our_greys), _motion(their_greys)
    moved = np.maximum(np.abs(motion), np.abs(their_motion)) > _MOTION
    if not moved.any():
        return False
    shared, unshared = _rms((motion + their_motion)[moved]) / 2, _rms((motion - their_motion)[moved])
    noise = _rms((our_greys - their_greys)[~moved])
    allowed = math.hypot(_TIMES_THE_NOISE * noise, 0 if exactly else _UNSHARED * shared)
    return unshared <= min(allowed, _MOST_UNSHARED * shared)


def differ(one: View, other: View) -> bool:
    """Return whether anything moves between two frames of a sequence."""
    return bool(np.abs(_motion(_at_one_size(one.grey, other.grey))).max() > _MOTION)


def _bar(levels: np.ndarray) -> float:
    """Return the thickness of the black bars at both ends of these rows' levels. Shadows have no such sharp edge."""
    outer = np.maximum(levels, levels[::-1])[: len(levels) * 2 // 5]
    edge = int(np.argmax(outer > _BAR)) if len(outer) else 0
    beside = slice(edge + 1, edge + 2 + len(levels) // 32)  # A thin line's level would depend on the frame's size.
    if not edge or min(side[beside].mean() for side in (levels, levels[::-1])) < _BESIDE_A_BAR:
        return 0
    return edge + 1 - float(outer[edge] / outer[edge : edge + 2].max())  # The row at the edge is partly bar.


def _layout(grey: np.ndarray) -> np.ndarray:
    """Return the levels of a grid of cells, less their mean. It leaves out the margin, where copies differ most."""
    height, width = grey.shape
    box = _MARGIN * width, _MARGIN * height, (1 - _MARGIN) * width, (1 - _MARGIN) * height
    cells = np.array(Image.fromarray(grey.astype(np.float32)).resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, box))
    return cells.ravel() - cells.mean()


def _at_one_size(*pixels: np.ndarray) -> np.ndarray:
    """Return grey or coloured frames in one float32 stack, at the size of the smallest."""
    height, width = (min(each.shape[axis] for each in pixels) for axis in (0, 1))
    resized = (Image.fromarray(each).resize((width, height), Image.Resampling.BICUBIC) for each in pixels)
    # The outermost pixels may hold some of a bar.
    return np.stack([cv2.GaussianBlur(np.asarray(each, np.float32)[1:-1, 1:-1], (0, 0), 0.7) for each in resized])


def _detail(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3)


def _exposed_as(model: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Return `grey` with the brightness and the contrast of `model`."""
    (mean, contrast), (its_mean, its_contrast) = (np.ravel(cv2.meanStdDev(each)).tolist() for each in (grey, model))
    return (grey - mean) * (its_contrast / max(contrast, _LEAST_CONTRAST)) + its_mean


def _motion(greys: np.ndarray) -> np.ndarray:
    """Return frames (n, h, w) less what stands still in them. A fade is no motion."""
    greys = greys - greys.mean(axis=(1, 2), keepdims=True)
    contrasts = greys.std(axis=(1, 2), keepdims=True)
    return greys - contrasts * greys.sum(axis=0) / max(contrasts.sum(), _LEAST_CONTRAST)


def _differ_in_a_part(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Resizing and compression err a little all over, and most at edges. Another object errs much in one place."""
    theirs = _exposed_as(ours, theirs)
    edges = np.minimum(*(cv2.morphologyEx(each, cv2.MORPH_GRADIENT, _NEIGHBOURS) for each in (ours, theirs)))
    errors = np.abs(ours - theirs) / (edges + _LEAST_EDGE)
    return bool(errors.max() > min(_ERROR + _TIMES_THE_USUAL_ERROR * np.percentile(errors, 75), _MOST_ERROR))


def _differ_in_colour(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Compression keeps colour only coarsely, and a grey copy has none."""
    has_colour = min(np.abs(ours).max(), np.abs(theirs).max()) > _COLOUR
    return bool(has_colour and np.abs(cv2.GaussianBlur(ours - theirs, (0, 0), 2)).max() > _OTHER_COLOUR)


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.square(values).sum() / max(values.size, 1))


def _cosine(one: np.ndarray, other: np.ndarray) -> float:
    lengths = np.sqrt(float(np.square(one).sum()) * float(np.square(other).sum()))
    return float((one * other).sum() / lengths) if lengths else 0
