"""CO3D's set lists and evaluation batches, which name single frames."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.documents import read_json, storable
from indexer.readers.co3d.annotations import Paths
from indexer.records import Sequence

Content = TypeVar("Content")


class Entry(NamedTuple):
    sequence: str
    number: int
    path: str | None = None


def read_set_list(files: Files, path: str) -> dict[str, list[Entry]]:
    """Return the frames of each subset, in the file's order."""
    try:
        return {
            storable(subset): [
                Entry(storable(sequence), int(number), str(image)) for sequence, number, image in entries
            ]
            for subset, entries in read_json(files, path).items()
        }
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise _wrong_form(path, "{subset: [[sequence, frame number, path], ...]}") from None


def add_set_lists(files: Files, paths: Paths, sequences: dict[str, Sequence]) -> None:
    """Add the set lists to the sequences' rows of `splits`.

    They are named `<list>/<subset>`, or `<subset>` for v1's only list. Entries are matched by their path.
    """
    frames = {path: (name, at) for name, each in sequences.items() for at, path in enumerate(each.frames.paths)}
    rows = defaultdict(list)
    for name, path, subsets in _documents(files, paths.folder, "set_lists", read_set_list):
        for subset, entries in subsets.items():
            found = {entry: frames.get(paths.rooted(entry.path or "")) for entry in entries}
            for sequence, frame in dict.fromkeys(filter(None, found.values())):
                rows[sequence].append((frame, join(name, subset)))
            _report_unknown(files, path, [entry for entry, frame in found.items() if frame is None])
    for sequence, listed in rows.items():
        listed.sort(key=lambda row: row[0])  # Stable, so each frame's subsets stay in the file's order.
        sequences[sequence].rows["splits"] = _columns(listed, "frame", "split")


def add_eval_batches(files: Files, folder: str, sequences: dict[str, Sequence]) -> None:
    frames = {
        (name, number): frame
        for name, each in sequences.items()
        for frame, number in enumerate(each.frames.numbers)  # type: ignore[arg-type]
    }
    rows = defaultdict(list)
    for name, path, batches in _documents(files, folder, "eval_batches", _read_batches):
        length = sum(map(len, batches))
        for batch, entries in enumerate(batches):
            for slot, entry in enumerate(entries):
                rows[entry.sequence].append((name, batch, slot, frames.get(entry[:2]), *entry[1:], length))
        _report_unknown(files, path, [entry for entries in batches for entry in entries if entry[:2] not in frames])
    for sequence in rows.keys() & sequences.keys():
        names = ("name", "batch", "slot", "frame", "number", "image", "num_entries")
        sequences[sequence].rows["eval_batches"] = _columns(rows[sequence], *names)


def as_entry(sequence: Any, number: Any, path: Any = None) -> Entry:
    if number != int(number) or abs(number) >= 2**63:
        raise ValueError(f"{number!r} is not a frame number")
    return Entry(storable(sequence), int(number), None if path is None else storable(path))


def _read_batches(files: Files, path: str) -> list[list[Entry]]:
    try:
        return [[as_entry(*entry) for entry in batch] for batch in read_json(files, path)]
    except (OverflowError, TypeError, ValueError):
        raise _wrong_form(path, "[[[sequence, frame number, path], ...], ...]") from None


def _documents(
    files: Files, folder: str, stem: str, read: Callable[[Files, str], Content]
) -> Iterator[tuple[str, str, Content]]:
    """Name, path and content of each `<stem>[_<name>].json`, which v1 keeps in the folder and v2 in `<stem>/`."""
    for place in (folder, join(folder, stem)):
        for file in files.names(place, ".json"):
            if file.startswith(stem):
                path = join(place, file)
                try:
                    yield file[len(stem) + 1 : -len(".json")], path, read(files, path)
                except UnreadableFile as error:
                    if stem == "set_lists":  # Nothing else tells which frames are held out.
                        raise
                    files.report_unreadable(error)


def _columns(rows: list[Any], *names: str) -> dict[str, Any]:
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _report_unknown(files: Files, path: str, entries: list[Entry]) -> None:
    if entries:
        example = f"frame {entries[0].number} of {entries[0].sequence}"
        message = f"{len(entries)} entries name no annotated frame, such as {example}; fetch the category again"
        files.report("unknown_frames", message, path, severity="warning")


def _wrong_form(path: str, form: str) -> UnreadableFile:
    return UnreadableFile(path, "damaged_file", f"it lacks the form {form}; fetch it again")
