"""Checks for the flags, numbers, sizes and times that users pass in."""

import operator
import re
from datetime import timedelta
from threading import TIMEOUT_MAX
from typing import Any

import numpy as np
from pydantic import ByteSize, TypeAdapter

from pyiceberg_planutil.errors import argument

KIB = 1024
MIB = 1024 * KIB
LONGS = range(-(2**63), 2**63)

_BYTE_SIZE = TypeAdapter(ByteSize)
_SIZE = re.compile(r"\s*(\d+|\d+\.\d+(?=\s*[kmgt]))\s*(?:([kmgt])(?:i?b)?|b)?\s*", re.IGNORECASE)
_TIME = re.compile(
    r"\s*(\d*\.?\d+)\s*(?:(ms)|(s)(?:ec|econd)?s?|(m)(?:ins?|inutes?)?|(h)(?:ours?)?)?\s*", re.IGNORECASE
)
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is True or False. Any text, even "no", would count as true.

    >>> flag("changes", "no")
    Traceback (most recent call last):
    TypeError: changes must be True or False: 'no'
    """
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False: {value!r}")
    return bool(value)


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` if it is an integer of at least `minimum`.

    >>> whole_number("lookback", 0)
    Traceback (most recent call last):
    ValueError: lookback must be at least 1: 0
    """
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(argument(name) + f" must be an integer: {value!r}")
    if value < minimum:
        raise ValueError(argument(name) + f" must be at least {minimum}: {value!r}")
    return operator.index(value)


def byte_count(name: str, value: int | str, minimum: int = 1) -> int:
    """Return a size in bytes. As in Spark and Hadoop, every unit is a power of 1024.

    >>> {byte_count("split_size", size) for size in (67108864, "67108864", "64MB", "64 MiB", "64m")}
    {67108864}
    """
    if isinstance(value, str):
        if not (size := _SIZE.fullmatch(value)):
            raise ValueError(argument(name) + f" must be a size such as 67108864, 64MB or 64 MiB: {value!r}")
        number, unit = size.groups()
        value = int(_BYTE_SIZE.validate_python(f"{number}{unit}iB" if unit else number))
    return whole_number(name, value, minimum)


def seconds(name: str, value: float | timedelta | str) -> float:
    """Return a length of time in seconds.

    >>> [seconds("every", time) for time in (5, "5", "0.5s", "500ms", "2 minutes", timedelta(hours=1))]
    [5.0, 5.0, 0.5, 0.5, 120.0, 3600.0]
    """
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str):
        if not (time := _TIME.fullmatch(value)):
            raise ValueError(argument(name) + f" must be a time such as 5, 500ms or 2m: {value!r}")
        number, *units = time.groups()
        unit = next(filter(None, units), "s")
        value = float(number) * _SECONDS_IN[unit.lower()]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, a timedelta or a text such as '5s': {value!r}")
    if not 0 <= value < TIMEOUT_MAX:
        raise ValueError(argument(name) + f" must be a finite number of seconds, at least 0: {value!r}")
    return float(value)
