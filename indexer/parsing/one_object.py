"""What single-object datasets share: a file with one box for each frame, and a sentence about the target."""

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import read_rows
from indexer.parsing.text import optional_lines
from indexer.records import Frames, Sequence


def find_file(files: Files, folder: str, wanted: tuple[str, ...]) -> str | None:
    """Return the path of the first of these lower-case names that the folder holds, in any case."""
    names = {name.lower(): name for name in files.names(folder, wanted)}
    return next((join(folder, names[name]) for name in wanted if name in names), None)


def read_boxes(files: Files, path: str, images: NumberedImages) -> np.ndarray:
    """Read the four numbers (n, 4) that each frame has. A file without any raises `UnreadableFile`."""
    boxes = read_rows(files, path, 4, len(images))
    if not len(boxes):
        raise UnreadableFile(path, "damaged_file", "it has no boxes; fetch it again")
    return boxes


def labelled_frames(files: Files, images: NumberedImages, count: int, path: str) -> Frames:
    """Return the frames of the `count` boxes in the file at `path`. Any later images are reported and left out."""
    images.align_to_lines(1, count)
    if images.count_from(1) > count:
        message = f"it has {count} boxes for {images.count_from(1)} frames; the later frames are left out"
        files.report("count_mismatch", message, path, severity="warning")
    return images.frames(range(1, count + 1))


def with_annotated(files: Files, sequence: Sequence) -> Sequence:
    """Mark as labelled only the frames with a readable box, if some line was bad. Otherwise NaN means absent."""
    errors = (each for each in files.problems if each.severity == "error")  # A skipped blank line loses no label.
    if any(each.kind == "bad_line" and each.sequence == files.sequence for each in errors):
        sequence.frames.annotated = annotated = np.zeros(len(sequence.frames), bool)
        for track in sequence.tracks:
            annotated[track.positions] |= ~np.isnan(track.boxes).any(axis=1)
    return sequence


def read_sentence(files: Files, path: str | None) -> str | None:
    """Return a file's text on one line, or None if it is missing or empty."""
    return " ".join(" ".join(optional_lines(files, path) if path else ()).split()) or None
