"""Comparing a dataset's own lists of sequences with what is on disk."""

from collections.abc import Collection, Iterable

from indexer.errors import Problem
from indexer.files import Files

_NAMED_SINGLY = 20


def report_absent(files: Files, path: str, listed: Iterable[str], on_disk: Collection[str]) -> None:
    """Report the sequences that the file at `path` lists in vain: each of a few, or many in one row."""
    absent = [name for name in listed if name not in on_disk]
    if len(absent) > _NAMED_SINGLY:
        message = f"it lists {len(absent):,} sequences that are not on disk, such as {', '.join(absent[:3])}"
        files.report("missing_sequence", f"{message}; fetch them if this copy should be complete", path)
        return
    for name in absent:
        message = f"it lists {name}, which is not on disk; fetch it if this copy should be complete"
        files.problems.append(Problem(name, path, None, "missing_sequence", "error", message))
