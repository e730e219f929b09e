"""Reading the user's own columns, which lie beside the core tables so that those keep one schema.

`own_<table>/<dataset>.parquet` has those that the dataset's annotations gave, and `added_<table>/<dataset>.parquet`
those of `add_columns`. Each has the table's keys and its rows in their order, so reading needs no join.
"""

from collections.abc import Callable
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.own_values import PREFIX, common_type, is_taken
from indexer.schema import ADDED, KEYS, OWN
from indexer.store.checksums import expected_files
from indexer.store.rewriting import scan_files


def own_columns_in(path: Path) -> dict[str, pa.DataType]:
    """Return the types of a file's own columns."""
    return {field.name: field.type for field in pq.read_schema(path) if not is_taken(field.name)}


class OwnColumns:
    """The own columns of one generation. `table_file` gives the verified file of a folder and a dataset."""

    def __init__(self, generation: Path, table_file: Callable[[str, str], Path]) -> None:
        self._table_file, folders = table_file, {*OWN.values(), *ADDED.values()}
        paths = (path for path in expected_files(generation) if path.parents[1] == generation)
        self._files = [(path.parent.name, path.stem) for path in paths if path.parent.name in folders]
        self._types: dict[str, dict[str, dict[str, pa.DataType]]] = {}

    def types(self, folder: str) -> dict[str, dict[str, pa.DataType]]:
        """Return the columns of each dataset that has a file in the folder."""
        if folder not in self._types:
            datasets = (dataset for own, dataset in self._files if own == folder)
            self._types[folder] = {each: own_columns_in(self._table_file(folder, each)) for each in datasets}
        return self._types[folder]

    def schema(self, table: str) -> pl.Schema:
        """Return a table's own columns over all datasets, each with one type."""
        types: dict[str, list[pa.DataType]] = {}
        for folder in (OWN[table], ADDED[table]) if table in KEYS else ():
            for dataset, stored in self.types(folder).items():
                for name, shown in self.shown_names(table, folder, dataset).items():
                    types.setdefault(shown, []).append(stored[name])
        return pl.DataFrame(pa.schema({name: common_type(own) for name, own in types.items()}).empty_table()).schema

    def beside(self, rows: pl.LazyFrame, table: str, dataset: str) -> pl.LazyFrame:
        """Return all of one dataset's rows of a core table with the columns of `schema`. Those it lacks are null."""
        if not (schema := self.schema(table)):
            return rows
        parts, count = [rows], rows.select(pl.len()).collect().item()
        for folder in (OWN[table], ADDED[table]):
            if shown := self.shown_names(table, folder, dataset):
                path = self._table_file(folder, dataset)
                parts.append(scan_files(pq.read_schema(path), [path]).select(list(shown)).rename(shown).head(count))
        joined = pl.concat(parts, how="horizontal")
        known = joined.collect_schema()
        own = (
            (pl.col(name) if name in known else pl.lit(None)).cast(type).alias(name) for name, type in schema.items()
        )
        return joined.with_columns(own).select(*rows.collect_schema(), *schema)

    def shown_names(self, table: str, folder: str, dataset: str) -> dict[str, str]:
        """Return the name under which each column of a file is shown.

        One of the annotations gives way to an added one of its dataset, or of another table, which `where` would miss.
        """
        stored = self.types(folder).get(dataset, {})
        if folder == ADDED[table] or not stored:
            return {name: name for name in stored}
        files = ((own, each, names) for own in KEYS for each, names in self.types(ADDED[own]).items())
        added = {name for own, each, names in files if own != table or each == dataset for name in names}
        shown: dict[str, str] = {}
        for name in stored:
            shown[name] = name
            while shown[name] in added or (shown[name] != name and shown[name] in stored):
                shown[name] = PREFIX + shown[name]
            added.add(shown[name])
        return shown
