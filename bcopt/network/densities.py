"""The factors of a numeric child.

`Continuous` holds a Gaussian or a kernel density for each class and each context of categorical
parents. `Student` is a shrunken regression with heavy tails, on the numeric parents alone. All work
in standard units, and a missing parent makes them back off to the others.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, WEIGHT_DIGITS, degrees_of_freedom
from bcopt.data.table import Counts, EncodedRows, EncodedTable
from bcopt.network.factor import Factor, Line

# The rows of one family

_COMMON = 10  # times the usual weight of a distinct row


@dataclass(eq=False)
class FamilyRows:
    """Weighted rows of a numeric child and its parents."""

    points: Array  # rows by the numeric parents and then the child; NaN is missing
    codes: Array  # categorical parents by rows
    labels: Array  # all 0 if the class is no parent
    weights: Array
    fingerprints: Array  # of the training rows; NaN for a point that stands for several

    @classmethod
    def of(
        cls, table: EncodedTable, numeric: Sequence[int], categorical: Sequence[int], by_class: bool
    ) -> "FamilyRows":
        points = np.column_stack([table.rows.values[v] for v in numeric])
        labels = table.labels if by_class else np.zeros_like(table.labels)
        codes, fingerprints = table.rows.codes[list(categorical)], table.fingerprints
        if len(numeric) == 1 and categorical:
            fingerprints = np.where(_is_common_extreme(table, numeric[0]), np.nan, fingerprints)
        return cls(points, codes, labels, table.weights, fingerprints)

    def take(self, rows: Array) -> "FamilyRows":
        return FamilyRows(
            self.points[rows],
            self.codes[:, rows],
            self.labels[rows],
            self.weights[rows],
            self.fingerprints[rows],
        )

    def joined(self, other: "FamilyRows") -> "FamilyRows":
        return FamilyRows(
            np.vstack([self.points, other.points]),
            np.hstack([self.codes, other.codes]),
            np.hstack([self.labels, other.labels]),
            np.hstack([self.weights, other.weights]),
            np.hstack([self.fingerprints, other.fingerprints]),
        )

    def condensed(self) -> "FamilyRows":
        """Return a few rows that give every regression the same fit as these do.

        Rows that agree in their class, codes and missing values make way for two points for each
        coordinate, which have their weight, mean and covariance. So the result does not grow
        with them. One or two distinct rows stay as they are, until more arrive.
        """
        missing, count = np.isnan(self.points), 2 * self.points.shape[1]
        sources, points, weights, prints = [], [], [], []
        for _, members in contexts(np.vstack([self.labels, self.codes, missing.T])):
            own, mass = self.points[members], self.weights[members]
            if are_several(self.fingerprints[members]):
                own = _axis_points(np.nan_to_num(own), mass)
                own[:, missing[members[0]]] = np.nan
                members, mass = np.full(count, members[0]), np.full(count, mass.sum() / count)
                prints.append(np.full(count, np.nan))
            else:
                distinct, first, place = np.unique(self.fingerprints[members], True, True)
                members, own, mass = members[first], own[first], np.bincount(place, mass)
                prints.append(distinct)
            sources.append(members)
            points.append(own)
            weights.append(mass)
        kept = np.concatenate(sources)
        return FamilyRows(
            np.vstack(points),
            self.codes[:, kept],
            self.labels[kept],
            np.concatenate(weights),
            np.concatenate(prints),
        )

    def without_training_rows(self) -> "FamilyRows":
        """Return the condensed rows that may be stored.

        Training rows join the others of their class, and are left out if those are still too few.
        """
        rows = self
        if (is_training_row := ~np.isnan(self.fingerprints)).any():
            rows = replace(
                self, codes=np.where(is_training_row, UNOBSERVED, self.codes)
            ).condensed()
        return rows.take(np.isnan(rows.fingerprints))

    def __getstate__(self) -> dict[str, Any]:
        """Keep training rows out of a pickle."""
        return vars(self.without_training_rows())


def _is_common_extreme(table: EncodedTable, v: int) -> Array:
    """Mark the rows at an end of a column's range that many others equal, as rows of zeros do.

    They count as several rows. A model stores the range anyway, so their mean gives nothing away.
    """
    is_extreme = np.isin(table.rows.values[v], table.numeric(v).extent or ())
    if table.weights @ is_extreme < _COMMON:
        return np.zeros(len(table), dtype=bool)
    places = np.unique(table.fingerprints, return_inverse=True)[1]
    weights = np.bincount(places, table.weights).round(WEIGHT_DIGITS)
    return is_extreme & (weights[places] >= _COMMON * max(np.median(weights), 1))


def are_several(fingerprints: Array) -> bool:
    """Whether at least three rows are distinct, so that their mean gives none of them away."""
    if not len(fingerprints):
        return False
    least, greatest = fingerprints.min(), fingerprints.max()
    return bool(np.isnan(least) or ((least < fingerprints) & (fingerprints < greatest)).any())


def _axis_points(points: Array, weights: Array) -> Array:
    """Step from the mean along each row of a square root of the covariance, in both directions."""
    shifted, shares, count = points - points[0], weights / weights.sum(), points.shape[1]
    mean = shares @ shifted
    root = np.linalg.qr((shifted - mean) * np.sqrt(shares)[:, None], mode="r")
    steps = np.sqrt(count) * np.pad(root, ((0, count - len(root)), (0, 0)))
    return points[0] + mean + np.vstack([steps, -steps])


def mean_and_scatter(points: Array, weights: Array) -> tuple[Array, Array]:
    mean = weights @ points / weights.sum()
    centred = points - mean
    return mean, (centred.T * weights) @ centred


def contexts(codes: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each distinct column of `codes` with the places where it stands."""
    if codes.size and not codes.any():
        yield (0,) * len(codes), np.arange(codes.shape[1])
    elif codes.size:
        first, group = distinct_rows(codes.T)
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        yield from zip(map(tuple, codes[:, first].T.tolist()), members, strict=True)


