"""Local scores of a child and its parents; higher is better. `scorers` has the built-in ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array, Name
from bcopt.arguments import unknown_name, whole_number
from bcopt.data.dataset import Dataset
from bcopt.scores import scorers

Family: TypeAlias = tuple[int, tuple[int, ...]]
Score: TypeAlias = str | Callable[[Dataset, Name, tuple[Name, ...]], float]

NAMES = ("loglik", "aic", "bic", "mdl", "bdeu", "k2", "loo", "gaussian_bic", "bge")
_PENALISED = ("aic", "bic", "mdl", "gaussian_bic")
_TIE = 1e-12  # relative; a score that exceeds its floor by less is a tie
_ROWS_AT_ONCE = 2**25  # rows times sets in one compiled call, which then takes about 0.1 seconds


def family_score(
    data: Dataset,
    child: Name,
    parents: Sequence[Name],
    score: str = "bic",
    ess: float = 1.0,
    *,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
    penalty: float = 1.0,
) -> float:
    """Return one family's score.

    Parameters
    ----------
    data : Dataset
    child : name
    parents : list of names
    score, ess, alpha_mu, alpha_w, penalty
        As for `objectives.FamilyScore`.

    Returns
    -------
    float
    """
    names = [parents] if isinstance(parents, str) else parents
    sets = parent_sets.from_lists([list(map(data._nodes.position, names))])
    return float(ChildScores(data, child, score, ess, alpha_mu, alpha_w, penalty)(sets)[0])


def family_scores(
    data: Dataset,
    child: Name,
    sets: Array,
    score: Score = "bic",
    ess: float = 1.0,
    *,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
    penalty: float = 1.0,
    floor: Any = -np.inf,
) -> Array:
    """Score many parent sets of one child.

    Parameters
    ----------
    data : Dataset
    child : name
    sets : ndarray
        A row for each set, of positions in ``data.nodes``, padded with -1. This is what
        `View.parent_array` returns.
    score, ess, alpha_mu, alpha_w, penalty
        As for `objectives.FamilyScore`.
    floor : float or array
        The score that each set must beat to be of use, as `View.family_sum` supplies it. A set
        that does not gets minus infinity, without being counted if an upper bound rules it out.
        A callable `score` ignores the floor.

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
    return ChildScores(data, child, score, ess, alpha_mu, alpha_w, penalty)(sets, floor)


