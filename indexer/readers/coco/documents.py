"""From an annotation file to clips: each video or still, with its images and their annotations."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.documents import read_long_json, text
from indexer.parsing.json_records import Unparsed
from indexer.parsing.split_names import STANDARD_SPLITS
from indexer.readers.coco.cvat_tracks import is_tracked, join_frames
from indexer.readers.coco.fields import first, parsed, take_each, whole
from indexer.readers.coco.images import ImageFinder, subset_of
from indexer.readers.coco.records import Clip, Image

_SECTIONS = ("categories", "videos", "images", "annotations")


class Document:
    """One annotation file. One that cannot be read as COCO raises `UnreadableFile`."""

    def __init__(self, files: Files, path: str, split: str | None, finder: ImageFinder) -> None:
        content = read_long_json(files, path, "annotations", "image_id")
        _check(path, content)
        annotations: list[Unparsed] = content.pop("annotations", None) or []
        self._files, self.path, self.split, self.has_labels = files, path, split, bool(annotations)
        self.categories: dict[Any, str] = {}
        self._images: dict[Any, Image] = {}
        self._videos: dict[Any, Clip] = {}
        self._stills: dict[Any, Clip] = {}  # by the image's id
        takers = {"categories": self._add_category, "videos": self._add_video, "images": self._add_image}
        for section, take in takers.items():
            take_each(files, path, section, content.pop(section, None) or (), take)
        take_each(files, path, "annotations", parsed(files, path, self._place(annotations)), self._add_annotation)
        self.clips = self._sorted_videos()
        if not self._videos and (clip := finder.in_video_file(list(self._images.values()), path, split)):
            self.clips.append(clip)
            return
        if not self._videos and any(is_tracked(annotation) for _, annotation in annotations):
            subset = subset_of(path)
            self.clips += join_frames(self._stills, files.root_name if subset == "default" else subset)
        else:
            self.clips += self._stills.values()
        finder.locate(list(self._images.values()), path, split)

    def _sorted_videos(self) -> list[Clip]:
        if empty := [video.name for video in self._videos.values() if not video.images]:
            message = f"{len(empty):,} videos, such as {empty[0]}, have no images and are left out; list their frames"
            self._files.report("missing_sequence", message, self.path, severity="warning")
        return [replace(each, images=sorted(each.images, key=_number)) for each in self._videos.values() if each.images]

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
        if record["id"] in self._images:
            raise ValueError("an earlier image has its id")
        width, height = (max(whole(record.get(side) or 0, bits=31), 0) for side in ("width", "height"))
        image = Image(_file_name(record), (width, height), self.has_labels and record.get("annotated") is not False)
        if not self._videos or record.get("video_id") is None:
            name = PurePosixPath(image.path).stem or image.path
            if "source_dataset" in record and record.keys() >= {"name", "frame_index"}:  # It was exported.
                name, image.number = text(record["name"]), whole(record["frame_index"])
            self._stills[record["id"]] = Clip(name, [image], is_video=False, split=_exported_split(record))
        elif video := self._videos.get(record["video_id"]):
            image.number = whole(first(record, "frame_index", "frame_id"))
            video.images.append(image)
        else:
            raise ValueError("no video has its video_id")
        self._images[record["id"]] = image

    def _place(self, annotations: list[Unparsed]) -> Iterator[str]:
        """Give each annotation to its image without parsing it, and yield those whose image is in doubt."""
        for image_id, annotation in annotations:
            if image_id is not None and (image := self._images.get(image_id)):
                image.annotations.append(annotation)
            else:
                yield annotation

    def _add_annotation(self, record: Any) -> None:
        if record["image_id"] not in self._images:
            raise ValueError("no image has its image_id")
        self._images[record["image_id"]].annotations.append(json.dumps(record))


def _check(path: str, content: Any) -> None:
    if not isinstance(content, dict) or "images" not in content:
        raise UnreadableFile(path, "unknown_file", "it has no `images`, so it is not COCO JSON; move it away")
    for section in _SECTIONS:
        if not isinstance(content.get(section) or [], list):
            raise UnreadableFile(path, "damaged_file", f"its `{section}` is not a list; correct it")
    annotations = content.get("annotations")
    if annotations and not any('"bbox"' in each or '"segmentation"' in each for _, each in annotations):
        raise UnreadableFile(path, "unknown_file", "no annotation has a `bbox` or an outline; give an instances file")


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
