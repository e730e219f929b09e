"""What can be verified of format 1, which has no checksums."""

import hashlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from indexer.store.checksums import damaged, is_expected, verified
from indexer.store.digests import DIGEST_LENGTH, digests_path
from indexer.store.mapped import MappedArray
from indexer.store.writer import table_path

# Every dataset wrote all of these, and its digest was of their bytes in this order.
_DIGESTED_TABLES = (
    *("sequences", "frames", "tracks", "boxes", "masks", "splits", "cameras"),
    *("snippets", "vehicle", "candidates", "co3d_sequences", "co3d_frames", "eval_batches"),
)


def is_format_1(generation: Path, dataset: str) -> bool:
    return not is_expected(generation, digests_path(generation, dataset))


def verify_table(generation: Path, path: Path, digest: str) -> list[Path]:
    """Raise if a table is damaged, and return the files that are now known to be sound. `digest` is the manifest's."""
    paths, found = [table_path(generation, table, path.stem) for table in _DIGESTED_TABLES], hashlib.sha256()
    if path not in paths or not all(map(Path.exists, paths)):
        try:
            pq.ParquetFile(verified(generation, path)).read().validate(full=True)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise damaged(generation, path, f"cannot be read ({str(error).strip()})") from None
        return [path]
    for each in paths:
        with verified(generation, each).open("rb") as file:
            found.update(hashlib.file_digest(file, "sha256").digest())
    if found.hexdigest()[:DIGEST_LENGTH] != digest:
        raise damaged(generation, path, "is damaged, or another table of its dataset is")
    return paths


def verify_neighbours(neighbours: MappedArray) -> None:
    found = neighbours.unverified
    if found.size and not -1 <= found.min() <= found.max() < len(found):
        raise neighbours.file.error("is damaged, since it names items that do not exist")
