"""Walking a tree of folders."""

from collections.abc import Callable, Iterator

from indexer import limits
from indexer.files import Files, join


def walk(
    files: Files, top: str, depth: int = limits.NESTING_DEPTH, enters: Callable[[str], bool] = lambda folder: True
) -> Iterator[str]:
    """Yield `top` and the folders down to `depth` levels below it, the nearest first. A link back is not followed."""
    level, seen = [top], {files.identity(top)}
    for below in range(depth, -1, -1):
        yield from level
        inner, level = [join(folder, name) for folder in level if below for name in files.folders(folder)], []
        for folder in filter(enters, inner):
            if (identity := files.identity(folder)) not in seen:
                seen.add(identity)
                level.append(folder)
