"""The retry rule: draw a base frame, and while it fails, widen the gap and draw again.

Which gap a base needs is known beforehand, so a long run of failures can be drawn in one step.
"""

from collections.abc import Callable

import numpy as np

from loader.draws import Draws
from loader.samplers.visible import Span

GAP_STEP = 5
NEVER = 1 << 48  # The gap needed by a base that cannot succeed.

# From owners and the ranks of their bases to the least gap at which each succeeds.
NeededGap = Callable[[np.ndarray, np.ndarray], np.ndarray]

_PLAIN_TRIES = 4
_CERTAIN = 40.0  # A hazard beyond any exponential draw made from 53 bits.
_UNIT = 2.0**32


def first_success(
    draws: Draws, owner: np.ndarray, bases: Span, needed: NeededGap, gap: np.ndarray | int, step: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """The base's rank and the gap of each sample's first try that succeeds.

    `bases` and `step` must follow from the owner alone, and every owner needs a base that can succeed.
    """
    gaps, steps = np.full(len(draws), gap, np.int64), np.full(len(draws), step, np.int64)
    rank, left = np.empty(len(draws), np.int64), np.arange(len(draws))
    for attempt in range(_PLAIN_TRIES):
        rank[left] = bases.take(left).draw(draws[left], f"base {attempt}", 1)[:, 0]
        left = left[needed(owner[left], rank[left]) > gaps[left]]
        if not len(left):
            return rank, gaps
        gaps[left] += steps[left]
    rank[left], failures = _skip_failures(draws[left], owner[left], bases.take(left), needed, gaps[left], steps[left])
    gaps[left] += failures * steps[left]
    return rank, gaps


def _skip_failures(
    draws: Draws, owner: np.ndarray, bases: Span, needed: NeededGap, gap: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rank that succeeds, and the number of tries that fail before it.

    While j of B bases are open, a try fails with probability 1 - j / B, a hazard of -log(1 - j / B). Success
    comes where the hazards add up to an exponential draw, with any of the bases open by then.
    """
    _, first, case = np.unique(np.stack([owner, gap], axis=1), axis=0, return_index=True, return_inverse=True)
    sizes = bases.size[first]
    starts = np.cumsum(sizes) - sizes
    group, rank = bases.take(first).spread()
    sample = first[group]
    opens = np.maximum(-((gap[sample] - needed(owner[sample], rank)) // step[sample]), 0)
    order = np.lexsort((opens, group))
    rank, opens = rank[order], opens[order]

    open_bases = np.arange(len(rank)) - starts[group] + 1
    all_open = open_bases == sizes[group]
    hazard = np.where(all_open, _CERTAIN, -np.log1p(-open_bases / (sizes[group] + all_open)))
    tries = np.where(all_open, 1, np.diff(opens, append=0))
    # Sums of integers are exact, so the other samples' cases cannot change a sample's rounding.
    totals = np.concatenate([[0], np.cumsum((np.minimum(hazard * tries, _CERTAIN) * _UNIT).astype(np.int64))])

    reached = totals[starts[case]] + (-np.log1p(-draws.uniform("failures")) * _UNIT).astype(np.int64)
    entry = np.searchsorted(totals, reached, side="right") - 1
    failures = opens[entry] + ((reached - totals[entry]) / _UNIT / hazard[entry]).astype(np.int64)
    return rank[starts[case] + draws.below("last base", open_bases[entry])], failures
