"""Parsing each format, once, into typed cells: delimited text, Excel, Parquet and ARFF.

A new format is a function that returns `Cells`, and a line in `_BINARY_READERS` or in `parse`.
"""

import csv
import datetime as dt
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import arff
import numpy as np
import pandas as pd

from bcopt.aliases import Array
from bcopt.arguments import require
from bcopt.data.cleaning import as_text
from bcopt.data.numerals import EXACT_INTEGERS, coded, is_number, needed_mark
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
    is_empty: Array  # marks the rows without a cell. A row of markers, such as "?", is not empty.
    typed: bool = False
    decimal: str | None = None  # the mark, if the parser has had to settle it
    doubtful_marks: str = ","  # those that could separate thousands, as in "1,234"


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


# Delimited text

_DELIMITERS = ",;\t|"
_FILLED_LINE = re.compile(rf"(?m)^.*[^\s{_DELIMITERS}].*")
# Before 3.1, pandas' usual parser could miss the nearest float in the last digit.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def _read_delimited(text: str, options: Options) -> Cells:
    """Judge the layout by the first rows, and then parse the rest with the types that they show."""
    text = unicodedata.normalize("NFC", text)
    found = list(islice(_FILLED_LINE.finditer(text), FIRST_ROWS + (options.header or 0)))
    if not found:
        raise ValueError("it is empty.")
    sample = [match[0] for match in found[:FIRST_ROWS]]
    source = _DelimitedText(text, *_dialect(sample, options))
    rows = source.first_rows(text.count("\n", 0, found[-1].start()) + 1)
    is_spaced, is_quoted = source.delimiter == " ", sample[-1].startswith(source.quote)
    header = find_header(
        {x: row for x, row in rows.items() if any(row)}, options, is_spaced, is_quoted
    )

    width = len(header.names)
    start = next(line for line in rows if line > header.last_line)
    frame, lengths, decimal = _parse_body(source, start, header, options)
    is_empty = np.ones(len(frame), dtype=bool)
    for _, cells in frame.items():
        if is_empty.any():
            is_empty &= cells.isna().to_numpy()
    # pandas has read the markers in a numeric column as missing too.
    is_empty[is_empty] = [not source.filled_cells(row) for row in np.flatnonzero(is_empty).tolist()]
    for row in np.flatnonzero((lengths != width) & ~is_empty).tolist():
        if lengths[row] < width or source.filled_cells(row, lengths[row]) > width:
            check_width(frame.index[row], lengths[row], lengths[row], header)
    if (is_blank := is_empty & (lengths < width)).any():
        frame, is_empty = frame[~is_blank], is_empty[~is_blank]
    doubtful_marks = "," if source.delimiter in ", " else ",."
    return Cells(frame, header, is_empty, False, decimal, doubtful_marks)


def _dialect(lines: list[str], options: Options) -> tuple[str, str]:
    """Return the delimiter and the quote. A space stands for any run of spaces and tabs."""
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    marks = [mark for mark in _DELIMITERS if sum(mark in x for x in unquoted) > len(lines) / 2]
    if (given := options.delimiter) is not None:
        marks = [given := {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)]
        if len(given) != 1 or not given.isascii() or given in '"\n\r':
            raise ValueError(f"--delimiter must be one character, 'tab' or 'space', not {given!r}.")
    elif not marks and _is_spaced(unquoted) and not options.confirm([x.strip() for x in lines]):
        marks = [" "]
    # A caller's model may have learnt apostrophes as part of its labels.
    known = chain(options.columns or (), *(options.labels or {}).values())
    has_apostrophes = "'" in "".join(unquoted) and not any(str(x)[:1] == "'" for x in known)
    if len(marks) == 1 and not has_apostrophes:
        return marks[0], '"'
    # Imported only if there is a choice, since that takes longer than reading a large file.
    import clevercsv

    dialect = clevercsv.Sniffer().sniff("\n".join(lines), marks or list(_DELIMITERS))
    delimiter = (dialect and dialect.delimiter) or [*marks, ","][0]  # a single column has none
    return delimiter, "'" if dialect and dialect.quotechar == "'" and has_apostrophes else '"'


def _is_spaced(lines: list[str]) -> bool:
    """Whether the lines have the same number of words, a header or a note aside."""
    words = [len(re.sub(r"(?<!\S)'[^']*'", "x", line).split()) for line in lines]
    usual = Counter(reversed(words)).most_common(1)[0][0]
    # A single column often has two words in most cells, as "name" over "Ann Lee" has.
    needed = len(words) if usual == 2 else len(words) // 2 + 1
    return usual > 1 and words.count(usual) >= needed


