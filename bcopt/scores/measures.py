"""Dependence measures: a number for each pair of columns.

First come the coefficients and the functions that evaluate any measure, then the built-in measures,
and last `Significant`, which wraps one. Those named CMI estimate the conditional mutual information
I(u; v | class): they estimate I(u; v) within each class, and weight it by the class's share of the
rows. A pair with a categorical column, or with the class, gets the plug-in estimate on bins.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import combinations, permutations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import chdtrc, digamma
from sklearn.base import BaseEstimator

from bcopt import limits
from bcopt.aliases import Arc, Array, Name
from bcopt.arguments import listed, one_of, unknown_name, whole_number
from bcopt.data.columns import labels_index
from bcopt.data.dataset import Dataset
from bcopt.data.table import Counts, EncodedRows
from bcopt.network.densities import ROUNDING_VARIANCE, Gaussian, Kernel, distinct_rows
from bcopt.scores import neighbours
from bcopt.scores.chi_square import ChiSquareTests
from bcopt.scores.information import (
    class_information,
    conditional_information,
    corrected_information,
    with_relevance,
)

Measure: TypeAlias = Callable[[Dataset], Any]
_DEFAULT_ALPHA = 0.05
_JITTER = 1e-7  # standard deviations: far above rounding, and far below any real difference
_SAME_VALUE = 1e-13  # standard deviations; closer values differ by rounding alone
_POINTS_AT_ONCE = 2**18  # rows times pairs: the estimator then returns within about 0.1 seconds
_LEAST_ROWS = 2  # a class needs more rows than this to show any dependence
_CANCELLED = 1e-6  # a smaller 1 − ρ² has lost too many digits, and is recomputed by regression
_NO_VARIANCE = 1e-12  # relative to a column's sum of squares; a lower variance is rounding error
_LEAST_SHUFFLES = 19  # enough for the usual level of 0.05
_TIED_DIGITS = 10  # values that agree to so many digits differ by rounding alone


class Coefficients(Mapping[Arc, float]):
    """A number for each ordered pair of distinct nodes, read as ``w[u, v]``.

    Parameters
    ----------
    nodes : sequence of names
    matrix : ndarray
        Square, in the order of `nodes`, with a row for each `u`.
    """

    def __init__(self, nodes: Sequence[Name], matrix: Array) -> None:
        self._positions = {name: v for v, name in enumerate(nodes)}
        self._matrix = matrix

    def __getitem__(self, pair: Arc) -> float:
        try:
            return self._matrix.item(self._positions[pair[0]], self._positions[pair[1]])
        except KeyError as error:
            raise unknown_name(error.args[0], self._positions) from None

    def __contains__(self, pair: Any) -> bool:
        return all(name in self._positions for name in pair)

    def __iter__(self) -> Iterator[Arc]:
        return permutations(self._positions, 2)

    def __len__(self) -> int:
        return self._matrix.size - len(self._matrix)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def to_numpy(self) -> Array:
        """Return a copy of the matrix, in the order of the nodes, with a row for each `u`.

        Returns
        -------
        ndarray
        """
        return self._matrix.copy()

    def to_frame(self) -> pd.DataFrame:
        """Return the matrix, with a row for each `u` and a column for each `v`.

        Returns
        -------
        DataFrame
        """
        return pd.DataFrame(self._matrix, list(self._positions), list(self._positions), copy=True)


def dependence(data: Dataset, measure: Measure | None = None) -> Coefficients:
    """Return a measure's coefficients, computed once for each table.

    Parameters
    ----------
    data : Dataset
    measure : callable, optional
        Any function of the data that returns a number for each pair of columns: a dict keyed by
        pairs, a DataFrame or a square array. The default is the measure that fits the density.

    Returns
    -------
    Coefficients
        Over ``data.nodes``. A pair with the class is NaN if the measure leaves it out.

    Raises
    ------
    TypeError
        If `measure` is no such function.
    ValueError
        If it gives no finite value for a pair of attributes.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> bcopt.scores.dependence(data).to_numpy().shape
    (5, 5)
    """
    return Coefficients(data.nodes, _evaluate(measure, data))


def _evaluate(measure: Measure | None, data: Dataset) -> Array:
    """Return a measure's matrix over the nodes; None is the measure that fits the density."""
    if measure is None:
        measure = _DEFAULTS[data._settings.density]
    if not callable(measure) or isinstance(measure, type):
        raise TypeError(
            f"A dependence measure is a function of the data, such as scores.KnnCMI(), "
            f"not {measure!r}."
        )
    data._require_observational("A dependence measure")
    # The cache holds a reference to the measure, so that its id cannot be reused.
    # Its parameters are in the key, since `set_params` may change them between two solves.
    key = id(measure), repr(measure) if isinstance(measure, BaseEstimator) else None
    with limits.running_stopwatch().phase("coefficients"):
        _, matrix = data._counts.cached(key, lambda: (measure, _to_matrix(measure, data)))
    return matrix


