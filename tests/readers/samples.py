"""A tiny, faultless dataset of each format, with every kind of file that its reader parses."""

import gzip
import json
import zipfile

import numpy as np
from PIL import Image

from tests.datasets import (
    box_lines,
    moving_boxes,
    write_davis,
    write_got10k,
    write_image,
    write_lasot,
    write_mask,
    write_text,
)
from tests.readers.voc import write_voc

GOT10K = "train/GOT-10k_Train_000001"
SNIPPET = "val/ILSVRC2015_val_00000001"
BOXES = "8.5,6,20,16.25\n9,7.5,20,16\n10,8,20.75,16\n"


def write_json(path, content):
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False))
    if path.suffix == ".jgz":
        path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def write_frames(folder, pattern, numbers):
    for number in numbers:
        write_image(folder / (pattern % number))


def lasot(root):
    write_lasot(root, {"cat-1": "#.#", "cat-2": 1, "cat-3": 1}, test=["cat-2", "cat-3"])
    write_text(root / "cat/cat-1/groundtruth.txt", BOXES)
    write_text(root / "cat/cat-1/nlp.txt", "a cat\n")


def got10k(root):
    write_got10k(root, {GOT10K.partition("/")[2]: "#+."})
    write_text(root / GOT10K / "meta_info.ini", "[METAINFO]\nobject_class: cat\n")
    write_text(root / GOT10K / "cut_by_image.label", "0\n1\n0\n")


def trackingnet(root):
    write_text(root / "TRAIN_0/anno/a_0.txt", BOXES)
    (root / "TRAIN_0/zips").mkdir()
    image = write_image(root / ".frame.jpg").read_bytes()
    with zipfile.ZipFile(root / "TRAIN_0/zips/a_0.zip", "w") as archive:
        for number, method in enumerate((zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)):
            archive.writestr(zipfile.ZipInfo(f"{number}.jpg"), image, method)


def imagenet_vid(root):
    write_frames(root / "Data/VID" / SNIPPET, "%06d.JPEG", range(2))
    dog = (1, 2, 30.5, 40), {"trackid": 4, "name": "n02084071", "occluded": 0}
    for number in range(2):
        write_voc(root / f"Annotations/VID/{SNIPPET}/{number:06d}.xml", dog)


def davis(root):
    write_davis(root, {"bear": [{1: box} for box in moving_boxes(2)]})


def youtube_vos(root):
    write_frames(root / "train/JPEGImages/0123456789", "%05d.jpg", [0])
    write_mask(root / "train/Annotations/0123456789/00000.png", np.tile([0, 1, 2, 0], (48, 16)))
    objects = {"1": {"category": "giant panda", "frames": ["00000"]}, "2": {"category": "café", "frames": ["00000"]}}
    write_json(root / "train/meta.json", {"videos": {"0123456789": {"objects": objects}}})


def youtube_bb(root):
    write_frames(root / "frames/AAB6lO-XiKE", "%d.jpg", [1000, 2000])
    rows = (f"AAB6lO-XiKE,{time},0,person,0,present,0.1,0.5,0.2,0.6\n" for time in (1000, 2000))
    write_text(root / "yt_bb_detection_train.csv", "".join(rows))


def youtube_bb_devkit(root):
    write_image(root / "JPEGImages/abc+0+1+1000.jpg")
    write_voc(root / "Annotations/abc+0+1+1000.xml", ((1, 2, 30, 40), {"name": "person", "truncated": 0}))
    write_text(root / "ImageSets/Main/train.txt", "abc+0+1+1000\n")


def youtube_bb_clips(root):
    write_image(root / "yt_bb_detection_train/frames/abc+0+1/1000.jpg")
    write_voc(root / "yt_bb_detection_train/annotations/abc+0+1/1000.xml", ((0.1, 0.2, 0.5, 0.6), {"name": "cat"}))
    write_text(root / "yt_bb_detection_train/sets/clips.txt", "abc+0+1\n")


def mot(root):
    write_frames(root / "train/MOT17-02/img1", "%06d.jpg", [1, 2])
    write_text(root / "train/MOT17-02/gt/gt.txt", "1,5,1,2,10,20,1,1,0.5\n2,5,3.5,4,10,20,1,1,1\n1,6,1,2,5,5,1,7,1\n")
    info = "[Sequence]\nname=MOT17-02\nimDir=img1\nseqLength=2\nimWidth=64\nimHeight=48\nimExt=.jpg\n"
    write_text(root / "train/MOT17-02/seqinfo.ini", info)


