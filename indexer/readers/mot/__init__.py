"""MOTChallenge, DanceTrack, SportsMOT and CVAT's MOT export: `gt/gt.txt`, with `img1/` or a video file."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from indexer import limits
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.clip_matching import Clip, Wanted, match_clips, report_no_clip
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import NumberedImages, check_stated_length
from indexer.parsing.settings import Settings
from indexer.parsing.split_names import plain_split, root_split, split_named
from indexer.parsing.text import optional_lines
from indexer.readers.mot import layout
from indexer.readers.mot.layout import IMAGES, INFO, LABELS
from indexer.readers.mot.meaning import tracks_of
from indexer.readers.mot.rows import NO_ROWS, read_rows
from indexer.readers.mot.timeline import exported_frames, frames_in_clip, last_from_one, numbered_frames
from indexer.records import Sequence

_DETECTOR = re.compile(r"(?<=.)-(DPM|FRCNN|SDP)$")
_FOLDERS_PROBED = 5


class _Place(NamedTuple):
    """Where a sequence lies: the `folder` with its frames, and the path of its `labels` if it has any."""

    name: str
    folder: str
    labels: str | None
    split: str | None


def detect(files: Files) -> bool:
    if layout.is_plainly_mot(files, ""):
        return True
    for container, _ in layout.containers(files, "", None):
        if any(split_named(name) == "test" and not root_split(name) for name in container.split("/")):
            continue  # People call all sorts of folders `test_something`.
        # Other formats keep frames in images/ too, so there it takes more than an img1.
        is_evidence = layout.is_described if container.lower().startswith("images") else layout.is_plainly_mot
        if any(
            is_evidence(files, each) for kind in layout.candidates(files, container) for each in kind[:_FOLDERS_PROBED]
        ):
            return True
    return False


def root_of(file: Path) -> Path | None:
    """Return the root for a `gt.txt`, or for an export's zip that has no images and so needs the clip beside it."""
    files = Files(file.parent)
    if file.name.lower() == "gt.txt" and layout.holds_rows(files, file.name):
        return file.parent.parent if file.parent.name == "gt" else file.parent
    is_export = _is_zip(file.name) and files.has(f"{file.name}/{LABELS}")
    return file.parent if is_export and layout.image_folder(files, file.name) is None else None


def scan(files: Files, file: str | None = None, video: str | None = None) -> Iterator[Job]:
    places = _places(files, file)
    needy = [place for place in places if video or not layout.has_usual_images(files, place.folder)]
    wanted = [Wanted(_beside(place.folder), "", (place.name,), 0) for place in needy]
    clips = dict(zip(needy, match_clips(files, wanted, video), strict=True))
    for place in places:
        read = partial(_read, place=place, clip=clips.get(place), prefers_clip=bool(video))
        yield Job(place.name, read, place.split, (place.split,) if place.split else ())


def _places(files: Files, file: str | None) -> list[_Place]:
    if file and _is_zip(file):
        return [_place(files, stem_of(file), [file], plain_split(files.root_name))]
    places = [] if file or layout.labels_in(files, "") else list(_places_inside(files))
    if not places and (file or layout.is_sequence(files, "")):
        return [_place(files, files.root_name, [""], plain_split(files.root.parent.name), file)]
    return places


def _places_inside(files: Files) -> Iterator[_Place]:
    for container, split in layout.containers(files, "", root_split(files.root_name)):
        folders, zips = layout.candidates(files, container)
        copies = defaultdict(list)
        for folder in filter(partial(layout.is_sequence, files), folders):
            copies[_DETECTOR.sub("", posixpath.basename(folder))].append(folder)
        if not copies:  # Beside folders, zips are what those were unpacked from.
            copies.update((stem_of(path), [path]) for path in zips if layout.is_sequence(files, path))
        yield from (_place(files, name, own, split) for name, own in copies.items())


def _place(files: Files, name: str, copies: list[str], split: str | None, labels: str | None = None) -> _Place:
    """People often keep the frames of only one of MOT17's copies, so labels and frames each come from the best."""
    folder = max(copies, key=lambda copy: len(files.listing(join(copy, IMAGES)))) if len(copies) > 1 else copies[0]
    labels = labels or next(filter(None, (layout.labels_in(files, copy) for copy in copies)), None)
    return _Place(_DETECTOR.sub("", name), folder, labels, split or plain_split(name))


def _read(files: Files, place: _Place, clip: Clip | None, prefers_clip: bool) -> Sequence:
    info, path = Settings(files, join(place.folder, INFO)), place.labels or join(place.folder, LABELS)
    length, images = info.count("seqlength", limits.FRAMES_PER_SEQUENCE), _images(files, place.folder, info)
    rows = read_rows(files, path, length or last_from_one(images)) if place.labels else NO_ROWS
    if not place.labels and place.split in ("train", "val"):
        files.report("missing_file", "the file is missing, so there are no boxes; restore it", path)
    names = _class_names(files, path)
    if clip and (prefers_clip or not len(images)):
        frames = frames_in_clip(files, clip, rows, path, length)
    elif names is not None and not length and (exported := exported_frames(files, images, rows, path)):
        frames, rows = exported
    else:
        if not len(images) and not length:
            report_no_clip(files, path)
        check_stated_length(length, len(rows) + len(images), join(place.folder, INFO))
        frames = numbered_frames(files, images, rows, path, length, info.size("imwidth", "imheight"))
    return Sequence(place.name, frames, tracks_of(rows, place.name, names))


def _images(files: Files, folder: str, info: Settings) -> NumberedImages:
    found = join(folder, stated) if (stated := info.text("imdir")) else layout.image_folder(files, folder)
    pattern = "%06d" + info.text("imext", ".jpg").replace("%", "%%")
    return NumberedImages(files, join(folder, IMAGES) if found is None else found, pattern)


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _beside(folder: str) -> str:
    """Return the folder from which to look for a sequence's clip."""
    return posixpath.dirname(folder) if _is_zip(folder) else folder


def _class_names(files: Files, labels: str) -> list[str] | None:
    """Return the lines of the `labels.txt` beside the ground truth, or None if there is none."""
    path = join(posixpath.dirname(labels), "labels.txt")
    if not files.has(path):
        return None
    return [line.strip(' \t,;"') for line in optional_lines(files, path)]
