"""Checks on arguments, so that a mistake fails where it is made and not hours later in a worker."""

import contextlib
import inspect
import math
import warnings
from collections.abc import Iterable, Mapping
from itertools import takewhile
from numbers import Integral, Real
from pathlib import Path

import numpy as np

Names = str | Iterable[str]


def check_whole(lowest: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or value < lowest:
            raise ValueError(f"{name} must be a whole number of at least {lowest}, got {value!r}")


def check_flag(**values: object) -> None:
    """The text "False" from a configuration file would otherwise count as true."""
    for name, value in values.items():
        if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
            raise TypeError(f"{name} must be True or False, got {value!r}")


def check_share(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise ValueError(f"{name} must be from 0 to 1, got {value!r}")


def whole_pair(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    """Return two positive whole numbers, where one stands for both."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(number, Integral) and number > 0 for number in pair):
        raise ValueError(f"{name} must be a positive whole number or a pair of them, got {value!r}")
    return int(pair[0]), int(pair[1])


def pixel_range(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    low, high = whole_pair(name, value)
    if low > high:
        raise ValueError(f"{name} must be (lowest, highest), got {value!r}")
    return low, high


def check_number(lowest: float, *, exclusive: bool = False, **values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not (float(value) > lowest if exclusive else float(value) >= lowest):
            raise ValueError(f"{name} must be {'above' if exclusive else 'at least'} {lowest}, got {value!r}")


def check_finite(**values: float) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise ValueError(f"{name} must be finite, got {value!r}")


def number_pair(name: str, value: float | tuple[float, float], *, positive: bool = False) -> tuple[float, float]:
    """Return two numbers that are not negative, where one stands for both."""
    pair = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be a number or a pair of them, got {value!r}")
    for number in pair:
        check_number(0, exclusive=positive, **{name: number})
    return pair[0], pair[1]


def check_weights(name: str, weights: Mapping[str, float]) -> None:
    values = weights.values()
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in values) or not any(values):
        raise ValueError(f"the weights of {name} must be finite, not negative and not all zero, got {dict(weights)}")


def as_names(names: Names) -> tuple[str, ...]:
    """Return one name or several as a tuple. A set is sorted, since its order differs from one process to the next."""
    if isinstance(names, str):
        return (names,)
    return tuple(sorted(map(str, names)) if isinstance(names, set | frozenset) else map(str, names))


def warn(message: str) -> None:
    """Warn at the user's line, however deep in the package this is."""
    ours = Path(__file__).parent, Path(contextlib.__file__)  # Some methods are wrapped in a context manager.
    inside = takewhile(lambda frame: any(map(Path(frame.filename).is_relative_to, ours)), inspect.stack(0))
    warnings.warn(message, stacklevel=len(list(inside)) + 1)
