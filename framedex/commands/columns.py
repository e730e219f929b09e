"""`framedex columns`."""

from pathlib import Path
from typing import Annotated

import typer

from framedex.arguments import IndexPath
from framedex.terminal import show


def columns(
    path: IndexPath,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="CSV or Parquet, keyed by dataset, sequence, and maybe track and frame."),
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Take out these added columns.")] = None,
) -> None:
    """Add columns of your own from a file, or drop some, and list those that the index has."""
    import indexer
    from indexer.schema import KEYS, TABLES

    if file and drop:
        raise typer.BadParameter("give either a file to add or names to drop", param_hint="--drop")
    index = indexer.open(path)
    if file:
        index = indexer.add_columns(index, file)
    elif drop:
        index = indexer.drop_columns(index, drop)
    lines = [
        f"{table}.{name}: {type}"
        for table in KEYS
        for name, type in index.table(table).collect_schema().items()
        if name not in TABLES[table].names
    ]
    for line in lines or ["The index has no columns of your own."]:
        show(line)
