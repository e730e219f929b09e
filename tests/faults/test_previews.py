"""Previews of batches that a transform has reshaped, and of large data."""

import itertools
import re
import tracemalloc

import pytest
import torch

import indexer
import loader
from framedex.cli import main
from loader import recipes
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import write_davis, write_image, write_lasot, write_text

TINY = {"reference_size": 32, "target_size": 32}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("previews")
    davis = write_davis(folder / "davis", {"a": [{1: (2, 2, 12, 12), 2: (30, 20, 16, 12)}] * 22})
    return indexer.build(folder / "index", [davis, write_cityscapes(folder / "city", [19])], workers=1)


def test_a_key_that_a_transform_adds_is_passed_over(index):
    def centred(sample):
        return sample | {"target_centre": torch.zeros(2)}

    plain, extended = (
        loader.Loader(index, recipes.dimp(**TINY, transform=each), samples=1, datasets="davis").sample(0)
        for each in (None, centred)
    )
    assert loader.preview(extended).tobytes() == loader.preview(plain).tobytes()


@pytest.mark.parametrize(
    ("key", "change", "shapes", "frames"),
    [
        ("target_images", lambda images: images[:, :1], "(B, 1, 1, 32, 32), not (B, K, 3, h, w)", 1),
        ("target_images", lambda images: images[0], "(B, 3, 32, 32), not (B, K, 3, h, w)", 1),
        ("target_boxes", lambda boxes: boxes[0], "(B, 4), not (B, 1, 4)", 2),
    ],
)
def test_a_key_of_another_shape_is_named_and_the_rest_is_drawn(index, key, change, shapes, frames):
    recipe = recipes.ostrack(**TINY, normalize=False, transform=lambda own: own | {key: change(own[key])})
    batches = loader.Loader(index, recipe, samples=1, datasets="davis")
    assert f"{key} is not drawn: it is {shapes}" in loader.preview(batches.sample(0)).info["description"]
    assert batches.preview(1).info["description"].count(", frame") == frames


def test_with_nothing_left_to_draw_the_error_names_the_shapes(index):
    batch = loader.Loader(index, recipes.imagenet_eval(size=8), datasets="davis").sample(0)
    with pytest.raises(ValueError, match=re.escape("images is not drawn: it is (B, 1, 8, 8), not (B, ..., 3, h, w)")):
        loader.preview(batch | {"images": batch["images"][:, :1]})


@pytest.mark.parametrize(
    ("recipe", "dataset"),
    [
        (recipes.lwl(**TINY, references=1, targets=1, feature_size=4, normalize=((0.5,) * 3,) * 2), "davis"),
        (recipes.tamos(**TINY, labels=False), "davis"),
        (recipes.siam_rcnn(short_edge=32, max_size=64), "davis"),
        (recipes.cityscapes_motion(), "cityscapes"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_no_reshaped_or_dropped_key_costs_the_sheet(index, monkeypatch, recipe, dataset):
    monkeypatch.setattr("loader.previews.batches.TILE_HEIGHT", 8)  # Drawing is what takes the time.
    batches = loader.Loader(index, recipe, samples=1, datasets=dataset)
    batch = batches.sample(0)
    changes = (lambda value: value[..., None], lambda value: value[:, 0], lambda value: value[..., :0], None)
    keys = [key for key, value in batch.items() if getattr(value, "ndim", 0) > 1]
    for key, change in itertools.product(keys, changes):
        changed = {name: value for name, value in batch.items() if name != key}
        assert (
            "sample 0" in batches.preview(changed | ({key: change(batch[key])} if change else {})).info["description"]
        )


@pytest.mark.parametrize(("objects", "planned"), [(2, "10,000"), (5000, "200")])
def test_the_page_plans_fewer_samples_the_more_objects_each_looks_at(tmp_path, objects, planned):
    folder, frames = tmp_path / "mot/train/a", range(1, 7)
    for frame in frames:
        write_image(folder / f"img1/{frame:06d}.jpg")
    rows = (f"{frame},{track + 1},1,2,10,20,1,1,1\n" for frame in frames for track in range(objects))
    write_text(folder / "gt/gt.txt", "".join(rows))
    index = indexer.build(tmp_path / "index", f"mot:{tmp_path / 'mot'}", workers=1)
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(index.path), "--html", str(tmp_path / "page.html"), "--recipe", "tamos"])
    assert f"The datasets of {planned} planned samples" in (tmp_path / "page.html").read_text("utf-8")


def test_show_holds_the_frames_of_one_sample_at_a_time(tmp_path):
    root, count = write_lasot(tmp_path / "lasot", {"cat-1": 13}, test=["cat-1"], size=(1280, 720)), 12
    index = indexer.build(tmp_path / "index", root, workers=1)
    arguments = ["--recipe", "siam_rcnn_eval", "--count", str(count), "--out", str(tmp_path / "sheet.jpg")]
    tracemalloc.start()
    try:
        with pytest.raises(SystemExit, match="0"):
            main(["show", str(index.path), *arguments])
        assert tracemalloc.get_traced_memory()[1] < count * 2 * 1280 * 720 * 3 / 2
    finally:
        tracemalloc.stop()


def test_a_preview_leaves_out_what_an_evaluation_skips(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 4}, test=["cat-1"])
    index = indexer.build(tmp_path / "index", root, workers=1)
    (root / "cat/cat-1/img/00000002.jpg").unlink()
    skipping = loader.Loader(index, recipes.siam_rcnn_eval(), on_error="skip")
    assert re.findall(r"sample \d", skipping.preview().info["description"]) == ["sample 1"]
    for batches, samples in ((skipping, 1), (loader.Loader(index, recipes.siam_rcnn_eval()), 2)):
        with pytest.raises(indexer.UnreadableFile, match="00000002"):
            batches.preview(samples)
