import os
import pickle
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import indexer
import loader
from framedex.cli import main
from indexer.exports.coco import export_coco
from indexer.packing.entries import entry_of
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.datasets import box_lines, write_davis, write_image, write_lasot, write_text
from tests.jpegs import jpeg_of

SMALL = {"reference_size": 24, "target_size": 40, "normalize": False}


def load(index, recipe=None, samples=8, **options):
    recipe = recipe or recipes.atom(min_frames=1, **SMALL)
    return by_sample(loader.Loader(index, recipe, batch_size=4, samples=samples, workers=0, **options))


def texture(size, seed):
    random = np.random.default_rng(seed)
    return Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8))


@settings(max_examples=40)
@given(
    size=st.tuples(st.integers(1, 330), st.integers(1, 150)),
    subsampling=st.sampled_from(["4:2:0", "4:2:2", "4:4:4", "grey"]),
    progressive=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_crops_from_a_pack_equal_those_from_loose_files(size, subsampling, progressive, seed):
    random = np.random.default_rng(seed)
    sides = np.ceil(2 ** random.uniform(0, 6.5, (6, 2)))
    boxes = np.hstack([random.integers(1, np.add(size, 1), (6, 2)) - np.ceil(sides / 2), sides])
    with tempfile.TemporaryDirectory() as folder:
        root = write_lasot(Path(folder) / "lasot", {"cat-1": 6})
        write_text(root / "cat/cat-1/groundtruth.txt", box_lines(boxes))
        options = {"progressive": progressive} | ({} if subsampling == "grey" else {"subsampling": subsampling})
        for path in (root / "cat/cat-1/img").iterdir():
            texture(size, seed).convert("L" if subsampling == "grey" else "RGB").save(path, **options)
        loose = indexer.build(Path(folder) / "index", root)
        packed = indexer.pack(loose, workers=1)
        crops = {"reference_size": 6, "target_size": 48, "target_factor": 2, "p_grey": 0.3, "rotation": 10 * (seed % 2)}
        for recipe in (recipes.atom(min_frames=1, normalize=False, **crops), recipes.siam_rcnn_eval()):
            assert_same(load(packed, recipe, 16), load(loose, recipe, 16))


def test_a_packed_index_works_alone_with_masks_depth_and_zips(tmp_path):
    data = tmp_path / "data"
    write_davis(data / "davis", {"a": [{1: (5, 5, 20, 20)}] * 10})
    shutil.copytree(Path(__file__).parent / "data/co3d/dataset", data / "co3d")
    write_text(data / "net/TRAIN_0/anno/a_0.txt", "5,5,20,20\n")
    (data / "net/TRAIN_0/zips").mkdir()
    with zipfile.ZipFile(data / "net/TRAIN_0/zips/a_0.zip", "w") as archive:
        archive.write(write_image(tmp_path / "0.jpg", box=(5, 5, 20, 20)), "0.jpg")
    index = indexer.build(tmp_path / "index", list(data.iterdir()))
    uses = {
        "davis": recipes.lwl(**SMALL),
        "co3d": recipes.co3d(image_height=32, image_width=32, load_point_clouds=True, subset_list="fewview_dev"),
        "trackingnet": recipes.siam_rcnn(short_edge=48),
    }
    expected = {name: load(index, recipe, datasets=name) for name, recipe in uses.items()}
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    with pytest.raises(SystemExit, match="0"):
        main(["pack", str(index.path)])
    assert before == {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
    shutil.rmtree(data)
    copy = indexer.open(shutil.copytree(index.path, tmp_path / "elsewhere", symlinks=True))
    shutil.rmtree(index.path)
    for name, recipe in uses.items():
        assert_same(load(copy, recipe, datasets=name), expected[name])
    samples = loader.Samples(copy, uses["davis"], samples=1, datasets="davis")
    assert pickle.loads(pickle.dumps(samples))[0]["target_masks"].equal(expected["davis"][0]["target_masks"])


@pytest.fixture
def root(tmp_path):
    return write_lasot(tmp_path / "lasot", {"cat-1": 40, "cat-2": 40})


@pytest.fixture
def built(root, tmp_path):
    return indexer.build(tmp_path / "index", root)


def test_a_pack_keeps_the_bytes_of_any_file(root, built, caplog):
    first, second, third, fourth, fifth, sixth = sorted((root / "cat/cat-1/img").iterdir())[:6]
    Image.open(first).convert("CMYK").save(first)
    Image.open(second).copy().save(second, "PNG")
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(third, (48, 64), exif=exif)
    fourth.write_bytes(fourth.read_bytes()[:-40])
    fifth.unlink()
    texture((64, 48), 0).save(sixth, quality=100)
    packed = indexer.pack(built)
    for path, file, at, length in packed.table("packed").collect()["path", "file", "offset", "length"].rows():
        original = (root / path).read_bytes()
        assert (built.path / file).read_bytes()[at : at + length].endswith(original)
        assert length <= 1.03 * len(original) + 16
    assert "00000005.jpg" in caplog.text
    assert_same(*(load(index, recipes.siam_rcnn_eval(), on_error="skip") for index in (packed, built)))


def test_packing_resumes_and_later_copies_only_what_changed(root, built, monkeypatch):
    rewritten = []

    def counted(data):
        rewritten.append(data)
        if len(rewritten) == 70:
            raise KeyboardInterrupt
        return entry_of(data)

    monkeypatch.setattr(sys.modules["indexer.packing.pack"], "entry_of", counted)
    with pytest.raises(KeyboardInterrupt):
        indexer.pack(built, workers=1)
    assert indexer.open(built.path).generation == built.generation
    (built.path / "generations/packing/lasot/00001.pack").write_bytes(b"as a kill would leave it")
    packed = indexer.pack(built.path, workers=1)
    assert len(rewritten) - 70 == 80 - 64
    assert_same(load(packed), load(built))

    rewritten.clear()
    write_image(root / "cat/cat-1/img/00000001.jpg", box=(0, 0, 64, 48))
    loose = indexer.build(built.path)
    assert len(loose.table("packed").collect()) == 79
    assert_same(*(load(index, recipes.siam_rcnn_eval()) for index in (indexer.pack(loose, workers=1), loose)))
    assert len(rewritten) == 1


def test_a_frame_that_is_mended_is_not_read_from_the_pack(root, built, caplog):
    frame, everything = root / "cat/cat-1/img/00000002.jpg", recipes.siam_rcnn_eval()
    expected, whole = load(built, everything), frame.read_bytes()
    frame.write_bytes(whole[:-40])
    indexer.pack(built)
    indexer.check(built, decode=True, update=True)
    assert len(indexer.open(built.path).table("packed").collect()) == 80
    frame.write_bytes(whole)
    indexer.check(built, update=True)
    assert "changed since they were packed: 1" in caplog.text
    assert_same(load(indexer.open(built.path), everything), expected)
    assert_same(load(indexer.pack(built.path), everything), expected)


def test_a_moved_dataset_is_packed_and_then_exported_without_its_files(tmp_path, capsys):
    root = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 20, 20)}] * 2})
    built = indexer.build(tmp_path / "index", root)
    export_coco(built, tmp_path / "loose.json")
    moved = root.rename(tmp_path / "moved")
    with pytest.raises(SystemExit, match="1"):
        main(["pack", str(built.path)])
    assert "--root davis=NEW_ROOT" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="0"):
        main(["pack", str(built.path), "--root", f"davis={moved}"])
    shutil.rmtree(moved)
    export_coco(indexer.open(built.path), tmp_path / "packed.json")
    assert (tmp_path / "packed.json").read_text() == (tmp_path / "loose.json").read_text()


