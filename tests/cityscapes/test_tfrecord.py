import hashlib
import random

import numpy as np
import pytest
from PIL import Image
from tfrecord import TFRecordWriter, example_pb2, tfrecord_iterator

import indexer
from framedex.cli import main
from indexer import parallel
from indexer.exports.tfrecord import export_tfrecord
from tests.cityscapes.copies import depth, labels, seconds, write_cityscapes
from tests.datasets import write_text

LABELLED = ("leftImg8bit", "gtFine")


def read(path):
    """Each record's features. That reader skips the checksums, so its writer's own CRC32C frames them again."""
    records, framed = [bytes(record) for record in tfrecord_iterator(str(path))], b""
    for part in (part for record in records for part in (len(record).to_bytes(8, "little"), record)):
        framed += part + TFRecordWriter.masked_crc(part)
    assert path.read_bytes() == framed
    examples = [example_pb2.Example.FromString(record).features.feature for record in records]
    return [{key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in each.items()} for each in examples]


def check_frame(record, png, ids):
    assert record["image/encoded"] == [png.read_bytes()]
    assert record["image/key/sha256"] == [hashlib.sha256(png.read_bytes()).hexdigest().encode()]
    assert (*record["image/height"], *record["image/width"], *record["image/format"]) == (*ids.shape, b"png")
    values = np.unique(ids[ids >= 1000]).astype(int)
    assert record["image/segmentation/object/count"] == [len(values)]
    masks = ids == values[:, None, None]
    assert [record[f"image/segmentation/object/index_{axis}"] for axis in range(3)] == np.argwhere(masks).T.tolist()
    assert record["image/object/class/label"] == record["image/segmentation/object/class"] == list(values // 1000 - 23)
    for name, axis in ("y", 0), ("x", 1):
        places = [np.nonzero(mask)[axis] / ids.shape[axis] for mask in masks]
        assert record[f"image/object/bbox/{name}min"] == pytest.approx([each.min() for each in places])
        assert record[f"image/object/bbox/{name}max"] == pytest.approx([each.max() for each in places])


def test_the_real_sample(real, build, tmp_path, capsys):
    root = real / "cityscapes/val-frankfurt-downscaled"
    with pytest.raises(SystemExit, match="0"):
        main(["export", "tfrecord", str(build(root).path), str(tmp_path), "--set", "val"])
    assert "1 record in 1 shard" in capsys.readouterr().out
    (record,) = read(tmp_path / "cityscapes_val/00000-of-00000.record")
    assert record["image/source_id"] == record["image/filename"] == [b"frankfurt_0"]
    assert record["image/object/class/label"]
    check_frame(record, *root.rglob("*leftImg8bit.png"), np.asarray(Image.open(*root.rglob("*instanceIds.png"))))


def test_shuffled_motion_in_processes(root, build, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_INLINE_S", 0)
    cities = {"bonn": [40, 70, 110], "ulm": [0, 50, 100, 150]}
    for city, numbers in cities.items():
        write_cityscapes(root, numbers, city=city, zips=True)
    shards = export_tfrecord(build(root), tmp_path, "train", per_shard=3, motion=True, workers=2)
    assert [path.name for path in shards] == [f"0000{shard}-of-00002.record" for shard in range(3)]
    frames = [(city, place, number) for city, numbers in cities.items() for place, number in enumerate(numbers)]
    random.Random(0).shuffle(frames)
    for shard, path in enumerate(shards):
        kept = [frame for frame in frames[3 * shard : 3 * shard + 3] if frame[2] % 7]
        for record, (city, place, number) in zip(read(path), kept, strict=True):
            first, later = (next(root.rglob(f"{city}_*_{each:06d}_left*")) for each in (number, number + 2))
            check_frame(record, first, labels(number))
            assert record["image/source_id"] == [f"{city}_{place}".encode()]
            assert record["next_image/encoded"] == [later.read_bytes()]
            np.testing.assert_allclose(np.frombuffer(*record["label/depth"], "<f4"), depth(number).ravel(), rtol=1e-6)
            assert [record[f"label/camera/intrinsics/{key}"][0] for key in ("f", "x0", "y0")] == [
                110 + number,
                21,
                11.5,
            ]
            interval = seconds(number + 2) - seconds(number)
            assert record["label/camera/motion/yaw"] == pytest.approx([interval / 2])
            assert record["label/camera/motion/translation"] == pytest.approx([interval * number])


def test_val_keeps_empty_frames_and_mini_stops_at_100(root, build, tmp_path):
    index = build(write_cityscapes(root, range(130), LABELLED, split="val"), snippets=False)
    first, second = export_tfrecord(index, tmp_path, "val", workers=1)
    assert (len(read(first)), len(read(second))) == (100, 30)
    check_frame(read(first)[0], min(root.rglob("*leftImg8bit.png")), labels(0))
    numbers = list(range(130))
    random.Random(0).shuffle(numbers)
    mini = [record for path in export_tfrecord(index, tmp_path, "mini", workers=1) for record in read(path)]
    assert [record["image/source_id"] for record in mini] == [[b"ulm_%d" % n] for n in numbers if n % 7][:100]


def test_label_maps(root, build, tmp_path):
    index, car = build(write_cityscapes(root, [19], LABELLED)), "item { id: 5 name: 'car' display_name: 'Car' } # ok\n"
    (shard,) = export_tfrecord(index, tmp_path, "train")
    export_tfrecord(index, tmp_path, "train", label_map=shard.with_name("label_map.pbtxt"))
    assert read(shard)[0]["image/object/class/label"] == [1, 3, 3]
    own = write_text(tmp_path / "own.pbtxt", car + 'item {\n name: "person"\n id: 9\n}')
    export_tfrecord(index, tmp_path, "train", label_map=own)
    assert read(shard)[0]["image/object/class/label"] == [9, 5, 5]
    for text, fault in (car, "lacks 'person'"), (car * 2, "a name of its own"), ("item {", "no label map"):
        with pytest.raises(indexer.FramedexError, match=fault):
            export_tfrecord(index, tmp_path, "train", label_map=write_text(own, text))


def test_an_export_replaces_the_earlier_one_whole_or_not_at_all(root, build, tmp_path):
    index, out = build(write_cityscapes(root, [19, 50], LABELLED, split="val")), tmp_path / "out"
    export_tfrecord(index, out, "val", per_shard=1)
    (shard,) = export_tfrecord(index, out, "val")
    with pytest.raises(indexer.FramedexError, match=r"download disparity_\S+ and camera_"):
        export_tfrecord(index, out, "val", motion=True)
    last = max(root.rglob("*leftImg8bit.png"))
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(indexer.UnreadableFile, match=last.name):
        export_tfrecord(index, out, "val", per_shard=1)
    assert sorted(out.rglob("*")) == [shard.parent, shard, shard.with_name("label_map.pbtxt")]
    assert len(read(shard)) == 2


def test_a_moved_copy_is_exported_from_its_new_root(root, build, tmp_path):
    index = build(write_cityscapes(root, [19], LABELLED))
    words = ["export", "tfrecord", str(index.path), str(tmp_path / "out"), "--set", "train"]
    moved = root.rename(tmp_path / "moved")
    for flags, status in (([], "1"), (["--root", f"cityscapes={moved}"], "0")):
        with pytest.raises(SystemExit, match=status):
            main(words + flags)
    assert read(tmp_path / "out/cityscapes_train/00000-of-00000.record")
