"""`framedex copy`."""

from pathlib import Path
from typing import Annotated

import typer

from framedex.arguments import IndexPath
from framedex.terminal import show


def copy(
    path: IndexPath, destination: Annotated[Path, typer.Argument(metavar="DEST", help="A new or empty folder.")]
) -> None:
    """Copy an index as plain files, without links or old generations, so that any tool can move it."""
    import indexer

    show(f"Wrote {indexer.copy(path, destination, progress=True).path}")
