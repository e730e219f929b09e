"""`recipes.clips`: frames in order, with every object in a slot of its own."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import indexer
import loader
from loader.recipes import clips, sam2
from tests.batches import assert_same, by_sample
from tests.datasets import write_lasot, write_mask, write_text

COLOURS = {1: (230, 20, 20), 2: (20, 230, 20), 5: (20, 20, 230)}
WIDTH, HEIGHT = 96, 64


def boxes_at(frame):
    """x1, y1, x2, y2 by object. Object 2 leaves for frames 4 to 7, and object 5 comes at frame 6."""
    boxes = {1: (4 + frame, 4, 24 + frame, 20), 2: (60 - frame, 26, 84 - frame, 40), 5: (30, 44, 50 + frame, 60)}
    return {
        key: box for key, box in boxes.items() if not (key == 2 and 4 <= frame < 8) and not (key == 5 and frame < 6)
    }


def write_frame(path, boxes):
    pixels, ids = np.full((HEIGHT, WIDTH, 3), 90, np.uint8), np.zeros((HEIGHT, WIDTH), np.uint8)
    for key, (x1, y1, x2, y2) in boxes.items():
        pixels[y1:y2, x1:x2], ids[y1:y2, x1:x2] = COLOURS[key], key
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=98, subsampling=0)
    return ids


def write_videos(root, lengths, masked=lambda frame: True):
    for name, length in lengths.items():
        for frame in range(length):
            ids = write_frame(root / f"JPEGImages/480p/{name}/{frame:05d}.jpg", boxes_at(frame))
            if masked(frame):
                write_mask(root / f"Annotations/480p/{name}/{frame:05d}.png", ids)
    write_text(root / "ImageSets/2017/train.txt", "\n".join(lengths))
    return root


def write_stills(root):
    boxes = boxes_at(9)
    write_frame(root / "train2017/1.jpg", boxes)
    annotations = [
        {
            "id": key,
            "image_id": 1,
            "category_id": key,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]],
        }
        for key, (x1, y1, x2, y2) in boxes.items()
    ]
    document = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": WIDTH, "height": HEIGHT}],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}, {"id": 5, "name": "blue"}],
    }
    write_text(root / "annotations/instances_train2017.json", json.dumps(document))
    return root


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    sources = [
        f"videos=davis:{write_videos(folder / 'videos', {'long': 20, 'short': 5})}",
        f"sparse=davis:{write_videos(folder / 'sparse', {'every_third': 20}, lambda frame: frame % 3 == 0)}",
        f"stills=coco:{write_stills(folder / 'stills')}",
        write_lasot(folder / "lasot", {"cat-1": 6}),
    ]
    return indexer.build(folder / "index", sources, workers=1)


def planned(index, recipe, datasets="videos", samples=400, **options):
    """Each sample's sequence and frames."""
    plan = loader.Loader(index, recipe, samples=samples, datasets=datasets, **options).plan()
    return plan.group_by("sample", maintain_order=True).agg(pl.col("sequence").first(), "frame").drop("sample").rows()


def test_a_slot_is_one_object_with_its_annotated_box_in_every_frame(scenes):
    recipe = clips(frames=4, stride=(1, 3), size=None, p_flip=0, normalize=False)
    for batch in loader.Loader(scenes, recipe, batch_size=4, samples=32, datasets="videos", columns=["frame"]):
        assert not batch["objects_left_out"].any()
        for sample, frames in enumerate(batch["target_frame"].tolist()):
            ids = batch["object_ids"][sample].tolist()
            assert {key for frame in frames for key in boxes_at(frame)} == set(ids) - {-1}
            for place, frame in enumerate(frames):
                expected = [list(boxes_at(frame).get(key, (0, 0, 0, 0))) for key in ids]
                assert batch["target_boxes"][sample, place].tolist() == expected
                assert batch["target_valid"][sample, place].tolist() == [key in boxes_at(frame) for key in ids]


