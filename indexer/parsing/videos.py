"""Finding the frames of a video file."""

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, natural_order
from indexer.media.video_file import VIDEO_SUFFIXES, is_video, naming_faults, open_video
from indexer.media.video_packets import list_packets
from indexer.records import Frames

__all__ = ["VIDEO_SUFFIXES", "is_video", "video_frames", "video_names"]


def video_names(files: Files, folder: str) -> list[str]:
    """Return the video files in a folder, with numbers in numeric order."""
    return natural_order(files.names(folder, tuple(f".{suffix}" for suffix in VIDEO_SUFFIXES)))


def video_frames(files: Files, path: str) -> Frames:
    """Return all the frames of a video file: each has the file's path, and a number from 0.

    The size is that of the picture as a player turns it. A missing, damaged or cut-off file raises `UnreadableFile`.
    """
    status, absolute = files.status(path), files.absolute(path)
    files.note(path, "video", status, None)
    files.head(path, 1)
    try:
        count = list_packets(absolute, status.st_size).count
        stream = open_video(absolute, status.st_size)
        with naming_faults(absolute):
            frames = stream.container.decode(stream)
            first = next(frames)
            count = count or 1 + sum(1 for _ in frames)
    except UnreadableFile as error:
        raise UnreadableFile(path, error.kind, error.reason) from None
    size = (first.height, first.width) if first.rotation % 180 else (first.width, first.height)
    return Frames([path] * count, numbers=np.arange(count), size=size)
