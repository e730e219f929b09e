"""Depth maps, soft masks and point clouds."""

import io
import re

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from indexer.errors import UnreadableFile
from indexer.media.pictures import Picture, open_image
from indexer.media.png import Kind, decode_png

_PLY_TYPES = {
    name: code
    for code, names in {
        "i1": "char int8",
        "u1": "uchar uint8",
        "i2": "short int16",
        "u2": "ushort uint16",
        "i4": "int int32",
        "u4": "uint uint32",
        "f4": "float float32",
        "f8": "double float64",
    }.items()
    for name in names.split()
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_END = re.compile(rb"\nend_header\r?\n")
_COLOURS = ["red", "green", "blue"]


def decode_grey(data: bytes, path: str) -> np.ndarray:
    """(height, width) uint8."""
    for kind in (Kind.GREY, Kind.BLACK_AND_WHITE):
        if (pixels := decode_png(data, path, kind)) is not None:
            return pixels
    return Picture(data, path).decode(grey=True)[..., 0]


def decode_half_floats(data: bytes, path: str) -> np.ndarray:
    """(height, width) float16, from a 16-bit PNG whose bits are half floats."""
    if (bits := decode_png(data, path, Kind.GREY_16)) is not None:
        return bits.view(np.float16)
    with open_image(data, path) as image:
        if image.mode != "I;16":
            raise UnreadableFile(path, "damaged_file", "a depth map must be a 16-bit grey PNG; fetch it again")
        return np.asarray(image).view(np.float16)


def decode_point_cloud(data: bytes, path: str) -> np.ndarray:
    """(n, 6) float32 from a PLY file: x, y, z, and red, green, blue from 0 to 1, which are 0 if it has none."""
    try:
        vertices = _vertices(data)
        cloud = np.zeros((len(vertices), 6), np.float32)
        cloud[:, :3] = structured_to_unstructured(vertices[["x", "y", "z"]])
        if "red" in (vertices.dtype.names or ()):
            colours = structured_to_unstructured(vertices[_COLOURS])
            cloud[:, 3:] = colours if colours.dtype.kind == "f" else colours / np.iinfo(colours.dtype).max
    except (IndexError, KeyError, OverflowError, ValueError) as error:
        raise UnreadableFile(path, "damaged_file", f"the PLY file cannot be read ({error}); fetch it again") from None
    return cloud


def _vertices(data: bytes) -> np.ndarray:
    if not data.startswith(b"ply") or not (end := _HEADER_END.search(data)):
        raise ValueError("it has no header")
    preamble, first, *_ = data[: end.start()].decode("latin-1").split("\nelement ")
    encoding = preamble.split("\nformat ")[1].split()[0]
    (element, count), *lines = (line.split() for line in first.splitlines())
    if element != "vertex" or not 0 <= int(count) <= len(data):
        raise ValueError(f"it begins with {count} of {element}")
    order = _BYTE_ORDERS[encoding]
    dtype = np.dtype([(words[2], order + _PLY_TYPES[words[1]]) for words in lines if words[:1] == ["property"]])
    if encoding != "ascii" or not int(count):
        return np.frombuffer(data, dtype, int(count), end.end())
    vertices = np.loadtxt(io.BytesIO(data[end.end() :]), dtype, max_rows=int(count), ndmin=1)
    if len(vertices) < int(count):
        raise ValueError("it is cut off")
    return vertices
