"""The BIC of a numeric child."""

from collections import defaultdict

import numpy as np

from bcopt import clock, parent_sets
from bcopt.aliases import Array
from bcopt.data.cells import configurations
from bcopt.data.columns import Numeric
from bcopt.data.encoded import EncodedTable
from bcopt.distributions.gaussian import VARIANCE_FLOOR

_RIDGE = 1e-10  # in units of a column's variance, so that copied columns leave a factorisation


def gaussian_bic(table: EncodedTable, codes: Array, sizes: Array, child: int, sets: Array) -> Array:
    """Regress the child on its numeric parents, within the strata of its categorical ones.

    The likelihood is in the child's own units. A missing value counts as the mean.
    """
    continuous, batches = set(table.continuous), defaultdict(list)
    for i, parents in enumerate(parent_sets.to_tuples(sets)):
        numeric = [*(u for u in parents if u in continuous), child]
        context = tuple(u for u in parents if u not in table.rows.values)
        batches[context, len(numeric)].append((i, numeric))

    result = np.zeros(len(sets))
    for (context, width), batch in batches.items():
        clock.running().check()
        chosen, columns = (np.array(part) for part in zip(*batch, strict=True))
        needed, places = np.unique(columns, return_inverse=True)
        points = np.nan_to_num([table.rows.values[v] for v in needed])
        widths = sizes[list(context)]
        strata, count = configurations([codes[u] for u in context], widths.tolist(), len(table))
        for rows in (strata == stratum for stratum in range(count)):
            own = points[:, rows], table.weights[rows], places.reshape(columns.shape)
            result[chosen] += _log_likelihoods(*own)
        result[chosen] -= np.log(table.total) / 2 * widths.prod(dtype=float) * (width + 1)
    # From standard units back to the child's own.
    column = table.columns[child]
    assert isinstance(column, Numeric)
    return result - table.total * np.log(column.scale)


def _log_likelihoods(points: Array, weights: Array, columns: Array) -> Array:
    """Regress the last of each row of `columns` on the others."""
    rows = weights.sum()
    if rows <= columns.shape[1] + 1:  # too few to regress: score them as standard normal
        return -0.5 * ((points**2 @ weights)[columns[:, -1]] + rows * np.log(2 * np.pi))
    covariance = np.atleast_2d(np.cov(points, bias=True, aweights=weights))
    covariance += _RIDGE * np.eye(len(points))
    factors = np.linalg.cholesky(covariance[columns[:, :, None], columns[:, None, :]])
    variance = np.maximum(factors[:, -1, -1] ** 2, VARIANCE_FLOOR)
    return -0.5 * rows * (np.log(2 * np.pi * variance) + 1)
