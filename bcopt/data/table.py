"""The encoded training table, a cache of its statistics, and the treatment of duplicate rows.

`EncodedTable` is the frozen data, and `Counts` caches what is computed from it. The rest merges
identical rows, and decides how many independent *observations* each distinct row stands for. Ten
copies of a row, or a weight of 10, may be ten independent draws that happen to agree, or one draw
that was duplicated or upweighted. Cross-validation holds out a whole observation at a time.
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
# Caps the rows made by expanding weights into copies, to bound memory.
_MOST_EXPANDED_ROWS = 200_000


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
        """The weights, or None if all are 1, since `np.bincount` is faster without weights."""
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
        """Raise if a column has an extreme outlier (`HUGE`), since `what` needs its raw values."""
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
        """The `continuous` attributes that are not discrete, as a rating scale or 0/1 is."""
        return [v for v in self.continuous if self.numeric(v).levels is None]

    @cached_property
    def incomplete(self) -> Array:
        """Whether each attribute is unobserved in some of the rows, but not in all."""
        unobserved = self.rows.codes < 0
        return np.asarray(unobserved.any(axis=1) & ~unobserved.all(axis=1))

    @cached_property
    def fingerprints(self) -> Array:
        """A hash of each row's attributes, by random projection. Identical rows share it."""
        prints = np.zeros(len(self))
        for v, factor in enumerate(1 + np.random.default_rng(0).random(len(self.columns))):
            codes, values = self.rows.codes[v], self.rows.values.get(v)
            prints += factor * (codes if values is None else np.where(codes < 0, np.pi, values))
        return prints

    @cached_property
    def set_together(self) -> Array:
        """A group number for each node, shared by nodes that are intervened on in the same rows.

        An intervention orients an arc directly if and only if its ends are in different groups.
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


class Counts:
    """A table with a cache of its statistics, so that nothing is counted twice.

    `table` has the rows as they were given, since a count depends neither on their order nor on
    whether a row is weighted or repeated. Folds and samples would depend on both, so take those
    from `merged`, `sample`, `observations` or `expanded_rows`.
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
        """Return the counts of the rows that do not intervene on `child`, or of all if all do."""
        flags = self.table.intervened
        if flags is None or not flags[child].any() or flags[child].all():
            return self
        counts = self.take(~flags[child])
        # Not recomputed, since a row completed by EM has its incomplete original's fingerprint.
        vars(counts.table)["fingerprints"] = self.table.fingerprints[~flags[child]]
        return counts

    def cached(self, key: Any, compute: Callable[[], T]) -> T:
        """Return `compute()`, which must depend on nothing but the table and `key`."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    @cached_property
    def by_class(self) -> list[tuple[Array, Array]]:
        """Each attribute's contingency table with the class, as `occupied_cells` returns it."""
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
        """The counts of the distinct rows in canonical order, with their copies' weights summed."""
        positions, weights, _ = self.distinct
        return Counts(self.table.reweighted(positions, weights), self.whole, self.units[positions])

    @cached_property
    def units(self) -> Array:
        """For each row, the weight of the observation that it belongs to.

        This is how much weight cross-validation holds out together with the row.
        """
        if self._units is not None:
            return self._units
        return observation_weights(self.table, self.distinct)[self.distinct.places]

    @cached_property
    def squares(self) -> Array | None:
        """Each row's term of Σ w² over the observations, or None if their weights w are near 1."""
        weights = self.table.weights
        return weights * self.units if are_heavy(self.units, weights) else None

    @cached_property
    def times_entered(self) -> float:
        """The weight per effective observation: 2 for a table in which every row is duplicated."""
        return weight_per_observation(self.units, self.table.weights)

    @cached_property
    def copies(self) -> Array:
        """`times_entered` within each class."""
        table = self.table
        if self.squares is None:
            return np.ones(len(table.classes))
        members = (table.labels == k for k in range(len(table.classes)))
        return np.array(
            [weight_per_observation(self.units[own], table.weights[own]) for own in members]
        )

    def flattened(self, power: float) -> "Counts":
        """Temper the weights: replace each observation's weight w by g (w / g) ** `power`.

        Here g is the geometric mean weight in its class, so class weights are not tempered. The
        result is rescaled to the same total weight.
        """
        table, logs = self.table, np.log(self.units)
        observations = table.weights / self.units
        sums, members = (np.bincount(table.labels, x) for x in (observations * logs, observations))
        factors = np.exp((power - 1) * (logs - sums[table.labels] / members[table.labels]))
        factors *= table.total / (table.weights @ factors)
        flat = replace(table, weights=table.weights * factors)
        return Counts(flat, self.whole, self.units * factors)

    def effective_share(self) -> float:
        """Return Kish's effective sample size as a share of the number of observations.

        Only the variation of weights within classes lowers it, so class weights do not.
        """
        if self.squares is None:
            return 1.0
        table = self.table
        observations = np.bincount(table.labels, table.weights / self.units)[table.labels]
        mean_weights = table.class_totals[table.labels] / observations
        return float(table.weights @ mean_weights / self.squares.sum())

    def sample(self, size: int, seed: int) -> EncodedTable:
        """Return up to `size` distinct rows, by systematic sampling in proportion to weight.

        A sampled row weighs as often as it was drawn. A table that is small enough is returned
        merged.
        """
        positions, weights, _ = self.distinct
        if len(positions) <= size:
            return self.merged.table
        drawn = systematic_sample(weights, size, np.random.default_rng(seed).random())
        drawn, times = np.unique(drawn, return_counts=True)
        return self.table.reweighted(positions[drawn], times.astype(float))

    def expanded_rows(self) -> Array:
        """Return row positions in canonical order, each repeated as many times as its weight.

        This is for methods that cannot take weights. Fractional weights are rounded, and a very
        large total is scaled down.
        """
        positions, weights, _ = self.distinct
        count = min(max(round(self.table.total), 1), max(len(self.table), _MOST_EXPANDED_ROWS))
        return positions[systematic_sample(weights, count)]

    def observations(self, most: int | None = None) -> "Counts":
        """Return a table with one row per observation, to be split into folds.

        Duplicates of one observation become one weighted row, and rows that agree by chance stay
        separate. If there are more than `most` observations, a systematic sample of them is
        returned.
        """
        positions, weights, _ = self.distinct
        parts = np.maximum(np.rint(weights / self.units[positions]), 1)
        most = most or max(len(self.table), _MOST_EXPANDED_ROWS)
        drawn = systematic_sample(parts, min(int(parts.sum()), most))
        units = (weights / parts)[drawn]
        return Counts(self.table.reweighted(positions[drawn], units), self.whole, units)


