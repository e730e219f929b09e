"""How many tracks or frames each condition removes, to say why a dataset came out empty."""

from collections.abc import Iterable, Mapping

import numpy as np

NOT_CHOSEN = "outside the split, or excluded"
LOOSEN = "Loosen the choice, or leave the dataset out of `datasets`."


def count_removed(left: np.ndarray, faults: Iterable[tuple[str, np.ndarray]]) -> dict[str, int]:
    """Of the items flagged `left`, how many have each fault and none of the earlier ones."""
    removed = {}
    for fault, fails in faults:
        removed[fault] = int((left & fails).sum())
        left = left & ~fails
    return removed


def explain_empty(dataset: str, noun: str, total: int, removed: Mapping[str, int]) -> str:
    lines = [f"{dataset} has no {noun} that this recipe can use. Of its {total} {noun}s:"]
    lines += [f"  {count} removed: {fault}" for fault, count in removed.items()]
    lines.append(LOOSEN)
    if any("`where`" in fault for fault in removed):
        lines.append("A flag that a dataset does not record is null; write ~pl.col('occluded').fill_null(False).")
    return "\n".join(lines)
