"""CO3D's frame and sequence records, with cameras brought to pixels and OpenCV's axes."""

import math
from typing import Any, NamedTuple

from indexer import limits
from indexer.files import Files
from indexer.parsing.documents import storable
from indexer.records import Frames, Sequence

_STRAY_PREFIX = "export_v23/"
_REDACTED_TYPE, _REDACTED_MASS = "test_unseen", 1e6


class Paths:
    """The annotations' paths begin with the category. `folder` is that folder, or "" if it is the root itself."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self.folder = files, folder

    def rooted(self, stated: str) -> str:
        return stated if self.folder else stated.partition("/")[2]

    def checked(self, stated: str | None) -> str | None:
        if stated is None:
            return None
        self._files.absolute(stated)
        return self.rooted(storable(stated))

    def exists(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in self._files.listing(folder)


class Camera(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    rotation: list[float]
    translation: list[float]


class Details(NamedTuple):
    """A row of `co3d_frames`."""

    position: int
    timestamp: float | None
    frame_type: str | None
    redacted: bool
    mask_mass: float | None
    depth_path: str | None
    depth_scale: float | None
    depth_mask_path: str | None


class Frame(NamedTuple):
    number: int
    path: str
    size: tuple[int, int]
    mask_path: str | None
    details: Details
    camera: Camera | None


def parse_frame(record: dict[str, Any], position: int, paths: Paths) -> tuple[str, Frame]:
    """Return the sequence's name and the frame."""
    depth, mask, meta = (record.get(key) or {} for key in ("depth", "mask", "meta"))
    height, width = map(_whole, record["image"]["size"])
    if not 0 < min(width, height) <= width * height <= limits.PIXELS_PER_IMAGE:
        raise ValueError(f"an image cannot be {width} x {height}")
    if not (path := paths.checked(record["image"]["path"])):
        raise ValueError("the image has no path")
    frame_type, mass = _text(meta.get("frame_type")), _real(mask.get("mass"))
    details = Details(
        position,
        _real(record.get("frame_timestamp")),
        frame_type,
        frame_type == _REDACTED_TYPE or mass == _REDACTED_MASS,
        mass,
        paths.checked(depth.get("path")),
        float(depth["scale_adjustment"]) if depth.get("path") else None,
        paths.checked(depth.get("mask_path")),
    )
    camera = _camera(record["viewpoint"], width, height) if record.get("viewpoint") else None
    frame = Frame(
        _whole(record["frame_number"]), path, (width, height), paths.checked(mask.get("path")), details, camera
    )
    return storable(record["sequence_name"]), frame


def sequence_of(name: str, by_number: dict[int, Frame], record: dict[str, Any], paths: Paths) -> Sequence:
    frames = [by_number[number] for number in sorted(by_number)]
    numbers, images, sizes, masks, details, cameras = map(list, zip(*frames, strict=True))
    rows = {"co3d_sequences": _sequence_row(record, paths), "co3d_frames": _columns(dict(enumerate(details)))}
    if known := {frame: camera for frame, camera in enumerate(cameras) if camera}:
        rows["cameras"] = _columns(known)
    return Sequence(
        name,
        Frames(images, [paths.exists(path) for path in images], numbers, sizes, masks),
        category=_text(record.get("category")) or paths.folder or None,
        rows=rows,
    )


def _columns(by_frame: dict[int, Any]) -> dict[str, Any]:
    names = next(iter(by_frame.values()))._fields
    return {"frame": list(by_frame), **dict(zip(names, zip(*by_frame.values(), strict=True), strict=True))}


def _sequence_row(record: dict[str, Any], paths: Paths) -> dict[str, Any]:
    cloud, video = record.get("point_cloud") or {}, record.get("video") or {}
    row = {
        "folder": paths.folder,
        "camera_quality_score": _real(record.get("viewpoint_quality_score")),
        "point_cloud_path": paths.checked(cloud["path"].rpartition(_STRAY_PREFIX)[2]) if cloud.get("path") else None,
        "point_cloud_quality_score": _real(cloud.get("quality_score")),
        "num_points": None if cloud.get("n_points") is None else _whole(cloud["n_points"]),
        "video": _text(video.get("path")),
        "video_length": _real(video.get("length")),
    }
    return {name: [value] for name, value in row.items()}


def _camera(viewpoint: dict[str, Any], width: int, height: int) -> Camera:
    """Convert a viewpoint to OpenCV's axes and to pixels.

    CO3D multiplies row vectors, and its X points left and its Y up.
    """
    convention = str(viewpoint.get("intrinsics_format", "ndc_norm_image_bounds")).lower()
    if convention not in ("ndc_norm_image_bounds", "ndc_isotropic"):
        raise ValueError(f"the intrinsics_format {convention} is unknown")
    sx, sy = (min(width, height) / 2,) * 2 if convention == "ndc_isotropic" else (width / 2, height / 2)
    (fx, fy), (px, py) = map(float, viewpoint["focal_length"]), map(float, viewpoint["principal_point"])
    (a, b, c), (d, e, f), (g, h, i) = (map(float, row) for row in viewpoint["R"])
    x, y, z = map(float, viewpoint["T"])
    rotation = [-a, -d, -g, -b, -e, -h, c, f, i]
    return Camera(fx * sx, fy * sy, width / 2 - px * sx, height / 2 - py * sy, rotation, [-x, -y, z])


def _whole(value: Any) -> int:
    if value != int(value) or abs(value) >= 2**63:
        raise ValueError(f"{value!r} is not a whole number")
    return int(value)


def _real(value: Any) -> float | None:
    return None if value is None or math.isnan(value) else float(value)


def _text(value: Any) -> str | None:
    return None if value is None else storable(value)
