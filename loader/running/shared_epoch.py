"""The epoch of a `Samples`, in memory that a DataLoader's workers share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from loader.arguments import check_whole

_MOST_WATCHED = 2**22
_EPOCH, _MODE, _BATCHES, _PEEKS = range(4)
_WATCHING, _PLACED, _HELD = range(3)  # It moves on at a repeat, after a whole pass, or only when it is set.


class SharedEpoch:
    """The current epoch. A dataset never hears that a loop has begun, so it moves on when a sample is asked again."""

    def __init__(self, samples: int, moves_on: bool) -> None:
        self._state = torch.zeros(4, dtype=torch.int64, device="cpu").share_memory_()
        watched = min(samples, _MOST_WATCHED) if moves_on else 0
        self._marks = torch.zeros(watched, dtype=torch.uint8, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A plain copy has private tensors. A worker's are shared already, and stay as they are."""
        vars(self).update({name: tensor.share_memory_() for name, tensor in state.items()})

    @property
    def current(self) -> int:
        return int(self._state[_EPOCH])

    @property
    def to_resume(self) -> int:
        """The current epoch, or the next if all its samples were asked for, but for a dropped last batch."""
        asked = np.count_nonzero(self._marks.numpy() == _mark(self.current))
        return self.current + bool((len(self._marks) - asked) * int(self._state[_BATCHES]) < asked)

    def set(self, epoch: int, is_resuming: bool = False) -> None:
        """Pick the epoch. If a loop was left early, its workers may still ask, so the epoch is then held fast."""
        check_whole(0, epoch=epoch)
        state, marks = self._state.numpy(), self._marks.numpy()  # NumPy may write where inference mode forbids torch.
        asked = marks == _mark(self.current)
        is_under_way = (asked.any() or state[_MODE] == _HELD) and not asked.all()
        state[:], marks[:] = (epoch, _HELD if is_under_way else _WATCHING if is_resuming else _PLACED, 0, 0), 0

    def of_batch(self, numbers: Sequence[int]) -> int:
        """Return the epoch to make these samples in. Workers that race here write the same one, and need no lock."""
        state, marks = self._state.numpy(), self._marks.numpy()
        epoch = int(state[_EPOCH])
        watched = np.array([number for number in numbers if 0 <= number < len(marks)], np.int64)
        if state[_MODE] == _WATCHING and (marks[watched] == _mark(epoch)).any():
            is_peek = state[_BATCHES] == 1 and not (marks == _mark(epoch)).all()
            if state[_EPOCH] != epoch:  # Another worker has just moved on, and its first batch is no peek.
                return self.of_batch(numbers)
            state[_PEEKS], state[_BATCHES] = state[_PEEKS] + 1 if is_peek else 0, 0
            if state[_PEEKS] == 1:
                marks[:] = 0
            else:
                state[_EPOCH] = epoch = epoch + 1
        marks[watched] = _mark(epoch)
        state[_BATCHES] += 1
        if state[_MODE] == _PLACED and (marks == _mark(epoch)).all():
            state[_MODE] = _WATCHING
        return epoch


def _mark(epoch: int) -> int:
    return epoch % 255 + 1
