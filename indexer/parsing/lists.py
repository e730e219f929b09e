"""Comparing lists of sequences with the sequences that there are."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from indexer.errors import FramedexError, Problem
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


def match_names(entries: Iterable[str], sequences: Iterable[str], source: str) -> tuple[set[str], list[str]]:
    """Return the sequences that a list's entries name, and the entries that name none.

    An entry may have another letter case, or be a path that ends in the name, as long as only one sequence fits.
    `source` names the list in the error for an entry that fits several.
    """
    known, listed = set(sequences), list(entries)
    matched, absent, by_lower_case = known.intersection(listed), [], defaultdict(list)
    inexact = [entry for entry in listed if entry not in known]
    for name in known if inexact else ():
        by_lower_case[name.casefold()].append(name)
    for entry in inexact:
        parts = entry.replace("\\", "/").strip("/").split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        fits = ([ending] if ending in known else by_lower_case.get(ending.casefold()) for ending in endings)
        names = sorted(next(filter(None, fits), []))
        if len(names) > 1:
            raise FramedexError(f"{source}: {entry!r} fits both {names[0]} and {names[1]}. Spell it as one of them.")
        matched.update(names)
        absent += [] if names else [entry]
    return matched, absent
