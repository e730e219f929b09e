"""`bench --record`, whose file must run where only torch and NumPy are installed."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch

import loader
from framedex.bench.device_check import DeviceCheck
from loader import recipes
from tests.loading.test_every_recipe import CROPS, EVERY, VIDEOS
from tests.test_command import framedex  # noqa: F401

# It refuses all that framedex depends on besides torch and NumPy, and runs the file as `python FILE` would.
BARE = """
import runpy, sys
sys.modules |= dict.fromkeys(
    "_framedex annoy cv2 deflate defusedxml google_crc32c loky PIL polars pyarrow pycocotools rich simplejpeg "
    "threadpoolctl trimesh typer".split()
)
sys.path += {libraries!r}

def replay(path, *arguments):
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")
"""
# The modules of one recording must not serve the next.
EACH_RECORDING = """
import pickle, torch, zipfile, io
for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.split(".")[0] in ("framedex", "indexer", "loader")]:
        del sys.modules[name]
    try:
        replay(path, "--device", "cpu", "--seconds", "0.001")
    except SystemExit as ending:
        assert ending.code == 0, path
    sys.path.insert(0, path)
    archive = zipfile.ZipFile(path)
    first = torch.load(io.BytesIO(archive.read("batches.pt")))[0]
    torch.save(pickle.loads(archive.read("steps.pickle"))[1](first, torch.device("cpu")), path + ".out")
    sys.path.remove(path)
"""
RECIPES = EVERY | {
    "kys": (recipes.kys(targets=4, normalize=True, **CROPS), VIDEOS),
    "co3d_padded": (recipes.co3d(image_height=None, image_width=None), None),
}


def run_bare(code, *arguments):
    """Without the site module and the environment, no installed or editable framedex comes first."""
    libraries = [str(Path(each.__file__).parents[1]) for each in (torch, np)]
    command = [sys.executable, "-I", "-S", "-c", BARE.format(libraries=libraries) + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def record(framedex, index):  # noqa: F811
    return lambda *arguments: framedex("bench", index.path, "--option", "short_edge=64", "--record", *arguments)


def test_every_recipes_recording_runs_bare_and_gives_the_loaders_batch(everything, tmp_path):
    for name, (recipe, datasets) in RECIPES.items():
        DeviceCheck(everything, recipe, 2, datasets).record(tmp_path / name, force=False)
    ran = run_bare(EACH_RECORDING, *(tmp_path / name for name in RECIPES))
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("\nMATCH: ") == len(RECIPES)
    for name, (recipe, datasets) in RECIPES.items():
        expected = next(iter(loader.Loader(everything, recipe, batch_size=2, samples=8, datasets=datasets, workers=0)))
        actual = torch.load(tmp_path / f"{name}.out")
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            if torch.is_tensor(value[0]):
                torch.testing.assert_close(actual[key], value, rtol=0, atol=0, equal_nan=True)


def test_the_bare_python_cannot_import_the_whole_loader():
    ran = run_bare(f"sys.path.append({str(Path(loader.__file__).parents[1])!r}); import loader")
    assert "halted; None in sys.modules" in ran.stderr


def test_a_replay_exits_with_1_on_a_mismatch(record, tmp_path):
    assert record(tmp_path / "check.pyz").code == 0
    unrepeatable = (
        "import torch; torch.Tensor.repeat = lambda *arguments: torch.rand(1); "
        "replay(sys.argv[1], '--device', 'cpu', '--seconds', '0.001')"
    )
    ran = run_bare(unrepeatable, tmp_path / "check.pyz")
    assert ran.returncode == 1
    assert "MISMATCH: cpu and the CPU disagree on field_sizes." in ran.stdout


def test_python_runs_the_file_itself_and_names_a_missing_device(record, tmp_path):
    assert "python check.pyz" in record(tmp_path / "check.pyz").out
    command = [sys.executable, "check.pyz", "--device", "abacus"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 1
    assert ran.stderr.splitlines()[-1].startswith("Error: torch cannot use the device 'abacus'")


def test_a_recording_overwrites_only_a_recording(record, tmp_path):
    (out := tmp_path / "check.pyz").write_text("mine")
    assert (record(out).code, out.read_text()) == (1, "mine")
    assert record(out, "--force").code == record(out).code == 0
    assert "__main__.py" in ZipFile(out).namelist()


def test_recording_refuses_the_options_of_a_run(record, tmp_path):
    assert record(tmp_path / "check.pyz", "--device", "cuda").code == 2
