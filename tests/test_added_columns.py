"""`indexer.add_columns`, `indexer.drop_columns` and `framedex columns`."""

import gc
import shutil

import polars as pl
import pytest

import indexer
from framedex.cli import main
from indexer import FramedexError
from tests.datasets import write_image, write_lasot, write_text
from tests.readers.tables import column, rows
from tests.test_format import FOLDER
from tests.test_own_columns import pairs

HEADER = "sequence,path,split,x,y,w,h\n"
LINES = [
    f"{name},{number}.jpg,{split},8,6,20,16\n" for name, split in (("007", "train"), ("7", "val")) for number in (1, 2)
]
WEATHER = pl.DataFrame({"dataset": "table", "sequence": ["7", "007"], "weather": ["sun", "rain"]})
LOSS = pl.DataFrame({"dataset": "table", "sequence": ["007", "7"], "track": 0, "frame": [1, 0], "loss": [0.5, 2]})


@pytest.fixture
def table(tmp_path):
    for number in range(3):
        write_image(tmp_path / f"data/{number}.jpg")
    return write_text(tmp_path / "data/boxes.csv", HEADER + "".join(LINES))


@pytest.fixture
def index(tmp_path, table):
    return indexer.build(tmp_path / "index", table, workers=1)


def test_the_keys_choose_the_table(index):
    for given in (
        WEATHER,
        LOSS,
        LOSS.drop("frame").rename({"loss": "mean"}),
        LOSS.drop("track", "dataset").rename({"loss": "blur"}),
    ):
        added = indexer.add_columns(index.path, given)
    assert rows(added.sequences, "sequence", "weather") == [("007", "rain"), ("7", "sun")]
    assert column(added.boxes, "loss") == column(added.frames, "blur") == [None, 0.5, 2, None]
    assert added.sql("SELECT mean FROM tracks JOIN sequences USING (sequence) WHERE weather = 'sun'").item() == 2
    assert "weather" not in index.sequences.collect_schema()

    settings = {"split": "all", "columns": ["weather", "blur", "loss"]}
    batch = next(iter(pairs(added, where=(pl.col("mean") < 1) & (pl.col("weather") == "rain"), **settings)))
    assert batch["target_weather"] == [["rain"]] * 8
    assert batch["target_blur"].nan_to_num(-1).tolist() == batch["target_loss"].nan_to_num(-1).tolist()
    assert set(batch["target_blur"].nan_to_num(-1).flatten().tolist()) == {-1, 0.5}


def test_pandas_and_files(index, tmp_path):
    pytest.importorskip("pandas")
    LOSS.write_parquet(parquet := tmp_path / "loss.parquet")
    text = "\ufeffLosses\r\nSequence;TRACK; Frame ;loss\r\n007;0;1,0;0,5\r\n7;0;0;2\r\n;;;\r\n"
    grouped = LOSS.to_pandas().groupby(["sequence", "track", "frame"])["loss"].mean()
    for given in (parquet, write_text(tmp_path / "loss.csv", text), LOSS.to_pandas(), grouped, LOSS.lazy()):
        assert column(indexer.add_columns(index, given).boxes, "loss") == [None, 0.5, 2, None]
        assert indexer.drop_columns(index, "loss").boxes.collect().equals(index.boxes.collect())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (LOSS.with_columns(frame=pl.Series([1, 2**40])), rf"1 of its 2 keys match no row of boxes.*'7', 0, {2**40}"),
        (WEATHER.with_columns(dataset=pl.lit("other")), "name no dataset.*'other'"),
        (pl.concat([WEATHER, WEATHER[1]]), "repeated.*'007'"),
        (LOSS.with_columns(frame=0.5), "incomplete.*'0.5'"),
        (WEATHER.with_columns(X1=1, split=2), "built in: X1, split"),
        (WEATHER.with_columns(vector=[1, 2]), "'vector' holds"),
        (WEATHER.drop("weather"), "no column besides"),
        (WEATHER.drop("sequence"), "no column sequence"),
        ("sequence,a\n007,1\n7\n", "line 3"),
    ],
)
def test_a_fault_writes_nothing(index, tmp_path, given, message):
    with pytest.raises(FramedexError, match=message):
        indexer.add_columns(index, write_text(tmp_path / "a.csv", given) if isinstance(given, str) else given)
    assert indexer.open(index.path).generation == index.generation


