"""`framedex duplicates`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from framedex.arguments import Format, IndexPath, Overwrite, Roots, Workers, require_picture_name, roots_from
from framedex.terminal import counted, tell

if TYPE_CHECKING:
    import polars as pl

_PAIR = "DATASET/SEQUENCE DATASET/SEQUENCE"


def duplicates(
    path: IndexPath,
    format: Annotated[Format, typer.Option(help="How to print the pairs.")] = Format.TABLE,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the pairs side by side.")] = None,
    reject: Annotated[
        tuple[str, str] | None, typer.Option(metavar=_PAIR, help="Say that a pair is different footage, for good.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Take out all that was found or rejected.")] = False,
    roots: Roots = None,
    force: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Find the same footage under two names, so that training leaves out what is held out elsewhere."""
    if (reject or forget) and ((reject and forget) or out or format != Format.TABLE):
        raise typer.BadParameter(
            "it searches nothing, so give it alone", param_hint="--reject" if reject else "--forget"
        )
    if out:
        require_picture_name(out)

    import indexer
    from framedex.pairs import PAIRS_DRAWN, pair_sheet
    from framedex.pictures import save_picture
    from framedex.results import print_as
    from indexer.outputs import require_writable

    index = indexer.open(path, roots=roots_from(roots))
    if reject:
        indexer.reject_duplicates(index, _named_pair(*reject))
        tell("The index no longer pairs them, and no later search will.")
        return
    if forget:
        indexer.forget_duplicates(index)
        tell("The index now records no duplicates.")
        return
    if out:
        require_writable(out, index, force)  # The search may take hours.
    pairs = indexer.duplicates(index, workers=workers, progress=True)
    if len(pairs) or format != Format.TABLE:
        print_as(format, pairs)
    tell(f"Found {counted(len(pairs), 'pair')}, with {counted(int(pairs['leak'].sum()), 'leak')} into held-out data.")
    if out:
        save_picture(pair_sheet(index, pairs), out, index, force)
        tell(f"Wrote {out}" + f", with the first {PAIRS_DRAWN} pairs" * (len(pairs) > PAIRS_DRAWN))


def _named_pair(one: str, other: str) -> "pl.DataFrame":
    import polars as pl

    from indexer.matching.record import NAMES

    if "/" not in one or "/" not in other:
        raise typer.BadParameter(f"write it as {_PAIR}", param_hint="--reject")
    return pl.DataFrame([(*one.split("/", 1), *other.split("/", 1))], NAMES, orient="row")
