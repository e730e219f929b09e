"""`indexer.mine`: finding the boxes in other tracks that look most like each box."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import polars as pl

from indexer.arguments import as_index, as_list
from indexer.errors import FramedexError
from indexer.index import Index, reopened
from indexer.mining.jitter import Jitter
from indexer.packing.reading import lookup_path
from indexer.parallel import open_pool

_PER_TRACK = 30  # as many as Siam R-CNN takes hard positives

_log = logging.getLogger("framedex")


def mine(
    index: str | Path | Index,
    *,
    datasets: str | Iterable[str] = (),
    splits: str | Iterable[str] = (),
    where: pl.Expr | str | None = None,
    per_track: int | Literal["all"] = _PER_TRACK,
    embedder: str | Callable[..., Any] | None = None,
    pooler: str | Callable[..., Any] | None = None,
    items: str | Path | pl.DataFrame | pl.LazyFrame | None = None,
    embeddings: Any = None,
    features: Any = False,
    jitter: Any = None,
    force: bool = False,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Index:
    """Find look-alikes in other tracks for up to `per_track` boxes of each track, in place of any earlier mining.

    Only what is new or changed is embedded, also after an interruption. Returns the index with its mining.

    Args:
        datasets: The datasets to mine, by default all. Leaving out one that is mined now needs `force`.
        splits: The splits or lists to mine, by default all.
        where: A condition on boxes, with the columns of the loader's `where`: a Polars expression, or SQL.
        embedder: A Hugging Face model's name, "module:callable" or a callable, such as the module in training.
        pooler: A callable or "module:callable" that makes features (n, C, h, w) of a frame (1, 3, H, W) and
            jittered boxes (n, 4).
        items: A table with the dataset, sequence, track and frame of each of the arrays' N rows.
        embeddings: An array (N, D), or a Parquet file or Polars frame with those four columns and `embedding`.
        features: True to store the embedder's features for training, or an array (N, 3, C, h, w) of your own.
        jitter: The largest shift and stretch of the features' boxes, by default (0.15, 0.2). With an array of
            features, their boxes (N, 3, 4).
        device: Where to embed and search. The default is where the given module is, or else the CPU.
        ray: The HOST:PORT of a Ray cluster to work on.
    """
    # These load OpenCV, which building and querying do without.
    from indexer.mining.describing import Networks
    from indexer.mining.embedding import Embedding
    from indexer.mining.finishing import finish, identify
    from indexer.mining.items import spread, usable_boxes
    from indexer.mining.publishing import require_all_kept
    from indexer.mining.search import check_device
    from indexer.mining.supplied import Supplied, is_array
    from indexer.mining.work import resumable

    if per_track != "all" and not (isinstance(per_track, int) and per_track > 0):
        raise ValueError(f'per_track must be at least 1, or "all", not {per_track!r}')
    brings_features = is_array(features)
    _check_choice(embedder, pooler, embeddings is not None, features, brings_features, jitter, is_array(jitter))
    own_jitter = None
    if pooler is not None or (not brings_features and features):
        own_jitter = Jitter.checked(Jitter() if jitter is None else jitter)
    networks = Networks(embeddings is None, embedder, pooler, own_jitter, device)
    check_device(device := networks.main_device)

    index = reopened(as_index(index))
    limit, named, splits = None if per_track == "all" else per_track, as_list(datasets), as_list(splits)
    boxes, supplied = usable_boxes(index, sorted(named) or index.datasets, splits, where), None
    if items is not None or embeddings is not None or brings_features:
        supplied = Supplied(items, embeddings, *((features, jitter) if brings_features else (None, None)))
    chosen = supplied.choose(index, boxes, limit) if supplied else spread(boxes, limit).collect()
    _check_coverage(index, named, set(chosen["dataset"]))
    require_all_kept(index, chosen, force)
    flags = _flags(splits, where, per_track, embedder, pooler, embeddings, own_jitter, device)

    describer = networks.load()
    embedding = Embedding(index, chosen, describer) if describer.name else None
    identity = identify(index, chosen) + (embedding.settings if embedding else "")
    folders = _folders_read(index, set(chosen["dataset"]) if embedding else set())
    on_gpus = (embedder is not None or pooler is not None) and device.startswith("cuda")
    with (
        resumable(index, identity, embedding.answers if embedding else ()) as work,
        open_pool(workers, ray, folders, on_gpus) as pool,
    ):
        embedded = pooled = None
        if supplied and embeddings is not None:  # Read first, so that a fault in them shows before the long work.
            vectors, source = supplied.embeddings(chosen), supplied.source
        if embedding:
            encoder = embedding.on_threads(pool.size) if ray is None else embedding.on_pool(pool, networks)
            kept, embedded, pooled = embedding.run(work, pool, encoder, progress)
            chosen = chosen.filter(kept)
            vectors, source = (embedded.raw, describer.embedder.name) if describer.embedder else (vectors[kept], source)
        return finish(
            index,
            work,
            chosen,
            vectors,
            pooled or (supplied.features(chosen, work) if supplied else None),
            source=source,
            flags=flags,
            device=device,
            workers=workers,
            cluster=None if ray is None else pool,
            progress=progress,
            embedded=embedded,
        )


def _check_choice(
    embedder: object,
    pooler: object,
    brings_embeddings: bool,
    features: object,
    brings_features: bool,
    jitter: object,
    brings_boxes: bool,
) -> None:
    if not brings_features and features not in (True, False, None):
        raise TypeError(f"features must be True, False or an array, not {type(features).__name__}; see also `pooler`")
    if brings_embeddings and embedder is not None:
        raise FramedexError("Given embeddings replace the embedder. Give one or the other.")
    if brings_features and pooler is not None:
        raise FramedexError("Given features replace the pooler. Give one or the other.")
    if brings_features != brings_boxes:
        raise FramedexError("An array of `features` and an array of their boxes, as `jitter`, go together. Give both.")
    if pooler is None and not brings_features:
        if features and brings_embeddings:
            raise FramedexError("Given embeddings leave no embedder to make features. Give a pooler for them.")
        if jitter is not None and not features:
            raise FramedexError("The jitter moves the boxes of features. Ask for features too, or leave it out.")


def _folders_read(index: Index, datasets: set[str]) -> list[Path]:
    loose = [name for name in sorted(datasets) if not lookup_path(index.generation, name).exists()]
    return [index.generation.absolute(), *(index.roots[name] for name in loose)]


def _flags(
    splits: list[str],
    where: object,
    per_track: object,
    embedder: object,
    pooler: object,
    embeddings: object,
    jitter: Jitter | None,
    device: str,
) -> list[str]:
    """Return these settings as command-line flags, for the message that asks to mine again."""
    flags = ["--split", *splits] if splits else []
    if isinstance(embeddings, str | Path):
        embeddings = str(Path(embeddings).expanduser().absolute())
    for flag, value, stand_in in (
        ("--where", where, "CONDITION"),
        ("--per-track", None if per_track == _PER_TRACK else str(per_track), ""),
        ("--embedder", embedder, "MODULE:CALLABLE"),
        ("--pooler", pooler, "MODULE:CALLABLE"),
        ("--embeddings", embeddings, "FILE"),
        ("--device", None if device == "cpu" else device, ""),
    ):
        if value is not None:
            flags += [flag, value if isinstance(value, str) else stand_in]
    flags += ["--features"] if jitter and pooler is None else []
    return [*flags, "--jitter", *map(str, jitter)] if jitter and jitter != Jitter() else flags


def _check_coverage(index: Index, named: list[str], covered: set[str]) -> None:
    if empty := [name for name in named or index.datasets if name not in covered]:
        cause = f"There is no visible box to mine in {', '.join(empty)}"
        if named or not covered:
            remedy = "Choose other datasets or splits, which `framedex info` lists, or loosen any `where`"
            raise FramedexError(f"{cause}. {remedy}.")
        _log.warning("%s.", cause)
