"""A few frames of a dataset, spread over its sequences, with their boxes."""

import io
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from PIL import Image

from indexer import FramedexError, Index, UnreadableFile
from indexer.index import FIRST_ROW
from indexer.media.frame_store import FrameStore
from indexer.media.pictures import Picture

_THUMBNAILS = 8
_LONGER_SIDE = 320
_QUALITY = 70
_BOXES_DRAWN = 100


@dataclass(frozen=True)
class Thumbnail:
    """`size` (width, height) and `boxes` (x1, y1, x2, y2) are in the pixels of the original."""

    sequence: str
    frame: int
    jpeg: bytes
    size: tuple[int, int]
    boxes: list[tuple[float, ...]]


@dataclass(frozen=True)
class Gallery:
    """`faults` say why thumbnails are missing."""

    thumbnails: list[Thumbnail] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def gallery_of(index: Index, dataset: str) -> Gallery:
    try:
        store = FrameStore(index, [dataset])
    except FramedexError as error:
        return Gallery(faults=[str(error)])
    on_disk = store.table.holds(np.asarray, "exists")
    if not on_disk.any():
        return Gallery(faults=["None of its frames was on disk when it was indexed."])

    visible = index.table("boxes", dataset).filter("visible")
    chosen = _choose_frames(index.table("sequences", dataset), visible, on_disk)
    near = visible.filter(pl.col(key).is_in(chosen[key].implode()) for key in ("sequence", "frame"))
    boxes, gallery = near.collect(engine="streaming"), Gallery()
    for sequence, frame, row in chosen.iter_rows():
        own = boxes.filter(sequence=sequence, frame=frame).select("x1", "y1", "x2", "y2").head(_BOXES_DRAWN)
        try:
            picture = store.picture(row)
            size = picture.width, picture.height
            gallery.thumbnails.append(Thumbnail(sequence, frame, _small_jpeg(picture), size, own.rows()))
        except UnreadableFile as fault:
            gallery.faults.append(str(fault))
    return gallery


def spread(length: int, most: int) -> np.ndarray:
    """Up to `most` positions below `length`, each in the middle of an equal part."""
    count = min(length, most)
    return (2 * np.arange(count) + 1) * length // (2 * count)


def _choose_frames(sequences: pl.LazyFrame, visible: pl.LazyFrame, on_disk: np.ndarray) -> pl.DataFrame:
    """The columns sequence, frame and row. Frames with a visible box are preferred, as some datasets label few."""
    showable = sequences.select("sequence", start=FIRST_ROW, stop=FIRST_ROW + pl.col("num_frames")).collect()
    showable = showable.filter(np.logical_or.reduceat(on_disk, showable["start"].to_numpy()))
    picked = showable[spread(len(showable), _THUMBNAILS)]
    with_boxes = visible.filter(pl.col("sequence").is_in(picked["sequence"].implode())).select("sequence", "frame")
    labelled, rows = with_boxes.unique().collect(engine="streaming"), []
    for sequence, start, stop in picked.iter_rows():
        frames = np.flatnonzero(on_disk[start:stop])
        preferred = np.intersect1d(frames, labelled.filter(sequence=sequence)["frame"].to_numpy())
        frames = preferred if len(preferred) else frames
        for frame in frames[spread(len(frames), _THUMBNAILS // len(picked))].tolist():
            rows.append((sequence, frame, start + frame))
    return pl.DataFrame(rows, {"sequence": pl.String, "frame": pl.Int32, "row": pl.Int64}, orient="row")


def _small_jpeg(picture: Picture) -> bytes:
    step = picture.coarsest_step(max(picture.width, picture.height) / _LONGER_SIDE)
    image = Image.fromarray(picture.decode(step=step))
    image.thumbnail((_LONGER_SIDE, _LONGER_SIDE))
    return as_jpeg(image)


def as_jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_QUALITY, optimize=True)
    return file.getvalue()
