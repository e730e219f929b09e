"""Reading one dataset: its reader's jobs run in parallel, and their rows stream into a draft."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from indexer.building.flatten import Flattened, record_table
from indexer.building.membership import Membership, UserList, read_user_list
from indexer.building.namesakes import with_distinct_names
from indexer.building.refreshing import recorded_options
from indexer.building.zip_spans import zip_spans
from indexer.columns import Sequences, objects
from indexer.errors import FramedexError, Problem, UnreadableFile
from indexer.files import Files, Input
from indexer.jobs import Job, Part
from indexer.numbering import Numbering, doubtful
from indexer.packing.sole_copies import SoleCopies
from indexer.pool import Pool
from indexer.progress import progress_bar
from indexer.readers import Located, facts_of, written_tables
from indexer.readers.advice import root_advice
from indexer.records import Sequence
from indexer.store.digests import write_digests
from indexer.store.manifest import Dataset
from indexer.store.writer import DatasetWriter

_JOBS_PER_TASK = 16
_LARGE_JOBS_PER_TASK = 4  # of those that read many sequences each

_log = logging.getLogger("framedex")


@dataclass
class _Rows:
    tables: dict[str, pa.Table]
    slots: pa.Table
    mask_slots: np.ndarray
    splits: set[str]  # and lists, of all that was read, wanted or not
    names: list[str]  # likewise
    numberings: list[Numbering | None]  # one for each job


@dataclass(frozen=True)
class Reading:
    """A dataset that has been written. `sequences` are those that its source has, wanted or not.

    `unmatched_lists` are the user's lists that name none of them.
    """

    dataset: Dataset
    sequences: set[str]
    unmatched_lists: list[Path]


def read_dataset(
    source: Located,
    splits: list[str],
    generation: Path,
    packed: SoleCopies | None,
    former: dict[str, dict[str, str]],
    pool: Pool,
    progress: bool,
) -> Reading:
    """Run a source's reader and write its tables into `generation`.

    `former` is kept with the new digests; see `Digests`.
    """
    files = Files(source.root, packed=packed)
    lists = _user_lists(source, files)
    as_written = {name: each.entries for name, each in lists.items()}
    membership = Membership(as_written, frozenset(splits), facts_of(source.format).published_split)
    found = _scan(source, files, membership)
    named = Counter(job.sequence for job in found if isinstance(job, Job) and job.sequence is not None)
    found = with_distinct_names(found, {name for name, count in named.items() if count > 1}, files, pool)
    names = {job.sequence for job in found if isinstance(job, Job) and job.sequence is not None}

    # Only reading tells which sequences' numbering is in doubt and, where a job reads several, which of them a loosely
    # written entry names and whether they share a name with others. The jobs are then read again.
    settled = set[str]()
    members = {name: each.entries | each.among(names)[0] for name, each in lists.items()}
    while True:
        membership = replace(membership, user_lists=members)
        with DatasetWriter(generation, source.name, written_tables(source.format)) as writer:
            tally = _write_jobs(source, files, found, membership, writer, pool, progress)
            matches = {name: each.among(names | tally.seen) for name, each in lists.items()}
            in_doubt = tally.in_doubt()
            are_members_known = all(matched <= members[name] for name, (matched, _) in matches.items())
            if are_members_known and not tally.repeated and not in_doubt:
                if not tally.sequences:
                    raise FramedexError(_why_nothing(source, found, splits, tally))
                _report_splits(source, files, found, membership, tally)
                _report_absent(files, {} if splits else {name: absent for name, (_, absent) in matches.items()})
                tally.add(records := _records(source.name, [files]))
                writer.add(records)
                break
        if tally.repeated & settled:
            raise FramedexError(f"{source.root}: two sequences are named {min(tally.repeated)!r}. Rename one.")
        found = [_refused(each, in_doubt.get(id(each))) for each in found]
        found, settled = with_distinct_names(found, tally.repeated, files, pool), settled | tally.repeated
        members = {name: members[name] | matched for name, (matched, _) in matches.items()}

    fingerprint, digest = tally.fingerprint.hexdigest()[:32], write_digests(generation, source.name, former)
    options = recorded_options(source, splits)
    dataset = Dataset(source.format, str(source.root), options, fingerprint, digest, version("framedex"))
    skipped = [each for each in found if isinstance(each, Part) or not _is_wanted(each, membership)]
    if any(isinstance(each, Part) for each in skipped):  # It may hold the sequences that a list names.
        matches = {}
    unmatched = [lists[name].path for name, (matched, _) in matches.items() if not matched]
    return Reading(
        dataset, tally.seen | {job.sequence for job in skipped if isinstance(job, Job) and job.sequence}, unmatched
    )


def _user_lists(source: Located, files: Files) -> dict[str, UserList]:
    order = getattr(source.reader, "numbered_sequences", None)
    numbered, lists = partial(order, files) if order else None, {}
    for name, path in source.lists.items():
        if path is None or not path.exists():
            remedy = f"Give its file as --list {name}=FILE, or clear a recorded list with --list {name}="
            raise FramedexError(f"{path}: the file is missing. {remedy}")
        lists[name] = UserList(path, read_user_list(path, numbered, files))
    return lists


def _write_jobs(
    source: Located,
    files: Files,
    found: list[Job | Part],
    membership: Membership,
    writer: DatasetWriter,
    pool: Pool,
    progress: bool,
) -> "_Tally":
    jobs = [job for job in found if isinstance(job, Job) and _is_wanted(job, membership)]
    most = _JOBS_PER_TASK if all(job.sequence for job in jobs) else _LARGE_JOBS_PER_TASK
    per_task = min(max(len(jobs) // (4 * pool.size), 1), most)
    tasks = [jobs[start : start + per_task] for start in range(0, len(jobs), per_task)]
    results = pool.map(
        partial(_run, source.name, written_tables(source.format), source.root, files.packed, membership), tasks
    )
    tally = _Tally(files)
    with progress_bar(source.name, len(jobs), progress) as advance:
        for rows, task in zip(results, tasks, strict=True):
            tally.add(rows.tables)
            tally.splits |= rows.splits
            tally.see(rows.names)
            tally.numberings |= {id(job): own for job, own in zip(task, rows.numberings, strict=True) if own}
            writer.add(rows.tables)
            writer.add_arrays(rows.tables, rows.slots, rows.mask_slots)
            advance(len(task))
    return tally


def _report_splits(
    source: Located, files: Files, found: list[Job | Part], membership: Membership, tally: "_Tally"
) -> None:
    if facts_of(source.format).has_split_lists and tally.without_split == tally.sequences:
        message = "no split list was found, so nothing is held out; add one with --list test=FILE"
        files.report("no_split_lists", message, None, severity="warning")
    unlisted = (
        job.sequence
        for job in found
        if isinstance(job, Job) and job.sequence and not membership.listed_split(job.sequence, job.split)
    )
    if published := [name for name in unlisted if membership.published_split(name)]:
        cause = "no list names them, and the dataset's authors hold them out"
        message = f"{len(published):,} sequences, such as {published[0]}, are test: {cause}; a list would decide"
        files.report("published_split", message, None, severity="warning")


def _report_absent(files: Files, absent_by_list: dict[str, list[str]]) -> None:
    for name, absent in absent_by_list.items():
        if absent:
            message = f"the list {name} names {len(absent)} sequences that were not read, such as {absent[0]}"
            files.report("missing_sequence", message, None, severity="warning")
            _log.info("In %s, %s.", files.root, message)


def _scan(source: Located, files: Files, membership: Membership) -> list[Job | Part]:
    try:
        return [
            job for each in source.reader.scan(files, **source.options) for job in _jobs_if_wanted(each, membership)
        ]
    except UnreadableFile as error:
        raise FramedexError(f"{source.root}/{error}") from None


def _jobs_if_wanted(found: Job | Part, membership: Membership) -> list[Job | Part]:
    """Return a part's jobs, unless nothing in it can be wanted. A user's list may name sequences of any part."""
    if isinstance(found, Part) and membership.wants(found.split, (*found.lists, *membership.user_lists)):
        return list(found.jobs())
    return [found]


def _is_wanted(job: Job, membership: Membership) -> bool:
    return job.sequence is None or membership.wants(*membership.of(job.sequence, job.split, job.lists))


def _run(
    dataset: str,
    schemas: dict[str, pa.Schema],
    root: Path,
    packed: SoleCopies | None,
    membership: Membership,
    jobs: list[Job],
) -> _Rows:
    visits = [Files(root, job.sequence, packed) for job in jobs]
    found = [each for job, files in zip(jobs, visits, strict=True) for each in _read(job, files, membership)]
    batches: list[Sequences] = []
    for are_batches, run in groupby(found, lambda each: isinstance(each, Sequences)):
        alike: list[Any] = list(run)
        batches += alike if are_batches else [Sequences.of(alike)]
    read = Sequences.joined(batches)
    places = list(zip(read.sequences["split"], read.sequences["lists"], strict=True))
    is_wanted = {place: membership.wants(*place) for place in set(places)}
    splits = {name for split, lists in is_wanted for name in (split, *lists) if name}
    read.frames["zip_span"] = zip_spans(visits[-1], read.frames)
    flat = Flattened(dataset, read.only(np.fromiter(map(is_wanted.get, places), bool)))
    visits[-1].problems += flat.problems()
    tables = flat.tables(schemas) | _records(dataset, visits)
    names, numberings = read.sequences["name"].tolist(), [files.numbering for files in visits]
    return _Rows(tables, flat.slots(), flat.mask_slots(), splits, names, numberings)


def _refused(job: Job | Part, doubt: Numbering | None) -> Job | Part:
    """Return a job that only reports the `doubt`, if there is one."""
    return replace(job, read=partial(_refuse, job, doubt)) if doubt and isinstance(job, Job) else job


def _refuse(job: Job, numbering: Numbering, files: Files) -> NoReturn:
    job.tried(files)  # This records its files, so that the next build notices when they are mended.
    files.problems.clear()  # They would follow from a guess.
    raise numbering.refusal()


def _read(job: Job, files: Files, membership: Membership) -> list[Sequence] | list[Sequences]:
    """Return what the job reads, with the splits and lists settled."""
    try:
        result = job.read(files)
    except UnreadableFile as error:
        files.report_unreadable(error)
        files.numbering = None  # It is left out already, for a cause that should stand.
        return []
    except Exception as error:  # Whatever one sequence holds, it must not stop the rest.
        files.report("unreadable_sequence", f"the sequence is left out: {error} ({type(error).__name__})", None)
        return []

    def place(name: str, split: str | None, lists: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
        return membership.of(name, split or job.split, lists or job.lists)

    if isinstance(result, Sequences):
        columns = result.sequences
        places = list(map(place, columns["name"], columns["split"], columns["lists"]))
        columns["split"], columns["lists"] = (objects(each[at] for each in places) for at in range(2))
        return [result]
    sequences = result if isinstance(result, list) else [result]
    for sequence in sequences:
        sequence.split, sequence.lists = place(sequence.name, sequence.split, sequence.lists)
    return sequences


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
        self.without_split = 0
        self.seen: set[str] = set()  # the sequences that were read, wanted or not
        self.repeated: set[str] = set()  # those of their names that came more than once
        self.numberings: dict[int, Numbering] = {}  # by the `id` of the job
        self.sequences = 0
        self.splits: set[str] = set()
        self.fingerprint = hashlib.sha256()
        self.first_problem = files.problems[0] if files.problems else None

    def add(self, tables: dict[str, pa.Table]) -> None:
        inputs = zip(*(tables["inputs"][name].to_pylist() for name in ("path", "checksum")), strict=True)
        self.fingerprint.update("".join([f"{{'path': {path!r}, 'checksum': {own}}}" for path, own in inputs]).encode())
        if self.first_problem is None and len(tables["problems"]):
            self.first_problem = Problem(**tables["problems"].drop_columns("dataset")[:1].to_pylist()[0])
        if "sequences" not in tables:
            return
        self.without_split += tables["sequences"]["split"].null_count
        self.sequences += len(tables["sequences"])

    def in_doubt(self) -> dict[int, Numbering]:
        """Return the `numberings` of the sequences whose images may count from 0 as well as from 1."""
        kinds = doubtful(Counter(each.evidence for each in self.numberings.values()))
        return {job: each for job, each in self.numberings.items() if each.evidence in kinds}

    def see(self, names: list[str]) -> None:
        for name in names:
            (self.repeated if name in self.seen else self.seen).add(name)


def _why_nothing(source: Located, jobs: list[Job | Part], splits: list[str], tally: _Tally) -> str:
    known = sorted(tally.splits | {name for job in jobs for name in (job.split, *job.lists) if name})
    if splits and jobs and not set(splits) & set(known):
        return f"{source.root}: no sequence is in {', '.join(splits)}. Its splits are: {', '.join(known) or 'none'}."
    # Whoever named a file wants to know what is wrong with it, and not what else lies near it.
    advice = "" if "file" in source.options and tally.first_problem else root_advice(source.root, source.format)
    if (problem := tally.first_problem) and not advice:
        advice = f"The first fault: {problem.path or problem.sequence}: {problem.message}."
    return f"{source.root}: nothing here can be read as {source.format}. {advice or 'Check the path and the format.'}"
