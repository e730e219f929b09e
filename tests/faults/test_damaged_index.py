"""Damage in an index's own files gives the clean result or an error, and the command that the error names mends it.

`FRAMEDEX_FLIP_ROUNDS` and `FRAMEDEX_FLIP_SEED` make a longer or another run.
"""

import json
import logging
import os
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import indexer
import loader
from indexer import FramedexError
from indexer.store import checksums, mapped, writer
from tests.batches import assert_same, by_sample
from tests.faults.small_index import batches_of, flip, write_full_index
from tests.test_command import framedex  # noqa: F401

pytestmark = pytest.mark.xdist_group("damaged index")

FORMAT_1 = Path(__file__).parents[1] / "data/format/v1/index"
ROUNDS, SEED = int(os.environ.get("FRAMEDEX_FLIP_ROUNDS", 1)), int(os.environ.get("FRAMEDEX_FLIP_SEED", 0))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Its blocks and chunks are small, so that each file has many, as those of a large index do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checksums, "BLOCK_BYTES", 256)
        patch.setattr(writer, "ROWS_PER_GROUP", 100)
        patch.setattr(mapped, "_LONGEST_HEADER", 512)
        path = write_full_index(tmp_path_factory.mktemp("full"), frames=50)
        yield indexer.build(path, prune=True).path


@pytest.fixture(scope="module")
def clean(full):
    return everything(full)


@pytest.fixture
def path(full, tmp_path):
    return shutil.copytree(full, tmp_path / "index", symlinks=True, copy_function=os.link)


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "old", symlinks=True)


def everything(path):
    index = indexer.open(path)
    tables = {name: index.table(name).collect().rows() for name in ("boxes", "frames", "items", "embeddings")}
    near = index.neighbours("lasot", "cat-1", 0, 0, 2).rows()
    return {"batches": batches_of(path, 64), "tables": tables, "near": near}


def complaint_of_check(path):
    try:
        return " ".join(indexer.check(path, workers=1).select("path", "message").row(0))
    except FramedexError as error:
        return str(error)


def test_a_flipped_bit_anywhere_gives_the_clean_result_or_an_error_that_names_the_file(path, clean):
    random, generation = np.random.default_rng(SEED), (path / "current").resolve()
    files = sorted(file for file in generation.rglob("*") if file.is_file() and file.suffix != ".crc")
    sums = [generation / f"checksums/{name}.crc" for name in ("arrays/lasot/slots.arrow", "mining/neighbours.npy")]
    assert {file.suffix for file in files} == {".json", ".spare", ".parquet", ".arrow", ".npy", ".ann", ".pack"}
    errors = {}
    for file in [*files, *sums] * ROUNDS:
        sound, name = file.read_bytes(), file.name.removesuffix(".crc")
        flip(file, random)
        assert name in complaint_of_check(path)
        try:
            found = everything(path)
        except FramedexError as error:
            errors[file] = str(error)
            assert re.search(f"{name}.*(framedex (build|pack|mine) |Upgrade framedex)", errors[file])
        else:
            assert_same(found, clean)
        file.write_bytes(sound)
    assert {file.suffix for file in errors} >= {".json", ".parquet", ".npy", ".ann"}


@pytest.mark.parametrize(
    ("file", "column", "buffer"), [("slots", "box", 2), ("slots", "flags", 1), ("frames", "path", 1)]
)
def test_a_column_is_verified_when_it_is_first_used(path, file, column, buffer):
    file = path / f"arrays/lasot/{file}.arrow"
    data = pa.py_buffer(garbled := bytearray(file.read_bytes()))
    found = pa.ipc.open_file(data).get_batch(0)[column].buffers()[buffer]
    garbled[found.address - data.address + 43] ^= 0x40
    file.unlink()
    file.write_bytes(garbled)
    with pytest.raises(FramedexError, match=f"{file.name}.*damaged.*framedex build"):
        batches_of(path)


def test_rows_of_a_mining_are_verified_as_they_are_used(path):
    index, file = indexer.open(path), path / "mining/distances.npy"
    query = "SELECT * FROM neighbours WHERE sequence = '{}'".format
    first = index.sql(query("cat-1"))
    garbled = bytearray(file.read_bytes())
    garbled[-8] ^= 1
    file.unlink()
    file.write_bytes(garbled)
    assert index.sql(query("cat-1")).equals(first)
    with pytest.raises(FramedexError, match=r"distances\.npy.*framedex mine .* --per-track all"):
        index.sql(query("dog-1"))


