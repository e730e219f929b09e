"""Pixels, labels and negatives are what they claim to be."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import indexer
import loader
from indexer import FramedexError
from indexer.exports.coco import export_coco
from loader import recipes
from tests.datasets import box_lines, moving_boxes, write_davis, write_got10k, write_image, write_lasot, write_text
from tests.defaults.inputs import CO3D, epoch, mine_by_place, pairs_of, write_classes, write_coco
from tests.defaults.lossless import lossless_jpeg
from tests.readers.samples import SAMPLES

GREEN = (0, 255, 0)


@pytest.mark.parametrize("packed", [False, True])
def test_a_lossless_jpeg_gives_its_pixels(tmp_path, packed):
    pixels = np.random.default_rng(0).integers(0, 256, (18, 24, 3), np.uint8).repeat(40, 0).repeat(40, 1)
    batches = []
    for name, write in (
        ("jpg", lambda path: path.write_bytes(lossless_jpeg(pixels))),
        ("png", Image.fromarray(pixels).save),
    ):
        (tmp_path / f"{name}/cat").mkdir(parents=True)
        write(tmp_path / f"{name}/cat/a.{name}")
        index = indexer.build(tmp_path / f"{name}.index", f"imagenet:{tmp_path / name}")
        batches.append(epoch(indexer.pack(index) if packed else index, recipes.imagenet_train(size=128), samples=8))
    assert all(torch.equal(first["images"], second["images"]) for first, second in zip(*batches, strict=True))


@pytest.fixture
def crowd(tmp_path):
    """One video of eight objects in a row. Object 0 alone is green."""
    pixels = np.zeros((120, 400, 3), np.uint8)
    pixels[50:70, 10:30] = GREEN
    rows = [f"v,{frame}.png,{track},{10 + 45 * track},50,20,20\n" for track in range(8) for frame in range(6)]
    table = write_text(tmp_path / "data/boxes.csv", "sequence,path,track,x,y,w,h\n" + "".join(rows))
    for frame in range(6):
        Image.fromarray(pixels).save(table.with_name(f"{frame}.png"))
    return mine_by_place(indexer.build(tmp_path / "index", table), lambda box: 10 * box["track"])


@pytest.mark.parametrize(
    "options",
    [
        {"target_shift": 0, "target_scale": 0, "target_factor": 5},
        {},
        {"rotation": 40},
        {"crop": "inside", "target_factor": 3},
    ],
)
def test_a_negative_never_shows_the_references_object(crowd, options):
    plain = {"p_grey": 0, "normalize": False, "reference_size": 16, "target_size": 48}
    recipe = recipes.ostrack(negatives=1, min_frames=1, nearest_tracks=2, **plain, **options)
    batches = loader.Loader(crowd, recipe, samples=800, batch_size=800)
    of_green = torch.tensor((batches.plan().filter(role="reference")["track"] == 0).to_list())
    (batch,) = batches
    assert not batch["is_positive"][of_green].any()
    assert of_green.sum() > 50
    assert batch["target_images"][of_green][:, :, 1].max() < 128


def test_no_negative_of_mot17_shows_the_references_object(real, tmp_path):
    index = indexer.mine(indexer.build(tmp_path / "index", real / "mot/mot17-mini"))
    recipe = recipes.ostrack(negatives=1, min_frames=1, target_shift=0, target_scale=0, nearest_tracks=8)
    pairs, boxes = pairs_of(loader.Loader(index, recipe, samples=2000).plan()), index.boxes.collect()
    assert pairs.filter(sequence=pl.col("sequence_reference"), track=pl.col("track_reference")).is_empty()
    pairs = pairs.filter(sequence=pl.col("sequence_reference")).join(boxes, ["sequence", "track", "frame"])
    pairs = pairs.join(
        boxes.rename({"track": "track_reference"}), ["sequence", "track_reference", "frame"], suffix="_own"
    )
    reach = 2 * ((pl.col("x2") - pl.col("x1")) * (pl.col("y2") - pl.col("y1"))).sqrt()
    offsets = (
        (pl.col(f"{axis}1") + pl.col(f"{axis}2") - pl.col(f"{axis}1_own") - pl.col(f"{axis}2_own")) / 2 for axis in "xy"
    )
    assert len(pairs) > 100
    assert pairs.filter(offset.abs() < reach for offset in offsets).is_empty()


def youtube_bb(root):
    rows = []
    for video in ("AAAAAAAAAAA", "BBBBBBBBBBB"):
        for clip, time in ((clip, 1000 * (5 * clip + frame)) for clip in range(3) for frame in range(5)):
            write_image(root / f"frames/{video}/{time}.jpg")
            rows.append(f"{video},{time},0,person,{clip},present,0.1,0.5,0.1,0.5\n")
    write_text(root / "yt_bb_detection_train.csv", "".join(rows))
    return [root], pl.col("sequence").str.head(11)


def uav123(root):
    for name in ("UAV123/car1_1", "UAV20L/car1", "UAV123/bike1"):
        write_text(root / f"anno/{name}.txt", box_lines(moving_boxes(5)))
    for path in (f"{video}/{number:06d}.jpg" for video in ("car1", "bike1") for number in range(1, 6)):
        write_image(root / "data_seq/UAV123" / path)
    return [root], pl.col("sequence").str.extract("(car|bike)")


def one_root_twice(root):
    write_lasot(root, {"cat-2": 5, "dog-2": 5})
    return [f"a={root}", f"b={root}"], pl.col("sequence")


@pytest.mark.parametrize("write", [youtube_bb, uav123, one_root_twice])
def test_another_sequence_of_the_same_footage_is_no_negative(tmp_path, write):
    sources, video = write(tmp_path / "data")
    index = mine_by_place(indexer.build(tmp_path / "index", sources))
    plan = loader.Loader(index, recipes.ostrack(negatives=1, min_frames=1), samples=300, split="all").plan()
    assert pairs_of(plan.with_columns(video=video)).filter(video=pl.col("video_reference")).is_empty()
    batch = loader.Loader(index, recipes.siam_rcnn(hard_examples=True, short_edge=48), split="all").sample(0)
    negatives = index.items.with_columns(video=video).collect()[
        batch["hard_negative_items"][batch["hard_negative_valid"]].tolist()
    ]
    assert negatives["video"].n_unique() == 1


def test_default_negatives_are_hard_in_a_small_index(tmp_path):
    root = write_lasot(tmp_path / "lasot", {f"{group}-{number}": 5 for group in "abc" for number in range(4)})
    index = mine_by_place(indexer.build(tmp_path / "index", root), lambda box: 100 * ord(box["sequence"][0]))
    pairs = pairs_of(loader.Loader(index, recipes.ostrack(negatives=1, min_frames=1), samples=200).plan())
    assert pairs["sequence"].str.head(1).equals(pairs["sequence_reference"].str.head(1))
    assert (pairs["sequence"] != pairs["sequence_reference"]).all()
    more_than_are_near = recipes.kys(
        negatives=1, min_frames=1, targets=5, references=1, min_fraction=0.2, target_size=8
    )
    batch = next(iter(loader.Loader(index, more_than_are_near, samples=16, batch_size=16)))
    assert not batch["is_positive"][batch["target_is_frame"]].any()


def test_hard_examples_without_features_are_not_dropped_in_silence(index):
    recipe = recipes.siam_rcnn(hard_examples=True, short_edge=48)
    with pytest.raises(FramedexError, match="--features"):
        loader.compat.siam_rcnn(loader.Loader(indexer.mine(index), recipe).sample(0))
    (sample,) = loader.compat.siam_rcnn(loader.Loader(indexer.mine(index, features=True), recipe).sample(0))
    assert len(sample["hard_negative_features"]) == 2


def test_default_counts_are_met_or_padded_and_given_ones_must_be_possible(tmp_path):
    index = indexer.mine(indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-2": 40, "dog-2": 40})))
    batch = loader.Loader(index, recipes.siam_rcnn(hard_examples=True, short_edge=48)).sample(0)
    assert [batch[f"hard_{kind}_valid"].sum().item() for kind in ("positive", "negative")] == [30, 1]
    for option, count in (("hard_positives", 31), ("hard_negatives", 100), ("nearest_tracks", 2)):
        with pytest.raises(FramedexError, match=f"{option} is {count}"):
            loader.Loader(index, recipes.siam_rcnn(hard_examples=True, **{option: count}))
    with pytest.raises(FramedexError, match="no other track"):
        loader.Loader(index, recipes.ostrack(negatives=1), samples=1, exclude="dog-2")


def test_a_mining_keeps_only_so_many_neighbours(tmp_path):
    index = indexer.build(tmp_path / "index", write_coco(tmp_path / "coco", "train", [f"{n}.jpg" for n in range(300)]))
    with pytest.raises(FramedexError, match="more than 256"):
        loader.Loader(
            mine_by_place(index), recipes.siam_rcnn(hard_examples=True, nearest_tracks=280, hard_negatives=280)
        )


def test_formats_that_an_import_does_not_cover_have_no_hard_examples(root, tmp_path, framedex):
    annoy = pytest.importorskip("annoy").AnnoyIndex(128, "euclidean")
    names = [f"LaSOT/{name}/{number}" for name in ("cat-1", "cat-2", "dog-2") for number in (1, 2)]
    for item in range(len(names)):
        annoy.add_item(item, [item] * 128)
    annoy.build(1)
    annoy.save(str(write_text(tmp_path / "original/index_all/names.txt", "\n".join(names)).with_name("index.ann")))
    index = indexer.build(tmp_path / "index", [root, *youtube_bb(tmp_path / "bb")[0]])
    assert framedex("mine", index.path, "--import", tmp_path / "original").code == 0
    recipe = recipes.siam_rcnn(hard_examples=True, short_edge=48, hard_crop_size=4)
    for datasets in ({"lasot": 1, "youtube-bb": 1}, "youtube-bb"):
        batches = loader.Loader(indexer.open(index.path), recipe, samples=8, batch_size=8, datasets=datasets)
        is_mined = (batches.plan().filter(role="reference")["dataset"] == "lasot").to_list()
        assert next(iter(batches))["hard_negative_valid"].any(1).tolist() == is_mined


def labels(index, recipe, **options):
    batches = loader.Loader(index, recipe, workers=0, **options)
    paths = batches.plan()["path"]
    return {path: batch["labels"].item() for path, batch in zip(paths, batches, strict=True)}


def test_a_class_has_one_label_in_the_whole_index(root, tmp_path):
    first, second = (
        write_classes(tmp_path / "a", ["cat/1", "dog/2"]),
        write_classes(tmp_path / "b", ["dog/3", "pig/4", "5"]),
    )
    index = indexer.build(tmp_path / "index", [f"a={first}", f"b=imagenet:{second}"])
    assert labels(index, recipes.imagenet_train(size=8)) == {
        "cat/1.jpg": 0,
        "dog/2.jpg": 1,
        "dog/3.jpg": 1,
        "pig/4.jpg": 2,
    }
    assert labels(index, recipes.imagenet_eval(size=8), datasets="b") == {"dog/3.jpg": 1, "pig/4.jpg": 2, "5.jpg": -1}
    assert labels(index, recipes.imagenet_train(size=8, classes=["pig"])) == {"pig/4.jpg": 0}
    with pytest.raises(FramedexError, match="no class 'cow'"):
        labels(index, recipes.imagenet_train(classes=["cow"]))


def test_videos_do_not_shift_the_labels_of_a_classification_dataset(root, tmp_path):
    index = indexer.build(tmp_path / "index", [root, write_classes(tmp_path / "images", ["dog/1", "pig/2"])])
    assert labels(index, recipes.imagenet_eval(size=8), datasets="imagenet") == {"dog/1.jpg": 0, "pig/2.jpg": 1}
    assert set(labels(index, recipes.imagenet_eval(size=8), datasets="lasot").values()) == {0, 2}


@pytest.mark.parametrize("views", [None, 2])
def test_cameras_fit_padded_crops(tmp_path, views):
    index, recipe = (
        indexer.build(tmp_path / "index", CO3D),
        recipes.co3d(image_height=None, image_width=None, views=views),
    )
    batch = next(iter(loader.Loader(index, recipe, batch_size=8)))
    half, camera = torch.tensor(batch["image_rgb"].shape[:-3:-1]) / 2, batch["opencv_K"]
    assert len(batch["crop_bbox_xywh"][..., 2].unique()) > 1
    torch.testing.assert_close(batch["focal_length"] * half.min(), camera[..., [0, 1], [0, 1]])
    torch.testing.assert_close(half - batch["principal_point"] * half.min(), camera[..., :2, 2], atol=1e-4, rtol=0)


def test_an_evaluations_reference_is_always_the_first_box(tmp_path):
    root = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 9, 9)}] * 5})
    index = indexer.build(tmp_path / "index", root)
    plan = loader.Loader(index, recipes.siam_rcnn_eval(), where=pl.col("frame") >= 2).plan()
    assert plan["frame"].to_list() == [0, 2, 0, 3]
    (root / "JPEGImages/480p/a/00000.jpg").unlink()
    with pytest.raises(FramedexError, match=r"00000\.jpg.*reference"):
        loader.Loader(indexer.build(index.path), recipes.siam_rcnn_eval())


def test_siam_rcnns_fields_follow_the_recipe(index):
    (sample,) = loader.compat.siam_rcnn(loader.Loader(index, recipes.siam_rcnn(max_size=640)).sample(0))
    assert sample["anchor_labels_lvl2"].shape == (160, 160, 3)


def precision_of_perfect_detections(index, out):
    done = export_coco(index, out)
    truth = COCO(out)
    present = [each for each in truth.anns.values() if not each["ignore"]]
    assert len(present) == len(
        index.boxes.filter("present").join(index.frames.filter("exists"), ["sequence", "frame"]).collect()
    )
    assert all((done.image_root / image["file_name"]).exists() for image in truth.imgs.values())
    detections = [{key: each[key] for key in ("image_id", "category_id", "bbox")} | {"score": 1} for each in present]
    scoring = COCOeval(truth, truth.loadRes(detections), "bbox")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    return scoring.stats[0]


def test_perfect_detections_of_an_export_score_one(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-2": "##..##"})
    (root / "cat/cat-2/img/00000002.jpg").unlink()
    index = indexer.build(tmp_path / "index", root)
    assert precision_of_perfect_detections(index, tmp_path / "out.json") == pytest.approx(1)
    assert export_coco(index, tmp_path / "out.json", missing=True).images == 6
    assert len(json.loads((tmp_path / "out.json").read_text())["annotations"]) == 6


def test_perfect_detections_of_mot17_score_one(real, tmp_path):
    index = indexer.build(tmp_path / "index", real / "mot/mot17-mini")
    assert precision_of_perfect_detections(index, tmp_path / "out.json") == pytest.approx(1)


def test_a_filter_on_neighbours_keeps_its_place_beside_a_limit(index):
    mined = indexer.mine(index)
    rows = mined.table("neighbours").collect()
    for name in ("cat-2", "dog-2"):
        after = mined.sql(f"SELECT * FROM (SELECT * FROM neighbours LIMIT 15) t WHERE sequence = '{name}'")
        before = mined.sql(f"SELECT * FROM neighbours WHERE sequence = '{name}' LIMIT 5")
        assert after.rows() == rows.head(15).filter(sequence=name).rows()
        assert before.rows() == rows.filter(sequence=name).head(5).rows()


def test_sums_do_not_wrap_at_32_bits(tmp_path):
    index = indexer.build(
        tmp_path / "index", write_coco(tmp_path / "coco", "train", ["a.jpg", "b.jpg"], stated=(2**15, 2**15))
    )
    assert index.sql("SELECT SUM(width * height) FROM frames").item() == 2**31


@pytest.mark.parametrize("recipe", [[], ["--recipe", "siam_rcnn"]])
def test_show_and_bench_pass_over_a_dataset_that_nobody_named(tmp_path, framedex, recipe):
    SAMPLES["otb"][0](tmp_path / "otb")
    write_coco(tmp_path / "coco", "train", ["a.jpg"])
    sources = [write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 9, 9)}] * 2}), tmp_path / "otb", tmp_path / "coco"]
    path, small = indexer.build(tmp_path / "index", sources).path, ["--option", "short_edge=48", *recipe]
    assert framedex("show", path, "--count", 1, "--out", tmp_path / "sheet.png", *small).code == 0
    assert framedex("bench", path, "--seconds", 0.01, "--workers", 1, *small).code == 0
    assert "otb has no sequence" in framedex("show", path, "--datasets", "otb", "davis", *small).err


@pytest.mark.parametrize(
    ("write", "file"),
    [(write_lasot, "cat/cat-2/full_occlusion.txt"), (write_got10k, "train/cat-2/absence.label")],
)
def test_a_lost_flag_file_does_not_make_hidden_targets_present(tmp_path, write, file):
    root = write(tmp_path / "data", {"cat-2": "#.#", "cat-4": "#.#"})
    (root / file).unlink()
    index = indexer.build(tmp_path / "index", root)
    assert index.boxes.collect()["present"].to_list() == [False] * 3 + [True, False, True]
    assert index.problems.filter(path=file).collect()["severity"].to_list() == ["error"]


def test_boxes_that_stay_fractions_are_never_drawn(tmp_path):
    (root,), _ = youtube_bb(tmp_path / "data")
    for time in (0, 1000, 2000):  # All that are asked for the size.
        write_text(root / f"frames/AAAAAAAAAAA/{time}.jpg", "damaged")
    path = indexer.build(tmp_path / "index", root).path
    for _ in range(2):
        plan = loader.Loader(indexer.open(path), recipes.siam_rcnn(), samples=50).plan()
        assert (plan["sequence"].n_unique(), "AAAAAAAAAAA+0+0" in plan["sequence"]) == (5, False)
        indexer.check(path, update=True)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk", "cp1252"])
@pytest.mark.parametrize("kind", ["table", "coco", "folder", "youtube-bb"])
def test_another_encoding_is_named(tmp_path, kind, encoding):
    word, root = "行人" if encoding == "gbk" else "café", tmp_path / "data"
    path, text = {
        "table": ("boxes.csv", f"sequence,path,x,y,w,h,category\na,a/1.jpg,1,1,9,9,{word}\n"),
        "coco": (
            "a.json",
            json.dumps({"images": [{"id": 1, "file_name": "a/1.jpg"}], "info": word}, ensure_ascii=False),
        ),
        "folder": ("a/groundtruth.txt", f"{word}\n1,1,9,9\n"),
        "youtube-bb": ("a.csv", f"AAAAAAAAAAA,0,0,{word},0,present,0.1,0.5,0.1,0.5\n"),
    }[kind]
    write_image(root / "a/1.jpg")
    (root / path).write_bytes(text.encode(encoding))
    with pytest.raises(FramedexError, match=f"{path}.*save it as UTF-8"):
        indexer.build(tmp_path / "index", root)
    shutil.rmtree(tmp_path / "index")
    (root / path).write_bytes(text.encode("utf-8-sig"))
    assert len(indexer.build(tmp_path / "index", root).sequences.collect()) == 1


def two_neighbours(folder, labelled):
    """One video with two objects side by side. The first has rows only in the `labelled` frames."""
    rows = [
        f"v,{frame}.jpg,{frame},{track},{x},90,20,20\n"
        for frame in range(9)
        for track, x in enumerate((100, 130))
        if track or frame in labelled
    ]
    for frame in range(9):
        write_image(folder / f"{frame}.jpg", (400, 200))
    source = write_text(folder / "boxes.csv", "sequence,path,frame,track,x,y,w,h\n" + "".join(rows))
    return mine_by_place(indexer.build(folder.with_name("index"), source))


@pytest.mark.parametrize("labelled", [range(9), (0, 3, 6)])
def test_an_object_that_is_always_beside_the_reference_is_no_negative(tmp_path, labelled):
    with pytest.raises(FramedexError, match="no other track to take a negative from"):
        loader.Loader(two_neighbours(tmp_path / "data", labelled), recipes.ostrack(negatives=1, min_frames=1))


def test_a_reference_whose_label_is_lost_does_not_move(tmp_path):
    davis, lasot = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 9, 9)}] * 5}), tmp_path / "lasot"
    next(davis.rglob("00000.png")).unlink()
    write_text(write_lasot(lasot, {"cat-2": 5}) / "cat/cat-2/groundtruth.txt", "8,6,2x,16\n" + "8,6,20,16\n" * 4)
    index = indexer.build(tmp_path / "index", [davis, lasot])
    for dataset in index.datasets:
        with pytest.raises(FramedexError, match="among the lost labels"):
            loader.Loader(index, recipes.siam_rcnn_eval(), datasets=dataset)
