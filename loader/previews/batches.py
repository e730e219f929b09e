"""Contact sheets of batches."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from PIL import Image
from torch.utils.weak import WeakIdKeyDictionary

from indexer import UnreadableFile
from loader.batches import Batch, Kind
from loader.choose.catalog import Catalog
from loader.previews.anchors import foreground_anchors, grid_of
from loader.previews.frames import declared_tiles, frame_tiles
from loader.previews.hard_examples import hard_strips
from loader.previews.layout import TILE_HEIGHT, Card, Strip, Tile, sheet
from loader.previews.origins import Origin, origins_of
from loader.previews.shapes import drawable
from loader.previews.tensors import Values, sample_of, without_own_normalizing
from loader.record import Record
from loader.running.executor import Loaded
from loader.running.stages import Stages

_DETAILS = ("category", "sequence_category", "supervision", "state")
_MOTION = {"translation": "m", "yaw": "rad"}
_USUAL_KINDS: dict[str, Kind] = {"views": "images", "images": "images"}  # for a batch without its loader
_STRANGER = 'Origins are left out: the loader did not hand over this batch, or its "sample" tensor has been replaced.'


class Receipts:
    """Remembers which frames each batch holds while it is still in use, by its `sample` tensor.

    Sample numbers alone would not do: the epoch moves on, and a skipped sample's replacement keeps its number.
    """

    def __init__(self) -> None:
        self._records = WeakIdKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Receipts, ()

    def keep(self, loaded: Loaded) -> Batch:
        batch = loaded.batch or {}
        self._records[batch["sample"]] = loaded.records
        return batch

    def find(self, batch: Batch) -> list[Record] | None:
        return self._records.get(batch["sample"])


class _Loader(Protocol):
    def preview(self, samples: Batch) -> Image.Image: ...


def preview(batch: Batch, batches: _Loader | None = None) -> Image.Image:
    """Return a contact sheet of any recipe's batch, from any device, normalised or not.

    `batches` is the loader that made it, which adds each sample's epoch, dataset, sequence and frames, and knows
    the anchor grid. The image displays in a notebook, and has `save`.
    """
    _check(batch)
    return batch_sheet(batch) if batches is None else batches.preview(batch)


def batch_sheet(batch: Batch, stages: Stages | None = None, receipts: Receipts | None = None) -> Image.Image:
    _check(batch)
    return sheet(*_cards(batch, len(batch["sample"]), stages, receipts))


def samples_sheet(
    load: Callable[[list[int]], Batch], numbers: list[int], stages: Stages, receipts: Receipts, skips: bool
) -> Image.Image:
    """Load and draw one sample at a time, since a batch of very large frames may not fit in memory.

    With `skips`, a sample that cannot be read is left out.
    """
    cards, notes, faults = [], [], []
    for number in numbers:
        try:
            own_cards, own_notes = _cards(load([number]), len(numbers), stages, receipts)
        except UnreadableFile as fault:
            faults.append(fault)
            if not skips or len(faults) == len(numbers):
                raise faults[0] from None
        else:
            cards += own_cards
            notes += own_notes
    return sheet(cards, notes)


def _cards(
    batch: Batch, samples_on_sheet: int, stages: Stages | None, receipts: Receipts | None
) -> tuple[list[Card], list[str]]:
    """Return a card for each of the batch's samples, and the notes for the sheet."""
    grid, notes = grid_of(batch, stages.recipe if stages else None)
    records = receipts.find(batch) if receipts else None
    catalog, origins = None, list[Origin | None]([None] * len(batch["sample"]))
    if stages and records:
        catalog, origins = stages.catalog, list(origins_of(records))
        notes.append(f"{stages.recipe.name}, seed {stages.seed}, epoch {records[0].draws.epoch}")
    elif stages:
        notes.append(_STRANGER)
    height = TILE_HEIGHT * (2 if samples_on_sheet == 1 else 1)
    kinds, shown = (
        (stages.recipe.kinds, without_own_normalizing(batch, stages.recipe)) if stages else (_USUAL_KINDS, batch)
    )
    cards = []
    for row, origin in enumerate(origins):
        values, left_out = drawable(sample_of(shown, row), kinds)
        values |= _named_by_class(values, stages.catalog.classes or []) if stages else {}
        tiles = frame_tiles(values, origin, foreground_anchors(values, grid), height)
        tiles += declared_tiles(values, kinds, origin, height)
        if not tiles:
            advice = "Pass it as the loader gives it, before any loader.compat, or declare them in the recipe's kinds."
            raise ValueError(
                f"the batch has no images to draw, only {', '.join(values)}. {' '.join(left_out) or advice}"
            )
        cards.append(_card(values, tiles, origin, catalog))
        notes += left_out
    return cards, notes


def _named_by_class(values: Values, classes: list[str | None]) -> Values:
    """In a single image an object's id says little, so its class takes that place."""
    numbers, is_crowd = values.get("object_classes", 0), values.get("target_is_crowd", 0)
    if np.shape(is_crowd) != (1, *np.shape(numbers)):
        return {}
    names = [dict(enumerate(classes)).get(number) or "object" for number in numbers]
    return {"object_ids": [f"{name} (ignored)" if is_crowd[0, slot] else name for slot, name in enumerate(names)]}


def _check(batch: Batch) -> None:
    if not isinstance(batch, Mapping) or not getattr(batch.get("sample"), "ndim", 0):
        raise TypeError('expected a batch as the loader gives it: a dict with "sample", before any loader.compat')


def _card(values: Values, tiles: list[Tile], origin: Origin | None, catalog: Catalog | None) -> Card:
    title = f"sample {values['sample']}" + (" (a replacement)" if origin and origin.is_replacement else "")
    details = [values[key] for key in _DETAILS if isinstance(values.get(key), str)]
    details += [f"{key} {values[key]:.3g} {unit}" for key, unit in _MOTION.items() if key in values]
    subtitle = ", ".join(filter(None, [_source(values, origin), *details]))
    return Card(title, subtitle, [Strip(tiles), *hard_strips(values, catalog)])


def _source(values: Values, origin: Origin | None) -> str:
    if origin is None:
        return " / ".join(str(values[key]) for key in ("dataset", "sequence", "sequence_name", "id") if key in values)
    place = origin.first
    return f"{place.dataset} / {place.sequence}" + ("" if place.track is None else f", track {place.track}")
