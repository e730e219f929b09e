"""Videos in CVAT's COCO export, which lists their frames as stills and has `track_id` among the attributes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from indexer import limits
from indexer.parsing.frame_names import stem_of
from indexer.readers.coco.records import Clip, Image

# Where an earlier task of the project has the name, a further number follows.
_FRAME_NAME = re.compile(r"frame_([0-9]{1,9})(_[0-9]+)?")
_LAST_NUMBER = re.compile(r"([0-9]{1,18})[^0-9]*$")


def is_tracked(annotation: str) -> bool:
    if '"track_id"' not in annotation:  # This spares all other files the parsing.
        return False
    try:
        return json.loads(annotation)["attributes"]["track_id"] is not None
    except (KeyError, TypeError, ValueError):  # A faulty record is reported when its box is read.
        return False


def join_frames(stills: dict[Any, Clip], name: str) -> list[Clip]:
    """Turn the stills, given by image id, into a video for each task that has a track. The others stay as they are.

    A video is named after its folder, or else gets `name`.
    """
    by_folder = defaultdict(list)
    for id in sorted(stills) if all(isinstance(id, int) for id in stills) else stills:
        by_folder[stills[id].images[0].path.rpartition("/")[0]].append(stills[id])
    clips = []
    for folder, own in by_folder.items():
        for place, task in enumerate(_tasks(own)):
            images = [still.images[0] for still in task]
            if any(is_tracked(annotation) for image in images for annotation in image.annotations):
                _number(images)
                clips.append(Clip((folder or name) + (f"_{place}" if place else ""), images, is_video=True))
            else:
                clips += task
    return clips


def _tasks(stills: list[Clip]) -> Iterator[list[Clip]]:
    """Divide a project's frames where their numbers start again."""
    start, last = 0, -1
    for at, still in enumerate(stills):
        if found := _FRAME_NAME.fullmatch(still.name):
            if found[2] and int(found[1]) <= last:
                yield stills[start:at]
                start = at
            last = int(found[1])
    yield stills[start:]


def _number(images: list[Image]) -> None:
    """Give the frames the numbers in their names, if those count the video's frames, and otherwise their positions."""
    stems = [stem_of(image.path) for image in images]
    numbers = [int(found[1]) for stem in stems if (found := _FRAME_NAME.fullmatch(stem) or _LAST_NUMBER.search(stem))]
    rise = all(earlier < later for earlier, later in pairwise([*numbers, limits.FRAMES_PER_SEQUENCE]))
    for position, image in enumerate(images):
        image.number = numbers[position] if rise and len(numbers) == len(images) else position
