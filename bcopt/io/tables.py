"""Reading a table: from a file of any format to columns of numbers and of text.

`table_formats` parses the file into cells. Here the columns and rows are chosen, and each column's
type is settled, in the same way for every format.
"""

from collections.abc import Collection, Mapping
from itertools import chain
from os import PathLike
from pathlib import Path

import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from bcopt.arguments import listed
from bcopt.data import cleaning, numerals
from bcopt.io.table_formats import Cells, parse
from bcopt.io.table_layout import UNNAMED, ColumnList, Options, check_names, is_text

__all__ = ["read_table"]

_STRAY_REMEDY = (
    "Correct the cell, list it in --gaps if it marks a missing value, or name the column in "
    "--categorical."
)


def read_table(
    path: str | PathLike[str],
    *,
    categorical: ColumnList = (),
    numeric: ColumnList = (),
    columns: Collection[str] | None = None,
    labels: Mapping[str, Collection[object]] | None = None,
    gaps: Collection[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    keep_rows: bool = False,
) -> pd.DataFrame:
    """Read a table as people save it, and refuse one that could be misread.

    Parameters
    ----------
    path : path
        Delimited text, ARFF, or a ``.parquet``, ``.xlsx`` or ``.xls`` file. Any of them may be
        compressed, and then also ends in ``.gz``, ``.bz2``, ``.xz`` or ``.zip``. ``.xlsb`` and
        ``.ods`` files are refused.
    categorical : "all" or list of names or positions
        Columns to keep as the text that is written in the file. One that spells numbers gets the
        dtype ``category``, so that a fit does not convert it.
    numeric : "all" or list of names or positions
        Columns that must hold numbers. In either list, "all" means those not in the other.
    columns : list of str, optional
        Read only these, in this order, and do not examine the rest.
    labels : dict, optional
        The known labels of categorical columns, by name, such as those of a fitted model. A cell
        that spells one becomes that label, with its type, even if it is one of the `gaps`.
    gaps : list of str, optional
        What marks a missing value, besides an empty cell. By default ``?``, ``NA``, ``N/A``,
        ``n/a``, ``#N/A``, ``NaN``, ``nan``, ``NULL``, ``null`` and ``*``, which do not apply to
        ARFF and Parquet. A marker that is a number matches that number, however it is spelled.
    encoding : str, optional
        Such as ``"cp1252"``. Detected by default, and a tie goes to Windows-1252.
    delimiter : str, optional
        One character, ``"tab"``, or ``"space"`` for any run of blanks. By default, whichever of
        comma, semicolon, tab and ``|`` stands in most lines, or else blanks.
    decimal : {".", ","}, optional
        By default, the mark that the file's numbers need.
    header : int, optional
        The line of the column names, counted from 1, or 0 to name the columns ``x0``, ``x1``
        and so on. By default, the first line below any title.
    sheet : str, optional
        The worksheet's name. Needed if several hold data.
    keep_rows : bool
        Keep a last row of totals or means, and the rows whose cells are all empty.

    Returns
    -------
    DataFrame
        In the file's order, except that a column which the file marks as the class comes last.

    Raises
    ------
    ValueError
        If the file is malformed or ambiguous. The message names the place and the option that
        settles it, spelled as on the command line: ``--decimal`` is ``decimal=``.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "visits.csv")
    ...     _ = path.write_text("ward;kg\\n07;61,5\\n12;?\\n")
    ...     read_table(path).to_dict("list")
    {'ward': ['07', '12'], 'kg': [61.5, nan]}
    """
    layout = encoding, delimiter, decimal, header, sheet
    options = Options(categorical, numeric, columns, labels, gaps, *layout, keep_rows)
    return read(path, options)[0].reset_index(drop=True)


def read(path: str | PathLike[str], options: Options) -> tuple[pd.DataFrame, str | None]:
    """Return a file's table, indexed by its places in the file, and the name of its target."""
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {options.decimal!r}.")
    try:
        return settled(parse(Path(path), options), options)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def settled(cells: Cells, options: Options) -> tuple[pd.DataFrame, str | None]:
    """Choose the columns and the rows, and then give each column its type."""
    header, labels = cells.header, options.labels or {}
    text, number = header.declared(options)
    target = None if options.target is None else header.named([options.target], options).pop()
    table = _chosen_columns(cells, options)
    for name, column in list(table.items()):
        if name not in labels and (options.gaps or (is_text(column) and not cells.typed)):
            table[name] = _without_markers(column, options.markers)
    if not options.keep_rows:
        table = _rows_of_data(table, cells, options, target)
    asked = [target, *chain(*map(listed, (options.categorical, options.numeric, options.columns)))]
    is_index = UNNAMED in table and UNNAMED not in asked and not cells.typed
    if is_index and (header.has_row_numbers or cleaning.holds_row_names(table[UNNAMED])):
        table = table.drop(columns=UNNAMED)

    if cells.typed:
        converted = {x: _typed_as_numbers(table[x], options) for x in number - text}
    else:
        converted = _as_numbers(table.drop(columns=list(text & set(table))), number, cells, options)
    columns = {}
    for name, column in table.items():
        if name in converted:  # only now is it known which number "-99,0" spells
            column = _without_markers(converted[name], options.markers if options.gaps else [])
        if name in labels:
            column = _as_labels(column, labels[name], options.markers)
        elif name in text or (is_text(column) and not cells.typed):
            # A fit converts text that spells numbers, and might find a stray word in some rows.
            is_for_fit = name != target and (name in text or target is not None)
            column = _as_text(column, cells.typed, is_for_fit, is_target=name == target)
        elif not cells.typed or isinstance(column.dtype, pd.Int64Dtype | pd.UInt64Dtype):
            column = numerals.plain_dtype(column)
        columns[name] = column
    return pd.DataFrame(columns, index=table.index, copy=False), target


def _chosen_columns(cells: Cells, options: Options) -> pd.DataFrame:
    header, table = cells.header, cells.frame
    if len(table) == 0:
        raise ValueError("it has column names but no rows.")
    if not cells.typed:
        check_names(table, header, options)
    table = table[list(dict.fromkeys(header.chosen(options)))].copy(deep=False)
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"two columns are named {name!r}. Rename one, or give --header.")
    return table


