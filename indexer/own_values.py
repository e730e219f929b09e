"""The names and the types that the user's own columns may have."""

import datetime
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from indexer.errors import FramedexError
from indexer.schema import FRAME_NAME, KEYS, TABLES

MOST_COLUMNS = 2**10  # Each has a value for every row, however few rows name it.
PREFIX = "own_"  # of a column whose name is taken

_BUILT_IN = {FRAME_NAME, *(name for table in KEYS for name in TABLES[table].names)}
_PATTERN = re.compile(r"|\*|\^.*\$", re.DOTALL)  # Polars takes these for a choice of columns.
_NUMBERS = (pa.bool_(), pa.int64(), pa.float32(), pa.float64())


def is_taken(name: str) -> bool:
    """Return whether an own column cannot have this name. `where` sees all four tables, and DuckDB ignores case."""
    return name.lower() in _BUILT_IN or bool(_PATTERN.fullmatch(name))


def free_name(name: str) -> str:
    """Return the name under which a reader's column is stored. No two names give the same one."""
    return PREFIX + name if is_taken(re.sub(f"^({PREFIX})+", "", name)) else name


def check_count(names: Collection[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise FramedexError(
            f"The annotations have {len(names):,} attributes or more, such as {max(names)[:40]!r}, which is past the "
            f"limit of {MOST_COLUMNS:,}. Take out those that you do not need."
        )


def common_type(types: Iterable[pa.DataType]) -> pa.DataType:
    """Return the type that holds the values of all these. Flags among numbers are 0 and 1; any other mix is text."""
    found = set(types) - {pa.null()}
    if len(found) < 2:
        return found.pop() if found else pa.null()
    if not found <= set(_NUMBERS):
        return pa.string()
    return pa.float64() if any(map(pa.types.is_floating, found)) else pa.int64()


def typed(values: np.ndarray) -> pa.Array:
    """Return a reader's values as flags, numbers, dates or text. NaN and None become null."""
    if values.dtype.kind in "bf":
        return pa.array(values.astype(np.float32) if values.dtype == np.float16 else values, from_pandas=True)
    cells = values.tolist()
    if any(issubclass(kind, np.generic) for kind in set(map(type, cells))):
        cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    with suppress(OverflowError, ValueError):  # A number past 64 bits, for one, keeps its digits as text.
        if len(kinds) > 1 and kinds <= {bool, int, float}:
            return pa.array([int(cell) if isinstance(cell, bool) else cell for cell in cells], from_pandas=True)
        if len(kinds) < 2 and kinds <= {bool, int, float, str, datetime.date, datetime.datetime}:
            return pa.array(cells, from_pandas=True)
    return pa.array(map(_as_text, cells), pa.string())


def _as_text(cell: Any) -> str | None:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return None
    is_json = isinstance(cell, bool | list | tuple | dict)
    return (
        (json.dumps(cell, ensure_ascii=False, default=str) if is_json else str(cell)).encode(errors="replace").decode()
    )
