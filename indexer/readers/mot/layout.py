"""Finding MOT's sequences, and the labels and the images of each."""

from collections.abc import Iterator

from indexer.files import Files, join
from indexer.media.pictures import is_image
from indexer.parsing.frames import image_names
from indexer.parsing.split_names import in_split_order, split_named
from indexer.parsing.videos import video_names
from indexer.readers.mot.rows import first_row

LABELS, INFO, IMAGES = "gt/gt.txt", "seqinfo.ini", "img1"
_LOOSE_LABELS = "gt.txt"
_OTHER_IMAGE_FOLDERS = ("img", "imgs", "images", "frames", "")
_WRAPPERS = ("dataset", "images")  # SportsMOT's, and that of the trackers which keep their own labels beside it.
_DEEPEST = 3


def containers(files: Files, folder: str, split: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield this folder and those below it that may hold sequences, each with its split."""
    yield folder, split
    names = files.folders(folder) if len(folder.split("/")) < _DEEPEST else []
    for name in (*in_split_order(names), *(name for name in names if name.lower() in _WRAPPERS)):
        if not is_sequence(files, inner := join(folder, name)):
            yield from containers(files, inner, split_named(name) or split)


def candidates(files: Files, container: str) -> tuple[list[str], list[str]]:
    """Return the paths of the folders in a container, and of its zips."""
    folders, zips = files.folders(container), files.names(container, ".zip")
    return [join(container, name) for name in folders], [join(container, name) for name in zips]


def is_sequence(files: Files, folder: str) -> bool:
    """Return whether a folder is a sequence. The `img1` of a converter's label files does not make one."""
    return is_described(files, folder) or (files.has(join(folder, IMAGES)) and has_usual_images(files, folder))


def is_plainly_mot(files: Files, folder: str) -> bool:
    """Return whether a folder is a sequence, and has nothing that another format's labels could be in."""
    return is_described(files, folder) or (
        is_sequence(files, folder) and files.listing(folder).keys() <= {IMAGES, "det", "gt"}
    )


def is_described(files: Files, folder: str) -> bool:
    """Return whether a folder has MOT's labels or its `seqinfo.ini`."""
    return bool(labels_in(files, folder)) or files.has(join(folder, INFO))


def labels_in(files: Files, folder: str) -> str | None:
    if files.has(path := join(folder, LABELS)):
        return path
    is_loose = files.has(path := join(folder, _LOOSE_LABELS)) and holds_rows(files, path)
    return path if is_loose and (image_folder(files, folder) is not None or video_names(files, folder)) else None


def holds_rows(files: Files, path: str) -> bool:
    """Return whether a file has MOT's lines. Others of the same name have four numbers, or a polygon's eight."""
    row = first_row(files, path)
    return len(row) in (6, 7, 9, 10) and row[0].is_integer() and row[1].is_integer()


def image_folder(files: Files, folder: str) -> str | None:
    """Return the folder with a sequence's images: `img1`, or for labels without one, another of the usual ones."""
    has_own = files.has(join(folder, IMAGES)) or files.has(join(folder, INFO)) or video_names(files, folder)
    paths = (join(folder, name) for name in ((IMAGES,) if has_own else _OTHER_IMAGE_FOLDERS))
    return next((path for path in paths if image_names(files, path)), None)


def has_usual_images(files: Files, folder: str) -> bool:
    return any(map(is_image, files.sample(join(folder, IMAGES))))
