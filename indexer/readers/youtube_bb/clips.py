"""What the layouts share: clip names, and boxes that are fractions of the image."""

import re

import numpy as np

from indexer.files import Files
from indexer.parsing.frames import first_size
from indexer.parsing.voc import NO_BOX, VocObject, read_voc
from indexer.records import Frames, Sequence, Track

CLIP = r"[\w-]+\+\d+\+\d{1,9}"  # <YouTube id>+<class id>+<object id>

_NO_OBJECT = VocObject(None, None, NO_BOX, np.nan, np.nan)
_NO_COORDINATE = -1
_LARGEST_FRACTION = 1.5


def object_id(name: str) -> int:
    return int(name.rpartition("+")[2]) if re.fullmatch(CLIP, name) else 0


def to_pixels(files: Files, fractions: np.ndarray, frames: Frames, path: str) -> np.ndarray:
    """Scale boxes (N, 4) by their frames' size. Where that is unknown they stay fractions, and no frame is drawn."""
    sizes = np.broadcast_to(np.asarray(0 if frames.size is None else frames.size), (len(frames), 2))
    if not sizes.all():
        message = "no frame gives the image's size, so the boxes stay fractions of it; add the frames and build again"
        files.report("unknown_size", message, path, severity="warning")
        frames.exists = False
        return fractions
    return np.where(fractions == _NO_COORDINATE, fractions, fractions * np.tile(sizes, 2))


def read_xml_clip(files: Files, name: str, frames: Frames, paths: list[str | None], *, fractions: bool) -> Sequence:
    """Read a clip from each frame's XML file. A file without an object gives a row that is not present."""
    documents = {position: found for position, path in enumerate(paths) if path and (found := read_voc(files, path))}
    usual = next((found.size for found in documents.values() if found.size), None) or first_size(files, frames)
    frames.size = sizes = np.tile(np.asarray(usual or (0, 0)), (len(frames), 1))
    objects = [_NO_OBJECT] * len(frames)
    for position, document in documents.items():
        sizes[position] = document.size or sizes[position]
        objects[position] = document.objects[0] if document.objects else _NO_OBJECT
        if len(document.objects) > 1:
            files.report("damaged_file", "a clip has one object, so only the first is read", paths[position])
    if missing := paths.count(None):
        message = f"{missing} of {len(frames)} frames have no XML file, and so no box; restore the files"
        files.report("missing_file", message, frames.paths[paths.index(None)])

    boxes, labelled = np.array([found.box for found in objects]), np.array(list(documents), np.int64)
    if fractions and len(labelled):
        first = str(paths[labelled[0]])
        if (boxes > _LARGEST_FRACTION).any():
            message = "its clip's boxes should be fractions but pass 1, so they are read as pixels; check them"
            files.report("unexpected_units", message, first, severity="warning")
        else:
            boxes = to_pixels(files, boxes, frames, first)
    truncated = np.array([found.truncated for found in objects])
    track = Track(boxes[labelled], labelled, object_id(name), truncated=truncated[labelled])
    return Sequence(name, frames, [track], category=next((found.name for found in objects if found.name), None))
