"""Tables as people keep them: every rule for what is left out, converted or merged.

The rules for any table come first, and then those for files, whose order of rows and spelling of
labels are their typist's. Each rule says what it did in a `CleaningWarning`, and names the
argument that overrules it.
"""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import numerals

_TELLING_ROWS = 10  # in fewer rows, a column can be distinct, or count them, by chance
_TELLING_LABELS = 20  # fewer may each stand once in a small table of categories
_NEAR_UNIQUE = 0.9  # distinct values for each filled row
_MOST_COPIES = 10  # of a record, on average. A value that comes more often is a category.
_SAMPLED_CELLS = 100
_MOST_SHOWN = 5  # items in a message, so that it stays one line


class CleaningWarning(UserWarning):
    """Something in a table was left out or merged, or is probably not what was meant."""


def _warn(message: str) -> None:
    warnings.warn(message, CleaningWarning, stacklevel=3)


def _some(items: Iterable[object]) -> str:
    texts = [*map(str, items)]
    return ", ".join(texts[:_MOST_SHOWN]) + (", …" if len(texts) > _MOST_SHOWN else "")


def _words(name: Name) -> list[str]:
    """Split a name such as "PatientID" or "Año (n)" into plain lower-case words."""
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))
    return re.findall(r"[^\W_]+|#", re.sub("[\u0300-\u036f]", "", text).casefold())


def _is_numeric(cells: pd.Series) -> bool:
    return is_numeric_dtype(cells) and not is_bool_dtype(cells)


