"""Sums over the cells of many contingency tables, with each set of columns counted once."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.data.cells import configurations, pair_cells
from bcopt.data.settings import Settings
from bcopt.parent_sets import NONE, SetIndex

# A term of one cell, from its count and the number of cells in its table, seen or not.
CellTerm: TypeAlias = Callable[[Array, Array], Array]

# Counting all the pairs below a stem costs about as much as counting one pair for every so many
# of those columns. Other children then find most of their pairs ready.
_COLUMNS_PER_PAIR = 4


class CellSums:
    """Remembers Σ term(cell) for sets of columns.

    A set's stem is all of it but its two lowest columns. Within a stem's strata, every pair of
    the columns below it is crossed in one pass.
    """

    def __init__(
        self, codes: Array, sizes: Array, arities: Array, weights: Array | None, term: CellTerm
    ) -> None:
        self._arities = arities  # the sizes, with the declared levels that no row has
        self._codes, self._sizes, self._weights, self._term = codes, sizes, weights, term
        self._stems = parent_sets.joined([])
        self._index = SetIndex(self._stems)
        self._starts = np.zeros(1, dtype=int)  # of each stem's pairs in `_sums`
        self._sums = np.empty(0)
        self._alone: dict[tuple[int, ...], float] = {}

    def of(self, sets: Array, settings: Settings) -> Array:
        """Return the sum for each set of columns."""
        result = np.empty(len(sets))
        for size, rows in enumerate(parent_sets.by_size(sets)):
            own = sets[rows, sets.shape[1] - size :]
            if size >= 2 and len(rows):
                stems = self._places_of(own[:, 2:], settings)
                crossed = stems != NONE
                u, v = own[crossed, :2].T.astype(int)
                result[rows[crossed]] = self._sums[self._starts[stems[crossed]] + _pair_place(u, v)]
                rows, own = rows[~crossed], own[~crossed]
            keys = parent_sets.to_tuples(own)
            new = [key for key in dict.fromkeys(keys) if key not in self._alone]
            self._alone.update(zip(new, settings.map(self._count_alone, new), strict=True))
            result[rows] = [self._alone[key] for key in keys]
        return result

    def _places_of(self, stems: Array, settings: Settings) -> Array:
        """Find each stem among those crossed, after crossing the ones that enough sets share."""
        places = self._index.find(stems)
        absent = stems[places == NONE]
        first, wanted = np.unique(SetIndex(absent).find(absent), return_counts=True)
        below = absent[first, 0] if stems.shape[1] else len(self._sizes)
        worth_crossing = (wanted * _COLUMNS_PER_PAIR >= below) & (wanted > 1)
        new = absent[first[worth_crossing]]
        if not len(new):
            return places
        blocks = settings.map(self._count_pairs, parent_sets.to_tuples(new))
        ends = self._starts[-1] + np.cumsum(list(map(len, blocks)))
        self._starts = np.append(self._starts, ends)
        self._sums = np.concatenate([self._sums, *blocks])
        self._stems = parent_sets.joined([self._stems, new])
        self._index = SetIndex(self._stems)
        return self._index.find(stems)

    def _strata(self, columns: tuple[int, ...]) -> tuple[Array, int, float]:
        """Return each row's stratum, how many strata occur, and how many could."""
        sizes = self._sizes[list(columns)]
        codes, rows = [self._codes[v] for v in columns], self._codes.shape[1]
        return *configurations(codes, sizes.tolist(), rows), float(
            self._arities[list(columns)].prod()
        )

    def _count_alone(self, columns: tuple[int, ...]) -> float:
        strata, _, cells = self._strata(columns)
        counts = np.bincount(strata, self._weights).astype(float)
        return float(self._term(counts, np.array(cells)).sum())

    def _count_pairs(self, stem: tuple[int, ...]) -> Array:
        """Return the sum for each pair of columns u < v below the stem, by v and then u."""
        n = stem[0] if stem else len(self._sizes)
        strata, count, cells = self._strata(stem)
        sizes = self._sizes[:n]
        sums = np.zeros(n * (n - 1) // 2)
        for found in pair_cells(self._codes[:n], sizes, strata, count, self._weights):
            values = self._term(found.rows, cells * self._arities[found.u] * self._arities[found.v])
            np.add.at(sums, _pair_place(found.u, found.v), values)
        return sums


def _pair_place(u: Array, v: Array) -> Array:
    """Number the pairs u < v, by v and then by u."""
    return v * (v - 1) // 2 + u
