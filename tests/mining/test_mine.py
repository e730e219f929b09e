import json
import pickle
import shlex
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import indexer
from framedex.cli import main
from indexer import FramedexError
from indexer.media.frame_store import FrameStore
from indexer.mining import search
from indexer.mining.store import Mined
from tests.datasets import write_davis, write_got10k, write_lasot, write_text

TRACK = ["dataset", "sequence", "track"]
KEY = [*TRACK, "frame"]


@pytest.fixture
def index(tmp_path):
    lasot = write_lasot(tmp_path / "lasot", {"cat-1": 40, "cat-10": "##..#", "dog-1": 7, "dog-2": 3}, test=["dog-1"])
    got10k = write_got10k(tmp_path / "got10k", {"a": 4, "b": 1, "c": 9})
    davis = write_davis(tmp_path / "davis", {"pair": [{1: (4, 4, 16, 12), 2: (30, 20, 20, 20)}] * 3})
    return indexer.build(tmp_path / "index", [lasot, f"mined=got10k:{got10k}", davis], workers=1)


def random_embeddings(index, size=128):
    """Writes a shuffled file beside the index, and returns its path and its rows."""
    boxes = index.boxes.select(KEY).collect().sample(fraction=1, shuffle=True, seed=0)
    vectors = 100 + np.random.default_rng(0).standard_normal((len(boxes), size), np.float32)
    rows = boxes.with_columns(embedding=pl.Series(vectors))
    rows.write_parquet(path := index.path.with_name("embeddings.parquet"))
    return path, rows


def frames_of(index, sequence):
    return index.items.filter(sequence=sequence).collect()["frame"].to_list()


def nearest_by_hand(rows, query):
    """Each other track's nearest row, nearest first."""
    distances = np.linalg.norm(rows["embedding"].to_numpy() - np.array(query["embedding"], np.float32), axis=1)
    others = rows.with_columns(distance=distances).join(pl.DataFrame([query]).select(TRACK), on=TRACK, how="anti")
    return others.sort("distance").unique(TRACK, keep="first", maintain_order=True)


def test_items_are_visible_boxes_spread_over_their_track(index):
    mined = indexer.mine(index, per_track=4)
    assert frames_of(mined, "cat-1") == [5, 15, 25, 35]
    assert frames_of(mined, "cat-10") == [0, 1, 4]
    assert frames_of(indexer.mine(index, per_track="all"), "cat-1") == list(range(40))


def test_datasets_and_splits_limit_the_items(index):
    mined = indexer.mine(index.path, datasets="lasot", splits="train")
    assert set(mined.items.collect()["sequence"]) == {"cat-1", "cat-10", "dog-2"}
    with pytest.raises(FramedexError, match=r"leaves out davis.*--split train --datasets lasot davis"):
        Mined(mined, ["davis"])
    with pytest.raises(FramedexError, match="no split 'trian'"):
        indexer.mine(index, splits="trian")


@pytest.mark.parametrize("device", ["cpu", "cpu:0"], ids=["numpy", "torch"])
def test_stored_neighbours_are_each_groups_nearest_other_tracks(index, device, monkeypatch):
    monkeypatch.setattr(search, "TRACKS_PER_GROUP", 2)
    mined = indexer.mine(index, embeddings=random_embeddings(index)[0], device=device)
    rows = mined.embeddings.join(mined.sequences, on=["dataset", "sequence"]).collect()
    stored = mined.table("neighbours").collect().partition_by(KEY, as_dict=True)
    for query in rows.iter_rows(named=True):
        expected = nearest_by_hand(rows, query).group_by("dataset", "split").head(2).sort("distance")
        found = stored[tuple(query[name] for name in KEY)].sort("distance")
        assert found.select(f"neighbour_{name}" for name in KEY).rows() == expected.select(KEY).rows()
        np.testing.assert_allclose(found["distance"], expected["distance"], rtol=1e-5)


def test_live_neighbours_start_from_the_nearest_item_in_time(index):
    mined = indexer.mine(index, embeddings=random_embeddings(index)[0], per_track=4)
    rows = mined.embeddings.collect()
    expected = nearest_by_hand(rows, rows.filter(sequence="cat-1", frame=15).row(0, named=True)).select(KEY)
    for k in (3, 100):
        assert mined.neighbours("lasot", "cat-1", 0, 18, k).select(KEY).rows() == expected.head(k).rows()
    with pytest.raises(FramedexError, match="has no item"):
        mined.neighbours("lasot", "cat", 0, 0, 3)


