"""What recipes are made from. The published ones use nothing else, so anything that they do, yours can.

| Stage | Yours is | Parts |
|---|---|---|
| choose | a `Sampler`, or a function for `OwnFrames` | `AnyPair`, `NearFrames`, `Clips`, `SeveralObjects`, ... |
| place | a function from a `Record` to `Windows` | `WholeFrames`, `Letterbox`, `AroundBox`, `Flip`, `Warp`, `Tone` |
| paint | a function from a `Record` to a dict of arrays | `Images`, `Boxes`, `Recolour`, `HardExamples` |
| colour | a function that changes one image, for `Recolour` | `Jitter`, `Grey`, `Blur`, `Solarise`, `OneOf` |
| device | a function from a batch to a dict of tensors | `Normalize`, `Anchors`, `GaussianLabels`, ... |
"""

from indexer import FramedexError, UnreadableFile
from indexer.parsing.geometry import decode_grey, decode_half_floats, decode_point_cloud
from loader import arguments as checks
from loader.choose.absences import WithAbsences
from loader.choose.annotated_images import AnnotatedImages
from loader.choose.candidates import CandidateFrames
from loader.choose.catalog import Catalog
from loader.choose.clips import Clips
from loader.choose.frames import EligibleFrames
from loader.choose.images import EveryImage
from loader.choose.in_order import InOrder
from loader.choose.negatives import AtMost, NegativeRule
from loader.choose.object_clips import AnnotatedClips
from loader.choose.pairs import AnyPair, EvaluationPairs, NearPair
from loader.choose.passes import Passes
from loader.choose.sampler import Sampler
from loader.choose.several import SeveralObjects
from loader.choose.snippets import Snippets
from loader.choose.tracks import NearFrames, OwnFrames
from loader.cropping import Crops, cropped
from loader.draws import Draws
from loader.paint.colour import Blur, Grey, Jitter, OneOf, Recolour, Solarise
from loader.paint.hard_examples import HardExamples
from loader.paint.maps import Map
from loader.paint.objects import Objects, mark_empty_slots
from loader.paint.painting import Boxes, Images, dataset_and_category, open_frames, paint
from loader.paint.snippets import SnippetLabels
from loader.place.augmentations import Flip, MoveStills, RandomAffine, Tone, Warp
from loader.place.placements import AroundBox, Framing, Letterbox, WholeFrames
from loader.place.windows import Windows
from loader.recipe import Recipe, with_options
from loader.record import Record
from loader.targets.anchor_grid import AnchorGrid
from loader.targets.labels import GaussianLabels, LabelDensities, Labels
from loader.targets.proposals import DensityProposals, IouProposals
from loader.targets.steps import Anchors, CentreMaps, DeviceBatch, Normalization, Normalize

__all__ = [
    "AnchorGrid",
    "Anchors",
    "AnnotatedClips",
    "AnnotatedImages",
    "AnyPair",
    "AroundBox",
    "AtMost",
    "Blur",
    "Boxes",
    "CandidateFrames",
    "Catalog",
    "CentreMaps",
    "Clips",
    "Crops",
    "DensityProposals",
    "DeviceBatch",
    "Draws",
    "EligibleFrames",
    "EvaluationPairs",
    "EveryImage",
    "Flip",
    "FramedexError",
    "Framing",
    "GaussianLabels",
    "Grey",
    "HardExamples",
    "Images",
    "InOrder",
    "IouProposals",
    "Jitter",
    "LabelDensities",
    "Labels",
    "Letterbox",
    "Map",
    "MoveStills",
    "NearFrames",
    "NearPair",
    "NegativeRule",
    "Normalization",
    "Normalize",
    "Objects",
    "OneOf",
    "OwnFrames",
    "Passes",
    "RandomAffine",
    "Recipe",
    "Recolour",
    "Record",
    "Sampler",
    "SeveralObjects",
    "SnippetLabels",
    "Snippets",
    "Solarise",
    "Tone",
    "UnreadableFile",
    "Warp",
    "WholeFrames",
    "Windows",
    "WithAbsences",
    "checks",
    "cropped",
    "dataset_and_category",
    "decode_grey",
    "decode_half_floats",
    "decode_point_cloud",
    "mark_empty_slots",
    "open_frames",
    "paint",
    "with_options",
]
