"""Parsing each format, once, into typed cells: delimited text, Excel, Parquet and ARFF.

A new format is a function that returns `Cells`, and a line in `_BINARY_READERS` or in `parse`.
"""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import arff
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bcopt.aliases import Array
from bcopt.arguments import require
from bcopt.data.cleaning import as_text
from bcopt.data.numerals import coded, is_number, needed_mark
from bcopt.io.storage import check_unpacked_size, decode, unpacked
from bcopt.io.table_layout import FIRST_ROWS, Header, Options, check_width, find_header


@dataclass
class Cells:
    """A file's columns, before their types are settled.

    If the format is `typed`, the frame has the file's own types and is indexed by row. Otherwise
    it is indexed by line, and a column that is not plainly numbers is `numerals.coded`.
    """

    frame: pd.DataFrame
    header: Header
    typed: bool = False
    decimal: str | None = None  # the mark, if the parser has had to settle it
    doubtful_marks: str = ","  # those that could separate thousands, as in "1,234"
    lines: bytes = b""  # if the parser has read markers as missing values: the text of the rows

    def empty_rows(self) -> Array:
        """Return the mask of the rows without a cell. One of markers, such as "?", is not empty."""
        empty = np.full(len(self.frame), not self.typed)
        for _, cells in self.frame.items():
            if empty.any():
                empty &= cells.isna().to_numpy()
        if self.lines and empty.any():
            lines, nothing = self.lines.decode().split("\n"), f"{_DELIMITERS} \"'"
            empty[empty] = [not lines[row].strip(nothing) for row in np.flatnonzero(empty)]
        return empty


def parse(path: Path, options: Options) -> Cells:
    """Parse a file, compressed or not, in the format that its suffix names. The rest is text."""
    with unpacked(path) as (stream, suffix):
        if suffix in (".xlsb", ".ods"):
            raise ValueError(f"{suffix} is not supported. Save it as .xlsx or CSV.")
        if suffix in (".tar", ".tgz"):
            raise ValueError(f"{suffix} is not supported. Unpack it first.")
        if suffix in _BINARY_READERS:
            return _BINARY_READERS[suffix](stream.read(), options)
        text = decode(stream.read(), options.encoding, path.name)
    if suffix == ".arff" or _ARFF_START.match(text):
        return _read_arff(text)
    return _read_delimited(text, options)


def _from_rows(rows: Iterable[tuple[int, list[Any]]], header: Header) -> pd.DataFrame:
    """Gather rows into coded columns. A row that is empty and too short is no row."""
    width, kept = len(header.names), {}
    for line, row in rows:
        if len(row) != width:
            if len(row) < width and width > 1 and not any(str(cell).strip() for cell in row):
                continue
            check_width(line, row := row or [""], header)
        kept[line] = row[:width]
    frame = pd.DataFrame(kept.values(), pd.Index(list(kept), name="line"), dtype=object)
    return pd.DataFrame({n: coded(frame[n]) for n in frame}).set_axis(header.names, axis=1)


# Delimited text

_DELIMITERS = ",;\t|"
# Before 3.1, pandas' usual parser could miss the nearest float in the last digit.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def _read_delimited(text: str, options: Options) -> Cells:
    """Judge the layout by the first rows, and parse the rest.

    pandas parses a file in which each line is one full row, or blank. It would pad a short row in
    silence, and lose count of the lines, so any other file goes to the csv module's strict parser.
    """
    text = unicodedata.normalize("NFC", text)
    sample = [match[0] for match in islice(re.finditer(r"(?m)^.*\S.*", text), FIRST_ROWS)]
    delimiter = _delimiter(sample, options)
    quote = "'" if _quotes_singly(sample, delimiter, options) else '"'
    if delimiter == " ":
        text = text.replace("\t", " ")

    rows, starts, below = {}, [], 0
    is_one_column = delimiter not in "".join(sample)
    for line, row in _records(text, delimiter, quote, 1):
        if row or is_one_column:  # in which a blank line is a row
            starts.append(line)
        if any(cells := [cell.strip() for cell in row]):
            rows[line] = cells
            below += line > (options.header or 0)
        if below == FIRST_ROWS:
            break
    quoted = bool(sample) and sample[-1].startswith(quote)
    header = find_header(rows, options, delimiter == " ", quoted)
    start = next(line for line in starts if line > header.last_line)
    body = _from_line(text, start)

    doubtful_marks = "," if delimiter in ", " else ",."
    width = len(header.first_rows[min(header.first_rows)])
    line_ends = np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n"))
    blank = np.flatnonzero(np.diff(line_ends) == 1) + 1
    if _is_regular(body, delimiter, quote, (len(line_ends) + 1 - len(blank)) * (width - 1)):
        with suppress(pd.errors.ParserError):
            frame, decimal = _parse_regular(body, delimiter, quote, header, options)
            frame.index = pd.RangeIndex(start, start + len(frame), name="line")
            if len(blank) and not is_one_column:
                frame, body = frame.drop(index=blank + start), re.sub(b"\n\n+", b"\n", body)
            return Cells(frame, header, False, decimal, doubtful_marks, body)
    frame = _from_rows(_records(body.decode(), delimiter, quote, start), header)
    return Cells(frame, header, doubtful_marks=doubtful_marks)


