"""The demo's datasets: shapes that fly over landscapes, among look-alikes and behind clouds."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from indexer.errors import FramedexError
from indexer.parallel import worker_count

_MARK = ".framedex-demo"
_WIDTH, _HEIGHT = 640, 360
_PAN = 120  # How far the camera moves during a video, in pixels.
_LASOT_FRAMES, _LASOT_VIDEOS_PER_CATEGORY = 60, 4
_DAVIS_FRAMES, _DAVIS_VIDEOS, _DAVIS_VAL_VIDEOS = 20, 4, 1
_DAVIS_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [0, 0, 0] * 253
_SUBPIXEL_BITS = 4
_OCCLUDED_BELOW = 0.1  # The share of a target that shows. Nobody could recognise less.


def _polar(radii: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return radii[:, None] * np.stack([np.sin(angles), -np.cos(angles)], axis=1)


_TURN = np.linspace(0, 2 * np.pi, 120, endpoint=False)
_HEART_Y = 13 * np.cos(_TURN) - 5 * np.cos(2 * _TURN) - 2 * np.cos(3 * _TURN) - np.cos(4 * _TURN)
_FISH_BACK = np.array([(1, 0), (0.75, -0.3), (0.3, -0.48), (-0.15, -0.4), (-0.55, -0.1), (-0.9, -0.42), (-0.78, 0)])
_ARROW_TOP = np.array([(1, 0), (0.2, -0.65), (0.2, -0.27), (-0.95, -0.27)])

# Outlines (n, 2) as x, y, within about a unit circle.
_SHAPES = {
    "arrow": np.concatenate([_ARROW_TOP, _ARROW_TOP[::-1] * (1, -1)]),
    "ball": _polar(np.full(60, 0.85)),
    "fish": np.concatenate([_FISH_BACK, _FISH_BACK[::-1] * (1, -1)]),
    "flower": _polar(0.55 + 0.45 * np.abs(np.cos(3 * _TURN))),
    "heart": np.stack([16 * np.sin(_TURN) ** 3, -_HEART_Y - 2], axis=1) / 17,
    "star": _polar(np.tile([1, 0.45], 5)),
}
_CLOUD = _polar(0.85 + 0.15 * np.abs(np.cos(4.5 * _TURN))) * (1.35, 1)


@dataclass(frozen=True)
class _Actor:
    """A moving shape.

    Per frame, `centres` (N, 2) and `radii` (N,) are in pixels and `angles` (N,) in radians. `colour` is BGR.
    """

    shape: np.ndarray
    colour: np.ndarray
    centres: np.ndarray
    radii: np.ndarray
    angles: np.ndarray

    @cached_property
    def _layers(self) -> np.ndarray:
        """The rim, body and highlight of each frame as polygons (N, 3, n, 2), in OpenCV's fixed point."""
        cos, sin = np.cos(self.angles), np.sin(self.angles)
        turned = self.shape @ np.moveaxis(np.array([[cos, sin], [-sin, cos]]) * self.radii, 2, 0)
        points = turned[:, None] * np.reshape((1, 0.9, 0.45), (3, 1, 1)) + self.centres[:, None, None]
        return np.round(points * 2**_SUBPIXEL_BITS).astype(np.int32)

    def paint(self, picture: np.ndarray, frame: int) -> None:
        shades = (0.6 * self.colour, self.colour, 0.65 * self.colour + 0.35 * 255)
        for polygon, shade in zip(self._layers[frame], shades, strict=True):
            cv2.fillPoly(picture, [polygon], shade.tolist(), cv2.LINE_8, _SUBPIXEL_BITS)

    def stamp(self, mask: np.ndarray, frame: int, value: int) -> None:
        """Set exactly the pixels that `paint` covers."""
        cv2.fillPoly(mask, [self._layers[frame, 0]], (value,), cv2.LINE_8, _SUBPIXEL_BITS)

    def silhouette(self, frame: int) -> np.ndarray:
        """Return a mask (H, W) of the whole shape, hidden parts included."""
        mask = np.zeros((_HEIGHT, _WIDTH), np.uint8)
        self.stamp(mask, frame, 1)
        return mask


