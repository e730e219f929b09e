"""`recipes.sam2`, and its batch and dataset for SAM 2's trainer."""

import json
from collections import UserList
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
import torch

import indexer
import loader
from loader import compat
from loader.recipes import sam2
from tests.batches import assert_same, by_sample
from tests.datasets import write_davis, write_image, write_lasot, write_mask, write_text
from tests.loading.test_clips import COLOURS, HEIGHT, WIDTH, boxes_at, write_frame, write_stills, write_videos
from tests.readers.test_sa_v import FOLDER, NAME, SIZE, write_masklets
from tests.videos import shown_number, write_video

# Cumulative shares of `measures`, from SAM 2's own data code (2b90b9f) on `write_ellipses` at a size of 64.
ORIGINAL = Path(__file__).parents[1] / "data/sam2.json"
SAME_COLOURS = {"clip_jitter": (0, 0, 0), "frame_jitter": (0, 0, 0), "p_grey": 0, "normalize": False}
UPRIGHT = {"rotation": 0, "shear": 0, "p_flip": 0}


def write_ellipses(root):
    """Twelve videos with one to five objects, which come, go and hide each other. A third keep near a corner."""
    random = np.random.default_rng(0)
    for video in range(12):
        size, length, count = np.array([(96, 56), (48, 72)][video % 2]), 9 + 2 * video, 1 + video % 5
        places = random.uniform(0.1, 0.9, (count, 2, 2))
        places = np.where(random.random((count, 1, 1)) < 1 / 3, 0.04 + 0.92 * (places[:, :1] > 0.5), places) * size
        radii, comes = random.integers(3, 12, (count, 2)).tolist(), random.integers(-8, length - 7, count)
        goes = comes.clip(0) + random.integers(4, 2 * length, count)
        for frame in range(length):
            ids = np.zeros(size[::-1], np.uint8)
            for each in np.flatnonzero((comes <= frame) & (frame < goes)).tolist():
                centre = places[each, 0] + frame / length * (places[each, 1] - places[each, 0])
                cv2.ellipse(ids, centre.astype(int).tolist(), radii[each], 30 * each, 0, 360, each + 1, -1)
            write_image(root / f"JPEGImages/480p/{video:02d}/{frame:05d}.jpg", size, (0, 0, 30, 30))
            write_mask(root / f"Annotations/480p/{video:02d}/{frame:05d}.png", ids)
    write_text(root / "ImageSets/2017/train.txt", "\n".join(f"{video:02d}" for video in range(12)))
    return root


def measures(batches):
    """Values by name, from batches in SAM 2's form whose images are normalised."""
    found = {}
    for batch in batches:
        numbers, clip = batch.metadata.unique_objects_identifier[..., 2], batch.obj_to_frame_idx[0, :, 1]
        firsts = np.unique(clip, return_index=True)[1]
        boxes = np.array([[cv2.boundingRect(mask) for mask in masks] for masks in batch.masks.numpy().view(np.uint8)])
        x, y, width, height = boxes[boxes[..., 2] > 0].T
        colours = batch.img_batch.mean(dim=(3, 4))
        own = {"x": 2 * x + width, "y": 2 * y + height, "width": width, "height": height}
        own |= {"first area": batch.masks[0].sum(dim=(1, 2)), "frames shown": (boxes[..., 2] > 0).sum(axis=0)}
        own |= {"start": numbers[0, firsts], "gap": numbers.diff(dim=0), "objects": clip.bincount()}
        own |= {"red": colours[..., 0], "blue": colours[..., 2], "flicker": colours[..., 2].diff(dim=0)}
        for name, values in own.items():
            found.setdefault(name, []).append(np.asarray(values).ravel())
    found = {name: np.concatenate(values) for name, values in found.items()}
    # PIL rounds down in each of the original's six colour steps, so its images are about three levels darker.
    return found | {name: found[name] - found[name].mean() for name in ("red", "blue")}


def write_mose(root):
    for frame in range(12):
        ids = write_frame(root / f"train/JPEGImages/a1/{5 * frame:05d}.jpg", boxes_at(frame))
        write_mask(root / f"train/Annotations/a1/{5 * frame:05d}.png", ids)
    return root


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_masklets(folder / "sav" / FOLDER, [[(2 + entry, 4, 22, 20), (30, 2, 40, 9 + entry)] for entry in range(10)])
    write_video(folder / "sav" / FOLDER / f"{NAME}.mp4", 38, SIZE)
    sources = [
        f"videos=davis:{write_videos(folder / 'videos', {'long': 20, 'short': 5})}",
        f"corner=davis:{write_davis(folder / 'corner', {'a': [{1: (0, 0, 3, 3), 2: (24, 16, 16, 16)}] * 2})}",
        f"ellipses=davis:{write_ellipses(folder / 'ellipses')}",
        f"stills=coco:{write_stills(folder / 'stills')}",
        f"mose={write_mose(folder / 'MOSE')}",
        f"sav={folder / 'sav'}",
        write_lasot(folder / "lasot", {"cat-1": 9}),
    ]
    return indexer.build(folder / "index", sources, workers=1)


