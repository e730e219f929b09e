import gc
import os
import weakref

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader

import indexer
import loader
from tests.batches import assert_same, by_sample
from tests.datasets import BLUE, write_image, write_lasot


@pytest.fixture
def root(tmp_path):
    return write_lasot(tmp_path / "lasot", {"cat-1": 4, "cat-2": 4, "cat-3": 4, "cat-4": 4})


@pytest.fixture
def built(root, tmp_path):
    return indexer.build(tmp_path / "index", root)


def cut_in_half(path):
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(noise).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def make_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = [cut_in_half, make_pipe, lambda path: path.unlink(), lambda path: path.write_bytes(b"")]


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unreadable_frame_is_named(root, built, small, damage):
    damage(root / "cat/cat-2/img/00000003.jpg")
    with pytest.raises(indexer.UnreadableFile, match=r"cat-2/img/00000003\.jpg.*sample \d+ of epoch 0"):
        list(loader.Loader(built, small, batch_size=4, samples=64))


@pytest.mark.parametrize("damage", DAMAGE)
def test_skipping_replaces_only_the_affected_samples_and_repeatably(root, built, small, damage, caplog):
    def make(**options):
        return loader.Loader(built, small, samples=48, on_error="skip", **options)

    plan, intact = make().plan(), by_sample(make())
    affected = set(plan.filter(path="cat/cat-2/img/00000003.jpg")["sample"])
    damage(root / "cat/cat-2/img/00000003.jpg")
    batches = make(batch_size=8, workers=2)
    skipped = by_sample(batches)

    assert batches.skipped == len(affected) > 0
    assert caplog.text.count("00000003.jpg") == 1
    assert_same(skipped, by_sample(make(workers=0)))
    assert_same(*({n: run[n] for n in range(48) if n not in affected} for run in (intact, skipped)))


