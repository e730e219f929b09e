"""LoRAT's pairs, crops, colours and labels. `lorat.json` holds percentiles from its own data code on `scenes`."""

import json
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import indexer
import loader
from loader import compat, parts, recipes
from tests.batches import assert_same, by_sample, red_box
from tests.datasets import BLUE, RED, box_lines, write_image, write_lasot, write_text

ORIGINAL = Path(__file__).parents[1] / "data/lorat.json"
SIZE = 320, 180
MODELS = {"224": {}, "378": {"reference_size": 196, "target_size": 378, "target_factor": 5}}
PLAIN = {"p_jitter": 0, "three_augment": False, "normalize": False}


def scenes():
    """Return videos as their boxes (x, y, w, h) and presence, and stills as their boxes. Some are thin or cut off."""
    random = np.random.default_rng(0)

    def boxes(count):
        sides = np.exp(random.uniform(2, 4.8, (count, 1)) + random.normal(0, 0.8, (count, 2))).clip(3, 170)
        return np.hstack([random.uniform(0, 1, (count, 2)) * SIZE - sides / 2, sides]).round()

    videos = [(boxes(length), random.random(length) < share) for length, share in [(400, 0.9), (500, 0.02), (30, 0.7)]]
    return videos, [boxes(1 + number % 7) for number in range(40)]


def write_scenes(folder):
    (videos, stills), picture = scenes(), write_image(folder / "picture.jpg", SIZE)
    for number, (boxes, present) in enumerate(videos, 1):
        own = write_text(folder / f"lasot/cat/cat-{number}/groundtruth.txt", box_lines(boxes)).parent
        for flag in ("full_occlusion", "out_of_view"):
            write_text(own / f"{flag}.txt", ",".join(map(str, 1 * ~present)))
        (own / "img").mkdir()
        for frame in range(len(boxes)):
            (own / f"img/{frame + 1:08d}.jpg").hardlink_to(picture)
    write_text(folder / "lasot/training_set.txt", "cat-1\ncat-2\ncat-3\n")
    (folder / "coco/train2017").mkdir(parents=True)
    images = [{"id": at, "file_name": f"{at}.jpg", "width": SIZE[0], "height": SIZE[1]} for at in range(len(stills))]
    for image in images:
        (folder / "coco/train2017" / image["file_name"]).hardlink_to(picture)
    objects = [{"image_id": at, "bbox": box, "category_id": 1} for at, own in enumerate(stills) for box in own.tolist()]
    annotations = [each | {"id": at} for at, each in enumerate(objects)]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    write_text(folder / "coco/annotations/instances_train2017.json", json.dumps(document))
    return indexer.build(folder / "index", [folder / "lasot", folder / "coco"], workers=1)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return indexer.build(folder / "index", write_lasot(folder / "lasot", {"cat-1": 30, "cat-2": 5}), workers=1)


def measures(gaps, references, targets):
    found = {"gap": gaps, "gap in videos": gaps[gaps != 0]}
    for role, boxes in (("reference", references), ("target", targets)):
        values = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]).T
        found |= {f"{role} {name}": own for name, own in zip(("x", "y", "width", "height"), values, strict=True)}
    return found


def distances(index, model, samples):
    """Return the greatest difference of the two distribution functions at the original's percentiles."""
    paint = [parts.Boxes(clip=True), lambda record: {"gap": np.diff(record.frame)[:, 0]}]
    recipe = replace(recipes.lorat(**MODELS[model]), paint=paint, device=[])
    (batch,) = loader.Loader(index, recipe, samples=samples, batch_size=samples, workers=0)
    ours = measures(batch["gap"].numpy(), *(batch[f"{role}_boxes"][:, 0].numpy() for role in ("reference", "target")))
    return {
        name: np.abs((ours[name][:, None] <= np.array(theirs["values"])).mean(axis=0) - theirs["shares"]).max()
        for name, theirs in json.loads(ORIGINAL.read_text())[model].items()
    }


@pytest.mark.parametrize("model", MODELS)
def test_gaps_and_boxes_are_distributed_as_in_the_original(mixed, model):
    found = distances(mixed, model, 4000)
    assert len(found) == 10
    assert max(found.values()) < 0.05, found


