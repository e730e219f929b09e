"""`indexer.mine`: finding the boxes in other tracks that look most like each box."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import polars as pl

from indexer.arguments import as_index, as_list
from indexer.errors import FramedexError
from indexer.index import Index, reopened
from indexer.packing.reading import lookup_path
from indexer.parallel import open_pool

_PER_TRACK = 30  # as many as Siam R-CNN takes hard positives

_log = logging.getLogger("framedex")


def mine(
    index: str | Path | Index,
    *,
    datasets: str | Iterable[str] = (),
    splits: str | Iterable[str] = (),
    per_track: int | Literal["all"] = _PER_TRACK,
    embedder: str | Callable[..., Any] | None = None,
    embeddings: str | Path | pl.DataFrame | pl.LazyFrame | None = None,
    features: bool = False,
    force: bool = False,
    device: str = "cpu",
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Index:
    """Find look-alikes in other tracks for up to `per_track` boxes of each track, in place of any earlier mining.

    `datasets` and `splits` default to all. `embedder` is a Hugging Face model's name, "module:callable" or a
    callable; or `embeddings` is a Parquet file or a Polars frame of them.
    `features` also stores pooled features for training.
    `ray` is the HOST:PORT of a Ray cluster to embed on; the search stays on this machine.
    Only what is new or changed is embedded, also after an interruption. Leaving out a dataset that is mined now
    needs `force`. Returns the index with its mining.
    """
    # These load OpenCV, which building and querying do without.
    from indexer.mining.embedders import load_embedder, remote_loader
    from indexer.mining.embedding import Embedding
    from indexer.mining.finishing import finish, identify, publish
    from indexer.mining.items import spread, usable_boxes
    from indexer.mining.publishing import require_all_kept
    from indexer.mining.search import check_device
    from indexer.mining.supplied import read_embeddings, source_name
    from indexer.mining.work import resumable

    if per_track != "all" and not (isinstance(per_track, int) and per_track > 0):
        raise ValueError(f'per_track must be at least 1, or "all", not {per_track!r}')
    if embeddings is not None and (embedder is not None or features):
        raise FramedexError("Given embeddings replace the embedder and have no features. Give one or the other.")
    if embeddings is not None and ray is not None:
        raise FramedexError("Given embeddings leave nothing to embed on Ray. Give one or the other.")
    check_device(device)
    index = reopened(as_index(index))
    limit, named, splits = None if per_track == "all" else per_track, as_list(datasets), as_list(splits)
    boxes = usable_boxes(index, sorted(named) or index.datasets, splits)
    flags = _flags(splits, per_track, embedder, embeddings, features, device)

    if embeddings is not None:
        items, vectors = read_embeddings(embeddings, index, boxes, limit)
        _check_coverage(index, named, set(items["dataset"]))
        require_all_kept(index, items, force)
        source = source_name(embeddings)
        return publish(index, items, vectors, source=source, flags=flags, device=device, progress=progress)

    items = spread(boxes, limit).collect()
    _check_coverage(index, named, set(items["dataset"]))
    require_all_kept(index, items, force)
    network = load_embedder(embedder, device)
    _log.info("Embedder %s: %s", network.name, network.description)
    embedding = Embedding(index, items, network, features)
    with resumable(index, identify(index, items) + network.name, embedding.answers) as work:
        on_gpus = embedder is not None and device.startswith("cuda")
        with open_pool(workers, ray, _folders_read(index, set(items["dataset"])), on_gpus) as pool:
            if ray is None:
                encoder = embedding.on_threads(pool.size)
            else:
                encoder = embedding.on_pool(pool, remote_loader(embedder, device))
            items, embedded, pooled = embedding.run(work, pool, encoder, progress)
        return finish(
            index,
            work,
            items,
            embedded.raw,
            pooled,
            source=network.name,
            flags=flags,
            device=device,
            progress=progress,
            embedded=embedded,
        )


def _folders_read(index: Index, datasets: set[str]) -> list[Path]:
    loose = [name for name in sorted(datasets) if not lookup_path(index.generation, name).exists()]
    return [index.generation.absolute(), *(index.roots[name] for name in loose)]


def _flags(
    splits: list[str], per_track: object, embedder: object, embeddings: object, features: bool, device: str
) -> list[str]:
    """Return these settings as command-line flags, for the message that asks to mine again."""
    flags = ["--split", *splits] if splits else []
    file = Path(embeddings).expanduser().absolute() if isinstance(embeddings, str | Path) else "FILE"
    for flag, value, given in (
        ("--per-track", per_track, per_track != _PER_TRACK),
        ("--embedder", embedder if isinstance(embedder, str) else "MODULE:CALLABLE", embedder is not None),
        ("--embeddings", file, embeddings is not None),
        ("--device", device, device != "cpu"),
    ):
        if given:
            flags += [flag, str(value)]
    return [*flags, "--features"] if features else flags


def _check_coverage(index: Index, named: list[str], covered: set[str]) -> None:
    if empty := [name for name in named or index.datasets if name not in covered]:
        cause = f"There is no visible box to mine in {', '.join(empty)}"
        if named or not covered:
            raise FramedexError(f"{cause}. Choose other datasets or splits; `framedex info` lists them.")
        _log.warning("%s.", cause)
