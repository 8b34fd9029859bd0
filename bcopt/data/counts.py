"""A table together with what has been counted in it."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bcopt.aliases import Array
from bcopt.data.cells import occupied_cells
from bcopt.data.encoded import EncodedTable
from bcopt.data.repeats import (
    DistinctRows,
    are_heavy,
    distinct_rows_of,
    observation_weights,
    spread_evenly,
    typical_weight,
)

T = TypeVar("T")

_SPELLED_OUT_ROWS = 200_000  # weights may stand for any number of rows; memory may not
_DIGITS = 6  # sums of fractional weights differ in their last digits with the rows' order


class Counts:
    """Remembers what is computed from one table, so that nothing is counted twice.

    `table` has the rows as they were given, since a count depends neither on their order nor on
    the choice between a weight and copies. Folds and samples would, so take those from `merged`,
    `sample` or `spelled_out`.
    """

    def __init__(
        self, table: EncodedTable, whole: "Counts | None" = None, units: Array | None = None
    ) -> None:
        self.table = table
        self._whole, self._units = whole, units
        self._known: dict[Hashable, Any] = {}

    @property
    def whole(self) -> "Counts":
        """The counts of the table that these rows were taken from."""
        return self._whole or self

    def take(self, rows: Array) -> "Counts":
        """Return the counts of some of the rows."""
        return Counts(self.table.take(rows), self.whole, self.units[rows])

    def cached(self, key: Any, compute: Callable[[], T]) -> T:
        """Return `compute()`, which must depend on nothing but the table and `key`."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    @cached_property
    def by_class(self) -> list[tuple[Array, Array]]:
        """For each attribute, the pairs of its code and a class that occur, and their weights."""
        table, classes = self.table, len(self.table.classes)
        return [
            occupied_cells([codes, table.labels], [column.size, classes], table.uneven_weights)
            for codes, column in zip(table.rows.codes, table.columns, strict=True)
        ]

    @cached_property
    def distinct(self) -> DistinctRows:
        """The distinct rows, in an order that depends on their contents alone."""
        varied = np.flatnonzero(self.table.varied).tolist()
        varied.sort(key=lambda v: self.by_class[v][1].round(_DIGITS).tolist())
        return distinct_rows_of(self.table, varied)

    @cached_property
    def merged(self) -> "Counts":
        """The counts of the distinct rows in canonical order, each weighing as all its copies."""
        positions, weights, _ = self.distinct
        return Counts(self.table.reweighted(positions, weights), self.whole, self.units[positions])

    @cached_property
    def units(self) -> Array:
        """For each row, the weight of the observation that it is part of, which leaves as one."""
        if self._units is not None:
            return self._units
        return observation_weights(self.table, self.distinct)[self.distinct.places]

    @cached_property
    def squares(self) -> Array | None:
        """Each row's share of the observations' squared weights; None if those are nearly 1."""
        weights = self.table.weights
        return weights * self.units if are_heavy(self.units, weights) else None

    @cached_property
    def times_entered(self) -> float:
        """The weight that counts as one row of evidence: 2 for a table stacked on itself."""
        return typical_weight(self.units, self.table.weights)

    @cached_property
    def copies(self) -> Array:
        """`times_entered` within each class."""
        table = self.table
        if self.squares is None:
            return np.ones(len(table.classes))
        members = (table.labels == k for k in range(len(table.classes)))
        return np.array([typical_weight(self.units[own], table.weights[own]) for own in members])

    def flattened(self, power: float) -> "Counts":
        """Raise each observation's weight to `power`, about the geometric mean of its class.

        So a class's weight stays, and so does the total.
        """
        table, logs = self.table, np.log(self.units)
        observations = table.weights / self.units
        sums, members = (np.bincount(table.labels, x) for x in (observations * logs, observations))
        factors = np.exp((power - 1) * (logs - sums[table.labels] / members[table.labels]))
        factors *= table.total / (table.weights @ factors)
        flat = replace(table, weights=table.weights * factors)
        return Counts(flat, self.whole, self.units * factors)

    def effective_share(self) -> float:
        """Return Kish's effective sample size as a share of the observations, within classes."""
        if self.squares is None:
            return 1.0
        table = self.table
        observations = np.bincount(table.labels, table.weights / self.units)[table.labels]
        mean_weights = table.class_totals[table.labels] / observations
        return float(table.weights @ mean_weights / self.squares.sum())

    def sample(self, size: int, seed: int) -> EncodedTable:
        """Return up to `size` distinct rows, weighted so that they stand for the table."""
        positions, weights, _ = self.distinct
        if len(positions) <= size:
            return self.merged.table
        drawn = spread_evenly(weights, size, np.random.default_rng(seed).random())
        drawn, times = np.unique(drawn, return_counts=True)
        return self.table.reweighted(positions[drawn], times.astype(float))

    def spelled_out(self) -> Array:
        """Return positions in canonical order, each as often as its row weighs.

        This is for what cannot read a weight. Fractions are rounded, and very heavy weights
        are scaled down.
        """
        positions, weights, _ = self.distinct
        count = min(max(round(self.table.total), 1), max(len(self.table), _SPELLED_OUT_ROWS))
        return positions[spread_evenly(weights, count)]

    def observations(self, most: int | None = None) -> "Counts":
        """Return the rows to deal into folds: copies stay together, and chance repeats part.

        Past `most` observations, they are an even sample.
        """
        positions, weights, _ = self.distinct
        parts = np.maximum(np.rint(weights / self.units[positions]), 1)
        most = most or max(len(self.table), _SPELLED_OUT_ROWS)
        drawn = spread_evenly(parts, min(int(parts.sum()), most))
        units = (weights / parts)[drawn]
        return Counts(self.table.reweighted(positions[drawn], units), self.whole, units)
