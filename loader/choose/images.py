"""The sampler of single images, whether stills or frames of videos, and the numbers of their classes."""

import hashlib
import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from indexer import FramedexError, Index
from indexer.filtering import passing
from indexer.schema import Slot
from loader.arguments import Names, as_names
from loader.choose.catalog import Catalog
from loader.choose.chances import frame_chances
from loader.choose.frames import EligibleFrames
from loader.choose.passes import OnePass, shuffled_passes
from loader.choose.sampler import Sampler
from loader.choose.visible import object_counts
from loader.draws import Draws
from loader.record import NONE, Record

_log = logging.getLogger("framedex")


@dataclass(kw_only=True)
class EveryImage(Sampler):
    """Goes through every frame of the chosen sequences.

    With `where`, a frame needs a present box that passes it. In a dataset without boxes, the frame itself must pass.

    Attributes:
        shuffle: Make shuffled passes, and not one in order.
        labelled: Add `labels` (n,) to the batch. Shuffled passes then leave out images without a class.
        classes: Keep only these classes, and number them from 0 in this order.
    """

    shuffle: bool = True
    labelled: bool = False
    classes: Names | None = None

    def __post_init__(self) -> None:
        self._classes = None if self.classes is None else as_names(self.classes)
        if self._classes is not None and not 0 < len(self._classes) == len(set(self._classes)):
            raise ValueError(f"classes must name at least one class, and each once, got {self.classes!r}")

    def prepare(self, catalog: Catalog) -> None:
        eligible, shuffle, classes = EligibleFrames(catalog), self.shuffle, self._classes
        self._catalog, self._labels = catalog, _sequence_labels(catalog, classes) if self.labelled else None
        if catalog.is_filtered:
            eligible.require(_passing_frames(catalog), "it does not pass `where`, or has no present box that does")
        kept = eligible.flags()
        if self._labels is not None:
            catalog.further_settings["labels"] = hashlib.sha256(self._labels.tobytes()).hexdigest()[:32]
            if shuffle or classes is not None:
                kept = _with_label(catalog, kept, self._labels, is_subset=classes is not None)
        rows = np.flatnonzero(kept).astype(np.uint32 if len(kept) < 2**32 else np.int64)
        dataset = np.repeat(catalog.sequences.dataset, catalog.sequences.num_frames)[kept]
        self._passes = (
            shuffled_passes(rows, dataset, catalog.weights, frame_chances(catalog, rows)) if shuffle else OnePass(rows)
        )
        self.length = len(rows)

    def __call__(self, draws: Draws) -> Record:
        record = Record.of_rows(self._catalog, self._passes.draw(draws)[:, None])
        if self._labels is not None:
            record.batch["labels"] = self._labels[record.sequence[:, 0]]
        return record


def _passing_frames(catalog: Catalog) -> np.ndarray:
    """Return one flag per row of `frames`."""
    passes, where = object_counts(catalog, catalog.drawable(Slot.PRESENT)) > 0, catalog.selection.choice.where
    dataset = np.repeat(catalog.sequences.dataset, catalog.sequences.num_frames)
    for number, name in enumerate(catalog.datasets):
        table = partial(catalog.index.table, dataset=name)
        if where is not None and table("boxes").head(1).collect().is_empty():
            frames = table("frames").join(table("sequences"), ["dataset", "sequence"], "left", maintain_order="left")
            passes[dataset == number] = own = passing(frames, where, "frame")
            catalog.chosen_frames += np.packbits(own).tobytes()
    return passes


def _with_label(catalog: Catalog, kept: np.ndarray, labels: np.ndarray, is_subset: bool) -> np.ndarray:
    """Return the kept frames that have a label. A dataset without any is an error if the user counts on it."""
    sequences = catalog.sequences
    labelled = kept & np.repeat(labels != NONE, sequences.num_frames)
    counts = np.bincount(np.repeat(sequences.dataset, sequences.num_frames)[labelled], minlength=len(catalog.datasets))
    empty = [name for name, count in zip(catalog.datasets, counts, strict=True) if not count]
    is_counted_on = catalog.weights is not None or (catalog.selection.choice.datasets is not None and not is_subset)
    if not counts.any() or (empty and is_counted_on):
        lack = "one of the given classes" if is_subset else "a class, and this recipe trains on labels"
        raise FramedexError(f"No chosen image of {', '.join(empty)} has {lack}. Choose other datasets.")
    if not is_subset and (lost := kept.sum() - labelled.sum()):
        _log.warning("Images left out because they have no class: %d.", lost)
    return labelled


def _sequence_labels(catalog: Catalog, classes: tuple[str, ...] | None) -> np.ndarray:
    """Return each sequence's label, or NONE. With `classes`, a label is a position in those."""
    numbers, keeps_stored = _class_numbers(catalog.index)
    if classes is not None:
        if unknown := [name for name in classes if name not in numbers]:
            raise FramedexError(f"There is no class {unknown[0]!r}. Classes are the `category` of `sequences`.")
        numbers, keeps_stored = {name: number for number, name in enumerate(classes)}, False
    by_name = pl.col("category").replace_strict(numbers, default=None, return_dtype=pl.Int64)
    label = pl.coalesce(by_name, *["label"] * keeps_stored, NONE)  # Some label files give numbers without names.
    return catalog.table("sequences").select(label).collect().to_series().to_numpy()


def _class_numbers(index: Index) -> tuple[dict[str, int], bool]:
    """Return each class's label, and whether those are the labels that the datasets store.

    They are wherever the datasets agree, so that a class that has no image here keeps its place. The categories of
    datasets without labels, such as videos, come after them.
    """
    pairs = index.sequences.select("category", "label").drop_nulls("category").unique().collect()
    stored = pairs.drop_nulls().sort("category")
    agree = stored["category"].is_unique().all() and stored["label"].is_unique().all()
    numbers = dict(stored.rows()) if agree else {name: n for n, name in enumerate(stored["category"].unique().sort())}
    last = index.sequences.select(pl.col("label").max().fill_null(NONE)).collect().item() if agree else len(numbers) - 1
    others = sorted(set(pairs["category"]) - numbers.keys())
    return numbers | {name: number for number, name in enumerate(others, last + 1)}, agree