class _DelimitedText:
    """Parses lines with pandas, and adds what pandas does not report: a row's line and length.

    pandas pads a short row in silence. A row's true length is one more than the delimiters on its
    lines, less those inside its cells.
    """

    def __init__(self, text: str, delimiter: str, quote: str) -> None:
        if delimiter == " " and re.search(r"(?m)^ |  |\t| $", text):
            parts = f"\n{text}\n".split(quote)  # every other part is inside quotes
            parts[::2] = [re.sub(" ?\n ?", "\n", re.sub("[ \t]+", " ", x)) for x in parts[::2]]
            text = quote.join(parts)[1:]
        self.delimiter, self.quote = delimiter, quote
        is_ended = text.endswith("\n") and not text.endswith("\n\n")
        self.data = (text if is_ended else text.rstrip("\n") + "\n").encode()
        characters = np.frombuffer(self.data, np.uint8)
        # For each line: where it starts, and how many delimiters come before it.
        self._starts = np.append(0, np.flatnonzero(characters == ord("\n")) + 1)
        self._delimiters = np.flatnonzero(characters == ord(delimiter)).searchsorted(self._starts)
        self._bounds = np.zeros(1, dtype=int)  # the lines, from 0, between the rows last parsed

    def first_rows(self, count: int) -> dict[int, list[str]]:
        """Return the cells of the first rows, as text, by the line on which each starts."""
        delimiters = np.diff(self._delimiters[: count + 1])
        lines = self.data[: self._starts[count]].split(b"\n")
        has_line_breaks = any(line.count(self.quote.encode()) % 2 for line in lines)
        width = 1 + int(delimiters.sum() if has_line_breaks else delimiters.max())
        end = None if has_line_breaks else int(self._starts[count])
        frame, lengths = self.parse(1, width, count, end, dtype=object, na_filter=False)
        rows = zip(frame.index, frame.to_numpy().tolist(), lengths, strict=True)
        return {line: [cell.strip() for cell in row[:length]] for line, row, length in rows}

    def parse(
        self,
        start: int,
        width: int,
        count: int | None = None,
        end: int | None = None,
        **options: Any,
    ) -> tuple[pd.DataFrame, Array]:
        """Return the first `width` cells of the rows from a line on, and each row's length.

        It stops after `count` rows, or at the byte `end`.
        """
        names = self.delimiter.join(f"x{n}" for n in range(width)).encode()
        data = b"\n".join([names, memoryview(self.data)[self._starts[start - 1] : end]])
        try:
            frame = pd.read_csv(
                io.BytesIO(data),
                sep=self.delimiter,
                quotechar=self.quote,
                header=0,
                names=range(width),
                usecols=range(width),
                index_col=False,
                nrows=count,
                skipinitialspace=b" " in data,  # it slows the parser down
                skip_blank_lines=False,
                low_memory=False,
                **options,
            )
        except pd.errors.ParserError as error:
            if not (unclosed := re.search(r"inside string starting at row (\d+)", str(error))):
                raise
            self.parse(start, width, int(unclosed[1]) - 1, dtype=object)
            raise self._misquoted(-1) from error

        special = ["\n", self.delimiter, self.quote]
        inside = np.zeros((len(special), len(frame)), dtype=int)
        if self.quote.encode() in data:
            inside = _occurrences(frame, special)
        breaks, delimiters, quotes = inside
        self._bounds = start - 1 + np.append(0, np.cumsum(1 + breaks))
        # pandas forgives a quote that is never closed, and swallows the rows up to the next one.
        if rows := np.flatnonzero(quotes).tolist():
            for row, cells in zip(rows, frame.iloc[rows].to_numpy().tolist(), strict=True):
                written, texts = self._written(row), (x for x in cells if isinstance(x, str))
                for text in (x.strip() for x in texts if self.quote in x):
                    is_bare = text in written and "\n" not in text
                    if not (is_bare or text.replace(self.quote, 2 * self.quote) in written):
                        raise self._misquoted(row)
        lengths = np.diff(self._delimiters[self._bounds]) + 1 - delimiters
        frame.index = pd.Index(self._bounds[:-1] + 1, name="line")
        return frame, lengths

    def has_unparsed_lines(self) -> bool:
        """Whether the rows that were parsed last fall short of the end of the text."""
        return bool(self._bounds[-1] < len(self._starts) - 1)

    def filled_cells(self, row: int, length: int = 1) -> int:
        """Count a row's cells up to the last that is filled, given how many it has in all."""
        written = self._written(row)
        filled = written.rstrip(f"{self.delimiter}{self.quote} \t\n")
        return length - written.count(self.delimiter, len(filled)) if filled else 0

    def _written(self, row: int) -> str:
        first, stop = self._starts[self._bounds[row : row + 2]]
        return self.data[first:stop].decode()

    def _misquoted(self, row: int) -> ValueError:
        line = self._bounds[row] + 1
        return ValueError(f"line {line} is not valid CSV. Check its quotes, or give --delimiter.")


