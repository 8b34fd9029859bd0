"""One column: a `Categorical` with its levels, or a `Numeric` with its scale and bins.

A column is fitted to the training rows, and then encodes any later ones. After the two classes
come the rules for cut points, and the names by which users see a column's codes.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.arguments import unknown_name
from bcopt.data import cleaning

UNOBSERVED = -1  # the code of a cell whose value is not known
LEAST_ROWS = 3  # distinct ones behind any mean that a model keeps; fewer could be read from it
WEIGHT_DIGITS = 6  # to which sums of weights are compared, so that rounding decides nothing
MOST_LEVELS = 10  # a rating scale has no more values


# Categorical columns


@dataclass
class Categorical:
    """A column of labels. `missing_code` is the code that a missing value gets.

    `levels` are the labels that training saw. The `unused` ones, which its dtype only declares,
    count in the scores of parent sets and nowhere else, so a model file does not hold them.
    """

    name: Name
    levels: list[Any]
    missing_code: int
    unused: int = 0
    numeric: bool = False  # whether the labels came as a column of integers

    @property
    def size(self) -> int:
        return max(len(self.levels), self.missing_code + 1, 1)

    @property
    def is_left_out(self) -> bool:
        """Whether cleaning has left the column out. An empty one has the `missing_code` 0."""
        return not self.levels and self.missing_code == UNOBSERVED

    def encode(self, series: pd.Series) -> Array:
        """Return codes; a value that is like none that training saw is unobserved."""
        if self.is_left_out:
            return np.full(len(series), UNOBSERVED, dtype=np.int16)
        places, labels = _factorize(series)
        known = cleaning.matches(labels, self.levels)
        if self.levels and labels and not known:
            cleaning.warn_of_unknown(self.name, labels, self.levels, int(np.count_nonzero(places)))
        return self._recode(places, [known.get(label, label) for label in labels])

    def _recode(self, places: Array, labels: list[Any]) -> Array:
        known = {level: code for code, level in enumerate(self.levels)}
        codes = [self.missing_code, *(known.get(label, UNOBSERVED) for label in labels)]
        return np.array(codes, dtype=np.int16).take(places)

    @classmethod
    def fit(
        cls, name: Name, series: pd.Series, weights: Array | None, missing: str
    ) -> tuple["Categorical", Array]:
        """Return the column and its training codes."""
        places, labels = _factorize(series)
        missing_rows, *counts = np.bincount(places, weights, len(labels) + 1).tolist()
        seen = {label: count for label, count in zip(labels, counts, strict=True) if count}
        _check_size(name, len(seen))
        cleaning.warn_of_lookalikes(name, seen)
        levels = list(seen) if _is_ordered(series) else sorted(seen, key=_sort_key)
        missing_code = UNOBSERVED
        if (missing == "category" and missing_rows) or not levels:
            missing_code = len(levels)
        elif missing == "impute":
            missing_code = int(np.argmax([seen[level] for level in levels]))
        column = cls(name, levels, missing_code, unused=len(labels) - len(levels) if levels else 0)
        return column, column._recode(places, labels)

    def widened(self, series: pd.Series, missing: str) -> tuple["Categorical", Array]:
        """Return the column with the new values of `series`, and the new code of each old one.

        A last entry maps an unobserved cell to itself. A column that was left out stays so, and
        one that has not varied yet does not start to with near-unique text.
        """
        if self.is_left_out or (self.size == 1 and cleaning.is_near_unique(series)):
            return self, np.array([*range(self.size), UNOBSERVED], dtype=np.int16)
        places, labels = _factorize(series)
        met = [labels[place - 1] for place in np.unique(places) if place]
        known = set(self.levels)
        levels = [*self.levels, *sorted((x for x in met if x not in known), key=_sort_key)]
        if _is_ordered(series) and known.issubset(labels):
            levels.sort(key={label: place for place, label in enumerate(labels)}.__getitem__)
        elif self.levels == sorted(self.levels, key=_sort_key):
            levels.sort(key=_sort_key)
        _check_size(self.name, len(levels))
        position = {level: code for code, level in enumerate(levels)}
        codes = [position[level] for level in self.levels]
        missing_code = (
            codes[self.missing_code] if 0 <= self.missing_code < len(codes) else UNOBSERVED
        )
        has_missing = self.missing_code == len(self.levels) or not places.all()
        if (missing == "category" and has_missing) or not levels:
            missing_code = len(levels)
        return Categorical(self.name, levels, missing_code), np.array(
            [*codes, missing_code, UNOBSERVED], dtype=np.int16
        )


def _is_ordered(series: pd.Series) -> bool:
    return isinstance(series.dtype, pd.CategoricalDtype) and bool(series.dtype.ordered)


def _check_size(name: Name, size: int) -> None:
    remedy = "Group its rare values, make it numeric, or drop it."
    limits.check(size, limits.CATEGORIES, f"categories in column {name!r}", remedy)


def _factorize(series: pd.Series) -> tuple[Array, list[Any]]:
    """Return each row's place among the labels, from 1 or else 0 if missing, and the labels."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.add(series.array.codes, 1, dtype=np.intp), series.dtype.categories.tolist()
    try:
        codes, labels = pd.factorize(series)
    except TypeError as error:
        raise TypeError(f"Column {series.name!r} holds a value that is no label: {error}") from None
    return codes + 1, [x.item() if isinstance(x, np.generic) else x for x in labels.tolist()]


