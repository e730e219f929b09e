"""Contact sheets of the boxes that a query selects."""

from typing import Any

import polars as pl
from PIL import Image

from indexer import FramedexError, Index, UnreadableFile
from indexer.media.frame_store import FrameStore
from loader.arguments import check_whole
from loader.previews.drawing import BOX, Drawing
from loader.previews.layout import TILE_HEIGHT, Card, Strip, Tile, sheet

_FRAME = ["dataset", "sequence", "frame"]
_MOST_LABELLED = 6  # More labels would hide the picture.


def preview_boxes(index: Index, query: str | pl.DataFrame | pl.LazyFrame, count: int = 12) -> Image.Image:
    """Return a sheet of the boxes that a query selects, on the first `count` of their frames, in its order.

    `query` is SQL or a Polars frame. Its rows name boxes by `sequence` and any of `dataset`, `track` and `frame`.
    A row without a frame stands for the first frame that has one of its boxes.
    """
    check_whole(1, count=count)
    boxes = _selected(index, (index.sql(query) if isinstance(query, str) else query).lazy())
    frames = boxes.select(_FRAME).unique(maintain_order=True)
    if frames.is_empty():
        raise FramedexError("The query selects no box, so there is nothing to show. Widen it.")
    shown = boxes.join(frames.head(count), _FRAME, how="semi", maintain_order="left")
    stores = {name: FrameStore(index, [name]) for name in shown["dataset"].unique()}
    cards = [_card(index, stores[key[0]], own) for key, own in shown.group_by(_FRAME, maintain_order=True)]
    return sheet(cards, [f"{len(cards):,} of {len(frames):,} frames, with {len(shown):,} of {len(boxes):,} boxes"])


def _selected(index: Index, rows: pl.LazyFrame) -> pl.DataFrame:
    columns, types = rows.collect_schema().names(), index.boxes.collect_schema()
    if "sequence" not in columns:
        raise FramedexError(
            f"The query must return sequence, and may return dataset, track and frame. It gives: {', '.join(columns)}."
        )
    keys = [key for key in (*_FRAME, "track") if key in columns]
    named = rows.select(pl.col(key).cast(types[key]) for key in keys).unique(maintain_order=True).with_row_index()
    boxes = index.boxes.select(*_FRAME, "track", "x1", "y1", "x2", "y2").join(named, keys)
    if "frame" not in keys:
        boxes = boxes.filter(pl.col("frame") == pl.col("frame").min().over("index", "dataset"))
    try:
        return boxes.sort("index", *_FRAME, "track").collect()
    except pl.exceptions.PolarsError as error:
        raise FramedexError(f"The query's rows do not name boxes: {str(error).splitlines()[0]}") from None


def _card(index: Index, store: FrameStore, boxes: pl.DataFrame) -> Card:
    dataset, sequence, frame = boxes.select(_FRAME).row(0)
    sequences = index.table("sequences", dataset).select("sequence", stop=pl.col("num_frames").cast(int).cum_sum())
    starts = sequences.select("sequence", start=pl.col("stop").shift(fill_value=0))
    row = starts.filter(sequence=sequence).collect()["start"].item() + frame
    return Card(f"{dataset} / {sequence}", "", [Strip([_tile(store, row, frame, boxes.to_dicts())])])


def _tile(store: FrameStore, row: int, frame: int, boxes: list[dict[str, Any]]) -> Tile:
    try:
        drawing = Drawing(store.picture(row).decode(), TILE_HEIGHT)
    except UnreadableFile as fault:  # Queries are how faults are looked into, so one must not cost the sheet.
        return Tile(Image.new("RGB", (2 * TILE_HEIGHT, TILE_HEIGHT)), f"frame {frame}: {fault.kind}, {fault.path}")
    for box in boxes:
        corners = [box[name] for name in ("x1", "y1", "x2", "y2")]
        if None not in corners:
            drawing.box(corners, BOX, str(box["track"]) if 1 < len(boxes) <= _MOST_LABELLED else "")
    tracks = ", ".join(str(box["track"]) for box in boxes)
    return drawing.tile(f"frame {frame}, {'track' if len(boxes) == 1 else 'tracks'} {tracks}")
