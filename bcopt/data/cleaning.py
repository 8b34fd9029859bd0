"""Cleaning rules: every heuristic that drops, converts or merges part of a user's table.

The rules for any table come first. Those marked "In a file" apply only to tables read from files,
which often have row numbers, rows of totals and inconsistent spelling. A rule that drops or merges
something says so in a `CleaningWarning`, which names the argument that overrides it.
"""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import numerals

_LEAST_ROWS_TO_JUDGE = 10  # in fewer, a column can look like an identifier or the target by chance
_LEAST_IDENTIFIERS = 20  # distinct values; fewer can be categories that each occur once
_NEAR_UNIQUE = 0.9  # distinct values per non-missing row
_RECURRING = 8  # rows per value that mark a category: about ten, less a test fold
# A column with this many values can be an identifier of duplicated rows, even if the values recur.
_MOST_CATEGORIES = 100
_SAMPLED_CELLS = 100
_MOST_SHOWN = 5  # items in a message, so that it stays one line


class CleaningWarning(UserWarning):
    """Something in a table was left out or merged, or is probably not what was meant."""


def _warn(message: str) -> None:
    warnings.warn(message, CleaningWarning, stacklevel=3)


def _abridged(items: Iterable[object]) -> str:
    texts = [*map(str, items)]
    return ", ".join(texts[:_MOST_SHOWN]) + (", …" if len(texts) > _MOST_SHOWN else "")


def _words(name: Name) -> list[str]:
    """Split a name such as "PatientID" or "Año (n)" into plain lower-case words."""
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))
    return re.findall(r"[^\W_]+|#", re.sub("[\u0300-\u036f]", "", text).casefold())


def _is_numeric(cells: pd.Series) -> bool:
    return is_numeric_dtype(cells) and not is_bool_dtype(cells)


