"""The batch and the dataset that SAM 2's trainer expects."""

from collections.abc import Iterator, Mapping, MutableSequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from loader import recipes
from loader.batches import Batch
from loader.compat.converting import frames_first
from loader.compat.trainers import IndexOrPath, opened
from loader.loading import Loader


class VideoMetadata(NamedTuple):
    """Each object's video, id and frame number (T, O, 3), and its video's height and width as stored (T, O, 2)."""

    unique_objects_identifier: Tensor
    frame_orig_size: Tensor


@dataclass(eq=False)
class BatchedVideoDatapoint:
    """B clips of T frames with O objects in all, as SAM 2's model, loss and trainer read them.

    Attributes:
        img_batch: (T, B, 3, H, W).
        obj_to_frame_idx: Each object's frame and clip, int32 (T, O, 2).
        masks: bool (T, O, H, W).
        dict_key: The name of the loss.
    """

    img_batch: Tensor
    obj_to_frame_idx: Tensor
    masks: Tensor
    metadata: VideoMetadata
    dict_key: str

    @property
    def num_frames(self) -> int:
        return self.img_batch.shape[0]

    @property
    def num_videos(self) -> int:
        return self.img_batch.shape[1]

    @property
    def flat_img_batch(self) -> Tensor:
        """The images clip by clip, (B * T, 3, H, W)."""
        return self.img_batch.transpose(0, 1).flatten(0, 1)

    @property
    def flat_obj_to_img_idx(self) -> Tensor:
        """Each object's image in `flat_img_batch`, (T, O)."""
        return self.obj_to_frame_idx[..., 1] * self.num_frames + self.obj_to_frame_idx[..., 0]

    def to(self, device: str | torch.device, non_blocking: bool = False) -> Self:
        def moved(values: Tensor) -> Tensor:
            return values.to(device, non_blocking=non_blocking)

        tensors: Batch = {name: moved(values) for name, values in vars(self).items() if isinstance(values, Tensor)}
        return replace(self, metadata=VideoMetadata(*map(moved, self.metadata)), **tensors)


def sam2(batch: Batch, dict_key: str = "all") -> BatchedVideoDatapoint:
    """Return a batch of `recipes.sam2` as SAM 2 takes it: frames first, and the objects of all clips without padding.

    Their number decides the shapes, so on a GPU this waits for the batch.
    """
    if "original_size" not in batch:
        raise ValueError(f"compat.sam2 takes a batch of recipes.sam2, and this one has only {', '.join(batch)}")
    clip, slot = batch["target_valid"][:, 0].nonzero(as_tuple=True)
    numbers = frames_first(batch["frame_numbers"][clip])
    times = torch.arange(len(numbers), device=clip.device)[:, None]
    names = batch["video_id"][clip], batch["object_ids"][clip, slot], numbers
    return BatchedVideoDatapoint(
        img_batch=batch["target_images"].transpose(0, 1),
        obj_to_frame_idx=torch.stack(torch.broadcast_tensors(times, clip), -1).int(),
        masks=batch["target_masks"][clip, times, slot].view(torch.bool),
        metadata=VideoMetadata(
            torch.stack(torch.broadcast_tensors(*names), -1), batch["original_size"][clip].repeat(len(times), 1, 1)
        ),
        dict_key=dict_key,
    )


class Sam2Dataset(Loader):
    """Takes the place of `TorchTrainMixedDataset` under `trainer.data.train` in SAM 2's configuration.

    `options` are those of `recipes.sam2` and of `Loader`. `dict_key` names the loss.
    """

    def __init__(self, index: IndexOrPath, *, dict_key: str = "all", **options: Any) -> None:
        options, self._dict_key = {name: _plain(value) for name, value in options.items()}, dict_key
        of_loader = {name: options.pop(name) for name in options.keys() & signature(Loader).parameters}
        super().__init__(opened(index), recipes.sam2(**options), **of_loader)

    def get_loader(self, epoch: int) -> Self:
        """Return the batches of an epoch. They depend on its number alone, so a resumed run needs no further state."""
        self.set_epoch(epoch)
        return self

    def __iter__(self) -> Iterator[Any]:
        return (sam2(batch, self._dict_key) for batch in super().__iter__())


def _plain(value: Any) -> Any:
    """Hydra passes lists and dicts as classes of its own."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, MutableSequence) else value
