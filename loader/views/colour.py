"""Colour augmentations. Each changes a uint8 RGB image (H, W, 3) in place, and clamps."""

import math
import operator
from dataclasses import dataclass
from functools import partial
from random import Random

import cv2
import numpy as np

_LUMA = 0.299, 0.587, 0.114
_SIGMAS_KEPT = 3.5  # Taps further out add up to less than a fifth of a grey level.


def scale_brightness(image: np.ndarray, factor: float) -> None:
    cv2.convertScaleAbs(image, image, factor)


def scale_contrast(image: np.ndarray, factor: float) -> None:
    """Blend with the image's mean grey."""
    mean = sum(map(operator.mul, cv2.mean(image), _LUMA))
    cv2.addWeighted(image, factor, image, 0, (1 - factor) * mean, image)


def scale_saturation(image: np.ndarray, factor: float) -> None:
    """Blend with each pixel's grey."""
    red, green, blue = ((1 - factor) * weight for weight in _LUMA)
    matrix = (red + factor, green, blue), (red, green + factor, blue), (red, green, blue + factor)
    cv2.transform(image, np.array(matrix, np.float32), image)


def turn_hue(image: np.ndarray, degrees: float) -> None:
    # In floating point, because 8 bits hold a hue only to within several grey levels.
    colours = image.astype(np.float32)
    cv2.cvtColor(colours, cv2.COLOR_RGB2HSV_FULL, colours)
    cv2.add(colours, (degrees % 360, 0, 0, 0), colours)  # OpenCV takes hues past a full turn.
    cv2.convertScaleAbs(cv2.cvtColor(colours, cv2.COLOR_HSV2RGB_FULL, colours), image)


@dataclass(frozen=True)
class Jitter:
    """The four steps in random order. Factors are uniform within 1 ± their setting, and `hue` is in degrees."""

    probability: float
    brightness: float
    contrast: float
    saturation: float
    hue: float

    def __call__(self, image: np.ndarray, random: Random) -> None:
        if random.random() >= self.probability:
            return
        spreads = {scale_brightness: self.brightness, scale_contrast: self.contrast, scale_saturation: self.saturation}
        steps = [partial(step, factor=1 + random.uniform(-spread, spread)) for step, spread in spreads.items()]
        if self.hue:
            steps.append(partial(turn_hue, degrees=random.uniform(-self.hue, self.hue)))
        random.shuffle(steps)
        for step in steps:
            step(image)


@dataclass(frozen=True)
class Grey:
    probability: float

    def __call__(self, image: np.ndarray, random: Random) -> None:
        if random.random() < self.probability:
            cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, image)


@dataclass(frozen=True)
class Blur:
    """A Gaussian of at most `taps` pixels, with a deviation uniform in `sigma`. The edge is repeated."""

    probability: float
    sigma: tuple[float, float]
    taps: int

    def __call__(self, image: np.ndarray, random: Random) -> None:
        if random.random() < self.probability:
            sigma = random.uniform(*self.sigma)
            taps = min(2 * math.ceil(_SIGMAS_KEPT * sigma - 0.5) + 1, self.taps)
            cv2.GaussianBlur(image, (taps, taps), sigma, image, borderType=cv2.BORDER_REPLICATE)