@pytest.mark.parametrize(("pattern", "message"), [("cat-[12]/img/*", "past max_skipped"), ("*/img/*", "in a row")])
def test_skipping_stops_past_a_share(root, built, small, pattern, message):
    for path in (root / "cat").glob(pattern):
        path.write_bytes(b"")
    with pytest.raises(indexer.FramedexError, match=message):
        list(loader.Loader(built, small, batch_size=4, samples=200, on_error="skip"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_error_keeps_its_type_through_a_stock_data_loader(root, built):
    cut_in_half(root / "cat/cat-1/img/00000002.jpg")
    samples = loader.Samples(built, loader.recipes.siam_rcnn_eval())
    with pytest.raises(indexer.UnreadableFile, match=r"00000002\.jpg"):
        list(DataLoader(samples, num_workers=1, collate_fn=samples.collate))


def test_evaluation_leaves_a_skipped_item_out(root, built):
    cut_in_half(root / "cat/cat-1/img/00000002.jpg")
    batches = loader.Loader(built, loader.recipes.siam_rcnn_eval(), batch_size=3, on_error="skip")
    assert (list(by_sample(batches)), batches.skipped) == ([1, 2, 3, 4, 5, 6, 7], 1)


def test_a_moved_root_is_one_error_with_the_remedy(root, built, small, tmp_path):
    expected = by_sample(loader.Loader(built, small))
    root.rename(tmp_path / "moved")
    with pytest.raises(indexer.FramedexError, match=r'roots=\{"lasot"'):
        loader.Loader(built, small)
    assert_same(
        by_sample(loader.Loader(indexer.open(built.path, roots={"lasot": tmp_path / "moved"}), small)), expected
    )


def add_stray_bytes(path):
    """Some cameras leave bytes between markers. libjpeg warns, and loses nothing."""
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\x00\x00\xff\xdb", 1))


@pytest.mark.parametrize(
    "resave",
    [
        lambda path: Image.open(path).convert("CMYK").save(path, quality=95),
        lambda path: Image.open(path).copy().save(path, "PNG"),
        lambda path: Image.open(path).copy().save(path, progressive=True, quality=95),
        add_stray_bytes,
    ],
)
def test_unusual_files_load_as_rgb(root, built, resave):
    resave(root / "cat/cat-1/img/00000002.jpg")
    image = loader.Loader(built, loader.recipes.siam_rcnn_eval()).sample(0)["target_images"][0, 0]
    assert image[:, 44, 60].tolist() == pytest.approx(BLUE, abs=6)


def test_a_harmless_warning_does_not_hide_a_cut(root, built):
    cut_in_half(root / "cat/cat-1/img/00000002.jpg")
    add_stray_bytes(root / "cat/cat-1/img/00000002.jpg")
    with (root / "cat/cat-1/img/00000002.jpg").open("ab") as file:
        file.write(b"\xff\xd9")  # With an end marker, Pillow would fill in the rest.
    with pytest.raises(indexer.UnreadableFile, match="00000002"):
        loader.Loader(built, loader.recipes.siam_rcnn_eval()).sample(0)


def test_each_frame_has_its_decoded_size(root, built):
    write_image(root / "cat/cat-1/img/00000002.jpg", (32, 24))
    batch = loader.Loader(built, loader.recipes.siam_rcnn_eval()).sample(0)
    assert (batch["reference_sizes"].tolist(), batch["target_sizes"].tolist()) == ([[[48, 64]]], [[[24, 32]]])


def tiny_crops():
    """So small that a worker makes many batches together."""
    return loader.recipes.atom(min_frames=1, reference_size=8, target_size=8, labels=False)


@pytest.fixture
def long_video(tmp_path):
    """Its index, the frame that is the last to appear in 200 samples, and the samples that show it."""
    index = indexer.build(tmp_path / "long.index", write_lasot(tmp_path / "long", {"cat-1": 60}))
    shown = loader.Loader(index, tiny_crops(), samples=200).plan().group_by("path").agg("sample").rows()
    path, samples = max(shown, key=lambda row: (min(row[1]), row[0]))
    return index, index.roots["lasot"] / path, set(samples)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_every_batch_before_a_faulty_one_is_handed_over(long_video, damage, device):
    index, path, affected = long_video
    path.write_bytes(path.read_bytes()[:700]) if damage is cut_in_half else damage(path)
    batches, handed_over = loader.Loader(index, tiny_crops(), samples=200, workers=1, device=device), []
    with pytest.raises(indexer.UnreadableFile, match=f"sample {min(affected)} of epoch 0"):
        handed_over.extend(batches)
    assert len(handed_over) == batches.state_dict()["position"] == min(affected)


def test_batches_made_together_skip_as_those_made_alone(long_video):
    index, path, affected = long_video
    path.unlink()
    together, alone = (
        loader.Loader(index, tiny_crops(), samples=200, batch_size=2, workers=workers, on_error="skip")
        for workers in (2, 0)
    )
    assert_same(by_sample(together), by_sample(alone))
    assert together.skipped == len(affected)


def test_a_transform_sees_each_sample_once_despite_skipping(long_video):
    index, path, _ = long_video
    path.unlink()
    seeds = []

    def transform(sample):
        seeds.append(sample["seed"])
        return sample | {"weight": 0.5 if sample["seed"] % 2 else 1}

    recipe = loader.recipes.atom(min_frames=1, reference_size=8, target_size=8, transform=transform)
    batches = loader.Loader(index, recipe, samples=200, batch_size=8, on_error="skip")
    assert sum(len(batch["weight"]) for batch in batches) == len(seeds) == 200
    assert batches.skipped


def test_a_batch_with_a_skipped_sample_is_freed_without_the_garbage_collector(long_video):
    index, path, _ = long_video
    path.unlink()
    batches = loader.Loader(index, tiny_crops(), samples=200, batch_size=8, workers=0, on_error="skip")
    gc.disable()
    try:
        boxes = [weakref.ref(batch["target_boxes"]) for batch in batches]
        assert all(each() is None for each in boxes)
    finally:
        gc.enable()
    assert batches.skipped
