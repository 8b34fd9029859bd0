"""Least-squares regressions of a child on its parent sets, for the Gaussian scores.

`scatter` is the matrix of centred sums of squares and products. `root` is a square root of it, with
a row for each column of the table, such that root · rootᵀ = scatter.
"""

import math

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled, inner_loop, subroutine
from bcopt.network.densities import POOLED_ROWS, ROUNDING_VARIANCE
from bcopt.parent_sets import NONE
from bcopt.scores.discrete import Columns, new_parts, part_rows

# The Cholesky factorisation loses digits when its pivots cancel. If the smallest relative pivot
# times the relative residual is below this, the family is computed by Gram–Schmidt instead.
_ILL_CONDITIONED = 1e-6


@compiled
def regressions(
    scatter: Array, root: Array, rounding: float, child: int, sets: Array, wants_volume: bool
) -> tuple[Array, Array]:
    """Return the child's residual sum of squares on each set P, and log det scatter[P, P].

    Both come from the Cholesky factor L of the family's scatter matrix, ordered from the set's last
    member to its first and then the child: they are L[child, child]² and Σ log L[p, p]² over p in
    P. The log-determinant, or *log-volume*, is valid only with `wants_volume`.

    A *run* of consecutive sets that differ only in their first member shares the factor of the
    other members, its *stem*, and is finished in one pass. A parent whose pivot is at most
    `rounding` is collinear with the others, and is skipped.
    """
    width, columns = sets.shape[1], len(scatter)
    residuals, log_volumes = np.empty(len(sets)), np.zeros(len(sets))
    stem, members = np.full(width + 1, NONE), np.empty(columns, np.uint32)
    factor, basis = np.empty((width, width + 1)), np.empty((width + 1, root.shape[1]))
    work = np.empty((width + 2, columns))
    # After each member of the stem: the child's residual, the least relative pivot, the log-volume.
    left, least, log_volume = np.empty(width + 1), np.ones(width + 1), np.zeros(width + 1)
    left[0], first = scatter[child, child], 0
    while first < len(sets):
        if not width or sets[first, width - 1] == NONE:
            residuals[first], first = left[0], first + 1
            continue
        k, place = 0, width - 1
        while place and sets[first, place - 1] != NONE:
            parent = members[0] = sets[first, place]
            if stem[k] != parent:
                _eliminate(scatter, child, stem[:k], factor, members[:1], work)
                pivot, stem[k], stem[k + 1] = work[-2, 0], parent, NONE
                for j in range(k):
                    factor[k, j] = work[j, 0]
                factor[k, k] = math.sqrt(max(pivot, rounding))
                factor[k, -1] = work[-1, 0] / factor[k, k]
                left[k + 1] = left[k] - factor[k, -1] ** 2
                least[k + 1] = min(least[k], (pivot > rounding) * pivot / scatter[parent, parent])
                log_volume[k + 1] = log_volume[k] + (
                    math.log(max(pivot, rounding)) if wants_volume else 0
                )
            k, place = k + 1, place - 1

        count = _run(sets, first, place, members)
        _eliminate(scatter, child, stem[:k], factor, members[:count], work)
        for i in range(count):
            parent, pivot = members[i], max(work[-2, i], rounding)
            residual = left[k] - work[-1, i] ** 2 / pivot
            lost = _ILL_CONDITIONED * left[0]
            is_sound = (
                least[k] * residual > lost and pivot * residual > lost * scatter[parent, parent]
            )
            if is_sound and pivot > rounding:
                residuals[first + i] = residual
                if wants_volume:
                    log_volumes[first + i] = log_volume[k] + math.log(pivot)
            else:
                family = sets[first + i, place:]
                residuals[first + i], log_volumes[first + i] = _gram_schmidt(
                    root, rounding, child, family, basis
                )
        first += count
    return residuals, log_volumes


@inner_loop
def _run(sets: Array, first: int, place: int, members: Array) -> int:
    """Write the first members of the run that starts at set `first`, and return its length.

    They are at column `place` of `sets`, and go into `members`.
    """
    for count in range(min(len(sets) - first, len(members))):
        members[count] = member = sets[first + count, place]
        differences = 0
        for other in range(max(place - 1, 0), sets.shape[1]):
            differences += sets[first + count, other] != sets[first, other]
        if member == NONE or differences > (member != sets[first, place]):
            return count
    return min(len(sets) - first, len(members))


@subroutine
def _eliminate(
    scatter: Array, child: int, stem: Array, factor: Array, members: Array, work: Array
) -> None:
    """Extend the stem's Cholesky factor L by each member u, in a column of `work`.

    Row j gets L[u, j] = (scatter[u, stem[j]] − Σ_{e<j} L[u, e] L[j, e]) / L[j, j]. The last two
    rows get the entries [u, u] and [u, child] of the Schur complement, which is the scatter after
    regressing out the stem. The last column of `factor` is the child's row of L.
    """
    pivots, towards = work[-2], work[-1]
    for i, u in enumerate(members):
        pivots[i], towards[i] = scatter[u, u], scatter[child, u]
    for j in range(len(stem)):
        own, source = work[j], scatter[stem[j]]
        for i, u in enumerate(members):
            own[i] = source[u]
        for e in range(j):
            earlier, entry = work[e], factor[j, e]
            for i in range(len(members)):
                own[i] -= entry * earlier[i]
        inverse, of_child = 1 / factor[j, j], factor[j, -1]
        for i in range(len(members)):
            own[i] *= inverse
            pivots[i] -= own[i] * own[i]
            towards[i] -= own[i] * of_child


