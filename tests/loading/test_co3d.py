import gzip
import json
import pickle
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import indexer
import loader
from indexer import FramedexError, UnreadableFile, limits
from loader.recipes import co3d

DATA = Path(__file__).parents[1] / "data/co3d"
EXPECTED = json.loads((DATA / "expected.json").read_text())
ALL = [tuple(frame) for frame in EXPECTED["selections"][0]["frames"]]
BATCHES = [[ALL[item] for item in batch] for batch in EXPECTED["selections"][0]["eval_batches"]]
SMALL = {"image_height": 32, "image_width": 32}
FIRST = "12_100_200"


@pytest.fixture(scope="module", params=["dataset", "dataset/apple"])
def index(request, tmp_path_factory):
    return indexer.build(tmp_path_factory.mktemp("co3d") / "index", DATA / request.param, workers=1)


@pytest.fixture
def apple(tmp_path):
    return shutil.copytree(DATA / "dataset/apple", tmp_path / "root/apple")


def build(apple):
    return indexer.build(apple.parents[1] / "index", apple.parent, workers=1)


@contextmanager
def edited(path):
    is_packed = path.suffix == ".jgz"
    content = json.loads(gzip.decompress(path.read_bytes()) if is_packed else path.read_bytes())
    yield content
    data = json.dumps(content).encode()
    path.write_bytes(gzip.compress(data) if is_packed else data)


def planned(index, recipe, **options):
    return loader.Loader(index, recipe, **options).plan().select("sequence", "number").rows()


def frames_of(batch):
    return list(zip(batch["sequence_name"], batch["frame_number"].tolist(), strict=True))


@pytest.mark.parametrize("case", EXPECTED["selections"])
def test_selections_match_pytorch3d(index, case):
    assert planned(index, co3d(**case["options"])) == [tuple(frame) for frame in case["frames"]]


@pytest.mark.parametrize("case", EXPECTED["items"], ids=lambda case: case["key"])
def test_items_match_pytorch3d(index, case):
    batch = loader.Loader(index, co3d(subset_list="fewview_dev", **case["options"])).sample(case["item"])
    assert frames_of(batch) == [(case["sequence_name"], case["frame_number"])]
    assert batch["frame_type"] == [case["frame_type"]]
    for key in ("bbox_xywh", "crop_bbox_xywh"):
        assert (batch[key][0].tolist() if key in batch else None) == case[key]
    for key in ("focal_length", "principal_point"):
        np.testing.assert_allclose(batch[key][0], case[key], atol=1e-4, rtol=0)
    with np.load(DATA / "tensors.npz") as tensors:
        for key in ("fg_probability", "mask_crop", "depth_map", "depth_mask"):
            np.testing.assert_array_equal(batch[key][0].half(), tensors[f"{case['key']}/{key}"], err_msg=key)
        assert np.abs(batch["image_rgb"][0].numpy() - tensors[f"{case['key']}/image_rgb"]).mean() < 2 / 255


@pytest.mark.parametrize("convention", ["ndc_isotropic", "ndc_norm_image_bounds"])
@pytest.mark.parametrize("size", [(200, 260), (None, None)])
def test_points_project_onto_their_pixels(apple, convention, size):
    with edited(apple / "frame_annotations.jgz") as records:
        view = records[0]["viewpoint"]
        view["intrinsics_format"] = convention
    pixel, image = np.array([80, 30]), np.zeros((72, 96, 3), np.uint8)
    image[pixel[1], pixel[0]] = 255
    Image.fromarray(image).save(apple.parent / records[0]["image"]["path"], "PNG")
    ndc = ((48, 36) - (pixel + 0.5)) / (36 if convention == "ndc_isotropic" else (48, 36))
    ray = np.append((ndc - view["principal_point"]) / view["focal_length"], 1)
    point = (5 * ray - view["T"]) @ np.linalg.inv(view["R"])

    batch = loader.Loader(build(apple), co3d(image_height=size[0], image_width=size[1])).sample(0)
    item = {key: value[0].numpy() for key, value in batch.items() if isinstance(value, torch.Tensor)}
    light = item["image_rgb"][0]
    seen = (np.indices(light.shape)[::-1] * light).sum(axis=(1, 2)) / light.sum() + 0.5
    opencv = item["opencv_K"] @ (item["opencv_R"] @ point + item["opencv_t"])
    np.testing.assert_allclose(opencv[:2] / opencv[2], seen, atol=0.1)
    local, half = point @ item["R"] + item["T"], np.array(light.shape[::-1]) / 2
    projected = item["focal_length"] * local[:2] / local[2] + item["principal_point"]
    np.testing.assert_allclose(half - projected * half.min(), seen, atol=0.1)