def test_clips_masks_and_colours_are_distributed_as_the_originals(scenes):
    found = measures(compat.Sam2Dataset(scenes, datasets="ellipses", size=64, batch_size=48, samples=1200, workers=0))
    original = json.loads(ORIGINAL.read_text())
    assert found.keys() == original.keys()
    for name, (values, shares) in original.items():
        ours = np.searchsorted(np.sort(found[name]), values, side="right") / len(found[name])
        assert np.abs(ours - shares).max() < 0.05, name


@pytest.mark.parametrize("dataset", ["videos", "mose", "stills"])
def test_masks_and_boxes_lie_on_their_objects_in_every_frame(scenes, dataset):
    recipe = sam2(size=(112, 128), p_reverse=0.3, **SAME_COLOURS)
    for sample in by_sample(loader.Loader(scenes, recipe, batch_size=4, samples=8, datasets=dataset)).values():
        for slot, key in enumerate(sample["object_ids"].tolist()):
            masks, boxes = sample["target_masks"][:, slot], sample["target_boxes"][:, slot]
            if key == -1:
                assert not masks.any()
                continue
            coloured = (sample["target_images"].int() - torch.tensor(COLOURS[key])[:, None, None]).abs().amax(1) < 70
            assert ((masks.bool() ^ coloured).sum((1, 2)) <= 0.06 * coloured.sum((1, 2)) + 8).all()
            assert sample["target_valid"][:, slot].tolist() == masks.flatten(1).any(1).bool().tolist()
            for mask, box in zip(masks.numpy(), boxes.tolist(), strict=True):
                x, y, width, height = cv2.boundingRect(mask)
                assert box == pytest.approx([x, y, x + width, y + height], abs=1)


def test_a_map_that_would_lose_an_object_is_left_out_for_that_sample_alone(scenes):
    recipe = sam2(frames=2, size=(48, 64), fill=(0, 255, 0), **SAME_COLOURS)
    together, alone = (
        by_sample(loader.Loader(scenes, recipe, batch_size=size, samples=32, datasets="corner")) for size in (16, 1)
    )
    assert_same(together, alone)
    is_moved = []
    for sample in together.values():
        assert sample["target_masks"][0, :2].flatten(1).any(1).all()
        is_moved.append(sample["target_boxes"][0, 1].tolist() != [24, 16, 40, 32])
        assert (sample["target_images"][:, 1] == 255).any() or not is_moved[-1]
    assert 4 < sum(is_moved) < 28


def test_only_the_first_frames_objects_are_drawn_and_each_video_comes_twice(scenes):
    batches = loader.Loader(scenes, sam2(frames=4, max_objects=2, size=32), datasets="videos")
    assert sorted(batches.plan().filter(pl.col("slot") == 0)["sequence"]) == ["long", "long", "short", "short"]
    for epoch in range(8):
        batch = batches.sample(0, epoch=epoch)
        there, drawn = boxes_at(int(batch["frame_numbers"][0, 0])).keys(), set(batch["object_ids"][0].tolist()) - {-1}
        assert drawn <= there
        assert len(drawn) == min(len(there), 2)


