"""KYS (Bhat et al., 2020)."""

from dataclasses import replace
from typing import Any

import numpy as np

from loader.parts import AroundBox, Clips, Crops, GaussianLabels, Recipe, Record, Windows, with_options

_FURTHEST_STEP = 2.5  # from one target's centre to the next, in sides of its jittered box
_LEAST_INSIDE = 0.1  # of a window's area
_CORNER_CENTRE, _CORNER_SIDE = 6, 10  # of the box that the original falls back on


@with_options(Crops(target_scale=0.3), Clips(), GaussianLabels())
def kys(crops: Crops, frames: Clips, gaussians: GaussianLabels, *, labels: bool = True) -> Recipe:
    """KYS (Bhat et al., 2020): a clip in which the target may be hidden. Datasets weigh equally.

    A window that would jump far from the one before it moves the other way. If ten tries leave it mostly outside the
    frame, or the frame has no box, it shows the frame's top left corner. The `labels` are Gaussians.
    """
    recipe = crops.recipe("kys", frames, around=_LimitedMotion).labelled(gaussians, unless=crops.why_unlabelled(labels))
    return replace(recipe, device=[*recipe.device, _zero_padding]) if crops.normalize else recipe


class _LimitedMotion(AroundBox):
    def __call__(self, record: Record) -> Windows:
        centres, sides, moves = self.jitters(record)
        ahead, back = centres + moves, centres - moves
        # The last try is the corner. A negative keeps its own box, since the corner might show the reference's object.
        falls_back = np.isnan(record.extras["avoided"][..., 0]) if "avoided" in record.extras else ...
        ahead[:, :, -1][falls_back] = back[:, :, -1][falls_back] = _CORNER_CENTRE
        sides[:, :, -1][falls_back] = _CORNER_SIDE
        ahead_regions, back_regions = self.regions(record, ahead, sides), self.regions(record, back, sides)
        frames = np.concatenate([0 * record.sizes, record.sizes[..., ::-1]], axis=-1)

        chosen, last_centre, last_side = [], np.zeros(2), np.zeros(1)
        for frame in range(frames.shape[1]):
            own = slice(frame, frame + 1)
            is_reversed = (abs(ahead[:, own] - last_centre) > _FURTHEST_STEP * last_side) & (frame > record.references)
            regions = np.where(np.tile(is_reversed, 2), back_regions[:, own], ahead_regions[:, own])
            least_area = _LEAST_INSIDE * (regions[..., 2:] - regions[..., :2]).prod(axis=-1)
            is_usable = (self.overlap(regions, frames[:, own]) > least_area) & self.hides_avoided(record, regions, own)
            is_usable[..., -1] = True
            tries = regions, np.where(is_reversed, back[:, own], ahead[:, own]), sides[:, own]
            region, last_centre, last_side = (self.first_usable(values, is_usable) for values in tries)
            chosen.append(region[:, 0, 0])
        return self.windows(record, np.stack(chosen, axis=1))


def _zero_padding(batch: dict[str, Any]) -> dict[str, Any]:
    """Normalising turns black into a colour, but a clip's padding stays zero."""
    return {"target_images": batch["target_images"].mul_(batch["target_is_frame"][..., None, None, None])}
