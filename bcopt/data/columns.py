"""One column's encoding: a `Categorical` with its levels, or a `Numeric` with its scale and bins.

A column is fitted to the training rows, and then encodes any later ones as integer codes. After the
two classes come the discretisers, and the state names that users see for the codes.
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
LEAST_ROWS = 3  # a stored mean needs this many distinct rows, or it would disclose their values
WEIGHT_DIGITS = 6  # decimals to which sums of weights are rounded before they are compared
MOST_DISCRETE_VALUES = 10  # a numeric column with more values is never treated as a rating scale


# Categorical columns


@dataclass
class Categorical:
    """A column of labels. `missing_code` is the code that a missing value gets.

    `levels` are the labels that training saw. `unused` counts those that the dtype declares but no
    row has. They add to the column's arity in parent-set scores and matter nowhere else, so a model
    file does not hold them.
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
        """Whether cleaning dropped the column. An all-missing one differs by `missing_code` 0."""
        return not self.levels and self.missing_code == UNOBSERVED

    def encode(self, series: pd.Series) -> Array:
        """Return the codes of new rows. A label that matches no training level is unobserved."""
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
        """Return the column with the new labels of `series` added, and a map of old codes to new.

        The map's last entry sends `UNOBSERVED` to itself. A dropped column is unchanged, and so is
        a constant one whose new values are near-unique, like identifiers.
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
    """Return each row's 1-based position among the labels, or 0 if missing, and the labels."""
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
# An extreme outlier, or *huge* cell, lies this many times farther from the median than the typical
# value does. Standardising with it would leave the other values three of a double's sixteen digits.
HUGE = 1e13
_ROWS_PER_LEVEL = 3  # with fewer, unevenly spaced values are measurements, and not levels


