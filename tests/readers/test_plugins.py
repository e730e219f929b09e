import json
import os
import re
import sys
from pathlib import Path

import pytest

import indexer
from tests.datasets import write_image, write_text
from tests.readers.tables import BOX, column, faults, rows

PAGE = (Path(__file__).parents[2] / "docs/own-data.md").read_text()
READER = re.search(r'```python\n("""clips_reader.*?)```', PAGE, re.DOTALL)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(code):
        site = tmp_path / "site"
        write_text(site / "clips_reader.py", code)
        write_text(site / "clips-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: clips\nVersion: 1\n")
        write_text(site / "clips-1.dist-info/entry_points.txt", "[framedex.readers]\nclips = clips_reader\n")
        monkeypatch.syspath_prepend(site)

    yield install
    sys.modules.pop("clips_reader", None)


@pytest.fixture
def clips(root):
    write_image(root / "1.jpg")
    for name in "abc":
        clip = {"label": "cat", "frames": [{"image": "1.jpg", "box": [1, 2, 3, 4]}]}
        write_text(root / f"{name}.clip", json.dumps(clip))
    return root


def test_the_documented_reader(install, clips, build):
    install(READER)
    write_text(clips / "d.clip", "{}")
    index = build(clips, "clips", split="val")
    assert rows(index.boxes, *BOX) == [(1, 2, 3, 4)] * 3
    assert rows(index.sequences, "split", "category") == [("val", "cat")] * 3
    assert faults(index, "damaged_file", "path") == [("d.clip",)]


def test_jobs_run_in_workers(install, clips, tmp_path, monkeypatch):
    install(READER.replace('clip["label"]', 'str(__import__("os").getpid())'))
    monkeypatch.setattr("indexer.parallel._INLINE_S", 0)
    processes = column(indexer.build(tmp_path / "index", f"clips:{clips}", workers=2).sequences, "category")
    assert len(processes) == 3
    assert processes[-1] != str(os.getpid())


@pytest.mark.parametrize(("code", "cause"), [("import not_there", "not_there"), ("", "no function scan")])
def test_a_broken_reader_harms_only_itself(install, root, build, tmp_path, caplog, code, cause):
    install(code)
    write_image(root / "1.jpg")
    write_text(root / "groundtruth.txt", "1,2,3,4")
    assert rows(build(root, "folder").boxes, *BOX) == [(1, 2, 4, 6)]
    assert "clips is left out of detection" in caplog.text
    with pytest.raises(indexer.FramedexError, match=cause):
        indexer.build(tmp_path / "index", f"clips:{root}")
