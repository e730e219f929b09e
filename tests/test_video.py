"""Frames of video files in the loader and in the commands."""

import gc
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import indexer
import loader
from indexer import FramedexError, UnreadableFile
from indexer.media.frame_store import FrameStore
from indexer.media.video_decoder import Decoder
from indexer.mining.store import Mined
from loader import parts
from tests.test_command import framedex  # noqa: F401
from tests.test_video_frames import decoded  # noqa: F401
from tests.videos import decoded_from_the_start, shown_number, write_video

LENGTH, FIRST = 30, {"boat": 0, "cat": 100}
PAIRS = ("--recipe", "atom", "--option", "reference_size=24", "--option", "target_size=24")


def write_clips(root, first=FIRST, **options):
    for name, number in first.items():
        write_video(root / f"{name}.mp4", LENGTH, first=number, **options)
        (root / f"{name}.txt").write_text("4,4,60,36\n" * LENGTH)
    return root


@pytest.fixture
def root(tmp_path):
    return write_clips(tmp_path / "data")


@pytest.fixture
def index(root):
    return indexer.build(root.parent / "index", f"folder:{root}", workers=1)


def whole_frames(**sampling):
    return loader.Recipe("whole", parts.NearFrames(**sampling), place=[parts.WholeFrames()], paint=[parts.Images()])


def shown_in(batch):
    images = torch.cat([batch["reference_images"], batch["target_images"]], dim=1).flatten(0, 1)
    return [shown_number(image.permute(1, 2, 0)) for image in images]


def planned(batches):
    return [FIRST[name] + number for name, number in batches.plan().select("sequence", "number").iter_rows()]


def assert_loads_the_planned_frames(index, workers=0):
    batches = loader.Loader(index, whole_frames(references=2, targets=3), batch_size=4, samples=12, workers=workers)
    expected = planned(batches)
    assert [number for batch in batches for number in shown_in(batch)] == expected


