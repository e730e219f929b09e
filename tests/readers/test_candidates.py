import json

import pytest

import indexer
from indexer import FramedexError, Source
from tests.datasets import write_got10k, write_lasot, write_text

# Candidates as (score, row, column), around a target at (11, 11).
EXAMPLES = {
    "H": [(0.25, 11, 13), (0.1, 4, 18)],
    "G": [(0.24, 11, 11), (0.1, 4, 18), (0.06, 20, 2)],
    "K": [(0.5, 4, 18), (0.3, 12, 11)],
    "J": [(0.5, 4, 18), (0.3, 15, 12)],
    "1": [(0.9, 11, 11)],
    "2": [(0.9, 11, 11), (0.5, 11, 15)],  # the second is not beyond 4 cells
    "3": [(0.9, 11, 14), (0.5, 0, 0)],
    "4": [(0.9, 11, 15), (0.5, 0, 0)],
    "j": [(0.2, 4, 18), (0.1, 15, 12)],
    "k": [(0.2, 4, 18), (0.1, 11, 11)],
}


def entry(pattern, **states):
    """One character of EXAMPLES per frame, from frame 0 on, or a space for none."""
    frames = {frame: EXAMPLES[mark] for frame, mark in enumerate(pattern) if mark != " "}
    return {
        "index": list(frames),
        "search_area_box": [[frame - 6.0, -4.0, 56.0, 44.0] for frame in frames],
        "target_anno_coord": [[11.0, 11.0] for _ in frames],
        "target_candidate_scores": [[score for score, *_ in found] for found in frames.values()],
        "target_candidate_coords": [[cell for _, *cell in found] for found in frames.values()],
        **states,
    }


def states(index):
    return index.sql("SELECT sequence, frame, frame_state, subseq_state FROM candidates").rows()


@pytest.fixture
def lasot(root):
    return write_lasot(root, {"cat-1": "###.############", "dog-1": 6})


@pytest.fixture
def file(tmp_path):
    return write_text(tmp_path / "found.json", json.dumps({"dog-1": entry(" HK"), "cat-1": {}}))


@pytest.fixture
def attach(tmp_path, lasot):
    def attach(entries):
        file = write_text(tmp_path / "other.json", json.dumps(entries))
        return indexer.build(tmp_path / "index", [f"candidates:{file}", lasot], workers=1)

    return attach


def test_a_bare_file_becomes_a_table_of_the_lasot_dataset(tmp_path, lasot, file):
    before = indexer.build(tmp_path / "index", lasot, workers=1)
    index = indexer.build(tmp_path / "index", file)
    assert index.datasets == ["lasot"]
    assert index.candidates.collect().row(1) == (
        *("lasot", "dog-1", 2, "K", None, -4, -4, 52, 40, 11, 11),
        *(pytest.approx([0.5, 0.3]), [4, 12], [18, 11]),
    )
    assert index.problems.collect().is_empty()
    assert index.manifest["lasot"].digest != before.manifest["lasot"].digest
    assert before.candidates.collect().is_empty()


def test_missing_states_follow_the_rule(attach):
    found = states(attach({"cat-1": entry(" HHHHGHKJ1234jk")}))
    expected = [(1, "H", "HH"), (2, "H", None), (4, "H", "HG"), (5, "G", None), (6, "H", "HK"), (7, "K", None)]
    assert [row[1:] for row in found] == [*expected, (8, "J", None)]


def test_stored_states_are_frame_positions_and_win_over_the_rule(attach):
    stored = entry("  JJJ", frame_states={"H": [2, 3], "G": [4]}, subseq_states={"HG": [3]})
    assert [row[1:] for row in states(attach({"dog-1": stored}))] == [(2, "H", None), (3, "H", "HG"), (4, "G", None)]


