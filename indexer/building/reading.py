"""Reading one dataset: its reader's jobs run in parallel, and their rows stream into a draft."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa

from indexer.building.flatten import Flattened, record_table
from indexer.building.membership import Membership, read_user_list
from indexer.building.refreshing import recorded_options
from indexer.errors import FramedexError, Problem, UnreadableFile
from indexer.files import Files, Input
from indexer.parallel import Pool
from indexer.progress import progress_bar
from indexer.readers import Located, root_advice
from indexer.records import Job, Part, Sequence
from indexer.store.manifest import Dataset
from indexer.store.writer import DatasetWriter, content_digest

_JOBS_PER_TASK = 16


@dataclass
class _Rows:
    tables: dict[str, pa.Table]
    slots: pa.Table
    mask_slots: np.ndarray
    splits: set[str]  # and lists, of all that was read, wanted or not


def read_dataset(source: Located, splits: list[str], generation: Path, pool: Pool, progress: bool) -> Dataset:
    files = Files(source.root)
    membership = _membership(source, files, splits)
    found = _scan(source, files, membership)
    jobs = [job for job in found if isinstance(job, Job) and _is_wanted(job, membership)]
    per_task = min(max(len(jobs) // (4 * pool.size), 1), _JOBS_PER_TASK)
    tasks = [jobs[start : start + per_task] for start in range(0, len(jobs), per_task)]
    results = pool.map(partial(_run, source.name, source.root, membership), tasks)

    tally = _Tally(files)
    with (
        DatasetWriter(generation, source.name) as writer,
        progress_bar(source.name, len(jobs), progress) as advance,
    ):
        for rows, task in zip(results, tasks, strict=True):
            tally.add(rows.tables)
            tally.splits |= rows.splits
            writer.add(rows.tables)
            writer.add_arrays(rows.tables, rows.slots, rows.mask_slots)
            advance(len(task))
        if not tally.sequences:
            raise FramedexError(_why_nothing(source, found, splits, tally))
        tally.report_splits(membership, has_split_lists=getattr(source.reader, "HAS_SPLITS", False))
        records = _records(source.name, [files])
        tally.add(records)
        writer.add(records)
    fingerprint, digest = tally.fingerprint.hexdigest()[:32], content_digest(generation, source.name)
    options = recorded_options(source, splits)
    return Dataset(source.format, str(source.root), options, fingerprint, digest, version("framedex"))


def _membership(source: Located, files: Files, splits: list[str]) -> Membership:
    order = getattr(source.reader, "numbered_sequences", None)
    numbered = partial(order, files) if order else None
    return Membership(
        {name: read_user_list(path, numbered, files) for name, path in source.lists.items()}, frozenset(splits)
    )


def _scan(source: Located, files: Files, membership: Membership) -> list[Job | Part]:
    try:
        found = [job for each in source.reader.scan(files, **source.options) for job in _opened(each, membership)]
    except UnreadableFile as error:
        raise FramedexError(f"{source.root}/{error}") from None
    jobs: list[Job | Part] = []
    names = set()
    for job in found:
        if isinstance(job, Part):
            jobs.append(job)
        elif job.sequence is not None and job.sequence in names:
            message = "a second sequence has this name and is left out; rename it or index it separately"
            files.problems.append(Problem(job.sequence, None, None, "duplicate_sequence", "error", message))
        else:
            jobs.append(job)
            names.add(job.sequence)
    return jobs


def _opened(found: Job | Part, membership: Membership) -> list[Job | Part]:
    """A part's jobs, unless nothing in it can be wanted. A user's list may name sequences of any part."""
    if isinstance(found, Part) and membership.wants(found.split, (*found.lists, *membership.user_lists)):
        return list(found.jobs())
    return [found]


def _is_wanted(job: Job, membership: Membership) -> bool:
    return job.sequence is None or membership.wants(*membership.of(job.sequence, job.split, job.lists))


def _run(dataset: str, root: Path, membership: Membership, jobs: list[Job]) -> _Rows:
    visits = [Files(root, job.sequence) for job in jobs]
    sequences = [found for job, files in zip(jobs, visits, strict=True) for found in _read(job, files, membership)]
    splits = {name for each in sequences for name in (each.split, *each.lists) if name}
    flat = Flattened(dataset, [each for each in sequences if membership.wants(each.split, each.lists)])
    visits[-1].problems += flat.problems()
    return _Rows(flat.tables() | _records(dataset, visits), flat.slots(), flat.mask_slots(), splits)


def _read(job: Job, files: Files, membership: Membership) -> Iterator[Sequence]:
    try:
        result = job.read(files)
    except UnreadableFile as error:
        files.report_unreadable(error)
        return
    except Exception as error:  # Whatever one sequence holds, it must not stop the rest.
        files.report("unreadable_sequence", f"the sequence is left out: {error} ({type(error).__name__})", None)
        return
    for sequence in result if isinstance(result, list) else [result]:
        own = sequence.split or job.split, sequence.lists or job.lists
        sequence.split, sequence.lists = membership.of(sequence.name, *own)
        yield sequence


def _records(dataset: str, visits: list[Files]) -> dict[str, pa.Table]:
    inputs: dict[tuple[int, str, bool], Input] = {}
    for files in visits:
        for seen in files.inputs:
            key = id(files), seen.path, seen.kind == "folder"
            if seen.kind != "entry" or key not in inputs:  # That a file was read says more than that it is there.
                inputs[key] = seen
    return {
        "problems": record_table("problems", dataset, (found for files in visits for found in files.problems)),
        "inputs": record_table("inputs", dataset, inputs.values()),
    }


class _Tally:
    """What has to be known about a whole dataset once its rows have streamed past."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._without_split = 0
        self.sequences: set[str] = set()
        self.splits: set[str] = set()
        self.fingerprint = hashlib.sha256()
        self.first_problem = files.problems[0] if files.problems else None

    def add(self, tables: dict[str, pa.Table]) -> None:
        for seen in tables["inputs"].select(["path", "checksum"]).to_pylist():
            self.fingerprint.update(repr(seen).encode())
        if self.first_problem is None and len(tables["problems"]):
            self.first_problem = Problem(**tables["problems"].drop_columns("dataset")[:1].to_pylist()[0])
        if "sequences" not in tables:
            return
        self._without_split += tables["sequences"]["split"].null_count
        for name in tables["sequences"]["sequence"].to_pylist():
            if name in self.sequences:
                raise FramedexError(f"{self._files.root}: two sequences are named {name!r}. Rename one.")
            self.sequences.add(name)

    def report_splits(self, membership: Membership, has_split_lists: bool) -> None:
        if has_split_lists and self._without_split == len(self.sequences):
            message = "no split list was found, so test videos may be trained on; add one with --list test=FILE"
            self._files.report("no_split_lists", message, None, severity="warning")
        for name, members in membership.user_lists.items():
            if not membership.wanted and (absent := sorted(members - self.sequences)):
                message = f"the list {name} names {len(absent)} sequences that were not read, such as {absent[0]}"
                self._files.report("missing_sequence", message, None, severity="warning")


def _why_nothing(source: Located, jobs: list[Job | Part], splits: list[str], tally: _Tally) -> str:
    known = sorted(tally.splits | {name for job in jobs for name in (job.split, *job.lists) if name})
    if splits and jobs and not set(splits) & set(known):
        return f"{source.root}: no sequence is in {', '.join(splits)}. Its splits are: {', '.join(known) or 'none'}."
    advice = root_advice(source.root, source.format)
    if (problem := tally.first_problem) and not advice:
        advice = f"The first fault: {problem.path or problem.sequence}: {problem.message}."
    return f"{source.root}: nothing here can be read as {source.format}. {advice or 'Check the path and the format.'}"
