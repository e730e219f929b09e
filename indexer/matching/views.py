"""Frames made small, and the comparisons between them that resizing and compression do not disturb."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from indexer.media.pictures import Picture

_LONGEST_SIDE, _LEAST_DECODED_SIDE, _LEAST_COMPARED_SIDE = 192, 120, 16
_CELLS = 12
SIGNATURE_LENGTH = _CELLS**2

# These are in grey levels, of 255.
_BAR, _BESIDE_A_BAR = 10, 24
_LEAST_CONTRAST, _DETAIL, _CHANGE, _LEAST_EDGE = 1, 2, 10, 20
_COLOUR, _OTHER_COLOUR = 4, 20

# These are shares of the height of the edge at a pixel.
_ERROR, _TIMES_THE_USUAL_ERROR, _MOST_ERROR = 0.25, 6, 0.9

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

    def distance(self, other: "View") -> float:
        return float(np.linalg.norm(self.signature - other.signature))

    def has_detail(self) -> bool:
        """Return whether there is enough in the frame to know it by, without any motion."""
        return bool((np.abs(_detail(self.pixels[..., 0].astype(np.float32))) > _DETAIL).mean() >= _LEAST_DETAILED_SHARE)


def likeness(one: View, other: View) -> float:
    """Return the correlation of two frames' details, or 0 unless they are the same picture in every part."""
    ours, theirs = _at_one_size(one, other)
    correlation = _cosine(_detail(ours[..., 0]), _detail(theirs[..., 0]))
    if correlation < _LEAST_CORRELATION or _differ_in_a_part(ours[..., 0], theirs[..., 0]):
        return 0
    return 0 if _differ_in_colour(ours[..., 1:] - 128, theirs[..., 1:] - 128) else correlation


def shared_change(ours: tuple[View, View], theirs: tuple[View, View]) -> float | None:
    """Return the correlation of what changes between two frames of each sequence, or None if nothing does.

    A fade is no change. Whatever stands still has no say, so recordings of one fixed camera get about 0.
    """
    before, after, their_before, their_after = (each[..., 0] for each in _at_one_size(*ours, *theirs))
    change, their_change = _change(before, after), _change(their_before, their_after)
    moved = np.maximum(np.abs(change), np.abs(their_change)) > _CHANGE
    return _cosine(change[moved], their_change[moved]) if moved.any() else None


def differ(one: View, other: View) -> bool:
    """Return whether anything changes between two frames of a sequence."""
    return shared_change((one, other), (one, other)) is not None


def _bar(levels: np.ndarray) -> float:
    """Return the thickness of the black bars at both ends of these rows' levels. Shadows have no such sharp edge."""
    outer = np.maximum(levels, levels[::-1])[: len(levels) * 2 // 5]
    edge = int(np.argmax(outer > _BAR)) if len(outer) else 0
    if not edge or min(side[edge : edge + 3].max() for side in (levels, levels[::-1])) < _BESIDE_A_BAR:
        return 0
    return edge + 1 - float(outer[edge] / outer[edge : edge + 2].max())  # The row at the edge is partly bar.


def _layout(grey: np.ndarray) -> np.ndarray:
    """Return the levels of a grid of cells, less their mean. It leaves out the margin, where copies differ most."""
    side = 2 * _CELLS + 2
    halves = cv2.resize(grey.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)[1:-1, 1:-1]
    cells = halves.reshape(_CELLS, 2, _CELLS, 2).mean(axis=(1, 3)).ravel()
    return cells - cells.mean()


def _at_one_size(*views: View) -> list[np.ndarray]:
    height, width, _ = np.min([view.pixels.shape for view in views], axis=0).tolist()
    resized = (Image.fromarray(view.pixels).resize((width, height), Image.Resampling.BICUBIC) for view in views)
    # The outermost pixels may hold some of a bar.
    return [cv2.GaussianBlur(np.asarray(each, np.float32)[1:-1, 1:-1], (0, 0), 0.7) for each in resized]


def _detail(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3)


def _exposed_as(model: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Return `grey` with the brightness and the contrast of `model`."""
    return (grey - grey.mean()) * (model.std() / max(grey.std(), _LEAST_CONTRAST)) + model.mean()


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The brighter frame is dimmed to match the other, since the reverse would amplify noise."""
    if before.std() > after.std():
        return after - _exposed_as(after, before)
    return _exposed_as(before, after) - before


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


def _cosine(one: np.ndarray, other: np.ndarray) -> float:
    lengths = np.sqrt(float(np.square(one).sum()) * float(np.square(other).sum()))
    return float((one * other).sum() / lengths) if lengths else 0
