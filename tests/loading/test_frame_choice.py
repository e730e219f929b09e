import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import indexer
import loader
from loader import recipes
from tests.datasets import box_lines, moving_boxes, write_davis, write_got10k, write_image, write_text
from tests.readers.test_imagenet_vid import SNIPPET, write_snippet
from tests.readers.test_trackingnet import NAME, write_sequence

CASES = json.loads((Path(__file__).parents[1] / "data/samplers.json").read_text())
PATCHY = {"a": "#" + "." * 30 + "#.#" + "." * 50 + "#" + "." * 20 + "#" + "." * 70 + "#..", "b": "###+." * 6}


def build(folder, sequences):
    """A sequence is one track's pattern, or a list of them."""
    if all(isinstance(tracks, str) for tracks in sequences.values()):
        return indexer.build(folder / "index", [write_got10k(folder / "data", sequences)])
    frames = {
        name: [
            {k: (6 * k, 4, 5, 9) for k, mark in enumerate(marks, 1) if mark == "#"}
            for marks in zip(*tracks, strict=True)
        ]
        for name, tracks in sequences.items()
    }
    return indexer.build(folder / "index", [write_davis(folder / "data", frames)])


def write_coco(root, images, boxes, **tables):
    for image in images:
        write_image(root / "train2017" / image["file_name"])
    document = {
        "images": [{"width": 64, "height": 48, **image} for image in images],
        "annotations": [{"id": k, "category_id": 1, "bbox": [8, 8, 20, 16], **box} for k, box in enumerate(boxes, 1)],
        "categories": [{"id": 1, "name": "cat"}],
    }
    write_text(root / "annotations/instances_train2017.json", json.dumps(document | tables))
    return root


def plan(index, recipe, samples=20_000, **options):
    return loader.Loader(index, recipe, samples=samples, **options).plan()


def tally(rows, *columns):
    return {tuple(key): count for *key, count in rows.group_by(*columns).len().rows()}


def distance(ours, theirs):
    """Total variation between two tallies."""
    total, their_total = sum(ours.values()), sum(theirs.values())
    return sum(abs(ours.get(key, 0) / total - theirs.get(key, 0) / their_total) for key in {*ours, *theirs}) / 2


