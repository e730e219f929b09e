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

ColourStep = Callable[[np.ndarray, list[float]], np.ndarray | None]

_DRAWS_PER_STEP = 8
_NO_CHANGE, _BRIGHTNESS, _CONTRAST, _SATURATION, _HUE, _GREY, _SOLARISE = range(7)  # as in native/colour.hpp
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
            draws = self.draws(record, role, images.shape[1])
            if (sizes == images.shape[2:4]).all():
                self.change(images, draws)
                continue
            for at in zip(*np.nonzero(sizes.all(axis=-1)), strict=True):
                self.change(images[at][None, : sizes[at][0], : sizes[at][1]], draws[at][None])
        return {}

    def draws(self, record: Record, role: str, count: int) -> np.ndarray:
        """Return the draws (n, count, steps, 8) for that many images of a role."""
        purpose = {"window": f"{self.name} of {role}_images", "role": f"{self.name} per {role}", "sample": self.name}
        each = len(self.steps), _DRAWS_PER_STEP
        draws = record.draws.uniform(purpose[self.per], count if self.per == "window" else 1, *each)
        return np.broadcast_to(draws, (len(record), count, *each))

    def change(self, images: np.ndarray, draws: np.ndarray) -> None:
        """Change `images` (..., H, W, 3) in place, given their `draws` (..., steps, 8)."""
        for number, step in enumerate(self.steps):
            _run(step, images, draws[..., number, :])


def _run(step: ColourStep, images: np.ndarray, draws: np.ndarray) -> None:
    """Change `images` (..., H, W, 3) in place, given their `draws` (..., 8)."""
    # A subclass with its own `__call__` counts on getting each image.
    if isinstance(step, _BatchedStep) and type(step).__call__ is _BatchedStep.__call__:
        step.change(images, draws)
        return
    for at in np.ndindex(images.shape[:-3]):
        if isinstance(changed := step(images[at], draws[at].tolist()), np.ndarray):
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

    p_jitter: float = 0.8
    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.4
    hue: float = 0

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

    p_grey: float = 0.2

    def __post_init__(self) -> None:
        check_share(p_grey=self.p_grey)

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        kinds = np.where(draws[:, :1] < self.p_grey, np.int8(_GREY), _NO_CHANGE)
        recolour(images, kinds, np.zeros(kinds.shape))


@dataclass(frozen=True)
class Solarise(_BatchedStep):
    """Inverts the levels from `threshold` up, with probability `p_solarise`."""

    p_solarise: float = 0.2
    threshold: int = 128

    def __post_init__(self) -> None:
        check_share(p_solarise=self.p_solarise)
        if self.threshold not in range(256):
            raise ValueError(f"threshold must be a level from 0 to 255, got {self.threshold!r}")

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        kinds = np.where(draws[:, :1] < self.p_solarise, np.int8(_SOLARISE), _NO_CHANGE)
        recolour(images, kinds, np.full(kinds.shape, self.threshold / 256))


@dataclass(frozen=True)
class OneOf(_BatchedStep):
    """Runs one of the colour `steps`, each equally often."""

    steps: Sequence[ColourStep]

    def __post_init__(self) -> None:
        if not isinstance(self.steps, Sequence) or not self.steps or not all(map(callable, self.steps)):
            raise TypeError(f"OneOf takes a list of colour steps, such as [Grey(1), Blur(1)], got {self.steps!r}")

    def _change(self, images: np.ndarray, draws: np.ndarray) -> None:
        chosen, rest = np.divmod(draws[:, -1] * len(self.steps), 1)  # What the choice leaves of a draw is uniform too.
        draws = np.column_stack([draws[:, :-1], rest])
        for image, own, number in zip(images, draws, chosen.astype(int).tolist(), strict=True):
            _run(self.steps[number], image, own)


@dataclass(frozen=True)
class Blur(_BatchedStep):
    """Applies a Gaussian with probability `p_blur`, repeating the image's edge.

    Its deviation is uniform within `blur_sigma`, and it spans at most `blur_taps` pixels.
    """

    p_blur: float = 0.5
    blur_sigma: tuple[float, float] = (0.1, 2.0)
    blur_taps: int = 23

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
