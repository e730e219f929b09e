"""Tiny, faultless datasets like those of `samples.py`, for formats whose own tests cover zips and packs."""

import numpy as np
from PIL import Image

from tests.datasets import write_image, write_mask, write_text
from tests.readers.cvat import block, box, element, image, project, track, write_export
from tests.readers.samples import BOXES, write_frames, write_json
from tests.videos import write_video

RUNS, PACKED_RUNS = {"size": [48, 64], "counts": [100, 20, 2952]}, {"size": [48, 64], "counts": "T3d0Xl2"}


def cvat_video(root):
    write_video(root / "street.mp4", 6)
    speed = element("attribute", "2.5", name="speed")
    shapes = box(speed, frame=1, keyframe=1, outside=0, occluded=1, rotation=30), box(frame=3, outside=1)
    task = block(count=3, start=1, step=2, source="street.mp4", subset="Train", types={"speed": "number"})
    write_export(root / "annotations.xml", project(task), track(*shapes, id=4, task_id=1))


def cvat_images(root):
    write_frames(root / "images", "%d.jpg", [1, 2])
    shapes = (
        element("polygon", label="car", points="10,10;30,10;30,20;10,20"),
        element("ellipse", label="car", cx=20, cy=20, rx=10, ry=5, rotation=90),
        element("mask", label="car", left=5, top=7, width=3, height=2, rle="1, 3, 2"),
    )
    images = image("1.jpg", *shapes), image("2.jpg", box(label="car", occluded=0), id=1)
    write_export(root / "annotations.xml", block(count=2, size=None), *images)


def yolo(root):
    for split in ("train", "val"):
        write_image(root / f"images/{split}/a.jpg")
        write_text(root / f"labels/{split}/a.txt", "1 0.5 0.5 0.25 0.5\n0 0.375 0.25 0.625 0.25 0.5 0.75\n")
    write_text(
        root / "data.yaml", "path: .\nnc: 2\nnames:\n  0: cat\n  1: dog\ntrain: images/train\nval: [images/val]\n"
    )


