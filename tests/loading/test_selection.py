import numpy as np
import polars as pl
import pytest

import indexer
import loader
from tests.datasets import write_davis, write_got10k, write_lasot

TRAIN = {"cat-1", "cat-10", "dog-1", "GOT-10k_Train_000001", "GOT-10k_Train_000002"}


def plan(index, samples=600, **options):
    return loader.Loader(index, loader.recipes.siam_rcnn(), samples=samples, **options).plan()


@pytest.mark.parametrize(
    ("options", "sequences"),
    [
        ({}, TRAIN),
        ({"split": "train"}, TRAIN),
        ({"split": "all"}, TRAIN | {"dog-2", "GOT-10k_Val_000001"}),
        ({"split": ["val", "test"]}, {"dog-2", "GOT-10k_Val_000001"}),
        ({"split": {"lasot": "testing_set"}}, {"dog-2", "GOT-10k_Train_000001", "GOT-10k_Train_000002"}),
        ({"exclude": ["cat-1", "dog-2"]}, TRAIN - {"cat-1"}),
        ({"exclude": {"got10k": "GOT-10k_Train_000001"}}, TRAIN - {"GOT-10k_Train_000001"}),
        ({"datasets": "lasot"}, {"cat-1", "cat-10", "dog-1"}),
        ({"datasets": {"lasot": 1, "got10k": 0}}, {"cat-1", "cat-10", "dog-1"}),
        ({"datasets": ["lasot"], "where": pl.col("category") == "cat"}, {"cat-1", "cat-10"}),
    ],
)
def test_datasets_splits_and_filters_choose_sequences(index, options, sequences):
    assert set(plan(index, **options)["sequence"]) == sequences


def test_exclude_takes_a_file_and_must_name_something(index, tmp_path):
    (tmp_path / "vot.txt").write_text("cat-10\r\nGOT-10k_Train_000002\r\nGOT-10k_Train_009999\r\n")
    assert set(plan(index, exclude=str(tmp_path / "vot.txt"))["sequence"]) == TRAIN - {"cat-10", "GOT-10k_Train_000002"}
    with pytest.raises(indexer.FramedexError, match="no sequence has a name such as 'cat-7'"):
        plan(index, exclude=pl.Series(["cat-7", "cat-8"]))
    with pytest.raises(indexer.FramedexError, match="neither a file nor a sequence"):
        plan(index, exclude="vto.txt")


@pytest.mark.parametrize(
    "where",
    [
        (pl.col("category") == "dog") | (pl.col("x1") >= 10),
        pl.col("x1") > pl.col("x1").mean().over("category"),
        pl.col("frame") > pl.col("frame").shift(3),
    ],
)
def test_where_means_the_same_however_the_boxes_are_cut(index, where, monkeypatch):
    whole = plan(index, 500, where=where, datasets="lasot")
    monkeypatch.setattr("indexer.filtering.ROWS_PER_GROUP", 7)
    assert plan(index, 500, where=where, datasets="lasot").equals(whole)
    assert not plan(index, 500, datasets="lasot").equals(whole)


def test_where_keeps_exactly_the_boxes_that_a_query_gives(index):
    where = (pl.col("x1") >= 10) & (pl.col("frame") % 3 != 1)
    keys = ["sequence", "frame"]
    expected = index.boxes.filter(where, "present", pl.col("sequence").is_in(TRAIN)).select(keys).collect()
    assert set(plan(index, 3000, where=where).select(keys).rows()) == set(expected.rows())


