"""Sums of a term over the cells of many small tables, which is all that a score on counts needs.

A set of columns is counted once, whichever of them is the child. Its *stem* is all of it but its
two lowest columns. Where enough sets share a stem, every pair of the columns below it is crossed
with it at once: many stems in a batch on a short table, and one at a time otherwise.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln, xlogy

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.data.columns import Categorical
from bcopt.data.counting import RowBits, configurations, pair_cells
from bcopt.data.dataset import Dataset, Settings
from bcopt.parent_sets import NONE, SetIndex

# Counting all the pairs below a stem costs about as much as counting one pair for every so many
# of those columns. Other children then find most of their pairs ready.
_COLUMNS_PER_PAIR, _COLUMNS_PER_PAIR_IN_A_BATCH = 4, 32
_SHORT_TABLE = 8192  # rows; a batch reads them all for every cell
_MOST_BITS = 2**28  # for the cells of all pairs of columns: 32 MB
_CELLS_AT_ONCE = 2**16  # in a batch, which then stays in the cache
# Measured costs, in units of crossing one row's bit in a batch.
_BATCHED_CELL, _SINGLE_CELL, _SINGLE_COLUMN = 250, 1_200, 3_000_000


class Levels(NamedTuple):
    """Every node's codes, with a level for missing values: a child's scores cover the same rows."""

    codes: Array
    sizes: Array
    arities: Array  # the sizes, with the declared levels that no row has, as in bnlearn and pgmpy


def levels_of(data: Dataset) -> Levels:
    def compute() -> Levels:
        table = data._counts.table
        missing = table.codes < 0
        partial = missing.any(axis=1) & ~missing.all(axis=1)
        level, sizes = (table.sizes * partial).astype(table.codes.dtype), table.sizes + partial
        unused = [c.unused if isinstance(c, Categorical) else 0 for c in table.columns]
        arities = sizes + np.array([*unused, data._settings.unused_classes], dtype=float)
        return Levels(np.where(missing, level[:, None], table.codes), sizes, arities)

    return data._counts.cached("levels", compute)


def cell_sums(data: Dataset, kind: str, number: float) -> "CellSums":
    """Return a table's one store of the sums of a term."""

    def compute() -> CellSums:
        levels, weights = levels_of(data), data._counts.table.uneven_weights
        if weights is not None and not (kept := weights > 0).all():  # the others were set
            levels = levels._replace(codes=levels.codes.compress(kept, axis=1))
            weights = None if (weights[kept] == 1).all() else weights[kept]
        return CellSums(levels, weights, data._settings, kind, number)

    return data._counts.cached((kind, number), compute)


