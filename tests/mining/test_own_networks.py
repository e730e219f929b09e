"""Mining with the user's own condition, networks and arrays."""

import copy
import shlex

import numpy as np
import polars as pl
import pytest
import torch

import indexer
import loader
from framedex.cli import main
from indexer import FramedexError
from indexer.mining import search
from indexer.mining.store import Mined
from tests.datasets import RED, write_lasot

KEY = ["dataset", "sequence", "track", "frame"]


@pytest.fixture
def index(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-2": 24, "dog-2": 24, "dog-3": 24})
    return indexer.build(tmp_path / "index", root, workers=1)


class Tracker(torch.nn.Module):
    crop_size = 8

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout())
        self.frozen, self.unprobed = torch.nn.Dropout().eval(), torch.nn.Parameter(torch.zeros(1))
        self.crops, self.limit = 0, np.inf

    def forward(self, images):
        if len(images) == 1:
            return self.layers(images)
        if self.crops >= self.limit:
            raise KeyboardInterrupt
        self.crops += len(images)
        return self.layers(images) + self.unprobed


def corners(frame, boxes):
    """A pooler that tells what it was given: the box, the frame's size, and the red at the box's centre."""
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).long().T
    size = torch.tensor(frame.shape[2:]).expand(len(boxes), 2)
    return torch.cat([boxes, size, 255 * frame[0, 0, y, x, None]], dim=1)[..., None, None]


def arrays(index):
    """Shuffled rows, in which all the numbers of a row are its place."""
    items = index.boxes.collect().sample(fraction=1, shuffle=True, seed=0)
    places, boxes = np.arange(len(items), dtype=np.float32), items.select("x1", "y1", "x2", "y2").to_numpy()
    features = np.broadcast_to(places.reshape(-1, 1, 1, 1, 1), (len(items), 3, 2, 1, 1))
    jitter = boxes[:, None] + np.array([0, 10, 30])[:, None] * [1, 0, 1, 0]
    return {"items": items, "embeddings": places[:, None], "features": features, "jitter": jitter}


def test_where_sees_every_table_and_own_columns_before_tracks_are_thinned(index):
    weather = pl.DataFrame({"sequence": ["cat-2", "dog-2"], "weather": "rain"})
    where = (pl.col("weather") == "rain") & (pl.col("number") > 20) & (pl.col("num_boxes") == 24)
    items = indexer.mine(indexer.add_columns(index, weather), where=where, per_track=2).items.collect()
    assert items.select("sequence", "frame").rows() == [("cat-2", 21), ("cat-2", 23), ("dog-2", 21), ("dog-2", 23)]


def test_the_commands_options_come_back_in_the_command_that_mines_again(index, tmp_path):
    flags = ["--where", "category = 'dog'", "--pooler", f"{__name__}:corners", "--jitter", "0.1", "0.0"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["mine", str(index.path), *flags])
    assert set(indexer.open(index.path).items.collect()["sequence"]) == {"dog-2", "dog-3"}
    with pytest.raises(FramedexError, match="stale") as caught:
        Mined(indexer.build(index.path, write_lasot(tmp_path / "lasot", {"dog-2": 25})))
    assert shlex.split(str(caught.value).split("`")[1])[3:] == flags


@pytest.mark.parametrize("with_vectors", [False, True])
def test_a_pooler_gets_the_whole_frame_and_the_jittered_boxes(index, with_vectors):
    given = {name: each for name, each in arrays(index).items() if with_vectors and name in ("items", "embeddings")}
    plain = Mined(indexer.mine(index, **given))
    for shift in (0.15, 0.3, 0.3):  # The last keeps the features that it finds.
        mined = Mined(result := indexer.mine(index, pooler=corners, jitter=(shift, 0), **given))
        features, moves = mined.features[:][..., 0, 0], mined.jitter_boxes[:] - mined.boxes[:][:, None]
        np.testing.assert_allclose(features[..., :4], mined.jitter_boxes, atol=0.05)
        assert (features[..., 4:6] == (48, 64)).all()
        np.testing.assert_allclose(features[..., 6], RED[0], atol=20)
        np.testing.assert_allclose(moves[..., :2], moves[..., 2:], atol=1e-4)
        assert 0.9 * shift < np.abs(moves[..., 0]).max() / 20 <= shift
    np.testing.assert_array_equal(mined.embeddings, plain.embeddings)
    assert indexer.check(result).is_empty()


@pytest.mark.parametrize("convert", [np.asarray, lambda array: torch.tensor(array, requires_grad=True).bfloat16()])
def test_arrays_follow_their_rows_into_the_batch(index, convert):
    given = arrays(index)
    items = given.pop("items")
    result = indexer.mine(index, items=items, per_track=5, **{name: convert(each) for name, each in given.items()})
    places = result.items.collect().join(items.with_row_index(), KEY, maintain_order="left")["index"].to_numpy()
    np.testing.assert_array_equal(Mined(result).embeddings[:][:, 0], places)
    batch = loader.Loader(result, loader.recipes.siam_rcnn(hard_examples=True), workers=0).sample(0)
    found = batch["hard_positive_items"][0, :5]
    np.testing.assert_array_equal(batch["hard_positive_features"][0, :5, 2, 1, 0, 0], places[found])
    np.testing.assert_allclose(batch["hard_positive_ious"][0, :5], [[1, 1 / 3, 0]] * 5, atol=1e-6)


