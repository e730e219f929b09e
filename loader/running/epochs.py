"""Where a loader is, and which sample numbers each rank gets at each step."""

import logging
from typing import NamedTuple

from loader.arguments import check_flag, check_whole

_log = logging.getLogger("framedex")


class Loop(NamedTuple):
    """One iteration over a loader. `placement` tells whether the cursor has been put elsewhere since it began."""

    epoch: int
    start: int
    placement: int


class Cursor:
    """The epoch, and how many of its `samples` all ranks together have been handed.

    A loop that is left early keeps its position for `state_dict`, and the next loop begins the next epoch. A peek,
    which is a loop of one batch, is undone instead, unless it follows another.
    """

    def __init__(self, samples: int, fixed: bool) -> None:
        check_flag(fixed=fixed)
        self._samples, self._fixed, self._placement = samples, fixed, 0
        self.epoch = self.position = self._start = self._peeks = 0
        self._is_resuming = self._moves_on = False

    def set_epoch(self, epoch: int, *, fixed: bool | None = None) -> None:
        """Pick the epoch. A fixed loader keeps its own unless `fixed` is given, since trainers call this on all."""
        check_whole(0, epoch=epoch)
        check_flag(fixed=fixed or False)
        if fixed is None and self._fixed:
            return
        self._fixed = self._fixed if fixed is None else fixed
        if self._is_resuming and epoch > self.epoch:
            skipped = (epoch - self.epoch) * self._samples - self._start
            _log.warning("set_epoch(%d) skips %d samples of the run resumed in epoch %d.", epoch, skipped, self.epoch)
        if epoch != self.epoch:
            self._place(int(epoch), 0)
        else:  # A trainer may pick the epoch that is under way, or the one that it has just resumed.
            self.position = self._start = self._start if self._is_resuming else 0
            self._moves_on, self._peeks = False, 0

    def resume(self, epoch: int, position: int) -> None:
        self._place(epoch, position, is_resuming=True)

    def begin(self) -> Loop:
        if self._moves_on:
            self.epoch, self._start, self._is_resuming = self.epoch + (not self._fixed), 0, False
        self.position, self._moves_on = self._start, False
        return Loop(self.epoch, self._start, self._placement)

    def advance(self, loop: Loop, position: int, is_peek: bool) -> None:
        """Note a step. `is_peek` says that it is the loop's first, and that more could follow."""
        if loop.placement == self._placement:
            self.epoch, self.position, self._peeks = loop.epoch, position, self._peeks + 1 if is_peek else 0
            self._moves_on = self._peeks != 1
            self._is_resuming &= not self._moves_on

    def finish(self, loop: Loop) -> None:
        if loop.placement == self._placement:
            self._place(loop.epoch + (not self._fixed), 0)

    def _place(self, epoch: int, position: int, is_resuming: bool = False) -> None:
        self.epoch, self.position, self._start, self._is_resuming = epoch, position, position, is_resuming
        self._moves_on, self._peeks, self._placement = False, 0, self._placement + 1


class Steps:
    """Deals batches to the ranks in order, `world_size` of them in each step.

    Batch k has the sample numbers from `starts[k]` to the next start, or to `stop` if it is the last.
    """

    def __init__(self, starts: range | list[int], stop: int, rank: int, world_size: int) -> None:
        self._starts, self._stop, self._rank, self._world_size = starts, stop, rank, world_size

    def __len__(self) -> int:
        """Return how many batches this rank gets."""
        return len(range(self._rank, len(self._starts), self._world_size))

    def batch(self, step: int) -> range:
        """Return this rank's sample numbers."""
        number = step * self._world_size + self._rank
        return range(self._start(number), self._start(number + 1))

    def position_after(self, step: int) -> int:
        return self._start((step + 1) * self._world_size)

    def ends_epoch(self, step: int) -> bool:
        """Return whether no rank has a later step."""
        return self.position_after(step) == self._stop

    def _start(self, batch: int) -> int:
        return self._starts[batch] if batch < len(self._starts) else self._stop
