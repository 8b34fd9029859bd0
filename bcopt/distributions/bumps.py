"""Local factors that are sums of Gaussian bumps, each on the mean of a few training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.data.encoded import EncodedRows

_CELLS_AT_ONCE = 2**16  # to stay in the cache
_OUT_OF_REACH = 80.0  # exp(−80) is nothing, and still a normal number in single precision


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
