"""A sound picture of any kind gives its pixels, and a damaged one is an error wherever it is read.

The files in `data/jpegs` have layouts that neither Pillow nor OpenCV writes. They were made from `jpeg_of((64, 48))`
by libjpeg-turbo's `cjpeg`, with `-sample`, `-progressive`, `-restart`, `-scans` and `-arithmetic` as their names say.
"""

import io
import re
import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

import indexer
import loader
from loader import parts, recipes
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import write_davis, write_lasot, write_text
from tests.defaults.inputs import write_coco
from tests.defaults.lossless import lossless_jpeg
from tests.jpegs import jpeg_of
from tests.readers.test_png import chunk

WIDTH, HEIGHT = SIZE = 64, 48
NOISE = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
GREY = NOISE[..., 0]
END = b"\xff\xd9"
EVERY_FRAME = loader.Recipe("frames", parts.EveryImage(), place=[parts.WholeFrames()], paint=[parts.Images()])


@pytest.fixture(params=[False, True], ids=["", "LOAD_TRUNCATED_IMAGES"])
def _either_flag(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)
    yield
    assert ImageFile.LOAD_TRUNCATED_IMAGES is request.param


def saved(image, format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def in_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def outcomes(folder, files):
    """Return each file's pixels, or why it is refused. The loader, `read_frame` and `check` must agree."""
    root = write_lasot(folder / "lasot", {"cat-1": 1 + len(files)})
    index = indexer.build(folder / "index", root, workers=1)
    paths = {name: f"cat/cat-1/img/{number:08d}.jpg" for number, name in enumerate(files, 2)}
    for name, data in files.items():
        (root / paths[name]).write_bytes(data)
    errors = indexer.check(index, decode=True, workers=1).filter(severity="error")
    reported = dict(errors.select("path", "message").rows())
    batches, found = loader.Loader(index, EVERY_FRAME, workers=0), {}
    samples = dict(batches.plan().select("path", "sample").rows())
    for number, name in enumerate(files):
        if paths[name] in reported:
            found[name] = reported[paths[name]]
            with pytest.raises(indexer.UnreadableFile, match=re.escape(f"{paths[name]}: {found[name]}")):
                index.read_frame("lasot", "cat-1", 1 + number)
            with pytest.raises(indexer.UnreadableFile, match=paths[name]):
                batches.sample(samples[paths[name]])
        else:
            found[name] = index.read_frame("lasot", "cat-1", 1 + number)
            loaded = batches.sample(samples[paths[name]])["target_images"][0, 0].permute(1, 2, 0)
            np.testing.assert_array_equal(loaded, found[name], name)
    return found


def assert_refused(folder, files):
    assert [name for name, found in outcomes(folder, files).items() if not isinstance(found, str)] == []


def assert_loaded(folder, files, expected):
    np.testing.assert_equal(outcomes(folder, files), expected)


def every_jpeg():
    return {
        **{path.stem: path.read_bytes() for path in sorted((Path(__file__).parents[1] / "data/jpegs").iterdir())},
        "baseline": jpeg_of(SIZE),
        "restarts": jpeg_of(SIZE, restart=4),
        "progressive": jpeg_of(SIZE, progressive=True),
        "CMYK": saved(Image.fromarray(NOISE).convert("CMYK"), "JPEG"),
        "lossless": lossless_jpeg(NOISE),
    }


def with_stray_bytes(data):
    """libjpeg complains of these first, and would then say nothing of what follows."""
    data = data.replace(b"\xff\xda", b"xy\xff\xda", 1).replace(b"\xff\xd0", b"xy\xff\xd0", 1)
    return data.replace(b"\x00\x3f\x00", b"\x00\x00\x00", 1) if b"\xff\xc0" in data else data


def spoilt_jpegs(data):
    start = data.index(b"\xff\xda")
    first, half, last = (start + (len(data) - start) * quarters // 4 for quarters in (1, 2, 3))
    spoilt = {
        "cut": data[:half],
        "cut and ended": data[:half] + END,
        "middle gone": data[:first] + data[last:],
        "end zeroed": data[:half].ljust(len(data) - 2, b"\0") + END,
    }
    if b"\xff\xd0" in data:  # Without restart markers, zeros may be valid codes for just as many blocks.
        spoilt["middle zeroed"] = data[:first] + bytes(last - first) + data[last:]
    return spoilt


@pytest.mark.parametrize("bend", [bytes, with_stray_bytes])
def test_every_kind_of_sound_jpeg_loads(tmp_path, bend):
    files = every_jpeg()
    if bend is with_stray_bytes:
        del files["arithmetic_restarts"]  # Its decoder would take the stray bytes for data.
    expected = {name: in_pillow(data) for name, data in files.items()}
    assert_loaded(tmp_path, {name: bend(data) for name, data in files.items()}, expected)


@pytest.mark.parametrize("bend", [bytes, with_stray_bytes])
def test_every_kind_of_damaged_jpeg_is_refused(tmp_path, bend):
    files = {
        (name, how): spoilt for name, data in every_jpeg().items() for how, spoilt in spoilt_jpegs(bend(data)).items()
    }
    assert_refused(tmp_path, files)


def test_a_jpeg_without_huffman_tables_has_the_standard_ones(tmp_path):
    whole = jpeg_of(SIZE, restart=4)
    data = with_stray_bytes(whole[: whole.index(b"\xff\xc4")] + whole[whole.index(b"\xff\xdd") :])
    found = outcomes(tmp_path, {"sound": data, "cut": data[:-200] + END})
    np.testing.assert_array_equal(found["sound"], in_pillow(whole))
    assert "missing" in found["cut"]


@pytest.mark.usefixtures("_either_flag")
def test_a_jpeg_that_lacks_a_scan_or_a_table_is_refused(tmp_path):
    files, lacking = every_jpeg(), {}
    for name in ("progressive", "3x1_progressive"):
        header, *scans = files[name].split(b"\xff\xda")
        tables = scans[0][scans[0].index(b"\xff\xc4") :]
        lacking[name] = b"\xff\xda".join([header + tables, *scans[1:]])
    data = files["baseline"]
    lacking["quantisation"] = data[: data.index(b"\xff\xdb")] + data[data.index(b"\xff\xc0") :]
    assert_refused(tmp_path, lacking)


def png_of(rows, size, depth=8, colours=0, interlaced=False):
    header = chunk(b"IHDR", struct.pack(">IIBB2xB", *size, depth, colours, interlaced))
    compressed = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows if row.size))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", compressed) + chunk(b"IEND")


