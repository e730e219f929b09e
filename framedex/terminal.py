"""Printing for people. Text from a dataset is shown as it is, never obeyed as markup or a terminal escape."""

import re
from collections.abc import Collection, Iterable, Sequence

import typer
from rich.cells import cell_len

# Control characters, the marks that reverse the direction of text, and the undecodable bytes of a file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep: str = "") -> str:
    """`text` with its unprintable characters, except those in `keep`, spelled out as in Python."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def show(line: str = "") -> None:
    """Print one line of a result on standard output."""
    typer.echo(printable(line))


def tell(message: str) -> None:
    """Print an error or a warning on standard error."""
    typer.echo(printable(message, keep="\n"), err=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Collection[str] = ()) -> None:
    """Print every cell in full, however narrow the terminal. The `numeric` columns align to the right."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (_pad(cell, width, name in numeric) for cell, width, name in zip(line, widths, header, strict=True))
        typer.echo("  ".join(cells).rstrip(" "))


def _pad(cell: str, width: int, to_the_right: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if to_the_right else cell + padding
