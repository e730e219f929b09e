"""Writing a check's findings into a draft."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.addresses import under
from indexer.building.flatten import record_table
from indexer.checking.added_rows import added_earlier, replace_added_rows
from indexer.checking.dataset_check import DatasetCheck, Findings
from indexer.checking.tasks import EXIF_ORIENTATION
from indexer.checking.tracks import revised_slots, unusable_tracks
from indexer.files import Files, Input
from indexer.pool import Pool
from indexer.schema import TABLES
from indexer.store.checksums import DamagedIndex
from indexer.store.digests import write_digests
from indexer.store.generations import Draft
from indexer.store.rewriting import replace_array, replace_problems, replace_table
from indexer.tables import Tables

_log = logging.getLogger("framedex")


def earlier_findings(generation: Path, dataset: str) -> pl.DataFrame:
    """Return the faults of single files that a check recorded."""
    try:
        return added_earlier(generation, "problems", dataset).drop_nulls(["sequence", "path"])
    except (DamagedIndex, pl.exceptions.PolarsError) as error:  # Damage here must not stop the build that repairs it.
        _log.warning("What a check found in %s is lost (%s). Run `framedex check --update` again.", dataset, error)
        return pl.DataFrame(TABLES["problems"].empty_table())


def renew_findings(draft: Draft, dataset: str, earlier: pl.DataFrame, pool: Pool) -> None:
    """After a dataset was read again, recheck the sequences that had faults, and record the faults that remain."""
    if len(earlier):
        index = Tables.of_draft(draft)
        findings = DatasetCheck(index, dataset, earlier, sequences=earlier["sequence"]).run(pool, progress=False)
        unusable = pl.DataFrame(record_table("problems", dataset, unusable_tracks(index, dataset, findings)))
        record(draft, index, dataset, findings, pl.concat([findings.problems, unusable]))


def record(draft: Draft, index: Tables, dataset: str, findings: Findings, problems: pl.DataFrame) -> None:
    """Write a check's results into the draft.

    `index` is the generation that the draft started from, and `problems` all the dataset's faults.
    """
    replace_problems(draft.folder, dataset, replace_added_rows(draft.folder, "problems", dataset, problems))
    bad_files = pl.DataFrame(record_table("inputs", dataset, _as_inputs(findings.problems, index.roots[dataset])))
    replace_table(
        draft.folder, "inputs", dataset, [replace_added_rows(draft.folder, "inputs", dataset, bad_files).to_arrow()]
    )
    if all(old.equals(new) for old, new in _revised_frames(index, dataset, findings)):
        return  # The digest stays, and with it the loaders' saved states.
    for write in (replace_table, replace_array):
        write(draft.folder, "frames", dataset, (new for _, new in _revised_frames(index, dataset, findings)))
    replace_array(draft.folder, "slots", dataset, (slots for slots, _ in revised_slots(index, dataset, findings)))
    draft.datasets[dataset] = replace(draft.datasets[dataset], digest=write_digests(draft.folder, dataset))


def _as_inputs(problems: pl.DataFrame, root: Path) -> Iterator[Input]:
    """Yield each bad file as an input, so that replacing it makes the next build read the dataset again."""
    bad = problems.filter(~pl.col("kind").is_in([EXIF_ORIENTATION, "unsafe_path"]))
    for sequence, path in bad.select("sequence", "path").unique(maintain_order=True).iter_rows():
        if ".." not in path.split("/"):
            place = under(root, path)
            status = Files(place.parent).status(place.name)
            size, modified_ns = (status.st_size, status.st_mtime_ns) if status else (-1, 0)
            yield Input(sequence, path, "file", size, modified_ns, None)


def _revised_frames(index: Tables, dataset: str, findings: Findings) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield the table `frames` in pieces, each as it is and as the findings correct it."""
    start = 0
    for batch in pq.ParquetFile(index.table_file("frames", dataset)).iter_batches():
        rows = slice(start, start := start + len(batch))
        width, height = (pa.array(side, mask=side == 0) for side in findings.sizes[rows].T)
        old = pa.table(batch)
        columns = dict(zip(old.column_names, old.columns, strict=True))
        yield (
            old,
            pa.table(columns | {"width": width, "height": height, "exists": findings.is_usable[rows]}, old.schema),
        )
