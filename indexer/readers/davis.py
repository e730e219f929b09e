"""DAVIS 2016 and 2017: `JPEGImages/<resolution>/<sequence>/`, with masks in `Annotations/`.

Users' own data often has this layout without the resolution.
"""

from collections.abc import Iterator
from functools import partial

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join, natural_order
from indexer.jobs import Job
from indexer.parsing.lists import match_names, report_absent
from indexer.parsing.mask_tracks import MaskedVideo, has_videos
from indexer.parsing.split_names import HELD_OUT, split_named, strictest
from indexer.parsing.text import read_names
from indexer.readers import youtube_vos
from indexer.readers.footage_names import by_published_name
from indexer.records import Sequence

FACTS = Facts(has_split_lists=True, unlisted_are_val=True, footage_name=by_published_name("davis"))

_RESOLUTIONS = ("480p", "Full-Resolution", "1080p")
_SUPERVISED, _UNSUPERVISED = "Annotations", "Annotations_unsupervised"
_TREES = ("JPEGImages", _SUPERVISED, _UNSUPERVISED)


def detect(files: Files) -> bool:
    if _lacks_resolution(files):
        return has_videos(files, _SUPERVISED) and (files.has("ImageSets") or not youtube_vos.detect(files))
    return any(files.has(f"{tree}/{resolution}") for tree in _TREES for resolution in _RESOLUTIONS)


def scan(files: Files, resolution: str | None = None, unsupervised: bool | None = None) -> Iterator[Job]:
    annotations = _annotations(files, unsupervised)
    resolution = _resolution(files, annotations, resolution)
    if resolution is None:
        return
    images, masks = join("JPEGImages", resolution), join(annotations, resolution)
    names = natural_order({*files.folders(images), *files.folders(masks)})
    members = _lists(files, set(names))
    for name in names:
        lists = tuple(own for own in members if name in members[own])
        split = strictest(split_named(own.rpartition("/")[2]) for own in lists)
        read = partial(_read, name=name, images=f"{images}/{name}", masks=f"{masks}/{name}", split=split)
        yield Job(name, partial(read, counts_from_zero=bool(resolution)), split, lists)


def _annotations(files: Files, unsupervised: bool | None) -> str:
    if unsupervised not in (None, True, False):
        raise FramedexError(f"The option unsupervised must be true or false, not {unsupervised!r}.")
    if unsupervised is None:
        unsupervised = files.has(_UNSUPERVISED) and not files.has(_SUPERVISED)
    if unsupervised and not files.has(_UNSUPERVISED):
        raise FramedexError(f"{files.root}: there is no {_UNSUPERVISED}. Fetch it, or drop the option unsupervised.")
    return _UNSUPERVISED if unsupervised else _SUPERVISED


def _lacks_resolution(files: Files) -> bool:
    """Return whether the sequences lie straight in the trees. Names cannot tell, since a video may be called `480p`."""
    usual = (join(tree, resolution) for tree in _TREES for resolution in _RESOLUTIONS)
    return not any(has_videos(files, folder) for folder in usual) and any(has_videos(files, tree) for tree in _TREES)


def _resolution(files: Files, annotations: str, wanted: str | None) -> str | None:
    """Return the resolution's folder, "" if the layout has none, or None if there is nothing to read."""
    if wanted is None and _lacks_resolution(files):
        return ""
    on_disk = files.folders("JPEGImages") or files.folders(annotations)
    if wanted is None:
        return next((resolution for resolution in _RESOLUTIONS if resolution in on_disk), None)
    if wanted not in on_disk:
        raise FramedexError(f"{files.root}: there is no resolution {wanted!r}. It has: {', '.join(on_disk) or 'none'}.")
    return wanted


def _lists(files: Files, on_disk: set[str]) -> dict[str, set[str]]:
    """Return each list's sequences, under names such as `2017/train`."""
    members: dict[str, set[str]] = {}
    for folder in ("", *files.folders("ImageSets")):
        year = "2016" if folder in _RESOLUTIONS else folder  # The first release filed its lists by resolution.
        for name in files.names(join("ImageSets", folder), ".txt"):
            path = join("ImageSets", folder, name)
            try:
                listed = set(map(_listed_sequence, read_names(files, path)))
            except UnreadableFile as error:
                if split_named(name) in HELD_OUT:  # Its sequences would be trained on.
                    raise
                files.report_unreadable(error)
                continue
            known = members.setdefault(join(year, name[: -len(".txt")]), set())
            matched, absent = match_names(sorted(listed - known), on_disk, path)
            report_absent(files, path, absent, on_disk)
            known |= matched | listed
    return members


def _listed_sequence(line: str) -> str:
    """Return the sequence that a list's line names. The first release lists the paths of a frame and its mask."""
    return line.split("/")[-2] if "/" in line else line


def _read(files: Files, name: str, images: str, masks: str, split: str | None, counts_from_zero: bool) -> Sequence:
    video = MaskedVideo(files, images, masks)
    frames = video.frames(counts_from_zero)
    if split in ("train", "val"):
        video.report_gaps(frames)
    return Sequence(name, frames, video.tracks(frames, {}))
