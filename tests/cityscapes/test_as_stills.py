import pytest

import indexer
import loader
from loader import recipes
from tests.batches import assert_same
from tests.cityscapes.copies import write_cityscapes
from tests.datasets import box_lines, moving_boxes, write_got10k, write_text


@pytest.mark.parametrize("recipe", [recipes.lwl, recipes.dimp, recipes.tamos])
def test_a_snippet_gives_the_samples_of_its_annotated_frame(root, build, recipe):
    write_cityscapes(root, [1, 19, 50], around=range(-3, 2))
    snippets, stills = (
        loader.Loader(build(root, snippets=option), recipe(), samples=6, batch_size=6) for option in (True, False)
    )
    assert set(snippets.plan().select("number", "frame").rows()) <= {(1, 1), (19, 3), (50, 3)}
    (batch,), (expected,) = snippets, stills
    assert_same(*({key: each[key] for key in expected if not key.endswith("frames")} for each in (batch, expected)))


def test_a_video_with_only_its_first_box_is_no_still(tmp_path):
    root = write_got10k(tmp_path / "data", {"a": 3}, split="test")
    write_text(root / "test/a/groundtruth.txt", box_lines(moving_boxes(1)))
    with pytest.raises(indexer.FramedexError, match="1 removed: not more than 4 frames"):
        loader.Loader(indexer.build(tmp_path / "index", root, workers=1), recipes.tamos(), samples=1, split="test")
