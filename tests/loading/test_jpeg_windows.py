"""A window that is cut from a JPEG has the pixels of the whole decode, loose and packed."""

import io
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import indexer
import loader
from indexer.media.pictures import Picture
from loader import parts
from tests.jpegs import SAMPLINGS, jpeg_of


def indexes_of(folder, files):
    """Return a loose and a packed index of the files."""
    (folder / "data/train/n01").mkdir(parents=True)
    for number, data in enumerate(files):
        (folder / f"data/train/n01/{number:04}.jpg").write_bytes(data)
    loose = indexer.build(folder / "index", f"imagenet:{folder / 'data'}", workers=1)
    return loose, indexer.pack(loose, workers=1)


def crops(index, place, samples, workers=0, exact=True, **options):
    """Yield each sample's image, its corner in the frame and the frame's row, with windows from `place`."""

    def origin(record):
        return {"corner": -record.windows.maps[:, 0, :, 2], "row": record.rows[:, 0]}

    recipe = loader.Recipe("windows", parts.EveryImage(), place=[place], paint=[parts.Images(exact=exact), origin])
    for batch in loader.Loader(index, recipe, samples=samples, workers=workers, **options):
        yield batch["target_images"][0, 0].permute(1, 2, 0).numpy(), batch["corner"][0].long().tolist(), batch["row"]


def anywhere(record):
    """Unscaled windows of up to two thirds of each side, some of them over the edge."""
    frame = record.sizes[..., ::-1]
    sides = 1 + np.floor(record.draws.uniform("sides", 1, 2) * frame * 2 / 3).astype(int)
    corner = np.floor(record.draws.uniform("corner", 1, 2) * (frame + 0.5 * sides) - 0.75 * sides)
    return parts.Windows.scaled(np.ones_like(corner), -corner, sides[..., ::-1])


def assert_equal_to_whole(found, wholes):
    for image, (x, y), row in found:
        whole = wholes(int(row))
        rows, columns = (np.arange(image.shape[axis]) + (y, x)[axis] for axis in range(2))
        np.testing.assert_array_equal(image, whole.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))


def without_whole_decodes():
    """A fault in the cutting would otherwise hide behind the whole decode that follows it."""
    return mock.patch.object(Picture, "decode", side_effect=AssertionError("the cut failed"))


@settings(max_examples=30)
@given(
    size=st.tuples(st.integers(1, 400), st.integers(1, 200)),
    restart=st.sampled_from([0, 0, 1, 3, 8, 50]),
    optimise=st.booleans(),
    quality=st.sampled_from([30, 90, 100]),
    seed=st.integers(0, 2**16),
)
def test_windows_equal_the_whole_decode(size, restart, optimise, quality, seed):
    files = [jpeg_of(size, seed, sampling, restart, optimise, quality) for sampling in SAMPLINGS]
    wholes = list(map(simplejpeg.decode_jpeg, files))
    with tempfile.TemporaryDirectory() as folder:
        for index in indexes_of(Path(folder), files):
            with without_whole_decodes():
                assert_equal_to_whole(crops(index, anywhere, 48, seed % 2, seed=seed), wholes.__getitem__)


@pytest.mark.parametrize("step", [2, 4, 8])
def test_windows_at_reduced_scale_equal_those_of_a_file_that_is_decoded_whole(tmp_path, step):
    def shrunk(record):
        windows = anywhere(record)
        return replace(windows, maps=windows.maps / step, sizes=-(-windows.sizes // step))

    def images(index):
        return [image for image, *_ in crops(index, shrunk, 60, workers=1, exact=False)]

    def files(progressive):
        return [jpeg_of((421, 263), 0, sampling, progressive=progressive) for sampling in SAMPLINGS]

    expected = images(indexes_of(tmp_path / "progressive", files(True))[0])
    for index in indexes_of(tmp_path / "baseline", files(False)):
        with without_whole_decodes():
            np.testing.assert_equal(images(index), expected)


def test_windows_of_every_real_jpeg_equal_the_whole_decode(real, tmp_path):
    files = {path.read_bytes() for path in real.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")}
    files = sorted(data for data in files if data.startswith(b"\xff\xd8"))
    assert len(files) > 100

    def whole(row):
        return np.asarray(Image.open(io.BytesIO(files[row])).convert("RGB"))

    for index in indexes_of(tmp_path, files):
        with mock.patch.object(Picture, "decode", autospec=True, side_effect=Picture.decode) as decoded:
            assert_equal_to_whole(crops(index, anywhere, len(files), workers=1), whole)
        assert decoded.call_count < len(files) / 50


def top_left(record):
    return parts.Windows.showing(np.broadcast_to([0, 0, 16, 16], (len(record), 1, 4)), 16)


@pytest.mark.parametrize("restart", [0, 5])
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: data[:-900], id="cut off"),
        pytest.param(lambda data: data[:-900] + data[-2:], id="end moved up"),
        pytest.param(lambda data: data[:-3000] + data[-1000:], id="piece missing"),
        pytest.param(lambda data: data[:-1000] + data[-1512:], id="piece repeated"),
    ],
)
def test_damage_is_an_error_wherever_the_window_lies(tmp_path, damage, restart):
    for index in indexes_of(tmp_path, [damage(jpeg_of((320, 240), restart=restart))]):
        with pytest.raises(indexer.UnreadableFile, match=r"0000\.jpg"):
            list(crops(index, top_left, 1))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda data: data[:-2] + b"\xff\xff\xd9", id="fill byte"),
        pytest.param(lambda data: data[:-2] + bytes(9) + data[-2:], id="padded scan"),
        pytest.param(lambda data: data[:-2] + bytes(500) + data[-2:], id="long padding"),
        pytest.param(lambda data: data + b"a trailer \xff\xd8\xff", id="trailer"),
        pytest.param(lambda data: data[:20] + b"stray" + data[20:], id="stray bytes"),
        pytest.param(lambda data: data[:20] + b"\xff\xe1\x00\x0cExif\0\0\xff\xd8\xff\xda" + data[20:], id="thumbnail"),
    ],
)
def test_a_file_that_bends_the_standard_gives_its_pixels(tmp_path, change):
    data = jpeg_of((200, 120))
    for index in indexes_of(tmp_path, [change(data)]):
        assert_equal_to_whole(crops(index, anywhere, 8), lambda _: simplejpeg.decode_jpeg(data))


def test_a_sampling_that_simplejpeg_cannot_name_is_read(tmp_path):
    data = bytearray(jpeg_of((96, 96), sampling="4:1:1"))
    data[data.index(b"\xff\xc0") + 11] = 0x14  # 4:4:1 has as many blocks, so the picture is only shuffled.
    for index in indexes_of(tmp_path, [bytes(data)]):
        assert indexer.check(index, decode=True, workers=1).is_empty()
        assert_equal_to_whole(crops(index, anywhere, 8), lambda _: np.asarray(Image.open(io.BytesIO(data))))
