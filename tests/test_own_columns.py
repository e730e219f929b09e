"""Columns that a reader gives besides the built-in ones."""

import datetime
import json

import numpy as np
import polars as pl
import pytest

import indexer
import loader
from indexer import FramedexError, Source
from indexer.exports.coco import export_coco
from indexer.plugin import Frames, Job, Sequence, Track
from indexer.readers import folder
from tests.datasets import write_image, write_lasot, write_text
from tests.readers.tables import column, rows


@pytest.fixture
def data(tmp_path):
    for number in range(3):
        write_image(tmp_path / f"data/{number}.jpg")
    return tmp_path / "data"


def table_of(data, name="mine", **own):
    """The videos a and b, of three frames each."""
    cells = {"sequence": list("aaabbb"), "path": ["0.jpg", "1.jpg", "2.jpg"] * 2, "x": 8, "y": 6, "w": 20, "h": 16}
    pl.DataFrame(cells | own).write_parquet(data / f"{name}.parquet")
    return Source(data / f"{name}.parquet", name=name)


def pairs(index, **settings):
    return loader.Loader(index, loader.recipes.siam_rcnn(short_edge=48), samples=8, batch_size=8, workers=1, **settings)


@pytest.fixture
def tracks_with(data, tmp_path, monkeypatch):
    """Index one sequence of two frames for each of the given `Track.columns`."""

    def read(name, columns):
        track = Track(np.array([[1.0, 1, 9, 9]] * 2), columns=columns)
        return lambda files: Sequence(name, Frames(["0.jpg", "1.jpg"]), [track])

    def build(*given):
        jobs = [Job(f"s{at}", read(f"s{at}", columns)) for at, columns in enumerate(given)]
        monkeypatch.setattr(folder, "scan", lambda files: jobs)
        return indexer.build(tmp_path / "index", f"folder:{data}", workers=1, force=True)

    return build


@pytest.mark.parametrize("padding", [0, 6], ids=["apart", "together"])
def test_types_that_differ_between_sequences(tracks_with, padding):
    first = {"size": [1, 2], "mixed": [1, None], "parked": [True, False], "tags": [[1], {"a": "é"}], "no": [None] * 2}
    second = {"size": [0.5, np.nan], "mixed": ["x", "\ud800"], "parked": [2, None], "huge": [2**70, np.int8(1)]}
    boxes = tracks_with(first, second, {}, *[{}] * padding).boxes.head(5)
    assert boxes.select(*first, "huge").collect().to_dict(as_series=False) == {
        "size": [1.0, 2.0, 0.5, None, None],
        "mixed": ["1", None, "x", "?", None],
        "parked": [1, 0, 2, None, None],
        "tags": ["[1]", '{"a": "é"}', None, None, None],
        "no": [None] * 5,
        "huge": [None, None, str(2**70), "1", None],
    }


def test_a_built_in_name_overwrites_nothing(tracks_with, caplog):
    given = {"id": [1, 2], "frame": [7, 8], "own_frame": [3, 4], "Category": ["a", "b"], "*": [5, 6]}
    names = "frame", "id", "own_frame", "own_own_frame", "own_Category", "own_*"
    assert rows(tracks_with(given).boxes, *names) == [(0, 1, 7, 3, "a", 5), (1, 2, 8, 4, "b", 6)]
    assert "'frame' as 'own_frame'" in caplog.text


def test_misfits_and_limits(tracks_with):
    assert rows(tracks_with({"a": [1]}, {}).problems, "sequence", "kind") == [("s0", "bad_sequence")]
    with pytest.raises(FramedexError, match="past the limit of 1,024"):
        tracks_with({f"a{number}": [1, 2] for number in range(1025)})


def test_datasets_share_one_column(data, tmp_path):
    lasot, path = write_lasot(tmp_path / "lasot", {"cat-1": 2}), tmp_path / "index"
    index = indexer.build(path, [lasot, table_of(data, speed=range(6)), table_of(data, "other", speed=0.5)], workers=1)
    assert column(index.boxes, "speed") == [None] * 2 + [0, 1, 2, 3, 4, 5] + [0.5] * 6
    assert column(index.table("boxes", "lasot"), "speed") == [None] * 2
    assert index.sql("SELECT sum(speed) FROM boxes WHERE sequence = 'b'").item() == 13.5
    keys = ["dataset", "sequence", "track", "frame"]
    joined = pl.read_parquet(path / "boxes/*.parquet").join(pl.read_parquet(path / "own_boxes/mine.parquet"), keys)
    assert sorted(joined.select("speed", "sequence", "frame").rows()) == [(n, "ab"[n // 3], n % 3) for n in range(6)]

    index = indexer.build(path, table_of(data, "other"), workers=1)
    assert column(index.boxes, "speed")[2:] == [0, 1, 2, 3, 4, 5] + [None] * 6
    assert "speed" not in indexer.build(path, remove="mine").boxes.collect_schema()


def test_loaders_and_commands(data, tmp_path):
    """The other names are ones that framedex itself uses in passing."""
    day, others = datetime.date(2020, 1, 2), dict.fromkeys(("image_id", "video_id", "counts", "row", "line"), 99)
    source = table_of(data, weather=["sun"] * 3 + ["rain"] * 3, speed=range(6), day=day, **others)
    index = indexer.build(tmp_path / "index", source, workers=1)
    export_coco(index, tmp_path / "coco.json")
    assert {each["image_id"] for each in json.loads((tmp_path / "coco.json").read_text())["annotations"]} == {
        *range(1, 7)
    }
    indexer.mine(indexer.pack(index, workers=1))
    index = indexer.copy(indexer.build(index.path, prune=True), tmp_path / "copy")
    batch = next(iter(pairs(index, where=pl.col("weather") == "rain", columns=["weather", "speed", "frame", "day"])))
    assert (batch["target_weather"], batch["target_day"]) == ([["rain"]] * 8, [[day]] * 8)
    assert (batch["target_speed"] == batch["target_frame"] + 3).all()


def test_damage_is_named_and_mended(data, tmp_path):
    path = indexer.build(tmp_path / "index", table_of(data, speed=range(6)), workers=1).path
    write_text(path / "own_boxes/mine.parquet", "PAR1")
    with pytest.raises(FramedexError, match=r"own_boxes/mine.parquet.*framedex build"):
        indexer.open(path).boxes.collect()
    assert column(indexer.build(path, workers=1).boxes, "speed") == [0, 1, 2, 3, 4, 5]