def _occurrences(frame: pd.DataFrame, characters: list[str]) -> Array:
    """Count each character in the cells of each row."""
    counts = np.zeros((len(characters), len(frame)), dtype=int)
    for _, cells in frame.items():
        if cells.dtype.kind not in "iufb":
            codes, values = pd.factorize(cells)
            joined = "".join(texts := [*map(str, values.tolist()), ""])
            for own, character in zip(counts, characters, strict=True):
                if character in joined:
                    own += np.array([text.count(character) for text in texts])[codes]
    return counts


def _parse_body(
    source: _DelimitedText, start: int, header: Header, options: Options
) -> tuple[pd.DataFrame, Array, str | None]:
    """Return the columns, each row's length, and the decimal mark if it is settled.

    pandas converts a column only if its first cells are numbers that it cannot misread. It
    leaves the column as written if a later cell is no number.
    """
    data, delimiter, names = source.data, source.delimiter, header.names
    missing = ["", *options.markers]
    columns = islice(zip(*header.first_rows.values(), strict=False), len(names))
    firsts = [set(cells).difference(missing) for cells in columns]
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
    leading_zero = rf"0(?<![^{re.escape(delimiter)}\s{source.quote}]0)\d"
    if integers and re.search(leading_zero.encode(), data):
        numeric = {n: cells for n, cells in numeric.items() if n not in integers}

    for converted in (numeric, {}):  # as a number, a cell hides a line break that it ends with
        frame, lengths = source.parse(
            start,
            len(names),
            decimal=decimal if decimal and converted else ".",
            dtype={n: _text_dtype(cells) for n, cells in enumerate(firsts) if n not in converted},
            dtype_backend="numpy_nullable",  # which keeps integers exact beside a missing value
            # Among words, a marker is left for later, since it may be a known label.
            na_values={n: missing if n in converted else [""] for n in range(len(names))},
            keep_default_na=False,
            **_EXACT,
        )
        if not source.has_unparsed_lines():
            break
    typed = {}
    for n, cells in frame.items():
        if cells.dtype.kind not in "iuf":
            cells = coded(cells.map(str, na_action="ignore") if n in converted else cells)
        typed[n] = cells
    if not decimal and any(x.dtype.kind == "f" for x in typed.values()):
        decimal = "."
    return pd.DataFrame(typed, copy=False).set_axis(names, axis=1), lengths, decimal


def _text_dtype(first_cells: set[str]) -> Any:
    """A category is quicker for a few words, but pandas would convert one of numbers or truths."""
    words = {x.lower() for x in first_cells if not is_number(x)} - {"true", "false", "nan"}
    return "category" if words and len(first_cells) < FIRST_ROWS / 2 else object


# Excel

