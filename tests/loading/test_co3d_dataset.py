"""CO3D by position. The expected frames, items and evaluation batches are PyTorch3D's."""

import json
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from indexer import FramedexError, UnreadableFile
from loader.compat import JsonIndexDataset
from loader.recipes import co3d
from tests.loading.test_co3d import ALL, BATCHES, DATA, EXPECTED, FIRST, SMALL, build, edited, frames_of

SET_LIST = json.loads((DATA / "dataset/apple/set_lists/set_lists_fewview_dev.json").read_text())
STORED_BATCHES = json.loads((DATA / "dataset/apple/eval_batches/eval_batches_fewview_dev.json").read_text())
POSITIONS = EXPECTED["selections"][0]["eval_batches"]
SECOND, THIRD = "11_300_400", "13_500_600"


@pytest.fixture(scope="module", params=["dataset", "dataset/apple"])
def index(request, tmp_path_factory):
    return indexer.build(tmp_path_factory.mktemp("co3d") / "index", DATA / request.param, workers=1)


@pytest.fixture
def apple(tmp_path):
    return shutil.copytree(DATA / "dataset/apple", tmp_path / "root/apple")


def frames_in(dataset):
    return [(item.sequence_name, item.frame_number.item()) for item in dataset]


@pytest.mark.parametrize("case", EXPECTED["selections"])
def test_positions_match_pytorch3d(index, case):
    dataset, frames = JsonIndexDataset(index, **case["options"], **SMALL), list(map(tuple, case["frames"]))
    assert (len(dataset), frames_in(dataset)) == (len(frames), frames)
    assert list(dataset.sequence_names()) == list(dict.fromkeys(name for name, _ in frames))
    in_file_order = [name for name in (FIRST, SECOND, THIRD) if name in dict(frames)]
    assert dataset.category_to_sequence_names() == {"apple": in_file_order}
    assert dataset.seq_frame_index_to_dataset_index([frames]) == [list(range(len(frames)))]
    assert dataset.get_eval_batches() is None


@pytest.mark.parametrize("case", EXPECTED["items"][::3], ids=lambda case: case["key"])
def test_items_match_pytorch3d(index, case):
    item = JsonIndexDataset(index, subset_list="fewview_dev", **case["options"])[case["item"]]
    assert (item.frame_type, item.bbox_xywh.tolist()) == (case["frame_type"], case["bbox_xywh"])
    np.testing.assert_allclose(item.camera["focal_length"], [case["focal_length"]], atol=1e-4, rtol=0)
    with np.load(DATA / "tensors.npz") as tensors:
        np.testing.assert_array_equal(item.depth_map.half(), tensors[f"{case['key']}/depth_map"])


def test_an_item_has_fields(index):
    dataset = JsonIndexDataset(index, load_depths=False, **SMALL)
    item = dataset[np.int64(-1)]
    assert (item.sequence_name, item["frame_number"], item.depth_map) == (*ALL[-1], None)
    item.frame_type = "mine"
    assert item["frame_type"] == "mine"
    with pytest.raises(AttributeError, match="no field 'image'"):
        _ = item.image
    with pytest.raises(IndexError):
        dataset[len(ALL)]
    with pytest.raises(TypeError, match="leave out views"):
        JsonIndexDataset(index, views=2)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_gives_the_loaders_batches(index, workers):
    options = {"eval_batches": True, "load_point_clouds": True, "max_points": 10, **SMALL}
    dataset = pickle.loads(pickle.dumps(JsonIndexDataset(index, **options)))
    assert (len(dataset), dataset.get_eval_batches()) == (len(ALL), POSITIONS)
    collate = dataset.frame_data_type.collate
    batches = DataLoader(dataset, batch_sampler=dataset.eval_batches, collate_fn=collate, num_workers=workers)
    for data, expected in zip(
        batches, map(loader.compat.pytorch3d, loader.Loader(index, co3d(**options))), strict=True
    ):
        assert data.keys() == expected.keys()
        assert torch.equal(data.meta["opencv_K"], expected["meta"]["opencv_K"])
        for key in data.keys() - {"meta"}:
            if isinstance(data[key], list):
                assert data[key] == expected[key]
            else:
                torch.testing.assert_close(data[key], expected[key], rtol=0, atol=0, equal_nan=True)


def test_evaluation_batches_are_positions_among_the_chosen_frames(index):
    for given in ({"eval_batch_index": STORED_BATCHES}, {"eval_batches": "fewview_dev"}):
        dataset = JsonIndexDataset(index, sort_frames=True, **given, **SMALL)
        frames = frames_in(dataset)
        assert [[frames[position] for position in batch] for batch in dataset.get_eval_batches()] == BATCHES
    assert JsonIndexDataset(index, eval_batches=[[3, 0], [5]], sort_frames=True).get_eval_batches() == [[3, 0], [5]]


