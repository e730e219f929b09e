"""From CO3D's set lists, evaluation batches and users' lists of frames to rows of the catalog."""

import json
import operator
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import polars as pl

from loader.parts import Catalog, FramedexError

Frames = Iterable[Sequence[Any]]  # each (sequence, frame number) or (sequence, frame number, path)
Batches = Iterable[Frames] | Iterable[Iterable[int]]  # of frames, or of positions among the chosen frames
Entry = tuple[str, int, str | None]

NONE = -1
_KEYS = ["dataset", "sequence"]
_ROW = (pl.col("first_row") + pl.col("frame")).alias("row")
# Where a category is the root, the index's paths lack the first folder that lists give.
_IS_OTHER_PATH = (pl.col("image") != pl.col("path")) & (pl.col("image").str.replace("^[^/]*/", "") != pl.col("path"))
_REMEDY = "Loosen the filters, or pass remove_missing_indices=True."


class Subsets(NamedTuple):
    """`code` gives each frame's place in `names`, or NONE."""

    names: list[str]
    code: np.ndarray


def entries_of(frames: Frames) -> list[Entry]:
    try:
        return [_entry(*frame) for frame in frames]
    except (OverflowError, TypeError, ValueError):
        raise ValueError("a listed frame must be (sequence, frame number) or (sequence, frame number, path)") from None


def batches_of(batches: Batches) -> list[list[Any]]:
    """Return batches that all hold entries, or that all hold positions."""
    try:
        listed: list[list[Any]] = [list(batch) for batch in batches]
        if all(isinstance(each, SupportsIndex) for batch in listed for each in batch):
            return [list(map(operator.index, batch)) for batch in listed]
    except TypeError:
        raise ValueError("evaluation batches must be lists of frames, or lists of whole positions") from None
    return list(map(entries_of, listed))


def _entry(sequence: Any, number: Any, path: Any = None) -> Entry:
    if not isinstance(sequence, str) or number != int(number) or abs(number) >= 2**63:
        raise ValueError
    return sequence, int(number), None if path is None else str(path)


def sequences_of(catalog: Catalog) -> pl.DataFrame:
    """Return each sequence's `first_row` in the catalog, and the number of the annotation `file` that it is from."""
    files = catalog.table("co3d_sequences").select(*_KEYS, file=pl.struct("dataset", "folder").rle_id())
    return files.collect().with_columns(first_row=pl.Series(catalog.sequences.first_row))


def subsets_of(catalog: Catalog, subset_list: str | None, wanted: tuple[str, ...] | None) -> Subsets:
    """Return each frame's subset: of several, the last listed among those wanted."""
    if subset_list is not None and _is_path(subset_list):
        members = _from_file(catalog, Path(subset_list).expanduser())
    else:
        needed = subset_list is not None or wanted is not None
        members = [each for name in catalog.datasets for each in _from_index(catalog, name, subset_list, needed)]
    names = list(dict.fromkeys(name for name, _, _ in members))
    if wanted is not None and not set(wanted) & set(names):
        raise FramedexError(f"No frame is in the subsets {list(wanted)}. The set list has: {', '.join(names)}.")
    code, latest = np.full(len(catalog.frames.table), NONE, np.int16), np.full(len(catalog.frames.table), NONE)
    for name, rows, places in members:
        if wanted is None or name in wanted:
            later = places > latest[rows]
            code[rows[later]], latest[rows[later]] = names.index(name), places[later]
    return Subsets(names, code)


def stored_batches(catalog: Catalog, name: str | None, required: bool) -> pl.DataFrame:
    """Return the entries of the index's evaluation batches, as `locate` returns them."""
    tables = []
    for dataset in catalog.datasets:
        table = catalog.index.table("eval_batches", dataset)
        known = table.select(pl.col("name").unique().sort()).collect()["name"].to_list()
        own = name if name is None or not _is_path(name) else Path(name).stem.removeprefix("set_lists_")
        chosen = _one_of(known, own, f"{dataset}'s evaluation batches", "eval_batches")
        tables.append(table.filter(name=chosen))
    found = pl.concat(tables).join(sequences_of(catalog).lazy(), on=_KEYS).sort("file", "batch", "slot").collect()
    if required and found.select((pl.len().over("file") < pl.col("num_entries")).any()).item():
        raise FramedexError(
            "The evaluation batches name sequences that are not in the index; see its `problems`. "
            "Mend those, or pass remove_missing_indices=True."
        )
    located = found.select("sequence", "number", "image", _ROW, batch=pl.struct("file", "batch").rle_id())
    return _with_checked_paths(catalog, located)


def locate(catalog: Catalog, batches: Sequence[Sequence[Entry]]) -> pl.DataFrame:
    """Return one row per entry, in order, with its `batch`, `sequence`, `number` and `row` (null if unknown)."""
    schema = {"batch": pl.Int64, "sequence": pl.String, "number": pl.Int64, "image": pl.String}
    entries = pl.DataFrame([(at, *entry) for at, batch in enumerate(batches) for entry in batch], schema, orient="row")
    frames = catalog.table("frames").select("sequence", "number").with_row_index("row")
    found = entries.lazy().join(frames, on=["sequence", "number"], how="left", maintain_order="left").collect()
    if len(found) > len(entries):
        raise FramedexError("A listed frame is in several datasets, under one sequence name. Choose with `datasets`.")
    return _with_checked_paths(catalog, found)


