"""Finding the folder that an annotation file's image names start from."""

import os
import re
from pathlib import Path

from indexer.errors import FramedexError
from indexer.files import Files, join
from indexer.parsing.frames import image_size, is_listed

_YEAR_FOLDER = re.compile(r"(?:train|val|test|unlabeled)\d{4}")
_NAMES_TRIED = 200


class ImageFinder:
    """Finds the images that an annotation file names.

    `stated` is the user's folder; one outside the root gives absolute paths.
    """

    def __init__(self, files: Files, stated: str | None) -> None:
        self._files, self._prefix, self._stated = files, "", None
        if stated is None:
            return
        folder = Path(os.path.normpath(files.root / Path(stated).expanduser()))
        if not folder.is_dir() and not files.whole_file_system().is_only_packed(str(folder).lstrip("/")):
            raise FramedexError(f"{folder}: there is no such folder. Give the option images relative to {files.root}.")
        if not folder.is_relative_to(files.root):
            self._files, self._prefix = files.whole_file_system(), "/"
        self._stated = "/".join(folder.relative_to(self._files.root).parts)

    def folder(self, path: str, split: str | None, names: list[str]) -> str:
        """Return the likely folder that holds most of a sample of the names."""
        year = _YEAR_FOLDER.findall(path.replace("-dev", "").replace("minus", "").replace("minival", "val"))[-1:]
        own = [*year, split] if split else year
        if self._stated is not None:
            folders = [self._stated, *(join(self._stated, name) for name in own)]
        else:
            beside = path.rpartition("/")[0]
            folders = [each for name in own for each in (name, f"images/{name}", f"{name}/images")]
            folders += [beside, join(beside, "images"), "", "images", "frames", "coco", "data"]
        sample = [name for name in names[:: len(names) // _NAMES_TRIED + 1] if _stays_inside(name)]
        hits = [sum(is_listed(self._files, join(folder, name)) for name in sample) for folder in folders]
        if any(hits) or self._stated is not None:
            return folders[hits.index(max(hits))]
        if sample:
            message = "its images were not found; fetch them, or give their folder as the option images"
            self._files.report("missing_file", message, path, severity="warning")
        return own[0] if own and not any("/" in name for name in sample) else ""

    def locate(self, path: str, size: tuple[int, int]) -> tuple[str, bool, tuple[int, int]]:
        """Return the path to store, whether the file is there, and its size, from the header if `size` has a 0."""
        exists = is_listed(self._files, path)
        if exists and 0 in size:
            size = image_size(self._files, path) or size
        return self._prefix + path, exists, size


def _stays_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/") and "\0" not in name