@pytest.mark.parametrize("size", [3, 300])
def test_embeddings_become_128_numbers_that_keep_their_distances(index, size):
    path, rows = random_embeddings(index, size)
    both = indexer.mine(index, embeddings=path).embeddings.collect().join(rows, on=KEY, suffix="_given")
    stored, given = both["embedding"].to_numpy(), both["embedding_given"].to_numpy()
    assert stored.shape[1] == 128
    np.testing.assert_allclose(*(np.linalg.norm(each - each[0], axis=1) for each in (stored, given)), rtol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop("track"), "track"),
        (lambda rows: pl.concat([rows, rows.head(1)]), "several rows"),
        (lambda rows: rows.with_columns(dataset=pl.lit("other")), "no row names"),
        (lambda rows: rows.with_columns(embedding=pl.lit([np.nan])), "NaN"),
        (lambda rows: rows.with_columns(embedding=pl.int_ranges(pl.col("frame") + 1)), "have 1 to"),
    ],
)
def test_a_faulty_file_of_embeddings_is_named(index, spoil, message):
    path, rows = random_embeddings(index)
    spoil(rows).write_parquet(path)
    with pytest.raises(FramedexError, match=rf"embeddings\.parquet.*{message}"):
        indexer.mine(index, embeddings=path)


def test_sql_reaches_the_tables_once_they_exist(index):
    with pytest.raises(FramedexError, match="Run `framedex mine "):
        index.sql("SELECT * FROM neighbours")
    assert index.sql("SELECT COUNT(*) AS items FROM tracks").item() == 9
    mined = indexer.mine(index, per_track=1)
    assert mined.sql("SELECT COUNT(*) FROM neighbours").item() == 9 * 8
    assert len(mined.sql("SELECT distance FROM neighbours WHERE sequence = 'b' LIMIT 5")) == 5
    assert len(mined.sql("SELECT * FROM neighbours WHERE neighbour_sequence = 'b'")) == 8
    assert len(mined.sql("SELECT * FROM items JOIN embeddings USING (item)")) == 9


def test_only_changed_tables_make_the_mining_stale(index, tmp_path):
    indexer.mine(index, per_track=2, features=True)
    source = f"mined=got10k:{tmp_path / 'got10k'}"
    assert len(indexer.build(index.path, source).items.collect()) == 17
    write_got10k(tmp_path / "got10k", {"a": 5})
    rebuilt = indexer.build(index.path, source)
    assert len(Mined(rebuilt, ["lasot"]).items()) == 17
    with pytest.raises(FramedexError, match=r"stale: mined .*framedex mine \S+ --per-track 2 --features`"):
        Mined(rebuilt)


def test_after_a_removal_the_command_in_the_message_works(index):
    indexer.mine(index, per_track=2)
    rest = indexer.build(index.path, remove="davis")
    assert len(rest.table("items", "lasot").collect()) == 8
    with pytest.raises(FramedexError, match="davis was removed") as caught:
        rest.table("neighbours", "lasot")
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(str(caught.value).split("`")[1])[1:])
    assert len(indexer.open(index.path).items.collect()) == 13


def test_an_index_opened_before_a_removal_can_be_mined(index):
    indexer.build(index.path, remove="davis")
    assert indexer.mine(index, datasets="lasot", per_track=1).datasets == ["lasot", "mined"]


def test_work_whose_record_is_empty_is_done_again(index):
    write_text(index.path / "generations/mining/state.json", "")
    assert len(indexer.mine(index, per_track=1).items.collect()) == 9


def test_an_annoy_file_or_record_of_another_mining_is_refused(index):
    small, large = indexer.mine(index, per_track=1), indexer.mine(index, per_track=2)
    shutil.copyfile(small.generation / "mining/index.ann", large.generation / "mining/index.ann")
    for generation in (small.generation, large.generation):  # Format 1 has none, and they would tell first.
        shutil.rmtree(generation / "checksums")
    with pytest.raises(FramedexError, match=r"index\.ann.*not trees over 17 items"):
        large.neighbours("lasot", "cat-1", 0, 0, 3)
    record = small.generation / "mining/mining.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"metric": "angular"}))
    with pytest.raises(FramedexError, match="angular"):
        Mined(small)


