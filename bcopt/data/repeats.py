"""Identical rows: finding them, and telling copies from the repeats that chance makes."""

from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.data.cells import totals
from bcopt.data.encoded import EncodedTable

_EXACT_FLOATS = 2**52  # whole numbers below this add up exactly, in any order
_CELLS_AT_ONCE = 2**17  # to stay in the cache
# A row that chance would give less than half a time is, when it does occur, mostly alone.
_IMPROBABLE = 0.5
_LIGHT_SHARE = 0.1  # of the distinct rows, which count as the light ones
_CHANCE_WEIGHT = 10  # times what independence predicts, which dependent columns can still reach
_LEAST_WITNESSES = 10  # improbable rows, for their median weight to mean something
_NEARLY_ONE = 1.25  # observations that weigh less in the mean are single rows and a few duplicates
_GIANTS = 4  # observations; more heavy ones than this are a way of weighting
_FEW_ROWS = 50  # distinct ones: what two or three categories and a class can make
_SMALL_TABLE = 500  # distinct rows; too few to tell uneven frequencies from uneven weights
_MANY_WEIGHTS = 50  # different ones; class weights times small counts give fewer
# Weights have a heavy tail if one row in twenty weighs this many medians. Counts from a
# Poisson or even an exponential distribution stay below 5.
_TAIL_SHARE, _HEAVY_TAIL = 0.05, 6
_LEAST_CORRELATION, _LEAST_Z = 0.25, 4  # of the weights of like rows, and its standard score


class DistinctRows(NamedTuple):
    """A position for each distinct row, in canonical order, and the weight of all its copies."""

    positions: Array
    weights: Array
    places: Array  # of each of the table's rows among the distinct ones


def distinct_rows_of(table: EncodedTable, attributes: list[int]) -> DistinctRows:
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
            keys += direction[v] * np.nan_to_num(table.rows.values[v])
    return keys


def _equal(table: EncodedTable, attributes: list[int], first: Array, second: Array) -> Array:
    equal = table.labels[first] == table.labels[second]
    for v in attributes if len(first) else ():
        codes = table.rows.codes[v]
        equal &= codes[first] == codes[second]
        if (values := table.rows.values.get(v)) is not None:
            equal &= (values[first] == values[second]) | (codes[first] < 0)
    return equal


def spread_evenly(weights: Array, count: int, offset: float = 0.5) -> Array:
    """Return `count` positions at equal steps of cumulative weight; `offset` is below 1.

    If the weights are whole and add up to `count`, each position comes as often as it weighs.
    """
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + offset) * (cumulative[-1] / count))


def observation_weights(table: EncodedTable, distinct: DistinctRows) -> Array:
    """Return how much of each distinct row's weight is one observation, and so is left out as one.

    That is all of it, however heavy it is, unless chance explains its copies: a copy that stayed
    would vouch for it. Integer weights are told from copies by nothing, so that the two are equal.
    """
    weights = distinct.weights
    if not are_heavy(weights, weights):
        return weights
    if len(weights) < len(table) and _are_no_counts(table.weights):
        return np.bincount(distinct.places, table.weights**2) / weights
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
    is_whole = stands_out & (log_expected < np.log(weights / _CHANCE_WEIGHT))
    if (is_whole & ~in_two_classes).sum() <= _GIANTS:
        is_whole &= ~in_two_classes  # a common row, such as one of zeros, occurs in every class

    # The rows that chance is unlikely to give even once show how often the others were entered.
    # Where even the light rows weigh hundreds, as in a survey, "once" grows with them.
    once = max(float(np.quantile(weights, _LIGHT_SHARE)) / _CHANCE_WEIGHT, 1)
    witness = (log_expected < np.log(_IMPROBABLE * once)) & ~in_two_classes & ~stands_out
    copies = np.ones(len(merged.classes))
    if witness.sum() >= _LEAST_WITNESSES:
        copies = np.maximum(_class_medians(weights[witness], merged.take(witness)), 1)
        is_whole |= witness
    return np.where(is_whole, weights, np.minimum(weights, copies[merged.labels]))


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


def _are_no_counts(weights: Array) -> bool:
    """Whether no repeating of rows could give these weights, so each row is an observation."""
    return bool((weights % 1).any()) and len(np.unique(weights)) > _MANY_WEIGHTS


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
        order = np.lexsort([cells[v], others])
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
