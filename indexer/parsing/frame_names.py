"""What the names of a folder's files say about which frame each one is."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

from indexer.files import natural_order
from indexer.media.pictures import IMAGE_SUFFIXES

_MOST_DIGITS = 18  # What int64 holds.
_DIGITS = re.compile(r"\d+")
_SECONDS = re.compile(r"\D*(\d+\.\d+)\D*")


class FrameNames:
    """The files that make up a video, without strays such as `cover.jpg`.

    Attributes:
        numbered: The names by number, if they differ in one whole number only, as `frame_007.jpg` does.
        ordered: Otherwise the names in order, as for timestamps.
        is_mixed: The ordered names follow several patterns, so they may not all be frames of one video.
        pattern: Turns a number into a name, as in `frame_%03d.jpg`. It is None for names that are bare numbers.
    """

    def __init__(self, names: Iterable[str], suffixes: Collection[str] = IMAGE_SUFFIXES) -> None:
        self.numbered: dict[int, str] = {}
        self.ordered: list[str] = []
        self.is_mixed = False
        self.pattern: str | None = None
        others: dict[str, str] = {}
        for name in names:
            stem, _, suffix = name.rpartition("/")[2].rpartition(".")
            if suffix.lower() not in suffixes:
                continue
            if stem.isdecimal() and len(stem) <= _MOST_DIGITS:
                self.numbered.setdefault(int(stem), name)
            else:
                others.setdefault(stem, name)
        if others and len(self.numbered) <= 1:
            self._choose_among(others)

    def _choose_among(self, others: dict[str, str]) -> None:
        """Take the largest family of names that differ only in digits, if all other names are lone strays."""
        families = defaultdict(list)
        for stem in others:
            families[_DIGITS.sub("0", stem)].append(stem)
        stems = max(families.values(), key=len)
        strays = len(others) - len(stems) + len(self.numbered)
        if self.numbered and len(stems) <= 2:
            return
        bare, self.numbered = self.numbered, {}
        if len(others) - len(stems) >= len(families) or strays >= len(stems):
            self.ordered, self.is_mixed = natural_order([*bare.values(), *others.values()]), True
        elif _SECONDS.fullmatch(stems[0]):
            self.ordered = [others[stem] for stem in sorted(stems, key=lambda s: Decimal(_SECONDS.sub(r"\1", s)))]
        elif (place := _counting_place(stems)) is None:
            self.ordered = [others[stem] for stem in natural_order(stems)]
        else:
            for stem in stems:
                self.numbered.setdefault(int(_DIGITS.findall(stem)[place]), others[stem])
            first = self.numbered[min(self.numbered)].rpartition("/")[2].replace("%", "%%")
            digits = list(_DIGITS.finditer(first))[place]
            self.pattern = f"{first[: digits.start()]}%0{len(digits[0])}d{first[digits.end() :]}"


def by_number(names: Iterable[str], suffixes: Collection[str] = IMAGE_SUFFIXES) -> dict[int, str]:
    """Return the files by the number that tells them apart. Where a number has several, the first in order wins."""
    return FrameNames(names, suffixes).numbered


def stem_of(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _counting_place(stems: list[str]) -> int | None:
    """Return which of the numbers in these names counts the frames, or None if no single one does."""
    columns = list(zip(*map(_DIGITS.findall, stems), strict=True))
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1] or range(len(columns))[-1:]
    return varying[0] if len(varying) == 1 and max(map(len, columns[varying[0]])) <= _MOST_DIGITS else None
