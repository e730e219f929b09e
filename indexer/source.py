"""A dataset as the user names it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from indexer.errors import FramedexError
from indexer.schema import DATASET_NAME


@dataclass(frozen=True)
class Source:
    """A dataset to index. `format` is detected if left out, and `name` defaults to the format.

    `lists` adds split lists, as {name: file with one sequence per line}. `options` go to the format's reader.
    A dataset keeps both when it is built again, until they are given anew or as None.
    `table` is a DataFrame to read as the `table` format, whose relative paths start from the folder `path`.
    """

    path: str | Path
    format: str | None = None
    _: KW_ONLY
    name: str | None = None
    lists: Mapping[str, str | Path | None] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    table: pl.DataFrame | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.table is not None and not (isinstance(self.table, pl.DataFrame) and self.format in (None, "table")):
            raise FramedexError("A source's table must be a Polars DataFrame, and its format table.")
        if self.path == "":  # Usually an unset shell variable, which would otherwise index the working folder.
            raise FramedexError("A source has an empty path. Give the dataset's root, or . for this folder.")
        _require_local(self.path)
        if self.name is not None and not re.fullmatch(DATASET_NAME, self.name):
            raise FramedexError(f"{self.name!r} cannot name a dataset; use letters, digits and . _ + -")


def parse_source(text: str, formats: Collection[str]) -> Source:
    """Parse `PATH`, `FORMAT:PATH`, `NAME=FORMAT:PATH` or `NAME=PATH`. A path that exists is taken as it stands."""
    if _exists(text):
        return Source(text)
    _require_local(text)
    name, separator, rest = text.partition("=")
    if not separator or ":" in name or "/" in name:
        name, rest = "", text
    format, separator, path = rest.partition(":")
    if not separator or "/" in format or (format not in formats and _exists(rest)):
        format, path = "", rest
    return Source(path, format or None, name=name or None)


def _require_local(path: str | Path) -> None:
    if "://" in str(path) and not _exists(str(path)):  # The message does not repeat it, as it may hold a password.
        raise FramedexError(
            "A source must be local. Download its annotations and build from those; then give the bucket with "
            "--root NAME=ADDRESS, or name addresses in a table's path column."
        )


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - `Path.exists` raises on a name that is too long or out of reach.