def _to_matrix(measure: Measure, data: Dataset) -> Array:
    """Read what a measure returns: a mapping from pairs, a DataFrame or a square array.

    A pair given one way round serves for both. Pairs with the class may be left out, as NaN.
    """
    result = measure(data)
    if isinstance(result, Coefficients):
        return result._matrix
    name = getattr(measure, "__name__", None) or repr(measure)
    count = len(data.nodes)
    matrix = np.full((count, count), np.nan)
    if isinstance(result, pd.DataFrame):
        places = [[data._nodes.position(x) for x in axis] for axis in result.axes]
        matrix[np.ix_(*places)] = result.to_numpy(dtype=float)
    elif isinstance(result, Mapping):
        for (u, v), value in result.items():
            matrix[data._nodes.position(u), data._nodes.position(v)] = value
    elif np.shape(result) in ((count, count), (count - 1, count - 1)):
        matrix[: len(result), : len(result)] = result
    else:
        raise TypeError(
            f"The measure {name} must return a dict keyed by pairs of columns, a DataFrame or a "
            f"square array over the attributes, not {type(result).__name__}."
        )
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    np.fill_diagonal(matrix, 0)
    among = slice(len(data.attributes))
    for u, v in np.argwhere(~np.isfinite(matrix[among, among]))[:1]:
        raise ValueError(
            f"The measure {name} gives no finite value for {data.nodes[u]!r} and {data.nodes[v]!r}."
        )
    return matrix


def relevance(data: Dataset) -> pd.Series:
    """Return each attribute's mutual information with the class, in nats, measured on bins.

    Parameters
    ----------
    data : Dataset

    Returns
    -------
    Series
        Indexed by ``data.attributes``.

    Raises
    ------
    ValueError
        If the table has no class.
    """
    if data.target is None:
        raise ValueError("Relevance needs a class. Pass y to Dataset.from_table.")
    data._require_observational("Relevance")
    names = labels_index(data.attributes)
    return pd.Series(class_information(data._counts), names, name="relevance", copy=True)


def by_relevance(data: Dataset) -> list[Name]:
    """Return the attributes by falling I(v; class), measured on bins; ties keep column order.

    Parameters
    ----------
    data : Dataset

    Returns
    -------
    list of column names
    """
    information = class_information(data._counts)
    shares = np.round(information / (information.max() or 1), _TIED_DIGITS)
    return [data.attributes[v] for v in np.argsort(-shares, kind="stable").tolist()]


class _BuiltInMeasure(BaseEstimator):
    """Base class of the built-in measures, which caches coefficients by table and arguments."""

    def __call__(self, data: Dataset) -> Coefficients:
        """Return the measure of each pair of the nodes of `data`."""
        data._require_observational("A dependence measure")
        count, key = len(data.nodes), (type(self), repr(vars(self)))
        with limits.running_stopwatch().phase("coefficients"):
            matrix = data._counts.cached(key, lambda: self._compute(data))
        return Coefficients(data.nodes, matrix[:count, :count])

    def _compute(self, data: Dataset) -> Array:
        """Return a matrix over the table's columns, whose last may be a dummy class."""
        raise NotImplementedError


class Test(NamedTuple):
    """The result of one chi-square test."""

    statistic: float
    dof: int
    p_value: float


