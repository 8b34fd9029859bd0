"""Cut points for numeric columns."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from bcopt.aliases import Array

# A new value often lies exactly midway between two training values. A cut just off the
# middle keeps rounding, and so the column's units, from choosing that value's bin.
NUDGE = 1e-6
_CUTS_AT_ONCE = 8192  # to stay in the cache
_MOST_CELLS = 2**23  # of values by classes; past this, MDLP cuts only between runs of values
_ROUNDING = 1e-9  # a cut must gain more than this
MOST_LEVELS = 10  # a rating scale has no more values
_ROWS_PER_LEVEL = 3  # with fewer, a few odd values are just a short column of measurements


class ValueCounts(NamedTuple):
    """A column's distinct values, ascending, and each row's place among them, class and weight."""

    values: Array
    places: Array
    labels: Array
    weights: Array | None

    @classmethod
    def of(cls, x: Array, labels: Array, weights: Array | None) -> "ValueCounts":
        """Leave out the gaps of `x`."""
        if (gaps := np.isnan(x)).any():
            x, labels = x[~gaps], labels[~gaps]
            weights = None if weights is None else weights[~gaps]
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
    whole_less_sides = np.array([1, -1, -1])
    which_classes = math.log(3 ** int(classes[0]) - 2)
    code_books = whole_less_sides @ (classes * information / rows)
    cost = math.log(rows[0] - 1) + which_classes - code_books
    return bool(whole_less_sides @ information > cost + _ROUNDING)


def n_log_n_up_to(total: Any) -> Callable[[Array], Array]:
    """Return n log n for counts up to `total`: a look-up if they are integers, which is faster."""
    if isinstance(total, int | np.integer):
        whole = np.arange(total + 1.0)
        return xlogy(whole, whole).take
    return lambda n: xlogy(n, n)
