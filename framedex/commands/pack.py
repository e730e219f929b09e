"""`framedex pack`."""

from typing import Annotated

import typer

from framedex.arguments import IndexPath, RayAddress, Roots, Workers, roots_from
from framedex.terminal import counted, show


def pack(
    path: IndexPath,
    datasets: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Pack only these datasets.")] = None,
    roots: Roots = None,
    workers: Workers = None,
    ray: RayAddress = None,
) -> None:
    """Copy the images into a few large files, from which a crop decodes only its own blocks."""
    from rich.filesize import decimal

    import indexer

    index = indexer.open(path, roots=roots_from(roots))
    index = indexer.pack(index, datasets=datasets or (), workers=workers, ray=ray, progress=True)
    for name in dict.fromkeys(datasets or index.datasets):
        rows = index.table("packed", name).select("file", "length").collect()
        show(
            f"{name}: {counted(len(rows), 'file')} in {counted(rows['file'].n_unique(), 'shard')} of "
            f"{decimal(int(rows['length'].sum()))} in all"
        )
