"""What a mining was made from, and taking it out of use when that changes."""

import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import polars as pl

from indexer.media.video_names import FRAME_NAME
from indexer.originals import STAMPS, take_stamps
from indexer.packing.reading import lookup_path, shard_folder
from indexer.packing.shards import read_listings
from indexer.pool import Pool
from indexer.store.checksums import DamagedIndex, discard, fault_of, is_expected, verified
from indexer.store.digests import columns_of
from indexer.store.generations import Draft
from indexer.tables import Tables

FOLDER = "mining"
# Splits and `exists` are not among them, since a loader applies those to the items itself.
MINED_COLUMNS = [
    "frames.path",
    *columns_of("boxes", without=("valid", "present", "visible_ratio", "occluded", "out_of_view", "truncated")),
]

_log = logging.getLogger("framedex")


@dataclass(frozen=True)
class Record:
    """The contents of `mining.json`, by which the other files are checked. Annoy checks nothing about its own.

    `digests` has each mined dataset's digest of `MINED_COLUMNS`, and `outdated` those with a frame that has changed
    since. `source` says what made the embeddings, and `flags` are those of `framedex mine` that would make them again.
    `embedder` stands for what the embedder computes, if framedex ran one.
    """

    metric: str
    dimension: int
    count: int
    digests: dict[str, str]
    has_features: bool
    source: str
    flags: list[str]
    embedder: str | None = None
    outdated: list[str] = field(default_factory=list)

    def changed(self, index: Tables, datasets: Iterable[str]) -> list[str]:
        """Return those of the datasets that were mined, and are no longer as they were."""
        return [name for name in datasets if name in self.digests and not self._holds_for(index, name)]

    def _holds_for(self, index: Tables, name: str) -> bool:
        is_there = name in index.manifest and name not in self.outdated
        return is_there and index.digests(name).match(self.digests[name], MINED_COLUMNS)


def record_path(generation: Path) -> Path:
    return generation / FOLDER / "mining.json"


def read_record(generation: Path) -> Record | None:
    """Return None if there is no mining, or none that can be used. Opening it with `Mined` says why."""
    for path in _record_and_spare(generation):
        with suppress(DamagedIndex, ValueError, TypeError):
            return Record(**json.loads(verified(generation, path).read_bytes()))
    return None


def write_record(draft: Path, record: Record) -> None:
    for path in _record_and_spare(draft):
        discard(draft, path)
        path.write_text(json.dumps(asdict(record), indent=2) + "\n")


def _record_and_spare(generation: Path) -> tuple[Path, Path]:
    """Only the record knows how to mine the same again, so it is kept twice."""
    return record_path(generation), record_path(generation).with_suffix(".spare")


def frame_stamps(index: Tables, dataset: str, files: pl.DataFrame, pool: Pool) -> pl.DataFrame:
    """Return a stamp for each of the frames.

    A packed one is read from the pack, so it has the stamp that it was packed with.
    """
    is_packed = lookup_path(index.generation, dataset).exists()
    entries = read_listings(shard_folder(index.generation, dataset)).select(STAMPS.names())
    entries = entries if is_packed else entries.clear()
    loose = files.join(entries, "path", "anti", maintain_order="left")
    return pl.concat([entries.join(files, "path", "semi"), take_stamps(index.roots[dataset], loose, pool)])


def stamp_if_unstamped(draft: Draft, dataset: str, pool: Pool) -> None:
    """Start watching the frames of a mining that format 1 wrote, or whose embeddings were made elsewhere."""
    record, index = read_record(draft.folder), Tables.of_draft(draft)
    if record and dataset in record.digests and not is_expected(draft.folder, stamps_path(draft.folder, dataset)):
        write_stamps(draft.folder, dataset, frame_stamps(index, dataset, _mined_frames(index, dataset).collect(), pool))


def read_stamps(generation: Path, dataset: str) -> pl.DataFrame:
    """Return the stamps of the frames that were embedded. Damaged ones count as none, since `Mined` refuses those."""
    path = stamps_path(generation, dataset)
    return STAMPS.to_frame() if fault_of(generation, path) else pl.read_parquet(path, glob=False)


def write_stamps(draft: Path, dataset: str, stamps: pl.DataFrame) -> None:
    discard(draft, stamps_path(draft, dataset))
    stamps.select(STAMPS.names()).write_parquet(stamps_path(draft, dataset))


def note_changes(draft: Draft, dataset: str, changed: list[str]) -> None:
    """Take the dataset's mining out of use, if any of these files shows one of its items."""
    record, index = read_record(draft.folder), Tables.of_draft(draft)
    if not changed or record is None or dataset not in record.digests or dataset in record.outdated:
        return
    is_shown = len(_mined_frames(index, dataset).filter(pl.col("path").is_in(changed)).collect())
    if is_shown or record.changed(index, [dataset]):  # Then the items' frames are not known for certain.
        _log.warning("Frames of %s have changed since they were mined. Run `framedex mine` again.", dataset)
        write_record(draft.folder, replace(record, outdated=[*record.outdated, dataset]))


def _mined_frames(index: Tables, dataset: str) -> pl.LazyFrame:
    """Return the frames that show an item, or all if the table `items` is damaged."""
    frames, path = index.table("frames", dataset), index.generation / "items" / "mined.parquet"
    if not fault_of(index.generation, path):
        items = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        frames = frames.join(items, on=["dataset", "sequence", "frame"], how="semi")
    return frames.with_columns(FRAME_NAME).unique("path")


def stamps_path(generation: Path, dataset: str) -> Path:
    return generation / FOLDER / f"stamps-{dataset}.parquet"
