"""Whatever a file holds, the result is tables, a named problem or a `FramedexError`.

Set FRAMEDEX_FUZZ_ROUNDS to try more than a quick run does.
"""

import json
import os
import re
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager, suppress
from random import Random

import numpy as np
import pytest

import indexer
from indexer import limits
from indexer.building.flatten import Flattened
from indexer.files import Files
from indexer.jobs import Part
from indexer.media.disk import read_image
from indexer.media.pictures import Picture
from indexer.media.rle import from_segmentation
from indexer.parsing.geometry import decode_point_cloud
from indexer.parsing.masks import decode_mask
from indexer.readers import reader_for, written_tables
from tests.datasets import write_image, write_mask
from tests.readers import samples
from tests.readers.more_samples import MORE_SAMPLES
from tests.readers.spoiling import damage
from tests.readers.tables import column

ROUNDS = int(os.environ.get("FRAMEDEX_FUZZ_ROUNDS", "3"))
MOST_BYTES = 4 * limits.PIXELS_PER_IMAGE  # The largest image that is allowed.
STRAY_EXCEPTION = re.compile(r"the sequence is left out: .* \(\w+\)", re.DOTALL)

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")


def spoilt_copies(data, name, count):
    return (damage(data, Random(f"{name} {seed}")) for seed in range(count))


@contextmanager
def at_worst_refused(data, refusal=indexer.FramedexError):
    tracemalloc.start()
    try:
        with suppress(refusal):
            yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    except Exception as error:
        error.add_note(f"The input was {data!r:.3000}")
        raise
    finally:
        tracemalloc.stop()


def check_builds(index_path, source, file, count):
    clean = file.read_bytes()
    for data in spoilt_copies(clean, file.name, count):
        file.write_bytes(data)
        with at_worst_refused(data):
            messages = column(indexer.build(index_path, source, workers=1).problems, "message")
            assert not list(filter(STRAY_EXCEPTION.fullmatch, messages))
    file.write_bytes(clean)


def parsed_files(root):
    files = [path for path in sorted(root.rglob("*.*")) if path.suffix.lower() not in (".jpg", ".jpeg")]
    return {path.name: path for path in reversed([*files, *root.glob("*/sequence")])}.values()


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_every_file_of_every_format(root, tmp_path, build, name):
    write, format = samples.SAMPLES[name]
    write(root)
    assert not column(build(root, format).problems, "message")
    for file in parsed_files(root):
        check_builds(tmp_path / "index", f"{format}:{root}", file, ROUNDS)


def problems_in_reading(root, format):
    """Run a reader without writing an index, which would take ten times as long."""
    files = Files(root)
    for found in reader_for(format).scan(files):
        for job in found.jobs() if isinstance(found, Part) else [found]:
            Flattened(format, job.columns(files)).tables(written_tables(format))
    return files.problems


@pytest.mark.parametrize("name", MORE_SAMPLES)
def test_every_file_of_more_formats(root, name):
    write, format = MORE_SAMPLES[name]
    write(root)
    assert problems_in_reading(root, format) == []
    for file in parsed_files(root):
        clean = file.read_bytes()
        for data in spoilt_copies(clean, file.name, 2 * ROUNDS):
            file.write_bytes(data)
            with at_worst_refused(data):
                problems_in_reading(root, format)
        file.write_bytes(clean)


def test_candidates(root, tmp_path):
    samples.lasot(root)
    entry = {
        "index": [0, 2],
        "search_area_box": [[0, 0, 30, 30]] * 2,
        "target_anno_coord": [[5, 5]] * 2,
        "target_candidate_scores": [[0.9, 0.3]] * 2,
        "target_candidate_coords": [[[5, 5], [15, 15]]] * 2,
    }
    file = tmp_path / "candidates.json"
    samples.write_json(file, {"cat-1": entry | {"frame_states": {"H": [0, 2]}, "subseq_states": {}}})
    assert len(indexer.build(tmp_path / "index", [root, file], workers=1).table("candidates").collect()) == 2
    check_builds(tmp_path / "index", f"candidates:{file}", file, 4 * ROUNDS)


