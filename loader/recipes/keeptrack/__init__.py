"""KeepTrack (Mayer et al., 2021)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader import parts
from loader.parts import Normalization, Recipe, Record, Windows, checks, with_options
from loader.recipes.keeptrack.matching import Matching


@with_options(parts.CandidateFrames(), Matching())
def keeptrack(
    frames: parts.CandidateFrames,
    matching: Matching,
    *,
    size: int = 352,
    area_jitter: float = 0.01,
    brightness: float = 0.5,
    labels: bool = True,
    exact: bool = True,
    normalize: Normalization = True,
) -> Recipe:
    """Stored search areas of `size` pixels with their candidates: of one frame twice, or of a frame and the next.

    In the second view of one frame, the area's corner and size change by up to `area_jitter` of that size, and the
    pixels are multiplied by a uniform draw within 1 ± `brightness`. Without `exact`, a JPEG that a view shrinks by
    half or more is decoded at reduced scale.
    """
    checks.check_whole(1, size=size)
    checks.check_share(area_jitter=area_jitter, brightness=brightness)
    recipe = Recipe(
        "keeptrack",
        frames,
        place=[_SearchAreas(size, area_jitter, brightness)],
        paint=[_description, parts.Images(exact=exact), parts.Boxes()],
        device=parts.Normalize.steps(normalize),
        fixed_shapes=True,
        tables=("candidates",),
        unused={} if matching.fakes else {"slots": "without fakes"},
    )
    return recipe.labelled(matching, unless=None if labels else "without labels")


@dataclass(frozen=True)
class _SearchAreas:
    size: int
    jitter: float
    brightness: float

    def __call__(self, record: Record) -> Windows:
        areas, draws = record.batch["search_areas"].astype(float), record.draws
        # The tables hold corners as float32, so a whole width may come back a little short.
        corner, sides = np.trunc(areas[..., :2]), np.trunc((areas[..., 2:] - areas[..., :2]).round(3))
        is_altered = (record.frame[:, :1] == record.frame) & (False, True)
        reach = (sides * self.jitter).round(6) * is_altered[..., None]
        low, count = -np.ceil(reach), np.ceil(reach) + np.floor(reach) + 1
        corner += low + draws.below("corner", count, 2, 2)
        sides = (sides + low + draws.below("sides", count, 2, 2)).clip(1)
        windows = Windows.showing(np.concatenate([corner, corner + sides], axis=-1), self.size)
        return replace(windows, brightness=1 + is_altered * self.brightness * draws.signed("brightness", 1))


def _description(record: Record) -> dict[str, Any]:
    return {
        "supervision": ["self_sup" if first == second else "partial_sup" for first, second in record.frame.tolist()],
        "dataset": parts.dataset_and_category(record)["dataset"],
        "sequence": record.catalog.sequences.name.take(record.sequence[:, 0]).to_pylist(),
        "frames": record.frame.astype(np.int64),
        "frame_boxes": record.boxes.copy(),
        "frame_sizes": record.sizes.astype(np.int64),
        "view_areas": record.windows.regions().round().astype(np.float32),
    }
