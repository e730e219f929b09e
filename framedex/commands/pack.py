"""`framedex pack`."""

from typing import TYPE_CHECKING, Annotated

import typer

from framedex.arguments import IndexPath, RayAddress, Roots, Workers, roots_from
from framedex.terminal import counted, show

if TYPE_CHECKING:
    from indexer.summary import PackSummary


def pack(
    path: IndexPath,
    datasets: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Pack only these datasets.")] = None,
    quality: Annotated[
        int | None, typer.Option(min=1, max=100, help="JPEG quality of video frames. Default: as before, or 90.")
    ] = None,
    roots: Roots = None,
    workers: Workers = None,
    ray: RayAddress = None,
) -> None:
    """Copy the images into a few large files, from which a crop decodes only its own blocks."""
    import indexer
    from indexer import summary

    index = indexer.open(path, roots=roots_from(roots))
    index = indexer.pack(index, datasets=datasets or (), quality=quality, workers=workers, ray=ray, progress=True)
    for each in summary.packs(index):
        if each.dataset in (datasets or index.datasets):
            show(describe_pack(each))


def describe_pack(pack: "PackSummary") -> str:
    from rich.filesize import decimal

    shards = f"{counted(pack.shards, 'shard')} of {decimal(pack.bytes)} in all"
    return f"{pack.dataset}: {counted(pack.files, 'file')} in {shards}"
