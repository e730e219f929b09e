"""A look at a tree of any size, at a bounded cost."""

import re
from collections import deque
from collections.abc import Iterator

from indexer.files import Files, join
from indexer.store.layout import is_index

LABEL_WORD = re.compile(r"label|anno|ground_?truth|box|(?<![a-z])gts?(?![a-z])", re.IGNORECASE)

_SUFFIX = re.compile(r"\.[a-z]\w{1,6}$", re.IGNORECASE)
_FOLDERS_VISITED = 200
_ENTRIES_PER_FOLDER = 2000
_ENTRIES_IN_ALL = 50_000
_INNER_FOLDERS = 8


def some_files(files: Files) -> Iterator[tuple[str, list[str]]]:
    """Yield folders from the top down, with names of their files. Of many folders, those named for labels go first.

    A name with a suffix is taken for a file, which spares asking the disk about each.
    """
    pending, entries = deque([""]), 0
    for _ in range(_FOLDERS_VISITED):
        if not pending or entries > _ENTRIES_IN_ALL:
            return
        folder = pending.popleft()
        names = sorted(filter(str.isprintable, files.sample(folder, _ENTRIES_PER_FOLDER)))
        entries += len(names)
        yield folder, list(filter(_SUFFIX.search, names))
        inner = sorted(
            (name for name in names if not _SUFFIX.search(name)), key=lambda name: not LABEL_WORD.search(name)
        )
        paths = (join(folder, name) for name in inner[:_INNER_FOLDERS])
        pending += [path for path in paths if not is_index(files.absolute(path))]