@pytest.mark.parametrize(
    "segmentation",
    [[[1, 2, 20, 2, 20, 30]], {"size": [48, 64], "counts": [100, 20, 2952]}, {"size": [48, 64], "counts": "T3d0Xl2"}],
)
def test_segmentations(segmentation):
    assert from_segmentation(segmentation, 64, 48).pixels().any()
    for data in spoilt_copies(json.dumps(segmentation).encode(), "segmentation", 40 * ROUNDS):
        with at_worst_refused(data, ValueError):
            assert from_segmentation(json.loads(data), 64, 48).pixels().shape == (48, 64)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "tif", "ppm"])
def test_images(tmp_path, suffix):
    clean = write_image(tmp_path / f"a.{suffix}", (8, 6), (1, 1, 4, 4)).read_bytes()
    for data in spoilt_copies(clean, suffix, 20 * ROUNDS):
        with at_worst_refused(data):
            picture = Picture(data, "a")
            assert picture.decode().shape == (picture.height, picture.width, 3)


def test_masks_whose_checksums_hold(tmp_path):
    clean = write_mask(tmp_path / "a.png", np.eye(8)).read_bytes()
    for header in spoilt_copies(clean[16:29], "header", 40 * ROUNDS):
        chunk = b"IHDR" + header
        data = clean[:8] + struct.pack(">I", len(header)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + clean[33:]
        with at_worst_refused(data):
            assert decode_mask(data, "a").ndim == 2


def test_a_mask_is_whole_or_refused(tmp_path):
    ids = np.random.default_rng(0).integers(0, 3, (48, 64))
    for data in spoilt_copies(write_mask(tmp_path / "a.png", ids).read_bytes(), "mask", 100 * ROUNDS):
        with at_worst_refused(data):
            assert (decode_mask(data, "a") == ids).all()


def test_a_zip_member_is_whole_or_refused(root):
    samples.trackingnet(root)
    file = root / "TRAIN_0/zips/a_0.zip"
    with zipfile.ZipFile(file) as archive:
        image, length = archive.read("0.jpg"), archive.getinfo("1.jpg").header_offset
    for data in spoilt_copies(file.read_bytes()[:length], "member", 40 * ROUNDS):
        file.write_bytes(data)
        with at_worst_refused(data):
            assert read_image(f"{file}/0.jpg", (0, length)) == image


@pytest.mark.parametrize(("kind", "full"), [("uchar", 255), ("ushort", 65535), ("float", 1)])
def test_a_point_cloud_in_text_has_colours_up_to_1_and_must_be_whole(kind, full):
    properties = [f"float {axis}" for axis in "xyz"] + [f"{kind} {colour}" for colour in ("red", "green", "blue")]
    header = "ply\nformat ascii 1.0\nelement vertex 2\n" + "".join(f"property {each}\n" for each in properties)
    half = f"{header}end_header\n1 2 3 {full} 0 0\n".encode()
    assert decode_point_cloud(half + b"4 5 6 0 0 0\n", "a").tolist() == [[1, 2, 3, 1, 0, 0], [4, 5, 6, 0, 0, 0]]
    for end in (b"", b"4 5", b"4 5 6 0"):
        with pytest.raises(indexer.UnreadableFile, match=r"a\.ply"):
            decode_point_cloud(half + end, "a.ply")


@pytest.mark.parametrize(("encoding", "body"), [("ascii", b"1 2 3\n4 5 6\n"), ("binary_little_endian", bytes(24))])
def test_point_clouds(encoding, body):
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    clean = f"ply\nformat {encoding} 1.0\nelement vertex 2\n{properties}end_header\n".encode() + body
    assert decode_point_cloud(clean, "a").shape == (2, 6)
    for data in spoilt_copies(clean, encoding, 40 * ROUNDS):
        with at_worst_refused(data):
            assert decode_point_cloud(data, "a").shape[1] == 6
