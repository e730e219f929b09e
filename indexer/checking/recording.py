"""Writing a check's findings into a draft."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.building.flatten import record_table
from indexer.checking.inspection import EXIF_ORIENTATION
from indexer.checking.ledger import enter
from indexer.checking.survey import Findings
from indexer.checking.tracks import revised_slots
from indexer.files import Files, Input
from indexer.index import Index
from indexer.packing.pack import set_pack_aside
from indexer.store.generations import Draft
from indexer.store.rewriting import replace_array, replace_problems, replace_table
from indexer.store.writer import content_digest, table_path


def record(draft: Draft, index: Index, dataset: str, findings: Findings, problems: pl.DataFrame) -> None:
    """`index` is the generation that the draft started from, and `problems` all the dataset's faults."""
    replace_problems(draft.folder, dataset, enter(draft.folder, "problems", dataset, problems))
    bad_files = pl.DataFrame(record_table("inputs", dataset, _as_inputs(findings.problems, index.roots[dataset])))
    replace_table(draft.folder, "inputs", dataset, [enter(draft.folder, "inputs", dataset, bad_files).to_arrow()])
    if all(old.equals(new) for old, new in _revised_frames(index, dataset, findings)):
        return  # The digest stays, and with it the mining and the loaders' saved states.
    existed = index.table("frames", dataset).select("exists").collect()["exists"].to_numpy()
    if (findings.is_usable & ~existed).any():  # The pack may hold their files as they were before they were mended.
        set_pack_aside(draft, dataset)
    for write in (replace_table, replace_array):
        write(draft.folder, "frames", dataset, (new for _, new in _revised_frames(index, dataset, findings)))
    replace_array(draft.folder, "slots", dataset, (slots for slots, _ in revised_slots(index, dataset, findings)))
    draft.datasets[dataset] = replace(draft.datasets[dataset], digest=content_digest(draft.folder, dataset))


def _as_inputs(problems: pl.DataFrame, root: Path) -> Iterator[Input]:
    """Each bad file as it is now, so that replacing it makes the next build read the dataset again."""
    bad = problems.filter(~pl.col("kind").is_in([EXIF_ORIENTATION, "unsafe_path"]))
    for sequence, path in bad.select("sequence", "path").unique(maintain_order=True).iter_rows():
        if ".." not in path.split("/"):
            status = Files(Path("/") if path.startswith("/") else root).status(path.lstrip("/"))
            size, modified_ns = (status.st_size, status.st_mtime_ns) if status else (-1, 0)
            yield Input(sequence, path, "file", size, modified_ns, None)


def _revised_frames(index: Index, dataset: str, findings: Findings) -> Iterator[tuple[pa.Table, pa.Table]]:
    """The table `frames` in pieces, each as it is and as it should be."""
    start = 0
    for batch in pq.ParquetFile(table_path(index.generation, "frames", dataset)).iter_batches():
        rows = slice(start, start := start + len(batch))
        width, height = (pa.array(side, mask=side == 0) for side in findings.sizes[rows].T)
        old = pa.table(batch)
        columns = dict(zip(old.column_names, old.columns, strict=True))
        yield (
            old,
            pa.table(columns | {"width": width, "height": height, "exists": findings.is_usable[rows]}, old.schema),
        )
