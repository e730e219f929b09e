"""The on-disk format: its version, its core tables, and the arrays that loaders map."""

from enum import IntFlag

import pyarrow as pa

FORMAT_VERSION = 2


def table_schema(**columns: pa.DataType) -> pa.Schema:
    """Return the schema of a table with these columns after `dataset` and `sequence`."""
    return pa.schema({"dataset": pa.string(), "sequence": pa.string(), **columns})


_text, _flag, _count, _large, _real = pa.string(), pa.bool_(), pa.int32(), pa.int64(), pa.float32()

# The core tables, which every dataset writes. A reader declares any others in its `Facts`.
# Rows keep one order in every table: by sequence as read, then by track, then by frame.
TABLES: dict[str, pa.Schema] = {
    "sequences": table_schema(
        split=_text,
        category=_text,
        num_frames=_count,
        is_video=_flag,
        num_tracks=_count,
        description=_text,
        label=_count,
    ),
    "frames": table_schema(
        frame=_count,
        number=_large,
        path=_text,
        width=_count,
        height=_count,
        exists=_flag,
        mask_path=_text,
        zip_offset=_large,
        zip_length=_count,
        annotated=_flag,
    ),
    "tracks": table_schema(
        track=_large,
        category=_text,
        num_boxes=_count,
        num_visible=_count,
        first_frame=_count,
        last_frame=_count,
    ),
    "boxes": table_schema(
        track=_large,
        frame=_count,
        x1=_real,
        y1=_real,
        x2=_real,
        y2=_real,
        valid=_flag,
        present=_flag,
        visible=_flag,
        visible_ratio=_real,
        occluded=_flag,
        out_of_view=_flag,
        truncated=_flag,
        is_crowd=_flag,
    ),
    "masks": table_schema(track=_large, frame=_count, width=_count, height=_count, counts=_text),
    "splits": table_schema(split=_text, frame=_count),
    "cameras": table_schema(
        frame=_count,
        fx=pa.float64(),
        fy=pa.float64(),
        cx=pa.float64(),
        cy=pa.float64(),
        rotation=pa.list_(pa.float64()),
        translation=pa.list_(pa.float64()),
    ),
    "packed": table_schema(path=_text, file=_text, offset=_large, length=_large, head=_large),
    "problems": table_schema(path=_text, line=_large, kind=_text, severity=_text, message=_text),
    "inputs": table_schema(
        path=_text,
        kind=_text,
        size=_large,
        modified_ns=_large,
        checksum=_large,
        sought=pa.list_(_text),
        found=pa.list_(_text),
    ),
}

MINED_TABLES = ("items", "embeddings", "neighbours")
DUPLICATES = "duplicates"  # The command, and the folder of what it stores. Those files belong to no one dataset.

# The tables that can have columns of the user's own, with the columns that name a row.
KEYS = {
    "sequences": ("dataset", "sequence"),
    "frames": ("dataset", "sequence", "frame"),
    "tracks": ("dataset", "sequence", "track"),
    "boxes": ("dataset", "sequence", "track", "frame"),
}
# The folders of those columns: of the ones that annotations give, and of the ones that are added to an index.
OWN, ADDED = ({table: f"{origin}_{table}" for table in KEYS} for origin in ("own", "added"))
FRAME_NAME = "_frame"  # Beside added values, what finds their frame again after a refresh has moved it.

# A table is a folder of the index, so a reader cannot give one of its own any of these names.
RESERVED_NAMES = frozenset(
    {*TABLES, *MINED_TABLES, DUPLICATES, *OWN.values(), *ADDED.values()}
    | {"arrays", "mining", "packs", "checksums", "current", "generations"}
)

DATASET_NAME = r"\w[\w.+-]{0,99}"  # It becomes a file name.

# Tables that describe the index rather than the data, and so have no digests.
BUILD_RECORDS = ("packed", "problems", "inputs")

# The table and the column that name each frame's image. Other files are named by columns that end in `_path`.
IMAGE_COLUMN = ("frames", "path")

# A slot is one frame of one track, from its first frame to its last without gaps. That makes finding a
# track's box in a frame an addition, and a range of frames a range of slots.
ARRAYS: dict[str, pa.Schema] = {
    "frames": pa.schema([field for field in TABLES["frames"] if field.name not in ("dataset", "sequence")]),
    "slots": pa.schema({"flags": pa.uint8(), "box": pa.list_(_real, 4), "visible_ratio": _real}),
    # The rows of the table `masks`, by rising slot.
    "masks": pa.schema({"slot": _large, "width": _count, "height": _count, "counts": _text}),
}


class Slot(IntFlag):
    """The bits of a slot's `flags`."""

    ANNOTATED = 1  # It has a row in `boxes`.
    VALID = 2
    PRESENT = 4
    VISIBLE = 8
    CROWD = 16
    ON_DISK = 32  # Its frame's file exists.
    IN_IMAGE = 64  # Its box overlaps the image, as far as the image's size is known.
