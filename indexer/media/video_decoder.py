"""Decoding a video's frames by their number, from the nearest key frame or from where the last one was."""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from indexer.errors import UnreadableFile
from indexer.media.video_file import VideoFile, damaged_video, naming_faults, open_video, packets_of, pyav
from indexer.media.video_packets import MOST_REORDERED, Key, list_packets, tagged

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream


class Start(NamedTuple):
    """A key frame and its frame number. Without a `key`, it is the start of the file."""

    number: int
    key: Key | None


class Video:
    """What is known about a video file. Its decoders share that in any thread, and add to it.

    Attributes:
        numbers: As in `Packets`. Without them frames are counted, and a key frame is of use once it was passed.
        starts: Where decoding can start, in order. The list is replaced, and never changed.
        damaged: For a start's number, the frame from which all are damaged until the next start.
    """

    def __init__(self, file: VideoFile) -> None:
        self.file, self.packets = file, list_packets(file)
        self.numbers, self._count, self.damaged = self.packets.numbers, self.packets.count, dict[int, int]()
        self.keys = {key.place: key for key in self.packets.keys}
        known = [] if self.numbers is None else [Start(int(self.numbers[at]), key) for at, key in self.keys.items()]
        self.starts = [Start(0, None), *(start for start in known if start.number > 0)]

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the upright picture."""
        width, height = self.packets.stored_size
        return (height, width) if self.packets.turns % 2 else (width, height)

    def count(self) -> int:
        """Return the number of frames. It takes a whole decode for the few files whose packets do not tell."""
        if self._count is None:
            with closing(Decoder(self)) as decoder:
                self._count = decoder.count()
        return self._count

    def start_for(self, number: int) -> Start:
        starts = self.starts
        return starts[bisect_right(starts, number, key=lambda start: start.number) - 1]

    def learn(self, number: int, place: int) -> None:
        """Note that the packet at `place`, if it is a key frame, gave this frame. Each is noted only once."""
        if (key := self.keys.pop(place, None)) and number > self.starts[-1].number:
            self.starts = [*self.starts, Start(number, key)]

    def require(self, number: int) -> None:
        """Raise if the video is known to lack this frame."""
        if self._count is not None and number >= self._count:
            raise self.past_the_end(number)

    def past_the_end(self, number: int) -> UnreadableFile:
        return damaged_video(self.file.path, f"it ends before frame {number:,}, so it is cut off or has changed")


class _BadStart(Exception):
    """Decoding from a key frame did not give that frame, as where a picture is refreshed only strip by strip."""


class Decoder:
    """One open decoder of a video, for one thread at a time. After an error it can only be closed.

    `position` is the number of the last frame that it gave, or -1.
    """

    def __init__(self, video: Video) -> None:
        self.video, self.position, self._wanted, self._next_place = video, -1, 0, 0
        self._stream: VideoStream | None = None
        self._frames: Generator[tuple[int, VideoFrame], None, None] | None = None
        self._last: VideoFrame | None = None

    def is_on_the_way_to(self, number: int) -> bool:
        """Return whether going on reaches a frame at least as soon as seeking would."""
        key = self.video.start_for(number).key
        return self._last is not None and self.position <= number and (key is None or key.place <= self._next_place)

    def frame(self, number: int) -> "VideoFrame":
        """Return a frame as it is stored. One that is damaged, or follows from a damaged one, is an error."""
        video, self._wanted = self.video, number
        video.require(number)
        while True:  # Each round that fails has taken a start off the list.
            start = video.start_for(number)
            if number >= video.damaged.get(start.number, number + 1):
                raise self._damaged(number)
            try:
                return self._decode_to(number, start)
            except pyav().FFmpegError:
                video.damaged[start.number] = number
                raise self._damaged(number) from None
            except _BadStart as bad:
                video.starts, self._last = [each for each in video.starts if each != bad.args[0]], None

    def count(self) -> int:
        with naming_faults(self.video.file.path):
            return sum(1 for _ in self._numbered(Start(0, None)))

    def close(self) -> None:
        """Free the decoder's pictures now. They are too large to wait for the garbage collector."""
        if self._stream is not None:
            self._stream.container.close()
        self._stream = self._frames = self._last = None

    def _decode_to(self, number: int, start: Start) -> "VideoFrame":
        if self._frames is None or not self.is_on_the_way_to(number):
            self._frames, self.position = self._numbered(start), -1
        while self.position < number:
            if (found := next(self._frames, None)) is None:
                raise self.video.past_the_end(number)
            self.position, self._last = found
            if self._last.is_corrupt and self._last.pict_type != pyav().video.frame.PictureType.B:
                own = self.video.start_for(self.position).number
                self.video.damaged[own] = min(self.position, self.video.damaged.get(own, self.position))
                if own == self.video.start_for(number).number:
                    raise self._damaged(number)
        if self._last is None or self.position > number or self._last.is_corrupt:
            raise self._damaged(number)
        return self._last

    def _damaged(self, number: int) -> UnreadableFile:
        return damaged_video(self.video.file.path, f"frame {number:,} is damaged, or needs one that is")

    def _numbered(self, start: Start) -> Generator[tuple[int, "VideoFrame"], None, None]:
        """Yield the frames from a start on, with their numbers. Some before the wanted one may be left out."""
        video, frames, number = self.video, self._decoded(start.key), start.number - 1
        if start.key:  # Frames that are shown before a key frame may be stored after it, and cannot be had from it.
            first = next((each for each in islice(frames, MOST_REORDERED) if each.pts == start.key.place), None)
            if first is None or first.is_corrupt:
                raise _BadStart(start)
            frames = chain([first], frames)
        for frame in frames:
            before, place = number, frame.pts or 0
            number = before + 1 if video.numbers is None else int(video.numbers[place])
            if number <= before:
                reason = "its times contradict the order of its frames; encode it again, then run `framedex build`"
                raise UnreadableFile(video.file.path, "damaged_file", reason)
            if video.numbers is None and frame.key_frame:
                video.learn(number, place)
            yield number, frame

    def _decoded(self, key: Key | None) -> Iterator["VideoFrame"]:
        stream, packets = self._packets_from(key)
        codec, numbers = stream.codec_context, self.video.numbers
        for place, packet in enumerate(packets, key.place if key else 0):
            self._next_place = place + 1
            if numbers is not None and codec.name == "h264":  # In HEVC, a higher layer may need such a frame.
                codec.skip_frame = "NONREF" if numbers[place] < self._wanted else "DEFAULT"
            try:
                frames = codec.decode(tagged(packet, place))
            except pyav().InvalidDataError:
                if place >= self.video.packets.keys[0].place:  # Before the first key frame, nothing has to decode.
                    raise
            else:
                yield from frames
        yield from codec.decode(None)

    def _packets_from(self, key: Key | None) -> tuple["VideoStream", Iterator["Packet"]]:
        """Seeking often lands beside a key frame, so the packet is known by its place in the file."""
        if key is not None:
            stream = self._stream = self._stream or open_video(self.video.file)
            keys = self.video.packets.keys
            for aim in (key, keys[max(bisect_right(keys, key.place, key=lambda each: each.place) - 2, 0)]):
                with suppress(pyav().FFmpegError):  # Reading from the start will tell whether it is a fault.
                    if packets := self._seek(stream, aim, key):
                        return stream, packets
        if self._stream is not None:
            self._stream.container.close()
        stream = self._stream = open_video(self.video.file)
        return stream, islice(packets_of(stream), key.place if key else 0, None)

    def _seek(self, stream: "VideoStream", aim: Key, key: Key) -> Iterator["Packet"] | None:
        time = aim.pts if aim.dts is None else aim.dts
        stream.container.seek(  # type: ignore[attr-defined]
            aim.offset if time is None else time, stream=stream, unsupported_byte_offset=time is None
        )
        for packet in (packets := packets_of(stream)):
            is_key = (packet.pos, packet.size) == (key.offset, key.size)
            if is_key and (self.video.numbers is None or packet.pts == key.pts):  # An edit list may show it twice.
                return chain([packet], packets)
            if packet.pos is not None and packet.pos > key.offset:
                break
        return None
