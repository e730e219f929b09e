"""`indexer.open`."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from indexer.errors import FramedexError
from indexer.schema import TABLES
from indexer.store.generations import current_generation
from indexer.store.manifest import read_manifest
from indexer.store.writer import table_path


class Index:
    """One generation of an index. A later build does not change what it sees.

    Each table is a Polars LazyFrame. `roots` maps each dataset's name to the folder that its paths start from.
    `generation` is the folder of this generation's files, and `manifest` says where each dataset came from.
    """

    def __init__(self, path: str | Path, *, roots: Mapping[str, str | Path] | None = None) -> None:
        self.path = Path(path).absolute()
        self.generation = current_generation(Path(path))
        self.manifest = read_manifest(self.generation)
        self.roots = {name: Path(dataset.root) for name, dataset in self.manifest.items()}
        for name, root in (roots or {}).items():
            self._require(name)
            self.roots[name] = Path(root).expanduser().absolute()

    @property
    def datasets(self) -> list[str]:
        return list(self.manifest)

    @property
    def sequences(self) -> pl.LazyFrame:
        return self.table("sequences")

    @property
    def frames(self) -> pl.LazyFrame:
        return self.table("frames")

    @property
    def tracks(self) -> pl.LazyFrame:
        return self.table("tracks")

    @property
    def boxes(self) -> pl.LazyFrame:
        return self.table("boxes")

    @property
    def splits(self) -> pl.LazyFrame:
        return self.table("splits")

    @property
    def cameras(self) -> pl.LazyFrame:
        return self.table("cameras")

    @property
    def candidates(self) -> pl.LazyFrame:
        return self.table("candidates")

    @property
    def problems(self) -> pl.LazyFrame:
        return self.table("problems")

    def table(self, name: str, dataset: str | None = None) -> pl.LazyFrame:
        """Any table by name, for all datasets or for one."""
        if name not in TABLES:
            raise FramedexError(f"There is no table {name!r}. The tables are: {', '.join(TABLES)}.")
        if dataset is not None:
            self._require(dataset)
        paths = [table_path(self.generation, name, each) for each in ([dataset] if dataset else self.manifest)]
        for path in paths:
            if not path.is_file():
                raise FramedexError(f"{path}: this file of the index is missing. Build {path.stem} again.")
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)

    def sql(self, query: str) -> pl.DataFrame:
        """Run a SQL query over the tables."""
        try:
            return pl.SQLContext({name: self.table(name) for name in TABLES}).execute(query).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).split("\n\n")[0]
            raise FramedexError(f"The query failed: {cause}\nThe tables are: {', '.join(TABLES)}.") from None

    def _require(self, dataset: str) -> None:
        if dataset not in self.manifest:
            raise FramedexError(f"{self.path} has no dataset {dataset!r}. It has: {', '.join(self.manifest)}.")

    def __repr__(self) -> str:
        return f"<Index {self.path}: {', '.join(self.manifest)}>"


def open(path: str | Path, *, roots: Mapping[str, str | Path] | None = None) -> Index:
    """Open an index. `roots` gives the new folder of any dataset that has moved."""
    return Index(path, roots=roots)
