import json
import shutil
import zipfile
from dataclasses import replace

import pytest

import indexer
import loader
from framedex.bench.bottleneck import Measurements, Throughput, verdict
from framedex.recipes import recipe_from
from indexer import FramedexError
from tests.datasets import box_lines, moving_boxes, write_image, write_lasot, write_text
from tests.test_command import framedex  # noqa: F401

QUICK = ("--seconds", 0.02, "--batch-size", 2)
PAIRS = ("--recipe", "atom", "--option", "reference_size=24", "--option", "target_size=24")


@pytest.fixture
def bench(framedex):  # noqa: F811
    return lambda index, *arguments: framedex("bench", index, *QUICK, *arguments)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("bench")
    write_lasot(root / "lasot", {"cat-1": 24, "dog-1": 24}, test=["dog-1"])
    for number in range(6):
        write_image(root / f"classes/train/class{number % 2}/{number}.jpg")
    return indexer.build(root / "index", [root / "lasot", f"imagenet:{root / 'classes'}"]).path


def report(outcome):
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_the_figures_agree_with_one_another_and_with_the_files(bench, index):
    found = report(bench(index, "--recipe", "imagenet_eval", "--datasets", "imagenet", "--workers", 3, 2, "--json"))
    assert [run["workers"] for run in found["throughput"]] == [1, 2, 3]
    assert all(run["samples"] / run["samples_per_s"] >= 0.02 for run in found["throughput"])
    assert list(found["stages_s"]) == ["planning", "reading", "decoding", "transforming", "device"]
    assert min(found["stages_s"].values()) > 0
    assert found["decodes"] == pytest.approx(found["cpu_s"] / found["decode_s"])
    assert found["files_opened"] == 1
    assert found["bytes_read"] == (index.parent / "classes/train/class0/0.jpg").stat().st_size
    samples = sum(run["samples"] for run in found["throughput"])
    assert found["repeated_share"] >= 1 - 6 / samples


def test_it_says_which_recipe_it_chose(bench, index):
    outcome = bench(index, "--option", "short_edge=64", "--workers", 1)
    assert outcome.code == 0
    assert "siam_rcnn, which suits lasot." in outcome.err
    assert ["workers", "samples/s", "speed-up", "waiting", "for", "the", "disk"] in outcome.rows
    assert "decodes of" in outcome.out
    assert "imagenet_train, which suits imagenet." in bench(index, "--workers", 1, "--datasets", "imagenet").err


def test_no_run_repeats_a_sample_of_another(bench, index, monkeypatch):
    made, load = [], loader.running.stages.Stages.load

    def recording(self, record, memory):
        made.extend(record.draws.keys.tolist())
        return load(self, record, memory)

    monkeypatch.setattr(loader.running.stages.Stages, "load", recording)
    for _ in range(2):
        report(bench(index, *PAIRS, "--datasets", "lasot", "--workers", 2, 3, "--json"))
    assert len(set(made)) == len(made) > 0


def test_packed_frames_need_no_originals(bench, tmp_path):
    path = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": 24})).path
    indexer.pack(path)
    shutil.rmtree(tmp_path / "lasot")
    found = report(bench(path, *PAIRS, "--split", "all", "--json"))
    assert found["packed"]
    assert found["crops_jpegs"]
    assert found["decodes"] > 0
    assert found["files_opened"] == 0
    assert "framedex pack" not in found["verdict"]


def test_zipped_frames(bench, tmp_path):
    chunk = tmp_path / "trackingnet/TRAIN_0"
    write_text(chunk / "anno/video_0.txt", box_lines(moving_boxes(24)))
    write_image(tmp_path / "frame.jpg")
    (chunk / "zips").mkdir()
    with zipfile.ZipFile(chunk / "zips/video_0.zip", "w") as archive:
        for frame in range(24):
            archive.write(tmp_path / "frame.jpg", f"{frame}.jpg")
    found = report(bench(indexer.build(tmp_path / "index", chunk.parent).path, *PAIRS, "--json"))
    assert found["decodes"] > 0
    assert not found["packed"]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("--recipe", "dimpp"), 1, "Did you mean dimp?"),
        (("--datasets", "nothing"), 1, "no dataset 'nothing'"),
        (("--split", "nothing"), 1, "no split 'nothing'"),
        (("--device", "abacus"), 1, "cannot use the device 'abacus'"),
        (("--workers", 0), 2, "--workers"),
        (("--seconds", "nan"), 2, "--seconds"),
    ],
)
def test_mistakes_get_a_message(bench, index, arguments, code, words):
    outcome = bench(index, *arguments)
    assert (outcome.code, outcome.out) == (code, "")
    assert words in outcome.err


def test_options_are_literals_or_text():
    recipe = recipe_from("dimp", ["target_size=(24,32)", "rule=interval", "normalize=False"])
    assert recipe.given == {"target_size": (24, 32), "rule": "interval", "normalize": False}
    assert [recipe_from(name, []).name for name in loader.recipes.__all__] == loader.recipes.__all__


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("target_sise=3", "Did you mean target_size"),
        ("normalize=false", "True or False"),
        ("p_flip=often", "must be a number"),
        ("p_flip=2", "from 0 to 1"),
        ("transform=blur", "only be given in Python"),
        ("masks", "KEY=VALUE"),
    ],
)
def test_wrong_options(option, words):
    with pytest.raises(FramedexError, match=words):
        recipe_from("dimp", [option])


def measurements(slowest, rates=(100, 190, 370), disk=0.05, **changes):
    stages = dict.fromkeys(["planning", "reading", "decoding", "transforming", "device"], 0.001) | {slowest: 0.006}
    runs = [Throughput(2**power, 100, rate, disk) for power, rate in enumerate(rates)]
    return replace(Measurements("dimp", "cpu", 8, 4, False, True, runs, stages, 0.01, 0.002, 1e5, 2, 0), **changes)


@pytest.mark.parametrize(
    ("measured", "said", "unsaid"),
    [
        (measurements("reading", disk=0.6), "The disk is the limit. Even with reading ahead", "CPU"),
        (measurements("decoding", disk=0.6), "60% of their time: run `framedex pack`", "CPU"),
        (measurements("reading", (100, 101, 99), 0.6, packed=True), "faster storage", "pack"),
        (measurements("reading"), "The CPU is the limit", "disk"),
        (measurements("decoding"), "Decoding takes 60% of a sample's time: run `framedex pack`", "storage"),
        (measurements("decoding", packed=True), "more cores", "pack"),
        (measurements("decoding", crops_jpegs=False), "more cores", "pack"),
        (measurements("decoding", (100, 190, 195)), "stops growing at workers=2", "pack"),
        (measurements("transforming", (100, 190, 195), cores=2), "more cores", "stops"),
        (measurements("transforming", (100,)), "more workers", "stops"),
        (measurements("device"), "--device cuda", "pack"),
        (measurements("device", (100, 160, 160), device="cuda"), "cuda cannot keep up", "stops"),
        (measurements("planning"), "more processes", "pack"),
    ],
)
def test_the_verdict_follows_from_the_measurements(measured, said, unsaid):
    assert said in verdict(measured)
    assert unsaid not in verdict(measured)
