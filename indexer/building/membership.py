"""Which split and lists each sequence belongs to, and whether the build was asked for it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.parsing.lists import match_names
from indexer.parsing.split_names import strictest
from indexer.parsing.text import read_names


@dataclass(frozen=True)
class Membership:
    """Decides each sequence's split and lists, and whether the build wants it.

    `user_lists` holds each list's sequences. An empty `wanted` means everything.
    """

    user_lists: Mapping[str, frozenset[str]]
    wanted: frozenset[str]
    published_split: Callable[[str], str | None]

    def of(self, sequence: str, split: str | None, lists: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
        """Return a sequence's split and lists, with the user's added.

        A user's train, val or test list sets the split.
        """
        if self.user_lists:
            split, lists = self.listed_split(sequence, split), (*lists, *self._lists_of(sequence))
        return split or self.published_split(sequence), tuple(dict.fromkeys(lists))

    def listed_split(self, sequence: str, split: str | None) -> str | None:
        return "test" if split == "test" else strictest(self._lists_of(sequence)) or split

    def wants(self, split: str | None, lists: tuple[str, ...]) -> bool:
        return not self.wanted or not self.wanted.isdisjoint((split, *lists))

    def _lists_of(self, sequence: str) -> list[str]:
        return [name for name, members in self.user_lists.items() if sequence in members]


@dataclass(frozen=True)
class UserList:
    """A file of sequences, with its entries as they are written."""

    path: Path
    entries: frozenset[str]

    def among(self, sequences: Iterable[str]) -> tuple[frozenset[str], list[str]]:
        """Return the sequences that it names, and its entries that name none."""
        matched, absent = match_names(sorted(self.entries), sequences, str(self.path))
        return frozenset(matched), absent


def read_user_list(
    path: Path, numbered: Callable[[], list[str]] | None = None, files: Files | None = None
) -> frozenset[str]:
    """Read a file of sequence names, or of 0-based positions in `numbered()` where the format has such an order."""
    try:
        entries = read_names((files or Files(path.parent)).whole_file_system(), str(path.resolve()).lstrip("/"))
    except UnreadableFile as error:
        raise FramedexError(f"{path}: {error.reason}") from None
    if numbered is None or not all(entry.isdecimal() and len(entry) < 10 for entry in entries):
        return frozenset(entries)
    names, last = numbered(), max(map(int, entries), default=-1)
    if last >= len(names):
        raise FramedexError(
            f"{path}: position {last} is past the end of list.txt, which has {len(names)} names. "
            "Positions count from 0, and need the complete list.txt."
        )
    return frozenset(names[int(entry)] for entry in entries)