def _from_line(text: str, line: int) -> bytes:
    """Return the text from a line on, without the blank lines at its end, in UTF-8."""
    start, end = 0, len(text)
    for _ in range(line - 1):
        start = text.index("\n", start) + 1
    while text[end - 1] == "\n":
        end -= 1
    return text[start:end].encode()


def _delimiter(lines: list[str], options: Options) -> str:
    """Return the delimiter. A space stands for any run of spaces and tabs."""
    if (given := options.delimiter) is not None:
        given = {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)
        if len(given) != 1 or not given.isascii() or given in '"\n\r':
            raise ValueError(f"--delimiter must be one character, 'tab' or 'space', not {given!r}.")
        return given
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    common = [mark for mark in _DELIMITERS if sum(mark in x for x in unquoted) > len(lines) / 2]
    if len(common) == 1:
        return common[0]
    if not common and _is_spaced(unquoted) and not options.confirm([x.strip() for x in lines]):
        return " "
    # Imported only if there is a choice, since that takes longer than reading a large file.
    import clevercsv

    dialect = clevercsv.Sniffer().sniff("\n".join(lines), common or list(_DELIMITERS))
    return (dialect and dialect.delimiter) or ","  # a single column has none


def _is_spaced(lines: list[str]) -> bool:
    """Whether the lines have the same number of words, a header or a note aside."""
    words = [len(re.sub(r"(?<!\S)'[^']*'", "x", line).split()) for line in lines]
    usual = Counter(reversed(words or [0])).most_common(1)[0][0]
    # A single column often has two words in most cells, as "name" over "Ann Lee" has.
    needed = len(words) if usual == 2 else len(words) // 2 + 1
    return usual > 1 and words.count(usual) >= needed


def _quotes_singly(lines: list[str], delimiter: str, options: Options) -> bool:
    """Whether cells are wrapped in apostrophes, and none merely starts with one."""
    known = chain(options.columns or (), *(options.labels or {}).values())
    if any(isinstance(text, str) and text.startswith("'") for text in known):
        return False  # the caller's model has learnt them as part of the text
    sample, mark = "\n".join(lines), re.escape(delimiter)
    start = rf"(?m)(?:^|{mark}) *"
    opened = re.findall(rf"{start}['\"]", sample)
    wrapped = re.findall(rf"{start}'(?:[^'\n]|'')*'(?= *(?:{mark}|$))", sample)
    return len(wrapped) == len(opened) > 0


