import cv2
import numpy as np
import polars as pl
import pytest

import indexer
from indexer.synthetic import write_demo


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    return indexer.build(root / "index", write_demo(root / "data"), workers=1)


def test_the_demo_indexes_without_problems(demo):
    assert demo.problems.collect().is_empty()
    counts = demo.sql("SELECT dataset, split, COUNT(*), SUM(num_tracks) FROM sequences GROUP BY 1, 2 ORDER BY 1, 2")
    assert counts.rows() == [
        ("davis", "train", 3, 6),
        ("davis", "val", 1, 2),
        ("lasot", "test", 6, 6),
        ("lasot", "train", 18, 18),
    ]


def test_boxes_sit_on_coloured_shapes_and_occluded_ones_on_clouds(demo):
    boxes = demo.table("boxes", "lasot").join(demo.frames, on=["dataset", "sequence", "frame"]).collect()
    assert not boxes.filter(frame=0)["occluded"].any()
    assert boxes.filter("occluded")["sequence"].n_unique() == 12
    for box in boxes.filter(pl.col("occluded") | (pl.col("frame") == 0)).iter_rows(named=True):
        x1, y1, x2, y2 = (int(box[name]) for name in ("x1", "y1", "x2", "y2"))
        picture = cv2.imread(str(demo.roots["lasot"] / box["path"]))
        saturation = cv2.cvtColor(picture[y1:y2, x1:x2], cv2.COLOR_BGR2HSV)[..., 1]
        if box["occluded"]:
            assert np.median(saturation) < 30
        else:
            assert cv2.boundingRect(np.uint8(saturation > 150)) == pytest.approx((0, 0, x2 - x1, y2 - y1), abs=5)