def test_the_plan_names_the_rows_of_the_tables(index):
    rows = plan(index, 50)
    assert rows.columns == ["sample", "role", "slot", "dataset", "sequence", "track", "frame", "number", "path"]
    assert rows.select("sample", "role", "slot").rows()[:3] == [
        (0, "reference", 0),
        (0, "target", 0),
        (1, "reference", 0),
    ]
    assert len(rows.join(index.frames.collect(), on=["dataset", "sequence", "frame", "number", "path"])) == 100
    assert loader.Loader(index, loader.recipes.siam_rcnn(), samples=500).plan(50).equals(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"datasets": ["lasso"]}, "no dataset 'lasso'.*got10k, lasot"),
        ({"split": "trian"}, "no split 'trian'.*train"),
        ({"split": {"lasot": "val"}}, "no split 'val' in lasot"),
        ({"datasets": ["lasot", "got10k"], "split": "test"}, "got10k has no sequence in test"),
        ({"where": pl.col("area") > 3}, "where failed.*x1"),
        ({"where": pl.col("x1")}, "true or false"),
        ({"where": ~pl.col("out_of_view")}, r"(?s)got10k has no track.*2 removed: no box passes.*fill_null"),
    ],
)
def test_a_wrong_or_empty_choice_fails_at_once(index, options, message):
    with pytest.raises(indexer.FramedexError, match=message):
        loader.Loader(index, loader.recipes.siam_rcnn(), **options)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"workers": -1}, {"samples": 0}, {"on_error": "ignore"}, {"datasets": {"lasot": -1}}],
)
def test_wrong_arguments_are_named(index, options):
    with pytest.raises(ValueError, match=next(iter(options)).removesuffix("s")):
        loader.Loader(index, loader.recipes.siam_rcnn(), **options)


def test_an_epoch_too_short_for_one_step_is_an_error(index, small):
    with pytest.raises(ValueError, match="does not fill one step"):
        list(loader.Loader(index, small, batch_size=4, samples=7, rank=0, world_size=2))


def test_a_world_size_needs_a_rank(index, small):
    with pytest.raises(ValueError, match="rank None"):
        list(loader.Loader(index, small, world_size=2))


def test_a_held_out_dataset_that_nobody_asked_for_is_left_out_with_a_warning(tmp_path):
    roots = write_lasot(tmp_path / "a", {"cat-1": 2}), write_got10k(tmp_path / "b", {"GOT-10k_Val_000001": 2}, "val")
    with pytest.warns(UserWarning, match="got10k has no sequence that is not held out"):
        assert set(plan(indexer.build(tmp_path / "index", roots))["dataset"]) == {"lasot"}


def test_missing_split_lists_give_a_warning(tmp_path):
    root = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 20, 20)}]})
    (root / "ImageSets/2017/train.txt").unlink()
    with pytest.warns(UserWarning, match="test videos may be trained on") as caught:
        plan(indexer.build(tmp_path / "index", root))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (pl.col("number") == 3, {("cat-1", 2), ("cat-10", 2), ("dog-1", 2)}),
        ((pl.col("num_boxes") == 6) & (pl.col("frame") < 2), {("cat-10", 0), ("cat-10", 1)}),
        ((pl.col("num_frames") == 30) & pl.col("path").str.ends_with("30.jpg"), {("dog-1", 29)}),
    ],
)
def test_where_sees_the_columns_of_frames_tracks_and_sequences(index, small, where, expected):
    plan = loader.Loader(index, small, samples=200, datasets="lasot", where=where).plan()
    assert set(plan.select("sequence", "frame").rows()) == expected


def test_columns_have_the_values_of_the_tables(index, small):
    columns = ["dataset", "sequence", "track", "frame", "x1", "visible_ratio", "num_boxes", "width"]
    (batch,) = loader.Loader(index, small, batch_size=16, samples=16, columns=columns)
    found = pl.DataFrame({name: np.array(batch[f"target_{name}"])[:, 0] for name in columns}).fill_nan(None)
    tables = index.boxes.join(index.tracks, columns[:3]).join(index.frames, ["dataset", "sequence", "frame"])
    expected = found.select(columns[:4]).join(tables.collect(), columns[:4], maintain_order="left").select(columns)
    assert found.rows() == expected.rows()
    assert 0 < found["visible_ratio"].null_count() < 16


@pytest.mark.parametrize(
    ("column", "message"), [("colour", "no column 'colour'"), ("truncated", "is null in"), ("boxes", "already uses")]
)
def test_a_column_that_cannot_be_given_is_an_error(index, small, column, message):
    with pytest.raises(indexer.FramedexError, match=message):
        loader.Loader(index, small, columns=[column])
