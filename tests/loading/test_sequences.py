"""Frames by name, whole sequences, and the adapters for test harnesses."""

import multiprocessing
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import numpy as np
import pytest
from PIL import Image

import indexer
import loader
from loader.compat import Got10kDataset, pytracking_sequences
from tests.datasets import box_lines, moving_boxes, write_davis, write_got10k, write_image, write_lasot, write_text
from tests.readers.test_trackingnet import NAME, write_sequence

NAN = [np.nan] * 4


def pixels_of(paths):
    return np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])


def write_frames(folder, pattern, numbers):
    return [
        write_image(folder / (pattern % number), box=box)
        for number, box in zip(numbers, moving_boxes(len(numbers)), strict=True)
    ]


@pytest.fixture
def late(tmp_path):
    """A video of six frames. Object 2 comes in the third, and is gone in the fourth and the last."""
    first, second = {1: (2, 3, 10, 8)}, {2: (30, 20, 6, 9)}
    write_davis(tmp_path / "davis", {"pair": [first, first, first | second, first, first | second, first]})
    return indexer.build(tmp_path / "index", tmp_path / "davis")


@pytest.mark.parametrize("storage", ["loose", "zipped", "packed"])
def test_frames_come_in_order_from_wherever_they_are_kept(tmp_path, storage):
    chunk = tmp_path / "data/TEST"
    write_sequence(chunk, "aaaaaaaaaaa_0", frames=2, boxes=1)
    paths = write_sequence(chunk, "zzzzzzzzzzz_0", frames=21, boxes=1)
    write_frames(paths[0].parent, "%d.jpg", range(21))
    Image.open(paths[3]).copy().save(paths[3], "BMP")
    expected = pixels_of(paths)
    if storage == "zipped":
        shutil.make_archive(chunk / "zips/zzzzzzzzzzz_0", "zip", paths[0].parent)
        shutil.rmtree(paths[0].parent)
    index = indexer.build(tmp_path / "index", f"trackingnet:{tmp_path / 'data'}")
    if storage == "packed":
        index = indexer.pack(index)
        shutil.rmtree(tmp_path / "data")

    sequences = loader.sequences(index)
    for images in (
        [index.read_frame("trackingnet", "zzzzzzzzzzz_0", frame) for frame in range(21)],
        list(sequences[1]),
        [path.read() for path in pytracking_sequences(sequences)[1].frames],
        [path.read() for path in Got10kDataset(sequences)[1][0]],
    ):
        np.testing.assert_array_equal(images, expected, strict=True)
        assert all(image.flags.writeable for image in images)
    assert np.array_equal(sequences[1][-1], expected[-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("otb", "cat-1", 0), "no dataset 'otb'"),
        (("lasot", "cat-2", 0), "lasot has no sequence 'cat-2'"),
        (("lasot", "cat-1", 10), "no frame 10. Give a position from 0 to 9"),
        (("lasot", "cat-10", -1), "no frame -1"),
    ],
)
def test_a_frame_that_the_index_lacks_is_refused(index, arguments, message):
    with pytest.raises(indexer.FramedexError, match=message):
        index.read_frame(*arguments)


def test_the_default_is_held_out_data(index):
    assert [(each.dataset, each.name, len(each)) for each in loader.sequences(index)] == [
        ("got10k", "GOT-10k_Val_000001", 3),
        ("lasot", "dog-2", 5),
    ]
    chosen = loader.sequences(index, datasets=["lasot"], split="train", exclude=["dog-1"])
    assert [(each.name, each.category) for each in chosen] == [("cat-1", "cat"), ("cat-10", "cat")]
    assert chosen[0].boxes.tolist() == [[x, y, x + w, y + h] for x, y, w, h in moving_boxes(10)]
    assert chosen[0].visible.tolist() == [mark == "#" for mark in "####..####"]


