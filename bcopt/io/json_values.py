"""Labels, arrays and other values as strict JSON. One of a type that JSON lacks is tagged."""

import datetime as dt
import math
import re
import reprlib
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import networkx as nx
import numpy as np
import pandas as pd

from bcopt.aliases import Array

_DTYPES = re.compile(
    r"object|bool|(u?int|float)\d\d?|([<>]U|\|S)\d{1,5}|(datetime|timedelta)64\[\w+\]"
)
_ITEMS: dict[str, set[type]] = {"b": {bool}, "f": {int, float}, "U": {str}, "S": {bytes}}


class _Kind(NamedTuple):
    """A type that JSON lacks: its name in a file, and the way to simpler values and back."""

    name: str
    simplify: Callable[[Any], Any]
    restore: Callable[[Any], Any]


_KINDS: dict[type, _Kind] = {
    float: _Kind("float", repr, float),
    tuple: _Kind("tuple", list, tuple),
    set: _Kind("set", lambda x: sorted(x, key=repr), set),
    frozenset: _Kind("frozenset", lambda x: sorted(x, key=repr), frozenset),
    range: _Kind("range", lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
    dict: _Kind("dict", lambda x: list(map(list, x.items())), dict),
    bytes: _Kind("bytes", bytes.hex, bytes.fromhex),
    Decimal: _Kind("decimal", str, Decimal),
    UUID: _Kind("uuid", str, UUID),
    dt.date: _Kind("date", dt.date.isoformat, dt.date.fromisoformat),
    dt.time: _Kind("time", dt.time.isoformat, dt.time.fromisoformat),
    dt.datetime: _Kind("datetime", dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.timedelta: _Kind(
        "duration", lambda x: [x.days, x.seconds, x.microseconds], lambda x: dt.timedelta(*x)
    ),
    pd.Timestamp: _Kind("timestamp", pd.Timestamp.isoformat, pd.Timestamp),
    pd.Timedelta: _Kind("timedelta", str, pd.Timedelta),
    pd.Period: _Kind("period", lambda x: [str(x), x.freqstr], lambda x: pd.Period(*x)),
    pd.Interval: _Kind(
        "interval", lambda x: [x.left, x.right, x.closed], lambda x: pd.Interval(*x)
    ),
    nx.DiGraph: _Kind(
        "graph", lambda x: [[v, list(x.succ[v])] for v in x], lambda x: nx.DiGraph(dict(x))
    ),
    pd.Index: _Kind("index", list, lambda x: pd.Index(x, tupleize_cols=False)),
    pd.Series: _Kind("series", lambda x: list(map(list, x.items())), lambda x: pd.Series(dict(x))),
}
_BY_NAME = {kind.name: kind for kind in _KINDS.values()}


def _cannot_write(value: Any) -> Any:
    raise TypeError(
        f"Cannot save the label {value!r}, of type {type(value).__name__}. "
        "Convert such labels and column names to text or numbers, and fit again."
    )


def _cannot_read(stored: Any) -> Any:
    raise ValueError(f"{reprlib.repr(stored)} is no known kind of value")


def encode(value: Any, other: Callable[[Any], Any] = _cannot_write) -> Any:
    """Return `value` for JSON. `other` takes any part whose type is not known here."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    cls = pd.Index if isinstance(value, pd.Index) else type(value)
    if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        return [encode(item, other) for item in value]
    if cls is np.ndarray and _DTYPES.fullmatch(str(value.dtype)):
        return _encode_array(value, other)
    if kind := _KINDS.get(cls):
        return {"type": kind.name, "value": encode(kind.simplify(value), other)}
    return other(value)


def decode(stored: Any, other: Callable[[Any], Any] = _cannot_read) -> Any:
    """Undo `encode`."""
    if isinstance(stored, list):
        return [decode(item, other) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if stored["type"] == "array":
        return _decode_array(stored, other)
    if kind := _BY_NAME.get(stored["type"]):
        return kind.restore(decode(stored["value"], other))
    return other(stored)


def _encode_array(array: Array, other: Callable[[Any], Any]) -> dict[str, Any]:
    kind = array.dtype.kind
    values = (array.astype(np.int64) if kind in "mM" else array).ravel().tolist()
    if kind not in "biuf" or not np.isfinite(array).all():
        values = encode(values, other)
    return {"type": "array", "dtype": str(array.dtype), "shape": [*array.shape], "value": values}


def _decode_array(stored: dict[str, Any], other: Callable[[Any], Any]) -> Array:
    if not _DTYPES.fullmatch(stored["dtype"]):
        raise ValueError(f"{stored['dtype']!r} is no known dtype")
    dtype, values = np.dtype(stored["dtype"]), stored["value"]
    if dict in set(map(type, values)) or dtype.kind == "O":
        values = decode(values, other)
    # NumPy would quietly turn "1" or 1.5 into 1.
    if dtype.kind != "O" and not set(map(type, values)) <= _ITEMS.get(dtype.kind, {int}):
        raise ValueError(f"an array of {dtype} holds values of another type")
    return np.fromiter(values, dtype, len(values)).reshape(stored["shape"])
