"""Pairs of duplicates with their words and their frames, for a sheet and for the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import polars as pl
from PIL import Image, ImageOps

from framedex.terminal import counted
from indexer import FramedexError, Index
from indexer.media.named_frames import NamedFrames

PAIRS_DRAWN = 60

_SIZE = (340, 220)


@dataclass(frozen=True)
class Side:
    """One sequence of a pair. If its frame cannot be read, the image is black and the caption says why."""

    name: str
    caption: str
    image: Image.Image


@dataclass(frozen=True)
class ShownPair:
    is_leak: bool
    heading: str
    sides: list[Side]


def shown_pairs(index: Index, pairs: pl.DataFrame) -> Iterator[ShownPair]:
    """Yield the first `PAIRS_DRAWN` rows of `indexer.duplicates`."""
    frames_of = cache(lambda dataset: NamedFrames(index, dataset))

    def side(dataset: str, sequence: str, split: str | None, frame: int) -> Side:
        name, place = f"{dataset}/{sequence}", f"{split or 'no split'}, frame {frame}"
        try:
            image = Image.fromarray(frames_of(dataset).pixels(sequence, frame))
        except FramedexError as error:
            return Side(name, f"{place}: {error}", Image.new("RGB", _SIZE))
        fitted = image.resize(_fitted(*image.size), reducing_gap=2)
        return Side(name, f"{place}, {image.width} x {image.height}", ImageOps.pad(fitted, _SIZE))

    for pair in pairs.head(PAIRS_DRAWN).iter_rows(named=True):
        keys = ("dataset", "sequence", "split", "frame")
        sides = [side(*(pair[prefix + key] for key in keys)) for prefix in ("", "other_")]
        title = "A leak into held-out data" if pair["leak"] else "The same footage"
        heading = f"{title}: {counted(pair['shared_frames'], 'frame')}, score {pair['score']:.2f}"
        yield ShownPair(pair["leak"], heading, sides)


def pair_sheet(index: Index, pairs: pl.DataFrame) -> Image.Image:
    from loader.previews.layout import Card, Strip, Tile, sheet  # The page does without torch.

    cards = [
        Card(
            pair.heading,
            "  and  ".join(side.name for side in pair.sides),
            [Strip([Tile(side.image, side.caption) for side in pair.sides])],
        )
        for pair in shown_pairs(index, pairs)
    ]
    return sheet(cards, [f"{len(cards):,} of {counted(len(pairs), 'pair')}"])


def _fitted(width: int, height: int) -> tuple[int, int]:
    scale = min(_SIZE[0] / width, _SIZE[1] / height)
    return max(round(width * scale), 1), max(round(height * scale), 1)
