"""Leaving out the frames that a recipe with masks could not paint."""

import numpy as np
import polars as pl

from indexer.media.mask_store import MaskStore
from loader.arguments import warn
from loader.choose.catalog import Catalog
from loader.choose.frames import EligibleFrames
from loader.choose.slot_set import SlotSet
from loader.choose.visible import object_counts


def require_masks(eligible: EligibleFrames, catalog: Catalog, present: SlotSet) -> None:
    """Leave out the frames in which one of the `present` slots has no mask, with a warning that counts them."""
    has_no_file = catalog.table("frames").select(pl.col("mask_path").is_null()).collect().to_series().to_numpy()
    unmasked = present.holds(np.arange(len(catalog.slots)))
    unmasked[MaskStore(catalog.index, catalog.datasets, catalog.frames).encoded_slots()] = False
    if (lacking := eligible.flags() & has_no_file & (object_counts(catalog, SlotSet(unmasked)) > 0)).any():
        eligible.require(~lacking, "an object in it has no mask")
        eligible.flags()  # If nothing is left, the error says more than the warning.
        example = catalog.frames.path(int(lacking.argmax()))
        warn(f"Images left out because an object in them has no mask: {lacking.sum()}, such as {example}.")
