"""What the findings about frames mean for the tracks."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from indexer.building.flatten import overlaps_image
from indexer.checking.dataset_check import Findings, first_rows
from indexer.errors import Problem
from indexer.schema import Slot
from indexer.store.writer import array_path
from indexer.tables import Tables

_USABLE = np.uint8(Slot.PRESENT | Slot.ON_DISK | Slot.IN_IMAGE)
_FROM_THE_FILE = np.uint8(Slot.ON_DISK | Slot.IN_IMAGE)


def revised_slots(index: Tables, dataset: str, findings: Findings) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield the slots in pieces, with flags that agree with the findings, and each slot's row in `tracks`."""
    tracks = index.table("tracks", dataset).select("sequence", "first_frame", "last_frame").collect()
    tracks = tracks.join(first_rows(index, dataset), on="sequence", how="left", maintain_order="left")
    spans = (tracks["last_frame"] - tracks["first_frame"] + 1).to_numpy().astype(np.int64)
    ends = np.cumsum(spans)
    slot_to_row = (tracks["first_row"] + tracks["first_frame"]).to_numpy() - (ends - spans)
    start = 0
    with pa.OSFile(str(array_path(index.generation, "slots", dataset))) as file:
        reader = pa.ipc.open_file(file)
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            slots = np.arange(start, start := start + len(batch))
            owners = np.searchsorted(ends, slots, side="right")
            flags = _flags(batch, findings, slots + slot_to_row[owners])
            yield pa.table(batch).set_column(0, "flags", pa.array(flags)), owners


def _flags(slots: pa.RecordBatch, findings: Findings, frame_rows: np.ndarray) -> np.ndarray:
    in_image = overlaps_image(slots["box"].flatten().to_numpy().reshape(-1, 4), findings.sizes[frame_rows])
    kept = slots["flags"].to_numpy() & ~_FROM_THE_FILE
    return kept | findings.is_usable[frame_rows] * np.uint8(Slot.ON_DISK) | in_image * np.uint8(Slot.IN_IMAGE)


def unusable_tracks(index: Tables, dataset: str, findings: Findings) -> Iterator[Problem]:
    """Yield a problem for each sequence in which a track has no present box inside the image of a usable frame."""
    tracks = index.table("tracks", dataset).select("sequence", "track").collect()
    is_usable = np.zeros(len(tracks), bool)
    for slots, owners in revised_slots(index, dataset, findings):
        is_usable[owners[slots["flags"].to_numpy() & _USABLE == _USABLE]] = True
    for sequence, ids in tracks.filter(pl.Series(~is_usable)).group_by("sequence").agg("track").iter_rows():
        names = f"{'tracks' if len(ids) > 1 else 'track'} {', '.join(map(str, ids))}"
        message = f"no recipe can use {names}: no box is present inside a readable frame; check the labels and files"
        yield Problem(sequence, None, None, "unusable_track", "warning", message)