def test_eval_batches_over_ranks_and_after_resuming(index):
    recipe = co3d(eval_batches=True, **SMALL)
    assert list(map(frames_of, loader.Loader(index, recipe, batch_size=2))) == BATCHES
    for rank in range(2):
        assert list(map(frames_of, loader.Loader(index, recipe, rank=rank, world_size=2))) == BATCHES[rank::2]
    first, second = loader.Loader(index, recipe), loader.Loader(index, recipe)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert list(map(frames_of, second)) == BATCHES[1:]


def test_listed_frames(index):
    given = [[ALL[3], (FIRST, 4)], [(FIRST, 99)], [ALL[9], ALL[0], ALL[9]]]
    with pytest.raises(FramedexError, match=f"Frame 4 of {FIRST} was filtered out"):
        planned(index, co3d(eval_batches=given))
    batches = loader.Loader(index, co3d(eval_batches=given, remove_missing_indices=True, **SMALL))
    assert list(map(frames_of, batches)) == [[ALL[3]], given[2]]
    with pytest.raises(FramedexError, match=r"the list says other\.jpg"):
        planned(index, co3d(eval_batches=[[(FIRST, 0, "other.jpg")]]))
    [batch] = loader.Loader(index, co3d(frames=[ALL[15], (FIRST, 4), ALL[0]], **SMALL), batch_size=4)
    assert (frames_of(batch), batch["frame_type"]) == ([ALL[15], ALL[0]], ["train_unseen", "train_known"])


@pytest.mark.parametrize("options", [{"eval_batches": None}, {"eval_batch_index": None}, {"subsets": []}], ids=str)
def test_pytorch3ds_ways_of_saying_nothing(index, options):
    [batch] = loader.Loader(index, co3d(**options, **SMALL), batch_size=20)
    assert frames_of(batch) == ALL
    assert "eval_batch" not in batch
    with pytest.raises(FramedexError, match="give the recipe subsets="):
        planned(index, co3d(shuffle=True, **options))


def test_batches_by_position_and_by_index(index):
    def loaded(**options):
        return list(map(frames_of, loader.Loader(index, co3d(**options, **SMALL))))

    positions = EXPECTED["selections"][0]["eval_batches"]
    stored = json.loads((DATA / "dataset/apple/eval_batches/eval_batches_fewview_dev.json").read_text())
    for given in (positions, np.array(positions), torch.tensor(positions), (iter(batch) for batch in positions)):
        assert loaded(eval_batches=given) == BATCHES
    assert loaded(eval_batch_index=stored, eval_batches=None) == BATCHES
    ordered = planned(index, co3d(sort_frames=True, limit_to=7))
    assert loaded(eval_batches=[[6, 0], [-2]], sort_frames=True, limit_to=7) == [[ordered[6], ordered[0]], [ordered[5]]]
    assert loaded(eval_batches=[[16], [17, 1]], remove_missing_indices=True) == [[ALL[1]]]
    with pytest.raises(FramedexError, match="Batch 1 has position 16 of only 16 frames"):
        loaded(eval_batches=[[0], [16]])
    for options, words in [
        ({"eval_batches": positions, "eval_batch_index": stored}, "leave out one"),
        ({"eval_batch_index": stored, "shuffle": True}, "leave out shuffle"),
        ({"eval_batches": [0, 1]}, "lists of whole positions"),
        ({"eval_batches": [[0, ALL[1]]]}, "a listed frame must be"),
    ]:
        with pytest.raises(ValueError, match=words):
            co3d(**options)