def _sample(cells: pd.Series) -> list[Any]:
    """Return some filled cells, evenly spread, which show most columns to need no closer look."""
    sample = np.asarray(cells.array[:: max(len(cells) // _SAMPLED_CELLS, 1)], dtype=object)
    return _sample(cells.dropna()) if pd.isna(sample).any() else sample.tolist()


def _are_integers(cells: pd.Series) -> bool:
    if not _is_numeric(cells):
        return False
    values = cells.to_numpy(dtype=float, na_value=np.nan)
    is_inexact = cells.dtype.kind == "f" and (abs(values) >= numerals.EXACT_INTEGERS).any()
    return not is_inexact and not (np.floor(values) < values).any()


# Numbers held as text


def _text_of_numbers(cells: pd.Series) -> pd.Series | None:
    """Return a column of text as `numerals` takes it, with its rows numbered from 0."""
    if _is_numeric(cells) or infer_dtype(cells) not in ("string", "mixed", "mixed-integer"):
        return None
    try:
        text = numerals.coded(cells, numerals.MISSING_MARKERS)
    except TypeError:
        return None  # `Categorical` names the cell that is no label
    return text.set_axis(pd.RangeIndex(len(cells), name="row"))


def with_numbers(frame: pd.DataFrame, categorical: Collection[Name]) -> pd.DataFrame:
    """Convert the columns of numbers that are held as text, by the rules of a file."""
    found = {}
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if name in categorical or isinstance(dtype, pd.CategoricalDtype):
            continue
        cells = frame.iloc[:, position]
        if _is_numeric(cells) or not numerals.has_number(_sample(cells)):
            continue
        text = _text_of_numbers(cells)
        if text is not None and text.count() and numerals.holds_numbers(text, False):
            found[position] = text
    if not found:
        return frame
    usual_mark = numerals.needed_mark(chain(*(text.cat.categories for text in found.values())))
    remedy = "Convert the column to numbers, or name it in `categorical` if it holds codes."
    frame = frame.copy(deep=False)
    for position, text in found.items():
        mark = numerals.needed_mark(text.cat.categories) or usual_mark
        if mark is None and (fault := numerals.first_ambiguous(text, ",")):
            raise ValueError(f"In {fault} {remedy}")
        frame.isetitem(position, numerals.numbers(text, mark or ".", remedy).to_numpy())
    return frame


def as_numbers(cells: pd.Series, centre: float) -> pd.Series:
    """Convert new rows of a numeric column. A cell that is no number stays, to be refused.

    A few rows may not show their decimal mark, as "1.234" does not. Then it is the one that puts
    them nearer to the `centre` of the training rows.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if (text := _text_of_numbers(cells)) is None:
        return cells
    written = text.cat.categories.tolist()

    def distance(mark: str) -> float:
        values = np.array([numerals.number(x, mark) or 0 for x in written], dtype=float)
        return float(np.abs(np.arcsinh(values) - np.arcsinh(centre)).sum())

    mark = numerals.needed_mark(written) or min(".,", key=distance)
    values = [x if (value := numerals.number(x, mark)) is None else value for x in written]
    return pd.Series([*values, None], dtype=object, name=cells.name).take(text.cat.codes)


# Columns that tell nothing of new rows

# Words that end the name of an identifier, as in "patient_id", and whole names of one.
_ID_WORDS = {"id", "uid", "pk", "idx"}
_ID_NAME = re.compile(
    r"id .+|(unnamed( \d+)?|index|level 0|index level 0|identifier|key|serial|obs|rowname"
    r"|(row|record|patient|customer|user|subject|sample|case|passenger|serial|sl|sr|s|obs)"
    r" ?(id|index|number|num|no|nr|#)|row|#)"
)


def _has_id_name(name: Name) -> bool:
    words = _words(name)
    if not words:
        return name == ""
    return words[-1] in _ID_WORDS or bool(_ID_NAME.fullmatch(" ".join(words)))


def left_out_columns(
    frame: pd.DataFrame, target: Name, labels: Array, weights: Array | None, keep: Collection[Name]
) -> set[Name]:
    """Name the identifiers, the near-unique text, and a copy of the target.

    `labels` are the codes of the classes, and `weights` the user's weights of the rows.
    """
    reasons, distinct = {}, {}
    for name, cells in frame.items():
        if name in keep:
            continue
        if _copies_target(name, cells, target, labels):
            reasons[name] = "is the target itself"
        elif count := _distinct_names(name, cells, frame.shape[1]):
            distinct[name] = count
    for name in _naming_rows(frame, distinct, labels, weights):
        is_number = _is_numeric(frame[name])
        reasons[name] = "is an identifier" if is_number else "is near-unique, like an identifier"
    for name, reason in reasons.items():
        _warn(f"Column {name!r} {reason}, so it is left out. To use it, name it in `keep`.")
    return set(reasons)


def _copies_target(name: Name, cells: pd.Series, target: Name, labels: Array) -> bool:
    """Whether a column has the target's name, and its values, perhaps in another coding."""
    if target is None or _words(name) != _words(target) or len(labels) < _TELLING_ROWS:
        return False
    filled = cells.notna().to_numpy()
    codes, own = pd.factorize(cells[filled])[0], pd.factorize(labels[filled])[0]
    return codes.max(initial=0) > 0 and np.array_equal(codes, own)


def _distinct_names(name: Name, cells: pd.Series, width: int) -> int:
    """Count the values of a column that could name its rows, or return 0 for any other."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        most = len(cells.dtype.categories)
        if most < _TELLING_ROWS or most * _MOST_COPIES <= (cells.array.codes >= 0).sum():
            return 0
    is_id = width > 1 and _has_id_name(name)
    if _is_numeric(cells) and not (is_id and _are_integers(cells)):
        return 0
    try:
        if len(set(_sample(cells))) < _TELLING_ROWS:
            return 0
        count = cells.nunique()
    except TypeError:
        return 0
    is_telling = count >= (_TELLING_ROWS if is_id else _TELLING_LABELS)
    return count if is_telling and count * _MOST_COPIES > cells.count() else 0


def _naming_rows(
    frame: pd.DataFrame, distinct: dict[Name, int], labels: Array, weights: Array | None
) -> list[Name]:
    """Of the columns with so many `distinct` values, list those that seldom repeat one.

    An integer weight stands for copies of a row. Copies make a value recur, unless the other
    columns show them to be one record, as after oversampling.
    """
    if weights is None or (weights % 1).any():
        weights = np.ones(len(frame))
    filled = {name: frame[name].notna().to_numpy() for name in distinct}
    naming = [x for x in distinct if distinct[x] > _NEAR_UNIQUE * weights[filled[x]].sum()]
    others = [v for v, name in enumerate(frame) if name not in distinct]
    if len(naming) == len(distinct) or not others:
        return naming
    rows = pd.DataFrame({v: pd.factorize(cells)[0] for v, (_, cells) in enumerate(frame.items())})
    is_first = ~rows.assign(label=labels).duplicated().to_numpy()
    if 2 * (~rows[others].duplicated()).sum() <= is_first.sum():
        return naming
    return [x for x in distinct if distinct[x] > _NEAR_UNIQUE * is_first[filled[x]].sum()]


def is_near_unique(cells: pd.Series) -> bool:
    """Whether many values of a column seldom repeat."""
    return cells.nunique() >= max(_TELLING_LABELS, _NEAR_UNIQUE * cells.count())


def could_count_rows(cells: pd.Series) -> bool:
    """Whether new rows' extra column may be a row counter that was left out of the fit's file."""
    return _are_integers(cells) and cells.dropna().is_unique


# Labels that are spelled almost alike

_DECIMAL = re.compile(r"-?\d+[.,](?P<fraction>\d+)")
_THOUSANDS_GROUP = 3  # digits
_UNKNOWN_ROWS = 5  # with fewer, all can hold new categories by chance


def as_text(value: object) -> str:
    """Spell a value as a text file would, without outer spaces and with composed accents."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def _likeness(label: object) -> str:
    """What is left of a label without its case, width, final full stop or trailing decimals."""
    text = unicodedata.normalize("NFKC", as_text(label)).casefold().strip().removesuffix(".")
    number = _DECIMAL.fullmatch(text)
    if not number:
        return text
    text = text.replace(",", ".")
    if len(number["fraction"]) == _THOUSANDS_GROUP:
        return text  # "1,000" may be a thousand, so it is not like "1"
    return text.rstrip("0").removesuffix(".")


def matches(cells: Collection[Any], known: Collection[Any]) -> dict[Any, Any]:
    """Map each cell to the known label that it is, or else to the only one that it is like."""
    exact = {label: label for label in known}
    found = {cell: exact[cell] for cell in cells if cell in exact}
    for spelling in (as_text, _likeness):
        if rest := [cell for cell in cells if cell not in found]:
            sharers = Counter(map(spelling, known))
            alone = {spelling(x): x for x in known if sharers[spelling(x)] == 1}
            found |= {cell: alone[spelling(cell)] for cell in rest if spelling(cell) in alone}
    return found


def warn_of_lookalikes(name: Name, labels: Collection[object]) -> None:
    """Warn if some of a column's distinct labels differ only in the way they are written."""
    if len(labels) > limits.CATEGORIES:
        return  # identifiers or free text, which no model takes as categories
    spellings = defaultdict(list)
    for label in sorted(x for x in labels if isinstance(x, str)):
        spellings[_likeness(label)].append(label)
    alike = [x for x in spellings.values() if len(x) > 1 and max(map(len, x)) > 1]  # not A and a
    if groups := [" and ".join(map(repr, group)) for group in alike]:
        _warn(f"Column {name!r} has labels that look alike but are kept apart: {_some(groups)}.")


def warn_of_codes(name: Name, values: list[Any]) -> None:
    """Warn of many integers that stay text only because one of them looks like a code."""
    if code := numerals.code_among(values):
        _warn(
            f"Column {name!r} is read as {len(values)} categories, because {code!r} looks like a "
            "code. Name it in --numeric or --categorical."
        )


def warn_of_unknown(name: Name, labels: list[Any], levels: list[Any], rows: int) -> None:
    """Warn of so many new `rows` whose labels are all unknown."""
    if rows >= _UNKNOWN_ROWS:
        _warn(
            f"Column {name!r} holds no value that training saw, so it counts as unobserved. "
            f"It has {labels[0]!r}, and training had values such as {levels[0]!r}."
        )


def warn_of_measured_target(name: Name, classes: list[Any]) -> None:
    """Warn of a target of text, as a file gives, that spells a measurement."""
    numbers = [x for x in classes if isinstance(x, str) and numerals.is_number(x)]
    is_many = len(numbers) > max(numerals.MOST_LEVELS, _NEAR_UNIQUE * len(classes))
    if is_many and numerals.needed_mark(numbers):
        _warn(
            f"The target {name!r} looks like a measurement, and each of its {len(classes)} values "
            "becomes a class. Choose another target, or cut this one into ranges."
        )


# In a file: the labels

_SHORT_WORDS = {"no", "si", "sí", "ja", "ok", "on", "up", "да"}
_GENOTYPE = re.compile(r"(?:(\w)\1+[ /]?)+")  # such as AaBb, once in lower case


def with_one_spelling(labels: pd.Series) -> pd.Series:
    """Give each class its commonest spelling. Case counts only in short codes, such as "Aa"."""

    def key(label: str) -> str:
        folded = _likeness(label)
        is_word = folded in _SHORT_WORDS or re.search(r"[^\W\d_]{3}", folded)
        return folded if is_word and not _GENOTYPE.fullmatch(folded) else label.strip()

    usual: dict[str, str] = {}
    spellings = [label for label, rows in labels.value_counts().items() if rows]
    merged = {label: usual.setdefault(key(label), label) for label in spellings}
    if changes := [f"{old!r} as {new!r}" for old, new in merged.items() if old != new]:
        _warn(
            f"The target {labels.name!r} has several spellings of a class, and reads "
            f"{_some(changes)}. To keep them apart, name it in --keep."
        )
        return labels.map(merged).astype(labels.dtype)
    return labels


def labelled_rows(labels: pd.Series) -> Array:
    """Return the mask of the rows that have a label. The index holds their places in the file."""
    has_label = labels.notna().to_numpy()
    if not has_label.any():
        raise ValueError(f"the target {labels.name!r} is empty. Name another with --target.")
    if len(places := labels.index[~has_label]):
        _warn(
            f"{len(places):,} of {len(labels):,} rows have no label in {labels.name!r}, so they "
            f"are left out: {places.name} {_some(places)}. If a word such as NA is a class, give "
            "--gaps."
        )
    return has_label


# In a file: columns that count or name the rows

# A table may well have one row for each step of these.
_QUANTITY = re.compile(
    r"(year|yr|month|week|day|date|hour|hr|minute|min|second|sec|ms|time|timestep|t|period|quarter"
    r"|season|age|dose|dosage|rank|ranking|position|step|epoch|iteration|cycle|generation|round"
    r"|level|grade|score|point|size|length|width|height|depth|weight|mass|distance|speed|angle"
    r"|degree|temp|temperature|pressure|price|cost|amount|quantity|count|percent|concentration"
    r"|duration|frequency|wavelength|kg|mg|g|km|m|cm|mm|ml|x|ano|anio|mes|semana|dia|hora|tiempo"
    r"|edad|dosis|jahr|monat|woche|tag|stunde|zeit|alter|annee|an|mois|semaine|jour|heure)s?"
)
_YEARS = range(1500, 2101)
_COUNTER_NAMES = {"n", "no", "nr", "num", "number", "line", "seq", "record", "case"}
# A counter that starts between these, under no telling name, is as likely an age or a size.
_UNLIKELY_STARTS = range(3, 100)
_SINGLE_STEPS = 2 / 3  # of a counter's steps; deleted rows make the others longer


def row_counters(attributes: pd.DataFrame, keep: Collection[Name]) -> list[Name]:
    """List the columns that count the rows, which give away the class of a sorted table."""
    counters = [x for x, cells in attributes.items() if x not in keep and _counts_rows(x, cells)]
    if len(counters) == attributes.shape[1]:
        return []
    for name in counters:
        _warn(f"Column {name!r} counts the rows, so it is left out. To use it, name it in --keep.")
    return counters


def _counts_rows(name: Name, cells: pd.Series) -> bool:
    if len(cells) < _TELLING_ROWS or not _is_numeric(cells):
        return False
    cells = cells.dropna()
    steps = np.diff(cells.to_numpy(dtype=float))
    is_monotone = (steps > 0).all() or (steps < 0).all()
    if len(cells) < _TELLING_ROWS or not is_monotone or not _are_integers(cells):
        return False
    # The index holds the lines, and so shows where rows were left out.
    if np.mean((abs(steps) == 1) | (abs(steps) == np.diff(cells.index))) < _SINGLE_STEPS:
        return False
    words, first, last = _words(name), int(cells.min()), int(cells.max())
    if _has_id_name(name):
        return True
    # R names its column of row numbers "X".
    if (name != "X" or first != 1) and any(map(_QUANTITY.fullmatch, words)):
        return False
    if _COUNTER_NAMES.intersection(words):
        return True
    are_years = first in _YEARS and last in _YEARS
    return first >= 0 and first not in _UNLIKELY_STARTS and not are_years


def holds_row_names(cells: pd.Series) -> bool:
    """Whether a first column without a name is an index, as pandas and R write it, and no data."""
    distinct, rows = cells.nunique(), cells.count()
    # Tables that were joined end to end repeat their row numbers.
    is_index = distinct > _NEAR_UNIQUE * rows or (
        distinct > numerals.MOST_LEVELS and _are_integers(cells)
    )
    if is_index:
        _warn(
            f"The first column has no name, so it is left out. To use it, name {cells.name!r} in "
            "--target, --categorical or --numeric."
        )
    return is_index


# In a file: rows of totals and averages

_Statistic = Callable[[Array], Any]
_SUMMARIES: dict[str, _Statistic] = {
    r"(sub-?)?total(s|e|es|i|t|en)?|totaal|sum(s|me|a|ma)?|som(me|a|ma)|gesamt(summe)?|insgesamt"
    r"|итого|всего|合计|总计|合計": np.sum,
    r"means?|averages?|avg|promedio|m[eé]dia|moyenne|mittelwert|durchschnitt|gemiddelde": np.mean,
    r"median[ae]?": np.median,
    r"min(imum)?": np.min,
    r"max(imum)?": np.max,
    r"count": len,
    r"sd|std\.?( ?dev\.?)?|stdev|standard deviation": lambda x: np.std(x, ddof=len(x) > 1),
}
_SUMMARY = re.compile("|".join(rf"\b({words})\b" for words in _SUMMARIES))
_LONGEST_HEADING = 40  # characters. A longer cell that says "total" is free text.
_LEAST_SUMMED = 5  # under fewer rows, a number is too often their sum by chance
_MOST_UNHEADED = 3  # last rows that are tried as summaries with no known heading
_CHANCE = 1e-3  # that a row of data agrees so closely with the statistics of the others
_CHANCE_AT_END = 0.05


def summary_rows(table: pd.DataFrame, decimal: str) -> Array:
    """Return the mask of the rows that sum up others. Text is coded, as `numerals` has it.

    A heading such as "Average" may be a label, and a row of data may lie at the mean. So a row is
    left out only if its numbers, or the cells that it lacks, bear that out.
    """
    sheet = _Sheet(table, decimal)
    headed = [
        (name, statistic, np.flatnonzero(cells == heading).tolist())
        for name, cells in table.items()
        for heading, statistic in _headings(cells)
    ]
    suspects = np.zeros(len(table), dtype=bool)
    for _, _, rows in headed:
        suspects[rows] |= len(rows) <= len(table) / 3
    # A heading that proves to be a label returns its rows to the data, which changes the sums.
    for _ in range(2):
        found = np.zeros(len(table), dtype=bool)
        for name, statistic, rows in sorted(headed, key=lambda each: -len(each[2])):
            if all(sheet.sums_up(row, suspects, statistic, name) for row in rows):
                found[rows] = True
            elif len(rows) > 1:
                suspects[rows] = found[rows]
        suspects = found | (suspects & (np.arange(len(table)) >= len(table) - len(headed)))

    last_rows = np.flatnonzero(~found)[-_MOST_UNHEADED:].tolist()
    for rows in (last_rows[start:] for start in range(len(last_rows))):
        suspects = found.copy()
        suspects[rows] = True
        if all(any(sheet.sums_up(x, suspects, f) for f in (np.sum, np.mean)) for x in rows):
            found = suspects
            break
    if len(places := table.index[found]):
        _warn(
            f"Rows of totals or averages are left out: {places.name} {_some(places)}. If they are "
            "data, give --keep-rows."
        )
    return found


def _headings(cells: pd.Series) -> list[tuple[str, _Statistic]]:
    """List a column's values that could head a summary, each with the statistic that it names."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return []
    values = cells.cat.categories
    if len(values) > limits.CATEGORIES:  # too many to search, so only the table's end is
        values = cells.iloc[-_TELLING_ROWS:].dropna().unique()
    short = [x for x in values if isinstance(x, str) and len(x) <= _LONGEST_HEADING]
    return [
        (value, next(f for x, f in _SUMMARIES.items() if re.fullmatch(x, match[0])))
        for value in short
        if (match := _SUMMARY.search(value.casefold()))
    ]


class _Sheet:
    """A table's cells, for comparing one row with the others."""

    def __init__(self, table: pd.DataFrame, decimal: str) -> None:
        self._columns, self._decimal = dict(table.items()), decimal
        self._numbers: dict[Name, Array | None] = {}

    def numbers(self, name: Name) -> Array | None:
        """Return a column's numbers, with NaN for other cells, or None if most are no numbers."""
        if name not in self._numbers:
            cells = self._columns[name]
            if not isinstance(cells.dtype, pd.CategoricalDtype):
                values = cells.to_numpy(dtype=float, na_value=np.nan)
            elif any(map(numerals.is_number, cells.cat.categories[:_TELLING_ROWS])):
                parsed = [numerals.number(x, self._decimal) for x in cells.cat.categories]
                values = np.array([*parsed, None], dtype=float)[cells.cat.codes]
            else:
                values = np.empty(0)
            is_numeric = 2 * np.isfinite(values).sum() > cells.count()
            self._numbers[name] = values if is_numeric else None
        return self._numbers[name]

    def sums_up(
        self, row: int, suspects: Array, statistic: _Statistic, heading: Any = None
    ) -> bool:
        """Whether a row holds a statistic of the rows that are no `suspects`, or of its block.

        `heading` names the column in which the row says so, if it does.
        """
        data = ~suspects
        if not suspects[row] or data.sum() < (_LEAST_SUMMED if heading is None else 2):
            return False
        blocks = [data]
        if heading is not None:
            section = np.cumsum(suspects)
            blocks.append(data & (section == section[row] - 1))

        chances, misses, words = [], 0, []
        for name in self._columns:
            if name == heading:
                continue
            if (values := self.numbers(name)) is None or np.isnan(values[row]):
                words.append(name)
            elif (chance := _agreement(values, row, blocks, statistic)) is not None:
                chances.append(chance)
            elif heading is None:
                return False
            else:
                misses += 1
        if heading is None and not chances:
            return False

        has_label = lacks_label = False  # one that the rows of data have
        for name in words:
            cells = self._columns[name]
            if pd.notna(cells.iloc[row]):
                has_label |= (cells[data] == cells.iloc[row]).any()
            elif self.numbers(name) is None:
                lacks_label |= cells[data].notna().all()

        is_unlikely = np.prod(chances) < _CHANCE
        if heading is None:
            return bool(
                is_unlikely and (not has_label or (statistic is np.sum and len(chances) > 1))
            )
        stands_out = self.numbers(heading) is not None or lacks_label
        is_last = not has_label and not data[row:].any()
        if len(chances) > misses:
            # At the end, less evidence will do; and none beside another summary, as for a maximum.
            is_likely = np.prod(chances) < _CHANCE_AT_END or not data[-2:].any()
            return bool(is_unlikely or stands_out or (is_last and is_likely))
        # Stale totals agree with nothing, but stand at the end and are no row like the others.
        is_bare = not chances and not misses
        return (stands_out or is_bare) and is_last


def _agreement(values: Array, row: int, blocks: list[Array], statistic: _Statistic) -> float | None:
    """Return the chance of a value so near to a block's statistic, or None if it is not near."""
    value = float(values[row])
    if not np.isfinite(value):
        return None
    # A summary is rounded to the digits that it shows, and a sum may add up unrounded numbers.
    digits = len(np.format_float_positional(value, trim="-").partition(".")[2])
    rounding = max(10.0**-digits / 2, 1e-9 * abs(value))
    for block in blocks:
        others = values[block & np.isfinite(values)]
        if len(others) < 2:
            continue
        tolerance = max(rounding, 1e-5 * abs(value)) if statistic is np.sum else rounding
        if abs(statistic(others) - value) <= tolerance:
            if statistic is np.sum and value > others.max() > 0:
                terms = np.count_nonzero(others)
                return 0.0 if terms >= _LEAST_SUMMED else float(terms) ** -3
            if (others == value).any():
                return 1.0
            return float(min(tolerance / (others.std() or tolerance), 1))
    return None
