"""`framedex copy`."""

from pathlib import Path
from typing import Annotated

import typer

from framedex.arguments import IndexPath
from framedex.terminal import show


def copy(
    path: IndexPath,
    destination: Annotated[
        Path, typer.Argument(metavar="DEST", help="A new or empty folder, or an address such as s3://BUCKET/NAME.")
    ],
) -> None:
    """Copy an index to a bucket, or to a folder as plain files that any tool can move."""
    import indexer

    show(f"Wrote {indexer.copy(path, destination, progress=True).path}")