def test_skipping_bad_frames_does_not_skip_a_damaged_index(path):
    flip(path / "arrays/lasot/pack.npy", np.random.default_rng(0))
    recipe = loader.recipes.atom(min_frames=1, labels=False)
    with pytest.raises(FramedexError, match=r"pack\.npy.*framedex pack"):
        list(loader.Loader(indexer.open(path), recipe, samples=256, on_error="skip", workers=0))


@pytest.mark.parametrize(
    ("file", "is_lost"),
    [
        ("manifest.json", False),
        ("manifest.spare", True),
        ("boxes/lasot.parquet", False),
        ("inputs/lasot.parquet", True),
        ("checksums/arrays/lasot/slots.arrow.crc", True),
        ("packed/lasot.parquet", False),
        ("arrays/lasot/digests.json", False),
        ("arrays/lasot/frames.arrow", False),
        ("arrays/lasot/pack.npy", True),
        ("packs/lasot/00000.parquet", False),
        ("packs/lasot/00000.pack", False),
        ("packs/lasot/00000.pack", True),
        ("mining/mining.json", False),
        ("mining/stamps-lasot.parquet", False),
        ("items/mined.parquet", True),
    ],
)
def test_the_command_that_a_fault_names_mends_it(path, clean, framedex, file, is_lost):  # noqa: F811
    (path / "current" / file).unlink() if is_lost else flip(path / "current" / file, np.random.default_rng(1))
    _, *command = re.search("`(.*)`", complaint_of_check(path))[1].split()
    assert framedex(*command).code == 0
    assert indexer.check(path, workers=1).is_empty()
    assert_same(everything(path), clean)


def test_pack_copies_only_the_damaged_entries_again(path, clean, framedex):  # noqa: F811
    shard, entries = path / "packs/lasot/00000.pack", indexer.open(path).table("packed").collect()
    data = shard.read_bytes()
    shard.unlink()
    shard.write_bytes(data[:1000] + bytes(20_000) + data[21_000:])
    hit = entries.filter((entries["offset"] < 21_000) & (entries["offset"] + entries["length"] > 1000))
    with pytest.raises(FramedexError, match=r"00000\.pack: its copy of .* is garbled; run `framedex pack"):
        batches_of(path, 256)
    result = framedex("check", path)
    assert (result.code, f"damaged in {len(hit)} of its copies" in result.out) == (1, True)
    packed = indexer.pack(path, workers=1).table("packed").collect()
    assert set(packed.filter(file="packs/lasot/00001.pack")["path"]) == set(hit["path"])
    assert_same(everything(path), clean)


def test_mine_embeds_only_the_damaged_items_again(path, clean, caplog):
    flip(path / "mining/neighbours.npy", np.random.default_rng(0))
    flip(path / "mining/raw.npy", np.random.default_rng(0))
    with caplog.at_level(logging.INFO, "framedex"):
        indexer.mine(path, per_track="all", workers=1)
    assert re.search("keep their embeddings: 14[89]", caplog.text)
    assert_same(everything(path), clean)


def test_damage_that_a_command_does_not_mend_goes_on_showing(path):
    flip(path / "mining/index.ann", np.random.default_rng(0))
    indexer.build(path, force=True, workers=1)
    with pytest.raises(FramedexError, match=r"index\.ann"):
        indexer.open(path).neighbours("lasot", "cat-1", 0, 0)


def test_a_file_that_is_lost_with_its_checksums_is_missed_by_every_later_generation(path):
    for file in ("masks/lasot.parquet", "checksums/masks/lasot.parquet.crc"):
        (path / file).unlink()
    for index in (indexer.open(path), indexer.mine(path, per_track=1, workers=1)):
        with pytest.raises(FramedexError, match=r"masks/lasot\.parquet.*missing"):
            index.table("masks")


def test_a_shard_that_is_away_for_a_while_is_not_forgotten(tmp_path):
    path = write_full_index(tmp_path)
    expected, shard = batches_of(indexer.build(path, prune=True).path), path / "packs/lasot/00000.pack"
    for file in tmp_path.glob("lasot/*/*/img/*.jpg"):
        file.unlink()
    shutil.move(shard, tmp_path / "away")
    indexer.build(path, force=True, workers=1)
    for attempt in (partial(indexer.copy, path, tmp_path / "copy"), partial(indexer.build, path, prune=True)):
        with pytest.raises(FramedexError, match=r"00000\.pack"):
            attempt()
    shutil.move(tmp_path / "away", shard)
    indexer.pack(indexer.build(path, force=True, workers=1), workers=1)
    assert_same(batches_of(indexer.build(path, prune=True).path), expected)


@pytest.mark.parametrize("file", ["boxes/lasot.parquet", "packs/lasot/00000.pack"])
def test_pruning_keeps_the_sound_copy_of_a_damaged_file(path, file):
    before = indexer.open(path).generation
    indexer.build(path, force=True, workers=1)
    flip(path / file, np.random.default_rng(0))
    with pytest.raises(FramedexError, match=f"{file} is damaged"):
        indexer.build(path, prune=True)
    assert (before / file).exists()


