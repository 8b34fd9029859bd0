"""Parsing numbers that are stored as text, and telling them from codes such as postcodes.

A column of text is passed as a pandas categorical, so that each distinct value is examined once. It
may also hold cells that are already numbers, and those are never reinterpreted.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

MISSING_MARKERS = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "*")
EXACT_INTEGERS = 2**53  # from here on, a float cannot tell an integer from the next

_THOUSANDS = {".": ",", ",": "."}
# No-break and thin spaces separate thousands. Plain spaces do not, as telephone numbers have them.
_THIN_SPACES = "\u00a0\u202f\u2009"
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?:[{thousands}{_THIN_SPACES}]\d{{3}})+(?:[{mark}]\d*)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, thousands in _THOUSANDS.items()
}
# A number with a unit, a currency, brackets or spaces: "12 kg", "$5", "(1.2)", "1 234", "5.0-".
_QUANTITY = re.compile(
    r"[^\w#№]*(?P<amount>\d{1,3}(?:['’\s]\d{3})+(?:[.,]\d+)?|\d(?:[\d.,]*\d)?)(?P<unit>\D{0,8})"
)
# Units that may follow an integer with no space. Other letters there mark a code, as in "12B".
_SHORT_UNIT = re.compile(r"[kmcdµμn]?[gmlLs]|mmHg|lbs?|oz|ft|in|mi|min|sec|h|hrs?|yrs?|k|[kMG]B")

# Up to this many distinct values are plausible as levels, such as 2, 3, 4 and "5more".
MOST_LEVELS = 20
# Non-numeric cells in a smaller share of the rows than this are typing errors, and not categories.
_TYPO_SHARE = 0.05
# This many distinct alphanumeric codes are not typing errors, however long the column is.
_MANY_CODES = 10
# A measurement comes in one unit or a few. The letters of postcodes such as "1234 AB" vary freely.
_MOST_UNITS = 3
# The number of distinct values that is sampled to find a number, or to decide the decimal mark.
_ENOUGH_VALUES = 500


def is_number(cell: Any) -> bool:
    """Whether `cell` is stored as a number, or spells one with either decimal mark."""
    if not isinstance(cell, str):
        return isinstance(cell, int | float) and not isinstance(cell, bool)
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def coded(cells: pd.Series, markers: Collection[str] = ()) -> pd.Series:
    """Return the cells as a stripped categorical, with empty cells and `markers` as missing."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes, distinct = cells.array.codes, cells.array.categories
    else:
        codes, distinct = pd.factorize(cells)
    missing, written = {"", *markers}, distinct.tolist()
    values = [_tidy(x) if isinstance(x, str) else x for x in written]
    values = [None if x in missing else x for x in values]
    distinct = pd.Index(values, dtype=object, tupleize_cols=False)
    if values != written:
        recoded, distinct = pd.factorize(distinct)
        codes = np.append(recoded, -1)[codes]  # the code of a missing value is -1
    category = pd.Categorical.from_codes(codes, distinct, validate=False)
    return pd.Series(category, cells.index, name=cells.name)


def _tidy(cell: str) -> str:
    """Strip a cell, and make its no-break spaces plain unless they separate thousands."""
    cell = cell.strip()
    return cell.replace("\u00a0", " ") if "\u00a0" in cell and not is_number(cell) else cell


