"""Naming sequences as briefly as tells them apart."""

from collections import Counter


def first_unique(choices: list[tuple[str, ...]]) -> list[str]:
    """Return for each sequence the first of its possible names that no other has in that place, or else its last."""
    counts = [Counter(column) for column in zip(*choices, strict=True)]
    return [
        next((name for name, count in zip(names, counts, strict=True) if count[name] == 1), names[-1])
        for names in choices
    ]
