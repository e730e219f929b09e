"""The steps that change windows which another step has made."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from loader.arguments import check_finite, check_number, check_share, pixel_range
from loader.place.windows import Windows, corners_of
from loader.record import Record

Per = Literal["sample", "role", "window"]


def check_per(per: Per) -> None:
    if per not in get_args(Per):
        raise ValueError(f'per must be "sample", "role" or "window", got {per!r}')


def draws_per(per: Per, record: Record, purpose: str, *shape: int) -> np.ndarray:
    """Return uniform draws (n, V, *shape), which are the same for all windows of a sample or role if `per` says so."""
    shown = record.windows.shown
    groups = {"sample": 0 * shown, "role": 1 * (shown >= record.references), "window": np.arange(len(shown))}
    return record.draws.uniform(f"{purpose} per {per}", len(shown) + 1, *shape)[:, groups[per]]


@dataclass(frozen=True)
class Flip:
    """Flips the outputs left to right with a `probability`, drawn once `per` sample, role or window."""

    probability: float = 0.5
    per: Per = "sample"

    def __post_init__(self) -> None:
        check_share(probability=self.probability)
        check_per(self.per)

    def __call__(self, record: Record) -> Windows:
        return record.windows.mirrored(self.which(record))

    def which(self, record: Record) -> np.ndarray:
        """Return the windows (n, V) to flip."""
        return draws_per(self.per, record, "flip") < self.probability


@dataclass(frozen=True, kw_only=True)
class RandomAffine:
    """Shears, turns and zooms each output about its centre, and then moves it. What comes in from beyond is black.

    Attributes:
        rotation, shear: The greatest angles in degrees, either way. The shear is along x.
        zoom: The output is enlarged by exp(a uniform draw within ± this).
        shift: It moves by up to this share of its width and of its height, either way.
        per: One draw serves a whole "sample", a "role" or one "window".
    """

    rotation: float = 0
    shear: float = 0
    zoom: float = 0
    shift: float = 0
    per: Per = "sample"

    def __post_init__(self) -> None:
        check_number(0, rotation=self.rotation, shear=self.shear, zoom=self.zoom)
        check_finite(rotation=self.rotation, zoom=self.zoom)
        check_share(shift=self.shift)
        check_per(self.per)
        if self.shear >= 90:
            raise ValueError(f"shear must be below 90 degrees, got {self.shear!r}")

    def __call__(self, record: Record) -> Windows:
        if not (self.rotation or self.shear or self.zoom or self.shift):
            return record.windows
        signed = 2 * draws_per(self.per, record, "affine", 5) - 1
        windows = record.windows.clipped(record.windows.regions()).clipped(_frames_shown(record))
        windows = windows.sheared(self.shear * signed[..., 0])
        windows = windows.turned(self.rotation * signed[..., 1], np.exp(self.zoom * signed[..., 2]))
        return windows.shifted(self.shift * signed[..., 3:] * windows.sizes[..., ::-1])


@dataclass(frozen=True)
class MoveStills:
    """Makes a clip of a still image, by gliding evenly from one drawn part of it to another. Videos are left alone.

    Each part has the image's aspect, and lacks up to the share `motion` of its width and height.
    """

    motion: float = 0.2

    def __post_init__(self) -> None:
        if not 0 <= self.motion < 1:
            raise ValueError(f"the motion of stills must be from 0 to below 1, got {self.motion!r}")

    def __call__(self, record: Record) -> Windows:
        is_still = (record.rows == record.rows[:, :1]).all(axis=1) & (record.frame.shape[1] > 1)
        cut = self.motion * record.draws.uniform("still zoom", 2, 1) * is_still[:, None, None]
        corner = cut * record.draws.uniform("still corner", 2, 2)
        ends = np.concatenate([corner, corner + 1 - cut], axis=-1)  # (n, 2, 4), in shares of the image
        progress = np.linspace(0, 1, record.frame.shape[1])[record.windows.shown, None]
        sizes = record.sizes[:, record.windows.shown].clip(1)
        parts = (ends[:, :1] + progress * (ends[:, 1:] - ends[:, :1])) * sizes[..., [1, 0, 1, 0]]
        return record.windows.of_regions(parts, sizes)


def _frames_shown(record: Record) -> np.ndarray:
    return corners_of(record.sizes[:, record.windows.shown])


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