def distinct_rows(points: Array) -> tuple[Array, Array]:
    """Return one row number for each distinct row, and each row's place among those."""
    order = np.lexsort(points.T)
    ordered = points[order]
    first = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    group = np.empty(len(points), dtype=np.intp)
    group[order] = np.cumsum(first) - 1
    return order[first], group


# Gaussians

# In units of the whole column's variance. A residual of a millionth of a millionth of its standard
# deviation is what rounding leaves of an exact fit.
ROUNDING_VARIANCE = 1e-24
POOLED_ROWS = 5  # rows of the pooled variance that a class or a group borrows


@dataclass(eq=False)
class Gaussian:
    """The mean and covariance of the numeric parents and, last, the child."""

    mean: Array
    covariance: Array
    # The child's, given all its parents. The covariance would give it only as a small difference.
    variance: float

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Gaussian":
        mean, scatter = mean_and_scatter(points, weights)
        divisor, centred = degrees_of_freedom(weights.sum()), points - mean
        fitted = cls(mean, scatter / divisor, ROUNDING_VARIANCE)
        residuals = centred[:, -1] - centred[:, :-1] @ fitted.line(range(len(mean) - 1))[0]
        residuals -= weights @ residuals / weights.sum()  # the rounding of the mean
        fitted.variance = max(float(weights @ residuals**2 / divisor), ROUNDING_VARIANCE)
        return fitted

    def line(self, parents: Sequence[int]) -> tuple[Array, float]:
        """Return the slopes of the last coordinate on `parents`, and the variance that is left."""
        among, towards = self.covariance[np.ix_(parents, parents)], self.covariance[parents, -1]
        # Least squares on the correlations copes with parents that are constant or collinear.
        scales = np.where(among.diagonal() > ROUNDING_VARIANCE, np.sqrt(among.diagonal()), np.inf)
        slopes = np.linalg.lstsq(among / np.outer(scales, scales), towards / scales)[0] / scales
        if len(parents) == len(self.mean) - 1:
            return slopes, self.variance
        return slopes, max(self.covariance[-1, -1] - towards @ slopes, self.variance)

    def log_conditional(self, points: Array, parents: list[int]) -> Array:
        """Return the log-density of the last coordinate, given those listed in `parents`."""
        slopes, variance = self.line(parents)
        expected = self.mean[-1] + (points[:, parents] - self.mean[parents]) @ slopes
        return -0.5 * (np.log(2 * np.pi * variance) + (points[:, -1] - expected) ** 2 / variance)

    @cached_property
    def full_line(self) -> Line:
        """The regression of the last coordinate on all the others."""
        slopes, variance = self.line(range(len(self.mean) - 1))
        return Line(self.mean[-1] - slopes @ self.mean[:-1], slopes, np.sqrt(variance))

    def draw(self, parents: Array, rng: np.random.Generator) -> Array:
        """Draw the last coordinate for each row of the others."""
        intercept, slopes, scale = self.full_line
        return rng.normal(intercept + parents @ slopes, scale)


