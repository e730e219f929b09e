import pytest

import loader
from indexer import FramedexError
from tests.datasets import box_lines, moving_boxes, write_image, write_text
from tests.readers.samples import BOXES, write_frames
from tests.readers.tables import BOX, column, faults, rows
from tests.readers.test_saved_variants import TABLE, TEXT, content


def write_described(folder, box_file="groundtruth.txt", sentence_file="language.txt", boxes=BOXES):
    write_frames(folder / "imgs", "%05d.jpg", range(1, boxes.count("\n") + 1))
    write_text(folder / sentence_file, " the café's cat \n")
    return write_text(folder / box_file, boxes)


def write_vast(folder, box_file="Groundtruth.txt"):
    return write_described(folder, box_file, "nlp.txt")


def write_nfs(root, fps, images, lines):
    write_frames(root / f"zebra/{fps}/zebra", "%05d.jpg", range(1, images + 1))
    text = "".join(f'0 {n} 2 {n + 20} 22 {n} {int(n == 8)} {int(n == 16)} 1 "zebra fish"\n' for n in range(lines))
    return write_text(root / f"zebra/{fps}/zebra.txt", text)


def test_tnl2k(root, build):
    write_described(root / "TNL2K_train_subset/test_015_Sord", boxes="1,2,3,4\n0,0,0,0\n")
    folder = write_described(root / "TNL2K_test_subset/Boat-Done", boxes="").parent
    write_text(folder / "groundtruth.txt", BOXES)
    for name in ("firstFrame_bbox.jpg", "imgs/0007.png", "imgs/0009.jpg", "imgs/b_1.jpg"):
        write_image(folder / name)
    index = build(root, "tnl2k")
    assert rows(index.sequences, "sequence", "split", "description") == [
        ("Boat-Done", "test", "the café's cat"),
        ("test_015_Sord", "train", "the café's cat"),
    ]
    assert [path.rpartition("/")[2] for path in column(index.frames, "path")[:3]] == ["0007.png", "0009.jpg", "b_1.jpg"]
    assert column(index.boxes, "present") == [True, True, True, True, False]
    assert not column(index.problems, "message")
    assert column(build(root / "TNL2K_test_subset", "tnl2k").sequences, "split") == ["test"]


def test_vasttrack_in_parts_with_classes_that_sound_like_splits(root, build):
    write_vast(root / "test/part-1/Train/Train-1", "groundtruth.txt")
    write_vast(root / "train/part-2/Test Tube/Test Tube-12")
    expected = [("Train-1", "test", "Train"), ("Test Tube-12", "train", "Test Tube")]
    index = build(root, "vasttrack")
    assert rows(index.sequences, "sequence", "split", "category") == expected
    assert column(index.sequences, "description") == ["the café's cat"] * 2
    for inner in ("test", "test/part-1", "test/part-1/Train"):
        assert rows(build(root / inner, "vasttrack").sequences, "sequence", "split", "category") == expected[:1]


def test_a_copy_that_may_be_the_test_set_is_trained_on_only_by_name(root, build):
    write_described(root / "a", boxes=box_lines(moving_boxes(24)))
    index = build(root, "tnl2k")
    assert "put train or test" in faults(index, "unknown_split", "message")[0][0]
    with pytest.raises(FramedexError):
        loader.Loader(index, loader.recipes.dimp(), batch_size=1, samples=1)
    assert len(list(loader.Loader(index, loader.recipes.dimp(), split="unknown", batch_size=1, samples=1))) == 1


@pytest.mark.parametrize("name", ["bike", "bike-1"])
def test_own_folders_with_imgs_are_no_published_dataset(root, build, name):
    write_described(root / name, "Groundtruth.txt", "description.txt")
    assert column(build(root, "folder").sequences, "description") == ["the café's cat"]


@pytest.mark.parametrize(
    ("path", "counts", "split", "absent"),
    [
        ("tnl2k/train-revised-annotations", (2, 603), "train", 113),
        ("vasttrack/test-annotations", (3, 342), "test", 6),
        ("uav123/10fps-group2_2", (1, 289), "test", 5),
    ],
)
def test_real_pieces(real, build, path, counts, split, absent):
    index = build(real / path, path.partition("/")[0])
    assert (len(column(index.sequences, "split")), len(column(index.boxes, "frame"))) == counts
    assert set(column(index.sequences, "split")) == {split}
    assert column(index.boxes, "present").count(False) == absent
    assert all(column(index.sequences, "description")) == path.startswith("tnl2k")
    assert column(index.frames.filter("exists"), "number") == ([*range(303, 308)] if "uav" in path else [])


