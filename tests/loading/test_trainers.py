"""The loaders that replace those of OSTrack and pytracking, driven as those projects' trainers drive them."""

import json
import pickle
import shlex
from types import SimpleNamespace as Fields

import pytest
import torch
from torch.utils.data import DistributedSampler

import indexer
import loader
from framedex.cli import main
from loader import compat, recipes
from tests.datasets import (
    BLUE,
    RED,
    box_lines,
    moving_boxes,
    write_davis,
    write_got10k,
    write_image,
    write_lasot,
    write_text,
)
from tests.readers.test_candidates import entry

GOT = [f"GOT-10k_Train_00000{number}" for number in (1, 2, 3)]
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def write_coco(root):
    for year in (2014, 2017):
        write_image(root / f"train{year}/{year}.jpg")
        content = {
            "images": [{"id": year, "file_name": f"{year}.jpg", "width": 64, "height": 48}],
            "annotations": [{"id": 1, "image_id": year, "category_id": 1, "bbox": [2, 2, 20, 20], "iscrowd": 0}],
            "categories": [{"id": 1, "name": "cat"}],
        }
        write_text(root / f"annotations/instances_train{year}.json", json.dumps(content))
    return root


def write_trackingnet(root):
    for chunk in range(6):
        write_text(root / f"TRAIN_{chunk}/anno/video{chunk}_0.txt", box_lines(moving_boxes(20)))
        for number in range(20):
            write_image(root / f"TRAIN_{chunk}/frames/video{chunk}_0/{number}.jpg")
    return root


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    write_got10k(folder / "got", {"GOT-10k_Val_000001": 20}, split="val")
    positions = {"vottrain": write_text(folder / "a.txt", "0\n"), "votval": write_text(folder / "b.txt", "2\n")}
    halves = {"train-train": write_text(folder / "c.txt", "cat-1"), "train-val": write_text(folder / "d.txt", "cat-2")}
    found = write_text(folder / "found.json", json.dumps(dict.fromkeys(["cat-1", "cat-2"], entry(" HHHK HGJ"))))
    sources = [
        indexer.Source(write_lasot(folder / "lasot", {"cat-1": 20, "cat-2": 20, "dog-1": 20}, ["dog-1"]), lists=halves),
        indexer.Source(write_got10k(folder / "got", dict.fromkeys(GOT, 20)), name="got", lists=positions),
        write_davis(folder / "davis", {"a": [{1: (20, 16, 16, 12)}] * 12}),
        write_coco(folder / "coco"),
        write_trackingnet(folder / "trackingnet"),
        f"candidates:{found}",
    ]
    return indexer.build(folder / "index", sources, workers=1)


def ostrack_config(names=("LASOT", "GOT10K_vottrain", "COCO17", "TRACKINGNET"), ratios=(1, 1, 1, 1)):
    data = Fields(
        MEAN=[0.5] * 3,
        STD=[0.25] * 3,
        MAX_SAMPLE_INTERVAL=200,
        TEMPLATE=Fields(SIZE=16, FACTOR=2.0, CENTER_JITTER=0, SCALE_JITTER=0),
        SEARCH=Fields(SIZE=32, FACTOR=4.0, CENTER_JITTER=3, SCALE_JITTER=0.25),
        TRAIN=Fields(DATASETS_NAME=list(names), DATASETS_RATIO=ratios, SAMPLE_PER_EPOCH=400),
        VAL=Fields(DATASETS_NAME=["GOT10K_votval"], DATASETS_RATIO=[1], SAMPLE_PER_EPOCH=9),
    )
    return Fields(DATA=data, TRAIN=Fields(BATCH_SIZE=4, NUM_WORKER=1, VAL_EPOCH_INTERVAL=20))


def settings_of(size=32, **more):
    return Fields(
        **{
            "batch_size": 2,
            "num_workers": 1,
            "normalize_mean": IMAGENET[0],
            "normalize_std": IMAGENET[1],
            "search_area_factor": 5.0,
            "output_sigma_factor": 0.25,
            "target_filter_sz": 4,
            "output_sz": size,
            "feature_sz": size // 16 if isinstance(size, int) else tuple(side // 16 for side in size),
            "center_jitter_factor": {"train": 3, "test": 4.5},
            "scale_jitter_factor": {"train": 0.25, "test": 0.5},
        }
        | more
    )


def drawn(batches):
    return set(batches.plan()["sequence"])


def train(batches, epochs, tells_sampler):
    """Return each epoch's boxes, as a trainer that starts from the first of `epochs` would see them."""
    seen = []
    for epoch in epochs:
        if tells_sampler and isinstance(batches.sampler, DistributedSampler):
            batches.sampler.set_epoch(epoch)
        seen.append([])
        for data in batches:
            data = data.to("cpu")
            data["epoch"] = epoch
            seen[-1].append(data["search_anno" if tells_sampler else "test_anno"].tolist())
    return seen


