"""The approximate search, against distances worked out in full."""

import numpy as np
import pytest

import indexer
from indexer.mining import choosing
from indexer.mining.exact import Exact
from indexer.mining.shortlists import ByAnnoy, ByRun
from indexer.mining.store import Mined
from tests.mining.crowds import NEAREST, crowd, embeddings_of, scale_down


@pytest.fixture(autouse=True)
def chosen(monkeypatch):
    """The kinds of search that were chosen."""
    scale_down(monkeypatch)
    kinds, cheapest = [], choosing.Chooser.cheapest

    def noted(*arguments):
        kinds.append(type(method := cheapest(*arguments)))
        return method

    monkeypatch.setattr(choosing.Chooser, "cheapest", noted)
    return kinds


def mined(index, vectors, **options):
    return Mined(indexer.mine(index, items=index.boxes, embeddings=vectors, per_track="all", **options))


@pytest.mark.parametrize(
    ("lengths", "shape", "kind"),
    [
        pytest.param([1] * 2000, {}, ByAnnoy, id="stills"),
        pytest.param([1] * 1000, {"clusters": 1, "size": 128}, Exact, id="stills without structure"),
        pytest.param([12] * 250, {"clusters": 1, "size": 128}, ByRun, id="tracks without structure"),
        pytest.param([100] * 60, {"drift": 0.2}, ByRun, id="long tracks that drift"),
        pytest.param([70] * 80, {"clusters": 1, "noise": 0.3}, ByRun, id="long tracks that stand still"),
        pytest.param([1, 2, 40, 5] * 100, {}, ByRun, id="mixed lengths"),
    ],
)
def test_nearly_all_of_the_nearest_tracks_are_found(tmp_path, chosen, lengths, shape, kind):
    tracks, vectors = embeddings_of(lengths, **shape)
    result, hits = mined(crowd(tmp_path, lengths), vectors), []
    assert chosen == [kind]
    for item in range(0, len(tracks), 13):
        distances, found = np.linalg.norm(vectors - vectors[item], axis=1), result.neighbours[item]
        assert len({*tracks[found], tracks[item]}) == NEAREST + 1
        assert found.min() >= 0
        np.testing.assert_allclose(result.distances[item], distances[found], rtol=1e-4)
        assert (np.diff(result.distances[item]) >= 0).all()
        by_track = np.minimum.reduceat(distances, np.cumsum(lengths) - lengths)
        hits.append(np.isin(by_track.argsort()[1 : NEAREST + 1], tracks[found]))
    assert np.mean(hits) >= 0.95


def test_each_dataset_has_its_own_columns_for_the_items_of_both(tmp_path, chosen):
    crowd(tmp_path, stills := [1] * 2000, "stills")
    index, (tracks, vectors) = crowd(tmp_path, videos := [10] * 150, "videos"), embeddings_of(stills + videos)
    neighbours, hits = mined(index, vectors).neighbours, []
    assert chosen[0] == ByAnnoy
    assert chosen[1] != Exact
    for item in range(0, len(tracks), 17):
        by_track = np.minimum.reduceat(np.linalg.norm(vectors - vectors[item], axis=1), np.unique(tracks, True)[1])
        order = by_track.argsort()[1:]
        truth = order[order < len(stills)][:NEAREST], order[order >= len(stills)][:NEAREST]
        hits.append(list(map(np.isin, truth, np.split(tracks[neighbours[item]], 2))))
    assert np.mean(hits, axis=(0, 2)).min() >= 0.95


def test_the_number_of_workers_changes_nothing(tmp_path, chosen):
    index, (_, vectors) = crowd(tmp_path, [1] * 2000), embeddings_of([1] * 2000)
    one, several = (mined(index, vectors, workers=workers) for workers in (1, 3))
    assert chosen == [ByAnnoy] * 2
    np.testing.assert_array_equal(one.neighbours, several.neighbours)
    np.testing.assert_array_equal(one.distances, several.distances)


def test_identical_embeddings_still_give_a_full_row_of_other_tracks(tmp_path, chosen):
    neighbours = mined(crowd(tmp_path, [1] * 1000), np.ones((1000, 4))).neighbours[:]
    assert chosen == [ByAnnoy]
    assert all(len({*row, item, -1}) == NEAREST + 2 for item, row in enumerate(neighbours))
