"""What is learned about one column: its levels, or its scale and bins."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bcopt.aliases import Array, Name
from bcopt.data.binning import MOST_LEVELS, ValueCounts, cut_points
from bcopt.data.categorical import GAP as GAP
from bcopt.data.categorical import Categorical as Categorical

LEAST_ROWS = 3  # distinct ones behind any mean that a model keeps; fewer could be read from it
_FARTHEST = 1e6  # standard deviations; squares of this stay far from overflow
# A cell is wild, like a code for "missing" or a slip of units, if it is this many times as far
# from the median as the others are, and if no more than a small share of the cells are.
_WILD_JUMP, _WILD_SHARE = 100, 0.02
_WILD_PLACE = 1.5  # training sees it this many times as far out as the farthest other cell


@dataclass
class Numeric:
    """A column of numbers. A constant has scale 0.

    `cuts`, `fill` and `extent` are in standard units, which are (x − centre) / scale.
    """

    name: Name
    centre: float
    scale: float
    cuts: Array
    fill: float | None  # replaces gaps, unless None
    extent: tuple[float, float] | None = None  # of the training values, where it is known
    own_cuts: list[float] | None = None  # the user's, in the column's units
    levels: list[float] | None = None  # every value seen, in the column's units, if they are few
    integer: bool = False  # whether every value seen is one

    @property
    def size(self) -> int:
        return len(self.cuts) + 1

    def standardise(self, series: pd.Series) -> Array:
        """Return the values in standard units, with NaN for gaps."""
        z = self.standard(_numbers(self.name, series))
        return z if self.fill is None else np.nan_to_num(z, nan=self.fill)

    def standard(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            z = (x - self.centre) / (self.scale or np.inf)
        return z.clip(-_FARTHEST, _FARTHEST)

    def bin(self, z: Array) -> Array:
        return np.where(np.isnan(z), GAP, np.searchsorted(self.cuts, z)).astype(np.int16)

    def tamed(self, z: Array) -> Array:
        """Draw in the wild values among later training rows, as `learn` does among the first."""
        reach = np.abs(self.extent or _FARTHEST).max() or _FARTHEST
        return np.where(np.abs(z) > _WILD_JUMP * reach, np.sign(z) * _WILD_PLACE * reach, z)

    @classmethod
    def learn(
        cls,
        name: Name,
        series: pd.Series,
        labels: Array,
        weights: Array | None,
        missing: str,
        discretizer: str | list[float],
        bins: int,
    ) -> tuple["Numeric", Array, Array]:
        """Return the column, and its training values in standard units and as codes."""
        x = _numbers(name, series)
        counts = ValueCounts.of(x, labels, weights)
        levels = counts.values.tolist() if counts.are_levels() else None
        integer, tame = not (counts.values % 1).any(), x
        if bounds := _tame_bounds(counts.values, counts.totals()):
            tame = x.clip(*bounds)
            counts = ValueCounts.of(tame, labels, weights)
        centre, scale = _centre_and_scale(counts)
        if isinstance(discretizer, list) and discretizer and not scale:
            centre, scale = discretizer[0], 1.0  # later rows may fill the user's other bins
        column = cls(name, centre, scale, np.empty(0), 0.0 if missing == "impute" else None)
        column.levels, column.integer = levels, integer
        z, counts = column.standard(tame), counts._replace(values=column.standard(counts.values))
        if column.fill is not None and np.isnan(z).any():
            z = np.nan_to_num(z, nan=column.fill)
            counts = counts if levels else ValueCounts.of(z, labels, weights)
        if len(counts.values):
            column.extent = float(counts.values[0]), float(counts.values[-1])
        if isinstance(discretizer, list):
            column.own_cuts, column.cuts = discretizer, column.standard(np.array(discretizer))
        elif scale:
            column.cuts = cut_points(counts, discretizer, bins)
        return column, z, column.bin(column.standardise(series) if bounds else z)

    @property
    def has_a_bin_per_level(self) -> bool:
        """Whether a bin's counts are those of one known value, so that they can be cut again."""
        if self.levels is None or self.own_cuts is not None:
            return False
        codes = self.bin(self.standard(np.array(self.levels)))
        return not self.levels or codes.tolist() == list(range(self.size))

    def widened(self, series: pd.Series, labels: Array, weights: Array) -> tuple["Numeric", Array]:
        """Return the column with the new values of `series`, and the new code of each old one.

        A last entry maps a missing value to itself. A constant or empty column gets its scale
        once it varies. New levels get bins of their own until they are too many to be levels.
        """
        x, old = _numbers(self.name, series), np.array(self.levels or [])
        seen = x[~np.isnan(x)]
        column = replace(self, integer=self.integer and not (seen % 1).any())
        codes: Array = np.arange(self.size)
        if self.levels is not None and len(values := np.union1d(old, seen)) > len(old):
            column.levels = values.tolist() if len(values) <= MOST_LEVELS else None
            if self.has_a_bin_per_level:
                # The counts of the old levels are not at hand, so each stands as one row.
                counts = ValueCounts.of(
                    np.append(old, x),
                    np.append(np.zeros(len(old), dtype=labels.dtype), labels),
                    np.append(np.ones(len(old)), weights),
                )
                column._cut_again(counts)
                codes = column.bin(column.standard(old)) if len(old) else np.array([GAP])
        return column, np.append(codes, GAP).astype(np.int16)

    def _cut_again(self, counts: ValueCounts) -> None:
        bounds = _tame_bounds(counts.values, counts.totals()) or (-np.inf, np.inf)
        tame = counts.values.clip(*bounds)
        if not self.scale:  # otherwise regressions are kept in its standard units
            self.centre, self.scale = _centre_and_scale(counts._replace(values=tame))
        self.extent = float(self.standard(tame[0])), float(self.standard(tame[-1]))
        counts = counts._replace(values=self.standard(counts.values))
        self.cuts = cut_points(
            counts, "quantile" if self.levels else "mdlp or quantile", MOST_LEVELS
        )


