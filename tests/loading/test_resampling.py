"""A window's pixels are those of exact bilinear sampling, to within one level."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import indexer
import loader
from loader import parts

SIZE = 23, 37


def any_window(record):
    """Shrunk or enlarged up to eight times, mirrored or not, partly beyond the frame, and of any brightness."""
    draws, frame = record.draws, record.sizes[..., ::-1]
    scale = 8 ** draws.signed("scale", 1, 2) * np.sign(draws.signed("mirror", 1, 2))
    shift = np.array(SIZE[::-1]) / 2 - scale * frame * draws.uniform("centre", 1, 2)
    windows = parts.Windows.scaled(scale, shift, SIZE)
    return replace(windows, brightness=2 * draws.uniform("brightness", 1), grey=draws.uniform("grey", 1) < 0.3)


def settings_of(record):
    windows = record.windows
    return {"maps": windows.maps[:, 0], "brightness": windows.brightness[:, 0], "grey": windows.grey[:, 0]}


def bilinear(pixels, maps):
    rows, columns = np.indices(SIZE) + 0.5
    places = (np.stack([columns, rows], axis=-1) - maps[:, 2]) / np.diag(maps)
    grid = torch.tensor(2 * places / pixels.shape[1::-1] - 1)[None]
    source = torch.tensor(pixels, dtype=torch.float64).permute(2, 0, 1)[None]
    return torch.nn.functional.grid_sample(source, grid, padding_mode="border", align_corners=False)[0]


@pytest.mark.parametrize("shape", [(1, 1), (2, 90), (61, 47)])
def test_windows_are_within_one_level_of_exact_sampling(tmp_path, shape):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)).save(file, "JPEG", quality=95)
    (tmp_path / "data/train/n01").mkdir(parents=True)
    (tmp_path / "data/train/n01/noise.jpg").write_bytes(file.getvalue())
    index = indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}", workers=1)
    colour, grey = Image.open(file), Image.open(io.BytesIO(file.getvalue()))
    grey.draft("L", grey.size)

    paint = [parts.Images(exact=True), settings_of]
    recipe = loader.Recipe("windows", parts.EveryImage(), place=[any_window], paint=paint)
    errors = []
    for batch in loader.Loader(index, recipe, samples=200, workers=0):
        pixels = np.atleast_3d(np.asarray(grey if batch["grey"][0] else colour))
        expected = (bilinear(pixels, batch["maps"][0].numpy()) * batch["brightness"][0]).clamp(max=255)
        errors.append(batch["target_images"][0, 0] - expected)
    assert torch.stack(errors).abs().max() <= 1.5  # Half a level is the rounding to a byte.
    assert torch.stack(errors).mean().abs() < 0.05
