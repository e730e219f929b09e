"""The samples of one batch, as a view sees them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from _framedex import Frames, Windows
from loader.batching import Values, channels_first, joined
from loader.catalog import Catalog
from loader.memory import Memory
from loader.order import Order
from loader.views.sample import Sample

Size = tuple[int, int]  # height, width


class Group:
    """Each sample's frames have places 0 to K - 1. `roles` has the places of each role that has any."""

    def __init__(self, catalog: Catalog, order: Order, memory: Memory) -> None:
        self.catalog, self.order, self.memory = catalog, order, memory
        references, places = order.plan.references, order.frame_rows.shape[1]
        self.roles = {"reference": slice(0, references)} if references else {}
        if places > references:
            self.roles["target"] = slice(references, places)
        self._samples: list[Sample] = []

    @property
    def samples(self) -> list[Sample]:
        """Made once, so that a view that adds to another goes on with the same random numbers."""
        self._samples = self._samples or [Sample(self.catalog, self.order, row) for row in range(len(self.order.keys))]
        return self._samples

    def each(self, values: Callable[[Sample], dict[str, Any]]) -> Values:
        """Join what `values` gives for every sample: canvases, arrays, numbers or strings."""
        return joined([values(sample) for sample in self.samples], self.memory)

    def open_frames(self) -> Frames:
        """Read enough of every frame to know its size."""
        return Frames(self.order.frame_rows, self.order.tiled_entries, self.catalog.frames.picture)

    def layers(self, sizes: list[Size], dtype: type, *channels: int) -> list[np.ndarray]:
        """For each role and its size, an array (samples, places, height, width, *channels) to paint."""
        samples, roles = len(self.order.keys), zip(self.roles.values(), sizes, strict=True)
        return [self.memory.array((samples, own.stop - own.start, *size, *channels), dtype) for own, size in roles]

    def images(self, windows: Windows, sizes: list[Size], exact: bool) -> list[np.ndarray]:
        """For each role, uint8 (samples, places, 3, height, width). Whatever a window leaves free is black.

        Unless `exact`, a frame that all its sample's windows shrink by half or more is decoded at reduced scale.
        """
        images = self.layers(sizes, np.uint8, 3)
        windows.paint(images, bool(exact))
        return [channels_first(each) for each in images]

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Each role's part of values (samples, places, ...)."""
        return [values[:, places].copy() for places in self.roles.values()]

    def named(self, **by_role: list[np.ndarray]) -> Values:
        """Each array as `<role>_<name>`."""
        return {f"{role}_{name}": own[at] for at, role in enumerate(self.roles) for name, own in by_role.items()}


# Keys that start with _ are for the recipe's steps alone. A view whose shapes never vary may have `pixels(plan)`,
# the count per sample, which lets small batches be made together.
View = Callable[[Group], Values]
