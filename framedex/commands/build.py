"""`framedex build`."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from framedex.arguments import IndexPath, RayAddress, Workers
from framedex.terminal import counted, show, tell

if TYPE_CHECKING:
    from indexer.summary import ProblemKind


def build(
    path: IndexPath,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="PATH, FORMAT:PATH or NAME=FORMAT:PATH. Without any, refresh all."),
    ] = None,
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME...", help="Read only these splits or lists.")
    ] = None,
    lists: Annotated[
        list[str] | None,
        typer.Option(
            "--list", metavar="[DATASET:]NAME=FILE", help="Add a split list: one sequence per line. NAME= clears one."
        ),
    ] = None,
    options: Annotated[
        list[str] | None,
        typer.Option("--option", metavar="[DATASET:]KEY=VALUE", help="Set an option of a format. KEY= clears one."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Read even unchanged datasets, and prune even a frame's only copy.")
    ] = False,
    remove: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Take a dataset out of the index.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the old generations that nothing uses.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if these datasets have any problem.")] = False,
    workers: Workers = None,
    ray: RayAddress = None,
) -> None:
    """Add datasets to an index, refresh them or remove them."""
    import indexer
    from framedex.sources import sources_from
    from indexer import summary
    from indexer.building.attaching import is_attachment, receiver
    from indexer.building.telling import REPORT
    from indexer.readers.locating import locate

    named = sources_from(sources or (), lists or (), options or ())
    if not named and (lists or options):
        raise typer.BadParameter("--list and --option need a SOURCE")
    with _shown(REPORT):
        index = indexer.build(
            path,
            named or None,
            splits=splits or (),
            force=force,
            remove=remove or (),
            prune=prune,
            workers=workers,
            ray=ray,
            progress=True,
        )
    located = map(locate, named)
    built = [receiver(each, index.manifest) if is_attachment(each.format) else each.name for each in located]
    built = list(dict.fromkeys(built)) or index.datasets
    if kinds := summary.problem_kinds(index, built):
        _show_problems(kinds, path)
        if strict:
            tell("Error: --strict allows no problems. The index was written all the same.")
            raise typer.Exit(1)


class _Show(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show(record.getMessage())


@contextmanager
def _shown(log: logging.Logger) -> Iterator[None]:
    """Print what is logged during the block as a result, on standard output."""
    log.addHandler(handler := _Show())
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _show_problems(kinds: list["ProblemKind"], path: Path) -> None:
    for kind in kinds:
        show(f"  {kind.kind} ({counted(kind.count, kind.severity)}), such as {kind.example}")
    show(f'To list every problem: framedex query {shlex.quote(str(path))} "SELECT * FROM problems"')
