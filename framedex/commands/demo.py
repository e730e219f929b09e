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
    from framedex.pictures import save_picture
    from framedex.results import print_table
    from indexer.outputs import is_own_output
    from indexer.synthetic import write_demo

    _require_own_index(folder)
    for sheet in (folder / "pairs.png", folder / "negatives.png"):
        if sheet.exists() and not (sheet.is_file() and is_own_output(sheet)):
            raise indexer.FramedexError(f"{sheet}: the demo did not make this. Give another folder.")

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
    save_picture(loader.preview(batches[0], pairs), folder / "pairs.png", index)
    show(f"   {folder / 'pairs.png'} shows its boxes in green and its foreground anchors in yellow")

    show("5. Mining hard negatives")
    recipe = loader.recipes.siam_rcnn(hard_examples=True, hard_positives=4, hard_negatives=8, nearest_tracks=8)
    save_picture(loader.Loader(indexer.mine(index, progress=True), recipe).preview(4), folder / "negatives.png", index)
    show(f"   {folder / 'negatives.png'} shows pairs with crops of their object, and look-alikes from other tracks")

    show()
    show("For a real dataset:")
    show("  framedex build tracking.index /data/LaSOT /data/GOT-10k")
    show("  framedex info tracking.index")


def _require_own_index(folder: Path) -> None:
    """An index that is there must be of the demo's data alone. `write_demo` makes sure of that data."""
    import indexer

    path = folder / "index"
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    roots = indexer.open(path).roots if (path / "manifest.json").exists() else {}
    if roots != {name: (folder / "data" / name).resolve() for name in ("lasot", "davis")}:
        raise indexer.FramedexError(f"{path}: the demo did not make this, and leaves it alone. Give another folder.")
