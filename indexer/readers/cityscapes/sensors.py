"""The small files beside a snippet's images: calibration, odometry and timestamps."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.documents import read_json
from indexer.parsing.text import read_lines
from indexer.readers.cityscapes.layout import Snippet

Row = dict[str, Any]

# From x forward, y left and z up to OpenCV's x right, y down and z forward.
_TO_OPENCV = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
_OPTIONAL = {
    "heading": "gpsHeading",
    "latitude": "gpsLatitude",
    "longitude": "gpsLongitude",
    "temperature": "outsideTemperature",
}
_MOST_DIGITS = 18  # What int64 holds.


def sensor_rows(files: Files, snippet: Snippet) -> dict[str, dict[str, list[Any]]]:
    """Return the snippet's part of `snippets`, `cameras` and `vehicle`. A faulty file costs only its own values."""
    positions = {number: position for position, number in enumerate(snippet.images)}
    annotated = {"frame": positions[snippet.number]}
    camera = _attempt(_camera, files, snippet.camera)
    stereo = {"disparity_path": snippet.disparity, "baseline": camera.pop("baseline", None)}
    states = {
        position: _attempt(_vehicle, files, snippet.vehicle.get(number))
        | _attempt(_timestamp, files, snippet.timestamps.get(number))
        for number, position in positions.items()
    }
    tables = {
        "snippets": [annotated | {"city": snippet.city} | stereo],
        "cameras": [annotated | camera] if camera else [],
        "vehicle": [{"frame": position} | state for position, state in states.items() if state],
    }
    return {name: _columns(rows) for name, rows in tables.items() if rows}


def _columns(rows: list[Row]) -> dict[str, list[Any]]:
    return {column: [row.get(column) for row in rows] for column in set().union(*rows)}


def _attempt(read: Callable[[Files, str], Row], files: Files, path: str | None) -> Row:
    try:
        return read(files, path) if path else {}
    except UnreadableFile as error:
        files.report_unreadable(error)
        return {}


def _camera(files: Files, path: str) -> Row:
    document = read_json(files, path)
    fx, fy, cx, cy = _numbers(_member(document, "intrinsic"), path, "fx", "fy", "u0", "v0")
    extrinsic = _member(document, "extrinsic")
    baseline, yaw, pitch, roll, *position = _numbers(extrinsic, path, "baseline", "yaw", "pitch", "roll", "x", "y", "z")
    if min(fx, fy, baseline) <= 0:
        raise UnreadableFile(path, "damaged_file", "fx, fy and baseline must be positive; fetch the file again")
    to_vehicle = _turn(yaw, 0, 1) @ _turn(pitch, 2, 0) @ _turn(roll, 1, 2)
    rotation = _TO_OPENCV @ to_vehicle.T
    pose = {"rotation": rotation.ravel().tolist(), "translation": (-rotation @ position).tolist()}
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "baseline": baseline, **pose}


def _turn(angle: float, axis: int, towards: int) -> np.ndarray:
    """Return the rotation (3, 3) that turns one axis towards another."""
    matrix = np.eye(3)
    matrix[axis, axis] = matrix[towards, towards] = math.cos(angle)
    matrix[towards, axis], matrix[axis, towards] = math.sin(angle), -math.sin(angle)
    return matrix


def _vehicle(files: Files, path: str) -> Row:
    document = read_json(files, path)
    speed, yaw_rate = _numbers(document, path, "speed", "yawRate")
    optional = {column: _number(document, key) for column, key in _OPTIONAL.items()}
    return {"speed": speed, "yaw_rate": yaw_rate, **optional}


def _timestamp(files: Files, path: str) -> Row:
    text = " ".join(read_lines(files, path)).strip()
    if not text.isdecimal() or len(text) > _MOST_DIGITS:
        raise UnreadableFile(path, "damaged_file", "it must hold one whole number of nanoseconds; fetch it again")
    return {"timestamp_ns": int(text)}


def _member(document: Any, key: str) -> Any:
    return document.get(key) if isinstance(document, dict) else None


def _number(document: Any, key: str) -> float | None:
    value = _member(document, key)
    return float(value) if type(value) in (int, float) and abs(value) <= sys.float_info.max else None


def _numbers(document: Any, path: str, *keys: str) -> list[float]:
    for key in keys:
        if _number(document, key) is None:
            raise UnreadableFile(path, "damaged_file", f"{key} is missing or not a number; fetch the file again")
    return [float(document[key]) for key in keys]
