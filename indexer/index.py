"""`indexer.open`."""

import os
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path

import polars as pl

from indexer.errors import FramedexError
from indexer.schema import TABLES
from indexer.store.generations import current_generation
from indexer.store.manifest import read_manifest
from indexer.store.writer import table_path

# On `sequences`: the row of `frames` at which each starts.
FIRST_ROW = pl.col("num_frames").cast(pl.Int64).cum_sum() - pl.col("num_frames")

_PARQUET_END = b"PAR1"
_MINED_TABLES = ("items", "embeddings", "neighbours")
_TABLE_NAMES = f"The tables are: {', '.join(TABLES)}; and after mining, {', '.join(_MINED_TABLES)}."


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

    @property
    def items(self) -> pl.LazyFrame:
        return self.table("items")

    @property
    def embeddings(self) -> pl.LazyFrame:
        return self.table("embeddings")

    def neighbours(self, dataset: str, sequence: str, track: int, frame: int, k: int = 10) -> pl.DataFrame:
        """The `k` other tracks that look most like a box, nearest first, each by its nearest item. Searched in Annoy.

        The columns are dataset, sequence, track, frame and distance. A frame that is no item stands for its track's
        nearest item in time. The stored neighbours are `table("neighbours")`.
        """
        from indexer.mining.queries import nearest_tracks

        self._require(dataset)
        return nearest_tracks(self, dataset, sequence, track, frame, k)

    def table(self, name: str, dataset: str | None = None) -> pl.LazyFrame:
        """Any table by name, for all datasets or for one."""
        if name not in (*TABLES, *_MINED_TABLES):
            raise FramedexError(f"There is no table {name!r}. {_TABLE_NAMES}")
        if dataset is not None:
            self._require(dataset)
        if name in _MINED_TABLES:
            from indexer.mining.queries import mined_table

            return mined_table(self, name, dataset)
        paths = [table_path(self.generation, name, each) for each in ([dataset] if dataset else self.manifest)]
        for path in paths:
            _require_whole(path)
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)

    def sql(self, query: str) -> pl.DataFrame:
        """Run a SQL query over the tables."""
        tables, unavailable = {name: self.table(name) for name in TABLES}, {}
        for name in set(_MINED_TABLES).intersection(re.findall(r"\w+", query)):
            try:
                tables[name] = self.table(name)
            except FramedexError as error:  # The word may be only an alias, or part of a string.
                unavailable[f"relation '{name}' was not found"] = error
        try:
            return pl.SQLContext(tables).execute(query).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).split("\n\n")[0]
            failure = FramedexError(f"The query failed: {cause}\n{_TABLE_NAMES}")
            raise next((reason for words, reason in unavailable.items() if words in cause), failure) from None

    def _require(self, dataset: str) -> None:
        if dataset not in self.manifest:
            raise FramedexError(f"{self.path} has no dataset {dataset!r}. It has: {', '.join(self.manifest)}.")

    def __repr__(self) -> str:
        return f"<Index {self.path}: {', '.join(self.manifest)}>"

    def _repr_html_(self) -> str:
        """How a notebook displays it."""
        from indexer.summary import counts

        rows = ["<th>dataset</th><th>format</th><th>sequences</th><th>frames</th><th>boxes</th><th>problems</th>"]
        for name, dataset in self.manifest.items():
            total = counts(self, name).total
            numbers = (f"{number:,}" for number in (total.sequences, total.frames, total.boxes, total.problems))
            rows.append("".join(f"<td>{escape(cell)}</td>" for cell in (name, dataset.format, *numbers)))
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>{escape(str(self.path))}</caption>{body}</table>"


def _require_whole(path: Path) -> None:
    """An interrupted copy of an index leaves such files, and Polars would fail later without naming them."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - len(_PARQUET_END), 0))
            fault = None if file.read() == _PARQUET_END else "is cut off"
    except FileNotFoundError:
        fault = "is missing"
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    if fault:
        raise FramedexError(f"{path}: this file of the index {fault}. Build {path.stem} again.")


def open(path: str | Path, *, roots: Mapping[str, str | Path] | None = None) -> Index:
    """Open an index. `roots` gives the new folder of any dataset that has moved."""
    return Index(path, roots=roots)