def _sort_key(label: Any) -> tuple[int, Any]:
    return (0, label) if isinstance(label, int | float) else (1, str(label))


# Numeric columns

_FARTHEST = 1e100  # standard deviations; squares of this stay far from overflow
# Beside a cell that lies this many times as far out as most do, the others' differences would keep
# only three of a double's sixteen digits.
HUGE = 1e13
_ROWS_PER_LEVEL = 3  # with fewer, a few odd values are just a short column of measurements


class ValueCounts(NamedTuple):
    """A column's distinct values, ascending, and each row's place among them, class and weight."""

    values: Array
    places: Array
    labels: Array
    weights: Array | None

    @classmethod
    def of(cls, x: Array, labels: Array, weights: Array | None) -> "ValueCounts":
        """Leave out the missing values of `x`."""
        if (missing := np.isnan(x)).any():
            x, labels = x[~missing], labels[~missing]
            weights = None if weights is None else weights[~missing]
        values, places = np.unique(x, return_inverse=True)
        return cls(values, places, labels, weights)

    def totals(self) -> Array:
        """Return the weight of each value."""
        return np.bincount(self.places, self.weights, len(self.values))

    def are_levels(self) -> bool:
        """Whether the values are a few codes, such as 0 and 1 or 1 to 5, in whatever units."""
        if not 2 < len(self.values) <= MOST_LEVELS:
            return len(self.values) <= MOST_LEVELS
        steps = np.diff(self.values / np.abs(self.values).max())
        multiples = steps / steps.min()
        on_a_grid = np.allclose(multiples, multiples.round(), rtol=0, atol=NUDGE)
        return bool(on_a_grid or self.totals().sum() >= _ROWS_PER_LEVEL * len(self.values))


