"""Conditional Gaussian and kernel densities of a numeric child.

`Continuous` holds a `Gaussian` or a `Kernel` for each class and each *context*, which is a
configuration of the categorical parents. All work in standard units, and back off to the other
parents if one is missing. `FamilyRows` holds the rows that a density is fitted to.

For privacy, no Gaussian is fitted to fewer than three distinct rows, since one or two rows could be
recovered from their mean and covariance.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, WEIGHT_DIGITS, degrees_of_freedom
from bcopt.data.table import Counts, EncodedRows, EncodedTable
from bcopt.network.factor import Factor, Line

# The rows of one family

_COMMON = 10  # a row is common if it has this many times the median weight of a distinct row


@dataclass(eq=False)
class FamilyRows:
    """Weighted rows of a numeric child and its parents."""

    points: Array  # rows by the numeric parents and then the child; NaN is missing
    codes: Array  # categorical parents by rows
    labels: Array  # all 0 if the class is no parent
    weights: Array
    fingerprints: Array  # equal for equal training rows; NaN for a point that summarises several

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
        """Compress the rows into a few weighted points with the same sufficient statistics.

        Rows are grouped by their class, categorical parents and pattern of missing values. A group
        in d dimensions is replaced by 2d sigma points, which have its total weight, mean and
        covariance. So every regression has the same fit, and the size does not grow with the number
        of rows. A group of only one or two distinct rows is kept as it is, until more arrive.
        """
        missing, count = np.isnan(self.points), 2 * self.points.shape[1]
        sources, points, weights, prints = [], [], [], []
        for _, members in contexts(np.vstack([self.labels, self.codes, missing.T])):
            own, mass = self.points[members], self.weights[members]
            if has_three_distinct(self.fingerprints[members]):
                own = _sigma_points(np.nan_to_num(own), mass)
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
        """Return only the points that summarise several rows, which are safe to store.

        The training rows that `condensed` kept are pooled within their class, regardless of their
        categorical parents. If that still gives fewer than three distinct rows, they are dropped.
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
    """Mark the often repeated rows at a column's minimum or maximum, such as rows of zeros.

    They are exempt from the rule of three distinct rows: a model stores the column's range anyway,
    so their mean reveals nothing more.
    """
    is_extreme = np.isin(table.rows.values[v], table.numeric(v).extent or ())
    if table.weights @ is_extreme < _COMMON:
        return np.zeros(len(table), dtype=bool)
    places = np.unique(table.fingerprints, return_inverse=True)[1]
    weights = np.bincount(places, table.weights).round(WEIGHT_DIGITS)
    return is_extreme & (weights[places] >= _COMMON * max(np.median(weights), 1))


def has_three_distinct(fingerprints: Array) -> bool:
    """Whether at least three rows are distinct, so that their mean reveals none of them.

    A NaN fingerprint marks a point that already summarises several rows, and is enough by itself.
    """
    if not len(fingerprints):
        return False
    least, greatest = fingerprints.min(), fingerprints.max()
    return bool(np.isnan(least) or ((least < fingerprints) & (fingerprints < greatest)).any())


def _sigma_points(points: Array, weights: Array) -> Array:
    """Return 2d sigma points with the weighted mean and covariance of d-dimensional `points`.

    They are mean ± √d × each row of a square root of the covariance, as in the unscented transform
    (Julier and Uhlmann, 1997).
    """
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
    """Group the columns of `codes`: yield each distinct column, and the indices of its copies."""
    if codes.size and not codes.any():
        yield (0,) * len(codes), np.arange(codes.shape[1])
    elif codes.size:
        first, group = distinct_rows(codes.T)
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        yield from zip(map(tuple, codes[:, first].T.tolist()), members, strict=True)


def distinct_rows(points: Array) -> tuple[Array, Array]:
    """Return the index of one copy of each distinct row, and each row's index among those."""
    order = np.lexsort(points.T)
    ordered = points[order]
    first = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    group = np.empty(len(points), dtype=np.intp)
    group[order] = np.cumsum(first) - 1
    return order[first], group


# Gaussians

# The floor of a residual variance, in units of the whole column's variance. Rounding leaves a
# perfect fit with residuals of about 1e-12 standard deviations.
ROUNDING_VARIANCE = 1e-24
POOLED_ROWS = 5  # the weight, in rows, of the pooled variance as a prior for a class or a group


