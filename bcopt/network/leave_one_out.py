"""Leave-one-out scores of factors, and the discriminative weights that are learned from them.

A factor's *score* for a row and a class is its log-probability of the row's child, when fitted
without that row. Arrays of scores are classes by rows, or classes by candidate factors by rows. A
row whose child is missing scores 0.

Each attribute offers two factors: one with its parents in the structure, and one with the class as
its only parent. Under the "auto" density, a numeric attribute offers each of these in three forms:
a table, a regression for each class, and a regression whose slopes the classes share.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize

from bcopt import limits
from bcopt.aliases import Array
from bcopt.data.columns import LEAST_ROWS
from bcopt.data.counting import number
from bcopt.data.dataset import Settings
from bcopt.data.table import Counts, EncodedTable, splits
from bcopt.graphs import class_families
from bcopt.network import student
from bcopt.network.densities import POOLED_ROWS
from bcopt.network.factor import Factor
from bcopt.network.network import fit_factor, log_prior, strongest_first
from bcopt.network.student import Moments, Student
from bcopt.network.tables import ProbabilityTable

# The rows that are scored

# Factors are fitted to every row, but only this many cells (rows by classes) are scored for each:
# that is enough to estimate a few hundred weights.
_SCORED_CELLS = 40_000
_LEAST_SCORED_ROWS = 2_000
_CELLS_OF_ALL_ATTRIBUTES = 2**25  # at six factors for each attribute, under a gigabyte
_LOWEST_LOG_ODDS = -40  # negligible, but above the subnormal range where single precision is slow


@dataclass(eq=False)
class Cases:
    """Some rows' classes, and their weights in a loss."""

    labels: Array
    weights: Array
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def one_hot(self) -> Array:
        """The one-hot encoding of the classes, as classes by rows."""
        return (self.labels == np.arange(self.classes)[:, None]).astype(np.float32)

    def posteriors(self, scores: Array) -> tuple[Array, float]:
        """Return the softmax of `scores`, which are classes by rows, and the weighted log loss."""
        scores = scores - scores.max(axis=0)
        odds = np.exp(np.maximum(scores, _LOWEST_LOG_ODDS))
        total = odds.sum(axis=0)
        losses = np.log(total) - scores[self.labels, np.arange(len(self))]
        return odds / total, float((losses * self.weights).sum(dtype=float))


