"""The built-in parent-set scores, each bound to a table.

Their compiled loops are in `discrete` and `gaussian`. To add a score, write a `Scorer`, construct
it in `scorer`, and list its name in `local.NAMES`.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import gammaln

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.data.columns import Categorical, Numeric, ValueCounts, blended_cuts
from bcopt.data.dataset import Dataset
from bcopt.data.table import Counts
from bcopt.network.densities import ROUNDING_VARIANCE
from bcopt.parent_sets import NONE, POSITION
from bcopt.scores import discrete, gaussian
from bcopt.scores.discrete import Columns, Formula

_RESOLUTIONS = (8, 13, 20, 32, 50, 80, 128)  # bins; each is about 1.6 times the last
_NEARLY_SINGULAR = 1e-16  # a standardised residual variance below this may be rounding error
_LEAST_ROWS_IN_A_BIN = 10  # on average; smaller bins would not repay BIC's penalty


class Scorer(Protocol):
    """Scores parent sets: a C-ordered array as in `parent_sets`, but with members in any order."""

    def __call__(self, child: int, sets: Array, floor: Array) -> Array:
        """Return each set's score. One that cannot exceed its `floor` may get minus infinity."""


class Parameters(NamedTuple):
    """A built-in score's name and hyperparameters, as in `objectives.FamilyScore`."""

    name: str
    ess: float = 1.0
    alpha_mu: float = 1.0
    alpha_w: float | None = None
    penalty: float = 1.0


def scorer(data: Dataset, child: int, parameters: Parameters) -> Scorer:
    """Return the scorer of one child. It ignores the rows that intervene on that child."""
    data = data._for_score(child)
    counts, (name, ess, alpha_mu, alpha_w, penalty) = data._counts, parameters

    def make() -> Scorer:
        if not counts.table.total:  # every row of this subset intervenes on the child
            return lambda child, sets, floor: np.zeros(len(sets))
        if name == "bge":
            return _BGe(data, alpha_mu, alpha_w)
        bic = Formula(discrete.LIKELIHOOD, penalty * math.log(counts.table.total) / 2)
        if name == "gaussian_bic":
            return _GaussianBIC(data, bic)
        formula = {
            "loglik": Formula(discrete.LIKELIHOOD),
            "aic": Formula(discrete.LIKELIHOOD, float(penalty)),
            "bic": bic,
            "mdl": bic,
            "bdeu": Formula(discrete.BDEU, ess=float(ess)),
            "k2": Formula(discrete.K2),
            "loo": Formula(discrete.LEAVE_ONE_OUT),
        }[name]
        columns = columns_of(counts, data._settings.unused_classes)
        formula = formula._replace(rows_are_whole=bool(columns.weights.min() >= 1))
        return _discrete_scorer(columns, formula)

    return counts.cached(parameters, make)


def _discrete_scorer(columns: Columns, formula: Formula) -> Scorer:
    return partial(discrete.scores, columns, formula, discrete.new_sums(columns, formula))


def columns_of(counts: Counts, unused_classes: int) -> Columns:
    """Return the rows of positive weight as `Columns`, with missing values as one more level.

    Every parent set is then scored on the same rows.
    """

    def make() -> Columns:
        table = counts.table
        missing = table.codes < 0
        partial = missing.any(axis=1) & ~missing.all(axis=1)
        level, sizes = (table.sizes * partial).astype(table.codes.dtype), table.sizes + partial
        unused = [c.unused if isinstance(c, Categorical) else 0 for c in table.columns]
        arities = sizes + np.array([*unused, unused_classes], dtype=float)
        codes, kept = np.where(missing, level[:, None], table.codes), table.weights > 0
        return discrete.columns_of(
            codes.compress(kept, axis=1), sizes, arities, table.weights[kept]
        )

    return counts.cached("columns", make)


