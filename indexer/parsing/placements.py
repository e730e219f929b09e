"""Moving labels from a picture as an annotation tool showed it to the pixels that the loader decodes.

Tools turn a picture as its EXIF orientation asks. The loader only does so where that swaps the recorded width and
height, so for any other orientation the labels are turned back instead.
"""

from typing import NamedTuple, Self

import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.media import jpeg
from indexer.media.pictures import Picture

Size = tuple[int, int]  # width, height

_UPRIGHT = 1
_QUARTER_TURNS = (5, 6, 7, 8)
# For each EXIF orientation, the map from shares of the shown picture to shares of the stored one.
_TO_STORED = {
    1: ((1, 0, 0), (0, 1, 0)),
    2: ((-1, 0, 1), (0, 1, 0)),
    3: ((-1, 0, 1), (0, -1, 1)),
    4: ((1, 0, 0), (0, -1, 1)),
    5: ((0, 1, 0), (1, 0, 0)),
    6: ((0, 1, 0), (-1, 0, 1)),
    7: ((0, -1, 1), (-1, 0, 1)),
    8: ((0, -1, 1), (1, 0, 0)),
}


class Placement(NamedTuple):
    """A frame's `size`, or (0, 0) if that is unknown, and the affine `matrix` (2, 3) from labels to its pixels."""

    size: Size
    matrix: np.ndarray

    @classmethod
    def of(cls, size: Size, labelled_size: Size | None = None, orientation: int = _UPRIGHT) -> Self:
        """Place labels that were drawn at `labelled_size`: by default the frame's own, and (1, 1) for shares."""
        if 0 in size:
            return cls(size, np.eye(2, 3))
        return cls(size, np.multiply(_TO_STORED[orientation], np.array(size)[:, None]) / (*(labelled_size or size), 1))

    def points(self, points: np.ndarray) -> np.ndarray:
        """Return points (n, 2) in the frame's pixels."""
        return points @ self.matrix[:, :2].T + self.matrix[:, 2]


def place_boxes(corners: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return boxes (n, 4) in their frames' pixels, given each one's matrix (n, 2, 3)."""
    with np.errstate(invalid="ignore", over="ignore"):
        first, second = (np.einsum("nij,nj->ni", matrices[..., :2], each) for each in np.hsplit(corners, 2))
        is_mirrored = matrices[..., :2].sum(axis=2) < 0
        ordered = np.hstack([np.where(is_mirrored, second, first), np.where(is_mirrored, first, second)])
        return ordered + np.tile(matrices[..., 2], 2)


def shown_picture(files: Files, path: str, stated_size: Size | None = None) -> tuple[Size, int] | None:
    """Return the size to record for a picture, and the orientation that its labels must be turned back by.

    A `stated_size` that fits only the stored picture shows that the tool did not turn it. A picture that cannot be
    read is reported, and gives None.
    """
    try:
        data = files.read(path, limits.BYTES_PER_IMAGE)
        picture = Picture(data, path)
        is_upright = data.startswith(jpeg.START) and not jpeg.may_be_turned(data)
        orientation = _UPRIGHT if is_upright else picture.orientation()
    except UnreadableFile as error:
        files.report(error.kind, error.reason, path)
        return None
    width, height = picture.width, picture.height
    if orientation not in _QUARTER_TURNS or width == height:
        return (width, height), orientation if orientation in _TO_STORED else _UPRIGHT
    was_turned = stated_size is None or (stated_size[0] > stated_size[1]) != (width > height)
    return ((height, width) if was_turned else (width, height)), _UPRIGHT
