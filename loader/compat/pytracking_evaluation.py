"""The sequences that pytracking and OSTrack run trackers on, and score them by."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from indexer.readers.lasot_split import is_extension
from loader.compat.benchmark_runs import Run, runs_of
from loader.whole_sequences import TrackedSequence

# The originals give no visibility for these formats, and giving it would change the scores.
_WITHOUT_VISIBILITY = ("got10k", "otb", "trackingnet", "uav123", "vot")
_FRAMES_SKIPPED = {("otb", "Tiger1"): 5}


class _Sequence:
    """One object in one video, with the attributes and methods that the originals' harnesses use."""

    ground_truth_seg = object_ids = None
    multiobj_mode = False

    def __init__(self, run: Run) -> None:
        if len(run.labels) > (skipped := _FRAMES_SKIPPED.get((run.format, run.sequence.name), 0)):
            run = run._replace(labels=run.labels[skipped:])
        self.dataset, self.name = _names(run)
        self.frames, self.object_class, self.target_visible = run.paths(), run.sequence.category, _visible(run)
        # Their scoring refuses NaN in any other dataset.
        self.ground_truth_rect = run.rectangles() if self.dataset == "uav" else np.nan_to_num(run.rectangles())

    def init_info(self) -> dict[str, Any]:
        return self.frame_info(0)

    def frame_info(self, frame_num: int) -> dict[str, Any]:
        return {} if frame_num else {"init_bbox": self.ground_truth_rect[0].tolist()}

    def get_bbox(self, frame_num: int, object_id: None = None) -> np.ndarray:
        return self.ground_truth_rect[frame_num]

    def __repr__(self) -> str:
        return f"<Sequence {self.name}: {len(self.frames)} frames>"


class _SequenceList(list[_Sequence]):
    """A list that is also indexed by a sequence's name, or by several positions."""

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, str):
            names = [each.name for each in self]
            if which not in names:
                raise IndexError(f"there is no sequence {which!r}; the first names are {names[:3]}")
            which = names.index(which)
        if isinstance(which, list | tuple):
            return _SequenceList(self[each] for each in which)
        return _SequenceList(super().__getitem__(which)) if isinstance(which, slice) else super().__getitem__(which)

    def __add__(self, other: Any) -> Any:
        return _SequenceList([*self, *other])


def pytracking_sequences(sequences: Iterable[TrackedSequence]) -> list[Any]:
    """Return what `get_dataset` does in pytracking and OSTrack, for the result of `loader.sequences`.

    The list is indexed by position or name. Each item has the originals' `name`, `dataset`, `frames`,
    `ground_truth_rect` as x, y, w, h, `target_visible` and `init_info()`, and starts at its object's first box.
    Each path in `frames` has a method `read()`, which returns RGB uint8 (H, W, 3) from a file, a zip or a pack.
    """
    return _SequenceList(map(_Sequence, runs_of(sequences)))


def _names(run: Run) -> tuple[str, str]:
    """Return the originals' names for the dataset and the sequence, which decide the scoring and the result's file."""
    sequence, name = run.sequence, run.sequence.name.replace("/", "_")
    if run.format == "uav123":
        return "uav", f"uav_{name}"
    if run.format == "otb" and sequence.track:  # Human4 has only its second track.
        return "otb", f"{sequence.sequence}_{sequence.track}"
    if run.format == "lasot" and is_extension(name):
        return "lasot_extension_subset", name
    return run.format, name


def _visible(run: Run) -> np.ndarray | None:
    if run.format in _WITHOUT_VISIBILITY:
        return None
    # For LaSOT they go by the flags alone, even where the box is empty.
    is_flagged = pl.any_horizontal("occluded", "out_of_view").fill_null(False)
    visible = ~is_flagged if run.format == "lasot" else pl.col("visible").fill_null(False)
    return run.labels.select(visible).to_series().to_numpy(writable=True)
