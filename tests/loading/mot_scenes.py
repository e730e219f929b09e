"""Generated scenes for MOTIP, and the figures by which its batches are compared with the original's."""

import json
import os
from collections import defaultdict

import numpy as np
import torch
from PIL import Image

from tests.datasets import write_text

# Width, height, frames and objects: one that crops often miss, one too wide for `max_size`, and an upright crowd.
VIDEOS = {"few": (1280, 720, 170, 2), "wide": (1920, 800, 110, 9), "crowd": (480, 640, 60, 64)}
STILLS = [(640, 480, 1), (500, 900, 3), (1000, 400, 6), (800, 800, 12), (1280, 720, 20), (333, 500, 2)]


def tracks(width, height, frames, objects, random):
    """Rows of frame, id, x, y, w, h. Boxes overhang the edges, and all objects but the first come and go."""
    rows = []
    for key in range(1, objects + 1):
        size = random.uniform(0.04, 0.3, 2) * (width, height)
        phase, gone = random.uniform(0, 7, 2), random.integers(-20, frames)
        for frame in range(frames):
            centre = (0.5 + 0.49 * np.sin(phase + frame / np.array([23, 31]))) * (width, height)
            if key == 1 or not gone <= frame < gone + 25:
                rows.append([frame, key, *np.round([*(centre - size / 2), *size], 1).tolist()])
    return sorted(rows)


def write_sequence(folder, width, height, frames, rows):
    """In DanceTrack's layout, without the pictures. Returns their paths."""
    info = f"[Sequence]\nname={folder.name}\nimDir=img1\nframeRate=20\nseqLength={frames}\n"
    write_text(folder / "seqinfo.ini", f"{info}imWidth={width}\nimHeight={height}\nimExt=.jpg\n")
    write_text(folder / "gt/gt.txt", "".join(f"{t + 1},{','.join(map(str, rest))},1,1,1\n" for t, *rest in rows))
    (folder / "img1").mkdir()
    return [folder / f"img1/{frame + 1:08d}.jpg" for frame in range(frames)]


def write_videos(root):
    random = np.random.default_rng(0)
    for name, (width, height, frames, objects) in VIDEOS.items():
        rows = tracks(width, height, frames, objects, random)
        first, *others = write_sequence(root / "train" / name, width, height, frames, rows)
        Image.new("L", (width, height)).save(first, optimize=True)
        for path in others:
            os.link(first, path)
    return root


def write_stills(root):
    random, images, boxes = np.random.default_rng(1), [], []
    (root / "train2017").mkdir(parents=True)
    for number, (width, height, objects) in enumerate(STILLS):
        Image.new("L", (width, height)).save(root / f"train2017/{number}.jpg", optimize=True)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
        for box in (row[2:] for row in tracks(width, height, 100, objects, random) if row[0] == 0):
            boxes.append({"id": len(boxes) + 1, "image_id": number, "category_id": 1, "bbox": box})
    document = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "person"}]}
    write_text(root / "annotations/instances_train2017.json", json.dumps(document))
    return root


def figures(clips):
    """{name: values}, from each clip's frame numbers, its height and width, and its annotations in MOTIP's form."""
    found = defaultdict(list)
    for frames, (height, width), annotations in clips:
        boxes = torch.cat([each["bbox"] for each in annotations]).numpy()
        own = {"gap": frames[1] - frames[0], "start": frames[0], "height": height, "width": width}
        own |= dict(zip(("x", "y", "box width", "box height"), boxes.T, strict=True))
        own["overhang"] = (abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2).max(axis=1).round(3)
        own["boxes in a frame"] = [len(each["bbox"]) for each in annotations]
        own["growth"] = (annotations[-1]["bbox"][:, 2].mean() / annotations[0]["bbox"][:, 2].mean()).numpy().round(3)
        for name, values in (own | _identity_figures(annotations)).items():
            found[name].append(np.ravel(values))
    return {name: np.concatenate(values) for name, values in found.items()}


def _identity_figures(annotations):
    def joined(key):
        return torch.cat([each[key] for each in annotations], dim=1).numpy()[..., :used]

    used = int((annotations[0]["trajectory_id_labels"][0] >= 0).sum())
    rows, masks = joined("unknown_ann_idxs"), joined("unknown_id_masks")
    is_hidden = masks & (rows >= 0)
    return {
        "columns": used,
        "label": joined("trajectory_id_labels")[:, 0],
        "hidden frames": is_hidden.sum(axis=1),
        "hidden time": is_hidden.nonzero()[1],
        "switched in a frame": (joined("trajectory_ann_idxs") != rows).sum(axis=2),
        "masked frames": joined("trajectory_id_masks").sum(axis=1),
        "newborn frames": (joined("unknown_id_labels") == 50).sum(axis=1),
    }
