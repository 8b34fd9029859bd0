"""Local factors: the non-parametric terms in the log-score of a weighted network.

There are two kinds, `RadialBasisFunctions` and `NearestNeighbours`. Both compare a row with stored
*centres*, which are means of training rows, in the attributes of one family. Numeric attributes are
first transformed by a `Warp`. This module evaluates them, and `discriminative` fits them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from bcopt.aliases import Array
from bcopt.data.table import EncodedRows

_PIECES = 16  # of a warp: enough to follow a skewed column, and too few to follow its noise
_FARTHEST = 4.0  # standard deviations, at which a warp clips outliers
_CELLS_AT_ONCE = 2**16  # to stay in the cache
_OUT_OF_REACH = 80.0  # exp(−80) is negligible, but not yet subnormal in single precision
# Pseudo-count added to the neighbours' counts, in the proportions of the class prior.
_PRIOR_ROWS = 0.3
_UNSEEN_CLASS = 0.5  # pseudo-count for each class in that prior
# Added to the squared bandwidth of the neighbours' kernel, which is 0 if a row lies on the only
# centre.
_LEAST_REACH = 1e-3


@dataclass(eq=False)
class Warp:
    """A monotone, piecewise linear transform: the mean of a value's z-score and its rank's z-score.

    The rank spreads out the dense end of a skewed column, and the value preserves the gaps between
    clusters. Outside the range of the training rows the transform is constant. It is bcopt's own.
    """

    knots: Array  # in standard units
    images: Array

    @classmethod
    def fit(cls, values: Array, weights: Array) -> "Warp":
        """Put the knots near quantiles of the values, of which at least one must be observed.

        Each inner knot is the mean of three adjacent distinct values, so as not to store a training
        value. The outer knots are the minimum and the maximum.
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
        """Transform the values. NaN stays NaN."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.images))


def _standardised(values: Array, shares: Array) -> Array:
    centred = values - shares @ values
    return centred / (np.sqrt(shares @ centred**2) or 1.0)


class Scope(NamedTuple):
    """The attributes of one family that a local factor reads, and the family's child."""

    child: int
    columns: tuple[int, ...]


@dataclass(eq=False)
class RadialBasisFunctions:
    """Gaussian radial basis functions (RBFs): a factor for each of several families.

    All the families share the centres, and their coefficients, `heights`. A family adds to the
    log-score of class c

        offset[c] + Σ_j height[j, c] · exp(−sharpness · d(x, centre j)).

    d is the mean squared distance over the family's attributes. A numeric attribute is compared
    after warping. A categorical one is one-hot encoded, and a centre holds the mean of its rows'
    encodings. A row with a missing value in the family gets 0, and a centre with one is ignored.
    """

    scopes: list[Scope]
    sharpness: float
    # For each attribute, an array with the centres on its last axis: warped numbers, or for a
    # categorical attribute a row of codes for each member of the centre. NaN is missing.
    centres: dict[int, Array]
    heights: Array  # centres by classes
    offsets: Array  # families by classes

    def log_scores(self, rows: EncodedRows) -> Iterator[tuple[Scope, Array]]:
        """Yield each family's factor, as rows by classes, for rows whose values are warped."""
        radial = RadialKernel(rows, self.centres, self.sharpness)
        for scope, offset in zip(self.scopes, self.offsets, strict=True):
            result = np.empty((len(rows), len(offset)))
            for part, kernel in radial.pieces(scope.columns):
                result[part] = kernel @ self.heights
            yield scope, (result + offset) * fully_observed(rows, scope.columns)[:, None]


