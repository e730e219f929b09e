"""framedex deletes and overwrites only what it wrote itself, and never the only copy of anything."""

import gc
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

import indexer
import loader
from indexer import FramedexError, Source
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import write_davis, write_got10k, write_image, write_lasot, write_text
from tests.defaults.inputs import (
    CO3D,
    contents,
    drawn,
    epoch,
    whole_frames,
    write_classes,
    write_coco,
    write_table,
)
from tests.readers.samples import SAMPLES


def delete_images(folder):
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".zip", ".ply"):
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def write_zipped(root):
    write_text(root / "TRAIN_0/anno/a_0.txt", "5,5,20,20\n6,6,20,20\n")
    (root / "TRAIN_0/zips").mkdir()
    with zipfile.ZipFile(root / "TRAIN_0/zips/a_0.zip", "w") as archive:
        for frame in range(2):
            archive.write(write_image(root.parent / "frame.jpg", box=(5 + frame, 5, 20, 20)), f"{frame}.jpg")


LAYOUTS = {name: write for name, (write, _) in SAMPLES.items() if name != "co3d"} | {
    "zipped": write_zipped,
    "co3d": lambda root: shutil.copytree(CO3D, root),
    "cityscapes": lambda root: write_cityscapes(root, [19]),
    "table": lambda root: write_table(root, {"a": "train"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frame_that_is_only_in_the_pack_exists_and_stays(tmp_path, layout):
    def seen():
        index = indexer.open(tmp_path / "index")
        tables = [index.table(name).drop(*unstable, strict=False).collect() for name in ("frames", "boxes")]
        return [table.write_json() for table in tables], epoch(index, recipes.imagenet_eval(size=8), split="all")

    # A zip that is gone has no offsets, and ImageNet's sizes are only known after a check.
    unstable = {"imagenet": ["width", "height"]}.get(layout, ["zip_offset", "zip_length"])
    LAYOUTS[layout](tmp_path / "data")
    path = indexer.build(tmp_path / "index", tmp_path / "data").path
    indexer.pack(path, workers=1)
    tables, batches = seen()
    delete_images(tmp_path / "data")
    for step in (
        lambda: None,
        lambda: indexer.build(path),
        lambda: indexer.build(path, force=True),
        lambda: indexer.pack(path),
        lambda: indexer.check(path, decode=True, update=True),
        lambda: indexer.build(path, prune=True),
    ):
        step()
        tables_now, batches_now = seen()
        assert tables_now == tables
        assert_same(by_sample(batches_now), by_sample(batches))


def test_workers_read_the_frames_that_are_only_packed(root, index, monkeypatch):
    expected = indexer.pack(index).frames.collect()
    delete_images(root)
    monkeypatch.setattr("indexer.parallel._INLINE_S", 0)
    assert indexer.build(index.path, force=True, workers=2).frames.collect().equals(expected)


def test_packed_frames_outlast_a_narrower_build(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2, "cat-2": 2}, test=["cat-1"])
    indexer.pack(indexer.build(tmp_path / "index", root))
    delete_images(root)
    indexer.pack(indexer.build(tmp_path / "index", root, splits="train"))
    indexer.build(tmp_path / "index", prune=True)
    assert len(epoch(indexer.build(tmp_path / "index", root), split="test")) == 6


def test_an_image_that_was_moved_to_another_class_leaves_its_old_one(tmp_path):
    root = write_classes(tmp_path / "images", ["cat/a", "cat/b", "dog/c"])
    indexer.pack(indexer.build(tmp_path / "index", root))
    (root / "cat/a.jpg").unlink()
    (root / "cat/b.jpg").rename(root / "dog/b.jpg")
    assert set(indexer.build(tmp_path / "index").frames.collect()["path"]) == {"cat/a.jpg", "dog/b.jpg", "dog/c.jpg"}


def test_pruning_spares_the_only_copy_of_a_removed_dataset(root, tmp_path, caplog):
    path = indexer.build(tmp_path / "index", [root, write_got10k(tmp_path / "got", {"a": 2})]).path
    packed = indexer.pack(path).generation
    delete_images(root)
    indexer.build(path, remove="lasot", prune=True)
    assert (packed.exists(), "only copy" in caplog.text) == (True, True)
    indexer.build(path, prune=True, force=True)
    assert not packed.exists()


WRITERS = {"coco": ("export", "coco"), "show": ("show",), "html": ("info",)}


@pytest.mark.parametrize("writer", WRITERS)
def test_outputs_replace_only_earlier_outputs(root, index, tmp_path, framedex, writer):
    def write(out, *flags):
        return framedex(
            *WRITERS[writer], index.path, *{"show": ["--out"], "html": ["--html"]}.get(writer, []), out, *flags
        )

    notes, own = write_text(tmp_path / "notes.jpg", "mine"), tmp_path / "own.jpg"
    (tmp_path / "link.jpg").symlink_to(root / "testing_set.txt")
    before = contents(tmp_path)
    for out in (root / "cat/cat-1/img/00000002.jpg", tmp_path / "link.jpg", index.path / "boxes/new.jpg"):
        assert "never overwritten" in write(out, "--force").err
    if writer != "show":
        for out in (root / "cat/cat-1/groundtruth.txt", index.path / "manifest.json"):
            assert "never overwritten" in write(out, "--force").err
    assert (write(notes).code, "--force" in write(notes).err) == (1, True)
    assert contents(tmp_path) == before
    assert [write(own).code, write(own).code, write(notes, "--force").code] == [0, 0, 0]
    assert notes.read_bytes() == own.read_bytes()


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_a_sheet_of_any_type_replaces_an_earlier_one(index, tmp_path, framedex, suffix):
    assert [framedex("show", index.path, "--count", 1, "--out", tmp_path / f"a.{suffix}").code for _ in range(2)] == [
        0,
        0,
    ]


def test_an_export_that_was_indexed_belongs_to_its_dataset(index, tmp_path, framedex):
    framedex("export", "coco", index.path, tmp_path / "export.json")
    indexer.build(index.path, Source(tmp_path / "export.json", options={"images": "lasot"}))
    assert "never overwritten" in framedex("export", "coco", index.path, tmp_path / "export.json").err


def test_records_of_another_program_are_not_replaced(tmp_path, framedex):
    write_cityscapes(tmp_path / "data", [19])
    index = indexer.build(tmp_path / "index", tmp_path / "data")
    (split,) = index.sequences.collect()["split"].unique()
    theirs = write_text(tmp_path / f"out/cityscapes_{split}/00003-of-00009.record", "theirs")
    command = "export", "tfrecord", index.path, tmp_path / "out", "--set", split
    assert (framedex(*command).code, theirs.exists()) == (1, True)
    assert [framedex(*command, "--force").code, framedex(*command).code] == [0, 0]


@pytest.mark.parametrize("theirs", ["data", "index", "picture"])
def test_the_demo_refuses_what_it_did_not_make(root, tmp_path, framedex, theirs):
    folder = tmp_path / "project"
    {
        "data": lambda: shutil.copytree(root, folder / "data/lasot"),
        "index": lambda: indexer.build(folder / "index", root),
        "picture": lambda: write_image(folder / "pairs.png"),
    }[theirs]()
    before = contents(folder)
    assert (framedex("demo", folder).code, contents(folder)) == (1, before)


def test_a_build_refuses_a_folder_that_only_looks_like_an_index(root, index, tmp_path):
    for name in ("0", "draft"):
        essay = write_text(tmp_path / f"run-{name}/generations/{name}/essay.txt", "mine")
        with pytest.raises(FramedexError, match="is not an index"):
            indexer.build(essay.parents[2], root, prune=True)
        assert list(contents(essay.parents[2])) == [essay]
    essay = write_text(index.path / "generations/0/essay.txt", "mine")
    indexer.build(index.path, root, force=True, prune=True)
    assert essay.exists()


def test_lists_are_kept_until_they_are_cleared(root, tmp_path, framedex):
    path, held = tmp_path / "index", write_text(root / "held.txt", "cat-2")
    framedex("build", path, root, "--list", f"val={held}")
    moved = root.rename(tmp_path / "moved")
    assert framedex("build", path, moved).code == 0
    assert drawn(indexer.open(path)) == {"cat-1", "dog-2"}
    (moved / "held.txt").unlink()
    assert "--list val=" in framedex("build", path, moved).err
    framedex("build", path, moved, "--list", "val=")
    assert drawn(indexer.open(path)) == {"cat-1", "cat-2", "dog-2"}


def test_options_are_kept_until_they_are_cleared(tmp_path, framedex):
    def box(*arguments):
        assert framedex("build", tmp_path / "index", *arguments).code == 0
        return indexer.open(tmp_path / "index").boxes.select("x1", "y1", "x2", "y2").collect().row(0)

    write_image(tmp_path / "videos/bike/1.jpg")
    write_text(tmp_path / "videos/bike/groundtruth.txt", "10,10,20,20")
    assert box(tmp_path / "videos", "--option", "box_format=xyxy") == (10, 10, 20, 20)
    moved = (tmp_path / "videos").rename(tmp_path / "moved")
    assert box(moved) == (10, 10, 20, 20)
    assert box(moved, "--option", "box_format=") == (10, 10, 30, 30)


def test_an_unrelated_source_does_not_replace_a_dataset(index, tmp_path):
    other = write_lasot(tmp_path / "other", {"pig-1": 2})
    with pytest.raises(FramedexError, match=f"framedex build .* NAME=lasot:{other}"):
        indexer.build(index.path, other)
    assert indexer.open(index.path).generation == index.generation
    assert drawn(indexer.build(index.path, other, remove="lasot")) == {"pig-1"}


def test_mining_does_not_drop_a_mined_dataset(index, tmp_path):
    def mined(**options):
        return set(indexer.mine(index.path, **options).items.collect()["dataset"])

    indexer.build(index.path, write_got10k(tmp_path / "got", {"a": 2}))
    assert mined(datasets="lasot") == {"lasot"}
    with pytest.raises(FramedexError, match="--datasets got10k lasot"):
        mined(datasets="got10k")
    assert mined(datasets="got10k", force=True) == {"got10k"}


def test_findings_and_pack_entries_outlast_a_build(root, index):
    def drawn_paths(index):
        return set(loader.Loader(index, whole_frames(), samples=500).plan()["path"])

    frame = root / "cat/cat-1/img/00000003.jpg"
    whole = frame.read_bytes()
    frame.write_bytes(whole[:-40])
    indexer.check(index, decode=True, update=True)
    entries = indexer.pack(index.path).table("packed").collect()
    shutil.copytree(root / "cat/cat-2", root / "cat/cat-4")
    rebuilt = indexer.build(index.path)
    assert len(drawn_paths(rebuilt)) == 23
    assert rebuilt.problems.filter(severity="error").collect()["path"].to_list() == ["cat/cat-1/img/00000003.jpg"]
    assert rebuilt.table("packed").collect().equals(entries)
    assert indexer.build(index.path).generation == rebuilt.generation
    frame.write_bytes(whole)
    assert len(drawn_paths(indexer.build(index.path))) == 24


def test_pruning_spares_a_generation_while_a_process_holds_it(root, tmp_path):
    def build_and_prune(*sources):
        subprocess.run([sys.executable, "-m", "framedex", "build", tmp_path / "index", *sources, "--prune"], check=True)

    index = indexer.pack(indexer.build(tmp_path / "index", root))
    batches, generation = loader.Loader(index, whole_frames(), samples=8), index.generation
    del index
    build_and_prune(write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 9, 9)}]}))
    assert len(list(batches)) == 8
    del batches
    gc.collect()
    build_and_prune()
    assert not generation.exists()


