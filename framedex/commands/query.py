"""`framedex query`."""

from typing import Annotated

import typer

from framedex.arguments import Format, IndexPath


def query(
    path: IndexPath,
    sql: Annotated[str, typer.Argument(metavar="SQL", help='Such as "SELECT * FROM sequences LIMIT 5".')],
    format: Annotated[Format, typer.Option(help="How to print the result.")] = Format.TABLE,
) -> None:
    """Run a SQL query over an index's tables."""
    import indexer
    from framedex.results import print_as

    print_as(format, indexer.open(path).sql(sql))
