"""CO3D v1 and v2: a folder per category, each with two `.jgz` files, set lists and evaluation batches."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.documents import RECORD_FAULTS, cause_of, read_gzipped_json
from indexer.readers.co3d.annotations import Frame, Paths, parse_frame, sequence_of
from indexer.readers.co3d.lists import add_eval_batches, add_set_lists
from indexer.records import Sequence

_FRAMES, _SEQUENCES = "frame_annotations.jgz", "sequence_annotations.jgz"
_TABLES = {
    "co3d_sequences": {
        "folder": pa.string(),
        "camera_quality_score": pa.float32(),
        "point_cloud_path": pa.string(),
        "point_cloud_quality_score": pa.float32(),
        "num_points": pa.int64(),
        "video": pa.string(),
        "video_length": pa.float32(),
    },
    "co3d_frames": {
        "frame": pa.int32(),
        "position": pa.int32(),
        "timestamp": pa.float64(),
        "frame_type": pa.string(),
        "redacted": pa.bool_(),
        "mask_mass": pa.float64(),
        "depth_path": pa.string(),
        "depth_scale": pa.float64(),
        "depth_mask_path": pa.string(),
    },
    "eval_batches": {
        "name": pa.string(),
        **dict.fromkeys(("batch", "slot", "frame"), pa.int32()),
        "number": pa.int64(),
        "image": pa.string(),
        "num_entries": pa.int32(),
    },
}

FACTS = Facts(sized_frames="every", tables=_TABLES)


def detect(files: Files) -> bool:
    return any(files.has(join(folder, _FRAMES)) for folder in ("", *files.sample("")))


def scan(files: Files) -> Iterator[Job]:
    for folder in [""] if files.has(_FRAMES) else files.folders():
        if files.has(join(folder, _FRAMES)) or files.has(join(folder, _SEQUENCES)):
            yield Job(None, partial(_read_category, folder=folder))


def _read_category(files: Files, folder: str) -> list[Sequence]:
    """Read one category's sequences, in the order of its sequence file."""
    paths = Paths(files, folder)
    frames, records = _frames(files, paths), _sequence_records(files, join(folder, _SEQUENCES))
    sequences = {}
    for name in [*(name for name in records if name in frames), *(name for name in frames if name not in records)]:
        files.sequence = name
        if records and name not in records:
            message = "the sequence is not listed, so it has no scores or point cloud; fetch the file again"
            files.report("unlisted_sequence", message, join(folder, _SEQUENCES), severity="warning")
        try:
            sequences[name] = sequence_of(name, frames.pop(name), records.get(name, {}), paths)
        except (*RECORD_FAULTS, UnreadableFile) as error:
            message = f"the sequence is left out ({cause_of(error)}); correct its record"
            files.report("bad_record", message, join(folder, _SEQUENCES))
    files.sequence = None
    add_set_lists(files, paths, sequences)
    add_eval_batches(files, folder, sequences)
    return list(sequences.values())


def _frames(files: Files, paths: Paths) -> dict[str, dict[int, Frame]]:
    """Read the frame annotations, by sequence and frame number."""
    path = join(paths.folder, _FRAMES)
    frames: dict[str, dict[int, Frame]] = defaultdict(dict)
    faults, first_fault = 0, ""
    for position, record in enumerate(_records(files, path)):
        try:
            name, frame = parse_frame(record, position, paths)
            if frames[name].setdefault(frame.number, frame) is not frame:
                raise ValueError(f"{name} has frame {frame.number} twice")
        except (*RECORD_FAULTS, UnreadableFile) as error:
            faults, first_fault = faults + 1, first_fault or f"record {position}: {cause_of(error)}"
    if faults:
        files.report("bad_record", f"{faults} frames are left out; correct them. The first is {first_fault}", path)
    return dict(frames)


def _sequence_records(files: Files, path: str) -> dict[str, dict[str, Any]]:
    try:
        return {str(record["sequence_name"]): record for record in _records(files, path)}
    except UnreadableFile as error:
        files.report_unreadable(error)
    except (KeyError, TypeError):
        files.report("damaged_file", "a record has no sequence_name; fetch the file again", path)
    return {}


def _records(files: Files, path: str) -> list[Any]:
    records = read_gzipped_json(files, path)
    if not isinstance(records, list):
        raise UnreadableFile(path, "damaged_file", "this is not a list of records; fetch it again")
    return records
