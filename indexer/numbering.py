"""Whether a copy's images count from 0 or from 1, which decides the image that each line of labels is about.

Images 1 and 2 with three lines may lack image 0 or image 3. They count as the format does, unless the dataset's other
sequences show that this copy was numbered anew.
"""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

from indexer.errors import UnreadableFile


class Evidence(Enum):
    """What one sequence shows of the number that its images count from."""

    USUAL = auto()  # They count from the format's own first number.
    OTHER = auto()  # They count from 0 where 1 is usual, or the reverse.
    CUT_SHORT = auto()  # The last images are missing, and so is image 0 if there was one.
    NO_LENGTH = auto()  # There is no image 0, and the labels do not say where the images end.


@dataclass(frozen=True)
class Numbering:
    """The evidence in one folder of images. `lines` is the number of frames that the labels give, if they do."""

    folder: str
    evidence: Evidence
    lines: int | None

    @classmethod
    def of(cls, folder: str, numbers: list[int], lines: int | None, usual: int) -> "Numbering | None":
        """Weigh the images' sorted `numbers`, in a format that counts from `usual`. Return None if they say nothing."""
        if not numbers:
            return None
        from_zero, from_one = numbers[0] == 0, numbers[-1] == lines
        if from_zero != from_one:
            return cls(folder, Evidence.USUAL if int(from_one) == usual else Evidence.OTHER, lines)
        if from_zero or len(numbers) == lines:  # Each line has an image, whatever they count from.
            return None
        if lines is None or numbers[-1] > lines:
            return cls(folder, Evidence.NO_LENGTH, None)
        return cls(folder, Evidence.CUT_SHORT, lines)

    def refusal(self) -> UnreadableFile:
        """Return the error that leaves the sequence out."""
        if self.lines is None:
            cause = "it has no image 0, and most sequences here do not count from the format's usual number"
            remedy = "restore any missing images, or number those of all sequences alike"
        else:
            cause = f"it has neither image 0 nor image {self.lines}, and its frames may count from 0 or from 1"
            remedy = "restore the missing images, or delete their labels"
        result = "its boxes could land one frame off, so the sequence is left out"
        return UnreadableFile(self.folder, "ambiguous_layout", f"{cause}; {result}; {remedy}")


def doubtful(found: Counter[Evidence]) -> set[Evidence]:
    """Return the kinds of sequence that cannot be trusted to count as usual, in a dataset with this many of each."""
    kinds = {Evidence.CUT_SHORT} if found[Evidence.OTHER] else set()
    if found[Evidence.OTHER] > found[Evidence.USUAL] + found[Evidence.NO_LENGTH]:
        kinds.add(Evidence.NO_LENGTH)
    return kinds
