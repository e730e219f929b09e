"""`framedex mine`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from framedex.arguments import IndexPath, RayAddress, Roots, Workers, roots_from
from framedex.terminal import counted, show

if TYPE_CHECKING:
    from indexer import Index


def mine(
    path: IndexPath,
    datasets: Annotated[
        list[str] | None, typer.Option("--datasets", metavar="NAME...", help="Mine only these datasets.")
    ] = None,
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME...", help="Mine only these splits or lists.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Mine only the boxes that meet this condition in SQL.")
    ] = None,
    per_track: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="The most boxes to take from a track; by default 30, or all of an import."),
    ] = None,
    embedder: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hugging Face model, or module:callable.")
    ] = None,
    embeddings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the embeddings from this Parquet file.")
    ] = None,
    features: Annotated[bool, typer.Option("--features", help="Store pooled features of jittered boxes.")] = False,
    pooler: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take the features from whole frames, with module:callable.")
    ] = None,
    jitter: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="SHIFT STRETCH", min=0, max=1, help="How far the features' boxes move; 0.15 0.2 by default."
        ),
    ] = None,
    original: Annotated[
        Path | None, typer.Option("--import", metavar="DIR", help="Take Siam R-CNN's precomputed data from here.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Drop the mining of datasets that this one leaves out.")
    ] = False,
    device: Annotated[str, typer.Option(metavar="NAME", help="Where to embed and search, such as cuda.")] = "cpu",
    roots: Roots = None,
    workers: Workers = None,
    ray: RayAddress = None,
) -> None:
    """Find each track's look-alikes, for hard negatives."""
    import indexer

    limit = _limit(per_track)
    options: dict[str, Any] = {"datasets": datasets or (), "features": features, "device": device, "progress": True}
    options |= {"force": force, "where": where, "workers": workers}
    if original is None:
        options |= {"embedder": embedder, "embeddings": embeddings, "pooler": pooler, "jitter": jitter, "ray": ray}
        options |= {"per_track": limit} if limit else {}
        index = indexer.mine(indexer.open(path, roots=roots_from(roots)), splits=splits or (), **options)
    else:
        from indexer.mining.importing import import_original

        if embedder or embeddings or pooler or jitter or ray is not None or len(splits or ()) > 1:
            mistake = "it brings its own embeddings and features, and takes no --ray and one --split at most"
            raise typer.BadParameter(mistake, param_hint="--import")
        options |= {"per_track": None if limit == "all" else limit, "split": splits[0] if splits else None}
        index = import_original(indexer.open(path, roots=roots_from(roots)), original, **options)
    _show_counts(index)


def _limit(per_track: str | None) -> int | str | None:
    if per_track is None or per_track == "all":
        return per_track
    if not per_track.isdecimal() or not 0 < int(per_track) < 2**31:
        raise typer.BadParameter(f"give a number from 1, or all, not {per_track!r}", param_hint="--per-track")
    return int(per_track)


def _show_counts(index: "Index") -> None:
    tracks = index.items.group_by("dataset", "sequence", "track").len().collect()
    for (name,), rows in tracks.sort("dataset").group_by("dataset", maintain_order=True):
        show(f"{name}: {counted(int(rows['len'].sum()), 'item')} of {counted(len(rows), 'track')}")
