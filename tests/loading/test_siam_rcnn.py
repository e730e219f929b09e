import zipfile
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch

import indexer
import loader
from loader import recipes
from tests.batches import assert_same, by_sample, red_box
from tests.datasets import box_lines, moving_boxes, write_davis, write_image, write_lasot, write_text


def pairs(index, samples, **options):
    """One row per sample, with the target's columns suffixed."""
    plan = loader.Loader(index, recipes.siam_rcnn(), samples=samples, **options).plan()
    return plan.filter(role="reference").join(plan.filter(role="target"), on="sample", suffix="_target").sort("sample")


def write_trackingnet(root, zipped=False):
    boxes = moving_boxes(3)
    write_text(root / "TRAIN_0/anno/-abc_0.txt", box_lines(boxes))
    paths = [write_image(root / f"TRAIN_0/frames/-abc_0/{n}.jpg", box=box) for n, box in enumerate(boxes)]
    if zipped:
        (root / "TRAIN_0/zips").mkdir()
        with zipfile.ZipFile(root / "TRAIN_0/zips/-abc_0.zip", "w") as archive:
            for path, method in zip(paths, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED), strict=True):
                archive.write(path, path.name, method)
                path.unlink()
    return root


def write_youtube_bb(root, clips):
    box = "<bndbox><xmin>0.1</xmin><ymin>0.1</ymin><xmax>0.5</xmax><ymax>0.5</ymax></bndbox>"
    for clip, count in clips.items():
        for frame in range(count):
            write_image(root / f"frames/{clip}/{frame}.jpg")
            size = "<size><width>64</width><height>48</height></size>"
            write_text(
                root / f"annotations/{clip}/{frame}.xml", f"<annotation>{size}<object>{box}</object></annotation>"
            )
    write_text(root / "sets/clips.txt", "\n".join(clips))
    return root


def test_each_sequence_comes_once_per_pass_in_a_fresh_order(index):
    passes = np.reshape(pairs(index, 200)["sequence"].to_list(), (40, 5)).tolist()
    assert all(len(set(each)) == 5 for each in passes)
    assert len(set(map(tuple, passes))) > 25


def test_weights_are_shares_of_the_samples_and_keep_each_dataset_in_passes(index):
    drawn = pairs(index, 1280, datasets={"lasot": 1, "got10k": 3})
    lasot = drawn.filter(dataset="lasot")
    assert len(lasot) == 320
    assert all(len(set(each)) == 3 for each in np.reshape(lasot["sequence"].to_list()[:318], (-1, 3)))
    assert min(Counter(lasot["sample"] % 4).values()) > 50  # No rank is tied to one dataset.


def test_large_datasets_are_outweighed_as_in_the_original(tmp_path):
    lasot, net = write_lasot(tmp_path / "a", {"cat-1": 2}), write_trackingnet(tmp_path / "b")
    index = indexer.build(tmp_path / "index", [lasot, net, write_youtube_bb(tmp_path / "c", {"clip": 3, "short": 1})])
    drawn = pairs(index, 123 * 20, split="all")
    assert Counter(drawn["sequence"]) == {"cat-1": 2400, "clip": 40, "-abc_0": 20}
    assert Counter(pairs(index, 3, datasets=["lasot", "trackingnet"])["dataset"]) == {"lasot": 2, "trackingnet": 1}
    clip = set(drawn.filter(sequence="clip").select("frame", "frame_target").rows())
    assert clip == {(a, b) for a in range(3) for b in range(3) if a != b}


def test_both_frames_are_independent_uniform_draws_from_the_present_ones(index):
    counts = Counter(
        pairs(index, 32_000, datasets="lasot", where=pl.col("sequence") == "cat-1")[["frame", "frame_target"]].rows()
    )
    present = (0, 1, 2, 3, 6, 7, 8, 9)
    assert counts.keys() == {(a, b) for a in present for b in present}
    assert list(counts.values()) == pytest.approx([500] * 64, abs=90)


def test_a_track_weighs_by_its_length(tmp_path):
    frames = [{1: (2, 2, 9, 9)} | ({2: (30, 20, 9, 9)} if frame in (1, 4) else {}) for frame in range(6)]
    drawn = pairs(indexer.build(tmp_path / "index", write_davis(tmp_path / "davis", {"two": frames})), 8000)
    assert drawn["track"].equals(drawn["track_target"])
    assert (drawn["track"] == 2).mean() == pytest.approx(0.25, abs=0.02)
    assert set(drawn.filter(track=2)["frame_target"]) == {1, 4}