def test_a_mask_that_the_crop_needs_is_returned(index):
    with_masks = loader.Loader(index, co3d(**SMALL)).sample(0)["fg_probability"]
    assert torch.equal(loader.Loader(index, co3d(load_masks=False, **SMALL)).sample(0)["fg_probability"], with_masks)
    assert "fg_probability" not in loader.Loader(index, co3d(load_masks=False, box_crop=False)).sample(0)
    assert "fg_probability" not in loader.compat.known_cameras(index, co3d())


def test_other_keys_reach_frame_data_as_meta(index):
    recipe = co3d(transform=lambda sample: sample | {"twice": sample["frame_number"] * 2, "meta": "mine"}, **SMALL)
    data = loader.compat.pytorch3d(loader.Loader(index, recipe, columns=["number"]).sample(3))
    meta, number = data["meta"], ALL[3][1]
    assert (meta["twice"].tolist(), meta["meta"]) == ([2 * number], ["mine"])
    assert (meta["sample"].tolist(), meta["target_number"].tolist()) == ([3], [[number]])
    assert meta["has_depth"].tolist() == [True]
    assert meta.keys() & {*data, *data["camera"]} == {"meta"}


def test_a_saved_state_notices_other_batches_of_the_same_frames(index):
    for option, frames in (("eval_batches", [0, 1, 2]), ("eval_batch_index", ALL[:3])):
        first, same, other = (
            loader.Loader(index, co3d(**{option: [frames[:cut], frames[cut:]]}, **SMALL)) for cut in (1, 1, 2)
        )
        next(iter(first))
        same.load_state_dict(first.state_dict())
        assert list(map(frames_of, same)) == [ALL[1:3]]
        with pytest.raises(FramedexError, match=f"{option} was"):
            other.load_state_dict(first.state_dict())


def test_depth_in_exr_is_refused_by_name(apple):
    with edited(apple / "frame_annotations.jgz") as records:
        records[1]["depth"]["path"] = f"apple/{FIRST}/depths/second.EXR"
    for record in records[:2]:  # The first keeps the name of a PNG.
        (apple.parent / record["depth"]["path"]).write_bytes(b"v/1\x01\x02\0\0\0channels\0chlist\0")
    index = build(apple)
    with pytest.raises(FramedexError, match=r"depth in EXR.*second\.EXR.*load_depths=False"):
        loader.Loader(index, co3d(), on_error="skip")
    with pytest.raises(FramedexError, match=r"frame000001\S* is in EXR"):
        list(loader.Loader(index, co3d(limit_to=1, **SMALL), on_error="skip"))
    assert planned(index, co3d(load_depths=False)) == ALL
    assert planned(index, co3d(exclude_sequence=FIRST)) == ALL[6:]


def test_the_loaders_own_choice_is_obeyed(index):
    train = planned(index, co3d(subsets="train"))
    assert planned(index, co3d(), split="fewview_dev/train") == train
    path = DATA / "dataset/apple/set_lists/set_lists_fewview_dev.json"
    assert planned(index, co3d(subsets="train", subset_list=path)) == train
    assert planned(index, co3d(limit_sequences_to=1), exclude=FIRST) == ALL[6:11]
    assert planned(index, co3d(), where=(pl.col("number") == 3) & (pl.col("category") == "apple")) == [
        frame for frame in ALL if frame[1] == 3
    ]
    for recipe, choice, words in [
        (co3d(), {"datasets": {"co3d": 2}}, "weights"),
        (co3d(), {"where": pl.col("x1") > 0}, "redacted"),
        (co3d(), {"where": pl.col("redacted")}, "17 removed: `where`"),
        (co3d(subsets="other"), {}, "test, train, val"),
        (co3d(subset_list="other"), {}, "fewview_dev"),
        (co3d(pick_sequence="other"), {}, "no frame"),
        (co3d(views=7), {}, "over 6"),
    ]:
        with pytest.raises(FramedexError, match=words):
            planned(index, recipe, **choice)


