import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import indexer
import loader
from framedex.cli import main
from loader import recipes
from loader.previews import drawing
from loader.running import expressions
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import BLUE, RED, write_davis, write_lasot, write_text
from tests.readers.test_candidates import entry

OBJECTS = {1: (2, 2, 12, 12), 2: (30, 20, 16, 12)}
SMALL = {"short_edge": 96, "max_size": 160, "p_grey": 0, "p_blur": 0}
GRID = loader.AnchorGrid(strides=[8], sizes=[[24, 40]], max_size=160)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("show")
    lasot = write_lasot(folder / "lasot", {"cat-1": 22, "cat-2": 22, "dog-1": 22, "dog-2": 3}, test=["dog-2"])
    davis = write_davis(folder / "davis", {"<b>é": [OBJECTS] * 22})
    found = write_text(folder / "found.json", json.dumps({"cat-1": entry(" HHHK HGJ")}))
    built = indexer.build(folder / "index", [lasot, davis, f"lasot=candidates:{found}"], workers=1)
    return indexer.mine(built, per_track=2)


@pytest.fixture
def show(index, tmp_path, capsys):
    def run(*arguments, status=0, path=index.path):
        with pytest.raises(SystemExit) as stopped:
            main(["show", str(path), "--out", str(tmp_path / "out.png"), *map(str, arguments)])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return (None if status else np.asarray(Image.open(tmp_path / "out.png"))), printed.out + printed.err

    return run


def text(sheet):
    return sheet.info["description"]


def near(sheet, colour, tolerance=0):
    return (np.abs(np.asarray(sheet, int) - colour) <= tolerance).all(axis=2)


def has(sheet, ink):
    """The legend has a square of every colour that was drawn."""
    return near(sheet, ink.colour).any()


def bounds(flags):
    y, x = np.nonzero(flags)
    return np.array([x.min(), y.min(), x.max(), y.max()])


def saved(batches, folder):
    return write_text(folder / "state.json", json.dumps(batches.state_dict()))