def coco(root):
    write_frames(root / "val2017", "%d.jpg", [1, 2])
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in (1, 2)]
    images[1] |= {"video_id": 1, "frame_index": 0}
    shapes = (
        [[1, 2, 20, 2, 20, 30]],
        {"size": [48, 64], "counts": [100, 20, 2952]},
        {"size": [48, 64], "counts": "0PP3"},
    )
    common = {"category_id": 3, "bbox": [1.5, 2, 19, 28], "iscrowd": 0}
    annotations = [
        {"id": n, "image_id": 1 + n // 2, "track_id": n, "segmentation": shape, **common}
        for n, shape in enumerate(shapes)
    ]
    sections = {"images": images, "annotations": annotations, "videos": [{"id": 1, "name": "clip"}]}
    write_json(root / "annotations/instances_val2017.json", {**sections, "categories": [{"id": 3, "name": "café"}]})


def imagenet(root):
    for path in ("train/n01/a.JPEG", "train/n02/b.JPEG", "val/c.JPEG", "val/d.JPEG"):
        write_image(root / path)
    write_text(root / "val.txt", "c.JPEG 1\nd.JPEG 0\n")


def cityscapes(root):
    def path(package, suffix):
        return root / f"{package}/val/ulm/ulm_000000_000019_{package}{suffix}"

    write_image(path("leftImg8bit", ".png"))
    Image.fromarray(np.tile(np.uint16([7, 26, 26000, 26001]), (48, 16))).save(
        write_text(path("gtFine", "_instanceIds.png"), "")
    )
    pose = dict.fromkeys(("baseline", "yaw", "pitch", "roll", "x", "y", "z"), 0.2)
    write_json(path("camera", ".json"), {"intrinsic": {"fx": 9, "fy": 9, "u0": 32, "v0": 24}, "extrinsic": pose})
    write_json(path("vehicle", ".json"), {"speed": 3.5, "yawRate": 0.1, "gpsHeading": 90})
    write_text(path("timestamp", ".txt"), "1117000000\n")


def co3d(root):
    image = "cup/s/images/1.jpg"
    write_image(root / image)
    frame = {
        "sequence_name": "s",
        "frame_number": 1,
        "frame_timestamp": 0.5,
        "image": {"path": image, "size": [48, 64]},
        "mask": {"path": "cup/s/masks/1.png", "mass": 9},
        "depth": {"path": "cup/s/depths/1.png", "scale_adjustment": 1, "mask_path": "cup/s/depth_masks/1.png"},
        "viewpoint": {"R": np.eye(3).tolist(), "T": [0, 0, 1], "focal_length": [2, 2], "principal_point": [0, 0]},
        "meta": {"frame_type": "train_known"},
    }
    cloud = {"path": "cup/s/pointcloud.ply", "quality_score": 1, "n_points": 5}
    write_json(root / "cup/frame_annotations.jgz", [frame])
    write_json(root / "cup/sequence_annotations.jgz", [{"sequence_name": "s", "category": "cup", "point_cloud": cloud}])
    write_json(root / "cup/set_lists/set_lists_dev.json", {"train": [["s", 1, image]]})
    write_json(root / "cup/eval_batches/eval_batches_dev.json", [[["s", 1, image]]])


def otb(root):
    write_frames(root / "Man/img", "%04d.jpg", [1, 2, 3])
    write_text(root / "Man/groundtruth_rect.txt", box_lines(moving_boxes(3)))


def uav123(root):
    write_frames(root / "data_seq/UAV123/car16", "%06d.jpg", [415, 416, 417])
    write_text(root / "anno/UAV123/car16_2.txt", BOXES)


def vot(root):
    write_frames(root / "bag/color", "%08d.jpg", [1, 2, 3, 4])
    write_text(root / "bag/groundtruth.txt", "m10,20,3,2,1,4,1\n1,2,3,4\n5,1,9,5,5,9,1,5\n1\n")
    write_text(root / "bag/sequence", "channels.color=color/%08d.jpg\nlength=4\nwidth=64\nheight=48\n")
    write_text(root / "bag/occlusion.tag", "0\n1\n")
    write_text(root / "list.txt", "bag\n")


SAMPLES = {
    write.__name__: (write, write.__name__.replace("_", "-").removesuffix("-devkit").removesuffix("-clips"))
    for write in (
        *(lasot, got10k, trackingnet, imagenet_vid, davis, youtube_vos, youtube_bb, youtube_bb_devkit),
        *(youtube_bb_clips, mot, coco, imagenet, cityscapes, co3d, otb, uav123, vot),
    )
}
