"""The work that would take too long in Python, or hold the GIL too long. The C++ beside this file has the details."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from indexer.media.pictures import Picture
from loader.place.windows import Windows

def effort() -> tuple[float, float, int, int]:
    """This thread's seconds of reading, seconds of decoding, bytes read and files opened, so far."""

def jpeg_damage(file: bytes, /) -> str | None:
    """Why a JPEG of any kind has lost pixels, or None. The file must hold every Huffman table that it uses."""

def seek_table(file: bytes, most_bytes: int, /) -> tuple[bytes, int]:
    """A sound baseline JPEG's seek table and the length of its header. For any other file, no bytes and 0."""

def encode_polygons(polygons: list[list[float]], width: int, height: int, longest_outline: int, /) -> str:
    """The compressed RLE of the polygons' union, as pycocotools gives it. Unusable polygons are a ValueError."""

def compress_runs(runs: list[int], /) -> str:
    """The compressed RLE of these lengths of runs."""

def rle_columns(counts: str, width: int, height: int, /) -> np.ndarray | None:
    """The mask of a compressed RLE as uint8 (width, height), or None if that is damaged."""

class File:
    """Stored bytes that a sample will need."""

    def take(self) -> bytes | None:
        """All those bytes, or None if they have to be read again."""

def files(paths: Sequence[bytes], numbers: np.ndarray, /) -> list[File]:
    """`numbers` is int64 (files, 6): a `Source`'s descriptor, offset, length and head, then the width and height."""

class Readers:
    def __init__(self, most_threads: int, most_bytes: int, /) -> None: ...
    def add(self, files: Sequence[File | None], rows: np.ndarray, /) -> None: ...
    def close(self) -> None: ...

def png_image_data(file: bytes, /) -> np.ndarray:
    """The zlib stream, as uint8. It is empty if the file is cut off."""

def png_values(inflated: bytearray, height: int, width: int, bits: int, /) -> np.ndarray | None:
    """What `decode_png` returns, or None if those are not that many filtered rows. It takes over `inflated`."""

def recolour(images: np.ndarray, kinds: np.ndarray, amounts: np.ndarray) -> None:
    """Change contiguous uint8 (n, H, W, 3) in place, by int8 `kinds` and float64 `amounts`, both (n, changes)."""

def paint_map(codes: np.ndarray, table: np.ndarray, factor: float, height: int, width: int, out: np.ndarray) -> None:
    """`loader.paint.maps.Map` says what this paints into contiguous float32 `out`."""

class Pool:
    def __init__(self, allocate: Callable[[int], np.ndarray], /) -> None: ...
    def array(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> np.ndarray: ...

class Frames:
    """A batch's open frames, of which any region can be decoded."""

    def __init__(
        self, rows: np.ndarray, files: Sequence[File | None], read: Callable[[int, bytes | None], Picture], /
    ) -> None: ...
    @property
    def sizes(self) -> np.ndarray: ...

class Painter:
    def __init__(self, frames: Frames, windows: Windows, /) -> None: ...
    def images(self, out: list[np.ndarray], exact: bool) -> None: ...
    def padding(self, out: list[np.ndarray], /) -> None: ...
    def masks(self, out: list[np.ndarray], read: Callable[[int, int], np.ndarray | None], /) -> None: ...