def test_a_sequences_frames_come_by_time_and_then_by_number(apple):
    with edited(apple / "frame_annotations.jgz") as records:
        own = {record["frame_number"]: record for record in records if record["sequence_name"] == FIRST}
        for number, record in own.items():
            record["frame_timestamp"] = {0: 9.5, 1: None, 6: 0.25}.get(number, 1.5)
    dataset = JsonIndexDataset(build(apple))
    expected = [(0, 1, 1), (0.25, 6, 5), (1.5, 2, 2), (1.5, 3, 3), (1.5, 5, 4), (9.5, 0, 0)]
    assert list(dataset.sequence_frames_in_order(FIRST)) == expected
    assert list(dataset.sequence_indices_in_order(FIRST, ["val", "test"])) == [5, 4]
    assert list(dataset.sequence_indices_in_order("other")) == []
    assert dataset.get_frame_numbers_and_timestamps([5, 0]) == [(6, 0.25), (0, 9.5)]
    assert dataset.get_frame_numbers_and_timestamps([5, 0], ["train"]) == [(0, 9.5)]
    assert dataset.get_frame_numbers_and_timestamps([]) == []


def test_looking_up_frames_that_are_missing(index):
    find, given = JsonIndexDataset(index).seq_frame_index_to_dataset_index, [[(FIRST, 4), ALL[0]], [("other", 0)]]
    assert find(STORED_BATCHES) == POSITIONS
    assert find([[(FIRST, 0, f"./apple/{FIRST}//images/frame000001.jpg")]]) == [[0]]
    assert find(given, allow_missing_indices=True) == [[None, 0], [None]]
    assert find(given, allow_missing_indices=True, remove_missing_indices=True) == [[0]]
    with pytest.raises(IndexError, match=f"Frame 4 of {FIRST} is not in the dataset"):
        find(given, remove_missing_indices=True)
    with pytest.warns(UserWarning, match="Frame 0 of other"):
        find(given[1:], allow_missing_indices=True, suppress_missing_index_warning=False)
    with pytest.raises(FramedexError, match=r"the list says other\.jpg"):
        find([[(FIRST, 0, "other.jpg")]], allow_missing_indices=True)


def test_a_subset_has_the_lists_order_and_the_annotated_types(index):
    dataset, given = JsonIndexDataset(index, eval_batches=True, **SMALL), [ALL[15], (FIRST, 4), ALL[0]]
    subset = dataset.subset_from_frame_index(given)
    for each in (subset, JsonIndexDataset(index, frames=given, **SMALL)):
        assert (frames_in(each), each.get_eval_batches()) == ([ALL[15], ALL[0]], None)
        assert [item.frame_type for item in each] == ["train_unseen", "train_known"]
        assert each.category_to_sequence_names() == {"apple": [FIRST, THIRD]}
    assert (len(dataset), dataset[0].frame_type, dataset.eval_batches) == (len(ALL), "train", POSITIONS)
    assert len(dataset.subset_from_frame_index([])) == 0
    with pytest.raises(IndexError):
        dataset.subset_from_frame_index(given, allow_missing_indices=False)
    whole = JsonIndexDataset(index, remove_empty_masks=False)
    assert not whole.is_filtered()
    with pytest.raises(IndexError):
        whole.subset_from_frame_index([(FIRST, 99)])
    chosen = JsonIndexDataset(index, remove_empty_masks=False, where=pl.col("number") == 0, **SMALL)
    assert frames_in(chosen.subset_from_frame_index(given)) == [ALL[0]]


def test_joined_datasets_keep_their_frames_batches_and_options(index):
    dataset = JsonIndexDataset(index, pick_sequence=THIRD, eval_batches=[[1, 0]], **SMALL)
    other = JsonIndexDataset(index, pick_sequence=FIRST, eval_batches=[[0], [2]], image_height=8, image_width=8)
    dataset.join(iter([other]))
    assert frames_in(dataset) == ALL[11:] + ALL[:6]
    assert dataset.get_eval_batches() == [[1, 0], [5], [7]]
    assert dataset.category_to_sequence_names() == {"apple": [THIRD, FIRST]}
    assert (dataset[4].image_rgb.shape, dataset[5].image_rgb.shape) == ((3, 32, 32), (3, 8, 8))
    with pytest.raises(ValueError, match="only some of the datasets have eval_batches"):
        dataset.join([JsonIndexDataset(index)])


def test_the_training_cameras_need_no_image(apple):
    index = build(apple)
    dataset = JsonIndexDataset(index, mask_images=True, **SMALL)
    train = dataset.subset_from_frame_index(SET_LIST["train"])
    expected = dataset.frame_data_type.collate(list(train))
    assert len(frames_of(expected)) == 10
    for image in apple.glob("*/images/*"):
        image.unlink()
    for each in (train, dataset):
        torch.testing.assert_close(each.get_all_train_cameras(), expected.camera, rtol=0, atol=0)
    with pytest.raises(UnreadableFile, match=r"frame000001\.jpg"):
        dataset[0]
    with pytest.raises(FramedexError, match='ends in "known"'):
        dataset.subset_from_frame_index(SET_LIST["val"]).get_all_train_cameras()
