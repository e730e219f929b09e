"""Finding CVAT's XML files: loose under any name, in the zip that was downloaded, or in folders of their own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order
from indexer.parsing.text import ascii_of
from indexer.parsing.trees import walk

PICTURES = "images"

_USUAL_STEM = "annotations"
_SUFFIXES = (".xml", ".zip")
_ROOT = re.compile(r"<annotations[\s>].*?<(meta|track|image)[\s>/]", re.DOTALL)
_HEAD_BYTES = 2**12
_DEPTH = 2  # As in train/clip/annotations.xml.
_FILES_PROBED = 20
_FOLDERS_PROBED = 5


@dataclass(frozen=True)
class Export:
    """The XML file at `path`. `download` is the zip that holds it, or else the file itself."""

    path: str
    download: str
    name: str

    @property
    def folder(self) -> str:
        """Where the user put it."""
        return self.download.rpartition("/")[0]

    @property
    def inside(self) -> str:
        """Where CVAT put its pictures' folder."""
        return self.path.rpartition("/")[0]


def has_export(files: Files, folder: str = "", depth: int = _DEPTH) -> bool:
    """Return whether an export lies in the folder or below it, from a look at a few files."""
    names = files.sample(folder) if folder else files.names("", _SUFFIXES)[:_FILES_PROBED]
    if any(exports_in(files, join(folder, name)) for name in names if depth or name.lower().endswith(".xml")):
        return True
    inner = [name for name in names if "." not in name][:_FOLDERS_PROBED] if folder else files.folders()[:_FILES_PROBED]
    return depth > 0 and any(has_export(files, join(folder, name), depth - 1) for name in inner if name != PICTURES)


def find_exports(files: Files) -> list[Export]:
    folders = walk(files, "", _DEPTH, lambda folder: PurePosixPath(folder).name != PICTURES)
    paths = natural_order(join(folder, name) for folder in folders for name in files.names(folder, _SUFFIXES))
    exports = [export for path in paths for export in exports_in(files, path)]
    copies = set(_copies(files, exports))
    return [export for export in exports if export not in copies]


def exports_in(files: Files, path: str) -> list[Export]:
    """Return the exports that a file is or holds. A zip that was packed anew may have them a level down."""
    if path.lower().endswith(".zip"):
        folders = walk(files, path, 1, lambda folder: PurePosixPath(folder).name != PICTURES)
        members = [join(folder, name) for folder in folders for name in files.names(folder, ".xml")[:_FILES_PROBED]]
    else:
        members = [path] if path.lower().endswith(".xml") else []
    return [export_at(files, member, path) for member in members if _is_cvat(files, member)]


def export_at(files: Files, path: str, download: str) -> Export:
    """Name the export after the nearest part of its path that the user chose."""
    parts = [files.root_name, *(re.sub(r"(?i)\.(xml|zip)$", "", part) for part in path.split("/"))]
    return Export(path, download, next((part for part in reversed(parts) if part.lower() != _USUAL_STEM), _USUAL_STEM))


def _is_cvat(files: Files, path: str) -> bool:
    try:
        return bool(_ROOT.search(ascii_of(files.head(path, _HEAD_BYTES))))
    except UnreadableFile:  # What cannot be read is no evidence for a format.
        return False


def _copies(files: Files, exports: list[Export]) -> Iterator[Export]:
    """Yield one of each zip and its unpacked copy: the zip, unless only that has the pictures."""
    for zipped in (export for export in exports if export.path != export.download):
        places = (zipped.folder, zipped.download[: -len(".zip")])
        for loose in (export for export in exports if export.path == export.download and export.folder in places):
            is_renamed = PurePosixPath(loose.path).stem not in (_USUAL_STEM, zipped.name)
            if not is_renamed and files.read(loose.path) == files.read(zipped.path):
                has_pictures = [PICTURES in files.listing(each.inside) for each in (zipped, loose)]
                yield loose if has_pictures == [True, False] else zipped
                break