class Sample:
    """The distinct rows in a seeded random order, so that any prefix of them is a sample.

    Attributes
    ----------
    counts, table
        All the distinct rows. Their weights are divided by that of a typical observation, so that
        duplicating the whole table adds no evidence.
    leaving : array
        The weight that leave-one-out removes for each row: that of one observation.
    scored : Cases
        The first rows, on which factors are scored.
    prior : array
        The log prior of the classes.
    """

    def __init__(self, whole: Counts, settings: Settings, most: int = _SCORED_CELLS) -> None:
        """Up to `most` rows are scored. A smaller limit than `_LEAST_SCORED_ROWS` is raised."""
        merged, unit = whole.merged.table, whole.times_entered
        weights = merged.weights / unit
        # Priority sampling (Duffield, Lund and Thorup, 2007): heavy rows tend to come first.
        priorities = weights / (1 - np.random.default_rng(settings.seed).random(len(merged)))
        order = np.argsort(-priorities)
        self._priorities = priorities[order]
        self.table: EncodedTable = merged.reweighted(order, weights[order])
        self.leaving = np.minimum(whole.merged.units, merged.weights)[order] / unit
        self.counts = Counts(self.table, whole.whole, self.leaving)
        self.settings = settings
        self.prior = log_prior(self.table.class_totals, settings.smoothing)

        classes, attributes = len(merged.classes), len(merged.columns)
        wanted = max(min(_SCORED_CELLS // classes, most), _LEAST_SCORED_ROWS)
        self.scored = self.first(min(wanted, _CELLS_OF_ALL_ATTRIBUTES // (classes * attributes)))

    def first(self, count: int) -> Cases:
        """Return the first `count` rows, reweighted to correct the order's bias toward heavy rows.

        A row of weight w gets max(w / τ, 1), where τ is the priority of the first row not taken.
        That is proportional to the unbiased estimator of priority sampling.
        """
        weights = self.table.weights[:count]
        if count < len(self.table):
            weights = np.maximum(weights / self._priorities[count], 1)
            weights *= min(self.table.total / weights.sum(), 1)  # never above the table's total
        return Cases(self.table.labels[:count], weights.astype(np.float32), len(self.prior))


# Tables

# Strengths of hierarchical smoothing, fixed so that no candidate needs tuning of its own.
CLASS_STRENGTH, PARENT_STRENGTH = 2.0, 20.0
_LEAST_SMOOTHING = 1e-6  # keeps the logarithm finite when a cell's only row is left out


def tables(sample: Sample, child: int, parents: Sequence[int], extra: Sequence[int] = ()) -> Array:
    """Return the leave-one-out scores of the table of `child` given `parents` and the class.

    With `extra`, score one table for each of those nodes as a further parent. The smoothing is that
    of `ProbabilityTable`, with fixed strengths, and each row's own weight is subtracted from the
    counts.
    """
    table, count = sample.table, len(sample.scored)
    counter = _OtherRows(sample, child)
    context, span = np.zeros((1, len(table)), dtype=np.intp), 1
    p = counter.smoothed(counter.marginal(), context, span, CLASS_STRENGTH)

    steps = [[u] for u in parents] + ([list(extra)] if len(extra) else [])
    for added in steps:
        if span > len(table):
            distinct, places = number(context[0], span)
            context, span = places[None], len(distinct)
        width = int(table.sizes[added].max()) + 1  # a missing value has a context of its own
        context, span = context * width + table.codes[added] + 1, span * width
        finer = counter.smoothed(p, context, span, PARENT_STRENGTH)
        missing = table.codes[added, :count] < 0
        p = np.where(missing, p, finer) if missing.any() else finer
    return np.log(p) * (table.codes[child, :count] >= 0)


class _OtherRows:
    """Leave-one-out counts of one child's values: each scored row sees only the other rows."""

    def __init__(self, sample: Sample, child: int) -> None:
        table, self._count = sample.table, len(sample.scored)
        seen = table.codes[child] >= 0
        self._values, self._size = np.maximum(table.codes[child], 0), int(table.sizes[child])
        self._labels, self._classes = table.labels.astype(np.intp), len(table.classes)
        self._weights = table.uneven_weights if seen.all() else table.weights * seen
        self._leaving = (sample.leaving * seen)[: self._count].astype(np.float32)
        self._own = (sample.scored.one_hot * self._leaving)[:, None]
        self._smoothing = sample.settings.smoothing

    def marginal(self) -> Array:
        """Return P(value) for each scored row, with one pseudo-count spread over all the values."""
        counts = np.bincount(self._values, self._weights, self._size)
        others = np.maximum(counts[self._values[: self._count]] - self._leaving, 0)
        total = np.maximum(counts.sum() - self._leaving, 0)
        return ((others + 1 / self._size) / (total + 1)).astype(np.float32)

    def smoothed(self, coarser: Array, context: Array, span: int, strength: float) -> Array:
        """Return P(value | context, class), with the `coarser` estimate as its prior.

        Contexts are numbered from 0 to `span` − 1. Additive smoothing ignores `coarser`.
        """
        added: Array | float = strength * coarser
        if not isinstance(self._smoothing, str):
            added = max(float(self._smoothing), _LEAST_SMOOTHING)
            strength = added * self._size
        in_cell = self._sharing(context * self._size + self._values, span * self._size)
        return (in_cell + added) / (self._sharing(context, span) + strength)

    def _sharing(self, keys: Array, span: int) -> Array:
        """Return, by class, the total weight of the other rows that have each scored row's key.

        `keys` is factors by rows, and the result is classes by factors by rows.
        """
        factors = len(keys)
        keys, span = keys + np.arange(factors)[:, None] * span, span * factors
        if span > keys.size:
            distinct, places = number(keys.ravel(), span)
            keys, span = places.reshape(keys.shape), len(distinct)
        weights = None if self._weights is None else np.tile(self._weights, factors)
        found = np.bincount((keys + self._labels * span).ravel(), weights, span * self._classes)
        by_class = found.astype(np.float32).reshape(self._classes, span)
        # A rounded sum is never less than one of its terms, so the difference is not negative.
        return by_class.take(keys[:, : self._count], axis=1) - self._own


# Regressions

# Floors for 1 − leverage, which is 0 where one row alone determines a coefficient.
_LEAST_CLASS_SLACK, _LEAST_SHARED_SLACK = 1e-3, 0.05


def class_regressions(sample: Sample, child: int, sets: Sequence[Sequence[int]]) -> Array:
    """Return the leave-one-out scores of `Student` with a covariance for each class.

    There is one factor for each parent set in `sets`, which must all have the same size. No refit
    is needed: leaving out a row with weight w, residual e and leverage h gives it the PRESS
    residual e / (1 − w h) (Allen, 1974), and lowers the residual sum of squares by w e² / (1 − w
    h). The shrinkage target is held fixed, and a missing parent is taken at its mean.
    """
    columns = [*dict.fromkeys(u for parents in sets for u in parents), child]
    moments, (values, seen) = Moments.of(sample.counts, columns), _values(sample, columns)
    families = np.array([[*map(columns.index, parents), -1] for parents in sets])
    scatters = moments.scatters[:, families[:, :, None], families[:, None]]
    means, points = moments.means[:, families], values[families]

    line, squares = student.regression(scatters)
    projected = (line.astype(np.float32).swapaxes(0, 1) @ points).swapaxes(0, 1)
    squared = (projected - (line * means).sum(axis=2, keepdims=True).astype(np.float32)) ** 2
    divisors = moments.divisors(len(sets[0]))
    variances = (squares / divisors[:, None]).astype(np.float32)
    result = student.log_density(squared, variances[..., None])

    # Leaving a row out changes only its own class's regression, by the row's leverage.
    y, each = sample.scored.labels, np.arange(len(seen))
    leaving = _leaving_a_regression(sample)[:, None]
    leverage = _distances(points[:, :-1], y, means[..., :-1], scatters[..., :-1, :-1])
    leverage += 1 / (moments.counts[y, None] + student.MEAN_PRIOR)
    slack = np.maximum(1 - leaving * leverage, _LEAST_CLASS_SLACK)
    own_squared = squared[y, :, each]
    least_squares = POOLED_ROWS * student.RIDGE
    other_squares = np.maximum(squares[y] - leaving * own_squared / slack, least_squares)
    other_divisors = np.maximum(divisors[y, None] - leaving, 1)
    result[y, :, each] = student.log_density(own_squared / slack**2, other_squares / other_divisors)
    return result if seen.all() else result * seen


def _distances(points: Array, labels: Array, means: Array, scatters: Array) -> Array:
    """Return rows by parent sets: each row's squared Mahalanobis distance in its own class."""
    inverses, means = np.linalg.inv(scatters).astype(np.float32), means.astype(np.float32)
    result = np.empty((len(points), len(labels)))
    for k in np.flatnonzero(np.bincount(labels)):
        members = np.flatnonzero(labels == k)
        centred = points.take(members, axis=2) - means[k, :, :, None]
        result[:, members] = (inverses[k] @ centred * centred).sum(axis=1)
    return result.T


def shared_regression(sample: Sample, child: int, parents: Sequence[int]) -> Array:
    """Return the leave-one-out scores of `Student` with one covariance for all the classes.

    The residuals are corrected by leverage, as in `class_regressions`. The variance is not: it is
    that of the fit to all the rows.
    """
    columns = [*parents, child]
    moments, (values, seen) = Moments.of(sample.counts, columns), _values(sample, columns)
    line, variance = student.regression(moments.pooled)
    residual = line @ values - (moments.means @ line)[:, None]

    # A row affects the shared slopes, so leaving it out changes its residual under every class.
    y, each = sample.scored.labels, np.arange(len(seen))
    inputs, means = values[:-1], moments.means[:, :-1]
    pull = np.linalg.inv(moments.pooled[:-1, :-1]) @ (inputs - means[y].T) / sample.table.total
    leverage = (pull * inputs).sum(axis=0) - means @ pull
    leverage[y, each] += 1 / (moments.counts[y] + student.MEAN_PRIOR)
    leverage *= _leaving_a_regression(sample)
    slack = np.maximum(1 - leverage[y, each], _LEAST_SHARED_SLACK)
    residual += leverage * (residual[y, each] / slack)
    scores = student.log_density(residual.astype(np.float32) ** 2, np.asarray(variance, np.float32))
    return (scores * seen)[:, None]


def _leaving_a_regression(sample: Sample) -> Array:
    """Return the weight that leave-one-out removes from a regression, for each scored row.

    It is 0 in a class of fewer than three distinct rows, since `Moments` does not use those rows.
    """
    is_counted = np.bincount(sample.table.labels)[sample.scored.labels] >= LEAST_ROWS
    return sample.leaving[: len(sample.scored)] * is_counted


def _values(sample: Sample, columns: list[int]) -> tuple[Array, Array]:
    """Return the scored rows' values, mean-imputed, and a mask of where the child is observed.

    The child is the last of `columns`.
    """
    count = len(sample.scored)
    values = np.array([sample.table.rows.values[v][:count] for v in columns], dtype=np.float32)
    missing = np.isnan(values)
    values[missing] = 0
    return values, ~missing[-1]


# The factors that a structure offers

# "table" is a table, "class" a regression with a covariance for each class, "shared" a regression
# with one covariance for all the classes, and "other" whatever `fit_factor` returns.
FactorKind = Literal["table", "class", "shared", "other"]
_NUMERIC_KINDS: dict[str, tuple[FactorKind, ...]] = {
    "discrete": ("table",),
    "student": ("class", "shared"),
    "auto": ("table", "class", "shared"),
}
_FOLDS = 4  # for densities with no formula for leaving a row out; each fold costs a fit
_LARGEST_SCORE = 1e4  # scores are clipped, since a Gaussian's tail can swamp a single-precision sum


class CandidateFactor(NamedTuple):
    """The description of a factor to score or fit.

    `parents` lists attributes only. The class is a parent too, unless it is the child.
    """

    kind: FactorKind
    child: int
    parents: tuple[int, ...]


class WeightKey(NamedTuple):
    """The identity of one weight. Structures that give a child different parents share it."""

    kind: FactorKind
    child: int
    with_parents: bool


class CandidateFactors:
    """Lists the factors that a structure offers, and caches their leave-one-out scores."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._scores: dict[CandidateFactor, Array] = {}

    @classmethod
    def of(cls, counts: Counts, settings: Settings) -> "CandidateFactors":
        return counts.cached((cls, settings), lambda: cls(Sample(counts, settings)))

    def of_family(self, child: int, parents: list[int]) -> dict[WeightKey, CandidateFactor]:
        """Return the factors of a child with these attributes as parents."""
        found = {}
        for kind in self._kinds(child):
            usable = self._usable(kind, child, parents)
            found[WeightKey(kind, child, False)] = CandidateFactor(kind, child, ())
            found[WeightKey(kind, child, True)] = CandidateFactor(kind, child, tuple(usable))
        return found

    def of_structure(self, adjacency: Array) -> dict[WeightKey, CandidateFactor]:
        """Return the factors of every family that holds the class."""
        target, found = len(adjacency) - 1, dict[WeightKey, CandidateFactor]()
        for child, parents in class_families(adjacency):
            found |= self.of_family(child, [u for u in parents if u != target])
        return found

    def scores(self, candidate: CandidateFactor) -> Array:
        """Return a factor's leave-one-out scores, as classes by rows.

        A factor of the kind "other" is scored by cross-validation instead.
        """
        if candidate not in self._scores:
            limits.running_stopwatch().check()
            self._scores[candidate] = self._left_out(candidate)
        return self._scores[candidate]

    def forget_all_but(self, candidates: Iterable[CandidateFactor]) -> None:
        """Free the memory of the other scores. They are computed again if they are asked for."""
        self._scores = {each: self._scores[each] for each in candidates if each in self._scores}

    def _kinds(self, child: int) -> tuple[FactorKind, ...]:
        table = self.sample.table
        if child == len(table.columns):
            return ("other",)
        if child in table.continuous:
            return _NUMERIC_KINDS.get(self.sample.settings.density, ("other",))
        return ("table",) if table.varied[child] else ()

    def _usable(self, kind: FactorKind, child: int, parents: list[int]) -> list[int]:
        table = self.sample.table
        if kind in ("class", "shared"):
            return [u for u in parents if u in table.continuous]
        varied = table.sizes > 1 if kind == "table" else table.varied
        return strongest_first(self.sample.counts, child, [u for u in parents if varied[u]])

    def _left_out(self, candidate: CandidateFactor) -> Array:
        kind, child, parents = candidate
        if kind == "table":
            return tables(self.sample, child, parents)[:, 0]
        if kind == "class":
            return class_regressions(self.sample, child, [parents])[:, 0]
        if kind == "shared":
            return shared_regression(self.sample, child, parents)[:, 0]
        return self._by_folds(candidate)

    def _by_folds(self, candidate: CandidateFactor) -> Array:
        table, settings = self.sample.table, self.sample.settings
        scores = np.zeros_like(self.sample.scored.one_hot)
        for train, test in self._folds:
            if len(test) and (factor := fit_candidate(train, settings, candidate)):
                logs = factor.log_likelihood(table.rows.take(test))
                if candidate.child == len(table.columns):
                    logs = logs - log_prior(train.table.class_totals, settings.smoothing)
                scores[:, test] = logs.clip(-_LARGEST_SCORE, _LARGEST_SCORE).T
        return scores

    @cached_property
    def _folds(self) -> list[tuple[Counts, Array]]:
        """For each fold, the training counts, and the indices of the held-out rows to score."""
        sample, folds = self.sample, []
        for _, test in splits(sample.table, _FOLDS, sample.settings.seed):
            weights = sample.table.weights.copy()
            weights[test] -= sample.leaving[test]
            staying = np.flatnonzero(weights > 0)
            rest = sample.table.reweighted(staying, weights[staying])
            train = Counts(rest, sample.counts.whole, sample.leaving[staying])
            folds.append((train, test[test < len(sample.scored)]))
        return folds


def fit_candidate(counts: Counts, settings: Settings, candidate: CandidateFactor) -> Factor | None:
    """Fit a candidate factor to all the rows. Return None where `fit_factor` does."""
    table, (kind, child, parents) = counts.table, candidate
    if kind == "other":
        target = len(table.columns)
        all_parents = parents if child == target else (*parents, target)
        return fit_factor(counts, settings, child, all_parents)
    if kind != "table":
        return Student.fit(counts, child, parents, shared=kind == "shared")
    hierarchical = isinstance(settings.smoothing, str)
    strength = PARENT_STRENGTH if hierarchical else settings.smoothing
    counted = ProbabilityTable.fit(
        table.codes, table.sizes, child, parents, True, strength, table.uneven_weights
    )
    if hierarchical:
        return replace(counted, hierarchical=True, class_strength=CLASS_STRENGTH)
    return counted


# Their weights

# The coefficients of the two penalties, in nats, as chosen on the accuracy benchmark's development
# tables. As a prior, the first gives a weight a standard deviation of about 1 / √_TO_MEAN around
# its group's mean.
_TO_MEAN, _TO_ZERO = 30.0, 2.0
# The pseudo-Huber scale: past it the penalty is linear, so one factor can outweigh many redundant
# ones.
_FAR = 0.2
_FIRST_WEIGHT = 0.1  # the starting value, near the fitted weights for a few dozen attributes
_MOST_STEPS = 60
_TOLERANCE = 1e-3  # of the loss's relative fall in a step; a closer optimum predicts no better
# With more rows a closer optimum does help, so the tolerance falls as 1 / n².
_TOLERATED_ROWS = 5000


class FittedWeights(NamedTuple):
    """The weights of each group of factors, and the leave-one-out log-scores that they give."""

    weights: list[Array]
    scores: Array


def scores_by_weight(
    candidates: CandidateFactors,
    structures: Sequence[tuple[dict[WeightKey, CandidateFactor], Array]],
) -> dict[WeightKey, Array]:
    """Return the scores that each weight multiplies, summed over the structures that share it.

    Each structure comes with its weight for each class.
    """
    used = [(key, each, weight) for factors, weight in structures for key, each in factors.items()]
    candidates.forget_all_but(each for _, each, _ in used)
    has_parents = {key for key, each, _ in used if each.parents}
    scores: dict[WeightKey, Array] = {}
    for key, each, weight in used:
        if key in has_parents or not key.with_parents:
            part = weight.astype(np.float32)[:, None] * candidates.scores(each)
            scores[key] = scores[key] + part if key in scores else part
    return scores


def fit_weights(
    sample: Sample, groups: Sequence[Sequence[Array]], start: Sequence[float] = ()
) -> FittedWeights:
    """Learn non-negative weights for the factors, by minimising the class's leave-one-out log loss.

    With s_f the leave-one-out scores of factor f, L-BFGS-B minimises over w ≥ 0

        −Σ_rows log softmax(log prior + Σ_f w_f s_f)[the row's class] + penalty(w),

    where each row counts by its weight. This is stacking (Wolpert, 1992) applied to the factors of
    one network. The penalty, which is bcopt's own choice, pulls the weights within each of `groups`
    together. `start` gives initial values for the first few weights.
    """
    cases, prior = sample.scored, sample.prior.astype(np.float32)[:, None]
    sizes = np.array([len(group) for group in groups])
    group_of = np.repeat(np.arange(len(groups)), sizes)
    stacked = np.array([scores for group in groups for scores in group], dtype=np.float32)
    stacked = stacked.reshape(-1, *cases.one_hot.shape)
    # Subtract the score of each row's own class. The gradient is then scores × posteriors.
    stacked -= stacked[:, cases.labels, np.arange(len(cases))][:, None]
    flat = stacked.reshape(len(stacked), cases.one_hot.size)

    def log_scores(w: Array) -> Array:
        return (w.astype(np.float32) @ flat).reshape(cases.one_hot.shape) + prior

    def weighted_posteriors(w: Array) -> tuple[Array, float]:
        p, loss = cases.posteriors(log_scores(w))
        return (p * cases.weights).ravel(), loss

    w = np.full(len(flat), _FIRST_WEIGHT)
    w[: len(start)] = start
    # Diagonal preconditioning: scale each weight by a bound on its curvature to the power −1/2.
    curvature = np.einsum("fi,fi,i->f", flat, flat, weighted_posteriors(w)[0])
    unit = (curvature.astype(float) + _TO_MEAN) ** -0.5

    def objective(scaled: Array) -> tuple[float, Array]:
        w = scaled * unit
        p, loss = weighted_posteriors(w)
        penalty, pull = _penalty(w, group_of)
        return loss + penalty, (flat @ p + pull) * unit

    if len(w):
        tolerance = _TOLERANCE * min(_TOLERATED_ROWS / float(cases.weights.sum()), 1) ** 2
        bounds, options = [(0, None)] * len(w), {"maxiter": _MOST_STEPS, "ftol": tolerance}
        w = unit * minimize(objective, w / unit, jac=True, bounds=bounds, options=options).x
    return FittedWeights(np.split(w, np.cumsum(sizes)[:-1]), log_scores(w))


def _penalty(w: Array, group_of: Array) -> tuple[float, Array]:
    """Return the penalty on the weights, and its gradient.

    It is a pseudo-Huber loss on each weight's difference d from its group's mean, plus a ridge:

        _TO_MEAN × _FAR² × Σ (√(1 + (d / _FAR)²) − 1) + _TO_ZERO × Σ w² / 2.
    """

    def centred(values: Array) -> Array:
        return values - np.bincount(group_of, values)[group_of] / np.bincount(group_of)[group_of]

    departure = centred(w)
    stretch = np.hypot(1, departure / _FAR)
    value = _TO_MEAN * _FAR**2 * (stretch - 1).sum() + _TO_ZERO * (w @ w) / 2
    return value, _TO_MEAN * centred(departure / stretch) + _TO_ZERO * w
