"""What `folder` and `table` share, from a spreadsheet's numbers to the command line."""

import shutil

import polars as pl
import pytest

import indexer
import loader
from framedex.cli import main
from tests.batches import red_box
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows
from tests.readers.test_folder import CLEAN, CORNERS, write_video


@pytest.mark.parametrize(
    ("lines", "doubtful"),
    [
        (["8,5;6;20;16", "1.200;7;20;16", "10;8;20;16"], [2]),
        (["8\t6\t20\t16", "1,200\t7\t20\t16", "10\t8\t20\t16"], [2]),
        (["8,5;6;20;16", "1,200;7;20;16", "10;8;20;16"], []),
        (["8.5;6;20;16", "1.200;7;20;16", "10;8;20;16"], []),
        (["8,000;6,000;20,000;16,000", "1,200;7,000;20,000;16,000", "10,000;8,000;20,000;16,000"], []),
    ],
)
def test_a_thousands_mark_is_never_read_as_a_fraction(root, build, lines, doubtful):
    index = build(write_video(root, "\n".join(lines)), "folder")
    named = [(line, "thousands mark" in message) for line, message in rows(index.problems, "line", "message")]
    assert named == [(line, True) for line in doubtful]
    assert column(index.boxes.filter("valid"), "x1")[1:] == pytest.approx([10] if doubtful else [1.2, 10])


@pytest.mark.parametrize(
    ("format", "images", "file", "text"),
    [
        ("mot", "train/a/img1/%06d.jpg", "train/a/gt/gt.txt", "1;1;8,5;6;20;16;1;1;1\n2;1;1.200;6;20;16;1;1;1\n"),
        ("vot", "a/color/%08d.jpg", "a/groundtruth.txt", "8,5;6;20;16\n1.200;6;20;16\n"),
    ],
)
def test_thousands_marks_in_other_formats(root, tmp_path, format, images, file, text):
    write_text(root / file, text)
    for number in (1, 2):
        write_image(root / (images % number))
    index = indexer.build(tmp_path / "index", indexer.Source(root, format), workers=1)
    assert faults(index, "bad_line", "line") == [(2,)]
    assert column(index.boxes.filter("valid"), "x1") == [8.5]


@pytest.mark.parametrize("box_file", ["groundtruth.txt", "mine.csv"])
@pytest.mark.parametrize("layout", [",{},{},{},{}", "{};{};;{};{}", '"","{}","{}","{}","{}"', "{}\t\t{}\t{}\t{}"])
def test_an_empty_column_is_ignored(root, build, layout, box_file):
    text = "\n".join(layout.format(*line.split(",")) for line in ["x,y,w,h", *CLEAN.splitlines()])
    index = build(write_video(root, text, box_file=box_file), "folder")
    assert rows(index.boxes, *BOX) == CORNERS
    assert rows(index.problems, "kind") == []


def test_a_cell_that_is_empty_on_one_line_is_a_fault(root, build):
    index = build(write_video(root, ",8,6,20,16\n,9,,20,16\n,10,8,20,16\n"), "folder")
    assert faults(index, "bad_line", "line") == [(2,)]


def test_an_unknown_split_lists_those_of_a_table(root, build):
    write_image(root / "1.jpg")
    table = write_text(root / "t.csv", "sequence,path,x,y,w,h,split\na,1.jpg,8,6,9,9,train\nb,1.jpg,8,6,9,9,night\n")
    with pytest.raises(indexer.FramedexError, match=r"no sequence is in trian\. Its splits are: night, train\."):
        build(table, "table", splits="trian")
    assert column(build(table, "table", splits="night").sequences, "sequence") == ["b"]


@pytest.mark.parametrize("format", ["folder", "table"])
def test_options_on_the_command_line(root, tmp_path, format):
    write_image(root / "1.jpg")
    header, start = ("sequence,path,x,y,w,h\n", "a,1.jpg,") if format == "table" else ("", "")
    write_text(root / "boxes.csv", f"{header}{start}0.5,0.5,0.25,0.5\n")
    options = ["--option", "box_format=cxcywh", "--option", "normalized=true"]
    with pytest.raises(SystemExit) as ending:
        main(["build", str(tmp_path / "index"), str(root), *options])
    index = indexer.open(tmp_path / "index")
    assert (ending.value.code, index.datasets) == (0, [format])
    assert rows(index.boxes, *BOX) == [(24, 12, 40, 36)]


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_table_whose_images_lie_outside_its_root(root, tmp_path, is_absolute):
    images, path = root / "images", tmp_path / "index"
    prefix, box = images if is_absolute else "../images", (8, 6, 20, 16)
    lines = "".join(f"a,{prefix}/{name}.jpg,8,6,20,16\n" for name in ("1", "2", "later/3"))
    table = write_text(root / "labels/t.csv", f"sequence,path,x,y,w,h\n{lines}")
    write_image(images / "1.jpg", box=box)
    assert column(indexer.build(path, table, workers=1).frames, "exists") == [True, False, False]
    for name, exists in {"2": [True, True, False], "later/3": [True, True, True]}.items():
        write_image(images / f"{name}.jpg", box=box)
        index = indexer.build(path, workers=1)
        assert column(index.frames, "exists") == exists
    assert indexer.build(path, workers=1).generation == index.generation
    assert indexer.check(index, decode=True, workers=1).is_empty()

    def first_image(index):
        recipe = loader.recipes.siam_rcnn(short_edge=48, p_blur=0, p_grey=0)
        sample = loader.Loader(index, recipe, samples=1, where=pl.col("frame") == 2).sample(0)
        return sample["target_images"][0, 0], sample["target_boxes"][0, 0]

    image, corners = first_image(index)
    assert red_box(image) == pytest.approx(corners.tolist(), abs=1)
    packed = indexer.pack(index, workers=1)
    assert indexer.check(packed, decode=True, workers=1).is_empty()
    shutil.rmtree(images)
    assert first_image(packed)[0].equal(image)
