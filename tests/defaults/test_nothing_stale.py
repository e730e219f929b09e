"""What is derived stays valid while its source is unchanged, and is never used once that has changed."""

import json
import os
import shutil
import warnings
from functools import partial

import polars as pl
import pyarrow.parquet as pq
import pytest
import torch

import indexer
import loader
from indexer import FramedexError
from indexer.exports.coco import export_coco
from loader import recipes
from tests.batches import assert_same, by_sample
from tests.data.format.write import write_sources
from tests.datasets import box_lines, write_davis, write_image, write_lasot, write_mask, write_text
from tests.defaults.inputs import (
    FORMAT_1,
    contents,
    epoch,
    mine_by_place,
    whole_frames,
    write_classes,
    write_coco,
)
from tests.defaults.test_nothing_lost import delete_images, write_zipped
from tests.test_format import loader_of

EDITS = {
    "boxes": lambda root: write_text(root / "cat/cat-2/groundtruth.txt", box_lines([(1, 1, 9, 9)] * 6)),
    "a new flag file": lambda root: write_text(root / "cat/cat-2/nlp.txt", "a cat"),
    "a list": lambda root: write_text(root / "testing_set.txt", "cat-2"),
    "a new sequence": lambda root: shutil.copytree(root / "cat/cat-2", root / "cat/cat-4"),
    "a deleted sequence": lambda root: shutil.rmtree(root / "cat/cat-2"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_annotations_are_not_served(root, index, tmp_path, edit):
    EDITS[edit](root)
    for use in (
        lambda: epoch(index, datasets="lasot", exclude="cat-2"),
        lambda: loader.Loader(index, whole_frames(), exclude="cat-2").sample(0),
        lambda: loader.Samples(index, whole_frames(), exclude="cat-2")[0],
        lambda: export_coco(index, tmp_path / "out.json"),
    ):
        with pytest.raises(FramedexError, match=f"framedex build {index.path}"):
            use()
    assert len(epoch(indexer.open(index.path, snapshot=True), exclude="cat-2")) == 6
    assert len(epoch(indexer.build(index.path))) == 6


def test_an_edited_mask_and_an_image_in_another_class_are_edits(tmp_path):
    davis = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 9, 9)}] * 2})
    classes = write_classes(tmp_path / "classes", ["cat/a", "cat/b", "dog/c"])
    index = indexer.build(tmp_path / "index", [davis, classes])
    write_mask(davis / "Annotations/480p/a/00001.png", torch.ones(48, 64))
    shutil.copy(classes / "cat/a.jpg", classes / "dog")
    for dataset, file in (("davis", "00001.png"), ("imagenet", "dog/a.jpg")):
        with pytest.raises(FramedexError, match=f"{file} has changed"):
            epoch(index, recipes.moco_v1(size=8), datasets=dataset)


def test_copies_stray_files_and_deleted_originals_are_no_change(root, index, tmp_path):
    expected, packed = by_sample(epoch(index)), indexer.pack(index)
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    write_text(copy / "notes.txt", "mine")
    assert_same(by_sample(epoch(indexer.open(index.path, roots={"lasot": copy}))), expected)
    for change in (delete_images, shutil.rmtree):
        change(root)
        assert_same(by_sample(epoch(packed)), expected)
    assert indexer.build(index.path).generation == packed.generation


def overwrite_frames(root):
    for number in range(2, 7):
        write_image(root / f"cat/cat-2/img/{number:08d}.jpg", box=(0, 0, 64, 48))


def test_overwritten_frames_are_not_read_from_the_pack(root, index, tmp_path):
    indexer.pack(index)
    overwrite_frames(root)
    expected = by_sample(epoch(indexer.build(tmp_path / "loose", root)))
    assert indexer.check(index.path, decode=True)["kind"].to_list() == ["stale"] * 5
    rebuilt = indexer.build(index.path)
    assert_same(by_sample(epoch(rebuilt)), expected)
    assert (len(rebuilt.table("packed").collect()), len(indexer.check(rebuilt, decode=True))) == (13, 0)


