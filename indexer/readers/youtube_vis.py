"""YouTube-VIS and OVIS: JSON files in which one annotation is a whole track, with an entry for each frame."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.documents import read_long_json, text
from indexer.parsing.frame_names import by_number
from indexer.parsing.frames import first_size, is_listed, listed_frames
from indexer.parsing.segmentations import read_segmentations
from indexer.parsing.split_names import root_split, split_named, strictest
from indexer.parsing.text import ascii_of
from indexer.readers.coco.fields import parsed, take_each, whole
from indexer.readers.footage_names import by_published_name
from indexer.records import Sequence, Track, corners

# Most of its videos are YouTube-VOS's too, under the same names.
FACTS = Facts(is_subsampled=True, sized_frames="every", footage_name=by_published_name("youtube-vos"))

_OWN_KEY = re.compile(r'"(file_names|segmentations|bboxes)"\s*:\s*\[')
_SECTION = re.compile(r'"(videos|annotations)"\s*:\s*\[')
_OFFICIAL_FILE = re.compile(r"(?:.*/)?(?:annotations_)?(?:train|valid|test|instances)\.json")
_HEAD_BYTES = 2**16
_FILES_PROBED = 20
_VIDEOS_TRIED = 20
_NO_ID = -1
_VISIBLE_RATIOS = {None: np.nan, "no_occlusion": 1.0, "slight_occlusion": 0.75, "severe_occlusion": 0.25}


@dataclass
class _Video:
    name: str
    paths: list[str]  # of its frames
    size: tuple[int, int]  # width, height; 0 where unknown
    file: str  # the JSON that labels it
    categories: dict[Any, str]
    annotations: list[str] = field(default_factory=list)  # as JSON, which takes far less room than objects
    is_labelled: bool = False


def detect(files: Files) -> bool:
    return any(_is_of_this_format(files, path) for path in _json_files(files)[:_FILES_PROBED])


def root_of(file: Path) -> Path | None:
    if file.suffix.lower() != ".json" or not _is_of_this_format(Files(file.parent), file.name):
        return None
    return file.parent.parent if file.parent.name == "annotations" else file.parent


def scan(files: Files, file: str | None = None, images: str | None = None) -> Iterator[Job]:
    if images is not None and not files.has(images := str(images)):
        raise FramedexError(f"{files.root / images}: there is no such folder. Give the option images within the root.")
    paths = (path for path in _json_files(files) if _OFFICIAL_FILE.fullmatch(path) or _is_of_this_format(files, path))
    copies: dict[str, list[_Video]] = {}  # Files such as `instances_val_sub.json` list the videos of `train.json`.
    for path in [file] if file else paths:
        try:
            for video in _videos(files, path, images):
                copies.setdefault(video.paths[0], []).append(video)
        except UnreadableFile as error:
            files.report_unreadable(error)
    _report_other_labels(files, list(copies.values()))
    for own in copies.values():
        video = next((each for each in own if each.annotations), own[0])
        lists = tuple(dict.fromkeys(each.file.removeprefix("annotations/").rpartition(".")[0] for each in own))
        yield Job(video.name, partial(_read, video=video), strictest(_split(files, each.file) for each in own), lists)


def _json_files(files: Files) -> list[str]:
    folders = ["", "annotations", *filter(root_split, files.folders())]
    return [join(folder, name) for folder in folders for name in files.names(folder, ".json")]


def _is_of_this_format(files: Files, path: str) -> bool:
    head = ascii_of(files.head(path, _HEAD_BYTES))
    return bool(_SECTION.search(head) and _OWN_KEY.search(head)) and '"image_id"' not in head


def _split(files: Files, path: str) -> str | None:
    return split_named(path) or root_split(files.root_name)


def _report_other_labels(files: Files, copies: list[list[_Video]]) -> None:
    labelled = ([video for video in own if video.annotations] for own in copies)
    others = {each.file for own in labelled for each in own if len(each.annotations) != len(own[0].annotations)}
    for path in sorted(others):
        message = "it labels videos that another file has labelled already; give it as a source of its own to use it"
        files.report("duplicate_sequence", message, path, severity="warning")


def _videos(files: Files, path: str, images: str | None) -> list[_Video]:
    """Read one file's videos, each with its annotations unparsed."""
    content = read_long_json(files, path, "annotations", "video_id")
    if not isinstance(content, dict) or "videos" not in content:
        raise UnreadableFile(path, "unknown_file", "it has no `videos`, so it is not YouTube-VIS JSON; move it away")
    for section in ("videos", "categories", "annotations"):
        if not isinstance(content.get(section) or [], list):
            raise UnreadableFile(path, "damaged_file", f"its `{section}` is not a list; correct it")
    categories: dict[Any, str] = {}
    videos: dict[Any, _Video] = {}

    def add_category(record: Any) -> None:
        categories.setdefault(record["id"], text(record["name"]))

    def add_video(record: Any) -> None:
        if record["id"] in videos:
            raise ValueError("an earlier video has its id")
        if not isinstance(record["file_names"], list) or not record["file_names"]:
            raise ValueError("its `file_names` is not a list of frames")
        paths = [text(name).replace("\\", "/").removeprefix("./") for name in record["file_names"]]
        width, height = (max(whole(record.get(side) or 0, bits=31), 0) for side in ("width", "height"))
        name = paths[0].rpartition("/")[0].rpartition("/")[2] or str(record["id"])
        videos[record["id"]] = _Video(name, paths, (width, height), path, categories)
        videos[record["id"]].is_labelled = bool(content.get("annotations"))

    def add_annotation(record: Any) -> None:
        if record["video_id"] not in videos:
            raise ValueError(f"no video has its video_id, {record['video_id']!a:.30}")
        videos[record["video_id"]].annotations.append(json.dumps(record))

    take_each(files, path, "categories", content.get("categories") or (), add_category)
    take_each(files, path, "videos", content["videos"] or (), add_video)
    unplaced: list[str] = []
    for video_id, annotation in content.get("annotations") or ():
        (videos[video_id].annotations if video_id in videos else unplaced).append(annotation)
    take_each(files, path, "annotations", parsed(files, path, unplaced), add_annotation)
    folder = _image_folder(files, path, images, [video.paths[0] for video in videos.values()])
    for video in videos.values():
        video.paths = [join(folder, name) for name in video.paths]
    return list(videos.values())


