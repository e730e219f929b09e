"""A user's own function, run on each sample in the workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from loader.batching import Values, as_tensors, from_tensors, joined, only_sample
from loader.views.crops import Crops
from loader.views.group import Group

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Transformed:
    """`transform` gets the sample as CPU tensors, with uint8 images and a `seed` for its own random draws."""

    crops: Crops
    transform: Transform

    def __call__(self, group: Group) -> Values:
        # Each is made alone, so that the function never sees padding that depends on the batch.
        singles = (Group(group.catalog, single, group.memory) for single in group.order.singles())
        return joined(list(map(self._transformed, singles)), group.memory)

    def _transformed(self, single: Group) -> dict[str, Any]:
        windows = self.crops.windows(single)
        seed = windows.seeds[0] if windows.seeds else single.samples[0].random.getrandbits(32)
        result = self.transform(only_sample(as_tensors(self.crops.values(single, windows))) | {"seed": seed})
        if not isinstance(result, Mapping):
            raise TypeError(f"transform must return the sample as a dict, not {type(result).__name__}")
        return from_tensors({key: value for key, value in result.items() if key != "seed"})
