"""Which packet of a video file gives which frame, learnt by decoding only the first.

Frame n is the n-th picture that a decode from the start gives. Packets are stored in the order of decoding, and
their times say in which order they are shown.
"""

from array import array
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.media.video_ends import is_cut_off
from indexer.media.video_file import VideoFile, damaged_video, naming_faults, open_video, packets_of, pyav

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

MOST_REORDERED = 32  # No frame is shown further than this from its place among the packets.

_NO_TIME = -(2**63)
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders "unknown" and "progressive".
_PLACEHOLDER_BYTES = 8  # An MPEG-4 packet this short only says that the last picture stays.


class Key(NamedTuple):
    """A packet where decoding can start: its `place` among the packets, and what it is found and known by."""

    place: int
    offset: int
    size: int
    pts: int | None
    dts: int | None


@dataclass(frozen=True)
class Packets:
    """What the packets of a video say.

    Attributes:
        keys: The key frames, in order.
        stored_size: The first picture's width and height, before any turn.
        turns: The quarter turns, counter-clockwise, that make a picture upright.
        count: How many frames there are, or None if only decoding can tell.
        numbers: Each packet's frame number, or -1 if it is hidden. None if the times do not give the order.
    """

    keys: list[Key]
    stored_size: tuple[int, int]
    turns: int
    count: int | None = None
    numbers: np.ndarray | None = None


def list_packets(file: VideoFile) -> Packets:
    """Read through a video. One that is cut off, or gives no picture, raises `UnreadableFile`."""
    stream, keys, first = open_video(file), list[Key](), list["VideoFrame"]()
    stamps, hidden, smallest, last = array("q"), array("b"), file.size, None
    with naming_faults(file.path), closing(stream.container):
        for place, last in enumerate(packets_of(stream)):
            if place >= limits.FRAMES_PER_SEQUENCE:
                reason = f"it is past the limit of {limits.FRAMES_PER_SEQUENCE:,} frames; split the video"
                raise UnreadableFile(file.path, "over_limit", reason)
            if last.is_keyframe:
                keys.append(Key(place, -1 if last.pos is None else last.pos, last.size, last.pts, last.dts))
            stamps.append(_NO_TIME if last.pts is None else last.pts)
            hidden.append(last.is_discard)
            smallest = min(smallest, last.size)
            if place == 0 and keys:  # Only a decoded picture tells its rotation. A copy is never hidden.
                first = stream.decode(pyav().Packet(bytes(last))) + stream.decode(None)
        times, is_shown = np.array(stamps), ~np.array(hidden, bool)
        if last is None or last.is_corrupt or is_cut_off(file, stream, int(times.max())):
            raise damaged_video(file.path, f"it is cut off after {len(times):,} frames")
        picture = first[0] if first else _first_picture(file)
        packets = Packets(keys, (picture.width, picture.height), round(picture.rotation / 90) % 4)
        if not first or _has_other_packets(stream, smallest):
            return packets
        if not _gives_order(stream, times):
            return replace(packets, count=int(is_shown.sum())) if _starts_whole(file) else packets
    # Times are compared only from one key frame to the next, since they start again where files were joined.
    groups = np.searchsorted([key.place for key in keys], np.arange(len(times)), side="right")
    if (is_shown & (groups == 1) & (times < times[0])).any():  # These may need a picture that was cut away.
        return packets
    order, numbers = np.lexsort((times, groups)), np.full(len(times), -1, np.int32)
    numbers[order[is_shown[order]]] = np.arange(is_shown.sum())
    return replace(packets, count=int(is_shown.sum()), numbers=numbers)


def tagged(packet: "Packet", place: int) -> "Packet":
    """Give a packet its place as its time. The decoder hands that on to the frame's `pts`."""
    packet.pts = packet.dts = place
    return packet


def _has_other_packets(stream: "VideoStream", smallest: int) -> bool:
    """Return whether a packet may be something other than one picture: half of one, a hidden one, or none."""
    codec = stream.codec_context
    return (
        codec.field_order not in _PROGRESSIVE
        or codec.name == "vp8"
        or (codec.name == "mpeg4" and smallest <= _PLACEHOLDER_BYTES)
    )


def _gives_order(stream: "VideoStream", times: np.ndarray) -> bool:
    """Return whether the times can be trusted. Those of an AVI, or of a bare stream put into an MP4, are made up."""
    if (times == _NO_TIME).any() or not np.diff(times).all():
        return False
    is_made_up = stream.container.format.name in ("avi", "asf") or (np.diff(times) > 0).all()
    return not (stream.codec_context.has_b_frames and is_made_up)


def _first_picture(file: VideoFile) -> "VideoFrame":
    """Return the first picture of a stream whose first packet does not give one."""
    stream = open_video(file)
    with closing(stream.container):
        from_key = dropwhile(lambda each: not each.is_keyframe, packets_of(stream))
        for packet in chain(from_key, [None]):
            for frame in stream.decode(packet):
                return frame
    raise damaged_video(file.path, "none of its frames can be decoded")


def _starts_whole(file: VideoFile) -> bool:
    """Return whether the second packet gives a frame. It does not if it needs a picture from before a cut."""
    stream = open_video(file)
    with closing(stream.container):
        packets = enumerate(islice(packets_of(stream), MOST_REORDERED))
        return any(frame.pts == 1 for place, packet in packets for frame in stream.decode(tagged(packet, place)))
