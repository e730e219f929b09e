"""Whether a device gives the batches that the CPU gives, and how long each takes. It needs only torch and NumPy."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from indexer import FramedexError
from loader.batches import Batch
from loader.running.devices import Cuda, Device, bind
from loader.targets.steps import DeviceSteps

_TOLERANCE = 1e-4  # Absolute and relative. One grey level is 0.017 once it is normalised.
# These follow from random floats rounded to whole pixels or cells, so a last bit moves the odd one by a whole step.
_ROUNDED, _SHARE_OF_ROUNDED = ("target_proposal_ious", "target_proposals", "slot_cells"), 0.01
_WORTH_PINNING = 2**16  # bytes, as in the loader's pool


@dataclass
class Difference:
    """One key over all batches. `largest` is infinite if a shape or type differs, or only one side has a number."""

    key: str
    values: int = 0
    differing: int = 0
    largest: float = 0.0

    @property
    def is_mismatch(self) -> bool:
        return math.isinf(self.largest) or self.differing > self.values * _SHARE_OF_ROUNDED * (self.key in _ROUNDED)

    def add(self, expected: Any, actual: Any) -> None:
        if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
            for pair in zip(expected, actual, strict=True):
                self.add(*pair)
        elif _form(expected) != _form(actual):
            self._count(1, 1, math.inf)
        elif not isinstance(expected, torch.Tensor):
            self._count(1, int(expected != actual), math.inf if expected != actual else 0)
        elif torch.equal(expected, actual := actual.cpu()):
            self._count(expected.numel(), 0, 0)
        else:
            is_same = (expected == actual) | (expected.isnan() & actual.isnan())
            gaps = (expected.double() - actual.double()).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(is_same, 0)
            if expected.is_floating_point():
                is_same |= actual.isclose(expected, _TOLERANCE, _TOLERANCE)
            self._count(expected.numel(), int((~is_same).sum()), float(gaps.max()))

    def _count(self, values: int, differing: int, largest: float) -> None:
        self.values += values
        self.differing += differing
        self.largest = max(self.largest, largest)


@dataclass(frozen=True)
class Comparison:
    """`device_s` and `cpu_s` are the seconds by the clock that the device stage takes for one batch."""

    device: str
    batches: int
    differences: list[Difference]
    device_s: float
    cpu_s: float

    @property
    def mismatches(self) -> list[str]:
        return [each.key for each in self.differences if each.is_mismatch]

    def lines(self) -> Iterator[str]:
        """Yield the report, which ends with its verdict."""
        width = max(len(each.key) for each in self.differences)
        yield f"{'key':{width}}  {'values':>13}  {'differing':>13}  largest gap"
        for each in self.differences:
            yield f"{each.key:{width}}  {each.values:13,}  {each.differing:13,}  {each.largest:11.2g}"
        yield ""
        yield (
            f"The device stage takes {self.device_s * 1e3:.2f} ms a batch on {self.device}, with the upload, "
            f"and {self.cpu_s * 1e3:.2f} ms on the CPU."
        )
        if self.mismatches:
            yield (
                f"MISMATCH: {self.device} and the CPU disagree on {', '.join(self.mismatches)}. "
                f'Load with device="cpu", and report this output with your card and torch {torch.__version__}.'
            )
        else:
            yield f"MATCH: {self.device} gives what the CPU gives, in every batch of {self.batches}."


def usable_device(name: str) -> torch.device:
    """Return the device of that name, once it has made a tensor and given it back."""
    try:
        torch.zeros(1, device=name).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each of these for some device.
        cause = str(error).splitlines()[0].split(". ")[0]
        raise FramedexError(f"torch cannot use the device {name!r} ({cause}). Choose another, such as cpu.") from None
    return torch.device(name)


def differences(pairs: Iterable[tuple[Batch, Batch]]) -> tuple[int, list[Difference]]:
    """Return the number of pairs, which are the CPU's batch and the device's, and how each key differs."""
    count, found = 0, dict[str, Difference]()
    for expected, actual in pairs:
        count += 1
        for key in expected | actual:
            found.setdefault(key, Difference(key)).add(expected.get(key), actual.get(key))
    return count, list(found.values())


def compare(
    steps: DeviceSteps,
    on_host: Sequence[Batch],
    device: torch.device,
    seconds: float,
    pairs: Iterable[tuple[Batch, Batch]] | None = None,
) -> Comparison:
    """Time the steps on host batches, for about `seconds` on each side, and compare their results or else `pairs`."""
    cpu, other = bind(steps, torch.device("cpu")), bind(steps, device)
    pinned = [{key: _pinned(value, other) for key, value in batch.items()} for batch in on_host]
    if pairs is None:
        pairs = ((_finished(cpu, plain), _finished(other, own)) for plain, own in zip(on_host, pinned, strict=True))
    count, found = differences(pairs)
    device_s, cpu_s = _seconds_per_batch(other, pinned, seconds), _seconds_per_batch(cpu, on_host, seconds)
    return Comparison(str(other.device), count, found, device_s, cpu_s)


def _form(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    return len(value) if isinstance(value, list) else type(value)


def _pinned(value: Any, device: Device) -> Any:
    """Return a large tensor in the memory that a loader would paint it in, with its axes in the same order."""
    if not (isinstance(device, Cuda) and isinstance(value, torch.Tensor) and value.nbytes >= _WORTH_PINNING):
        return value
    block = torch.from_numpy(device.pinned_block(value.nbytes)).view(value.dtype)
    return block.as_strided(value.shape, torch.empty_like(value).stride()).copy_(value)


def _finished(device: Device, batch: Batch) -> Batch:
    device.hand_over(batch := device.finish(batch))
    return batch


def _seconds_per_batch(device: Device, batches: Sequence[Batch], seconds: float) -> float:
    def one_round() -> None:
        for batch in batches:
            last = _finished(device, batch)
        last["sample"].cpu()  # A device other than CUDA may still be working.

    one_round()  # It loads kernels and uploads tables.
    rounds, start = 0, time.perf_counter()
    while not rounds or time.perf_counter() - start < seconds:
        one_round()
        rounds += 1
    return (time.perf_counter() - start) / rounds / len(batches)
