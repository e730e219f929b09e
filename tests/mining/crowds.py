"""An index with many tracks, and embeddings of several shapes for it."""

import numpy as np
import polars as pl

import indexer
from indexer.mining import choosing, search, shortlists
from tests.datasets import write_image

NEAREST = 16


def crowd(folder, lengths, name="crowd"):
    """Adds a dataset of one video, with a track of each of these lengths."""
    for frame in range(max(lengths)):
        write_image(folder / name / f"{frame}.jpg")
    rows = pl.DataFrame({"track": range(len(lengths)), "frame": [list(range(each)) for each in lengths]})
    rows = rows.explode("frame").with_columns(sequence=pl.lit("crowd"), path=pl.format("{}.jpg", "frame"))
    rows.with_columns(x=8, y=6, w=20, h=16).write_csv(path := folder / name / "boxes.csv")
    return indexer.build(folder / "index", f"{name}=table:{path}", workers=1)


def embeddings_of(lengths, clusters=20, drift=0.0, noise=0.05, size=12):
    """Returns each box's track, and embeddings far from the origin."""
    random, tracks = np.random.default_rng(0), np.arange(len(lengths)).repeat(lengths)
    centres = 3 * random.standard_normal((clusters, size))[random.integers(clusters, size=len(lengths))]
    centres += random.standard_normal(centres.shape)
    walks = drift * random.standard_normal((len(tracks), size)).cumsum(axis=0)
    walks -= walks[np.searchsorted(tracks, tracks)]
    return tracks, (100 + centres[tracks] + walks + noise * random.standard_normal(walks.shape)).astype(np.float32)


def scale_down(monkeypatch):
    """Makes a few thousand items count as many."""
    monkeypatch.setattr(search, "TRACKS_PER_GROUP", NEAREST)
    monkeypatch.setattr(choosing, "_WORTH_A_TRIAL_NS", 0)
    monkeypatch.setattr(choosing, "_SAMPLED", 96)
    monkeypatch.setattr(shortlists, "_BLOCK_NS", 0)
