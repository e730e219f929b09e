"""Checks on arguments, so that a mistake fails where it is made and not hours later in a worker."""

from numbers import Integral


def check_whole(lowest: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or value < lowest:
            raise ValueError(f"{name} must be a whole number of at least {lowest}, got {value!r}")


def check_share(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must be from 0 to 1, got {value!r}")


def pixel_pair(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    """Two positive whole numbers, where one stands for both."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(number, Integral) and number > 0 for number in pair):
        raise ValueError(f"{name} must be a positive whole number or a pair of them, got {value!r}")
    return int(pair[0]), int(pair[1])


def pixel_range(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    low, high = pixel_pair(name, value)
    if low > high:
        raise ValueError(f"{name} must be (lowest, highest), got {value!r}")
    return low, high


def check_number(lowest: float, *, exclusive: bool = False, **values: float) -> None:
    for name, value in values.items():
        if not (value > lowest if exclusive else value >= lowest):
            raise ValueError(f"{name} must be {'above' if exclusive else 'at least'} {lowest}, got {value!r}")