def test_sa_v_gives_every_fourth_picture_of_its_video_with_its_masks(scenes):
    recipe = sam2(size=SIZE[::-1], **UPRIGHT, **SAME_COLOURS)
    for sample in by_sample(loader.Loader(scenes, recipe, samples=4, datasets="sav")).values():
        numbers = sample["frame_numbers"].tolist()
        assert numbers == [shown_number(image.permute(1, 2, 0)) for image in sample["target_images"]]
        assert numbers == list(range(numbers[0], numbers[0] + 32, 4))
        areas = [[16 * (20 - number // 4), 10 * (7 + number // 4), 0] for number in numbers]
        assert sample["target_masks"].sum((2, 3)).tolist() == areas


def test_the_trainers_batch_lists_the_objects_of_all_clips_without_padding(scenes):
    options = {"batch_size": 6, "samples": 6, "datasets": ["mose", "videos"]}
    (ours,) = loader.Loader(scenes, sam2(frames=3, size=32), **options)
    batch = compat.sam2(ours).to("cpu", non_blocking=True)
    objects = (ours["object_ids"] != -1).nonzero().tolist()
    assert 6 < len(objects) < 18
    assert (batch.num_frames, batch.num_videos, batch.dict_key) == (3, 6, "all")
    assert (batch.masks.shape, batch.masks.dtype) == ((3, len(objects), 32, 32), torch.bool)
    assert batch.obj_to_frame_idx.dtype == torch.int32
    assert batch.metadata.frame_orig_size.tolist() == [[[HEIGHT, WIDTH]] * len(objects)] * 3
    for time in range(3):
        for place, (clip, slot) in enumerate(objects):
            image = batch.flat_img_batch[batch.flat_obj_to_img_idx[time, place]]
            assert torch.equal(image, ours["target_images"][clip, time])
            assert torch.equal(batch.masks[time, place], ours["target_masks"][clip, time, slot].bool())
            names = ours["video_id"][clip], ours["object_ids"][clip, slot], ours["frame_numbers"][clip, time]
            assert batch.metadata.unique_objects_identifier[time, place].tolist() == list(names)
    moved = batch.to("meta")
    assert all(each.is_meta for each in (moved.img_batch, moved.masks, moved.obj_to_frame_idx, *moved.metadata))


def test_the_trainers_dataset_gives_an_epoch_by_its_number(scenes):
    def images(dataset, epoch):
        batches = dataset.get_loader(epoch=epoch)
        assert len(batches) == 2
        return torch.stack([batch.img_batch for batch in batches])

    options = {"datasets": UserList(["videos"]), "frames": 2, "size": UserList([16, 24]), "batch_size": 2}  # as Hydra's
    running, resumed = (compat.Sam2Dataset(scenes.path, **options) for _ in range(2))
    first, second = images(running, 0), images(running, 1)
    assert not torch.equal(first, second)
    assert torch.equal(images(resumed, 1), second)


def test_what_cannot_serve_is_refused(scenes):
    with pytest.raises(indexer.FramedexError, match=r"none in lasot \(1 objects, 0 masks\)"):
        loader.Loader(scenes, sam2(), datasets="lasot")
    with pytest.raises(indexer.FramedexError, match=r"2 removed: it starts no run of 8"):
        loader.Loader(scenes, sam2(), datasets="corner")
    for options in ({"fill": 5}, {"clip_jitter": 0.1}, {"max_objects": None}, {"stride": 2, "frames": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            sam2(**options)
    with pytest.raises(ValueError, match=r"takes a batch of recipes\.sam2"):
        compat.sam2(loader.Loader(scenes, loader.recipes.clips(size=16), datasets="videos").sample(0))


@pytest.mark.parametrize("recipe", [sam2(size=16), loader.recipes.clips(size=16, masks=True)])
def test_a_frame_with_an_object_that_has_no_mask_is_left_out_and_counted(tmp_path, recipe):
    path = write_stills(tmp_path / "coco") / "annotations/instances_train2017.json"
    write_frame(tmp_path / "coco/train2017/2.jpg", {})
    document = json.loads(path.read_text())
    document["images"].append(document["images"][0] | {"id": 2, "file_name": "2.jpg"})
    document["annotations"].append({"id": 9, "image_id": 2, "category_id": 1, "bbox": [1, 1, 9, 9]})
    path.write_text(json.dumps(document))
    index = indexer.build(tmp_path / "index", [f"coco:{tmp_path / 'coco'}"], workers=1)
    with pytest.warns(UserWarning, match=r"has no mask: 1, such as .*2\.jpg"):
        batches = loader.Loader(index, recipe, samples=4)
    assert [sorted(batch["object_ids"][0].tolist()) for batch in batches] == [[1, 2, 5]] * 4


def clips_of(index, recipe, **options):
    plan = loader.Loader(index, recipe, datasets="videos", **options).plan()
    return plan.group_by("sample").agg(pl.col("sequence").first(), "frame").drop("sample").rows()


def test_a_reversed_pass_has_each_run_once_even_in_a_video_of_just_that_length(scenes):
    recipe = sam2(frames=5, p_reverse=1, passes="starts", repeats=1)
    runs = [("long", list(range(last, last - 5, -1))) for last in range(4, 20)]
    assert sorted(clips_of(scenes, recipe)) == [*runs, ("short", [4, 3, 2, 1, 0])]
    assert clips_of(scenes, recipe, exclude=["long"]) == [("short", [4, 3, 2, 1, 0])]


def test_a_direction_is_drawn_again_until_the_first_frame_has_an_object(scenes):
    """The object is in frames 6 to 19, which begin one clip forwards and seven backwards."""
    recipe, where = sam2(frames=14, p_reverse=0.5), pl.col("track") == 5
    found = [frames for _, frames in clips_of(scenes, recipe, where=where, samples=1400)]
    assert {frames[0] for frames in found} == {6, *range(13, 20)}
    assert np.mean([frames[0] < frames[1] for frames in found]) == pytest.approx(1 / 8, abs=0.03)
