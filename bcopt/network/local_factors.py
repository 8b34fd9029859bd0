"""The local factors of a weighted network, which compare a row with means of training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from bcopt.aliases import Array
from bcopt.data.table import EncodedRows

_PIECES = 16  # enough to follow a skewed column, and too few to follow its noise
_FARTHEST = 4.0  # standard deviations; an outlier is no farther away than this
_CELLS_AT_ONCE = 2**16  # to stay in the cache
_OUT_OF_REACH = 80.0  # exp(−80) is nothing, and still a normal number in single precision
_PRIOR_ROWS = 0.3  # added to every tally in the classes' proportions, so that none is empty
_UNSEEN_CLASS = 0.5  # rows that each class gains in those proportions
# Added to a squared reach, which is 0 where a row lies on the only centre.
_LEAST_REACH = 1e-3


@dataclass(eq=False)
class Warp:
    """A rising, piecewise linear map that lies halfway between a value and its rank.

    Ranks spread out the crowded end of a skewed column, and values keep the empty stretches
    between its clusters. Beyond the training rows the map is flat.
    """

    knots: Array  # in standard units
    images: Array

    @classmethod
    def fit(cls, values: Array, weights: Array) -> "Warp":
        """Put the knots near quantiles of the values, of which at least one is not missing.

        Between the ends of the range, a knot is the mean of three values, and so no row's own.
        """
        seen = ~np.isnan(values)
        distinct, place = np.unique(values[seen], return_inverse=True)
        shares = np.bincount(place, weights[seen]) / weights[seen].sum()
        up_to = np.cumsum(shares)
        ranks = _standardised(up_to - shares / 2, shares)
        bounded = _standardised(distinct, shares).clip(-_FARTHEST, _FARTHEST)

        quantiles = np.searchsorted(up_to, np.arange(_PIECES) / _PIECES)
        inner = quantiles[(quantiles > 0) & (quantiles < len(distinct) - 1)]
        means = (distinct[inner - 1] + distinct[inner] + distinct[inner + 1]) / 3
        knots = np.union1d(means, distinct[[0, -1]])
        return cls(knots, np.interp(knots, distinct, (ranks + bounded) / 2))

    def __call__(self, values: Array) -> Array:
        """Map the values; a missing one stays so."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.images))


def _standardised(values: Array, shares: Array) -> Array:
    centred = values - shares @ values
    return centred / (np.sqrt(shares @ centred**2) or 1.0)


class Scope(NamedTuple):
    """The attributes of one family that a local factor reads, and the family's child."""

    child: int
    columns: tuple[int, ...]


@dataclass(eq=False)
class Bumps:
    """A factor for each of several families, all with the same centres and heights.

        factor(x, c) = offset[c] + Σ_j height[j, c] · exp(−sharpness · d(x, centre j))

    d is the mean, over the family's attributes, of the squared difference of two warped numbers,
    or of two vectors of categories' shares, which is 2 where they have none in common. A row with
    a missing value in the family gets 0, and a centre with one takes no part in it.
    """

    scopes: list[Scope]
    sharpness: float
    # By attribute: warped numbers, or one or more rows of codes with equal shares. NaN is missing.
    centres: dict[int, Array]
    heights: Array  # centres by classes
    offsets: Array  # families by classes

    def log_scores(self, rows: EncodedRows) -> Iterator[tuple[Scope, Array]]:
        """Yield each family's factor, as rows by classes, for rows whose values are warped."""
        similarity = Similarity(rows, self.centres, self.sharpness)
        for scope, offset in zip(self.scopes, self.offsets, strict=True):
            result = np.empty((len(rows), len(offset)))
            for part, kernel in similarity.pieces(scope.columns):
                result[part] = kernel @ self.heights
            yield scope, (result + offset) * is_complete(rows, scope.columns)[:, None]


