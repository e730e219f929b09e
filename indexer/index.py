"""Opening an index, and querying it."""

import re
from collections.abc import Mapping
from functools import cached_property
from html import escape
from pathlib import Path

import numpy as np
import polars as pl

from indexer.addresses import is_address, place_named, require_local
from indexer.errors import FramedexError
from indexer.forks import require_working_polars
from indexer.media.named_frames import NamedFrames
from indexer.mining.queries import mined_table, nearest_tracks
from indexer.schema import KEYS, MINED_TABLES
from indexer.store.format_1 import is_format_1
from indexer.store.layout import current_generation, numbered_generation
from indexer.store.locks import Hold
from indexer.store.manifest import read_manifest
from indexer.store.older_frames import has_box
from indexer.store.own_columns import OwnColumns
from indexer.store.uploads import cached_generation
from indexer.summary import counts
from indexer.tables import Tables

# On `sequences`: the row of `frames` at which each starts.
FIRST_ROW = pl.col("num_frames").cast(pl.Int64).cum_sum() - pl.col("num_frames")

_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/""", re.DOTALL)
# Polars would run these on a copy in memory, and report success. One may also follow a WITH clause.
_WRITES = re.compile(
    r"^[\s(;]*(update|delete|insert|merge|truncate|create|alter|drop)\b|\b(delete\s+from|insert\s+into)\b|"
    r"\bupdate\b.*\bset\b",
    re.IGNORECASE | re.DOTALL,
)


class Index(Tables):
    """An open index, whose tables are Polars LazyFrames. Get one from `indexer.open` or `indexer.build`.

    It stays on the generation that it was opened on: a later build does not change what it sees, and pruning spares it.

    Attributes:
        path: The index's folder.
        roots: Each dataset's name, with the folder that its paths start from.
        manifest: Each dataset's name, with its format, root and options.
        generation: The folder of this generation's files.
        snapshot: Whether loaders and exports accept tables whose annotation files have changed since the build.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        roots: Mapping[str, str | Path] | None = None,
        snapshot: bool = False,
        generation: int | None = None,
    ) -> None:
        path = place_named(path)
        if generation is not None:
            folder = numbered_generation(require_local(path), generation)
        else:
            folder = cached_generation(path) if is_address(path) else current_generation(path)
        self.snapshot, self._hold = snapshot, Hold(folder)
        super().__init__(path, folder, read_manifest(folder))
        self._frames: dict[str, NamedFrames] = {}
        self._annotated: dict[str, pl.LazyFrame] = {}
        for name, root in (roots or {}).items():
            self._require(name)
            self.roots[name] = place_named(root)

    @property
    def sequences(self) -> pl.LazyFrame:
        """The table with one row per video or still image."""
        return self.table("sequences")

    @property
    def frames(self) -> pl.LazyFrame:
        """The table with one row per frame, even if its file is missing."""
        return self.table("frames")

    @property
    def tracks(self) -> pl.LazyFrame:
        """The table with one row per object."""
        return self.table("tracks")

    @property
    def boxes(self) -> pl.LazyFrame:
        """The table with one row per object in a frame."""
        return self.table("boxes")

    @property
    def splits(self) -> pl.LazyFrame:
        """The table with one row per sequence or frame on a named list."""
        return self.table("splits")

    @property
    def cameras(self) -> pl.LazyFrame:
        """The table with one row per frame that has a camera."""
        return self.table("cameras")

    @property
    def candidates(self) -> pl.LazyFrame:
        """The table with one row per frame for which KeepTrack's candidates give a state."""
        return self.table("candidates")

    @property
    def problems(self) -> pl.LazyFrame:
        """The table with one row per fault that a build or a check recorded."""
        return self.table("problems")

    @property
    def items(self) -> pl.LazyFrame:
        """The table with one row per mined box. It needs a mining."""
        return self.table("items")

    @property
    def embeddings(self) -> pl.LazyFrame:
        """The table with one vector per mined box. It needs a mining."""
        return self.table("embeddings")

    def read_frame(self, dataset: str, sequence: str, frame: int) -> np.ndarray:
        """Return a frame as uint8 (H, W, 3) in RGB, from its file, its zip or the pack.

        `frame` is the 0-based position in the sequence. A missing or damaged file raises `UnreadableFile`.
        """
        self._require(dataset)
        if dataset not in self._frames:
            self._frames[dataset] = NamedFrames(self, dataset)
        return self._frames[dataset].pixels(sequence, frame)

    def neighbours(self, dataset: str, sequence: str, track: int, frame: int, k: int = 10) -> pl.DataFrame:
        """Return the `k` other tracks that look most like a box, nearest first. It needs a mining.

        Each track is one row, for its nearest mined box: dataset, sequence, track, frame and distance. If the given
        frame was not mined, its track's nearest mined frame is used. This searches the Annoy index;
        `table("neighbours")` has the neighbours that were stored.
        """
        self._require(dataset)
        return nearest_tracks(self, dataset, sequence, track, frame, k)

    def table(self, name: str, dataset: str | None = None) -> pl.LazyFrame:
        """Return a table by name, with the rows of all datasets or of one. It is empty for those that lack it."""
        if dataset is not None:
            self._require(dataset)
        if name in MINED_TABLES:
            return mined_table(self, name, dataset)
        require_working_polars()
        datasets = [dataset] if dataset else self.datasets
        is_older = name == "frames" and any(is_format_1(self.generation, each) for each in datasets)
        if is_older or (name in KEYS and self._own_columns.schema(name)):
            return pl.concat(self._own_columns.beside(self._core_table(name, each), name, each) for each in datasets)
        return super().table(name, dataset)

    @cached_property
    def _own_columns(self) -> OwnColumns:
        # A method of this object would make a cycle, which would keep an index that nobody uses from being pruned.
        return OwnColumns(self.generation, Tables(self.path, self._generation, self.manifest).table_file)

    def _core_table(self, name: str, dataset: str) -> pl.LazyFrame:
        rows = super().table(name, dataset)
        if name != "frames" or not is_format_1(self.generation, dataset):
            return rows
        if dataset not in self._annotated:
            self._annotated[dataset] = pl.LazyFrame({"annotated": has_box(self.generation, dataset)})
        return pl.concat([rows.drop("annotated"), self._annotated[dataset]], how="horizontal")

    def sql(self, query: str) -> pl.DataFrame:
        """Run a query in Polars' SQL dialect over the tables, and return its rows. Every int32 column is int64 here."""
        if _WRITES.search(_QUOTED_OR_COMMENT.sub(" ", query)):
            raise FramedexError("Queries only read. To change the tables, edit the dataset and run `framedex build`.")
        tables, unavailable = {}, {}
        words = set(re.findall(r"\w+", query.lower()))  # Opening a table verifies it, so only those named are opened.
        names = [name for name in (*self.table_names(), *MINED_TABLES) if name.lower() in words]
        for name in self.table_names() if {"show", "tables"} <= words else names:
            try:
                tables[name] = self.table(name)
            except FramedexError as error:  # The word may be only an alias, or part of a string.
                unavailable[f"relation '{name}' was not found"] = error
        # Sums and products keep their type, and would wrap around at 32 bits.
        tables = {name: table.cast({pl.Int32: pl.Int64}) for name, table in tables.items()}
        try:
            return pl.SQLContext(tables).execute(query).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).split("\n\n")[0]
            failure = FramedexError(f"The query failed: {cause}\n{self._describe_tables()}")
            raise next((reason for words, reason in unavailable.items() if words in cause), failure) from None

    def __repr__(self) -> str:
        return f"<Index {self.path}: {', '.join(self.manifest)}>"

    def _repr_html_(self) -> str:
        """Return the summary that a notebook displays."""
        rows = ["<th>dataset</th><th>format</th><th>sequences</th><th>frames</th><th>boxes</th><th>problems</th>"]
        for name, dataset in self.manifest.items():
            total = counts(self, name).total
            numbers = (f"{number:,}" for number in (total.sequences, total.frames, total.boxes, total.problems))
            rows.append("".join(f"<td>{escape(cell)}</td>" for cell in (name, dataset.format, *numbers)))
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>{escape(str(self.path))}</caption>{body}</table>"


def open(
    path: str | Path,
    *,
    roots: Mapping[str, str | Path] | None = None,
    snapshot: bool = False,
    generation: int | None = None,
) -> Index:
    """Open an index. `roots` gives the new folder of any dataset that has moved.

    The index and the roots may be addresses such as `s3://bucket/name`.
    Loaders and exports refuse a dataset whose annotations have changed since its build, unless `snapshot` is set.
    `generation` is the number of one to open in place of the newest, such as a loader's saved state names.
    """
    return Index(path, roots=roots, snapshot=snapshot, generation=generation)


def reopened(index: Index, generation: int | None = None) -> Index:
    """Return a generation, by default the newest, with the roots that the user gave for the datasets that it has."""
    newest = Index(require_local(index.path), snapshot=index.snapshot, generation=generation)
    for name, root in index.roots.items():
        if name in newest.roots and root != Path(index.manifest[name].root):
            newest.roots[name] = root
    return newest
