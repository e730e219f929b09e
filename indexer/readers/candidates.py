"""KeepTrack's target-candidates JSON. It is no dataset: `indexer.building.attaching` adds it to a LaSOT dataset."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Attachment, Facts
from indexer.files import Files
from indexer.parsing.candidates import candidate_rows
from indexer.parsing.documents import read_json

_BYTES_PROBED = 2**20
_OWN_KEYS = re.compile(rb'"(target_candidate_(coords|scores)|target_anno_coord|search_area_box)"')
_COLUMNS = {
    "frame": pa.int32(),
    "frame_state": pa.string(),
    "subseq_state": pa.string(),
    **dict.fromkeys(("search_x1", "search_y1", "search_x2", "search_y2", "target_row", "target_column"), pa.float32()),
    **dict.fromkeys(("candidate_scores", "candidate_rows", "candidate_columns"), pa.list_(pa.float32())),
}

FACTS = Facts(
    tables={"candidates": _COLUMNS}, attachment=Attachment(format="lasot", title="LaSOT", rows=candidate_rows)
)


def detect(files: Files) -> bool:
    return False


def root_of(file: Path) -> Path | None:
    if file.suffix.lower() != ".json":
        return None
    try:
        return file.parent if _OWN_KEYS.search(Files(file.parent).head(file.name, _BYTES_PROBED)) else None
    except UnreadableFile:  # What cannot be read is no evidence for a format.
        return None


def scan(files: Files, file: str = "", dataset: str = "") -> dict[str, Any]:
    """Return the file's entries by sequence, unchecked. `dataset` names the LaSOT dataset that they are about."""
    try:
        entries = read_json(files, file)
    except UnreadableFile as error:
        raise FramedexError(f"{files.root}/{error}") from None
    if not isinstance(entries, dict):
        raise FramedexError(f"{files.root}/{file}: this is no object of {dataset}'s sequences. Give KeepTrack's JSON.")
    return entries
