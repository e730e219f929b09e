"""A video's frame as a pack stores it: a JPEG whose comment has the video's length, so the video can be deleted."""

import re

import simplejpeg

from indexer.media import jpeg
from indexer.media.video import VideoPicture

DEFAULT_QUALITY = 90

_COMMENT = re.compile(rb"\xff\xfe..one of (\d+) frames", re.DOTALL)


def jpeg_of(frame: VideoPicture, quality: int) -> bytes:
    """Encode a frame. Colour is kept at half resolution, as nearly every video keeps it."""
    data = simplejpeg.encode_jpeg(frame.decode(), quality, colorsubsampling="420")
    text = b"one of %d frames" % frame.video.count()
    _, _, at = next(jpeg.header_segments(data))  # JFIF's segment has to stay the first.
    return b"".join([data[:at], b"\xff\xfe", (len(text) + 2).to_bytes(2), text, data[at:]])


def video_length_in(data: bytes) -> int:
    """Return the number of frames in the video that `jpeg_of` made this from."""
    return next(int(found[1]) for _, at, _ in jpeg.header_segments(data) if (found := _COMMENT.match(data, at)))
