import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from annoy import AnnoyIndex

import indexer
from indexer import FramedexError
from indexer.mining.importing import import_original
from indexer.mining.store import KEY, Mined
from tests.datasets import write_got10k, write_lasot, write_text
from tests.readers.test_imagenet_vid import write_snippet
from tests.readers.test_masks import write_vos

GOT, SNIPPET, VIDEO = "GOT-10k_Train_000001", "ILSVRC2015_train_00001000", "0123456789"
VID = f"ILSVRC2015_VID_train_0000_{SNIPPET}_4"
# Each name, in no order, with its feature file and the box that it stands for.
NAMES = {
    "LaSOT/cat-10/1": ("cat-10/00000001", ("long", "cat-10", 0, 0)),
    "LaSOT/cat-1/10": ("cat-1/00000010", ("long", "cat-1", 0, 9)),
    f"YouTubeVOS/{VIDEO}_2/20": (f"{VIDEO}_2/00020", ("vos", VIDEO, 2, 2)),
    f"GOT10k/{GOT}/00000002": (f"{GOT}/00000002", ("got", GOT, 0, 1)),
    f"ImageNetVID/{VID}/0": (f"{VID}/000000", ("vid", SNIPPET, 4, 0)),
    "LaSOT/cat-1/2": ("cat-1/00000002", ("long", "cat-1", 0, 1)),
    f"YouTubeVOS/{VIDEO}_1/10": (f"{VIDEO}_1/00010", ("vos", VIDEO, 1, 0)),
}
BOXES = [box for _, box in NAMES.values()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    write_lasot(root / "lasot", {"cat-1": 12, "cat-10": 2}, test=["cat-10"])
    write_got10k(root / "got", {GOT: "##."})
    write_snippet(root / "vid", f"train/ILSVRC2015_VID_train_0000/{SNIPPET}", "##")
    write_vos(root / "vos/train", VIDEO)
    sources = ["long=lasot:{}/lasot", "got=got10k:{}/got", "vid=imagenet-vid:{}/vid", "vos=youtube-vos:{}/vos"]
    return indexer.build(root / "index", [source.format(root) for source in sources])


@pytest.fixture
def index(built, tmp_path):
    return indexer.open(shutil.copytree(built.path, tmp_path / "index", symlinks=True))


def write_original(folder, names=NAMES, dimension=128, metric="euclidean"):
    """The n-th name's embedding is all n."""
    write_text(folder / "index_all/names.txt", "".join(f"{name}\n" for name in names))
    annoy = AnnoyIndex(dimension, metric)
    for position in range(len(names)):
        annoy.add_item(position, [position] * dimension)
    annoy.build(2)
    annoy.save(str(folder / "index_all/index.ann"))
    annoy.unload()
    return folder


def write_features(folder):
    """The n-th name's features are all n, and its 19 other numbers count up from n."""
    paths = [folder / name.split("/")[0] / f"det_feats_compressed/{file}.npz" for name, (file, _) in NAMES.items()]
    for position, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, f=np.full((3, 2, 7, 7), position, np.float32), i=position + np.arange(19.0))
    return paths


@pytest.fixture
def original(tmp_path):
    return write_original(tmp_path / "original")


def boxes_of(index):
    return Mined(index).items().select(KEY).rows()


def test_names_of_all_four_datasets_find_their_boxes(index, original, caplog):
    index = import_original(index, original)
    mined, positions = Mined(index), np.array([BOXES.index(box) for box in boxes_of(index)])
    assert sorted(boxes_of(index)) == sorted(BOXES)
    np.testing.assert_array_equal(mined.embeddings, np.tile(positions[:, None], 128))
    assert mined.features is None
    neighbours = mined.neighbours[boxes_of(index).index(("long", "cat-1", 0, 9))]
    assert sorted(positions[neighbours[neighbours >= 0]]) == [0, 2, 3, 4, 6]
    assert not caplog.messages


def test_features_come_with_their_boxes_and_ious(index, original, caplog):
    caplog.set_level("INFO")
    write_features(original)
    index = import_original(index, original, features=True)
    mined, positions = Mined(index), np.array([BOXES.index(box) for box in boxes_of(index)])
    assert (mined.features.shape, mined.features.dtype) == ((7, 3, 2, 7, 7), np.float16)
    assert (mined.features[:].reshape(7, -1) == positions[:, None]).all()
    numbers = np.hstack([mined.boxes[:], mined.jitter_boxes[:].reshape(7, 12), mined.ious[:]])
    np.testing.assert_array_equal(numbers, positions[:, None] + np.arange(19))
    assert "The features take 4.1 kB" in caplog.text


