"""Which packet of a video file gives which frame, learnt without decoding.

Frame n is the n-th picture that a decode from the start gives. Packets are stored in the order of decoding, and
their times say in which order they are shown.
"""

from array import array
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.media.video_file import damaged_video, naming_faults, open_video, packets_of

if TYPE_CHECKING:
    from av import VideoStream

_NO_TIME = -(2**63)
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders "unknown" and "progressive".
_PLACEHOLDER_BYTES = 8  # An MPEG-4 packet this short only says that the last picture stays.
_SHORTFALL_S = 0.5  # A file may end this much before its stated end.


class Key(NamedTuple):
    """A packet where decoding can start: its place among the packets, and its offset, size and time in the file."""

    packet: int
    offset: int
    size: int
    time: int | None


@dataclass(frozen=True)
class Packets:
    """A video's packets.

    Attributes:
        keys: The key frames, in order.
        count: How many frames there are, or None if only decoding can tell.
        numbers: Each packet's frame number, or -1 if it is hidden. None if the times do not give the order.
    """

    keys: list[Key]
    count: int | None
    numbers: np.ndarray | None


def list_packets(path: str, size: int) -> Packets:
    """Read through a file of `size` bytes. One that is cut off raises `UnreadableFile`."""
    stream, keys = open_video(path, size), list[Key]()
    times, hidden, smallest, last = array("q"), array("b"), size, None
    with naming_faults(path):
        for place, last in enumerate(packets_of(stream)):
            if place >= limits.FRAMES_PER_SEQUENCE:
                reason = f"it is past the limit of {limits.FRAMES_PER_SEQUENCE:,} frames; split the video"
                raise UnreadableFile(path, "over_limit", reason)
            if last.is_keyframe and last.pos is not None:
                keys.append(Key(place, last.pos, last.size, last.pts if last.dts is None else last.dts))
            times.append(_NO_TIME if last.pts is None else last.pts)
            hidden.append(last.is_discard)
            smallest = min(smallest, last.size)
    shown_at, is_shown = np.array(times), ~np.array(hidden, bool)
    if last is None or last.is_corrupt or _ends_early(stream, size, shown_at, last.duration or 0):
        raise damaged_video(path, f"it is cut off after {len(times):,} frames")
    if not keys or keys[0].packet or _has_other_packets(stream, smallest):
        return Packets(keys, None, None)
    if not _gives_order(stream, shown_at):
        return Packets(keys, int(is_shown.sum()) if _starts_cleanly(stream) else None, None)
    # Times are compared only from one key frame to the next, since they start again where files were joined.
    groups = np.searchsorted([key.packet for key in keys], np.arange(len(times)), side="right")
    if (is_shown & (groups == 1) & (shown_at < shown_at[0])).any():  # These may need a picture that was cut away.
        return Packets(keys, None, None)
    order = np.lexsort((shown_at, groups))
    numbers = np.full(len(times), -1, np.int32)
    numbers[order[is_shown[order]]] = np.arange(is_shown.sum())
    return Packets(keys, int(is_shown.sum()), numbers)


def _ends_early(stream: "VideoStream", size: int, times: np.ndarray, last_duration: int) -> bool:
    """Return whether the file's header promises more than it holds. Some kinds of file promise nothing."""
    kind = stream.container.format.name
    if kind.startswith("mov"):
        return any(entry.pos + entry.size > size for entry in stream.index_entries[-1:])
    if kind == "avi":  # Its times count frames, even those that the recorder dropped.
        return not len(stream.index_entries) or max(len(times), times.max() + 1) < stream.frames
    return False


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
    is_made_up = stream.container.format.name == "avi" or (np.diff(times) > 0).all()
    return not (stream.codec_context.has_b_frames and is_made_up)


def _starts_cleanly(stream: "VideoStream") -> bool:
    return True
