import numpy as np
import polars as pl
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from loader.recipes import cityscapes_motion
from tests.cityscapes.copies import STILLS, depth, image, labels, seconds, write_cityscapes
from tests.datasets import write_lasot


@pytest.mark.parametrize("offset", [2, 3])
def test_every_part_belongs_to_its_frame(root, build, offset):
    index = build(write_cityscapes(root, [0, 50, 100]))
    (batch,) = loader.Loader(index, cityscapes_motion(offset=offset), batch_size=3)
    numbers = [int(name[-6:]) for name in batch["sequence"]]
    assert sorted(numbers) == [0, 50, 100]
    for row, number in enumerate(numbers):
        own = {key: np.asarray(values[row]) for key, values in batch.items()}
        assert np.array_equal(own["reference_images"][0].transpose(1, 2, 0), image(number))
        assert np.array_equal(own["target_images"][0].transpose(1, 2, 0), image(number + offset))
        ids = np.array([24000, 26000, 26001]) * bool(number)
        assert np.array_equal(own["instance_ids"], ids)
        assert np.array_equal(own["masks"], labels(number) == ids[:, None, None])
        assert own["classes"].tolist() == ([1, 3, 3] if number else [0, 0, 0])
        assert own["boxes"][0].tolist() == ([35, 15, 40, 24] if number else [0] * 4)
        np.testing.assert_allclose(own["depth"], depth(number), rtol=1e-6)
        assert own["intrinsics"].tolist() == [110 + number, 21, 11.5]
        interval = seconds(number + offset) - seconds(number)
        np.testing.assert_allclose([own["yaw"], own["translation"]], [interval / 2, interval * number], rtol=1e-6)


def test_absent_parts(root, build):
    index = build(write_cityscapes(root, [19], ["leftImg8bit", "disparity", "vehicle"]))
    with pytest.warns(UserWarning, match=r"instances .* next_frame .* depth \(camera_trainvaltest.zip\)") as warned:
        (batch,) = loader.Loader(index, cityscapes_motion())
    assert warned[0].filename == __file__
    assert not {"masks", "target_images", "depth", "intrinsics"} & set(batch)
    assert batch["translation"].item() == pytest.approx(19 * 2 / 17)
    with pytest.raises(indexer.FramedexError, match="Download leftImg8bit_sequence_trainvaltest"):
        loader.Loader(index, cityscapes_motion(parts=["motion", "next_frame"]))
    with pytest.raises(ValueError, match="parts must name"):
        cityscapes_motion(parts="flow")


def test_a_frame_without_a_part_is_left_out(root, build):
    min(write_cityscapes(root, [19, 50]).glob("disparity/*/*/*")).unlink()
    with pytest.warns(UserWarning, match="1 of 2 frames, such as ulm_000000_000019, have no depth"):
        assert loader.Loader(build(root), cityscapes_motion()).plan()["number"].to_list() == [50, 52]


def test_choosing_data(tmp_path):
    write_cityscapes(tmp_path / "a", [19, 50, 70], STILLS)
    write_cityscapes(tmp_path / "a", [1], STILLS, split="val", city="bonn")
    write_cityscapes(tmp_path / "b", [2], STILLS)
    sources = [f"{name}={tmp_path / name}" for name in "ab"] + [write_lasot(tmp_path / "lasot", {"cat-1": 2})]
    index, recipe = indexer.build(tmp_path / "index", sources, workers=1), cityscapes_motion(parts="instances")

    def numbers(**choice):
        return sorted(loader.Loader(index, recipe, **choice).plan()["number"])

    assert numbers() == [2, 19, 50, 70]
    assert numbers(datasets="a", split="val") == [1]
    assert numbers(datasets="a", exclude=["ulm_000000_000050"]) == [19, 70]
    assert numbers(datasets={"a": 1, "b": 3}, samples=64).count(2) == 48
    people = loader.Loader(index, recipe, where=pl.col("category") == "person")
    assert [batch["instance_ids"].tolist() for batch in people] == [[[24000]]] * 3
    with pytest.raises(indexer.FramedexError, match="passes `where`"):
        numbers(where=pl.col("category") == "bus")
    for datasets in ("lasot", ["a", "lasot"], {"a": 1, "lasot": 1}):
        with pytest.raises(indexer.FramedexError, match="needs datasets of the format cityscapes, unlike lasot"):
            numbers(datasets=datasets)
    (tmp_path / "lasot").rename(tmp_path / "moved")  # A dataset that the recipe cannot use is not looked at.
    assert numbers() == [2, 19, 50, 70]


def test_spawned_workers_give_the_same_batch(root, build):
    index, recipe = build(write_cityscapes(root, [0, 50])), cityscapes_motion(training=False)
    samples = loader.Samples(index, recipe)
    (batch,) = DataLoader(samples, 2, num_workers=1, collate_fn=samples.collate, multiprocessing_context="spawn")
    (expected,) = loader.Loader(index, recipe, batch_size=2)
    batch = samples.to_device(batch)
    assert batch.pop("sequence") == expected.pop("sequence") == ["ulm_000000_000000", "ulm_000000_000050"]
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)


def test_lwl_gets_the_instance_masks(root, build):
    index = build(write_cityscapes(root, [19]), snippets=False)
    (batch,) = loader.Loader(index, loader.recipes.lwl(), samples=4, batch_size=4, where=pl.col("track") == 26000)
    for mask, box in zip(batch["target_masks"].flatten(0, 1), batch["target_boxes"].flatten(0, 1), strict=True):
        rows, columns = np.nonzero(mask.squeeze().numpy())
        extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(extent, box.clamp(min=0), atol=1.5)