def test_ostracks_configuration_gives_its_two_loaders(index):
    settings = Fields()
    training, validation = compat.ostrack_loaders(index.path, ostrack_config(), settings)
    assert pickle.loads(pickle.dumps(settings)) == Fields(num_template=1, num_search=1)
    described = [(each.name, each.training, each.epoch_interval, len(each)) for each in (training, validation)]
    assert described == [("train", True, 1, 100), ("val", False, 20, 2)]
    assert (training.dataset.samples_per_epoch, training.stack_dim) == (400, 1)
    assert drawn(training) == {"cat-1", "cat-2", GOT[0], "2017", *(f"video{n}_0" for n in range(6))}
    assert drawn(validation) == {GOT[2]}

    data = next(iter(validation)).to("cpu")
    assert (data["template_images"].shape, data["search_att"].shape) == ((1, 4, 3, 16, 16), (1, 4, 32, 32))
    centres = data["template_images"][0, :, :, 8, 8] * 0.25 * 255 + 127.5
    assert centres.median(dim=0).values.tolist() == pytest.approx(RED, abs=4)  # Validation keeps the brightness.
    first, second = train(validation, (20, 40), tells_sampler=True)
    assert first == second


def test_without_ratios_datasets_weigh_by_their_tracks(index):
    training, _ = compat.ostrack_loaders(index, ostrack_config(["LASOT", "TRACKINGNET"], None), Fields(), samples=4000)
    assert (training.plan()["dataset"] == "lasot").mean() == pytest.approx(2 / 8, abs=0.025)


def test_a_resumed_trainer_goes_on_with_the_epoch_that_it_is_in(index):
    def ostrack(epochs):
        return train(compat.ostrack_loaders(index, ostrack_config(), Fields(), samples=12)[0], epochs, True)

    def dimp(epochs):
        return train(compat.pytracking_loaders(index, settings_of(), "dimp", samples=6)[0], epochs, False)

    assert ostrack([3, 4]) == ostrack([1, 2, 3, 4])[2:]
    (third, fourth), whole = dimp([3, 4]), dimp([1, 2, 3, 4])
    assert [third[1:], fourth] == [whole[2][1:], whole[3]]
    assert len(third) == 3
    assert whole[0][1:] != whole[2][1:]


def test_dimps_settings_give_the_recipe_and_its_published_mix(index):
    training, validation = compat.pytracking_loaders(index, settings_of(288), "dimp")
    assert [len(training), len(validation), validation.epoch_interval, training.batch_size] == [13_000, 2500, 5, 2]
    assert drawn(training) == {"cat-1", "cat-2", GOT[0], "2014", *(f"video{n}_0" for n in range(4))}
    assert (training.plan()["dataset"] == "lasot").mean() == pytest.approx(0.25 / 3.25, abs=0.01)
    plain = loader.Loader(index, recipes.dimp(), batch_size=2, samples=26_000, **compat.mix(index, "dimp"))
    plain.set_epoch(1)
    found, expected = next(iter(training)), compat.pytracking(next(iter(plain)))
    assert found.keys() == expected.keys()
    assert all(found[key].equal(value) for key, value in expected.items() if torch.is_tensor(value))


KYS = {
    "test_sequence_length": 4,
    "center_jitter_param": {"train_factor": 3.0, "test_factor": 4.5},
    "scale_jitter_param": {"train_factor": 0.25, "test_factor": 0.3},
}
LWL = {"normalize_mean": [102.9801, 115.9465, 122.7717], "normalize_std": [1.0] * 3, "crop_type": "inside_major"}
TAMOS = {"crop_type": "inside_major", "max_gap": {"sot": 200, "mot": 100}, "max_num_objects": 3, "target_filter_sz": 1}
OWN = {"train": ["DAVIS17"], "val": ["DAVIS17"]}


@pytest.mark.parametrize(
    ("tracker", "settings", "options", "key", "shapes"),
    [
        ("atom", settings_of(), {}, "proposal_iou", [(1, 2, 16)] * 2),
        ("prdimp", settings_of(), {"val": []}, "test_label_density", [(3, 2, 3, 3)]),
        ("super_dimp", settings_of(target_filter_sz=3), {}, "test_label_density", [(3, 2, 2, 2)] * 2),
        ("kys", settings_of(**KYS), {}, "test_label", [(4, 2, 3, 3)] * 2),
        ("lwl", settings_of((48, 32), **LWL), OWN, "test_masks", [(3, 2, 32, 48)] * 2),
        ("tamos", settings_of((48, 32), **TAMOS), OWN, "test_label_highres", [(1, 2, 3, 4, 6)] * 2),
        ("keeptrack", settings_of(), {}, "gt_assignment", [(1, 2, 5, 5)] * 2 + [(1, 1, 2, 2)] * 2),
    ],
)
def test_every_tracker_gets_its_loaders(index, tracker, settings, options, key, shapes):
    loaders = compat.pytracking_loaders(index, settings, tracker, **options)
    assert [next(iter(each))[key].shape for each in loaders] == shapes


