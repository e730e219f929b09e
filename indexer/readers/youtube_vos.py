"""YouTube-VOS, MOSE and LVOS: `<split>/JPEGImages/<video>/`, with masks in `Annotations/`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.documents import RECORD_FAULTS, read_json, text
from indexer.parsing.lists import report_absent
from indexer.parsing.mask_tracks import MaskedVideo, has_videos
from indexer.parsing.split_names import in_split_order, root_split, split_named
from indexer.readers.footage_names import by_published_name
from indexer.records import Sequence

FACTS = Facts(has_split_lists=True, footage_name=by_published_name("youtube-vos"))

_YEARS = ("2018", "2019")
_YOUTUBE_VOS_VIDEO = re.compile(r"[0-9a-f]{10}")
_SIDE_FILE = re.compile(r"(meta|meta_(train|valid|val|test)|\w+_meta|\w+_meta_attribute)\.json")

_Texts = dict[tuple[str, int], str]  # by field, which is "category" or "caption", and object id


def detect(files: Files) -> bool:
    return any(_is_of_this_format(files, folder) for each in ("", *_YEARS) for folder in _split_folders(files, each))


def scan(files: Files) -> Iterator[Job]:
    for folder in _split_folders(files, _release(files)):
        own = folder.rpartition("/")[2] or files.root_name
        split = root_split(own)
        names = sorted({*files.folders(join(folder, "JPEGImages")), *files.folders(join(folder, "Annotations"))})
        texts: dict[str, _Texts] = defaultdict(dict)
        for path in _side_files(files, folder, split, names):
            listed = _texts(files, path)
            report_absent(files, path, listed, {*names, *texts})
            for name in listed:
                texts[name] |= listed[name]
        for name in names:
            read = partial(_read, name=name, folder=folder, split=split, texts=texts[name])
            yield Job(name, read, split, (own,) if split else ())


def _release(files: Files) -> str:
    """Return the folder that holds the splits. The releases label the same videos differently, so they never mix."""
    years = [] if _split_folders(files, "") else [year for year in _YEARS if _split_folders(files, year)]
    if len(years) > 1:
        sources = " or ".join(f"youtube-vos-{year}=youtube-vos:{files.root / year}" for year in years)
        raise FramedexError(f"{files.root}: it holds two releases of the same videos. Give {sources}")
    return years[0] if years else ""


def _split_folders(files: Files, release: str) -> list[str]:
    names = in_split_order(filter(root_split, files.folders(release)))
    # A folder such as `valid_all_frames` holds the videos of `valid` again, at a higher frame rate and without masks.
    folders = [join(release, name) for name in names if not name.endswith("_all_frames")]
    return [folder for folder in folders if _holds_videos(files, folder)] or (
        [release] if _holds_videos(files, release) else []
    )


def _holds_videos(files: Files, folder: str) -> bool:
    return has_videos(files, join(folder, "JPEGImages")) or has_videos(files, join(folder, "Annotations"))


def _is_of_this_format(files: Files, folder: str) -> bool:
    """Frames alone are no evidence, since YouTube-VIS has the same ones. Nor are masks in a root of any name."""
    if files.has(join(folder, "meta.json")):
        return True
    masks = join(folder, "Annotations")
    is_split = folder or root_split(files.root_name)
    return has_videos(files, masks) and bool(is_split or any(map(_YOUTUBE_VOS_VIDEO.fullmatch, files.sample(masks))))


def _side_files(files: Files, folder: str, split: str | None, videos: list[str]) -> list[str]:
    """Return the files that describe a split's objects: YouTube-VOS's and LVOS's inside it, and MOSE's beside it."""
    paths = [join(folder, name) for name in files.names(folder, ".json") if _SIDE_FILE.fullmatch(name.lower())]
    if not paths and any(map(_YOUTUBE_VOS_VIDEO.fullmatch, videos)):
        message = "it is missing, so objects have no category; restore it"
        files.report("missing_file", message, join(folder, "meta.json"), severity="warning")
    above = folder.rpartition("/")[0]
    beside = (name for name in files.names(above, ".json") if folder and _SIDE_FILE.fullmatch(name.lower()))
    return paths + [join(above, name) for name in beside if split and split_named(name) == split]


def _texts(files: Files, path: str) -> dict[str, _Texts]:
    """Return each listed video's categories and captions. Nothing else in the file is as reliable as the masks."""
    try:
        return {text(name): _object_texts(video) for name, video in read_json(files, path)["videos"].items()}
    except UnreadableFile as error:
        files.report_unreadable(error)
    except RECORD_FAULTS:
        message = 'it lacks the form {"videos": {name: {"objects": {id: {...}}}}}; fetch it again'
        files.report("damaged_file", message, path)
    return {}


def _object_texts(video: dict[str, Any]) -> _Texts:
    objects = video.get("objects", [])
    entries = () if isinstance(objects, list) else objects.items()  # MOSE lists only the ids.
    fields = ("category", "caption")
    return {(field, int(id)): text(entry[field]) for id, entry in entries for field in fields if entry.get(field)}


def _read(files: Files, name: str, folder: str, split: str | None, texts: _Texts) -> Sequence:
    video = MaskedVideo(files, join(folder, "JPEGImages", name), join(folder, "Annotations", name))
    frames = video.frames()
    if split == "train":
        video.report_gaps(frames)
    tracks = video.tracks(frames, {id: words for (field, id), words in texts.items() if field == "category"})
    captions = {id: words.strip() for (field, id), words in sorted(texts.items()) if field == "caption"}
    for track in tracks if captions else ():
        track.columns["caption"] = [captions.get(track.id)] * len(track.boxes)
    return Sequence(name, frames, tracks, description="\n".join(captions.values()) or None)
