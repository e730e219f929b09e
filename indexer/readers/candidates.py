"""KeepTrack's target-candidates JSON. It is no dataset: `indexer.building.attaching` adds it to a LaSOT dataset."""

import re
from pathlib import Path
from typing import Any

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.parsing.documents import read_json

_BYTES_PROBED = 2**20
_OWN_KEYS = re.compile(rb'"(target_candidate_(coords|scores)|target_anno_coord|search_area_box)"')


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
    """The file's entries by sequence, unchecked. `dataset` names the LaSOT dataset that they are about."""
    try:
        entries = read_json(files, file)
    except UnreadableFile as error:
        raise FramedexError(f"{files.root}/{error}") from None
    if not isinstance(entries, dict):
        raise FramedexError(f"{files.root}/{file}: this is no object of {dataset}'s sequences. Give KeepTrack's JSON.")
    return entries
