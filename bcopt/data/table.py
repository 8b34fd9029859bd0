"""A table as arrays: its rows, what has been counted in it, and what makes one observation.

`EncodedTable` is the frozen data, and `Counts` remembers what is computed from it. The rest finds
identical rows, and decides whether their copies are separate evidence or one weighted observation.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bcopt.aliases import Array, Name
from bcopt.data.columns import WEIGHT_DIGITS, Column, Numeric, huge_cell_error
from bcopt.data.counting import occupied_cells, totals

T = TypeVar("T")
_SPELLED_OUT_ROWS = 200_000  # weights may stand for any number of rows; memory may not


@dataclass
class EncodedRows:
    """Every attribute's codes, and the numeric attributes' standardised values."""

    codes: Array  # attributes by rows; -1 is unobserved
    values: dict[int, Array]

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def take(self, rows: Array | slice) -> "EncodedRows":
        return EncodedRows(self.codes[:, rows], {v: z[rows] for v, z in self.values.items()})


@dataclass(frozen=True, eq=False, repr=False)
class EncodedTable:
    """Training rows with their classes and weights.

    A table without a class has `target` None and one dummy class, so that it is counted like
    any other.
    """

    columns: list[Column]
    target: Name | None
    classes: Array
    rows: EncodedRows
    labels: Array  # each row's position in `classes`
    weights: Array  # how many rows each one stands for
    intervened: Array | None = None  # like `codes`: whether the experimenter set the cell

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def total(self) -> float:
        """The number of rows that the table stands for."""
        return float(self.weights.sum())

    @cached_property
    def uneven_weights(self) -> Array | None:
        """The weights, or None if all are 1: what `np.bincount` counts fastest with."""
        return None if (self.weights == 1).all() else self.weights

    @cached_property
    def class_totals(self) -> Array:
        """The weight of each class."""
        return np.bincount(self.labels, self.uneven_weights, len(self.classes)).astype(float)

    @cached_property
    def codes(self) -> Array:
        """The attributes' codes, and below them the class's."""
        return np.vstack([self.rows.codes, self.labels])

    @cached_property
    def sizes(self) -> Array:
        """The number of values of each attribute, and then of the class."""
        return np.array([*(column.size for column in self.columns), len(self.classes)])

    @cached_property
    def continuous(self) -> list[int]:
        """The numeric attributes that can have a density: not constant, and with no huge cell."""
        numeric = ((v, c) for v, c in enumerate(self.columns) if isinstance(c, Numeric))
        return [v for v, column in numeric if column.scale and not column.huge_cell]

    def numeric(self, v: int) -> Numeric:
        """Return a column that is known to be numeric."""
        column = self.columns[v]
        assert isinstance(column, Numeric)
        return column

    def require_regressions(self, what: str) -> None:
        """Refuse a cell so huge that `what` could not hold its column's numbers."""
        for column in self.columns:
            if isinstance(column, Numeric) and column.huge_cell:
                raise huge_cell_error(what, column.name, *column.huge_cell)

    @cached_property
    def varied(self) -> Array:
        """Whether each attribute takes more than one value."""
        varied = self.sizes[:-1] > 1
        varied[self.continuous] = True
        return varied

    @cached_property
    def measured(self) -> list[int]:
        """The numeric attributes with more values than a few levels."""
        return [v for v in self.continuous if self.numeric(v).levels is None]

    @cached_property
    def incomplete(self) -> Array:
        """Whether each attribute is unobserved in some of the rows, but not in all."""
        unobserved = self.rows.codes < 0
        return np.asarray(unobserved.any(axis=1) & ~unobserved.all(axis=1))

    @cached_property
    def fingerprints(self) -> Array:
        """A number for each row, which rows share if their attributes are the same."""
        prints = np.zeros(len(self))
        for v, factor in enumerate(1 + np.random.default_rng(0).random(len(self.columns))):
            codes, values = self.rows.codes[v], self.rows.values.get(v)
            prints += factor * (codes if values is None else np.where(codes < 0, np.pi, values))
        return prints

    @cached_property
    def set_together(self) -> Array:
        """A label for each node, shared by those that were set in the same rows, or never.

        Interventions show the direction of an arc exactly if its ends have different labels.
        """
        if self.intervened is None:
            return np.zeros(len(self.sizes), dtype=int)
        labels: dict[bytes, int] = {}
        return np.array([labels.setdefault(x.tobytes(), len(labels)) for x in self.intervened])

    def take(self, rows: Array) -> "EncodedTable":
        """Return some of the rows, by position or mask, with the same columns and classes."""
        return self.reweighted(rows, self.weights[rows])

    def reweighted(self, rows: Array, weights: Array) -> "EncodedTable":
        """Return the rows at some positions, with other weights."""
        labels, flags = self.labels[rows], self.intervened
        flags = None if flags is None else flags[:, rows]
        return replace(
            self, rows=self.rows.take(rows), labels=labels, weights=weights, intervened=flags
        )

    def sample(self, size: int, seed: int) -> Array:
        """Return the ascending positions of up to `size` rows, whatever their weights."""
        rng = np.random.default_rng(seed)
        return np.sort(rng.choice(len(self), min(len(self), size), replace=False))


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

    def for_factor(self, child: int) -> "Counts":
        """Return the counts of the rows in which a node was not set, or of all if there is none."""
        flags = self.table.intervened
        if flags is None or not flags[child].any() or flags[child].all():
            return self
        counts = self.take(~flags[child])
        # A completed row has the fingerprint of the row that it is a copy of.
        vars(counts.table)["fingerprints"] = self.table.fingerprints[~flags[child]]
        return counts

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
    def distinct(self) -> "DistinctRows":
        """The distinct rows, in an order that depends on their contents alone."""
        varied = np.flatnonzero(self.table.varied).tolist()
        varied.sort(key=lambda v: self.by_class[v][1].round(WEIGHT_DIGITS).tolist())
        return merge_identical_rows(self.table, varied)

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