def interlaced_png(grey):
    passes = grey[::8, ::8], grey[::8, 4::8], grey[4::8, ::4], grey[::4, 2::4], grey[2::4, ::2], grey[::2, 1::2]
    return png_of([row for each in (*passes, grey[1::2]) for row in each], grey.shape[::-1], interlaced=True)


def every_png():
    image = Image.fromarray(NOISE)
    return {
        **{mode: saved(image.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
        "4 bits": saved(image.quantize(16), "PNG", bits=4),
        "16-bit colour": png_of([row.repeat(2) for row in NOISE], SIZE, depth=16, colours=2),
        "interlaced": interlaced_png(GREY),
    }


def spoilt_pngs(data):
    """`data` has one IDAT chunk."""
    start = data.index(b"IDAT") + 4
    stop = start + int.from_bytes(data[start - 8 : start - 4])
    rows, half = zlib.decompress(data[start:stop]), (start + stop) // 2

    def holding(compressed):
        return data[: start - 8] + chunk(b"IDAT", compressed) + data[stop + 4 :]

    return {
        "cut": data[:half],
        "zeroed": data[:half] + bytes(stop - half) + data[stop:],
        "zeroed under its checksum": holding(data[start:half].ljust(stop - start, b"\0")),
        "half of the rows": holding(zlib.compress(rows[: len(rows) // 2])),
        "unknown filter": holding(zlib.compress(b"\5" + rows[1:])),
        "flipped": data[: stop - 9] + bytes([data[stop - 9] ^ 4]) + data[stop - 8 :],
    }


def test_every_kind_of_sound_png_loads(tmp_path):
    files, text = every_png(), PngImagePlugin.PngInfo()
    expected = {name: in_pillow(data) for name, data in files.items()}
    text.add_itxt("XML:com.adobe.xmp", "<x/>" * 300_000, zip=True)
    for mode in ("RGB", "L"):
        files[mode, "XMP"] = saved(Image.fromarray(NOISE).convert(mode), "PNG", pnginfo=text)
        expected[mode, "XMP"] = expected[mode]
    assert_loaded(tmp_path, files, expected)


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (2, 9), (13, 5)])
def test_an_interlaced_png_may_have_empty_passes(tmp_path, size):
    grey = GREY[: size[1], : size[0]]
    write_coco(tmp_path / "coco", "instances_train", ["a.png"], size)
    (tmp_path / "coco/a.png").write_bytes(interlaced_png(grey))
    index = indexer.build(tmp_path / "index", tmp_path / "coco", workers=1)
    np.testing.assert_array_equal(first_frame(index)[..., 0], grey)


@pytest.mark.usefixtures("_either_flag")
def test_every_kind_of_damaged_png_is_refused(tmp_path):
    files = {(name, how): spoilt for name, data in every_png().items() for how, spoilt in spoilt_pngs(data).items()}
    assert_refused(tmp_path, files)


@pytest.mark.usefixtures("_either_flag")
def test_half_of_a_file_of_any_other_format_is_refused(tmp_path):
    files = {format: saved(NOISE, format) for format in ("BMP", "PPM", "TIFF", "WEBP")}
    files["16-bit PGM"] = saved(GREY.astype(np.int32) * 257, "PPM")
    assert_refused(tmp_path, {name: data[: len(data) // 2] for name, data in files.items()})


@pytest.mark.usefixtures("_either_flag")
@pytest.mark.parametrize("kind", ["palette", "grey with alpha", "depth"])
def test_a_damaged_mask_or_depth_map_is_refused(tmp_path, kind):
    if kind == "depth":
        root, recipe = write_cityscapes(tmp_path / "data", [19]), recipes.cityscapes_motion()
        (path,) = root.rglob("*_disparity.png")
    else:
        root = write_davis(tmp_path / "data", {"a": [{1: (8, 6, 20, 36)}]})
        recipe = loader.Recipe("masks", parts.AnyPair(), place=[parts.WholeFrames()], paint=[parts.Images(masks=True)])
        (path,) = root.rglob("*.png")
        if kind != "palette":
            path.write_bytes(saved(Image.fromarray(np.asarray(Image.open(path))).convert("LA"), "PNG"))
    index = indexer.build(tmp_path / "index", root, workers=1)
    batches = loader.Loader(index, recipe, samples=1, workers=0)
    batches.sample(0)
    spoilt = spoilt_pngs(path.read_bytes())
    for data in spoilt.values():
        path.write_bytes(data)
        with pytest.raises(indexer.UnreadableFile, match=path.name):
            batches.sample(0)
    path.write_bytes(spoilt["half of the rows"])
    assert "damaged_file" in indexer.check(index, decode=True, workers=1)["kind"]


def oriented(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return saved(NOISE, format, exif=exif)


def first_frame(index):
    return index.read_frame(*index.frames.select("dataset", "sequence", "frame").collect().row(0))


def test_orientation_is_ignored_in_every_format(tmp_path):
    files = {
        (format, turn): oriented(format, turn) for format in ("JPEG", "PNG", "WEBP", "TIFF") for turn in range(1, 9)
    }
    assert_loaded(tmp_path, files, {(format, turn): in_pillow(files[format, 1]) for format, turn in files})


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_frame_is_turned_in_every_format_if_only_that_fits_its_stated_size(tmp_path, format):
    write_coco(tmp_path / "coco", "instances_train", ["a.jpg"], stated=(HEIGHT, WIDTH))
    (tmp_path / "coco/a.jpg").write_bytes(oriented(format, 6))
    index = indexer.build(tmp_path / "index", tmp_path / "coco", workers=1)
    np.testing.assert_array_equal(first_frame(index), np.rot90(in_pillow(oriented(format, 1)), -1))


def test_grey_values_of_every_type_have_one_scale(tmp_path):
    files = {
        "float": saved(GREY / np.float32(255), "TIFF"),
        "int32": saved(GREY.astype(np.int32), "TIFF"),
        **{f"16-bit {format}": saved(GREY.astype(np.uint16) * 257, format) for format in ("TIFF", "PNG")},
        "16-bit PGM": saved(GREY.astype(np.int32) * 257, "PPM"),
    }
    assert_loaded(tmp_path, files, dict.fromkeys(files, GREY[..., None].repeat(3, axis=2)))


def test_values_that_have_no_known_scale_are_refused_with_that_cause(tmp_path):
    files = {
        "floats from 0 to 510, not within 0 to 1": saved(GREY * np.float32(2), "TIFF"),
        "floats from nan": saved(np.where(GREY, 0.5, np.nan).astype(np.float32), "TIFF"),
        "integers from -1 to 254, not within 0 to 255": saved(GREY.astype(np.int32) - 1, "TIFF"),
        "floats in colour": cv2.imencode(".tif", NOISE / np.float32(255), [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1],
    }
    for cause, message in outcomes(tmp_path, files).items():
        assert cause in message


class Stream(io.BytesIO):
    def seek(self, *_):
        raise OSError("a pipe cannot seek")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("written", ["to a file", "to a stream", "as Zip64", "without marks"])
def test_a_zip_member_is_checked_wherever_its_checksum_lies(tmp_path, monkeypatch, method, written):
    image, file = jpeg_of(SIZE) + b"PK\x07\x08 is only a trailer", io.BytesIO() if written == "to a file" else Stream()
    if written == "without marks":
        write = file.write
        monkeypatch.setattr(file, "write", lambda data: write(data.removeprefix(b"PK\x07\x08")))
    with zipfile.ZipFile(file, "w", method, compresslevel=0) as archive:
        for name in ("0.jpg", "1.jpg"):
            with archive.open(name, "w", force_zip64=written == "as Zip64") as member:
                member.write(image)
    write_text(tmp_path / "data/TRAIN_0/anno/a_0.txt", "8,6,20,16\n" * 2)
    path, data = write_text(tmp_path / "data/TRAIN_0/zips/a_0.zip", ""), bytearray(file.getvalue())
    path.write_bytes(data)
    index = indexer.build(tmp_path / "index", f"trackingnet:{tmp_path / 'data'}", workers=1)
    assert indexer.check(index, workers=1).is_empty()

    data[data.index(b"\xff\xdb") + 9] ^= 16  # in the first frame's quantisation table
    path.write_bytes(data)
    np.testing.assert_array_equal(index.read_frame("trackingnet", "a_0", 1), in_pillow(image))
    with pytest.raises(indexer.UnreadableFile, match=r"0\.jpg: the member fails its checksum"):
        list(loader.Loader(index, EVERY_FRAME, workers=0))


@pytest.mark.parametrize("is_tall", [False, True])
def test_a_frame_and_mask_past_what_opencv_4_warps_are_turned_exactly(tmp_path, is_tall):
    pixels = np.random.default_rng(0).integers(0, 256, (33_000, 6, 3) if is_tall else (6, 33_000, 3), np.uint8)
    width, ids = pixels.shape[1], pixels[..., 0] % 2
    root = write_davis(tmp_path / "data", {"a": [{}]})
    (root / "JPEGImages/480p/a/00000.jpg").write_bytes(saved(pixels, "PNG"))
    (root / "Annotations/480p/a/00000.png").write_bytes(saved(ids, "PNG"))

    def quarter_turn(record):
        whole = parts.WholeFrames()(record)
        maps = np.broadcast_to([[0.0, 1, 0], [-1, 0, width]], whole.maps.shape)
        return replace(whole, maps=maps, sizes=whole.sizes[..., ::-1])

    recipe = loader.Recipe("turned", parts.AnyPair(), place=[quarter_turn], paint=[parts.Images(masks=True)])
    batch = loader.Loader(indexer.build(tmp_path / "index", root, workers=1), recipe, samples=1, workers=0).sample(0)
    np.testing.assert_array_equal(batch["target_images"][0, 0].permute(1, 2, 0), np.rot90(pixels))
    np.testing.assert_array_equal(batch["target_masks"][0, 0], np.rot90(ids))
    assert (
        loader.Loader(indexer.open(tmp_path / "index"), recipes.siam_rcnn(), samples=1).sample(0)["target_boxes"].any()
    )