def write_demo(root: str | Path, *, seed: int = 0) -> list[str]:
    """Write a LaSOT and a DAVIS 2017 dataset under `root`, and return their sources for `indexer.build`."""
    lasot, davis = Path(root) / "lasot", Path(root) / "davis"
    lasot_seed, davis_seed = np.random.SeedSequence(seed).spawn(2)
    try:
        for folder in (lasot, davis):
            if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
                raise FramedexError(f"{folder}: the demo did not make this, and leaves it alone. Give another folder.")
        for folder in (lasot, davis):
            _write_lines(folder / _MARK, ["`framedex demo` generated this folder, and may write it again."])
        _write_lasot(lasot, np.random.default_rng(lasot_seed))
        _write_davis(davis, np.random.default_rng(davis_seed))
    except OSError as error:
        raise FramedexError(f"{root}: the demo data cannot be written ({error}). Give another folder.") from None
    return [f"lasot:{lasot}", f"davis:{davis}"]


def _write_lasot(root: Path, rng: np.random.Generator) -> None:
    names = [f"{shape}-{number}" for shape in _SHAPES for number in range(1, _LASOT_VIDEOS_PER_CATEGORY + 1)]
    with ThreadPoolExecutor(worker_count(None)) as pool:
        list(pool.map(_write_lasot_video, [root] * len(names), names, rng.spawn(len(names))))
    test = [f"{shape}-{_LASOT_VIDEOS_PER_CATEGORY}" for shape in _SHAPES]
    _write_lines(root / "training_set.txt", (name for name in names if name not in test))
    _write_lines(root / "testing_set.txt", test)


def _write_lasot_video(root: Path, name: str, rng: np.random.Generator) -> None:
    category, _, number = name.partition("-")
    folder, hue = root / category / name, rng.uniform(0, 180)
    target = _flier(rng, category, hue, _LASOT_FRAMES)
    clouds = [] if int(number) % 2 else [_cloud_over(rng, target)]
    look_alikes = _look_alikes(rng, category, hue, _LASOT_FRAMES)
    boxes, hidden = [], []
    for frame, (picture, ids) in enumerate(_film(rng, look_alikes, [target], clouds)):
        _write_picture(folder / f"img/{frame + 1:08d}.jpg", picture)
        whole = target.silhouette(frame)
        boxes.append(",".join(map(str, cv2.boundingRect(whole))))
        hidden.append("1" if cv2.countNonZero(ids) < _OCCLUDED_BELOW * cv2.countNonZero(whole) else "0")
    _write_lines(folder / "groundtruth.txt", boxes)
    _write_lines(folder / "full_occlusion.txt", [",".join(hidden)])
    _write_lines(folder / "out_of_view.txt", [",".join("0" * _LASOT_FRAMES)])
    _write_lines(folder / "nlp.txt", [f"{category} flying over hills"])


def _write_davis(root: Path, rng: np.random.Generator) -> None:
    shapes, names = list(_SHAPES), []
    for pair in zip(shapes[:_DAVIS_VIDEOS], shapes[-_DAVIS_VIDEOS:], strict=True):
        name, hue = "-and-".join(pair), rng.uniform(0, 180)
        targets = [_flier(rng, shape, hue + 90 * order, _DAVIS_FRAMES) for order, shape in enumerate(pair)]
        masks = root / f"Annotations/480p/{name}"
        masks.mkdir(parents=True, exist_ok=True)
        for frame, (picture, ids) in enumerate(_film(rng, _look_alikes(rng, pair[0], hue, _DAVIS_FRAMES), targets, [])):
            _write_picture(root / f"JPEGImages/480p/{name}/{frame:05d}.jpg", picture)
            mask = Image.fromarray(ids)
            mask.putpalette(_DAVIS_PALETTE)
            mask.save(masks / f"{frame:05d}.png", compress_level=1)
        names.append(name)
    _write_lines(root / "ImageSets/2017/train.txt", names[:-_DAVIS_VAL_VIDEOS])
    _write_lines(root / "ImageSets/2017/val.txt", names[-_DAVIS_VAL_VIDEOS:])


