"""Discrete parent-set scores: their formulas, and two ways to count a family's contingency table.

Notation: the child has r values, and its parents have q configurations, which the code calls
*contexts*. n_jk rows have context j and the child's value k, and n_j = Σ_k n_jk. A cell is *filled*
if n_jk > 0, and only filled cells are listed.

Consecutive parent sets mostly differ in their first member alone. So both ways of counting use
partition refinement: they keep the rows partitioned by the other members, and only cross-tabulate
that partition with the first. A *path* lists the columns by which the rows are split in turn,
starting with the child, and a *depth* is a position in it. One way holds the partition as sorted
row numbers, and the other as bitsets.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from bcopt.aliases import Array
from bcopt.compiled import compiled, count_bits, inner_loop
from bcopt.parent_sets import NONE

LIKELIHOOD, BDEU, K2, LEAVE_ONE_OUT = range(4)
_WORD = 64  # rows in a word of bits
_MOST_BIT_LEVELS = 32  # a column with more gets no bitsets, which caps them at 4 bytes a row
_MOST_BIT_CELLS = 1024  # in a family's table; up to here, bitsets beat counting row by row
_MOST_SUMS = 2**24  # entries in the cache `Sums`, at 8 bytes each
_CANCELLED = 1e-13  # two sums that differ by less than this share differ by rounding alone
_REMEMBERED = 2**12  # cached values of log-gamma, which costs more than the counting


class Columns(NamedTuple):
    """A table as the compiled loops read it.

    A constant column is appended, so that the padding of a parent set, -1, indexes a harmless
    column.
    """

    codes: Array  # columns by rows, with no value missing
    sizes: Array
    arities: Array  # sizes plus declared levels that no row has, as in bnlearn and pgmpy
    weights: Array
    bits: Array  # a bitset of rows for each level of each column; empty if rows have weights
    first_bits: Array  # for each column, the row of `bits` of its first level, or NONE
    n_log_n: Array  # n log n for each possible count n; empty if rows have weights


def columns_of(codes: Array, sizes: Array, arities: Array, weights: Array) -> Columns:
    rows, is_weighted = len(weights), bool((weights != 1).any())
    codes = np.vstack([codes, np.zeros(rows, dtype=np.int16)]).astype(np.int16, order="C")
    sizes = np.append(sizes, 1).astype(np.int64)
    levels = np.where((sizes > _MOST_BIT_LEVELS) | is_weighted, 0, sizes)
    first_bits = np.where(levels, np.cumsum(levels) - levels, NONE)
    bits = np.zeros((levels.sum(), -(-rows // _WORD) * 8), dtype=np.uint8)
    for column, first, count in zip(codes, first_bits, levels, strict=True):
        packed = np.packbits(column == np.arange(count, dtype=np.int16)[:, None], axis=1)
        bits[first : first + count, : packed.shape[1]] = packed
    counts = np.arange(0.0 if is_weighted else rows + 1.0)
    return Columns(
        codes,
        sizes,
        np.append(arities, 1.0),
        np.array(weights, dtype=float),
        bits.view(np.uint64),
        first_bits,
        xlogy(counts, counts),
    )


class Formula(NamedTuple):
    """Which score to compute."""

    kind: int
    charge: float = 0.0  # penalty per free parameter: 1 for AIC, and log(rows) / 2 for BIC
    ess: float = 1.0  # BDeu's equivalent sample size
    rows_are_whole: bool = True  # whether no weight is under 1


def _ranks(columns: int) -> Array:
    """Return the table that maps a set of columns to its index in `Sums.values`.

    Sets are ordered by size, and then ranked by the combinatorial number system. A set's i-th
    lowest member v, from i = 0, adds entry [i, v] = C(v, i + 1). Its size k adds entry [k,
    columns], the number of smaller sets. The table stops at the size at which the sets would exceed
    `_MOST_SUMS`.
    """
    rows, first = list[list[int]](), 0
    while len(rows) <= columns and first + math.comb(columns, len(rows)) <= _MOST_SUMS:
        rows.append([*(math.comb(v, len(rows) + 1) for v in range(columns)), first])
        first += math.comb(columns, len(rows) - 1)
    return np.array([*rows, [*[0] * columns, first]], dtype=np.int64)


class Sums(NamedTuple):
    """A cache of one sum over the contingency table of each set of columns; 0 means not yet known.

    A family's log-likelihood or BDeu is the sum for the family minus the sum for its parents. So a
    set is counted only once, whichever of its columns is the child.
    """

    ranks: Array
    values: Array


def new_sums(columns: Columns, formula: Formula) -> Sums:
    ranks = _ranks(len(columns.sizes) - 1)
    ranks = ranks if formula.kind in (LIKELIHOOD, BDEU) else ranks[:1]
    return Sums(ranks, np.zeros(ranks[-1, -1] + 1))  # pages are allocated only when written


# The formulas


@inner_loop
def _sums(
    formula: Formula, cells: Array, contexts: Array, q: float, r: float, n_log_n: Array, memo: Array
) -> tuple[float, float]:
    """Return a sum over the counts n_jk of a family's `cells`, and one over the n_j of `contexts`.

    The score is the first minus the second, minus the penalty for its q (r − 1) free parameters.
    With g(n, α) = log Γ(n + α) − log Γ(α), the two sums are:

        log-likelihood   Σ n_jk log n_jk            Σ n_j log n_j
        BDeu             Σ g(n_jk, ess / (q r))     Σ g(n_j, ess / q)
        K2               Σ g(n_jk, 1)               Σ g(n_j, r)
        leave-one-out    Σ n_jk log n_jk            Σ n_j log(n_j + r − 1)

    The last is the leave-one-out log-likelihood under Laplace smoothing.
    """
    if formula.kind == BDEU:  # Buntine (1991)
        ess = formula.ess
        return _sum_log_rising(cells, ess / (q * r), memo), _sum_log_rising(contexts, ess / q, memo)
    if formula.kind == K2:  # Cooper and Herskovits (1992)
        return _sum_log_rising(cells, 1.0, memo), _sum_log_rising(contexts, r, memo)
    if formula.kind == LEAVE_ONE_OUT:  # Σ n_jk log((n_jk − 1 + 1) / (n_j − 1 + r))
        return _sum_n_log(cells, 0.0, n_log_n), _sum_n_log(contexts, r - 1, n_log_n)
    return _sum_n_log(cells, 0.0, n_log_n), _sum_n_log(contexts, 0.0, n_log_n)


@inner_loop
def _difference(first: float, second: float) -> float:
    """Subtract two sums, so that a child which its parents determine gets 0, and not noise."""
    return first - second if abs(first - second) > _CANCELLED * abs(first) else 0.0


@inner_loop
def _sum_n_log(counts: Array, added: float, n_log_n: Array) -> float:
    """Return Σ n log(n + added)."""
    total = 0.0
    if len(n_log_n) and not added:
        for n in counts:
            total += n_log_n[int(n)]
    else:
        for n in counts:
            total += n * math.log(n + added)
    return total


@inner_loop
def _sum_log_rising(counts: Array, prior: float, memo: Array) -> float:
    """Return Σ [log Γ(n + prior) − log Γ(prior)] over the counts n.

    `memo` is a direct-mapped cache, each of whose rows holds an n, a prior and their term.
    """
    total, offset = 0.0, int(math.log(prior) * _REMEMBERED)
    for n in counts:
        slot = (int(n) + offset) % _REMEMBERED
        if memo[slot, 0] != n or memo[slot, 1] != prior:
            memo[slot, 0], memo[slot, 1] = n, prior
            memo[slot, 2] = math.lgamma(n + prior) - math.lgamma(prior)
        total += memo[slot, 2]
    return total


@compiled
def scores(
    columns: Columns, formula: Formula, sums: Sums, child: int, sets: Array, floor: Array
) -> Array:
    """Score parent sets of one child. One that cannot exceed its `floor` may get minus infinity."""
    rows, depths, result = len(columns.weights), sets.shape[1] + 1, np.empty(len(sets))
    memo = np.zeros((_REMEMBERED if formula.kind in (BDEU, K2) else 0, 3))
    scratch = np.empty(depths, dtype=np.int64), np.empty(rows + 1), np.empty(rows + 1), memo
    parted = new_parts(columns, depths), _new_cell_bits(columns, depths)
    _score_each(columns, formula, sums, child, sets, floor, parted, scratch, result)
    return result


@inner_loop
def _score_each(
    columns: Columns,
    formula: Formula,
    sums: Sums,
    child: int,
    sets: Array,
    floor: Array,
    parted: tuple["Parts", "_CellBits"],
    scratch: tuple[Array, Array, Array, Array],
    result: Array,
) -> None:
    """Count and score each set, unless an upper bound shows that it cannot exceed its floor.

    A log-likelihood is at most 0, so AIC and BIC are at most minus their penalty (de Campos and Ji,
    JMLR 2011). Under BDeu, the first row to fall into a cell has a probability of at most 1 / r,
    and more parents fill no fewer cells. So BDeu ≤ −(filled cells) · log r, which is the bound f of
    Correia, Cussens and de Campos (AISTATS 2020). It needs weights of at least 1.
    """
    (parts, cells_as_bits), (path, cells, contexts, memo) = parted, scratch
    r = columns.arities[child]
    cost_of_a_cell = math.log(r) if formula.kind == BDEU and formula.rows_are_whole else 0.0
    for i in range(len(sets)):
        q, result[i] = 1.0, -np.inf
        for place in range(sets.shape[1]):
            q *= columns.arities[sets[i, place]]
        charge = formula.charge * q * (r - 1) if formula.charge else 0.0
        if charge and -charge <= floor[i]:
            continue
        of_family, of_parents = _places(sums.ranks, child, sets[i])
        if sums.values[of_family] and sums.values[of_parents]:
            result[i] = _difference(sums.values[of_family], sums.values[of_parents]) - charge
            continue

        # `path` is the child, then the non-constant parents from last to first. The set's first
        # such parent is left off the path, and is `crossed` with the partition.
        path[0], depth, crossed = child, 1, NONE
        size, by_bits = float(columns.sizes[child]), columns.first_bits[child] != NONE
        for place in range(sets.shape[1] - 1, -1, -1):
            parent = sets[i, place]
            if columns.sizes[parent] > 1:
                path[depth], crossed, depth = crossed, parent, depth + (crossed != NONE)
                size *= columns.sizes[parent]
                by_bits &= columns.first_bits[parent] != NONE and size <= _MOST_BIT_CELLS
        if by_bits:
            filled = _part_bits(columns, cells_as_bits, path[:depth])
        else:
            filled = part_rows(columns, parts, path[:depth])
        if cost_of_a_cell and -cost_of_a_cell * filled <= floor[i]:
            continue
        if by_bits:
            jk, j = _cross_bits(columns, cells_as_bits, depth - 1, crossed, cells, contexts)
        else:
            jk, j = _cross_rows(columns, parts, depth - 1, crossed, cells, contexts)
        first, second = _sums(formula, cells[:jk], contexts[:j], q, r, columns.n_log_n, memo)
        result[i] = _difference(first, second) - charge
        if of_family != NONE:
            sums.values[of_family] = first
            sums.values[of_parents] = sums.values[of_parents] or second


@inner_loop
def _places(ranks: Array, child: int, parents: Array) -> tuple[int, int]:
    """Return the indices in `Sums.values` of a family and of its parents.

    Both are NONE if the family is too large for the cache, or the parents are not in ascending
    order.
    """
    k, last, of_family, of_parents, below_child = 0, NONE, 0, 0, 0
    for parent in parents:
        if parent != NONE:
            if parent < last or k + 3 >= len(ranks):
                return NONE, NONE
            of_parents += ranks[k, parent]
            of_family += ranks[k + (parent > child), parent]
            k, last, below_child = k + 1, parent, below_child + (parent < child)
    if k + 2 >= len(ranks):
        return NONE, NONE
    return of_family + ranks[below_child, child] + ranks[k + 1, -1], of_parents + ranks[k, -1]


# Counting row by row, which suits any table


class Parts(NamedTuple):
    """The rows at each depth of a path, sorted by context and then by the child's value."""

    path: Array  # the column that splits the rows at each depth, or NONE
    rows: Array  # for each depth, the row numbers in sorted order
    starts: Array  # for each depth, where each context starts in `rows`, and then the end
    contexts: Array  # the number of non-empty contexts at each depth
    filled: Array  # the number of filled cells at each depth
    in_cell: Array  # scratch, by level; all 0 between calls
    in_context: Array
    met: Array  # scratch: two lists of levels


