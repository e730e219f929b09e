"""A sample's hard positives and negatives as strips of crops."""

import numpy as np
from PIL import Image

from loader.choose.catalog import Catalog
from loader.choose.negatives import MinedItems
from loader.previews.drawing import Drawing
from loader.previews.layout import Strip
from loader.previews.tensors import Values, pixels_of

_SIDE = 72


def hard_strips(values: Values, catalog: Catalog | None) -> list[Strip]:
    """With the `catalog` of the batch's loader, crops get their sequence's name and stand in for stored features."""
    kinds = (kind for kind in ("positive", "negative") if f"hard_{kind}_items" in values)
    return [_strip(values, kind, catalog) for kind in kinds if len(values.get(_valid(kind), ()))]


def _valid(kind: str) -> str:
    return f"hard_{kind}_valid"


def _strip(values: Values, kind: str, catalog: Catalog | None) -> Strip:
    valid = values[_valid(kind)].astype(bool)
    items, heading = values[f"hard_{kind}_items"][valid].tolist(), f"hard {kind}s: {valid.sum()} of {len(valid)}"
    if f"hard_{kind}_images" in values:
        crops = list(pixels_of(values[f"hard_{kind}_images"][valid]))
    elif catalog is None:
        return Strip([], f"{heading}, as stored features; preview(batch, batches) draws their boxes")
    else:
        crops, heading = [_crop(item, catalog) for item in items], f"{heading}, as stored features of these boxes"
    tiles = [Drawing(crop, _SIDE).tile(_caption(item, kind, catalog)) for crop, item in zip(crops, items, strict=True)]
    return Strip(tiles, heading)


def _caption(item: int, kind: str, catalog: Catalog | None) -> str:
    if catalog is None:
        return f"item {item}"
    items = catalog.shared(MinedItems)
    if kind == "positive":
        return f"frame {items.frame[item]}"
    return catalog.sequences.name[catalog.tracks.sequence[items.track[item]]].as_py()


def _crop(item: int, catalog: Catalog) -> np.ndarray:
    items = catalog.shared(MinedItems)
    frame = Image.fromarray(catalog.frames.picture(int(items.frame_rows(item))).decode())
    box = items.mined.boxes[item].tolist()
    return np.asarray(frame.transform((_SIDE, _SIDE), Image.Transform.EXTENT, box, Image.Resampling.BILINEAR))