@pytest.mark.parametrize(("weights", "of_videos"), [(None, 960), ({"lasot": 1, "coco": 3}, 480)])
def test_datasets_fill_exact_shares_with_whole_passes(mixed, weights, of_videos):
    recipe = loader.Recipe("pairs", parts.NearPair())
    plan = loader.Loader(mixed, recipe, samples=1920, datasets=weights).plan().filter(role="target")
    assert Counter(Counter(plan["sequence"]).values()) == {of_videos // 3: 3, (1920 - of_videos) // 40: 40}


def test_the_target_is_another_present_frame_within_the_gap_if_there_is_one(mixed):
    plan = loader.Loader(mixed, recipes.lorat(max_gap=20), samples=900, datasets="lasot").plan()
    alone, (videos, _) = 0, scenes()
    for name, (reference, target) in zip(plan["sequence"][::2], plan["frame"].to_numpy().reshape(-1, 2), strict=True):
        present = set(np.flatnonzero(videos[int(name[-1]) - 1][1]))
        others = {frame for frame in present if 0 < abs(frame - reference) <= 20}
        assert reference in present
        assert target in (others or {reference})
        alone += not others
    assert alone > 10


@pytest.mark.parametrize("model", MODELS)
def test_boxes_lie_on_the_object_and_cells_on_the_box(videos, model):
    recipe = recipes.lorat(**MODELS[model], **PLAIN)
    for sample in by_sample(loader.Loader(videos, recipe, samples=32, batch_size=8, workers=0)).values():
        for role in ("reference", "target"):
            box, cells = sample[f"{role}_boxes"][0].tolist(), sample[f"{role}_cells"][0]
            np.testing.assert_allclose(red_box(sample[f"{role}_images"][0]), box, atol=1.5)
            expected = torch.zeros_like(cells)
            x1, y1, x2, y2 = (
                math.floor(side / 14 + end) for side, end in zip(box, (0, 0, 0.9999, 0.9999), strict=True)
            )
            expected[y1:y2, x1:x2] = True
            assert cells.equal(expected)
        assert min(box[2] - box[0], box[3] - box[1]) > 8


def test_the_outside_is_the_frames_mean_loose_and_packed(tmp_path):
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": 3}, size=(96, 72)), workers=1)
    recipe, options = recipes.lorat(target_factor=20, target_shift=0, target_scale=0, **PLAIN), {"samples": 4}
    loose = by_sample(loader.Loader(index, recipe, **options))
    mean = np.array(BLUE) + (np.array(RED) - BLUE) * 20 * 16 / (96 * 72)
    for sample in loose.values():
        np.testing.assert_allclose(sample["target_images"][0, :, 0, 0], mean, atol=1.5)
    assert_same(loose, by_sample(loader.Loader(indexer.pack(index), recipe, **options)))


def test_both_crops_get_the_same_one_of_three(videos):
    plain, changed = (
        by_sample(loader.Loader(videos, recipes.lorat(**PLAIN | {"three_augment": on}), samples=90, batch_size=30))
        for on in (False, True)
    )

    def kind(before, after):
        if after.equal(torch.where(before < 128, before, 255 - before)):
            return "solarised"
        return "grey" if (after == after[:, :1]).all() else "blurred"

    keys = "reference_images", "target_images"
    kinds = Counter(tuple(kind(plain[at][key], changed[at][key]) for key in keys) for at in plain)
    assert kinds.keys() == {(name, name) for name in ("solarised", "grey", "blurred")}
    assert min(kinds.values()) > 18


def test_an_object_that_never_fits_is_shown_in_the_centre(videos):
    sample = loader.Loader(videos, recipes.lorat(min_side=224), samples=1).sample(0)
    np.testing.assert_allclose(sample["target_boxes"].view(2, 2).mean(0), 112, atol=3)


def test_compat_gives_the_loops_batch(videos):
    options = {"samples": 4, "batch_size": 4}
    (batch,), (data,) = (make(videos, recipes.lorat(), **options) for make in (loader.Loader, compat.LoratLoader))
    assert data.batch_size == 4
    assert data.miscellanies["is_positive"].tolist() == [True] * 4
    assert data.input["z"].equal(batch["reference_images"][:, 0])
    assert data.input["x"].shape == (4, 3, 224, 224)
    assert (data.input["z_feat_mask"].shape, data.input["z_feat_mask"].dtype) == ((4, 8, 8), torch.int64)
    torch.testing.assert_close(data.target["boxes"] * 224, batch["target_boxes"][:, 0])
    cells = torch.zeros(4, 256, dtype=torch.bool)
    cells[data.target["positive_sample_batch_dim_indices"], data.target["positive_sample_map_dim_indices"]] = True
    assert cells.view(4, 1, 16, 16).equal(batch["target_cells"])
    assert data.target["num_positive_samples"].tolist() == [cells.sum()]
    with pytest.raises(ValueError, match="labels and normalize"):
        compat.lorat(next(iter(loader.Loader(videos, recipes.lorat(labels=False), **options))))


@pytest.mark.parametrize(
    "options",
    [{"target_size": 256}, {"target_factor": 0.5}, {"min_side": 300}, {"max_gap": 0}, {"hue": 9, "p_jitter": 0}],
)
def test_wrong_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        recipes.lorat(**options)