class _FinerBins:
    """Scores a categorical child with its numeric parents binned at several resolutions.

    Each family takes the one resolution that gives it the best penalised score. So a sharp
    threshold on one numeric parent gets many bins, while a family with three keeps the columns'
    default bins. This method is bcopt's own.
    """

    def __init__(self, counts: Counts, formula: Formula) -> None:
        table, columns = counts.table, columns_of(counts, 0)
        kept = table.weights > 0
        codes, sizes = list(columns.codes[:-1]), columns.sizes[:-1].tolist()
        most = round(table.total) / _LEAST_ROWS_IN_A_BIN if len(table.measured) else 0
        resolutions = [x for x in _RESOLUTIONS if x <= most]
        # For each resolution: the cuts, and the column that stands for each node and the padding.
        self.cuts: list[dict[int, Array]] = [{} for _ in range(len(resolutions) + 1)]
        self._places = np.tile(np.append(range(len(sizes)), NONE), (len(self.cuts), 1))
        for v in (v for v in table.measured if table.numeric(v).own_cuts is None):
            z = table.rows.values[v][kept]
            counted = ValueCounts.of(z, table.labels[kept], table.weights[kept])
            for i, bins in enumerate(resolutions, 1):
                if len(cuts := blended_cuts(counted, bins)) >= table.sizes[v]:
                    self.cuts[i][v], self._places[i, v] = cuts, len(codes)
                    codes.append(np.searchsorted(cuts, z).astype(np.int16))  # NaN: the last bin
                    sizes.append(len(cuts) + 1)
        if len(codes) >= len(columns.codes):
            arities = np.append(columns.arities[:-1], sizes[len(table.sizes) :])
            columns = discrete.columns_of(
                np.array(codes), np.array(sizes), arities, columns.weights
            )
        self._scorer = _discrete_scorer(columns, formula)

    def scores(self, child: int, sets: Array, floor: Array) -> tuple[Array, Array]:
        """Return each set's best score, and its resolution as a position in `cuts`."""
        best, chosen = self._scorer(child, sets, floor), np.zeros(len(sets), int)
        for i, places in enumerate(self._places[1:].astype(POSITION), 1):
            rows = np.flatnonzero((places[sets] != sets).any(axis=1))
            found = self._scorer(child, places[sets[rows]], np.maximum(floor, best)[rows])
            is_better = found > best[rows]
            best[rows[is_better]], chosen[rows[is_better]] = found[is_better], i
        return best, chosen


def best_cuts(counts: Counts, child: int, parents: Sequence[int]) -> dict[int, Array]:
    """Return finer cut points for those numeric parents of a categorical child that gain by them.

    AIC chooses the resolution. BIC, which suits the choice of arcs, leaves too few bins to predict
    well.
    """
    finer = counts.cached(
        "finer bins", lambda: _FinerBins(counts, Formula(discrete.LIKELIHOOD, 1.0))
    )
    (chosen,) = finer.scores(child, parent_sets.from_lists([parents]), np.full(1, -np.inf))[1]
    return {v: cuts for v, cuts in finer.cuts[chosen].items() if v in parents}


def _root_of_scatter(points: Array, weights: Array) -> Array:
    """Return a square root of the weighted scatter matrix, by QR of the centred data.

    `points` is columns by rows. The scatter matrix is never formed, since that squares the
    condition number.
    """
    shifted = points - points[:, :1]  # so that a constant is exactly 0
    centred = shifted - (shifted @ weights / weights.sum())[:, None]
    return np.ascontiguousarray(np.transpose(np.linalg.qr((centred * np.sqrt(weights)).T, "r")))


