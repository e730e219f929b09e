"""The pictures or the clip that a task's labels were drawn on, and whether they fit what the export states."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order, stays_inside
from indexer.parsing.clip_matching import Clip, clip_frames
from indexer.parsing.frames import image_names
from indexer.parsing.placements import Placement, Size, shown_picture
from indexer.parsing.trees import walk
from indexer.readers.cvat.exports import PICTURES, Export
from indexer.readers.cvat.meta import Task
from indexer.records import Frames

_EXPORTED = re.compile(r"(?i)frame_([0-9]{6,9})\.(png|jpe?g)")
_NAMES_TRIED = 50
_UNKNOWN = (0, 0)


class Footage(NamedTuple):
    """A video's frames, their `numbers` in the source, and the placement of the labels on each."""

    frames: Frames
    numbers: range
    placements: list[Placement]


def frame_pictures(files: Files, export: Export, task: Task) -> list[str]:
    """Return the pictures that may be a video's frames. Among several exports, `images/` is annotations.xml's."""
    is_alone = sum(name.lower().endswith(".xml") for name in files.listing(export.inside)) == 1
    folders = [join(export.folder, export.name)] if export.name in files.listing(export.folder) else []
    if is_alone or PurePosixPath(export.path).stem == "annotations":
        folders += [join(export.inside, name) for name in (f"{PICTURES}/{task.subset}", PICTURES, "frames")]
    for folder in filter(stays_inside, folders):
        if names := image_names(files, folder):
            return [join(folder, name) for name in names]
    if task.is_of_video or not is_alone:
        return [join(export.inside, name) for name in files.listing(export.inside) if is_exported(name)]
    below = walk(files, join(export.inside, PICTURES if PICTURES in files.listing(export.inside) else ""))
    return [join(folder, name) for folder in below for name in image_names(files, folder)]


def is_exported(path: str) -> bool:
    """Return whether a picture is named as CVAT names the frames of a video."""
    return bool(_EXPORTED.fullmatch(path.rpartition("/")[2]))


def from_clip(files: Files, path: str, task: Task, clip: Clip, covered: range) -> Footage:
    """Return every frame of the clip, whether or not the task covers it."""
    frames = clip_frames(files, clip, covered[-1] + 1)
    width, height = np.asarray(frames.size).tolist()
    is_as_long = len(frames) <= covered[-1] + task.step
    placement = _fitted(files, clip.path, (width, height), task.size, may_scale=clip.is_named or is_as_long)
    if not (is_as_long or task.is_job or task.start or task.stop is None):
        cause = f"it has {len(frames):,} frames, but {path} ends at frame {covered[-1]:,}"
        remedy = "if the task was not stopped early, give the very clip that was labelled as the option video"
        files.report("count_mismatch", f"{cause}; {remedy}", clip.path, severity="warning")
    return Footage(frames, range(len(frames)), [placement] * len(frames))


def from_pictures(files: Files, path: str, task: Task, pictures: list[str], covered: range, shared: bool) -> Footage:
    """Return the frames that the task covers, on disk or not. The pictures are `shared` by a project's tasks."""
    found = _pair(files, path, task, pictures, covered, shared)
    folder = pictures[0].rpartition("/")[0] if pictures else join(path.rpartition("/")[0], PICTURES)
    paths = [found.get(number) or join(folder, f"frame_{number + task.offset:06d}.PNG") for number in covered]
    if task.is_of_video:
        placements = [place_picture(files, next(iter(found.values()), None), task.size)] * len(covered)
    else:
        placements = [place_picture(files, found.get(number), None) for number in covered]
    sizes = [placement.size for placement in placements]
    return Footage(Frames(paths, [number in found for number in covered], covered, sizes), covered, placements)


def stills_folder(files: Files, export: Export, subset: str, names: list[str]) -> str:
    """Return the folder that holds most of a sample of the names: CVAT's own, or any beside the export."""
    sample = [name for name in names[:: len(names) // _NAMES_TRIED + 1] if stays_inside(name)]

    def hits(folder: str) -> int:
        places = (join(folder, name).rpartition("/") for name in sample if stays_inside(folder))
        return sum(name in files.listing(parent) for parent, _, name in places)

    above = export.folder.rpartition("/")[0]
    usual = [join(top, name) for top in (export.inside, export.folder, above) for name in (PICTURES, "")]
    own = [join(usual[0], subset), join(export.folder, export.name), join(export.folder, PICTURES, export.name)]
    if hits(best := max(own + usual, key=hits)):
        return best
    others = [join(export.folder, name) for name in files.folders(export.folder) if hits(join(export.folder, name))]
    return others[0] if len(others) == 1 else usual[0]


def place_picture(files: Files, path: str | None, stated: Size | None) -> Placement:
    """Return the placement of labels that were drawn at the `stated` size. A `path` of None is a missing picture."""
    if path is None or (shown := shown_picture(files, path, stated)) is None:
        return Placement.of(stated or _UNKNOWN)
    return _fitted(files, path, shown[0], stated, orientation=shown[1])


def _fitted(
    files: Files, path: str, size: Size, stated: Size | None, orientation: int = 1, may_scale: bool = True
) -> Placement:
    """Scale the labels to a resized copy. Any other difference in size raises `UnreadableFile`."""
    if stated is not None and stated != size:
        cause = f"it is {size[0]} x {size[1]}, but was labelled as {stated[0]} x {stated[1]}"
        # Rounding a resized copy's sides, to even numbers in a video, moves each by up to a pixel.
        if not may_scale or abs(size[0] * stated[1] - size[1] * stated[0]) > max(*size, *stated):
            raise UnreadableFile(path, "size_mismatch", f"{cause}, so it is left out; use the file that was labelled")
        message = f"{cause}, so its labels are scaled to fit; if it is no resized copy, use the file that was labelled"
        files.report("size_mismatch", message, path, severity="warning")
    return Placement.of(size, stated, orientation)


def _pair(files: Files, path: str, task: Task, pictures: list[str], covered: range, shared: bool) -> dict[int, str]:
    """Return the picture of each frame that has one, by the number that CVAT gave it or else by its order."""
    exported = ((_EXPORTED.fullmatch(each.rpartition("/")[2]), each) for each in pictures if task.is_of_video)
    numbered = {int(found[1]) - task.offset: each for found, each in exported if found}
    by_number = {number: numbered[number] for number in covered if number in numbered}
    if len(by_number) == len(covered) or not pictures:
        return by_number
    in_order = natural_order(pictures) if task.is_of_video else sorted(pictures)  # CVAT sorts uploads as plain text.
    is_whole = not task.is_of_video and task.is_job and len(pictures) > covered[-1]  # It has the other jobs' too.
    if not shared and (len(pictures) == len(covered) or is_whole):
        if in_order != natural_order(pictures):
            cause = "it names no pictures, so they are taken in CVAT's default order, with 10 before 2"
            files.report("frame_order", f"{cause}; check a sheet, or export for images", path, severity="warning")
        if len(pictures) == len(covered):
            return dict(zip(covered, in_order, strict=True))
        return {number: in_order[number] for number in covered}
    if not by_number:
        cause = f"it covers {len(covered):,} frames, and which of the {len(pictures):,} pictures they are is unknown"
        files.report("count_mismatch", f"{cause}; export the task with its images, or for images", path)
    return by_number
