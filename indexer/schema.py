"""The on-disk format: its version, its tables, and the arrays that loaders map."""

from enum import IntFlag

import pyarrow as pa

FORMAT_VERSION = 1


def _table(**columns: pa.DataType) -> pa.Schema:
    return pa.schema({"dataset": pa.string(), "sequence": pa.string(), **columns})


_text, _flag, _count, _large, _real = pa.string(), pa.bool_(), pa.int32(), pa.int64(), pa.float32()

# Rows keep one order in every table: by sequence as read, then by track, then by frame.
TABLES: dict[str, pa.Schema] = {
    "sequences": _table(
        split=_text,
        category=_text,
        num_frames=_count,
        is_video=_flag,
        num_tracks=_count,
        description=_text,
        label=_count,
    ),
    "frames": _table(
        frame=_count,
        number=_large,
        path=_text,
        width=_count,
        height=_count,
        exists=_flag,
        mask_path=_text,
        zip_offset=_large,
        zip_length=_count,
    ),
    "tracks": _table(
        track=_large,
        category=_text,
        num_boxes=_count,
        num_visible=_count,
        first_frame=_count,
        last_frame=_count,
    ),
    "boxes": _table(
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
    "masks": _table(track=_large, frame=_count, width=_count, height=_count, counts=_text),
    "splits": _table(split=_text, frame=_count),
    "cameras": _table(
        frame=_count,
        fx=pa.float64(),
        fy=pa.float64(),
        cx=pa.float64(),
        cy=pa.float64(),
        rotation=pa.list_(pa.float64()),
        translation=pa.list_(pa.float64()),
    ),
    "snippets": _table(frame=_count, city=_text, disparity_path=_text, baseline=pa.float64()),
    "vehicle": _table(
        frame=_count,
        timestamp_ns=_large,
        **dict.fromkeys(("speed", "yaw_rate", "heading", "latitude", "longitude", "temperature"), pa.float64()),
    ),
    "candidates": _table(
        frame=_count,
        frame_state=_text,
        subseq_state=_text,
        search_x1=_real,
        search_y1=_real,
        search_x2=_real,
        search_y2=_real,
        target_row=_real,
        target_column=_real,
        candidate_scores=pa.list_(_real),
        candidate_rows=pa.list_(_real),
        candidate_columns=pa.list_(_real),
    ),
    "co3d_sequences": _table(
        folder=_text,
        camera_quality_score=_real,
        point_cloud_path=_text,
        point_cloud_quality_score=_real,
        num_points=_large,
        video=_text,
        video_length=_real,
    ),
    "co3d_frames": _table(
        frame=_count,
        position=_count,
        timestamp=pa.float64(),
        frame_type=_text,
        redacted=_flag,
        mask_mass=pa.float64(),
        depth_path=_text,
        depth_scale=pa.float64(),
        depth_mask_path=_text,
    ),
    "eval_batches": _table(
        name=_text, batch=_count, slot=_count, frame=_count, number=_large, image=_text, num_entries=_count
    ),
    "packed": _table(path=_text, file=_text, offset=_large, length=_large, head=_large),
    "problems": _table(path=_text, line=_large, kind=_text, severity=_text, message=_text),
    "inputs": _table(path=_text, kind=_text, size=_large, modified_ns=_large, checksum=_large),
}

# The values of `frame_state` and `subseq_state` in `candidates`.
FRAME_STATES, SUBSEQ_STATES = ("H", "G", "K", "J"), ("HH", "HK", "HG")

# Tables that describe the index rather than the data, and so stay out of a dataset's content digest.
BUILD_RECORDS = ("packed", "problems", "inputs")

# Each (table, column) that names files of the dataset. The images come first.
IMAGE_COLUMN = ("frames", "path")
FILE_COLUMNS = (
    IMAGE_COLUMN,
    *((table, column) for table, schema in TABLES.items() for column in schema.names if column.endswith("_path")),
)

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