def test_files_to_send_on_hold_no_absolute_path(root, tmp_path, framedex):
    elsewhere = tmp_path / "my pictures"
    labels = write_coco(elsewhere, "train", ["a.jpg", "b.jpg"]).rename(write_text(tmp_path / "labels/train.json", ""))
    (elsewhere / "b.jpg").unlink()
    index = indexer.build(tmp_path / "index", [root, Source(labels, options={"images": str(elsewhere)})])
    framedex("export", "coco", index.path, tmp_path / "out/all.json")
    content = json.loads((tmp_path / "out/all.json").read_text())
    assert all(
        (tmp_path / "out" / content["info"]["image_root"] / each["file_name"]).exists() for each in content["images"]
    )
    shutil.rmtree(root)  # Its thumbnails' error names the root.
    framedex("info", index.path, "--html", tmp_path / "out/page.html")
    for file in ("all.json", "page.html"):
        assert tmp_path.parent.name not in (tmp_path / "out" / file).read_text()


def test_a_packed_dataset_outlives_an_emptied_root(root, index):
    expected = indexer.pack(index).boxes.collect(), drawn(index)
    shutil.rmtree(root)
    root.mkdir()
    for force in (False, True):
        index = indexer.build(index.path, force=force)
        assert index.boxes.collect().equals(expected[0])
        assert (drawn(index), len(epoch(index))) == (expected[1], 6)


