"""CO3D (Reizenstein et al., 2021), as PyTorch3D's `JsonIndexDataset` loads it."""

from loader.parts import Recipe, with_options
from loader.recipes.co3d.filters import Filters
from loader.recipes.co3d.geometry import fit_cameras_to_padding
from loader.recipes.co3d.items import Items, PaintItems
from loader.recipes.co3d.sampler import Co3dFrames, Listing, Order

_NO_DRAWS = "without n_frames_per_sequence or max_points (shuffling goes by the loader's seed)"


@with_options(Filters(), Items(), Order())
def co3d(filters: Filters, items: Items, order: Order) -> Recipe:
    """One pass over CO3D's frames, each cropped around its object, with depth, masks and the crop's camera."""
    return recipe_of(PaintItems(items, Listing(filters, order)))


def recipe_of(step: PaintItems) -> Recipe:
    items, listing = step.items, step.listing
    draws = (listing.filters.n_frames_per_sequence or 0) > 0 or items.max_points > 0
    return Recipe(
        "co3d",
        Co3dFrames(listing),
        paint=[step],
        device=[fit_cameras_to_padding] * (items.size is None),
        kinds={"image_rgb": "images", "fg_probability": "masks"},
        training=bool(listing.order.shuffle),
        keeps_short_batch=True,
        default_split=None if listing.order.shuffle else "all",
        tables=("cameras", "co3d_frames", "co3d_sequences", "eval_batches"),
        needs_table="co3d_frames",
        unused=items.unused() | listing.order.unused() | ({} if draws else {"seed": _NO_DRAWS}),
    )