def test_names_that_match_nothing_are_counted_and_shift_no_other(index, tmp_path, caplog):
    strays = ["LaSOT/cat-2/1", "LaSOT/cat-1/13", f"GOT10k/{GOT}/00000003", "", "DAVIS/bear/1"]
    index = import_original(index, write_original(tmp_path / "original", [*strays, *NAMES, "LaSOT/cat-1/02"]))
    assert Mined(index).embeddings[:, 0].tolist() == [len(strays) + BOXES.index(box) for box in boxes_of(index)]
    lasot, got, unknown = caplog.messages
    assert "3 of 13 names" in lasot
    assert "'LaSOT/cat-2/1' on line 1" in lasot
    assert "1 of 13 names" in got
    assert "2 of 13 names that have no known form" in unknown


def test_datasets_split_and_density_limit_the_items(index, tmp_path):
    names = [*NAMES, *(f"LaSOT/cat-1/{number}" for number in range(1, 13))]
    original = write_original(tmp_path / "original", names)
    index = import_original(index, original, datasets=["long"], split="train", per_track=3)
    assert boxes_of(index) == [("long", "cat-1", 0, frame) for frame in (2, 6, 10)]


def test_two_copies_of_a_dataset_need_a_choice(index, original):
    index = indexer.build(index.path, f"again=lasot:{index.roots['long']}")
    with pytest.raises(FramedexError, match=r"again and long\. Choose one with --datasets"):
        import_original(index, original)
    assert len(boxes_of(import_original(index, original, datasets=["again"]))) == 3


@pytest.mark.parametrize(
    "options",
    [{"dimension": 64}, {"dimension": 260}, {"metric": "angular"}, {"names": [*NAMES, "x"]}, {"names": [*NAMES][1:]}],
)
def test_another_annoy_index_is_refused(index, original, tmp_path, options):
    shutil.copy(write_original(tmp_path / "other", **options) / "index_all/index.ann", original / "index_all")
    with pytest.raises(FramedexError, match=r"index\.ann: .* 128 numbers for each of the 7 lines"):
        import_original(index, original)


def test_wrong_folders_are_named(index, original, tmp_path):
    with pytest.raises(FramedexError, match="the folder that holds `index_all`"):
        import_original(index, original / "index_all")
    with pytest.raises(FramedexError, match="none of its 1 names matches"):
        import_original(index, write_original(tmp_path / "other", ["LaSOT/dog-1/1"]))
    (original / "index_all/index.ann").unlink()
    with pytest.raises(FramedexError, match=r"index\.ann: the file is missing"):
        import_original(index, original)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "not a zip"),
        (lambda path: np.savez(path, f=np.array([{}]), i=np.zeros(19)), "holds object"),
        (lambda path: np.savez(path, f=np.zeros((3, 2, 7, 7))), r"i\.npy"),
        (lambda path: np.savez(path, f=np.zeros((3, 2, 7, 7)), i=np.zeros(4)), r"i is \(4,\)"),
        (lambda path: np.savez(path, f=np.zeros((3, 1, 7, 7)), i=np.zeros(19)), "the first item's"),
        (lambda path: np.savez(path, f=np.full((3, 2, 7, 7), 1e6), i=np.zeros(19)), "too large for float16"),
    ],
)
def test_a_damaged_feature_file_is_named(index, original, damage, message):
    damage(write_features(original)[2])
    with pytest.raises(FramedexError, match=rf"00020\.npz: .*{message}"):
        import_original(index, original, features=True)


def test_a_stopped_import_goes_on_where_it_was(index, original):
    paths = write_features(original)
    paths[2].unlink()
    with pytest.raises(FramedexError, match="missing"):
        import_original(index, original, features=True)
    write_features(original)[1].unlink()  # It was copied before the stop.
    index = import_original(index, original, features=True)
    assert Mined(index).features[:, 0, 0, 0, 0].tolist() == [BOXES.index(box) for box in boxes_of(index)]


def test_a_full_disk_is_refused(index, original, monkeypatch):
    write_features(original)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(FramedexError, match=r"the disk has 1\.0 kB free"):
        import_original(index, original, features=True)


def test_the_command_imports_and_reports(index, tmp_path):
    original = write_original(tmp_path / "original", [*NAMES, "LaSOT/dog-1/1"])
    write_features(original)
    options = ["--import", original, "--features", "--datasets", "long", "--split", "train", "--per-track", "1"]
    command = [sys.executable, "-m", "framedex", "mine", index.path, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "left out 1 of 8 names" in " ".join(result.stderr.split())
    assert Mined(indexer.open(index.path)).features.shape == (1, 3, 2, 7, 7)
