import base64
import hashlib
import io
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import polars as pl
import pytest
from PIL import Image

import indexer
import loader
from framedex.cli import main
from framedex.report import sampling
from tests.datasets import BLUE, RED, write_got10k, write_image, write_lasot, write_text


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self._tree = TreeBuilder()
        self.feed(path.read_text("utf-8"))
        self.root = self._tree.close()

    def handle_starttag(self, tag, attributes):
        self._tree.start(tag, dict(attributes))
        if tag == "meta":
            self._tree.end(tag)

    def handle_endtag(self, tag):
        assert self._tree.end(tag).tag == tag

    def handle_data(self, data):
        self._tree.data(data)

    def section(self, title):
        return next(section for section in self.root.iter("section") if text(section[0]) == title)


def text(element):
    return "".join(element.itertext()).strip()


def rows(section):
    return [[text(cell) for cell in row] for row in section.find(".//table[@class='counts']")[1:]]


def charts(section):
    return {
        text(chart.find(".//b")): {text(row[0]): int(text(row[2]).replace(",", "")) for row in chart.iter("tr")}
        for chart in section.findall(".//figure[@class='chart']")
    }


def thumbnails(section):
    return section.findall(".//figure[@class='thumbnail']")


def notices(section):
    return [(text(each[0]), text(each[1])) for each in section.iter("p") if "notice" in each.get("class", "")]


def run(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["info", *map(str, arguments)])
    return ending.value.code


@pytest.fixture
def report(tmp_path):
    def write(index, *arguments):
        assert run(index.path, "--html", tmp_path / "pages/page.html", *arguments) == 0
        return Page(tmp_path / "pages/page.html")

    return write


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    videos = {"cat-1": "#" * 28 + "..", "cat-2": 25, "cat-3": 5, "dog-1": "...", "dog-2": 4}
    write_lasot(root / "lasot", videos, test=["dog-2"])
    write_got10k(root / "got10k", {"a": "#" * 20 + "++++."})
    write_lasot(root / "short", {"cat-1": 19})
    return indexer.build(root / "index", [root / "lasot", root / "got10k", f"short={root / 'short'}"], workers=1)


def table_index(folder, lines, *, images=True):
    """Each line is: sequence, x1, y1, x2, y2, category."""
    body = "".join(f"{line.split(',')[0]}.jpg,0,{line}\n" for line in lines)
    table = write_text(folder / "own/boxes.csv", "path,frame,sequence,x1,y1,x2,y2,category\n" + body)
    for line in lines if images else ():
        write_image(folder / f"own/{line.split(',')[0]}.jpg")
    return indexer.build(folder / "index", f"own=table:{table}", workers=1)


def test_counts_and_charts(index, report):
    page = report(index)
    assert rows(page.section("index"))[1] == ["lasot", "5", "67", "67", "92.5%", "1"]
    assert [row[:3] for row in rows(page.section("lasot"))] == [["train", "4", "63"], ["test", "1", "4"]]
    lengths = {"2 to 4": 2, "5 to 9": 1, "10 to 19": 0, "20 to 49": 2}
    assert charts(page.section("lasot")) == {
        "Box sizes": {"16 to <32": 62},
        "Video lengths": lengths,
        "Track lengths": lengths,
        "Occlusion": {"visible": 62, "absent": 5},
        "Flags": {"occluded": 5, "out_of_view": 0},
        "Categories": {"cat": 60, "dog": 7},
    }
    shares = charts(page.section("got10k"))["Visible share"]
    assert {label: count for label, count in shares.items() if count} == {"0 to <20%": 1, "40 to <60%": 4, "100%": 20}


def test_a_size_on_a_boundary_goes_to_the_upper_bar(tmp_path, report):
    index = table_index(tmp_path, ["a,0,0,4,16,x", "b,0,0,4,15.9,x", "c,0,0,32,32,x", "d,5,5,5,9,x"])
    drawn = charts(report(index).section("own"))
    assert drawn["Box sizes"] == {"0 to <8": 1, "8 to <16": 1, "16 to <32": 0, "32 to <64": 1}
    assert drawn["Occlusion"] == {"visible": 3, "invalid": 1}


def test_thumbnails_have_their_own_boxes(tmp_path, report):
    write_lasot(tmp_path / "lasot", {"cat-1": 9, "cat-2": "......##"}, size=(640, 48))
    shown = thumbnails(report(indexer.build(tmp_path / "index", tmp_path / "lasot", workers=1)).section("lasot"))
    assert [text(each) for each in shown][3:] == ["cat-1, frame 7", "cat-2, frame 6", "cat-2, frame 7"]
    for thumbnail in shown:
        image = Image.open(io.BytesIO(base64.b64decode(thumbnail.find(".//image").get("href").partition(",")[2])))
        assert (image.size, thumbnail[0].get("viewbox")) == ((320, 24), "0 0 640 48")
        pixels = np.asarray(image.resize((640, 48))).astype(int)
        y, x = np.nonzero(np.abs(pixels - RED).sum(2) < np.abs(pixels - BLUE).sum(2))
        box = [float(thumbnail.find(".//rect").get(name)) for name in ("x", "y", "width", "height")]
        assert box == pytest.approx([x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1], abs=2)


