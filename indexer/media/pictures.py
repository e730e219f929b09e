"""Decoding image files: whole or not at all, whatever their name says they are."""

import io
import re
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from indexer import limits
from indexer.errors import UnreadableFile, damaged_image
from indexer.media import jpeg
from indexer.media.effort import effort
from indexer.media.png import Kind, decode_png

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
# The first bytes of PNG and WebP, and their chunks of EXIF data. Pillow turns a TIFF by itself.
_EXIF_CHUNKS = {b"\x89PNG": b"eXIf", b"RIFF": b"EXIF"}
# libjpeg's words for lost pixels. Its other complaints are about files that merely bend the standard.
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_MOST_STRAY_BYTES = 4  # Webcams leave a few before a marker.


@contextmanager
def open_image(data: bytes, path: str) -> Iterator[Image.Image]:
    """The image in Pillow, with any damage found inside the block reported against `path`."""
    start = time.perf_counter()
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_size(*image.size, path)
            yield image
    except Image.DecompressionBombError:
        raise UnreadableFile(path, "over_limit", f"the image is past {limits.PIXELS_PER_IMAGE:,} pixels") from None
    except UnidentifiedImageError:
        raise damaged_image(path, "it is not an image" if data else "the file is empty") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise damaged_image(path, str(error)) from None
    finally:
        effort.decoding_s += time.perf_counter() - start


class Picture:
    """An encoded image whose size is known from its header.

    EXIF orientation is ignored, unless `stated_size` (width, height) fits only the turned image, or
    `turn_upright` is called.
    """

    def __init__(self, data: bytes, path: str, stated_size: tuple[int, int] | None = None) -> None:
        self.data, self.path = data, path
        self.is_plain_jpeg = False
        self._turn: Image.Transpose | None = None
        try:
            self.height, self.width, colours, _ = simplejpeg.decode_jpeg_header(data)
            self.is_plain_jpeg = colours not in _FOUR_CHANNELS and not jpeg.is_lossless(data)
        except (ValueError, KeyError):  # Pillow gets every other file, and names the fault if there is one.
            with open_image(data, path) as image:
                self.width, self.height = image.size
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
        with open_image(self.data, self.path) as image:
            try:
                return image.getexif().get(ExifTags.Base.Orientation, 1)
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
        if self.data.startswith(jpeg.START):
            self._check_nothing_is_lost()
        as_stored = step == 1 and not grey and self._turn is None
        if as_stored and (pixels := decode_png(self.data, self.path, Kind.RGB)) is not None:
            return pixels
        with open_image(self.data, self.path) as image:
            upright = image if self._turn is None else image.transpose(self._turn)
            return _to_array(upright.reduce(step) if step > 1 else upright, grey)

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

    def _check_nothing_is_lost(self) -> None:
        """Pillow would fill in lost pixels. libjpeg gives only its first warning, so remove the harmless causes."""
        bare, stored = jpeg.without_metadata(self.data), "YCbCr"
        try:
            with suppress(KeyError):  # simplejpeg has no name for 4:4:1 sampling.
                stored = simplejpeg.decode_jpeg_header(bare)[2]
            is_kept_in_colour = stored == "RGB"  # A lossless file's colours cannot be converted.
            simplejpeg.decode_jpeg(bare, "CMYK" if stored in _FOUR_CHANNELS else "RGB" if is_kept_in_colour else "GRAY")
        except ValueError as error:
            if _means_lost_pixels(str(error).lower(), bare):
                raise damaged_image(self.path, str(error)) from None


def _means_lost_pixels(complaint: str, data: bytes) -> bool:
    """Coded data that is left over after the last block was misread, unless it is only padding."""
    if left_over := _LEFT_OVER.search(complaint):
        count = int(left_over[1])
        return count > _MOST_STRAY_BYTES and bytes(count) + bytes.fromhex(f"ff{left_over[2]}") not in data
    return any(words in complaint for words in _LOST_PIXELS)


def _may_be_turned(data: bytes) -> bool:
    if data.startswith(jpeg.START):
        return jpeg.may_be_turned(data)
    return data[:4] in _EXIF_CHUNKS and _EXIF_CHUNKS[data[:4]] in data


def _to_array(image: Image.Image, grey: bool) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


def _check_size(width: int, height: int, path: str) -> None:
    if width * height > limits.PIXELS_PER_IMAGE:
        reason = f"{width} x {height} is past the limit of {limits.PIXELS_PER_IMAGE:,} pixels; scale it down"
        raise UnreadableFile(path, "over_limit", reason)