def test_features_come_with_their_boxes_and_ious(index):
    mined = pickle.loads(pickle.dumps(Mined(indexer.mine(index, features=True))))
    assert not mined.features.unverified.flags.writeable  # It is still mapped, not copied.
    assert (mined.features.dtype, mined.features.shape[:2]) == (np.float16, (len(mined.boxes), 3))
    assert mined.features[:].any(axis=(2, 3, 4)).all()
    for true, copies, ious in zip(mined.boxes, mined.jitter_boxes, mined.ious, strict=True):
        for box, iou in zip(copies, ious, strict=True):
            shared = np.prod(np.minimum(true[2:], box[2:]) - np.maximum(true[:2], box[:2]))
            assert iou == pytest.approx(
                shared / (np.prod(true[2:] - true[:2]) + np.prod(box[2:] - box[:2]) - shared), 1e-4
            )
            assert 0.4 < iou < 1


def test_features_that_do_not_fit_the_disk_are_refused(index, monkeypatch):
    usage = shutil.disk_usage(index.path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(FramedexError, match=r"needs .* but the disk has 100\.0 kB"):
        indexer.mine(index, features=True)


def test_an_unreadable_frame_costs_only_its_items(index, tmp_path, caplog):
    whole = Mined(indexer.mine(index, features=True))
    (tmp_path / "davis/JPEGImages/480p/pair/00001.jpg").write_bytes(b"not a picture")
    rest = Mined(indexer.mine(index, features=True))
    kept = whole.items().remove(sequence="pair", frame=1)
    assert rest.items().select(KEY).equals(kept.select(KEY))
    np.testing.assert_array_equal(rest.features, whole.features[kept["item"]])
    assert "pair/00001.jpg" in caplog.text


@pytest.mark.parametrize(("per_track", "resumes"), [("all", True), (39, False)])
def test_interrupted_work_is_reused_for_the_same_settings(index, monkeypatch, per_track, resumes):
    elsewhere = shutil.copytree(index.path, index.path.with_name("elsewhere"), symlinks=True)
    whole = Mined(indexer.mine(elsewhere, per_track=per_track))
    frames = whole.items().n_unique(["dataset", "sequence", "frame"])
    read, picture, stop_at = [], FrameStore.picture, 70

    def counted(store, row):
        read.append(row)
        if len(read) == stop_at:
            raise KeyboardInterrupt
        return picture(store, row)

    monkeypatch.setattr(FrameStore, "picture", counted)
    with pytest.raises(KeyboardInterrupt):
        indexer.mine(index, per_track="all", workers=1)
    read, stop_at = [], None
    resumed = Mined(indexer.mine(index, per_track=per_track))
    assert len(read) == len(set(read))
    assert len(read) < frames / 2 if resumes else len(read) == frames
    np.testing.assert_allclose(resumed.embeddings, whole.embeddings, atol=1e-6)
    assert not (index.path / "generations/mining").exists()


def test_an_interrupted_search_goes_on_where_it_stopped(index, monkeypatch):
    monkeypatch.setattr(search, "_LARGEST_TASK", 32)
    whole, started, do = Mined(indexer.mine(index)), [], search.Search.__call__

    def counted(self, task):
        started.append((task.group, task.items[0]))
        if len(started) == 4:
            raise KeyboardInterrupt
        return do(self, task)

    monkeypatch.setattr(search.Search, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        indexer.mine(index, workers=1)
    np.testing.assert_array_equal(Mined(indexer.mine(index, workers=1)).neighbours, whole.neighbours)
    assert started[:6] == [(0, 0), (0, 32), (1, 0), (1, 32), (1, 32), (2, 0)]
    assert len(started) == len(set(started)) + 1


def test_the_command_says_what_it_does(index, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["mine", str(index.path), "--datasets", "lasot", "davis", "--per-track", "2", "--features"])
    out, err = capsys.readouterr()
    assert out == "davis: 4 items of 2 tracks\nlasot: 8 items of 4 tracks\n"
    assert err.index("Embedder default: ") < err.index("The features take ") < err.index("embeddings")
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["mine", str(index.path), "--per-track", "0"])


def test_mining_and_querying_do_without_torch(index):
    script = (
        "import sys, indexer; indexer.mine(sys.argv[1]).sql('SELECT * FROM neighbours'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, index.path], text=True) == "False\n"
