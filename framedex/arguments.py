"""What the commands' arguments have in common."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

IndexPath = Annotated[Path, typer.Argument(metavar="INDEX", help="The index's folder, or its address in a bucket.")]
Roots = Annotated[
    list[str] | None, typer.Option("--root", metavar="NAME=PATH", help="Where a dataset that has moved is now.")
]
Snapshot = Annotated[
    bool, typer.Option("--snapshot", help="Use the tables as they are, even if the annotations have changed since.")
]
Overwrite = Annotated[bool, typer.Option("--force", help="Overwrite a file that framedex did not write.")]
Workers = Annotated[
    int | None, typer.Option("--workers", min=1, metavar="N", help="How many work at once; by default, one per core.")
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Work on the running Ray cluster at HOST:PORT.")
]
RecipeName = Annotated[
    str | None, typer.Option("--recipe", metavar="NAME", help="By default, one that suits the index.")
]
RecipeOptions = Annotated[
    list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help="Set an option of the recipe.")
]
LoadedDatasets = Annotated[
    list[str] | None, typer.Option("--datasets", metavar="NAME...", help="Load only these datasets.")
]
LoadedSplits = Annotated[
    list[str] | None, typer.Option("--split", metavar="NAME...", help="Load only these splits or lists.")
]

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def require_picture_name(out: Path) -> None:
    if out.suffix.lower() not in _PICTURE_SUFFIXES:
        raise typer.BadParameter(f"end the name in one of {', '.join(_PICTURE_SUFFIXES)}", param_hint="--out")


def roots_from(texts: list[str] | None) -> dict[str, str]:
    """`--root` as the `roots` of `indexer.open`."""
    roots = {}
    for text in texts or ():
        name, _, path = text.partition("=")
        if "://" in name:  # It may hold a secret, which no message repeats.
            raise typer.BadParameter("put NAME= before the address", param_hint="--root")
        if not name or not path:
            raise typer.BadParameter(f"write it as NAME=PATH, not {text!r}", param_hint="--root")
        roots[name] = path
    return roots


class SeveralValuesPerFlag(TyperCommand):
    """Reads `--split a b` as `--split a --split b`, for each option whose metavar ends in `...`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = {flag for option in self.params if (option.metavar or "").endswith("...") for flag in option.opts}
        spelled_out: list[str] = []
        flag = ""
        for position, argument in enumerate(args):
            if argument == "--":
                spelled_out += args[position:]
                break
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag in flags and spelled_out[-1] != flag:
                spelled_out.append(flag)
            spelled_out.append(argument)
        return super().parse_args(ctx, spelled_out)
