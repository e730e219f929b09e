"""The masks of the chosen data, and the frames that a recipe with masks could not paint."""

import polars as pl

from indexer import FramedexError
from indexer.media.mask_store import MaskStore
from loader.arguments import warn
from loader.choose.catalog import Catalog
from loader.choose.frames import EligibleFrames
from loader.choose.slot_set import SlotSet
from loader.choose.visible import object_counts


def mask_store(catalog: Catalog) -> MaskStore:
    """Return the masks, or raise if a dataset has none. Parts get them through `catalog.shared`."""
    store = MaskStore(catalog.index, catalog.datasets, catalog.frames)
    if without := [number for number, name in enumerate(catalog.datasets) if not store.has_masks(name)]:
        dataset = catalog.sequences.dataset[catalog.tracks.sequence[catalog.kept_tracks]]
        lacks = (f"{catalog.datasets[each]} ({(dataset == each).sum()} objects, 0 masks)" for each in without)
        raise FramedexError(
            f"This recipe needs masks, and there are none in {', '.join(lacks)}. "
            "Choose other datasets, or a recipe without masks, as most are with masks=False."
        )
    return store


def require_masks(eligible: EligibleFrames, catalog: Catalog, present: SlotSet) -> None:
    """Leave out the frames in which one of the `present` slots has no mask, with a warning that counts them."""
    has_no_file = catalog.table("frames").select(pl.col("mask_path").is_null()).collect().to_series().to_numpy()
    unmasked = present.flags(len(catalog.slots))
    unmasked[catalog.shared(mask_store).encoded_slots()] = False
    if (lacking := eligible.flags() & has_no_file & (object_counts(catalog, SlotSet(unmasked)) > 0)).any():
        eligible.require(~lacking, "an object in it has no mask")
        eligible.flags()  # If nothing is left, the error says more than the warning.
        example = catalog.frames.path(int(lacking.argmax()))
        warn(f"Images left out because an object in them has no mask: {lacking.sum()}, such as {example}.")
