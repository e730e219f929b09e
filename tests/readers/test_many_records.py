"""The shortcuts for many small records give what the plain ways do."""

import json
import tracemalloc
from contextlib import closing
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from indexer.parsing.json_records import loads_except_records
from indexer.store import writer
from tests.datasets import write_text
from tests.readers.tables import column, faults


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except json.JSONDecodeError:
        return "not JSON"
    except ValueError as error:
        return str(error)


def owner_of(record):
    owner = record.get("id") if isinstance(record, dict) else None
    return owner if isinstance(owner, int | str) else None


def parsed_whole(text):
    document = json.loads(text)
    if isinstance(document, dict) and isinstance(document.get("a"), list):
        document["a"] = [(owner_of(record), record) for record in document["a"]]
    return document


def parsed_by_records(text):
    document = loads_except_records(text, "a", "id", lambda record: None)
    if isinstance(document, dict) and isinstance(document.get("a"), list):
        document["a"] = [(owner, json.loads(record)) for owner, record in document["a"]]
    return document


def test_json_is_parsed_by_records_as_it_is_whole():
    records = [
        '{"id":10,"b":[1.5]}',
        '{"b":"}","id" : 2 }',
        '{"b":"id","id":3,"id":"4"}',
        '{"id":5,"b":{"id":6}}',
        '{"id":7,"\\u0069d":8}',
        '{"id":9.5}, "],", [ ]',
    ]
    random, clean = Random(0), f' {{ "b" : [ 1 ] ,\n"a":[{" ,".join(records)}],"c":{{}} }} '
    texts = [clean, "{}", "[1]", '{"a":[]}', '{"a":null}', *(clean[:end] for end in range(len(clean)))]
    for _ in range(3000):
        at = random.randrange(len(clean))
        texts.append(clean[:at] + random.choice(["", *'{}[],:" 01-\\\f']) + clean[at + random.randrange(2) :])
    expected = [outcome(parsed_whole, text) for text in texts]
    assert [outcome(parsed_by_records, text) for text in texts] == expected
    assert 100 < expected.count("not JSON") < len(texts) - 100


@pytest.mark.parametrize("image_id", [0, 9])
@pytest.mark.parametrize(
    ("damage", "cause"), [("1,,1", "1,,1"), ("9" * 5000, "thousands of digits")], ids=["comma", "digits"]
)
def test_a_fault_within_an_annotation_costs_only_that(root, build, image_id, damage, cause):
    sound = '{"id": 1, "image_id": 0, "bbox": [1, 1, 5, 5]}'
    faulty = f'{{"id": 2, "image_id": {image_id}, "bbox": [{damage}, 5, 5]}}'
    write_text(
        root / "a.json", f'{{"images": [{{"id": 0, "file_name": "a.jpg"}}], "annotations": [{faulty}, {sound}]}}'
    )
    index = build(root, "coco")
    assert column(index.boxes, "track") == [1]
    ((path, severity, message),) = faults(index, "damaged_file", "path", "severity", "message")
    assert (path, severity) == ("a.json", "error")
    assert cause in message


def test_a_fault_between_the_annotations_has_its_line(root, build):
    write_text(root / "val.json", '{"images": [{"id": 0, "file_name": "a.jpg"}]}')
    write_text(root / "train.json", '{"images": [],\n"annotations": [\n{"id": 1}\n{"id": 2}]}')
    assert faults(build(root, "coco"), "damaged_file", "path", "line") == [("train.json", 4)]


@pytest.mark.parametrize(("depth", "refused"), [(64, []), (65, [("train.json",)])])
def test_nesting_within_an_annotation(root, build, depth, refused):
    write_text(root / "val.json", '{"images": [{"id": 0, "file_name": "a.jpg"}]}')
    nested = "[" * (depth - 3) + "]" * (depth - 3)
    write_text(root / "train.json", f'{{"images": [], "annotations": [{{"image_id": 0, "bbox": {nested}}}]}}')
    assert faults(build(root, "coco"), "over_limit", "path") == refused


def test_polygons_are_never_all_held_as_objects(root, build):
    images = [{"id": id, "file_name": f"{id}.jpg", "width": 8, "height": 8} for id in range(100)]
    polygon = [1.25, 1.25, 5.25, 1.25, 5.25, 5.25] * 100
    boxes = [{"id": id, "image_id": id, "bbox": [1, 1, 4, 4], "segmentation": [polygon]} for id in range(100)]
    write_text(root / "train.json", json.dumps({"images": images, "annotations": boxes}))
    build(root, "coco")  # This imports what building needs.
    tracemalloc.start()
    try:
        index = build(root, "coco")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(column(index.table("masks"), "track")) == 100
    assert peak < 24 * 100 * len(polygon)  # A float alone takes 24 bytes.


def test_row_groups_do_not_depend_on_the_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "ROWS_PER_GROUP", 4)
    table = pa.table({"number": range(14)})
    with closing(writer.Groups(tmp_path / "a.parquet", table.schema)) as groups:
        for start, end in ((0, 1), (1, 1), (1, 4), (4, 13), (13, 14)):
            groups.add(table[start:end])
    with pq.ParquetFile(tmp_path / "a.parquet") as file:
        assert [len(file.read_row_group(group)) for group in range(file.num_row_groups)] == [4, 4, 4, 2]
        assert file.read() == table
