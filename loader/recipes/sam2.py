"""SAM 2 (Ravi et al., 2024), with the numbers of its configuration for fine-tuning on MOSE."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader import parts
from loader.parts import AnnotatedClips, Normalization, RandomAffine, Recipe, Record, Windows, checks, with_options

_Strengths = tuple[float, float, float]


@with_options(
    AnnotatedClips(objects_in="first", masked=True, repeats=2),
    RandomAffine(rotation=25, shear=20),
    without=["objects_in", "most_objects", "masked", "per"],
)
def sam2(
    frames_of: AnnotatedClips,
    affine: RandomAffine,
    *,
    size: int | tuple[int, int] = 1024,
    max_objects: int = 3,
    p_flip: float = 0.5,
    fill: tuple[int, int, int] = (123, 116, 103),
    clip_jitter: _Strengths = (0.1, 0.03, 0.03),
    p_grey: float = 0.05,
    frame_jitter: _Strengths = (0.1, 0.05, 0.05),
    still_motion: float = 0.2,
    normalize: Normalization = True,
) -> Recipe:
    """SAM 2 (Ravi et al., 2024): a clip with the masks of up to `max_objects` objects of its first frame.

    The clip is flipped, moved by one affine map with the colour `fill` around it, and stretched to `size`. If the map
    would empty an object's first mask, it is left out. Brightness, contrast and saturation are then jittered by up to
    `clip_jitter` for all frames alike, and by up to `frame_jitter` for each. In between, the clip may turn grey.
    `repeats` is the original's multiplier. A still image becomes a clip as in `clips`, by `still_motion`.
    """
    checks.check_whole(1, max_objects=max_objects)
    checks.check_share(p_flip=p_flip, still_motion=still_motion)
    flipped, stretch = (parts.WholeFrames(), parts.Flip(p_flip)), _Stretch(checks.whole_pair("size", size), fill)
    objects = parts.Objects(max_objects=max_objects, masks=True, from_first=True)
    unused = {"fill": "without rotation, shear, zoom or shift"} if affine == RandomAffine() else {}
    if frames_of.frames == 1:
        unused |= dict.fromkeys(("stride", "p_reverse", "still_motion"), "with a single frame")
    return Recipe(
        "sam2",
        frames_of,
        place=[*flipped, parts.MoveStills(still_motion), affine, stretch],
        paint=[
            _ObjectsInView(objects, otherwise=(*flipped, stretch)),
            parts.Images(),
            parts.Recolour([_jitter("clip_jitter", clip_jitter), parts.Grey(p_grey)], per="sample"),
            parts.Recolour([_jitter("frame_jitter", frame_jitter)]),
            _origins,
        ],
        device=[parts.mark_empty_slots, *parts.Normalize.steps(normalize)],
        fixed_shapes=True,
        unused=unused,
    )


def _jitter(name: str, strengths: _Strengths) -> parts.Jitter:
    if np.shape(strengths) != (3,):
        raise ValueError(f"{name} must be (brightness, contrast, saturation), got {strengths!r}")
    return parts.Jitter(1, *strengths, hue=0)


@dataclass(frozen=True)
class _Stretch:
    """Stretches each output to `size`, with the original's filters."""

    size: tuple[int, int]
    fill: tuple[int, int, int]

    def __post_init__(self) -> None:
        Windows(np.zeros((0, 0, 2, 3)), np.array(self.size), fill=self.fill)  # This refuses a wrong fill at once.

    def __call__(self, record: Record) -> Windows:
        stretch = Windows.scaled((self.size / record.windows.sizes.clip(1))[..., ::-1], 0, self.size)
        windows = record.windows.then(stretch.maps)
        return replace(windows, sizes=stretch.sizes, fill=self.fill, antialias=True, smooth_masks=True)


@dataclass
class _ObjectsInView:
    """Paints the `objects`. A sample in which one's first mask is empty is placed again, by the steps `otherwise`.

    Only the masks can tell, so this is a paint step, and comes before the images.
    """

    objects: parts.Objects
    otherwise: Sequence[Callable[[Record], Windows]]

    def prepare(self, catalog: parts.Catalog) -> None:
        self.objects = catalog.prepared(self.objects)

    def slots(self, record: Record) -> Any:
        return self.objects.slots(record)

    def files(self, record: Record) -> Iterator[tuple[int, int, str]]:
        return self.objects.files(record)

    def __call__(self, record: Record) -> dict[str, Any]:
        labels, drawn = self.objects(record), record.windows
        is_shown = labels["target_masks"][:, 0].max(axis=(-2, -1)) > 0
        is_kept = (is_shown | (self.slots(record).tracks < 0)).all(axis=1)[:, None, None]
        if is_kept.all():
            return labels
        for step in self.otherwise:
            record.windows = step(record)
        maps = np.where(is_kept[..., None], drawn.maps, record.windows.maps)
        record.windows = replace(drawn, maps=maps, clip=np.where(is_kept, drawn.clip, record.windows.clip))
        return self.objects(record)


def _origins(record: Record) -> dict[str, Any]:
    """SAM 2's batch names the video (n,), the frames' numbers (n, T), and their height and width as stored (n, 2)."""
    numbers = record.catalog.frames.table.take("number", record.rows.ravel()).to_numpy().reshape(record.rows.shape)
    return {
        "video_id": record.sequence[:, 0].astype(np.int64),
        "frame_numbers": numbers.copy(),
        "original_size": record.sizes[:, 0].astype(np.int64),
    }
