"""The part of making a batch that would hold the GIL too long in Python. The C++ beside this file has the details."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from indexer.media.pictures import Picture
from loader.views.crops import Augmentation, Framing

def effort() -> tuple[float, float, int]:
    """This thread's seconds of reading, seconds of decoding and bytes read, so far."""

def png_image_data(file: bytes, /) -> np.ndarray:
    """The zlib stream, as uint8. It is empty if the file is cut off."""

def png_unfiltered(inflated: bytearray, height: int, row_bytes: int, pixel_bytes: int, /) -> np.ndarray | None:
    """(height, row_bytes) uint8, or None if those are not that many filtered rows."""

class Pool:
    def __init__(self, allocate: Callable[[int], np.ndarray], /) -> None: ...
    def array(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> np.ndarray: ...

class Affine:
    @staticmethod
    def scaling(x: float, y: float, /) -> Affine: ...
    @staticmethod
    def shift(x: float, y: float, /) -> Affine: ...
    @staticmethod
    def mirror(width: float, /) -> Affine: ...
    @staticmethod
    def onto_square(box: Sequence[float], side: int, /) -> Affine: ...
    def then(self, next: Affine, /) -> Affine: ...

class Frame:
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...

class Frames:
    """Each sample's frames. A clip's padding is None, and only `Windows.whole` and `Windows.cropped` take it."""

    def __init__(self, rows: np.ndarray, entries: np.ndarray, read: Callable[[int], Picture], /) -> None: ...
    def __getitem__(self, sample: int, /) -> list[Frame]: ...
    def __iter__(self) -> Iterator[list[Frame]]: ...

class Window:
    def __init__(
        self,
        frame: Frame,
        to_output: Affine,
        width: int,
        height: int,
        *,
        zeros_outside: bool = False,
        grey: bool = False,
        blur_width: int = 0,
    ) -> None: ...

class Cropper:
    def __init__(self, reference: Framing, target: Framing, augmentation: Augmentation, /) -> None: ...

class Windows:
    def __init__(self, by_sample: list[list[Window]], /) -> None: ...
    @staticmethod
    def whole(frames: Frames, /) -> Windows: ...
    @staticmethod
    def cropped(
        frames: Frames, cropper: Cropper, boxes: np.ndarray, references: int, keys: np.ndarray, /
    ) -> Windows: ...
    @property
    def seeds(self) -> list[int]: ...
    def sizes(self) -> np.ndarray: ...
    def moved(self, boxes: np.ndarray, /) -> np.ndarray: ...
    def paint(self, images: list[np.ndarray], exact: bool) -> None: ...
    def paint_padding(self, masks: list[np.ndarray], /) -> None: ...
    def paint_masks(self, masks: list[np.ndarray], read: Callable[[int, int, Frame], np.ndarray | None], /) -> None: ...
