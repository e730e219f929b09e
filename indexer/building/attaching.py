"""Attaching KeepTrack's candidates to a LaSOT dataset, and keeping them when that dataset is built again."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from indexer.building.flatten import record_table
from indexer.errors import FramedexError, Problem
from indexer.files import Files, Input
from indexer.parsing.candidates import candidate_rows
from indexer.readers import Located
from indexer.readers.candidates import scan
from indexer.schema import TABLES
from indexer.store.generations import Draft
from indexer.store.manifest import Dataset
from indexer.store.rewriting import replace_problems, replace_table, scan_table
from indexer.store.writer import content_digest

CANDIDATES = "candidates"

_log = logging.getLogger("framedex")


def attach(draft: Draft, sources: list[Located], before: Mapping[str, Dataset]) -> None:
    """Attach the sources, and the files that the datasets just built had `before` this build."""
    given: dict[str, Path] = {}
    for source in sources:
        if "file" not in source.options:
            raise FramedexError(f"{source.root}: this is a folder. Give the file, as candidates:FILE.json.")
        name = receiver(source.name, source.options, draft.datasets)
        if name in given:
            raise FramedexError(f"{name} is given two files of candidates. Join them, or name another dataset.")
        given[name] = source.root / source.options["file"]
        _attach(draft, name, given[name])
    for name, old in before.items():
        if CANDIDATES in old.attachments and CANDIDATES not in draft.datasets[name].attachments:
            _attach_again(draft, name, Path(old.attachments[CANDIDATES]))


def receiver(name: str | None, options: Mapping[str, Any], datasets: Mapping[str, Dataset]) -> str:
    """The dataset that a source of candidates with this name and these options is for."""
    choices = [each for each, dataset in datasets.items() if dataset.format == "lasot"]
    if not choices:
        raise FramedexError("Candidates need a LaSOT dataset, and the index has none. Add lasot:PATH as a source.")
    named = {each for each in (options.get("dataset"), None if name == CANDIDATES else name) if each}
    found = named or set(choices)
    if len(found) > 1 or not found <= set(choices):
        fault = f"cannot go to {' and '.join(sorted(named))}" if named else "could go to several datasets"
        raise FramedexError(f"The candidates {fault}. Give NAME=candidates:FILE, with one of: {', '.join(choices)}.")
    return found.pop()


def _attach_again(draft: Draft, name: str, file: Path) -> None:
    try:
        receiver(name, {}, draft.datasets)
        _attach(draft, name, file)
    except FramedexError as error:
        message = f"{name} has lost its candidates; build candidates:FILE to restore them. The cause: {error}"
        _log.warning("%s", message)
        _record(draft, name, [Problem(None, None, None, "lost_candidates", "error", message)])


def _attach(draft: Draft, name: str, file: Path) -> None:
    dataset, problems = draft.datasets[name], list[Problem]()

    def report(sequence: str, fault: str, kind: str = "bad_candidates") -> None:
        problems.append(Problem(sequence, str(file), None, kind, "error", f"{fault}; correct the file"))

    files = Files(file.parent)
    entries = scan(files, file.name, name)
    lengths = dict(scan_table(draft.folder, "sequences", name).select("sequence", "num_frames").collect().iter_rows())
    shown = scan_table(draft.folder, "boxes", name).filter("visible").group_by("sequence").agg("frame").collect()
    visible = dict(zip(shown["sequence"], shown["frame"], strict=True))
    parts = []
    for sequence in filter(entries.__contains__, lengths):
        frames = set(visible.get(sequence, ()))
        rows = candidate_rows(entries.pop(sequence), lengths[sequence], frames, partial(report, sequence))
        rows = [{"dataset": name, "sequence": sequence, **row} for row in rows]
        parts.append(pa.Table.from_pylist(rows, TABLES[CANDIDATES]))
    problems += [_unknown(sequence, file, dataset) for sequence in entries]
    if not any(map(len, parts)):
        cause = f"The first fault: {problems[0].sequence}: {problems[0].message}." if problems else "Check the file."
        raise FramedexError(f"{file}: no frame of {name} has a state here. {cause}")

    replace_table(draft.folder, CANDIDATES, name, parts)
    _record(draft, name, problems)
    _watch(draft, name, replace(files.inputs[-1], path=str(file)))
    attachments = {**dataset.attachments, CANDIDATES: str(file)}
    draft.datasets[name] = replace(dataset, attachments=attachments, digest=content_digest(draft.folder, name))


def _unknown(sequence: str, file: Path, dataset: Dataset) -> Problem:
    message = "the dataset has no such sequence, so its candidates are left out; build LaSOT with it"
    is_expected = dataset.options.get("splits")  # Only a part of the dataset was asked for.
    printable = sequence.encode(errors="replace").decode()
    return Problem(printable, str(file), None, "unknown_sequence", "warning" if is_expected else "error", message)


def _watch(draft: Draft, name: str, file: Input) -> None:
    """The file joins the dataset's inputs, in place of any earlier one, so that a change to it shows."""
    earlier = draft.datasets[name].attachments.get(CANDIDATES)
    kept = scan_table(draft.folder, "inputs", name).filter(pl.col("path").ne_missing(earlier)).collect()
    replace_table(draft.folder, "inputs", name, [kept.to_arrow(), record_table("inputs", name, [file])])


def _record(draft: Draft, name: str, problems: list[Problem]) -> None:
    """These problems take the place of those of any earlier file."""
    earlier = draft.datasets[name].attachments.get(CANDIDATES)
    kept = scan_table(draft.folder, "problems", name).filter(pl.col("kind") != "lost_candidates")
    kept = kept.filter(pl.col("path").ne_missing(earlier)) if earlier else kept
    added = pl.DataFrame(record_table("problems", name, problems))
    replace_problems(draft.folder, name, pl.concat([kept.collect(), added]))