@pytest.mark.parametrize(
    ("change", "words", "frames"),
    [
        ({"index": [1]}, "differ in length", []),
        ({"search_area_box": None}, "no list search_area_box", []),
        ({"frame_states": ["H"]}, "does not map", []),
        ({"index": [1, 6]}, "frames 0 to 5", [1]),
        ({"index": [1, [2]]}, "frames 0 to 5", [1]),
        ({"index": [1, 1]}, "second entry", [1]),
        ({"search_area_box": [[0, 0, 9, 9], [0, 0, 0, 9]]}, "search area", [1]),
        ({"target_candidate_scores": [[0.5, 0.1], [0.5, float("nan")]]}, "finite score", [1]),
        ({"frame_states": {"H": [1], "X": [2]}}, "none of", [1]),
        ({"frame_states": {"H": [1, 2, 3]}}, "not in index", [1, 2]),
        ({"frame_states": {"H": [1]}}, "not in frame_states", [1]),
        ({"subseq_states": {"HH": [2]}}, "no such pair", [1, 2]),
    ],
)
def test_a_fault_is_a_problem_and_costs_little(attach, change, words, frames):
    index = attach({"cat-1": entry(" H"), "dog-1": entry(" HH") | change})
    ((sequence, kind, message),) = index.problems.select("sequence", "kind", "message").collect().rows()
    assert (sequence, kind) == ("dog-1", "bad_candidates")
    assert words in message
    assert [row[:2] for row in states(index)] == [("cat-1", 1), *(("dog-1", frame) for frame in frames)]


def test_another_file_replaces_the_rows_and_their_problems(tmp_path, attach, file):
    index = attach({"cat-1": entry(" H"), "yak-1": entry(" H")})
    assert index.problems.select("sequence", "kind").collect().rows() == [("yak-1", "unknown_sequence")]
    index = indexer.build(tmp_path / "index", file)
    assert index.problems.collect().is_empty()
    assert {row[0] for row in states(index)} == {"dog-1"}


def test_building_again_keeps_the_candidates_or_says_why_not(tmp_path, lasot, file, caplog):
    first = indexer.build(tmp_path / "index", [lasot, file], workers=1)
    again = indexer.build(tmp_path / "index", lasot, workers=1)
    assert states(again) == states(first) != []
    assert again.manifest == first.manifest
    file.unlink()
    lost = indexer.build(tmp_path / "index", lasot, workers=1)
    assert states(lost) == []
    assert lost.problems.collect()["kind"].to_list() == ["lost_candidates"]
    assert str(file) in caplog.text


def test_the_dataset_is_read_again_only_when_the_file_changes(tmp_path, lasot, file):
    first = indexer.build(tmp_path / "index", [lasot, file], workers=1)
    assert indexer.build(first.path).generation == first.generation
    write_text(file, json.dumps({"dog-1": entry(" G")}))
    assert indexer.check(first).select("kind", "path").rows() == [("stale", str(file))]
    assert states(indexer.build(first.path)) == [("dog-1", 1, "G", None)]
    indexer.build(first.path, write_text(tmp_path / "other.json", file.read_text()))
    file.unlink()
    assert indexer.check(first.path).is_empty()


def test_one_of_several_datasets_has_to_be_named(tmp_path, lasot, file):
    path = indexer.build(tmp_path / "index", [f"a=lasot:{lasot}", f"b=lasot:{lasot}"], workers=1).path
    for source in (file, f"c=candidates:{file}"):
        with pytest.raises(FramedexError, match="one of: a, b"):
            indexer.build(path, source)
    assert set(indexer.build(path, f"b=candidates:{file}").candidates.collect()["dataset"]) == {"b"}
    index = indexer.build(path, Source(file, options={"dataset": "a"}))
    assert set(index.candidates.collect()["dataset"]) == {"a", "b"}


def test_what_cannot_be_attached_is_an_error(tmp_path, lasot, file):
    with pytest.raises(FramedexError, match="need a LaSOT dataset"):
        indexer.build(tmp_path / "other", [write_got10k(tmp_path / "got", {"GOT-10k_Train_000001": 2}), file])
    index = indexer.build(tmp_path / "index", [lasot, file], workers=1)
    with pytest.raises(FramedexError, match="is a folder"):
        indexer.build(index.path, f"candidates:{lasot}")
    for text, words in {"{": "not valid JSON", "[]": "no object", '{"yak-1": {}}': "no such sequence"}.items():
        with pytest.raises(FramedexError, match=words):
            indexer.build(index.path, f"candidates:{write_text(file, text)}")
    assert states(indexer.open(index.path)) == states(index)
