"""Scores of a child and its parents, higher being better."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import gammaln

from bcopt import limits, parent_sets
from bcopt.aliases import Array, Name
from bcopt.arguments import unknown_name, whole_number
from bcopt.data.columns import Categorical, Numeric
from bcopt.data.counting import configurations, pair_cells
from bcopt.data.dataset import Dataset, Settings
from bcopt.data.table import Counts, EncodedTable
from bcopt.network.densities import VARIANCE_FLOOR
from bcopt.parent_sets import NONE, SetIndex

Family: TypeAlias = tuple[int, tuple[int, ...]]
Score: TypeAlias = str | Callable[[Dataset, Name, tuple[Name, ...]], float]

NAMES = ("loglik", "aic", "bic", "mdl", "bdeu", "k2", "loo", "gaussian_bic")
# A term of one cell, from its count and the number of cells in its table, seen or not.
CellTerm: TypeAlias = Callable[[Array, Array], Array]

# Counting all the pairs below a stem costs about as much as counting one pair for every so many
# of those columns. Other children then find most of their pairs ready.
_COLUMNS_PER_PAIR = 4
_RIDGE = 1e-10  # in units of a column's variance, so that copied columns leave a factorisation


def family_score(
    data: Dataset, child: Name, parents: Sequence[Name], score: str = "bic", ess: float = 1.0
) -> float:
    """Return one family's score.

    Parameters
    ----------
    data : Dataset
    child : name
    parents : list of names
    score, ess
        As for `objectives.FamilyScore`.

    Returns
    -------
    float
    """
    names = [parents] if isinstance(parents, str) else parents
    sets = parent_sets.from_lists([list(map(data._nodes.position, names))])
    return float(family_scores(data, child, sets, score, ess)[0])


def family_scores(
    data: Dataset, child: Name, sets: Array, score: Score = "bic", ess: float = 1.0
) -> Array:
    """Score many parent sets of one child. Each set of columns is counted once for a table.

    Parameters
    ----------
    data : Dataset
    child : name
    sets : ndarray
        A row for each set, of positions in ``data.nodes``, with -1 where a set has fewer. This is
        what `View.parent_array` returns.
    score, ess
        As for `objectives.FamilyScore`.

    Returns
    -------
    ndarray
        A score for each set.

    Raises
    ------
    ValueError
        If the score is unknown, or a set holds the child.
    """
    v, sets = data._nodes.position(child), parent_sets.checked(np.asarray(sets), len(data.nodes))
    if (sets == v).any():
        raise ValueError(f"{child!r} cannot be its own parent.")
    if not callable(score) and score not in NAMES:
        raise unknown_name(score, NAMES, "score")
    if not ess > 0:
        raise ValueError(f"ess must be positive, not {ess!r}.")
    with limits.running_stopwatch().phase("coefficients"):
        if callable(score):
            return _own_scores(data, child, sets, score)
        table = data._counts.table
        if score == "gaussian_bic" and v in table.continuous:
            return gaussian_bic(table, *_missing_as_levels(data._counts), v, sets)
        return _discrete_scores(data, v, sets, score.removeprefix("gaussian_"), ess)


def local_scores(
    data: Dataset,
    score: Score = "bic",
    max_parents: int = 2,
    *,
    ess: float = 1.0,
    prune: bool = False,
) -> dict[Name, dict[tuple[Name, ...], float]]:
    """Score every parent set of every node, the class being a node like any other.

    Parameters
    ----------
    data : Dataset
    score, ess
        As for `objectives.FamilyScore`.
    max_parents : int
    prune : bool
        Whether to leave out each set that a subset scores as well as. That keeps the best network,
        but perhaps not the best under a constraint.

    Returns
    -------
    dict
        ``{child: {(parent, ...): score}}``, for `objectives.ListedScores` and `bcopt.write_scores`.

    Raises
    ------
    ValueError
        If there are too many sets.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> len(bcopt.scores.local_scores(data, "bdeu", max_parents=2)["class"])
    11
    """
    names, n = data.nodes, len(data.nodes)
    sizes = range(min(whole_number("max_parents", max_parents), n - 1) + 1)
    count, remedy = n * parent_sets.count(n - 1, sizes), "Lower max_parents"
    limits.check(count, limits.SCORED_SETS, "parent sets", f"{remedy}.")
    if not prune:
        limits.check(count, limits.PARENT_SETS, "parent sets", f"{remedy}, or pass prune=True.")
    table = {}
    for v, child in enumerate(names):
        others = np.delete(np.arange(n), v)
        sets = parent_sets.joined([parent_sets.subsets(others, size) for size in sizes])
        values = family_scores(data, child, sets, score, ess)
        if prune:
            kept = ~parent_sets.dominated(sets, values, may_leave=np.ones(n, dtype=bool))
            sets, values = sets[kept], values[kept]
        keys = (tuple(names[u] for u in parents) for parents in parent_sets.to_tuples(sets))
        table[child] = dict(zip(keys, values.tolist(), strict=True))
    return table


def _own_scores(data: Dataset, child: Name, sets: Array, score: Any) -> Array:
    # The function is kept with its values so that its id cannot pass to another object.
    _, known = data._counts.cached(("score", id(score), child), lambda: (score, {}))
    wanted, stopwatch = parent_sets.to_tuples(sets), limits.running_stopwatch()
    for parents in wanted:
        if parents not in known:
            stopwatch.check()
            known[parents] = score(data, child, tuple(data.nodes[u] for u in parents))
    return np.array([known[parents] for parents in wanted], dtype=float)


def _discrete_scores(data: Dataset, child: int, sets: Array, score: str, ess: float) -> Array:
    """Add a term for each cell of the family's table, and subtract one for each of its parents'."""
    counts = data._counts
    codes, sizes = _missing_as_levels(counts)
    # Declared levels that no row has count too, as in bnlearn and pgmpy.
    unused = [c.unused if isinstance(c, Categorical) else 0 for c in counts.table.columns]
    arities = sizes + np.array([*unused, data._settings.unused_classes], dtype=float)

    def summed(columns: Array, kind: str, number: float) -> Array:
        term, weights = _term(kind, number), counts.table.uneven_weights
        sums = counts.cached((kind, number), lambda: CellSums(codes, sizes, arities, weights, term))
        return sums.of(columns, data._settings)

    values = float(arities[child])
    families = np.sort(np.column_stack([sets, np.full(len(sets), child, sets.dtype)]), axis=1)
    if score == "bdeu":
        return summed(families, "bdeu", ess) - summed(sets, "bdeu", ess)
    if score == "k2":
        return summed(families, "k2", 1.0) - summed(sets, "k2", values)
    smoothing = values - 1 if score == "loo" else 0.0
    result = summed(families, "likelihood", 0.0) - summed(sets, "likelihood", smoothing)
    if score in ("aic", "bic", "mdl"):
        parameters = np.append(arities, 1.0)[sets].prod(axis=1) * (values - 1)
        charge = 1 if score == "aic" else np.log(counts.table.total) / 2
        result -= charge * parameters
    return result


def _term(kind: str, number: float) -> CellTerm:
    if kind == "bdeu":  # `number` rows are spread over all the cells
        return lambda n, cells: gammaln(n + number / cells) - gammaln(number / cells)
    if kind == "k2":  # each cell gets `number` rows
        return lambda n, _: gammaln(n + number) - gammaln(number)
    # With Laplace smoothing, a row that is left out has the probability n / (N − 1 + values).
    return lambda n, _: n * np.log(n + number)


def _missing_as_levels(counts: Counts) -> tuple[Array, Array]:
    """Give missing values a level, because the scores of one child must cover the same rows."""

    def compute() -> tuple[Array, Array]:
        codes, sizes = counts.table.codes, counts.table.sizes
        missing = codes < 0
        partial = missing.any(axis=1) & ~missing.all(axis=1)
        level = (sizes * partial).astype(codes.dtype)
        return np.where(missing, level[:, None], codes), sizes + partial

    return counts.cached("missing as levels", compute)


class CellSums:
    """Remembers Σ term(cell) for sets of columns.

    A set's stem is all of it but its two lowest columns. Within a stem's strata, every pair of
    the columns below it is crossed in one pass.
    """

    def __init__(
        self, codes: Array, sizes: Array, arities: Array, weights: Array | None, term: CellTerm
    ) -> None:
        self._arities = arities  # the sizes, with the declared levels that no row has
        self._codes, self._sizes, self._weights, self._term = codes, sizes, weights, term
        self._stems = parent_sets.joined([])
        self._index = SetIndex(self._stems)
        self._starts = np.zeros(1, dtype=int)  # of each stem's pairs in `_sums`
        self._sums = np.empty(0)
        self._alone: dict[tuple[int, ...], float] = {}

    def of(self, sets: Array, settings: Settings) -> Array:
        """Return the sum for each set of columns."""
        result = np.empty(len(sets))
        for size, rows in enumerate(parent_sets.by_size(sets)):
            own = sets[rows, sets.shape[1] - size :]
            if size >= 2 and len(rows):
                stems = self._places_of(own[:, 2:], settings)
                crossed = stems != NONE
                u, v = own[crossed, :2].T.astype(int)
                result[rows[crossed]] = self._sums[self._starts[stems[crossed]] + _pair_place(u, v)]
                rows, own = rows[~crossed], own[~crossed]
            keys = parent_sets.to_tuples(own)
            new = [key for key in dict.fromkeys(keys) if key not in self._alone]
            self._alone.update(zip(new, settings.map(self._count_alone, new), strict=True))
            result[rows] = [self._alone[key] for key in keys]
        return result

    def _places_of(self, stems: Array, settings: Settings) -> Array:
        """Find each stem among those crossed, after crossing the ones that enough sets share."""
        places = self._index.find(stems)
        absent = stems[places == NONE]
        first, wanted = np.unique(SetIndex(absent).find(absent), return_counts=True)
        below = absent[first, 0] if stems.shape[1] else len(self._sizes)
        worth_crossing = (wanted * _COLUMNS_PER_PAIR >= below) & (wanted > 1)
        new = absent[first[worth_crossing]]
        if not len(new):
            return places
        blocks = settings.map(self._count_pairs, parent_sets.to_tuples(new))
        ends = self._starts[-1] + np.cumsum(list(map(len, blocks)))
        self._starts = np.append(self._starts, ends)
        self._sums = np.concatenate([self._sums, *blocks])
        self._stems = parent_sets.joined([self._stems, new])
        self._index = SetIndex(self._stems)
        return self._index.find(stems)

    def _strata(self, columns: tuple[int, ...]) -> tuple[Array, int, float]:
        """Return each row's stratum, how many strata occur, and how many could."""
        sizes = self._sizes[list(columns)]
        codes, rows = [self._codes[v] for v in columns], self._codes.shape[1]
        return *configurations(codes, sizes.tolist(), rows), float(
            self._arities[list(columns)].prod()
        )

    def _count_alone(self, columns: tuple[int, ...]) -> float:
        strata, _, cells = self._strata(columns)
        counts = np.bincount(strata, self._weights).astype(float)
        return float(self._term(counts, np.array(cells)).sum())

    def _count_pairs(self, stem: tuple[int, ...]) -> Array:
        """Return the sum for each pair of columns u < v below the stem, by v and then u."""
        n = stem[0] if stem else len(self._sizes)
        strata, count, cells = self._strata(stem)
        sizes = self._sizes[:n]
        sums = np.zeros(n * (n - 1) // 2)
        for found in pair_cells(self._codes[:n], sizes, strata, count, self._weights):
            values = self._term(found.rows, cells * self._arities[found.u] * self._arities[found.v])
            np.add.at(sums, _pair_place(found.u, found.v), values)
        return sums


def _pair_place(u: Array, v: Array) -> Array:
    """Number the pairs u < v, by v and then by u."""
    return v * (v - 1) // 2 + u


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
        limits.running_stopwatch().check()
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
