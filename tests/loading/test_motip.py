"""`recipes.motip`, and the batch and loader for MOTIP's loop."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from loader import compat
from loader.recipes import motip
from tests.batches import assert_same, by_sample
from tests.datasets import write_lasot
from tests.loading import mot_scenes
from tests.loading.test_clips import COLOURS, write_stills, write_videos

# For each figure, some values and the share of the original's that are at or below each, from 4,000 clips or more.
ORIGINAL = json.loads((Path(__file__).parents[1] / "data/motip.json").read_text())
SMALL = {"frames": 4, "short_edges": (64, 96), "crop_edges": (48, 64), "crop_sides": (12, 60)}
CONFIG = {
    "SEED": 42,
    "NUM_WORKERS": 0,
    "BATCH_SIZE": 2,
    "DATASETS": ["Videos"],
    "DATASET_SPLITS": ["train"],
    "SAMPLE_LENGTHS": [4],
    "SAMPLE_INTERVALS": [2],
    "LENGTH_PER_ITERATION": None,
    "AUG_RESIZE_SCALES": [32, 48],
    "AUG_MAX_SIZE": 70,
    "AUG_RANDOM_RESIZE": [40, 50],
    "AUG_RANDOM_CROP_MIN": 30,
    "AUG_RANDOM_CROP_MAX": 45,
    "AUG_MAX_SHIFT_RATIO": 0.05,
    "AUG_OVERFLOW_BBOX": False,
    "AUG_BRIGHTNESS": 0.1,
    "AUG_CONTRAST": 0.2,
    "AUG_SATURATION": 0.3,
    "AUG_HUE": 0.25,
    "AUG_NUM_GROUPS": 3,
    "AUG_TRAJECTORY_OCCLUSION_PROB": 0.3,
    "AUG_TRAJECTORY_SWITCH_PROB": 0.7,
    "NUM_CLASSES": 1,
    "NUM_ID_VOCABULARY": 9,
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motip")
    sources = [
        f"videos=davis:{write_videos(folder / 'videos', {'long': 20, 'short': 5})}",
        f"stills=coco:{write_stills(folder / 'stills')}",
        f"compared_videos=mot:{mot_scenes.write_videos(folder / 'dance')}",
        f"compared_stills=coco:{mot_scenes.write_stills(folder / 'people')}",
        write_lasot(folder / "lasot", {"cat-1": 6}),
    ]
    return indexer.build(folder / "index", sources, workers=1)


def no_pixels(record):
    return {"target_images": np.zeros((*record.frame.shape, 3, 1, 1), np.uint8), "target_sizes": record.windows.sizes}


def unpainted(index, dataset, samples, **options):
    """Batches with all their geometry and labels, at a small part of the cost."""
    recipe = motip(**options)
    recipe = replace(recipe, paint=[no_pixels, *recipe.paint[2:]])
    return loader.Loader(index, recipe, batch_size=50, samples=samples, datasets=dataset, columns="frame", workers=0)


def compared_figures(index, kind, samples):
    return mot_scenes.figures(
        clip
        for batch in unpainted(index, f"compared_{kind}", samples)
        for clip in zip(
            batch["target_frame"].tolist(),
            batch["target_sizes"][:, 0].tolist(),
            compat.motip(batch)["annotations"],
            strict=True,
        )
    )


@pytest.mark.parametrize("kind", ["videos", "stills"])
def test_frames_boxes_sizes_and_labels_are_distributed_as_the_originals(index, kind):
    ours = compared_figures(index, kind, 1000)
    assert ours.keys() == ORIGINAL[kind].keys()
    for name, (values, shares) in ORIGINAL[kind].items():
        own = np.searchsorted(np.sort(ours[name]), values, side="right") / len(ours[name])
        assert abs(own - shares).max() < 0.05, name


def test_every_start_comes_once_in_an_epoch_at_a_stride_that_fits(index):
    plan = loader.Loader(index, motip(frames=4), datasets="videos").plan()
    clips = plan.group_by("sample", "sequence").agg("frame").drop("sample").rows()
    starts = [("long", start) for start in range(17)] + [("short", 0), ("short", 1)]
    assert sorted((name, frames[0]) for name, frames in clips) == starts
    assert {tuple(np.diff(frames)) for _, frames in clips} == {(stride,) * 3 for stride in (1, 2, 3, 4)}


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "no run of 30"), ({"frames": 8, "most_objects": 1}, "more than 1")]
)
def test_a_dataset_without_a_legal_clip_is_an_error(index, options, cause):
    with pytest.raises(indexer.FramedexError, match=cause):
        loader.Loader(index, motip(**options), datasets="videos")


@pytest.mark.parametrize("dataset", ["videos", "stills"])
def test_boxes_lie_on_their_objects_and_no_frame_is_empty(index, dataset):
    recipe = motip(**SMALL, still_shift=0.3, p_jitter=0)
    recipe = replace(recipe, paint=[*recipe.paint, lambda record: {"zoom": abs(record.windows.maps[..., :2])}])
    for sample in by_sample(loader.Loader(index, recipe, batch_size=4, samples=40, datasets=dataset)).values():
        height, width = sample["target_sizes"][0].tolist()
        assert (~sample["target_padding"]).sum() == 4 * height * width
        assert not sample["target_padding"][:, :height, :width].any()
        assert sample["target_valid"].any(dim=1).all()
        for image, boxes, zoom in zip(sample["target_images"], sample["target_boxes"], sample["zoom"], strict=True):
            blur = max(zoom.max(), 1) / 2 + 0.1  # An edge is spread over one pixel of the frame or of the output.
            x, y = torch.arange(width) + 0.5, torch.arange(height)[:, None] + 0.5
            for key, colour in COLOURS.items():
                coloured = (image[:, :height, :width].int() - torch.tensor(colour)[:, None, None]).abs().amax(0) < 70
                x1, y1, x2, y2 = boxes[sample["object_ids"] == key].sum(dim=0).tolist()
                depth = torch.minimum(torch.minimum(x - x1, x2 - x), torch.minimum(y - y1, y2 - y))
                assert coloured[depth > blur].all()
                assert not coloured[depth < -blur].any()


def test_one_draw_colours_a_whole_clip(index):
    recipe = motip(frames=3, short_edges=64, p_crop=0, p_flip=0, still_shift=0)
    (batch,) = loader.Loader(index, recipe, batch_size=6, samples=6, datasets="stills")
    assert (batch["target_images"] == batch["target_images"][:, :1]).all()
    assert len(batch["target_images"][:, 0].unique(dim=0)) == 6


def test_only_overflow_leaves_a_cropped_box_whole(index):
    for overflow in (False, True):
        (batch,) = unpainted(index, "videos", 50, **SMALL, overflow=overflow)
        assert bool((batch["target_boxes"] < 0).any()) == overflow


@pytest.mark.parametrize("max_ids", [5, 40])
def test_labels_follow_their_objects(index, max_ids):
    (batch,) = unpainted(index, "compared_videos", 50, frames=6, vocabulary=40, max_ids=max_ids)
    for sample in by_sample([batch]).values():
        valid = sample["target_valid"].numpy()
        used = min(valid.any(axis=0).sum(), max_ids)
        labels, masks, slots, true_labels, true_masks, true_slots = (
            sample[f"{kind}_{name}"].numpy()
            for kind in ("trajectory", "unknown")
            for name in ("id_labels", "id_masks", "slots")
        )
        assert labels.shape == (6, 6, max_ids)
        assert (labels == labels[:, :1]).all()
        assert all(len(set(group[0, :used]) & set(range(40))) == used for group in labels)
        own = true_slots.max(axis=(0, 1))[:used]
        assert len(set(own)) == used
        assert (true_slots[..., :used] == np.where(valid[:, own], own, -1)).all()
        assert true_masks[true_slots < 0].all()
        assert (np.sort(2 * slots + masks) == np.sort(2 * true_slots + true_masks)).all()
        for time in range(6):
            expected = np.where(masks[:, :time].all(axis=1), 40, labels[:, time])
            assert (true_labels[:, time, :used] == expected[:, :used]).all()
        assert all((values[..., used:] == -1).all() for values in (labels, true_labels, slots, true_slots))


def test_without_its_augmentation_a_trajectory_is_its_object(index):
    (batch,) = unpainted(index, "compared_videos", 50, frames=6, p_occlusion=0, p_switch=0)
    assert torch.equal(batch["trajectory_slots"], batch["unknown_slots"])
    assert torch.equal(batch["trajectory_id_masks"], batch["unknown_slots"] < 0)


def test_a_clip_does_not_depend_on_its_batch(index):
    recipe, options = motip(**SMALL, max_ids=2), {"samples": 12, "datasets": ["videos", "stills", "lasot"]}
    together, alone = (list(loader.Loader(index, recipe, batch_size=size, **options)) for size in (12, 1))
    samples = loader.Samples(index, recipe, **options)
    (joined,) = DataLoader(samples, 12, collate_fn=loader.Samples.collate)
    assert_same(by_sample([samples.to_device(joined)]), by_sample(together))
    for batch in (*together, *alone):
        del batch["target_padding"]
        batch["object_ids"], batch["object_classes"] = batch["object_ids"] + 1, batch["object_classes"] + 1
    assert_same(by_sample(together), by_sample(alone))


def test_the_converted_batch_has_each_frames_boxes_and_their_rows(index):
    (batch,) = loader.Loader(index, motip(**SMALL), batch_size=8, samples=8, datasets=["videos", "lasot"])
    converted = compat.motip(batch)
    images, mask = converted["images"].to("cpu").decompose()
    assert (images.dtype, images.shape[:3], mask.shape) == (torch.uint8, (8, 4, 3), images[:, :, 0].shape)
    assert mask.any()
    assert not images.movedim(2, -1)[mask].any()
    columns = int(batch["target_valid"].any(dim=1).sum(dim=1).max())
    for b, t in np.ndindex(8, 4):
        frame, valid = converted["annotations"][b][t], batch["target_valid"][b, t]
        height, width = batch["target_sizes"][b, t].tolist()
        centres, sides = (frame["bbox"] * torch.tensor([width, height] * 2)).chunk(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1)
        torch.testing.assert_close(corners, batch["target_boxes"][b, t, valid], atol=1e-3, rtol=0)
        assert frame["category"].tolist() == batch["object_classes"][b, valid].tolist()
        assert converted["metas"][b][t]["is_begin"] == (t == 0)
        for kind in ("trajectory", "unknown"):
            rows, slots = frame[f"{kind}_ann_idxs"], batch[f"{kind}_slots"][b, :, t : t + 1, :columns]
            assert torch.equal(rows < 0, slots < 0)
            assert frame["id"][rows[rows >= 0]].tolist() == batch["object_ids"][b, slots[slots >= 0]].tolist()
            assert torch.equal(frame[f"{kind}_times"], torch.full((6, 1, columns), t))


def test_the_loader_follows_a_configuration_and_the_loops_epoch(index):
    batches = compat.motip_loader(index, CONFIG)
    assert (len(batches), batches.batch_sampler.batch_size) == (9, 2)
    batches.sampler.prepare_for_epoch(epoch=3)
    first = next(iter(batches))
    views = {"short_edges": (32, 48), "max_size": 70, "crop_edges": (40, 50), "crop_sides": (30, 45)}
    colours = {"brightness": 0.1, "contrast": 0.2, "saturation": 0.3, "hue": 90}
    recipe = motip(frames=4, stride=(1, 2), **views, **colours, groups=3, p_occlusion=0.3, p_switch=0.7, vocabulary=9)
    plain = loader.Loader(index, recipe, batch_size=2, seed=42, datasets="videos")
    plain.set_epoch(3)
    expected = compat.motip(next(iter(plain)))
    assert torch.equal(first["images"].tensors, expected["images"].tensors)
    for frame, other in zip(first["annotations"][1], expected["annotations"][1], strict=True):
        assert_same(frame, other | {"category": torch.zeros_like(other["id"])})


def test_the_loader_serves_the_detectors_pretraining_on_single_frames(index):
    batches = compat.motip_loader(index, CONFIG | {"SAMPLE_LENGTHS": [1], "BATCH_SIZE": 5})
    assert [batch["images"].tensors.shape[:2] for batch in batches] == [(5, 1)] * 5


@pytest.mark.parametrize(
    "changes",
    [{"SAMPLE_LENGTHS": [2, 4]}, {"DATASET_WEIGHTS": [2]}, {"DATASETS": ["DanceTrack"]}, {"NUM_CLASSES": 2}],
)
def test_a_configuration_that_cannot_be_followed_is_an_error(index, changes):
    with pytest.raises((ValueError, indexer.FramedexError), match=next(iter(changes))):
        compat.motip_loader(index, CONFIG | changes)


@pytest.mark.parametrize(
    "options",
    [
        {"short_edges": ()},
        {"short_edges": (480.5,)},
        {"crop_edges": 100},
        {"max_ids": 51},
        {"crop_sides": (10, 20), "p_crop": 0},
        {"stride": 2, "frames": 1},
    ],
)
def test_a_wrong_or_idle_option_is_an_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        motip(**options)
