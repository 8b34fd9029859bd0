"""What stands above a table's rows: titles, the column names, and rows that describe columns."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain, pairwise, zip_longest
from typing import Any

import pandas as pd

from bcopt.arguments import listed
from bcopt.data.cleaning import as_text, matches
from bcopt.data.numerals import MISSING_MARKERS, is_number

ColumnList = str | Collection[str | int]
Lines = dict[int, list[str]]  # the cells of some rows, by the line on which each starts

# Titles, names and descriptors are sought in this many rows, which also show each column's kind.
FIRST_ROWS = 50
UNNAMED = "Unnamed: 0"  # a first column without a name, as pandas calls it

# Orange's .tab files have a row of types, where a list of values also means discrete, and a row
# of flags.
_ORANGE_TYPE = re.compile(r"[dcst]|discrete|continuous|string|text|time|\S+( \S+)+|")
_ORANGE_FLAG = re.compile(r"class|meta|ignore|weight|[cmiw]|\S+=\S*")
_ORANGE_NUMERIC = ("c", "continuous", "t", "time", "")
_ORANGE_UNUSED = {"meta", "m", "ignore", "i", "weight", "w"}
_TYPE_NAME = re.compile(
    r"<?(u?int(eger)?\d*|float\d*|double|dbl|real|num(eric|ber)?|continuous|discrete|nominal|"
    r"ordinal|binary|categor(y|ical)|factor|fct|enum|str(ing)?|text|chr|char(acter)?|object|"
    r"bool(ean)?|logical|lgl|date(time)?|class|target|label)>?",
    re.IGNORECASE,
)


@dataclass
class Options:
    """The arguments of `read_table`, and the `target` of a table to learn from."""

    categorical: ColumnList = ()
    numeric: ColumnList = ()
    columns: Collection[str] | None = None
    labels: Mapping[str, Collection[object]] | None = None
    gaps: Collection[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    keep_rows: bool = False
    target: str | int | None = None

    @property
    def markers(self) -> list[str]:
        """What marks a missing value, besides an empty cell."""
        return [*map(as_text, listed(MISSING_MARKERS if self.gaps is None else self.gaps))]

    def confirm(self, names: list[str]) -> bool:
        """Whether the caller asked for columns that are all among `names`."""
        return bool(self.columns) and set(self.columns or ()) <= set(names)


@dataclass
class Header:
    """What a file says about its columns."""

    names: list[str]  # "" for a column without one
    line: int = 0  # of the names, or 0 if the file has none
    last_line: int = 0  # of all that stands above the rows
    first_rows: Lines = field(default_factory=dict)  # of data
    categorical: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    target: str | None = None
    has_row_numbers: bool = False  # R's own, in the first column

    def chosen(self, options: Options) -> list[str]:
        """List the columns that are asked for, or else all that have names, with the class last."""
        if options.columns is not None:
            require_columns(self.names, options.columns)
            return list(dict.fromkeys(options.columns))
        names = [name for name in self.names if name and name not in self.ignored]
        return sorted(names, key=lambda name: name == self.target)

    def declared(self, options: Options) -> tuple[set[str], set[str]]:
        """Return the names of the columns that must be text, and of those that must be numbers."""
        names = self.chosen(options)
        text, number = (self.named(x, options) for x in (options.categorical, options.numeric))
        text |= self.named([] if options.target is None else [options.target], options)
        if isinstance(options.categorical, str) and options.categorical == "all":
            text |= set(names) - number
        if isinstance(options.numeric, str) and options.numeric == "all":
            number = set(names) - text
        if both := text & number:
            raise ValueError(
                f"{min(both)!r} is in --numeric, but is the target or in --categorical."
            )
        require_columns(names, options.labels or ())
        return text | (self.categorical - number) | set(options.labels or ()), number

    def named(self, wanted: ColumnList, options: Options) -> set[str]:
        """Look up columns by name or position. A first column without a name has no position."""
        if isinstance(wanted, str):
            wanted = [] if wanted == "all" else [wanted]
        names = self.chosen(options)
        known: dict[str | int, str] = {name: name for name in names}
        placed = [name for name in names if name != UNNAMED]
        for position, name in enumerate(placed):
            known[position] = known[position - len(placed)] = name
        require_columns(names, [name for name in wanted if name not in known])
        return {known[name] for name in wanted}


def require_columns(names: list[str], wanted: Collection[Any]) -> None:
    """Refuse names that the table lacks, and suggest the nearest that is not itself wanted."""
    if absent := [name for name in wanted if name not in names]:
        message = f"the table has no column {', '.join(map(repr, absent[:10]))}."
        spare = {name.casefold(): name for name in names if name not in wanted}
        if nearest := get_close_matches(str(absent[0]).casefold(), spare, n=1, cutoff=0):
            message += f" The nearest is {spare[nearest[0]]!r}."
        raise ValueError(message)


def find_header(
    rows: Lines, options: Options, spaced: bool = False, quoted: bool = False
) -> Header:
    """Read the header from the first rows that are not blank.

    `spaced` tells whether spaces separate the cells, and `quoted` whether rows start with a quote.
    """
    if not rows:
        raise ValueError("it is empty.")
    top = _first_full_row(rows) if options.header is None else options.header
    if top == 0:
        body = _without_notes(rows)
        names = [f"x{n}" for n in range(max(map(_extent, body.values())))]
    elif top in rows:
        body = {line: row for line, row in rows.items() if line > top}
        names = rows[top][: _extent(rows[top])]
    else:
        raise ValueError(f"line {top} has no column names. --header counts lines from 1.")
    if not body:
        raise ValueError("it has column names but no rows.")

    if absent := [name for name in options.columns or () if name not in names]:
        respelled = matches([name for name in names if name not in (options.columns or ())], absent)
        names = [respelled.get(name, name) for name in names]
    notes = [line for line in rows if line < min(body)]
    header = Header(names, top, last_line=max(notes, default=0))
    if top and _skips_first_name(rows[top], list(body.values()), quoted):
        names.insert(0, "")
        header.has_row_numbers = quoted and body[min(body)][0] == "1"
    if not names[0] and any(row[0] for row in body.values()):
        names[0] = UNNAMED
    if spaced and _starts_with_arities(list(body.values()), options.markers):  # GOBNILP's
        header.last_line, header.categorical = min(body), set(names)
    elif _starts_as_orange(body, len(names)):
        _read_orange(header, body)
    elif options.header is None and not options.confirm(names):
        cells = list(body.values())
        if any(test(cells, options.markers) for test in (_starts_with_arities, _starts_with_words)):
            raise ValueError(
                f"line {min(body)} seems to describe the columns, and to hold no data. Delete it, "
                f"or give --header {top} if it is data."
            )
    header.first_rows = {line: row for line, row in body.items() if line > header.last_line}
    for line, row in header.first_rows.items():
        check_width(line, len(row), _extent(row), header)
    return header


def check_width(line: int, length: int, filled: int, header: Header) -> None:
    """Refuse a row that is too short, or whose cells up to the last `filled` one are too many."""
    if not filled <= (width := len(header.names)) <= length:
        where = f" on line {header.line}" if header.line else ""
        raise ValueError(
            f"line {line} has {length} cells, but there are {width} column names{where}. "
            "Mend it, or give --delimiter or --header."
        )


def check_names(frame: pd.DataFrame, header: Header, options: Options) -> None:
    """Refuse a table whose cells show that its header was misjudged. Its text is coded."""
    named = [(name, cells) for name, cells in frame.items() if name and name != UNNAMED]
    recurring = [is_text(cells) and name in cells.cat.categories for name, cells in named]
    if options.header is None and all(recurring):
        repeats = pd.concat([cells == name for name, cells in named], axis=1).all(axis=1)
        if repeats.any():
            raise ValueError(
                f"line {repeats.idxmax()} repeats line {header.line}. Delete it if it is a second "
                "header, or give --header 0 if the file has no column names."
            )
    # Integers are common as names, so they count as data only beside other evidence.
    are_data = [
        recurs or is_number(name)
        for (name, _), recurs in zip(named, recurring, strict=True)
        if not name.isdigit()
    ]
    words = are_data.count(False)
    is_data = not words or (any(are_data) and words < len(named) / 2)
    if options.header is None and is_data and not options.confirm(header.names):
        raise ValueError(
            f"line {header.line} looks like data, not column names. Give --header 0 if the "
            f"file has none, or --header {header.line} if these are the names."
        )
    for position, (name, cells) in enumerate(frame.items(), 1):
        if not name and options.columns is None and cells.notna().any():
            raise ValueError(
                f"column {position} has no name, but line {cells.first_valid_index()} fills it. "
                "Name it, or give --header."
            )


def is_text(cells: pd.Series) -> bool:
    """Whether a column that has just been parsed is still text."""
    return isinstance(cells.dtype, pd.CategoricalDtype)


def _extent(row: list[str]) -> int:
    """Count the cells up to the last that is filled."""
    return max(count for count, cell in enumerate(row, 1) if cell)


def _first_full_row(rows: Lines) -> int:
    """Skip titles and notes, which fill at most half as many cells as the rows below them."""
    filled = {line: sum(map(bool, row)) for line, row in rows.items()}
    widest = max(filled.values())
    # Above two columns, the names fill just half of the cells if the first has none.
    full = [
        x for x, count in filled.items() if count + (not rows[x][0] and widest == 2) > widest / 2
    ]
    # A comment may hold delimiters. It is told from names that start with "#" by its length.
    usual = Counter(len(row) for row in rows.values()).most_common(1)[0][0]
    comments = [line for line in full if rows[line][0][:1] == "#" and len(rows[line]) != usual]
    return next((line for line in full if line not in comments), full[0])


def _without_notes(rows: Lines) -> Lines:
    """Drop the lines of plain text above the first row that has several cells."""
    for top, row in rows.items():
        if len(row) > 1:
            return {line: cells for line, cells in rows.items() if line >= top}
        if is_number(row[0]):
            break
    return rows


def _skips_first_name(names: list[str], rows: list[list[str]], quoted: bool) -> bool:
    """Whether each row starts with a cell that the header skips, as R writes its row names."""
    if any(len(row) != len(names) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    firsts, lasts = [row[0] for row in rows], [row[-1] for row in rows]
    if (quoted and len(set(firsts)) == len(firsts)) or not any(map(is_number, firsts)):
        return len(rows) > 1 or quoted
    # Numbers may be a column that has a name, or the start of a number with a decimal comma.
    if len(firsts) < 2 or not all(map(str.isdecimal, firsts)):
        return False
    count_rows = firsts[0] == "1" and all(int(a) + 1 == int(b) for a, b in pairwise(firsts))
    has_points = any("." in cell and is_number(cell) for row in rows for cell in row)
    return count_rows or (has_points and _are_levels(firsts) and not _are_levels(lasts))


def _starts_as_orange(rows: Lines, width: int) -> bool:
    line = min(rows)
    types, flags = rows[line], rows.get(line + 1, [])  # a row of no flags is blank
    if max(rows) <= line + 1 or not all(map(_ORANGE_TYPE.fullmatch, types)):
        return False
    words = [word for cell in flags for word in cell.split()]
    # Rows of data could pass so far. They do not spell a flag out, or leave so many cells empty.
    is_marked = "class" in words or sum(map(bool, flags)) < width / 2
    has_type = any(kind and " " not in kind for kind in types) or "class" in words
    recurs = any(row[: len(types)] == types for number, row in rows.items() if number > line + 1)
    return all(map(_ORANGE_FLAG.fullmatch, words)) and is_marked and has_type and not recurs


def _read_orange(header: Header, rows: Lines) -> None:
    header.last_line = min(rows) + 1
    types, flags = rows[min(rows)], rows.get(header.last_line, [])
    for name, kind, flag in zip_longest(header.names, types, flags, fillvalue=""):
        if kind not in _ORANGE_NUMERIC:
            header.categorical.add(name)
        if _ORANGE_UNUSED & set(flag.split()):
            header.ignored.add(name)
        if {"class", "c"} & set(flag.split()):
            header.target = name


def _starts_with_arities(rows: list[list[str]], markers: Collection[str]) -> bool:
    """Whether the first row gives each column's number of values, which are coded from 0."""
    arities, *others = (row[: _extent(rows[0])] for row in rows)
    columns = [set(cells) - {"", *markers} for cells in zip(*others, strict=False)]
    if len(columns) < 2 or not all(map(str.isdecimal, chain(arities, *columns))):
        return False
    pairs = list(zip(map(int, arities), columns, strict=False))
    are_below = all(int(code) < arity for arity, codes in pairs for code in codes)
    return are_below and any(arity == len(codes) > 1 for arity, codes in pairs)


def _starts_with_words(rows: list[list[str]], markers: Collection[str]) -> bool:
    """Whether the first row is all words that their columns never hold again."""
    columns = [
        (first, [cell for cell in rest if cell and cell not in markers])
        for first, *rest in zip(*rows, strict=False)
        if first and first not in markers
    ]
    if len(rows) < 2 or any(is_number(first) or first in rest for first, rest in columns):
        return False
    # In a column of names, every cell is new. In one of numbers or of few levels, it stands out.
    standing_out = [
        _TYPE_NAME.fullmatch(first) or (rest and (all(map(is_number, rest)) or _are_levels(rest)))
        for first, rest in columns
    ]
    return sum(map(bool, standing_out)) > 1


def _are_levels(cells: list[str]) -> bool:
    """Whether there are several values, and each comes twice on average."""
    return 1 < len(set(cells)) <= len(cells) / 2