@dataclass
class Numeric:
    """A column of numbers. A constant has scale 0.

    `cuts`, `fill` and `extent` are in standard units, which are (x − centre) / scale.
    """

    name: Name
    centre: float
    scale: float
    cuts: Array
    fill: float | None  # replaces missing values, unless None
    extent: tuple[float, float] | None = None  # of the training values, where it is known
    own_cuts: list[float] | None = None  # the user's, in the column's units
    levels: list[float] | None = None  # every value seen, in the column's units, if they are few
    integer: bool = False  # whether every value seen is one
    # The row and value of a training cell that is `HUGE`. The column then has bins, and no density.
    huge_cell: tuple[int, float] | None = None

    @property
    def size(self) -> int:
        return len(self.cuts) + 1

    def standardise(self, series: pd.Series) -> Array:
        """Return the values in standard units, with NaN where they are missing."""
        z = self.standard(_numbers(self.name, series))
        return z if self.fill is None else np.nan_to_num(z, nan=self.fill)

    def standard(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            z = (x - self.centre) / (self.scale or np.inf)
        return z.clip(-_FARTHEST, _FARTHEST)

    def bin(self, z: Array) -> Array:
        return binned(z, self.cuts)

    @classmethod
    def fit(
        cls,
        name: Name,
        series: pd.Series,
        labels: Array,
        weights: Array | None,
        missing: str,
        discretizer: str | list[float],
        bins: int,
    ) -> tuple["Numeric", Array, Array]:
        """Return the column, and its training values in standard units and as codes."""
        x = _numbers(name, series)
        counts = ValueCounts.of(x, labels, weights)
        levels = counts.values.tolist() if counts.are_levels() else None
        integer, is_huge = not (counts.values % 1).any(), _are_huge(counts.values)
        centre, scale = _centre_and_scale(counts, is_huge)
        if isinstance(discretizer, list) and discretizer and not scale:
            centre, scale = discretizer[0], 1.0  # later rows may fill the user's other bins
        column = cls(name, centre, scale, np.empty(0), 0.0 if missing == "impute" else None)
        column.levels, column.integer = levels, integer
        if is_huge.any():
            row = int(np.isin(x, counts.values[is_huge]).argmax())
            column.huge_cell = row, float(x[row])
        z, counts = column.standard(x), counts._replace(values=column.standard(counts.values))
        if len(ordinary := counts.values[~is_huge]):
            column.extent = float(ordinary[0]), float(ordinary[-1])
        if column.fill is not None and np.isnan(z).any():
            z = np.nan_to_num(z, nan=column.fill)
            counts = counts if levels else ValueCounts.of(z, labels, weights)
            column.extent = column.extent or (0.0, 0.0)
        if isinstance(discretizer, list):
            column.own_cuts, column.cuts = discretizer, column.standard(np.array(discretizer))
        elif scale:
            column.cuts = cut_points(counts, discretizer, bins)
        return column, z, column.bin(z)

    @property
    def has_a_bin_per_level(self) -> bool:
        """Whether a bin's counts are those of one known value, so that they can be cut again."""
        if self.levels is None or self.own_cuts is not None:
            return False
        codes = self.bin(self.standard(np.array(self.levels)))
        return not self.levels or codes.tolist() == list(range(self.size))

    def widened(self, series: pd.Series, labels: Array, weights: Array) -> tuple["Numeric", Array]:
        """Return the column with the new values of `series`, and the new code of each old one.

        A last entry maps a missing value to itself. A constant or empty column gets its scale
        once it varies. New levels get bins of their own until they are too many to be levels.
        """
        x, old = _numbers(self.name, series), np.array(self.levels or [])
        seen = x[~np.isnan(x)]
        column = replace(self, integer=self.integer and not (seen % 1).any())
        codes: Array = np.arange(self.size)
        if self.levels is not None and len(values := np.union1d(old, seen)) > len(old):
            column.levels = values.tolist() if len(values) <= MOST_LEVELS else None
            if self.has_a_bin_per_level:
                # The counts of the old levels are not at hand, so each stands as one row.
                counts = ValueCounts.of(
                    np.append(old, x),
                    np.append(np.zeros(len(old), dtype=labels.dtype), labels),
                    np.append(np.ones(len(old)), weights),
                )
                column._cut_again(counts)
                codes = column.bin(column.standard(old)) if len(old) else np.array([UNOBSERVED])
        return column, np.append(codes, UNOBSERVED).astype(np.int16)

    def _cut_again(self, counts: ValueCounts) -> None:
        is_huge = _are_huge(counts.values)
        if not self.scale:  # otherwise regressions are kept in its standard units
            self.centre, self.scale = _centre_and_scale(counts, is_huge)
        ordinary = self.standard(counts.values[~is_huge])
        self.extent = float(ordinary[0]), float(ordinary[-1])
        counts = counts._replace(values=self.standard(counts.values))
        self.cuts = cut_points(
            counts, "quantile" if self.levels else "mdlp or quantile", MOST_LEVELS
        )


Column = Categorical | Numeric


def binned(z: Array, cuts: Array) -> Array:
    """Return each number's bin, which includes its upper edge. A missing one is unobserved."""
    return np.where(np.isnan(z), UNOBSERVED, np.searchsorted(cuts, z)).astype(np.int16)


def _numbers(name: Name, series: pd.Series) -> Array:
    numbers = series
    if not pd.api.types.is_numeric_dtype(series):
        numbers = pd.to_numeric(series.astype(object), errors="coerce")
        if (stray := (numbers.isna() & series.notna()).to_numpy()).any():
            row = int(stray.argmax())
            raise ValueError(
                f"Column {name!r} is numeric, but row {row} holds {series.iloc[row]!r}."
            )
    x = numbers.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(x)).any():
        raise ValueError(
            f"Column {name!r} has an infinite value, first in row {int(infinite.argmax())}. "
            "Replace it with a number or NaN."
        )
    return x


