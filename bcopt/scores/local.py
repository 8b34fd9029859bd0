"""Scores of a child and its parents, higher being better."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import gammaln

from bcopt import clock, limits, parent_sets
from bcopt.aliases import Array, Name
from bcopt.arguments import unknown_name, whole_number
from bcopt.data.columns import Categorical
from bcopt.data.counts import Counts
from bcopt.data.dataset import Dataset, counts_of, nodes_of, settings_of
from bcopt.scores.cell_sums import CellSums, CellTerm
from bcopt.scores.regression import gaussian_bic

Family: TypeAlias = tuple[int, tuple[int, ...]]
Score: TypeAlias = str | Callable[[Dataset, Name, tuple[Name, ...]], float]

NAMES = ("loglik", "aic", "bic", "mdl", "bdeu", "k2", "loo", "gaussian_bic")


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
    sets = parent_sets.from_lists([list(map(nodes_of(data).position, names))])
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
    v, sets = nodes_of(data).position(child), parent_sets.checked(np.asarray(sets), len(data.nodes))
    if (sets == v).any():
        raise ValueError(f"{child!r} cannot be its own parent.")
    if not callable(score) and score not in NAMES:
        raise unknown_name(score, NAMES, "score")
    if not ess > 0:
        raise ValueError(f"ess must be positive, not {ess!r}.")
    with clock.running().phase("coefficients"):
        if callable(score):
            return _own_scores(data, child, sets, score)
        table = counts_of(data).table
        if score == "gaussian_bic" and v in table.continuous:
            return gaussian_bic(table, *_gaps_as_values(counts_of(data)), v, sets)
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
    _, known = counts_of(data).cached(("score", id(score), child), lambda: (score, {}))
    wanted, stopwatch = parent_sets.to_tuples(sets), clock.running()
    for parents in wanted:
        if parents not in known:
            stopwatch.check()
            known[parents] = score(data, child, tuple(data.nodes[u] for u in parents))
    return np.array([known[parents] for parents in wanted], dtype=float)


def _discrete_scores(data: Dataset, child: int, sets: Array, score: str, ess: float) -> Array:
    """Add a term for each cell of the family's table, and subtract one for each of its parents'."""
    counts = counts_of(data)
    codes, sizes = _gaps_as_values(counts)
    # Declared levels that no row has count too, as in bnlearn and pgmpy.
    unused = [c.unused if isinstance(c, Categorical) else 0 for c in counts.table.columns]
    arities = sizes + np.array([*unused, settings_of(data).unused_classes], dtype=float)

    def summed(columns: Array, kind: str, number: float) -> Array:
        term, weights = _term(kind, number), counts.table.uneven_weights
        sums = counts.cached((kind, number), lambda: CellSums(codes, sizes, arities, weights, term))
        return sums.of(columns, settings_of(data))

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


def _gaps_as_values(counts: Counts) -> tuple[Array, Array]:
    """Give each gap a level, because the scores of one child must cover the same rows."""

    def compute() -> tuple[Array, Array]:
        codes, sizes = counts.table.codes, counts.table.sizes
        gaps = codes < 0
        partial = gaps.any(axis=1) & ~gaps.all(axis=1)
        level = (sizes * partial).astype(codes.dtype)
        return np.where(gaps, level[:, None], codes), sizes + partial

    return counts.cached("gaps as values", compute)
