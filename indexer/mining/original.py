"""The files of Siam R-CNN's precomputed hard examples."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.media.disk import read_file
from indexer.mining.forest import DIMENSION, NODE
from indexer.parsing.text import decode

_BYTES_OF_NAMES = 2**31


class _Naming(NamedTuple):
    format: str
    folder_pattern: str  # Its groups are the sequence and the track.
    digits: int  # In a feature file's name.


_NAMINGS = {
    "GOT10k": _Naming("got10k", r"^(.+)()$", 8),
    "ImageNetVID": _Naming("imagenet-vid", r"(ILSVRC\d+_[a-z]+_\d+)_(\d+)$", 6),
    "LaSOT": _Naming("lasot", r"^(.+)()$", 8),
    "YouTubeVOS": _Naming("youtube-vos", r"^(.+)_(\d+)$", 5),
}
MINED_FORMATS = [naming.format for naming in _NAMINGS.values()]


class FeatureFile(NamedTuple):
    pooled: np.ndarray  # float16 (3, C, h, w)
    box: np.ndarray  # (4,)
    jitter_boxes: np.ndarray  # (3, 4)
    ious: np.ndarray  # (3,)


def read_names(path: Path) -> pl.DataFrame:
    """Return a row per line: its `position` and `name`, and the format, sequence, track and frame `number` it names.

    A name of no known form has nulls.
    """
    text = decode(read_file(str(path), limit=_BYTES_OF_NAMES), str(path))
    names = pl.Series("name", text.rstrip().splitlines(), pl.String).str.strip_chars().to_frame()
    parts = pl.col("name").str.extract_groups(r"^(?<dataset>[^/]+)/(?<folder>[^/]+)/(?<number>\d+)$")
    names = names.with_row_index("position").with_columns(parts.struct.unnest())
    known = [_identify(names.filter(dataset=dataset), naming) for dataset, naming in _NAMINGS.items()]
    return names.select("position", "name").join(pl.concat(known), on="position", how="left", maintain_order="left")


def _identify(names: pl.DataFrame, naming: _Naming) -> pl.DataFrame:
    parts = pl.col("folder").str.extract_groups(naming.folder_pattern).struct
    return names.select(
        "position",
        format=pl.lit(naming.format),
        sequence=parts[0],
        track=parts[1].replace("", "0").cast(pl.Int64, strict=False),
        number=pl.col("number").cast(pl.Int64, strict=False),
    )


def map_embeddings(path: Path, count: int) -> np.ndarray:
    """Return the (count, 128) vectors of an Annoy file.

    Annoy never loads it, since it would trust a file of any shape.
    """
    read_file(str(path), limit=0, span=(0, 0))  # Names a missing or unreadable file.
    size = path.stat().st_size
    if size % NODE.itemsize or size // NODE.itemsize <= count:
        raise _other_index(path, count, f"{size:,} bytes do not fit")
    nodes = np.memmap(path, NODE, "r")
    if nodes["descendants"][-1] != count or (nodes["descendants"][:count] != 1).any():
        raise _other_index(path, count, "its nodes do not fit")
    return nodes["vector"][:count]


def _other_index(path: Path, count: int, cause: str) -> UnreadableFile:
    wanted = f"a Euclidean Annoy index of {DIMENSION} numbers for each of the {count:,} lines of names.txt"
    return UnreadableFile(str(path), "damaged_file", f"{cause} {wanted}; fetch both files again")


def read_features(root: Path, name: str) -> FeatureFile:
    path = str(feature_path(root, name))
    data = read_file(path, limit=limits.BYTES_PER_IMAGE)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            pooled, numbers = _read_array(archive, "f"), _read_array(archive, "i").astype(np.float32)
        if pooled.ndim != 4 or len(pooled) != 3 or not pooled.size or numbers.ndim != 1 or len(numbers) < 19:
            raise ValueError(f"f is {pooled.shape} and i is {numbers.shape}, not (3, C, h, w) and (19,)")
        if not (np.abs(pooled) <= np.finfo(np.float16).max).all() or not np.isfinite(numbers).all():
            raise ValueError("it holds NaN, or numbers too large for float16")
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        remedy = "fetch it again, or import without features"
        raise UnreadableFile(path, "damaged_file", f"the features cannot be read ({error}); {remedy}") from None
    return FeatureFile(pooled.astype(np.float16), numbers[:4], numbers[4:16].reshape(3, 4), numbers[-3:])


def feature_path(root: Path, name: str) -> Path:
    dataset, folder, number = name.split("/")
    return root / dataset / "det_feats_compressed" / folder / f"{int(number):0{_NAMINGS[dataset].digits}d}.npz"


def _read_array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    """Read one array of an .npz file. Unlike `np.load`, this checks the stated shape before it takes the memory."""
    with archive.open(f"{key}.npy") as member:
        is_first_version = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if dtype.kind not in "fiu":
            raise ValueError(f"{key} holds {dtype.name}, not numbers")
        if math.prod(shape) * dtype.itemsize > limits.BYTES_PER_IMAGE:
            raise ValueError(f"{key} is past the limit of {limits.BYTES_PER_IMAGE:,} bytes")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
