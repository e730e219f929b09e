import numpy as np
import pytest
from PIL import Image

from framedex.cli import main


def test_the_demo_runs_twice_and_draws_boxes_and_anchors(tmp_path, capsys):
    for _ in range(2):
        with pytest.raises(SystemExit, match="0"):
            main(["demo", str(tmp_path / "my demo")])
    assert capsys.readouterr().out.splitlines()[-2].startswith("  framedex build")
    pixels = np.asarray(Image.open(tmp_path / "my demo/pairs.png"))
    for colour in ((60, 255, 90), (255, 200, 0)):
        assert (pixels == colour).all(axis=2).sum() > 200
    last_negative = np.asarray(Image.open(tmp_path / "my demo/negatives.png"))[-150:-100, 580:630]
    assert last_negative.mean() > 70  # Empty paper is far darker.