# Kernel densities

MAX_CENTRES = 512
_CONSTANT_SPREAD = 0.1  # of the whole column's deviation, for one that is constant in the group
_BLOCK = 2**16  # kernel values held at once, to stay in the cache
_NO_SPREAD = 1e-9  # a deviation below this is rounding
_NORMAL_IQR = 1.34  # a normal distribution's interquartile range, in standard deviations
_SILVERMAN, _SCOTT, _RATE = 0.9, 1.06, -0.2  # the rules of thumb: factor × spread × rows^rate
_FIRST_STEP = 0.25  # of about a bandwidth: the finest grid on which centres are merged
_LEAST_GROWTH = 1.1  # of the grid's step from one try to the next, so that few are needed
_OFF_THE_WALLS = 0.4999  # keeps integers off the cell walls, where rounding decides
_NEGLIGIBLE = -50  # an exponent below this adds nothing, and is slow to evaluate


@dataclass(eq=False)
class Kernel:
    """A weighted sum of axis-aligned Gaussian kernels on the numeric parents and the child.

    Equal rows share a centre. Past `MAX_CENTRES` distinct rows, those in one cell of a grid
    share a centre that keeps their mean and variance, so that the cost of a density stops
    growing with the rows.
    """

    flexible: bool  # whether bandwidths follow equation 15 of the ITCAN paper, not 16
    spread: Array  # min(sd, IQR / 1.34) of each coordinate
    centres: Array
    variances: Array
    rows: Array  # in each centre

    @classmethod
    def fit(cls, points: Array, weights: Array, flexible: bool) -> "Kernel":
        total = weights.sum()
        lower, upper = np.array([_quartiles(column, weights) for column in points.T]).T
        scatter = mean_and_scatter(points, weights)[1]
        deviation = np.sqrt(scatter.diagonal() / degrees_of_freedom(total))
        robust = np.minimum(deviation, (upper - lower) / _NORMAL_IQR)
        spread = np.where(upper > lower, robust, deviation)
        spread = np.where(spread > _NO_SPREAD, spread, _CONSTANT_SPREAD)

        group = distinct_rows(points)[1]
        step = _FIRST_STEP * total**_RATE * spread
        while group.max() >= MAX_CENTRES:
            group = distinct_rows(np.floor((points - lower) / step + _OFF_THE_WALLS))[1]
            centres = group.max() + 1
            step = step * max((centres / MAX_CENTRES) ** (1 / len(spread)), _LEAST_GROWTH)
        rows = np.bincount(group, weights)

        def mean(values: Array) -> Array:
            return np.column_stack([np.bincount(group, weights * x) / rows for x in values.T])

        means = mean(points)
        return cls(flexible, spread, means, mean((points - means[group]) ** 2), rows)

    def bandwidth(self, coordinates: list[int]) -> Array:
        """Return the kernel's standard deviations for a density of these coordinates."""
        m, q = len(coordinates), self.rows.sum()
        if self.flexible:
            return np.full(m, (4 / ((m + 2) * q)) ** (1 / (m + 4)))
        # Two dimensions follow R's kde2d, which keeps the exponent for one.
        exponent = _RATE if m <= 2 else -1 / (m + 4)
        return (_SILVERMAN if m == 1 else _SCOTT) * self.spread[coordinates] * q**exponent

    def log_density(
        self, points: Array, coordinates: list[int], bandwidth: Array | None = None
    ) -> Array:
        """Return the joint log-density of some coordinates of `points`."""
        bandwidth = self.bandwidth(coordinates) if bandwidth is None else bandwidth
        origin = self.centres[self.rows.argmax(), coordinates]
        centres = self.centres[:, coordinates] - origin
        precision = 1 / (bandwidth**2 + self.variances[:, coordinates])
        constant = np.log(self.rows / self.rows.sum())
        constant += 0.5 * (np.log(precision / (2 * np.pi)) - precision * centres**2).sum(axis=1)
        # The exponent is quadratic in the point, so one matrix product gives all of them.
        quadratic = np.column_stack([-0.5 * precision, precision * centres, constant]).T
        x = points[:, coordinates] - origin
        terms = np.column_stack([x**2, x, np.ones(len(x))])
        result, step = np.empty(len(x)), max(_BLOCK // len(centres), 1)
        for start in range(0, len(x), step):
            exponents = terms[start : start + step] @ quadratic
            peak = exponents.max(axis=1, keepdims=True)
            exponents -= peak
            np.exp(np.maximum(exponents, _NEGLIGIBLE, out=exponents), out=exponents)
            result[start : start + step] = np.log(exponents.sum(axis=1)) + peak[:, 0]
        return result

    def log_conditional(self, points: Array, parents: list[int]) -> Array:
        """Return the joint density of the last coordinate and `parents`, over the parents'."""
        family = [*parents, -1]
        joint = self.log_density(points, family)
        if not parents:
            return joint
        # Equation 8 gives one parent its own bandwidth. More share the numerator's, which
        # makes the ratio a density.
        shared = self.bandwidth(family)[:-1] if len(parents) > 1 else None
        return joint - self.log_density(points, parents, shared)

    def draw(self, parents: Array, rng: np.random.Generator) -> Array:
        """Draw the last coordinate for each row of the others: first a centre, then its kernel."""
        variances = self.bandwidth(list(range(len(self.spread)))) ** 2 + self.variances
        prior = np.log(self.rows) - np.log(variances[:, :-1]).sum(axis=1) / 2
        chosen, step = np.empty(len(parents), dtype=np.intp), max(_BLOCK // len(self.rows), 1)
        for start in range(0, len(parents), step):
            offsets = parents[start : start + step, None] - self.centres[:, :-1]
            logs = prior - (offsets**2 / variances[:, :-1]).sum(axis=2) / 2
            chosen[start : start + step] = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        return rng.normal(self.centres[chosen, -1], np.sqrt(variances[chosen, -1]))


def _quartiles(x: Array, weights: Array) -> Array:
    """Return what `np.percentile` gives for the lower and upper quartile of repeated rows."""
    order = np.argsort(x)
    cumulative = np.cumsum(weights[order])
    rank, fraction = np.divmod(max(cumulative[-1] - 1, 0) * np.array([0.25, 0.75]), 1)
    places = np.searchsorted(cumulative, [rank, rank + 1], side="right").clip(max=len(x) - 1)
    below, above = x[order[places]]
    return below + fraction * (above - below)


# One of those for each class and context

_SPARE_ROWS = 5  # beyond its dimension, for a group to get a component of its own
_LEAST_ROWS = 2  # for a variance
GroupDensity = Gaussian | Kernel
_Fitter: TypeAlias = Callable[[Array, Array], GroupDensity]
_FITTERS: dict[str, _Fitter] = {
    "gaussian": Gaussian.fit,
    "kde": partial(Kernel.fit, flexible=False),
    "flexible": partial(Kernel.fit, flexible=True),
}


@dataclass(eq=False)
class Group:
    """A component for each class, where the first categorical parents have these codes."""

    codes: tuple[int, ...]
    components: list[GroupDensity | None]


@dataclass(eq=False)
class Continuous(Factor):
    """One density of the child given its numeric parents, per class and categorical context.

    A context that is too rare, or incomplete, falls back to fewer categorical parents. A missing
    numeric parent falls back to the other numeric parents.
    """

    child: int
    numeric: tuple[int, ...]
    categorical: tuple[int, ...]  # the strongest first
    groups: list[Group]  # shorter contexts first; the first is empty and covers every class
    by_class: bool = True
    condensed: FamilyRows | None = None  # what `partial_fit` adds to; kernels have none

    def __post_init__(self) -> None:
        self.parents = self.numeric + self.categorical

    @property
    def numbers(self) -> tuple[int, ...]:
        return (*self.numeric, self.child)

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.groups[0].components[0], Gaussian)

    is_regression = is_gaussian

    @classmethod
    def fit(
        cls, counts: Counts, child: int, parents: Sequence[int], by_class: bool, density: str
    ) -> "Continuous":
        table = counts.table
        numeric = tuple(v for v in parents if v in table.rows.values)
        categorical = tuple(v for v in parents if v not in table.rows.values)
        rows = FamilyRows.of(table, (*numeric, child), categorical, by_class)
        complete = rows.weights[~np.isnan(rows.points).any(axis=1)].sum()
        if numeric and complete < min(table.total / 2, len(numeric) + _SPARE_ROWS):
            others = [v for v in parents if v != numeric[-1]]
            return cls.fit(counts, child, others, by_class, density)
        width = len(table.classes) if by_class else 1
        condensed = rows.condensed() if density == "gaussian" else None
        if condensed is None:  # a bandwidth must not take a row's copies for more rows
            rows = replace(rows, weights=rows.weights / counts.times_entered)
        groups = _groups(rows, width, _FITTERS[density])
        return cls(child, numeric, categorical, groups, by_class, condensed)

    def refitted(self, rows: FamilyRows, unit: float) -> "Continuous":
        """Return the same Gaussian family, fitted to other rows. Only `Student` reads `unit`."""
        groups = _groups(rows, len(self.groups[0].components), Gaussian.fit)
        return replace(self, groups=groups, condensed=rows.condensed())

    def lines(self) -> Iterator[tuple[tuple[int, ...], Line]]:
        for group in self.groups:
            for k, gaussian in enumerate(group.components):
                if isinstance(gaussian, Gaussian):
                    yield (*[k] * self.by_class, *group.codes), gaussian.full_line

    def lines_of(self, rows: EncodedRows, labels: Array) -> Line:
        intercept, scale = np.zeros(len(rows)), np.ones(len(rows))
        slopes = np.zeros((len(rows), len(self.numeric)))
        for k, gaussian, members in self._in_force(rows.codes[list(self.categorical)]):
            assert isinstance(gaussian, Gaussian)
            chosen = members & (labels == k) if self.by_class else members
            intercept[chosen], slopes[chosen], scale[chosen] = gaussian.full_line
        return Line(intercept, slopes, scale)

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        parents = np.array([rows.values[v] for v in self.numeric]).reshape(-1, len(rows)).T
        drawn = rng.normal(size=len(rows))  # stays where too few rows were seen for any density
        for k, component, members in self._in_force(rows.codes[list(self.categorical)]):
            chosen = members & (labels == k) if self.by_class else members
            drawn[chosen] = component.draw(parents[chosen], rng)
        return drawn

    def log_likelihood(self, rows: EncodedRows) -> Array:
        points = np.column_stack([rows.values[v] for v in (*self.numeric, self.child)])
        result = np.zeros((len(rows), len(self.groups[0].components)))
        missing = np.isnan(points)
        for pattern, members in contexts(missing.T):
            if not pattern[-1]:
                present = [i for i, lacks in enumerate(pattern[:-1]) if not lacks]
                codes = rows.codes[list(self.categorical)][:, members]
                result[members] = self._evaluate(np.nan_to_num(points[members]), codes, present)
        return result

    def _evaluate(self, points: Array, codes: Array, present: list[int]) -> Array:
        inverse: Array | slice = slice(None)
        if not self.is_gaussian:  # a kernel density is slow, so equal rows share its value
            first, inverse = distinct_rows(np.column_stack([points, codes.T]))
            points, codes = points[first], codes[:, first]
        result = np.zeros((len(self.groups[0].components), len(points)))
        for k, component, members in self._in_force(codes):
            chosen = points if members.all() else points[members]
            result[k, members] = component.log_conditional(chosen, present)
        return result.T[inverse]

    def _in_force(self, codes: Array) -> Iterator[tuple[int, GroupDensity, Array]]:
        """Yield a class, a component, and a mask of the rows whose longest context it has."""
        pending = np.ones((len(self.groups[0].components), codes.shape[1]), dtype=bool)
        for group in reversed(self.groups):
            inside = np.equal(codes[: len(group.codes)].T, group.codes).all(axis=1)
            for k, component in enumerate(group.components):
                if component and (members := inside & pending[k]).any():
                    yield k, component, members
                    pending[k, members] = False


def _groups(rows: FamilyRows, classes: int, fit: _Fitter) -> list[Group]:
    rows = rows.take(np.flatnonzero(~np.isnan(rows.points).any(axis=1)))

    def enough(members: Array, least: int) -> bool:
        is_heavy = rows.weights[members].sum().round(WEIGHT_DIGITS) >= least
        # A kernel density is its rows, so it has none to hide.
        may_be_kept = fit != Gaussian.fit or are_several(rows.fingerprints[members])
        return bool(is_heavy and may_be_kept)

    def fitted(members: Array, least: int) -> GroupDensity | None:
        if not enough(members, least):
            return None
        own = fit(rows.points[members], weights := rows.weights[members])
        if isinstance(own, Gaussian) and own.variance == ROUNDING_VARIANCE:
            # Rows of equal values, or on one line, show no variance, and so lean on the pooled one.
            borrowed = pooled_variance() * POOLED_ROWS / (weights.sum() + POOLED_ROWS)
            own.variance = max(borrowed, ROUNDING_VARIANCE)
        return own

    @cache
    def pooled_variance() -> float:
        return Gaussian.fit(rows.points, rows.weights).variance

    def per_class(members: Array, least: int) -> list[GroupDensity | None]:
        return [fitted(members[rows.labels[members] == k], least) for k in range(classes)]

    everyone = np.arange(len(rows.labels))
    own = per_class(everyone, _LEAST_ROWS)
    if None in own:
        # With the small classes in it, the pooled density less the others would give them away.
        ample = np.flatnonzero(np.array([each is not None for each in own])[rows.labels])
        pooled = fitted(ample if len(ample) else everyone, _LEAST_ROWS)
        own = [each or pooled for each in own]
    groups, least = [Group((), own)], rows.points.shape[1] - 1 + _SPARE_ROWS
    for depth in range(1, len(rows.codes) + 1):
        for codes, members in contexts(rows.codes[:depth]):
            if min(codes) >= 0 and enough(members, least):
                groups.append(Group(codes, per_class(members, least)))
    return groups


# Student's regression

RIDGE = 0.003  # in units of a column's variance
MEAN_PRIOR = 0.1  # rows at the overall mean
_LEAST_DIVISOR = 2.5  # for a class with fewer rows than the regression has parents
_DOF = 5  # tails heavy enough that one odd value cannot decide a class
_CONSTANT = math.lgamma((_DOF + 1) / 2) - math.lgamma(_DOF / 2) - math.log(_DOF * math.pi) / 2


@dataclass(eq=False)
class Student(Factor):
    """A numeric child given its numeric parents and the class: Student's t on 5 degrees of freedom.

    The centre is linear in the parents. A missing parent falls back to the other parents.
    """

    child: int
    parents: tuple[int, ...]
    means: Array  # classes by the parents and then the child
    covariances: Array  # one for each class, or one for all
    by_class: bool = True  # if not, all rows are of one class
    condensed: FamilyRows | None = None  # what `partial_fit` adds to

    categorical = ()  # it ignores such parents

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
    deviations: Array  # in order of class, times the root of the row's weight; 0 if missing
    unseen: Array  # the scatter that each class's missing values would probably have added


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
        missing = np.isnan(z) | ~np.array(several)[self.labels]
        weights, z = np.where(missing, 0, self.weights), np.where(missing, 0, z)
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
