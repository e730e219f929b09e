"""Bringing one dataset of a draft up to date, without losing what was derived from it or is stored only there."""

import logging
import shlex
from contextlib import nullcontext, suppress
from pathlib import Path

import polars as pl

from indexer.adding.renewing import EarlierValues
from indexer.building.freshness import labels_are_gone
from indexer.building.reading import Reading, read_dataset
from indexer.building.refreshing import is_up_to_date, leave_as_it_is, recorded_options
from indexer.checking.recording import earlier_findings, renew_findings
from indexer.errors import FramedexError
from indexer.image_changes import ImageChanges
from indexer.mining.record import stamp_if_unstamped
from indexer.originals import named_files, take_stamps
from indexer.packing.publishing import write_lookup
from indexer.packing.reading import shard_folder
from indexer.packing.shards import read_listings
from indexer.packing.sole_copies import SoleCopies, without_originals
from indexer.pool import Pool
from indexer.readers import Located
from indexer.store.checksums import DamagedIndex
from indexer.store.generations import Draft
from indexer.tables import Tables

_log = logging.getLogger("framedex")


class Update:
    """Brings one dataset of a draft up to date.

    After `run`, `unmatched_lists` has the user's lists that name no sequence of the dataset.
    """

    def __init__(self, draft: Draft, source: Located, splits: list[str], pool: Pool, progress: bool) -> None:
        self._draft, self._source, self._splits, self._pool, self._progress = draft, source, splits, pool, progress
        self._name, self._old = source.name, draft.datasets.get(source.name)
        self.unmatched_lists: list[Path] = []

        self._entries = read_listings(shard_folder(draft.folder, self._name))
        self._sole_copies = without_originals(source.root, self._entries)
        if self._old and self._old.root != str(source.root):  # The new source lacks these, and the old one has them.
            everywhere = without_originals(Path(self._old.root), self._sole_copies)
            self._forget(self._sole_copies.join(everywhere, "path", "anti"))

    def run(self, force: bool) -> bool:
        """Return whether the draft has changed."""
        before = Tables.of_draft(self._draft)
        if self._is_all_that_is_left(before):
            leave_as_it_is(self._draft.folder, self._name, "is packed and its root is empty")
            return False
        if self._old and not force and is_up_to_date(before, self._source, self._splits, self._packed()):
            has_changed = ImageChanges(before, self._name, self._pool).record(self._draft)
            _log.info("The tables of %s are unchanged." if has_changed else "%s is unchanged.", self._name)
            return has_changed

        old_sequences, former, findings = set(), {}, earlier_findings(self._draft.folder, self._name)
        with suppress(DamagedIndex):  # Damage must not stop the build that mends it.
            former = before.digests(self._name).former if self._old else {}
        with suppress(FramedexError, pl.exceptions.PolarsError):
            old_sequences = set(before.table("sequences", self._name).select("sequence").collect()["sequence"])
        added = EarlierValues(self._draft.folder, self._name)
        reading = self._read(former)
        self._require_related(old_sequences, reading.sequences)
        if len(moved := self._moved_files()):
            self._forget(moved)
            reading = self._read(former)
        self.unmatched_lists = reading.unmatched_lists
        ImageChanges(Tables.of_draft(self._draft), self._name, self._pool).record(self._draft, was_read=True)
        stamp_if_unstamped(self._draft, self._name, self._pool)
        renew_findings(self._draft, self._name, findings, self._pool)
        added.renew()
        return True

    def _is_all_that_is_left(self, index: Tables) -> bool:
        """Return whether the root has lost its frames and its labels, so that reading it would lose the tables."""
        old, source = self._old, self._source
        if not (old and old.root == str(source.root) and 0 < len(self._entries) == len(self._sole_copies)):
            return False
        try:
            if not labels_are_gone(index, self._name):
                return False
        except DamagedIndex:  # Reading the root mends that, or fails without any loss if the labels are gone.
            return False
        if recorded_options(source, self._splits) != old.options:
            raise FramedexError(
                f"{source.root} has lost its annotations, so {self._name} cannot be read with other lists or options. "
                f"Restore them, or replace that dataset with --remove {self._name}."
            )
        return True

    def _packed(self) -> SoleCopies | None:
        if self._sole_copies.is_empty():
            return None
        return SoleCopies.of(self._draft.folder, self._name, self._source.root, self._sole_copies)

    def _forget(self, entries: pl.DataFrame) -> None:
        self._entries, self._sole_copies = (
            each.join(entries, "path", "anti", maintain_order="left") for each in (self._entries, self._sole_copies)
        )

    def _read(self, former: dict[str, dict[str, str]]) -> Reading:
        draft, packed = self._draft, self._packed()
        draft.drop(self._name)
        write_lookup(draft, self._name, self._entries)
        with packed.shared() if packed else nullcontext():
            reading = read_dataset(self._source, self._splits, draft.folder, packed, former, self._pool, self._progress)
        draft.datasets[self._name] = reading.dataset
        return reading

    def _require_related(self, old_sequences: set[str], sequences: set[str]) -> None:
        old, source = self._old, self._source
        file = source.options.get("file")
        if old is None or (source.table is None and (old.root, old.options.get("file")) == (str(source.root), file)):
            return
        if old_sequences and old_sequences.isdisjoint(sequences):
            named = shlex.quote(f"NAME={source.format}:{source.root / (file or '')}")
            command = f"framedex build {shlex.quote(str(Tables.of_draft(self._draft).path))} {named}"
            raise FramedexError(
                f"{source.root} shares no sequence with {self._name}, which the index has from {old.root}. "
                f"Give it a name of its own, as in `{command}`, or replace that dataset with --remove {self._name}."
            )
        if old.root != str(source.root):
            _log.info("%s now comes from %s in place of %s.", self._name, source.root, old.root)

    def _moved_files(self) -> pl.DataFrame:
        """Return the entries whose originals were moved within the dataset, as an image is to another class's folder.

        A moved file is known by a content that no other has, or by its name, size and time. Moves are only looked for
        among images that are named by their path, since their folders are their only labels.
        """
        if self._sole_copies.is_empty():
            return self._sole_copies
        index, name = Tables.of_draft(self._draft), pl.col("path").str.split("/").list.last().alias("name")
        files = named_files(index, self._name).filter("exists")
        files = files.filter(pl.col("path").str.ends_with(pl.col("sequence")))
        gone = self._sole_copies.join(files, "path", "semi").with_columns(name)
        new = files.join(self._entries, "path", "anti").head(0 if gone.is_empty() else len(files))
        found = take_stamps(self._source.root, new, self._pool).with_columns(name)
        unlike_others = gone.join(self._entries.filter(pl.col("checksum").is_unique()), "path", "semi")
        by_content = unlike_others.join(found, ["size", "checksum"], "semi")
        return pl.concat([by_content, gone.join(found, ["size", "modified_ns", "name"], "semi")])
