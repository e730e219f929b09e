"""Decoding image files: whole or not at all, whatever their name says they are."""

import io
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from indexer import limits
from indexer.errors import UnreadableFile, damaged_image
from indexer.media import jpeg, png
from indexer.media.effort import effort

IMAGE_SUFFIXES = frozenset({"jpg", "jpeg", "png", "bmp", "webp", "tif", "tiff", "ppm", "pgm"})

_SMALLEST_REDUCED = 16  # Below it, several scales round to one size.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
_FOUR_CHANNELS = ("CMYK", "YCCK")
_QUARTER_TURNS = (5, 6, 7, 8)
# What makes an image of each EXIF orientation upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDONE_BY = {6: 8, 8: 6}  # Every other orientation undoes itself.
# The first bytes of PNG and WebP, and their chunks of EXIF data.
_EXIF_CHUNKS = {b"\x89PNG": b"eXIf", b"RIFF": b"EXIF"}
_TIFF_STARTS = tuple(TiffImagePlugin.PREFIXES)


@contextmanager
def open_image(data: bytes, path: str) -> Iterator[Image.Image]:
    """Open an image in Pillow, with its pixels as they are stored, whatever its orientation.

    Damage is an `UnreadableFile`, here or inside the block. Pillow's `LOAD_TRUNCATED_IMAGES` makes no difference.
    """
    with _decoding(data, path):
        if data.startswith(png.SIGNATURE):
            _check_size(*png.size_of(data, path), path)
            data = png.checked_copy(data, path)
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_size(*image.size, path)
            yield _whole_jpeg(image, data, path) if data.startswith(jpeg.START) else _as_stored(image)


@contextmanager
def _decoding(data: bytes, path: str) -> Iterator[None]:
    """Count the block's time as decoding, and report Pillow's errors against `path`."""
    start = time.perf_counter()
    try:
        yield
    except Image.DecompressionBombError:
        raise UnreadableFile(path, "over_limit", f"the image is past {limits.PIXELS_PER_IMAGE:,} pixels") from None
    except UnidentifiedImageError:
        if data.startswith((jpeg.START, *_TIFF_STARTS)):
            cause = "its header is damaged, or its pixels are of a kind that cannot be read, such as floats in colour"
            raise UnreadableFile(path, "damaged_file", f"{cause}; fetch it again, or save it with 8 bits") from None
        raise damaged_image(path, "it is not an image" if data else "the file is empty") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:  # A TIFF tag may have any type.
        raise damaged_image(path, str(error)) from None
    finally:
        effort.decoding_s += time.perf_counter() - start


def _whole_jpeg(image: ImageFile.ImageFile, data: bytes, path: str) -> Image.Image:
    """Decode a JPEG with `frombytes`, since `load` hides libjpeg's errors under `LOAD_TRUNCATED_IMAGES`."""
    if damage := jpeg.find_damage(data):
        raise damaged_image(path, damage)
    ((decoder, _, _, arguments),) = image.tile
    return Image.frombytes(image.mode, image.size, data, decoder, arguments)


def _as_stored(image: ImageFile.ImageFile) -> Image.Image:
    """Make the image refuse to load if it is cut off, and undo the turn that Pillow gives a TIFF."""
    if image.format in ("BMP", "PPM", "TIFF"):  # A PNG has been checked, and libwebp refuses a cut file by itself.
        image.load_read = partial(_read_more, image.fp)  # type: ignore[attr-defined]
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if image.format == "TIFF" else 1
    return image.transpose(_TURNS[_UNDONE_BY.get(orientation, orientation)]) if orientation in _TURNS else image


def _read_more(file: IO[bytes] | None, count: int) -> bytes:
    if file and (data := file.read(count)):
        return data
    raise OSError("it is cut off")


def is_image(path: str) -> bool:
    """Return whether the path's suffix is that of an image file."""
    return path.rpartition(".")[2].lower() in IMAGE_SUFFIXES