def test_the_page_is_self_contained(index, report):
    root = report(index, "--recipe", "dimp").root
    links = {value[:5] for each in root.iter() for name, value in each.items() if name in ("href", "src")}
    assert links == {"#data", "data:"}
    policy = root.find(".//meta[@http-equiv='Content-Security-Policy']").get("content")
    digest = base64.b64encode(hashlib.sha256(root.find(".//style").text.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; img-src data:; style-src 'sha256-{digest}';")
    assert not root.findall(".//*[@style]")  # The policy would block them.


def test_text_stays_text(tmp_path, report):
    names = ["<script>", "=SUM(A1)", "{{ 7 * 7 }}", "a&amp;b", "é\u202e"]
    page = report(table_index(tmp_path, [f"<i>{number},1,1,9,9,{name}" for number, name in enumerate(names)]))
    assert set(charts(page.section("own"))["Categories"]) == {*names[:-1], "é\\u202e"}
    assert text(thumbnails(page.section("own"))[0]) == "<i>0, frame 0"
    assert not {each.tag for each in page.root.iter()} & {"script", "i"}


def test_without_frames_categories_and_problems_stay_short(tmp_path, report):
    index = table_index(tmp_path, [f"s{number},1,1,9,9,c{number}" for number in range(300)], images=False)
    section = report(index).section("own")
    categories = charts(section)["Categories"]
    assert (len(categories), categories["(288 more)"]) == (13, 288)
    assert not thumbnails(section)
    assert [heading for heading, _ in notices(section)] == ["No thumbnail", "missing_frames: 300 errors"]


def test_without_boxes(tmp_path, report):
    for name in ("n01/a", "n01/b", "n02/c"):
        write_image(tmp_path / f"data/train/{name}.jpg")
    index = indexer.build(tmp_path / "index", f"imagenet:{tmp_path / 'data'}", workers=1)
    page = report(index, "--recipe", "imagenet_eval")
    assert charts(page.section("imagenet")) == {"Categories": {"n01": 2, "n02": 1}}
    assert len(thumbnails(page.section("imagenet"))) == 3
    assert charts(page.section("What imagenet_eval samples")) == {"Dataset mix": {"imagenet": 3}}


def test_a_damaged_frame_and_a_moved_root_are_named(tmp_path, report):
    index = table_index(tmp_path, ["a,1,1,9,9,x", "b,1,1,9,9,x"])
    (tmp_path / "own/a.jpg").write_bytes(b"")
    section = report(index).section("own")
    assert [text(each) for each in thumbnails(section)] == ["b, frame 0"]
    assert "a.jpg: the image cannot be decoded" in notices(section)[0][1]
    shutil.rmtree(tmp_path / "own")
    assert "the root of own is missing" in notices(report(index).section("own"))[0][1]


def test_mix_and_gaps_are_the_loaders(index, report):
    drawn = charts(report(index, "--recipe", "dimp", "--option", "max_gap=4").section("What dimp samples"))
    plan = loader.Loader(index, loader.recipes.dimp(max_gap=4), samples=10_000, datasets=["got10k", "lasot"]).plan()
    assert drawn["Dataset mix"] == dict(plan.filter(role="target", slot=0)["dataset"].value_counts().rows())
    gaps = plan.with_columns(gap=(pl.col("frame") - pl.col("frame").first().over("sample")).abs()).filter(role="target")
    assert drawn["Frame gaps"]["2 to 4"] == gaps["gap"].is_between(2, 4).sum() > 0
    assert sum(drawn["Frame gaps"].values()) == len(gaps)


def test_tracks_left_out_and_a_dataset_of_no_use(index, report):
    section = report(index, "--recipe", "dimp").section("What dimp samples")
    kept, outside, hidden, short = charts(section)["Tracks of lasot"].items()
    assert (kept, outside, hidden) == (("kept", 2), ("outside the split, or excluded", 1), ("no visible box", 1))
    assert short[1] == 1
    assert "fewer than 20 frames" in short[0]
    assert charts(section)["Tracks of short"] == {"kept": 0, short[0]: 1}
    assert notices(section) == [("short cannot be used", "None of its tracks is kept.")]


def test_a_recipe_that_can_use_nothing(index, report):
    section = report(index, "--recipe", "co3d").section("What co3d samples")
    assert [heading for heading, _ in notices(section)] == [f"{name} cannot be used" for name in index.datasets]
    assert not charts(section)


def test_an_evaluation_is_sampled_throughout(index, report, monkeypatch):
    plan = loader.Loader(index, loader.recipes.siam_rcnn_eval()).plan().filter(role="target")
    monkeypatch.setattr(sampling, "_SAMPLES", 20)
    mix = charts(report(index, "--recipe", "siam_rcnn_eval").section("What siam_rcnn_eval samples"))["Dataset mix"]
    expected = {name: 20 * count / len(plan) for name, count in plan["dataset"].value_counts().rows()}
    assert mix == pytest.approx(expected, abs=1)


def test_choosing_datasets_and_splits(index, report):
    page = report(index, "--recipe", "siam_rcnn", "--datasets", "lasot", "got10k", "--split", "test")
    assert [row[0] for row in rows(page.section("index"))] == ["lasot", "got10k"]
    section = page.section("What siam_rcnn samples")
    assert charts(section)["Tracks of lasot"] == {"kept": 1, "outside the split, or excluded": 4}
    assert [heading for heading, _ in notices(section)] == ["got10k cannot be used"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--recipe dimp", 2, "it needs --html"),
        ("--html page.html --split train", 2, "it needs --recipe"),
        ("--html page.html --json", 2, "either"),
        ("--html page.html --datasets lasso", 1, "no dataset 'lasso'"),
        ("--html page.html --recipe dimp --split tran", 1, "no split 'tran'"),
        ("--html .", 1, "cannot be written"),
    ],
)
def test_mistakes(index, tmp_path, monkeypatch, capsys, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    assert run(index.path, *arguments.split()) == code
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_without_a_recipe_torch_is_not_imported(index, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "framedex", "info", index.path, "--html", tmp_path / "a.html"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert {line.rpartition("|")[2].strip() for line in log.splitlines()} & {"jinja2", "torch"} == {"jinja2"}
