"""Looking at one file that the tables name."""

from contextlib import suppress

from indexer.errors import UnreadableFile
from indexer.media.disk import read_file, read_image, read_zip_head
from indexer.media.pictures import Picture

Pair = tuple[int, int]

_HEAD_BYTES = (2**12, 2**17)  # Enough for a plain header, and for one behind a camera's metadata.
_EXIF_SIGNS = (b"Exif\0", b"eXIf", b"EXIF")
_TIFF_STARTS = (b"II", b"MM")


def require_content(path: str) -> None:
    """For a file that is no image."""
    if not read_file(path, limit=1, span=(0, 1)):
        raise UnreadableFile(path, "damaged_file", "the file is empty; fetch it again")


def probe_image(path: str, zip_span: Pair | None, stated_size: Pair, decode: bool) -> tuple[Pair, int]:
    """The width and height that the loader will see, and the EXIF orientation."""
    for length in () if decode else _HEAD_BYTES:
        with suppress(UnreadableFile):  # The head may be too short. If not, the whole file names the fault.
            head = (
                read_zip_head(path, zip_span, length) if zip_span else read_file(path, limit=length, span=(0, length))
            )
            return _describe(Picture(head, path, stated_size))
    picture = Picture(read_image(path, zip_span), path, stated_size)
    if decode:
        picture.decode()
    return _describe(picture)


def _describe(picture: Picture) -> tuple[Pair, int]:
    # Asked for EXIF data that a PNG lacks, Pillow decodes all of it.
    may_have_exif = picture.data.startswith(_TIFF_STARTS) or any(sign in picture.data for sign in _EXIF_SIGNS)
    return (picture.width, picture.height), picture.orientation() if may_have_exif else 1