def test_a_name_is_replaced_whole(index, tmp_path, caplog):
    indexer.build(index.path, write_lasot(tmp_path / "lasot", {"cat-1": 2}), workers=1)
    indexer.add_columns(index, WEATHER.with_columns(camera=3))
    added = indexer.add_columns(
        index, pl.DataFrame({"dataset": ["lasot"], "sequence": "cat-1", "frame": 1, "weather": 9})
    )
    assert column(added.frames, "weather") == [None, 9, *[None] * 4]
    assert added.sequences.collect()[:, 9:].to_dict(as_series=False) == {"camera": [None, 3, 3]}
    assert "no longer has values for table" in caplog.text
    with pytest.raises(FramedexError, match="no column dataset"):
        indexer.add_columns(index, WEATHER.drop("dataset"))
    with pytest.raises(FramedexError, match=r"no added column 'x1'. It has: camera, weather"):
        indexer.drop_columns(index, ["camera", "x1"])


def test_a_column_of_the_annotations_gives_way(index, table, caplog):
    table.write_text(HEADER.replace("\n", ",weather\n") + "".join(LINES).replace("\n", ",fog\n"))
    added = indexer.add_columns(indexer.build(index.path, workers=1), WEATHER)
    assert added.boxes.collect()[:, 16:].to_dict(as_series=False) == {"own_weather": ["fog"] * 4}
    assert "now named own_weather" in caplog.text
    assert column(indexer.drop_columns(index, "weather").boxes, "weather") == ["fog"] * 4


def test_values_follow_their_rows_through_refreshes(index, table, tmp_path, caplog):
    indexer.add_columns(indexer.add_columns(index, WEATHER), LOSS)
    table.write_text(HEADER + "".join([*LINES[2:], LINES[0].replace("1.jpg", "0.jpg"), *LINES[:2]]))
    part = indexer.build(index.path, table, splits="train", workers=1)
    assert rows(part.boxes, "frame", "loss") == [(0, None), (1, None), (2, 0.5)]
    assert "1 boxes that table does not have now, as in 7" in caplog.text

    indexer.add_columns(index, WEATHER[1].rename({"weather": "sky"}))
    indexer.mine(indexer.pack(indexer.build(index.path, table, workers=1), workers=1))
    whole = indexer.copy(indexer.build(index.path, prune=True), tmp_path / "copy")
    assert column(whole.boxes, "loss") == [2, None, None, None, 0.5]
    assert rows(whole.sequences, "weather", "sky") == [("sun", None), ("rain", "rain")]
    assert "loss" not in indexer.build(index.path, table, remove="table", workers=1).boxes.collect_schema()


def test_values_stay_with_objects_whose_ids_are_only_their_places(table, tmp_path):
    def build(*lefts):
        table.write_text(HEADER + "".join(f"still,0.jpg,train,{left},6,20,16\n" for left in lefts))
        return indexer.build(tmp_path / "stills", table, force=True, workers=1)

    def values(index):
        return column(index.tracks, "of_track"), column(index.boxes, "of_box")

    index = build(1, 2, 3)
    marked = index.boxes.filter(pl.col("x1") < 3).select("sequence", "track", "frame", of_box="x1")
    indexer.add_columns(indexer.add_columns(index, marked), marked.drop("frame").rename({"of_box": "of_track"}))
    for lefts, expected in [
        ((2, 3), [2, None]),
        ((3,), [None]),
        ((2, 3), [2, None]),
        ((1, 2, 3), [1, 2, None]),
        ((3, 2, 1), [None, 2, 1]),
        ((3, 9, 1), [None, 2, 1]),  # A box that was only corrected keeps its id, and so its value.
    ]:
        assert values(build(*lefts)) == (expected, expected)


