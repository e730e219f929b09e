"""Telling video files by their names, and naming their frames.

In `frames`, all frames of a video have its `path`. Packs and stamps need a name for each, which is `<path>#<number>`.
"""

import re

import polars as pl

VIDEO_SUFFIXES = frozenset(
    {"mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "wmv"}
    | {"h264", "264", "h265", "265", "hevc"}
)

_SUFFIX = rf"\.(?i:{'|'.join(sorted(VIDEO_SUFFIXES))})"
_FRAME = re.compile(rf"(?s)(.*{_SUFFIX})#([0-9]+)")

# For a row of `frames`: whether it is in a video file, and `frame_name`.
IN_VIDEO = pl.col("path").str.contains(rf"{_SUFFIX}$")
FRAME_NAME = pl.when(IN_VIDEO).then(pl.format("{}#{}", "path", "number")).otherwise("path").alias("path")
# For a `path` that holds such names: whether it names a video's frame, and `file_of`.
NAMES_VIDEO_FRAME = pl.col("path").str.contains(rf"{_SUFFIX}#[0-9]+$")
FILE_OF = pl.col("path").str.replace(rf"({_SUFFIX})#[0-9]+$", "${1}")


def is_video(path: str) -> bool:
    """Return whether the path's suffix is that of a video file."""
    _, dot, suffix = path.rpartition(".")
    return bool(dot) and suffix.lower() in VIDEO_SUFFIXES


def frame_name(path: str, number: int) -> str:
    """Return a name that only this frame has. An image's is its path."""
    return f"{path}#{number}" if is_video(path) else path


def video_and_number(name: str) -> tuple[str, int] | None:
    """Return the video's path and the frame's number, or None if the name is that of a whole file."""
    found = "#" in name and _FRAME.fullmatch(name)
    return (found[1], int(found[2])) if found else None


def file_of(name: str) -> str:
    """Return the path of the file that a name stands for, or whose frame it stands for."""
    return frame[0] if (frame := video_and_number(name)) else name