def at_positions(batches: Sequence[Sequence[int]], rows: np.ndarray, required: bool) -> pl.DataFrame:
    """Return the `batch` and the `row` of each position that `rows` has. Negative positions count from the end."""
    found = []
    for number, batch in enumerate(batches):
        for position in batch:
            if -len(rows) <= position < len(rows):
                found.append((number, int(rows[position])))
            elif required:
                raise FramedexError(f"Batch {number} has position {position} of only {len(rows)} frames. {_REMEDY}")
    return pl.DataFrame(found, {"batch": pl.Int64, "row": pl.Int64}, orient="row")


def among(entries: pl.DataFrame, rows: np.ndarray, required: bool) -> pl.DataFrame:
    """Return the entries whose frame is one of `rows`."""
    is_kept = np.isin(entries["row"].cast(pl.Int64).fill_null(NONE).to_numpy(), rows)
    if required and not is_kept.all():
        first = entries.row(int(is_kept.argmin()), named=True)
        cause = "is not in the index" if first["row"] is None else "was filtered out, or is missing from the disk"
        others = f"{(~is_kept).sum()} of the {len(entries)} listed frames are missing"
        raise FramedexError(f"Frame {first['number']} of {first['sequence']} {cause}; {others}. {_REMEDY}")
    if not is_kept.any():
        raise FramedexError("None of the listed frames is left. Check the list and the filters.")
    return entries.filter(is_kept)


def _with_checked_paths(catalog: Catalog, entries: pl.DataFrame) -> pl.DataFrame:
    stated = entries.drop_nulls(["row", "image"])
    paths = pl.Series(catalog.frames.table.take("path", stated["row"].cast(pl.Int64).to_numpy()))
    wrong = stated.with_columns(path=paths).filter(_IS_OTHER_PATH)
    for sequence, number, image, path in wrong.select("sequence", "number", "image", "path").iter_rows():
        raise FramedexError(f"Frame {number} of {sequence} is {path}, but the list says {image}. Correct the list.")
    return entries


# A subset's name, its frames' rows, and where each is listed.
_Members = tuple[str, np.ndarray, np.ndarray]


def _from_index(catalog: Catalog, dataset: str, subset_list: str | None, needed: bool) -> list[_Members]:
    by_frame = catalog.index.table("splits", dataset).filter(pl.col("frame").is_not_null())
    splits = by_frame.select(pl.col("split").unique()).collect(engine="streaming")["split"].sort().to_list()
    lists = sorted({split.rpartition("/")[0] for split in splits})
    if not needed and len(lists) != 1:
        return []
    chosen = _one_of(lists, subset_list, f"{dataset}'s set lists", "subset_list")
    codes = {split: code for code, split in enumerate(splits) if split.rpartition("/")[0] == chosen}
    code = pl.col("split").replace_strict(codes, default=None, return_dtype=pl.Int16)
    with_starts = by_frame.join(sequences_of(catalog).lazy(), on=_KEYS, maintain_order="left")
    listed = with_starts.select(_ROW, code).drop_nulls().collect(engine="streaming")
    rows, places = listed["row"].to_numpy(), {split: np.flatnonzero(listed["split"] == codes[split]) for split in codes}
    return [(split.rpartition("/")[2], rows[at], at) for split, at in places.items()]


def _from_file(catalog: Catalog, path: Path) -> list[_Members]:
    try:
        subsets = {name: entries_of(frames) for name, frames in json.loads(path.read_bytes()).items()}
    except (AttributeError, OSError, RecursionError, ValueError) as error:
        form = '{"subset": [[sequence, frame number, path], ...], ...}'
        raise FramedexError(f"{path}: cannot read this set list ({error}). Write it as {form}.") from None
    frames, members = catalog.table("frames").select("path").with_row_index("row").collect(), []
    for place, (name, entries) in enumerate(subsets.items()):
        images = pl.Series([image for _, _, image in entries], dtype=pl.String)
        either = pl.concat([images, images.str.replace("^[^/]*/", "")])
        rows = frames.filter(pl.col("path").is_in(either.implode()))["row"].to_numpy()
        members.append((name, rows, np.full(len(rows), place)))
    return members


def _is_path(name: str) -> bool:
    return "/" in name or name.lower().endswith(".json")


def _one_of(known: list[str], name: str | None, what: str, option: str) -> str:
    if name is None and len(known) == 1:
        return known[0]
    if name is None or name not in known:
        fault = f"Choose among {what} with {option}=NAME" if name is None else f"{name!r} is not among {what}"
        raise FramedexError(f"{fault}. There are: {', '.join(each or 'set_lists.json' for each in known) or 'none'}.")
    return name
