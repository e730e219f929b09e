"""Which split and lists each sequence belongs to, and whether the build was asked for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.parsing.text import read_names

# A sequence that two lists name takes the first of these, so that test data is never trained on.
STANDARD_SPLITS = ("test", "val", "train")


@dataclass(frozen=True)
class Membership:
    """`user_lists` holds each list's sequences. An empty `wanted` means everything."""

    user_lists: Mapping[str, frozenset[str]]
    wanted: frozenset[str]

    def of(self, sequence: str, split: str | None, lists: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
        """The split and lists once the user's are added. A user's train, val or test list sets the split."""
        added = [name for name, members in self.user_lists.items() if sequence in members]
        listed = next((name for name in STANDARD_SPLITS if name in added), None)
        return "test" if split == "test" else listed or split, tuple(dict.fromkeys((*lists, *added)))

    def wants(self, split: str | None, lists: tuple[str, ...]) -> bool:
        return not self.wanted or not self.wanted.isdisjoint((split, *lists))


def read_user_list(
    path: Path, numbered: Callable[[], list[str]] | None = None, files: Files | None = None
) -> frozenset[str]:
    """A file of sequence names, or of 0-based positions in `numbered()` where the format has such an order."""
    try:
        entries = read_names((files or Files(path.parent)).beyond(), str(path.resolve()).lstrip("/"))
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