@dataclass(eq=False)
class Gaussian:
    """A linear Gaussian model, stored as the joint mean and covariance of parents and child.

    The numeric parents come first, and the child is the last coordinate.
    """

    mean: Array
    covariance: Array
    # The child's residual variance given all its parents. It is stored because deriving it from the
    # covariance would lose precision by cancellation.
    variance: float

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Gaussian":
        mean, scatter = mean_and_scatter(points, weights)
        divisor, centred = degrees_of_freedom(weights.sum()), points - mean
        fitted = cls(mean, scatter / divisor, ROUNDING_VARIANCE)
        residuals = centred[:, -1] - centred[:, :-1] @ fitted.line(range(len(mean) - 1))[0]
        residuals -= weights @ residuals / weights.sum()  # corrects rounding in the mean
        fitted.variance = max(float(weights @ residuals**2 / divisor), ROUNDING_VARIANCE)
        return fitted

    def line(self, parents: Sequence[int]) -> tuple[Array, float]:
        """Regress the last coordinate on `parents`: return the slopes and the residual variance."""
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
_CONSTANT_SPREAD = 0.1  # in standard units, for a coordinate that is constant in the group
_BLOCK = 2**16  # kernel values held at once, to stay in the cache
_NO_SPREAD = 1e-9  # a deviation below this is rounding
_NORMAL_IQR = 1.34  # a normal distribution's interquartile range, in standard deviations
_SILVERMAN, _SCOTT, _RATE = 0.9, 1.06, -0.2  # the rules of thumb: factor × spread × rows^rate
_FIRST_STEP = 0.25  # the finest grid on which centres are merged, as a share of about a bandwidth
_LEAST_GROWTH = 1.1  # of the grid's step from one try to the next, so that few are needed
_OFF_THE_WALLS = 0.4999  # keeps integers off the grid's lines, where rounding would decide
_NEGLIGIBLE = -50  # an exponent below this adds nothing, and is slow to evaluate


