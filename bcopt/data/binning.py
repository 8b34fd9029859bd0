"""Cut points for numeric columns."""

import numpy as np
from scipy.special import xlogy

from bcopt._types import Array

# A new value often lies exactly midway between two training values. A cut just off the
# middle keeps rounding, and so the column's units, from choosing that value's bin.
_NUDGE = 1e-6


def cut_points(x: Array, y: Array, discretizer: str, bins: int) -> Array:
    """Return the ascending cuts of `x`, which has no gaps; `y` holds the class codes."""
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(values) < 2:
        return np.empty(0)
    if discretizer == "uniform":
        return values[0] + (values[-1] - values[0]) * (np.arange(1, bins) + _NUDGE) / bins
    if discretizer == "quantile":
        after = _quantile_boundaries(counts, bins)
    else:
        classes = int(y.max()) + 1
        table = np.bincount(inverse * classes + y, minlength=len(values) * classes)
        after = _mdlp_boundaries(table.reshape(-1, classes))
        if discretizer == "mdlp or quantile" and not len(after):
            after = _quantile_boundaries(counts, bins)
    return values[after] + (values[after + 1] - values[after]) * (0.5 + _NUDGE)


def _quantile_boundaries(counts: Array, bins: int) -> Array:
    """Choose the boundary between distinct values that is nearest to each quantile."""
    if len(counts) <= bins:
        return np.arange(len(counts) - 1)
    below = np.cumsum(counts)[:-1]
    wanted = np.arange(1, bins) * counts.sum() / bins
    return np.unique(np.abs(below - wanted[:, None]).argmin(axis=1))


def _mdlp_boundaries(table: Array) -> Array:
    """Split recursively by Fayyad and Irani's (1993) rule, on counts of value by class."""
    cumulative = np.vstack([np.zeros(table.shape[1]), np.cumsum(table, axis=0)])
    found, segments = [], [(0, len(table))]
    while segments:
        start, stop = segments.pop()
        if stop - start < 2:
            continue
        whole = cumulative[stop] - cumulative[start]
        left = cumulative[start + 1 : stop] - cumulative[start]
        best = int(np.argmin(_information(left) + _information(whole - left)))
        parts = np.array([whole, left[best], whole - left[best]])
        information, rows, present = _information(parts), parts.sum(1), (parts > 0).sum(1)
        signs = np.array([1, -1, -1])
        description = np.log(float(3 ** int(min(present[0], 600)) - 2))
        cost = np.log(rows[0] - 1) + description - signs @ (present * information / rows)
        if signs @ information > cost + 1e-9:
            found.append(start + best)
            segments += [(start, start + best + 1), (start + best + 1, stop)]
    return np.array(sorted(found), dtype=int)


def _information(counts: Array) -> Array:
    """Return the entropy of each row of counts, times its total."""
    total = counts.sum(axis=1)
    return xlogy(total, total) - xlogy(counts, counts).sum(axis=1)
