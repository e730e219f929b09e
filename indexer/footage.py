"""Which sequences show the same footage, in one dataset or in several. It reads no pixels."""

import os
from collections.abc import Iterator

import numpy as np
import polars as pl

from indexer.addresses import ABSOLUTE
from indexer.index import FIRST_ROW, Index
from indexer.matching.record import read_pairs, swapped
from indexer.readers import facts_of
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path

_FOLDER = r"^(.*)/"


def footage_numbers(index: Index) -> dict[str, np.ndarray]:
    """Return a number for each row of each dataset's `sequences`. Sequences of the same footage have the same one.

    Two sequences are the same footage if they share a file or a published name, if `duplicates` has paired them, or if
    a third joins them.
    """
    sequences, count = {}, 0
    for dataset in index.datasets:
        sequences[dataset] = _with_ends(index, dataset).with_row_index("node", count)
        count += len(sequences[dataset])
    names = [each for dataset, rows in sequences.items() for each in _published_names(index, dataset, rows)]
    links = pl.concat([*names, *_shared_files(index, sequences), *_found_pairs(index, sequences)])
    links = links.filter(pl.col("name").is_duplicated())
    numbers = _components(count, links["node"].to_numpy(), links["name"].rank("dense").to_numpy())
    return {dataset: numbers[rows["node"].to_numpy()] for dataset, rows in sequences.items()}


def _with_ends(index: Index, dataset: str) -> pl.DataFrame:
    """Return the dataset's sequences with the paths of their `first` and `last` frames."""
    rows = index.table("sequences", dataset).select("sequence", "num_frames", row=FIRST_ROW).collect()
    frames = MappedTable([array_path(index.generation, "frames", dataset)])
    ends = {"first": rows["row"], "last": rows["row"] + rows["num_frames"] - 1}
    return rows.with_columns(pl.Series(end, frames.take("path", at.to_numpy())) for end, at in ends.items())


def _published_names(index: Index, dataset: str, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    if (name := facts_of(index.manifest[dataset].format).footage_name) is not None:
        yield from (_links(files, name) for files in _files(index, dataset, rows.with_columns(path="first"), "path"))


def _found_pairs(index: Index, sequences: dict[str, pl.DataFrame]) -> Iterator[pl.DataFrame]:
    pairs = read_pairs(index).with_row_index("pair")
    sides = pl.concat([pairs, swapped(pairs)])
    for dataset, rows in sequences.items():
        yield _links(sides.filter(dataset=dataset).join(rows, "sequence"), pl.format("pair {}", "pair"))


def _shared_files(index: Index, sequences: dict[str, pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield each sequence's first and last file, and all files of a video that shares a folder with any sequence."""
    ends = pl.concat(
        files.select("node", "file")
        for dataset, rows in sequences.items()
        for own, end in ((rows, "first"), (rows.filter(pl.col("num_frames") > 1), "last"))
        for files in _files(index, dataset, own, end)
    )
    yield _links(ends, pl.col("file"))
    if not any((rows["num_frames"] > 2).any() for rows in sequences.values()):
        return
    folders = _links(ends, pl.col("file").str.extract(_FOLDER)).unique()
    crowded = folders.filter(pl.col("name").is_duplicated())["node"].implode()
    for dataset, rows in sequences.items():
        if len(videos := rows.filter(pl.col("node").is_in(crowded), pl.col("num_frames") > 2)):
            frames = (
                index.table("frames", dataset)
                .select("sequence", "path")
                .join(videos.lazy().select("sequence", "node"), on="sequence")
            )
            for files in _files(index, dataset, frames.select("node", "path").collect(), "path"):
                yield _links(files, pl.col("file"))


def _files(index: Index, dataset: str, rows: pl.DataFrame, column: str) -> Iterator[pl.DataFrame]:
    """Yield the rows with the absolute `file`, under the root of the build and under the present one."""
    path, file = pl.col(column), pl.col("file")
    for root in {index.manifest[dataset].root, str(index.roots[dataset].resolve())}:
        files = rows.with_columns(file=pl.when(path.str.contains(ABSOLUTE)).then(path).otherwise(f"{root}/" + path))
        winding = files.filter(file.str.contains(r"/\.{1,2}/|(^|[^:])//"))["file"].unique().to_list()
        files = files.with_columns(file.replace(winding, list(map(os.path.normpath, winding)))) if winding else files
        yield files
        if facts_of(index.manifest[dataset].format).has_linked_folders:
            folder = file.str.extract(_FOLDER)
            real = {each: os.path.realpath(each) for each in files.select(folder.unique()).to_series()}
            yield files.with_columns(folder.replace(real) + file.str.strip_prefix(folder))


def _links(rows: pl.DataFrame, name: pl.Expr) -> pl.DataFrame:
    return rows.select("node", name=name).drop_nulls().with_columns(pl.col("name").hash())


def _components(count: int, nodes: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Return for each of `count` nodes the lowest one that it reaches, where nodes[i] has the name names[i]."""
    numbers = np.arange(count)
    while True:
        lowest = np.full(names.max(initial=0) + 1, count)
        np.minimum.at(lowest, names, numbers[nodes])
        if (numbers[nodes] == lowest[names]).all():
            return numbers
        np.minimum.at(numbers, nodes, lowest[names])
        numbers = numbers[numbers]
