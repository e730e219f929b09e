"""KeepTrack's choice: a kind of supervision, then a state, then one of the frames in that state."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import FramedexError
from indexer.schema import FRAME_STATES, SUBSEQ_STATES, Slot
from loader.catalog import Catalog
from loader.draws import Draws
from loader.funnels import LOOSEN
from loader.plan import Plan

STATES = (*FRAME_STATES, *SUBSEQ_STATES)

_FILTERS = "outside the split, not visible, missing from the disk or removed by `where`"


class Mode(NamedTuple):
    """A kind of supervision. A state whose weight is None counts by its number of rows."""

    share: float
    states: Mapping[str, float | None]


class _Group(NamedTuple):
    state: str
    rows: np.ndarray
    share: float


class CandidateFrames:
    """A frame state gives its frame twice, and a sub-sequence state its frame and the next."""

    length = None

    def __init__(self, catalog: Catalog, modes: list[Mode], max_candidates: int | None) -> None:
        self._catalog, table = catalog, _candidates(catalog)
        self._track, self._frame = table["track"].to_numpy(), table["frame"].to_numpy()
        groups = list(_groups(catalog, table, modes))
        self._rows = np.concatenate([group.rows for group in groups])
        self._sizes = np.array([len(group.rows) for group in groups])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._states = np.array([STATES.index(group.state) for group in groups])
        shares = np.cumsum([group.share for group in groups])
        self._bounds = shares[:-1] / shares[-1]

        self._search_areas = table.select("search_x1", "search_y1", "search_x2", "search_y2").to_numpy()
        self._target_cells = table.select("target_row", "target_column").to_numpy()
        self._counts = table["candidate_scores"].list.len().to_numpy().astype(np.int64)
        self._first_candidate = np.cumsum(self._counts) - self._counts
        self._places = np.arange(max_candidates or self._counts.max())
        # Score, row and column of every candidate, and last the zeros that padding points to.
        columns = [table[f"candidate_{name}"].explode().drop_nulls() for name in ("scores", "rows", "columns")]
        self._candidates = np.pad(np.stack([column.to_numpy() for column in columns], axis=1), ((0, 1), (0, 0)))

    def plan(self, draws: Draws) -> Plan:
        group = np.searchsorted(self._bounds, draws.uniform("state"), side="right")
        first, state = self._rows[self._starts[group] + draws.below("row", self._sizes[group])], self._states[group]
        rows = np.stack([first, first + (state >= len(FRAME_STATES))], axis=1)
        valid = self._places < self._counts[rows, None]
        candidates = self._candidates[np.where(valid, self._first_candidate[rows, None] + self._places, -1)]
        frames = self._frame[rows].astype(np.int64)
        plan = Plan.along(self._catalog, self._track[first], frames[:, :1], frames[:, 1:])
        plan.extras.update(
            state=state,
            search_areas=self._search_areas[rows],
            annotation_coords=self._target_cells[rows],
            candidate_scores=candidates[..., 0],
            candidate_coords=candidates[..., 1:],
            candidate_valid=valid,
        )
        return plan


def _candidates(catalog: Catalog) -> pl.DataFrame:
    """The chosen datasets' rows in order, with the catalog's numbers for `dataset` and `track`."""
    sequences, parts = catalog.sequences, []
    for number, name in enumerate(catalog.datasets):
        own = np.flatnonzero(sequences.dataset == number)
        tracks = pl.LazyFrame({"sequence": pl.Series(sequences.name.take(own)), "track": sequences.track_start[own]})
        rows = catalog.index.table("candidates", name).join(tracks, on="sequence", maintain_order="left")
        parts.append(rows.with_columns(dataset=number).drop("sequence").collect())
    without = [name for name, rows in zip(catalog.datasets, parts, strict=True) if rows.is_empty()]
    if without == catalog.datasets or (without and catalog.weights is not None):
        raise FramedexError(
            f"There are no candidates in {', '.join(without)}. Choose a LaSOT dataset, and attach KeepTrack's JSON "
            f"to it with `framedex build {catalog.index.path} candidates:FILE.json`."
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
    """The names, weight and rows of each weighted dataset, or of all datasets together."""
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
