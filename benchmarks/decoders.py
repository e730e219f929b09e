"""The decoders that framedex could use: for JPEG frames, whole and at half scale, and for PNG frames and labels."""

import io
from collections.abc import Iterator

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.annotated import streets
from benchmarks.data import Workspace
from benchmarks.measure import Figure, in_decodes
from indexer.media.png import Kind, decode_png


def _pillow(data: bytes, step: int) -> np.ndarray:
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", (image.width // step, image.height // step))
    return np.asarray(image)


def _opencv(data: bytes, step: int) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR if step == 1 else cv2.IMREAD_REDUCED_COLOR_2)


def decoders(workspace: Workspace) -> Iterator[Figure]:
    yield from _jpeg(workspace)
    yield from _png(workspace)


def _png(workspace: Workspace) -> Iterator[Figure]:
    candidates = {
        "libdeflate": lambda data, kind: decode_png(data, "", kind),
        "OpenCV": lambda data, _: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED),
        "Pillow": lambda data, _: _pillow(data, 1),
    }
    root = streets(workspace).roots["cityscapes"]
    for package, kind in (("leftImg8bit", Kind.RGB), ("gtFine", Kind.GREY_16)):
        files = [path.read_bytes() for path in (root / package).rglob("*.png")]
        for name, decode in candidates.items():
            cost = in_decodes(workspace.frames, lambda d=decode, k=kind, f=files: len([d(data, k).shape for data in f]))
            yield Figure(f"{name}, a 2048 x 1024 PNG of {package}", cost, "decodes")


def _jpeg(workspace: Workspace) -> Iterator[Figure]:
    files, buffer = [path.read_bytes() for path in workspace.frames], np.empty(1280 * 720 * 3, np.uint8)

    def simple(data: bytes, step: int, fast: bool = False) -> np.ndarray:
        return simplejpeg.decode_jpeg(data, "RGB", fast, fast, 720 // step, 1280 // step, buffer=buffer)

    candidates = {
        "simplejpeg": simple,
        "simplejpeg, inexact": lambda data, step: simple(data, step, fast=True),
        "OpenCV, from memory": _opencv,
        "Pillow": _pillow,
    }
    for name, decode in candidates.items():
        for step in (1, 2):
            cost = in_decodes(workspace.frames, lambda d=decode, s=step: len([d(data, s).shape for data in files]))
            yield Figure(f"{name}, at 1/{step}", cost, "decodes")