def _image_folder(files: Files, path: str, stated: str | None, names: list[str]) -> str:
    """Return the folder that a file's frames start from. `names` has one frame of each video."""
    split, beside = _split(files, path), path.rpartition("/")[0]
    splits = (split, "train") if "_sub" in path else (split,)  # Such a file holds out a part of the training videos.
    tops = [stated] if stated is not None else ["", "Images", "images", "JPEGImages"]
    own = [join(top, name) for top in tops for name in files.folders(top) if split and root_split(name) in splits]
    starts = [*own, *tops] if stated is not None else [*[beside] * bool(root_split(beside)), *own, *tops]
    folders = [join(start, inner) for start in starts for inner in ("JPEGImages", "")]
    sample = [name for name in names[:: len(names) // _VIDEOS_TRIED + 1] if ".." not in name and name[0] != "/"]
    for candidates in (sample, names):  # A partial copy may hold none of the sample.
        hits = [sum(is_listed(files, join(folder, name)) for name in candidates) for folder in folders]
        if any(hits):
            return folders[hits.index(max(hits))]
    if names:
        message = "its frames were not found; fetch them, or give their folder as the option images"
        files.report("missing_file", message, path, severity="warning")
    return folders[0] if own or beside or stated else join("valid" if split == "val" else split or "", "JPEGImages")


def _read(files: Files, video: _Video) -> Sequence:
    frames = listed_frames(files, video.paths)
    numbered = by_number(video.paths)
    frames.numbers = sorted(numbered) if [numbered[n] for n in sorted(numbered)] == video.paths else None
    frames.size = size = video.size if all(video.size) else first_size(files, frames) or (0, 0)
    tracks: list[Track] = []
    records = parsed(files, video.file, video.annotations)
    take_each(
        files, video.file, "annotations", records, lambda record: tracks.append(_track(files, video, size, record))
    )
    if len({track.id for track in tracks} - {_NO_ID}) < len(tracks):  # Converters often repeat ids, or leave them out.
        tracks = [replace(track, id=id) for id, track in enumerate(tracks, 1)]
    frames.annotated = video.is_labelled and len(tracks) == len(video.annotations)
    return Sequence(video.name, frames, tracks)


def _track(files: Files, video: _Video, size: tuple[int, int], record: dict[str, Any]) -> Track:
    """Return an annotation's track, which has a row wherever it has a box or else a mask."""
    if not record.keys() & {"bboxes", "segmentations"}:
        raise KeyError("bboxes")
    stated, segmentations, occlusions = (
        _entries(record, key, len(video.paths)) for key in ("bboxes", "segmentations", "occlusion")
    )
    if not all(isinstance(box, list) and len(box) == 4 for box in stated.values()):
        raise ValueError("one of its `bboxes` is not four numbers")
    if unknown := set(occlusions.values()) - _VISIBLE_RATIOS.keys():
        raise ValueError(f"its occlusion {unknown.pop()!a:.30} is none of {', '.join(filter(None, _VISIBLE_RATIOS))}")
    rows, found, _ = read_segmentations(files, video.file, f"annotation {record.get('id')!a:.30}", segmentations, size)
    masks = dict(zip(rows[:, 0].tolist(), found, strict=True))
    boxes = dict(zip(masks, rows[:, 2:], strict=True))
    boxes |= zip(stated, corners(np.array(list(stated.values()), float).reshape(-1, 4)), strict=True)
    positions, track, kind = sorted(boxes), record.get("id"), record.get("category_id")
    if kind is not None and kind not in video.categories:
        message = f"annotation {track!a:.30} has the category_id {kind!a:.30}, which no category has; correct it"
        files.report("unknown_class", message, video.file, severity="warning")
    ratios = np.array([_VISIBLE_RATIOS[occlusions.get(position)] for position in positions])
    return Track(
        np.array([boxes[position] for position in positions]),
        np.array(positions),
        int(track) if isinstance(track, int | float) and 0 <= track < 2**63 else _NO_ID,
        None if kind is None else video.categories.get(kind) or f"class {kind!a:.30}",
        visible_ratio=ratios,
        occluded=np.where(np.isnan(ratios), np.nan, ratios < 1),
        is_crowd=None if record.get("iscrowd") is None else float(record["iscrowd"]),
        masks=[masks.get(position) for position in positions],
    )


def _entries(record: dict[str, Any], key: str, length: int) -> dict[int, Any]:
    """Return the entries of one of an annotation's lists by frame position, without the null and empty ones."""
    entries = record.get(key) or [None] * length
    if not isinstance(entries, list) or len(entries) != length:
        raise ValueError(f"its `{key}` does not have one entry for each of the video's {length} frames")
    return {position: entry for position, entry in enumerate(entries) if entry and entry != [[]]}