class CellSums:
    """Remembers Σ term(cell) for sets of columns. An empty cell adds nothing.

    For a cell with n rows, in a table of so many cells, seen or not, the term of each `kind` is:

    likelihood:  n log(n + number)
    k2:          log Γ(n + number) − log Γ(number)
    bdeu:        the same, with number / cells in place of number
    filled:      1
    """

    def __init__(
        self, levels: Levels, weights: Array | None, settings: Settings, kind: str, number: float
    ) -> None:
        self._codes, self._sizes, self._arities = levels.codes, levels.sizes, levels.arities
        self._weights, self._settings, self._kind, self._number = weights, settings, kind, number
        self._stems = parent_sets.joined([])
        self._index = SetIndex(self._stems)
        self._starts = np.zeros(1, dtype=int)  # of each stem's pairs in `_sums`
        self._sums = np.empty(0)
        self._alone: dict[tuple[int, ...], float] = {}

    def of(self, sets: Array) -> Array:
        """Return the sum for each set of columns."""
        result = np.empty(len(sets))
        for size, rows in parent_sets.by_size(sets):
            own = sets[:, sets.shape[1] - size :]
            own = own if len(rows) == len(sets) else own[rows]
            if size >= 2:
                stems = self._places_of(own[:, 2:])
                crossed, pairs = stems != NONE, _pair_place(*own[:, :2].T.astype(int))
                result[rows[crossed]] = self._sums[(self._starts[stems] + pairs)[crossed]]
                rows, own = rows[~crossed], own[~crossed]
            keys = parent_sets.to_tuples(own)
            new = [key for key in dict.fromkeys(keys) if key not in self._alone]
            self._alone.update(zip(new, self._settings.map(self._count_alone, new), strict=True))
            result[rows] = [self._alone[key] for key in keys]
        return result

    def _term(self, counts: Array, cells: Array | float) -> Array:
        if self._kind == "likelihood":
            return xlogy(counts, counts + self._number)
        if self._kind == "filled":
            return np.sign(counts)
        prior = self._number / cells if self._kind == "bdeu" else self._number
        return gammaln(counts + prior) - gammaln(prior)

    def _places_of(self, stems: Array) -> Array:
        """Find each stem among those crossed, after crossing the ones that enough sets share."""
        places = self._index.find(stems)
        absent = stems[places == NONE]
        if len(absent) <= 1:
            return places
        first, wanted = np.unique(SetIndex(absent).find(absent), return_counts=True)
        absent = absent[first]
        below, in_a_batch = self._below(absent), self._suit_a_batch(absent)
        single = absent[~in_a_batch & (wanted * _COLUMNS_PER_PAIR >= below) & (wanted > 1)]
        batches = list(
            self._batches(absent[in_a_batch & (wanted * _COLUMNS_PER_PAIR_IN_A_BATCH >= below)])
        )
        if not len(new := np.concatenate([single, *batches])):
            return places
        blocks = self._settings.map(self._count_pairs, parent_sets.to_tuples(single))
        blocks += self._settings.map(self._count_batch, batches)
        ends = self._starts[-1] + np.cumsum(_pair_place(0, self._below(new)))
        self._starts = np.append(self._starts, ends)
        self._sums = np.concatenate([self._sums, *blocks])
        self._stems = parent_sets.joined([self._stems, new])
        self._index = SetIndex(self._stems)
        return self._index.find(stems)

    def _below(self, stems: Array) -> Array:
        """Count the columns below each stem."""
        return stems[:, 0].astype(int) if stems.shape[1] else np.full(len(stems), len(self._sizes))

    def _strata(self, columns: tuple[int, ...]) -> tuple[Array, int, float]:
        """Return each row's stratum, how many strata occur, and how many could."""
        sizes, arities = self._sizes[list(columns)], self._arities[list(columns)]
        codes, rows = [self._codes[v] for v in columns], self._codes.shape[1]
        return *configurations(codes, sizes.tolist(), rows), float(arities.prod())

    def _count_alone(self, columns: tuple[int, ...]) -> float:
        strata, _, cells = self._strata(columns)
        return float(self._term(np.bincount(strata, self._weights).astype(float), cells).sum())

    def _count_pairs(self, stem: tuple[int, ...]) -> Array:
        """Return the sum for each pair of columns u < v below the stem, by v and then u."""
        n = stem[0] if stem else len(self._sizes)
        strata, count, cells = self._strata(stem)
        sums = np.zeros(_pair_place(0, n))
        for found in pair_cells(self._codes[:n], self._sizes[:n], strata, count, self._weights):
            values = self._term(found.rows, cells * self._arities[found.u] * self._arities[found.v])
            np.add.at(sums, _pair_place(found.u, found.v), values)
        return sums

    @cached_property
    def _pair_cells(self) -> Array:
        """For each number of the lowest columns, the cells in the tables of all their pairs."""
        earlier = np.cumsum(self._sizes) - self._sizes
        return np.append(0.0, np.cumsum(self._sizes * earlier))

    def _cells_to_cross(self, stems: Array) -> Array:
        """Return the most cells that each stem can bring to a batch."""
        strata = np.minimum(self._sizes[stems].prod(axis=1, dtype=float), self._codes.shape[1])
        return strata * self._pair_cells[self._below(stems)]

    def _suit_a_batch(self, stems: Array) -> Array:
        """Mark the stems that a batch counts faster than `_count_pairs` does."""
        rows = self._codes.shape[1]
        too_long = rows > _SHORT_TABLE or rows * self._pair_cells[-1] > _MOST_BITS
        if too_long or self._weights is not None:
            return np.zeros(len(stems), dtype=bool)
        cells, below = self._cells_to_cross(stems), self._below(stems)
        filled = np.minimum(cells, rows * _pair_place(0, below))
        return cells * (rows + _BATCHED_CELL) < filled * _SINGLE_CELL + below * _SINGLE_COLUMN

    def _batches(self, stems: Array) -> Iterator[Array]:
        """Part the stems into batches, each with one number of columns below it."""
        below, cells = self._below(stems), self._cells_to_cross(stems)
        for rows in (np.flatnonzero(below == n) for n in np.unique(below)):
            batch = np.cumsum(cells[rows]) // _CELLS_AT_ONCE
            yield from np.split(stems[rows], np.flatnonzero(np.diff(batch)) + 1)

    @cached_property
    def _bits(self) -> tuple[RowBits, Array, Array, Array]:
        """Return the rows as bits. For each cell of a pair: its words, pair and table's size."""
        bits, pairs = RowBits(self._codes, self._sizes), parent_sets.choices(len(self._sizes), 2)
        words, owners = bits.cells(pairs)
        return bits, words, owners, self._arities[pairs].prod(axis=1)[owners]

    @cached_property
    def _term_of_count(self) -> Array:
        return self._term(np.arange(self._codes.shape[1] + 1.0), 1.0)

    def _count_batch(self, stems: Array) -> Array:
        """Return what `_count_pairs` gives for each stem in turn."""
        bits, pair_words, pairs, pair_sizes = self._bits
        count = int(_pair_place(0, self._below(stems)[0]))
        end, (words, owners) = np.searchsorted(pairs, count), bits.cells(stems)
        counts = bits.crossed(words, pair_words[:, :end])
        if self._kind == "bdeu":
            cells = np.outer(self._arities[stems].prod(axis=1)[owners], pair_sizes[:end])
            terms, filled = np.zeros(counts.shape), counts > 0
            terms[filled] = self._term(counts[filled], cells[filled])
        else:
            terms = self._term_of_count.take(counts)
        by_stem = csr_array((np.ones(len(owners)), (owners, np.arange(len(owners))))) @ terms
        firsts = np.searchsorted(pairs[:end], np.arange(count))
        return np.add.reduceat(by_stem, firsts, axis=1).ravel()


def _pair_place(u: Array | int, v: Array | int) -> Array:
    """Number the pairs u < v, by v and then by u."""
    return np.asarray(v * (v - 1) // 2 + u)
