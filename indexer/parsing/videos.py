"""Finding the frames of a video file."""

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, errors_naming, natural_order
from indexer.media.pictures import Picture
from indexer.media.video_decoder import Video
from indexer.media.video_file import VideoFile, checksum_of
from indexer.media.video_names import VIDEO_SUFFIXES, frame_name, is_video
from indexer.packing.video_frames import video_length_in
from indexer.records import Frames

__all__ = ["VIDEO_SUFFIXES", "is_video", "note_video", "video_frames", "video_names"]


def video_names(files: Files, folder: str) -> list[str]:
    """Return the video files in a folder, with numbers in numeric order."""
    return natural_order(files.names(folder, tuple(f".{suffix}" for suffix in VIDEO_SUFFIXES)))


def video_frames(files: Files, path: str) -> Frames:
    """Return all the frames of a video file: each has the file's path, and a number from 0.

    The size is that of the picture as a player turns it. A missing, damaged or cut-off file raises `UnreadableFile`.
    """
    try:
        file = note_video(files, path)
    except UnreadableFile:
        if files.packed and (numbers := files.packed.frame_numbers(files.absolute(path))):
            return _packed_frames(files, path, numbers)
        raise
    with errors_naming(path):
        video = Video(file)
        return Frames([path] * video.count(), numbers=np.arange(video.count()), size=video.size)


def note_video(files: Files, path: str) -> VideoFile:
    """Record a video as an input, so that a change to it shows and a copy of it is no change."""
    files.note(path, "video", files.status(path), None)
    with errors_naming(path):
        file = VideoFile.at(files.absolute(path))
        files.inputs[-1].checksum = checksum_of(file)
    return file


def _packed_frames(files: Files, path: str, numbers: list[int]) -> Frames:
    """Return the frames of a video that is gone. Those with these `numbers` are in the pack."""
    data = files.packed and files.packed.read(files.absolute(frame_name(path, numbers[0])))
    picture = Picture(data or b"", path)
    every = np.arange(video_length_in(picture.data))
    return Frames([path] * len(every), np.isin(every, numbers), every, (picture.width, picture.height))
