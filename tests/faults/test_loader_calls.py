"""Options and transforms do what they say, or are refused by name."""

from collections import namedtuple

import polars as pl
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from loader import parts, recipes
from tests.datasets import write_got10k, write_image, write_lasot, write_text

Pair = namedtuple("Pair", "first second")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    sources = [
        write_lasot(folder / "lasot", {"cat-1": 24, "cat-2": 24}),
        write_got10k(folder / "got", {"cat-1": 24, "b": 24}),
    ]
    return indexer.build(folder / "index", sources)


def small(**options):
    return recipes.ostrack(reference_size=8, target_size=8, **options)


def batch_of(index, transform, **options):
    (batch,) = loader.Loader(index, small(transform=transform), samples=6, batch_size=6, **options)
    return batch


def test_masks_of_several_objects_are_refused():
    with pytest.raises(ValueError, match="masks shows one object"):
        recipes.tamos(masks=True)
    with pytest.raises(ValueError, match="masks shows one object"):
        parts.cropped("own", parts.SeveralObjects(), masks=True)


@pytest.mark.parametrize("option", [{"p_flip": 1}, {"p_grey": 1}, {"rotation": 30}, {"brightness": 0.9}], ids=str)
def test_an_augmentation_of_uncropped_frames_is_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} has no effect with crop=None"):
        recipes.dimp(crop=None, **option)


def test_a_clip_takes_an_own_mean_and_deviation(index):
    plain, scaled = (
        loader.Loader(index, recipes.kys(targets=2, normalize=normalize), samples=1).sample(0)["reference_images"]
        for normalize in (False, ((0.5,) * 3, (0.5,) * 3))
    )
    torch.testing.assert_close(scaled, plain / 255 * 2 - 1)


def with_labels(sample):
    count = sample["seed"] % 3
    return sample | {"count": count, "labels": torch.arange(count), "corners": torch.zeros(2, count)}


@pytest.mark.parametrize("batch_size", [1, 12])
def test_the_batch_says_which_of_a_transforms_entries_are_real(index, batch_size):
    recipe = small(transform=with_labels)
    samples = loader.Samples(index, recipe, samples=12)
    stock = map(samples.to_device, DataLoader(samples, batch_size, collate_fn=samples.collate))
    counts = set()
    for batch in [*loader.Loader(index, recipe, samples=12, batch_size=batch_size), *stock]:
        expected = torch.arange(batch["count"].max()) < batch["count"][:, None]
        assert torch.equal(batch["labels_is_real"], expected)
        assert torch.equal(batch["corners_is_real"], expected[:, None].expand(-1, 2, -1))
        assert [key for key in batch if key.endswith("_is_real")] == ["labels_is_real", "corners_is_real"]
        counts |= set(batch["count"].tolist())
    assert counts == {0, 1, 2}


def test_tensors_inside_a_transforms_containers_reach_the_device(index):
    one = torch.ones(1)
    batch = batch_of(index, lambda sample: sample | {"own": {"a": (one, "b"), "c": [Pair(one, 2)]}}, device="meta")
    assert len(batch["own"]) == 6
    for own in batch["own"]:
        assert (own["a"][0].is_meta, own["a"][1], own["c"][0].first.is_meta, own["c"][0].second) == (True, "b", True, 2)


def test_a_transform_may_return_bfloat16(index):
    def transform(sample):
        values = torch.full((1 + sample["seed"] % 2,), sample["seed"] / 7).bfloat16()
        return sample | {"short": values, "long": values.float(), "single": values[0]}

    batch = batch_of(index, transform)
    assert batch["short"].dtype == batch["single"].dtype == torch.bfloat16
    assert torch.equal(batch["short"].float(), batch["long"])
    assert torch.equal(batch["single"].float(), batch["long"][:, 0])


@pytest.mark.parametrize(
    "odd",
    [lambda _: torch.ones(2).to_sparse(), lambda seed: torch.ones(2, dtype=[torch.bfloat16, torch.int16][seed % 2])],
)
def test_a_value_that_cannot_be_joined_is_named(index, odd):
    with pytest.raises(TypeError, match="odd cannot be joined"):
        batch_of(index, lambda sample: sample | {"odd": odd(sample["seed"])})


def test_min_visible_applies_to_videos_and_a_still_is_repeated(tmp_path):
    paths = {"still/0.jpg": "", "long/0.jpg": "long", "long/1.jpg": "long", "long/2.jpg": "long"}
    paths |= {"short/0.jpg": "short", "short/1.jpg": "short"}
    for path in paths:
        write_image(tmp_path / "data" / path, box=(8, 6, 20, 16))
    tables = {
        "stills": "sequence,path,x,y,w,h\nstill,still/0.jpg,8,6,20,16\n",
        "videos": "sequence,path,x,y,w,h\n"
        + "".join(f"{name},{path},8,6,20,16\n" for path, name in paths.items() if name),
    }
    sources = [f"{name}=table:{write_text(tmp_path / f'data/{name}.csv', text)}" for name, text in tables.items()]
    recipe = parts.cropped("own", parts.OwnFrames(lambda frames, _: [frames[0], frames[2]], min_visible=3))
    batches = loader.Loader(indexer.build(tmp_path / "index", sources), recipe, samples=20, batch_size=4)
    assert set(batches.plan().filter(role="target")["path"]) == {"still/0.jpg", "long/2.jpg"}
    assert next(iter(batches))["target_images"].shape[:2] == (4, 1)


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        (lambda index: index.sql("SELECT sequence FROM sequences WHERE sequence = 'cat-1'"), {"lasot", "got10k"}),
        (lambda index: index.boxes.filter(sequence="cat-1", dataset="lasot"), {"lasot"}),
        (lambda index: {"got10k": index.sequences.filter(sequence="cat-1")}, {"got10k"}),
        (lambda index: index.sequences.filter(sequence="none"), set()),
    ],
)
def test_a_frame_excludes_its_sequences(index, exclude, gone):
    plan = loader.Loader(index, small(), samples=200, exclude=exclude(index)).plan()
    every = set(index.sequences.select("dataset", "sequence").collect().rows())
    assert every - set(plan.select("dataset", "sequence").rows()) == {(dataset, "cat-1") for dataset in gone}


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"name": ["cat-1"]}, "needs a column `sequence`"),
        ({"sequence": ["cat-9"]}, "leaves nothing out"),
        ({"sequence": ["cat-1"], "dataset": ["coco"]}, "coco"),
    ],
)
def test_a_frame_that_names_no_sequence_is_an_error(index, columns, reason):
    with pytest.raises(indexer.FramedexError, match=reason):
        loader.Loader(index, small(), samples=1, exclude=pl.DataFrame(columns))