def test_missing_frames_and_unusable_boxes_are_never_drawn(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 7})
    lines = "5,5,9,9\n-1,-1,-1,-1\n10,10,0,20\nNaN,NaN,NaN,NaN\n70,5,9,9\n50,40,18,12\n5,5,9,9\n"
    write_text(root / "cat/cat-1/groundtruth.txt", lines)
    (root / "cat/cat-1/img/00000007.jpg").unlink()
    index = indexer.build(tmp_path / "index", root)
    assert set(pairs(index, 200)["frame"]) == {0, 5}
    clipped = loader.Loader(index, recipes.siam_rcnn(short_edge=96), where=pl.col("frame") == 5).sample(0)
    assert clipped["target_boxes"].tolist() == [[[100, 80, 128, 96]]]


def test_a_default_batch(index):
    batch = next(iter(loader.Loader(index, recipes.siam_rcnn(), batch_size=5)))
    height, width = batch["target_images"].shape[-2:]
    assert (batch["target_images"].shape[:3], batch["target_images"].dtype) == ((5, 1, 3), torch.uint8)
    assert [height, width] == [-(-side // 32) * 32 for side in batch["target_sizes"].amax((0, 1)).tolist()]
    assert [labels.shape for labels in batch["anchor_labels"]] == [
        (5, -(-height // stride), -(-width // stride), 3) for stride in (4, 8, 16, 32, 64)
    ]
    for sample in by_sample([batch]).values():
        rows, columns = sample["target_sizes"][0]
        assert 640 <= min(rows, columns) <= 800
        assert not sample["target_images"][..., rows:, :].any()
        assert not sample["target_images"][..., columns:].any()
        labels = torch.cat([level.flatten() for level in sample["anchor_labels"]])
        boxes = torch.cat([level.reshape(-1, 4) for level in sample["anchor_boxes"]])
        assert (labels >= 0).sum() == 256
        assert boxes[labels == 1].unique(dim=0).tolist() == sample["target_boxes"].tolist()


def test_the_long_edge_is_bounded(tmp_path):
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": 1}, size=(300, 100)))
    sizes = [loader.Loader(index, recipes.siam_rcnn(anchors=grid)).sample(0)["target_sizes"] for grid in ("fpn", "c4")]
    assert [size.tolist() for size in sizes] == [[[[448, 1344]]], [[[444, 1333]]]]


def test_boxes_sit_on_their_objects(index):
    recipe = recipes.siam_rcnn(short_edge=(40, 200), p_grey=0, p_blur=0.5, blur_width=(2, 9))
    for sample in by_sample(loader.Loader(index, recipe, batch_size=4, samples=40)).values():
        for role in ("reference", "target"):
            rows, columns = sample[f"{role}_sizes"][0]
            found = red_box(sample[f"{role}_images"][0, :, :rows, :columns])
            assert found == pytest.approx(sample[f"{role}_boxes"][0].tolist(), abs=0.8)


@pytest.mark.parametrize("width", [5, 6, 14])
def test_blur_is_horizontal_and_shifts_nothing(index, width):
    def image(p_blur):
        recipe = recipes.siam_rcnn(short_edge=48, p_grey=0, p_blur=p_blur, **({"blur_width": width} if p_blur else {}))
        only = (pl.col("sequence") == "dog-1") & (pl.col("frame") == 12)
        return loader.Loader(index, recipe, datasets="lasot", where=only).sample(0)["target_images"][0, 0, 0, :48]

    taps = np.ones(width) if width % 2 else np.convolve(np.ones(width), [0.5, 0.5])
    padded = np.pad(image(0).numpy(), ((0, 0), (len(taps) // 2,) * 2), "edge")
    expected = [np.convolve(row, taps / width, "valid") for row in padded]
    assert np.abs(image(1).numpy() - expected).max() <= 2


def test_grey_is_joint_and_blur_is_separate(index):
    recipe = recipes.siam_rcnn(short_edge=48, blur_width=(11, 14))
    batches = list(loader.Loader(index, recipe, batch_size=200, samples=1000, datasets="lasot"))
    images = torch.cat([torch.cat([b["reference_images"], b["target_images"]], 1) for b in batches])[..., :48, :].int()
    grey = (images[:, :, 0] == images[:, :, 2]).flatten(2).all(2)
    blurred = images[:, :, 0].diff(dim=-1).abs().amax((2, 3)) < torch.where(grey, 12, 60)
    assert grey[:, 0].equal(grey[:, 1])
    shares = [grey.float().mean(), blurred.float().mean(), blurred.all(1).float().mean()]
    assert shares == pytest.approx([0.25, 0.25, 0.0625], abs=0.035)


def test_pad_to_and_normalize(index):
    plain, normal = (
        loader.Loader(index, recipes.siam_rcnn(short_edge=64, pad_to=(128, 160), normalize=flag)).sample(0)
        for flag in (False, True)
    )
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    assert plain["reference_images"].shape == (1, 1, 3, 128, 160)
    torch.testing.assert_close(normal["target_images"], (plain["target_images"] / 255 - mean) / std)
    with pytest.raises(indexer.FramedexError, match=r"\.jpg.*pad_to"):
        loader.Loader(index, recipes.siam_rcnn(pad_to=64)).sample(0)


def test_frames_load_straight_from_a_zip(tmp_path, small):
    loose, zipped = (
        loader.Loader(
            indexer.build(tmp_path / f"i{flag}", write_trackingnet(tmp_path / f"{flag}", flag)), small, samples=9
        )
        for flag in (False, True)
    )
    assert set(zipped.plan()["path"]) == {f"TRAIN_0/zips/-abc_0.zip/{number}.jpg" for number in range(3)}
    assert_same(by_sample(zipped), by_sample(loose))


@pytest.mark.parametrize("workers", [0, 2])
def test_device_steps_run_on_meta(index, workers):
    recipe = recipes.siam_rcnn(short_edge=64, normalize=True)
    batches = list(loader.Loader(index, recipe, batch_size=2, samples=12, device="meta", workers=workers))
    values = [item for value in batches[-1].values() for item in (value if isinstance(value, list) else [value])]
    assert (len(batches), {value.device.type for value in values}) == (6, {"meta"})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_what_the_cpu_gives(index):
    cpu, cuda = (
        list(loader.Loader(index, recipes.siam_rcnn(normalize=True), batch_size=4, samples=64, device=device))
        for device in ("cpu", "cuda")
    )
    assert cuda[0]["anchor_labels"][0].is_cuda
    torch.testing.assert_close(cuda, cpu, check_device=False)


@pytest.mark.parametrize(("grid", "suffix", "shape"), [("fpn", "_lvl3", (168, 168, 3)), ("c4", "", (84, 84, 15))])
def test_compat_has_the_original_keys(index, grid, suffix, shape):
    batch = next(iter(loader.Loader(index, recipes.siam_rcnn(anchors=grid, p_grey=0), batch_size=3)))
    for original, ours in zip(loader.compat.siam_rcnn(batch), by_sample([batch]).values(), strict=True):
        assert original["image"].shape == (*ours["target_sizes"][0], 3)
        assert red_box(original["ref_image"].flip(2).permute(2, 0, 1)) == pytest.approx(
            original["ref_box"].tolist(), abs=2
        )
        assert (original["gt_boxes"].tolist(), original["gt_labels"].tolist()) == (ours["target_boxes"].tolist(), [1])
        assert original[f"anchor_boxes{suffix}"].shape == (*shape, 4)
        assert sum((value >= 0).sum() for key, value in original.items() if "anchor_labels" in key) == 256


@pytest.fixture
def davis(tmp_path):
    one, two = {1: (2, 2, 9, 9)}, {2: (30, 20, 12, 9)}
    sequences = {"a": [one, one, two, one | two, two, one | two], "b": [one] * 4}
    return indexer.build(tmp_path / "index", write_davis(tmp_path / "davis", sequences))


def ids(index, recipe, **options):
    return [name for batch in loader.Loader(index, recipe, **options) for name in batch["id"]]


EVALUATED = ["a__1__00001", "a__1__00003", "a__2__00003", "a__2__00004", "b__1__00001", "b__1__00002"]


def test_evaluation_sees_each_pair_once(davis):
    recipe = recipes.siam_rcnn_eval()
    assert ids(davis, recipe, batch_size=4) == EVALUATED
    ranks = [ids(davis, recipe, batch_size=4, rank=rank, world_size=3) for rank in range(3)]
    assert ranks == [EVALUATED[:4], EVALUATED[4:], []]
    assert loader.Loader(davis, recipe).plan().filter(role="reference")["frame"].to_list() == [0, 0, 2, 2, 0, 0]
    ((_, reference_box, target, _, name),) = loader.compat.siam_rcnn(loader.Loader(davis, recipe).sample(2))
    assert (reference_box.tolist(), target.shape, name) == ([30, 20, 42, 29], (48, 64, 3), "a__2__00003")


def test_evaluation_takes_shards_and_named_objects(davis):
    shards = [ids(davis, recipes.siam_rcnn_eval(shard=shard, num_shards=4)) for shard in range(4)]
    assert shards == [EVALUATED[:1], EVALUATED[1:2], EVALUATED[2:3], EVALUATED[3:]]
    assert ids(davis, recipes.siam_rcnn_eval(["b__1", "a__1"])) == EVALUATED[4:] + EVALUATED[:2]
    with pytest.raises(indexer.FramedexError, match="a__3"):
        loader.Loader(davis, recipes.siam_rcnn_eval(["a__3"]))


def test_real_davis_frames_load(real, tmp_path):
    index = indexer.build(tmp_path / "index", real / "davis/davis2016-car-shadow")
    batch = next(iter(loader.Loader(index, recipes.siam_rcnn(), batch_size=4, samples=4, split="all")))
    assert all(sum((level[row] == 1).sum() for level in batch["anchor_labels"]) > 0 for row in range(4))