@dataclass
class ChildScores:
    """One child's scores, as the function that `View.family_sum` takes.

    Called with some sets and a floor, it returns what `family_scores` does. A search reaches a
    built-in score through it many times faster than through any other function.

    Parameters
    ----------
    data, child, score, ess, alpha_mu, alpha_w, penalty
        As for `family_scores`.
    """

    data: Dataset
    child: Name
    score: Score = "bic"
    ess: float = 1.0
    alpha_mu: float = 1.0
    alpha_w: float | None = None
    penalty: float = 1.0

    def __call__(self, sets: Array, floor: Any = -np.inf) -> Array:
        data, score, v = self.data, self.score, self.data._nodes.position(self.child)
        sets = parent_sets.checked(np.asarray(sets), len(data.nodes))
        if (sets == v).any():
            raise ValueError(f"{self.child!r} cannot be its own parent.")
        self._check_parameters()
        reads_numbers = score in ("gaussian_bic", "bge")
        if callable(score) and data._settings.missing == "ignore":
            reads_numbers = data._settings.density != "discrete"
        data._require_complete(v, sets, reads_numbers)
        with limits.running_stopwatch().phase("coefficients"):
            if callable(score):
                return _user_scores(data, self.child, sets, score)
            scorer, sets = self._scorer(), np.require(sets, requirements=["C", "W"])
            floor, step = np.full(len(sets), floor, dtype=float), max(_ROWS_AT_ONCE // len(data), 1)
            pieces = (slice(first, first + step) for first in range(0, len(sets), step))
            scores = data._settings.map(lambda piece: scorer(v, sets[piece], floor[piece]), pieces)
            found = np.concatenate([np.empty(0), *scores])
            found[found - _TIE * np.abs(found) <= floor] = -np.inf
            return found

    def _check_parameters(self) -> None:
        if not callable(self.score) and self.score not in NAMES:
            raise unknown_name(self.score, NAMES, "score")
        if not self.ess > 0:
            raise ValueError(f"ess must be positive, not {self.ess!r}.")
        if not 0 <= self.penalty < math.inf:
            raise ValueError(f"penalty must be a finite number from 0, not {self.penalty!r}.")
        if self.penalty != 1 and self.score not in _PENALISED:
            raise ValueError(f"penalty applies to the scores {_PENALISED}, not to {self.score!r}.")

    def _scorer(self) -> scorers.Scorer:
        parameters = scorers.Parameters(
            str(self.score), self.ess, self.alpha_mu, self.alpha_w, self.penalty
        )
        return scorers.scorer(self.data, self.data._nodes.position(self.child), parameters)

    def _unchecked(self) -> Callable[[Array, Array], Array]:
        """Return the built-in score as a function of (sets, floor), with no validation.

        The members of a set may be in any order.
        """
        return partial(self._scorer(), self.data._nodes.position(self.child))

    @property
    def _is_regression(self) -> bool:
        is_numeric = self.data._nodes.position(self.child) in self.data._counts.table.continuous
        return self.score == "bge" or (self.score == "gaussian_bic" and is_numeric)


def joint_bound(children: Sequence[ChildScores]) -> float:
    """Return an upper bound on any network's total built-in score, or infinity if none is known."""
    first, *others = (each._scorer() for each in children)
    return scorers.joint_bound(first) if all(each is first for each in others) else math.inf


def local_scores(
    data: Dataset,
    score: Score = "bic",
    max_parents: int = 2,
    *,
    ess: float = 1.0,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
    penalty: float = 1.0,
    prune: bool = False,
    within: float | None = None,
) -> dict[Name, dict[tuple[Name, ...], float]]:
    """Score every parent set of every node, the class being a node like any other.

    Parameters
    ----------
    data : Dataset
    score, ess, alpha_mu, alpha_w, penalty
        As for `objectives.FamilyScore`.
    max_parents : int
    prune : bool
        Whether to drop each parent set that scores no better than one of its subsets. That keeps an
        optimal network, but perhaps not an optimal one under a constraint.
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
    limits.check(count, limits.ALL_SCORED_SETS, "parent sets", f"{remedy}.")
    limits.check(count // n, limits.SCORED_SETS, "parent sets of one node", f"{remedy}.")
    if not prune:
        limits.check(count, limits.PARENT_SETS, "parent sets", f"{remedy}, or pass prune=True.")
    table, labels = {}, np.fromiter(names, dtype=object)
    # The sets of the last node. Another child's are these, with the later nodes moved up by one.
    listed = parent_sets.joined([parent_sets.choices(n - 1, size) for size in sizes])
    for v, child in enumerate(names):

        def scores_of(sets: Array, floor: Any = -np.inf, v: int = v) -> Array:
            own = ChildScores(data, names[v], score, ess, alpha_mu, alpha_w, penalty)
            return own(sets + (sets >= v), floor)

        sets, values = (
            _pruned(listed, scores_of, n, within) if prune else (listed, scores_of(listed))
        )
        table[child] = dict(
            zip(parent_sets.to_tuples(sets + (sets >= v), labels), values.tolist(), strict=True)
        )
    return table


def _pruned(
    sets: Array, scorer: Callable[..., Array], nodes: int, margin: float | None
) -> tuple[Array, Array]:
    """Prune the sets that a subset dominates, and return the others with their scores."""
    values = np.empty(len(sets))

    def gain_of(rows: Array | slice, floor: Array) -> Array:
        values[rows] = scorer(sets[rows], floor)
        return values[rows]

    kept, _ = parent_sets.unbeaten(sets, gain_of, np.ones(nodes, dtype=bool), margin)
    return sets[kept], values[kept]


def _user_scores(data: Dataset, child: Name, sets: Array, score: Any) -> Array:
    """Score each set with a user's function, and cache the values."""
    # The cache holds a reference to the function, so that its id cannot be reused.
    _, known = data._counts.cached(("score", id(score), child), lambda: (score, {}))
    wanted, stopwatch = parent_sets.to_tuples(sets), limits.running_stopwatch()
    for parents in wanted:
        if parents not in known:
            stopwatch.check()
            known[parents] = score(data, child, tuple(data.nodes[u] for u in parents))
    return np.array([known[parents] for parents in wanted], dtype=float)
