"""Settling each column's type, from the caller's lists and then from its cells."""

from collections.abc import Collection
from difflib import get_close_matches

import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from bcopt.io import _cells, _columns

Names = str | Collection[str | int]


def declared(
    names: list[str], categorical: Names, numeric: Names, strict: bool
) -> tuple[set[str], set[str]]:
    text, number = _resolve(names, categorical, strict), _resolve(names, numeric, strict)
    if isinstance(categorical, str) and categorical == "all":
        text = set(names) - number
    if isinstance(numeric, str) and numeric == "all":
        number = set(names) - text
    if both := text & number:
        raise ValueError(f"{min(both)!r} is in --numeric, but is the target or in --categorical.")
    return text, number


def _resolve(names: list[str], wanted: Names, strict: bool) -> set[str]:
    if isinstance(wanted, str):
        wanted = [] if wanted == "all" else [wanted]
    known: dict[str | int, str] = {
        key: name for n, name in enumerate(names) for key in (name, n, n - len(names))
    }
    for name in wanted:
        if strict and name not in known:
            raise ValueError(no_such_column(name, names))
    return {known[name] for name in wanted if name in known}


def no_such_column(name: object, names: list[str]) -> str:
    folded = {known.casefold(): known for known in names}
    nearest = get_close_matches(str(name).casefold(), folded, n=1, cutoff=0)
    return f"there is no column {name!r}. The nearest is {folded[nearest[0]]!r}."


def as_declared(
    table: pd.DataFrame, text: set[str], number: set[str], gaps: Collection[str], decimal: str
) -> pd.DataFrame:
    """Convert the columns of a typed file that are asked for as another type."""
    for name, cells in table.items():
        if name in text or (name in number and not is_numeric_dtype(cells)):
            written = cells.astype(object).map(_cells.as_text, na_action="ignore").astype(object)
            if name in number:
                table[name] = _columns.numbers(written.mask(written.isin(["", *gaps])), decimal)
            elif infer_dtype(cells.dropna().astype(object)) != "string":
                table[name] = _labels(written)
    return table


def from_text(
    table: pd.DataFrame, text: set[str], number: set[str], decimal: str | None, point_is_usual: bool
) -> pd.DataFrame:
    """Convert the columns of a text file that are declared as numbers or hold them."""
    names = [
        name
        for name, cells in table.items()
        if name in number or (name not in text and _columns.holds_numbers(cells))
    ]
    mark = decimal or _columns.decimal_mark(table[names], point_is_usual)
    converted = {
        name: _columns.numbers(cells, mark) if name in names else _labels(cells)
        for name, cells in table.items()
    }
    return pd.DataFrame(converted, index=table.index)


def _labels(cells: pd.Series) -> pd.Series:
    # Before pandas 3, astype(str) spells a gap "nan".
    return cells.astype(str).mask(cells.isna())