_BYTES_PER_CELL = 32  # that calamine holds for each place in a sheet's range, filled or not
_ADDRESS = re.compile(rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')  # of a cell that is not empty
_FORMULA = re.compile(rb"<c ([^>]*)><f\b(?:[^>]*/>|[^<]*</f>)(?:<v>([^<]*)</v>)?")


def _read_workbook(data: bytes, options: Options) -> Cells:
    """Read a worksheet, whose layout is judged as that of its CSV export would be."""
    calamine = require("python_calamine", "excel")
    try:
        unsaved = _unsaved_formulas(data) if is_zipfile(io.BytesIO(data)) else {}
        book = calamine.load_workbook(io.BytesIO(data))
        tabs = [x for x in book.sheets_metadata if x.typ == calamine.SheetTypeEnum.WorkSheet]
        sheets = {}
        for tab in tabs:
            if tab.visible == calamine.SheetVisibleEnum.Visible or tab.name == options.sheet:
                sheet = book.get_sheet_by_name(tab.name, load_merged_cells=False)
                sheets[tab.name] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except Exception as error:  # the parsers of ZIP and XML raise errors of many types
        raise ValueError(f"it is not a readable Excel workbook: {error}") from error
    filled = [name for name, rows in sheets.items() if any(x != "" for x in chain(*rows))]
    # A sheet of notes has no two rows of several cells.
    tables = [x for x in filled if sum(len(row) - row.count("") > 1 for row in sheets[x]) > 1]
    tables = tables or filled
    chosen = tables[0] if options.sheet is None and len(tables) == 1 else options.sheet
    if chosen not in filled:
        raise ValueError(
            f"its visible sheets with data are {filled}. Choose one of {book.sheet_names} with "
            "--sheet."
        )
    if address := unsaved.get([tab.name for tab in tabs].index(chosen)):
        raise ValueError(
            f"cell {address} holds a formula with no saved value. Open the workbook in a "
            "spreadsheet program, and save it."
        )

    rows = {line: [*map(_stored, row)] for line, row in enumerate(sheets[chosen], 1)}
    lines = [line for line, row in rows.items() if row.count("") < len(row)]
    first = lines[: (options.header or 0) + FIRST_ROWS]
    header = find_header({line: [*map(as_text, rows[line])] for line in first}, options)
    width, body = len(header.names), pd.RangeIndex(header.last_line + 1, lines[-1] + 1, name="line")
    for line in body:
        if any(cell != "" for cell in rows[line][width:]):
            check_width(line, len(rows[line]), len(rows[line]), header)
    cells = pd.DataFrame([rows[line][:width] for line in body], body, dtype=object)
    frame = pd.DataFrame({n: coded(cells[n]) for n in cells}).set_axis(header.names, axis=1)
    return Cells(frame, header, ~body.isin(lines))


def _stored(cell: Any) -> str | float:
    """Return a cell as a number if it is stored as one, and otherwise as text."""
    if type(cell) in (int, float):
        return int(cell) if cell % 1 == 0 and abs(cell) < 2**63 else cell
    if type(cell) is dt.date:  # spelled as its neighbours with a time of day are
        cell = dt.datetime.combine(cell, dt.time())
    return as_text(getattr(cell, "value", cell))  # an error has a value such as "#DIV/0!"


def _unsaved_formulas(data: bytes) -> dict[int, str]:
    """Find each sheet's first formula that was never computed, which calamine takes for a value.

    Sheets are numbered from 0. One that would take too much memory is refused here too.
    """
    found = {}
    with ZipFile(io.BytesIO(data)) as archive:
        check_unpacked_size(sum(entry.file_size for entry in archive.infolist()))
        # XlsxWriter stores 0 for each formula, and asks for them to be computed on opening.
        has_placeholders = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        parts = [x for x in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", x)]
        for number, part in enumerate(sorted(parts, key=lambda name: (len(name), name))):
            addresses = _ADDRESS.findall(content := archive.read(part))
            letters = max({x for x, _ in addresses}, key=lambda x: (len(x), x), default=b"")
            columns = sum((x - ord("@")) * 26**place for place, x in enumerate(letters[::-1]))
            check_unpacked_size(_BYTES_PER_CELL * columns * int(addresses[-1][1] if letters else 0))
            for attributes, value in _FORMULA.findall(content):
                is_empty_text = b't="str"' in attributes and not has_placeholders
                if (not value and not is_empty_text) or (has_placeholders and value == b"0"):
                    found[number] = "".join(re.findall(r'\br="(\w+)"', attributes.decode()))
                    break
    return found


# Parquet and ARFF, which have types of their own


def typed_cells(frame: pd.DataFrame, target: str | None = None) -> Cells:
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return Cells(
        frame, Header(list(frame.columns), target=target), np.zeros(len(frame), bool), True
    )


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
    # Parquet has no categories of numbers, but pandas notes which columns were.
    for saved in (file.schema_arrow.pandas_metadata or {}).get("columns", ()):
        if saved["pandas_type"] == "categorical" and (name := saved["name"]) in table:
            cells = table[name]
            if not isinstance(cells.dtype, pd.CategoricalDtype):
                table[name] = pd.Categorical(
                    cells.convert_dtypes(), None, saved["metadata"]["ordered"]
                )
    for field in file.schema_arrow:
        if pyarrow.types.is_decimal(field.type) and field.name in table:
            table[field.name] = _from_decimals(table[field.name], is_whole=field.type.scale <= 0)
    return typed_cells(table.rename(columns=str))


def _from_decimals(cells: pd.Series, is_whole: bool) -> pd.Series:
    """Convert decimals to numbers. Integers that a float would round are codes, and become text."""
    numbers = cells.astype(float)
    if is_whole and numbers.abs().max() >= EXACT_INTEGERS:
        return cells.map("{:f}".format, na_action="ignore").astype("category")
    return numbers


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
    # liac-arff splits lines with the csv module, whose limit on a cell's length is global.
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, lines)))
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
    ".xls": _read_workbook,
}
SUFFIXES = (".csv", ".tsv", ".arff", *_BINARY_READERS)  # of the files that a folder's tables are
