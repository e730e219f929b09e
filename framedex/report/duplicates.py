"""What `framedex duplicates` has found among the page's datasets."""

from dataclasses import dataclass

import polars as pl

from framedex.pairs import ShownPair, shown_pairs
from indexer import Index
from indexer.matching.duplicates import described
from indexer.matching.record import has_duplicates, read_pairs

_PAIRS_SHOWN = 24


@dataclass(frozen=True)
class Duplicates:
    """Counts of the `pairs`, of the `leaks` among them, and of those with a dataset that is `elsewhere`."""

    pairs: int
    leaks: int
    elsewhere: int
    shown: list[ShownPair]


def duplicates_of(index: Index, datasets: list[str]) -> Duplicates | None:
    """Return None if the index has not been searched."""
    if not has_duplicates(index.generation):
        return None
    stored, (one, other) = read_pairs(index), (pl.col(key).is_in(datasets) for key in ("dataset", "other_dataset"))
    pairs = described(index, stored.filter(one & other))
    shown = list(shown_pairs(index, pairs.head(_PAIRS_SHOWN)))
    return Duplicates(len(pairs), int(pairs["leak"].sum()), len(stored.filter(one ^ other)), shown)
