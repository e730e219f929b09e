"""The trackers that need only shared parts. Each docstring is followed in `help()` by those of the parts."""

from loader.parts import (
    Crops,
    DensityProposals,
    GaussianLabels,
    IouProposals,
    LabelDensities,
    Labels,
    NearFrames,
    Recipe,
    with_options,
)

_ATOM = Crops(reference_shift=0, reference_scale=0)
_DIMP = Crops(crop="moved")
_SUPER_DIMP = Crops(
    crop="inside",
    max_shrink=1.5,
    reference_size=352,
    reference_factor=6,
    target_size=352,
    target_factor=6,
    target_shift=5.5,
    p_flip=0.5,
    p_crop_flip=0.5,
)
_PRDIMP_FRAMES = NearFrames(references=3, targets=3, max_gap=200)


@with_options(_ATOM, NearFrames(rule="interval", max_gap=50), IouProposals(proposals=16))
def atom(crops: Crops, frames: NearFrames, proposals: IouProposals, *, labels: bool = True) -> Recipe:
    """ATOM (Danelljan et al., 2019): frames near one another, in any order. Its `labels` are proposals."""
    return crops.recipe("atom", frames).labelled(proposals, unless=crops.why_unlabelled(labels))


@with_options(_DIMP, NearFrames(references=3, targets=3, max_gap=30), GaussianLabels(), IouProposals())
def dimp(crops: Crops, frames: NearFrames, *steps: Labels, labels: bool = True) -> Recipe:
    """DiMP (Bhat et al., 2019): targets come after the references. Its `labels` are Gaussians and proposals."""
    return crops.recipe("dimp", frames).labelled(*steps, unless=crops.why_unlabelled(labels))


@with_options(_DIMP, _PRDIMP_FRAMES, LabelDensities(), DensityProposals())
def prdimp(crops: Crops, frames: NearFrames, *steps: Labels, labels: bool = True) -> Recipe:
    """PrDiMP (Danelljan et al., 2020): DiMP's crops over longer gaps. Its `labels` are densities."""
    return crops.recipe("prdimp", frames).labelled(*steps, unless=crops.why_unlabelled(labels))


@with_options(_SUPER_DIMP, _PRDIMP_FRAMES, LabelDensities(label_sigma=1 / 24, sum_to_one=False), DensityProposals())
def super_dimp(crops: Crops, frames: NearFrames, *steps: Labels, labels: bool = True) -> Recipe:
    """SuperDiMP: PrDiMP's frames and `labels`, with larger crops that are flipped and shrink into the frame."""
    return crops.recipe("super_dimp", frames).labelled(*steps, unless=crops.why_unlabelled(labels))