class _GaussianBIC:
    """The BIC of a conditional linear Gaussian network (Lauritzen and Wermuth, 1989).

    A numeric child has a regression on its k numeric parents for each of the q combinations of its
    categorical ones. Group j has n_j of the N rows, and the residual variance σ_j²:

        −Σ_j n_j / 2 · (log(2π σ_j²) + 1) − log(N) / 2 · q (k + 2)

    A categorical child has the discrete BIC, with its numeric parents binned. In a table without a
    class, `_FinerBins` chooses those bins, unless the density is "discrete".
    """

    def __init__(self, data: Dataset, bic: Formula) -> None:
        table, self._data, self._bic = data._counts.table, data, bic
        table.require_regressions('The score "gaussian_bic"')
        nodes, kept = len(table.sizes), table.weights > 0
        # Each node's index among the numeric columns, or NONE. The last entry is for the padding.
        self._places = np.full(nodes + 1, NONE, dtype=POSITION)
        self._places[table.continuous] = range(len(table.continuous))
        self._is_categorical = np.append(~np.isin(range(nodes), list(table.rows.values)), False)
        values = np.array([table.rows.values[v][kept] for v in table.continuous])
        # Incomplete columns are never scored.
        self._values = np.nan_to_num(values.reshape(-1, kept.sum()))
        self._root = _root_of_scatter(self._values, table.weights[kept])
        self._scatter = self._root @ self._root.T
        self._is_all_numeric = len(table.continuous) == len(data.nodes)
        self._total, self._rounding = float(table.total), ROUNDING_VARIANCE * table.total
        # The log-Jacobians that convert log-likelihoods from standard units to the columns' own.
        self._shifts = {
            v: -table.total * math.log(table.numeric(v).scale) for v in table.continuous
        }

    @cached_property
    def _columns(self) -> Columns:
        return columns_of(self._data._counts, self._data._settings.unused_classes)

    @cached_property
    def _categorical_scorer(self) -> Scorer:
        if self._data.target is not None or self._data._settings.density == "discrete":
            return _discrete_scorer(self._columns, self._bic)
        finer = _FinerBins(self._data._counts, self._bic)
        return lambda child, sets, floor: finer.scores(child, sets, floor)[0]

    def __call__(self, child: int, sets: Array, floor: Array) -> Array:
        if child not in self._shifts:
            return self._categorical_scorer(child, sets, floor)
        matrices, shift = (self._scatter, self._root, self._rounding), self._shifts[child]
        if self._is_all_numeric:
            return gaussian.bic(*matrices, child, sets, floor, self._total, self._bic.charge, shift)
        place, is_grouped = int(self._places[child]), self._is_categorical[sets]
        # A stable sort keeps the order of the numeric members, which consecutive sets share.
        numeric = self._places[sets]
        numeric = np.take_along_axis(numeric, np.argsort(numeric != NONE, axis=1, kind="stable"), 1)
        rows = np.flatnonzero(is_grouped.any(axis=1))
        floor = floor.copy()
        floor[rows] = -np.inf
        scores = gaussian.bic(
            *matrices, place, numeric, floor, self._total, self._bic.charge, shift
        )
        if len(rows):
            contexts = np.sort(np.where(is_grouped[rows], sets[rows], NONE), axis=1)
            order = np.lexsort(contexts.T)
            rows, contexts = rows[order], contexts[order]
            squares = gaussian.regressions(*matrices, place, numeric[rows], False)[0]
            pooled = np.maximum(squares, self._rounding) / self._total
            fits = gaussian.grouped_log_likelihoods(
                self._columns, self._values, place, contexts, numeric[rows], pooled
            )
            groups = self._columns.sizes[contexts].prod(axis=1, dtype=float)
            scores[rows] = (
                fits + shift - self._bic.charge * groups * (parent_sets.sizes(numeric[rows]) + 2.0)
            )
        return scores

    def joint_bound(self) -> float:
        """Return an upper bound on any network's score, or infinity if none is available.

        It is the complete graph's log-likelihood minus the empty graph's penalty. It needs every
        non-constant node to be numeric, and a non-singular scatter matrix.
        """
        data, nodes = self._data, len(self._shifts)
        if nodes + len(data.constants) < len(data.nodes) or self._root.shape[1] < nodes:
            return math.inf
        variances = np.diag(self._root) ** 2 / self._total  # of each column, given the earlier ones
        if (variances < _NEARLY_SINGULAR).any():
            return math.inf
        likelihood = -self._total / 2 * (np.log(2 * np.pi * variances) + 1).sum()
        return float(likelihood + sum(self._shifts.values()) - 2 * nodes * self._bic.charge)