@pytest.mark.parametrize("dataset", ["videos", "stills"])
@pytest.mark.parametrize(
    "options", [{}, {"zoom": 0.5, "shift": 0.3}, {"rotation": 30, "shear": 15, "shift": 0.1, "per_frame": True}]
)
def test_boxes_and_masks_lie_on_their_objects(scenes, dataset, options):
    recipe = clips(frames=3, stride=(1, 4), size=(120, 150), masks=True, still_motion=0.4, normalize=False, **options)
    for sample in by_sample(loader.Loader(scenes, recipe, batch_size=4, samples=12, datasets=dataset)).values():
        for image, boxes, masks in zip(*(sample[f"target_{key}"] for key in ("images", "boxes", "masks")), strict=True):
            for key, colour in COLOURS.items():
                coloured = (image.int() - torch.tensor(colour)[:, None, None]).abs().amax(0) < 60
                if not (slot := (sample["object_ids"] == key).nonzero()).numel():
                    assert coloured.sum() < 30
                    continue
                mask, (x1, y1, x2, y2) = masks[slot.item()].bool(), boxes[slot.item()].tolist()
                assert (mask ^ coloured).sum() <= 0.15 * coloured.sum() + 30
                if mask.any():
                    y, x = mask.nonzero().T
                    margins = [x.min() - x1, y.min() - y1, x2 - x.max() - 1, y2 - y.max() - 1]
                    assert min(margins) > -1
                    assert "rotation" in options or max(margins) < 1


def test_strides_are_drawn_and_lowered_to_fit_and_clips_can_run_backwards(scenes):
    steps = {"long": set(), "short": set()}
    for name, frames in planned(scenes, clips(frames=3, stride=(2, 4), p_reverse=0.5)):
        (step,) = set(np.diff(frames).tolist())
        steps[name].add(step)
    assert steps == {"long": {-4, -3, -2, 2, 3, 4}, "short": {-2, 2}}


def test_passes_over_starts_give_each_once(scenes):
    found = sorted(
        (name, frames[0]) for name, frames in planned(scenes, clips(frames=5, passes="starts"), samples=None)
    )
    assert found == [*(("long", start) for start in range(16)), ("short", 0)]


def test_frames_that_nobody_annotated_are_stepped_over(scenes):
    found = {tuple(frames) for _, frames in planned(scenes, clips(frames=3), "sparse")}
    assert found == {(start, start + 3, start + 6) for start in range(0, 13, 3)}


def test_no_clip_has_a_missing_frame(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 12})
    (root / "cat/cat-1/img/00000005.jpg").unlink()
    found = planned(indexer.build(tmp_path / "index", [root], workers=1), clips(frames=3, stride=(1, 2)), "lasot")
    assert {frame for _, frames in found for frame in frames} == set(range(12)) - {4}


@pytest.mark.parametrize(("objects_in", "starts"), [("any", range(3, 13)), ("first", range(6, 13))])
def test_where_picks_the_objects_and_with_them_the_clips(scenes, objects_in, starts):
    """No clip reaches frame 16, where the object would show without its box."""
    options = {"datasets": "videos", "where": (pl.col("track") == 5) & (pl.col("frame") < 16)}
    recipe = clips(frames=4, objects_in=objects_in)
    assert {frames[0] for _, frames in planned(scenes, recipe, **options)} == set(starts)
    assert loader.Loader(scenes, recipe, **options).sample(0)["object_ids"].tolist() == [[5]]


def test_no_mask_is_emptied_by_where_while_its_object_shows(scenes):
    where = (pl.col("track") == 1) & (pl.col("x1") != 14)  # That is its box in frame 10.
    for masks, left_out in ((True, {10}), (False, set())):
        found = planned(scenes, clips(frames=2, masks=masks), where=where)
        assert {frame for _, frames in found for frame in frames} == set(range(20)) - left_out


