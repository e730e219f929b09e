"""Reading the Parquet tables of one generation. `Index` adds the mined tables and SQL to this."""

from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from indexer.errors import FramedexError
from indexer.forks import require_working_polars
from indexer.readers import built_in_tables, facts_of
from indexer.schema import IMAGE_COLUMN, MINED_TABLES, TABLES
from indexer.store.checksums import is_expected, is_sealed, verified
from indexer.store.digests import Digests
from indexer.store.format_1 import is_format_1, verify_table
from indexer.store.generations import Draft
from indexer.store.layout import GENERATIONS, index_of, reader_tables_in
from indexer.store.manifest import Dataset
from indexer.store.rewriting import scan_files
from indexer.store.writer import table_path

_IN_EVERY_VERSION = ("sequences", "frames", "tracks", "boxes", "splits")


class Tables:
    """The tables that the datasets of one generation have written.

    Attributes:
        path: The index's folder.
        manifest: Each dataset's name, with where it came from.
        roots: Each dataset's name, with the folder that its paths start from.
    """

    def __init__(self, path: Path, generation: Path, manifest: dict[str, Dataset]) -> None:
        self.path, self._generation, self.manifest = path, generation, manifest
        self.roots = {name: Path(dataset.root) for name, dataset in manifest.items()}
        self._digests, self._verified = dict[str, Digests](), set[Path]()

    @staticmethod
    def of_draft(draft: Draft) -> "Tables":
        """Open an unpublished generation as it is now, for a writer that reads what it has written."""
        return Tables(draft.folder.parents[1], draft.folder, dict(draft.datasets))

    @property
    def generation(self) -> Path:
        """The folder of this generation's files."""
        moved = self._generation / GENERATIONS / "000001"  # by the first command that changes a plain copy
        return moved if self._generation == index_of(self._generation) and moved.exists() else self._generation

    @property
    def datasets(self) -> list[str]:
        """The names of the datasets."""
        return list(self.manifest)

    def table(self, name: str, dataset: str | None = None) -> pl.LazyFrame:
        """Return a table by name, with the rows of all datasets or of one. It is empty for those that lack it."""
        require_working_polars()
        if dataset is not None:
            self._require(dataset)
        datasets = [dataset] if dataset else self.datasets
        if (schema := TABLES.get(name) or built_in_tables().get(name)) is not None:
            return scan_files(schema, self._paths(name, datasets))
        # Plug-ins that share a table's name need not give it the same columns.
        parts = [
            scan_files(schemas[name], self._paths(name, [each] if each in datasets else []))
            for each in self.manifest
            if name in (schemas := self._reader_schemas(each))
        ]
        if not parts:
            raise FramedexError(f"There is no table {name!r}. {self._describe_tables()}")
        return pl.concat(parts, how="diagonal_relaxed")

    def table_file(self, name: str, dataset: str) -> Path:
        """Return the Parquet file of one dataset's table. It is verified whole, the first time."""
        path = table_path(self.generation, name, dataset)
        if path not in self._verified:
            verified(self.generation, path)
            is_old = not is_sealed(self.generation, path) and is_format_1(self.generation, dataset)
            self._verified.update(
                verify_table(self.generation, path, self.manifest[dataset].digest) if is_old else [path]
            )
        return path

    def table_names(self) -> list[str]:
        """Return the names of the core tables, of the built-in readers' tables, and of those that plug-ins added."""
        of_datasets = (table for dataset in self.manifest for table in self._reader_schemas(dataset))
        return list(dict.fromkeys([*TABLES, *built_in_tables(), *of_datasets]))

    def file_columns(self, dataset: str) -> list[tuple[str, str]]:
        """Return each (table, column) that names files of the dataset. The frames' images come first."""
        return [IMAGE_COLUMN] + [
            (table, column.name)
            for table, schema in (TABLES | self._reader_schemas(dataset)).items()
            for column in schema
            if column.name.endswith("_path") and column.type == pa.string()
        ]

    def digests(self, dataset: str) -> Digests:
        """Return the digests of the dataset's columns, which tell whether its values have changed."""
        if dataset not in self._digests:
            self._digests[dataset] = Digests(self.generation, dataset, self.manifest[dataset].digest)
        return self._digests[dataset]

    def _reader_schemas(self, dataset: str) -> dict[str, pa.Schema]:
        """Return the tables that the dataset's reader declares, and those of a plug-in that only the files tell of."""
        schemas = facts_of(self.manifest[dataset].format).schemas()
        for table in reader_tables_in(self.generation, dataset):
            if table not in built_in_tables():
                stored = pq.read_schema(self.table_file(table, dataset))
                schemas[table] = pa.schema({each.name: each.type for each in (*schemas.get(table, ()), *stored)})
        return schemas

    def _paths(self, table: str, datasets: list[str]) -> list[Path]:
        return [self.table_file(table, each) for each in datasets if self._has_table(table, each)]

    def _has_table(self, name: str, dataset: str) -> bool:
        """Return whether the dataset wrote the table. One that is lost counts too, so that it is an error."""
        path = table_path(self.generation, name, dataset)
        if is_expected(self.generation, path) or name in _IN_EVERY_VERSION:
            return True
        return path.parent.exists() and is_format_1(self.generation, dataset)  # That format wrote every table.

    def _describe_tables(self) -> str:
        return f"The tables are: {', '.join(self.table_names())}; and after mining, {', '.join(MINED_TABLES)}."

    def _require(self, dataset: str) -> None:
        if dataset not in self.manifest:
            raise FramedexError(f"{self.path} has no dataset {dataset!r}. It has: {', '.join(self.manifest)}.")
