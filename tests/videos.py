"""Small video files whose pictures show their own number."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

_BITS = 10
_OPTIONS = {
    "libx264": {"preset": "veryfast", "x264-params": "bframes=3:b-adapt=0:scenecut=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1:scenecut=0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
}


def numbered_picture(number, size=(80, 48)):
    """The top half has the number's bits as white and black stripes. The bottom half is red, then blue."""
    width, height = size
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[: height // 2] = 255 * (number >> (np.arange(width) * _BITS // width) & 1)[:, None]
    pixels[height // 2 :, : width // 2, 0] = pixels[height // 2 :, width // 2 :, 2] = 200
    return pixels


def shown_number(pixels):
    """Read the number back from a whole picture (H, W, 3) of any size."""
    height, width = pixels.shape[:2]
    stripes = np.asarray(pixels)[height // 4, (2 * np.arange(_BITS) + 1) * width // (2 * _BITS), 1]
    return sum(1 << bit for bit in range(_BITS) if stripes[bit] > 127)


def write_video(
    path,
    count=12,
    size=(80, 48),
    *,
    first=0,
    codec="libx264",
    key_every=10,
    times=None,
    rotation=0,
    grain=0,
    options=None,
    **muxing,
):
    """Write `count` pictures that show `first`, `first` + 1 and so on. The suffix chooses the kind of file.

    `size` is the even width and height as shown, after the `rotation`. `times` are in 25ths of a second.
    `grain` is the most noise that is taken from the red channel.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, rate=25, options=_OPTIONS.get(codec, {}) | (options or {}))
        stream.width, stream.height = size[::-1] if rotation % 180 else size
        stream.codec_context.gop_size, stream.codec_context.thread_count = key_every, 1
        if rotation:
            stream.set_display_rotation(rotation)
        for at, time in enumerate(range(count) if times is None else times):
            stored = np.ascontiguousarray(np.rot90(numbered_picture(first + at, size), -rotation // 90))
            stored[..., 0] -= np.random.default_rng(at).integers(
                0, np.minimum(stored[..., 0], grain), endpoint=True, dtype=np.uint8
            )
            frame = av.VideoFrame.from_ndarray(stored).reformat(format="yuv420p", threads=1)
            frame.pts, frame.time_base = int(time), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def copy_packets(source, path, *, skip=0, in_stored_order=False):
    """Copy a video without encoding it, less its first `skip` packets. `in_stored_order` makes up its times."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for place, packet in enumerate([each for each in old.demux(video=0) if each.size][skip:]):
            if in_stored_order:
                packet.pts, packet.dts, packet.duration, packet.time_base = place, place, 1, Fraction(1, 25)
            packet.stream = stream
            new.mux(packet)
    return path


def decoded_from_the_start(path):
    """The plain reference: every stored picture, in the order that PyAV gives them."""
    with av.open(str(path)) as container:
        container.streams.video[0].thread_count = 1
        return [frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)]
