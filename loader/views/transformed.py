"""A user's own function, run on each sample in the workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from loader.batching import as_tensors, from_tensors, only_sample
from loader.views.crops import Crops
from loader.views.group import Group

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Transformed:
    """`transform` gets the sample as CPU tensors, with uint8 images and a `seed` for its own random draws."""

    crops: Crops
    transform: Transform

    def __call__(self, single: Group) -> dict[str, Any]:
        """One sample's values, for a recipe that works `by_sample`."""
        values, windows = self.crops.with_windows(single)
        seed = windows.seeds[0] if windows.seeds else single.samples[0].random.getrandbits(32)
        result = self.transform(only_sample(as_tensors(values)) | {"seed": seed})
        if not isinstance(result, Mapping):
            raise TypeError(f"transform must return the sample as a dict, not {type(result).__name__}")
        return from_tensors({key: value for key, value in result.items() if key != "seed"})
