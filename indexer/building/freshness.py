"""Whether a dataset's files still are what the build read."""

from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from indexer.errors import UnreadableFile
from indexer.files import Files, Input
from indexer.store.writer import table_path


def changed_inputs(generation: Path, dataset: str, root: Path) -> list[str]:
    """The annotation files and folders that differ. One that was only touched or copied does not."""
    batches = pq.ParquetFile(table_path(generation, "inputs", dataset)).iter_batches()
    inputs = (Input(**row) for batch in batches for row in batch.drop_columns("dataset").to_pylist())
    return sorted({seen.path for seen in inputs if _has_changed(seen, root)})


def _has_changed(seen: Input, root: Path) -> bool:
    files, path = Files(Path("/") if seen.path.startswith("/") else root), seen.path.lstrip("/")
    status = files.status(path)
    if status is None or seen.size < 0:
        return (status is None) != (seen.size < 0)
    if seen.kind == "entry" or (status.st_size, status.st_mtime_ns) == (seen.size, seen.modified_ns):
        return False
    if seen.kind == "folder":
        files.listing(path)
        return files.inputs[-1].checksum != seen.checksum
    return seen.checksum is None or status.st_size != seen.size or _checksum(files, path) != seen.checksum


def _checksum(files: Files, path: str) -> int | None:
    with suppress(UnreadableFile):
        files.stream(path).close()
        return files.inputs[-1].checksum
    return None
