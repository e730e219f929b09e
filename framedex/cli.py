"""The entry point, and how errors and warnings reach the user."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from framedex.arguments import SeveralValuesPerFlag
from framedex.commands.bench import bench
from framedex.commands.build import build
from framedex.commands.check import check
from framedex.commands.client import client
from framedex.commands.columns import columns
from framedex.commands.copy import copy
from framedex.commands.demo import demo
from framedex.commands.duplicates import duplicates
from framedex.commands.export import export
from framedex.commands.info import info
from framedex.commands.mine import mine
from framedex.commands.pack import pack
from framedex.commands.query import query
from framedex.commands.show import show
from framedex.terminal import tell

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (build, info, query, columns, show, check, duplicates, mine, pack, copy, bench, client, demo):
    app.command(cls=SeveralValuesPerFlag)(command)
app.add_typer(export, name="export")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"framedex {version('framedex')}")
        raise typer.Exit


@app.callback()
def _framedex(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Index video datasets into Parquet tables, and ask questions of them."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. Typer itself ends quietly on Ctrl-C and on a closed pipe."""
    try:
        with _log_on_stderr():
            app(arguments, prog_name="framedex")
    except Exception as error:
        from indexer import FramedexError

        if not isinstance(error, FramedexError):
            raise
        tell(f"Error: {error}")
        sys.exit(1)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno == logging.INFO else f"{record.levelname.capitalize()}: "
        tell(prefix + self.format(record))


@contextmanager
def _log_on_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("framedex"), _Messages()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
