"""Which image each line of a box file belongs to. Where that cannot be told, the video is refused."""

import math

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.numbering import Numbering
from indexer.parsing.frame_names import FrameNames
from indexer.records import Frames


def check_clip_length(files: Files, lines: int, frames: int, box_file: str) -> None:
    """Report a box file that has another length than its clip. A lone box is the first frame's, as for a test video."""
    if lines != frames:
        result = "the later frames have none" if lines < frames else "the later boxes are left out"
        message = f"it has {lines} boxes for {frames} frames, so {result}; check that they were made at the clip's rate"
        files.report("count_mismatch", message, box_file, severity="warning" if lines == 1 else "error")


class Images:
    """A folder's images. They are numbered if their names differ in one number only, as in `frame_007.jpg`."""

    def __init__(self, files: Files, folder: str, names: list[str]) -> None:
        self._files, self._folder, self._names = files, folder, names
        self._found = FrameNames(names)
        self._numbered = self._found.numbered if len(self._found.numbered) == len(names) else {}
        if len(self._found.ordered) == len(names):
            self._names = self._found.ordered
        first, last = min(self._numbered, default=0), max(self._numbered, default=len(self._names) - 1)
        self._span = range(first, last + 1, math.gcd(*(number - first for number in self._numbered)) or 1)

    @property
    def implied_count(self) -> int:
        """How many frames there would be without gaps."""
        return len(self._span)

    def paired_with(self, lines: int, box_file: str) -> Frames:
        """Return the frames, of which the first `lines` have a box."""
        if self._files.packed and 1 < lines < len(self._names):
            only_packed = self._files.packed.listing(self._files.absolute(self._folder))
            if lines == len(on_disk := [name for name in self._names if name not in only_packed]):
                # Frames were deleted with their lines, so the pack's copies of them no longer belong to the video.
                return Images(self._files, self._folder, on_disk).paired_with(lines, box_file)
        alike = self._found.ordered or list(self._found.numbered.values())
        if 1 < lines == len(alike) < len(self._names):  # The others are strays, such as a preview.
            return Images(self._files, self._folder, alike).paired_with(lines, box_file)
        numbers = self._numbers(lines)
        if numbers is None:
            reason = f"it has {lines} boxes for {len(self._names)} images, whose names do not show which is whose"
            raise UnreadableFile(box_file, "count_mismatch", f"{reason}; give each image one line")
        if self._span.start <= 1 or lines == self._span[-1]:  # Others are excerpts, which the lines follow in order.
            self._files.numbering = Numbering.of(self._folder, sorted(self._numbered), lines if lines > 1 else None, 1)
        if len(numbers) > limits.FRAMES_PER_SEQUENCE:
            reason = f"it is past the limit of {limits.FRAMES_PER_SEQUENCE:,} frames; split the video"
            raise UnreadableFile(self._folder, "over_limit", reason)
        if len(numbers) > lines:
            message = f"it has {lines} boxes for {len(numbers)} frames, so the later frames have none; add their lines"
            self._files.report("count_mismatch", message, box_file, severity="warning")
        elif lines < len(self._span):
            message = "the images' numbers have gaps, and each line was given to the next image; check that"
            self._files.report("numbering_gaps", message, box_file, severity="warning")
        names = self._numbered or dict(enumerate(self._names))
        paths = [join(self._folder, names.get(number) or self._missing_name(number)) for number in numbers]
        return Frames(paths, [number in names for number in numbers], list(numbers))

    def _numbers(self, lines: int) -> range | list[int] | None:
        span, is_whole = self._span, len(self._span) == len(self._names)
        if lines in (len(self._names), 1):  # A lone box is the first frame's, as for a test video.
            return sorted(self._numbered) or span
        if not self._numbered:
            return None
        if lines == len(span):
            return span
        if span.start <= 1 and lines > span[-1] - span.start:  # The last images are missing.
            return range(span.start, span.start + lines)
        if span.start > 1 and lines == span[-1]:  # The first ones are.
            return range(1, lines + 1)
        return span if is_whole and span.start <= 1 and span.step == 1 else None

    def _missing_name(self, number: int) -> str:
        stem, _, suffix = self._names[0].rpartition(".")
        return (self._found.pattern or f"%0{len(stem)}d.{suffix}") % number
