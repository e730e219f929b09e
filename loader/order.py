"""Samples to make, with what the tables say about them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from loader.catalog import Catalog
from loader.draws import Draws
from loader.plan import NONE, Plan


@dataclass(slots=True)
class Order:
    """n samples of K frames. A thousand are looked up at once and then cut into batches, which spares the GIL.

    `attempt` rises when a sample has to be replaced. `datasets` and `categories` are those of each first frame.
    """

    epoch: int
    attempt: int
    plan: Plan
    numbers: np.ndarray  # (n,)
    keys: np.ndarray  # (n,) uint64, the seeds of the augmentations
    frame_rows: np.ndarray  # (n, K)
    tiled_entries: np.ndarray  # (n, K, 4)
    boxes: np.ndarray  # (n, K, 4), and NaN where there is none
    object_boxes: np.ndarray  # (n, K, objects, 4) likewise, for a plan with `objects`
    datasets: list[str]
    categories: list[str | None]

    @classmethod
    def of(cls, catalog: Catalog, epoch: int, draws: Draws, plan: Plan) -> Self:
        rows, track = plan.frame_rows(catalog.sequences), plan.track[:, 0]
        return cls(
            epoch,
            draws.attempt,
            plan,
            draws.samples,
            draws.bits("view"),
            rows,
            catalog.frames.tiled_entries(rows),
            catalog.boxes(plan.track, plan.frame),
            catalog.boxes(_visible_objects(plan), plan.frame[..., None]),
            np.array(catalog.datasets, object)[catalog.sequences.dataset[plan.sequence[:, 0]]].tolist(),
            catalog.tracks.category.take(pa.array(track, mask=track == NONE)).to_pylist(),
        )

    def __getitem__(self, samples: slice) -> Self:
        return type(self)(
            self.epoch,
            self.attempt,
            self.plan[samples],
            self.numbers[samples],
            self.keys[samples],
            self.frame_rows[samples],
            self.tiled_entries[samples],
            self.boxes[samples],
            self.object_boxes[samples],
            self.datasets[samples],
            self.categories[samples],
        )

    def singles(self) -> Iterator[Self]:
        return (self[row : row + 1] for row in range(len(self.numbers)))


def _visible_objects(plan: Plan) -> np.ndarray:
    """Tracks (n, K, objects), and NONE where one is not visible."""
    if "objects" not in plan.extras:
        return np.empty((*plan.frame.shape, 0), np.int64)
    return np.where(plan.extras["object_visible"], plan.extras["objects"][:, None], NONE)