def test_frames_of_one_name_in_different_folders_keep_their_values(table, tmp_path):
    paths = [f"{number}/left.jpg" for number in range(3)]
    lines = [f"drive,{write_image(table.parent / path)},train,8,6,20,16\n" for path in paths]
    index = indexer.build(tmp_path / "drive", write_text(table, HEADER + "".join(lines)), workers=1)
    indexer.add_columns(index, index.frames.select("sequence", "frame", was="frame"))
    write_text(table, HEADER + "".join(lines[1:]))
    assert column(indexer.build(index.path, workers=1).frames, "was") == [1, 2]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(("0.5", "nan"), [0.5, None]), (("True", "NaN"), [True, None]), (("1,5E-03", "2,5E-03"), [0.0015, 0.0025])],
)
def test_cells_as_programs_write_them(index, tmp_path, cells, expected):
    file = write_text(tmp_path / "a.csv", "sequence;value\n007;{}\n7;{}\n".format(*cells))
    assert column(indexer.add_columns(index, file).sequences, "value") == expected


def test_the_cell_that_makes_numbers_text_is_named(index, tmp_path, caplog):
    indexer.add_columns(index, write_text(tmp_path / "a.csv", "sequence,loss,sky\n007,0.5,sun\n7,#DIV/0!,fog\n"))
    assert "loss is added as text, since '#DIV/0!'" in caplog.text
    assert "sky is added as text" not in caplog.text


def test_only_a_column_that_chooses_samples_invalidates_a_state(index):
    settings = {"split": "all", "where": pl.col("weather") == "rain"}
    state = pairs(indexer.add_columns(index, WEATHER), **settings).state_dict()
    pairs(indexer.add_columns(index, LOSS), **settings).load_state_dict(state)
    changed = pairs(indexer.add_columns(index, WEATHER.with_columns(weather=pl.lit("rain"))), **settings)
    with pytest.raises(FramedexError, match="filter keeps other data"):
        changed.load_state_dict(state)


def test_damage_is_named_and_a_build_says_what_is_lost(index, caplog):
    write_text(indexer.add_columns(indexer.add_columns(index, WEATHER), LOSS).path / "added_boxes/table.parquet", "")
    with pytest.raises(FramedexError, match=r"added_boxes/table.parquet.*framedex build"):
        indexer.open(index.path).boxes.collect()
    assert column(indexer.build(index.path, workers=1).sequences, "weather") == ["rain", "sun"]
    assert "added to the boxes of table are lost" in caplog.text


def test_an_index_that_is_no_longer_used_can_be_pruned(index):
    gc.disable()
    try:
        assert column(indexer.add_columns(index, WEATHER).sequences, "weather") == ["rain", "sun"]
        indexer.build(indexer.drop_columns(index, "weather").path, prune=True)
    finally:
        gc.enable()
    assert sorted(path.name for path in index.path.glob("generations/*")) == ["000001", "000003"]


def test_the_command_on_format_1(tmp_path, capsys):
    path = shutil.copytree(FOLDER / "v1/index", tmp_path / "index", symlinks=True)
    file = write_text(tmp_path / "weather.csv", "dataset,sequence,weather,wind\nlasot,cat-1,rain,3\n")
    for arguments in ([str(file)], ["--drop", "weather"]):
        with pytest.raises(SystemExit, match="0"):
            main(["columns", str(path), *arguments])
    assert capsys.readouterr().out == "sequences.weather: String\nsequences.wind: Int64\nsequences.wind: Int64\n"
    index = indexer.open(path)
    assert rows(index.sequences.drop_nulls("wind"), "sequence", "wind") == [("cat-1", 3)]
    assert len(index.items.collect())
