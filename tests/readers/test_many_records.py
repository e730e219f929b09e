"""The shortcuts for many small records give what the plain ways do."""

import json
import tracemalloc
from contextlib import closing
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from indexer.media.rle import from_segmentation
from indexer.parsing.json_records import loads_shrinking
from indexer.readers.coco.segmentations import mask_of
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


def plainly_shrunk(text):
    document = json.loads(text)
    if isinstance(document, dict) and isinstance(document.get("a"), list):
        document["a"] = list(map(repr, document["a"]))
    return document


def test_json_is_parsed_by_records_as_it_is_whole():
    random, clean = Random(0), ' { "b" : [ 1 ] ,\n"a":[{"a": [2]} , "],", [ ],3],"c":{}, "\\u0061" : [ 4,5 ] } '
    texts = [clean, "", "{}", "[1]", '{"a":[]}', '{"a":null}', *(clean[:end] for end in range(len(clean)))]
    for _ in range(3000):
        at = random.randrange(len(clean))
        texts.append(clean[:at] + random.choice(["", *'{}[],:" 1\f']) + clean[at + random.randrange(2) :])
    expected = [outcome(plainly_shrunk, text) for text in texts]
    assert [outcome(loads_shrinking, text, "a", repr) for text in texts] == expected
    assert 100 < expected.count("not JSON") < len(texts) - 100


def test_a_fault_among_the_annotations_has_its_line(root, build):
    write_text(root / "val.json", '{"images": [{"id": 0, "file_name": "a.jpg"}]}')
    write_text(root / "train.json", '{"images": [],\n"annotations": [\n{"id": 1}\n{"id": 2}]}')
    assert faults(build(root, "coco"), "damaged_file", "path", "line") == [("train.json", 4)]


@pytest.mark.parametrize(("depth", "refused"), [(64, []), (65, [("train.json",)])])
def test_nesting_within_an_annotation(root, build, depth, refused):
    write_text(root / "val.json", '{"images": [{"id": 0, "file_name": "a.jpg"}]}')
    nested = "[" * (depth - 3) + "]" * (depth - 3)
    write_text(root / "train.json", f'{{"images": [], "annotations": [{{"bbox": {nested}}}]}}')
    assert faults(build(root, "coco"), "over_limit", "path") == refused


def test_plain_polygons_give_the_masks_of_checked_ones():
    random, odd = Random(0), [True, None, "1", [1], 10**30, 10**400, 3e6, float("nan"), float("inf")]
    for _ in range(500):
        counts = random.choices([0, 4, 6, 7, 8, 20], [1, 1, 9, 1, 9, 9], k=random.randrange(4))
        polygons = [[random.uniform(-9, 70) for _ in range(count)] for count in counts]
        if polygons and polygons[-1] and random.random() < 0.3:
            polygons[-1][random.randrange(counts[-1])] = random.choice(odd)
        assert outcome(mask_of, polygons, 64, 48) == outcome(from_segmentation, polygons, 64, 48)


def test_polygons_are_never_all_held_as_objects(root, build):
    images = [{"id": id, "file_name": f"{id}.jpg", "width": 8, "height": 8} for id in range(100)]
    polygon = [1.25, 1.25, 5.25, 1.25, 5.25, 5.25] * 300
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
