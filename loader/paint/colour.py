"""Colour steps. Each changes one uint8 RGB image (H, W, 3) in place, given eight uniform draws from [0, 1)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations

import cv2
import numpy as np

from _framedex import recolour
from loader.arguments import check_number, check_share, number_pair
from loader.batches import ROLES, Batch
from loader.place.augmentations import Per, check_per
from loader.record import Record

ColourStep = Callable[[np.ndarray, list[float]], None]

_DRAWS_PER_STEP = 8
_NO_CHANGE, _BRIGHTNESS, _CONTRAST, _SATURATION, _HUE, _GREY = range(6)  # as in native/colour.hpp
_ORDERS = np.array(list(permutations((_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE))), np.int8)
_SIGMAS_KEPT = 3.5  # Taps further out add up to less than a fifth of a grey level.


@dataclass(frozen=True)
class Recolour:
    """A paint step that runs colour `steps`, in order, on each image of the given `roles`. It comes after `Images`.

    One draw serves each "window", or with `per`, a whole "role" or "sample". Padding stays black. Two `Recolour` steps
    of one recipe with the same `per` need different `name`s, or they would get the same draws.
    """

    steps: Sequence[ColourStep]
    roles: Sequence[str] = ROLES
    per: Per = "window"
    name: str = "colours"

    def __post_init__(self) -> None:
        check_per(self.per)

    def __call__(self, record: Record) -> Batch:
        for role, own in record.windows_by_role.items():
            if role not in self.roles or (key := f"{role}_images") not in record.batch:
                continue
            images, sizes = record.batch[key].swapaxes(2, 3).swapaxes(3, 4), record.windows.sizes[:, own]
            purpose = {"window": f"{self.name} of {key}", "role": f"{self.name} per {role}", "sample": self.name}
            count = images.shape[1] if self.per == "window" else 1
            draws = record.draws.uniform(purpose[self.per], count, len(self.steps), _DRAWS_PER_STEP)
            draws = np.broadcast_to(draws, (*images.shape[:2], *draws.shape[2:]))
            if (sizes == images.shape[2:4]).all():
                self._change(images, draws)
                continue
            for at in zip(*np.nonzero(sizes.all(axis=-1)), strict=True):
                self._change(images[at][None, : sizes[at][0], : sizes[at][1]], draws[at][None])
        return {}

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        """Change `images` (..., H, W, 3) in place, given their `draws` (..., steps, 8)."""
        for number, step in enumerate(self.steps):
            # A subclass with its own `__call__` counts on getting each image.
            if isinstance(step, _BatchedStep) and type(step).__call__ is _BatchedStep.__call__:
                step.change(images, draws[..., number, :])
                continue
            for at in np.ndindex(images.shape[:-3]):
                if isinstance(changed := step(images[at], draws[at][number].tolist()), np.ndarray):
                    np.copyto(images[at], changed)


class _BatchedStep(ABC):
    """A colour step that can also change many images in one call, which holds the GIL far less."""

    def __call__(self, image: np.ndarray, draws: list[float]) -> None:
        self.change(image, np.array(draws))

    def change(self, images: np.ndarray, draws: np.ndarray) -> None:
        """Change uint8 `images` (..., H, W, 3) in place, given their `draws` (..., 8)."""
        joined = np.ascontiguousarray(images)
        self._change(joined.reshape(-1, *images.shape[-3:]), draws.reshape(-1, draws.shape[-1]))
        if joined is not images:
            images[:] = joined

    @abstractmethod
    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        """Do so for contiguous `images` (n, H, W, 3) and `draws` (n, 8)."""


@dataclass(frozen=True)
class Jitter(_BatchedStep):
    """Changes brightness, contrast, saturation and hue, in random order, with probability `p_jitter`.

    The first three are scaled by a uniform draw within 1 ± their setting. The hue turns by up to `hue` degrees.
    """

    p_jitter: float
    brightness: float
    contrast: float
    saturation: float
    hue: float

    def __post_init__(self) -> None:
        check_share(
            p_jitter=self.p_jitter, brightness=self.brightness, contrast=self.contrast, saturation=self.saturation
        )
        check_number(0, hue=self.hue)

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        spreads = np.array([self.brightness, self.contrast, self.saturation, self.hue], float)
        amounts = (1, 1, 1, 0) + spreads * (2 * draws[:, :4] - 1)
        amounts[:, 3] %= 360
        kinds = _ORDERS[(draws[:, 5] * len(_ORDERS)).astype(np.intp)]
        columns = kinds - _BRIGHTNESS
        is_made = (draws[:, 4:5] < self.p_jitter) & (spreads[columns] != 0)
        amounts = amounts[np.arange(len(draws))[:, None], columns]
        recolour(images, np.where(is_made, kinds, _NO_CHANGE), amounts * is_made)


@dataclass(frozen=True)
class Grey(_BatchedStep):
    """Turns the image grey with probability `p_grey`."""

    p_grey: float

    def __post_init__(self) -> None:
        check_share(p_grey=self.p_grey)

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        kinds = np.where(draws[:, :1] < self.p_grey, np.int8(_GREY), _NO_CHANGE)
        recolour(images, kinds, np.zeros(kinds.shape))


@dataclass(frozen=True)
class Blur(_BatchedStep):
    """Applies a Gaussian with probability `p_blur`, repeating the image's edge.

    Its deviation is uniform within `blur_sigma`, and it spans at most `blur_taps` pixels.
    """

    p_blur: float
    blur_sigma: tuple[float, float]
    blur_taps: int

    def __post_init__(self) -> None:
        check_share(p_blur=self.p_blur)
        object.__setattr__(self, "blur_sigma", number_pair("blur_sigma", self.blur_sigma, positive=True))
        if self.blur_taps < 1 or self.blur_taps % 2 != 1:
            raise ValueError(f"blur_taps must be odd and positive, got {self.blur_taps!r}")

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        (low, high), chosen = self.blur_sigma, np.flatnonzero(draws[:, 0] < self.p_blur)
        sigmas = low + draws[chosen, 1] * (high - low)
        spans = np.minimum(2 * np.ceil(_SIGMAS_KEPT * sigmas - 0.5) + 1, self.blur_taps).astype(int)
        for image, taps, sigma in zip([images[at] for at in chosen], spans.tolist(), sigmas.tolist(), strict=True):
            cv2.GaussianBlur(image, (taps, taps), sigma, image, 0, cv2.BORDER_REPLICATE)
