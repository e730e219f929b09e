"""`framedex show`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from framedex import terminal
from framedex.arguments import (
    IndexPath,
    LoadedDatasets,
    LoadedSplits,
    Overwrite,
    RecipeName,
    RecipeOptions,
    Roots,
    Snapshot,
    require_picture_name,
    roots_from,
)

if TYPE_CHECKING:
    from PIL.Image import Image

    from indexer import Index
    from loader import Loader


def show(
    path: IndexPath,
    name: RecipeName = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The picture to write.")] = Path("sheet.png"),
    options: RecipeOptions = None,
    datasets: LoadedDatasets = None,
    splits: LoadedSplits = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The loader's seed; 0 by default.")] = None,
    epoch: Annotated[int | None, typer.Option(min=0, metavar="N", help="By default the saved one, or 0.")] = None,
    count: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="How many samples or frames; 8, or 1 with --sample.")
    ] = None,
    sample: Annotated[int | None, typer.Option(min=0, metavar="N", help="Show the sample of this number.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use a loader's saved state: JSON, or a torch checkpoint.")
    ] = None,
    sql: Annotated[str | None, typer.Option(metavar="QUERY", help="Show the boxes that a query selects.")] = None,
    roots: Roots = None,
    snapshot: Snapshot = False,
    force: Overwrite = False,
) -> None:
    """Draw what a recipe feeds the model, or the boxes that a query selects."""
    settings = {"--recipe": name, "--option": options, "--datasets": datasets, "--split": splits, "--seed": seed}
    if sql is not None:
        _refuse("--sql", settings | {"--epoch": epoch, "--sample": sample, "--state": state})
    if state is not None:
        _refuse("--state", settings)
    require_picture_name(out)
    count = count or (8 if sample is None else 1)

    import indexer
    import loader
    from framedex.pictures import save_picture
    from framedex.recipes import choose_recipe

    index = indexer.open(path, roots=roots_from(roots), snapshot=snapshot)
    if sql is not None:
        sheet = loader.preview_boxes(index, sql, count)
    elif state is not None:
        batches = _saved_loader(index, state, epoch)
        sheet = _samples(batches, batches.sampler.position if sample is None else sample, count, epoch)
    else:
        recipe, datasets = choose_recipe(index, name, options or (), datasets, splits)
        first = sample or 0
        batches = loader.Loader(index, recipe, samples=first + count, seed=seed or 0, datasets=datasets, split=splits)
        sheet = _samples(batches, first, count, epoch)
    save_picture(sheet, out, index, force)
    for line in sheet.info["description"].splitlines() if sample is not None else ():
        terminal.show(line)
    terminal.show(f"Wrote {out}")


def _refuse(flag: str, others: Mapping[str, object]) -> None:
    if given := [other for other, value in others.items() if value is not None]:
        raise typer.BadParameter(f"it decides what is shown, so leave out {', '.join(given)}", param_hint=flag)


def _saved_loader(index: "Index", path: Path, epoch: int | None) -> "Loader":
    from framedex.replaying import read_states, restored

    (keys, state), *others = read_states(path).items()
    if any(other != state for _, other in others):
        terminal.tell(f"{path} holds {len(others) + 1} loaders' states. Using the first, {keys}.")
    batches, notes = restored(index, state)
    if epoch is None and batches.epoch and not batches.sampler.position:
        notes.append(
            f"The state is from the start of epoch {batches.epoch}. --epoch {batches.epoch - 1} is the last run."
        )
    for note in notes:
        terminal.tell(note)
    return batches


def _samples(batches: "Loader", first: int, count: int, epoch: int | None) -> "Image":
    from indexer import FramedexError

    length = batches.state_dict()["settings"]["samples"]
    if first >= length:
        raise FramedexError(f"There is no sample {first}: an epoch has samples 0 to {length - 1}.")
    try:
        return batches.preview(range(first, min(first + count, length)), epoch=epoch)
    except ValueError as error:
        raise FramedexError(f"These samples cannot be shown: {error}.") from None
