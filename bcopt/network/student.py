"""The "student" density: a linear regression on the numeric parents, with heavy-tailed noise.

`Student` is the factor, and `Moments` holds the shrunken means and covariances that it is fitted
from. Both work in standard units.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.data.table import Counts, EncodedRows, EncodedTable
from bcopt.network.densities import POOLED_ROWS, FamilyRows, contexts, has_three_distinct
from bcopt.network.factor import Factor, Line

RIDGE = 0.003  # added to the pooled covariance's diagonal, in units of a column's variance
MEAN_PRIOR = 0.1  # the weight, in rows, of the overall mean as a prior for a class's mean
_LEAST_DIVISOR = 2.5  # for a class with fewer rows than the regression has parents
_DOF = 5  # tails heavy enough that one odd value cannot decide a class
_CONSTANT = math.lgamma((_DOF + 1) / 2) - math.lgamma(_DOF / 2) - math.log(_DOF * math.pi) / 2


@dataclass(eq=False)
class Student(Factor):
    """A linear regression for each class, with Student's t noise on 5 degrees of freedom.

    The slopes and the scale are least-squares estimates, from the shrunken covariances of
    `Moments`. They are not the maximum-likelihood estimates under t noise. If a parent is missing,
    the child is regressed on the other parents.
    """

    child: int
    parents: tuple[int, ...]
    means: Array  # classes by the parents and then the child
    covariances: Array  # one for each class, or one for all
    by_class: bool = True  # if not, all rows are of one class
    condensed: FamilyRows | None = None  # sufficient statistics for `partial_fit`

    categorical = ()  # categorical parents are ignored

    @property
    def numbers(self) -> tuple[int, ...]:
        return (*self.parents, self.child)

    @property
    def is_regression(self) -> bool:
        return True

    @classmethod
    def fit(cls, counts: Counts, child: int, parents: Sequence[int], shared: bool) -> "Student":
        moments = Moments.of(counts, [*parents, child])
        covariances = moments.pooled[None] if shared else moments.covariances()
        return cls(child, tuple(parents), moments.means, covariances)

    @classmethod
    def updatable(
        cls, counts: Counts, child: int, parents: Sequence[int], by_class: bool
    ) -> "Student":
        """Fit a covariance for each class, and keep the sufficient statistics for later updates."""
        table = counts.table
        rows = FamilyRows.of(table, (*parents, child), (), by_class).condensed()
        moments = Moments.of_rows(rows, len(table.classes) if by_class else 1, counts.times_entered)
        return cls(child, tuple(parents), moments.means, moments.covariances(), by_class, rows)

    def refitted(self, rows: FamilyRows, unit: float) -> "Student":
        """Return the same family, fitted to other rows. A weight of `unit` counts as one row."""
        moments = Moments.of_rows(rows, len(self.means), unit)
        return replace(
            self, means=moments.means, covariances=moments.covariances(), condensed=rows.condensed()
        )

    def lines(self) -> Iterator[tuple[tuple[int, ...], Line]]:
        for k, line in enumerate(zip(*self._lines(), strict=True)):
            yield (k,) * self.by_class, Line(*line)

    def lines_of(self, rows: EncodedRows, labels: Array) -> Line:
        k = labels if self.by_class else np.zeros_like(labels)
        return Line(*(part[k] for part in self._lines()))

    def _lines(self) -> Line:
        """Return each class's intercept, slopes, and the scale of its t distribution."""
        line, variance = regression(self.covariances)
        line = np.broadcast_to(line, self.means.shape)
        scale = np.broadcast_to(np.sqrt(variance), len(self.means))
        return Line((line * self.means).sum(axis=1), -line[:, :-1], scale)

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        intercept, slopes, scale = self.lines_of(rows, labels)
        drawn = intercept + scale * rng.standard_t(_DOF, len(rows))
        for i, v in enumerate(self.parents):
            drawn += slopes[:, i] * rows.values[v]
        return drawn

    def log_likelihood(self, rows: EncodedRows) -> Array:
        points = np.array([rows.values[v] for v in (*self.parents, self.child)])
        result = np.zeros((len(rows), len(self.means)))
        for missing, members in contexts(np.isnan(points)):
            if not missing[-1]:
                known = np.flatnonzero(np.logical_not(missing))
                line, variance = regression(self.covariances[:, known[:, None], known])
                centre = (line * self.means[:, known]).sum(axis=1)
                residual = points[known][:, members].T @ line.T - centre
                result[members] = log_density(residual**2, variance)
        return result


