"""Finding a sequence's frames from one listing of their folder."""

from collections.abc import Collection, Iterable

import numpy as np
import simplejpeg

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order
from indexer.media.pictures import IMAGE_SUFFIXES, Picture
from indexer.numbering import Numbering
from indexer.parsing.frame_names import FrameNames, by_number, stem_of
from indexer.records import Frames

_HEADERS_TRIED = 3


def image_names(files: Files, folder: str) -> list[str]:
    """Return the images in a folder, with numbers in numeric order."""
    return natural_order(files.names(folder, tuple(f".{suffix}" for suffix in IMAGE_SUFFIXES)))


class NumberedImages:
    """The images of a folder, by the frame numbers in their names. `pattern` names those that are missing."""

    def __init__(self, files: Files, folder: str, pattern: str) -> None:
        self._files, self._folder = files, folder
        self._found = FrameNames(files.listing(folder))
        self._names, self._pattern = self._found.numbered, self._found.pattern or pattern
        self._shift = 0  # A frame's number, less the one in its name.

    def __len__(self) -> int:
        return len(self._names or self._found.ordered)

    @property
    def numbers(self) -> list[int]:
        return sorted(self._names)

    def note_numbering(self, first: int, count: int | None) -> None:
        """Tell the build what these images count from, so that it can leave out a sequence where that is in doubt."""
        if (numbers := self.numbers) and numbers[0] <= limits.FRAMES_PER_SEQUENCE:
            self._files.numbering = Numbering.of(self._folder, numbers, count, first)

    def align_to_lines(self, first: int, count: int | None = None) -> None:
        """`align` the images with labels that go by position, and not by an image's name."""
        self.note_numbering(first, count)
        self.align(first, count)

    def align(self, first: int, count: int | None = None) -> None:
        """Number the images as the labels do, which start at `first`. `count` is the video's length, if they tell it.

        Images that plainly count from 0 or from 1 are moved to `first`, and exactly `count` of them are taken in order.
        In all other cases the names decide, so that a missing image never moves the later ones.
        """
        found, numbers = self._found, sorted(self._found.numbered)
        if not numbers or numbers[0] > limits.FRAMES_PER_SEQUENCE:  # Such numbers are timestamps.
            ordered = found.ordered or [found.numbered[number] for number in numbers]
            is_certain = len(ordered) == count or (count is None and not found.is_mixed)
            self._names = dict(enumerate(ordered, first)) if is_certain else {}
        elif len(numbers) == count and count > 1 and np.diff(numbers).min() > 1:  # Every fifth frame, say.
            self._names = {frame: found.numbered[number] for frame, number in enumerate(numbers, first)}
            self._warn("the images' numbers have gaps, and each label was given to the next image")
        elif numbers[0] < first and count is not None and numbers[-1] == first + count - 1:
            self._warn(f"{self._names[numbers[0]]} is left out, as the labels match the images after it")
        elif numbers[0] < first or len(numbers) == count == numbers[-1] - numbers[0] + 1:
            self._move(first - numbers[0])
            if self._shift and numbers[0] > 1:
                self._warn(f"the first label was given to {self._names[first]}, as each image then has one")
        elif numbers[0] > 0 and numbers[-1] == count:
            self._move(first - 1)

    def companions(self, names: Iterable[str], suffixes: Collection[str]) -> dict[int, str]:
        """Return files such as masks by frame number. They go by the images' names if they share them."""
        names = [name for name in names if name.rpartition(".")[2].lower() in suffixes]
        numbered = {number + self._shift: name for number, name in by_number(names, suffixes).items()}
        frames = {stem_of(name): number for number, name in self._names.items()}
        alike = {frames[stem]: name for name in reversed(names) if (stem := stem_of(name)) in frames}
        return numbered if alike.keys() <= numbered.keys() else alike

    def count_from(self, first: int) -> int:
        """Return how many frames the numbering implies when it starts at `first` and has no gaps."""
        return max(self._names, default=first - 1) - first + 1

    def frames(self, numbers: range | list[int], size: tuple[int, int] | None = None) -> Frames:
        """Return the frames with these numbers, on disk or not. Without `size`, one header gives it for all."""
        if len(numbers) > limits.FRAMES_PER_SEQUENCE:
            reason = f"frame number {numbers[-1]:,} is past the limit of {limits.FRAMES_PER_SEQUENCE:,} frames"
            raise UnreadableFile(self._folder, "over_limit", f"{reason}; remove stray files or split the video")
        if not self._names and (unplaced := self._found.ordered or list(self._found.numbered.values())):
            cause = f"the names of its {len(unplaced):,} images, such as {unplaced[0]}, do not show which frame each is"
            remedy = f"restore any that are missing, or name them like {self._pattern % 1}"
            self._files.report("ambiguous_layout", f"{cause}; {remedy}", self._folder)
        prefix = join(self._folder, "/")[:-1]
        names = [self._names.get(number) for number in numbers]
        frames = Frames(
            [prefix + (name or self._pattern % (n - self._shift)) for name, n in zip(names, numbers, strict=True)],
            exists=[name is not None for name in names],
            numbers=np.asarray(numbers),
        )
        frames.size = size or first_size(self._files, frames)
        return frames

    def _move(self, shift: int) -> None:
        self._shift, self._names = shift, {number + shift: name for number, name in self._found.numbered.items()}

    def _warn(self, message: str) -> None:
        self._files.report("numbering_gaps", f"{message}; check that", self._folder, severity="warning")


def check_stated_length(frames: int, known: int, path: str) -> None:
    """Refuse a length that `Sequence` would refuse for its `known` boxes and images, before any frame is named."""
    if frames > (most := limits.most_frames(known)):
        reason = f"it runs to frame {frames:,}, past the {most:,} that {known:,} boxes and images allow"
        raise UnreadableFile(path, "over_limit", f"{reason}; correct the number, or restore the images")


def listed_frames(files: Files, paths: list[str]) -> Frames:
    """Return the `Frames` with these paths, noting which exist. A path that leaves the root is reported, never read."""
    return Frames(paths, [is_listed(files, path) for path in paths])


def is_listed(files: Files, path: str) -> bool:
    """Return whether the listing of its folder has this file."""
    folder, _, name = path.rpartition("/")
    try:
        files.absolute(path)
        return files.listing(folder).get(name) is False
    except UnreadableFile as error:
        files.report_unreadable(error)
        return False


def first_size(files: Files, frames: Frames) -> tuple[int, int] | None:
    """Return the width and height of the first frame that can be read, or None."""
    exists = np.asarray(frames.exists, bool)
    on_disk = np.flatnonzero(exists if exists.shape == (len(frames),) else np.broadcast_to(exists, len(frames)))
    for position in on_disk[:_HEADERS_TRIED].tolist():
        if size := image_size(files, frames.paths[position]):
            return size
    return None


def image_size(files: Files, path: str) -> tuple[int, int] | None:
    """Return an image's width and height. One that cannot be read is reported, and gives None."""
    try:
        return _size_in_header(files.read(path, limits.BYTES_PER_IMAGE), path)
    except UnreadableFile as error:
        files.report(error.kind, error.reason, path)
        return None


def _size_in_header(data: bytes, path: str) -> tuple[int, int]:
    try:  # A `Picture` also learns how to decode a JPEG, which takes twice as long.
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        if width * height <= limits.PIXELS_PER_IMAGE:
            return width, height
    except (ValueError, KeyError):
        pass  # It is another kind of picture, or `Picture` will name the fault.
    picture = Picture(data, path)
    return picture.width, picture.height
