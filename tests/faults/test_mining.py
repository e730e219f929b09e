"""Mining under rounding, other precisions and frames of embeddings, and what needs no Annoy."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import indexer
from indexer import FramedexError
from tests.datasets import write_lasot

KEY = ["dataset", "sequence", "track", "frame"]
ROOT = Path(__file__).parents[2]


@pytest.fixture
def index(tmp_path):
    root = write_lasot(tmp_path / "lasot", {f"thing-{number}": 24 for number in range(3)})
    return indexer.build(tmp_path / "index", root, workers=1)


def random_rows(index):
    boxes = index.boxes.select(KEY).collect()
    return boxes.with_columns(embedding=pl.Series(np.random.default_rng(0).standard_normal((len(boxes), 128))))


def neighbours(index):
    return index.table("neighbours").collect()


class MeanColour:
    """An embedder that counts the crops that it gets, apart from probes, and is interrupted after `limit`."""

    crop_size = 16

    def __init__(self, change=lambda means: means, limit=np.inf):
        self.change, self.limit, self.crops = change, limit, 0

    def __call__(self, images):
        if len(images) > 1:
            if self.crops >= self.limit:
                raise KeyboardInterrupt
            self.crops += len(images)
        return self.change(images.mean((2, 3)))


@pytest.mark.parametrize(
    ("change", "crops"),
    [
        pytest.param(lambda means: means * (1 + 1e-6), 8, id="float32 rounding"),
        pytest.param(lambda means: means.half(), 8, id="float16 rounding"),
        pytest.param(lambda means: means * 1.1, 72, id="other weights"),
        pytest.param(lambda means: means.flip(1), 72, id="other order of channels"),
        pytest.param(lambda means: means[:, :2], 72, id="other length"),
    ],
)
def test_rounding_resumes_and_another_embedder_says_that_it_starts_afresh(index, caplog, change, crops):
    with pytest.raises(KeyboardInterrupt):
        indexer.mine(index, per_track="all", embedder=MeanColour(limit=64))
    assert "afresh" not in caplog.text
    mined = indexer.mine(index, per_track="all", embedder=(second := MeanColour(change)))
    assert (second.crops, "Starting afresh" in caplog.text) == (crops, crops == 72)
    assert len(mined.items.collect()) == 72


def test_small_differences_do_not_add_up_over_interruptions(index):
    for embedder in (MeanColour(limit=64), MeanColour(lambda means: means * 1.015, limit=0)):
        with pytest.raises(KeyboardInterrupt):
            indexer.mine(index, per_track="all", embedder=embedder)
    indexer.mine(index, per_track="all", embedder=(last := MeanColour(lambda means: means * 1.03)))
    assert last.crops == 72


@pytest.mark.parametrize(
    "as_frame",
    [
        pytest.param(lambda rows: rows, id="eager"),
        pytest.param(lambda rows: rows.lazy(), id="lazy"),
        pytest.param(lambda rows: rows.lazy().group_by(KEY).first(), id="lazy in any order"),
    ],
)
def test_a_frame_of_embeddings_works_like_a_file(index, tmp_path, as_frame):
    rows = random_rows(index)
    rows.write_parquet(tmp_path / "rows.parquet")
    from_file = indexer.mine(index, embeddings=tmp_path / "rows.parquet", per_track=5)
    from_frame = indexer.mine(index, embeddings=as_frame(rows), per_track=5)
    assert from_frame.embeddings.collect().equals(from_file.embeddings.collect())
    assert neighbours(from_frame).equals(neighbours(from_file))


def test_an_index_takes_its_own_embeddings_back(index):
    mined = indexer.mine(index, per_track=2)
    assert neighbours(indexer.mine(index.path, embeddings=mined.embeddings)).equals(neighbours(mined))


def test_a_faulty_frame_of_embeddings_is_named(index):
    with pytest.raises(FramedexError, match=r"the DataFrame of embeddings: .*track"):
        indexer.mine(index, embeddings=random_rows(index).drop("track"))
    with pytest.raises(TypeError, match="LazyFrame, not list"):
        indexer.mine(index, embeddings=[[0.0]] * 72)


def test_autocast_changes_neither_the_search_nor_the_embeddings(index):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 16))
    network.crop_size = 8
    for options in ({"embeddings": random_rows(index)}, {"embedder": network}):
        with torch.autocast("cpu", torch.bfloat16):
            mixed = neighbours(indexer.mine(index, device="cpu:0", **options))  # Such a device searches in torch.
        assert mixed.equals(neighbours(indexer.mine(index, device="cpu:0", **options)))


class EmulatedTF32(torch.overrides.TorchFunctionMode):
    """Rounds the factors of matrix products as a GPU does when TF32 is allowed."""

    products = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "__matmul__"):
            self.products += 1
            if allows_tf32():
                args = [(each.contiguous().view(torch.int32) & -(2**13)).view(torch.float32) for each in args]
        return function(*args, **kwargs or {})


def allows_tf32():
    if hasattr(torch.backends, "fp32_precision"):
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return torch.backends.cuda.matmul.allow_tf32


@pytest.fixture
def default_precision_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    if hasattr(torch.backends, "fp32_precision"):
        for owner in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            owner.fp32_precision = "none"


@pytest.mark.parametrize(
    ("owner", "setting", "on", "off"),
    [
        (torch.backends.cuda.matmul, "allow_tf32", True, False),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32", "ieee"),
        (torch.backends, "fp32_precision", "tf32", "ieee"),
    ],
)
def test_tf32_changes_no_neighbour_and_stays_allowed(index, default_precision_afterwards, owner, setting, on, off):
    if setting == "fp32_precision" and not hasattr(torch.backends, setting):
        pytest.skip("this torch has no such setting")
    # Each track lies far from the others, so that its items are almost equally near.
    rows = random_rows(index)
    centres = 100 * np.random.default_rng(1).standard_normal((3, 128)).repeat(24, axis=0)
    rows = rows.with_columns(embedding=pl.Series(rows["embedding"].to_numpy() / 400 + centres))
    exact = neighbours(indexer.mine(index, embeddings=rows, device="cpu:0"))
    setattr(owner, setting, on)
    with EmulatedTF32() as gpu:
        assert neighbours(indexer.mine(index, embeddings=rows, device="cpu:0")).equals(exact)
    assert (gpu.products > 0, getattr(owner, setting), allows_tf32()) == (True, on, True)
    setattr(owner, setting, off)
    assert not allows_tf32()


def test_building_and_loading_never_import_annoy(index):
    script = """
import sys, indexer, loader
index = indexer.pack(indexer.build(sys.argv[1], force=True))
indexer.check(index)
index.sql("SELECT * FROM neighbours LIMIT 1")
recipe = loader.recipes.ostrack(negatives=1, min_frames=1, reference_size=16, target_size=32)
next(iter(loader.Loader(index, recipe, samples=2, batch_size=2, workers=0)))
print("annoy" in sys.modules)
index.neighbours("lasot", "thing-1", 0, 0, 2)
print("annoy" in sys.modules)
"""
    indexer.mine(index, per_track=2)
    assert subprocess.check_output([sys.executable, "-c", script, index.path], text=True).split() == ["False", "True"]


def test_nothing_says_to_install_framedex_by_its_name():
    """The package is not published, so that name would find nothing, or a stranger's code."""
    folders = ["docs", "examples", "framedex", "indexer", "loader", "notebooks"]
    paths = [ROOT / "README.md", *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    texts = {path: path.read_text() for path in paths if path.suffix in (".ipynb", ".md", ".py")}
    assert [path for path, text in texts.items() if re.search(r"pip install\W+framedex(?!/)", text)] == []
