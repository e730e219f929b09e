"""Reading an index's frames on every core, to find the pairs and their evidence."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from indexer.index import FIRST_ROW, Index
from indexer.matching.candidates import candidate_pairs
from indexer.matching.confirming import Match, confirm
from indexer.matching.record import EVIDENCE, ONE, PAIRS, Record, lower_first
from indexer.matching.sampling import STRIDE, take_samples, timeline
from indexer.media.frame_store import FrameStore
from indexer.media.storage import Location
from indexer.media.video_names import FRAME_NAME
from indexer.originals import STAMPS, take_stamps
from indexer.packing.reading import shard_folder
from indexer.packing.shards import read_listings
from indexer.pool import Pool
from indexer.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

_READS_PER_TASK = 512
_FAULTS_SHOWN = 10

_log = logging.getLogger("framedex")


class Search:
    """One search of a whole index."""

    def __init__(self, index: Index, pool: Pool, progress: bool) -> None:
        self._index, self._pool, self._progress, self._faults = index, pool, progress, dict[int, str]()
        self._store = FrameStore(index, index.datasets)
        sequences = pl.concat(index.table("sequences", name).select(*ONE, "num_frames") for name in index.datasets)
        self._sequences = sequences.with_columns(start=FIRST_ROW).collect()

    def run(self) -> Record:
        on_disk = np.flatnonzero(self._store.table.holds(np.asarray, "exists"))
        rows = list(map(timeline, np.split(on_disk, on_disk.searchsorted(self._sequences["start"].to_numpy()[1:]))))
        reads = [min(len(each), 3 * STRIDE + len(each) // STRIDE) for each in rows]
        samples = list(self._map("Sampling sequences", take_samples, rows, reads))
        candidates = candidate_pairs(samples).tolist()
        pairs = [(samples[one], samples[other]) for one, other in candidates]
        reads = [min(reads[one] + reads[other], 4 * STRIDE) for one, other in candidates]
        matches = zip(candidates, self._map("Comparing pairs", confirm, pairs, reads), strict=True)
        record = self._record([(one, other, match) for (one, other), match in matches if match])
        self._warn(self._sequences.filter(np.array([not len(sample.places) for sample in samples], bool)))
        return record

    def _map(
        self,
        title: str,
        work: Callable[[FrameStore, list[Item]], tuple[list[Result], dict[int, str]]],
        items: list[Item],
        reads: list[int],
    ) -> Iterator[Result]:
        """Yield a result for each item. `reads` has about how many frames each needs."""
        starts = np.unique(np.cumsum(reads) // _READS_PER_TASK, return_index=True)[1].tolist()
        tasks = (items[start:stop] for start, stop in zip(starts, [*starts[1:], len(items)], strict=False))
        with progress_bar(title, len(items), self._progress and bool(items)) as advance:
            for results, faults in self._pool.map(partial(work, self._store), tasks):
                self._faults |= faults
                advance(len(results))
                yield from results

    def _record(self, matches: list[tuple[int, int, Match]]) -> Record:
        pairs, evidence = [], []
        for one, other, match in matches:
            (*name, _, start), (*other_name, _, other_start) = self._sequences.row(one), self._sequences.row(other)
            frames = (match.rows - (start, other_start)).tolist()
            pairs.append((*name, *other_name, *frames[len(frames) // 2], match.frames, round(match.score, 3)))
            evidence += [(*own, frame) for both in frames for own, frame in zip((name, other_name), both, strict=True)]
        used = pl.DataFrame(evidence, {key: EVIDENCE[key] for key in (*ONE, "frame")}, orient="row").unique()
        stamped = [self._stamped(name, own) for (name,), own in used.group_by("dataset")]
        return Record(lower_first(pl.DataFrame(pairs, PAIRS, orient="row")), pl.concat([EVIDENCE.to_frame(), *stamped]))

    def _stamped(self, dataset: str, used: pl.DataFrame) -> pl.DataFrame:
        """Add its stamp to each frame. One that was read from the pack has that of the file that was packed."""
        frames = self._index.table("frames", dataset).with_columns(FRAME_NAME).select(*ONE, "frame", *Location._fields)
        files = frames.join(used.lazy(), [*ONE, "frame"], "semi").collect()
        packed = read_listings(shard_folder(self._index.generation, dataset)).select(STAMPS.names()).cast(STAMPS)
        loose = files.unique("path").join(packed, "path", "anti").sort("path")
        stamps = pl.concat([packed, take_stamps(self._index.roots[dataset], loose, self._pool)])
        return files.join(stamps, "path", "left").select(EVIDENCE.names())

    def _warn(self, unseen: pl.DataFrame) -> None:
        if faults := list(dict.fromkeys(message for _, message in sorted(self._faults.items()))):
            more = ["`framedex check --decode` lists them all."] * (len(faults) > _FAULTS_SHOWN)
            lines = "\n  ".join(faults[:_FAULTS_SHOWN] + more)
            _log.warning("Frames that cannot be read, and so were not compared: %d.\n  %s", len(self._faults), lines)
        for (dataset,), own in unseen.group_by("dataset", maintain_order=True):
            message = "%s: sequences not compared, since their frames are missing, unreadable or blank: %d, such as %s."
            _log.warning(message, dataset, len(own), own["sequence"][0])
