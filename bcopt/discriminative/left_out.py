"""The log-likelihood of each scored row under a factor that was fitted without that row.

Results are classes by candidate factors by rows. A row with a gap in the child gets 0.
"""

from collections.abc import Sequence

import numpy as np

from bcopt.aliases import Array
from bcopt.data.cells import number
from bcopt.data.columns import LEAST_ROWS
from bcopt.discriminative.sample import Sample
from bcopt.distributions import student
from bcopt.distributions.student import Moments

# Strengths of hierarchical smoothing, fixed so that no candidate needs tuning of its own.
CLASS_STRENGTH, PARENT_STRENGTH = 2.0, 20.0
_LEAST_SMOOTHING = 1e-6  # keeps the logarithm of a cell that its only row has left finite
# Floors for 1 − leverage, which vanishes where a regression hangs on one row.
_LEAST_CLASS_SLACK, _LEAST_SHARED_SLACK = 1e-3, 0.05


def tables(sample: Sample, child: int, parents: Sequence[int], extra: Sequence[int] = ()) -> Array:
    """Score the table of `child`, or those with each of `extra` as one more parent."""
    table, count = sample.table, len(sample.scored)
    counter = _OtherRows(sample, child)
    context, span = np.zeros((1, len(table)), dtype=np.intp), 1
    p = counter.smoothed(counter.marginal(), context, span, CLASS_STRENGTH)

    steps = [[u] for u in parents] + ([list(extra)] if len(extra) else [])
    for added in steps:
        if span > len(table):
            distinct, places = number(context[0], span)
            context, span = places[None], len(distinct)
        width = int(table.sizes[added].max()) + 1  # a gap has a context of its own
        context, span = context * width + table.codes[added] + 1, span * width
        finer = counter.smoothed(p, context, span, PARENT_STRENGTH)
        gaps = table.codes[added, :count] < 0
        p = np.where(gaps, p, finer) if gaps.any() else finer
    return np.log(p) * (table.codes[child, :count] >= 0)


class _OtherRows:
    """Counts of one child's values, among the rows other than the one that is scored."""

    def __init__(self, sample: Sample, child: int) -> None:
        table, self._count = sample.table, len(sample.scored)
        seen = table.codes[child] >= 0
        self._values, self._size = np.maximum(table.codes[child], 0), int(table.sizes[child])
        self._labels, self._classes = table.labels.astype(np.intp), len(table.classes)
        self._weights = table.uneven_weights if seen.all() else table.weights * seen
        self._leaving = (sample.leaving * seen)[: self._count].astype(np.float32)
        self._own = (sample.scored.truth * self._leaving)[:, None]
        self._smoothing = sample.settings.smoothing

    def marginal(self) -> Array:
        """Return P(value), smoothed by one row that is spread evenly."""
        counts = np.bincount(self._values, self._weights, self._size)
        others = np.maximum(counts[self._values[: self._count]] - self._leaving, 0)
        total = np.maximum(counts.sum() - self._leaving, 0)
        return ((others + 1 / self._size) / (total + 1)).astype(np.float32)

    def smoothed(self, coarser: Array, context: Array, span: int, strength: float) -> Array:
        """Return P(value | context, class), for contexts that are numbered below `span`."""
        added: Array | float = strength * coarser
        if not isinstance(self._smoothing, str):
            added = max(float(self._smoothing), _LEAST_SMOOTHING)
            strength = added * self._size
        in_cell = self._sharing(context * self._size + self._values, span * self._size)
        return (in_cell + added) / (self._sharing(context, span) + strength)

    def _sharing(self, keys: Array, span: int) -> Array:
        """Weigh the other rows of each class that share a row's key; keys are factors by rows."""
        factors = len(keys)
        keys, span = keys + np.arange(factors)[:, None] * span, span * factors
        if span > keys.size:
            distinct, places = number(keys.ravel(), span)
            keys, span = places.reshape(keys.shape), len(distinct)
        weights = None if self._weights is None else np.tile(self._weights, factors)
        found = np.bincount((keys + self._labels * span).ravel(), weights, span * self._classes)
        by_class = found.astype(np.float32).reshape(self._classes, span)
        # Rounding never takes a sum below its own part, so the difference is not negative.
        return by_class.take(keys[:, : self._count], axis=1) - self._own


def class_regressions(sample: Sample, child: int, sets: Sequence[Sequence[int]]) -> Array:
    """Score `Student` with a covariance for each class, for parent sets of one length."""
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
    least_squares = student.POOLED_ROWS * student.RIDGE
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
    """Score `Student` with one covariance for all classes. Its variance keeps every row."""
    columns = [*parents, child]
    moments, (values, seen) = Moments.of(sample.counts, columns), _values(sample, columns)
    line, variance = student.regression(moments.pooled)
    residual = line @ values - (moments.means @ line)[:, None]

    # A row pulls on the slopes, and so on the residual that it would have in every class.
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
    """Return the weight that leaves with each scored row. A very small class was never in."""
    is_counted = np.bincount(sample.table.labels)[sample.scored.labels] >= LEAST_ROWS
    return sample.leaving[: len(sample.scored)] * is_counted


def _values(sample: Sample, columns: list[int]) -> tuple[Array, Array]:
    """Return the columns with each gap at the mean, and where the last has no gap."""
    count = len(sample.scored)
    values = np.array([sample.table.rows.values[v][:count] for v in columns], dtype=np.float32)
    gaps = np.isnan(values)
    values[gaps] = 0
    return values, ~gaps[-1]
