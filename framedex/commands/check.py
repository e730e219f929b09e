"""`framedex check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from framedex.arguments import Format, IndexPath, RayAddress, Roots, Workers, roots_from
from framedex.terminal import counted, show, tell

if TYPE_CHECKING:
    import polars as pl

_FAULTS_SHOWN_PER_KIND = 10
_MENDED_BY_FETCHING = ("missing_file", "damaged_file", "size_mismatch")


def check(
    path: IndexPath,
    decode: Annotated[bool, typer.Option("--decode", help="Decode every image and mask, not only headers.")] = False,
    update: Annotated[bool, typer.Option("--update", help="Record the faults, so that loaders avoid them.")] = False,
    redownload: Annotated[bool, typer.Option("--redownload", help="Print only the sequences to fetch again.")] = False,
    datasets: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Check only these datasets.")] = None,
    roots: Roots = None,
    format: Annotated[Format, typer.Option(help="How to print the faults.")] = Format.TABLE,
    workers: Workers = None,
    ray: RayAddress = None,
) -> None:
    """Find missing, damaged and changed files, and exit 1 if there are any."""
    import indexer
    from framedex.results import print_as

    if redownload and format != Format.TABLE:
        raise typer.BadParameter("it prints plain lines, and so takes no --format", param_hint="--redownload")
    index = indexer.open(path, roots=roots_from(roots))
    faults = indexer.check(
        index, datasets=datasets or (), decode=decode, update=update, workers=workers, ray=ray, progress=True
    )
    if redownload:
        _show_sequences_to_fetch(faults)
    elif format == Format.TABLE:
        _show_faults(faults)
    else:
        print_as(format, faults)
    if update:
        tell("The index now records this check.")
    if len(faults):
        raise typer.Exit(1)


def _show_sequences_to_fetch(faults: "pl.DataFrame") -> None:
    errors = faults.filter(faults["kind"].is_in(_MENDED_BY_FETCHING), severity="error")
    for sequence in errors["sequence"].drop_nulls().unique(maintain_order=True):
        show(sequence)


def _show_faults(faults: "pl.DataFrame") -> None:
    ordered = faults.sort("dataset", "severity", "kind", maintain_order=True)
    for (dataset, severity, kind), rows in ordered.group_by("dataset", "severity", "kind", maintain_order=True):
        show(f"{dataset}: {kind} ({counted(len(rows), str(severity))})")
        for fault in rows.head(_FAULTS_SHOWN_PER_KIND).iter_rows(named=True):
            show(f"  {fault['path'] or fault['sequence']}: {fault['message']}")
        if len(rows) > _FAULTS_SHOWN_PER_KIND:
            show(f"  and {len(rows) - _FAULTS_SHOWN_PER_KIND:,} more; --format csv or json lists them all")
    show(f"Found {counted(len(faults), 'fault')}." if len(faults) else "Found no faults.")