@pytest.mark.parametrize("original", ["cut off", "of another root"])
def test_pruning_does_not_take_another_file_of_that_name_for_the_original(root, index, tmp_path, original):
    packed = indexer.pack(index).generation
    if original == "cut off":
        (frame := root / "cat/cat-2/img/00000002.jpg").write_bytes(frame.read_bytes()[:300])
    else:
        root = root.rename(tmp_path / "other")
        write_image(root / "cat/cat-2/img/00000002.jpg", box=(1, 1, 40, 40))
    gc.collect()
    indexer.build(index.path, root, prune=True)
    assert packed.exists()


def test_a_packed_frame_that_is_deleted_with_its_line_shifts_no_box(tmp_path):
    for frame in range(4):
        write_image(tmp_path / f"videos/a/{frame}.jpg")
    boxes = write_text(tmp_path / "videos/a/groundtruth.txt", "".join(f"{frame},1,9,9\n" for frame in range(4)))
    index = indexer.pack(indexer.build(tmp_path / "index", tmp_path / "videos"))
    (tmp_path / "videos/a/1.jpg").unlink()
    boxes.write_text(boxes.read_text().replace("1,1,9,9\n", ""))
    index = indexer.build(index.path)
    rows = index.boxes.join(index.frames, on="frame").select("path", "x1").collect().rows()
    assert sorted(rows) == [(f"a/{frame}.jpg", frame) for frame in (0, 2, 3)]


def test_a_packed_image_that_is_moved_and_renamed_has_one_class(tmp_path):
    root = write_classes(tmp_path / "classes", ["cat/a", "dog/c"])
    write_image(root / "cat/b.jpg", box=(1, 1, 30, 30))
    index = indexer.pack(indexer.build(tmp_path / "index", root))
    (root / "cat/b.jpg").rename(root / "dog/d.jpg")
    assert sorted(indexer.build(index.path).frames.collect()["path"]) == ["cat/a.jpg", "dog/c.jpg", "dog/d.jpg"]