@compiled
def bic(
    scatter: Array,
    root: Array,
    rounding: float,
    child: int,
    sets: Array,
    floor: Array,
    rows: float,
    charge: float,
    shift: float,
) -> Array:
    """Return the linear Gaussian BIC of each set of k parents, on N `rows`.

        −N / 2 · (log(2π σ²) + 1) − charge · (k + 2) + shift

    σ² is the residual sum of squares over N. A set that scores below its `floor` gets minus
    infinity, which saves computing the logarithm.
    """
    scores = regressions(scatter, root, rounding, child, sets, False)[0]
    # The log-likelihood that reaches the floor, and the largest residual that gives it.
    needed, largest = np.nan, 0.0
    for i in range(len(sets)):
        padding = 0
        while padding < sets.shape[1] and sets[i, padding] == NONE:
            padding += 1
        rest = shift - charge * (sets.shape[1] - padding + 2)
        if floor[i] - rest != needed:
            needed = floor[i] - rest
            largest = rows * math.exp(-2 * needed / rows - 1) / (2 * math.pi)
        if scores[i] <= largest:
            variance = max(scores[i], rounding) / rows
            scores[i] = rest - rows / 2 * (math.log(2 * math.pi * variance) + 1)
        else:
            scores[i] = -np.inf
    return scores


@inner_loop
def _gram_schmidt(
    root: Array, rounding: float, child: int, parents: Array, basis: Array
) -> tuple[float, float]:
    """Return one family's residual sum of squares and log-determinant, by modified Gram–Schmidt.

    This works on `root`, so it is slower than the Cholesky factorisation but numerically stable.
    """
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
def grouped_log_likelihoods(
    columns: Columns, values: Array, child: int, contexts: Array, sets: Array, pooled: Array
) -> Array:
    """Return each set's conditional linear Gaussian log-likelihood.

    For set i, `contexts[i]` holds the categorical parents and `sets[i]` the numeric ones. The rows
    are grouped by the configuration of the former, and each group has its own regression on the
    latter. Sets with the same categorical parents should be consecutive, so that they share the
    grouping.
    """
    width, result, first = contexts.shape[1], np.zeros(len(sets)), 0
    parts, path = new_parts(columns, width + 1), np.empty(width + 1, np.int64)
    path[0] = len(columns.sizes) - 1  # the constant column
    while first < len(sets):
        last, depth, is_same = first, 1, True
        while is_same:
            last += 1
            for place in range(width):
                is_same &= last < len(sets) and contexts[last, place] == contexts[first, place]
        for place in range(width - 1, -1, -1):
            path[depth] = contexts[first, place]
            depth += contexts[first, place] != NONE
        part_rows(columns, parts, path[:depth])
        groups = parts.rows[depth - 1], parts.starts[depth - 1, : parts.contexts[depth - 1] + 1]
        own = slice(first, last)
        _add_groups(columns.weights, values, child, *groups, sets[own], pooled[own], result[own])
        first = last
    return result


@compiled
def _add_groups(
    weights: Array,
    values: Array,
    child: int,
    rows: Array,
    starts: Array,
    sets: Array,
    pooled: Array,
    result: Array,
) -> None:
    """Add each group's maximised Gaussian log-likelihood to each set's entry of `result`.

    A group that its regression fits exactly, such as one of equal values, would have an infinite
    likelihood. Its variance is shrunk towards `pooled`, that of the same regression on all the
    rows, with a prior weight of `POOLED_ROWS` rows.
    """
    # Only the columns that these sets hold are read, with the child first.
    place, needed, count = np.full(len(values) + 1, NONE), np.empty(len(values), np.int64), 1
    place[child], needed[0], local = 0, child, np.empty(sets.shape, np.int16)
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            if sets[i, k] != NONE and place[sets[i, k]] == NONE:
                place[sets[i, k]], needed[count], count = count, sets[i, k], count + 1
            local[i, k] = place[sets[i, k]]
    meet = np.zeros((count + 1, count + 1), np.bool_)  # whether two are parents in one set
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            for other in range(sets.shape[1]):
                meet[local[i, k], local[i, other]] = True

    scatter = np.empty((count, count))
    for group in range(len(starts) - 1):
        members, total = rows[starts[group] : starts[group + 1]], 0.0
        roots, root = np.empty(len(members)), np.empty((count, len(members)))
        for i, row in enumerate(members):
            total, roots[i] = total + weights[row], math.sqrt(weights[row])
        for v in range(count):
            own, mean = values[needed[v]], 0.0
            origin = own[members[0]]  # subtracted first, so that a constant is exactly 0
            for row in members:
                mean += weights[row] * (own[row] - origin)
            for i, row in enumerate(members):
                root[v, i] = (own[row] - origin - mean / total) * roots[i]
            for u in range(v + 1):
                if u == 0 or meet[u, v]:
                    scatter[u, v] = scatter[v, u] = _dot(root[u], root[v])
        rounding = ROUNDING_VARIANCE * total
        residuals = regressions(scatter, root, rounding, 0, local, False)[0]
        for i in range(len(sets)):
            variance = residuals[i] / total
            if residuals[i] <= rounding:
                borrowed = pooled[i] * POOLED_ROWS / (total + POOLED_ROWS)
                variance = max(borrowed, ROUNDING_VARIANCE)
            result[i] -= total / 2 * (math.log(2 * math.pi * variance) + 1)
