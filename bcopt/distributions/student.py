"""A regression with heavy tails, whose covariances are shrunk toward the one of all classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedRows, EncodedTable
from bcopt.distributions.family_rows import FamilyRows, are_several, contexts

POOLED_ROWS = 5  # rows of the pooled covariance that each class borrows
RIDGE = 0.003  # in units of a column's variance
MEAN_PRIOR = 0.1  # rows at the overall mean
_LEAST_DIVISOR = 2.5  # for a class with fewer rows than the regression has parents
_DOF = 5  # tails heavy enough that one odd value cannot decide a class
_CONSTANT = math.lgamma((_DOF + 1) / 2) - math.lgamma(_DOF / 2) - math.log(_DOF * math.pi) / 2


@dataclass(eq=False)
class Student:
    """A numeric child given its numeric parents and the class: Student's t on 5 degrees of freedom.

    The centre is linear in the parents. A gap in a parent falls back to the other parents.
    """

    child: int
    parents: tuple[int, ...]
    means: Array  # classes by the parents and then the child
    covariances: Array  # one for each class, or one for all
    by_class: bool = True  # if not, all rows are of one class
    condensed: FamilyRows | None = None  # what `partial_fit` adds to

    @classmethod
    def fit(cls, counts: Counts, child: int, parents: Sequence[int], shared: bool) -> "Student":
        moments = Moments.of(counts, [*parents, child])
        covariances = moments.pooled[None] if shared else moments.covariances()
        return cls(child, tuple(parents), moments.means, covariances)

    @classmethod
    def updatable(
        cls, counts: Counts, child: int, parents: Sequence[int], by_class: bool
    ) -> "Student":
        """Fit a covariance for each class, and keep what `refitted` needs."""
        table = counts.table
        rows = FamilyRows.of(table, (*parents, child), (), by_class).condensed()
        moments = Moments.of_rows(rows, len(table.classes) if by_class else 1, counts.times_entered)
        return cls(child, tuple(parents), moments.means, moments.covariances(), by_class, rows)

    def refitted(self, rows: FamilyRows, unit: float) -> "Student":
        """Return the same family, fitted to other rows, of which the weight `unit` is one."""
        moments = Moments.of_rows(rows, len(self.means), unit)
        return replace(
            self, means=moments.means, covariances=moments.covariances(), condensed=rows.condensed()
        )

    def lines(self) -> tuple[Array, Array, Array]:
        """Return each class's intercept, slopes, and the scale of its t distribution."""
        line, variance = regression(self.covariances)
        line = np.broadcast_to(line, self.means.shape)
        scale = np.broadcast_to(np.sqrt(variance), len(self.means))
        return (line * self.means).sum(axis=1), -line[:, :-1], scale

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        """Draw the child for rows that have its parents."""
        k = labels if self.by_class else np.zeros_like(labels)
        intercept, slopes, scale = self.lines()
        drawn = intercept[k] + scale[k] * rng.standard_t(_DOF, len(rows))
        for i, v in enumerate(self.parents):
            drawn += slopes[k, i] * rows.values[v]
        return drawn

    def log_likelihood(self, rows: EncodedRows) -> Array:
        """Return rows by classes; a gap in the child gives 0."""
        points = np.array([rows.values[v] for v in (*self.parents, self.child)])
        result = np.zeros((len(rows), len(self.means)))
        for gaps, members in contexts(np.isnan(points)):
            if not gaps[-1]:
                known = np.flatnonzero(np.logical_not(gaps))
                line, variance = regression(self.covariances[:, known[:, None], known])
                centre = (line * self.means[:, known]).sum(axis=1)
                residual = points[known][:, members].T @ line.T - centre
                result[members] = log_density(residual**2, variance)
        return result


@dataclass
class Moments:
    """Some numeric columns' means and scatter matrices by class, the pooled share included.

    A class with fewer than three distinct rows in a column gets the overall mean and the pooled
    variance there, as if its values were missing.
    """

    counts: Array
    means: Array
    scatters: Array
    pooled: Array

    @classmethod
    def of(cls, counts: Counts, columns: Sequence[int]) -> "Moments":
        """Take the moments of a table's columns, each of which is centred only once."""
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
        """Return the degrees of freedom that a regression leaves each class."""
        return np.maximum(self.counts + POOLED_ROWS - parents - 1, _LEAST_DIVISOR)

    def covariances(self) -> Array:
        """Return each class's covariance, for regressing the last column on the others."""
        return self.scatters / self.divisors(len(self.pooled) - 1)[:, None, None]


class _Centred(NamedTuple):
    """One column, seen from the means of its classes."""

    means: Array
    deviations: Array  # in order of class, times the root of the row's weight; 0 for a gap
    unseen: Array  # the scatter that each class's gaps would probably have added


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
            are_several(self.fingerprints[a:b][known[a:b]]) for a, b in pairwise(self.starts)
        ]
        gap = np.isnan(z) | ~np.array(several)[self.labels]
        weights, z = np.where(gap, 0, self.weights), np.where(gap, 0, z)
        seen = np.bincount(self.labels, weights, count)
        means = np.bincount(self.labels, weights * z, count) / (seen + MEAN_PRIOR)
        deviations = (z - means[self.labels]) * np.sqrt(weights)
        variance = deviations @ deviations / max(seen.sum(), 1)
        return _Centred(means, deviations[self.order], variance * (self.totals - seen))


def regression(covariances: Array) -> tuple[Array, Array]:
    """Return the coefficients that give the last coordinate's residual, and its variance."""
    precision = np.linalg.inv(covariances)[..., -1]
    return precision / precision[..., -1:], 1 / precision[..., -1]


def log_density(squared_residual: Array, variance: Array) -> Array:
    scaled = np.log1p(squared_residual / (_DOF * variance))
    return -(_DOF + 1) / 2 * scaled + (_CONSTANT - np.log(variance) / 2)
