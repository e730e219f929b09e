"""The steps that change windows which another step has made."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from loader.arguments import check_finite, check_share, pixel_range
from loader.place.windows import Windows
from loader.record import Record


@dataclass(frozen=True)
class Flip:
    """Flips the outputs left to right with a `probability`, drawn once `per` sample, role or window."""

    probability: float = 0.5
    per: Literal["sample", "role", "window"] = "sample"

    def __post_init__(self) -> None:
        check_share(probability=self.probability)
        if self.per not in ("sample", "role", "window"):
            raise ValueError(f'per must be "sample", "role" or "window", got {self.per!r}')

    def __call__(self, record: Record) -> Windows:
        return record.windows.mirrored(self.which(record))

    def which(self, record: Record) -> np.ndarray:
        """Return the windows (n, V) to flip."""
        shown = record.windows.shown
        groups = {"sample": 0 * shown, "role": 1 * (shown >= record.references), "window": np.arange(len(shown))}
        return record.draws.uniform(f"flip per {self.per}", len(shown) + 1)[:, groups[self.per]] < self.probability


@dataclass(frozen=True)
class Warp:
    """Shifts, flips, turns and zooms each finished, upright output, in that order. What comes in from beyond is black.

    Attributes:
        rotation: It turns about its centre by up to this many degrees either way.
        zoom: It is enlarged by exp(a uniform draw within ± this).
        shift: It moves by up to this share of its width either way, and equally far on both axes.
        p_flip: The probability of the flip.
    """

    rotation: float = 0
    zoom: float = 0
    shift: float = 0
    p_flip: float = 0

    def __post_init__(self) -> None:
        check_finite(rotation=self.rotation, zoom=self.zoom)
        check_share(shift=self.shift, p_flip=self.p_flip)

    def __call__(self, record: Record) -> Windows:
        windows = replace(record.windows, clip=record.windows.regions())
        shift, angle, zoom = np.moveaxis(record.draws.signed("warp", len(windows.shown), 3), -1, 0)
        windows = windows.shifted(self.shift * shift[..., None] * windows.sizes[..., [1, 1]])
        windows = windows.mirrored(Flip(self.p_flip, per="window").which(record))
        return windows.turned(self.rotation * angle, np.exp(self.zoom * zoom))


@dataclass(frozen=True)
class Tone:
    """The changes of colour that the painter makes as it goes, which costs less than a colour step afterwards.

    Attributes:
        p_grey: The probability that a whole sample is grey.
        brightness: Each window is multiplied by a uniform draw within 1 ± this.
        p_blur: The probability that a window is blurred horizontally.
        blur_width: The lowest and highest width of that blur, in output pixels.
    """

    p_grey: float = 0
    brightness: float = 0
    p_blur: float = 0
    blur_width: tuple[int, int] = (5, 14)

    def __post_init__(self) -> None:
        check_share(p_grey=self.p_grey, brightness=self.brightness, p_blur=self.p_blur)
        object.__setattr__(self, "blur_width", pixel_range("blur_width", self.blur_width))

    def __call__(self, record: Record) -> Windows:
        draws, count, (low, high) = record.draws, len(record.windows.shown), self.blur_width
        widths = low + draws.below("blur width", high - low + 1, count)
        return replace(
            record.windows,
            grey=draws.uniform("grey", 1) < self.p_grey,
            brightness=1 + self.brightness * draws.signed("brightness", count),
            blur_width=widths * (draws.uniform("blur", count) < self.p_blur),
        )
