"""Attaching a file that adds a table to a dataset, and keeping that table when the dataset is built again."""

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
from indexer.facts import Attachment
from indexer.files import Files, Input
from indexer.readers import Located, facts_of, reader_for
from indexer.store.digests import write_digests
from indexer.store.generations import Draft
from indexer.store.manifest import Dataset
from indexer.store.rewriting import replace_file, replace_problems, replace_table, scan_table
from indexer.store.writer import table_path

LOST = "lost_"  # With a format, the kind of problem that says that its file could not be attached again.

_log = logging.getLogger("framedex")


def is_attachment(format: str) -> bool:
    """Return whether a source of this format adds a table to a dataset, instead of being a dataset."""
    return facts_of(format).attachment is not None


def attach(draft: Draft, sources: list[Located], before: Mapping[str, Dataset]) -> None:
    """Attach the sources' files, and attach again those that the datasets just built had `before` this build."""
    given = set[tuple[str, str]]()
    for source in sources:
        format = source.format
        if "file" not in source.options:
            raise FramedexError(f"{source.root}: this is a folder. Give the file, as {format}:FILE.")
        name = receiver(source, draft.datasets)
        if (name, format) in given:
            raise FramedexError(f"{name} is given two files of {format}. Join them, or name another dataset.")
        given.add((name, format))
        _attach(draft, name, format, source.root / source.options["file"])
    for name, old in before.items():
        for format in old.attachments.keys() - draft.datasets[name].attachments.keys():
            _attach_again(draft, name, format, Path(old.attachments[format]))


def receiver(source: Located, datasets: Mapping[str, Dataset]) -> str:
    """Return the name of the dataset that the source's file is to be attached to."""
    named = source.options.get("dataset"), None if source.name == source.format else source.name
    return _only_receiver(source.format, {each for each in named if each}, datasets)


def declared_attachment(format: str) -> Attachment:
    if (attachment := facts_of(format).attachment) is None:
        raise FramedexError(f"No reader attaches files of the format {format}. Install the one that did.")
    return attachment


def _only_receiver(format: str, named: set[str], datasets: Mapping[str, Dataset]) -> str:
    attachment = declared_attachment(format)
    choices = [each for each, dataset in datasets.items() if dataset.format == attachment.format]
    if not choices:
        remedy = f"Add {attachment.format}:PATH as a source."
        raise FramedexError(f"The {format} need a {attachment.title} dataset, and the index has none. {remedy}")
    found = named or set(choices)
    if len(found) > 1 or not found <= set(choices):
        fault = f"cannot go to {' and '.join(sorted(named))}" if named else "could go to several datasets"
        raise FramedexError(f"The {format} {fault}. Give NAME={format}:FILE, with one of: {', '.join(choices)}.")
    return found.pop()


def _attach_again(draft: Draft, name: str, format: str, file: Path) -> None:
    try:
        _attach(draft, _only_receiver(format, {name}, draft.datasets), format, file)
    except FramedexError as error:
        message = f"{name} has lost its {format}; build {format}:FILE to restore them. The cause: {error}"
        _log.warning("%s", message)
        _replace_problems(draft, name, format, [Problem(None, None, None, f"{LOST}{format}", "error", message)])


def _attach(draft: Draft, name: str, format: str, file: Path) -> None:
    dataset, attachment, problems = draft.datasets[name], declared_attachment(format), list[Problem]()

    def report(sequence: str, fault: str) -> None:
        problems.append(Problem(sequence, str(file), None, f"bad_{format}", "error", f"{fault}; correct the file"))

    files, schema = Files(file.parent), facts_of(format).schemas()[format]
    entries: Any = reader_for(format).scan(files, file=file.name, dataset=name)
    lengths = dict(scan_table(draft.folder, "sequences", name).select("sequence", "num_frames").collect().iter_rows())
    shown = scan_table(draft.folder, "boxes", name).filter("visible").group_by("sequence").agg("frame").collect()
    visible = dict(zip(shown["sequence"], shown["frame"], strict=True))
    parts = []
    for sequence in filter(entries.__contains__, lengths):
        frames = set(visible.get(sequence, ()))
        rows = attachment.rows(entries.pop(sequence), lengths[sequence], frames, partial(report, sequence))
        parts.append(pa.Table.from_pylist([{"dataset": name, "sequence": sequence, **row} for row in rows], schema))
    message = f"the dataset has no such sequence, so its {format} are left out; build {attachment.title} with it"
    problems += [_unknown_sequence(sequence, file, dataset, message) for sequence in entries]
    if not any(map(len, parts)):
        cause = f"The first fault: {problems[0].sequence}: {problems[0].message}." if problems else "Check the file."
        raise FramedexError(f"{file}: no frame of {name} has {format} here. {cause}")

    replace_file(draft.folder, table_path(draft.folder, format, name), schema, parts)
    _replace_problems(draft, name, format, problems)
    _replace_input(draft, name, format, replace(files.inputs[-1], path=str(file)))
    attachments = {**dataset.attachments, format: str(file)}
    draft.datasets[name] = replace(dataset, attachments=attachments, digest=write_digests(draft.folder, name))


def _unknown_sequence(sequence: str, file: Path, dataset: Dataset, message: str) -> Problem:
    is_expected = dataset.options.get("splits")  # Only a part of the dataset was asked for.
    printable = sequence.encode(errors="replace").decode()
    return Problem(printable, str(file), None, "unknown_sequence", "warning" if is_expected else "error", message)


def _replace_input(draft: Draft, name: str, format: str, file: Input) -> None:
    """Add the file to the dataset's inputs, in place of any earlier one, so that a change to it is noticed."""
    earlier = draft.datasets[name].attachments.get(format)
    kept = scan_table(draft.folder, "inputs", name).filter(pl.col("path").ne_missing(earlier)).collect()
    replace_table(draft.folder, "inputs", name, [kept.to_arrow(), record_table("inputs", name, [file])])


def _replace_problems(draft: Draft, name: str, format: str, problems: list[Problem]) -> None:
    """Record these problems in place of those of any earlier file of the format."""
    earlier = draft.datasets[name].attachments.get(format)
    kept = scan_table(draft.folder, "problems", name).filter(pl.col("kind") != f"{LOST}{format}")
    kept = kept.filter(pl.col("path").ne_missing(earlier)) if earlier else kept
    added = pl.DataFrame(record_table("problems", name, problems))
    replace_problems(draft.folder, name, pl.concat([kept.collect(), added]))
