"""Finding the folders that hold a video, and its box file and images."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.frames import image_names
from indexer.parsing.numbers import split_rows
from indexer.parsing.text import ascii_of

_BOX_SUFFIXES = (".txt", ".csv", ".tsv")
_BOX_STEMS = ("groundtruth", "groundtruth_rect", "ground_truth", "gt", "boxes", "bboxes")
_BOX_FILES = tuple(stem + suffix for stem in _BOX_STEMS for suffix in _BOX_SUFFIXES)
_IMAGE_FOLDERS = ("img", "imgs", "images", "frames", "color", "rgb")
_DEEPEST = 8
_FILES_PROBED = 20
_BYTES_PROBED = 1024


@dataclass(frozen=True)
class Video:
    """The paths of a video's folder, its box file and the folder with its images."""

    folder: str
    boxes: str
    images: str


def walk(files: Files) -> Iterator[Video | None]:
    """Yield each folder's video, or None for a folder without one, so that detection can stop early."""
    pending: list[tuple[str, tuple[Hashable, ...]]] = [("", ())]
    while pending:
        folder, ancestors = pending.pop()
        if (identity := files.identity(folder)) in ancestors:  # A link back up.
            continue
        yield (video := _video(files, folder))
        inner = [join(folder, name) for name in reversed(files.folders(folder))]
        if video or not inner:
            continue
        if len(ancestors) < _DEEPEST:
            pending += [(path, (*ancestors, identity)) for path in inner]
        else:
            files.report("over_limit", f"folders more than {_DEEPEST} deep are left out; move them up", folder)


def find_file(files: Files, folder: str, wanted: tuple[str, ...]) -> str | None:
    """Return the path of the first of these lower-case names that the folder holds, in any case."""
    names = {name.lower(): name for name in files.names(folder, wanted)}
    return next((join(folder, names[name]) for name in wanted if name in names), None)


def _video(files: Files, folder: str) -> Video | None:
    boxes = _box_files(files, folder)
    if not boxes:
        if folder and image_names(files, folder):
            message = "these images have no box file and are left out; add groundtruth.txt"
            files.report("missing_file", message, folder, severity="warning")
        return None
    images = _image_folders(files, folder)
    if len(boxes) > 1:
        message = f"{boxes[0]} and {boxes[1]} both hold boxes; name the right one groundtruth.txt"
        files.report("ambiguous_layout", message, folder)
    elif len(images) > 1:
        message = f"{images[0]} and {images[1]} both hold images; name the right one img"
        files.report("ambiguous_layout", message, folder)
    elif not images:
        files.report("missing_frames", "no images lie beside it or in a folder beside it; restore them", boxes[0])
    else:
        return Video(folder, boxes[0], images[0])
    return None


def _box_files(files: Files, folder: str) -> list[str]:
    if named := find_file(files, folder, _BOX_FILES):
        return [named]
    paths = (join(folder, name) for name in files.names(folder, _BOX_SUFFIXES)[:_FILES_PROBED])
    return [path for path in paths if _holds_boxes(files, path)]


def _holds_boxes(files: Files, path: str) -> bool:
    try:
        head = files.head(path, _BYTES_PROBED)
    except UnreadableFile:  # What cannot be read is no evidence.
        return False
    rows = filter(None, split_rows(ascii_of(head).splitlines()))
    return any(len(row) == 4 and not {*row} <= {0, 1} for row in rows)  # Four flags on a line are no box.


def _image_folders(files: Files, folder: str) -> list[str]:
    inner = [name for name in files.folders(folder) if image_names(files, join(folder, name))]
    usual = [name for name in inner if name.lower() in _IMAGE_FOLDERS]
    if not usual and image_names(files, folder):
        return [folder]
    return [join(folder, name) for name in usual or inner]