def splits(table: EncodedTable, count: int, seed: int) -> list[tuple[Array, Array]]:
    """Deal each class's rows out in turn, which suits a class with fewer rows than folds."""
    shuffle = np.random.default_rng(seed).random(len(table))
    fold = np.argsort(np.lexsort([shuffle, table.labels])) % count
    numbers = range(min(count, len(table)) if len(table) > 1 else 0)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in numbers]


def spread_evenly(weights: Array, count: int, offset: float = 0.5) -> Array:
    """Return `count` positions at equal steps of cumulative weight; `offset` is below 1.

    If the weights are integers and add up to `count`, each position comes as often as it weighs.
    """
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + offset) * (cumulative[-1] / count))


# Identical rows

_EXACT_FLOATS = 2**52  # integers below this add up exactly, in any order
_FAR = 1e6  # standard deviations; a larger value would hide the other columns in a row's key
_CELLS_AT_ONCE = 2**17  # to stay in the cache


class DistinctRows(NamedTuple):
    """A position for each distinct row, in canonical order, and the weight of all its copies."""

    positions: Array
    weights: Array
    places: Array  # of each of the table's rows among the distinct ones


def merge_identical_rows(table: EncodedTable, attributes: list[int]) -> DistinctRows:
    """Merge identical rows. The result does not depend on the order in which they stand.

    Rows are sorted along a fixed direction, which takes one sort however many columns there are.
    `attributes` lists those that vary, in the order in which they get their part in it.
    """
    keys = _projection(table, attributes)
    order = np.argsort(keys)
    suspects = np.flatnonzero(np.diff(keys[order]) == 0)
    repeats_last = np.zeros(len(table), dtype=bool)
    repeats_last[suspects + 1] = _equal(table, attributes, order[suspects], order[suspects + 1])
    firsts = np.flatnonzero(~repeats_last)
    places = np.empty(len(table), dtype=np.intp)
    places[order] = np.cumsum(~repeats_last) - 1
    return DistinctRows(order[firsts], np.add.reduceat(table.weights[order], firsts), places)