def test_each_track_has_the_whole_video_and_nan_where_it_is_unknown(late):
    first, second = loader.sequences(late)
    assert [(each.name, each.sequence, each.track, len(each)) for each in (first, second)] == [
        ("pair_1", "pair", 1, 6),
        ("pair_2", "pair", 2, 6),
    ]
    np.testing.assert_array_equal(second.boxes, [NAN, NAN, [30, 20, 36, 29], NAN, [30, 20, 36, 29], NAN])
    assert second.visible.tolist() == [False, False, True, False, True, False]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_missing_frame_is_an_error_in_its_turn(tmp_path, is_indexed):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 14})
    lost, seen = root / "cat/cat-1/img/00000012.jpg", []
    index = indexer.build(tmp_path / "index", root)
    lost.unlink()
    (sequence,) = loader.sequences(index := indexer.build(tmp_path / "index", root) if is_indexed else index)
    with pytest.raises(indexer.UnreadableFile, match=f"{lost}: the file is missing"):
        seen.extend(sequence)
    assert (len(seen), len(sequence)) == (11, 14)
    with pytest.raises(indexer.UnreadableFile, match=str(lost)):
        index.read_frame("lasot", "cat-1", 11)


def test_frames_are_read_on_threads_that_end_with_the_loop(index):
    (sequence,) = loader.sequences(index, datasets="lasot", split="train", exclude=["cat-1", "cat-10"])
    before = set(threading.enumerate())
    for _ in sequence:
        assert set(threading.enumerate()) - before
        break
    assert set(threading.enumerate()) <= before


def test_edited_annotations_are_refused(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2})
    index = indexer.build(tmp_path / "index", root)
    write_text(root / "cat/cat-1/groundtruth.txt", "1,1,5,5\n1,1,5,5\n")
    with pytest.raises(indexer.FramedexError, match=r"groundtruth\.txt has changed"):
        loader.sequences(index)
    assert len(loader.sequences(indexer.open(index.path, snapshot=True))) == 1


def test_a_dataset_without_tracks_is_refused(tmp_path):
    write_image(tmp_path / "data/val/a/0.JPEG")
    with pytest.raises(indexer.FramedexError, match="imagenet have no track"):
        loader.sequences(indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}"))