def test_features_in_an_array_go_with_an_embedder_and_skip_unreadable_frames(index, tmp_path):
    given = arrays(index) | {"embeddings": None}
    (tmp_path / "lasot/cat/cat-2/img/00000003.jpg").write_bytes(b"not a picture")
    mined = Mined(indexer.mine(index, **given))
    places = mined.items().join(given["items"].with_row_index(), KEY, maintain_order="left")["index"]
    assert len(places) == 71
    np.testing.assert_array_equal(mined.features[:][:, 0, 0, 0, 0], places)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"items": None}, "Arrays need `items`"),
        ({"embeddings": np.zeros((71, 4))}, r"shape \(71, 4\). Give \(72, D\)"),
        ({"embeddings": np.full((72, 4), "a")}, "Give real numbers"),
        ({"embeddings": np.full((72, 4), np.nan)}, "NaN"),
        ({"features": np.zeros((72, 2, 7, 7))}, r"Give \(72, 3, C, h, w\)"),
        ({"features": np.full((72, 3, 1, 1, 1), 1e6)}, "too large for float16"),
        ({"jitter": None}, "go together"),
        ({"jitter": np.tile([30, 30, 20, 16], (72, 3, 1))}, "is no box"),
        ({"pooler": corners}, "replace the pooler"),
        ({"features": True, "jitter": None}, "Give a pooler"),
        ({"features": False, "jitter": (0.1, 0.1)}, "Ask for features"),
        ({"features": False, "jitter": None, "pooler": lambda frame, boxes: frame}, r"\(1, 3, 240, 320\) for 3 boxes"),
        ({"where": "colour = 'red'"}, r'"colour"\. It can use: .*category'),
        ({"where": "frame >"}, "cannot be read"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_published(index, change, message):
    with pytest.raises(FramedexError, match=message):
        indexer.mine(index, **arrays(index) | change)
    assert indexer.open(index.path).generation == index.generation


@pytest.mark.parametrize("given", [lambda net: net, lambda net: net.forward, lambda net: lambda images: net(images)])
def test_a_network_in_training_is_left_as_it_was(index, given):
    net = Tracker()
    net(torch.rand(2, 3, 8, 8)).sum().backward()
    before, gradients = copy.deepcopy(net), [each.grad.clone() for each in net.parameters()]
    random_state = torch.get_rng_state()
    indexer.mine(index, embedder=given(net), per_track=2)
    assert [each.training for each in net.modules()] == [each.training for each in before.modules()]
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close([each.grad for each in net.parameters()], gradients, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("given", [torch.nn.Sequential, lambda net: net.forward, lambda net: lambda crops: net(crops)])
def test_a_wrapped_distributed_network_never_calls_on_the_other_ranks(index, given, monkeypatch):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        net, shared = torch.nn.parallel.DistributedDataParallel(Tracker()), []
        monkeypatch.setattr(net, "_sync_buffers", lambda: shared.append(net.training))
        indexer.mine(index, embedder=given(net), per_track=1)
        assert not shared
        net(torch.rand(2, 3, 8, 8))
        assert shared == [True]  # The other ranks' next step expects it.
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("changed", ["embeddings", "features"])
def test_a_saved_state_notices_a_change_to_any_row(index, changed, monkeypatch):
    monkeypatch.setattr("loader.choose.negatives._EMBEDDINGS_PROBED", 2)  # as few as of a large mining
    given = arrays(index) | {"items": index.boxes}

    def batches():
        recipe = loader.recipes.siam_rcnn(hard_examples=True)
        return loader.Loader(indexer.mine(index, **given, per_track="all", workers=1), recipe, workers=0)

    state = batches().state_dict()
    batches().load_state_dict(state)
    given[changed] = given[changed].copy()
    given[changed][1] = 50
    with pytest.raises(FramedexError, match="the mining has other"):
        batches().load_state_dict(state)


def test_a_list_is_not_taken_for_a_table(index):
    with pytest.raises(TypeError, match=r"must be an array.*list"):
        indexer.mine(index, items=index.boxes, embeddings=[[0.0]] * 72)


def test_another_device_gets_a_copy_of_the_network(index, monkeypatch):
    net, places = Tracker(), []

    def stop(module, inputs):
        places.append(module.unprobed.device.type)
        raise KeyboardInterrupt

    net.register_forward_pre_hook(stop)
    monkeypatch.setattr(search, "check_device", lambda device: None)
    monkeypatch.setattr("indexer.mining.networks.check_device", lambda device: None)
    for options in ({"embedder": net, "device": "meta"}, {"embedder": copy.deepcopy(net).to("meta")}):
        with pytest.raises(KeyboardInterrupt):
            indexer.mine(index, **options)
    assert (places, net.unprobed.device.type, net.training) == (["meta", "meta"], "cpu", True)


@pytest.mark.parametrize("limit", [np.inf, 64], ids=["finished", "interrupted"])
@pytest.mark.parametrize("step", [0, 1e-4])
def test_only_the_very_same_weights_keep_embeddings(index, limit, step):
    net = Tracker()
    net.limit = limit

    def embed(images):
        return net(images)

    embed.crop_size = 8
    try:
        indexer.mine(index, embedder=embed)
    except KeyboardInterrupt:
        assert net.crops == 64
    left, net.crops, net.limit = 72 - net.crops, 0, np.inf
    net.unprobed.data += step
    indexer.mine(index, embedder=embed)
    assert net.crops == (72 if step else left)


def test_a_loader_runs_on_while_the_next_mining_is_published(index):
    recipe = loader.recipes.ostrack(negatives=1, min_frames=1, reference_size=16, target_size=32)
    mined = indexer.mine(index, per_track=2)
    expected, running = (iter(loader.Loader(mined, recipe, samples=4, batch_size=1, workers=0)) for _ in range(2))
    expected, first = [batch["target_images"] for batch in expected], next(running)
    assert indexer.mine(mined, embedder=Tracker(), where="frame < 3").generation != mined.generation
    torch.testing.assert_close([batch["target_images"] for batch in (first, *running)], expected)