Column = Categorical | Numeric


def _tame_bounds(values: Array, totals: Array) -> tuple[float, float] | None:
    """Return the bounds to draw wild cells in to, or None if there are none.

    One such cell would otherwise set the scale, and squeeze all the others into a point.
    """
    if len(values) < 3:
        return None
    cumulative = np.cumsum(totals)
    median = values[np.searchsorted(cumulative, cumulative[-1] / 2)]
    allowed = max(_WILD_SHARE * cumulative[-1], 1)
    distance = np.abs(values / 2 - median / 2)  # halved, so that it cannot overflow
    # Only the two tails can be wild, and sorting them alone is quicker.
    in_tail = (cumulative - totals <= allowed) | (cumulative[-1] - cumulative <= allowed)
    if distance.max() / _WILD_JUMP <= distance[~in_tail].max(initial=0):
        return None
    order = np.argsort(-distance, kind="stable")
    outer, inner = distance[order[:-1]], distance[order[1:]]
    few = np.cumsum(totals[order[:-1]]) <= allowed
    jumps = np.flatnonzero(few & (inner > 0) & (outer / _WILD_JUMP > inner))
    if not len(jumps):
        return None
    reach = 2 * _WILD_PLACE * inner[jumps[-1]]
    return median - reach, median + reach


def _centre_and_scale(counts: ValueCounts) -> tuple[float, float]:
    """Leave out very small classes: the mean of all, less the other classes', would be theirs."""
    members = np.bincount(counts.labels, counts.weights)
    if ((members > 0) & (members < LEAST_ROWS)).any():
        kept = members[counts.labels] >= LEAST_ROWS
        weights = None if counts.weights is None else counts.weights[kept]
        totals = np.bincount(counts.places[kept], weights, len(counts.values))
        if kept.any() and np.ptp(counts.values[totals > 0] / 2):
            return _mean_and_deviation(counts.values[totals > 0], totals[totals > 0])
    return _mean_and_deviation(counts.values, counts.totals())


def _mean_and_deviation(values: Array, totals: Array) -> tuple[float, float]:
    """Sum over the distinct values, so that not even rounding depends on the rows' order."""
    if len(values) < 2:
        return float(values.sum()), 0.0
    largest, rows = np.abs(values).max(), totals.sum()
    scaled = values / largest  # squares of huge values would overflow
    mean = (totals * scaled).sum() / rows
    variance = (totals * (scaled - mean) ** 2).sum() / degrees_of_freedom(rows)
    return float(mean * largest), float(np.sqrt(variance) * largest)


def degrees_of_freedom(rows: float) -> float:
    """Return the divisor of a sample variance, which stays positive under fractional weights."""
    return max(rows - 1, rows / 2)


def _numbers(name: Name, series: pd.Series) -> Array:
    numbers = series
    if not pd.api.types.is_numeric_dtype(series):
        numbers = pd.to_numeric(series.astype(object), errors="coerce")
        if (stray := (numbers.isna() & series.notna()).to_numpy()).any():
            row = int(stray.argmax())
            raise ValueError(
                f"Column {name!r} is numeric, but row {row} holds {series.iloc[row]!r}."
            )
    x = numbers.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(x)).any():
        raise ValueError(
            f"Column {name!r} has an infinite value, first in row {int(infinite.argmax())}. "
            "Replace it with a number or a gap."
        )
    return x
