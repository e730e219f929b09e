"""Passes over items without state: any sample's item follows from its number alone."""

from dataclasses import replace

import numpy as np

from loader.choose.lottery import Lottery
from loader.draws import Draws, hashed

_BLOCK = 64


class OnePass:
    """Goes through `items` once, as they are."""

    def __init__(self, items: np.ndarray) -> None:
        self._items = items

    def draw(self, draws: Draws) -> np.ndarray:
        return self._items[draws.samples]


class Passes:
    """Goes through `items` again and again, in a new order each time.

    With `chances`, a pass keeps its length, and has each item as often as it is due, rounded up or down by lot.
    """

    def __init__(self, items: np.ndarray, purpose: str = "passes", chances: np.ndarray | None = None) -> None:
        self._items, self._purpose, self._lottery = items, purpose, Lottery(chances)
        self._latest = (-1, items)

    def __len__(self) -> int:
        return len(self._items)

    def draw(self, draws: Draws, position: np.ndarray | None = None) -> np.ndarray:
        """Return the item at each `position` of the epoch, which defaults to the sample's number."""
        if draws.attempt:  # The item whose turn it was may be the broken one.
            return self._items[self._lottery.at(draws.uniform(self._purpose) * len(self))]
        turn, place = np.divmod(draws.samples if position is None else position, len(self))
        keys = hashed(draws.shared_key(self._purpose), turn)
        drawn = np.empty(len(draws), self._items.dtype)
        order = np.argsort(turn, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1) if len(draws) else ():
            drawn[rows] = self._shuffled(int(keys[rows[0]]))[place[rows]]
        return drawn

    def _shuffled(self, key: int) -> np.ndarray:
        latest = self._latest
        if latest[0] != key:
            places, phase = np.arange(len(self)), (key >> 40) / 2**24
            items = self._items[self._lottery.at(places + phase)]
            latest = self._latest = (key, items[np.argsort(hashed(key, places))])
        return latest[1]


class MixedPasses:
    """Each group's passes have a share of the samples in proportion to its weight."""

    def __init__(self, groups: list[Passes], weights: np.ndarray) -> None:
        self._groups = groups
        self._share_of_rest = weights / np.cumsum(weights[::-1])[::-1]

    def __len__(self) -> int:
        return sum(map(len, self._groups))

    def draw(self, draws: Draws) -> np.ndarray:
        group, position = self._turns(draws)
        drawn = np.empty(len(draws), np.int64)
        for number, passes in enumerate(self._groups):
            mine = group == number
            drawn[mine] = passes.draw(draws[mine], position[mine])
        return drawn

    def _turns(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's group, and how many earlier samples that group had.

        The groups' turns are spread evenly, which makes the count arithmetic, and then shuffled within blocks,
        so that no rank or batch position is tied to one group.
        """
        blocks, block = np.unique(draws.samples // _BLOCK, return_inverse=True)
        evenly = blocks[:, None] * _BLOCK + np.arange(_BLOCK)
        groups, positions = self._spread(evenly, draws.shared_key("phase"))
        by_group = np.argsort(groups, axis=1, kind="stable")
        shuffled = np.take_along_axis(groups, np.argsort(hashed(draws.shared_key("mix"), evenly), axis=1), 1)
        # Within a block, each group's positions stay in order, so that its passes stay whole.
        in_order = np.empty_like(positions)
        np.put_along_axis(
            in_order, np.argsort(shuffled, axis=1, kind="stable"), np.take_along_axis(positions, by_group, 1), 1
        )
        return shuffled[block, draws.samples % _BLOCK], in_order[block, draws.samples % _BLOCK]

    def _spread(self, turn: np.ndarray, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        groups, positions = np.full(turn.shape, -1), np.zeros_like(turn)
        phases = (hashed(key, np.arange(len(self._groups))) >> 48) / 2**16
        for number, (share, phase) in enumerate(zip(self._share_of_rest, phases, strict=True)):
            before, after = ((count * share + phase).astype(np.int64) for count in (turn, turn + 1))
            mine = (groups < 0) & (after > before)
            groups[mine], positions[mine] = number, before[mine]
            turn = turn - before
        return groups, positions


class GroupedPasses:
    """Reorders each of the `passes`, so that an aligned `block` of sample numbers has items of one group.

    `groups` is indexed by item. Where a group does not fill its last block, the next one does.
    """

    def __init__(self, passes: Passes | MixedPasses, groups: np.ndarray, block: int) -> None:
        self._passes, self._groups, self._block = passes, groups, block
        self._latest = (-1, np.empty(0, np.int64))

    def draw(self, draws: Draws) -> np.ndarray:
        if draws.attempt:
            return self._passes.draw(draws)
        turn, place = np.divmod(draws.samples, len(self._passes))
        drawn = np.empty(len(draws), np.int64)
        for each in np.unique(turn).tolist():
            drawn[turn == each] = self._reordered(draws, each)[place[turn == each]]
        return drawn

    def _reordered(self, draws: Draws, turn: int) -> np.ndarray:
        key, latest = int(hashed(draws.shared_key("blocks"), turn)[0]), self._latest
        if latest[0] != key:
            numbers = np.arange(turn * len(self._passes), (turn + 1) * len(self._passes))
            items = self._passes.draw(replace(draws, samples=numbers, keys=hashed(key, numbers)))
            # The ends stay as they were drawn, so that dropping a short last batch is fair to every group.
            whole = items[-numbers[0] % self._block :]
            whole = whole[: len(whole) - len(whole) % self._block]
            blocks = whole[np.argsort(self._groups[whole], kind="stable")].reshape(-1, self._block)
            whole[:] = blocks[np.argsort(hashed(key, np.arange(len(blocks))))].ravel()
            latest = self._latest = (key, items)
        return latest[1]


def shuffled_passes(
    items: np.ndarray, dataset: np.ndarray, weights: np.ndarray | None, chances: np.ndarray | None = None
) -> Passes | MixedPasses:
    """Return passes over all `items` together, or with the user's `weights`, over those of each `dataset`."""
    if weights is None:
        return Passes(items, chances=chances)
    groups = []
    for number in range(len(weights)):
        own = dataset == number
        groups.append(Passes(items[own], f"passes {number}", None if chances is None else chances[own]))
    return MixedPasses(groups, weights)
