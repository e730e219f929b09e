"""Which split a name stands for: that of a folder, a list or a cell of a table."""

import re
from collections.abc import Collection, Iterable

# Where several apply, the first wins, so that held-out data is never trained on.
STANDARD_SPLITS = ("test", "val", "train")
HELD_OUT = ("test", "val")

_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLERS = {
    *("set", "subset", "split", "list", "data", "dev", "challenge", "extra", "all", "dataset", "part", "p"),
    *("videos", "clips", "sequences", "frames", "images"),
}
_RUN_TOGETHER = re.compile(rf"({'|'.join(_WORDS)})({'|'.join(sorted(_FILLERS - {'p'}))})?")  # As in `testset`.
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def strictest(splits: Iterable[str | None]) -> str | None:
    """Return test if it is among the splits, else val, else train, else None."""
    present = set(splits)
    return next((split for split in STANDARD_SPLITS if split in present), None)


def split_named(name: str) -> str | None:
    """Return the split that a word of the name stands for, as in `val2017` or `test-dev`."""
    return strictest(map(_WORDS.get, _words(name)))


def plain_split(name: str) -> str | None:
    """Return the split for a name that may well be something else: `test_1` is a split, and `test_tube` is not."""
    return split_named(name) if all(word in _WORDS or word in _FILLERS for word in _words(name)) else None


def root_split(name: str) -> str | None:
    """Return the split that the name of a dataset's root stands for.

    The name may start with any words: `MOT17_test` is a split, and `my_test_run` is not.
    """
    telling = [word for word in _words(name) if word not in _FILLERS]
    return split_named(name) if telling and telling[-1] in _WORDS else None


def in_split_order(names: Iterable[str]) -> list[str]:
    """Return the names that stand for a split: those of train first, then val, then test."""
    splits = {name: split_named(name) for name in names}
    return [name for split in reversed(STANDARD_SPLITS) for name in splits if splits[name] == split]


def are_splits(siblings: Collection[str]) -> bool:
    """Return whether folders that lie side by side are splits, and not classes or some other grouping."""
    return any(map(plain_split, siblings)) or 2 * sum(map(bool, map(split_named, siblings))) > len(siblings)


def _words(name: str) -> list[str]:
    words: list[str] = []
    for run in re.findall(r"[^\W\d_]+", name):
        known = _RUN_TOGETHER.fullmatch(run.lower())
        words += filter(None, known.groups()) if known else map(str.lower, _CAMEL_HUMP.split(run))
    return words
