"""Finding a user's videos, each with its box file and its images or clip."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import image_names
from indexer.parsing.numbers import split_rows
from indexer.parsing.one_object import find_file
from indexer.parsing.split_names import plain_split
from indexer.parsing.text import ascii_of
from indexer.parsing.videos import video_names

_BOX_SUFFIXES = (".txt", ".csv", ".tsv")
_BOX_STEMS = ("groundtruth", "groundtruth_rect", "ground_truth", "gt", "boxes", "bboxes")
_BOX_FILES = tuple(stem + suffix for stem in _BOX_STEMS for suffix in _BOX_SUFFIXES)
_IMAGE_FOLDERS = ("img", "imgs", "images", "frames", "color", "rgb")
_DEEPEST = 8
_FILES_PROBED = 20
_BYTES_PROBED = 1024


@dataclass(frozen=True)
class Video:
    """The paths that make up a video.

    Attributes:
        place: What it is named after: its own folder, or else its clip's path without the suffix.
        boxes: Its box file. Only a clip can do without one.
        footage: The folder with its images, or its clip.
        is_clip: `footage` is a video file.
        side_folder: The folder whose flag files and category are this video's, unless several videos share it.
    """

    place: str
    boxes: str | None
    footage: str
    is_clip: bool
    side_folder: str | None


def videos_by_folder(files: Files) -> Iterator[tuple[str, list[Video]]]:
    """Yield each folder with its videos. Those without any come too, so that detection can stop early."""
    pending: list[tuple[str, tuple[Hashable, ...]]] = [("", ())]
    while pending:
        folder, ancestors = pending.pop()
        if (identity := files.identity(folder)) in ancestors:  # A link back up.
            continue
        videos = videos_in(files, folder)
        yield folder, videos
        taken = {video.place for video in videos if video.boxes}
        inner = [path for name in reversed(files.folders(folder)) if (path := join(folder, name)) not in taken]
        if folder in taken or not inner:
            continue
        if len(ancestors) < _DEEPEST:
            pending += [(path, (*ancestors, identity)) for path in inner]
        else:
            files.report("over_limit", f"folders more than {_DEEPEST} deep are left out; move them up", folder)


def videos_in(files: Files, folder: str) -> list[Video]:
    """Return the one video that a folder is, or those that lie in it beside box files of their own names."""
    clips = [join(folder, name) for name in video_names(files, folder)]
    named = find_file(files, folder, _BOX_FILES)
    paired = _paired_by_name(files, folder, clips, named)
    if not paired and (boxes := [named] if named else _other_box_files(files, folder)):
        return _whole_folder(files, folder, boxes, clips)
    if named:
        message = "the videos here have box files of their own names, so it is not read; remove it"
        files.report("ambiguous_layout", message, named, severity="warning")
    if not paired and not clips and folder and image_names(files, folder):
        message = "these images have no box file and are left out; add groundtruth.txt"
        files.report("missing_file", message, folder, severity="warning")
    places = {video.place for video in paired}
    return paired + [Video(place, None, clip, True, None) for clip in clips if (place := _place(clip)) not in places]


def _place(path: str) -> str:
    return path.rpartition(".")[0]


def _paired_by_name(files: Files, folder: str, clips: list[str], named: str | None) -> list[Video]:
    """Pair `boat1.txt` with `boat1/` or else `boat1.mp4`, and report the box files that have neither."""
    paths = [path for name in files.names(folder, _BOX_SUFFIXES) if (path := join(folder, name)) != named]
    if not paths:
        return []
    inner = (join(folder, name) for name in files.folders(folder) if name.lower() not in _IMAGE_FOLDERS)
    folders, by_place = {path.lower(): path for path in inner}, {_place(clip).lower(): clip for clip in clips}
    namesakes = [path for path in paths if _place(path).lower() in folders or _place(path).lower() in by_place]
    if not any(_holds_boxes(files, path) for path in namesakes[:_FILES_PROBED]):
        return []
    pairs: dict[str, tuple[str, str, bool]] = {}
    # A damaged file is paired too, so that reading names the fault. `train.txt` beside `train/` may be a list.
    for path in sorted(namesakes, key=lambda path: not _holds_boxes(files, path)):
        if (key := _place(path).lower()) in pairs or (plain_split(stem_of(path)) and not _holds_boxes(files, path)):
            continue
        if key in folders and len(images := _image_folders(files, folders[key])) == 1:
            pairs[key] = path, images[0], False
        elif key in by_place:
            pairs[key] = path, by_place[key], True
    for path in paths if pairs else ():
        if _place(path).lower() not in pairs and _holds_boxes(files, path):
            files.report("missing_frames", f"no clip or folder of images is called {stem_of(path)}; restore it", path)
    shared = folder if len(pairs) == 1 and len(clips) <= 1 else None
    return [
        Video(_place(footage), boxes, footage, True, shared)
        if is_clip
        else Video(folders[key], boxes, footage, False, folders[key] if shared is None else shared)
        for key, (boxes, footage, is_clip) in pairs.items()
    ]


def _whole_folder(files: Files, folder: str, boxes: list[str], clips: list[str]) -> list[Video]:
    """Return the video of a folder with a box file. Images win over a clip, unless there is only a preview."""
    images = _image_folders(files, folder)
    is_clip = bool(clips) and not any(image_names(files, each)[1:] for each in images)
    footage = clips if is_clip else images
    if len(boxes) > 1:
        message = f"{boxes[0]} and {boxes[1]} both hold boxes; name the right one groundtruth.txt"
        files.report("ambiguous_layout", message, folder)
    elif len(footage) > 1:
        remedy = "give the box file its clip's name" if is_clip else "name the right one img"
        message = f"{footage[0]} and {footage[1]} both hold {'a video' if is_clip else 'images'}; {remedy}"
        files.report("ambiguous_layout", message, folder)
    elif not footage:
        files.report("missing_frames", "no images lie beside it or in a folder beside it; restore them", boxes[0])
    else:
        return [Video(folder, boxes[0], footage[0], is_clip, folder)]
    return []


def _other_box_files(files: Files, folder: str) -> list[str]:
    paths = (join(folder, name) for name in files.names(folder, _BOX_SUFFIXES)[:_FILES_PROBED])
    return [path for path in paths if _holds_boxes(files, path)]


def _holds_boxes(files: Files, path: str) -> bool:
    try:
        head = files.head(path, _BYTES_PROBED)
    except UnreadableFile:  # What cannot be read is no evidence.
        return False
    lines = ascii_of(head).splitlines()
    whole = lines[:-1] if len(head) == _BYTES_PROBED and len(lines) > 1 else lines  # A cut line may look like a box.
    rows = filter(None, split_rows(whole))
    return any(len(row) == 4 and not {*row} <= {0, 1} for row in rows)  # Four flags on a line are no box.


def _image_folders(files: Files, folder: str) -> list[str]:
    inner = [name for name in files.folders(folder) if image_names(files, join(folder, name))]
    usual = [name for name in inner if name.lower() in _IMAGE_FOLDERS]
    if not usual and image_names(files, folder):
        return [folder]
    return [join(folder, name) for name in usual or inner]
