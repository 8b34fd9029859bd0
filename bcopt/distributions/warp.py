"""The scale on which local factors measure how near two numbers are."""

from dataclasses import dataclass

import numpy as np

from bcopt.aliases import Array

_PIECES = 16  # enough to follow a skewed column, and too few to follow its noise
_FARTHEST = 4.0  # standard deviations; an outlier is no farther away than this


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
        """Map the values; a gap stays one."""
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.images))


def _standardised(values: Array, shares: Array) -> Array:
    centred = values - shares @ values
    return centred / (np.sqrt(shares @ centred**2) or 1.0)
