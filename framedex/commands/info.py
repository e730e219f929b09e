"""`framedex info`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from framedex.arguments import IndexPath, Overwrite, RecipeOptions, Roots, roots_from
from framedex.commands.pack import describe_pack
from framedex.terminal import counted, show, show_table

if TYPE_CHECKING:
    from indexer import Index
    from indexer.summary import Counts, DatasetCounts

_NUMBERS = ("sequences", "frames", "boxes", "visible", "problems")
_CATEGORIES_SHOWN = 20
_LONGEST_BAR = 40
_UNNAMED = "(none)"


def info(
    path: IndexPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with every category.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with charts, thumbnails and problems.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add to the page what this recipe samples.")
    ] = None,
    options: RecipeOptions = None,
    datasets: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="Put only these datasets on the page.")
    ] = None,
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME...", help="Give the recipe only these splits or lists.")
    ] = None,
    roots: Roots = None,
    force: Overwrite = False,
) -> None:
    """Show what an index holds."""
    if recipe is None and (options or splits):
        raise typer.BadParameter("it needs --recipe NAME", param_hint="--option" if options else "--split")
    if html is None and (recipe is not None or datasets):
        raise typer.BadParameter("it needs --html FILE", param_hint="--datasets" if datasets else "--recipe")
    if html is not None and as_json:
        raise typer.BadParameter("give either it or --html", param_hint="--json")

    import indexer

    index = indexer.open(path, roots=roots_from(roots))
    if html is None:
        _print(index, as_json)
        return

    from framedex.report.page import write_page

    names, sampling = list(dict.fromkeys(datasets or index.datasets)), None
    if recipe is not None:
        from framedex.recipes import recipe_from
        from framedex.report.sampling import sampling_of

        sampling = sampling_of(index, recipe_from(recipe, options or ()), names, splits)
    write_page(html, index, names, sampling, force)
    show(f"Wrote {html}")


def _print(index: "Index", as_json: bool) -> None:
    from indexer import summary

    datasets = [summary.counts(index, name) for name in index.datasets]
    categories = summary.boxes_per_category(index)
    packs, mining = summary.packs(index), summary.mining(index)
    if as_json:
        histogram = [{"category": category, "boxes": boxes} for category, boxes in categories.items()]
        derived = {"packs": [asdict(each) for each in packs], "mining": mining and asdict(mining)}
        typer.echo(json.dumps({"datasets": [*map(_as_object, datasets)], "categories": histogram, **derived}, indent=2))
        return
    show_table(("dataset", "split", *_NUMBERS), [row for each in datasets for row in _rows(each)], numeric=_NUMBERS)
    if categories:
        show()
        _show_histogram(categories)
    if packs or mining:
        show()
    for pack in packs:
        show(f"Packed {describe_pack(pack)}.")
    if mining:
        made = f"by {mining.source}{', with features' * mining.has_features}"
        stale = f" It is stale for {', '.join(mining.stale)}." * bool(mining.stale)
        show(f"Mined {counted(mining.items, 'item')} of {', '.join(mining.datasets)}, {made}.{stale}")


def _as_object(dataset: "DatasetCounts") -> dict[str, Any]:
    splits = [{"split": split, **asdict(counts)} for split, counts in dataset.splits.items()]
    return {"dataset": dataset.name, **asdict(dataset.total), "splits": splits}


def _rows(dataset: "DatasetCounts") -> list[tuple[str, ...]]:
    rows = [(dataset.name, split or _UNNAMED, *_cells(counts)) for split, counts in dataset.splits.items()]
    if list(dataset.splits.values()) != [dataset.total]:
        rows.append((dataset.name, "(all)", *_cells(dataset.total)))
    return rows


def _cells(counts: "Counts") -> tuple[str, ...]:
    share = "-" if counts.visible_share is None else f"{counts.visible_share:.1%}"
    return f"{counts.sequences:,}", f"{counts.frames:,}", f"{counts.boxes:,}", share, f"{counts.problems:,}"


def _show_histogram(categories: dict[str | None, int]) -> None:
    ranked, most = list(categories.items()), max(categories.values())
    rows = [
        (category or _UNNAMED, f"{boxes:,}", "#" * max(round(_LONGEST_BAR * boxes / most), 1))
        for category, boxes in ranked[:_CATEGORIES_SHOWN]
    ]
    show_table(("category", "boxes", ""), rows, numeric=("boxes",))
    if rest := [boxes for _, boxes in ranked[_CATEGORIES_SHOWN:]]:
        more = counted(len(rest), "more category", "more categories")
        show(f"and {more} with {counted(sum(rest), 'box', 'boxes')}; --json lists them all")