@pytest.mark.parametrize(
    ("recipe", "dataset", "inks", "words"),
    [
        (recipes.siam_rcnn(**SMALL), "lasot", {"BOX", "ANCHOR"}, "target, frame"),
        (recipes.siam_rcnn_eval(), "davis", {"BOX", "PADDING"}, "davis / <b>é, track 1"),
        (recipes.dimp(feature_size=9, negatives=1), "lasot", {"BOX", "MAP", "NEGATIVE", "PADDING"}, "negative: "),
        (recipes.atom(crop=None), "lasot", {"BOX", "PADDING"}, "reference, frame"),
        (recipes.lwl(reference_size=64, target_size=64), "davis", {"BOX", "MASK", "PADDING"}, "davis"),
        (recipes.kys(targets=30, target_size=32, min_fraction=0.1), "lasot", {"BOX", "PADDING"}, "no frame"),
        (recipes.keeptrack(size=64), "lasot", {"BOX", "CANDIDATE"}, "_sup"),
        (recipes.moco_v2(size=32), "davis", set(), "view 1, frame"),
        (recipes.imagenet_eval(), "lasot", set(), "label 1, frame 1"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_recipe_shows_its_labels_and_no_others(index, recipe, dataset, inks, words):
    batches = loader.Loader(index, recipe, samples=2, batch_size=2, datasets=dataset)
    (batch,) = batches
    assert words in text(loader.preview(batch, batches))
    sheet = loader.preview(batch)
    assert {
        name for name, ink in vars(drawing).items() if name[0] != "_" and type(ink) is drawing.Ink and has(sheet, ink)
    } == inks
    assert "sample 1" in text(sheet)


def test_the_box_surrounds_the_object(index):
    sheet = loader.preview_boxes(index, "SELECT * FROM boxes WHERE sequence = 'dog-1' AND frame = 9")
    picture = np.asarray(sheet)[: bounds(near(sheet, BLUE, 8))[3]]
    assert bounds(near(picture, drawing.BOX.colour)) == pytest.approx(bounds(near(picture, RED, 90)), abs=4)


def test_anchors_of_a_custom_grid_lie_on_the_object(index):
    batches = loader.Loader(index, recipes.siam_rcnn(anchors=GRID, **SMALL), datasets="lasot")
    batch = batches.sample(0)
    assert "grid of your own" in text(loader.preview(batch))
    sheet = loader.preview(batch, batches)
    target = np.asarray(sheet)[: bounds(near(sheet, BLUE, 8))[3], sheet.width // 2 :]
    anchors, box = (bounds(near(target, ink.colour)).reshape(2, 2) for ink in (drawing.ANCHOR, drawing.BOX))
    assert anchors.mean(axis=0) == pytest.approx(box.mean(axis=0), abs=25)


def test_pixels_come_out_the_same_however_they_are_scaled(index):
    plain, normalised = (
        loader.Loader(index, recipes.ostrack(normalize=on), samples=1).sample(0) for on in (False, True)
    )
    floats = [plain | {"target_images": plain["target_images"] / top} for top in (1, 255)]
    for batch in (normalised, *floats):
        assert loader.preview(batch).tobytes() == loader.preview(plain).tobytes()


def test_several_objects_instances_and_depth(index, tmp_path):
    batches = loader.Loader(index, recipes.tamos(max_objects=3), samples=1, datasets="davis")
    sheet, ids = batches.preview(1), batches.sample(0)["object_ids"][0]
    assert [has(sheet, drawing.object_ink(slot)) for slot in range(3)] == (ids != -1).tolist()
    assert sorted(ids.tolist()) == [-1, 1, 2]
    sources = [write_cityscapes(tmp_path / "city", [19]), Path(__file__).parent / "data/co3d/dataset"]
    others = indexer.build(tmp_path / "index", sources, workers=1)
    sheet = loader.Loader(others, recipes.cityscapes_motion(), datasets="cityscapes").preview()
    assert [has(sheet, drawing.object_ink(number)) for number in range(4)] == [True, True, True, False]
    assert "depth, 30 (red) to 30 m" in text(sheet)
    for views in (None, 3):
        sheet = loader.Loader(others, recipes.co3d(image_height=32, image_width=32, views=views)).preview(1)
        assert has(sheet, drawing.MASK)
        assert text(sheet).count("depth") == (views or 1)


@pytest.mark.parametrize("features", [False, True])
def test_hard_negatives_are_drawn_from_crops_or_from_items(index, tmp_path, features):
    if features:
        index = indexer.mine(indexer.build(tmp_path / "index", index.roots["lasot"]), per_track=1, features=True)
    recipe = recipes.siam_rcnn(hard_examples=True, hard_positives=0, **SMALL)
    batches = loader.Loader(index, recipe, datasets="lasot")
    batch = batches.sample(0)
    sheet, bare = loader.preview(batch, batches), loader.preview(batch)
    assert "hard negatives: 2 of 100" in text(sheet)
    assert all(name in text(sheet) for name in ("cat-1", "cat-2", "dog-1"))
    assert ("stored features" in text(bare)) == features
    assert (near(sheet, RED, 40).sum() - near(bare, RED, 40).sum() > 5000) == features


def test_origins_outlast_the_epoch_and_are_never_guessed(index):
    batches = loader.Loader(index, recipes.ostrack(), samples=4, batch_size=4)
    plan, before = batches.plan(), batches.preview(4)
    (batch,) = batches
    assert batches.epoch == 1
    assert text(loader.preview(batch, batches)) == text(before) != text(batches.preview(4))
    captions = [line.strip() for line in text(before).splitlines() if ", frame" in line]
    assert captions == [f"{role}, frame {frame}" for role, frame in plan.select("role", "frame").rows()]
    copied = text(loader.preview(batch | {"sample": batch["sample"].clone()}, batches))
    assert "Origins are left out" in copied
    assert ", frame" not in copied
    with pytest.raises(TypeError, match="as the loader gives it"):
        loader.preview([batch])
    with pytest.raises(ValueError, match="as the loader gives it"):
        loader.preview(loader.compat.ostrack(batch))


def test_a_replacement_shows_its_own_origin_and_replays(show, tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 1, "dog-1": 1})
    index = indexer.build(tmp_path / "index", root, workers=1)
    (root / "cat/cat-1/img/00000001.jpg").unlink()
    batches = loader.Loader(index, recipes.siam_rcnn(**SMALL), on_error="skip")
    number = batches.plan().filter(sequence="cat-1")["sample"][0]
    _, said = show("--state", saved(batches, tmp_path), "--sample", number, path=index.path)
    assert "(a replacement)\n  lasot / dog-1" in said
    assert "missing_file" in text(loader.preview_boxes(index, index.boxes))


def test_the_command_draws_the_loaders_samples(index, show):
    flags = ["--recipe", "atom", "--option", "max_gap=5", "--datasets", "lasot", "--split", "all", "--seed", 3]
    batches = loader.Loader(index, recipes.atom(max_gap=5), samples=99, datasets="lasot", split="all", seed=3)
    assert np.array_equal(show(*flags, "--count", 2)[0], batches.preview(2))
    assert np.array_equal(show(*flags, "--sample", 70, "--epoch", 2)[0], batches.preview([70], epoch=2))


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_saved_state_replays_the_very_sample(index, show, tmp_path, checkpoint):
    excluded = write_text(tmp_path / "excluded.txt", "cat-2\n")
    batches = loader.Loader(
        index,
        recipes.siam_rcnn(anchors=GRID, short_edge=(64, 96), hard_examples=True, hard_negatives=2),
        samples=40,
        seed=5,
        datasets={"davis": 1, "lasot": 3},
        split={"lasot": "all"},
        exclude=excluded,
        where=(pl.col("frame") > 1) & ~pl.col("category").is_in(["fox"]).fill_null(False),
    )
    excluded.unlink()
    batches.set_epoch(4)
    file = saved(batches, tmp_path)
    if checkpoint:
        torch.save({"model": torch.ones(3), "loops": [{"loader": batches.state_dict()}]}, file := tmp_path / "last.pt")
    pixels, said = show("--state", file, "--sample", 33)
    assert np.array_equal(pixels, batches.preview([33]))
    assert "--epoch 3" in said
    assert np.array_equal(show("--state", file, "--sample", 33, "--epoch", 3)[0], batches.preview([33], epoch=3))
    assert "samples 0 to 39" in show("--state", file, "--sample", 40, status=1)[1]


def test_a_replay_says_what_it_cannot_restore(index, show, tmp_path):
    batches = loader.Loader(index, recipes.atom(transform=lambda sample: sample), samples=4)
    assert "transform is left out" in show("--state", saved(batches, tmp_path), "--sample", 1)[1]
    state = batches.state_dict()
    state["settings"]["tables"][0] = "other"
    assert "rebuilt" in show("--state", write_text(tmp_path / "old.json", json.dumps(state)), status=1)[1]

    where = pl.col("frame").map_batches(lambda frames: frames > 1, pl.Boolean)
    batches = loader.Loader(index, recipes.atom(), samples=4, where=where)
    assert batches.state_dict()["settings"]["replay"]["where"] is None
    assert "Python function" in show("--state", saved(batches, tmp_path), status=1)[1]
    same = loader.Loader(index, recipes.atom(), samples=4, where=pl.col("frame") >= 2, on_error="skip")
    same.load_state_dict(batches.state_dict() | {"epoch": 2})
    assert same.epoch == 2


@pytest.mark.parametrize(
    "where",
    [
        ((pl.col("x2") - pl.col("x1")) * (pl.col("y2") - pl.col("y1"))).sqrt().is_between(8, 64.5),
        pl.col("sequence").str.starts_with("cat") | pl.col("sequence").str.contains("dog") | pl.col("x1").is_null(),
        pl.when(pl.col("visible")).then(pl.col("frame") % 2).otherwise(1).cast(pl.Boolean),
        pl.min_horizontal("x1", "y1").abs().clip(0, 9) ** 2 > pl.col("x1").mean().over("sequence", "track"),
        pl.all_horizontal(pl.col("visible", "present")) & (pl.len().over("sequence") > pl.col("x1").diff().round()),
        pl.sql_expr("x2 - x1 > 4 AND category IN ('cat', 'dog') AND sequence LIKE 'c%'"),
    ],
)
def test_everyday_filters_are_saved(where):
    assert expressions.from_text(expressions.as_text(where)).meta.eq(where)


def test_a_filter_that_would_change_is_not_saved():
    with pytest.raises(indexer.FramedexError, match="read it back"):
        expressions.as_text(pl.col("x1") < float("inf"))


@pytest.mark.parametrize(
    "node",
    [
        '{"AnonymousFunction": {"input": [], "function": [1]}}',
        '{"RenameAlias": {"function": {"Map": [1]}}}',
        '{"Function": {"function": {"FoldHorizontal": {"callback": [1]}}, "function": "Abs"}}',
        '{"Function": {"function": {"FfiPlugin": {"lib": "none"}}}}',
    ],
)
def test_a_saved_filter_that_holds_code_never_reaches_polars(node, monkeypatch):
    monkeypatch.delattr(pl.Expr, "deserialize")
    with pytest.raises(indexer.FramedexError, match="other code"):
        expressions.from_text(node)


def test_mistakes_get_their_cause(show, tmp_path):
    torch.save({"arguments": Namespace()}, tmp_path / "objects.pt")
    damaged = '{"epoch": 0, "position": 0, "settings": {}}'
    for arguments, status, words in [
        (["--state", tmp_path / "objects.pt"], 1, "more than tensors and plain data"),
        (["--state", tmp_path / "none.json"], 1, "No such file"),
        (["--state", write_text(tmp_path / "a", "words")], 1, "neither JSON nor"),
        (["--state", write_text(tmp_path / "b", "{}")], 1, "no loader's state"),
        (["--state", write_text(tmp_path / "c", damaged)], 1, "damaged"),
        (["--state", "state.json", "--seed", 0], 2, "leave out --seed"),
        (["--sql", "SELECT frame FROM boxes"], 1, "must return sequence"),
        (["--sql", "SELECT * FROM boxes WHERE frame < 0"], 1, "selects no box"),
        (["--sql", "SELECT sequence, sequence AS frame FROM boxes"], 1, "do not name boxes"),
        (["--sql", "SELECT * FROM boxes", "--out", tmp_path / "a/out.png"], 1, "cannot be written"),
    ]:
        assert words in show(*arguments, status=status)[1]


def test_a_query_shows_its_boxes_by_frame_in_its_order(index, show):
    query = "SELECT * FROM boxes WHERE dataset = 'davis' ORDER BY frame DESC"
    sheet = loader.preview_boxes(index, query, 2)
    assert text(sheet).splitlines()[1::2] == ["  frame 21, tracks 1, 2", "  frame 20, tracks 1, 2"]
    assert "2 of 22 frames, with 4 of 44 boxes" in text(sheet)
    assert np.array_equal(show("--sql", query, "--count", 2)[0], sheet)
    assert text(loader.preview_boxes(index, index.tracks.filter(category="dog"))).count("frame 0, track 0") == 2


def test_an_index_displays_as_a_table_of_text(index, tmp_path):
    html = indexer.build(tmp_path / "<i>&", index.roots["lasot"], workers=1)._repr_html_()
    assert "<td>lasot</td><td>4</td><td>69</td><td>69</td><td>0</td>" in html
    assert "&lt;i&gt;&amp;" in html