def test_shuffled_views_and_frame_data(index):
    shuffled = planned(index, co3d(shuffle=True), split="all")
    assert shuffled != ALL
    assert sorted(shuffled) == sorted(ALL)
    recipe = co3d(views=5, load_point_clouds=True, max_points=10, **SMALL)
    [batch] = loader.Loader(index, recipe, batch_size=20)
    assert batch["image_rgb"].shape == (16, 5, 3, 32, 32)
    assert all(len(set(numbers)) == 5 for numbers in batch["frame_number"].tolist())
    assert batch["num_points"].tolist() == [10] * 11 + [0] * 5
    data = loader.compat.pytorch3d(batch)
    [alone] = loader.Loader(index, co3d(frames=frames_of(data), **SMALL), batch_size=80)
    assert torch.equal(data["image_rgb"], alone["image_rgb"])
    assert torch.equal(data["camera"]["principal_point"], alone["principal_point"])
    assert data["sequence_point_cloud"]["points"][data["sequence_point_cloud_idx"][-1]].shape == (0, 3)
    samples = pickle.loads(pickle.dumps(loader.Samples(index, recipe)))
    again = samples.collate([samples[n] for n in range(16)])
    assert all(torch.equal(again[key], batch[key]) for key in ("image_rgb", "sequence_point_cloud", "R"))


def test_point_clouds(apple):
    header = "ply\nformat ascii 1.0\nelement vertex 1\n" + "".join(f"property double {axis}\n" for axis in "zyx")
    (apple / "11_300_400/pointcloud.ply").write_text(header + "end_header\n1 2 3\n")
    batches, path = loader.Loader(build(apple), co3d(load_point_clouds=True, **SMALL)), apple / FIRST / "pointcloud.ply"
    assert batches.sample(6)["sequence_point_cloud"].tolist() == [[[3, 2, 1, 0, 0, 0]]]
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    with pytest.raises(UnreadableFile, match=r"pointcloud\.ply"):
        batches.sample(0)
    path.write_bytes(whole)
    last = [*np.frombuffer(whole[-15:-3], "<f4"), *(np.frombuffer(whole[-3:], np.uint8) / 255)]
    np.testing.assert_allclose(batches.sample(0)["sequence_point_cloud"][0, 39], last, rtol=1e-6)


def test_v1_and_its_known_cameras_without_images(apple):
    with edited(apple / "frame_annotations.jgz") as records:
        for record in records:
            del record["meta"], record["viewpoint"]["intrinsics_format"]
    lists = json.loads((apple / "set_lists/set_lists_fewview_dev.json").read_text())
    (apple / "set_lists.json").write_text(json.dumps({"train_known": lists["train"], "test_unseen": lists["test"]}))
    (apple / "eval_batches/eval_batches_fewview_dev.json").rename(apple / "eval_batches_multisequence.json")
    shutil.rmtree(apple / "set_lists")
    index = build(apple)
    assert index.cameras.select("fx", "fy").collect().row(0) == pytest.approx((2.0723 * 48, 2.0723 * 36))
    assert list(map(frames_of, loader.Loader(index, co3d(eval_batches="multisequence", **SMALL)))) == BATCHES
    [known] = loader.Loader(index, co3d(subsets="train_known", **SMALL), batch_size=20)
    for image in apple.glob("*/images/*"):
        image.unlink()
    cameras = loader.compat.known_cameras(index, co3d(**SMALL))
    assert frames_of(cameras) == frames_of(known)
    assert torch.equal(cameras["principal_point"], known["principal_point"])