def splits(table: EncodedTable, count: int, seed: int) -> list[tuple[Array, Array]]:
    """Return the training and test positions of `count` stratified cross-validation folds.

    The shuffled rows of each class are dealt round-robin, so a class may have fewer rows than
    folds.
    """
    shuffle = np.random.default_rng(seed).random(len(table))
    fold = np.argsort(np.lexsort([shuffle, table.labels])) % count
    numbers = range(min(count, len(table)) if len(table) > 1 else 0)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in numbers]


def systematic_sample(weights: Array, count: int, offset: float = 0.5) -> Array:
    """Draw `count` positions by systematic sampling, at equal steps of cumulative weight.

    The first draw is at the fraction `offset` of a step. If the weights are integers that sum to
    `count`, each position is drawn as many times as its weight.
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
    places: Array  # for each row of the table, its index among the distinct rows


def merge_identical_rows(table: EncodedTable, attributes: list[int]) -> DistinctRows:
    """Merge identical rows. The result does not depend on the order of the rows.

    Rows are sorted by a fixed random projection, which takes one sort however many columns there
    are, and neighbours with equal keys are then compared in full. `attributes` lists the
    non-constant attributes, in the order in which they are assigned the projection's coefficients.
    """
    keys = _projection(table, attributes)
    order = np.argsort(keys)
    ties = np.flatnonzero(np.diff(keys[order]) == 0)
    repeats_last = np.zeros(len(table), dtype=bool)
    repeats_last[ties + 1] = _equal(table, attributes, order[ties], order[ties + 1])
    firsts = np.flatnonzero(~repeats_last)
    places = np.empty(len(table), dtype=np.intp)
    places[order] = np.cumsum(~repeats_last) - 1
    return DistinctRows(order[firsts], np.add.reduceat(table.weights[order], firsts), places)


def _projection(table: EncodedTable, attributes: list[int]) -> Array:
    """Return each row's sort key: a fixed random linear combination of its cells."""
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
    """Whether row first[i] equals row second[i], in class, interventions and `attributes`."""
    equal = table.labels[first] == table.labels[second]
    if table.intervened is not None:
        equal &= (table.intervened[:, first] == table.intervened[:, second]).all(axis=0)
    for v in attributes if len(first) else ():
        codes = table.rows.codes[v]
        equal &= codes[first] == codes[second]
        if (values := table.rows.values.get(v)) is not None:
            equal &= (values[first] == values[second]) | (codes[first] < 0)
    return equal


