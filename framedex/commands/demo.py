"""`framedex demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from framedex.terminal import show

_QUERY = "SELECT sequence, count(*) AS hidden FROM boxes WHERE occluded GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3"


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")] = Path("framedex-demo"),
) -> None:
    """Generate small datasets, index and query them, draw a batch and mine hard negatives."""
    import indexer
    import loader
    from framedex.results import print_table
    from indexer.synthetic import write_demo

    show(f"1. Generating videos in {folder / 'data'}")
    sources = write_demo(folder / "data")

    show(f"2. Indexing them in {folder / 'index'}")
    index = indexer.build(folder / "index", sources, progress=True)

    show(f"3. framedex query {shlex.quote(str(folder / 'index'))} {shlex.quote(_QUERY)}")
    print_table(index.sql(_QUERY))

    show("4. Loading Siam R-CNN pairs")
    pairs = loader.Loader(index, loader.recipes.siam_rcnn(), batch_size=4, samples=16)
    batches = list(pairs)
    show(f"   {len(batches)} batches; the first has target_images of {tuple(batches[0]['target_images'].shape)}")
    loader.preview(batches[0], pairs).save(folder / "pairs.png")
    show(f"   {folder / 'pairs.png'} shows its boxes in green and its foreground anchors in yellow")

    show("5. Mining hard negatives")
    recipe = loader.recipes.siam_rcnn(hard_examples=True, hard_positives=4, hard_negatives=8, nearest_tracks=8)
    loader.Loader(indexer.mine(index, progress=True), recipe).preview(4).save(folder / "negatives.png")
    show(f"   {folder / 'negatives.png'} shows pairs with crops of their object, and look-alikes from other tracks")

    show()
    show("For a real dataset:")
    show("  framedex build tracking.index /data/LaSOT /data/GOT-10k")
    show("  framedex info tracking.index")
