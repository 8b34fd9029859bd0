"""Chi-square tests of conditional independence, with Pearson's statistic or G.

Each configuration of the conditioning columns is a *stratum*. A cell has the count O, and the
expected count E = row total · column total / stratum total. Summed over the cells of all strata,

    X² = Σ (O − E)² / E = Σ O (O / E − 1)        G = 2 Σ O log(O / E)

so only the non-empty cells are needed. A test's *excess* is its statistic minus its critical value.

BC-OM tests each pair given each third column. One three-way table serves three such tests, so where
that table is small it is counted once. Any other test counts its rows stratum by stratum. A row
with a missing value in any of a test's columns is left out of that test.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtri

from bcopt import limits
from bcopt.aliases import Array
from bcopt.compiled import compiled, inner_loop
from bcopt.data.dataset import Dataset
from bcopt.parent_sets import NONE
from bcopt.scores.discrete import Columns, count_common, new_parts, part_rows
from bcopt.scores.scorers import columns_of

_MOST_BIT_CELLS = 512  # in a table of three columns; past this, counting row by row is faster
# Rows times triples in one compiled call, which then takes under 0.1 seconds.
_ROWS_AT_ONCE = 2**26
_TABULATED = 2_000  # degrees of freedom, up to which critical values are looked up


@inner_loop
def _term(count: float, expected: float, is_pearson: bool) -> float:
    """Return a non-empty cell's term of Pearson's statistic, or of G."""
    return count * (count / expected - 1 if is_pearson else 2 * math.log(count / expected))


@compiled
def _tests_by_rows(
    columns: Columns, known: Array, path: Array, others: Array, is_pearson: bool
) -> Array:
    """Test the first column of `path` against each of `others`, given the rest of `path`.

    Row 0 of the result holds the statistics, and row 1 the observed degrees of freedom. Column v
    has `known[v]` real levels, and a code beyond those stands for a missing value.
    """
    parts, result = new_parts(columns, len(path)), np.zeros((2, len(others)))
    part_rows(columns, parts, path)
    rows, starts, first = parts.rows[-1], parts.starts[-1], columns.codes[path[0]]
    # One stratum's filled cells, each as its row and column, and their totals by row and column.
    down, across = np.empty(len(rows), dtype=np.int64), np.empty(len(rows), dtype=np.int64)
    counts, of_row, of_column = np.empty(len(rows)), parts.in_cell, parts.in_context
    latest = np.full(len(of_row), NONE)  # the latest cell in each column
    for stratum in range(parts.contexts[-1]):
        members, is_known = rows[starts[stratum] : starts[stratum + 1]], True
        for w in path[1:]:
            is_known &= columns.codes[w, members[0]] < known[w]
        for i in range(len(others) if is_known else 0):
            second, cells, total, height, width = columns.codes[others[i]], 0, 0.0, 0, 0
            for row in members:  # which are in order of the first column
                a, b, weight = first[row], second[row], columns.weights[row]
                if a < known[path[0]] and b < known[others[i]]:
                    if not of_column[b] or down[latest[b]] != a:
                        latest[b], down[cells], across[cells], counts[cells] = cells, a, b, 0
                        cells += 1
                        height += of_row[a] == 0
                        width += of_column[b] == 0
                    counts[latest[b]] += weight
                    of_row[a] += weight
                    of_column[b] += weight
                    total += weight
            for cell in range(cells):
                expected = of_row[down[cell]] * of_column[across[cell]] / total
                result[0, i] += _term(counts[cell], expected, is_pearson)
            for cell in range(cells):
                of_row[down[cell]] = of_column[across[cell]] = 0
            result[1, i] += max(height - 1, 0) * (width - 1)
    return result


@compiled
def _tests_of_triples(
    columns: Columns, known: Array, pairs: Array, u: int, is_pearson: bool
) -> Array:
    """For each (v, w) of `pairs`, test v ⊥ w | u, u ⊥ w | v and u ⊥ v | w.

    The result has the shape (2, 3, pairs): the statistics and then the observed degrees of freedom,
    for those three tests.
    """
    levels, words = columns.sizes[u], columns.bits.shape[1]
    for v in pairs.ravel():
        levels = max(levels, columns.sizes[v])
    table, margins = np.empty((levels, levels, levels)), np.empty((3, levels, levels))
    both = np.empty((levels, levels, words if len(columns.bits) else 0), dtype=np.uint64)
    result, strata = np.zeros((2, 3, len(pairs))), np.empty((3, levels))
    for i in range(len(pairs)):
        v, w = pairs[i, 0], pairs[i, 1]
        _count_triple(columns, u, v, w, not i or v != pairs[i - 1, 0], both, table)
        _test_triple(
            table, (known[u], known[v], known[w]), is_pearson, margins, strata, result[:, :, i]
        )
    return result


@inner_loop
def _count_triple(
    columns: Columns, u: int, v: int, w: int, is_new_pair: bool, both: Array, table: Array
) -> None:
    """Fill `table` with the three-way counts. `both` caches the bitsets of the cells of (u, v)."""
    sizes, first, bits = columns.sizes, columns.first_bits, columns.bits
    has_bits = first[u] != NONE and first[v] != NONE
    for a in range(sizes[u] if has_bits and is_new_pair else 0):
        for b in range(sizes[v]):
            for word in range(bits.shape[1]):
                both[a, b, word] = bits[first[u] + a, word] & bits[first[v] + b, word]
    if has_bits and first[w] != NONE and sizes[u] * sizes[v] * sizes[w] <= _MOST_BIT_CELLS:
        for a in range(sizes[u]):
            for b in range(sizes[v]):
                for c in range(sizes[w]):
                    table[a, b, c] = count_common(both[a, b], bits[first[w] + c])
    else:
        table[: sizes[u], : sizes[v], : sizes[w]] = 0
        codes = columns.codes
        for row in range(len(columns.weights)):
            table[codes[u, row], codes[v, row], codes[w, row]] += columns.weights[row]


@inner_loop
def _test_triple(
    table: Array,
    shape: tuple[int, int, int],
    is_pearson: bool,
    margins: Array,
    strata: Array,
    result: Array,
) -> None:
    """Write a table's three statistics, and their degrees of freedom, into `result`."""
    ab, ac, bc = margins[0], margins[1], margins[2]
    margins[:], strata[:] = 0, 0
    for a in range(shape[0]):
        for b in range(shape[1]):
            for c in range(shape[2]):
                ab[a, b] += table[a, b, c]
                ac[a, c] += table[a, b, c]
                bc[b, c] += table[a, b, c]
            strata[0, a] += ab[a, b]
            strata[1, b] += ab[a, b]
        for c in range(shape[2]):
            strata[2, c] += ac[a, c]
    for given in range(3):
        for level in range(shape[given]):
            strata[given, level] = 1 / strata[given, level]
    given_a = given_b = given_c = 0.0
    for a in range(shape[0]):
        for b in range(shape[1]):
            for c in range(shape[2]):
                if table[a, b, c]:
                    given_a += _term(table[a, b, c], ab[a, b] * ac[a, c] * strata[0, a], is_pearson)
                    given_b += _term(table[a, b, c], ab[a, b] * bc[b, c] * strata[1, b], is_pearson)
                    given_c += _term(table[a, b, c], ac[a, c] * bc[b, c] * strata[2, c], is_pearson)
    result[0, 0], result[0, 1], result[0, 2] = given_a, given_b, given_c
    # With an explicit step, a row and a column have one type, so `_degrees` compiles once.
    all_a, all_b, all_c = slice(0, shape[0], 1), slice(0, shape[1], 1), slice(0, shape[2], 1)
    for a in range(shape[0]):
        result[1, 0] += _degrees(ab[a, all_b]) * _degrees(ac[a, all_c])
    for b in range(shape[1]):
        result[1, 1] += _degrees(ab[all_a, b]) * _degrees(bc[b, all_c])
    for c in range(shape[2]):
        result[1, 2] += _degrees(ac[all_a, c]) * _degrees(bc[all_b, c])


