"""A video's frame as a pack stores it: a JPEG whose comment has the video's length, so the video can be deleted."""

import re

import numpy as np
import simplejpeg

from indexer.media import jpeg

DEFAULT_QUALITY = 90

_COMMENT = re.compile(rb"\xff\xfe..one of (\d+) frames", re.DOTALL)


def jpeg_of(pixels: np.ndarray, quality: int, video_length: int) -> bytes:
    """Encode uint8 (H, W, 3) in RGB. Colour is kept at half resolution, as nearly every video keeps it."""
    data, text = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420"), b"one of %d frames" % video_length
    _, _, at = next(jpeg.header_segments(data))  # JFIF's segment has to stay the first.
    return b"".join([data[:at], b"\xff\xfe", (len(text) + 2).to_bytes(2), text, data[at:]])


def video_length_in(data: bytes) -> int:
    """Return the `video_length` that `jpeg_of` was given."""
    return next(int(found[1]) for _, at, _ in jpeg.header_segments(data) if (found := _COMMENT.match(data, at)))
