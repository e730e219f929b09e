"""Flatten datasets into Parquet tables, and open those tables."""

from indexer.adding.add import add_columns, drop_columns
from indexer.building.build import build
from indexer.checking.check import check
from indexer.copying import copy
from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index, open
from indexer.matching.duplicates import duplicates, forget_duplicates, reject_duplicates
from indexer.mining.mine import mine
from indexer.packing.pack import pack
from indexer.source import Source

__all__ = [
    "FramedexError",
    "Index",
    "Source",
    "UnreadableFile",
    "add_columns",
    "build",
    "check",
    "copy",
    "drop_columns",
    "duplicates",
    "forget_duplicates",
    "mine",
    "open",
    "pack",
    "reject_duplicates",
]