def _records(text: str, delimiter: str, quote: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row starts, and its cells."""
    lines: Iterable[str] = (match[0] for match in re.finditer(r"(?m)^.*", text))
    if delimiter != " ":  # the strict parser takes `"a" ,` for a broken quote
        spaces = re.compile(rf"{quote} +(?={re.escape(delimiter)}|$)")
        lines = (spaces.sub(quote, line) for line in lines)
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quotechar=quote,
        skipinitialspace=True,
        strict=True,
    )
    line = start
    try:
        for row in reader:
            yield line, row
            line = start + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"line {line} is not valid CSV ({error}). Check its quotes, or give --delimiter."
        ) from error


def _is_regular(data: bytes, delimiter: str, quote: str, delimiters: int) -> bool:
    """Whether so many delimiters stand outside quotes. Then no row is short, unless one is long,
    which pandas refuses.
    """
    if delimiter == " " and re.search(rb"(?m)^ |  | $", data):
        return False
    if quote.encode() in data:
        inner = rf"[^{re.escape(delimiter)}\n{quote}]"
        if re.search(rf"{quote}(?<={inner}.){inner}".encode(), data):
            return False  # a quote in the middle of a cell, which may or may not be harmless
        others = bytes(set(range(256)) - set(f"{delimiter}{quote}\n".encode()))
        data = data.translate(None, others).replace(quote.encode() * 2, b"")
        data = re.sub(rf"{quote}[^{quote}\n]*{quote}".encode(), b"", data)
    found = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(delimiter))
    return bool(found == delimiters) and quote.encode() not in data


def _parse_regular(
    data: bytes, delimiter: str, quote: str, header: Header, options: Options
) -> tuple[pd.DataFrame, str | None]:
    """Return the columns, and the decimal mark if it is settled.

    pandas converts a column only if its first cells are numbers that it cannot misread. It
    leaves the column as written if a later cell is no number.
    """
    missing = ["", *options.markers]
    firsts = [set(x).difference(missing) for x in zip(*header.first_rows.values(), strict=False)]
    names = header.names + [""] * (len(firsts) - len(header.names))
    declared = header.declared(options)[0] | set(names).difference(header.chosen(options))
    numeric = {
        n: cells
        for n, cells in enumerate(firsts)
        if cells and names[n] not in declared and all(map(is_number, cells))
    }
    decimal = options.decimal or needed_mark(chain(*numeric.values()))
    is_unsettled = not decimal and delimiter not in ", " and (b"." in data or b"," in data)
    if is_unsettled or decimal == delimiter:
        numeric = {}
    integers = {n for n, cells in numeric.items() if all(map(str.isdigit, cells))}
    # Starting with the zero, and looking back from it, is several times faster.
    if integers and re.search(rf"0(?<![^{re.escape(delimiter)}\s{quote}]0)\d".encode(), data):
        numeric = {n: cells for n, cells in numeric.items() if n not in integers}

    frame = pd.read_csv(
        io.BytesIO(data),
        sep=delimiter,
        quotechar=quote,
        decimal=decimal if decimal and numeric else ".",
        header=None,
        names=range(len(names)),
        dtype={n: _text_dtype(cells) for n, cells in enumerate(firsts) if n not in numeric},
        dtype_backend="numpy_nullable",  # which keeps integers exact beside a missing value
        # Among words, a marker is left for later, since it may be a known label.
        na_values={n: missing if n in numeric else [""] for n in range(len(names))},
        keep_default_na=False,
        skipinitialspace=b" " in data,  # it slows the parser down
        skip_blank_lines=False,
        low_memory=False,
        **_EXACT,
    )
    columns = {}
    for n, cells in frame.items():
        if cells.dtype.kind not in "iuf":
            cells = coded(cells.map(str, na_action="ignore") if n in numeric else cells)
        columns[n] = cells
    if not decimal and any(x.dtype.kind == "f" for x in columns.values()):
        decimal = "."
    return pd.DataFrame(columns, copy=False).set_axis(names, axis=1), decimal


def _text_dtype(first_cells: set[str]) -> Any:
    """A category is quicker for a few words, but pandas would convert one of numbers or truths."""
    words = {x.lower() for x in first_cells if not is_number(x)} - {"true", "false", "nan"}
    return "category" if words and len(first_cells) < FIRST_ROWS / 2 else object


# Excel


def _read_workbook(data: bytes, options: Options, is_legacy: bool = False) -> Cells:
    """Read a worksheet, whose layout is judged as that of its CSV export would be."""
    library = require("xlrd" if is_legacy else "openpyxl", "excel")
    try:
        sheets = (_legacy_sheets if is_legacy else _sheets)(library, data)
    except Exception as error:  # both libraries pass on whatever their parsers raise
        raise ValueError(f"it is not a readable Excel workbook: {error}") from error
    filled = [name for name, rows in sheets.items() if any(x != "" for x in chain(*rows))]
    # A sheet of notes has no two rows of several cells.
    tables = [x for x in filled if sum(len(row) - row.count("") > 1 for row in sheets[x]) > 1]
    tables = tables or filled
    chosen = tables[0] if options.sheet is None and len(tables) == 1 else options.sheet
    if chosen not in filled:
        raise ValueError(
            f"its sheets with data are {filled}. Choose one with --sheet."
            if filled
            else "it is empty."
        )
    markers, grid = set(options.markers), sheets[chosen]
    lines = [line for line, row in enumerate(grid, 1) if any(x != "" for x in row)]
    width = max(_filled_width(grid[line - 1]) for line in lines)

    def cells(line: int) -> list[Any]:
        row = grid[line - 1][:width]
        if unsaved := [cell for cell in row if isinstance(cell, _UnsavedFormula)]:
            raise ValueError(
                f"cell {unsaved[0]} holds a formula with no saved value. Open the workbook in a "
                "spreadsheet program, and save it."
            )
        return [_stored(cell, markers) for cell in row] + [""] * (width - len(row))

    first = lines[: (options.header or 0) + FIRST_ROWS]
    header = find_header({line: [*map(as_text, cells(line))] for line in first}, options)
    body = range(header.last_line + 1, lines[-1] + 1)
    return Cells(_from_rows(((line, cells(line)) for line in body), header), header)


class _UnsavedFormula(str):
    """The address of a cell whose formula no spreadsheet program has computed."""


def _filled_width(row: list[Any]) -> int:
    return next(count for count in range(len(row), 0, -1) if row[count - 1] != "")


def _stored(cell: Any, markers: set[str]) -> str | float:
    """Return a cell as a number if it is stored as one, and otherwise as text."""
    if isinstance(cell, str) or not is_number(cell) or as_text(cell) in markers:
        return as_text(cell)
    return int(cell) if cell % 1 == 0 and abs(cell) < 2**63 else cell


def _sheets(openpyxl: Any, data: bytes) -> dict[str, list[list[Any]]]:
    with ZipFile(io.BytesIO(data)) as archive:
        check_unpacked_size(sum(entry.file_size for entry in archive.infolist()))

    def rows(data_only: bool) -> Iterator[tuple[str, Any]]:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
        with closing(book):
            for tab in book.worksheets:
                tab.reset_dimensions()  # some programs state them wrongly
                yield from ((tab.title, row) for row in tab.iter_rows())

    sheets: dict[str, list[list[Any]]] = {}
    valueless = set()
    with warnings.catch_warnings(action="ignore"):  # about styles and other features than cells
        for title, row in rows(data_only=True):
            values = ["" if x.value is None or not str(x.value).strip() else x.value for x in row]
            sheets.setdefault(title, []).append(values)
            stated = (x for x in row if x.value is None and hasattr(x, "coordinate"))
            valueless |= {(title, x.coordinate) for x in stated if x.data_type == "n"}
        # openpyxl gives values or formulas, so only another look tells these from empty cells.
        for title, row in rows(data_only=False) if valueless else ():
            for x in row:
                if x.data_type == "f" and (title, x.coordinate) in valueless:
                    sheets[title][x.row - 1][x.column - 1] = _UnsavedFormula(x.coordinate)
    return sheets


def _legacy_sheets(xlrd: Any, data: bytes) -> dict[str, list[list[Any]]]:
    book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO())
    convert = {
        xlrd.XL_CELL_TEXT: str.strip,
        xlrd.XL_CELL_BOOLEAN: bool,
        xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
        xlrd.XL_CELL_DATE: lambda days: xlrd.xldate_as_datetime(days, book.datemode),
    }
    return {
        tab.name: [
            [convert[x.ctype](x.value) if x.ctype in convert else x.value for x in row]
            for row in tab.get_rows()
        ]
        for tab in book.sheets()
    }


# Parquet and ARFF, which have types of their own


def typed_cells(frame: pd.DataFrame, target: str | None = None) -> Cells:
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return Cells(frame, Header(list(frame.columns), target=target), typed=True)


def _read_parquet(data: bytes, options: Options) -> Cells:
    """Read a Parquet file. An index that pandas saved with a name becomes its first columns."""
    pyarrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    integers = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        # A run of equal cells takes next to nothing in the file, and at least a byte each here.
        check_unpacked_size(sum(max(x.total_byte_size, x.num_rows * x.num_columns) for x in groups))
        table = file.read(use_pandas_metadata=True).to_pandas(types_mapper=integers.get)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"it is not valid Parquet: {error}") from error
    if named := [x for x in table.index.names if x is not None and x not in table.columns]:
        table = table.reset_index(named)
    # Decimal objects would otherwise pass for categories.
    decimals = [name for name, cells in table.items() if infer_dtype(cells) == "decimal"]
    return typed_cells(table.astype(dict.fromkeys(decimals, float)).rename(columns=str))


_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARFF_START = re.compile(r"(?:[ \t]*+(?:%.*)?\n)*+[ \t]*@relation\b", re.IGNORECASE)
# A percent sign inside a word, as in "50%", starts no comment.
_QUOTED_OR_COMMENT = re.compile(rf"""({_QUOTED})|(?<![^\s,}}'"])%.*""")
_DECLARATION = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"[,\s}]\s*\{\s*[\d.eE+-]+\s*\}$")


