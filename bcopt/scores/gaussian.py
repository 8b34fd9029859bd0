"""The regressions behind the Gaussian parent-set scores: what parents leave of a child's scatter.

A matrix `root` has a row for each column of the table, such that root · rootᵀ is the scatter
matrix.
"""

import math

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled, inner_loop
from bcopt.network.densities import POOLED_ROWS, ROUNDING_VARIANCE
from bcopt.parent_sets import NONE
from bcopt.scores.discrete import Columns, new_parts, part_rows

# Cholesky's method loses as many digits as its pivots cancel. Past this share, so would a score.
_ILL_CONDITIONED = 1e-6


@compiled
def regressions(
    scatter: Array, root: Array, rounding: float, child: int, sets: Array, wants_volume: bool
) -> tuple[Array, Array]:
    """Return the child's residual sum of squares on each set, and log |scatter of the set|.

    This is the Cholesky factorisation of each family, from the set's last member to its first and
    then the child. A set reuses the rows that it shares with the set before it. A sum of squares
    under `rounding` counts as 0.
    """
    width = sets.shape[1]
    residuals, log_volumes = np.empty(len(sets)), np.zeros(len(sets))
    path, factor, of_child = np.full(width + 1, NONE), np.empty((width, width)), np.empty(width)
    # After each number of parents: the child's residual, the least relative pivot, the log-volume.
    left, least, log_volume = np.empty(width + 1), np.ones(width + 1), np.zeros(width + 1)
    left[0], basis = scatter[child, child], np.empty((width + 1, root.shape[1]))
    for i in range(len(sets)):
        k = 0
        while k < width and sets[i, width - 1 - k] != NONE:
            parent = sets[i, width - 1 - k]
            if path[k] != parent:
                path[k], path[k + 1] = parent, NONE
                pivot, towards = scatter[parent, parent], scatter[child, parent]
                for j in range(k):
                    entry = scatter[path[j], parent]
                    for earlier in range(j):
                        entry -= factor[k, earlier] * factor[j, earlier]
                    factor[k, j] = entry = entry / factor[j, j]
                    pivot -= entry * entry
                    towards -= entry * of_child[j]
                factor[k, k] = math.sqrt(max(pivot, rounding))
                of_child[k] = towards / factor[k, k]
                left[k + 1] = left[k] - of_child[k] ** 2
                share = pivot / scatter[parent, parent] if pivot > rounding else 0.0
                least[k + 1] = min(least[k], share)
                if wants_volume:
                    log_volume[k + 1] = log_volume[k] + 2 * math.log(factor[k, k])
            k += 1
        if least[k] * left[k] > _ILL_CONDITIONED * left[0]:
            residuals[i], log_volumes[i] = left[k], log_volume[k]
        else:
            residuals[i], log_volumes[i] = _gram_schmidt(root, rounding, child, path[:k], basis)
    return residuals, log_volumes


@inner_loop
def _gram_schmidt(
    root: Array, rounding: float, child: int, parents: Array, basis: Array
) -> tuple[float, float]:
    """Return the same for one family by the modified Gram–Schmidt process, which is stable."""
    count, log_volume, squares = 0, 0.0, 0.0
    for k in range(len(parents) + 1):
        source, vector = root[parents[k] if k < len(parents) else child], basis[count]
        for i in range(len(vector)):
            vector[i] = source[i]
        for j in range(count):
            along = _dot(vector, basis[j])
            for i in range(len(vector)):
                vector[i] -= along * basis[j, i]
        squares = _dot(vector, vector)
        if k < len(parents) and squares > rounding:  # otherwise the earlier parents span this one
            for i in range(len(vector)):
                vector[i] /= math.sqrt(squares)
            count += 1
            log_volume += math.log(squares)
    return squares, log_volume


@inner_loop
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def log_likelihoods_in_groups(
    columns: Columns, values: Array, context: Array, sets: Array, pooled: Array
) -> Array:
    """Regress the last of some columns' `values` on each set of them, in each group of rows.

    The groups are the combinations of the categorical columns of `context`. A group that its
    regression fits exactly, such as one of equal values, has no variance of its own. It borrows a
    few rows of the `pooled` variance, which is that of the same regression on all the rows.
    """
    parts, result = new_parts(columns, len(context)), np.zeros(len(sets))
    part_rows(columns, parts, context)
    rows, starts, count = parts.rows[-1], parts.starts[-1], len(values)
    scatter = np.empty((count, count))
    for group in range(parts.contexts[-1]):
        members, total = rows[starts[group] : starts[group + 1]], 0.0
        for row in members:
            total += columns.weights[row]
        root = np.empty((count, len(members)))
        for v in range(count):
            origin, mean = values[v, members[0]], 0.0  # from there, equal values are exactly 0
            for row in members:
                mean += columns.weights[row] * (values[v, row] - origin) / total
            for i, row in enumerate(members):
                root[v, i] = (values[v, row] - origin - mean) * math.sqrt(columns.weights[row])
            for u in range(v + 1):
                scatter[u, v] = scatter[v, u] = _dot(root[u], root[v])
        rounding = ROUNDING_VARIANCE * total
        residuals = regressions(scatter, root, rounding, count - 1, sets, False)[0]
        for i in range(len(sets)):
            variance = residuals[i] / total
            if residuals[i] <= rounding:
                borrowed = pooled[i] * POOLED_ROWS / (total + POOLED_ROWS)
                variance = max(borrowed, ROUNDING_VARIANCE)
            result[i] -= total / 2 * (math.log(2 * math.pi * variance) + 1)
    return result