def test_threads_and_forks_load_the_planned_frames(index):
    assert_loads_the_planned_frames(index, workers=3)
    expected = planned(loader.Loader(index, whole_frames(), batch_size=4, samples=8))
    samples = loader.Samples(index, whole_frames(), samples=8)
    samples[0]  # It leaves a decoder open for the fork to inherit.
    batches = torch.utils.data.DataLoader(
        samples, 4, collate_fn=samples.collate, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert [number for batch in batches for number in shown_in(batch)] == expected


@pytest.mark.parametrize(
    "recipe",
    [
        loader.recipes.siam_rcnn(short_edge=48, max_size=96),
        loader.recipes.dimp(reference_size=32, target_size=32, p_grey=0.5),
        loader.recipes.clips(frames=4),
    ],
    ids=lambda recipe: recipe.name,
)
def test_a_video_gives_the_batches_that_its_frames_give_as_images(index, root, recipe):
    for name in FIRST:
        (root.parent / "stills" / name).mkdir(parents=True)
        shutil.copy(root / f"{name}.txt", root.parent / "stills")
        for number, pixels in enumerate(decoded_from_the_start(root / f"{name}.mp4")):
            Image.fromarray(pixels).save(root.parent / f"stills/{name}/{number}.png")
    stills = indexer.build(root.parent / "stills.index", f"folder:{root.parent / 'stills'}", workers=1)
    [own], [expected] = (loader.Loader(each, recipe, batch_size=4, samples=4, workers=0) for each in (index, stills))
    torch.testing.assert_close(own["target_images"], expected["target_images"], rtol=0, atol=1)  # Greys round apart.


def test_a_samples_frames_are_decoded_in_one_pass(index, decoded):  # noqa: F811
    batches = loader.Loader(index, whole_frames(references=6, targets=6), batch_size=1, samples=5, workers=0)
    for number in range(5):
        decoded.clear()
        batches.sample(number)
        assert decoded == sorted(set(decoded))
    assert len(decoded) > 10


@pytest.mark.parametrize(
    "read_all",
    [
        lambda index: [list(each) for each in loader.sequences(index)],
        lambda index: indexer.check(index, decode=True, workers=1),
        lambda index: indexer.mine(index, per_track="all", workers=3),
    ],
    ids=["sequences", "check", "mine"],
)
def test_reading_in_order_decodes_each_frame_once(index, decoded, read_all):  # noqa: F811
    read_all(index)
    assert decoded == [*range(LENGTH)] * 2


def test_few_decoders_and_no_files_stay_open(tmp_path):
    clip = write_video(tmp_path / "data/0.mp4")
    for number in range(1, 30):
        shutil.copy(clip, clip.with_stem(str(number)))
    store = FrameStore(indexer.build(tmp_path / "index", f"folder:{clip.parent}", workers=1), ["folder"])
    store.pixels(0)
    before, rows = len(os.listdir("/dev/fd")), np.random.default_rng(0).permutation(360)[:80].tolist()  # noqa: PTH208
    with ThreadPoolExecutor(4) as pool:
        assert [shown_number(each) for each in pool.map(store.pixels, rows)] == [row % 12 for row in rows]
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208
    assert sum(type(each) is Decoder and each._stream is not None for each in gc.get_objects()) <= 16


def test_harnesses_are_told_to_read_through_the_paths(index, root):
    with pytest.warns(UserWarning, match="frames in video files"):
        paths, _ = loader.compat.Got10kDataset(loader.sequences(index))["cat"]
    assert (paths[7], shown_number(paths[7].read())) == (f"{root}/cat.mp4#7", 107)


def test_each_pair_of_siam_rcnn_is_named_by_its_frames_number(index):
    batches = loader.Loader(index, loader.recipes.siam_rcnn_eval(), batch_size=1, samples=1, split="all", workers=0)
    name, number = batches.plan().filter(role="target").select("sequence", "number").row(0)
    assert next(iter(batches))["id"] == [f"{name}__0__{number:06d}"]


def test_the_commands_show_export_and_time_video_frames(framedex, index, tmp_path):  # noqa: F811
    for arguments in ((), PAIRS):
        outcome = framedex("show", index.path, "--out", tmp_path / "sheet.jpg", *arguments)
        assert (outcome.code, "mp4" in outcome.err) == (0, False), outcome.err
    outcome = framedex("export", "coco", index.path, tmp_path / "out.json")
    image = json.loads((tmp_path / "out.json").read_text())["images"][LENGTH + 7]
    assert (image["file_name"], image["frame_index"]) == ("cat.mp4", 7)
    assert "frames in video files" in outcome.out + outcome.err
    timed = framedex("bench", index.path, "--seconds", 0.02, "--batch-size", 2, "--workers", 1, "--json", *PAIRS)
    assert "Run `framedex pack`" in json.loads(timed.out)["verdict"]


def test_check_names_a_missing_video_and_a_damaged_one_once(index, root):
    assert indexer.check(index, decode=True, workers=1).is_empty()
    with av.open(str(root / "cat.mp4")) as container:
        key = [each for each in container.demux(video=0) if each.is_keyframe][1]
    data, status = bytearray((root / "cat.mp4").read_bytes()), (root / "cat.mp4").stat()
    data[key.pos + 12 : key.pos + key.size] = b"\xff" * (key.size - 12)
    (root / "cat.mp4").write_bytes(data)
    os.utime(root / "cat.mp4", ns=(status.st_atime_ns, status.st_mtime_ns))
    (root / "boat.mp4").unlink()
    found = indexer.check(index, decode=True, update=True, workers=1).filter(pl.col("kind").str.ends_with("_file"))
    assert found.select("path", "kind").rows() == [("boat.mp4", "missing_file"), ("cat.mp4", "damaged_file")]
    usable = indexer.open(index.path).frames.filter("exists").collect()["number"].to_list()
    assert {*range(8), *range(20, LENGTH)} <= set(usable) <= {*range(10), *range(20, LENGTH)}
    with pytest.raises(UnreadableFile, match=r"cat\.mp4: frame 15 is damaged"):
        index.read_frame("folder", "cat", 15)


def test_packing_says_what_it_costs_and_the_pack_stands_in_for_the_videos(framedex, index, root, decoded):  # noqa: F811
    outcome = framedex("pack", index.path, "--workers", 1)
    assert "(60) become JPEGs of quality 90" in outcome.err
    assert "lossy" in outcome.err
    assert len(decoded) <= 4 * LENGTH  # Once for the estimate, and once for the pack.
    before = index.frames.collect()
    for name in FIRST:
        (root / f"{name}.mp4").unlink()
    assert indexer.check(index.path, decode=True, workers=1).is_empty()
    (root / "cat.txt").write_text("5,5,60,36\n" * LENGTH)
    rebuilt = indexer.pack(indexer.build(index.path, f"folder:{root}", workers=1), workers=1)
    assert rebuilt.frames.collect().equals(before)
    assert_loads_the_planned_frames(rebuilt)


def test_packed_frames_take_the_native_path(tmp_path, monkeypatch):
    root = write_clips(tmp_path / "data", size=(160, 128), grain=150)
    index = indexer.pack(indexer.build(tmp_path / "index", f"folder:{root}", workers=1), quality=100, workers=1)
    monkeypatch.delattr(FrameStore, "picture")
    assert_loads_the_planned_frames(index)


def test_another_quality_is_packed_again_and_the_same_is_not(index, root, decoded, caplog):  # noqa: F811
    sizes = []
    for quality in (30, None, 30, 95):
        decoded.clear()
        sizes.append(indexer.pack(index, quality=quality, workers=1).table("packed").collect()["length"].sum())
        assert bool(decoded) == (len(sizes) in (1, 4))
    assert sizes[0] == sizes[1] == sizes[2] < sizes[3]
    write_clips(root, {"dog": 200})
    indexer.pack(indexer.build(index.path, f"folder:{root}", workers=1), workers=1)
    assert "(30) become JPEGs of quality 95" in caplog.text
    with pytest.raises(ValueError, match="from 1 to 100"):
        indexer.pack(index, quality=0.9)


def test_a_pack_of_videos_that_differ_in_size_is_estimated_closely(tmp_path, caplog):
    write_video(tmp_path / "data/a.mp4", 2, (640, 480), grain=150)
    write_video(tmp_path / "data/b.mp4", 100)
    index = indexer.pack(indexer.build(tmp_path / "index", f"folder:{tmp_path}/data", workers=1), workers=1)
    estimate = 1000 * float(re.search(r"grow by about ([\d.]+) kB", caplog.text)[1])
    assert 1 <= estimate / index.table("packed").collect()["length"].sum() < 1.25


@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_edit_that_keeps_the_size_of_a_video_shows(tmp_path, is_zipped):
    clip = write_clips(tmp_path / "data", {"cat": 0}) / "cat.mp4"
    video, room = clip.read_bytes(), 2**20

    def save(middle):
        clip.write_bytes(
            video + (2 * room + 9).to_bytes(4) + b"free" + bytes(room + 10**5) + middle + bytes(room - 10**5)
        )
        os.utime(clip, (10**9, 10**9 + middle[0]))
        return shutil.make_archive(tmp_path / "all", "zip", clip.parent) if is_zipped else clip.parent

    index = indexer.pack(indexer.build(tmp_path / "index", save(b"a"), workers=1), workers=1)
    save(b"b")
    assert indexer.check(index, workers=1).filter(path="cat.mp4")["kind"].to_list() == ["stale"] * 2  # Tables, pack


def test_a_changed_video_is_stale_and_a_copied_one_is_not(index, root):
    index = indexer.mine(indexer.pack(index, workers=1), workers=1)
    os.utime(root / "boat.mp4", (1, 1))
    write_video(root / "cat.mp4", LENGTH, first=500)
    assert indexer.check(index, workers=1).select("path", "kind").rows() == [("cat.mp4", "stale")] * 2  # Tables, pack
    with pytest.raises(FramedexError, match=r"cat\.mp4 has changed"):
        loader.sequences(index)
    index = indexer.build(index.path, f"folder:{root}", workers=1)
    assert index.table("packed").collect()["sequence"].to_list() == ["boat"] * LENGTH
    assert shown_number(index.read_frame("folder", "cat", 3)) == 503
    with pytest.raises(FramedexError, match="framedex mine"):
        Mined(index)
    assert shown_number(indexer.pack(index, workers=1).read_frame("folder", "cat", 3)) == 503
