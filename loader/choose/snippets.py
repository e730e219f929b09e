"""The sampler of snippets' annotated frames, with whichever of their parts the copy has."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.schema import Slot
from indexer.snippets import DEFAULT_OFFSET, IMAGE, PARTS, annotated_frames
from loader.arguments import Names, as_names, check_whole, warn
from loader.choose.catalog import Catalog
from loader.choose.chances import sequence_chances
from loader.choose.passes import MixedPasses, OnePass, Passes, shuffled_passes
from loader.choose.sampler import Sampler
from loader.draws import Draws
from loader.record import NONE, Record

_COLUMNS = {
    "instances": ("mask_path",),
    "next_frame": (),
    "depth": ("disparity_path", "baseline", "focal_length"),
    "intrinsics": ("focal_length", "cx", "cy"),
    "motion": ("interval", "yaw", "translation"),
}


@dataclass(kw_only=True)
class Snippets(Sampler):
    """Goes through the annotated frames of the `snippets` table. Each is a reference, with a target `offset` later.

    `parts` names some of instances, next_frame, depth, intrinsics and motion, and one that the copy lacks is an error.
    By default, those that it lacks are left out with a warning. `SnippetLabels` paints them. Passes are shuffled
    for `training`. Otherwise the frames come once, in order.
    """

    parts: Names | None = None
    offset: int = DEFAULT_OFFSET
    training: bool = True

    def __post_init__(self) -> None:
        check_whole(1, offset=self.offset)
        if self.parts is not None and not set(as_names(self.parts)) <= set(PARTS):
            raise ValueError(f"parts must name some of {', '.join(PARTS)}, got {self.parts!r}")

    def prepare(self, catalog: Catalog) -> None:
        frames = _frames(catalog, self.offset)
        self._parts = _available(frames) if self.parts is None else tuple(dict.fromkeys(as_names(self.parts)))
        frames = _complete(frames, self._parts)
        self._sequence = frames["sequence_number"].to_numpy()
        self._frames = frames.select("frame", *{"next_frame"}.intersection(self._parts)).to_numpy().astype(np.int64)
        self._extras = {column: frames[column].to_numpy() for part in self._parts for column in _COLUMNS[part]}
        self._extras["tracks"] = _instances(catalog, self._sequence)
        self._extras["parts"] = np.broadcast_to(np.array(self._parts, str), (len(frames), len(self._parts)))
        self._passes = _passes(catalog, self._sequence) if self.training else OnePass(np.arange(len(frames)))
        self.length = len(frames)

    def __call__(self, draws: Draws) -> Record:
        rows = self._passes.draw(draws)
        frame = self._frames[rows]
        sequence = np.broadcast_to(self._sequence[rows, None], frame.shape)
        extras = {name: values[rows] for name, values in self._extras.items()}
        return Record(1, sequence, np.full(frame.shape, NONE), frame, extras)


def _frames(catalog: Catalog, offset: int) -> pl.DataFrame:
    """Return the chosen frames, with the catalog's `sequence_number`."""
    chosen, tables = catalog.sequences.chosen, []
    if catalog.is_filtered:
        chosen = np.isin(np.arange(len(chosen)), catalog.tracks.sequence[_is_instance(catalog)])
    for number, name in enumerate(catalog.datasets):
        own = np.flatnonzero(catalog.sequences.dataset == number)
        frames = annotated_frames(catalog.index, name, offset).with_columns(sequence_number=own)
        if frames["path"].null_count() == len(frames):
            raise FramedexError(f"{name} has no images. Download {IMAGE.downloads(frames)}, and build it again.")
        if not chosen[own].any():
            raise FramedexError(
                f"{name} has no frame that is not excluded and has an instance that passes `where`. Loosen the "
                "choice. A flag that a dataset does not record is null, and needs fill_null."
            )
        tables.append(frames.filter(chosen[own]))
    return pl.concat(tables)


def _available(frames: pl.DataFrame) -> tuple[str, ...]:
    absent = {name: part for name, part in PARTS.items() if frames.filter(part.is_there).is_empty()}
    if absent:
        names = ", ".join(f"{name} ({part.downloads(frames)})" for name, part in absent.items())
        warn(f"Left out, because this copy lacks them: {names}. Name the others in parts= to accept that.")
    return tuple(name for name in PARTS if name not in absent)


def _complete(frames: pl.DataFrame, parts: tuple[str, ...]) -> pl.DataFrame:
    """Return the frames that have every part, since the samples of a batch must be alike."""
    for name, part in {"image": IMAGE, **{name: PARTS[name] for name in parts}}.items():
        lacking = frames.filter(~part.is_there)
        remedy = f"Download {part.downloads(lacking)}, and build the dataset again"
        if len(lacking) == len(frames):
            raise FramedexError(f"No chosen frame has its {name}. {remedy}.")
        if len(lacking):
            count = f"{len(lacking)} of {len(frames)} frames, such as {lacking['sequence'][0]},"
            warn(f"{count} have no {name} and are left out. {remedy}.")
        frames = frames.filter(part.is_there)
    return frames


def _is_instance(catalog: Catalog) -> np.ndarray:
    """Return for each track whether it is chosen, passes `where` and is no crowd."""
    return catalog.drawable(Slot.VISIBLE).count(catalog.tracks.slot_start, catalog.tracks.slot_stop) > 0


def _instances(catalog: Catalog, sequence: np.ndarray) -> np.ndarray:
    """Return an array of tracks for each sequence."""
    tracks = np.flatnonzero(_is_instance(catalog))
    starts, stops = (np.searchsorted(catalog.tracks.sequence[tracks], sequence + step) for step in (0, 1))
    return np.fromiter((tracks[start:stop] for start, stop in zip(starts, stops, strict=True)), object)


def _passes(catalog: Catalog, sequence: np.ndarray) -> Passes | MixedPasses:
    dataset = catalog.sequences.dataset[sequence]
    empty = [name for number, name in enumerate(catalog.datasets) if number not in dataset]
    if empty and catalog.weights is not None:
        raise FramedexError(f"No frame of {', '.join(empty)} has all the parts. Name fewer in parts=, or leave it out.")
    return shuffled_passes(np.arange(len(sequence)), dataset, catalog.weights, sequence_chances(catalog, sequence))