# Observations: how much of a row's weight cross-validation holds out at once

# A row is *improbable* if its expected count is below this. Such a row is seldom drawn twice.
_IMPROBABLE = 0.5
_LIGHT_SHARE = 0.1  # the quantile of the distinct rows' weights that measures a light row
_CHANCE_WEIGHT = 10  # dependence can explain up to this multiple of a row's expected count
_LEAST_FOR_MEDIAN = 10  # rows that are needed to trust a median of their weights
_NEARLY_ONE = 1.25  # a lower mean weight of observations counts as no duplication
_MOST_OUTLIERS = 4  # up to this many heavy observations are outliers; more are a weighting scheme
_FEW_ROWS = 50  # distinct rows: about what two or three attributes and a class allow
_SMALL_TABLE = 500  # distinct rows; too few to tell uneven frequencies from uneven weights
# Weights have a heavy tail if one row in twenty weighs this many medians. Counts from a
# Poisson or even an exponential distribution stay below 5.
_TAIL_SHARE, _HEAVY_TAIL = 0.05, 6
# Least correlation of neighbours' log weights, and its z-score.
_LEAST_CORRELATION, _LEAST_Z = 0.25, 4


def observation_weights(table: EncodedTable, distinct: DistinctRows) -> Array:
    """Estimate, for each distinct row, the weight of one independent observation of it.

    Cross-validation holds out this much at once. If a row's copies are duplicates, it is the row's
    whole weight, since a duplicate would leak into its own leave-one-out score. If they are
    independent draws, it is 1. Integer weights and repeated rows are treated alike. The heuristic
    is bcopt's own:

    1. If the weights are all about 1 or less, each distinct row is one observation.
    2. If few rows are possible, or similar rows have correlated weights, the weights are
       frequencies, and an observation weighs at most 1.
    3. If the weights have a heavy tail, each distinct row is one observation.
    4. Otherwise each weight is compared with the row's expected count under naive Bayes. A row far
       above it is one observation. The median weight of the improbable rows estimates how often
       every row was duplicated, and is the weight of an observation of the other rows.
    """
    weights = distinct.weights
    if not are_heavy(weights, weights):
        return weights
    merged = table.reweighted(distinct.positions, weights)
    # Divide by the class's median, since a class weight multiplies all its rows alike.
    log_weights = np.log(weights) - np.log(_class_medians(weights, merged))[merged.labels]
    alike = np.unique(merged.fingerprints, return_inverse=True)[1]
    in_two_classes = np.bincount(alike)[alike] > 1
    if _has_small_support(merged, in_two_classes) or _neighbour_weights_correlate(
        merged, log_weights
    ):
        return np.minimum(weights, 1)
    if np.quantile(log_weights, 1 - _TAIL_SHARE) >= np.log(_HEAVY_TAIL):
        return weights

    stands_out = log_weights >= np.log(_HEAVY_TAIL)
    # An unusually heavy row must not explain its own weight, so it counts only once here.
    log_expected = _log_expected(merged, (weights - np.minimum(weights, 1)) * stands_out)
    is_one_observation = stands_out & (log_expected < np.log(weights / _CHANCE_WEIGHT))
    if (is_one_observation & ~in_two_classes).sum() <= _MOST_OUTLIERS:
        # A row that is truly common, such as one of zeros, occurs in several classes.
        is_one_observation &= ~in_two_classes

    # An improbable row was probably drawn once, so its weight shows the factor of duplication. If
    # even light rows weigh hundreds, as in a survey, the weight of one draw is scaled up to match.
    once = max(float(np.quantile(weights, _LIGHT_SHARE)) / _CHANCE_WEIGHT, 1)
    is_improbable = (log_expected < np.log(_IMPROBABLE * once)) & ~in_two_classes & ~stands_out
    copies = np.ones(len(merged.classes))
    if is_improbable.sum() >= _LEAST_FOR_MEDIAN:
        copies = np.maximum(_class_medians(weights[is_improbable], merged.take(is_improbable)), 1)
        is_one_observation |= is_improbable
    return np.where(is_one_observation, weights, np.minimum(weights, copies[merged.labels]))


