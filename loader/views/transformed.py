"""A user's own function, run on each sample in the workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loader.batching import from_tensors, joined
from loader.memory import Memory
from loader.views.sample import Sample, View

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Transformed:
    """`transform` gets the sample as CPU tensors, with uint8 images and a `seed` for its own random draws."""

    view: View
    transform: Transform
    _memory: Memory = field(default_factory=Memory)

    def __call__(self, sample: Sample) -> dict[str, Any]:
        batch = joined([self.view(sample)], self._memory)
        seed = sample.random.getrandbits(32)
        result = self.transform({key: values[0] for key, values in batch.items()} | {"seed": seed})
        if not isinstance(result, Mapping):
            raise TypeError(f"transform must return the sample as a dict, not {type(result).__name__}")
        return from_tensors({key: value for key, value in result.items() if key != "seed"})
