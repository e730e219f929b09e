import pytest

import indexer
import loader
from tests.datasets import write_lasot
from tests.jpegs import jpeg_of


def test_counters_add_up_what_was_read(index, small):
    batches = loader.Loader(index, small, batch_size=4, samples=12)
    list(batches)
    first = batches.counters
    frames = batches.plan().unique(["sample", "path"])
    list(batches)
    second = batches.counters - first
    assert (first.samples, second.samples, second.files_opened) == (12, 12, len(frames))
    assert second.bytes_read == sum(
        (index.roots[name] / path).stat().st_size for name, path in frames["dataset", "path"].rows()
    )
    assert all(value > 0 for value in vars(second).values())


@pytest.mark.parametrize(("rank", "expected"), [(0, 4 + 2), (1, 4)])
def test_a_short_last_batch_counts_as_its_own_size(index, rank, expected):
    batches = loader.Loader(
        index, loader.recipes.siam_rcnn_eval(), split="all", batch_size=4, samples=10, rank=rank, world_size=2
    )
    assert sum(len(batch["sample"]) for batch in batches) == batches.counters.samples == expected


def test_a_pack_is_opened_once_and_read_in_part(tmp_path):
    root, textured = write_lasot(tmp_path / "lasot", {"cat-1": 20}), jpeg_of((640, 960))
    for path in root.rglob("*.jpg"):
        path.write_bytes(textured)
    index = indexer.build(tmp_path / "index", root)
    loose, packed = (
        loader.Loader(each, loader.recipes.ostrack(), samples=10, workers=0) for each in (index, indexer.pack(index))
    )
    list(loose), list(packed)
    assert (loose.counters.files_opened, packed.counters.files_opened) == (20, 1)
    assert packed.counters.bytes_read < loose.counters.bytes_read / 2
