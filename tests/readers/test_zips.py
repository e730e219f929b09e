"""A zip is read as the folder that it would unpack to."""

import os
import shutil
import zipfile
from itertools import cycle

import numpy as np
import pytest

import indexer
import loader
from indexer import limits
from indexer.plugin import Files
from tests.datasets import write_davis, write_image, write_text
from tests.readers import samples
from tests.readers.tables import BOX, column, faults, rows
from tests.videos import write_video

LAYOUTS = [name for name in samples.SAMPLES if name != "trackingnet"]  # Its frames are in zips of their own.


def zipped(folder, file, name=lambda path: path):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(filter(os.path.isfile, folder.rglob("*"))):
            archive.writestr(name(path.relative_to(folder).as_posix()), path.read_bytes())
    return file


def content(index):
    return (
        rows(index.sequences, "sequence", "split", "category"),
        rows(index.frames, "sequence", "path", "exists", "width", "mask_path"),
        rows(index.boxes, "sequence", "track", "frame", *BOX),
        rows(index.problems, "kind", "path"),
    )


@pytest.mark.parametrize(("layout", "top"), [*zip(LAYOUTS, cycle(["", "download/"]))])
def test_any_format_reads_from_a_zip(root, tmp_path, build, caplog, layout, top):
    write, format = samples.SAMPLES[layout]
    write(root)
    write_text(root / "README", "")
    file = zipped(root, tmp_path / "data.zip", lambda path: top + path)
    np.testing.assert_equal(content(build(file, format)), content(build(root, format)))
    assert "passed over" not in caplog.text


@pytest.mark.parametrize("name", [lambda path: f"./{path}", lambda path: "my data\\" + path.replace("/", "\\")])
def test_frames_and_masks_load_check_and_pack(root, tmp_path, build, name):
    write_davis(root, {"bär": [{1: (4, 4, 20 + frame, 20)} for frame in range(12)]})
    (tmp_path / "download").mkdir()
    file = zipped(root, tmp_path / "download/davis.ZIP", name)

    def batch(index):
        return next(iter(loader.Loader(index, loader.recipes.lwl(), batch_size=2, samples=2, split="all", workers=1)))

    expected, index = batch(build(root, "davis")), build(file, "davis")
    assert None not in column(index.frames, "zip_offset")
    assert indexer.check(index.path, decode=True, workers=1).is_empty()
    assert all(batch(index)[key].equal(expected[key]) for key in ("target_images", "target_masks"))
    indexer.pack(index.path, workers=1)
    assert list(file.parent.iterdir()) == [file]
    assert content(indexer.build(index.path, force=True, workers=1)) == content(index)
    file.unlink()
    assert batch(indexer.build(index.path, workers=1))["target_masks"].equal(expected["target_masks"])


def test_a_changed_zip_is_stale_and_a_copied_one_is_not(root, tmp_path, build):
    samples.otb(root)
    index = build(file := zipped(root, tmp_path / "otb.zip"), "otb")
    os.utime(file, (0, 0))
    assert indexer.build(index.path, workers=1).generation == index.generation
    write_text(root / "Man/groundtruth_rect.txt", "1,2,3,4\n" * 3)
    zipped(root, file)
    with pytest.raises(indexer.FramedexError, match="stale"):
        loader.Samples(indexer.open(index.path), loader.recipes.siam_rcnn(), samples=1, split="all")
    assert set(rows(indexer.build(index.path, workers=1).boxes, *BOX)) == {(1, 2, 4, 6)}


def test_members_that_only_move_are_found_again(root, tmp_path, build):
    samples.otb(root)
    index = build(file := zipped(root, tmp_path / "otb.zip"), "otb")
    pixels = index.read_frame("otb", "Man", 2)
    write_text(root / ".DS_Store", "shifts every member")
    zipped(root, file)
    assert (indexer.build(index.path, workers=1).read_frame("otb", "Man", 2) == pixels).all()


@pytest.mark.parametrize("member", ["../up.txt", "/absolute.txt", "Man/../../up.txt", "..\\up.txt"])
def test_an_unsafe_member_is_a_problem(root, tmp_path, build, member):
    samples.otb(root)
    with zipfile.ZipFile(file := zipped(root, tmp_path / "otb.zip"), "a") as archive:
        archive.writestr(member, "1,2,3,4")
    [(message,)] = faults(build(file, "otb"), "unsafe_path", "message")
    assert member.replace("\\", "/") in message


def test_limits_hold_for_unpacked_sizes(root, tmp_path, build, monkeypatch):
    samples.otb(root)
    image = root / "Man/img/0002.jpg"
    image.write_bytes(image.read_bytes() + bytes(50_000))
    monkeypatch.setattr(limits, "BYTES_PER_IMAGE", 20_000)
    index = build(file := zipped(root, tmp_path / "otb.zip"), "otb")
    assert faults(index, "over_limit", "path") == [("Man/img/0002.jpg",)]
    assert column(index.frames, "exists") == [True, False, True]
    with pytest.raises(indexer.UnreadableFile, match="past the limit of 20,000"):
        Files(file).read("Man/img/0002.jpg", 20_000)


def test_a_cut_off_zip_is_named(root, tmp_path):
    samples.otb(root)
    file = zipped(root, tmp_path / "otb.zip")
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(indexer.FramedexError, match=r"otb\.zip: the zip cannot be read"):
        indexer.build(tmp_path / "index", file)


def test_a_zip_inside_a_zip_is_a_problem(root, tmp_path, build):
    samples.trackingnet(root)
    index = build(zipped(root, tmp_path / "net.zip"), "trackingnet")
    assert "unpack the outer one" in faults(index, "unreadable_file", "message")[0][0]


def test_a_folder_with_only_a_datasets_zip_advises_it(root, tmp_path):
    samples.otb(unpacked := tmp_path / "deep/down/otb")
    write_image(root / "cover.jpg")
    file = zipped(unpacked, root / "otb.zip")
    shutil.rmtree(unpacked)
    with pytest.raises(indexer.FramedexError) as refusal:
        indexer.build(tmp_path / "index", root)
    assert str(refusal.value).endswith(f"give otb:{file}")


def test_a_folder_with_a_clip_and_its_exports_zip(root, tmp_path, build):
    write_text(tmp_path / "export/gt/gt.txt", "1,1,1,5,20,20,1,1,1\n2,1,2,5,20,20,1,1,1\n")
    write_video(root / "clip.mp4", 3)
    zipped(tmp_path / "export", root / "export.zip")
    index = build(root, "mot")
    assert rows(index.frames, "path", "exists") == [("clip.mp4", True)] * 3
    assert column(index.boxes, "x1") == [1, 2]
