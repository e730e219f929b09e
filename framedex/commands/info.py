"""`framedex info`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from framedex.arguments import IndexPath
from framedex.terminal import counted, show, show_table

if TYPE_CHECKING:
    from indexer.summary import Counts, DatasetCounts

_NUMBERS = ("sequences", "frames", "boxes", "visible", "problems")
_CATEGORIES_SHOWN = 20
_LONGEST_BAR = 40
_UNNAMED = "(none)"


def info(
    path: IndexPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with every category.")] = False,
) -> None:
    """Show what an index holds."""
    import indexer
    from indexer import summary

    index = indexer.open(path)
    datasets = [summary.counts(index, name) for name in index.datasets]
    categories = summary.boxes_per_category(index)
    if as_json:
        histogram = [{"category": category, "boxes": boxes} for category, boxes in categories.items()]
        typer.echo(json.dumps({"datasets": [_as_object(each) for each in datasets], "categories": histogram}, indent=2))
        return
    show_table(("dataset", "split", *_NUMBERS), [row for each in datasets for row in _rows(each)], numeric=_NUMBERS)
    if categories:
        show()
        _show_histogram(categories)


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
