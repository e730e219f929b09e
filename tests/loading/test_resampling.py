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


def bilinear(pixels, maps, size=SIZE):
    rows, columns = np.indices(size) + 0.5
    places = (np.stack([columns, rows], axis=-1) - maps[:, 2]) @ np.linalg.inv(maps[:, :2]).T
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


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """One frame of noise on a slope of colour, with the mask of an ellipse that touches its edge."""
    root, (rows, columns) = tmp_path_factory.mktemp("scene"), np.indices((203, 301))
    noise = np.random.default_rng(0).integers(0, 100, (203, 301, 3))
    mask = (np.hypot((rows - 150) / 70, (columns - 120) / 45) < 1).astype(np.uint8)
    for folder in ("JPEGImages", "Annotations"):
        (root / "data" / folder / "480p/one").mkdir(parents=True)
    frame = root / "data/JPEGImages/480p/one/00000.jpg"
    Image.fromarray((noise + np.dstack([rows * 0.7, columns * 0.2, 0 * rows])).astype(np.uint8)).save(frame, quality=95)
    Image.fromarray(mask).convert("P").save(root / "data/Annotations/480p/one/00000.png")
    return indexer.build(root / "index", f"davis:{root / 'data'}", workers=1), Image.open(frame).copy(), mask


def painted(index, region, size, degrees=0, **settings):
    def window(record):
        windows = parts.Windows.showing(np.tile(region, (len(record), 2, 1)), size)
        return replace(windows.turned(np.full((len(record), 2), degrees)), **settings)

    keys = "images", "masks", "padding"
    recipe = loader.Recipe("one", parts.AnyPair(), place=[window], paint=[parts.Images(masks=True, padding=True)])
    batch = next(iter(loader.Loader(index, recipe, split="all", samples=1, workers=0)))
    return [batch[f"target_{key}"][0, 0].movedim(0, -1 if key == "images" else 0).numpy() for key in keys]


@pytest.mark.parametrize("region", [(0, 0, 301, 203), (100.5, 60, 250, 130.25)])
@pytest.mark.parametrize("size", [(3, 2), (31, 47), (120, 190), (400, 100)])
def test_antialiasing_is_within_one_level_of_pil(scene, region, size):
    index, frame, _ = scene
    expected = np.asarray(frame.resize(size[::-1], Image.Resampling.BILINEAR, region), int)
    assert np.abs(painted(index, region, size, antialias=True)[0] - expected).max() <= 1


def test_a_turned_window_is_antialiased_too(scene):
    index, frame, _ = scene
    expected = np.rot90(frame.resize((40, 40), Image.Resampling.BILINEAR), -1).astype(int)
    assert np.abs(painted(index, (0, 0, 301, 203), (40, 40), 90, antialias=True)[0] - expected).mean() < 1


@pytest.mark.parametrize("size", [(90, 3), (201, 307)])
def test_antialiasing_leaves_a_turned_enlargement_as_it_is(scene, size):
    region = 250, 170, 250 + size[1] / 2.3, 170 + size[0] / 1.7
    maps = parts.Windows.showing([[region]], size).turned(np.array([[25]])).maps[0, 0]
    exact = bilinear(np.asarray(scene[1]), maps, size).round().movedim(0, -1).numpy()
    assert np.abs(painted(scene[0], region, size, 25, antialias=True)[0] - exact).max() <= 1


@pytest.mark.parametrize("degrees", [0, 20])
@pytest.mark.parametrize("fill", [(123, 116, 103), "mean"])
def test_the_fill_is_where_no_frame_shows(scene, fill, degrees):
    index, frame, _ = scene
    image, _, padding = painted(index, (-40, -30, 90, 100), (50, 50), degrees, fill=fill)
    colour = np.mean(frame, axis=(0, 1)) if fill == "mean" else np.array(fill)
    assert padding.mean() > 0.3
    assert np.abs(image[padding] - colour).max() <= (1.5 if fill == "mean" else 0)
    assert (image[~padding] == painted(index, (-40, -30, 90, 100), (50, 50), degrees)[0][~padding]).all()


@pytest.mark.parametrize("fill", ["grey", (1, 2), (0, 0, 256), (0.5, 0.5, 0.5), 7])
def test_a_fill_that_is_no_colour_is_refused(fill):
    with pytest.raises(ValueError, match="fill must be"):
        replace(parts.Windows.showing([[[0, 0, 1, 1]]], (1, 1)), fill=fill)


@pytest.mark.parametrize("quarters", [0, 1])
def test_smooth_masks_are_resized_bilinearly_and_rounded(scene, quarters):
    index, _, mask = scene
    exact = torch.nn.functional.interpolate(torch.tensor(mask)[None, None].float(), (700, 700), mode="bilinear")
    exact = np.rot90(exact[0, 0], -quarters)
    smooth = painted(index, (0, 0, 301, 203), (700, 700), 90 * quarters, smooth_masks=True)[1]
    assert np.abs(smooth - exact).max() < 0.53
    assert not painted(index, (0, 0, 50, 50), (70, 70), 90 * quarters, smooth_masks=True)[1].any()