def _read_arff(text: str) -> Cells:
    """Read ARFF as Weka and KEEL write it, which is looser than what liac-arff accepts."""
    lines, names, target, in_data = [], [], None, False
    # Each line gives one line, so that liac-arff's messages name the right one.
    for number, written in enumerate(text.split("\n"), 1):
        line = (_QUOTED_OR_COMMENT.sub(r"\1", written) if "%" in written else written).strip()
        keyword = "".join(line.lower().split(maxsplit=1)[:1])
        if in_data:
            line = _arff_row(line, number)
        elif keyword == "@relation":
            line = "@relation table"
        elif keyword in ("@input", "@inputs", "@output", "@outputs"):  # KEEL's
            target = line.split()[-1] if keyword.startswith("@output") else target
            line = ""
        elif declaration := _DECLARATION.fullmatch(line):
            names.append(_unquoted(declaration[1]))
            line = f"@attribute x{len(names)} {_arff_type(declaration[2])}"
        in_data = in_data or keyword == "@data"
        lines.append(line)
    try:
        content = arff.loads("\n".join(lines))
    except arff.ArffException as error:
        # Its own wording fails on a cell with a percent sign.
        cause = str(error.message).replace("%d", str(error.line))
        raise ValueError(f"it is not valid ARFF: {cause}") from error

    table = pd.DataFrame(content["data"], columns=range(len(names)))
    for n, (_, kind) in enumerate(content["attributes"]):
        if isinstance(kind, list):
            table[n] = pd.Categorical(table[n], list(dict.fromkeys(kind)))
        elif kind == "NUMERIC":
            table[n] = table[n].astype(float)
    return typed_cells(table.set_axis(names, axis=1), target)


