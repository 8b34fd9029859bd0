"""Chi-square tests of every pair of columns, given others.

BC-OM tests each pair given each third column. One table of three columns holds three such tests, so
where the margins of those tables can be shared, each is counted once.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from bcopt.aliases import Array
from bcopt.data.counting import (
    LevelSums,
    PairCounter,
    configurations,
    is_sparse,
    margins,
    pair_cells,
    totals,
)
from bcopt.data.dataset import Dataset
from bcopt.data.table import EncodedTable

_MOST_LEVELS = 2_048  # in all; the shared margins take their square, which is then 32 MB


class ChiSquareTests(NamedTuple):
    """Pearson's statistic or G, with nominal or observed degrees of freedom."""

    is_pearson: bool
    nominal: bool

    def of(self, table: EncodedTable, columns: list[int], given: list[int]) -> tuple[Array, Array]:
        """Cross all pairs of `columns` within the strata of `given`, where none is missing.

        Returns two symmetric matrices: the statistic, and its degrees of freedom.
        """
        codes, context, weights = table.codes[columns], table.codes[given], table.uneven_weights
        if (context < 0).any():
            complete = (context >= 0).all(axis=0)
            codes, context = codes[:, complete], context[:, complete]
            weights = None if weights is None else weights[complete]
        strata, count = configurations(list(context), table.sizes[given].tolist(), codes.shape[1])
        n, sizes = len(columns), table.sizes[columns]
        statistic, dof = np.zeros(n * n), np.zeros(n * n)
        for cells in pair_cells(codes, sizes, strata, count, weights):
            rows, pair = cells.rows, cells.u * n + cells.v
            layer, (row_total, column_total, total) = pair * count + cells.stratum, margins(cells)
            ratio = rows * total / (row_total * column_total)
            np.add.at(statistic, pair, rows * (ratio - 1 if self.is_pearson else 2 * np.log(ratio)))
            # The shares of a row's cells add up to 1, so these sums count the rows seen.
            height, width = totals(layer, rows / row_total), totals(layer, rows / column_total)
            np.add.at(dof, pair, rows / total * (height - 1) * (width - 1))
        upper, observed = np.maximum(statistic, 0).reshape(n, n), np.rint(dof).reshape(n, n)
        nominal = np.outer(sizes - 1.0, sizes - 1.0) * table.sizes[given].prod(dtype=float)
        return upper + upper.T, nominal if self.nominal else observed + observed.T

    def least_excess(self, data: Dataset, alpha: float) -> Array:
        """Return each pair's least statistic less its critical value, given any third column."""
        # A constant takes no part: its coefficients are 0, and to condition on it would bring
        # in the unconditional test.
        table = data._counts.table
        varied = np.flatnonzero(table.sizes > 1).tolist()
        matrix, n = np.zeros((len(data.nodes),) * 2), len(varied)
        if n < 2:
            return matrix

        def given_one(w: int) -> Array:
            others, result = np.delete(np.arange(n), w), np.full((n, n), np.inf)
            tests = self.of(table, [varied[v] for v in others], [varied[w]])
            result[np.ix_(others, others)] = _excess(*tests, alpha)
            return result

        if n == 2:
            least = _excess(*self.of(table, varied, []), alpha)
        else:
            shared = self.is_pearson and _Triples.suit(table, varied)
            tests = _Triples(table, varied, self.nominal, alpha).ending_at if shared else given_one
            least = reduce(np.minimum, data._settings.each(tests, range(n), "chi-square tests"))
        np.fill_diagonal(least, 0)
        matrix[np.ix_(varied, varied)] = least
        return matrix


def _excess(statistic: Array, dof: Array, alpha: float) -> Array:
    """Subtract the critical values. A test with no degrees of freedom counts as 0."""
    distinct, place = np.unique(dof, return_inverse=True)
    critical = chdtri(np.maximum(distinct, 1), alpha)[place].reshape(dof.shape)
    return np.where(dof, np.maximum(statistic, 0) - critical, 0)


