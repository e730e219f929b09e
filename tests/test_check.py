import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

import indexer
import loader
from indexer import parallel
from indexer.checking import dataset_check
from indexer.media import storage
from indexer.schema import TABLES
from tests.datasets import box_lines, moving_boxes, write_davis, write_got10k, write_image, write_lasot, write_text
from tests.test_command import framedex  # noqa: F401

FRAME = "cat/cat-1/img/%08d.jpg"


@pytest.fixture
def root(tmp_path):
    return write_lasot(tmp_path / "lasot", {"cat-1": 6, "dog-1": 4})


@pytest.fixture
def index(root, tmp_path):
    return indexer.build(tmp_path / "index", root).path


@pytest.fixture
def run(request):
    return request.getfixturevalue("framedex")


def found(index, **options):
    return set(indexer.check(index, **options).select("kind", "path").iter_rows())


def cut_off(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:-40])
    return whole


def drawn(index):
    return set(loader.Loader(indexer.open(index), loader.recipes.siam_rcnn(), batch_size=1, samples=300).plan()["path"])


def test_a_sound_copy_has_no_faults_and_keeps_its_digest(index, run):
    before = indexer.open(index)
    outcome = run("check", index, "--decode", "--update")
    assert (outcome.code, outcome.out) == (0, "Found no faults.\n")
    assert indexer.open(index).manifest == before.manifest
    assert indexer.check(before).columns == TABLES["problems"].names


def test_every_bad_file_is_named_in_one_pass(root, index, run):
    cut_off(root / (FRAME % 2))
    (root / (FRAME % 3)).write_bytes(b"")
    (root / (FRAME % 4)).unlink()
    by_header = {("damaged_file", FRAME % 3), ("missing_file", FRAME % 4), ("stale", "cat/cat-1/img")}
    assert found(index) == by_header
    outcome = run("check", index, "--decode", "--format", "json")
    assert outcome.code == 1
    assert {(row["kind"], row["path"]) for row in json.loads(outcome.out)} == by_header | {("damaged_file", FRAME % 2)}
    assert f"  {FRAME % 3}: the image cannot be decoded (the file is empty)" in run("check", index).out
    assert run("check", index, "--redownload").out == "cat-1\n"


def test_an_update_keeps_the_loader_off_a_frame_until_it_is_mended(root, index):
    before, everything = indexer.open(index), drawn(index)
    whole = cut_off(root / (FRAME % 2))
    indexer.check(index, decode=True, update=True)
    indexer.check(index, update=True)  # Headers alone must not clear it.
    after = indexer.open(index)
    assert after.problems.collect()["path"].to_list() == [FRAME % 2]
    assert after.frames.filter(exists=False).collect()["path"].to_list() == [FRAME % 2]
    assert after.manifest["lasot"].digest != before.manifest["lasot"].digest
    assert everything - drawn(index) == {FRAME % 2}
    assert before.frames.collect()["exists"].all()

    (root / (FRAME % 2)).write_bytes(whole)
    assert found(index, update=True) == set()
    assert drawn(index) == everything
    assert indexer.open(index).manifest == before.manifest
    assert indexer.open(index).problems.collect().is_empty()


def test_replacing_a_bad_file_makes_the_next_build_read_again(root, index):
    whole = cut_off(root / (FRAME % 2))
    indexer.check(index, decode=True, update=True)
    (root / (FRAME % 2)).write_bytes(whole)
    assert indexer.build(index, root).frames.collect()["exists"].all()


def test_files_missing_at_build_time_are_named_and_long_runs_take_one_row(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 30})
    for number in (2, *range(5, 31)):
        (root / (FRAME % number)).unlink()
    index = indexer.build(tmp_path / "index", root)
    faults = indexer.check(index, update=True)
    assert faults["path"].to_list() == [FRAME % 2, FRAME % 5]
    assert f"the next 25 files, up to {FRAME % 30}" in faults["message"][1]
    assert "missing_frames" in indexer.open(index.path).problems.collect()["kind"]


def test_frames_of_two_sizes_are_reported_and_corrected(tmp_path):
    root = write_got10k(tmp_path / "got10k", {"a": 4})
    write_image(root / "train/a/00000002.jpg", (32, 24))
    write_image(root / "train/a/00000003.jpg", (8, 6))  # Its box now lies outside.
    index = indexer.build(tmp_path / "index", root).path
    assert "32 x 24, not 64 x 48" in indexer.check(index, update=True)["message"][0]
    assert indexer.open(index).frames.collect()["width"].to_list() == [64, 32, 8, 64]
    assert drawn(index) == {f"train/a/0000000{number}.jpg" for number in (1, 2, 4)}
    assert found(index) == set()


def test_exif_orientations_are_listed_also_behind_long_metadata(root, index):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(root / (FRAME % 2), exif=exif, icc_profile=bytes(200_000))
    write_image(root / (FRAME % 3), exif=exif)
    assert found(index) == {("exif_orientation", FRAME % 2), ("exif_orientation", FRAME % 3)}


