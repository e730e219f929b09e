"""The manual's code runs, its links resolve and its command lines parse."""

import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from markdown_it import MarkdownIt
from PIL import Image

import indexer
import loader
from docs import reference
from framedex.cli import app, main
from indexer.readers import built_in_tables, schema_of
from indexer.schema import TABLES
from tests.datasets import write_got10k, write_image, write_lasot, write_text
from tests.readers import cvat
from tests.readers.samples import imagenet
from tests.videos import write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CO3D = ROOT / "tests/data/co3d/dataset"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans(page):
    return [span for token in tokens(page) for span in token.children or ()]


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type in ("fence", "code_block") and token.info in languages]


def run(page, block, scope):
    """With the page's own name and line numbers in a traceback."""
    exec(compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec"), scope)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def write_own_data():
    for folder in ("bike", "videos/train/bike"):
        write_image(Path(folder, "0001.jpg"))
        write_image(Path(folder, "0002.jpg"))
    (table,) = (
        block.content for block in blocks(ROOT / "docs/own-data.md", "") if block.content.startswith("sequence,")
    )
    write_text(Path("boxes.csv"), table)


def write_imagenet_index():
    imagenet(Path("data/imagenet"))
    indexer.build("imagenet.index", "imagenet:data/imagenet")


# Made in the working folder for the pages whose code names them.
INPUTS = {
    "boxes.csv": write_own_data,
    "co3d.index": lambda: indexer.build("co3d.index", CO3D),
    "data/co3d": lambda: shutil.copytree(CO3D, "data/co3d"),
    "imagenet.index": write_imagenet_index,
}


@pytest.mark.xdist_group("demo")
@each_page([page for page in PAGES if blocks(page, "python")])
def test_the_code_runs(page, demo_index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_index, "tracking.index", symlinks=True)
    code = blocks(page, "python")
    for name, write in INPUTS.items():
        if any(f'"{name}"' in block.content for block in code):
            write()
    scope = {"__name__": "__main__"}
    for block in code:
        run(page, block, scope)


def test_two_commands_lead_from_a_clip_and_its_cvat_export_to_a_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(Path("street.mp4"), 12)
    cvat.write_export(Path("export.zip"), cvat.block("job", 12), cvat.moving(range(12)))
    build, show = blocks(ROOT / "docs/own-data.md", "")[0].content.splitlines()
    for line in (build, show):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line.removeprefix("framedex ")))
        assert not stopped.value.code
    with Image.open("sheet.png") as sheet:
        red, green, blue = np.asarray(sheet.convert("RGB")).reshape(-1, 3).T > 150
    assert (red & ~green & ~blue).mean() > 0.05  # The clip's pictures are a quarter red,
    assert (green & ~red & ~blue).sum() > 1000  # and only the boxes are green.


def test_the_reference_says_what_the_docstrings_do():
    assert reference.PAGE.read_text() == reference.page(), "run python -m docs.reference"


def test_a_recipe_with_rules_of_its_own_takes_under_40_lines():
    (own,) = (block for block in blocks(ROOT / "docs/writing-a-recipe.md", "python") if "Recipe(" in block.content)
    assert len(own.content.splitlines()) < 40


@pytest.mark.xdist_group("demo")
def test_the_table_of_tasks_names_recipes_that_load(demo_index):
    page, index = ROOT / "docs/training.md", indexer.open(demo_index)
    code = [span.content for span in spans(page) if span.type == "code_inline"]
    lines = [text for text in code if re.fullmatch(r"recipes\.\w+\(.*\)|compat\.\w+", text)]
    made = [eval(line, {"recipes": loader.recipes, "compat": loader.compat}) for line in lines]
    recipes = [each for each in made if isinstance(each, loader.Recipe)]
    assert {"clips", "detection", "lorat", "motip", "ostrack", "sam2"} <= {recipe.name for recipe in recipes}
    for recipe in recipes:
        if recipe.name not in ("co3d", "cityscapes_motion", "imagenet_train"):  # These need other data.
            dataset = "lasot" if recipe.name == "motip" else "davis"  # One has long videos, and the other masks.
            assert len(loader.Loader(index, recipe, datasets=[dataset], samples=2).plan(2))


@pytest.mark.xdist_group("demo")
def test_the_lines_for_sam2s_configuration_make_its_dataset(demo_index):
    (block,) = blocks(ROOT / "docs/training.md", "yaml")
    settings = yaml.safe_load(block.content.replace("${scratch.resolution}", "32")) | {"index": demo_index}
    dataset = pkgutil.resolve_name(settings.pop("_target_"))(**settings, datasets=["davis"])
    assert next(iter(dataset.get_loader(0))).img_batch.shape == (8, 1, 3, 32, 32)


def test_every_query_finds_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lasot = write_lasot(tmp_path / "lasot", {"cat-1": "##.#", "dog-1": 2}, test=["dog-1"])
    (lasot / "dog/dog-1/img/00000002.jpg").unlink()
    index = indexer.build("tracking.index", [lasot, write_got10k(tmp_path / "got10k", {"a": "#+."})])
    page, scope = ROOT / "docs/tables.md", {}
    found = [index.sql(block.content) for block in blocks(page, "sql")]
    opening, *queries = blocks(page, "python")
    run(page, opening, scope)
    for block in queries:
        run(page, block, scope)
        found.append(scope.pop("result"))
    assert len(found) >= 12
    assert all(len(result) for result in found)


@pytest.mark.parametrize("table", [*TABLES, *built_in_tables()])
def test_every_column_is_explained(table):
    section = (ROOT / "docs/tables.md").read_text().split(f"### `{table}`")[1].split("\n#")[0]
    assert [column for column in schema_of(table).names[2:] if f"`{column}`" not in section] == []


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    titles = [parsed[place + 1].content for place, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page(PAGES)
def test_the_links_resolve(page):
    links = [span.attrGet("href") or span.attrGet("src") for span in spans(page)]
    for link in (link for link in links if link and "://" not in link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def command_of(words):
    """The command that the first words name, and the words after those."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"there is no command {words[0]}"
        command, words = command.commands[words[0]], words[1:]
    return command, words


@each_page(PAGES)
def test_the_command_lines_parse(page):
    """An example must parse in full. A synopsis, or a mention in the text, must have a real command and real flags."""
    shell = "".join(block.content for block in blocks(page, "", "sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|[ /])framedex ([^&\n]*)", shell, re.MULTILINE)
    code = [span.content for span in spans(page) if span.type == "code_inline"]
    mentions = [text.removeprefix("framedex ") for text in code if text.startswith("framedex ")]
    for line in lines + mentions:
        command, words = command_of(shlex.split(line, comments=True))
        flags = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
        assert set(re.findall(r"--[a-z][\w-]*", " ".join(words))) <= flags, line
        if line in lines and "INDEX" not in words and not any(word.startswith("[") for word in words):
            command.make_context("framedex", words)