def _sample(cells: pd.Series) -> list[Any]:
    """Return an evenly spaced sample of the non-missing cells, as a cheap first check."""
    sample = np.asarray(cells.array[:: max(len(cells) // _SAMPLED_CELLS, 1)], dtype=object)
    filled = sample[~pd.isna(sample)]
    is_too_thin = len(sample) < len(cells) and 2 * len(filled) < len(sample)
    return _sample(cells.dropna()) if is_too_thin else filled.tolist()


def _are_integers(cells: pd.Series) -> bool:
    if not _is_numeric(cells):
        return False
    values = cells.to_numpy(dtype=float, na_value=np.nan)
    is_inexact = cells.dtype.kind == "f" and (abs(values) >= numerals.EXACT_INTEGERS).any()
    return not is_inexact and not (np.floor(values) < values).any()


# Numbers held as text

_PLAIN_INTEGER = re.compile(r"-?\d+")


def _text_of_numbers(cells: pd.Series) -> pd.Series | None:
    """Return a text column as the categorical that `numerals` takes, or None if it is not text.

    Its rows are numbered from 0, for error messages.
    """
    if _is_numeric(cells) or infer_dtype(cells) not in ("string", "mixed", "mixed-integer"):
        return None
    try:
        text = numerals.coded(cells, numerals.MISSING_MARKERS)
    except TypeError:
        return None  # an unhashable cell, which `Categorical` reports later
    return text.set_axis(pd.RangeIndex(len(cells), name="row"))


def with_numbers(
    frame: pd.DataFrame, categorical: Collection[Name], weights: Array | None = None
) -> pd.DataFrame:
    """Convert the columns of numbers that are held as text, unless they are codes."""
    found = {}
    for position, (name, cells) in enumerate(frame.items()):
        if name in categorical or isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        if _is_numeric(cells) or not numerals.has_number(_sample(cells)):
            continue
        text = _text_of_numbers(cells)
        if text is None or not text.count() or not numerals.holds_numbers(text, False):
            continue
        if not _are_codes(cells, text, weights):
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


def _are_codes(cells: pd.Series, text: pd.Series, weights: Array | None) -> bool:
    """Whether a text column of numbers holds category codes, and so should stay text.

    Its values must recur, and either be plain integers or include labels such as "3.1" and "3.10"
    that conversion would merge. Integers are taken to be text on purpose, unless a missing-value
    marker such as "?" explains why they were read as text.
    """
    values, rows = text.cat.categories.tolist(), text.count()
    # Weights count as repeats only if there are few values. Otherwise survey weights would make
    # every measurement seem to recur.
    if weights is not None and len(values) <= numerals.MOST_LEVELS:
        rows = round(weights[text.notna()].sum())
    if rows < _RECURRING * len(values) or not all(isinstance(x, str) for x in values):
        return False
    if all(_PLAIN_INTEGER.fullmatch(x) for x in values):
        return bool(text.count() == cells.count())
    mark = numerals.needed_mark(values) or "."
    numbers = [x for value in values if (x := numerals.number(value, mark)) is not None]
    return len(set(numbers)) < len(numbers)


def as_numbers(cells: pd.Series, centre: float) -> pd.Series:
    """Parse new rows of a numeric column. A non-numeric cell is kept, for the encoder to refuse.

    A few rows may leave the decimal mark ambiguous, as "1.234" does. The mark is then the one that
    puts the values nearer to `centre`, a typical training value.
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


# Identifiers and copies of the target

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
    frame: pd.DataFrame, target: Name, labels: Array, keep: Collection[Name]
) -> set[Name]:
    """Return the columns to drop, and warn: identifiers, near-unique text and target copies.

    `labels` are the rows' class codes. Columns in `keep` are never dropped.
    """

    @cache
    def is_first() -> Array:
        """Mark the rows that are no copy of an earlier one."""
        codes = {v: _codes(cells) for v, (_, cells) in enumerate(frame.items())}
        return ~pd.DataFrame(codes).assign(label=labels).duplicated().to_numpy()

    reasons = {}
    for name, cells in frame.items():
        if name in keep:
            continue
        if _copies_target(name, cells, target, labels):
            reasons[name] = "is the target itself"
        elif _is_identifier(name, cells, frame, is_first):
            is_number = _is_numeric(cells)
            reasons[name] = (
                "is an identifier" if is_number else "is near-unique, like an identifier"
            )
    for name, reason in reasons.items():
        _warn(f"Column {name!r} {reason}, so it is left out. To use it, name it in `keep`.")
    return set(reasons)


def _copies_target(name: Name, cells: pd.Series, target: Name, labels: Array) -> bool:
    """Whether a column has the target's name, and its values, perhaps in another coding."""
    if target is None or _words(name) != _words(target) or len(labels) < _LEAST_ROWS_TO_JUDGE:
        return False
    filled = cells.notna().to_numpy()
    codes, own = pd.factorize(cells[filled])[0], pd.factorize(labels[filled])[0]
    return codes.max(initial=0) > 0 and np.array_equal(codes, own)


def _is_identifier(
    name: Name, cells: pd.Series, frame: pd.DataFrame, is_first: Callable[[], Array]
) -> bool:
    """Whether a column has its own value in nearly every distinct row, as an identifier has."""
    is_id = frame.shape[1] > 1 and _has_id_name(name)
    if _is_numeric(cells) and not (is_id and _are_integers(cells)):
        return False
    least = _LEAST_ROWS_TO_JUDGE if is_id else _LEAST_IDENTIFIERS
    if isinstance(cells.dtype, pd.CategoricalDtype) and len(cells.dtype.categories) < least:
        return False
    codes = _codes(cells)
    values, filled = codes.max() + 1, codes >= 0
    # A real category that determines the other columns, as a town does its country, also has one
    # value per distinct row. So a column with few values that each recur is kept.
    may_be_category = values < _MOST_CATEGORIES or frame.shape[1] == 1
    if values < least or (may_be_category and filled.sum() >= _RECURRING * values):
        return False
    return bool(
        values > _NEAR_UNIQUE * filled.sum() or values > _NEAR_UNIQUE * is_first()[filled].sum()
    )


def _codes(cells: pd.Series) -> Array:
    try:
        return pd.factorize(cells)[0]
    except TypeError:  # an unhashable cell, which `Categorical` reports later
        return np.zeros(len(cells), dtype=int)


def is_near_unique(cells: pd.Series) -> bool:
    """Whether a column has many distinct values, and nearly one for each non-missing row."""
    return cells.nunique() >= max(_LEAST_IDENTIFIERS, _NEAR_UNIQUE * cells.count())


def could_count_rows(cells: pd.Series) -> bool:
    """Whether a column holds distinct integers, as a row counter dropped in training would."""
    return _are_integers(cells) and cells.dropna().is_unique


# Labels that are spelled almost alike

# pandas writes the code 2 as "2.0" in a column with missing values. But "1,000" may be a thousand.
_WHOLE = re.compile(r"(-?\d+)[.,]00?")
_UNKNOWN_ROWS = 5  # fewer rows can all hold unseen categories by chance


def as_text(value: object) -> str:
    """Spell a value as a text file would, without outer spaces and with composed accents."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def _normalised(label: object) -> str:
    """Return a label's text without case, Unicode variants, a final full stop or a final ".0"."""
    text = unicodedata.normalize("NFKC", as_text(label)).casefold().strip().removesuffix(".")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def matches(cells: Collection[Any], known: Collection[Any]) -> dict[Any, Any]:
    """Map each cell to the known label that it equals, or else to its only near match.

    A near match has the same text, or the same normalised text, or is the number that the cell
    spells. Cells with no match are left out.
    """
    identical = {label: label for label in known}
    found = {cell: identical[cell] for cell in cells if cell in identical}
    for spelling in (as_text, _normalised):
        if rest := [cell for cell in cells if cell not in found]:
            sharers = Counter(map(spelling, known))
            alone = {spelling(x): x for x in known if sharers[spelling(x)] == 1}
            found |= {cell: alone[spelling(cell)] for cell in rest if spelling(cell) in alone}
    # "0,50" spells the number 0.5, though "3.10" is not the text "3.1".
    numbers = {x: x for x in known if not isinstance(x, str) and numerals.is_number(x)}
    for cell in (x for x in cells if numbers and isinstance(x, str) and x not in found):
        if (mark := numerals.needed_mark([cell])) and numerals.number(cell, mark) in numbers:
            found[cell] = numbers[numerals.number(cell, mark)]
    return found


def warn_of_lookalikes(name: Name, labels: Collection[object]) -> None:
    """Warn if some of a column's distinct labels differ only in the way they are written."""
    if len(labels) > limits.CATEGORIES:
        return  # identifiers or free text, which no model takes as categories
    spellings = defaultdict(list)
    for label in sorted(x for x in labels if isinstance(x, str)):
        spellings[_normalised(label)].append(label)
    alike = [x for x in spellings.values() if len(x) > 1 and max(map(len, x)) > 1]  # not A and a
    if groups := [" and ".join(map(repr, group)) for group in alike]:
        _warn(
            f"Column {name!r} has labels that look alike but are kept apart: {_abridged(groups)}."
        )


def warn_of_codes(name: Name, values: list[Any]) -> None:
    """Warn that a column of digits is read as categorical because one value looks like a code."""
    if code := numerals.code_among(values):
        _warn(
            f"Column {name!r} is read as {len(values)} categories, because {code!r} looks like a "
            "code. Name it in --numeric or --categorical."
        )


def warn_of_unknown(name: Name, labels: list[Any], levels: list[Any], rows: int) -> None:
    """Warn that training saw none of a column's new `labels`, unless there are few `rows`."""
    if rows >= _UNKNOWN_ROWS:
        _warn(
            f"Column {name!r} holds no value that training saw, so it counts as unobserved. "
            f"It has {labels[0]!r}, and training had values such as {levels[0]!r}."
        )


def warn_of_measured_target(name: Name, classes: list[Any]) -> None:
    """Warn if a text target holds many decimal numbers, and so is probably continuous."""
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
    """Merge the spellings of each class into the commonest one, and warn.

    Case is ignored, except in short codes and genotypes such as "Aa".
    """

    def key(label: str) -> str:
        folded = _normalised(label)
        is_word = folded in _SHORT_WORDS or re.search(r"[^\W\d_]{3}", folded)
        return folded if is_word and not _GENOTYPE.fullmatch(folded) else label.strip()

    usual: dict[str, str] = {}
    spellings = [label for label, rows in labels.value_counts().items() if rows]
    merged = {label: usual.setdefault(key(label), label) for label in spellings}
    if changes := [f"{old!r} as {new!r}" for old, new in merged.items() if old != new]:
        _warn(
            f"The target {labels.name!r} has several spellings of a class, and reads "
            f"{_abridged(changes)}. To keep them apart, name it in --keep."
        )
        return labels.map(merged).astype(labels.dtype)
    return labels


def labelled_rows(labels: pd.Series) -> Array:
    """Return the mask of the rows that have a label, and warn of the others.

    The index of `labels` holds the rows' positions in the file, for the warning.
    """
    has_label = labels.notna().to_numpy()
    if not has_label.any():
        raise ValueError(f"the target {labels.name!r} is empty. Name another with --target.")
    if len(places := labels.index[~has_label]):
        _warn(
            f"{len(places):,} of {len(labels):,} rows have no label in {labels.name!r}, so they "
            f"are left out: {places.name} {_abridged(places)}. If a word such as NA is a class, "
            "give --gaps."
        )
    return has_label


# In a file: columns that count or name the rows

# Names of real quantities that may rise by 1 in each row, and so are not taken for row counters.
_QUANTITY = re.compile(
    r"(year|yr|month|week|day|date|hour|hr|minute|min|second|sec|ms|time|timestep|t|period|quarter"
    r"|season|age|dose|dosage|rank|ranking|position|step|epoch|iteration|cycle|generation|round"
    r"|level|grade|score|point|size|length|width|height|depth|weight|mass|distance|speed|angle"
    r"|degree|temp|temperature|pressure|price|cost|amount|quantity|count|percent|concentration"
    r"|duration|frequency|wavelength|kg|mg|g|km|m|cm|mm|ml|x|ano|anio|mes|semana|dia|hora|tiempo"
    r"|edad|dosis|jahr|monat|woche|tag|stunde|zeit|alter|annee|an|mois|semaine|jour|heure)s?"
)
_YEARS = range(1500, 2101)
_COUNTED_ROWS = 50  # in a table this short, any quantity may rise by 1 in each row
_SINGLE_STEPS = 2 / 3  # least share of a counter's steps that are 1; deleted rows leave gaps


def row_counters(attributes: pd.DataFrame, keep: Collection[Name]) -> list[Name]:
    """List the columns that number the rows. They would leak the class of a table sorted by it."""
    counters = [x for x, cells in attributes.items() if x not in keep and _is_row_counter(x, cells)]
    if len(counters) == attributes.shape[1]:
        return []
    for name in counters:
        _warn(f"Column {name!r} counts the rows, so it is left out. To use it, name it in --keep.")
    return counters


def _is_row_counter(name: Name, cells: pd.Series) -> bool:
    if len(cells) <= _COUNTED_ROWS or not _is_numeric(cells):
        return False
    cells = cells.dropna()
    steps = np.diff(cells.to_numpy(dtype=float))
    is_monotone = (steps > 0).all() or (steps < 0).all()
    if len(cells) <= _COUNTED_ROWS or not is_monotone or not _are_integers(cells):
        return False
    # The index holds the file's line numbers, so a step that matches it skips only dropped rows.
    if np.mean((abs(steps) == 1) | (abs(steps) == np.diff(cells.index))) < _SINGLE_STEPS:
        return False
    first, last = int(cells.min()), int(cells.max())
    if _has_id_name(name) or (name == "X" and first == 1):  # R's name for its row numbers
        return True
    is_quantity = any(map(_QUANTITY.fullmatch, _words(name)))
    return not (is_quantity or (first in _YEARS and last in _YEARS))


def holds_row_names(cells: pd.Series) -> bool:
    """Whether an unnamed first column is a row index, as pandas and R write one. If so, warn."""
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


# In a file: a last row of totals or means

_HEADING = re.compile(r"\b((sub)?totals?|sums?|means?|averages?|avg)\b", re.IGNORECASE)
_MOST_SUMMARIES = 2  # a row of totals, and one of means


def summary_rows(table: pd.DataFrame, decimal: str | None) -> int:
    """Count the final rows of totals or means, which are known by both a heading and the values."""
    ends = {name: cells.array[-_MOST_SUMMARIES:].tolist() for name, cells in table.items()}
    for count in range(min(_MOST_SUMMARIES, len(table) - 2), 0, -1):
        rows = [{name: cells[row] for name, cells in ends.items()} for row in range(-count, 0)]
        if all(_is_summary_row(row, table, count, decimal) for row in rows):
            places = table.index[-count:]
            _warn(
                f"Rows of totals or averages are left out: {places.name} {_abridged(places)}. If "
                "they are data, give --keep-rows."
            )
            return count
    return 0


def _is_summary_row(
    row: dict[Name, Any], table: pd.DataFrame, below: int, decimal: str | None
) -> bool:
    """Whether a row holds the sums or means of `table` without its last `below` rows."""
    headings = [x for x, cell in row.items() if isinstance(cell, str) and _HEADING.search(cell)]
    # A heading that also occurs in the data, such as the grade "Average", is an ordinary label.
    if all((table[name].iloc[:-below] == row[name]).any() for name in headings):
        return False
    agreeing = 0
    for name in (name for name, cell in row.items() if numerals.is_number(cell) and pd.notna(cell)):
        counts = table[name].iloc[:-below].value_counts()
        written = [row[name], *counts.index.tolist()]
        mark = decimal or numerals.needed_mark(written) or "."
        value, *values = (np.float64(numerals.number(cell, mark)) for cell in written)
        rows = counts.to_numpy() * np.isfinite(values)
        total = float(rows @ np.nan_to_num(values))
        # Allow for rounding to the digits shown, and for a sum of unrounded numbers.
        digits = len(np.format_float_positional(value, trim="-").partition(".")[2])
        # Cap that at 5%, or a small integer such as 2 would match the mean of almost any ratings.
        tolerance = np.clip(10.0**-digits / 2, 1e-5 * abs(value), 0.05 * abs(value) + 1e-9)
        if not any(abs(x - value) <= tolerance for x in (total, total / max(rows.sum(), 1))):
            return False
        agreeing += 1
    return agreeing > 0
