"""What the public functions' arguments have in common."""

from collections.abc import Iterable
from pathlib import Path

from indexer.index import Index


def as_index(index: Index | str | Path) -> Index:
    return index if isinstance(index, Index) else Index(index)


def as_list(names: str | Iterable[str]) -> list[str]:
    """Return one name or several as a list, without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
