"""TrackingNet: `<chunk>/anno/<name>.txt`, with frames in `frames/<name>/` or still in `zips/<name>.zip`."""

import re
from collections.abc import Iterator
from functools import partial

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import read_rows
from indexer.parsing.one_object import with_annotated
from indexer.parsing.split_names import plain_split, root_split
from indexer.readers.footage_names import BY_YOUTUBE_ID
from indexer.records import Sequence, Track, corners

FACTS = Facts(has_occlusion_labels=False, repeats_others=2, has_split_lists=True, footage_name=BY_YOUTUBE_ID)

_CHUNK = re.compile(r"TRAIN_\d+|TEST")
_ANNOTATION = re.compile(r"[\w-]{11}_\d+\.txt")
_FRAME = "%d.jpg"


def detect(files: Files) -> bool:
    if any(files.has(f"{chunk}/anno") for chunk in _chunk_folders(files)):
        return True
    return files.has("anno") and (
        bool(_CHUNK.fullmatch(files.root_name)) or any(map(_ANNOTATION.fullmatch, files.sample("anno")))
    )


def scan(files: Files) -> Iterator[Job]:
    for folder in _chunk_folders(files) or [""]:
        split = root_split(chunk := folder or files.root_name)
        lists = (chunk,) if split else ()
        annotations, zips = _by_stem(files, join(folder, "anno"), ".txt"), _by_stem(files, join(folder, "zips"), ".zip")
        extracted = set(files.folders(join(folder, "frames")))
        if unlabelled := sorted({*zips, *extracted} - annotations.keys()):
            message = f"{len(unlabelled):,} sequences, such as {unlabelled[0]}, have no annotation and are left out"
            files.report("missing_file", f"{message}; restore their files", join(folder, "anno"))
        for name, annotation in annotations.items():
            frames = None if name in zips and name not in extracted else join(folder, "frames", name)
            read = partial(_read, name=name, annotation=annotation, folder=frames, archive=zips.get(name))
            yield Job(name, read, split, lists)


def _chunk_folders(files: Files) -> list[str]:
    return [name for name in files.folders() if _CHUNK.fullmatch(name) or _is_renamed_chunk(files, name)]


def _is_renamed_chunk(files: Files, name: str) -> bool:
    return plain_split(name) is not None and any(map(_ANNOTATION.fullmatch, files.sample(f"{name}/anno")))


def _by_stem(files: Files, folder: str, suffix: str) -> dict[str, str]:
    return {name[: -len(suffix)]: join(folder, name) for name in files.names(folder, suffix)}


def _zipped(files: Files, folder: str) -> NumberedImages:
    """Return the images of a zip, which may hold them in a folder."""
    while not (images := NumberedImages(files, folder, _FRAME)) and len(inner := files.folders(folder)) == 1:
        folder = join(folder, inner[0])
    return images


def _read(files: Files, name: str, annotation: str, folder: str | None, archive: str | None) -> Sequence:
    images = NumberedImages(files, folder, _FRAME) if folder else _zipped(files, str(archive))
    boxes = read_rows(files, annotation, 4, len(images))
    if not len(boxes):
        raise UnreadableFile(annotation, "damaged_file", "it has no boxes; fetch it again")
    first_box_only = len(boxes) == 1  # As in TEST, where only the zip tells whether the folder is whole.
    if folder and archive and (first_box_only or len(images) < len(boxes)):
        images = max(images, _zipped(files, archive), key=len)
    images.align_to_lines(0, None if first_box_only else len(boxes))
    on_disk = images.count_from(0)
    if on_disk > len(boxes) and not first_box_only:
        files.report("count_mismatch", f"it has {len(boxes)} boxes for {on_disk} frames; fetch it again", annotation)
    frames = images.frames(range(max(on_disk, len(boxes))))
    return with_annotated(files, Sequence(name, frames, [Track(corners(boxes))]))
