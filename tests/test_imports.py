"""Imports run one way, and recipes use only public names. Those inside functions and under TYPE_CHECKING count too."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from indexer.readers import FORMATS
from loader import parts

ROOT = Path(__file__).parents[1]
PACKAGES = ["indexer", "loader", "framedex"]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in FILES else node.module for name in names)


def test_no_modules_import_each_other_in_a_circle():
    try:
        TopologicalSorter({module: set(imports_of(module)) for module in FILES}).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


@pytest.mark.parametrize("package", PACKAGES[:-1])
def test_no_package_imports_a_later_one(package):
    later = PACKAGES[PACKAGES.index(package) + 1 :]
    found = [(module, name) for module in FILES if module.startswith(package) for name in imports_of(module)]
    assert [(module, name) for module, name in found if name.split(".")[0] in later] == []


@pytest.mark.parametrize("module", [module for module in FILES if module.startswith("loader.recipes.")])
def test_a_published_recipe_uses_only_public_names(module):
    ours = [name for name in imports_of(module) if name.split(".")[0] in (*PACKAGES, "_framedex")]
    assert [name for name in ours if name != "loader.parts" and not name.startswith("loader.recipes.")] == []
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == "loader.parts":
            assert {each.name for each in node.names} <= set(parts.__all__)
        elif isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) not in ("self", "object"):
            if ast.unparse(node) == "super().__post_init__":  # This is how any dataclass is extended.
                continue
            assert node.attr in parts.__all__ if owner == "parts" else not node.attr.startswith("_"), ast.unparse(node)


def test_the_core_of_the_loader_names_no_format():
    """ImageNet's mean and deviation are no format, and a format such as `table` is also a plain word."""
    names = {name.split("-")[0] for name in FORMATS} - {"folder", "table", "candidates", "imagenet"}
    pattern = re.compile(rf"(?<![a-z])({'|'.join(names)})(?![a-z])", re.IGNORECASE)
    core = [module for module in FILES if re.match(r"loader\.(?!recipes|compat)", module)]
    assert [(module, found) for module in core for found in pattern.findall(FILES[module].read_text())] == []


def test_the_commands_read_frames_only_through_the_storage():
    """`check`, `pack`, `mine` and the exports name no way of reading an image but `Storage` and `FrameStore`."""
    users = ("indexer.checking.", "indexer.mining.", "indexer.exports.", "indexer.packing.pack", "indexer.originals")
    for module in filter(lambda module: module.startswith(users), FILES):
        nodes = ast.walk(ast.parse(FILES[module].read_text()))
        names = {each.name for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names}
        assert not names & {"Pack", "read_image", "read_zip_head"}, module