def _are_huge(values: Array) -> Array:
    """Mark the distinct values that are `HUGE`, as a code such as 9.97e36 for "missing" is."""
    if len(values) < 3 or values[-1] / HUGE - values[0] / HUGE < np.diff(values / 2).min():
        return np.zeros(len(values), dtype=bool)
    # Where there are two middle values, the smaller in size is the ordinary one.
    median = min(values[(len(values) - 1) // 2], values[len(values) // 2], key=abs)
    distances = np.abs(values / 2 - median / 2)  # halved, so that they cannot overflow
    usual = np.partition(distances, len(values) // 2)[len(values) // 2]
    # Values that differ by rounding alone, as 0.1 + 0.2 and 0.3 do, are no measure of the others.
    return np.asarray(distances / HUGE > max(usual, abs(median) * _ROUNDING))


def huge_cell_error(what: str, name: Name, row: int, value: float) -> ValueError:
    return ValueError(
        f"{what} cannot take column {name!r}: row {row} holds {value:g}, which leaves the other "
        "values no precision. If it marks a missing value, replace it with NaN, or list it in "
        "--gaps."
    )


def _centre_and_scale(counts: ValueCounts, is_huge: Array) -> tuple[float, float]:
    """Leave out very small classes: the mean of all, less the other classes', would be theirs."""
    members = np.bincount(counts.labels, counts.weights).round(WEIGHT_DIGITS)
    if ((members > 0) & (members < LEAST_ROWS)).any():
        kept = members[counts.labels] >= LEAST_ROWS
        weights = None if counts.weights is None else counts.weights[kept]
        totals = np.bincount(counts.places[kept], weights, len(counts.values)) * ~is_huge
        if np.count_nonzero(totals) > 1:
            return _mean_and_deviation(counts.values[totals > 0], totals[totals > 0])
    return _mean_and_deviation(counts.values[~is_huge], counts.totals()[~is_huge])


def _mean_and_deviation(values: Array, totals: Array) -> tuple[float, float]:
    """Sum over the distinct values, so that not even rounding depends on the rows' order."""
    if len(values) < 2:
        return float(values.sum()), 0.0
    largest, rows = np.abs(values).max(), totals.sum()
    scaled = values / largest  # squares of huge values would overflow
    mean = (totals * scaled).sum() / rows
    variance = (totals * (scaled - mean) ** 2).sum() / degrees_of_freedom(rows)
    return float(mean * largest), float(np.sqrt(variance) * largest)


def degrees_of_freedom(rows: float) -> float:
    """Return the divisor of a sample variance, which stays positive under fractional weights."""
    return max(rows - 1, rows / 2)


# Cut points

# A new value often lies exactly midway between two training values. A cut just off the
# middle keeps rounding, and so the column's units, from choosing that value's bin.
NUDGE = 1e-6
_CUTS_AT_ONCE = 8192  # to stay in the cache
_MOST_CELLS = 2**23  # of values by classes; past this, MDLP cuts only between runs of values
_TAIL = 0.005  # of the rows at each end, whose far values must not set the bins' widths
_ROUNDING = 1e-9  # a cut must gain more than this


def cut_points(counts: ValueCounts, discretizer: str, bins: int) -> Array:
    """Return a column's ascending cuts."""
    values = counts.values
    if len(values) < 2:
        return np.empty(0)
    # MDLP looks at one column, and would merge levels that matter only beside another column.
    if counts.are_levels() and (len(values) <= bins or discretizer.startswith("mdlp")):
        return _midpoints(values, np.arange(len(values) - 1))
    if discretizer == "uniform":
        return values[0] + (values[-1] - values[0]) * (np.arange(1, bins) + NUDGE) / bins
    after = np.empty(0, dtype=int) if discretizer == "quantile" else _mdlp_boundaries(counts)
    if discretizer != "mdlp" and not len(after):
        after = _quantile_boundaries(counts.totals(), bins)
    return _midpoints(values, after)


def spread_cuts(counts: ValueCounts, bins: int) -> Array:
    """Return cuts halfway between quantiles and equal widths, so that the tails get bins too."""
    if len(counts.values) < 2:
        return np.empty(0)
    shares = counts.totals() / counts.totals().sum()
    low, high = counts.values[np.searchsorted(np.cumsum(shares), [_TAIL, 1 - _TAIL])]
    widths = np.gradient(counts.values.clip(low, high)) / (high - low or 1)
    return _midpoints(counts.values, _quantile_boundaries(shares + widths, bins))


def _midpoints(values: Array, after: Array) -> Array:
    """Return a cut between each of the values at the places `after` and the next."""
    return values[after] + (values[after + 1] - values[after]) * (0.5 + NUDGE)


def _quantile_boundaries(totals: Array, bins: int) -> Array:
    """Choose the boundary between distinct values that is nearest to each quantile."""
    if len(totals) <= bins:
        return np.arange(len(totals) - 1)
    below = np.cumsum(totals)[:-1]
    wanted = np.arange(1, bins) * totals.sum() / bins
    upper = np.searchsorted(below, wanted).clip(max=len(below) - 1)
    lower = (upper - 1).clip(min=0)
    return np.unique(np.where(wanted - below[lower] <= below[upper] - wanted, lower, upper))


def _mdlp_boundaries(counts: ValueCounts) -> Array:
    """Return the places of the values after which MDLP cuts."""
    classes = int(counts.labels.max()) + 1
    run = -(-len(counts.values) * classes // _MOST_CELLS)
    runs = -(-len(counts.values) // run)
    places = counts.places if run == 1 else counts.places // run
    table = np.bincount(places * classes + counts.labels, counts.weights, runs * classes)
    return (_split_recursively(table.reshape(-1, classes)) + 1) * run - 1


def _split_recursively(table: Array) -> Array:
    """Apply Fayyad and Irani's (1993) rule to counts of value by class."""
    # The best cut never parts two neighbouring values whose rows are all of one class.
    sole_class = np.where((table > 0).sum(axis=1) == 1, table.argmax(axis=1), -1)
    may_follow = (sole_class[1:] != sole_class[:-1]) | (sole_class[1:] < 0)
    ends = np.flatnonzero(np.append(may_follow, True))
    cumulative = np.zeros((table.shape[1], len(ends) + 1), dtype=table.dtype)
    cumulative[:, 1:] = np.cumsum(table.T, axis=1)[:, ends]
    n_log_n = n_log_n_up_to(table.sum())

    def information(counts: Array) -> Array:
        """Return the entropy of each column of counts, times its total."""
        return n_log_n(counts.sum(axis=0)) - n_log_n(counts).sum(axis=0)

    found, segments = [], [(0, len(ends))]
    while segments:
        start, stop = segments.pop()
        if stop - start < 2:
            continue
        first, last, remaining = cumulative[:, [start]], cumulative[:, [stop]], []
        for low in range(start + 1, stop, _CUTS_AT_ONCE):
            inner = cumulative[:, low : min(low + _CUTS_AT_ONCE, stop)]
            remaining.append(information(inner - first) + information(last - inner))
        cut = start + 1 + int(np.argmin(np.concatenate(remaining)))
        middle = cumulative[:, [cut]]
        parts = np.hstack([last - first, middle - first, last - middle])
        if _cut_pays(parts, information(parts)):
            found.append(ends[cut - 1])
            segments += [(start, cut), (cut, stop)]
    return np.array(sorted(found), dtype=int)


def _cut_pays(parts: Array, information: Array) -> bool:
    """Whether a cut gains more than it costs. `parts` is classes by the whole, left and right."""
    rows, classes = parts.sum(axis=0), (parts > 0).sum(axis=0)
    if rows[0] < 2 or not rows.all():
        return False
    all_less_sides = np.array([1, -1, -1])
    which_classes = math.log(3 ** int(classes[0]) - 2)
    code_books = all_less_sides @ (classes * information / rows)
    cost = math.log(rows[0] - 1) + which_classes - code_books
    return bool(all_less_sides @ information > cost + _ROUNDING)


def n_log_n_up_to(total: Any) -> Callable[[Array], Array]:
    """Return n log n for counts up to `total`: a look-up if they are integers, which is faster."""
    if isinstance(total, int | np.integer):
        counts = np.arange(total + 1.0)
        return xlogy(counts, counts).take
    return lambda n: xlogy(n, n)


# The names of a column's codes

_MISSING_STATE = "?"
# What XML cannot hold, or reads back as something else.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_SPELLING_ERROR = 5 * NUDGE  # so that a cut reads as the middle of two values, which it is just off
_MOST_DIGITS = 17  # enough to spell any float
_MOST_LISTED = 10  # labels in a message


def states(column: Column) -> list[Any]:
    """Name each of a column's codes: by its label, or as an interval in the column's units."""
    if isinstance(column, Categorical):
        missing = distinct_texts([*column.levels, _MISSING_STATE])[-1]
        return [*column.levels, missing][: column.size]
    edges = ["-inf", *(repr(cut).removesuffix(".0") for cut in cuts_in_units(column)), "inf"]
    return distinct_texts(f"({a}, {b}{')' if b == 'inf' else ']'}" for a, b in pairwise(edges))


def cuts_in_units(column: Numeric) -> list[float]:
    """Return the cuts in the user's units, each with as few digits as keep it in its place."""
    if column.own_cuts is not None:
        return list(column.own_cuts)
    exact = column.centre + column.scale * column.cuts
    closest = np.diff(exact).min(initial=np.inf)
    cuts = []
    for cut in exact.tolist():
        tolerance = min(_SPELLING_ERROR * min(column.scale, abs(cut)), closest / 4)
        rounded = (float(f"{cut:.{digits}g}") for digits in range(1, _MOST_DIGITS + 1))
        cuts.append(next(x for x in rounded if abs(x - cut) <= tolerance))
    return cuts


def labels_index(labels: Sequence[Any], name: Any = None) -> pd.Index:
    """Return an index that keeps every label's type, and a tuple as one label."""
    return pd.Index(labels, dtype=object, name=name, tupleize_cols=False)


def distinct_texts(labels: Iterable[object]) -> list[str]:
    """Spell each label. One that is blank, or reads like an earlier one, gets a number."""
    texts, used = [], Counter([""])
    for label in labels:
        text = stem = _UNWRITABLE.sub(lambda match: ascii(match[0])[1:-1], str(label))
        # Some readers drop outer spaces, and join inner ones.
        while used[key := " ".join(text.split())]:
            used[key] += 1
            text = f"{stem}#{used[key]}"
        used[key] = 1
        texts.append(text)
    return texts


def unknown_label(
    label: Any, known: list[Any], what: str, source: str = "Training had"
) -> ValueError:
    """Return the error for a label that is not `known`. It suggests only a like spelling.

    For True, or for 0, the nearest of "no" and "yes" would be a guess at the meaning.
    """
    if get_close_matches(str(label).casefold(), [str(x).casefold() for x in known]):
        return unknown_name(label, known, what)
    listed = ", ".join(map(repr, known[:_MOST_LISTED]))
    more = ", …" if len(known) > _MOST_LISTED else ""
    return ValueError(f"Unknown {what} {label!r}. {source} {listed}{more}.")