class Similarity:
    """The height at some rows of a bump on each centre, in any family."""

    def __init__(
        self, rows: EncodedRows, centres: dict[int, Array], sharpness: float, dtype: type = float
    ) -> None:
        self._rows, self._centres, self._sharpness, self._dtype = rows, centres, sharpness, dtype

    def pieces(self, columns: tuple[int, ...]) -> Iterator[tuple[slice, Array]]:
        """Yield rows by centres, for a few rows at a time."""
        of_rows, of_centres = self._exponent(columns)
        step = max(_CELLS_AT_ONCE // of_centres.shape[1], 1)
        for start in range(0, len(of_rows), step):
            part = slice(start, start + step)
            exponent = of_rows[part] @ of_centres
            yield part, np.exp(exponent, out=exponent)

    def among_centres(self, columns: tuple[int, ...]) -> Array:
        """Return centres by centres."""
        centres = self._placed_centres(columns)
        return np.exp(self._as_rows(*centres) @ self._as_centres(*centres))

    def _exponent(self, columns: tuple[int, ...]) -> tuple[Array, Array]:
        """Return two matrices whose product is the exponent: |x − c|² is |x|² − 2 x·c + |c|²."""
        points = np.vstack([self._coordinates(v) for v in columns])
        rows = self._placed(points, ~is_complete(self._rows, columns), len(columns))
        return self._as_rows(*rows), self._as_centres(*self._placed_centres(columns))

    def _placed_centres(self, columns: tuple[int, ...]) -> tuple[Array, Array]:
        points = np.vstack([self._centre_coordinates(v) for v in columns])
        missing = np.isnan(np.vstack([self._centres[v] for v in columns])).any(axis=0)
        return self._placed(points, missing, len(columns))

    def _placed(self, points: Array, missing: Array, attributes: int) -> tuple[Array, Array]:
        """Return the points in units of a bump's width, and their squared lengths."""
        points = np.where(missing, 0, points) * np.sqrt(self._sharpness / attributes)
        # Half each, so that two missing values together do not underflow.
        return points, np.where(missing, _OUT_OF_REACH / 2, (points**2).sum(axis=0))

    def _as_rows(self, points: Array, squares: Array) -> Array:
        return np.vstack([points, -squares, np.ones_like(squares)]).T.astype(self._dtype)

    def _as_centres(self, points: Array, squares: Array) -> Array:
        return np.vstack([2 * points, np.ones_like(squares), -squares]).astype(self._dtype)

    def _coordinates(self, v: int) -> Array:
        """Place the rows: a number as it is, and a category as indicators."""
        if v in self._rows.values:
            return self._rows.values[v][None]
        matches = self._rows.codes[v] == np.unique(self._centres[v])[:, None]
        # One more indicator stands for all the categories that no centre has.
        return np.vstack([matches, ~matches.any(axis=0)])

    def _centre_coordinates(self, v: int) -> Array:
        centres = np.atleast_2d(self._centres[v])
        if v in self._rows.values:
            return centres
        shares = (centres == np.unique(centres)[:, None, None]).mean(axis=1)
        return np.vstack([shares, np.zeros(centres.shape[1])])


def is_complete(rows: EncodedRows, columns: tuple[int, ...]) -> Array:
    return np.asarray(rows.codes[list(columns)].min(axis=0) >= 0)


@dataclass(eq=False)
class Vote:
    """The classes at the centres nearest to a row, in the numeric attributes of one family.

    A centre at the squared distance d counts (1 − d / h)², where h is that of the k-th nearest
    centre. For each k in `ranks`, the factor is log(a class's share of the tally / its share of
    all rows). A row with a missing value in `columns` gets 0.
    """

    child: int
    columns: tuple[int, ...]
    metric: Array  # takes the warped columns to the coordinates of the centres
    centres: Array
    counts: Array  # centres by classes: the training rows that each centre stands for
    ranks: tuple[int, ...]
    weights: Array  # one for each rank

    def log_scores(self, rows: EncodedRows) -> Array:
        """Return rows by classes, for rows whose values are warped."""
        points = np.column_stack([rows.values[v] for v in self.columns])
        complete = ~np.isnan(points).any(axis=1)
        distances, places = self.nearest(points[complete], max(self.ranks))
        result = np.zeros((len(rows), self.counts.shape[1]))
        for rank, weight in zip(self.ranks, self.weights, strict=True):
            tallies = self.tallies(closeness(distances[:, :rank]), places[:, :rank])
            result[complete] += weight * self.log_ratios(tallies)
        return result

    def nearest(self, points: Array, count: int) -> tuple[Array, Array]:
        """Return the squared distances and places of up to `count` centres, the nearest first."""
        count = min(count, len(self.centres))
        distances, places = self._tree.query(points @ self.metric, np.arange(1, count + 1))
        return distances**2, places

    def tallies(self, shares: Array, places: Array) -> Array:
        """Return rows by classes: the counts at each row's centres, weighted by their `shares`."""
        rows, count = places.shape
        starts = np.arange(rows + 1) * count
        ballots = csr_array((shares.ravel(), places.ravel(), starts), (rows, len(self.centres)))
        return np.asarray(ballots @ self.counts)

    def log_ratios(self, tallies: Array) -> Array:
        totals = tallies.sum(axis=1, keepdims=True)
        return np.log((tallies / self._shares + _PRIOR_ROWS) / (totals + _PRIOR_ROWS))

    @cached_property
    def _shares(self) -> Array:
        members = self.counts.sum(axis=0) + _UNSEEN_CLASS
        return members / members.sum()

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centres)


def closeness(distances: Array) -> Array:
    """Weigh ascending squared distances. The last gets 0, so that ties with it do not matter."""
    last = distances[:, -1:]
    return ((last - distances) / (last + _LEAST_REACH)) ** 2


@dataclass(eq=False)
class LocalFactors:
    """Votes and bumps, already weighted, and a warp for each numeric attribute that they read."""

    warps: dict[int, Warp]
    votes: list[Vote]
    bumps: Bumps | None

    def log_scores(self, rows: EncodedRows) -> Iterator[tuple[Scope, Array]]:
        """Yield each factor's family, and what it adds to each row's classes."""
        rows = warped(rows, self.warps)
        for vote in self.votes:
            yield Scope(vote.child, vote.columns), vote.log_scores(rows)
        if self.bumps:
            yield from self.bumps.log_scores(rows)


def warped(rows: EncodedRows, warps: dict[int, Warp]) -> EncodedRows:
    return EncodedRows(rows.codes, {v: warp(rows.values[v]) for v, warp in warps.items()})
