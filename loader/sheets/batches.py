"""`loader.preview`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from PIL import Image

from loader.batching import Batch
from loader.catalog import Catalog
from loader.pipeline import Pipeline
from loader.sheets.anchors import foreground_anchors, grid_of
from loader.sheets.frames import frame_tiles
from loader.sheets.hard_examples import hard_strips
from loader.sheets.layout import TILE_HEIGHT, Card, Strip, sheet
from loader.sheets.origins import Origin, Receipts, origins_of
from loader.sheets.tensors import Values, sample_of
from loader.targets.anchor_grid import AnchorGrid

if TYPE_CHECKING:
    from loader.loading import Loader

_DETAILS = ("category", "sequence_category", "supervision", "state")
_MOTION = {"translation": "m", "yaw": "rad"}
_STRANGER = 'Origins are left out: the loader did not hand over this batch, or its "sample" tensor has been replaced.'


def preview(batch: Batch, batches: "Loader | None" = None) -> Image.Image:
    """A contact sheet of any recipe's batch, from any device, normalised or not.

    `batches` is the loader that made it, which adds each sample's epoch, dataset, sequence and frames, and knows
    the anchor grid. The image displays in a notebook, and has `save`.
    """
    _check(batch)
    return batch_sheet(batch) if batches is None else batches.preview(batch)


def batch_sheet(batch: Batch, pipeline: Pipeline | None = None, receipts: Receipts | None = None) -> Image.Image:
    _check(batch)
    grid, notes = grid_of(batch, pipeline.recipe if pipeline else None)
    orders = receipts.find(batch) if receipts else None
    catalog, origins = None, list[Origin | None]([None] * len(batch["sample"]))
    if pipeline and orders:
        catalog, origins = pipeline.catalog, list(origins_of(orders, pipeline.catalog))
        notes.append(f"{pipeline.recipe.name}, seed {pipeline.seed}, epoch {orders[0].epoch}")
    elif pipeline:
        notes.append(_STRANGER)
    height = TILE_HEIGHT * (2 if len(origins) == 1 else 1)
    cards = [_card(sample_of(batch, row), grid, origin, catalog, height) for row, origin in enumerate(origins)]
    return sheet(cards, notes)


def _check(batch: Batch) -> None:
    if not isinstance(batch, Mapping) or not getattr(batch.get("sample"), "ndim", 0):
        raise TypeError('expected a batch as the loader gives it: a dict with "sample", before any loader.compat')


def _card(values: Values, grid: AnchorGrid | None, origin: Origin | None, catalog: Catalog | None, height: int) -> Card:
    tiles = frame_tiles(values, origin, foreground_anchors(values, grid), height)
    if not tiles:
        raise ValueError(f"the batch has no images to draw, only {', '.join(values)}")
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