@compiled
def new_parts(columns: Columns, depths: int) -> Parts:
    rows, levels = len(columns.weights), 1
    for size in columns.sizes:
        levels = max(levels, size)
    return Parts(
        np.full(depths + 1, NONE),
        np.empty((depths, rows), dtype=np.int32),
        np.empty((depths, rows + 1), dtype=np.int32),
        np.zeros(depths, dtype=np.int64),
        np.zeros(depths, dtype=np.int64),
        np.zeros(levels),
        np.zeros(levels),
        np.empty((2, levels), dtype=np.int32),
    )


@inner_loop
def part_rows(columns: Columns, parts: Parts, path: Array) -> int:
    """Partition the rows by the columns of `path`, and return the number of filled cells.

    The depths that `path` shares with the previous call's path are reused.
    """
    child = columns.codes[path[0]]
    for depth in range(len(path)):
        if parts.path[depth] == path[depth]:
            continue
        parts.path[depth], parts.path[depth + 1] = path[depth], NONE
        codes, rows, starts = columns.codes[path[depth]], parts.rows[depth], parts.starts[depth]
        count, end = 0, 0
        for j in range(parts.contexts[depth - 1] if depth else 1):
            if depth:
                members = parts.rows[
                    depth - 1, parts.starts[depth - 1, j] : parts.starts[depth - 1, j + 1]
                ]
            else:
                members = parts.starts[0, :-1]  # as scratch, to list all the rows
                for row in range(len(members)):
                    members[row] = row
            # A stable counting sort, in time that does not grow with the column's levels.
            met, places = 0, parts.in_cell
            for row in members:
                if not places[codes[row]]:
                    parts.met[0, met] = codes[row]
                    met += 1
                places[codes[row]] += 1
            for level in parts.met[0, :met]:
                if depth:
                    starts[count] = end
                    count += 1
                places[level], end = end, end + int(places[level])
            for row in members:
                rows[int(places[codes[row]])] = row
                places[codes[row]] += 1
            for level in parts.met[0, :met]:
                places[level] = 0
        if not depth:
            starts[0], count = 0, 1
        starts[count], parts.contexts[depth], parts.filled[depth] = end, count, count
        for j in range(count):
            for place in range(starts[j] + 1, starts[j + 1]):
                parts.filled[depth] += child[rows[place]] != child[rows[place - 1]]
    return parts.filled[len(path) - 1]