def _unquoted(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name
    controls = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(r"""\\([nrt\\'"%])""", lambda match: controls.get(match[1], match[1]), name[1:-1])


def _arff_type(declared: str) -> str:
    # liac-arff refuses ranges ("integer [1,10]") and dates, and truncates 1.5 in an integer column.
    if re.match(r"(integer|real|numeric)\b", declared, re.IGNORECASE):
        return "numeric"
    if re.match(r"date\b", declared, re.IGNORECASE):
        return "string"
    if declared.startswith("{") and declared.endswith("}"):
        return "{" + _with_commas(declared[1:-1].strip()) + "}"
    return declared


def _arff_row(line: str, number: int) -> str:
    if line.endswith("}") and _WEIGHT.search(line):
        raise ValueError(
            f"line {number} gives its row a weight, which a table cannot hold. Make the weights "
            "an attribute, and pass that column to fit as sample_weight."
        )
    if "<null>" in line:  # KEEL's missing value
        line = re.sub(rf"({_QUOTED})|<null>", lambda match: match[1] or "?", line)
    return line if line.startswith("{") else _with_commas(line)


def _with_commas(values: str) -> str:
    """Weka takes spaces and tabs for commas, and ignores a comma at the end."""
    values = values.removesuffix(",")
    has_commas = "," in re.sub(_QUOTED, "", values)
    return values if has_commas else ",".join(re.findall(rf"{_QUOTED}|[^\s,]+", values))


# The formats, by suffix

_BINARY_READERS: dict[str, Callable[[bytes, Options], Cells]] = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".xlsx": _read_workbook,
    ".xlsm": _read_workbook,
    ".xls": partial(_read_workbook, is_legacy=True),
}
SUFFIXES = (".csv", ".tsv", ".arff", *_BINARY_READERS)  # of the files that a folder's tables are