class RadialKernel:
    """The Gaussian kernel between some rows and the centres, on any subset of the attributes."""

    def __init__(
        self, rows: EncodedRows, centres: dict[int, Array], sharpness: float, dtype: type = float
    ) -> None:
        self._rows, self._centres, self._sharpness, self._dtype = rows, centres, sharpness, dtype

    def pieces(self, columns: tuple[int, ...]) -> Iterator[tuple[slice, Array]]:
        """Yield a slice of the rows and their kernel matrix, rows by centres, in batches."""
        of_rows, of_centres = self._exponent(columns)
        step = max(_CELLS_AT_ONCE // of_centres.shape[1], 1)
        for start in range(0, len(of_rows), step):
            part = slice(start, start + step)
            exponent = of_rows[part] @ of_centres
            yield part, np.exp(exponent, out=exponent)

    def among_centres(self, columns: tuple[int, ...]) -> Array:
        """Return the Gram matrix of the centres."""
        centres = self._placed_centres(columns)
        return np.exp(self._as_rows(*centres) @ self._as_centres(*centres))

    def _exponent(self, columns: tuple[int, ...]) -> tuple[Array, Array]:
        """Return two matrices whose product is the exponent: |x − c|² is |x|² − 2 x·c + |c|²."""
        points = np.vstack([self._coordinates(v) for v in columns])
        rows = self._placed(points, ~fully_observed(self._rows, columns), len(columns))
        return self._as_rows(*rows), self._as_centres(*self._placed_centres(columns))

    def _placed_centres(self, columns: tuple[int, ...]) -> tuple[Array, Array]:
        points = np.vstack([self._centre_coordinates(v) for v in columns])
        missing = np.isnan(np.vstack([self._centres[v] for v in columns])).any(axis=0)
        return self._placed(points, missing, len(columns))

    def _placed(self, points: Array, missing: Array, attributes: int) -> tuple[Array, Array]:
        """Return the points scaled by the kernel's width, and their squared norms.

        A point with a missing value gets a huge norm, so that its kernel values are almost 0.
        """
        points = np.where(missing, 0, points) * np.sqrt(self._sharpness / attributes)
        # The norm is halved, so that a missing row against a missing centre does not underflow.
        return points, np.where(missing, _OUT_OF_REACH / 2, (points**2).sum(axis=0))

    def _as_rows(self, points: Array, squares: Array) -> Array:
        return np.vstack([points, -squares, np.ones_like(squares)]).T.astype(self._dtype)

    def _as_centres(self, points: Array, squares: Array) -> Array:
        return np.vstack([2 * points, np.ones_like(squares), -squares]).astype(self._dtype)

    def _coordinates(self, v: int) -> Array:
        """Return the rows' coordinates in one attribute: a number, or a one-hot encoding."""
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


def fully_observed(rows: EncodedRows, columns: tuple[int, ...]) -> Array:
    """Mark the rows in which all of `columns` are observed."""
    return np.asarray(rows.codes[list(columns)].min(axis=0) >= 0)


@dataclass(eq=False)
class NearestNeighbours:
    """A kernel-weighted k-nearest-neighbour factor, on the numeric attributes of one family.

    The neighbours are centres, each with the class counts of the training rows assigned to it. A
    centre at squared distance d has the biweight kernel's weight (1 − d / h)², where h is the
    squared distance of the k-th nearest centre. With n_c the weighted count of class c, n = Σ_c
    n_c, π the class prior and m = `_PRIOR_ROWS`, the log-score is

        log((n_c + m π_c) / (n + m)) − log π_c.

    The factor is the sum of these scores over each k in `ranks`, multiplied by `weights`. A row
    with a missing value in `columns` gets 0.
    """

    child: int
    columns: tuple[int, ...]
    metric: Array  # the linear map from the warped columns to the coordinates of the centres
    centres: Array
    counts: Array  # centres by classes: the training rows that each centre stands for
    ranks: tuple[int, ...]
    weights: Array  # one for each k in `ranks`

    def log_scores(self, rows: EncodedRows) -> Array:
        """Return rows by classes, for rows whose values are warped."""
        points = np.column_stack([rows.values[v] for v in self.columns])
        observed = ~np.isnan(points).any(axis=1)
        distances, places = self.nearest(points[observed], max(self.ranks))
        result = np.zeros((len(rows), self.counts.shape[1]))
        for rank, weight in zip(self.ranks, self.weights, strict=True):
            tallies = self.tallies(biweight(distances[:, :rank]), places[:, :rank])
            result[observed] += weight * self.log_ratios(tallies)
        return result

    def nearest(self, points: Array, count: int) -> tuple[Array, Array]:
        """Return the squared distances and indices of up to `count` centres, the nearest first."""
        count = min(count, len(self.centres))
        distances, places = self._tree.query(points @ self.metric, np.arange(1, count + 1))
        return distances**2, places

    def tallies(self, shares: Array, places: Array) -> Array:
        """Return rows by classes: the counts at the centres `places`, weighted by `shares`."""
        rows, count = places.shape
        starts = np.arange(rows + 1) * count
        kernel = csr_array((shares.ravel(), places.ravel(), starts), (rows, len(self.centres)))
        return np.asarray(kernel @ self.counts)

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


def biweight(distances: Array) -> Array:
    """Return the biweight kernel's weights for squared distances, which ascend along each row.

    The last neighbour sets the bandwidth and gets weight 0, so ties with it do not matter.
    """
    last = distances[:, -1:]
    return ((last - distances) / (last + _LEAST_REACH)) ** 2


@dataclass(eq=False)
class LocalFactors:
    """A network's local factors, with their weights applied, and the warps of their attributes."""

    warps: dict[int, Warp]
    knns: list[NearestNeighbours]
    rbfs: RadialBasisFunctions | None

    def log_scores(self, rows: EncodedRows) -> Iterator[tuple[Scope, Array]]:
        """Yield each factor's scope, and its term of the log-scores as rows by classes."""
        rows = warped(rows, self.warps)
        for knn in self.knns:
            yield Scope(knn.child, knn.columns), knn.log_scores(rows)
        if self.rbfs:
            yield from self.rbfs.log_scores(rows)


def warped(rows: EncodedRows, warps: dict[int, Warp]) -> EncodedRows:
    return EncodedRows(rows.codes, {v: warp(rows.values[v]) for v, warp in warps.items()})
