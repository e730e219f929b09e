"""Small datasets on disk, for tests. Each frame shows its box as a red rectangle on blue."""

import numpy as np
from PIL import Image

RED, BLUE = (220, 30, 30), (30, 60, 160)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_image(path, size=(64, 48), box=None, **options):
    """`size` is width, height, and `box` is x, y, w, h."""
    pixels = np.full((size[1], size[0], 3), BLUE, np.uint8)
    if box is not None and np.isfinite(box).all():
        x, y, w, h = map(int, box)
        pixels[max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)] = RED
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **{"quality": 95, "subsampling": 0, **options})
    return path


def write_mask(path, ids):
    """A palette PNG of object ids, as DAVIS 2017 has them."""
    image = Image.fromarray(np.asarray(ids, np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0] + [224, 224, 192] * 252)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def moving_boxes(count):
    return [(8 + frame % 24, 6 + frame % 16, 20, 16) for frame in range(count)]


def box_lines(boxes):
    return "".join(",".join(map(str, box)) + "\n" for box in boxes)


def write_lasot(root, sequences, test=(), size=(64, 48)):
    """`sequences` maps names to a frame count, or to one character per frame: # visible, . occluded."""
    for name, frames in sequences.items():
        pattern = "#" * frames if isinstance(frames, int) else frames
        folder, boxes = root / name.rpartition("-")[0] / name, moving_boxes(len(pattern))
        for number, box in enumerate(boxes, 1):
            write_image(folder / f"img/{number:08d}.jpg", size, box)
        write_text(folder / "groundtruth.txt", box_lines(boxes))
        write_text(folder / "full_occlusion.txt", ",".join(str(int(mark == ".")) for mark in pattern))
        write_text(folder / "out_of_view.txt", ",".join("0" * len(pattern)))
    write_text(root / "training_set.txt", "".join(f"{name}\n" for name in sequences if name not in test))
    write_text(root / "testing_set.txt", "".join(f"{name}\n" for name in test))
    return root


def write_got10k(root, sequences, split="train", size=(64, 48)):
    """As `write_lasot`, with + for a frame that is half covered."""
    for name, frames in sequences.items():
        pattern = "#" * frames if isinstance(frames, int) else frames
        folder, boxes = root / split / name, moving_boxes(len(pattern))
        for number, box in enumerate(boxes, 1):
            write_image(folder / f"{number:08d}.jpg", size, box)
        write_text(folder / "groundtruth.txt", box_lines(boxes))
        write_text(folder / "absence.label", "".join(f"{int(mark == '.')}\n" for mark in pattern))
        write_text(folder / "cover.label", "".join({"#": "8\n", "+": "4\n", ".": "0\n"}[mark] for mark in pattern))
    write_text(root / split / "list.txt", "".join(f"{name}\n" for name in sequences))
    return root


def write_davis(root, sequences, size=(64, 48)):
    """`sequences` maps names to a list of frames, each a dict from object id to x, y, w, h."""
    for name, frames in sequences.items():
        for number, objects in enumerate(frames):
            ids = np.zeros((size[1], size[0]), np.uint8)
            for object_id, (x, y, w, h) in objects.items():
                ids[y : y + h, x : x + w] = object_id
            write_image(root / f"JPEGImages/480p/{name}/{number:05d}.jpg", size, next(iter(objects.values()), None))
            write_mask(root / f"Annotations/480p/{name}/{number:05d}.png", ids)
    write_text(root / "ImageSets/2017/train.txt", "".join(f"{name}\n" for name in sequences))
    return root
