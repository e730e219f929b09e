"""The numbers behind the charts. Tables are streamed, so memory does not grow with the boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from framedex.terminal import counted
from indexer import Index

_CATEGORIES_SHOWN = 12
_SIDES = (0, 8, 16, 32, 64, 128, 256, 512, 1024)
_FRAMES = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_PERCENTAGES = (0, 20, 40, 60, 80, 100)

Bars = list[tuple[str, int]]


@dataclass(frozen=True)
class Chart:
    """Labelled counts, each shown with its share of `total`. `note` says what is counted."""

    title: str
    note: str
    bars: Bars
    total: int

    @classmethod
    def of_parts(cls, title: str, note: str, bars: Bars) -> "Chart":
        return cls(title, note, bars, sum(count for _, count in bars))


def dataset_charts(index: Index, dataset: str) -> list[Chart]:
    """The charts for which the dataset has anything to count."""
    sequences, tracks, boxes = (index.table(name, dataset) for name in ("sequences", "tracks", "boxes"))
    videos = sequences.filter("is_video")
    charts = [
        _box_sizes(boxes),
        frame_histogram("Video lengths", "Videos by their number of frames", videos.select("num_frames")),
        frame_histogram(
            "Track lengths",
            "Tracks in videos by their number of boxes",
            tracks.join(videos, on="sequence", how="semi").select("num_boxes"),
        ),
        _visibility(boxes),
        _visible_ratios(boxes),
        _flags(boxes),
        _categories(tracks, pl.col("num_boxes").cast(pl.Int64).sum(), "Boxes")
        or _categories(sequences, pl.len(), "Sequences"),
    ]
    return [chart for chart in charts if chart and chart.bars]


def frame_histogram(title: str, note: str, values: pl.LazyFrame) -> Chart:
    """`values` has one column of whole numbers of frames."""
    labels = [f"{low:,}" if high == low + 1 else f"{low:,} to {high - 1:,}" for low, high in pairwise(_FRAMES)]
    return Chart.of_parts(title, note, _histogram(values, _FRAMES, [*labels, f"{_FRAMES[-1]:,} or more"]))


def _box_sizes(boxes: pl.LazyFrame) -> Chart:
    area = (pl.col("x2") - pl.col("x1")) * (pl.col("y2") - pl.col("y1"))
    labels = [*(f"{low:,} to <{high:,}" for low, high in pairwise(_SIDES)), f"{_SIDES[-1]:,} or more"]
    bars = _histogram(boxes.filter("present").select(area), [side**2 for side in _SIDES], labels)
    return Chart.of_parts("Box sizes", "Present boxes by the square root of their area, in pixels", bars)


def _visibility(boxes: pl.LazyFrame) -> Chart:
    valid, present, visible = map(pl.col, ("valid", "present", "visible"))
    states = {"visible": visible, "barely visible": present & ~visible, "absent": valid & ~present, "invalid": ~valid}
    counts = _totals(boxes, {state: holds.sum() for state, holds in states.items()})
    note = "All boxes. Absent ones are marked hidden, out of view or ignored"
    return Chart.of_parts("Occlusion", note, [(state, count) for state, count in counts.items() if count])


def _visible_ratios(boxes: pl.LazyFrame) -> Chart:
    labels = [*(f"{low} to <{high}%" for low, high in pairwise(_PERCENTAGES)), "100%"]
    ratios = boxes.select(pl.col("visible_ratio").fill_nan(None))
    bars = _histogram(ratios, [percentage / 100 for percentage in _PERCENTAGES], labels)
    return Chart.of_parts("Visible share", "Boxes by how much of the object shows, where that is recorded", bars)


def _flags(boxes: pl.LazyFrame) -> Chart:
    flags = ("occluded", "out_of_view", "truncated", "is_crowd")
    sums = {flag: pl.when(pl.col(flag).count() > 0).then(pl.col(flag).sum()) for flag in flags}
    counts = _totals(boxes, {"total": pl.len(), **sums})
    recorded = [(flag, counts[flag]) for flag in flags if counts[flag] is not None]
    return Chart("Flags", "Boxes with each flag that the dataset records", recorded, counts["total"])


def _categories(rows: pl.LazyFrame, count: pl.Expr, noun: str) -> Chart | None:
    totals = rows.group_by("category").agg(count=count).sort("count", "category", descending=[True, False])
    ranked = totals.collect(engine="streaming")
    if not (named := ranked["category"].count()):
        return None
    shown = _CATEGORIES_SHOWN + (len(ranked) == _CATEGORIES_SHOWN + 1)  # The row for the rest needs two or more.
    bars = [(category or "(none)", count) for category, count in ranked.head(shown).iter_rows()]
    if len(rest := ranked[shown:]):
        bars.append((f"({len(rest):,} more)", int(rest["count"].sum())))
    return Chart.of_parts("Categories", f"{noun} in {counted(named, 'category', 'categories')}", bars)


def _histogram(values: pl.LazyFrame, starts: Sequence[float], labels: Sequence[str]) -> Bars:
    """A bar per start, up to the next, from the first bar that holds a value to the last."""
    reaching = _totals(
        values, {label: (pl.first() >= start).sum() for label, start in zip(labels, starts, strict=True)}
    )
    counts = [here - beyond for here, beyond in pairwise([*reaching.values(), 0])]
    filled = [place for place, count in enumerate(counts) if count]
    return list(zip(labels, counts, strict=True))[filled[0] : filled[-1] + 1] if filled else []


def _totals(rows: pl.LazyFrame, sums: Mapping[str, pl.Expr]) -> dict[str, int]:
    return rows.select(**sums).collect(engine="streaming").row(0, named=True)