def test_nfs_is_read_at_one_rate(root, build):
    write_nfs(root, 30, 3, 24)
    write_nfs(root, 240, 24, 24)
    index = build(root, "nfs")
    assert rows(index.sequences, "sequence", "split", "category") == [("zebra", "test", "zebra fish")]
    assert rows(index.boxes, *BOX, "present", "visible", "out_of_view", "occluded") == [
        (0, 2, 20, 22, True, True, False, False),
        (8, 2, 28, 22, False, False, True, False),
        (16, 2, 36, 22, True, False, False, True),
    ]
    assert not column(index.problems, "message")
    assert column(build(root, "nfs", fps=240).boxes, "x1") == list(range(24))
    with pytest.raises(FramedexError, match="30 or 240"):
        build(root, "nfs", fps=60)


@pytest.mark.parametrize(
    ("images", "lines", "lefts", "problems"),
    [
        (3, 3, [0, 1, 2], []),
        (3, 25, [0, 8, 16], []),
        (3, 16, [0, 8], []),
        (2, 40, [0, 8, 16, 24, 32], ["missing_frames"]),
        (2, 5, [0, 1, 2, 3, 4], ["missing_frames"]),
    ],
)
def test_nfs_rows_at_30_fps(root, build, images, lines, lefts, problems):
    write_nfs(root, 30, images, lines)
    write_nfs(root, 240, 0, lines if lines > 8 else 8 * lines)
    index = build(root, "nfs")
    assert (column(index.boxes, "x1"), column(index.problems, "kind")) == (lefts, problems)


def test_nfs_rows_that_fit_no_rate_are_refused(root, build):
    write_nfs(root, 30, 5, 20)
    with pytest.raises(FramedexError, match="20 rows for 5 images"):
        build(root, "nfs")


def test_a_bad_nfs_row_keeps_its_frame(root, build):
    path = write_nfs(root, 240, 3, 3)
    write_text(path, path.read_text().replace("0 1 2 21", "0 1 x 21"))
    index = build(root, "nfs")
    assert column(index.boxes.filter("valid"), "frame") == [0, 2]
    assert column(index.frames, "annotated") == [True, False, True]
    assert faults(index, "bad_line", "line") == [(2,)]


def test_the_nfs_repack_has_widths_and_heights(root, build):
    write_frames(root / "sequences/running_2", "%05d.jpg", [1])
    write_text(root / "anno/nfs_running_2.txt", "1\t2\t30\t40\n")
    index = build(root, "nfs")
    assert rows(index.boxes, "sequence", *BOX) == [("running_2", 1, 2, 31, 42)]
    assert column(index.sequences, "split") == ["test"]


@pytest.mark.parametrize("format", ["tnl2k", "nfs"])
def test_files_as_people_save_them(root, build, format):
    path = write_nfs(root, 30, 3, 24) if format == "nfs" else write_described(root / "test/a")
    clean, text = content(build(root, format)), path.read_text()
    if format == "nfs":
        text = text.replace(" ", ",").replace('"zebra,fish"', "zebra fish")
    for name, change in (TEXT | TABLE).items():
        path.write_bytes(change(text).encode())
        index = build(root, format)
        assert (content(index), column(index.problems, "message")) == (clean, []), name


@pytest.mark.parametrize("copies", [0, 2])
def test_a_lost_or_repeated_nfs_row_moves_no_box(root, build, copies):
    path = write_nfs(root, 30, 3, 24)
    lines = path.read_text().splitlines(keepends=True)
    write_text(path, "".join([*lines[:11], lines[11] * copies, *lines[12:]]))
    index = build(root, "nfs")
    assert rows(index.boxes.filter("valid"), "frame", "x1") == [(0, 0), (1, 8)]
    assert "no line lost" in faults(index, "bad_line", "message")[0][0]
