"""Finding the images that an annotation file names."""

import os
import posixpath
import re
from functools import cache
from pathlib import Path

from indexer.errors import FramedexError
from indexer.files import Files, join, stays_inside
from indexer.media.zips import is_folder
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import image_names, image_size, is_listed
from indexer.readers.coco.records import Clip, Image
from indexer.readers.coco.video_task import in_video_file

_YEAR_FOLDER = re.compile(r"(?:train|val|test|unlabeled)\d{4}")
_TASK = re.compile(r"^(?:instances|image_info)_(?=\w)")
_NAMES_TRIED = 200


class ImageFinder:
    """Finds the images that an annotation file names.

    `stated` is the user's folder; one outside the root gives absolute paths. `video` is the user's clip. Only a source
    that `has_one_file` can have a clip, since CVAT does not record which one each of several subsets shows.
    """

    def __init__(self, files: Files, stated: str | None, video: str | None, has_one_file: bool) -> None:
        if video is not None and not has_one_file:
            raise FramedexError(f"{files.root}: the option video needs one annotation file. Give that as the source.")
        self._files, self._prefix, self._stated = files, "", None
        self._video, self._may_have_video = video, has_one_file and (stated is None or video is not None)
        self._root, self._real_folder = files.root, cache(os.path.realpath)
        if stated is None:
            return
        folder = Path(os.path.normpath(files.root / Path(stated).expanduser()))
        if not is_folder(folder) and not files.whole_file_system().is_only_packed(str(folder).lstrip("/")):
            raise FramedexError(f"{folder}: there is no such folder. Give the option images relative to {files.root}.")
        if not folder.is_relative_to(files.root):
            self._files, self._prefix = files.whole_file_system(), "/"
        self._stated = "/".join(folder.relative_to(self._files.root).parts)

    def in_video_file(self, images: list[Image], path: str, split: str | None) -> Clip | None:
        """Return the images as the frames of a video file, if the user gave one or no picture is found."""
        if not self._may_have_video:
            return None
        if self._video is None and any(self._hits(path, split, [image.path for image in images]).values()):
            return None
        return in_video_file(self._files, path, images, self._video)

    def locate(self, images: list[Image], path: str, split: str | None) -> None:
        """Give the images of the file at `path` the paths to store, and fill in `exists` and any unknown size."""
        folder = self._folder(path, split, [image.path for image in images])
        for image in images:
            own = join(folder, image.path) if stays_inside(image.path) else self._anchored(image.path, path)
            image.path, image.exists = own if own.startswith("/") else self._prefix + own, is_listed(self._files, own)
            if image.exists and 0 in image.size:
                image.size = image_size(self._files, own) or image.size

    def _hits(self, path: str, split: str | None, names: list[str]) -> dict[str, int]:
        """Return how many of a sample of the names each likely folder holds, the likeliest first."""
        own = list(dict.fromkeys(filter(None, (_year_folder(path), subset_of(path), split))))
        if self._stated is not None:
            folders = [self._stated, *(join(self._stated, name) for name in own)]
        else:
            beside = path.rpartition("/")[0]
            folders = [each for name in own for each in (name, f"images/{name}", f"{name}/images")]
            folders += [beside, join(beside, "images"), "", "images", "frames", "coco", "data"]
        sample = _sample(names)
        return {folder: sum(is_listed(self._files, join(folder, name)) for name in sample) for folder in folders}

    def _folder(self, path: str, split: str | None, names: list[str]) -> str:
        """Return the folder that holds most of the names, or else the one where they would belong."""
        hits, sample, subset = self._hits(path, split, names), _sample(names), subset_of(path)
        if any(hits.values()) or self._stated is not None:
            return max(hits, key=hits.__getitem__)
        if sample and (folder := self._training_folder(min(filter(stays_inside, names)))):
            return folder
        if sample:
            message = "its images were not found; fetch them, or give their folder as the option images"
            self._files.report("missing_file", message, path, severity="warning")
        if any("/" in name for name in sample):
            return ""
        return _year_folder(path) or (f"images/{subset}" if subset != stem_of(path) else split or "")

    def _training_folder(self, first: str) -> str | None:
        """Return the folder of the training videos if the `first` name lies in the middle of one, as a val half does.

        One that starts a video there may as well belong to another video of the same name, which is not on disk.
        """
        video, _, name = first.rpartition("/")
        for folder in ("train", "images/train") if video else ():
            if name in image_names(self._files, join(folder, video))[1:]:
                return folder
        return None

    def _anchored(self, name: str, path: str) -> str:
        """Return the path for a name that is absolute or starts from the file at `path`.

        A name that leads out of the root and of the user's folder is returned as it is, and so is never read.
        """
        folder, file = posixpath.split(posixpath.normpath(self._root / posixpath.dirname(path) / name))
        bases = self._root, self._files.root / (self._stated or "")
        for resolve in (str, self._real_folder) if "\0" not in name else ():
            if any(map(Path(resolve(folder)).is_relative_to, bases)):
                return Path(resolve(folder), file).relative_to(self._files.root).as_posix()
        return name


def subset_of(path: str) -> str:
    """Return the part of the data that an annotation file is named after, such as `day_1` in `instances_day_1.json`."""
    return _TASK.sub("", stem_of(path) or path)


def _year_folder(path: str) -> str | None:
    """Return the folder of COCO's own that an annotation file is about, such as `val2017`."""
    found = _YEAR_FOLDER.findall(path.replace("-dev", "").replace("minus", "").replace("minival", "val"))
    return found[-1] if found else None


def _sample(names: list[str]) -> list[str]:
    return [name for name in names[:: len(names) // _NAMES_TRIED + 1] if stays_inside(name)]