@dataclass(eq=False)
class Kernel:
    """A joint kernel density estimate of the numeric parents and the child, by Gaussian kernels.

    Equal rows share a centre. Past `MAX_CENTRES` distinct rows the estimate is binned: the rows in
    one cell of a grid are merged into a centre at their mean, and their variance is added to its
    kernel's. So the cost of evaluating the density stops growing with the number of rows.
    """

    flexible: bool  # whether bandwidths follow equation 15 of the ITCAN paper, not 16
    spread: Array  # min(sd, IQR / 1.34) of each coordinate
    centres: Array
    variances: Array
    rows: Array  # the total weight of the rows at each centre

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
        """Return the kernel's standard deviations for a density of m coordinates, from q rows.

        If `flexible`, each is (4 / ((m + 2) q))^(1 / (m + 4)), the normal reference rule
        (Silverman, 1986). Otherwise it is Silverman's rule of thumb 0.9 × spread × q^(−1/5) for m =
        1, and 1.06 × spread × q^(−1 / (m + 4)) for m > 2.
        """
        m, q = len(coordinates), self.rows.sum()
        if self.flexible:
            return np.full(m, (4 / ((m + 2) * q)) ** (1 / (m + 4)))
        # For m = 2 the factor is 1.06 and the exponent stays −1/5, as in R's kde2d.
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
        """Return log f(child, parents) − log f(parents), where the child is the last coordinate."""
        family = [*parents, -1]
        joint = self.log_density(points, family)
        if not parents:
            return joint
        # With one parent, the denominator has its own bandwidth, as in equation 8 of the ITCAN
        # paper. With more, it uses the numerator's, so that the ratio integrates to 1.
        shared = self.bandwidth(family)[:-1] if len(parents) > 1 else None
        return joint - self.log_density(points, parents, shared)

    def draw(self, parents: Array, rng: np.random.Generator) -> Array:
        """Draw the last coordinate for each row of the others.

        A centre is drawn from its posterior given the parents, by the Gumbel-max trick, and then
        the child is drawn from that centre's kernel.
        """
        variances = self.bandwidth(list(range(len(self.spread)))) ** 2 + self.variances
        prior = np.log(self.rows) - np.log(variances[:, :-1]).sum(axis=1) / 2
        chosen, step = np.empty(len(parents), dtype=np.intp), max(_BLOCK // len(self.rows), 1)
        for start in range(0, len(parents), step):
            offsets = parents[start : start + step, None] - self.centres[:, :-1]
            logs = prior - (offsets**2 / variances[:, :-1]).sum(axis=2) / 2
            chosen[start : start + step] = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        return rng.normal(self.centres[chosen, -1], np.sqrt(variances[chosen, -1]))


def _quartiles(x: Array, weights: Array) -> Array:
    """Return weighted quartiles, equal to `np.percentile`'s if each weight is a repeat count."""
    order = np.argsort(x)
    cumulative = np.cumsum(weights[order])
    rank, fraction = np.divmod(max(cumulative[-1] - 1, 0) * np.array([0.25, 0.75]), 1)
    places = np.searchsorted(cumulative, [rank, rank + 1], side="right").clip(max=len(x) - 1)
    below, above = x[order[places]]
    return below + fraction * (above - below)


# A density for each class and context

# A context needs this many rows more than it has numeric parents to get its own density.
_SPARE_ROWS = 5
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
    """The densities for one context, which `codes` gives for the first few categorical parents.

    There is one component for each class. It is None if the class has too few rows there.
    """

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
    # Shorter contexts first; the first is the empty context, which every row matches.
    groups: list[Group]
    by_class: bool = True
    condensed: FamilyRows | None = None  # sufficient statistics for `partial_fit`; None for kernels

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
        observed_weight = rows.weights[~np.isnan(rows.points).any(axis=1)].sum()
        if numeric and observed_weight < min(table.total / 2, len(numeric) + _SPARE_ROWS):
            others = [v for v in parents if v != numeric[-1]]
            return cls.fit(counts, child, others, by_class, density)
        width = len(table.classes) if by_class else 1
        condensed = rows.condensed() if density == "gaussian" else None
        if condensed is None:  # duplicated rows must not narrow the bandwidth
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
        for k, gaussian, members in self._applicable(rows.codes[list(self.categorical)]):
            assert isinstance(gaussian, Gaussian)
            chosen = members & (labels == k) if self.by_class else members
            intercept[chosen], slopes[chosen], scale[chosen] = gaussian.full_line
        return Line(intercept, slopes, scale)

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        parents = np.array([rows.values[v] for v in self.numeric]).reshape(-1, len(rows)).T
        drawn = rng.normal(size=len(rows))  # kept for rows that have no fitted density
        for k, component, members in self._applicable(rows.codes[list(self.categorical)]):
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
        for k, component, members in self._applicable(codes):
            chosen = points if members.all() else points[members]
            result[k, members] = component.log_conditional(chosen, present)
        return result.T[inverse]

    def _applicable(self, codes: Array) -> Iterator[tuple[int, GroupDensity, Array]]:
        """Yield a class, one of its densities, and a mask of the rows to which that applies.

        Each row uses the density of the longest context that it matches and that has one.
        """
        pending = np.ones((len(self.groups[0].components), codes.shape[1]), dtype=bool)
        for group in reversed(self.groups):
            inside = np.equal(codes[: len(group.codes)].T, group.codes).all(axis=1)
            for k, component in enumerate(group.components):
                if component and (members := inside & pending[k]).any():
                    yield k, component, members
                    pending[k, members] = False


def _groups(rows: FamilyRows, classes: int, fit: _Fitter) -> list[Group]:
    """Fit a density to each class in each context that has enough fully observed rows."""
    rows = rows.take(np.flatnonzero(~np.isnan(rows.points).any(axis=1)))

    def enough(members: Array, least: int) -> bool:
        is_heavy = rows.weights[members].sum().round(WEIGHT_DIGITS) >= least
        # A kernel density stores its rows anyway, so the rule of three rows does not apply.
        may_be_kept = fit != Gaussian.fit or has_three_distinct(rows.fingerprints[members])
        return bool(is_heavy and may_be_kept)

    def fitted(members: Array, least: int) -> GroupDensity | None:
        if not enough(members, least):
            return None
        own = fit(rows.points[members], weights := rows.weights[members])
        if isinstance(own, Gaussian) and own.variance == ROUNDING_VARIANCE:
            # A perfect fit would have variance 0, so shrink it toward the pooled variance.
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
        # A class with too few rows gets a density pooled over the other classes. If its own rows
        # were included, they could be recovered by subtracting the other classes' moments.
        ample = np.flatnonzero(np.array([each is not None for each in own])[rows.labels])
        pooled = fitted(ample if len(ample) else everyone, _LEAST_ROWS)
        own = [each or pooled for each in own]
    groups, least = [Group((), own)], rows.points.shape[1] - 1 + _SPARE_ROWS
    for depth in range(1, len(rows.codes) + 1):
        for codes, members in contexts(rows.codes[:depth]):
            if min(codes) >= 0 and enough(members, least):
                groups.append(Group(codes, per_class(members, least)))
    return groups