def test_without_the_originals_nothing_sound_is_lost_and_the_rest_is_named(tmp_path):
    path = write_full_index(tmp_path)
    expected, random = batches_of(path), np.random.default_rng(0)
    shutil.rmtree(tmp_path / "lasot")
    flip(path / "packs/lasot/00000.parquet", random)
    indexer.pack(path, workers=1)
    assert_same(batches_of(indexer.build(path, prune=True).path), expected)
    assert indexer.check(path, workers=1).is_empty()

    flip(next(path.glob("packs/lasot/*.pack")), random)
    with pytest.raises(FramedexError, match="1 of its copies are damaged and have no readable original"):
        indexer.pack(path, workers=1)
    assert len(indexer.open(path).table("packed").collect()) == 15
    indexer.check(path, update=True, workers=1)
    assert indexer.pack(path, workers=1).frames.collect()["exists"].sum() == 14
    assert "damaged_index" not in indexer.check(path, workers=1)["kind"]
    flip(path / "boxes/lasot.parquet", random)
    with pytest.raises(FramedexError, match=r"boxes/lasot\.parquet is damaged.*cannot be mended.*root is gone"):
        indexer.build(path)


def crops_of(old):
    recipe = loader.recipes.atom(min_frames=1, labels=False, negatives=0.5)
    return by_sample(loader.Loader(indexer.open(old), recipe, datasets="lasot", split="all", samples=16, workers=0))


def test_one_build_gives_format_1_its_checksums(old, caplog):
    expected = crops_of(old)
    indexer.check(old, workers=1)
    assert "has files without checksums" in caplog.text
    indexer.build(old)
    assert_same(crops_of(old), expected)
    flip(old / "arrays/lasot/slots.arrow", np.random.default_rng(0))
    with pytest.raises(FramedexError, match="does not match its checksums"):
        crops_of(old)


def test_format_1_is_not_given_checksums_for_damaged_tables(old):
    flip(old / "boxes/lasot.parquet", np.random.default_rng(0))
    for attempt in (crops_of, indexer.check, partial(indexer.copy, destination=old.with_name("copy"))):
        with pytest.raises(FramedexError, match="or another table of its dataset"):
            attempt(old)
    with pytest.raises(FramedexError, match=r"lasot\.parquet is damaged.*cannot be mended"):
        indexer.build(indexer.pack(old, datasets="coco", workers=1).path)


@pytest.mark.parametrize("bit", [24, 30, 31])
def test_format_1s_offsets_are_checked_before_they_are_used(old, bit):
    file = old / "arrays/lasot/frames.arrow"
    data = pa.py_buffer(garbled := bytearray(file.read_bytes()))
    offsets = pa.ipc.open_file(data).get_batch(0)["path"].buffers()[1]
    garbled[offsets.address - data.address + 4 * 10 + bit // 8] ^= 1 << bit % 8
    file.write_bytes(garbled)
    with pytest.raises(FramedexError, match=r"frames\.arrow.*damaged.*framedex build"):
        crops_of(old)


@pytest.mark.parametrize(("file", "from_end"), [("index.ann", 517), ("index.ann", 525), ("neighbours.npy", 1)])
def test_format_1s_mining_is_checked_before_it_is_used(old, file, from_end):
    garbled = bytearray((old / "mining" / file).read_bytes())
    garbled[-from_end] ^= 0x40
    (old / "mining" / file).write_bytes(garbled)
    for index in (indexer.open(old), indexer.build(old)):
        with pytest.raises(FramedexError, match=f"{file}.*framedex mine"):
            index.neighbours("lasot", "cat-1", 0, 0, 2)


def test_pack_mends_format_1s_lookup(old):
    expected, file = crops_of(old), old / "arrays/lasot/pack.npy"
    file.write_bytes(file.read_bytes().replace(b"<u8", b"<u4"))
    assert_same(crops_of(indexer.pack(old, datasets="lasot", workers=1).path), expected)


def test_a_manifest_cannot_lead_outside_the_index(old, framedex):  # noqa: F811
    victim, name = old.with_name("victim") / "essay.txt", "../../../../victim"
    victim.parent.mkdir()
    victim.write_text("mine")
    manifest = json.loads((old / "manifest.json").read_text())
    manifest["datasets"][name] = manifest["datasets"]["lasot"]
    (old / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(FramedexError, match="no possible name"):
        indexer.open(old)
    assert (framedex("build", old, "--remove", name).code, victim.read_text()) == (1, "mine")
