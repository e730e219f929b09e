"""CVAT's COCO export of a video task without its pictures, whose frames are those of the user's own video file."""

import re

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.clip_matching import Wanted, clip_frames, match_clips
from indexer.parsing.frame_names import stem_of
from indexer.readers.coco.records import Clip, Image

_FRAME_NAME = re.compile(r"frame_([0-9]{6,9})")


def in_video_file(files: Files, path: str, images: list[Image], stated: str | None) -> Clip | None:
    """Return the images of the file at `path` as one video, or None unless they are a task's frames and it has a clip.

    `stated` is the user's option `video`. A clip that does not fit raises `UnreadableFile`.
    """
    by_number = {int(found[1]): image for image in images if (found := _FRAME_NAME.fullmatch(stem_of(image.path)))}
    export = path.partition("/")[0]
    name = stem_of(export) if export.lower().endswith(".zip") else files.root_name
    wanted = [Wanted("", "", (name,), 0)] if images and len(by_number) == len(images) else []
    if (video := next(iter(match_clips(files, wanted, stated)), None)) is None:
        return None
    frames = clip_frames(files, video, max(by_number) + 1)
    width, height = np.asarray(frames.size).tolist()
    if other := next((image.size for image in images if 0 not in image.size and image.size != (width, height)), None):
        cause = f"it is {width} x {height}, but was labelled as {other[0]} x {other[1]}"
        raise UnreadableFile(video.path, "size_mismatch", f"{cause}; give the labelled clip as the option video")
    exists = np.asarray(frames.exists)
    for number, image in by_number.items():
        image.path, image.number, image.size, image.exists = video.path, number, (width, height), bool(exists[number])
    return Clip(video.stem, [by_number[number] for number in sorted(by_number)], is_video=True)
