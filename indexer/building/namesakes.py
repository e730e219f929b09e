"""Sequences that share a name, like `train/clip` and `val/clip`: each gets its own, and true repeats stay one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from indexer.columns import Sequences, objects, starts
from indexer.errors import Problem, UnreadableFile
from indexer.files import Files
from indexer.jobs import Job, Part
from indexer.packing.sole_copies import SoleCopies
from indexer.parsing.split_names import STANDARD_SPLITS
from indexer.pool import Pool

_BYTES_COMPARED = 2**20

NewNames = dict[int, str | None]  # by row in a job's result, with None for a sequence to leave out


class _Namesake(NamedTuple):
    """One of the sequences with a name. `paths` and `content` are hashes, and `job` and `row` say which it is."""

    name: str
    split: str | None
    first_path: str
    paths: bytes
    content: bytes | None
    job: int
    row: int


def with_distinct_names(found: list[Job | Part], shared: set[str], files: Files, pool: Pool) -> list[Job | Part]:
    """Return the jobs, changed so that no two of their sequences have one of the `shared` names."""
    if not shared:
        return found
    jobs = {
        at: job
        for at, job in enumerate(found)
        if isinstance(job, Job) and (job.sequence is None or job.sequence in shared)
    }
    tasks = [(at, job, shared if job.sequence is None else {job.sequence}) for at, job in jobs.items()]
    by_name = defaultdict[str, list[_Namesake]](list)
    for namesakes in pool.map(partial(_namesakes, files.root, files.packed), tasks):
        for each in namesakes:
            by_name[each.name].append(each)
    new_names = defaultdict[int, NewNames](dict)
    for namesakes in by_name.values():
        for each, name in _new_names(namesakes, files):
            new_names[each.job][each.row] = name
    changed = {at: _renaming(jobs[at], names) for at, names in new_names.items()}
    return [kept for at, each in enumerate(found) if (kept := changed.get(at, each))]


def _new_names(namesakes: list[_Namesake], files: Files) -> Iterator[tuple[_Namesake, str | None]]:
    """Yield each one's new name. Of true repeats the held-out one stays, so that its frames are never trained on."""
    kept: list[_Namesake] = []
    for each in sorted(namesakes, key=lambda each: (*STANDARD_SPLITS, each.split).index(each.split)):
        if twin := next((other for other in kept if _is_repeat(each, other)), None):
            message = f"a second sequence has this name and the frames of {twin.first_path}, and is left out"
            files.problems.append(Problem(each.name, each.first_path, None, "duplicate_sequence", "error", message))
            yield each, None
        else:
            kept.append(each)
    if len(kept) == 1:
        yield kept[0], kept[0].name
    else:
        yield from ((each, f"{prefix}/{each.name}") for each, prefix in zip(kept, _prefixes(kept), strict=True))


def _is_repeat(one: _Namesake, other: _Namesake) -> bool:
    return one.paths == other.paths or (one.content is not None and one.content == other.content)


def _prefixes(namesakes: list[_Namesake]) -> list[str]:
    """Return what tells them apart: their splits, or else the first folder that does, or else their paths."""
    paths = [each.first_path for each in namesakes]
    choices = [each.split or "" for each in namesakes], *zip(*(path.split("/") for path in paths), strict=False)
    return next((list(choice) for choice in choices if all(choice) and len(set(choice)) == len(paths)), paths)


def _namesakes(root: Path, packed: SoleCopies | None, task: tuple[int, Job, set[str]]) -> list[_Namesake]:
    at, job, shared = task
    files = Files(root, job.sequence, packed)
    read, namesakes = job.tried(files), []
    frames = np.split(read.frames["path"], starts(read.sequences["num_frames"])[1:])
    box_starts = np.append(starts(read.tracks["num_boxes"]), len(read.boxes["frame"]))
    boxes = np.split(read.boxes["corners"], box_starts[starts(read.sequences["num_tracks"])[1:]])
    for row, (name, split) in enumerate(zip(read.sequences["name"], read.sequences["split"], strict=True)):
        if name in shared:
            paths = frames[row].tolist()
            hashes = hashlib.sha256(repr(paths).encode()).digest(), _content(files, paths, boxes[row])
            namesakes.append(_Namesake(name, split or job.split, paths[0], *hashes, at, row))
    return namesakes


def _content(files: Files, paths: list[str], boxes: np.ndarray) -> bytes | None:
    """Hash a sequence's length, its boxes and its first, middle and last frames. Return None if one is unreadable."""
    with suppress(UnreadableFile):
        frames = [_start_of(files, paths[at]) for at in (0, len(paths) // 2, -1)]
        return hashlib.sha256(b"".join([b"%d" % len(paths), boxes.tobytes(), *frames])).digest()
    return None


def _start_of(files: Files, path: str) -> bytes:
    return files.read(path)[:_BYTES_COMPARED] if files.is_only_packed(path) else files.head(path, _BYTES_COMPARED)


def _renaming(job: Job, names: NewNames) -> Job | None:
    if job.sequence is not None and names[0] is None:
        return None
    return replace(job, sequence=job.sequence and names[0], read=partial(_renamed, job, names))


def _renamed(job: Job, names: NewNames, files: Files) -> Sequences:
    read = job.columns(files)
    new = objects(names.get(row, name) for row, name in enumerate(read.sequences["name"]))
    return replace(read, sequences=read.sequences | {"name": new}).only(np.array([name is not None for name in new]))
