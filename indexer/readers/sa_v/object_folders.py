"""SA-V's val and test sets: `Annotations_6fps/<video>/<object>/`, with a black and white PNG for each labelled frame.

Objects may overlap, so one file of ids could not stand for a frame. The masks go into the index instead.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order
from indexer.jobs import Job
from indexer.media.rle import from_pixels
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import match_names, report_absent
from indexer.parsing.mask_faults import stretched
from indexer.parsing.mask_tracks import FrameSizes, has_videos, mask_names, report_soft_edges, report_stray_pixels
from indexer.parsing.masks import Runs, decode_mask
from indexer.parsing.split_names import root_split, strictest
from indexer.parsing.text import read_names
from indexer.readers.sa_v.videos import IMAGE_PATTERN, STRIDE, extracted_frames, masked_track
from indexer.records import Frames, Sequence, Track

_OFFICIAL_TREES = "JPEGImages_24fps", "Annotations_6fps"
_PLAIN_TREES = "JPEGImages", "Annotations"  # SAM 2 reads users' own data in this form too.


def detect(files: Files) -> bool:
    return any(_trees(files, folder) for folder in ("", *filter(root_split, files.sample(""))))


def jobs(files: Files) -> Iterator[Job]:
    for folder in ("", *files.folders()):
        if not (trees := _trees(files, folder)):
            continue
        names = natural_order({name for tree in trees for name in files.folders(tree)})
        lists = _lists(files, folder, set(names))
        own = root_split(folder or files.root_name)
        for name in names:
            split = strictest([own, *(split for split, members in lists if name in members)])
            yield Job(name, partial(_read, name=name, folders=[join(tree, name) for tree in trees]), split)


def _trees(files: Files, folder: str) -> list[str]:
    """Return the folders of the frames and of the masks, or none if this folder has another layout."""
    official = [join(folder, tree) for tree in _OFFICIAL_TREES]
    if files.sample(official[1]):
        return official
    images, masks = plain = [join(folder, tree) for tree in _PLAIN_TREES]
    videos = (join(masks, name) for name in files.sample(masks))
    by_object = (all(map(str.isdecimal, files.sample(video))) and has_videos(files, video) for video in videos)
    return plain if has_videos(files, images) and any(by_object) else []


def _lists(files: Files, folder: str, on_disk: set[str]) -> list[tuple[str, set[str]]]:
    """Return the split and the videos of each list such as `sav_val.txt`."""
    lists = []
    for name in files.names(folder, ".txt"):
        if split := root_split(name[: -len(".txt")]):
            listed = read_names(files, join(folder, name))
            matched, absent = match_names(listed, on_disk, join(folder, name))
            report_absent(files, join(folder, name), absent, on_disk)
            lists.append((split, matched))
    return lists


def _read(files: Files, name: str, folders: list[str]) -> Sequence:
    image_folder, mask_folder = folders
    images, paths = NumberedImages(files, image_folder, IMAGE_PATTERN), {}
    names = files.folders(mask_folder)
    are_numbers = all(each.isdecimal() for each in names)
    for place, each in enumerate(names):
        own = mask_names(files, folder := join(mask_folder, each), images, image_folder)
        paths[int(each) if are_numbers else place] = {number: join(folder, own[number]) for number in sorted(own)}
    if not paths or not all(paths.values()):
        files.report("missing_file", "it lacks the masks of an object, or of all; restore them", mask_folder)
    labelled = {number for own in paths.values() for number in own}
    numbers = sorted({*labelled, *images.numbers})
    is_official = numbers[:1] == [0] and not any(number % STRIDE for number in labelled)
    frames = extracted_frames(images, numbers[-1] + 1) if is_official else images.frames(numbers)
    frames.annotated = np.isin(np.asarray(frames.numbers), list(labelled))
    sizes = FrameSizes(files, frames)
    return Sequence(name, frames, [_track(files, id, own, frames, sizes) for id, own in paths.items()])


def _track(files: Files, id: int, paths: dict[int, str], frames: Frames, sizes: FrameSizes) -> Track:
    """Read one object's masks, given by frame number. A frame whose mask is unusable is no longer `annotated`."""
    rows, masks, soft = [], [], []
    positions = np.searchsorted(np.asarray(frames.numbers), list(paths)).tolist()
    for position, path in zip(positions, paths.values(), strict=True):
        try:
            values = decode_mask(files.read(path, limits.BYTES_PER_IMAGE), path)
        except UnreadableFile as error:
            files.report_unreadable(error)
            values = None
        if values is None or not sizes.fits(position, values.shape[::-1], path):
            np.asarray(frames.annotated)[position] = False
            continue
        runs = Runs(values)
        if len(runs.ids) > 1:
            soft.append(path)
            values = values > runs.ids[-1] // 2
            runs = Runs(values)
        if stretched(runs):
            report_stray_pixels(files, path)
        if len(runs.ids):
            rows.append((position, runs.pixels[0], *runs.boxes[0]))
            masks.append(from_pixels(values > 0))
    if soft:
        report_soft_edges(files, soft)
    return masked_track(id, np.array(rows, np.int64).reshape(-1, 6), masks, is_automatic=False)