def test_pytracking_gets_lasot_as_annotated(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": "##.#", "dog-1": 2, "atv-1": 2})
    boxes = [[1000.1, 6.7, 20, 16.125], [0, 0, 0, 0], [5.0001, 5, 9.1234, 9], [-3, 2, 8, 8]]
    write_text(root / "cat/cat-1/groundtruth.txt", box_lines(boxes))
    sequences = loader.sequences(indexer.build(tmp_path / "index", root), split="all")
    dataset = pytracking_sequences(sequences)
    cat = dataset["cat-1"]
    assert [each.dataset for each in dataset] == ["lasot_extension_subset", "lasot", "lasot"]
    assert cat.frames == [f"{root}/cat/cat-1/img/{number:08d}.jpg" for number in range(1, 5)]
    assert (cat.ground_truth_rect.tolist(), cat.ground_truth_rect.dtype) == (boxes, np.float64)
    assert (cat.target_visible.tolist(), cat.object_class) == ([True, True, False, True], "cat")
    assert (cat.init_info(), cat.frame_info(1)) == ({"init_bbox": boxes[0]}, {})
    assert (dataset[[2]] + dataset[1:2])["cat-1"] is cat
    with pytest.raises(IndexError, match="no sequence 'cow-1'"):
        dataset["cow-1"]
    assert np.isnan(sequences[1].boxes[1]).all()


def test_harnesses_start_a_late_track_at_its_first_box(late):
    sequences = loader.sequences(late)
    theirs, (paths, boxes) = pytracking_sequences(sequences)["pair_2"], Got10kDataset(sequences)["pair.2"]
    assert theirs.frames == paths == sequences[1].paths[2:5]
    assert theirs.ground_truth_rect.tolist() == boxes.tolist() == [[30, 20, 6, 9], [0, 0, 0, 0], [30, 20, 6, 9]]
    assert theirs.target_visible.tolist() == [True, False, True]
    assert np.array_equal(paths[0].read(), late.read_frame("davis", "pair", 2))


def test_a_test_set_has_every_frame_and_one_box(tmp_path):
    write_sequence(tmp_path / "data/TEST", frames=4, boxes=1)
    sequences = loader.sequences(indexer.build(tmp_path / "index", f"mine=trackingnet:{tmp_path / 'data'}"))
    (theirs,), ((paths, boxes),) = pytracking_sequences(sequences), Got10kDataset(sequences)
    assert (theirs.name, theirs.dataset, theirs.target_visible) == (NAME, "trackingnet", None)
    assert (len(theirs.frames), theirs.ground_truth_rect.shape, len(paths), boxes.shape) == (4, (1, 4), 4, (1, 4))
    assert np.isnan(sequences[0].boxes[:, 0]).tolist() == [False, True, True, True]


def test_otb_and_uav123_have_each_harness_s_names_and_frames(tmp_path):
    videos = {"Human4": {".1": 0, ".2": 3}, "Jogging": {".1": 3, ".2": 3}, "Tiger1": {"": 8}}
    for name, files in videos.items():
        write_frames(tmp_path / f"otb/{name}/img", "%04d.jpg", range(1, max(files.values()) + 1))
        for number, count in files.items():
            write_text(tmp_path / f"otb/{name}/groundtruth_rect{number}.txt", box_lines(moving_boxes(count)))
    write_frames(tmp_path / "uav/data_seq/UAV123/bike1", "%06d.jpg", range(1, 3))
    write_text(tmp_path / "uav/anno/UAV123/bike1.txt", "1,2,3,4\nNaN,NaN,NaN,NaN\n")
    sequences = loader.sequences(indexer.build(tmp_path / "index", [tmp_path / "otb", tmp_path / "uav"]))
    dataset, toolkit = pytracking_sequences(sequences), Got10kDataset(sequences)
    assert [each.name for each in dataset] == ["Human4_2", "Jogging_1", "Jogging_2", "Tiger1", "uav_bike1"]
    assert toolkit.seq_names == ["Human4", "Jogging.1", "Jogging.2", "Tiger1", "bike1"]
    assert dataset["Tiger1"].frames == toolkit["Tiger1"][0][5:]
    assert dataset["Tiger1"].init_info() == {"init_bbox": list(moving_boxes(6)[5])}
    assert dataset[-1].dataset == "uav"
    np.testing.assert_array_equal(dataset[-1].ground_truth_rect, [[1, 2, 3, 4], NAN])


def test_the_toolkit_gets_its_meta_on_request(tmp_path):
    folder = write_got10k(tmp_path / "got", {"GOT-10k_Val_000001": "#+."}, "val") / "val/GOT-10k_Val_000001"
    write_text(folder / "cut_by_image.label", "0\n1\n0\n")
    write_text(folder / "meta_info.ini", "[METAINFO]\nobject_class: duck\nresolution: (64, 48)\n")
    dataset = Got10kDataset(loader.sequences(indexer.build(tmp_path / "index", tmp_path / "got")))
    assert [len(item) for item in dataset] == [2]
    dataset.return_meta = True
    assert {key: np.asarray(value).tolist() for key, value in dataset[0][2].items()} == {
        "resolution": "(64, 48)",
        "object_class": "duck",
        "cover": [8, 4, 0],
        "absence": [0, 0, 1],
        "cut_by_image": [0, 1, 0],
    }


def test_a_track_that_cannot_start_is_left_out_aloud(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2, "dog-1": 2})
    write_text(root / "cat/cat-1/groundtruth.txt", "0,0,0,0\n0,0,0,0\n")
    sequences = loader.sequences(indexer.build(tmp_path / "index", root), split="all")
    with pytest.warns(UserWarning, match="no valid box to start from: 1, such as cat-1"):
        assert Got10kDataset(sequences).seq_names == ["dog-1"]


def test_paths_read_a_pack_in_a_spawned_worker(late, tmp_path):
    path = pytracking_sequences(loader.sequences(indexer.pack(late)))[1].frames[0]
    expected = pixels_of([path])[0]
    shutil.rmtree(tmp_path / "davis")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert np.array_equal(pool.submit(methodcaller("read"), path).result(), expected)
