"""Which rank this process is, and how all ranks take one step together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch.distributed

from indexer import FramedexError

Value = TypeVar("Value")


def group_size() -> int | None:
    """Return the number of ranks in `torch.distributed`, or None if it is not in use."""
    is_in_use = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if is_in_use else None


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fill in from `torch.distributed` what the user has not given."""
    if (size := group_size()) is not None:
        world_size = size if world_size is None else world_size
        rank = torch.distributed.get_rank() if rank is None and world_size > 1 else rank
    world_size = 1 if world_size is None else int(world_size)
    rank = 0 if rank is None and world_size == 1 else rank
    if rank is None or rank not in range(world_size):
        raise ValueError(f"rank must be from 0 to world_size - 1, got rank {rank} and world_size {world_size}")
    return rank, world_size


def gathered(value: Value, is_shared: bool) -> list[Value]:
    """Wait for every rank, and return each one's value. Unless it `is_shared`, this process is alone."""
    values = [value] * (torch.distributed.get_world_size() if is_shared else 1)
    if is_shared:
        torch.distributed.all_gather_object(values, value)
    return values


@contextmanager
def all_or_none(is_shared: bool) -> Iterator[None]:
    """If the block fails on one rank, raise on all, so that none goes on alone or is left waiting."""
    try:
        yield
    except Exception as error:
        gathered(f"{type(error).__name__}: {error}", is_shared)
        raise
    for rank, failure in enumerate(gathered("", is_shared)):
        if failure:
            raise FramedexError(f"Rank {rank} failed with {failure}")
