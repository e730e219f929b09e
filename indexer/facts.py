"""What a reader declares about its format, so that other code can act on it without knowing the format's name."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import polars as pl
import pyarrow as pa

from indexer.schema import RESERVED_NAMES, table_schema

SizedFrames = Literal["every", "first", "none"]


def _no_split(sequence: str) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """Describes a format whose file is not a dataset, but adds one table to a dataset of another format.

    The table has the format's name. The reader's `scan` returns the file's entries by sequence.

    Attributes:
        format: The format of the datasets that can take the file.
        title: That format's name as messages spell it.
        rows: Turns one sequence's entry into rows of the table. It is also given the number of frames, the frames
            with a visible box, and a function that reports a fault.
    """

    format: str
    title: str
    rows: Callable[[Any, int, Collection[int], Callable[[str], None]], list[dict[str, Any]]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Facts:
    """What is true of every dataset of one format. A reader declares it as `FACTS = Facts(...)`.

    Facts are looked up by the format's name when they are needed, so an index that was built earlier has them too.
    They are pickled for worker processes, so give module-level functions rather than lambdas.

    Attributes:
        has_occlusion_labels: A box that is not fully visible stands for an occlusion. Clips can then span one.
        is_snippet: A sequence is one annotated frame with some frames around it, and is drawn like a still image.
        is_subsampled: Only every few frames of a video are stored, and their `number` counts the video's frames.
        has_short_tracks: Tracks have so few labelled frames that a pair must be two different ones.
        repeats_others: The dataset has so many videos that, in passes without weights, every other dataset comes this
            many times beside it. Another such dataset is repeated only for one with a lower number.
        sized_frames: Which frames of a sequence must have the recorded size: "every" one if the annotations state
            each size, the "first" if the reader measured one frame for all, or "none" if no label depends on it.
        has_16_bit_masks: The files in `mask_path` are 16-bit grey images of object ids, not palette images.
        class_numbers: The number that models are given for each category of a snippet's instances.
        has_split_lists: A complete copy says which sequences are held out, so a build warns of one that does not.
        published_split: Returns the split that the authors gave a sequence, or None. It is asked about the names
            of the sequences that are on no list.
        lists_are_splits: Each of a sequence's lists is a split, whatever it is called. One whose name means neither
            train, val nor test is held out.
        unlisted_are_val: Every sequence is in train or val. In a copy without the val list, those that the train
            list leaves out are held out.
        footage_name: A Polars expression that gives sequences of the same footage the same text, in any dataset, or
            null. It sees `sequence`, `num_frames`, and the first frame's relative `path` and absolute `file`.
        has_linked_folders: Users often gather such a dataset by linking to other datasets' folders, so links are
            followed when footage is compared.
        paths_may_leave_root: The user wrote the paths, so `..` in one is not a fault.
        frame_sized_files: The `_path` columns, besides `mask_path`, whose images must have their frame's size.
        tables: The reader's own tables, as {table: {column: Arrow type}} without `dataset` and `sequence`. It fills
            them through `Sequence.rows`. A column holds flags, numbers, text or lists of those. `frame` is a position
            in the sequence, and a text column that ends in `_path` names files, which are checked and packed.
        attachment: Set if a file of this format is not a dataset, but adds a table to one.
    """

    has_occlusion_labels: bool = True
    is_snippet: bool = False
    is_subsampled: bool = False
    has_short_tracks: bool = False
    repeats_others: int = 1
    sized_frames: SizedFrames = "first"
    has_16_bit_masks: bool = False
    class_numbers: Mapping[str, int] = field(default_factory=dict)
    has_split_lists: bool = False
    published_split: Callable[[str], str | None] = _no_split
    lists_are_splits: bool = False
    unlisted_are_val: bool = False
    footage_name: pl.Expr | None = None
    has_linked_folders: bool = False
    paths_may_leave_root: bool = False
    frame_sized_files: tuple[str, ...] = ()
    tables: Mapping[str, Mapping[str, pa.DataType]] = field(default_factory=dict)
    attachment: Attachment | None = None

    def __post_init__(self) -> None:
        if self.sized_frames not in get_args(SizedFrames):
            raise ValueError(f"sized_frames must be one of {get_args(SizedFrames)}, not {self.sized_frames!r}")
        for table, columns in self.tables.items():
            if table in RESERVED_NAMES or not re.fullmatch(r"[a-z][a-z0-9_]*", table):
                taken = ", ".join(sorted(RESERVED_NAMES))
                raise ValueError(f"a table cannot be named {table!r}; use a-z, 0-9 and _, and none of: {taken}")
            for column, type in columns.items():
                if column in ("dataset", "sequence"):
                    raise ValueError(f"every table gets the column {column}; leave it out of {table}")
                if not _is_storable(type):
                    kinds = "pa.bool_(), a number, pa.string() or a pa.list_ of those"
                    raise ValueError(f"{table}.{column} cannot have the type {type!r}; use {kinds}")
                if column == "frame" and not pa.types.is_signed_integer(type):
                    raise ValueError(f"{table}.frame is a position in the sequence; give it the type pa.int32()")

    def schemas(self) -> dict[str, pa.Schema]:
        """Return the schema of each of the reader's own tables."""
        return {table: table_schema(**columns) for table, columns in self.tables.items()}


def _is_storable(type: pa.DataType) -> bool:
    if isinstance(type, pa.ListType):
        return _is_storable(type.value_type)
    plain = pa.bool_(), pa.float32(), pa.float64(), pa.string()
    return isinstance(type, pa.DataType) and (type in plain or pa.types.is_integer(type))