def yolo_darknet(root):
    write_video(root / "clip.mp4", 3)
    for number in (0, 2):
        write_text(root / f"obj_train_data/frame_00000{number}.txt", "1 0.5 0.5 0.25 0.5 7\n")
    write_text(root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n")
    write_text(root / "obj.names", "cat\ndog\n")
    write_text(root / "train.txt", "data/obj_train_data/frame_000000.png\ndata/obj_train_data/frame_000002.png\n")


def sa_v(root):
    write_frames(root / "sav_train/sav_000/sav_000001", "%05d.jpg", [0, 4])
    video = {"video_frame_count": 6.0, "video_width": 64.0, "video_height": 48.0, "video_split": "train"}
    masklets = {"masklet": [[PACKED_RUNS, PACKED_RUNS], [PACKED_RUNS, None]], "masklet_id": [0, 1]}
    write_json(root / "sav_train/sav_000/sav_000001_manual.json", video | masklets)


def sa_v_val(root):
    write_frames(root / "sav_val/JPEGImages_24fps/sav_000001", "%05d.jpg", [0, 1])
    mask = write_text(root / "sav_val/Annotations_6fps/sav_000001/000/00000.png", "")
    Image.fromarray(np.tile(np.uint8([0, 255]), (48, 32))).save(mask)
    write_text(root / "sav_val/sav_val.txt", "sav_000001\n")


def youtube_vis(root):
    write_frames(root / "train/JPEGImages/0a1b2c3d4e", "%05d.jpg", [0, 5, 10])
    names = [f"0a1b2c3d4e/{number:05d}.jpg" for number in (0, 5, 10)]
    ids = {"id": 7, "video_id": 1, "category_id": 8, "iscrowd": 0}
    shapes = {"bboxes": [[2, 4, 1, 20], None, [1, 2, 19, 28]], "segmentations": [RUNS, None, [[1, 2, 20, 2, 20, 30]]]}
    content = {
        "videos": [{"id": 1, "width": 64, "height": 48, "length": 3, "file_names": names}],
        "annotations": [ids | shapes | {"occlusion": ["no_occlusion", None, "slight_occlusion"]}],
        "categories": [{"id": 8, "name": "café"}],
    }
    write_json(root / "train.json", content)


def tnl2k(root, folder="test/Boat", boxes="groundtruth.txt", sentence="language.txt"):
    write_frames(root / folder / "imgs", "%05d.jpg", [1, 2, 3])
    write_text(root / folder / boxes, BOXES)
    write_text(root / folder / sentence, "the white boat\n")


def vasttrack(root):
    tnl2k(root, "test/Ant/Ant-1", "Groundtruth.txt", "nlp.txt")


def nfs(root):
    write_frames(root / "zebra/30/zebra", "%05d.jpg", [1, 2, 3])
    write_text(root / "zebra/30/zebra.txt", "".join(f'0 {n} 2 {n + 20} 22 {n} 0 0 1 "zebra"\n' for n in range(24)))


def visdrone(root):
    write_frames(root / "VisDrone2019-MOT-val/sequences/uav0000086_00000_v", "%07d.jpg", [1, 2])
    lines = "1,0,1,2,10,20,1,4,0,0\n2,0,2,2,10,20,1,4,1,2\n1,7,5,5,9,9,1,1,0,0\n"
    write_text(root / "VisDrone2019-MOT-val/annotations/uav0000086_00000_v.txt", lines)
    write_frames(root / "VisDrone2019-SOT-train/sequences/uav0000003_00000_s", "img%07d.jpg", [1, 2, 3])
    write_text(root / "VisDrone2019-SOT-train/annotations/uav0000003_00000_s.txt", BOXES)
    write_image(root / "VisDrone2019-DET-train/images/0000001_02999_d_0000005.jpg")
    lines = "1,2,10,20,1,9,0,1\n5,5,10,20,1,1,0,0\n"
    write_text(root / "VisDrone2019-DET-train/annotations/0000001_02999_d_0000005.txt", lines)


def _write_masked_frame(root, video, stem):
    write_image(root / f"train/JPEGImages/{video}/{stem}.jpg")
    write_mask(root / f"train/Annotations/{video}/{stem}.png", np.tile([0, 1], (48, 32)))


def mose(root):
    _write_masked_frame(root, "0a1b2c3d", "00000")
    write_json(root / "meta_train.json", {"videos": {"0a1b2c3d": {"objects": [1], "length": 1}}})


def lvos(root):
    _write_masked_frame(root, "0tCWPOrc", "00000001")
    entries = {"meta": {"frame_range": {"start": "00000001"}}, "expression_meta": {"caption": "A kite"}}
    for name, entry in entries.items():
        write_json(root / f"train/train_{name}.json", {"videos": {"0tCWPOrc": {"objects": {"1": entry}}}})


def dancetrack(root):
    write_frames(root / "train1/dancetrack0001/img1", "%08d.jpg", [1, 2])
    write_text(root / "train1/dancetrack0001/gt/gt.txt", "1,0,1,2,10,20,1,1,1\n2,0,3,4,10,20,1,1,1\n")
    info = "[Sequence]\nname=dancetrack0001\nimDir=img1\nseqLength=2\nimWidth=64\nimHeight=48\nimExt=.jpg\n"
    write_text(root / "train1/dancetrack0001/seqinfo.ini", info)


_WRITERS = {
    "cvat": (cvat_video, cvat_images),
    "yolo": (yolo, yolo_darknet),
    "sa-v": (sa_v, sa_v_val),
    "youtube-vis": (youtube_vis,),
    "tnl2k": (tnl2k,),
    "vasttrack": (vasttrack,),
    "nfs": (nfs,),
    "visdrone": (visdrone,),
    "youtube-vos": (mose, lvos),
    "mot": (dancetrack,),
}
MORE_SAMPLES = {write.__name__: (write, format) for format, writers in _WRITERS.items() for write in writers}
