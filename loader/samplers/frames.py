"""What the samplers of single frames share: which frames may be drawn. A frame is its row in the catalog."""

import hashlib

import numpy as np

from indexer import FramedexError
from loader.catalog import Catalog
from loader.funnels import NOT_CHOSEN, count_removed, explain_empty
from loader.samplers.co3d_lists import in_splits

Conditions = dict[str, np.ndarray]  # {fault: a flag per frame, true for those without it}


def chosen_and_on_disk(catalog: Catalog) -> Conditions:
    chosen = np.repeat(catalog.sequences.chosen, catalog.sequences.num_frames)
    listed = chosen & in_splits(catalog)
    if not np.array_equal(listed, chosen):  # Two splits may hold other frames of the same sequences.
        content = catalog.choice_digest.encode() + np.packbits(listed).tobytes()
        catalog.further_digests["choice"] = hashlib.sha256(content).hexdigest()[:32]
    return {NOT_CHOSEN: listed, "missing from the disk": catalog.frames.table.holds(np.asarray, "exists")}


def meeting(catalog: Catalog, conditions: Conditions) -> np.ndarray:
    """The frames that meet them all. A dataset without any is an error that counts those lost to each."""
    kept = np.logical_and.reduce(list(conditions.values()))
    for number, name in enumerate(catalog.datasets):
        own = np.repeat(catalog.sequences.dataset == number, catalog.sequences.num_frames)
        if not (kept & own).any():
            removed = count_removed(own, ((fault, ~passes) for fault, passes in conditions.items()))
            raise FramedexError(explain_empty(name, "frame", int(own.sum()), removed))
    return kept
