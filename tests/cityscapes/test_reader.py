import cv2
import numpy as np
import polars as pl
import pytest

from tests.cityscapes.copies import STILLS, labels, write_cityscapes, write_png


def test_real_labels_without_images(real, build):
    index = build(real / "cityscapes/val-gtfine-only")
    assert len(index.boxes.filter(~pl.col("is_crowd")).collect()) == 431
    assert index.sequences.collect()["split"].to_list() == ["val"] * 15
    assert set(index.problems.collect()["kind"]) == {"missing_frames"}


@pytest.mark.parametrize("zips", [False, True])
def test_a_long_recording_is_cut_into_snippets(root, build, zips):
    index = build(write_cityscapes(root, [19, 50], zips=zips, around=range(-19, 11)))
    assert index.problems.collect().is_empty()
    assert index.frames.collect()["number"].to_list() == [*range(30), *range(31, 61)]
    boxes = index.boxes.join(index.tracks, on=["sequence", "track"]).filter(sequence="ulm_000000_000019").sort("track")
    assert boxes.select("track", "category", "frame", "x1", "y1", "x2", "y2", "is_crowd").collect().rows() == [
        (26, "car", 19, 0, 0, 5, 3, True),
        (24000, "person", 19, 35, 15, 40, 24, False),
        (26000, "car", 19, 10, 8, 21, 20, False),
        (26001, "car", 19, 2, 4, 12, 10, False),
    ]
    vehicle = index.sql("SELECT speed, timestamp_ns FROM vehicle WHERE frame = 20")
    assert vehicle.rows() == [(20, 5_400_000_000), (51, 7_601_000_000)]


def test_snippets_alone(root, build):
    index = build(write_cityscapes(root, [19, 49, 100], ["leftImg8bit_sequence"], around=range(-19, 11)))
    assert [name[-3:] for name in index.sequences.collect()["sequence"]] == ["019", "049", "100"]


def test_the_pose_maps_the_vehicle_to_opencv_axes(root, build):
    camera = build(write_cityscapes(root, [19], STILLS)).cameras.collect().row(0, named=True)
    yaw, pitch, roll = (cv2.Rodrigues(np.array(turn))[0] for turn in ([0, 0, -0.1], [0, 0.04, 0], [0.02, 0, 0]))
    ahead_left_up = yaw @ pitch @ roll @ [10, 2, 1] + [1.7, 0.1, 1.2]
    seen = np.reshape(camera["rotation"], (3, 3)) @ ahead_left_up + camera["translation"]
    np.testing.assert_allclose(seen, [-2, -1, 10])
    assert [camera[name] for name in ("fx", "fy", "cx", "cy")] == [119, 139, 21, 11.5]


@pytest.mark.parametrize(
    ("package", "damage", "kind", "boxes", "cameras"),
    [
        ("camera", lambda path: path.write_text("[]"), "damaged_file", 8, 1),
        ("camera", lambda path: path.unlink(), "missing_file", 8, 1),
        ("vehicle", lambda path: path.write_text('{"speed": NaN, "yawRate": 0}'), "damaged_file", 8, 2),
        ("timestamp", lambda path: path.write_text("soon"), "damaged_file", 8, 2),
        ("gtFine", lambda path: write_png(path, labels(19).astype(np.uint8)), "damaged_file", 4, 2),
        ("gtFine", lambda path: write_png(path, labels(19) // 2), "damaged_file", 4, 2),
        ("gtFine", lambda path: write_png(path, labels(19)[::2]), "size_mismatch", 4, 2),
        ("leftImg8bit", lambda path: path.unlink(), "missing_frames", 8, 2),
    ],
)
def test_a_faulty_file_costs_only_itself(root, build, package, damage, kind, boxes, cameras):
    path = min(write_cityscapes(root, [19, 50], STILLS).glob(f"{package}/*/*/*"))
    damage(path)
    index = build(root)
    assert index.problems.select("path", "kind").collect().rows() == [(path.relative_to(root).as_posix(), kind)]
    assert (len(index.boxes.collect()), len(index.cameras.collect())) == (boxes, cameras)
