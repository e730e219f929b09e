"""Checking one file: that it is there, and for an image, its size and orientation."""

from contextlib import suppress

from indexer.errors import UnreadableFile
from indexer.media.pictures import Picture
from indexer.media.storage import Location, Storage
from indexer.media.video_names import video_and_number

Pair = tuple[int, int]

_HEAD_BYTES = (2**12, 2**17)  # Enough for a plain header, and for one behind a camera's metadata.
_EXIF_SIGNS = (b"Exif\0", b"eXIf", b"EXIF")
_TIFF_STARTS = (b"II", b"MM")


def require_content(storage: Storage, location: Location) -> None:
    """Raise unless a file that is no image has some content, or is gone but packed."""
    try:
        if not storage.read_original_head(location, 1):
            raise UnreadableFile(location.path, "damaged_file", "the file is empty; fetch it again")
    except UnreadableFile as error:
        _fall_back_to_pack(error, storage, location)


def probe_image(storage: Storage, location: Location, stated_size: Pair, decode: bool) -> tuple[Pair, int]:
    """Return the width and height that the loader will see, and the EXIF orientation.

    It looks at the original, or at the packed copy if that is gone. Unless `decode`, only an image's head is read,
    or a video's list of packets.
    """
    path = storage.absolute(location.path)
    for length in () if decode or video_and_number(path) else _HEAD_BYTES:
        with suppress(UnreadableFile):  # The head may be too short. If not, the whole file names the fault.
            return _describe(Picture(storage.read_original_head(location, length), path, stated_size))
    try:
        picture = storage.original_picture(location, stated_size)
    except UnreadableFile as error:
        picture = Picture(_fall_back_to_pack(error, storage, location), path, stated_size)
    if decode:
        picture.decode()
    return _describe(picture)


def _fall_back_to_pack(error: UnreadableFile, storage: Storage, location: Location) -> bytes:
    """Return the packed copy if the error is only that the original is missing. Otherwise raise the error."""
    if error.kind != "missing_file" or (data := storage.read_packed(location)) is None:
        raise error
    return data


def _describe(picture: Picture) -> tuple[Pair, int]:
    # Asked for EXIF data that a PNG lacks, Pillow decodes all of it.
    may_have_exif = picture.data.startswith(_TIFF_STARTS) or any(sign in picture.data for sign in _EXIF_SIGNS)
    return (picture.width, picture.height), picture.orientation() if may_have_exif else 1