class ChiSquare(_BuiltInMeasure):
    """BC-OM's chi-square coefficient: positive if a pair is dependent given each third variable.

        c(u, v) = min over w of [ χ²(u, v | w) − critical value at level alpha ]

    `w` is each other variable, the class included; with none, the test is unconditional.
    A test with no degrees of freedom counts as 0.

    Parameters
    ----------
    statistic : {"pearson", "g"}
    dof : {"observed", "nominal"}
        "observed" is Σ (rows seen − 1)(columns seen − 1) over the strata. "nominal" is the
        textbook's (r_u − 1)(r_v − 1) r_w, which rejects nearly every arc on sparse tables.
    alpha : float, optional
        The significance level. The default is that of the method that uses the measure, or 0.05.
    given : list, optional
        What to condition on, in place of each other variable. An item is a node, or a list of nodes
        to condition on together, which may be empty. A pair skips the items that hold it, and with
        none left its test is unconditional.
    combine : {"min", "max", "mean"} or callable
        How a pair's tests are reduced to one coefficient. A function gets an array that holds each
        test's statistic minus its critical value.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> given_the_class = bcopt.scores.ChiSquare(given=["class"])
    >>> bool(given_the_class(data)["petal length (cm)", "class"] > 0)
    True
    """

    def __init__(
        self,
        statistic: str = "pearson",
        dof: str = "observed",
        alpha: float | None = None,
        *,
        given: Sequence[Any] | None = None,
        combine: str | Callable[[Array], float] = "min",
    ) -> None:
        self.statistic = statistic
        self.dof = dof
        self.alpha = alpha
        self.given = given
        self.combine = combine

    def test(self, data: Dataset, u: Name, v: Name, given: Sequence[Name] = ()) -> Test:
        """Test whether `u` and `v` are conditionally independent given some columns.

        Parameters
        ----------
        data : Dataset
        u, v : column names
        given : list of column names
            Rows with a missing value in any of these columns are left out.

        Returns
        -------
        named tuple
            `statistic`, `dof` and `p_value`.
        """
        data._require_observational("A test of independence")
        first, second, *context = map(data._nodes.position, (u, v, *given))
        (statistic,), (dof,) = self._tests(data).statistics(first, np.array([second]), context)
        return Test(float(statistic), int(dof), float(chdtrc(dof, statistic)) if dof else 1.0)

    def _tests(self, data: Dataset) -> Any:
        if self.statistic not in ("pearson", "g") or self.dof not in ("observed", "nominal"):
            raise ValueError(
                f"{self!r}: statistic is 'pearson' or 'g', and dof is 'observed' or 'nominal'."
            )
        alpha = _check_alpha(_DEFAULT_ALPHA if self.alpha is None else self.alpha)
        return ChiSquareTests(data, self.statistic == "pearson", self.dof == "nominal", alpha)

    def _compute(self, data: Dataset) -> Array:
        if self.given is None and self.combine == "min":
            return self._tests(data).minimum_excess()
        combine = self.combine
        if not callable(combine):
            combine = getattr(np, one_of("combine", combine, ("min", "max", "mean")))

        def positions(item: Any) -> list[int]:
            is_node = not isinstance(item, list | set | tuple) or (
                isinstance(item, tuple) and item in data.nodes
            )
            return [*map(data._nodes.position, [item] if is_node else item)]

        givens = None if self.given is None else [*map(positions, listed(self.given))]
        return self._tests(data).combined(givens, combine)


