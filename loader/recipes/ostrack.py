"""OSTrack (Ye et al., 2022), whose options also give the samples of STARK, MixFormer, SeqTrack and ODTrack."""

import numpy as np

from loader.parts import AroundBox, Crops, NearFrames, Recipe, Record, WithAbsences, with_options

_CROPS = Crops(
    crop="zeros",
    reference_size=128,
    reference_factor=2,
    reference_shift=0,
    reference_scale=0,
    target_size=256,
    target_factor=4,
    target_shift=3,
    target_scale=0.25,
    p_flip=0.5,
    p_crop_flip=0.5,
)
_CENTRAL_BOX = np.array([7, 7, 9, 9], np.float32) / 16  # as shares of the frame


@with_options(_CROPS, NearFrames(max_gap=200, equal_weights=True))
def ostrack(crops: Crops, frames: NearFrames, *, p_absent: float = 0) -> Recipe:
    """OSTrack (Ye et al., 2022): a small template and a later search region. Datasets weigh equally.

    `p_absent` is the share of samples whose targets lack the object, as in the has-object stage of STARK and MixFormer.
    `is_positive` tells them apart. Such a target is a frame where the object is not visible, with a central box of an
    eighth of each side. If the object is always visible, it is an object of another sequence.
    """
    if p_absent == 0:
        return crops.recipe("ostrack", frames)
    if crops.masks or crops.negatives:
        raise ValueError(f"p_absent cannot be combined with {'masks' if crops.masks else 'negatives'}; leave one out")
    return crops.recipe("ostrack", WithAbsences(frames, p_absent), around=_AroundBoxOrCentre)


class _AroundBoxOrCentre(AroundBox):
    """Where the object is hidden, a central box takes its place, also in the batch: MixFormer scores that box."""

    def jitters(self, record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        central = _CENTRAL_BOX * record.sizes[..., [1, 0, 1, 0]].astype(np.float32)
        record.boxes = np.where(record.extras["is_hidden"][..., None], central, record.boxes)
        return super().jitters(record)