def has_number(values: list[Any]) -> bool:
    """Whether an evenly spaced sample of `values` holds a number, perhaps with a unit."""
    spread = values[:: max(1, len(values) // _ENOUGH_VALUES)]
    texts = {str(x).strip() for x in spread}
    return any(is_number(x) or _unit(x) is not None for x in texts)


def holds_numbers(cells: pd.Series, lone_word_is_typo: bool = True) -> bool:
    """Whether a categorical of text is meant to be numeric, even if some cells are not numbers.

    With `lone_word_is_typo`, a single non-numeric cell counts as a typing error even in a short
    column.
    """
    values = cells.cat.categories.tolist()
    if values and not has_number(values):
        return False
    non_numbers = [] if _plain_numbers(values, ".") else [x for x in values if not is_number(x)]
    if not non_numbers:
        return code_among(values) is None

    units = {value: unit for value in non_numbers if (unit := _unit(str(value))) is not None}
    has_units = len(set(units.values()) - {""}) <= _MOST_UNITS
    others = [str(value) for value in non_numbers if not (has_units and value in units)]
    if len(others) > len(values) / 2 or _are_lettered_codes(others, values):
        return False
    if len(values) > MOST_LEVELS:
        return True
    non_number_rows = int(cells.isin(non_numbers).sum())
    are_typos = (
        lone_word_is_typo and non_number_rows == 1
    ) or non_number_rows < _TYPO_SHARE * cells.count()
    return are_typos and len(non_numbers) < len(values)


def code_among(values: list[Any]) -> str | None:
    """If all values are digits, return one that must be a code: zero-padded, or too long."""
    if not all(str(value).isdigit() for value in values):
        return None
    texts = (x for x in values if isinstance(x, str))
    longest = len(str(np.iinfo(np.int64).max))
    return next((x for x in texts if (x[0] == "0" and x != "0") or len(x) > longest), None)


def _unit(cell: str) -> str | None:
    """Return the letters of the unit in a cell such as "12 kg".

    That is "" if the unit has no letters, as in "$5", and None if the cell is not a quantity.
    """
    match = _QUANTITY.fullmatch(cell)
    if not match or not is_number(re.sub(r"['’\s]", "", match["amount"])):
        return None
    suffix = match["unit"]
    letters = "".join(filter(str.isalpha, suffix))
    is_joined = suffix[:1].isalpha() and not _SHORT_UNIT.fullmatch(suffix)
    is_hyphenated = bool(letters) and suffix[0] in "-_"
    return None if is_hyphenated or (is_joined and match["amount"].isdigit()) else letters


def _are_lettered_codes(non_numbers: list[str], values: list[Any]) -> bool:
    """Whether enough values mix digits and letters, as tickets do, for all to be codes."""
    codes = sum(map(_is_lettered_code, non_numbers))
    if codes >= _MANY_CODES:
        return True
    has_fractions = any(is_number(value) and not str(value).isdigit() for value in values)
    return codes > 1 and codes >= _TYPO_SHARE * len(values) and not has_fractions


def _is_lettered_code(cell: str) -> bool:
    is_phrase = " " in cell and cell.islower()  # such as "about 5"
    return any(map(str.isdigit, cell)) and any(map(str.isalpha, cell)) and not is_phrase


def needed_mark(cells: Iterable[Any]) -> str | None:
    """Return the decimal mark of most of the unambiguous numbers, or None if there are none."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
                if votes.total() == _ENOUGH_VALUES:
                    break
    if not votes:
        return None
    return "," if votes[","] > votes["."] else "."


def first_ambiguous(cells: pd.Series, marks: str) -> str | None:
    """Describe the first number, such as "1,234", that holds one of `marks`, or return None.

    This is for the error message about a table whose decimal mark could not be determined.
    """
    written = [x for x in cells.cat.categories.tolist() if isinstance(x, str)]
    ambiguous = [x for mark in marks for x in written if mark in x and is_number(x)]
    if not ambiguous:
        return None
    return f"{_first(cells, ambiguous)} has either a decimal mark or a thousands separator."


def numbers(cells: pd.Series, decimal: str, remedy: str) -> pd.Series:
    """Convert a categorical of text to numbers.

    Raises a ValueError that names the first cell that is not a number, and ends with `remedy`.
    """
    written = cells.cat.categories.tolist()
    values = _plain_numbers(written, decimal) or [number(cell, decimal) for cell in written]
    if non_numbers := [cell for cell, value in zip(written, values, strict=True) if value is None]:
        if is_number(cells[cells.isin(non_numbers)].iloc[0]):
            remedy = f"Other numbers have the decimal mark {decimal!r} (--decimal). {remedy}"
        raise ValueError(f"{_first(cells, non_numbers)} is not a number. {remedy}")
    array = np.array(values, dtype=np.uint64 if _need_uint64(values) else None)
    dtype = {"i": "Int64", "u": "UInt64"}.get(array.dtype.kind, "Float64")
    converted = pd.array(array, dtype=dtype).take(cells.cat.codes.to_numpy(), allow_fill=True)
    return plain_dtype(pd.Series(converted, cells.index, name=cells.name))


def _need_uint64(values: list[Any]) -> bool:
    """Whether all values are non-negative integers, and some are too large for int64."""
    is_past_int64 = max(values, default=0) >= 2**63 and min(values) >= 0
    return is_past_int64 and all(isinstance(value, int) for value in values)


def number(cell: Any, decimal: str) -> int | float | None:
    """Return a cell's number, or None if it has none."""
    if not isinstance(cell, str):
        return cell if is_number(cell) else None
    if not _NUMBER[decimal].fullmatch(cell):
        return None
    plain = re.sub(f"[{_THOUSANDS[decimal]}{_THIN_SPACES}]", "", cell)
    plain = plain.replace(decimal, ".").replace("−", "-")
    value = float(plain)
    return int(plain) if plain.lstrip("+-").isdigit() and abs(value) < 2.0**64 else value


def plain_dtype(cells: pd.Series) -> pd.Series:
    """Convert nullable numbers to a NumPy dtype, unless that would round large integers.

    Integers with a missing value become floats, which are exact only below `EXACT_INTEGERS`.
    """
    values = cells.array
    if values.dtype.kind in "iu" and not values.isna().any():
        values = values.to_numpy(f"{values.dtype.kind}8")
    elif values.dtype.kind not in "iu" or not (abs(values) >= EXACT_INTEGERS).any():
        values = values.to_numpy(float, na_value=np.nan)
    return pd.Series(values, cells.index, name=cells.name, copy=False)


def _plain_numbers(values: list[Any], decimal: str) -> list[Any]:
    """Parse text that holds only plain numbers, as a fast path. Otherwise return an empty list."""
    with suppress(TypeError, ValueError):
        text = "|".join(values)
        if not re.search(rf"[^-+|0-9eE{decimal}]", text) and text.count("|") < len(values):
            if decimal in text:
                return [*map(float, text.replace(decimal, ".").split("|"))]
            integers = [*map(int, values)]
            return integers if max(map(abs, integers)) < EXACT_INTEGERS else []
    return []


def _first(cells: pd.Series, among: list[Any]) -> str:
    """Name the place and the text of the first cell that is one of `among`."""
    found = cells[cells.isin(among)]
    return f"{cells.index.name} {found.index[0]}, column {cells.name!r}: {found.iloc[0]!r}"