def test_only_heads_are_read_by_default(index, monkeypatch):
    read_file, spans = storage.read_file, []
    monkeypatch.setattr(storage, "read_file", lambda path, **how: spans.append(how["span"]) or read_file(path, **how))
    indexer.check(index, workers=1)
    assert spans == [(0, 4096)] * 10


def test_a_changed_annotation_is_stale_until_the_next_build(root, index, run):
    write_text(root / "dog/dog-1/groundtruth.txt", "1,1,9,9\n" * 4)
    assert "dog/dog-1/groundtruth.txt: it has changed since the build, so lasot is stale" in run("check", index).out
    indexer.build(index, root)
    assert found(index) == set()


def test_a_moved_root_is_one_error_with_the_remedy(root, index, run):
    moved = root.rename(root.with_name("a=b"))
    outcome = run("check", index)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert "--root lasot=NEW_ROOT" in outcome.err
    assert run("check", index, "--root", f"lasot={moved}").code == 0
    assert run("check", index, "--root", moved.parent).code == 2
    assert "has no dataset 'other'" in run("check", index, "--datasets", "other").err


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip_members(tmp_path, method):
    chunk, image = tmp_path / "net/TRAIN_0", write_image(tmp_path / "frame.jpg").read_bytes()
    write_text(chunk / "anno/abcdefghijk_0.txt", box_lines(moving_boxes(3)))
    (chunk / "zips").mkdir()
    with zipfile.ZipFile(chunk / "zips/abcdefghijk_0.zip", "w", method) as archive:
        archive.writestr("0.jpg", image)
        archive.writestr("1.jpg", image[:-20])
    index, member = indexer.build(tmp_path / "index", chunk.parent), "TRAIN_0/zips/abcdefghijk_0.zip/%d.jpg"
    assert found(index, decode=True) == {("damaged_file", member % 1), ("missing_file", member % 2)}
    with mock.patch.object(storage, "read_image", wraps=storage.read_image) as read_whole:
        assert found(index, workers=1) == {("missing_file", member % 2)}
    assert [Path(call.args[0]).name for call in read_whole.call_args_list] == ["2.jpg"]


def test_a_bad_mask_spoils_its_frame(tmp_path):
    root = write_davis(tmp_path / "davis", {"bear": [{1: (4, 4, 20, 20)}] * 3})
    index = indexer.build(tmp_path / "index", root).path
    cut_off(root / "Annotations/480p/bear/00001.png")
    write_image(root / "JPEGImages/480p/bear/00002.jpg", (32, 24))
    faults = found(index, decode=True, update=True)
    assert ("damaged_file", "Annotations/480p/bear/00001.png") in faults
    assert ("size_mismatch", "Annotations/480p/bear/00002.png") in faults
    assert indexer.open(index).frames.collect()["exists"].to_list() == [True, False, False]


def test_overlapping_splits_and_unusable_tracks(tmp_path):
    root = write_lasot(tmp_path / "one", {"cat-1": 2, "cat-2": "..", "cat-3": 2, "cat-4": 2}, test=["cat-1"])
    write_text(root / "training_set.txt", "cat-1\ncat-2\ncat-3\ncat-4\n")
    other = write_lasot(tmp_path / "two", {"cat-3": 2, "cat-4": 3}, test=["cat-3", "cat-4"])
    index = indexer.build(tmp_path / "index", [f"one=lasot:{root}", f"two=lasot:{other}"])
    assert indexer.check(index).select("dataset", "sequence", "kind").rows() == [
        ("one", "cat-1", "train_test_overlap"),
        ("one", "cat-2", "unusable_track"),
        ("one", "cat-3", "train_test_overlap"),
    ]
    shutil.rmtree(root)
    assert found(index, datasets="two") == set()


def test_processes_find_the_same_from_small_work_items(root, index, monkeypatch):
    cut_off(root / (FRAME % 5))
    alone, sizes = indexer.check(index, decode=True, workers=1), []

    def measured(function, items, workers, unmeasured=parallel.map_in_order):
        items = list(items)
        sizes.extend(len(pickle.loads(pickle.dumps(item)).files) for item in items)
        return unmeasured(function, items, workers)

    monkeypatch.setattr(parallel, "_INLINE_S", 0)
    monkeypatch.setattr(dataset_check, "_FILES_PER_ITEM", 4)
    monkeypatch.setattr(parallel, "map_in_order", measured)
    assert len(alone) == 1
    assert indexer.check(index, decode=True, workers=2).equals(alone)
    assert sizes == [4, 4, 2]


def test_torch_is_never_imported(index):
    code = "import sys, indexer; indexer.check(sys.argv[1], decode=True, update=True); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, index], check=False).returncode == 0