class _Triples:
    """Pearson's tests where no value is missing, so that every margin is a table of two columns.

    For the levels a, b and s of u, v and w, let Q[a, s] = √n(s) / n(a, s). With N rows,

        χ²(u, v | w) = Σ n(a, b, s)² · Q[a, s] · Q[b, s] − N
    """

    def __init__(self, table: EncodedTable, columns: list[int], nominal: bool, alpha: float):
        self._codes, self._sizes = table.codes[columns], table.sizes[columns]
        self._weights, self._total, self._alpha = table.uneven_weights, table.total, alpha
        self._starts = np.append(0, np.cumsum(self._sizes))
        pairs, one_stratum = np.zeros((self._starts[-1],) * 2), np.zeros(len(table), dtype=int)
        for cells in pair_cells(self._codes, self._sizes, one_stratum, 1, self._weights):
            pairs[cells.a, cells.b] = pairs[cells.b, cells.a] = cells.rows
        singles = pairs.sum(axis=0) / (len(columns) - 1)
        self._q = np.sqrt(singles) / np.where(pairs > 0, pairs, np.inf)
        # For each column, and each level of another: one less than the levels that meet it.
        seen = np.add.reduceat(pairs > 0, self._starts[:-1], dtype=float)
        seen = np.broadcast_to(self._sizes[:, None], seen.shape) if nominal else seen
        self._free = np.maximum(seen - 1.0, 0)

    @staticmethod
    def suit(table: EncodedTable, columns: list[int]) -> bool:
        sizes = np.sort(table.sizes[columns])
        is_dense = sizes.sum() <= _MOST_LEVELS and not is_sparse(sizes[-3:].prod(), len(table))
        return bool(is_dense and table.codes[columns].min() >= 0)

    def ending_at(self, w: int) -> Array:
        """Return each pair's least excess in the triples u < v < w, or infinity."""
        least = np.full((len(self._sizes),) * 2, np.inf)
        if w < 2:
            return least
        starts, free = self._starts, self._free
        given_last, given_other = np.zeros((2, w, w))  # of (u, v); of (v, w) given u
        for pairs, last, first, second in self._sums(w):
            given_last[pairs] = last
            given_other[pairs] += first
            given_other.T[pairs] += second
        in_last = free[:w, starts[w] : starts[w + 1]]
        statistic = given_last + given_last.T - self._total
        least[:w, :w] = _excess(statistic, in_last @ in_last.T, self._alpha)
        dof = np.add.reduceat(free[:w] * free[w], starts[:-1], axis=1)[:, :w].T
        with_last = _excess(given_other - self._total, dof, self._alpha)
        np.fill_diagonal(with_last, np.inf)
        least[w, :w] = least[:w, w] = with_last.min(axis=0)
        return least

    def _sums(self, w: int) -> Iterator[tuple[tuple[slice, slice], Array, Array, Array]]:
        """Yield some pairs u < v, with the sums of their tests given w, given u and given v."""
        codes, sizes, starts, q = self._codes, self._sizes, self._starts, self._q
        counter = PairCounter(codes[:w], sizes[:w], codes[w], int(sizes[w]), self._weights)
        for columns, rows in counter.tables():
            a = slice(starts[columns.start], starts[columns.stop])
            b, s = slice(starts[columns.start + 1], starts[w]), slice(starts[w], starts[w + 1])
            squares = np.square(np.moveaxis(rows, 2, 0), dtype=float, order="C")
            by_cell = (
                np.einsum("sab,as,sb->ab", squares, q[a, s], q[b, s].T.copy()),
                np.einsum("sab,sa->ab", squares, q[s, a]) * q[b, a].T,
                np.einsum("sab,sb->ab", squares, q[s, b]) * q[a, b],
            )
            sums = LevelSums(columns, counter.starts)
            last, first, second = (sums.over_v(sums.over_u(each)) for each in by_cell)
            yield np.s_[columns.start : columns.stop, columns.start + 1 :], last, first, second
