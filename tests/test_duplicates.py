import json
import os
import shutil

import av
import cv2
import numpy as np
import polars as pl
import pytest
from PIL import Image

import indexer
import loader
from framedex.cli import main
from indexer import FramedexError
from tests.test_report import Page, text

WIDTH, HEIGHT = 128, 96


def texture(seed, width=WIDTH):
    coarse = np.random.default_rng(seed).integers(30, 226, (HEIGHT // 12, width // 12, 3), np.uint8)
    return cv2.resize(coarse, (width, HEIGHT), interpolation=cv2.INTER_CUBIC)


def pan(seed, count=30, step=3):
    scene = texture(seed, WIDTH + step * count)
    return [scene[:, step * at : step * at + WIDTH] for at in range(count)]


def recording(seed, count=24, side=7, scene=None):
    """Something small crosses the view of one fixed camera, with sensor noise."""
    random, frames = np.random.default_rng(seed), []
    for x, y in np.linspace(*random.integers(4, (WIDTH - 12, HEIGHT - 12), (2, 2)), count).astype(int):
        frame = (texture(0) if scene is None else scene) + random.integers(0, 4, (HEIGHT, WIDTH, 1), np.uint8)
        frame[y : y + side, x : x + side] = 255
        frames.append(frame)
    return frames


def halved(frames):
    return [cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for frame in frames]


def boxed(frames):
    return [np.pad(frame, ((16, 16), (0, 0), (0, 0))) for frame in frames]


def write_frames(folder, frames, quality=40):
    folder.mkdir(parents=True, exist_ok=True)
    for at, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{at:04d}.jpg", quality=quality)


def write_table(root, sequences):
    """A name that starts with `test` is held out. A sequence is a list of frames, or a video file with its length."""
    rows = []
    for number, (name, frames) in enumerate(sequences.items()):
        if isinstance(frames, tuple):
            paths = [frames[0]] * frames[1]
        else:
            write_frames(root / str(number), frames, 90 if name.startswith("test") else 40)
            paths = [f"{number}/{at:04d}.jpg" for at in range(len(frames))]
        rows += [(name, path, at, "test" if name.startswith("test") else "train") for at, path in enumerate(paths)]
    table = pl.DataFrame(rows, ["sequence", "path", "frame", "split"], orient="row").with_columns(x=9, y=9, w=24, h=24)
    table.write_csv(root / "boxes.csv")
    return f"{root.name}=table:{root / 'boxes.csv'}"


def pairs_among(tmp_path, sequences):
    index = indexer.build(tmp_path / "index", write_table(tmp_path / "data", sequences))
    return indexer.duplicates(index, workers=1)


def names(pairs):
    return pairs.select("sequence", "other_sequence").rows()


def trained_on(path):
    recipe = loader.recipes.ostrack(min_frames=1)
    return set(loader.Loader(indexer.open(path), recipe, samples=100, datasets=["ours"]).plan()["sequence"])


def run(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    return ending.value.code


@pytest.fixture
def path(tmp_path):
    """An index in which `copy` of one dataset leaks into `test` of another."""
    ours = write_table(tmp_path / "ours", {"copy": halved(pan(1, 15)[5:]), "b": pan(2, 5), "c": pan(3, 5)})
    return indexer.build(tmp_path / "index", [ours, write_table(tmp_path / "theirs", {"test": pan(1, 15)})]).path


def test_copies_are_found_with_the_frames_that_they_share(tmp_path):
    changes = {
        "small": lambda frames: halved(frames[20:]),
        "slower": lambda frames: frames[7::3],
        "25 of 30": lambda frames: [frame for at, frame in enumerate(frames) if at % 6],
        "boxed": boxed,
        "grey": lambda frames: [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[:25]],
        "titled": lambda frames: [texture(90)] * 18 + frames[10:50] + [texture(91)] * 18,
        "still": lambda frames: halved(frames[5:6]),
    }
    sequences = {}
    for seed, (name, change) in enumerate(changes.items()):
        sequences |= {f"test {name}": pan(seed, 60), name: change(pan(seed, 60))}
    pairs = pairs_among(tmp_path, sequences)
    assert names(pairs) == [(name, f"test {name}") for name in sorted(changes)]
    small = pairs.row(by_predicate=pl.col("sequence") == "small", named=True)
    assert (small["other_frame"] - small["frame"], small["shared_frames"], small["leak"]) == (20, 40, True)


def test_any_cut_of_a_long_video_is_found_though_no_frame_is_like_the_next(tmp_path):
    frames, random = [texture(seed) for seed in range(900)], np.random.default_rng(0)
    cuts = {f"cut {start}": frames[start + random.integers(70) :][:20] for start in range(0, 700, 100)}
    index = indexer.build(tmp_path / "index", write_table(tmp_path / "data", {"test": frames[:750], **cuts}))
    assert names(indexer.duplicates(index, workers=1)) == [(name, "test") for name in cuts]


def test_recordings_of_one_fixed_camera_are_told_from_a_copy(tmp_path):
    """22 and 83 take one line at two speeds, 7 passes where 96 stands, and 50 hardly moves."""
    sequences = {f"take {seed}": recording(seed) for seed in (*range(10), 16, 57, 18, 87, 22, 83, 96, 50)}
    sequences |= {"slow copy": halved(recording(50)[8:])}
    sequences |= {"test": recording(20), "copy": halved(recording(20)[8:]), "still": recording(21)[:1]}
    sequences |= {"empty": [texture(0)], "test still": recording(23)[:1]}
    assert names(pairs_among(tmp_path, sequences)) == [("copy", "test"), ("slow copy", "take 50")]


def test_copies_are_found_among_many_that_are_more_like_each_other_than_like_their_originals(tmp_path):
    """Resizing changes a sharp background by more than a small object does."""
    tiles = np.random.default_rng(0).integers(0, 2, (HEIGHT // 3, WIDTH // 4, 1), np.uint8).repeat(3, 0).repeat(4, 1)
    scene, sequences = texture(0) // 2 + 60 * tiles, {}
    for seed in range(10, 22):
        frames = recording(seed, count=9, side=4, scene=scene)
        sequences |= {f"test {seed}": frames, str(seed): halved(frames[3:])}
    assert names(pairs_among(tmp_path, sequences)) == [(str(seed), f"test {seed}") for seed in range(10, 22)]


def test_what_unrelated_videos_have_in_common_pairs_nothing(tmp_path):
    card, end = texture(90), texture(91)
    fade = [(card * share).astype(np.uint8) for share in np.linspace(0, 1, 10)]
    slope = np.broadcast_to(np.linspace(60, 200, WIDTH).astype(np.uint8)[:, None], (HEIGHT, WIDTH, 3))
    kinds = {
        "blank": lambda seed: [np.full_like(card, 128)] * 3,
        "dark": lambda seed: list(np.random.default_rng(seed).integers(0, 12, (3, HEIGHT, WIDTH, 3), np.uint8)),
        "sky": lambda seed: [slope + np.uint8(seed % 2)],
        "mostly titles": lambda seed: fade + [card] * 10 + pan(seed, 10) + [end] * 20,
        "moving titles": lambda seed: pan(92, 10) + pan(seed, 25),
        "boxed": lambda seed: boxed(pan(seed, 4)),
        "half": lambda seed: pan(93, 40, step=1)[seed % 2 * 20 :][:20],
    }
    sequences = {
        f"{kind} {at}": make(2 * number + at) for number, (kind, make) in enumerate(kinds.items()) for at in (0, 1)
    }
    assert names(pairs_among(tmp_path, sequences | {"card": [card]})) == []


def test_a_video_file_is_paired_with_its_frames_and_leaks_come_first(tmp_path):
    (tmp_path / "data").mkdir()
    with av.open(str(tmp_path / "data/clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=WIDTH, height=HEIGHT)
        for frame in [*(av.VideoFrame.from_ndarray(each.copy()) for each in pan(1)[10:]), None]:
            container.mux(stream.encode(frame))
    sequences = {"a": [texture(2)], "b": halved([texture(2)]), "test": pan(1), "video": ("clip.mp4", 20)}
    pairs = pairs_among(tmp_path, sequences)
    assert pairs.select("sequence", "split", "other_sequence", "other_split", "leak").rows() == [
        ("video", "train", "test", "test", True),
        ("a", "train", "b", "train", False),
    ]


def test_a_pair_stays_out_of_training_through_every_change_to_the_index(path, tmp_path):
    assert trained_on(path) == {"copy", "b", "c"}
    indexer.duplicates(path, workers=1)
    generation = indexer.open(path).generation
    assert len(indexer.duplicates(path, workers=1)) == 1
    assert indexer.open(path).generation == generation
    os.utime(tmp_path / "ours/0/0005.jpg", (1, 1))
    indexer.build(path, force=True, workers=1)
    indexer.pack(path, workers=1)
    mined = indexer.mine(path, workers=1)
    indexer.copy(path, tmp_path / "copied")
    assert trained_on(path) == trained_on(tmp_path / "copied") == {"b", "c"}

    plan = loader.Loader(mined, loader.recipes.ostrack(negatives=1, min_frames=1), samples=200, split="all").plan()
    together = {frozenset(each) for each in plan.group_by("sample").agg("sequence")["sequence"].to_list()}
    assert {"copy", "b"} in together
    assert {"copy", "test"} not in together

    indexer.build(path, remove="theirs")
    assert trained_on(path) == {"copy", "b", "c"}


def test_a_saved_state_notices_that_a_pair_changes_the_negatives(path):
    def batches():
        recipe = loader.recipes.ostrack(negatives=1, min_frames=1)
        return loader.Loader(indexer.open(path), recipe, samples=8, split="all")

    indexer.mine(path, workers=1)
    state = batches().state_dict()
    indexer.duplicates(path, workers=1)
    with pytest.raises(indexer.FramedexError, match="count as the same footage"):
        batches().load_state_dict(state)


@pytest.mark.parametrize("packed", [False, True])
def test_a_refresh_forgets_a_sequence_whose_pictures_changed(path, tmp_path, caplog, packed):
    if packed:
        indexer.pack(path, workers=1)
    indexer.duplicates(path, workers=1)
    write_frames(tmp_path / "ours/0", halved(pan(9, 10)))
    indexer.build(path, workers=1)
    assert "whose pictures have changed" in caplog.text
    assert trained_on(path) == {"copy", "b", "c"}


def test_a_refresh_keeps_a_pair_of_which_a_few_frames_changed_or_left(path, tmp_path):
    shown = indexer.duplicates(path, workers=1)["frame"].item()
    table = pl.read_csv(tmp_path / "ours/boxes.csv")
    table.filter(pl.col("path") != f"0/{shown:04d}.jpg").write_csv(tmp_path / "ours/boxes.csv")
    write_frames(tmp_path / "ours/0", halved(pan(9, 2)))
    indexer.build(path, workers=1)
    assert trained_on(path) == {"b", "c"}
    assert run("info", path, "--html", tmp_path / "page.html") == 0


def test_a_rejected_pair_is_not_found_again_until_all_is_forgotten(path, capsys):
    indexer.duplicates(path, workers=1)
    with pytest.raises(TypeError, match="must be a Polars DataFrame"):
        indexer.reject_duplicates(path, [("ours/copy", "theirs/test")])
    assert run("duplicates", path, "--reject", "ours/b", "theirs/test") == 1
    assert "does not pair ours/b and theirs/test" in capsys.readouterr().err
    assert run("duplicates", path, "--reject", "theirs/test", "ours/copy") == 0
    indexer.build(path, force=True, workers=1)
    assert indexer.duplicates(path, workers=1).is_empty()
    assert "copy" in trained_on(path)
    assert run("duplicates", path, "--forget") == 0
    assert len(indexer.duplicates(path, workers=1)) == 1


def test_unreadable_frames_cost_only_themselves_and_no_earlier_pair(path, tmp_path, caplog):
    (tmp_path / "ours/0/0003.jpg").write_bytes(b"no picture")
    (tmp_path / "theirs/0/0006.jpg").unlink()
    assert names(indexer.duplicates(path, workers=1)) == [("copy", "test")]
    assert all(name in caplog.text for name in ("ours/0/0003.jpg", "theirs/0/0006.jpg"))
    shutil.rmtree(tmp_path / "theirs/0")
    assert names(indexer.duplicates(path, workers=1)) == [("copy", "test")]


def test_frames_of_another_size_than_their_annotations_are_compared(path, tmp_path):
    write_frames(tmp_path / "ours/0", pan(1, 15)[5:])
    assert names(indexer.duplicates(path, workers=1)) == [("copy", "test")]


def test_damaged_pairs_stop_training_until_the_next_search(path):
    indexer.duplicates(path, workers=1)
    (indexer.open(path).generation / "duplicates/pairs.parquet").write_bytes(b"damaged")
    indexer.build(path, force=True, workers=1)
    for use in (trained_on, indexer.check):
        with pytest.raises(FramedexError, match="framedex duplicates"):
            use(path)
    indexer.duplicates(path, workers=1)
    assert trained_on(path) == {"b", "c"}


def test_an_index_that_cannot_be_written_still_prints(path, capsys):
    (path / ".lock").unlink()
    (path / ".lock").mkdir()  # Permissions would not stop root.
    assert run("duplicates", path, "--format", "json", "--workers", 1) == 0
    printed = capsys.readouterr()
    assert [(row["dataset"], row["other_dataset"]) for row in json.loads(printed.out)] == [("ours", "theirs")]
    assert "not stored" in printed.err


def test_the_sheet_and_the_page_show_both_frames(tmp_path):
    name, red = "<script>alert(1)</script>", texture(1) // np.uint8([1, 4, 4])
    index = indexer.build(tmp_path / "index", write_table(tmp_path / "data", {name: [red], "test": [red]}))
    assert run("duplicates", index.path, "--out", tmp_path / "pairs.png", "--workers", 1) == 0
    sheet = np.asarray(Image.open(tmp_path / "pairs.png"), int)
    assert all((half[..., 0] > 2 * half[..., 1]).mean() > 0.3 for half in np.array_split(sheet, 2, axis=1))
    assert run("info", index.path, "--html", tmp_path / "page.html") == 0
    page = Page(tmp_path / "page.html")
    section = page.section("Duplicates")
    assert [text(each) for each in section.iter("span")] == [f"data/{name}", "data/test"]
    assert (len(list(section.iter("img"))), list(page.root.iter("script"))) == (2, [])


def test_real_copies_are_found(real, tmp_path):
    sequences = {}
    for name in ("Couple", "Crossing", "Man"):
        files = sorted((real / "otb/otb-4seq" / name / "img").glob("*.jpg"))
        frames = [np.asarray(Image.open(file).convert("RGB")) for file in files[:60]]
        sequences |= {f"test {name}": frames[:30], name: halved(frames[10:30]), f"later {name}": frames[40:]}
    assert names(pairs_among(tmp_path, sequences)) == [(name, f"test {name}") for name in ("Couple", "Crossing", "Man")]
