"""Where a loader is, and which sample numbers each rank gets at each step."""

import logging
from dataclasses import dataclass
from typing import Any

from loader.arguments import check_flag, check_whole

_log = logging.getLogger("framedex")


# A loop that stands still through this many others was left, even if its iterator is still held.
_OVERTAKEN = 2


@dataclass(eq=False)
class Loop:
    """One iteration over a loader.

    Attributes:
        position: How many samples of its `epoch` all ranks together have been handed.
        is_under_way: It is more than a peek, and has not reached its end.
        overtaken: How many later loops have got under way since its last step.
        is_closed: Its iterator has ended or was dropped.
    """

    epoch: int
    position: int
    is_under_way: bool = False
    overtaken: int = 0
    is_closed: bool = False

    def close(self) -> None:
        self.is_closed = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"is_closed": True}  # A copy of a loader has no iterators.


class Cursor:
    """The epoch, and how many of its `samples` all ranks together have been handed.

    A loop that is left early keeps its position for `state_dict`, and the next loop begins the next epoch. A peek,
    which is a loop of one batch, is undone instead, unless it follows another.

    Each new loop begins by those rules. But while an outer loop is under way, `epoch` and `position` are its own, and
    when it ends, the cursor goes on from there as if no loop had run inside it.
    """

    def __init__(self, samples: int, fixed: bool) -> None:
        check_flag(fixed=fixed)
        self._samples, self._fixed = samples, fixed
        self._loops: list[Loop] = []  # Those that may move the cursor, from the outermost in.
        self._newest: Loop | None = None
        self.least_start = 0  # The next loop skips any samples before this position.
        self._epoch = self._position = self._start = self._peeks = 0
        self._is_resuming = self._moves_on = False

    @property
    def epoch(self) -> int:
        return outer.epoch if (outer := self._outer()) else self._epoch

    @property
    def position(self) -> int:
        return outer.position if (outer := self._outer()) else self._position

    @property
    def epoch_in_hand(self) -> int:
        """The epoch of the innermost open loop, even during its last batch, or else `epoch`."""
        return next((each.epoch for each in self._loops[::-1] if not (each.is_closed or each.overtaken)), self.epoch)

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
            self.resume(int(epoch), 0, is_resuming=False)
            return
        # A trainer may pick the epoch that is under way, or the one that it has just resumed.
        self._place(int(epoch), self._start if self._is_resuming else 0, self._is_resuming)
        self._loops = [each for each in self._loops if each.epoch == epoch]
        for loop in self._loops:  # It counts again if it takes another step.
            loop.overtaken = _OVERTAKEN

    @property
    def is_within_epoch(self) -> bool:
        """Whether some of an epoch is done, and an open loop or the next one would go on with the rest."""
        is_open = any(not each.is_closed for each in self._loops)
        return self.position > 0 and (is_open or (self._start > 0 and not self._moves_on))

    def start_afresh(self, samples: int) -> None:
        """Go to where the next loop would begin, which ends an epoch that was left early. Epochs now have `samples`."""
        self._samples = samples
        self.resume(self.begin().epoch, 0, is_resuming=False)

    def resume(self, epoch: int, position: int, is_resuming: bool = True) -> None:
        self._loops = []
        self._place(epoch, position, is_resuming)

    def begin(self) -> Loop:
        if (outer := self._outer()) and outer.is_closed:
            self._epoch, self._moves_on = outer.epoch, True
            del self._loops[self._loops.index(outer) :]
        if self._moves_on:
            self._epoch, self._start, self._is_resuming = self._epoch + (not self._fixed), 0, False
        self._position, self._moves_on = self._start, False
        self._newest = Loop(self._epoch, max(self._start, self.least_start))
        self._loops, self.least_start = [*(each for each in self._loops if not each.is_closed), self._newest], 0
        return self._newest

    def advance(self, loop: Loop, position: int, is_peek: bool) -> None:
        """Note a step. `is_peek` says that it is the loop's first, and that more could follow."""
        if loop not in self._loops:
            return
        around = [each for each in self._loops[: self._loops.index(loop)] if not each.is_closed]
        for each in around:
            each.overtaken += not (is_peek or loop.is_under_way)
        self._loops, loop.position, loop.is_under_way, loop.overtaken = [*around, loop], position, not is_peek, 0
        if loop is self._newest:
            self._epoch, self._position, self._peeks = loop.epoch, position, self._peeks + 1 if is_peek else 0
            self._moves_on = self._peeks != 1
            self._is_resuming &= not self._moves_on

    def finish(self, loop: Loop) -> None:
        if loop in self._loops:
            del self._loops[self._loops.index(loop) + 1 :]
            loop.is_under_way = False
            self._place(loop.epoch + (not self._fixed), 0)

    def _outer(self) -> Loop | None:
        return next((each for each in self._loops if each.is_under_way and each.overtaken < _OVERTAKEN), None)

    def _place(self, epoch: int, position: int, is_resuming: bool = False) -> None:
        self._epoch, self._position, self._start, self._is_resuming = epoch, position, position, is_resuming
        self._moves_on, self._peeks = False, 0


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
