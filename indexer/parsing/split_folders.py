"""Finding sequences that lie in the root, or in folders such as `train/` and `test/`."""

from collections.abc import Callable

from indexer.files import Files, join
from indexer.parsing.split_names import root_split

Test = Callable[[Files, str], object]

_FOLDERS_PROBED = 20


def split_folders(files: Files, is_sequence: Test) -> dict[str, str | None]:
    """Return the root and the folders in it that are named for a split, each with that split."""
    inner = (name for name in files.folders() if root_split(name) and not is_sequence(files, name))
    return {folder: root_split(folder or files.root_name) for folder in ("", *inner)}


def holds_sequence(files: Files, is_sequence: Test) -> bool:
    """Return whether one of the first folders in the root, or in a split's folder, passes the test."""
    return any(
        is_sequence(files, join(folder, name))
        for folder in split_folders(files, is_sequence)
        for name in files.folders(folder)[:_FOLDERS_PROBED]
    )