class Picture:
    """An encoded image whose size is known from its header.

    In every format, EXIF orientation is ignored, unless `stated_size` (width, height) fits only the turned image, or
    `turn_upright` is called.
    """

    def __init__(self, data: bytes, path: str, stated_size: tuple[int, int] | None = None) -> None:
        self.data, self.path = data, path
        self.is_plain_jpeg = False
        self._turn: Image.Transpose | None = None
        try:
            self.height, self.width, colours, _ = simplejpeg.decode_jpeg_header(data)
            self.is_plain_jpeg = colours not in _FOUR_CHANNELS and not jpeg.is_lossless(data)
        except (ValueError, KeyError):  # It is no JPEG, or has a sampling that simplejpeg cannot name.
            self.width, self.height = _stored_size(data, path)
        _check_size(self.width, self.height, path)
        if stated_size == (self.height, self.width) != (self.width, self.height):
            orientation = self.orientation()
            self._turn_from(orientation if orientation in _QUARTER_TURNS else 1)

    def turn_upright(self) -> None:
        """Turn and mirror the picture as its EXIF orientation asks, unless its stated size has already done so."""
        if self._turn is None and _may_be_turned(self.data):
            self._turn_from(self.orientation())

    def _turn_from(self, orientation: int) -> None:
        if orientation in _TURNS:
            self._turn, self.is_plain_jpeg = _TURNS[orientation], False
        if orientation in _QUARTER_TURNS:
            self.width, self.height = self.height, self.width

    def orientation(self) -> int:
        """The EXIF orientation, which is 1 for an upright image and for EXIF data that cannot be parsed."""
        exif, tag = Image.Exif(), ExifTags.Base.Orientation
        with _decoding(self.data, self.path):
            if self.data.startswith(png.SIGNATURE):
                stored = png.exif_of(self.data, self.path)
            else:
                with Image.open(io.BytesIO(self.data), formats=_FORMATS) as image:
                    if isinstance(image, TiffImagePlugin.TiffImageFile):
                        return image.tag_v2.get(tag, 1)
                    stored = image.info.get("exif", b"")
            try:
                exif.load(stored)
                return exif.get(tag, 1)
            except (SyntaxError, struct.error):  # The pixels are sound all the same.
                return 1

    def coarsest_step(self, most: float) -> int:
        """The largest `step`, up to `most`, that `decode` takes for this picture."""
        if not self.is_plain_jpeg or min(self.width, self.height) < _SMALLEST_REDUCED:
            return 1
        return next((step for step in (8, 4, 2) if step <= most), 1)

    def decode(self, *, step: int = 1, grey: bool = False) -> np.ndarray:
        """uint8 (height, width, 3) in RGB, or with one channel if `grey`. A pixel covers `step` by `step`."""
        if self.is_plain_jpeg:
            with suppress(ValueError):
                return self._decode_strictly(step, grey)
        as_stored = step == 1 and not grey and self._turn is None
        if as_stored and (pixels := png.decode_png(self.data, self.path, png.Kind.RGB)) is not None:
            return pixels
        with open_image(self.data, self.path) as image:
            upright = image if self._turn is None else image.transpose(self._turn)
            levels = self._with_8_bits(upright)
            return np.atleast_3d(
                np.asarray((levels.reduce(step) if step > 1 else levels).convert("L" if grey else "RGB"))
            )

    def _decode_strictly(self, step: int, grey: bool) -> np.ndarray:
        """Any complaint of libjpeg's raises ValueError."""
        size, start = (-(-self.height // step), -(-self.width // step)), time.perf_counter()
        least = size if step > 1 else (0, 0)
        # libjpeg writes the full size if it cannot scale a file. Pages that it leaves alone cost nothing.
        room = np.empty(self.height * self.width * (1 if grey else 3), np.uint8)
        try:
            pixels = simplejpeg.decode_jpeg(self.data, "GRAY" if grey else "RGB", False, False, *least, buffer=room)
        finally:
            effort.decoding_s += time.perf_counter() - start
        if pixels.shape[:2] != size:
            raise ValueError(f"it decodes to {pixels.shape[:2]}, not {size}")
        return pixels

    def _with_8_bits(self, image: Image.Image) -> Image.Image:
        """Scale grey values of more bits to 0 to 255. Pillow would clip them."""
        if image.mode != "F" and not image.mode.startswith("I"):
            return image
        values = np.asarray(image)
        if image.mode.startswith("I;16") or (image.mode == "I" and not self.data.startswith(_TIFF_STARTS)):
            return Image.fromarray((values >> 8).astype(np.uint8))
        # These types have no white of their own. A guess from each frame's values would brighten the dark frames.
        kind, white = ("floats", 1) if image.mode == "F" else ("signed or 32-bit integers", 255)
        if not 0 <= values.min() <= values.max() <= white:
            found = f"its pixels are {kind} from {values.min():g} to {values.max():g}, not within 0 to {white}"
            raise UnreadableFile(self.path, "unreadable_file", f"{found}; scale them, or save it with 8 or 16 bits")
        return Image.fromarray(np.rint(values * (255 // white)).astype(np.uint8))


def _stored_size(data: bytes, path: str) -> tuple[int, int]:
    """Return the width and height before any turn, from the file's header alone."""
    if data.startswith(png.SIGNATURE):
        return png.size_of(data, path)
    with _decoding(data, path), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            return image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        return image.size


def _may_be_turned(data: bytes) -> bool:
    if data.startswith(jpeg.START):
        return jpeg.may_be_turned(data)
    return data.startswith(_TIFF_STARTS) or (data[:4] in _EXIF_CHUNKS and _EXIF_CHUNKS[data[:4]] in data)


def _check_size(width: int, height: int, path: str) -> None:
    if width * height > limits.PIXELS_PER_IMAGE:
        reason = f"{width} x {height} is past the limit of {limits.PIXELS_PER_IMAGE:,} pixels; scale it down"
        raise UnreadableFile(path, "over_limit", reason)