@pytest.mark.parametrize("recipe", [clips(frames=3, size=32), sam2(frames=3, size=32)])
def test_a_column_of_boxes_or_tracks_has_a_value_for_each_slot(scenes, recipe):
    options = {"samples": 12, "datasets": ["videos", "stills"], "columns": ["x1", "track", "category", "frame"]}
    found = by_sample(loader.Loader(scenes, recipe, batch_size=6, **options))
    for number, alone in by_sample(loader.Loader(scenes, recipe, **options)).items():
        assert_same(*({name: each[f"target_{name}"] for name in options["columns"]} for each in (alone, found[number])))
        is_still = alone["target_category"][0][0] is not None
        for place, frame in enumerate(alone["target_frame"].tolist()):
            ids, boxes = (
                [key for key in alone["target_track"][place].tolist() if key],
                boxes_at(9 if is_still else frame),
            )
            names = [{1: "red", 2: "green", 5: "blue"}[key] if is_still else None for key in ids]
            assert ids == [key for key in alone["object_ids"].tolist() if key > 0]
            assert alone["target_category"][place] == names
            expected = [boxes.get(key, [np.nan])[0] for key in ids]
            np.testing.assert_array_equal(alone["target_x1"][place, : len(ids)], expected)
    with pytest.raises(indexer.FramedexError, match="already uses the key target_valid"):
        loader.Loader(scenes, recipe, datasets="videos", columns=["valid"])


@pytest.mark.parametrize("options", [{"stride": 2, "frames": 1}, {"still_motion": 0.1, "frames": 1}, {"p_flip": 2}])
def test_a_wrong_or_idle_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        clips(**options)


def test_objects_past_the_limit_are_counted_and_each_gets_its_turn(scenes):
    recipe = clips(frames=2, max_objects=2, size=32, still_motion=0)
    (batch,) = loader.Loader(scenes, recipe, batch_size=40, samples=40, datasets="stills")
    assert batch["objects_left_out"].tolist() == [1] * 40
    assert set(map(tuple, batch["object_ids"].tolist())) == {(1, 2), (1, 5), (2, 5)}


def test_a_still_moves_and_its_classes_have_names(scenes):
    batches = loader.Loader(scenes, clips(frames=4, classes=["green", "red", "blue"]), datasets="stills")
    batch = batches.sample(0)
    assert batch["target_boxes"].diff(dim=1).abs().amax(dim=(0, 2, 3)).min() > 0.5
    assert [batches.classes[number] for number in batch["object_classes"][0]] == ["red", "green", "blue"]
    assert loader.Loader(scenes, clips(), datasets="stills").classes == ["blue", "cat", "green", "red", None]
    with pytest.raises(indexer.FramedexError, match=r"1 objects have a category .* 'blue'"):
        loader.Loader(scenes, clips(classes=["green", "red"]), datasets="stills")


def test_a_sample_is_the_same_in_any_batch(scenes):
    def plain(sample):
        return sample

    found = []
    for size, transform in ((8, None), (1, None), (8, plain)):
        recipe = clips(frames=2, masks=True, size=48, transform=transform)
        samples = by_sample(loader.Loader(scenes, recipe, batch_size=size, samples=16, datasets="videos"))
        for sample in samples.values():
            sample |= {key: sample[key] + 1 for key in ("object_ids", "object_classes")}  # Their padding is -1.
        found.append(samples)
    assert_same(found[0], found[1])
    assert_same(found[0], found[2])


def test_data_that_cannot_serve_is_refused_with_counts(scenes):
    with pytest.raises(
        indexer.FramedexError, match=r"(?s)Of its 20 frames.*13 removed: nobody.*7 removed: .* run of 8"
    ):
        loader.Loader(scenes, clips(), datasets="sparse")
    with pytest.raises(indexer.FramedexError, match=r"none in lasot \(1 objects, 0 masks\)"):
        loader.Loader(scenes, clips(frames=2, masks=True), datasets="lasot")


def test_help_describes_the_options_and_no_hidden_field():
    assert "objects_in:" in clips.__doc__
    assert "masked:" not in clips.__doc__
