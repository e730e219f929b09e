"""Uniform draws without replacement, in fixed shapes and in integers, so that every device agrees."""

import torch
from torch import Tensor

from loader.targets.constants import constant


def as_int64(value: int) -> int:
    """Return the signed number with the same low 64 bits."""
    return (value + 2**63) % 2**64 - 2**63


def hashed(key: Tensor, counter: Tensor | int) -> Tensor:
    """Return output number `counter` of the SplitMix64 generator seeded with `key`, as int64."""
    step = as_int64(0x9E3779B97F4A7C15)
    bits = key.add(counter, alpha=step) if isinstance(counter, Tensor) else key + as_int64(counter * step)
    bits = _fold(bits, 30) * as_int64(0xBF58476D1CE4E5B9)
    bits = _fold(bits, 27) * as_int64(0x94D049BB133111EB)
    return _fold(bits, 31)


def _fold(bits: Tensor, shift: int) -> Tensor:
    # The mask makes torch's arithmetic shift a logical one.
    return bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))


def distinct_ranks(key: Tensor, population: Tensor, count: Tensor, slots: int) -> Tensor:
    """Return (..., slots) whose first `count` entries are a uniform subset of range(population).

    `key`, `population` and `count` are int64 (..., 1), with count <= min(population, slots).

    This is Floyd's algorithm, with all steps at once. Step i draws from 0 to its own spare value,
    population - count + i, and falls back on the spare if its draw is taken. A draw is taken if an
    earlier step drew it too, or if it is the spare of an earlier step that fell back.
    """
    step = constant(range(slots), key.device)
    first_spare = population - count
    spare = first_spare + step
    draw = (hashed(key, step) & (2**63 - 1)) % (spare + 1)
    repeats, owner = _repeats_earlier(draw), draw - first_spare
    # A chain of steps that each drew another's spare ends at one whose fate is known, and all share that fate.
    depends_on = torch.where(repeats | (owner < 0), step, owner)
    for _ in range((slots - 1).bit_length()):  # each pass doubles the length of chain followed
        depends_on = depends_on.gather(-1, depends_on)
    return torch.where(repeats.gather(-1, depends_on), spare, draw)


def _repeats_earlier(values: Tensor) -> Tensor:
    ordered, order = values.sort(dim=-1, stable=True)
    repeats = ordered[..., 1:] == ordered[..., :-1]
    return torch.zeros_like(values, dtype=torch.bool).scatter_(-1, order[..., 1:], repeats)
