"""Which sequences a sampler treats as one frame repeated."""

import numpy as np

from loader.catalog import Catalog
from loader.plan import NONE


def still_frames(catalog: Catalog) -> np.ndarray:
    """For each sequence, the frame that stands for it as a still, or NONE for a video.

    A Cityscapes snippet is its annotated frame. A test video has one box too, but must not be trained on.
    """
    sequences, tracks = catalog.sequences, catalog.tracks
    frames = np.where(sequences.is_video, NONE, 0)
    in_snippet = (np.array(catalog.formats) == "cityscapes")[sequences.dataset[tracks.sequence]]
    frames[tracks.sequence[in_snippet]] = tracks.first_frame[in_snippet]
    return frames