def joint_bound(shared: Scorer) -> float:
    """Return an upper bound on the score of a network whose nodes share a scorer, or infinity."""
    return shared.joint_bound() if isinstance(shared, _GaussianBIC) else math.inf


class _BGe:
    """The BGe score: the log marginal likelihood of a linear Gaussian family.

    It is that of Geiger and Heckerman (2002), as corrected by Kuipers, Moffa and Heckerman (2014).
    With n columns, N rows, p parents P and a = α_w − n, let t = α_μ (a − 1) / (α_μ + 1), and let R
    be the scatter matrix plus t I. The prior mean is the sample mean, and so adds nothing to R.

        ½ log(α_μ / (N + α_μ)) − ½ N log π + log Γ(½ (N + a + p + 1)) − log Γ(½ (a + p + 1))
        + ½ (a + 2p + 1) log t − ½ (N + a + p + 1) log |R[P + child]| + ½ (N + a + p) log |R[P]|
    """

    def __init__(self, data: Dataset, alpha_mu: float, alpha_w: float | None) -> None:
        table, n = data._counts.table, len(data.attributes)
        if not 0 < alpha_mu < math.inf:
            raise ValueError(f"alpha_mu must be positive, not {alpha_mu!r}.")
        if alpha_w is not None and not n + 1 < alpha_w < math.inf:
            raise ValueError(f"alpha_w must be above {n + 1} for {n} columns, not {alpha_w!r}.")
        table.require_regressions('The score "bge"')
        self._nodes, self._faults = data.nodes, {}
        if data.target is not None:
            self._faults[n] = 'the class. Leave y out of Dataset.from_table, or use "gaussian_bic".'
        points = np.zeros((n, len(table)))
        for v, column in enumerate(table.columns):
            if (
                isinstance(column, Categorical)
                and column.numeric
                and (table.rows.codes[v] >= 0).all()
            ):
                points[v] = np.array([*column.levels, 0])[table.rows.codes[v]]
            elif not isinstance(column, Numeric):
                kind = "left out as an identifier" if column.is_left_out else "categorical"
                remedy = 'Drop it, give it as numbers, or use "gaussian_bic".'
                self._faults[v] = f"which is {kind}. {remedy}"
            elif np.isnan(values := table.rows.values[v]).any():
                self._faults[v] = "which has missing values, and does not vary. Drop it."
            else:
                points[v] = values * column.scale

        a, total, p = 2.0 if alpha_w is None else alpha_w - n, table.total, np.arange(n + 1)
        t = alpha_mu * (a - 1) / (alpha_mu + 1)
        self._root = np.hstack([_root_of_scatter(points, table.weights), math.sqrt(t) * np.eye(n)])
        self._scatter = self._root @ self._root.T
        # By the number of parents:
        prior, self._posterior = (a + p + 1) / 2, (total + a + p + 1) / 2
        constant = (math.log(alpha_mu / (total + alpha_mu)) - total * math.log(math.pi)) / 2
        self._constant: Array = (
            constant + gammaln(self._posterior) - gammaln(prior) + (prior + p / 2) * math.log(t)
        )

    def __call__(self, child: int, sets: Array, floor: Array) -> Array:
        for v, fault in self._faults.items():
            if v == child or (sets == v).any():
                raise ValueError(f'The score "bge" cannot take {self._nodes[v]!r}, {fault}')
        residuals, log_volumes = gaussian.regressions(
            self._scatter, self._root, 0.0, child, sets, True
        )
        p = parent_sets.sizes(sets)
        return self._constant[p] - self._posterior[p] * np.log(residuals) - log_volumes / 2
