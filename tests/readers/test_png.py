"""The quick way to read a PNG gives Pillow's values, or leaves the file to Pillow."""

import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import indexer
import loader
from indexer.media.png import Kind, decode_png
from tests.datasets import write_lasot


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def random_png(kind, width, height, seed, *, filters=5, rows=None):
    """Any bytes are a filtered row, so the pixels are whatever they come to. Zeros keep some parts flat."""
    random, (depth, colours) = np.random.default_rng(seed), kind.value
    shape = rows or height, 1 + -(-width * depth * (3 if kind is Kind.RGB else 1) // 8)
    stored = random.integers(0, 256, shape, np.uint8) * (random.random(shape) < random.random())
    stored[:, 0] = np.resize(random.permutation(filters), len(stored))
    data = zlib.compress(stored.tobytes())
    cut = random.integers(len(data))
    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, depth, colours))
    palette = chunk(b"PLTE", random.bytes(768)) if kind is Kind.PALETTE else b""
    pieces = [header, chunk(b"tEXt", b"a\0IDAT"), palette, chunk(b"IDAT", data[:cut]), chunk(b"IDAT", data[cut:])]
    return b"".join([b"\x89PNG\r\n\x1a\n", *pieces, chunk(b"IEND")])


@pytest.mark.parametrize("kind", Kind)
@given(width=st.integers(1, 70), height=st.integers(1, 20), seed=st.integers(0, 2**16))
def test_every_filter_gives_what_pillow_gives(kind, width, height, seed):
    data = random_png(kind, width, height, seed)
    image = Image.open(io.BytesIO(data))
    expected = np.asarray(image.convert("L") if image.mode == "1" else image)
    np.testing.assert_array_equal(decode_png(data, "a.png", kind), expected, strict=True)
    assert all(decode_png(data, "a.png", other) is None for other in set(Kind) - {kind})


@pytest.mark.parametrize("kind", Kind)
def test_no_cut_or_flipped_bit_gives_other_values(kind):
    data = random_png(kind, 9, 7, seed=1)
    expected = decode_png(data, "a.png", kind)
    assert all(decode_png(data[:length], "a.png", kind) is None for length in range(len(data)))
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        with suppress(indexer.UnreadableFile):
            values = decode_png(bytes(flipped), "a.png", kind)
            assert values is None or np.array_equal(values, expected)


def with_last_pixel_changed(data):
    return data[:-21] + bytes([data[-21] ^ 1]) + data[-20:]


@pytest.fixture
def load_frame(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 3})
    batches = loader.Loader(indexer.build(tmp_path / "index", root), loader.recipes.siam_rcnn_eval())

    def load(data):
        (root / "cat/cat-1/img/00000002.jpg").write_bytes(data)
        return batches.sample(0)["target_images"][0, 0, :, :48].permute(1, 2, 0)

    return load


@pytest.mark.parametrize(
    "data",
    [
        random_png(Kind.RGB, 64, 48, seed=0, filters=6),
        random_png(Kind.RGB, 64, 48, seed=0, rows=47),
        with_last_pixel_changed(random_png(Kind.RGB, 64, 48, seed=0)),
    ],
    ids=["unknown filter", "too few rows", "changed bit"],
)
def test_a_frame_with_faulty_rows_is_named(load_frame, data):
    with pytest.raises(indexer.UnreadableFile, match=r"00000002\.jpg.*cannot be decoded"):
        load_frame(data)


def test_rows_past_the_stated_height_do_no_harm(load_frame):
    data = random_png(Kind.RGB, 64, 48, seed=0, rows=50)
    np.testing.assert_array_equal(load_frame(data), Image.open(io.BytesIO(data)))
