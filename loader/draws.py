"""Random numbers as a hash of (seed, epoch, sample, purpose), so that no sample depends on another."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def hashed(keys: ArrayLike, counters: ArrayLike) -> np.ndarray:
    """Return output number `counter` of the SplitMix64 generator seeded with `key`, as uint64, broadcast."""
    bits = np.array(keys, np.uint64, ndmin=1) + (np.array(counters, ndmin=1).astype(np.uint64) + 1) * _GOLDEN
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


@cache
def code_of(purpose: str) -> np.uint64:
    """Return the counter that stands for one use of chance."""
    return np.uint64(int.from_bytes(hashlib.blake2b(purpose.encode(), digest_size=8).digest(), "little"))


@dataclass(frozen=True)
class Draws:
    """The random numbers of n samples. One purpose always gives the same numbers, so give each use its own name.

    Attributes:
        samples: The samples' numbers in their epoch, (n,).
        attempt: How often these samples have been replaced because a file was unreadable.
    """

    epoch: int
    epoch_key: np.ndarray
    samples: np.ndarray
    keys: np.ndarray
    attempt: int = 0

    @classmethod
    def of(cls, seed: int, epoch: int, samples: np.ndarray, attempt: int = 0) -> Self:
        epoch_key = hashed(hashed(seed % 2**64, 0), epoch)
        return cls(epoch, epoch_key, samples, hashed(hashed(epoch_key, samples), attempt), attempt)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.epoch, self.epoch_key, self.samples[rows], self.keys[rows], self.attempt)

    def fork(self, purpose: str) -> Self:
        """Return independent draws for the same samples, as for a second try."""
        return type(self)(self.epoch, self.epoch_key, self.samples, self.bits(purpose), self.attempt)

    def shared_key(self, purpose: str) -> np.ndarray:
        """Return one key that is the same for every sample of the epoch."""
        return hashed(self.epoch_key, code_of(purpose))

    def bits(self, purpose: str, *shape: int) -> np.ndarray:
        """Return (n, *shape) uint64."""
        keys = hashed(self.keys, code_of(purpose))
        return hashed(keys[:, None], np.arange(math.prod(shape))).reshape(len(self), *shape) if shape else keys

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """Return (n, *shape) float64 in [0, 1)."""
        return (self.bits(purpose, *shape) >> 11) * 2.0**-53

    def signed(self, purpose: str, *shape: int) -> np.ndarray:
        """Return (n, *shape) float64, uniform in [-1, 1)."""
        return 2 * self.uniform(purpose, *shape) - 1

    def normal(self, purpose: str, *shape: int) -> np.ndarray:
        """Return (n, *shape) float64 from the standard normal distribution."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(purpose, *shape)))
        return radius * np.cos(math.pi * self.uniform(f"{purpose}, angle", *shape))

    def below(self, purpose: str, stop: ArrayLike, *shape: int) -> np.ndarray:
        """Return (n, *shape) int64 in [0, stop), where `stop` broadcasts to that shape. A stop of 0 gives 0."""
        return (self.uniform(purpose, *shape) * np.asarray(stop)).astype(np.int64)