def _check_alpha(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    return alpha


class DiscreteCMI(_BuiltInMeasure):
    """The plug-in estimate of I(u; v | class) in nats, numeric columns binned.

    Like every information measure here, it gives I(v; class) for a pair with the class.

    Examples
    --------
    >>> from bcopt import BayesNetClassifier, formulations, scores
    >>> clf = BayesNetClassifier(formulations.tan(scores.DiscreteCMI()))
    """

    def _compute(self, data: Dataset) -> Array:
        return conditional_information(data._counts)


def _corrected(data: Dataset) -> Coefficients:
    """The measure of the "auto" density: `DiscreteCMI`, bias-corrected for many-valued columns."""
    count = len(data.nodes)
    return Coefficients(data.nodes, corrected_information(data._counts)[:count, :count])


def _on_bins(counts: Counts) -> Array:
    """Return the plug-in matrix on bins, whose numeric pairs the caller then overwrites."""
    counts.table.require_regressions("A measure on numbers")
    n = len(counts.table.columns)
    if len(counts.table.rows.values) == n:
        return with_relevance(counts, np.zeros((n, n)))
    return conditional_information(counts).copy()


class KnnCMI(_BuiltInMeasure):
    """I(u; v | class) by the second k-nearest-neighbour estimator of Kraskov et al. (2004).

        ψ(k) − 1/k + ψ(N) − mean(ψ(n_u) + ψ(n_v))

    Columns are standardised within each class. Ties are broken by a tiny jitter that is seeded
    by the column's own ranks, so the estimate is symmetric, repeats exactly, and ignores units
    and the order of rows and columns. It can be negative. A row of weight w counts as w copies.

    Parameters
    ----------
    k : int
        The number of neighbours; a class with too few rows uses all that it has.
    """

    def __init__(self, k: int = 3) -> None:
        self.k = k

    def _compute(self, data: Dataset) -> Array:
        k, rows = whole_number("KnnCMI's k", self.k, least=1), data._counts.expanded_rows()
        matrix, table = _on_bins(data._counts), data._counts.table
        pairs = np.array([*combinations(range(len(table.continuous)), 2)]).reshape(-1, 2)
        nats, counted = np.zeros((2, len(pairs)))
        for label in np.unique(table.labels[rows]) if len(pairs) else ():
            members = rows[table.labels[rows] == label]
            columns = [table.rows.values[v][members] for v in table.continuous]
            ranks = np.array([np.unique(x, return_inverse=True)[1] for x in columns], dtype="<i8")
            values = np.array([*map(_jittered, columns, ranks)])
            estimate = partial(neighbours.information, values, ranks, np.argsort(values))
            estimate = partial(estimate, k=k, digamma=digamma(np.arange(len(members) + 1.0)))
            step = max(_POINTS_AT_ONCE // len(members), 1)
            pieces = np.split(pairs, range(step, len(pairs), step))
            found = data._settings.map(estimate, pieces, "pairs of numeric columns")
            estimates, counts = np.hstack(found)
            nats, counted = nats + counts * estimates, counted + counts
        u, v = np.array(table.continuous, dtype=int)[pairs.astype(int)].T
        matrix[u, v] = matrix[v, u] = nats / np.maximum(counted, 1)
        return matrix


def _jittered(x: Array, ranks: Array) -> Array:
    """Standardise a column, and break its ties with noise that is seeded by its ranks."""
    seen = x[~np.isnan(x)]
    if len(seen) < 2 or not np.ptp(seen):
        return x
    noise = np.random.default_rng(zlib.crc32(ranks.tobytes())).random(len(x))
    z = (x - seen.mean()) / seen.std(ddof=1)
    # An outlier squeezes the other values together, and the jitter must stay inside their gaps.
    gaps = np.diff(np.unique(z))
    return z + min(_JITTER, gaps[gaps > _SAME_VALUE].min(initial=1) / 100) * noise


class GaussianCMI(_BuiltInMeasure):
    """I(u; v | class) = −½ Σ P(class) log(1 − ρ²): equation 14 of the ITCAN paper."""

    def _compute(self, data: Dataset) -> Array:
        table, matrix = data._counts.table, _on_bins(data._counts)
        if numeric := table.continuous:
            points = np.column_stack([table.rows.values[v] for v in numeric])
            nats, rows = np.zeros((2, len(numeric), len(numeric)))
            for k in np.unique(table.labels):
                members = table.labels == k
                information, count = _gaussian_information(points[members], table.weights[members])
                nats += count * information
                rows += count
            upper = np.triu(nats / np.where(rows > 0, rows, 1), 1)
            matrix[np.ix_(numeric, numeric)] = upper + upper.T
        return matrix


def _gaussian_information(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return each pair's −½ log(1 − ρ²) on its pairwise complete rows, and those rows' weight."""
    seen = ~np.isnan(points)
    # Shift each column by one of its values: a constant becomes exactly 0, and sums cancel less.
    origin = points[seen.argmax(axis=0), np.arange(points.shape[1])]
    x = np.where(seen, points - origin, 0)
    present = seen * weights[:, None]
    rows, sums, squares = seen.T @ present, x.T @ present, (x**2).T @ present
    means = sums / np.where(rows > 0, rows, 1)
    variance, covariance = squares - sums * means, (x.T * weights) @ x - sums * means.T
    varies = (variance > _NO_VARIANCE * squares) & (rows > _LEAST_ROWS)
    explained = covariance**2 / np.where(varies & varies.T, variance * variance.T, np.inf)
    unexplained = 1 - explained
    for u, v in np.argwhere(np.triu(unexplained < _CANCELLED, 1)).tolist():
        both = seen[:, u] & seen[:, v]
        pair = points[:, [u, v]][both]
        line = Gaussian.fit(pair / pair.std(axis=0), weights[both])
        unexplained[u, v] = line.variance / line.covariance[1, 1]
    return -0.5 * np.log(np.maximum(unexplained, ROUNDING_VARIANCE)), rows


class KernelCMI(_BuiltInMeasure):
    """I(u; v | class) as the mean log-ratio of kernel densities: the ITCAN paper's equation 18.

    The densities are those of ``density="flexible"``.
    """

    def _compute(self, data: Dataset) -> Array:
        matrix, table = _on_bins(data._counts), data._counts.table

        def measure(pair: tuple[int, int]) -> float:
            x, y = (table.rows.values[v] for v in pair)
            has_both, nats = ~np.isnan(x + y), 0.0
            for label in np.unique(table.labels):
                own = has_both & (table.labels == label)
                if (
                    (count := table.weights[own].sum()) > _LEAST_ROWS
                    and np.ptp(x[own])
                    and np.ptp(y[own])
                ):
                    nats += count * self._estimate(x[own], y[own], table.weights[own])
            return nats / (table.weights[has_both].sum() or 1)

        pairs = list(combinations(table.continuous, 2))
        values = data._settings.each(measure, pairs, "pairs of numeric columns")
        for (u, v), value in zip(pairs, values, strict=True):
            matrix[u, v] = matrix[v, u] = value
        return matrix

    @staticmethod
    def _estimate(x: Array, y: Array, weights: Array) -> float:
        points = np.column_stack([x, y])
        kernel, (first, group) = Kernel.fit(points, weights, flexible=True), distinct_rows(points)
        ratio = kernel.log_conditional(points[first], [0]) - kernel.log_density(points[first], [1])
        return np.average(ratio[group], weights=weights)


_DEFAULTS: dict[str, Measure] = {
    "auto": _corrected,
    "discrete": DiscreteCMI(),
    "gaussian": GaussianCMI(),
    "student": GaussianCMI(),
    "kde": KnnCMI(),
    "flexible": KernelCMI(),
}


class Significant(_BuiltInMeasure):
    """A measure minus its critical value, so that only significant pairs are positive.

    `ChiSquare` has its own critical values. Any other measure gets a permutation test: a pair's
    critical value is the 1 − alpha quantile of its values on seeded shuffles of the table. For two
    attributes, every column is shuffled within each class, so the null is independence given the
    class. For an attribute and the class, the class is shuffled, so the null is plain independence.

    Parameters
    ----------
    measure : callable, optional
        The default is `ChiSquare()`.
    alpha : float
        The significance level. A permutation test takes about 1 / alpha shuffles, and at least 19.
        With a class, each shuffle evaluates the measure twice.
    """

    def __init__(self, measure: Measure | None = None, alpha: float = 0.05) -> None:
        self.measure = measure
        self.alpha = alpha

    def _compute(self, data: Dataset) -> Array:
        measure = ChiSquare() if self.measure is None else self.measure
        alpha = _check_alpha(self.alpha)
        if isinstance(measure, ChiSquare):
            own_alpha = alpha if measure.alpha is None else measure.alpha
            return _evaluate(copy(measure).set_params(alpha=own_alpha), data)
        shuffles = max(math.ceil(1 / alpha) - 1, _LEAST_SHUFFLES)
        rank = max(int(round(alpha * (shuffles + 1), _TIED_DIGITS)), 1)
        largest = np.full((rank, len(data.nodes), len(data.nodes)), -np.inf)
        plain = _with_expanded_rows(data)
        # The measure itself uses the threads, so the shuffles run one after another.
        in_turn = replace(data._settings, n_jobs=None)
        for null in in_turn.each(partial(_null, measure, plain), range(shuffles), "shuffles"):
            largest = np.sort(np.concatenate([largest, [null]]), axis=0)[1:]
        return _evaluate(measure, data) - largest[0]


def _with_expanded_rows(data: Dataset) -> Dataset:
    """Return the rows in canonical order, with copies in place of weights, ready to shuffle."""
    rows = data._counts.expanded_rows()
    table = data._counts.table.reweighted(rows, np.ones(len(rows)))
    return Dataset(data.X.iloc[rows], Counts(table), replace(data._settings, verbose=False))


def _null(measure: Measure, data: Dataset, shuffle: int) -> Array:
    """Return one draw from each pair's permutation null distribution of the measure."""
    null = _evaluate(measure, _shuffled_within_classes(data, shuffle)).copy()
    if data.target is not None:
        table = data._counts.table
        labels = np.random.default_rng([data.seed, shuffle]).permutation(table.labels)
        relabelled = Dataset(data.X, Counts(replace(table, labels=labels)), data._settings)
        unrelated = _evaluate(measure, relabelled)
        null[-1], null[:, -1] = unrelated[-1], unrelated[:, -1]
    return null


def _shuffled_within_classes(data: Dataset, shuffle: int) -> Dataset:
    table, rng = data._counts.table, np.random.default_rng([data.seed, shuffle, 1])
    grouped = np.argsort(table.labels, kind="stable")
    frame, source = data.X.copy(), np.empty_like(grouped)
    rows = EncodedRows(table.rows.codes.copy(), dict(table.rows.values))
    # A constant draws nothing, so that it cannot change the other columns' shuffles.
    for v in np.flatnonzero(table.varied).tolist():
        source[grouped] = np.lexsort([rng.random(len(table)), table.labels])
        frame.isetitem(v, data.X.iloc[source, v].array)
        rows.codes[v] = table.rows.codes[v, source]
        if v in rows.values:
            rows.values[v] = table.rows.values[v][source]
    return Dataset(frame, Counts(replace(table, rows=rows)), data._settings)