@inner_loop
def _cross_rows(
    columns: Columns, parts: Parts, depth: int, crossed: int, cells: Array, contexts: Array
) -> tuple[int, int]:
    """Cross-tabulate the partition at `depth` with the column `crossed`.

    Writes the non-zero n_jk to `cells` and n_j to `contexts`, and returns how many there are of
    each.
    """
    child, codes, rows = columns.codes[parts.path[0]], columns.codes[crossed], parts.rows[depth]
    in_cell, in_context, jk, j = parts.in_cell, parts.in_context, 0, 0
    for part in range(parts.contexts[depth]):
        place, end, met_in_context = parts.starts[depth, part], parts.starts[depth, part + 1], 0
        while place < end:
            value, met = child[rows[place]], 0
            while place < end and child[rows[place]] == value:
                level = codes[rows[place]]
                if not in_cell[level]:
                    parts.met[0, met] = level
                    met += 1
                in_cell[level] += columns.weights[rows[place]]
                place += 1
            for level in parts.met[0, :met]:
                if not in_context[level]:
                    parts.met[1, met_in_context] = level
                    met_in_context += 1
                in_context[level] += in_cell[level]
                cells[jk], in_cell[level] = in_cell[level], 0
                jk += 1
        for level in parts.met[1, :met_in_context]:
            contexts[j], in_context[level] = in_context[level], 0
            j += 1
    return jk, j


