"""Cut the project's source down to what some names need, which leaves out the imports that they do not.

A recipe keeps its device steps beside code that needs the tables and the decoders, so whole files cannot travel.
"""

import ast
import copy
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module

_PACKAGES = ("framedex", "indexer", "loader")

Name = tuple[str, str]  # a module, and a name at its top level


def excerpts(wanted: Iterable[Name]) -> dict[str, str]:
    """Return the source files, by their paths, that define these names and all that they mention."""
    statements, kept, pending = dict[str, list[ast.stmt]](), defaultdict[str, set[str]](set), list(wanted)
    while pending:
        module, name = pending.pop()
        if module.split(".")[0] not in _PACKAGES or name in kept[module]:
            continue
        if module not in statements:
            statements[module] = list(_statements(module))
        kept[module].add(name)
        for statement in statements[module]:
            if name in _defined(statement):
                pending += _mentioned(module, statement)
    files = {_path(module[:end]): "" for module in kept for end, letter in enumerate(module) if letter == "."}
    for module, names in kept.items():
        files[_path(module)] = "\n".join(ast.unparse(each) for each in statements[module] if names & _defined(each))
    return files


def _statements(module: str) -> Iterator[ast.stmt]:
    """Yield the top level, with one import for each imported name."""
    for statement in ast.parse(inspect.getsource(import_module(module))).body:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            yield statement
            continue
        for alias in statement.names:
            single = copy.copy(statement)
            single.names = [alias]
            yield single


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.split(".")[0] for alias in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _mentioned(module: str, statement: ast.stmt) -> list[Name]:
    if not isinstance(statement, ast.ImportFrom):
        return [(module, each.id) for each in ast.walk(statement) if isinstance(each, ast.Name)]
    source, name = statement.module or "", statement.names[0].name
    if whole := sys.modules.get(f"{source}.{name}"):  # An imported module may be asked for any of its names.
        return [(whole.__name__, each) for each in vars(whole)]
    return [(source, name)]


def _path(module: str) -> str:
    return module.replace(".", "/") + ("/__init__.py" if hasattr(sys.modules[module], "__path__") else ".py")
