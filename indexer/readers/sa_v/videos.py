"""What SA-V's two layouts share: which frames a video has, and how its tracks are marked."""

import numpy as np

from indexer.media.rle import Rle
from indexer.parsing.frames import NumberedImages
from indexer.parsing.mask_tracks import track_of
from indexer.records import Frames, Track

STRIDE = 4  # The videos have 24 frames a second, and the labels 6.
IMAGE_PATTERN = "%05d.jpg"


def extracted_frames(images: NumberedImages, length: int) -> Frames:
    """Return the frames of a video of this length. Copies often hold only the labelled ones, and lack no others."""
    is_subsampled = len(images) > 0 and not any(number % STRIDE for number in images.numbers)
    return images.frames(range(0, length, STRIDE if is_subsampled else 1))


def masked_track(id: int, rows: np.ndarray, masks: list[Rle], is_automatic: bool) -> Track:
    """Return a track with its masks. `rows` are as `track_of` takes them."""
    track = track_of(id, rows)
    track.masks, track.columns = list(masks), {"automatic": [is_automatic] * len(masks)}
    return track