def _without_markers(column: pd.Series, markers: list[str]) -> pd.Series:
    """Make missing each cell that is a marker, or that is the number which a marker spells."""
    numbers = {numerals.number(x, numerals.needed_mark([x]) or ".") for x in markers} - {None}
    if not is_text(column):
        return column.mask(column.isin([*markers, *numbers])) if markers else column
    values = column.array.categories
    is_marker = values.isin(markers)
    if numbers:
        is_marker |= [numerals.number(x, ".") in numbers for x in values.tolist()]
    if is_marker.any() and "**" in values:  # a rating in stars
        is_marker &= values != "*"
    return column.cat.set_categories(values[~is_marker]) if is_marker.any() else column


def _rows_of_data(
    table: pd.DataFrame, cells: Cells, options: Options, target: str | None
) -> pd.DataFrame:
    """Leave out empty rows, summaries, and rows without a label."""
    rows = len(table)
    if cells.is_empty.any():
        table = table[~cells.is_empty]
    if summaries := cleaning.summary_rows(table, options.decimal or cells.decimal):
        table = table[:-summaries]
    if target is not None and not (labelled := cleaning.labelled_rows(table[target])).all():
        table = table[labelled]
    if len(table) == rows or cells.typed:
        return table

    columns = {}
    for name, column in table.items():
        if is_text(column):
            column = column.cat.remove_unused_categories()
        elif summaries and column.abs().lt(numerals.EXACT_INTEGERS).all():
            column = column.astype(float).convert_dtypes()  # an average has made floats of integers
        columns[name] = column
    return pd.DataFrame(columns, copy=False)


def _as_numbers(
    table: pd.DataFrame, declared: set[str], cells: Cells, options: Options
) -> dict[str, pd.Series]:
    """Convert the columns of text that are declared as numbers or hold them, with one mark."""
    found = {}
    for name, column in table.items():
        if is_text(column) and (name in declared or numerals.holds_numbers(column)):
            found[name] = column
        elif is_text(column) and len(values := column.cat.categories) > numerals.MOST_LEVELS:
            cleaning.warn_of_codes(name, values.tolist())
    written = chain(*(column.cat.categories for column in found.values()))
    mark = options.decimal or cells.decimal or numerals.needed_mark(written)
    for column in () if mark else found.values():
        if fault := numerals.first_ambiguous(column, cells.doubtful_marks):
            raise ValueError(f"{fault} Give --decimal '.' or --decimal ','.")
    return {name: numerals.numbers(x, mark or ".", _STRAY_REMEDY) for name, x in found.items()}


def _typed_as_numbers(column: pd.Series, options: Options) -> pd.Series:
    if is_numeric_dtype(column):
        return column
    text = numerals.coded(column.map(cleaning.as_text, na_action="ignore"), options.markers)
    return numerals.numbers(text, options.decimal or ".", _STRAY_REMEDY)


def _as_text(column: pd.Series, typed: bool, is_for_fit: bool, is_target: bool) -> pd.Series:
    """Spell a column. If it `is_for_fit` and has numbers, its dtype says that they are labels."""
    if typed and is_text(column) and infer_dtype(column.cat.categories) == "string":
        return column  # with the levels that the file declares
    category = column if is_text(column) else column.astype("category")
    values = [
        x if isinstance(x, str) else cleaning.as_text(x) for x in category.array.categories.tolist()
    ]
    if not is_target:  # whose spellings `load_table` merges
        cleaning.warn_of_lookalikes(column.name, set(values))
    codes = category.array.codes.astype(int)
    array = pd.Index(values, dtype=str).array.take(codes, allow_fill=codes.min(initial=0) < 0)
    text = pd.Series(array, column.index, name=column.name, copy=False)
    return text.astype("category") if is_for_fit and numerals.has_number(values) else text


def _as_labels(column: pd.Series, known: Collection[object], markers: list[str]) -> pd.Series:
    """Replace each cell by the label that it spells; any other is missing or stays as text."""
    codes, distinct = pd.factorize(column)
    written = [x if isinstance(x, str) else cleaning.as_text(x) for x in distinct.tolist()]
    spelled = {cleaning.as_text(label) for label in known}
    filled = [x for x in written if x in spelled or x not in ("", *markers)]
    labels = {text: text for text in filled} | cleaning.matches(filled, known)
    values = pd.Series([*map(labels.get, written), None], dtype=object)
    return values.take(codes).set_axis(column.index)
