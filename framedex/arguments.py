"""What the commands' arguments have in common."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

IndexPath = Annotated[Path, typer.Argument(metavar="INDEX", help="The index's folder.")]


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
