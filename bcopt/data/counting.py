"""Contingency tables in NumPy, for mutual information and conditional probability tables.

The parent-set scores and chi-square tests count in compiled loops of their own, in `bcopt.scores`.

A *code* is the position of a value among its column's levels, or -1 if it is missing. A *key* is
one integer that stands for a combination of codes. `weights` are row weights, and None stands for
all ones, which are counted faster.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array

# Counting in a dense array of every possible key is faster than sorting the keys, unless that array
# has more than _SPARSE_RATIO entries for each key, plus _SLACK.
_SPARSE_RATIO, _SLACK = 8, 1024
_WIDEST_SPAN = 2**40  # a range of keys that still fits in 64 bits when one more column is added
_MOST_DENSE_CELLS = 2**23  # 64 MB
_CELLS_AT_ONCE = 2**16  # a block of this size, and what is derived from it, stays in the cache
_KEYS_AT_ONCE = 2**20  # bounds the memory of sorting
_WORD = 64  # rows in a word of bits
_LEAST_WORDS = 256  # in one step, so that NumPy's inner loop is long enough to be fast
_WORDS_PER_KEY = 3  # AND and popcount on this many words take as long as counting one key


def is_sparse(span: int, keys: int) -> bool:
    """Whether sorting this many `keys` is faster than counting them in an array of size `span`."""
    return span > _SPARSE_RATIO * keys + _SLACK


def number(keys: Array, span: int) -> tuple[Array, Array]:
    """Return ``np.unique(keys, return_inverse=True)`` for keys in [0, `span`), but faster."""
    if (keys[1:] >= keys[:-1]).all():  # already sorted, as a table's parent configurations are
        is_first = np.ones(len(keys), dtype=bool)
        is_first[1:] = keys[1:] != keys[:-1]
        return keys[is_first], np.cumsum(is_first) - 1
    if is_sparse(span, len(keys)):
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(span, dtype=bool)
    seen[keys] = True
    return np.flatnonzero(seen), (np.cumsum(seen) - 1).take(keys)


def configurations(
    codes: Sequence[Array], sizes: Sequence[int] | Array, rows: int
) -> tuple[Array, int]:
    """Return each row's index among the combinations of codes that occur, and their number.

    A missing value counts as one more level.
    """
    distinct, places = number(*_keys(codes, sizes, rows))
    return places, len(distinct)


def occupied_cells(
    codes: Sequence[Array], sizes: Sequence[int], weights: Array | None
) -> tuple[Array, Array]:
    """Return a sparse contingency table: the codes of its non-empty cells, and their counts.

    The codes have the shape (columns, cells). A missing value counts as one more level, -1.
    """
    rows, shape = len(codes[0]), [size + 1 for size in sizes]
    if not is_sparse(math.prod(shape), rows):
        counts = np.bincount(_keys(codes, sizes, rows)[0], weights)
        filled = np.flatnonzero(counts)
        cells = np.array(np.unravel_index(filled, shape), dtype=np.int16) - 1
        return cells, counts[filled].astype(float)
    places, count = configurations(codes, sizes, rows)
    example = np.empty(count, dtype=np.intp)
    example[places] = np.arange(rows)
    cells = np.array([column.take(example) for column in codes], dtype=np.int16)
    return cells, np.bincount(places, weights, count).astype(float)


def _keys(codes: Sequence[Array], sizes: Sequence[int] | Array, rows: int) -> tuple[Array, int]:
    """Return each row's codes as one mixed-radix key, and a strict upper bound on the keys.

    Keys sort as the rows' codes do. They are renumbered whenever they could overflow.
    """
    widths = [int(size) + 1 for size in sizes]
    narrow = math.prod(widths) <= np.iinfo(np.int16).max  # narrow keys are quicker to form
    keys: Array = np.zeros(rows, dtype=np.int16 if narrow else np.intp)
    span = 1
    for column, width in zip(codes, widths, strict=True):
        if span > _WIDEST_SPAN:
            distinct, keys = number(keys, span)
            span = len(distinct)
        keys *= width
        keys += column
        keys += 1
        span *= width
    return keys.astype(np.intp, copy=False), span


def totals(keys: Array, weights: Array) -> Array:
    """For each entry, sum the weights of all entries with the same key."""
    if not len(keys):
        return weights
    keys = keys - keys.min()
    if is_sparse(span := int(keys.max()) + 1, 2 * len(keys)):
        keys = number(keys, span)[1]
    return np.bincount(keys, weights).take(keys)


class Cells(NamedTuple):
    """The non-empty cells of the two-way tables of some pairs of columns, within strata.

    Cell i has the count `rows[i]`, for level `a[i]` of column `u[i]` and level `b[i]` of column
    `v[i]`, where u < v. Levels are numbered consecutively across all the columns.
    """

    u: Array
    v: Array
    a: Array
    b: Array
    stratum: Array
    rows: Array


def margins(cells: Cells) -> tuple[Array, Array, Array]:
    """Return the totals of each cell's row, column and whole table, within its stratum."""
    u, v, a, b, stratum, rows = cells
    if not len(rows):
        return rows, rows, rows
    columns, levels, strata = int(v.max()) + 1, int(b.max()) + 1, int(stratum.max()) + 1
    return (
        totals((a * columns + v) * strata + stratum, rows),
        totals((u * levels + b) * strata + stratum, rows),
        totals((u * columns + v) * strata + stratum, rows),
    )