@pytest.mark.parametrize("normalize", [True, False])
def test_lwl_gets_bgr_less_its_mean(index, normalize):
    recipe = recipes.lwl(p_grey=0, brightness=0, rotation=0, zoom=0, normalize=normalize)
    images = compat.pytracking(loader.Loader(index, recipe, samples=1, datasets="davis").sample(0))["train_images"]
    restored = images[0, 0, :, 0, 0] + torch.tensor(LWL["normalize_mean"])
    assert restored.tolist() == pytest.approx(BLUE[::-1], abs=3)


@pytest.mark.parametrize(
    ("convert", "recipe"),
    [
        (compat.pytracking, recipes.dimp),
        (compat.pytracking, recipes.keeptrack),
        (compat.ostrack, recipes.ostrack),
        (lambda batch: compat.siam_rcnn(batch)[1], recipes.siam_rcnn),
    ],
)
def test_keys_that_a_converter_does_not_know_are_passed_on(index, convert, recipe):
    recipe = recipe(transform=lambda sample: sample | {"luck": sample["seed"] % 1000})
    (batch,) = loader.Loader(index, recipe, batch_size=2, samples=2, datasets="lasot", columns=["frame", "path"])
    converted = convert(batch)
    for key in ("sample", "luck", "target_frame", "target_path"):
        expected = batch[key][1] if recipe.name == "siam_rcnn" else batch[key]
        assert str(converted[key]) == str(expected)
    assert "target_images" in batch
    assert "target_images" not in converted


def test_a_missing_list_comes_with_the_command_that_adds_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    index = indexer.build("my index", write_got10k(tmp_path / "got 10k", dict.fromkeys(GOT, 20)))
    with pytest.raises(indexer.FramedexError, match="GOT10K_votval needs votval of got10k") as caught:
        compat.mix(index, ["GOT10K_votval"])
    write_text(tmp_path / "data_specs/got10k_vot_val_split.txt", "1\n")
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(str(caught.value).partition(": framedex ")[2]))
    index = indexer.open("my index")
    assert drawn(loader.Loader(index, recipes.atom(), samples=9, **compat.mix(index, ["GOT10K_votval"]))) == {GOT[1]}


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ("siamfc", "there is no mix 'siamfc'"),
        (["LaSOT"], "there is no dataset name 'LaSOT'"),
        (["VID"], "has no dataset for VID. Build one as imagenet-vid:PATH"),
        (["TAO"], "has no dataset for TAO"),
        (["COCO14", "COCO17"], "both in coco"),
    ],
)
def test_a_mix_that_cannot_be_had_says_why(index, datasets, message):
    with pytest.raises((ValueError, indexer.FramedexError), match=message):
        compat.mix(index, datasets)


def test_names_choose_among_datasets_that_would_fit(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2})
    index = indexer.build(tmp_path / "index", [f"one={root}", f"two={root}"])
    with pytest.raises(indexer.FramedexError, match="LASOT could be one or two"):
        compat.mix(index, ["LASOT"])
    assert compat.mix(index, {"LASOT": 2, "VID": 0}, names={"LASOT": "two"})["datasets"] == {"two": 2}


def test_settings_that_the_users_options_make_idle_are_left_out(index):
    settings = settings_of(search_area_factor=6.0)
    (batches,) = compat.pytracking_loaders(index, settings, "dimp", train="LASOT", val=[], recipe={"labels": False})
    assert "test_label" not in next(iter(batches))


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"samples": 0}, "samples must be"),
        ({}, {"names": {"LaSOT": "lasot"}}, "names has 'LaSOT'"),
        ({}, {"recipe": {"labels": False, "label_sigma": 0.2}}, "label_sigma has no effect"),
        (
            {"center_jitter_param": {"train_factor": 3, "test_factor": 4, "test_limit_motion": False}},
            {},
            "limit_motion",
        ),
    ],
)
def test_a_setting_that_would_be_passed_over_is_refused(index, settings, options, message):
    with pytest.raises(ValueError, match=message):
        compat.pytracking_loaders(index, settings_of(**settings), "dimp", **options)
