"""The batches of LoRAT's training loop."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.batches import Batch
from loader.loading import Loader


class TrainData(NamedTuple):
    """It has the fields of LoRAT's class of this name."""

    batch_size: int
    input: Batch
    target: Batch
    miscellanies: Batch


def lorat(batch: Batch) -> TrainData:
    """Return a batch of `recipes.lorat` as LoRAT's model and loss take it. Listing the cells waits for the device."""
    if "target_cells" not in batch or not batch["target_images"].is_floating_point():
        raise ValueError("LoRAT's loop needs a batch of recipes.lorat with its labels and normalize left on")
    search = batch["target_images"][:, 0]
    sample, cell = batch["target_cells"].flatten(1).nonzero(as_tuple=True)
    return TrainData(
        len(search),
        {"z": batch["reference_images"][:, 0], "x": search, "z_feat_mask": batch["reference_cells"][:, 0].long()},
        {
            "num_positive_samples": torch.full((1,), len(cell), dtype=torch.float32, device=search.device),
            "positive_sample_batch_dim_indices": sample,
            "positive_sample_map_dim_indices": cell,
            "boxes": batch["target_boxes"][:, 0] / search.shape[-1],
        },
        {"is_positive": np.ones(len(search), bool)},
    )


class LoratLoader(Loader):
    """A `Loader` that yields `TrainData`, for LoRAT's `DataPipeline`."""

    def __iter__(self) -> Iterator[Any]:
        return map(lorat, super().__iter__())
