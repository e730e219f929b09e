"""Recording in a draft which entries make up a dataset's pack."""

import numpy as np
import polars as pl

from indexer.originals import named_files
from indexer.packing.reading import Entry, lookup_path, path_hash, shard_folder, shard_name
from indexer.packing.shards import LISTING, listing_path, shards_in
from indexer.store.checksums import discard, expected_files
from indexer.store.generations import Draft
from indexer.store.rewriting import replace_table
from indexer.tables import Tables


def publish_entries(draft: Draft, dataset: str, entries: pl.DataFrame) -> None:
    """Make `entries` the dataset's pack.

    They are rows of listings, whose shards lie in the draft. A shard that loses all its entries is deleted.
    """
    write_lookup(draft, dataset, entries)
    names = {shard: shard_name(shard) for shard in entries["shard"].unique()}
    file = pl.lit(f"packs/{dataset}/") + pl.col("shard").replace_strict(names, return_dtype=pl.String)
    sequences = named_files(Tables.of_draft(draft), dataset).select("path", "sequence")
    rows = entries.join(sequences, "path", "left", maintain_order="left").with_columns(
        dataset=pl.lit(dataset), file=file
    )
    replace_table(draft.folder, "packed", dataset, [rows.to_arrow()])


def write_lookup(draft: Draft, dataset: str, entries: pl.DataFrame) -> None:
    """Write the listings and the lookup array.

    This is the part of `publish_entries` that needs no table, and is enough to read the entries.
    """
    folder, by_shard = shard_folder(draft.folder, dataset), entries.partition_by("shard", as_dict=True)
    discard(draft.folder, lookup := lookup_path(draft.folder, dataset))
    for shard in shards_in(folder):
        if (shard,) not in by_shard:
            discard(draft.folder, folder / shard_name(shard))
    for path in expected_files(draft.folder):
        if path.parent == folder and path.stem.isdecimal():
            discard(draft.folder, path)
    for (shard,), own in by_shard.items():
        own.select(LISTING.names()).write_parquet(listing_path(folder, shard))
    if len(entries):
        hashes = np.frombuffer(b"".join(map(path_hash, entries["path"])), "<u8").reshape(-1, 2)
        columns = np.hstack([hashes, entries.select(Entry._fields).to_numpy().astype("<u8")])
        lookup.parent.mkdir(parents=True, exist_ok=True)
        np.save(lookup, np.ascontiguousarray(columns[np.argsort(hashes[:, 0])].T))
