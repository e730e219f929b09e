"""Where a loader is, and which sample numbers each rank gets at each step."""

from dataclasses import dataclass

import numpy as np

from loader.arguments import check_whole


class Cursor:
    """The epoch, and how many of its samples all ranks together have been handed."""

    def __init__(self, fixed: bool) -> None:
        self.epoch = self.position = 0
        self._fixed, self._is_resuming = fixed, False

    def set_epoch(self, epoch: int, *, fixed: bool | None = None) -> None:
        """Pick the epoch. A fixed loader keeps its own unless `fixed` is given, since trainers call this on all."""
        check_whole(0, epoch=epoch)
        if fixed is None and self._fixed:
            return
        self._fixed = self._fixed if fixed is None else fixed
        if epoch != self.epoch or not self._is_resuming:
            self.epoch, self.position, self._is_resuming = int(epoch), 0, False

    def resume(self, epoch: int, position: int) -> None:
        self.epoch, self.position, self._is_resuming = epoch, position, True

    def start(self) -> tuple[int, int]:
        """Where a new iteration begins: the start of the epoch, unless a state has just been loaded."""
        if not self._is_resuming:
            self.position = 0
        return self.epoch, self.position

    def advance(self, epoch: int, position: int, is_last: bool) -> None:
        if epoch == self.epoch:  # Otherwise the user has picked another since this iteration began.
            self._is_resuming = False
            self.epoch, self.position = (epoch + (not self._fixed), 0) if is_last else (epoch, position)


@dataclass(frozen=True)
class Steps:
    """A step is the next `batch_size * world_size` sample numbers from `start`, split between ranks in order."""

    start: int
    stop: int
    batch_size: int
    rank: int
    world_size: int
    keep_short: bool

    def __len__(self) -> int:
        """How many batches this rank gets."""
        stride = self.batch_size * self.world_size
        if self.keep_short:
            return len(range(self.start + self.rank * self.batch_size, self.stop, stride))
        return max(self.stop - self.start, 0) // stride

    def size(self, step: int) -> int:
        """The samples in this rank's batch."""
        return min(self.batch_size, self.stop - self.start - (step * self.world_size + self.rank) * self.batch_size)

    def position_after(self, step: int) -> int:
        return self.start + (step + 1) * self.batch_size * self.world_size

    def numbers(self, steps: range) -> np.ndarray:
        """This rank's sample numbers for those steps, one batch after another."""
        first = self.start + (np.asarray(steps) * self.world_size + self.rank) * self.batch_size
        numbers = (first[:, None] + np.arange(self.batch_size)).ravel()
        return numbers[numbers < self.stop]


class GivenSteps:
    """The same for batches that lie between given `bounds`: a step is the next `world_size` of them."""

    def __init__(self, bounds: np.ndarray, start: int, stop: int, rank: int, world_size: int) -> None:
        self._bounds = np.unique(bounds.clip(min(start, stop), stop))
        self.stop, self.world_size = stop, world_size
        self._starts, self._stops = self._bounds[:-1][rank::world_size], self._bounds[1:][rank::world_size]

    def __len__(self) -> int:
        return len(self._starts)

    def size(self, step: int) -> int:
        return int(self._stops[step] - self._starts[step])

    def position_after(self, step: int) -> int:
        return int(self._bounds[min((step + 1) * self.world_size, len(self._bounds) - 1)])

    def numbers(self, steps: range) -> np.ndarray:
        return np.concatenate([np.arange(self._starts[step], self._stops[step]) for step in steps])