class DenseBlock(NamedTuple):
    """Dense two-way tables of each of some consecutive columns u with every later column v."""

    columns: range
    rows: Array  # counts, by level of u, level of v and stratum; 0 unless v > u


class LevelSums:
    """Sums a `DenseBlock`'s array over the levels of each column u, or of each column v."""

    def __init__(self, columns: range, starts: list[int]) -> None:
        self._down = np.subtract(starts[columns.start : columns.stop + 1], starts[columns.start])
        self._across = np.subtract(starts[columns.start + 1 : -1], starts[columns.start + 1])

    def over_u(self, cells: Array) -> Array:
        # On a first axis, plain sums of slices are several times faster than `reduceat`.
        return np.array([cells[top:bottom].sum(axis=0) for top, bottom in pairwise(self._down)])

    def over_v(self, cells: Array) -> Array:
        return np.add.reduceat(cells, self._across, axis=1)


class PairCounter:
    """Counts the two-way table of every pair of columns within each of `count` strata.

    A row in which either value is missing is left out of that pair's table. To bound memory, the
    tables are produced a few columns at a time. Sparse tables are counted by sorting keys, and
    dense ones by `np.bincount` or by bitsets, whichever is estimated to be faster.
    """

    def __init__(
        self, codes: Array, sizes: Array, strata: Array, count: int, weights: Array | None
    ) -> None:
        self._codes, self._sizes, self._weights = codes, sizes, weights
        self._strata, self._count = strata, count
        self._column_of_level = np.repeat(np.arange(len(sizes)), sizes)
        self.starts: list[int] = [0, *np.cumsum(sizes).tolist()]  # each column's first level

    def cells(self, leading: int | None = None) -> Iterator[Cells]:
        """Yield the non-empty cells of every pair, or only of the pairs with u < `leading`.

        All the cells of one pair are in the same item.
        """
        for block in self.blocks(leading):
            yield self._non_empty_cells(block) if isinstance(block, DenseBlock) else block

    def blocks(self, leading: int | None = None) -> Iterator[DenseBlock | Cells]:
        """Yield the same counts as `cells`, but as dense blocks where the tables are not sparse."""
        columns, rows = self._codes.shape
        end = columns - 1 if leading is None else min(leading, columns - 1)
        first = 0
        while first < end:
            breadth = (self.starts[-1] - self.starts[first + 1]) * max(self._count, 1)
            cells = int(self._sizes[first]) * breadth
            if cells > _MOST_DENSE_CELLS or is_sparse(cells, rows * (columns - first - 1)):
                yield from self._by_sorting(first)
                first += 1
                continue
            stop = first + 1
            last_level = self.starts[first] + _CELLS_AT_ONCE // breadth
            while stop < end and self.starts[stop + 1] <= last_level:
                stop += 1
            yield self._dense_block(range(first, stop))
            first = stop

    def _dense_block(self, columns: range) -> DenseBlock:
        starts = self.starts
        top, left = starts[columns.start], starts[columns.start + 1]
        shape = (starts[columns.stop] - top, starts[-1] - left, self._count)
        table = np.zeros(shape, dtype=np.intp if self._weights is None else float)
        count = self._add_by_bits if self._bits_are_faster else self._add_by_keys
        for u in columns:
            count(u, table[starts[u] - top : starts[u + 1] - top, starts[u + 1] - left :])
        return DenseBlock(columns, table)

    def _non_empty_cells(self, dense: DenseBlock) -> Cells:
        _, width, count = dense.rows.shape
        filled = np.flatnonzero(dense.rows > 0)
        both = filled // count  # several times faster than `unravel_index`
        down = both // width
        a = down + self.starts[dense.columns.start]
        b = both - down * width + self.starts[dense.columns.start + 1]
        rows = dense.rows.take(filled).astype(float)
        return Cells(
            self._column_of_level.take(a),
            self._column_of_level.take(b),
            a,
            b,
            filled - both * count,
            rows,
        )

    def _by_sorting(self, u: int) -> Iterator[Cells]:
        """Yield the non-empty cells of column `u` with each later column, by sorting keys."""
        codes, levels = self._codes, self.starts[-1]
        head = (self._strata.astype(np.intp) * levels + self.starts[u] + codes[u]) * levels
        step = max(_KEYS_AT_ONCE // max(codes.shape[1], 1), 1)
        for first in range(u + 1, len(codes), step):
            later = slice(first, min(first + step, len(codes)))
            seen = (codes[later] >= 0) & (codes[u] >= 0)
            keys = (head + np.array(self.starts[later])[:, None] + codes[later])[seen]
            if self._weights is None:
                keys, rows = np.unique(keys, return_counts=True)
            else:
                keys, places = np.unique(keys, return_inverse=True)
                rows = np.bincount(places, np.broadcast_to(self._weights, seen.shape)[seen])
            stratum, a, b = np.unravel_index(keys, (max(self._count, 1), levels, levels))
            yield Cells(
                self._column_of_level[a],
                self._column_of_level[b],
                a,
                b,
                stratum,
                rows.astype(float),
            )

    def _add_by_keys(self, u: int, table: Array) -> None:
        """Fill column `u`'s table with one `bincount` for each later column."""
        size, count = int(self._sizes[u]), self._count
        # Missing values get a level of their own before the others, which is then cut off.
        head = (self._codes[u] + np.intp(1 + size + 1)) * count + self._strata
        for v in range(u + 1, len(self._codes)):
            keys = np.multiply(self._codes[v], (size + 1) * count, dtype=np.intp)
            keys += head
            shape = (int(self._sizes[v]) + 1, size + 1, count)
            found = np.bincount(keys, self._weights, math.prod(shape)).reshape(shape)
            left = self.starts[v] - self.starts[u + 1]
            table[:, left : left + shape[0] - 1] = found[1:, 1:].swapaxes(0, 1)

    @cached_property
    def _bits_are_faster(self) -> bool:
        columns, rows = self._codes.shape
        words = rows / _WORD + self._count  # each stratum pads its last word
        level_pairs = self.starts[-1] ** 2 - int(self._sizes @ self._sizes)
        keys = (rows + _SLACK) * columns * (columns - 1)
        return self._weights is None and level_pairs * words < _WORDS_PER_KEY * keys

    def _add_by_bits(self, u: int, table: Array) -> None:
        """Fill column `u`'s table by AND and popcount on the levels' bitsets."""
        bits, word_strata, opens_stratum = self._bits
        own, later = bits[self.starts[u] : self.starts[u + 1]], bits[self.starts[u + 1] :]
        step = max(_CELLS_AT_ONCE // (len(own) * len(later)), _LEAST_WORDS)
        for first in range(0, len(word_strata), step):
            words = slice(first, first + step)
            opens = opens_stratum[words].copy()
            opens[0] = True
            edges = np.flatnonzero(opens)
            both = np.bitwise_count(own[:, None, words] & later[None, :, words])
            sums = np.add.reduceat(both, edges, axis=2, dtype=np.int32)
            # An empty stratum has no words, so the strata in this step may not be consecutive.
            present = word_strata[words][edges]
            table[:, :, slice(None) if len(present) == self._count else present] += sums

    @cached_property
    def _bits(self) -> tuple[Array, Array, Array]:
        """Return each level's bitset of rows, each word's stratum, and which words start one.

        Rows are sorted by stratum, and each stratum is padded to whole 64-bit words.
        """
        members = np.bincount(self._strata, minlength=self._count)
        words = -(-members // _WORD)
        padding = _WORD * words - members
        slots = np.arange(len(self._strata)) + np.repeat(np.cumsum(padding) - padding, members)
        order = np.argsort(self._strata.astype(np.min_scalar_type(self._count)), kind="stable")
        source = np.full(_WORD * words.sum(), -1)
        source[slots] = order
        padded = np.flatnonzero(source < 0)
        bits = np.empty((self.starts[-1], words.sum()), dtype=np.uint64)
        for v, column in enumerate(self._codes):
            arranged = column.take(source)
            arranged[padded] = -1
            levels = np.arange(self._sizes[v], dtype=column.dtype)[:, None]
            packed = np.packbits(arranged == levels, axis=1)
            bits[self.starts[v] : self.starts[v + 1]] = packed.view(np.uint64)
        word_strata = np.repeat(np.arange(self._count), words)
        return bits, word_strata, np.diff(word_strata, prepend=-1) > 0