# Counting by bitsets, 64 rows at a time, which suits small contingency tables of unweighted rows


class _CellBits(NamedTuple):
    """A bitset of rows for each filled cell, stored by depth, and within a depth by context."""

    path: Array  # the column that splits the rows at each depth, or NONE
    first: Array  # each depth's first cell, and then the end
    bits: Array  # cells by words
    counts: Array
    context_end: Array  # for each cell, the index just past the last cell of its context


@compiled
def _new_cell_bits(columns: Columns, depths: int) -> _CellBits:
    cells = 2 * _MOST_BIT_CELLS  # each depth has room for at least twice as many as the last
    return _CellBits(
        np.full(depths + 1, NONE),
        np.zeros(depths + 1, dtype=np.int64),
        np.empty((cells, columns.bits.shape[1] if len(columns.bits) else 0), dtype=np.uint64),
        np.zeros(cells, dtype=np.int64),
        np.zeros(cells, dtype=np.int64),
    )


@inner_loop
def _part_bits(columns: Columns, cells: _CellBits, path: Array) -> int:
    """Do what `part_rows` does, on bitsets, and return the number of filled cells."""
    words = columns.bits.shape[1]
    for depth in range(len(path)):
        if cells.path[depth] == path[depth]:
            continue
        cells.path[depth], cells.path[depth + 1] = path[depth], NONE
        first_level, end = columns.first_bits[path[depth]], cells.first[depth]
        levels = range(first_level, first_level + columns.sizes[path[depth]])
        if not depth:
            for level in levels:
                count = 0
                for word in range(words):
                    cells.bits[end, word] = columns.bits[level, word]
                    count += count_bits(columns.bits[level, word])
                cells.counts[end] = count
                end += count > 0
            cells.context_end[:end] = end
        context = cells.first[depth - 1] if depth else 0
        while context < cells.first[depth]:
            for level in levels:
                start = end
                for cell in range(context, cells.context_end[context]):
                    count = 0
                    for word in range(words):
                        both = cells.bits[cell, word] & columns.bits[level, word]
                        cells.bits[end, word] = both
                        count += count_bits(both)
                    cells.counts[end] = count
                    end += count > 0
                cells.context_end[start:end] = end
            context = cells.context_end[context]
        cells.first[depth + 1] = end
    return cells.first[len(path)] - cells.first[len(path) - 1]


@inner_loop
def _cross_bits(
    columns: Columns, parts: _CellBits, depth: int, crossed: int, cells: Array, contexts: Array
) -> tuple[int, int]:
    """Do what `_cross_rows` does, on bitsets."""
    first_level, levels, jk, j = columns.first_bits[crossed], columns.sizes[crossed], 0, 0
    # Scratch: the last level's counts come by subtraction.
    rest = parts.counts[-_MOST_BIT_LEVELS:]
    context = parts.first[depth]
    while context < parts.first[depth + 1]:
        end = parts.context_end[context]
        for k in range(end - context):
            rest[k] = parts.counts[context + k]
        for level in range(levels):
            total = 0
            for k in range(end - context):
                count = rest[k]
                if level < levels - 1:
                    count = count_common(parts.bits[context + k], columns.bits[first_level + level])
                    rest[k] -= count
                total += count
                cells[jk] = count
                jk += count > 0
            contexts[j] = total
            j += total > 0
        context = end
    return jk, j


@inner_loop
def count_common(first: Array, second: Array) -> int:
    """Return the size of the intersection of two bitsets."""
    count = 0
    for word in range(len(first)):
        count += count_bits(first[word] & second[word])
    return count
