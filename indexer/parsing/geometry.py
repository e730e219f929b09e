"""Decoding depth, disparity, instance ids, soft masks and point clouds."""

import io

import numpy as np

from indexer.errors import FramedexError, UnreadableFile
from indexer.media.pictures import Picture, open_image
from indexer.media.png import Kind, decode_png

_STEPS_PER_PIXEL = 256  # of stored disparity
_EXR_SIGNATURE = b"v/1\x01"


def decode_grey(data: bytes, path: str) -> np.ndarray:
    """Decode an image to uint8 grey values (height, width)."""
    for kind in (Kind.GREY, Kind.BLACK_AND_WHITE):
        if (pixels := decode_png(data, path, kind)) is not None:
            return pixels
    return Picture(data, path).decode(grey=True)[..., 0]


def decode_half_floats(data: bytes, path: str) -> np.ndarray:
    """Decode a 16-bit PNG whose bits are half floats, to float16 (height, width)."""
    if data.startswith(_EXR_SIGNATURE):  # The file is sound, so a loader must not skip it as unreadable.
        raise FramedexError(f"{path} is in EXR, which framedex cannot read. Convert it to a 16-bit PNG of half floats.")
    if (bits := decode_png(data, path, Kind.GREY_16)) is not None:
        return bits.view(np.float16)
    with open_image(data, path) as image:
        if image.mode != "I;16":
            raise UnreadableFile(path, "damaged_file", "a depth map must be a 16-bit grey PNG; fetch it again")
        return np.asarray(image).view(np.float16)


def decode_16_bit(data: bytes, path: str, size: tuple[int, int] | None = None) -> np.ndarray:
    """Decode a 16-bit image to uint16 (height, width). `size` is the width and height that it must have."""
    values = decode_png(data, path, Kind.GREY_16)
    if values is not None and size in (None, values.shape[::-1]):
        return values
    with open_image(data, path) as image:
        if not image.mode.startswith("I"):
            reason = "it is not a 16-bit grey image, so its values are lost; restore the original file"
            raise UnreadableFile(path, "damaged_file", reason)
        if size and image.size != size:
            reason = f"it is {image.width} x {image.height} and its frame {size[0]} x {size[1]}; bring them to one size"
            raise UnreadableFile(path, "size_mismatch", reason)
        return np.asarray(image, np.uint16)


def depth_of(stored: np.ndarray, baseline: float, focal_length: float) -> np.ndarray:
    """Convert a disparity image's values to float32 metres, with 0 where the disparity is invalid or zero."""
    depths = np.zeros(2**16, np.float32)
    depths[2:] = baseline * focal_length * _STEPS_PER_PIXEL / np.arange(1, len(depths) - 1)
    return depths.take(stored)


def decode_point_cloud(data: bytes, path: str) -> np.ndarray:
    """Decode a PLY file to float32 (n, 6): x, y, z, then red, green, blue from 0 to 1, which are 0 if it has none."""
    from trimesh.exchange.ply import load_ply  # The import takes most of a second, and few recipes need it.

    try:
        ply = load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
        points, colours = ply.get("vertices", np.empty((0, 3))), ply.get("vertex_colors")
        if len(points) != ply["metadata"]["_ply_raw"]["vertex"]["length"]:
            raise ValueError("it is cut off")
        cloud = np.zeros((len(points), 6), np.float32)
        cloud[:, :3] = points
        if colours is not None:
            cloud[:, 3:] = colours[:, :3] / (1 if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max)
    except Exception as error:  # trimesh does not validate, so damage surfaces as errors of any type.
        raise UnreadableFile(path, "damaged_file", f"the PLY file cannot be read ({error}); fetch it again") from None
    return cloud