def test_decoding_finds_a_change_that_keeps_the_size_and_the_time(root, index):
    indexer.pack(index)
    frame = root / "cat/cat-2/img/00000002.jpg"
    status = frame.stat()
    frame.write_bytes(frame.read_bytes().replace(b"JFIF\0\x01\x01", b"JFIF\0\x01\x02"))
    os.utime(frame, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert indexer.check(index.path, decode=True)["kind"].to_list() == ["stale"]


def with_negatives(index):
    return epoch(index, recipes.ostrack(negatives=1, min_frames=1, reference_size=8, target_size=8))


@pytest.mark.parametrize("then", ["build", "pack", "check"])
def test_the_mining_of_overwritten_frames_is_not_used(root, index, then):
    indexer.mine(indexer.pack(index) if then == "pack" else index)
    overwrite_frames(root)
    {"build": indexer.build, "pack": indexer.pack, "check": partial(indexer.check, update=True)}[then](index.path)
    with pytest.raises(FramedexError, match="mining is stale"):
        with_negatives(indexer.open(index.path))
    assert len(with_negatives(indexer.mine(index.path))) == 6


def test_a_copy_with_other_times_keeps_its_pack_and_its_mining(root, index, tmp_path):
    entries = indexer.pack(indexer.mine(index)).table("packed").collect()
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    moved = indexer.build(index.path, copy)
    assert (moved.table("packed").collect().equals(entries), len(with_negatives(moved))) == (True, 6)
    assert indexer.build(index.path).generation == moved.generation


class Counting:
    """An embedder that counts its crops."""

    crop_size, crops = 8, 0

    def __call__(self, images):
        self.crops += len(images)
        return images.flatten(1)


def test_mining_again_embeds_only_what_is_new_or_changed(root, index, tmp_path):
    def embedded(path):
        embedder = Counting()
        return indexer.mine(path, embedder=embedder).embeddings.collect(), embedder.crops

    probes = embedded(index.path)[1] - 18
    state = loader.Loader(indexer.open(index.path), whole_frames()).state_dict()
    write_text(root / "cat/cat-1/nlp.txt", "another word")
    assert len(with_negatives(indexer.build(index.path))) == 6
    loader.Loader(indexer.open(index.path), whole_frames()).load_state_dict(state)

    write_lasot(root, {"ant-1": 4})
    write_image(root / "dog/dog-2/img/00000003.jpg")
    again, crops = embedded(indexer.build(index.path).path)
    assert crops - probes == 4 + 1
    assert again.equals(embedded(indexer.build(tmp_path / "fresh", root).path)[0])


def with_other_bytes(monkeypatch):
    """As another version of pyarrow would write."""
    monkeypatch.setattr(pq, "ParquetWriter", partial(pq.ParquetWriter, compression_level=9, use_dictionary=False))


def test_equal_rows_in_other_bytes_keep_the_state_and_the_mining(index, monkeypatch):
    mined, recipe = indexer.mine(index), recipes.ostrack(negatives=1, min_frames=1)
    state = loader.Loader(mined, recipe, samples=8).state_dict()
    with_other_bytes(monkeypatch)
    rebuilt = indexer.build(index.path, force=True)
    assert len({(each.generation / "boxes/lasot.parquet").read_bytes() for each in (mined, rebuilt)}) == 2
    loader.Loader(rebuilt, recipe, samples=8).load_state_dict(state)


@pytest.fixture
def format_1(tmp_path):
    """A copy of the index that framedex 0.1 wrote, with its loads and their states."""
    loads = json.loads((FORMAT_1 / "expected.json").read_text())["loads"]
    states = json.loads((FORMAT_1 / "states.json").read_text())
    return shutil.copytree(FORMAT_1 / "index", tmp_path / "old", symlinks=True), loads, states


@pytest.mark.filterwarnings("ignore:This state is from")
def test_equal_rows_keep_what_format_1_recorded(format_1, tmp_path, monkeypatch):
    path, loads, states = format_1
    lasot, candidates, *_ = write_sources(tmp_path / "data")
    delete_images(lasot)
    with_other_bytes(monkeypatch)
    for _ in range(2):
        rebuilt = indexer.build(path, [lasot, candidates], force=True)
    for load, state in zip(loads, states, strict=True):
        batches = loader_of(rebuilt, load, batch_size=2)
        batches.load_state_dict(state)
        assert len(batches.sample(0)["sample"]) == 1
    assert len(pl.read_parquet(path / "inputs/*.parquet")) == len(rebuilt.table("inputs").collect())

    write_text(lasot / "dog/dog-1/groundtruth.txt", box_lines([(1, 1, 9, 9)] * 9))
    edited = indexer.build(path, lasot)
    with pytest.raises(FramedexError, match="tables have been rebuilt"):
        loader_of(edited, loads[0], batch_size=2).load_state_dict(states[0])
    with pytest.raises(FramedexError, match="mining is stale"):
        loader_of(edited, loads[-1], batch_size=2)


def test_a_state_of_format_1_says_what_differs_and_refuses_what_the_user_changed(format_1):
    index = indexer.open(format_1[0])
    states = json.loads((FORMAT_1 / "default_states.json").read_text())
    for recipe, options, words in (
        (recipes.ostrack(negatives=1, min_frames=1), {"samples": 8}, "nearest_tracks was 256"),
        (recipes.imagenet_eval(), {}, "samples was 21 and is 2"),
        (recipes.siam_rcnn(), {"samples": 8}, "no setting differs"),
    ):
        batches = loader.Loader(index, recipe, datasets="lasot", **options)
        with warnings.catch_warnings(record=True, action="always") as caught:
            batches.load_state_dict(states[recipe.name])
        assert [words in str(each.message) for each in caught] == [True]
        assert (batches.state_dict()["epoch"], batches.state_dict()["position"]) == (3, 1)
    for recipe, options, words in (
        (recipes.siam_rcnn(p_grey=0), {}, "p_grey was 0.25"),
        (recipes.siam_rcnn(), {"seed": 1}, "seed was 0"),
        (recipes.siam_rcnn(), {"split": "all"}, "keeps other data"),
    ):
        with pytest.raises(FramedexError, match=words):
            loader.Loader(index, recipe, datasets="lasot", samples=8, **options).load_state_dict(states["siam_rcnn"])


NEED_MORE_THAN_BOXES = {"cityscapes_motion", "co3d", "keeptrack", "lwl", "sam2"}


@pytest.mark.parametrize("name", sorted(set(recipes.__all__) - NEED_MORE_THAN_BOXES))
def test_a_state_holds_every_option_as_plain_data(tmp_path, name):
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-2": 32}))
    batches = loader.Loader(index, getattr(recipes, name)(), samples=4)
    state = json.loads(json.dumps(batches.state_dict(), allow_nan=False))
    batches.load_state_dict(state)
    state["settings"]["options"]["normalize"] ^= True  # As if its default had changed since.
    with pytest.raises(FramedexError, match="normalize was"):
        batches.load_state_dict(state)
    with pytest.raises(FramedexError, match="Upgrade"):
        batches.load_state_dict(state | {"version": state["version"] + 1})


def test_a_table_or_column_that_an_index_lacks_is_empty_or_null(format_1):
    generation = indexer.open(format_1[0]).generation
    shutil.rmtree(generation / "vehicle")
    file = generation / "sequences/lasot.parquet"
    pq.write_table(pq.read_table(file).drop_columns("description"), file)
    before, index = contents(generation), indexer.open(format_1[0])
    assert index.sql("SELECT speed FROM vehicle").is_empty()
    assert index.sql("SELECT DISTINCT description FROM sequences").rows() == [(None,)]
    assert contents(generation) == before
    (generation / "masks/coco.parquet").unlink()
    with pytest.raises(FramedexError, match="is missing"):
        index.table("masks")


@pytest.mark.parametrize("packed", [False, True])
def test_an_image_of_another_size_than_stated_is_an_error(tmp_path, packed):
    index = indexer.build(tmp_path / "index", write_coco(tmp_path / "coco", "train", ["a.jpg"], stated=(128, 96)))
    with pytest.raises(FramedexError, match=r"64 x 48.*128 x 96"):
        epoch(indexer.pack(index) if packed else index)
    assert indexer.check(index.path, update=True).filter(kind="size_mismatch")["severity"].to_list() == ["error"]
    assert indexer.open(index.path).frames.select("width", "exists").collect().rows() == [(128, False)]


def test_a_copy_of_another_size_is_an_error_but_a_later_frame_may_differ(root, index, tmp_path):
    half = {"lasot": write_lasot(tmp_path / "half", {"cat-1": 6, "cat-2": 6, "dog-2": 6}, size=(32, 24))}
    with pytest.raises(FramedexError, match=r"32 x 24.*64 x 48"):
        epoch(indexer.open(index.path, roots=half), where=pl.col("frame") > 2)
    for _ in range(2):
        indexer.check(indexer.open(index.path, roots=half), update=True)
        assert indexer.open(index.path).frames.select("width", "exists").unique().collect().rows() == [(64, False)]

    write_image(root / "cat/cat-1/img/00000004.jpg", (60, 48))
    assert len(epoch(indexer.build(tmp_path / "again", root), where=pl.col("frame") > 2)) == 6


def test_an_image_without_boxes_may_change_its_size(tmp_path):
    root = write_classes(tmp_path / "images", ["cat/a", "dog/b"])
    indexer.check(indexer.build(tmp_path / "index", root), update=True)
    write_image(root / "cat/a.jpg", (30, 30))
    for _ in range(2):
        assert len(epoch(indexer.open(tmp_path / "index"), recipes.imagenet_eval(size=8), batch_size=1)) == 2
        indexer.check(tmp_path / "index", update=True)


def test_what_people_keep_beside_their_data_is_no_edit(tmp_path, framedex):
    root = write_classes(tmp_path / "classes", ["cat/a", "pig/b"])
    index = indexer.build(root / "index", root)
    write_text(root / "checkpoints/last.pt", "weights")
    framedex("show", index.path, "--recipe", "moco_v1", "--out", root / "sheet.png")
    assert epoch(index, recipes.imagenet_eval(size=8), samples=None)[0]["labels"].tolist() == [0, 1]


def test_a_copy_of_a_zip_is_not_read_again(tmp_path):
    write_zipped(root := tmp_path / "data")
    index = indexer.build(tmp_path / "index", root)
    os.utime(root / "TRAIN_0/zips/a_0.zip", (0, 0))
    assert indexer.build(index.path).generation == index.generation


def test_sizes_that_a_check_fills_in_leave_a_state_valid(tmp_path):
    index = indexer.build(tmp_path / "index", write_classes(tmp_path / "classes", ["cat/a", "pig/b"]))
    indexer.check(index, decode=True, update=True)
    state = loader.Loader(indexer.open(index.path), recipes.moco_v1(size=8)).state_dict()
    resumed = loader.Loader(indexer.build(index.path, force=True), recipes.moco_v1(size=8))
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state


@pytest.mark.parametrize("notices", [indexer.build, indexer.pack])
def test_a_mining_that_has_no_stamps_is_watched_from_the_next_reading_on(root, index, notices):
    indexer.build(mine_by_place(index).path, force=True)
    write_image(root / "cat/cat-2/img/00000002.jpg", box=(1, 1, 40, 40))
    with pytest.raises(FramedexError, match="framedex mine"):
        epoch(notices(index.path), recipes.ostrack(negatives=1, min_frames=1))
