"""From annotation files to clips: each video or still, with its images and their annotations."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.documents import read_long_json, text
from indexer.parsing.json_records import Unparsed
from indexer.parsing.split_names import STANDARD_SPLITS
from indexer.readers.coco.clips import Clip, Image, read_clips
from indexer.readers.coco.fields import first, parsed, take_each, whole
from indexer.readers.coco.images import ImageFinder

_IMAGES_PER_JOB = 256
_SECTIONS = ("categories", "videos", "images", "annotations")


class Collector:
    """Turns one file after another into jobs, and keeps a clip that several files hold to the first."""

    def __init__(self, files: Files, finder: ImageFinder) -> None:
        self._files, self._finder = files, finder
        self._by_name: dict[str, Clip] = {}
        self._by_identity: dict[str, Clip] = {}

    def jobs(self, path: str, split: str | None, list_name: str) -> list[Job]:
        try:
            document = _Document(self._files, path, read_long_json(self._files, path, "annotations", "image_id"))
        except UnreadableFile as error:
            self._files.report_unreadable(error)
            return []
        self._locate(list(document.images.values()), path, split)
        clips = document.clips()
        new = [clip for clip in clips if self._admit(clip, list_name)]
        if repeated := len(clips) - len(new):
            message = f"{repeated:,} of its images or videos were read already and keep their first labels"
            remedy = "give this file as a source of its own to index these too"
            self._files.report("duplicate_sequence", f"{message}; {remedy}", path, severity="warning")
        batches: dict[int, list[Clip]] = defaultdict(list)
        seen = 0
        for clip in new:
            batches[seen // _IMAGES_PER_JOB].append(clip)
            seen += len(clip.images)
        read = partial(read_clips, path=path, categories=document.categories)
        return [Job(None, partial(read, clips=batch), split, (list_name,)) for batch in batches.values()]

    def _locate(self, images: list[Image], path: str, split: str | None) -> None:
        folder = self._finder.folder(path, split, [image.path for image in images])
        for image in images:
            image.path, image.exists, image.size = self._finder.locate(join(folder, image.path), image.size)

    def _admit(self, clip: Clip, list_name: str) -> bool:
        identity = clip.name if clip.is_video else clip.images[0].path
        kept = self._by_identity.setdefault(identity, clip)
        kept.lists.append(list_name)
        if kept is clip:
            while self._by_name.setdefault(clip.name, clip) is not clip:  # Another folder has a file of this stem.
                clip.name = identity if clip.name != identity and identity not in self._by_name else f"{clip.name}+"
        return kept is clip


class _Document:
    def __init__(self, files: Files, path: str, content: Any) -> None:
        _check(path, content)
        self._files, self._path = files, path
        self.categories: dict[Any, str] = {}
        self.images: dict[Any, Image] = {}
        self._videos: dict[Any, Clip] = {}
        self._stills: list[Clip] = []
        takers = {"categories": self._add_category, "videos": self._add_video, "images": self._add_image}
        for section, take in takers.items():
            take_each(files, path, section, content.pop(section, None) or (), take)
        unusual = parsed(files, path, self._place(content.pop("annotations", None) or []))
        take_each(files, path, "annotations", unusual, self._add_annotation)

    def clips(self) -> list[Clip]:
        if empty := [video.name for video in self._videos.values() if not video.images]:
            message = f"{len(empty):,} videos, such as {empty[0]}, have no images and are left out; list their frames"
            self._files.report("missing_sequence", message, self._path, severity="warning")
        videos = [replace(video, images=sorted(video.images, key=_number)) for video in self._videos.values()]
        return [clip for clip in videos + self._stills if clip.images]

    def _add_category(self, record: Any) -> None:
        # LVIS v0.5, and so TAO, calls its person class "baby".
        name = "person" if record.get("synset") == "person.n.01" else text(record["name"])
        self.categories.setdefault(record["id"], name)
        self.categories.update({merged["id"]: name for merged in record.get("merged") or ()})

    def _add_video(self, record: Any) -> None:
        if record["id"] in self._videos:
            raise ValueError("an earlier video has its id")
        name = record.get("name") or record.get("file_name") or str(record["id"])
        self._videos[record["id"]] = Clip(text(name), [], is_video=True, split=_exported_split(record))

    def _add_image(self, record: Any) -> None:
        if record["id"] in self.images:
            raise ValueError("an earlier image has its id")
        width, height = (max(whole(record.get(side) or 0, bits=31), 0) for side in ("width", "height"))
        image = Image(_file_name(record), (width, height))
        if not self._videos or record.get("video_id") is None:
            name = PurePosixPath(image.path).stem or image.path
            if "source_dataset" in record and record.keys() >= {"name", "frame_index"}:  # It was exported.
                name, image.number = text(record["name"]), whole(record["frame_index"])
            self._stills.append(Clip(name, [image], is_video=False, split=_exported_split(record)))
        elif video := self._videos.get(record["video_id"]):
            image.number = whole(first(record, "frame_index", "frame_id"))
            video.images.append(image)
        else:
            raise ValueError("no video has its video_id")
        self.images[record["id"]] = image

    def _place(self, annotations: list[Unparsed]) -> Iterator[str]:
        """Give each annotation to its image without parsing it, and yield those whose image is in doubt."""
        for image_id, annotation in annotations:
            if image_id is not None and (image := self.images.get(image_id)):
                image.annotations.append(annotation)
            else:
                yield annotation

    def _add_annotation(self, record: Any) -> None:
        if record["image_id"] not in self.images:
            raise ValueError("no image has its image_id")
        self.images[record["image_id"]].annotations.append(json.dumps(record))


def _check(path: str, content: Any) -> None:
    if not isinstance(content, dict) or "images" not in content:
        raise UnreadableFile(path, "unknown_file", "it has no `images`, so it is not COCO JSON; move it away")
    for section in _SECTIONS:
        if not isinstance(content.get(section) or [], list):
            raise UnreadableFile(path, "damaged_file", f"its `{section}` is not a list; correct it")
    annotations = content.get("annotations")
    if annotations and not any('"bbox"' in annotation for _, annotation in annotations):
        raise UnreadableFile(path, "unknown_file", "none of its annotations has a `bbox`; give an instances file")


def _file_name(record: dict[str, Any]) -> str:
    """Return an image's file name.

    LVIS's `file_name` is out of date or absent, and its address says which of COCO's folders holds the image.
    """
    if "coco_url" in record and ("neg_category_ids" in record or "file_name" not in record):
        return "/".join(text(record["coco_url"]).split("/")[-2:])
    return text(record["file_name"]).replace("\\", "/").removeprefix("./")


def _exported_split(record: dict[str, Any]) -> str | None:
    split = record.get("source_split")
    return split if split in STANDARD_SPLITS else None


def _number(image: Image) -> int:
    return image.number