def are_heavy(observations: Array, weights: Array) -> bool:
    """Whether the weighted mean of the rows' observation weights is clearly above 1."""
    return bool(weights @ observations > _NEARLY_ONE * weights.sum())


def weight_per_observation(observations: Array, weights: Array) -> float:
    """Return the weight per effective observation, Σ w² / Σ w over the observations, or 1.

    The total weight divided by this is the effective sample size of Kish (1965). The result is 1 if
    the weights are near 1, apart from a few outliers such as a row of zeros that fills half the
    table.
    """
    if not are_heavy(observations, weights):
        return 1.0
    sizes, place = np.unique(observations, return_inverse=True)
    at_least_as_heavy = np.cumsum((np.bincount(place, weights) / sizes)[::-1])[::-1]
    ordinary = (
        observations
        <= sizes[np.flatnonzero(at_least_as_heavy.round() > _MOST_OUTLIERS).max(initial=0)]
    )
    if not are_heavy(observations[ordinary], weights[ordinary]):
        return 1.0
    return float(weights @ observations / weights.sum())


def _class_medians(weights: Array, table: EncodedTable) -> Array:
    """Return each class's median weight; a class with few rows gets that of all."""
    medians = np.full(len(table.classes), np.median(weights))
    for k in np.flatnonzero(np.bincount(table.labels) >= _LEAST_FOR_MEDIAN):
        medians[k] = np.median(weights[table.labels == k])
    return medians


def _has_small_support(merged: EncodedTable, in_two_classes: Array) -> bool:
    """Whether so few rows are possible that any large sample must repeat them."""
    weights = merged.weights
    if len(merged) < _SMALL_TABLE and 2 * weights[in_two_classes].sum() > merged.total:
        return True
    is_stacked = 2 * np.isclose(weights, np.median(weights)).sum() > len(weights)
    return len(merged) < _FEW_ROWS and not merged.measured and not is_stacked


def _neighbour_weights_correlate(merged: EncodedTable, log_weights: Array) -> bool:
    """Whether log weights correlate between rows that differ in just one discrete column.

    Frequencies do, since such rows share most factors of their probability, however the columns
    depend on each other. Weights that were assigned row by row do not.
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
        # Most rows have no neighbour. Sorting on one key discards them much faster than on two.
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
    """Return each row's log expected count under naive Bayes, fitted to the table itself.

    For each row, the part `uncounted` of its own weight is left out of the frequencies of its
    values.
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