@inner_loop
def _degrees(totals: Array) -> int:
    """Return the number of non-zero `totals` minus one, and at least 0."""
    seen = 0
    for total in totals:
        seen += total > 0
    return max(seen - 1, 0)


class ChiSquareTests:
    """Pearson's statistic or G on one table, with nominal or observed degrees of freedom."""

    def __init__(self, data: Dataset, is_pearson: bool, nominal: bool, alpha: float) -> None:
        self._data, self._is_pearson, self._nominal, self._alpha = data, is_pearson, nominal, alpha
        self._columns = columns_of(data._counts, data._settings.unused_classes)
        self._known = data._counts.table.sizes.astype(np.int64)
        # Constant columns are skipped: their coefficients are 0, and conditioning on one would add
        # the unconditional test.
        self._varied = np.flatnonzero(self._known > 1)
        self._stopwatch = limits.running_stopwatch()
        self._critical = np.zeros(1)  # by degrees of freedom

    def statistics(self, u: int, others: Array, given: Sequence[int]) -> tuple[Array, Array]:
        """Return the statistic and the degrees of freedom of u against each of `others`."""
        path, known = np.array([u, *given]), self._known
        statistic, dof = _tests_by_rows(self._columns, known, path, others, self._is_pearson)
        if self._nominal:
            dof = (known[u] - 1.0) * (known[others] - 1) * known[path[1:]].prod(dtype=float)
        return np.maximum(statistic, 0), dof

    def combined(self, givens: list[list[int]] | None, combine: Callable[[Array], Any]) -> Array:
        """Return the matrix of `combine` applied to each pair's excesses, one per conditioning set.

        `givens` lists the conditioning sets, and None stands for each single column. A pair skips
        the sets that hold either of its columns, and is tested unconditionally if none is left.
        """
        lists = [[w] for w in self._varied.tolist()] if givens is None else givens

        def from_one(u: int) -> Array:
            later, row = self._varied[self._varied > u], np.zeros(len(self._known))
            own = [given for given in lists if u not in given]
            excess = np.array(
                [self._excess(*self.statistics(u, later, given)) for given in [*own, []]]
            )
            for v, values in zip(later.tolist(), excess.T, strict=True):
                applies = [v not in given for given in own]
                row[v] = combine(values[[*applies, not any(applies)]])
            return row

        upper = np.zeros((len(self._known),) * 2)
        for u, row in zip(self._varied, self._each(from_one, self._varied), strict=True):
            upper[u] = row
        return upper + upper.T

    def minimum_excess(self) -> Array:
        """Return ``combined(None, np.min)``, but faster, by sharing the three-way tables."""
        varied, known = self._varied, self._known
        if len(varied) < 3:
            return self.combined(None, np.min)
        # A table of three small columns has no more cells than rows, or than a few hundred.
        is_small = self._columns.sizes[varied] <= max(len(self._columns.weights) ** (1 / 3), 8)
        small, large = varied[is_small], varied[~is_small]

        def from_one(u: int) -> Array:
            """Test the small triples whose first column is u, and u's other later pairs."""
            least, later = np.full((len(known),) * 2, np.inf), varied[varied > u]
            partners = small[small > u] if u in small else small[:0]
            pairs = partners[np.transpose(np.triu_indices(len(partners), 1))]
            step = max(_ROWS_AT_ONCE // len(self._columns.weights), 1)
            for first in range(0, len(pairs), step):
                v, w = (piece := np.ascontiguousarray(pairs[first : first + step])).T
                statistic, dof = _tests_of_triples(self._columns, known, piece, u, self._is_pearson)
                if self._nominal:
                    r = np.array(np.broadcast_arrays(known[u], known[v], known[w]), dtype=float)
                    dof = (r - 1).prod(axis=0) / (r - 1) * r
                least[v, w], given_v, given_w = self._excess(np.maximum(statistic, 0), dof)
                np.minimum.at(least[u], w, given_v)
                np.minimum.at(least[u], v, given_w)
            for third in varied[varied != u].tolist() if len(large) else ():
                others = large[large > u] if u in small and third in small else later
                if len(others := others[others != third]):
                    excess = self._excess(*self.statistics(u, others, [third]))
                    least[u, others] = np.minimum(least[u, others], excess)
            return least

        least = np.full((len(known),) * 2, np.inf)
        for found in self._each(from_one, varied):
            np.minimum(least, found, out=least)
        upper = np.where(least < np.inf, least, 0)
        return upper + upper.T

    def _each(self, function: Callable[[int], Array], columns: Array) -> Any:
        return self._data._settings.each(function, columns.tolist(), "chi-square tests")

    def _excess(self, statistic: Array, dof: Array) -> Array:
        """Subtract the critical values. A test with no degrees of freedom counts as 0."""
        self._stopwatch.check()
        if (most := dof.max(initial=0)) > _TABULATED:
            return np.where(dof, statistic - chdtri(np.maximum(dof, 1), self._alpha), 0)
        if most >= len(critical := self._critical):
            critical = self._critical = chdtri(np.arange(2 * most + 1).clip(1), self._alpha)
        return np.where(dof, statistic - critical[dof.astype(int)], 0)
