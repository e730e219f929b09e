"""A file as Windows, a spreadsheet or a person saves it gives the clean file's rows, or a problem that names it."""

import re

import pytest

from tests.readers import samples
from tests.readers.tables import column, rows

BOXES, FLAGS = ("lasot", "cat/cat-1/groundtruth.txt"), ("lasot", "cat/cat-1/full_occlusion.txt")
COVER, LIST = ("got10k", f"{samples.GOT10K}/cover.label"), ("lasot", "testing_set.txt")
MOT, INI = ("mot", "train/MOT17-02/gt/gt.txt"), ("mot", "train/MOT17-02/seqinfo.ini")
META, COCO = ("youtube_vos", "train/meta.json"), ("coco", "annotations/instances_val2017.json")
XML, REGIONS = ("imagenet_vid", f"Annotations/VID/{samples.SNIPPET}/000000.xml"), ("vot", "bag/groundtruth.txt")

TEXT = {
    "windows": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "bom and blank lines": lambda text: f"\ufeff{text}\n\n \n",
}
TABLE = {
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "  "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing commas": lambda text: re.sub(r"(?m)(?<=.)$", ",", text),
    "header": lambda text: f"x,y,w,h\n{text}",
    "title and empty row": lambda text: f"My labels,,,\n,,,\n{text}",
}
SETTINGS = {
    "colons": lambda text: text.replace("=", ": "),
    "quotes and comments": lambda text: re.sub(r"=(.*)", r' = "\1" ; checked', text),
}


def empty_rows_at_the_end(text):
    return f"{text.strip()}\n,,,\n,,,\n"


def extra_blank_line(text):
    return text.replace("\n", "\n\n", 1)


def content(index):
    return [table.collect().write_json() for table in (index.sequences, index.frames, index.tracks, index.boxes)]


@pytest.fixture
def resaved(root, build):
    def resaved(file, changes):
        """For each change: its name, the clean file's content, and the changed file's index."""
        (write, format), path = samples.SAMPLES[file[0]], root / file[1]
        write(root)
        clean, text = content(build(root, format)), path.read_text()
        for name, change in changes.items():
            saved = change(text)
            path.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
            yield name, clean, build(root, format)

    return resaved


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        *((file, TEXT | TABLE | {"empty rows": empty_rows_at_the_end}) for file in (BOXES, FLAGS, COVER, REGIONS)),
        (MOT, TEXT | TABLE),
        (INI, TEXT | SETTINGS),
        *((file, TEXT) for file in (LIST, META, COCO, XML)),
    ],
)
def test_the_same_rows(resaved, file, changes):
    for name, clean, index in resaved(file, changes):
        assert (content(index), column(index.problems, "message")) == (clean, []), name


@pytest.mark.parametrize("file", [BOXES, COVER, REGIONS, MOT])
def test_an_extra_blank_line_is_named_and_moves_nothing(resaved, file):
    [(_, clean, index)] = resaved(file, {"blank": extra_blank_line})
    assert content(index) == clean
    assert rows(index.problems, "path", "line") == [(file[1], 2)]


@pytest.mark.parametrize("file", [BOXES, FLAGS, COVER, REGIONS, MOT, LIST, META, COCO, XML])
def test_a_spoilt_file_is_named(root, resaved, file):
    changes = {"empty": lambda text: "", "fenced": lambda text: f"```\n{text}\n```"}
    if file in (BOXES, REGIONS, COCO):  # Another sequence or file keeps the dataset readable.
        samples.write_json(root / "annotations/train.json", {"images": [{"id": 1, "file_name": "other.jpg"}]})
        samples.write_text(root / "other/groundtruth.txt", "1,2,3,4\n")
    for name, _, index in resaved(file, changes):
        assert file[1] in column(index.problems, "path"), name


def test_mot_without_visibility_keeps_its_classes(resaved):
    [(_, _, index)] = resaved(MOT, {"short": lambda text: re.sub(r"(?m)[^,\n]+$", "", text)})
    assert column(index.tracks, "category") == ["pedestrian", "static person"]
