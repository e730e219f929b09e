"""Where in their zips the frames lie, so that loading one need not read its zip's directory."""

from collections import defaultdict
from contextlib import suppress

import numpy as np

from indexer import limits
from indexer.columns import Columns
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.media import zips
from indexer.media.pictures import is_image


def zip_spans(files: Files, frames: Columns) -> np.ndarray:
    """Return (N, 2): the offset and length of each frame's record in its zip, or zeros for a loose file.

    A frame that unpacks past the limit is reported, and no longer `exists`.
    """
    paths, spans = frames["path"].tolist(), np.zeros((len(frames["path"]), 2), np.int64)
    if ".zip/" not in "/".join([str(files.root), *paths]).lower():
        return spans
    by_folder = defaultdict[str, list[tuple[int, str]]](list)
    for row in np.flatnonzero(frames["exists"]).tolist():
        folder, _, name = paths[row].rpartition("/")
        if is_image(name):
            by_folder[folder].append((row, name))
    for folder, names in by_folder.items():
        with suppress(UnreadableFile):  # Listing the folder has named the fault.
            if inside := zips.find_member(f"{files.root / folder}/"):
                archive, prefix = inside[0], f"{inside[1]}/".lstrip("/")
                for row, name in names:
                    span = archive.spans.get(prefix + name)
                    if span and max(archive.size(prefix + name), span[1]) > limits.BYTES_PER_IMAGE:
                        message = f"it unpacks past the limit of {limits.BYTES_PER_IMAGE:,} bytes; fetch the zip again"
                        files.report("over_limit", message, paths[row])
                        frames["exists"][row] = False
                    elif span:
                        spans[row] = span
    return spans