class ValueCounts(NamedTuple):
    """A column's sorted distinct values, and each row's index among them, class and weight."""

    values: Array
    places: Array
    labels: Array
    weights: Array | None

    @classmethod
    def of(cls, x: Array, labels: Array, weights: Array | None) -> "ValueCounts":
        """Tabulate the rows in which `x` is not missing."""
        if (missing := np.isnan(x)).any():
            x, labels = x[~missing], labels[~missing]
            weights = None if weights is None else weights[~missing]
        values, places = np.unique(x, return_inverse=True)
        return cls(values, places, labels, weights)

    def totals(self) -> Array:
        """Return the weight of each value."""
        return np.bincount(self.places, self.weights, len(self.values))

    def are_levels(self) -> bool:
        """Whether the column is discrete: a few values that lie on a grid or that recur."""
        if not 2 < len(self.values) <= MOST_DISCRETE_VALUES:
            return len(self.values) <= MOST_DISCRETE_VALUES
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
    integer: bool = False  # whether every value seen is an integer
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
        """Whether each bin holds a single known value, so that its counts survive rebinning."""
        if self.levels is None or self.own_cuts is not None:
            return False
        codes = self.bin(self.standard(np.array(self.levels)))
        return not self.levels or codes.tolist() == list(range(self.size))

    def widened(self, series: pd.Series, labels: Array, weights: Array) -> tuple["Numeric", Array]:
        """Return the column updated for the values of `series`, and a map of old codes to new.

        The map's last entry sends `UNOBSERVED` to itself. A constant or empty column gets its scale
        once it varies. Each new value of a discrete column gets its own bin, up to
        `MOST_DISCRETE_VALUES`.
        """
        x, old = _numbers(self.name, series), np.array(self.levels or [])
        seen = x[~np.isnan(x)]
        column = replace(self, integer=self.integer and not (seen % 1).any())
        codes: Array = np.arange(self.size)
        if self.levels is not None and len(values := np.union1d(old, seen)) > len(old):
            column.levels = values.tolist() if len(values) <= MOST_DISCRETE_VALUES else None
            if self.has_a_bin_per_level:
                # The counts of the old levels are not available here, so each counts as one row.
                counts = ValueCounts.of(
                    np.append(old, x),
                    np.append(np.zeros(len(old), dtype=labels.dtype), labels),
                    np.append(np.ones(len(old)), weights),
                )
                column._rebin(counts)
                codes = column.bin(column.standard(old)) if len(old) else np.array([UNOBSERVED])
        return column, np.append(codes, UNOBSERVED).astype(np.int16)

    def _rebin(self, counts: ValueCounts) -> None:
        is_huge = _are_huge(counts.values)
        if not self.scale:  # an existing scale must stay, since fitted regressions use it
            self.centre, self.scale = _centre_and_scale(counts, is_huge)
        ordinary = self.standard(counts.values[~is_huge])
        self.extent = float(ordinary[0]), float(ordinary[-1])
        counts = counts._replace(values=self.standard(counts.values))
        self.cuts = cut_points(
            counts, "quantile" if self.levels else "mdlp or quantile", MOST_DISCRETE_VALUES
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
    """Mark the extreme outliers among sorted distinct values, such as the fill value 9.97e36."""
    if len(values) < 3 or values[-1] / HUGE - values[0] / HUGE < np.diff(values / 2).min():
        return np.zeros(len(values), dtype=bool)
    # Of two middle values, take the smaller in magnitude, since the other may be an outlier.
    median = min(values[(len(values) - 1) // 2], values[len(values) // 2], key=abs)
    distances = np.abs(values / 2 - median / 2)  # halved, so that they cannot overflow
    usual = np.partition(distances, len(values) // 2)[len(values) // 2]
    # A spread that is only rounding error, as between 0.1 + 0.2 and 0.3, must not set the scale.
    return np.asarray(distances / HUGE > max(usual, abs(median) * _ROUNDING))


def huge_cell_error(what: str, name: Name, row: int, value: float) -> ValueError:
    return ValueError(
        f"{what} cannot take column {name!r}: row {row} holds {value:g}, which leaves the other "
        "values no precision. If it marks a missing value, replace it with NaN, or list it in "
        "--gaps."
    )


def _centre_and_scale(counts: ValueCounts, is_huge: Array) -> tuple[float, float]:
    """Return the mean and standard deviation, without huge cells and very small classes.

    Otherwise a small class's mean, which the model withholds, could be recovered from the overall
    mean and the other classes' means. Small classes are kept if the rest of the column is constant.
    """
    members = np.bincount(counts.labels, counts.weights).round(WEIGHT_DIGITS)
    if ((members > 0) & (members < LEAST_ROWS)).any():
        kept = members[counts.labels] >= LEAST_ROWS
        weights = None if counts.weights is None else counts.weights[kept]
        totals = np.bincount(counts.places[kept], weights, len(counts.values)) * ~is_huge
        if np.count_nonzero(totals) > 1:
            return _mean_and_deviation(counts.values[totals > 0], totals[totals > 0])
    return _mean_and_deviation(counts.values[~is_huge], counts.totals()[~is_huge])


def _mean_and_deviation(values: Array, totals: Array) -> tuple[float, float]:
    """Return the weighted mean and sample standard deviation of sorted distinct values.

    Summing over those, and not over rows, makes even the rounding independent of the rows' order.
    """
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
# The size limit of MDLP's table of values by classes. Past it, adjacent values are pooled.
_MOST_CELLS = 2**23
_TAIL = 0.005  # share of the rows in each tail that is ignored in setting the bins' widths
_ROUNDING = 1e-9  # a cut must gain more than this


def cut_points(counts: ValueCounts, discretizer: str, bins: int) -> Array:
    """Return a column's ascending cut points, by equal widths, quantiles or MDLP.

    `discretizer` is "uniform", "quantile", "mdlp", or "mdlp or quantile", which falls back on
    quantiles if MDLP finds no cut. A discrete column gets one bin per value, under MDLP or if
    `bins` allows.
    """
    values = counts.values
    if len(values) < 2:
        return np.empty(0)
    # MDLP is univariate, so it would merge levels that matter only jointly with another column.
    if counts.are_levels() and (len(values) <= bins or discretizer.startswith("mdlp")):
        return _midpoints(values, np.arange(len(values) - 1))
    if discretizer == "uniform":
        return values[0] + (values[-1] - values[0]) * (np.arange(1, bins) + NUDGE) / bins
    after = np.empty(0, dtype=int) if discretizer == "quantile" else _mdlp_boundaries(counts)
    if discretizer != "mdlp" and not len(after):
        after = _quantile_boundaries(counts.totals(), bins)
    return _midpoints(values, after)


def blended_cuts(counts: ValueCounts, bins: int) -> Array:
    """Return cut points that blend equal-frequency and equal-width binning.

    They are the quantiles of an equal mixture of the empirical distribution and a uniform one on
    its trimmed range, so that the tails get bins too. This rule is bcopt's own.
    """
    if len(counts.values) < 2:
        return np.empty(0)
    shares = counts.totals() / counts.totals().sum()
    low, high = counts.values[np.searchsorted(np.cumsum(shares), [_TAIL, 1 - _TAIL])]
    widths = np.gradient(counts.values.clip(low, high)) / (high - low or 1)
    return _midpoints(counts.values, _quantile_boundaries(shares + widths, bins))


def _midpoints(values: Array, after: Array) -> Array:
    """Return the cut between values[i] and values[i + 1] for each index i in `after`."""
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
    """Return the indices of the distinct values after which MDLP cuts."""
    classes = int(counts.labels.max()) + 1
    run = -(-len(counts.values) * classes // _MOST_CELLS)
    runs = -(-len(counts.values) // run)
    places = counts.places if run == 1 else counts.places // run
    table = np.bincount(places * classes + counts.labels, counts.weights, runs * classes)
    return (_split_recursively(table.reshape(-1, classes)) + 1) * run - 1


def _split_recursively(table: Array) -> Array:
    """Discretise by MDLP (Fayyad and Irani, 1993), and return the rows after which to cut.

    `table` holds counts of ascending values by classes. Each interval is split at the cut that
    minimises the class entropy of its two sides, for as long as `_passes_mdl_test` accepts that
    cut.
    """
    # Only boundary points are candidates: the best cut never separates two adjacent values whose
    # rows all have the same class.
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
        if _passes_mdl_test(parts, information(parts)):
            found.append(ends[cut - 1])
            segments += [(start, cut), (cut, stop)]
    return np.array(sorted(found), dtype=int)


def _passes_mdl_test(parts: Array, information: Array) -> bool:
    """Apply the MDL stopping criterion of Fayyad and Irani (1993) to one cut.

    An interval has N rows, k classes and the class entropy H, and its sides have N_i, k_i and H_i.
    The cut is accepted if

        N H − N_1 H_1 − N_2 H_2 > log(N − 1) + log(3^k − 2) − (k H − k_1 H_1 − k_2 H_2)

    The columns of `parts` are the class counts of the interval and of its left and right sides.
    `information` holds N H for each of the three.
    """
    rows, classes = parts.sum(axis=0), (parts > 0).sum(axis=0)
    if rows[0] < 2 or not rows.all():
        return False
    all_less_sides = np.array([1, -1, -1])
    which_classes = math.log(3 ** int(classes[0]) - 2)
    code_books = all_less_sides @ (classes * information / rows)
    cost = math.log(rows[0] - 1) + which_classes - code_books
    return bool(all_less_sides @ information > cost + _ROUNDING)


def n_log_n_up_to(total: Any) -> Callable[[Array], Array]:
    """Return the function n log n for counts up to `total`, as a look-up if it is an integer."""
    if isinstance(total, int | np.integer):
        counts = np.arange(total + 1.0)
        return xlogy(counts, counts).take
    return lambda n: xlogy(n, n)


# The names of a column's codes

_MISSING_STATE = "?"
# What XML cannot hold, or reads back as something else.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# The relative error allowed in a printed cut, so that it shows the midpoint without the NUDGE.
_SPELLING_ERROR = 5 * NUDGE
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
    """Return the cuts in the column's own units, rounded to the fewest digits within tolerance."""
    if column.own_cuts is not None:
        return list(column.own_cuts)
    unrounded = column.centre + column.scale * column.cuts
    closest = np.diff(unrounded).min(initial=np.inf)
    cuts = []
    for cut in unrounded.tolist():
        tolerance = min(_SPELLING_ERROR * min(column.scale, abs(cut)), closest / 4)
        rounded = (float(f"{cut:.{digits}g}") for digits in range(1, _MOST_DIGITS + 1))
        cuts.append(next(x for x in rounded if abs(x - cut) <= tolerance))
    return cuts


def labels_index(labels: Sequence[Any], name: Any = None) -> pd.Index:
    """Return an index that keeps every label's type, and a tuple as one label."""
    return pd.Index(labels, dtype=object, name=name, tupleize_cols=False)


def distinct_texts(labels: Iterable[object]) -> list[str]:
    """Return a distinct string for each label. A blank or repeated one gets a suffix like "#2"."""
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
    """Return the error for a label that is not `known`, with a suggestion if one is spelled alike.

    Otherwise it lists the known labels: to suggest "no" or "yes" for True or 0 would be a guess.
    """
    if get_close_matches(str(label).casefold(), [str(x).casefold() for x in known]):
        return unknown_name(label, known, what)
    listed = ", ".join(map(repr, known[:_MOST_LISTED]))
    more = ", …" if len(known) > _MOST_LISTED else ""
    return ValueError(f"Unknown {what} {label!r}. {source} {listed}{more}.")