def _projection(table: EncodedTable, attributes: list[int]) -> Array:
    nodes = [-1, *attributes]
    largest = _EXACT_FLOATS // int((table.sizes[nodes] + 1).sum())
    direction = np.zeros(len(table.sizes))
    direction[nodes] = np.random.default_rng(0).integers(largest, size=len(nodes))
    step = max(_CELLS_AT_ONCE // len(direction), 1)
    pieces = (table.codes[:, first : first + step] for first in range(0, len(table), step))
    keys = np.concatenate([direction @ piece.astype(float) for piece in pieces])
    for v in attributes:
        if v in table.rows.values:
            keys += direction[v] * np.nan_to_num(table.rows.values[v]).clip(-_FAR, _FAR)
    if table.intervened is not None:
        keys += sum(np.sqrt(direction[v]) * table.intervened[v] for v in nodes)
    return keys


def _equal(table: EncodedTable, attributes: list[int], first: Array, second: Array) -> Array:
    equal = table.labels[first] == table.labels[second]
    if table.intervened is not None:
        equal &= (table.intervened[:, first] == table.intervened[:, second]).all(axis=0)
    for v in attributes if len(first) else ():
        codes = table.rows.codes[v]
        equal &= codes[first] == codes[second]
        if (values := table.rows.values.get(v)) is not None:
            equal &= (values[first] == values[second]) | (codes[first] < 0)
    return equal


# Observations: how much of a row's weight a fold or a leave-one-out score leaves out as one

# A row that chance would give less than half a time is, when it does occur, mostly alone.
_IMPROBABLE = 0.5
_LIGHT_SHARE = 0.1  # of the distinct rows, which count as the light ones
_CHANCE_WEIGHT = 10  # times what independence predicts, which dependent columns can still reach
_LEAST_WITNESSES = 10  # improbable rows, for their median weight to mean something
_NEARLY_ONE = 1.25  # observations that weigh less in the mean are single rows and a few duplicates
_GIANTS = 4  # observations; more heavy ones than this are a way of weighting
_FEW_ROWS = 50  # distinct ones: what two or three categories and a class can make
_SMALL_TABLE = 500  # distinct rows; too few to tell uneven frequencies from uneven weights
# Weights have a heavy tail if one row in twenty weighs this many medians. Counts from a
# Poisson or even an exponential distribution stay below 5.
_TAIL_SHARE, _HEAVY_TAIL = 0.05, 6
_LEAST_CORRELATION, _LEAST_Z = 0.25, 4  # of the weights of like rows, and its standard score


def observation_weights(table: EncodedTable, distinct: DistinctRows) -> Array:
    """Return how much of each distinct row's weight is one observation, and so is left out as one.

    That is all of it, however heavy it is, unless chance explains its copies: a copy that stayed
    would vouch for it. Integer weights are told from copies by nothing, so that the two are equal.
    """
    weights = distinct.weights
    if not are_heavy(weights, weights):
        return weights
    merged = table.reweighted(distinct.positions, weights)
    # A class's weight, or its frequency, multiplies all its rows alike.
    log_weights = np.log(weights) - np.log(_class_medians(weights, merged))[merged.labels]
    alike = np.unique(merged.fingerprints, return_inverse=True)[1]
    in_two_classes = np.bincount(alike)[alike] > 1
    if _is_small(merged, in_two_classes) or _like_rows_weigh_alike(merged, log_weights):
        return np.minimum(weights, 1)
    if np.quantile(log_weights, 1 - _TAIL_SHARE) >= np.log(_HEAVY_TAIL):
        return weights

    stands_out = log_weights >= np.log(_HEAVY_TAIL)
    # A row that stands out must not explain itself, so only the other rows count for it.
    log_expected = _log_expected(merged, (weights - np.minimum(weights, 1)) * stands_out)
    is_one = stands_out & (log_expected < np.log(weights / _CHANCE_WEIGHT))
    if (is_one & ~in_two_classes).sum() <= _GIANTS:
        is_one &= ~in_two_classes  # a common row, such as one of zeros, occurs in every class

    # The rows that chance is unlikely to give even once show how often the others were entered.
    # Where even the light rows weigh hundreds, as in a survey, "once" grows with them.
    once = max(float(np.quantile(weights, _LIGHT_SHARE)) / _CHANCE_WEIGHT, 1)
    witness = (log_expected < np.log(_IMPROBABLE * once)) & ~in_two_classes & ~stands_out
    copies = np.ones(len(merged.classes))
    if witness.sum() >= _LEAST_WITNESSES:
        copies = np.maximum(_class_medians(weights[witness], merged.take(witness)), 1)
        is_one |= witness
    return np.where(is_one, weights, np.minimum(weights, copies[merged.labels]))


def are_heavy(observations: Array, weights: Array) -> bool:
    """Whether rows of these weights belong, in the mean, to observations of more than one row."""
    return bool(weights @ observations > _NEARLY_ONE * weights.sum())


def typical_weight(observations: Array, weights: Array) -> float:
    """Return the weight that counts as one row of evidence, from 1.

    The total over it is Kish's effective sample size. But a few giants among single rows, such as
    a row of zeros that fills half the table, say nothing of what the others are worth.
    """
    if not are_heavy(observations, weights):
        return 1.0
    sizes, place = np.unique(observations, return_inverse=True)
    at_least_as_heavy = np.cumsum((np.bincount(place, weights) / sizes)[::-1])[::-1]
    ordinary = (
        observations <= sizes[np.flatnonzero(at_least_as_heavy.round() > _GIANTS).max(initial=0)]
    )
    if not are_heavy(observations[ordinary], weights[ordinary]):
        return 1.0
    return float(weights @ observations / weights.sum())


def _class_medians(weights: Array, table: EncodedTable) -> Array:
    """Return each class's median weight; a class with few rows gets that of all."""
    medians = np.full(len(table.classes), np.median(weights))
    for k in np.flatnonzero(np.bincount(table.labels) >= _LEAST_WITNESSES):
        medians[k] = np.median(weights[table.labels == k])
    return medians


def _is_small(merged: EncodedTable, in_two_classes: Array) -> bool:
    """Whether so few rows are possible that any large sample must repeat them all."""
    weights = merged.weights
    if len(merged) < _SMALL_TABLE and 2 * weights[in_two_classes].sum() > merged.total:
        return True
    is_stacked = 2 * np.isclose(weights, np.median(weights)).sum() > len(weights)
    return len(merged) < _FEW_ROWS and not merged.measured and not is_stacked


def _like_rows_weigh_alike(merged: EncodedTable, log_weights: Array) -> bool:
    """Whether a row's weight tells that of the rows which differ from it in one category.

    Frequencies do, since such rows share most factors of their probability, however the columns
    depend on each other. Weights that were given row by row do not.
    """
    nodes = [v for v in np.flatnonzero(merged.sizes > 1).tolist() if v not in merged.measured]
    cells = {v: merged.codes[v] for v in nodes}
    for v in merged.continuous:
        cells[v] = np.unique(merged.rows.values[v], return_inverse=True)[1]
    factors = np.random.default_rng(0).integers(2**63, size=len(merged.sizes))
    keys = sum(factors[v] * codes.astype(np.int64) for v, codes in cells.items())  # may wrap round

    def correlate(pairs: Array) -> bool:
        first, second = log_weights[pairs]
        if 2 * merged.weights[np.unique(pairs)].sum() < merged.total:
            return False
        if np.isclose(first.std(), 0) or np.isclose(second.std(), 0):
            return False
        correlation = abs(np.corrcoef(first, second)[0, 1])
        return bool(correlation > max(_LEAST_CORRELATION, _LEAST_Z / np.sqrt(len(first))))

    every = [np.empty((2, 0), dtype=np.intp)]
    for v in nodes:
        others = keys - factors[v] * cells[v].astype(np.int64)
        # Most rows have no like, and a sort on one key finds that many times faster than on two.
        order = np.argsort(others)
        repeats = np.diff(others[order]) == 0
        order = np.sort(order[np.append(repeats, False) | np.append(False, repeats)])
        order = order[np.lexsort([cells[v][order], others[order]])]
        alike = np.flatnonzero(np.diff(others[order]) == 0)
        every.append(np.array([order[alike], order[alike + 1]]))
        if correlate(every[-1]):
            return True
    return correlate(np.hstack(every))


def _log_expected(table: EncodedTable, uncounted: Array) -> Array:
    """Return the log of each row's count if the attributes were independent in each class.

    So much of a row's own weight as `uncounted` says is left out of the frequencies of its values.
    """
    members = table.class_totals[table.labels]
    expected = np.log(members)
    for v in np.flatnonzero(table.varied).tolist():
        levels = table.rows.codes[v].astype(np.intp)
        if v in table.rows.values:
            levels = np.unique(table.rows.values[v], return_inverse=True)[1]
        alike = totals(levels * len(table.classes) + table.labels, table.weights)
        expected += np.log(np.maximum(alike - uncounted, np.finfo(float).tiny) / members)
    return expected