def test_packing_does_not_stop_a_resume(built):
    state = loader.Loader(built, recipes.dimp(), samples=8).state_dict() | {"epoch": 3}
    resumed = loader.Loader(indexer.pack(built), recipes.dimp(), samples=8)
    resumed.load_state_dict(state)
    assert resumed.epoch == 3


def test_a_cut_off_pack_is_named(built):
    packed = indexer.pack(built)
    (packed.generation / "packs/lasot/00000.pack").write_bytes(b"short")
    with pytest.raises(indexer.UnreadableFile, match=r"00000\.pack.*cut off"):
        load(packed)
    assert_same(load(indexer.pack(packed)), load(built))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_flipped_bit_in_a_pack_gives_the_right_pixels_or_an_error(tmp_path, workers):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 6})
    for path in (root / "cat/cat-1/img").iterdir():
        texture((200, 90), 0).save(path)
    packed = indexer.pack(indexer.build(tmp_path / "index", root))
    shard, random = packed.generation / "packs/lasot/00000.pack", np.random.default_rng(0)
    recipe = recipes.atom(min_frames=1, target_factor=2, reference_factor=2, labels=False, **SMALL)
    batches = loader.Loader(packed, recipe, samples=4, batch_size=4, workers=workers, fixed=True)
    expected, sound, entries = by_sample(batches), shard.read_bytes(), packed.table("packed").collect()
    head, length, faults = entries["head"][0], entries["length"][0], {}
    places = [*range(32), *random.integers(32, head, 60), *random.integers(head, length, 60)]
    for place in places:
        garbled = np.frombuffer(sound, np.uint8).copy()
        garbled[entries["offset"].to_numpy() + place] ^= 1 << random.integers(8, dtype=np.uint8)
        shard.write_bytes(garbled)
        try:
            assert_same(by_sample(batches), expected)
        except indexer.UnreadableFile as fault:
            faults[place] = str(fault)
    assert all(re.search(r"00000\.pack: its copy of .*jpg is garbled.*framedex pack", each) for each in faults.values())
    assert {place for place in places if place < head} < faults.keys() < set(places)  # A crop reads only its rows.


