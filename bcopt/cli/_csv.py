"""CSV that a spreadsheet opens without running any of it."""

import re

import pandas as pd

# A number, or a sign on its own, is no formula.
_FORMULA = re.compile(r"(?![-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?\Z)(\s*[-+=@]|[\t\r])")


def as_csv(table: pd.DataFrame) -> str:
    table = table.copy()
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype(object).map(_inert, na_action="ignore")
    return table.to_csv(index=False, header=list(map(_inert, table)), lineterminator="\n")


def _inert(value: object) -> str:
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)