def with_base(rows):
    base = rows.filter(role="reference", slot=0).select("sample", base="frame")
    return rows.filter(role="target").join(base, on="sample").with_columns(gap=pl.col("frame") - pl.col("base"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["recipe"])
def test_frames_are_drawn_as_in_the_original(tmp_path, case):
    options = case["options"] | ({"masks": False} if case["recipe"] == "lwl" else {})
    rows = plan(build(tmp_path, case["sequences"]), getattr(recipes, case["recipe"])(**options), 200_000)
    for role in ("reference", "target"):
        theirs = {(name, k): n for name, counts in case[f"{role}_counts"].items() for k, n in enumerate(counts)}
        assert distance(tally(rows.filter(role=role), "sequence", "frame"), theirs) < 0.03
    assert distance(tally(with_base(rows), "gap"), {(int(gap),): n for gap, n in case["gap_counts"].items()}) < 0.03


@pytest.mark.parametrize("recipe", [recipes.ostrack, recipes.tamos])
def test_long_runs_of_retries_end_as_trying_one_by_one_would(tmp_path, recipe):
    visible, length = [0, 40, 84, 130, 150, 158, 230], 232
    index = build(tmp_path, {"a": "".join("#" if frame in visible else "." for frame in range(length))})
    expected, still_trying = Counter(), 1.0
    for gap in range(2, length, 5):
        options = {base: [frame for frame in visible if base < frame < base + gap] for base in visible}
        for base, targets in options.items():
            expected.update({(base, target): still_trying / len(visible) / len(targets) for target in targets})
        still_trying *= sum(not targets for targets in options.values()) / len(visible)
    rows = with_base(plan(index, recipe(max_gap=2), 100_000))
    assert distance(tally(rows, "base", "frame"), expected) < 0.01


def test_a_gap_of_thousands_of_frames_is_crossed(tmp_path):
    index = build(tmp_path, {"a": ("#" + "." * 1000) * 4 + "#."})
    assert set(with_base(plan(index, recipes.ostrack(max_gap=2)))["gap"]) == {1001}


@pytest.mark.parametrize(
    "recipe",
    [
        recipes.ostrack(max_gap=2),
        recipes.atom(),
        recipes.lwl(targets=1, max_gap=2, p_reverse=0.5, masks=False),
        recipes.kys(max_gap=2, occlusions=False),
        recipes.tamos(max_gap=2),
    ],
    ids=lambda recipe: recipe.name,
)
def test_a_sample_does_not_depend_on_those_planned_with_it(tmp_path, recipe):
    index = build(tmp_path, PATCHY)
    many = plan(index, recipe, 3000)
    for count in (1, 7, 100, 1500):
        assert plan(index, recipe, count).equals(many.filter(pl.col("sample") < count))


def test_the_error_for_a_short_video_gives_the_rule(tmp_path):
    index = build(tmp_path, {"short": 19 * "#", "hidden": "#" * 12 + "." * 12})
    with pytest.raises(indexer.FramedexError, match=r"(?s)1 removed: .*fewer than 20 .*1 removed: not more than 12"):
        plan(index, recipes.dimp())


def test_a_sequence_whose_objects_never_return_is_not_drawn(tmp_path):
    index = build(tmp_path, {"brief": ["######......", "......######"], "long": ["#######....."]})
    assert set(plan(index, recipes.tamos(max_gap=7, use_gap=True))["sequence"]) == {"long"}
    with pytest.raises(indexer.FramedexError, match=r"3 removed: never visible .* 7 or more frames"):
        plan(index, recipes.tamos(max_gap=8, use_gap=True))


def test_a_narrow_numpy_gap_does_not_overflow(tmp_path):
    index = build(tmp_path, {"a": "#" * 90})
    narrow, plain = (plan(index, recipes.tamos(max_gap=gap, use_gap=True), 100) for gap in (np.uint8(100), 100))
    assert narrow.equals(plain)


def test_each_frame_is_about_a_visible_object_and_targets_share_one_with_a_reference(tmp_path):
    tracks = ["#...#.........#.....", ".###................", ".....#..#.#.........", "......#..........###"]
    rows = plan(build(tmp_path, {"a": tracks}), recipes.tamos(references=2, targets=2, max_gap=3), 3000)
    for sample in rows.rows_by_key("sample", named=True).values():
        references = [row["frame"] for row in sample if row["role"] == "reference"]
        for row in sample:
            assert tracks[row["track"] - 1][row["frame"]] == "#"
            assert any(tracks[row["track"] - 1][frame] == "#" for frame in references)


@pytest.mark.parametrize("max_objects", [2, 3, 10])
def test_the_object_axis_holds_the_objects_of_the_references(tmp_path, max_objects):
    tracks = {2: "########", 9: "####....", 17: "#.#.#.#.", 25: "....####", 40: ".#######"}
    frames = [{k: (k, k, 7, 6) for k, marks in tracks.items() if marks[frame] == "#"} for frame in range(8)]
    index = indexer.build(tmp_path / "index", [write_davis(tmp_path / "data", {"a": frames})])
    recipe = recipes.tamos(max_objects=max_objects, crop=None, normalize=False)
    batches = loader.Loader(index, recipe, samples=100, batch_size=100)
    planned, batch = batches.plan().rows_by_key("sample", named=True), next(iter(batches))
    assert batch["object_ids"].shape == (100, max_objects)

    for sample, rows in planned.items():
        ids = batch["object_ids"][sample].tolist()
        in_reference, kept = set(frames[rows[0]["frame"]]), set(ids) - {-1}
        assert len(kept) == max_objects - ids.count(-1) == min(len(in_reference), max_objects)
        assert kept <= in_reference
        for row in rows:
            shown = frames[row["frame"]]
            boxes = [[k, k, k + 7, k + 6] if k in shown else [0, 0, 0, 0] for k in ids]
            assert batch[f"{row['role']}_valid"][sample, 0].tolist() == [k in shown for k in ids]
            assert batch[f"{row['role']}_boxes"][sample, 0].tolist() == boxes


@pytest.mark.parametrize(("objects", "slots"), [(1, 5), (5, 2)])
def test_objects_and_their_slots_are_drawn_uniformly(tmp_path, objects, slots):
    index = build(tmp_path, {"a": ["#" * 8] * objects})
    recipe = loader.Recipe("slots", loader.parts.SeveralObjects(max_objects=slots), paint=[])
    (batch,) = loader.Loader(index, recipe, samples=5000, batch_size=5000)
    for object_id in range(1, objects + 1):
        np.testing.assert_allclose((batch["object_ids"] == object_id).float().mean(dim=0), 0.2, atol=0.02)


def test_a_clip_has_visible_references_when_the_video_starts_hidden(tmp_path):
    rows = plan(build(tmp_path, {"a": "...." + "#" * 26}), recipes.kys(), 200)
    assert set(rows.filter(role="reference")["frame"]) == {4}


def test_a_clip_flags_hidden_targets_missing_files_and_padding(tmp_path):
    root = write_got10k(tmp_path / "data", {"a": "#######+.##"})
    (root / "train/a/00000010.jpg").unlink()
    recipe = recipes.kys(targets=8, min_frames=1, occlusions=False)  # The only base is frame 6.
    batch = loader.Loader(indexer.build(tmp_path / "index", [root]), recipe, samples=1).sample(0)
    flags = {key: np.ravel(batch[f"target_{key}"]).tolist() for key in ("is_frame", "visible", "visible_ratio")}
    assert flags["is_frame"] == [1, 1, 1, 0, 1, 0, 0, 0]
    assert flags["visible"] == [1, 1, 0, 0, 1, 0, 0, 0]
    assert flags["visible_ratio"] == [1, 0.5, 0, 0, 1, 0, 0, 0]


def test_a_clip_target_is_valid_when_it_has_a_box_even_if_hidden(tmp_path):
    root, boxes = write_got10k(tmp_path / "data", {"a": "#######.####"}), moving_boxes(12)
    boxes[8], boxes[9] = (5, 5, 0, 0), ("nan",) * 4
    write_text(root / "train/a/groundtruth.txt", box_lines(boxes))
    (root / "train/a/00000011.jpg").unlink()
    recipe = recipes.kys(targets=8, min_frames=1, occlusions=False)  # The only base is frame 6.
    batch = loader.Loader(indexer.build(tmp_path / "index", [root]), recipe, samples=1).sample(0)
    assert batch["target_valid"][0].tolist() == [1, 1, 0, 0, 0, 1, 0, 0]
    assert batch["target_boxes"][0].any(dim=1).tolist() == [1, 1, 0, 0, 0, 1, 0, 0]


def test_clips_span_an_occlusion_except_in_imagenet_vid_and_trackingnet(tmp_path):
    pattern = "#" * 30 + "." * 3 + "#" * 27
    write_got10k(tmp_path / "got", {"a": pattern})
    write_snippet(tmp_path / "vid", SNIPPET, pattern)
    write_sequence(tmp_path / "net/TRAIN_0", frames=len(pattern))
    boxes = [(8, 8, 20, 16) if mark == "#" else (0, 0, 0, 0) for mark in pattern]
    write_text(tmp_path / f"net/TRAIN_0/anno/{NAME}.txt", box_lines(boxes))
    index = indexer.build(tmp_path / "index", [tmp_path / name for name in ("got", "vid", "net")])

    ruled, free = (plan(index, recipes.kys(targets=8, occlusions=occlusions), 1000) for occlusions in (True, False))
    for dataset in ("imagenet-vid", "trackingnet"):
        assert len(ruled.filter(dataset=dataset))
        assert ruled.filter(dataset=dataset).equals(free.filter(dataset=dataset))
    assert set(ruled.filter(dataset="got10k", role="target", slot=0)["frame"]) == set(range(10, 25))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Stills with 4 tracks in 3 images, one of them a crowd, and 2 videos, one of them too short."""
    folder = tmp_path_factory.mktemp("mixed")
    boxes = [{"image_id": image, "iscrowd": int(image == 3)} for image in (1, 1, 2, 3)]
    write_coco(folder / "coco", [{"id": k, "file_name": f"{k}.jpg"} for k in (1, 2, 3)], boxes)
    write_got10k(folder / "got", {"long": 25, "short": 3})
    return indexer.build(folder / "index", [folder / "coco", folder / "got"])


@pytest.mark.parametrize(
    ("recipe", "datasets", "share"),
    [
        (recipes.dimp, None, 4 / 6),
        (recipes.ostrack, None, 1 / 2),
        (recipes.tamos, None, 3 / 5),
        (recipes.dimp, {"coco": 1, "got10k": 3}, 1 / 4),
    ],
)
def test_stills_mix_with_videos_by_weight(mixed, recipe, datasets, share):
    rows = plan(mixed, recipe(), datasets=datasets)
    stills = rows.filter(dataset="coco")
    np.testing.assert_allclose(len(stills) / len(rows), share, atol=0.015)
    assert set(stills["frame"]) == {0}
    assert {Path(path).name for path in stills["path"]} == {"1.jpg", "2.jpg"}


def test_clips_refuse_a_dataset_of_stills(mixed):
    with pytest.raises(indexer.FramedexError, match=r"(?s)coco has no track.*3 removed: a still image"):
        plan(mixed, recipes.kys())


def test_gaps_count_the_frames_between_sparse_annotations(tmp_path):
    images = [{"id": k, "file_name": f"v/{k}.jpg", "video_id": 1, "frame_index": 30 * k} for k in range(1, 21)]
    boxes = [{"image_id": image["id"], "video_id": 1, "track_id": 1} for image in images]
    videos, tracks = [{"id": 1, "name": "v"}], [{"id": 1, "video_id": 1, "category_id": 1}]
    index = indexer.build(
        tmp_path / "index", [write_coco(tmp_path / "tao", images, boxes, videos=videos, tracks=tracks)]
    )
    assert set(with_base(plan(index, recipes.tamos(max_gap=200)))["gap"]) == {1, 2, 3, 4, 5}
