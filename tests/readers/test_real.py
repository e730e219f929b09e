import pytest

from tests.readers.tables import column, faults, rows


@pytest.mark.parametrize(
    ("path", "sequences", "frames", "tracks", "boxes"),
    [
        ("davis/davis2016-car-shadow", 1, 40, 1, 40),
        ("davis/davis2016-bmx-trees", 1, 80, 1, 80),
        ("davis/davis2017-bear-tennis-void", 2, 4, 3, 6),
        ("davis/davis2017-bmx-trees-first-mask", 1, 4, 2, 2),
        ("davis/davis2017-test-challenge-first-frames", 8, 8, 30, 30),
        ("youtube-vos/train-003234408d-downscaled", 1, 15, 5, None),
        ("got10k/test-000001", 1, 100, 1, 1),
        ("got10k/mock", 2, 4, 2, 4),
        ("lasot/toolkit-annotations", 10, 31_260, 10, 31_260),
        ("lasot/mock", 2, 4, 2, 4),
        ("trackingnet/devkit-annotations", 9, 4_500, 9, 4_500),
        ("youtube-bb/detection-validation-subset", 17, 322, 17, 322),
    ],
)
def test_counts(real, build, path, sequences, frames, tracks, boxes):
    index = build(real / path, path.partition("/")[0])
    found = [len(table.collect()) for table in (index.sequences, index.frames, index.tracks, index.boxes)]
    assert found[:3] == [sequences, frames, tracks]
    assert boxes in (None, found[3])
    assert not {"bad_line", "damaged_file", "unreadable_sequence"} & set(column(index.problems, "kind"))


def test_void_is_no_object(real, build):
    index = build(real / "davis/davis2017-bear-tennis-void", "davis")
    assert rows(index.tracks, "sequence", "track") == [("bear", 1), ("tennis", 1), ("tennis", 2)]


def test_thousands_of_absent_videos_are_one_problem(real, build):
    index = build(real / "youtube-vos/train-003234408d-downscaled", "youtube-vos")
    [message] = column(index.problems, "message")
    assert "2,999" in message
    assert set(column(index.tracks, "category")) == {"penguin"}


def test_youtube_bb_presence(real, build):
    index = build(real / "youtube-bb/detection-validation-subset", "youtube-bb")
    assert sum(column(index.boxes, "present")) == 276
    assert len(faults(index, "unknown_size", "sequence")) == 17


def test_negative_height_is_kept(real, build):
    boxes = build(real / "lasot/toolkit-annotations", "lasot").boxes.filter(sequence="tiger-6", frame=117)
    [(y1, y2, valid)] = rows(boxes, "y1", "y2", "valid")
    assert (y2 - y1, valid) == (-11, False)
