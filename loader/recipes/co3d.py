"""CO3D (Reizenstein et al., 2021), as PyTorch3D's `JsonIndexDataset` loads it."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from indexer.readers.co3d.lists import Entry, as_entry
from loader.arguments import Names, as_names, check_number, check_share, check_whole
from loader.recipes.recipe import Recipe, named
from loader.samplers.co3d import Co3dFrames, Listing
from loader.samplers.co3d_choice import Filters
from loader.views.co3d import Co3dItems
from loader.views.co3d_records import Sources

Frames = Iterable[Sequence[Any]]  # each (sequence, frame number) or (sequence, frame number, path)


@named
def co3d(
    *,
    sort_frames: bool = False,
    remove_empty_masks: bool = True,
    subsets: Names | None = None,
    subset_list: str | Path | None = None,
    limit_category_to: Names = (),
    pick_sequence: Names = (),
    exclude_sequence: Names = (),
    limit_sequences_to: int = 0,
    n_frames_per_sequence: int = -1,
    limit_to: int = 0,
    seed: int = 0,
    image_height: int | None = 800,
    image_width: int | None = 800,
    box_crop: bool = True,
    box_crop_mask_thr: float = 0.4,
    box_crop_context: float = 0.3,
    load_images: bool = True,
    load_masks: bool = True,
    load_depths: bool = True,
    load_depth_masks: bool = True,
    load_point_clouds: bool = False,
    max_points: int = 0,
    mask_images: bool = False,
    mask_depths: bool = False,
    shuffle: bool = False,
    views: int | None = None,
    frames: Frames | None = None,
    eval_batches: bool | str | Iterable[Frames] = False,
    remove_missing_indices: bool = False,
) -> Recipe:
    """One pass over CO3D's frames, each cropped around its object, with depth, masks and the crop's camera.

    The options up to `mask_depths` are PyTorch3D's. `views` adds further frames of the sequence to each sample.
    `frames` lists the frames to load. `eval_batches` yields the dataset's evaluation batches, or the given ones,
    whatever the loader's `batch_size`; `remove_missing_indices` drops their missing frames instead of raising.
    """
    sides = {"image_height": image_height, "image_width": image_width, "views": views}
    check_whole(1, **{name: value for name, value in sides.items() if value is not None})
    check_whole(-1, limit_sequences_to=limit_sequences_to, n_frames_per_sequence=n_frames_per_sequence)
    check_whole(-1, limit_to=limit_to)
    check_whole(0, max_points=max_points)
    check_whole(-(2**63), seed=seed)
    check_share(box_crop_mask_thr=box_crop_mask_thr)
    check_number(0, box_crop_context=box_crop_context)
    if eval_batches is not False and (shuffle or views or frames is not None):
        raise ValueError("eval_batches fixes the frames and their order, so leave out shuffle, views and frames")
    filters = Filters(
        sort_frames=sort_frames,
        remove_empty_masks=remove_empty_masks,
        subsets=None if subsets is None else as_names(subsets),
        subset_list=str(subset_list.absolute()) if isinstance(subset_list, Path) else subset_list,
        limit_category_to=as_names(limit_category_to),
        pick_sequence=as_names(pick_sequence),
        exclude_sequence=as_names(exclude_sequence),
        limit_sequences_to=limit_sequences_to,
        n_frames_per_sequence=n_frames_per_sequence,
        limit_to=limit_to,
        seed=seed,
    )
    batches = eval_batches if isinstance(eval_batches, bool | str) else list(map(_entries, eval_batches))
    listing = Listing(filters, batches, None if frames is None else _entries(frames), remove_missing_indices)
    view = Co3dItems(
        Sources(listing, max_points),
        size=None if image_height is None or image_width is None else (image_height, image_width),
        box_crop=box_crop,
        box_crop_mask_thr=box_crop_mask_thr,
        box_crop_context=box_crop_context,
        load_images=load_images,
        load_masks=load_masks,
        load_depths=load_depths,
        load_depth_masks=load_depth_masks,
        load_point_clouds=load_point_clouds,
        mask_images=mask_images,
        mask_depths=mask_depths,
        has_views=views is not None,
    )
    return recipe_of(view, shuffle, views)


def recipe_of(view: Co3dItems, shuffle: bool = False, views: int | None = None) -> Recipe:
    sampler = partial(Co3dFrames, listing=view.sources.listing, shuffle=shuffle, views=views)
    return Recipe(sampler, view, training=False, checks=(view.sources.prepare,), format="co3d", filters_frames=True)


def _entries(frames: Frames) -> list[Entry]:
    try:
        return [as_entry(*frame) for frame in frames]
    except (TypeError, ValueError):
        raise ValueError("a listed frame must be (sequence, frame number) or (sequence, frame number, path)") from None