def test_categories_and_datasets_join(apple):
    pear = shutil.copytree(apple, apple.with_name("pear"))
    for path in [*pear.glob("*.jgz"), *pear.glob("*/*.json")]:
        opener = gzip.open if path.suffix == ".jgz" else open
        with opener(path, "rt") as file:
            text = file.read()
        with opener(path, "wt") as file:
            file.write(text.replace('00"', '01"').replace("apple", "pear"))
    sources = [f"both={apple.parent}", f"again={DATA / 'dataset'}"]
    index = indexer.build(apple.parents[1] / "index", sources, workers=1)
    pears = [[(name[:-1] + "1", number) for name, number in batch] for batch in BATCHES]
    batches = loader.Loader(index, co3d(eval_batches=True, **SMALL), datasets=["both", "again"])
    assert list(map(frames_of, batches)) == BATCHES + pears + BATCHES
    assert len(planned(index, co3d(limit_category_to="pear"))) == len(ALL)
    with pytest.raises(FramedexError, match="several datasets"):
        planned(index, co3d(frames=ALL))


def test_awkward_records(apple):
    with edited(apple / "frame_annotations.jgz") as records:
        records[0].update(depth=None, viewpoint=None, camera_name="extra")
        records[1]["image"]["size"] = [70, 96]
        records[2]["mask"]["path"] = "../outside.png"
        records[4]["meta"]["frame_type"], records[4]["mask"]["mass"] = "test_unseen", 1e6
    with edited(apple / "sequence_annotations.jgz") as sequences:
        sequences[0]["viewpoint_quality_score"] = float("nan")
    with edited(apple / "set_lists/set_lists_fewview_dev.json") as lists:
        lists["test"].append(lists["train"][0])
    (apple.parent / records[3]["image"]["path"]).unlink()
    index = build(apple)
    assert sorted(index.problems.collect()["kind"]) == ["bad_record", "missing_frames", "unknown_frames"]
    assert index.sql("select position from co3d_frames where redacted").rows() == [(4,)]
    assert len(index.splits.filter(sequence=FIRST, frame=0).collect()) == 2
    assert planned(index, co3d(limit_to=3)) == [(FIRST, 0), (FIRST, 1), (FIRST, 4)]

    batches = loader.Loader(index, co3d(**SMALL))
    bare = batches.sample(0)
    assert not any(bare[key].any() for key in ("has_depth", "has_camera", "depth_map", "R", "focal_length"))
    assert bare["camera_quality_score"].isnan().all()
    assert bare["frame_type"] == ["test"]
    assert loader.Loader(index, co3d(subsets="train", **SMALL)).sample(0)["frame_type"] == ["train"]
    assert batches.sample(2)["bbox_xywh"].tolist() == [[0, 0, 96, 72]]
    with pytest.raises(UnreadableFile, match=r"frame000002.*annotated as 96 x 70"):
        batches.sample(1)


@pytest.mark.parametrize("folder", ["images", "masks", "depths", "depth_masks"])
def test_a_file_that_is_cut_off_is_named(apple, folder):
    path = min((apple / FIRST / folder).iterdir())
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableFile, match=f"{folder}/frame000001"):
        loader.Loader(build(apple), co3d(**SMALL)).sample(0)


def test_unreadable_annotations(apple, monkeypatch):
    path = apple / "frame_annotations.jgz"
    with monkeypatch.context() as patch:
        patch.setattr(limits, "BYTES_PER_UNPACKED_JSON", 5000)
        with pytest.raises(FramedexError, match="unpacks to more than 5,000 bytes"):
            build(apple)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(FramedexError, match=r"frame_annotations\.jgz: it cannot be unpacked"):
        build(apple)
