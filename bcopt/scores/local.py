"""Scores of a child and its parents, higher being better.

The public functions come first. Then come the scores on counts, whose sums are in `cell_sums.py`,
and the Gaussian scores, which read a scatter matrix.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.special import gammaln

from bcopt import limits, parent_sets
from bcopt.aliases import Array, Name
from bcopt.arguments import unknown_name, whole_number
from bcopt.data.columns import Numeric
from bcopt.data.counting import configurations
from bcopt.data.dataset import Dataset
from bcopt.network.densities import VARIANCE_FLOOR
from bcopt.parent_sets import NONE, SetIndex
from bcopt.scores.cell_sums import cell_sums, levels_of

Family: TypeAlias = tuple[int, tuple[int, ...]]
Score: TypeAlias = str | Callable[[Dataset, Name, tuple[Name, ...]], float]

NAMES = ("loglik", "aic", "bic", "mdl", "bdeu", "k2", "loo", "gaussian_bic", "bge")
_RIDGE = 1e-10  # in units of a column's variance, so that copied columns leave a factorisation
_RESOLVED = 1e-13  # of a column's scatter: a smaller prior would be lost in its rounding
_ENTRIES_AT_ONCE = 2**16  # of the small matrices that are factorised together, in the cache


def family_score(
    data: Dataset,
    child: Name,
    parents: Sequence[Name],
    score: str = "bic",
    ess: float = 1.0,
    *,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
) -> float:
    """Return one family's score.

    Parameters
    ----------
    data : Dataset
    child : name
    parents : list of names
    score, ess, alpha_mu, alpha_w
        As for `objectives.FamilyScore`.

    Returns
    -------
    float
    """
    names = [parents] if isinstance(parents, str) else parents
    sets = parent_sets.from_lists([list(map(data._nodes.position, names))])
    return float(
        family_scores(data, child, sets, score, ess, alpha_mu=alpha_mu, alpha_w=alpha_w)[0]
    )


def family_scores(
    data: Dataset,
    child: Name,
    sets: Array,
    score: Score = "bic",
    ess: float = 1.0,
    *,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
    floor: Any = -np.inf,
) -> Array:
    """Score many parent sets of one child. Each set of columns is counted once for a table.

    Parameters
    ----------
    data : Dataset
    child : name
    sets : ndarray
        A row for each set, of positions in ``data.nodes``, with -1 where a set has fewer. This is
        what `View.parent_array` returns.
    score, ess, alpha_mu, alpha_w
        As for `objectives.FamilyScore`.
    floor : float or array
        The score that each set must beat to be of use, as `View.family_sum` supplies it. A set
        that cannot, by a bound on AIC, BIC or BDeu, is not counted and gets minus infinity.

    Returns
    -------
    ndarray
        A score for each set.

    Raises
    ------
    ValueError
        If the score is unknown, or does not suit a column, or a set holds the child. Also if a
        family has missing values that the table ignores: `bcopt.solve` completes those.
    """
    v, sets = data._nodes.position(child), parent_sets.checked(np.asarray(sets), len(data.nodes))
    if (sets == v).any():
        raise ValueError(f"{child!r} cannot be its own parent.")
    if not callable(score) and score not in NAMES:
        raise unknown_name(score, NAMES, "score")
    if not ess > 0:
        raise ValueError(f"ess must be positive, not {ess!r}.")
    reads_numbers = score in ("gaussian_bic", "bge")
    if callable(score) and data._settings.missing == "ignore":
        reads_numbers = data._settings.density != "discrete"
    data._require_complete(v, sets, reads_numbers)
    with limits.running_stopwatch().phase("coefficients"):
        if callable(score):
            return _own_scores(data, child, sets, score)
        data = data._for_score(v)
        if not data._counts.table.total:  # `take` has kept only rows in which the child was set
            return np.zeros(len(sets))
        if score == "bge":
            return _bge(data, v, sets, alpha_mu, alpha_w)
        if score == "gaussian_bic" and v in data._counts.table.continuous:
            return _gaussian_bic(data, v, sets)
        floor = np.broadcast_to(floor, len(sets))
        return _discrete_scores(data, v, sets, score.removeprefix("gaussian_"), ess, floor)


def local_scores(
    data: Dataset,
    score: Score = "bic",
    max_parents: int = 2,
    *,
    ess: float = 1.0,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
    prune: bool = False,
    within: float | None = None,
) -> dict[Name, dict[tuple[Name, ...], float]]:
    """Score every parent set of every node, the class being a node like any other.

    Parameters
    ----------
    data : Dataset
    score, ess, alpha_mu, alpha_w
        As for `objectives.FamilyScore`.
    max_parents : int
    prune : bool
        Whether to leave out each set that a subset scores as well as. That keeps the best network,
        but perhaps not the best under a constraint.
    within : float, optional
        Prune only the sets that a subset beats by more than this. That keeps every network that
        `bcopt.near_optimal` lists with the same margin.

    Returns
    -------
    dict
        ``{child: {(parent, ...): score}}``, for `objectives.ListedScores` and `bcopt.write_scores`.

    Raises
    ------
    ValueError
        If there are too many sets, or `within` is negative. Also if the table ignores missing
        values, since its scores would invent arcs.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> len(bcopt.scores.local_scores(data, "bdeu", max_parents=2)["class"])
    11
    """
    if within is not None and not 0 <= within < math.inf:
        raise ValueError(f"within is a finite margin from 0, not {within!r}.")
    names, n, prune = data.nodes, len(data.nodes), prune or within is not None
    sizes = range(min(whole_number("max_parents", max_parents), n - 1) + 1)
    count, remedy = n * parent_sets.count(n - 1, sizes), "Lower max_parents"
    limits.check(count, limits.SCORED_SETS, "parent sets", f"{remedy}.")
    if not prune:
        limits.check(count, limits.PARENT_SETS, "parent sets", f"{remedy}, or pass prune=True.")
    table = {}
    for v, child in enumerate(names):
        others = np.delete(np.arange(n), v)
        sets = parent_sets.joined([parent_sets.subsets(others, size) for size in sizes])
        scorer = partial(
            family_scores, data, child, score=score, ess=ess, alpha_mu=alpha_mu, alpha_w=alpha_w
        )
        sets, values = _unbeaten(sets, scorer, n, within) if prune else (sets, scorer(sets))
        keys = (tuple(names[u] for u in parents) for parents in parent_sets.to_tuples(sets))
        table[child] = dict(zip(keys, values.tolist(), strict=True))
    return table


def _unbeaten(
    sets: Array, scorer: Callable[..., Array], nodes: int, margin: float | None
) -> tuple[Array, Array]:
    """Return the sets that pruning leaves, and their scores."""
    values = np.empty(len(sets))

    def gain_of(rows: Array, floor: Array) -> Array:
        values[rows] = scorer(sets[rows], floor=floor)
        return values[rows]

    kept = ~parent_sets.prune(sets, gain_of, np.ones(nodes, dtype=bool), margin)
    return sets[kept], values[kept]


def _own_scores(data: Dataset, child: Name, sets: Array, score: Any) -> Array:
    # The function is kept with its values so that its id cannot pass to another object.
    _, known = data._counts.cached(("score", id(score), child), lambda: (score, {}))
    wanted, stopwatch = parent_sets.to_tuples(sets), limits.running_stopwatch()
    for parents in wanted:
        if parents not in known:
            stopwatch.check()
            known[parents] = score(data, child, tuple(data.nodes[u] for u in parents))
    return np.array([known[parents] for parents in wanted], dtype=float)


def _discrete_scores(
    data: Dataset, child: int, sets: Array, score: str, ess: float, floor: Array
) -> Array:
    """Add a term for each cell of the family's table, and subtract one for each of its parents'.

    A log-likelihood is at most 0, so AIC and BIC are at most minus their charge for parameters
    (de Campos and Ji, JMLR 2011). A set whose charge alone sinks it is not counted.
    """
    arities = levels_of(data).arities
    values, charges = float(arities[child]), np.zeros(len(sets))
    hopeful = np.ones(len(sets), dtype=bool)
    if score in ("aic", "bic", "mdl"):
        each = 1 if score == "aic" else np.log(data._counts.table.total) / 2
        charges = each * (values - 1) * _cells(sets, arities)
        hopeful = ~(-charges <= floor)
    elif score == "bdeu":
        hopeful = ~_sunk_by_filled_cells(data, child, sets, floor)

    # The term of a family's cell, and that of its parents' cell.
    kind, own, of_parents = {
        "bdeu": ("bdeu", ess, ess),
        "k2": ("k2", 1.0, values),
        "loo": ("likelihood", 0.0, values - 1),
    }.get(score, ("likelihood", 0.0, 0.0))
    result, sets = np.full(len(sets), -np.inf), sets.compress(hopeful, axis=0)
    with_child = cell_sums(data, kind, own).of(parent_sets.including(sets, child))
    result[hopeful] = with_child - cell_sums(data, kind, of_parents).of(sets)
    return result - charges


def _cells(sets: Array, arities: Array) -> Array:
    """Count the cells in the table of each set."""
    factors = np.append(arities, 1.0)  # the last is for padding
    return math.prod(map(factors.take, sets.T), start=np.ones(len(sets)))


def _sunk_by_filled_cells(data: Dataset, child: int, sets: Array, floor: Array) -> Array:
    """Mark the sets whose BDeu cannot pass their floor, judging by subsets of their parents.

    The first row to fall into a cell has a probability of at most 1 / r, for a child of r values,
    and more parents fill no fewer cells. So BDeu ≤ −(filled cells) · log r, which is the bound f of
    Correia, Cussens and de Campos (AISTATS 2020). It is false if a row may count as a fraction.
    """
    levels, weights = levels_of(data), data._counts.table.uneven_weights
    sunk, cost = np.zeros(len(sets), dtype=bool), np.log(levels.arities[child])
    if not (floor > -np.inf).any() or (weights is not None and (weights % 1).any()):
        return sunk
    first = sets.shape[1] - parent_sets.sizes(sets).max()
    most = np.minimum(_cells(sets[:, first + 1 :], levels.sizes) * levels.sizes[child], len(data))
    rows = np.flatnonzero(-cost * most <= floor)
    # Many sets share their last few parents, so the smallest subsets are tried first.
    for place in range(sets.shape[1] - 1, first, -1):
        subsets = parent_sets.including(sets[rows, place:], child)
        sunk[rows] = -cost * cell_sums(data, "filled", 0.0).of(subsets) <= floor[rows]
        rows = rows[~sunk[rows]]
    return sunk


def _gaussian_bic(data: Dataset, child: int, sets: Array) -> Array:
    """Regress the child on its numeric parents, within the strata of its categorical ones.

    The likelihood is in the child's own units.
    """
    table, (codes, sizes, _) = data._counts.table, levels_of(data)
    result = np.zeros(len(sets))
    for context, rows, numeric in _by_context(data, sets):
        families = np.column_stack([numeric, np.full(len(rows), child)])
        widths = sizes[context]
        if context or table.total <= families.shape[1] + 1:
            needed, places = np.unique(families, return_inverse=True)
            points = np.array([table.rows.values[v] for v in needed])
            strata, count = configurations(list(codes[context]), widths.tolist(), len(table))
            for own in (strata == stratum for stratum in range(count)):
                stratum = points[:, own], table.weights[own], places.reshape(families.shape)
                result[rows] += _stratum_log_likelihoods(*stratum)
        else:
            places = np.searchsorted(table.continuous, families)
            result[rows] = _log_likelihoods(_covariance_of_all(data), table.total, places)
        result[rows] -= np.log(table.total) / 2 * widths.prod(dtype=float) * (families.shape[1] + 1)
    # From standard units back to the child's own.
    column = table.columns[child]
    assert isinstance(column, Numeric)
    return result - table.total * np.log(column.scale)


def _by_context(data: Dataset, sets: Array) -> Iterator[tuple[list[int], Array, Array]]:
    """Group the sets that have the same categorical members, and equally many numeric ones.

    Yields the former, the rows of the group, and the latter. A constant number is neither.
    """
    table, nodes = data._counts.table, np.arange(len(data.nodes))
    if len(table.continuous) == len(nodes):
        for size, rows in parent_sets.by_size(sets):
            yield [], rows, sets[rows, sets.shape[1] - size :]
        return
    # The last entry of each is for padding.
    is_numeric = np.append(np.isin(nodes, table.continuous), False)
    is_categorical = np.append(~np.isin(nodes, list(table.rows.values)), False)
    numeric, contexts = (
        np.sort(np.where(marks[sets], sets, NONE), axis=1) for marks in (is_numeric, is_categorical)
    )
    for size, rows in parent_sets.by_size(numeric):
        first = SetIndex(contexts[rows]).find(contexts[rows])
        order = np.argsort(first, kind="stable")
        for group in np.split(rows[order], np.flatnonzero(np.diff(first[order])) + 1):
            context = contexts[group[0]]
            yield context[context != NONE].tolist(), group, numeric[group, sets.shape[1] - size :]


def _covariance_of_all(data: Dataset) -> Array:
    table = data._counts.table

    def compute() -> Array:
        points = np.array([table.rows.values[v] for v in table.continuous])
        return _covariance(points, table.weights)

    return data._counts.cached("covariance", compute)


def _covariance(points: Array, weights: Array) -> Array:
    centred = points - (points @ weights / weights.sum())[:, None]
    return (centred * weights) @ centred.T / weights.sum()


def _stratum_log_likelihoods(points: Array, weights: Array, families: Array) -> Array:
    rows = weights.sum()
    if rows <= families.shape[1] + 1:  # too few to regress: score them as standard normal
        return -0.5 * ((points**2 @ weights)[families[:, -1]] + rows * np.log(2 * np.pi))
    return _log_likelihoods(_covariance(points, weights), rows, families)


def _log_likelihoods(covariance: Array, rows: float, families: Array) -> Array:
    """Regress the last member of each family on the others."""
    variance = np.maximum(_pivots(covariance, _RIDGE, families)[:, -1], VARIANCE_FLOOR)
    return -0.5 * rows * (np.log(2 * np.pi * variance) + 1)


def _pivots(matrix: Array, ridge: Array | float, families: Array) -> Array:
    """Return what is left of each member's diagonal entry, given the members before it.

    These are the squares of a Cholesky factor's diagonal, and their product is the determinant.
    """
    count, width = families.shape
    result, step = np.empty((count, width)), max(_ENTRIES_AT_ONCE // width**2, 1)
    entries = matrix.diagonal() + ridge
    for first in range(0, count, step):
        limits.running_stopwatch().check()
        own = families[first : first + step].astype(np.intp)
        blocks = matrix.take(own[:, :, None] * len(matrix) + own[:, None, :])
        np.einsum("nii->ni", blocks)[:] = entries.take(own)
        result[first : first + step] = np.linalg.cholesky(blocks).diagonal(0, 1, 2) ** 2
    return result


def _bge(data: Dataset, child: int, sets: Array, alpha_mu: float, alpha_w: float | None) -> Array:
    """Return the marginal likelihood of a linear Gaussian family (Kuipers, Moffa, Heckerman, 2014).

    With n columns, N rows, p parents P and a = α_w − n, let t = α_μ (a − 1) / (α_μ + 1), and let R
    be the scatter matrix plus t I. The prior mean is the sample mean, and so adds nothing to R.

        ½ log(α_μ / (N + α_μ)) − ½ N log π + log Γ(½ (N + a + p + 1)) − log Γ(½ (a + p + 1))
        + ½ (a + 2p + 1) log t − ½ (N + a + p + 1) log |R[P + child]| + ½ (N + a + p) log |R[P]|
    """
    n, total = len(data.attributes), data._counts.table.total
    if not 0 < alpha_mu < math.inf:
        raise ValueError(f"alpha_mu must be positive, not {alpha_mu!r}.")
    if alpha_w is not None and not n + 1 < alpha_w < math.inf:
        raise ValueError(f"alpha_w must be above {n + 1} for {n} columns, not {alpha_w!r}.")
    scatter, faults = data._counts.cached("scatter", lambda: _scatter(data))
    for v, fault in faults.items():
        if v == child or (sets == v).any():
            raise ValueError(f'The score "bge" cannot take {data.nodes[v]!r}, {fault}')

    a = 2.0 if alpha_w is None else alpha_w - n
    t = alpha_mu * (a - 1) / (alpha_mu + 1)
    ridge = np.maximum(t, _RESOLVED * scatter.diagonal())
    result = np.full(len(sets), (np.log(alpha_mu / (total + alpha_mu)) - total * np.log(np.pi)) / 2)
    for p, rows in parent_sets.by_size(sets):
        families = np.column_stack([sets[rows, sets.shape[1] - p :], np.full(len(rows), child)])
        logs = np.log(_pivots(scatter, ridge, families))
        prior, posterior = (a + p + 1) / 2, (total + a + p + 1) / 2
        result[rows] += gammaln(posterior) - gammaln(prior) + (prior + p / 2) * np.log(t)
        result[rows] -= posterior * logs[:, -1] + logs[:, :-1].sum(axis=1) / 2
    return result


def _scatter(data: Dataset) -> tuple[Array, dict[int, str]]:
    """Return the attributes' scatter matrix in their own units, and why some nodes have none."""
    table, faults = data._counts.table, {}
    if data.target is not None:
        faults[len(data.attributes)] = (
            'the class. Leave y out of Dataset.from_table, or use "gaussian_bic".'
        )
    points = np.zeros((len(data.attributes), len(data)))
    for v, column in enumerate(table.columns):
        if not isinstance(column, Numeric):
            kind = "left out as an identifier" if column.is_left_out else "categorical"
            faults[v] = f'which is {kind}. Drop it, give it as numbers, or use "gaussian_bic".'
            if column.numeric:
                faults[v] = 'whose few integers BayesNet takes for labels. Pass density="gaussian".'
        # The encoded table has its outliers drawn in, so these come from the cells themselves.
        elif np.isnan(values := column.standardise(data.X.iloc[:, v])).any():
            faults[v] = "which has missing values, and does not vary. Drop it."
        else:
            points[v] = values * column.scale
    return _covariance(points, table.weights) * table.total, faults