def _film(
    rng: np.random.Generator, behind: list[_Actor], targets: list[_Actor], in_front: list[_Actor]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each frame as BGR (H, W, 3), with the ids (H, W) of the targets that show in it, counted from 1."""
    landscape = _landscape(rng)
    for frame, left in enumerate(np.linspace(0, _PAN, len(targets[0].centres)).astype(int)):
        picture, ids = landscape[:, left : left + _WIDTH].copy(), np.zeros((_HEIGHT, _WIDTH), np.uint8)
        for actor in (*behind, *targets, *in_front):
            actor.paint(picture, frame)
        for number, target in enumerate(targets, 1):
            target.stamp(ids, frame, number)
        for occluder in in_front:
            occluder.stamp(ids, frame, 0)
        yield picture, ids


def _flier(rng: np.random.Generator, shape: str, hue: float, frames: int) -> _Actor:
    """Return a shape that swoops, sways and swells, and never leaves the picture."""
    waves = np.sin(np.arange(frames)[:, None] * rng.uniform(0.03, 0.07, 4) + rng.uniform(0, 2 * np.pi, 4))
    radii = rng.uniform(26, 58) * (1 + 0.15 * waves[:, 2])
    middle = np.array([_WIDTH, _HEIGHT]) / 2
    centres = middle + (middle - 1.1 * radii.max()) * rng.uniform(0.6, 1, 2) * waves[:, :2]
    return _Actor(_SHAPES[shape], _colour(hue, 215, 240), centres, radii, 0.5 * waves[:, 3])


def _look_alikes(rng: np.random.Generator, shape: str, hue: float, frames: int) -> list[_Actor]:
    """Return a shape like the target's and one of its colour, so that a tracker needs both to tell them apart."""
    other_shape = str(rng.choice([name for name in _SHAPES if name != shape]))
    return [_flier(rng, shape, hue + rng.uniform(35, 65), frames), _flier(rng, other_shape, hue, frames)]


def _cloud_over(rng: np.random.Generator, target: _Actor) -> _Actor:
    """Return a cloud that drifts against the target and hides it for a few frames near the middle of the video."""
    frames = len(target.centres)
    meeting = rng.integers(frames * 2 // 5, frames * 3 // 5)
    speed = np.copysign(12, target.centres[0, 0] - target.centres[meeting, 0])
    centres = target.centres[meeting] + np.outer(np.arange(frames) - meeting, (speed, 0))
    radii = np.full(frames, 1.2 * target.radii.max() + 20)
    return _Actor(_CLOUD, _colour(105, 12, 250), centres, radii, np.zeros(frames))


def _landscape(rng: np.random.Generator) -> np.ndarray:
    """Return a sky and three ranges of hills, as BGR (H, W + pan, 3)."""
    width, hue = _WIDTH + _PAN, rng.uniform(15, 75)
    columns = np.arange(width)
    sky = np.linspace(_colour(rng.uniform(95, 125), 110, 215), _colour(rng.uniform(0, 30), 45, 245), _HEIGHT)
    picture = cv2.repeat(sky[:, None].astype(np.uint8), 1, width)
    for nearness in range(3):
        swell = sum(height * np.sin(columns / (5 * height) + rng.uniform(0, 2 * np.pi)) for height in (24, 11, 4))
        colour = _colour(hue + 14 * (2 - nearness), 55 + 30 * nearness, 185 - 32 * nearness)
        ridge = np.stack([columns, _HEIGHT * (0.45 + 0.17 * nearness) + swell], axis=1)
        cv2.fillPoly(picture, [np.array([*ridge, (width, _HEIGHT), (0, _HEIGHT)], np.int32)], colour.tolist())
    grain = np.zeros((_HEIGHT, width), np.float32)
    for cell, strength in ((60, 5), (12, 3), (3, 2.5)):
        noise = rng.normal(0, strength, (_HEIGHT // cell, width // cell)).astype(np.float32)
        grain += cv2.resize(noise, (width, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    return cv2.add(picture, cv2.merge([grain] * 3), dtype=cv2.CV_8U)


def _colour(hue: float, saturation: float, value: float) -> np.ndarray:
    """Convert OpenCV's HSV, in which hue goes round at 180, to BGR."""
    return cv2.cvtColor(np.array([[(hue % 180, saturation, value)]]).astype(np.uint8), cv2.COLOR_HSV2BGR)[0, 0] * 1.0


def _write_picture(path: Path, picture: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(simplejpeg.encode_jpeg(picture, quality=85, colorspace="BGR", colorsubsampling="420"))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
