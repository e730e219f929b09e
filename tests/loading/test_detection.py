"""Single images with all their objects: `recipes.detection`, its evaluation, and its `compat` forms."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import indexer
import loader
from framedex.recipes import choose_recipe
from indexer.exports.coco import export_coco
from loader import compat
from loader.recipes import detection, detection_eval
from tests.batches import assert_same, by_sample
from tests.datasets import write_image, write_lasot, write_text
from tests.loading.test_clips import write_videos

COLOURS = {1: (250, 10, 10), 18: (10, 250, 10), 90: (10, 10, 250)}
NAMES = {1: "person", 18: "dog", 90: "toothbrush"}
SIZES = [(96, 64), (64, 96), (72, 72)]  # Widths and heights, in three aspect groups.
SMALL = {"short_edge": 80, "max_size": 128}
EMPTY, ONLY_CROWD, COUNT = 1, 2, 45


def objects_of(number):
    """(category, x1, y1, x2, y2, is a crowd), each in its own third of the image's height."""
    random, (width, height) = np.random.default_rng(number), SIZES[number % 3]
    found = []
    for third, category in enumerate(COLOURS):
        x, y = random.integers(0, width - 30), third * (height // 3) + random.integers(0, 4)
        box = x, y, x + random.integers(12, 31), y + random.integers(12, 18)
        found.append((category, *map(int, box), category == 1 and number % 2 == 0))
    return [] if number == EMPTY else found[: 1 if number == ONLY_CROWD else 2 + number % 5 // 3]


def write_stills(root, count=COUNT, unmasked=None):
    images, annotations = [], []
    for number in range(count):
        width, height = SIZES[number % 3]
        pixels = np.full((height, width, 3), 90, np.uint8)
        for category, x1, y1, x2, y2, is_crowd in objects_of(number):
            pixels[y1:y2, x1:x2] = COLOURS[category]
            record = {"id": len(annotations), "image_id": number, "category_id": category, "iscrowd": int(is_crowd)}
            is_plain = (is_crowd and number % 4) or (number, category) == unmasked
            outline = [] if is_plain else [[x1, y1, x2, y1, x2, y2, x1, y2]]
            annotations.append(record | {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": outline})
        (root / "train2017").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / f"train2017/{number}.jpg", quality=98, subsampling=0)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
    categories = [{"id": id, "name": name} for id, name in NAMES.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    write_text(root / "annotations/instances_train2017.json", json.dumps(document))
    return root


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    write_image(folder / "blank/images/train/sky.jpg")
    write_text(folder / "blank/labels/train/sky.txt", "")
    sources = [
        f"stills=coco:{write_stills(folder / 'stills')}",
        f"sparse=davis:{write_videos(folder / 'sparse', {'every_third': 10}, lambda frame: frame % 3 == 0)}",
        f"blank=yolo:{folder / 'blank'}",
        write_lasot(folder / "lasot", {"cat-1": 3}),
    ]
    return indexer.build(folder / "index", sources, workers=1)


def load(index, recipe, **options):
    return loader.Loader(index, recipe, **{"datasets": "stills", "columns": ["sequence"], "workers": 0} | options)


def drawn(index, recipe, **options):
    return list(map(int, load(index, recipe, **options).plan()["sequence"]))


def test_boxes_classes_and_masks_lie_on_their_objects(scenes):
    recipe = detection(short_edge=(50, 120), max_size=150, masks=True, anchors=None, classes=list(NAMES.values()))
    is_flipped = []
    for sample in by_sample(load(scenes, recipe, batch_size=4)).values():
        number, image = int(sample["target_sequence"][0]), sample["target_images"][0].int()
        (height, width), expected = sample["target_sizes"][0].tolist(), objects_of(number)
        assert 50 <= min(height, width) <= 120
        assert max(height, width) <= 150
        assert sample["object_classes"].tolist()[: len(expected) + 1] in ([0, 1], [0, 1, 2], [0, 1, -1])
        assert not sample["target_valid"][0, len(expected) :].any()
        assert not image[:, height:].any()
        for slot, (category, *_, is_crowd) in enumerate(expected):
            assert (sample["target_is_crowd"][0, slot], sample["target_valid"][0, slot]) == (is_crowd, not is_crowd)
            coloured = (image - torch.tensor(COLOURS[category])[:, None, None]).abs().amax(0) < 80
            (y, x), box = coloured.nonzero().T, sample["target_boxes"][0, slot]
            assert (box - torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])).abs().max() < 1
            mask = sample["target_masks"][0, slot].bool()
            assert not mask.any() if is_crowd and number % 4 else (mask ^ coloured).sum() < 0.15 * coloured.sum()
        is_flipped.append(abs(float(box[0]) - expected[-1][1] * width / SIZES[number % 3][0]) > 0.01)
    assert 0.25 < np.mean(is_flipped) < 0.75


def test_each_pass_has_every_usable_image_once_and_its_blocks_are_of_one_shape(scenes):
    usable = sorted({*range(COUNT)} - {EMPTY, ONLY_CROWD})
    order = drawn(scenes, detection(aspect_block=4), samples=4 * len(usable))
    passes = np.reshape(order, (4, -1))
    assert all(sorted(each) == usable for each in passes)
    assert len({tuple(each) for each in passes}) == 4
    shapes = [{number % 3 for number in block} for block in np.reshape(order, (-1, 4))]
    assert sum(len(each) > 1 for each in shapes) <= 4 * 2 + 3  # Where groups meet, and where passes do.
    assert len({min(each) for each in shapes[:7]}) == 3
    batches = load(scenes, detection(aspect_block=4))
    assert {int(batches.plan(epoch=epoch)["sequence"][-1]) % 3 for epoch in range(12)} == {0, 1, 2}
    ungrouped = np.reshape(drawn(scenes, detection(aspect_block=1), samples=40), (-1, 4)) % 3
    assert np.ptp(ungrouped, axis=1).astype(bool).sum() > 6


def test_weights_hold_with_groups(scenes):
    plan = load(scenes, detection(aspect_block=4), datasets={"stills": 1, "sparse": 3}, samples=940).plan()
    assert abs(Counter(plan["dataset"])["sparse"] - 705) < 20


def test_a_sample_is_the_same_in_any_batch_on_any_rank_and_after_resuming(scenes):
    def samples(*loaders):
        found = by_sample(batch for each in loaders for batch in each)
        return {n: own | {key: own[key] + 1 for key in ("object_ids", "object_classes")} for n, own in found.items()}

    recipe, options = detection(aspect_block=4, crowd_overlap=0.5, **SMALL), {"samples": 12}
    whole = samples(load(scenes, recipe, batch_size=12, **options))
    ranks = (load(scenes, recipe, batch_size=3, rank=rank, world_size=2, **options) for rank in range(2))
    assert_same(whole, samples(*ranks))
    first, resumed = load(scenes, recipe, batch_size=5, **options), load(scenes, recipe, **options)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert_same({n: whole[n] for n in range(5, 12)}, samples(resumed))


def test_only_annotated_frames_are_drawn_and_empty_ones_on_request(scenes):
    assert sorted(drawn(scenes, detection(keep_empty=True))) == list(range(COUNT))
    for recipe in (detection(keep_empty=True), detection_eval()):
        assert sorted(load(scenes, recipe, datasets="sparse", split="all").plan()["frame"]) == [0, 3, 6, 9]
    batch = load(scenes, detection(keep_empty=True, **SMALL), datasets="blank").sample(0)
    assert batch["object_classes"].tolist() == [[-1]]
    assert batch["anchor_labels"][0].max() == 0
    assert compat.torchvision(batch)[1][0]["boxes"].shape == (0, 4)


def test_where_empties_an_image_by_its_boxes_and_leaves_it_out_by_its_own_columns(scenes):
    brushes, wide = pl.col("category") == "toothbrush", pl.col("width") == 96
    with_brush = [number for number in range(COUNT) if len(objects_of(number)) == 3]
    assert sorted(drawn(scenes, detection(), where=brushes)) == with_brush
    assert drawn(scenes, detection_eval(), where=brushes, split="all") == list(range(COUNT))
    assert drawn(scenes, detection_eval(), where=brushes & wide, split="all") == list(range(0, COUNT, 3))


def test_an_ignored_object_is_a_crowd_and_needs_no_class(tmp_path):
    path = write_stills(tmp_path / "stills", count=4) / "annotations/instances_train2017.json"
    document = json.loads(path.read_text())
    document["annotations"] = [each | {"ignore": int(each["category_id"] == 18)} for each in document["annotations"]]
    path.write_text(json.dumps(document))
    index = indexer.build(tmp_path / "index", f"coco:{tmp_path / 'stills'}", workers=1)
    batch = loader.Loader(index, detection(classes=["person", "toothbrush"], masks=True, **SMALL)).sample(0)
    assert batch["target_valid"].tolist() == [[[True, False, True]]]
    assert batch["target_is_crowd"].tolist() == [[[False, True, False]]]
    assert batch["object_classes"].tolist() == [[0, -1, 1]]


def test_videos_of_one_labelled_object_are_not_mixed_in_silently(scenes, recwarn):
    with pytest.warns(UserWarning, match="Each video of lasot has one labelled object"):
        loader.Loader(scenes, detection(keep_empty=True))
    loader.Loader(scenes, detection(), datasets=["stills", "lasot"])
    assert not recwarn


def test_data_that_cannot_serve_is_refused_with_counts(scenes):
    with pytest.raises(indexer.FramedexError, match=r"(?s)blank has no frame.*1 removed: it has no object"):
        load(scenes, detection(), datasets="blank")
    with pytest.raises(indexer.FramedexError, match=r"none in lasot \(1 objects, 0 masks\)"):
        load(scenes, detection(masks=True), datasets="lasot")


def test_an_image_with_an_object_that_has_no_mask_is_left_out_and_counted(tmp_path):
    sources = [f"{name}=coco:{write_stills(tmp_path / name, 5, (number, 18))}" for name, number in (("a", 3), ("b", 4))]
    index = indexer.build(tmp_path / "index", sources, workers=1)
    with pytest.warns(UserWarning, match=r"has no mask: 2, such as .*3\.jpg"):
        plan = loader.Loader(index, detection(masks=True)).plan()
    assert sorted(plan["dataset"] + plan["sequence"]) == ["a0", "a4", "b0", "b3"]


@pytest.mark.parametrize(
    "options",
    [
        {"crowd_overlap": 0.5, "anchors": None},
        {"crowd_overlap": 2},
        {"max_size": 0},
        {"aspect_block": 0},
        {"classes": {"dog": 18}},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        detection(**options)


@pytest.mark.parametrize("crowd_overlap", [None, 0.1])
def test_anchors_are_those_of_all_boxes_and_crowds(scenes, crowd_overlap):
    recipe = detection(per_image=None, crowd_overlap=crowd_overlap, p_flip=0, short_edge=128, max_size=192)
    batch = next(iter(load(scenes, recipe, batch_size=6)))
    boxes, is_crowd = torch.zeros(6, 3, 4), torch.zeros(6, 3, dtype=torch.bool)
    for row, (name,) in enumerate(batch["target_sequence"]):
        for slot, (_, *box, flag) in enumerate(objects_of(int(name))):
            boxes[row, slot], is_crowd[row, slot] = torch.tensor(box).double() * 128 / min(SIZES[int(name) % 3]), flag
    grid = replace(loader.AnchorGrid.named("fpn"), max_size=192)
    options = {"is_crowd": is_crowd, "crowd_overlap": crowd_overlap, "per_image": None, "anchors": grid}
    expected = loader.anchor_targets(boxes, batch["target_sizes"][:, 0], **options)
    assert is_crowd.any()
    assert len(expected.boxes[0].unique(dim=0)) > 2
    found = batch["anchor_labels"], batch["anchor_boxes"]
    torch.testing.assert_close(found, expected.dense(batch["target_images"].shape[-2:]))


def test_evaluation_maps_back_to_the_images_of_a_coco_export(scenes, tmp_path):
    export_coco(scenes, tmp_path / "truth.json", datasets=["stills"])
    truth = json.loads((tmp_path / "truth.json").read_text())
    classes = [each["name"] for each in truth["categories"]]
    sizes, found = {}, []
    for batch in load(scenes, detection_eval(classes=classes, short_edge=77), batch_size=8, split="all"):
        for target in compat.torchvision(batch, crowds=True)[1]:
            sizes[int(target["image_id"])] = target["frame_sizes"].tolist()
            corners = (target["boxes"] * target["box_scale"]).double().round(decimals=3)
            boxes = torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).tolist()
            each = zip(target["labels"].tolist(), target["iscrowd"].tolist(), boxes, strict=True)
            found += [(int(target["image_id"]), *own) for own in each]
    assert list(sizes.items()) == [(each["id"], [each["height"], each["width"]]) for each in truth["images"]]
    assert found == [(a["image_id"], a["category_id"], a["iscrowd"], a["bbox"]) for a in truth["annotations"]]


def test_the_originals_get_their_keys_and_labels_without_crowds(scenes):
    def first_batch(classes):
        return next(iter(load(scenes, detection(classes=classes, masks=True, **SMALL), batch_size=6)))

    batch = first_batch(compat.coco_classes(gaps=True))
    images, targets = compat.torchvision(batch)
    for row, sample in enumerate(compat.siam_rcnn(first_batch(compat.coco_classes()))):
        ids = [each[0] for each in objects_of(int(sample["target_sequence"][0])) if not each[-1]]
        image, target, size = images[row], targets[row], batch["target_sizes"][row, 0].tolist()
        assert target["labels"].tolist() == ids
        assert sample["gt_labels"].tolist() == [{1: 1, 18: 17, 90: 80}[id] for id in ids]
        assert list(target["masks"].shape) == [len(ids), *size]
        assert list(image.shape) == [3, *size]
        for id, mask, area in zip(ids, target["masks"], target["area"], strict=True):
            assert (image[:, mask.bool()].median(dim=1).values * 255 - torch.tensor(COLOURS[id])).abs().max() < 10
            assert abs(mask.sum() - area) < 0.15 * area
        assert torch.equal(sample["image"], (image * 255).round().byte().permute(1, 2, 0).flip(2))
        assert torch.equal(sample["gt_boxes"], target["boxes"])
        assert torch.equal(sample["gt_masks"], target["masks"])
        assert sample["anchor_labels_lvl2"].shape == (32, 32, 3)
        assert sample["anchor_boxes_lvl6"].shape == (2, 2, 3, 4)
    with pytest.raises(ValueError, match="normalize=False"):
        compat.torchvision(load(scenes, detection(normalize=True, **SMALL)).sample(0))


def test_one_loaders_classes_serve_another_and_only_unused_names_may_repeat(scenes):
    classes = load(scenes, detection()).classes
    assert None in classes
    assert load(scenes, detection(classes=classes), datasets="sparse").classes == classes
    with pytest.raises(ValueError, match="repeats 'dog'"):
        load(scenes, detection(classes=[*classes, "dog"]))


@pytest.mark.parametrize(("in_track", "expected"), [(True, "siam_rcnn"), (False, "detection")])
def test_the_command_picks_it_for_boxes_that_make_no_pairs(scenes, tmp_path, in_track, expected):
    assert choose_recipe(scenes, None, [], ["stills"], None)[0].name == "detection"
    boxes = [f'<box frame="{frame}" outside="{frame // 3}" xtl="1" ytl="2" xbr="30" ybr="40"/>' for frame in range(4)]
    tracks = [boxes] if in_track else [[boxes[0], boxes[1].replace('outside="0"', 'outside="1"')], boxes[2:]]
    body = "".join(f'<track id="{id}" label="car">{"".join(own)}</track>' for id, own in enumerate(tracks))
    meta = "<meta><task><name>clip</name><size>4</size><mode>interpolation</mode></task></meta>"
    write_text(tmp_path / "clip/annotations.xml", f"<annotations><version>1.1</version>{meta}{body}</annotations>")
    for frame in range(4):
        write_image(tmp_path / f"clip/images/frame_{frame:06d}.jpg")
    index = indexer.build(tmp_path / "index", [tmp_path / "clip"], workers=1)
    assert choose_recipe(index, None, [], None, None)[0].name == expected


@pytest.mark.parametrize("masks", [False, True])
def test_torchvisions_detectors_learn_from_it(scenes, masks):
    models = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    batches = load(scenes, detection(anchors=None, masks=masks, **SMALL), batch_size=2, samples=24)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 8
    small = {"min_size": 80, "max_size": 128, "box_batch_size_per_image": 8, "rpn_post_nms_top_n_train": 50}
    small["rpn_anchor_generator"] = models.rpn.AnchorGenerator(((16, 32),), ((0.5, 1),))
    model = (models.MaskRCNN if masks else models.FasterRCNN)(backbone, len(batches.classes) + 1, **small)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-4), []
    for batch in batches:
        loss = sum(model(*compat.torchvision(batch)).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert np.isfinite(losses).all()
    assert np.mean(losses[-3:]) < np.mean(losses[:3])
