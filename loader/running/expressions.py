"""A Polars expression as text that is safe to load.

Polars' JSON can hold pickled functions and the paths of plugins, and reading it would run them. Whatever carries data
in it is an object keyed by its kind, so only kinds that are known to hold no code are written or read.
"""

import json
from collections.abc import Iterator
from io import StringIO
from typing import Any

import polars as pl

from indexer import FramedexError

_LONGEST = 4_000_000  # characters, since the text goes into every checkpoint
_HARMLESS = frozenset(
    """
    Agg Alias BinaryExpr Cast Column Filter Function Gather Literal Over Slice Sort SortBy Ternary
    Selector ByName Union
    Dyn Scalar Series Int Float Str String Boolean Null List Array Enum
    Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float32 Float64
    Count First Last Max Mean Median Min NUnique Quantile Std Sum Var Implode
    All Any IsBetween IsClose IsIn
    FillNullWithStrategy ReplaceStrict
    Clip CumCount CumMax CumMin CumSum Diff MeanHorizontal Pow Range IntRange Rank Round SumHorizontal Trigonometry
    StringExpr ConcatHorizontal Contains ContainsAny CountMatches Extract Find Replace Split ToInteger
    ListExpr ArrayExpr Get Sql
    """.split()  # noqa: SIM905
)


def as_text(expression: pl.Expr) -> str:
    """Raises a `FramedexError` that says why, unless `from_text` would give the same expression back."""
    try:
        text = expression.meta.serialize(format="json")
    except pl.exceptions.PolarsError:
        raise FramedexError("it holds a Python function or object") from None
    if len(text) > _LONGEST:
        raise FramedexError("it is too large to save")
    if not from_text(text).meta.eq(expression):
        raise FramedexError("Polars does not read it back unchanged")
    return text


def from_text(text: str) -> pl.Expr:
    try:
        # Pairs keep both values of a repeated key, which a dict would hide from the check.
        if unknown := sorted(set(_kinds(json.loads(text, object_pairs_hook=tuple))) - _HARMLESS):
            raise FramedexError(f"it may hold a Python function or other code ({unknown[0]})")
        return pl.Expr.deserialize(StringIO(text), format="json")
    except (ValueError, RecursionError, pl.exceptions.PolarsError):
        raise FramedexError(f"Polars {pl.__version__} cannot read it back from JSON") from None


def _kinds(node: Any) -> Iterator[str]:
    """Kinds are capitalised, unlike the names of their fields."""
    if isinstance(node, tuple):
        for key, value in node:
            if not key.islower():
                yield key
            yield from _kinds(value)
    elif isinstance(node, list):
        for item in node:
            if not isinstance(item, int):
                yield from _kinds(item)
