"""MOTIP, which tracks many objects by predicting a label for each one's identity."""

import torch

from loader import parts
from loader.parts import AnnotatedClips, DeviceBatch, Jitter, Normalization, Objects, Recipe, checks, with_options
from loader.recipes.motip.identities import Identities
from loader.recipes.motip.views import Views, cut_where_cropped


@with_options(
    AnnotatedClips(frames=30, stride=(1, 4), objects_in="every", most_objects=300, passes="starts"),
    Objects(clip=False),
    Views(),
    Jitter(1.0, 0.4, 0.4, 0.4, hue=72),
    Identities(),
    without=["objects_in", "passes", "masked", "max_objects", "masks", "from_first", "clip", "crowds"],
)
def motip(
    frames_of: AnnotatedClips,
    objects: Objects,
    views: Views,
    jitter: Jitter,
    identities: Identities,
    *,
    p_flip: float = 0.5,
    overflow: bool = False,
    normalize: Normalization = False,
) -> Recipe:
    """Clips with all their objects and identity labels. Each frame that can start a clip does so once in an epoch.

    The batch is that of `clips`, with `target_sizes` and the labels. Images are uint8 unless `normalize` is given,
    since MOTIP's loop normalises them. The view, the flip and the colours are drawn once for a clip. Boxes are cut at
    the edges of a crop, unless `overflow` leaves them whole.
    """
    checks.check_share(p_flip=p_flip)
    cut = [] if overflow else [cut_where_cropped]
    unused: dict[str, str] = {}
    for is_off, reason, names in (
        (frames_of.frames == 1, "with frames=1", ("stride", "p_reverse", "still_shift", "p_occlusion")),
        (not views.p_crop, "with p_crop=0", ("crop_edges", "crop_sides")),
        (not (views.p_crop or views.still_shift), "with p_crop=0 and still_shift=0", ("overflow",)),
        (not jitter.p_jitter, "with p_jitter=0", ("brightness", "contrast", "saturation", "hue")),
    ):
        unused |= dict.fromkeys(names, reason) if is_off else {}
    return Recipe(
        "motip",
        frames_of,
        place=[views, parts.Flip(p_flip)],
        paint=[parts.Images(sizes=True), parts.Recolour([jitter], per="sample"), objects, *cut],
        device=[parts.mark_empty_slots, _padding, identities, *parts.Normalize.steps(normalize)],
        unused=unused,
    )


def _padding(batch: DeviceBatch) -> dict[str, torch.Tensor]:
    """A clip's frames have one size, so one mask stands for all of them."""
    _, frames, _, height, width = batch["target_images"].shape
    own = batch["target_sizes"][:, :1, :, None, None]
    rows, columns = (torch.arange(length, device=own.device) for length in (height, width))
    return {"target_padding": ((rows[:, None] >= own[:, :, 0]) | (columns >= own[:, :, 1])).expand(-1, frames, -1, -1)}
