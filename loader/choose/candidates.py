"""The sampler of frames with a tracker's stored candidates."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.parsing.candidates import FRAME_STATES, SUBSEQ_STATES
from indexer.schema import Slot
from loader.arguments import as_names, check_share, check_weights, check_whole
from loader.choose.catalog import LOOSEN, Catalog
from loader.choose.chances import track_chances
from loader.choose.lottery import Lottery
from loader.choose.sampler import Sampler
from loader.draws import Draws
from loader.record import Record

STATES = (*FRAME_STATES, *SUBSEQ_STATES)

States = Mapping[str, float] | Iterable[str] | str | None

_FILTERS = "outside the split, not visible, missing from the disk or removed by `where`"


class Mode(NamedTuple):
    """A kind of supervision. A state whose weight is None counts by its number of rows."""

    share: float
    states: Mapping[str, float | None]


class _Group(NamedTuple):
    state: str
    rows: np.ndarray
    share: float


@dataclass(kw_only=True)
class CandidateFrames(Sampler):
    """Draws a kind of supervision, then a state, then a frame of the `candidates` table in that state.

    A frame state gives its frame twice, and a sub-sequence state its frame and the next. The batch gains `state`,
    `search_areas`, `annotation_coords`, `candidate_scores`, `candidate_coords` and `candidate_valid`.

    Attributes:
        p_self_sup: The share of samples that are drawn from the `frame_states`, and not the `subseq_states`.
        frame_states, subseq_states: Weights by name. Names alone, or None for all, count by their numbers of frames.
        max_candidates: Candidates are padded or cut to this many, by default to the most that any frame has.
    """

    unmoved = "stored candidates"

    p_self_sup: float = 0.5
    frame_states: States = field(default_factory=lambda: {"H": 1.0, "K": 0.5, "J": 0.5})
    subseq_states: States = field(default_factory=lambda: {"HH": 1.0, "HK": 0.1, "HG": 0.1})
    max_candidates: int | None = None

    def __post_init__(self) -> None:
        check_share(p_self_sup=self.p_self_sup)
        check_whole(1, max_candidates=1 if self.max_candidates is None else self.max_candidates)
        self._modes = [
            Mode(self.p_self_sup, _weights("frame_states", self.frame_states, FRAME_STATES)),
            Mode(1 - self.p_self_sup, _weights("subseq_states", self.subseq_states, SUBSEQ_STATES)),
        ]

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, table = catalog, _candidates(catalog)
        self._track, self._frame = table["track"].to_numpy(), table["frame"].to_numpy()
        groups = list(_groups(catalog, table, [mode for mode in self._modes if mode.share]))
        self._rows = np.concatenate([group.rows for group in groups])
        self._sizes = np.array([len(group.rows) for group in groups])
        self._starts = np.cumsum(self._sizes) - self._sizes
        chances = track_chances(catalog, self._track[self._rows])
        if chances is not None:  # Each state keeps its share.
            chances /= np.repeat(np.add.reduceat(chances, self._starts) / self._sizes, self._sizes)
        self._lottery = Lottery(chances)
        self._states = np.array([STATES.index(group.state) for group in groups])
        shares = np.cumsum([group.share for group in groups])
        self._bounds = shares[:-1] / shares[-1]

        self._search_areas = table.select("search_x1", "search_y1", "search_x2", "search_y2").to_numpy()
        self._target_cells = table.select("target_row", "target_column").to_numpy()
        self._counts = table["candidate_scores"].list.len().to_numpy().astype(np.int64)
        self._first_candidate = np.cumsum(self._counts) - self._counts
        self._places = np.arange(self.max_candidates or self._counts.max())
        # Score, row and column of every candidate, and last the zeros that padding points to.
        columns = [table[f"candidate_{name}"].explode().drop_nulls() for name in ("scores", "rows", "columns")]
        self._candidates = np.pad(np.stack([column.to_numpy() for column in columns], axis=1), ((0, 1), (0, 0)))

    def __call__(self, draws: Draws) -> Record:
        group = np.searchsorted(self._bounds, draws.uniform("state"), side="right")
        first = self._rows[self._lottery.among(self._starts[group], self._sizes[group], draws.uniform("row"))]
        state = self._states[group]
        rows = np.stack([first, first + (state >= len(FRAME_STATES))], axis=1)
        valid = self._places < self._counts[rows, None]
        candidates = self._candidates[np.where(valid, self._first_candidate[rows, None] + self._places, -1)]
        frames = self._frame[rows].astype(np.int64)
        record = Record.of_tracks(self._catalog, self._track[first], frames[:, :1], frames[:, 1:])
        record.batch.update(
            state=[STATES[each] for each in state.tolist()],
            search_areas=self._search_areas[rows],
            annotation_coords=self._target_cells[rows],
            candidate_scores=candidates[..., 0],
            candidate_coords=candidates[..., 1:],
            candidate_valid=valid,
        )
        return record


def _weights(option: str, states: States, known: tuple[str, ...]) -> Mapping[str, float | None]:
    """Return weights in the order of `known`, so that the samples do not depend on how the states were written."""
    names = known if states is None else as_names(states)
    if not names or not set(names) <= set(known):
        raise ValueError(f"{option} must name some of {', '.join(known)}, got {states!r}")
    if not isinstance(states, Mapping):
        return {state: None for state in known if state in names}
    check_weights(option, states)
    return {state: states[state] for state in known if states.get(state)}


def _candidates(catalog: Catalog) -> pl.DataFrame:
    """Return the chosen datasets' rows in order, with the catalog's numbers for `dataset` and `track`."""
    sequences, parts = catalog.sequences, []
    for number, name in enumerate(catalog.datasets):
        own = np.flatnonzero(sequences.dataset == number)
        tracks = pl.LazyFrame({"sequence": pl.Series(sequences.name.take(own)), "track": sequences.track_start[own]})
        rows = catalog.index.table("candidates", name).join(tracks, on="sequence", maintain_order="left")
        parts.append(rows.with_columns(dataset=number).drop("sequence").collect())
    without = [name for name, rows in zip(catalog.datasets, parts, strict=True) if rows.is_empty()]
    if without == catalog.datasets or (without and catalog.weights is not None):
        raise FramedexError(
            f"There are no candidates in {', '.join(without)}. Choose another dataset, or attach their JSON "
            f"with `framedex build {catalog.index.path} candidates:FILE.json`."
        )
    return pl.concat(parts)


def _groups(catalog: Catalog, table: pl.DataFrame, modes: list[Mode]) -> Iterator[_Group]:
    slots = catalog.tracks.slot(table["track"].to_numpy(), table["frame"].to_numpy())
    usable = catalog.drawable(Slot.VISIBLE).holds(slots)
    for names, share, in_pool in _pools(catalog, table["dataset"].to_numpy(), usable):
        for mode in modes:
            rows = {state: _usable_rows(table, state, in_pool, usable) for state in mode.states}
            weights = {state: weight or len(rows[state]) for state, weight in mode.states.items()}
            empty = [state for state, weight in mode.states.items() if weight and not len(rows[state])]
            if empty or not any(weights.values()):
                raise FramedexError(_why_empty(names, table.filter(in_pool), empty or list(mode.states)))
            for state in filter(weights.get, weights):
                yield _Group(state, rows[state], share * mode.share * weights[state] / sum(weights.values()))


def _pools(catalog: Catalog, dataset: np.ndarray, usable: np.ndarray) -> list[tuple[str, float, np.ndarray]]:
    """Return the names, weight and rows of each weighted dataset, or of all datasets together."""
    if catalog.weights is not None:
        return [(name, catalog.weights[number], dataset == number) for number, name in enumerate(catalog.datasets)]
    names = {number: catalog.datasets[number] for number in np.unique(dataset).tolist()}
    if empty := [name for number, name in names.items() if not usable[dataset == number].any()]:
        raise FramedexError(f"Every frame with candidates in {', '.join(empty)} is {_FILTERS}. {LOOSEN}")
    return [(", ".join(names.values()), 1.0, np.ones(len(dataset), bool))]


def _usable_rows(table: pl.DataFrame, state: str, in_pool: np.ndarray, usable: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(table[_column(state)].eq_missing(state).to_numpy() & in_pool & usable)
    # The frame after one with a sub-sequence state always has the next row.
    return rows[usable[rows + 1]] if state in SUBSEQ_STATES else rows


def _column(state: str) -> str:
    return "frame_state" if state in FRAME_STATES else "subseq_state"


def _why_empty(names: str, table: pl.DataFrame, states: list[str]) -> str:
    column = _column(states[0])
    stored = table[column].is_in(states).sum()
    cause = f"all {stored} are {_FILTERS}" if stored else "the candidates have none"
    return (
        f"There is no frame to draw in the state {' or '.join(states)} of {names}: {cause}. "
        f"Loosen the choice, or change {column}s=; None draws whichever states there are."
    )