def test_a_pack_of_format_1_is_packed_again_without_its_originals(tmp_path):
    old = indexer.open(
        shutil.copytree(Path(__file__).parent / "data/format/v1/index", tmp_path / "index", symlinks=True)
    )
    uses = {"lasot": recipes.atom(min_frames=1, **SMALL), "co3d": recipes.co3d(), "coco": recipes.lwl(**SMALL)}
    expected = {name: load(old, recipe, datasets=name, split="all") for name, recipe in uses.items()}
    new = indexer.pack(old, workers=1)
    before, after = (each.table("packed").collect().sort("dataset", "path") for each in (old, new))
    assert after["dataset", "sequence", "path"].equals(before["dataset", "sequence", "path"])
    assert all((new.path / file).read_bytes().startswith(b"FDX2", at) for file, at in after["file", "offset"].rows())
    assert indexer.pack(new, workers=1).table("packed").collect().sort("dataset", "path").equals(after)

    old = new = None
    pruned = indexer.build(tmp_path / "index", prune=True)
    for name, recipe in uses.items():
        assert_same(load(pruned, recipe, datasets=name, split="all"), expected[name])


def test_a_copy_of_format_1_is_not_replaced_by_an_original_that_has_rotted(tmp_path):
    path = shutil.copytree(Path(__file__).parent / "data/format/v1/index", tmp_path / "index", symlinks=True)
    old = indexer.open(path, roots={"lasot": tmp_path / "lasot"}, snapshot=True)
    stamp = pl.read_parquet(old.generation / "packs/lasot/00000.parquet").row(0, named=True)
    assert stamp["path"] == "cat/cat-1/img/00000001.jpg"
    expected, original = old.read_frame("lasot", "cat-1", 0), tmp_path / "lasot" / stamp["path"]
    original.parent.mkdir(parents=True)
    original.write_bytes(jpeg_of((640, 480))[: stamp["size"]])
    os.utime(original, ns=(stamp["modified_ns"],) * 2)
    new = indexer.pack(old, datasets="lasot", workers=1)
    np.testing.assert_array_equal(new.read_frame("lasot", "cat-1", 0), expected)


def test_too_little_space_is_refused_first(built, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(indexer.FramedexError, match=r"needs about .* kB, and 1.0 kB is free"):
        indexer.pack(built)


@pytest.mark.skipif(sys.platform != "linux", reason="it lists /proc/self/fd")
def test_a_shard_whose_handle_goes_stale_is_opened_again_in_its_place(tmp_path):
    def descriptors():
        return [int(each.name) for each in Path("/proc/self/fd").iterdir() if each.resolve().is_relative_to(tmp_path)]

    index = indexer.pack(indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": 24}), workers=1))
    batches = loader.Loader(index, recipes.atom(**SMALL), batch_size=4, samples=16, workers=0, fixed=True)
    expected, before = by_sample(batches), descriptors()
    (shard,) = (each for each in before if Path(f"/proc/self/fd/{each}").resolve().suffix == ".pack")
    os.dup2(folder := os.open(tmp_path, os.O_RDONLY), shard)  # Reading it now fails, as on NFS after a failover.
    os.close(folder)
    assert_same(by_sample(batches), expected)
    assert descriptors() == before