@dataclass
class Moments:
    """The means and scatter matrices of some numeric columns by class, with shrinkage.

    With S_c the scatter matrix of class c and n the total weight of the rows,

        pooled = Σ_c S_c / n + RIDGE × I,    scatters[c] = S_c + POOLED_ROWS × pooled,

    much as in regularised discriminant analysis (Friedman, 1989). A class with fewer than three
    distinct rows in a column gets the overall mean and the pooled variance there, as if its values
    were missing.
    """

    counts: Array
    means: Array
    scatters: Array
    pooled: Array

    @classmethod
    def of(cls, counts: Counts, columns: Sequence[int]) -> "Moments":
        """Compute the moments of some of a table's columns. Each centred column is cached."""
        table = counts.table
        classes = counts.cached(
            "class order", lambda: _Classes.of(table, len(table.classes), counts.times_entered)
        )
        centred = [
            counts.cached(("centred", v), partial(classes.centre, table.rows.values[v]))
            for v in columns
        ]
        return cls._from_centred(classes, centred)

    @classmethod
    def of_rows(cls, rows: FamilyRows, count: int, unit: float) -> "Moments":
        classes = _Classes.of(rows, count, unit)
        return cls._from_centred(classes, [classes.centre(z) for z in rows.points.T])

    @classmethod
    def _from_centred(cls, classes: "_Classes", columns: list["_Centred"]) -> "Moments":
        means, deviations, unseen = map(np.array, zip(*columns, strict=True))
        parts = (deviations[:, start:stop] for start, stop in pairwise(classes.starts))
        identity = np.eye(len(columns))
        scatters = np.array([part @ part.T for part in parts]) + unseen.T[:, :, None] * identity
        pooled = scatters.sum(axis=0) / classes.totals.sum() + RIDGE * identity
        return cls(classes.totals, means.T, scatters + POOLED_ROWS * pooled, pooled)

    def divisors(self, parents: int) -> Array:
        """Return each class's residual degrees of freedom, in a regression on so many parents."""
        return np.maximum(self.counts + POOLED_ROWS - parents - 1, _LEAST_DIVISOR)

    def covariances(self) -> Array:
        """Return each class's covariance, for regressing the last column on the others."""
        return self.scatters / self.divisors(len(self.pooled) - 1)[:, None, None]


class _Centred(NamedTuple):
    """One column, centred on the mean of each row's class."""

    means: Array
    deviations: Array  # in order of class, times the root of the row's weight; 0 if missing
    unseen: Array  # the scatter expected of each class's missing values, at the pooled variance


class _Classes(NamedTuple):
    """The rows' classes and weights, and how to put them in order of class."""

    labels: Array
    weights: Array
    totals: Array
    order: Array
    starts: list[int]
    fingerprints: Array  # in that order

    @classmethod
    def of(cls, rows: EncodedTable | FamilyRows, count: int, unit: float) -> "_Classes":
        labels, weights = rows.labels, rows.weights / unit
        starts = [0, *np.cumsum(np.bincount(labels, minlength=count)).tolist()]
        order = np.argsort(labels, kind="stable")
        totals = np.bincount(labels, weights, count)
        return cls(labels, weights, totals, order, starts, rows.fingerprints[order])

    def centre(self, z: Array) -> _Centred:
        known, count = ~np.isnan(z[self.order]), len(self.totals)
        several = [
            has_three_distinct(self.fingerprints[a:b][known[a:b]]) for a, b in pairwise(self.starts)
        ]
        missing = np.isnan(z) | ~np.array(several)[self.labels]
        weights, z = np.where(missing, 0, self.weights), np.where(missing, 0, z)
        seen = np.bincount(self.labels, weights, count)
        means = np.bincount(self.labels, weights * z, count) / (seen + MEAN_PRIOR)
        deviations = (z - means[self.labels]) * np.sqrt(weights)
        variance = deviations @ deviations / max(seen.sum(), 1)
        return _Centred(means, deviations[self.order], variance * (self.totals - seen))


def regression(covariances: Array) -> tuple[Array, Array]:
    """Regress the last coordinate on the others, by inverting the covariance matrix.

    Return the vector (−slopes, 1), whose product with a centred row is that row's residual, and the
    residual variance.
    """
    precision = np.linalg.inv(covariances)[..., -1]
    return precision / precision[..., -1:], 1 / precision[..., -1]


def log_density(squared_residual: Array, variance: Array) -> Array:
    """Return the log-density of Student's t, where `variance` is the square of its scale."""
    scaled = np.log1p(squared_residual / (_DOF * variance))
    return -(_DOF + 1) / 2 * scaled + (_CONSTANT - np.log(variance) / 2)
