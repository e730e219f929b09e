"""Generated copies of Cityscapes. Every value depends on the frame's number, so a mismatched file shows."""

import json

import numpy as np
from PIL import Image

from tests.datasets import write_text

HEIGHT, WIDTH = 24, 40
STILLS = ("leftImg8bit", "gtFine", "disparity", "camera", "vehicle", "timestamp")
EVERYTHING = (*STILLS, "leftImg8bit_sequence", "vehicle_sequence", "timestamp_sequence")
EXTRINSIC = {"baseline": 0.25, "pitch": 0.04, "roll": 0.02, "yaw": -0.1, "x": 1.7, "y": 0.1, "z": 1.2}


def image(number):
    return np.random.default_rng(number).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


def labels(number):
    """Road, a crowd of cars and, unless the number divides by 7, two cars and a person."""
    ids = np.full((HEIGHT, WIDTH), 7, np.uint16)
    ids[:3, :5] = 26
    if number % 7:
        ids[4:10, 2:12], ids[8:20, 10 : 20 + number % 9], ids[15:, 35:] = 26001, 26000, 24000
    return ids


def disparity(number):
    stored = np.full((HEIGHT, WIDTH), 257 + number, np.uint16)
    stored[0, :2] = 0, 1
    return stored


def depth(number):
    metres = np.full((HEIGHT, WIDTH), 0.25 * (110 + number) / ((256 + number) / 256))
    metres[0, :2] = 0
    return metres


def seconds(number):
    return 5 + number**2 / 1000


def write_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _write_camera(path, number):
    intrinsic = {"fx": 100 + number, "fy": 120 + number, "u0": 21.0, "v0": 11.5}
    write_text(path, json.dumps({"extrinsic": EXTRINSIC, "intrinsic": intrinsic}))


_WRITERS = {
    "leftImg8bit": (".png", lambda path, number: write_png(path, image(number))),
    "gtFine": ("_instanceIds.png", lambda path, number: write_png(path, labels(number))),
    "disparity": (".png", lambda path, number: write_png(path, disparity(number))),
    "camera": (".json", _write_camera),
    "vehicle": (".json", lambda path, number: write_text(path, json.dumps({"speed": number, "yawRate": 0.5}))),
    "timestamp": (".txt", lambda path, number: write_text(path, f"{round(seconds(number) * 1e9)}\n")),
}


def write_cityscapes(root, numbers, packages=EVERYTHING, split="train", city="ulm", zips=False, around=range(-1, 4)):
    for package in packages:
        kind = package.removesuffix("_sequence")
        folder = root / (f"{package}_trainvaltest" if zips else "") / package / split / city
        ending, write = _WRITERS[kind]
        for number in {centre + step for centre in numbers for step in ([0] if kind == package else around)}:
            if number >= 0:
                write(folder / f"{city}_000000_{number:06d}_{kind}{ending}", number)
    return root
