"""Sparse conditional probability tables, which store only the cells seen in training.

A *context* is a configuration of the parents, and a *cell* is a context with a value of the child.
The *depth* of a context is how many of the parents it includes, counted from the strongest.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bcopt.aliases import Array
from bcopt.data.columns import binned
from bcopt.data.counting import number, occupied_cells, totals
from bcopt.data.table import EncodedRows
from bcopt.network.densities import contexts
from bcopt.network.factor import Factor

LEAST_SMOOTHING = 1e-12  # replaces 0, so that an unseen context has a distribution
_STRENGTHS = 2.0 ** np.arange(-1, 9)
# A strength far above any count makes the table ignore the class, or the other parents, which a
# many-valued column may need.
_WIDE_STRENGTHS = np.append(_STRENGTHS, 4.0 ** np.arange(5, 11))
_ALWAYS_KEPT = 6  # parents; weaker ones stay only if they raise the leave-one-out likelihood
# Blur and shrinkage are halved at this many observations per class, and beyond that fall as 1 / n².
# Both add bias, so they must vanish faster than the sampling error of the counts. Shrinkage lasts
# longer, since it is used only where it has lowered the leave-one-out loss.
_BLUR_ROWS, _SHRINKAGE_ROWS = 500, 2000
_OFF_WALLS = 1.001  # keeps integer weights off the powers of 2, where rounding would decide
_TIE = 1e-9  # likelihoods this close are equal
_LEAST_PROBABILITY = 1e-300  # keeps a logarithm finite
_SMALL_TABLE = 4096  # cells; a table this small is always computed in full
_DENSE_COUNTS = 2**16  # a larger matrix of counts is stored as a sparse one
_CELLS_AT_ONCE = 2**20  # a look-up holds several arrays of this size


class _DepthCounts(NamedTuple):
    """The counts of contexts (`totals`) and of cells (`counts`) at one depth, by class.

    Each matrix has a row for each of its sorted keys, and a last row of zeros for unseen keys.
    """

    context_keys: Array
    totals: Any
    cell_keys: Array
    counts: Any


class LeftOut(NamedTuple):
    """For leave-one-out: the training row to subtract from the counts, for each row looked up."""

    values: Array  # of the child
    labels: Array
    weights: Array

    def take(self, rows: Array | slice) -> "LeftOut":
        return LeftOut(*(part[rows] for part in self))


@dataclass(eq=False)
class ProbabilityTable(Factor):
    """The table P(child | parents), for all the classes at once if the class is a parent.

    Additive smoothing adds `strength` to every count. Hierarchical smoothing is the m-estimate
    (Cestnik, 1990) with m = `strength`, whose prior is the table with one parent fewer:

        P(x | parents) = (count + m P(x | parents less the weakest)) / (total + m).

    The recursion goes down to P(x | class), and ends at P(x) = (count + 1 / r) / (total + 1) for a
    child with r values.

    Two adjustments of bcopt's own may follow. *Blur* moves some of each bin's probability to the
    two adjacent bins. *Shrinkage* mixes each class's distribution with the mean over the classes.
    """

    child: int
    parents: tuple[int, ...]  # attributes, the strongest first
    by_class: bool
    sizes: tuple[int, ...]  # of the parents, then the child
    width: int  # the number of classes if `by_class`, or else 1
    cells: Array  # a column of codes for each cell seen; only a parent can be missing
    labels: Array  # each cell's class if `by_class`, or else 0
    counts: Array  # the weight of each cell's rows
    hierarchical: bool
    strength: float  # m, or else the number added to every count; 0 only if `declared`
    class_strength: float | None = None  # m for P(x | class), if that differs
    blur: float = 0.0  # the share of a bin's probability that each neighbouring bin gets
    shrinkage: float = 0.0  # the weight of the mean over the classes in the mixture
    fades: bool = True  # whether blur and shrinkage fall as the counts grow
    # Each cell's sum of squared observation weights; None if all are about 1.
    squares: Array | None = None
    # Cut points for the numeric parents that this table bins differently from their columns.
    cuts: dict[int, Array] = field(default_factory=dict)

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(self.cuts)

    def cuts_of(self, parent: int) -> Array:
        return self.cuts.get(parent, np.empty(0))

    @classmethod
    def fit(
        cls,
        codes: Array,
        sizes: Array,
        child: int,
        parents: Sequence[int],
        by_class: bool,
        smoothing: str | float,
        weights: Array | None = None,
        squares: Array | None = None,
    ) -> "ProbabilityTable":
        """Count the family's columns of `codes`, whose last row is the class.

        Hierarchical smoothing gets the strength 1, until the table is `tuned`.
        """
        family = [*parents, child]
        labels = codes[-1] if by_class else np.zeros_like(codes[-1])
        shape, width = tuple(sizes[family].tolist()), int(sizes[-1]) if by_class else 1
        counted = _counted([codes[v] for v in family], labels, weights, squares, shape, width)
        hierarchical = isinstance(smoothing, str)
        strength = 1.0 if isinstance(smoothing, str) else max(float(smoothing), LEAST_SMOOTHING)
        return cls(
            child,
            tuple(parents),
            by_class,
            shape,
            width,
            hierarchical=hierarchical,
            strength=strength,
            **counted,
        )

    @classmethod
    def declared(
        cls, child: int, parents: Sequence[int], probabilities: Array
    ) -> "ProbabilityTable":
        """Build a table from given probabilities, without smoothing, so that zeros stay zeros.

        `probabilities` has an axis for each parent, and then one for the child.
        """
        cells = np.array(np.nonzero(probabilities), dtype=np.int16)
        return cls(
            child,
            tuple(parents),
            by_class=False,
            sizes=probabilities.shape,
            width=1,
            cells=cells,
            labels=np.zeros(cells.shape[1], dtype=np.int16),
            counts=probabilities[tuple(cells)],
            hierarchical=False,
            strength=0.0,
        )

    def recounted(self) -> "ProbabilityTable":
        """Return the table with duplicate cells merged, and their counts added."""
        cells = list(self.cells), self.labels, self.counts, self.squares
        return replace(self, **_counted(*cells, self.sizes, self.width))

    def without(self, dropped: Collection[int]) -> "ProbabilityTable":
        """Return the table of the child given its other parents, by marginalising the counts."""
        kept = [i for i, v in enumerate(self.parents) if v not in dropped]
        parents, family = tuple(self.parents[i] for i in kept), [*kept, -1]
        sizes = tuple(self.sizes[i] for i in family)
        cuts = {v: own for v, own in self.cuts.items() if v in parents}
        return replace(self, parents=parents, sizes=sizes, cells=self.cells[family], cuts=cuts)

    def log_likelihood(self, rows: EncodedRows, left_out: LeftOut | None = None) -> Array:
        """See `Factor.log_likelihood`. With `left_out`, return leave-one-out values."""
        is_class = self.child == len(rows.codes)
        codes = rows.codes[[*self.parents, *([] if is_class else [self.child])]]
        for v, cuts in self.cuts.items():
            codes[self.parents.index(v)] = binned(rows.values[v], cuts)

        def look_up(table: ProbabilityTable, columns: Array, members: Array | slice) -> Array:
            children = [np.full(columns.shape[1], k) for k in range(self.sizes[-1] * is_class)]
            families = [[*columns, child] for child in children] or [list(columns)]
            if left_out is None:
                return np.hstack([table.log_probability(family) for family in families])
            return np.hstack([table._look_up(x, left_out.take(members)) for x in families])

        if codes.min(initial=0) >= 0:
            return look_up(self, codes, slice(None))
        result = np.zeros((len(rows), self.sizes[-1] if is_class else self.width))
        for missing, members in contexts(codes < 0):
            if is_class or not missing[-1]:
                absent = [u for u, lacks in zip(self.parents, missing, strict=False) if lacks]
                present = codes[np.ix_(np.logical_not(missing), members)]
                result[members] = look_up(
                    self.without(absent) if absent else self, present, members
                )
        return result

    def tabulate(
        self, codes: Mapping[int, Array], values: Mapping[int, Array], labels: Array
    ) -> Array:
        own = {v: np.maximum(binned(values[v], cuts), 0) for v, cuts in self.cuts.items()}
        logs = self.log_probability([own.get(v, codes[v]) for v in (*self.parents, self.child)])
        if not self.by_class:
            return logs[..., 0]
        # Every class was looked up at once, so pick the one that is asked for.
        shape = np.broadcast_shapes(logs.shape[:-1], labels.shape)
        logs, labels = np.broadcast_to(logs, (*shape, self.width)), np.broadcast_to(labels, shape)
        return np.take_along_axis(logs, labels[..., None], axis=-1)[..., 0]

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        uniform: Array = rng.random(len(labels))
        drawn = np.empty(len(labels), dtype=np.intp)
        step = max(_CELLS_AT_ONCE // (self.sizes[-1] * self.width), 1)
        for first in range(0, len(drawn), step):
            part = slice(first, first + step)
            codes = {u: rows.codes[u, part, None] for u in self.parents}
            codes[self.child] = np.arange(self.sizes[-1])[None]
            values = {u: rows.values[u][part, None] for u in self.cuts}
            cumulative = np.exp(self.tabulate(codes, values, labels[part, None])).cumsum(axis=1)
            drawn[part] = (cumulative[:, :-1] < uniform[part, None]).sum(axis=1)
        return drawn

    def log_probability(self, codes: Sequence[Array]) -> Array:
        """Return log-probabilities for arrays of the parents' and the child's codes.

        The arrays are broadcast against each other, and the result has a last axis for the classes.
        """
        shape = np.broadcast_shapes(*(np.shape(column) for column in codes))
        if math.prod(self.sizes) > max(math.prod(shape), _SMALL_TABLE):
            flat = [np.broadcast_to(column, shape).ravel() for column in codes]
            return self._look_up(flat).reshape(*shape, self.width)
        keys = codes[0].astype(np.intp)
        for column, size in zip(codes[1:], self.sizes[1:], strict=True):
            keys = keys * size + column
        return self._all_cells.take(keys, axis=0)

    def tuned(self, unit: float, separately: bool = False) -> "ProbabilityTable":
        """Choose the smoothing strength, and how many parents to keep, by leave-one-out likelihood.

        The strength comes from a grid, in multiples of `unit`, the weight of a typical observation.
        The strongest `_ALWAYS_KEPT` parents always stay. With `separately`, P(x | class) gets a
        strength of its own, and the grid includes strengths so large that the counts are ignored.
        """
        if not self.hierarchical or not len(self.counts):
            return self
        strengths = (_WIDE_STRENGTHS if separately else _STRENGTHS) * unit
        one = np.minimum(self.counts, 1 if self.squares is None else self.squares / self.counts)
        others = self._marginal[self.cells[-1]] - one
        p = (others + 1 / self.sizes[-1]) / (self.counts.sum() - one + 1)
        best, kept, strength, class_strength = -np.inf, len(self.parents), self.strength, None
        # Once an observation is alone in its context, further parents cannot change its
        # leave-one-out probability. So its term is set aside, and only the others are updated.
        shared, of_singletons = np.arange(len(self.counts)), 0.0
        for depth, (_, context, counts) in enumerate(self._contexts()):
            group, counts = context[shared] * self.width + self.labels[shared], counts[shared]
            cell = group * self.sizes[-1] + self.cells[-1].take(shared)
            count = np.maximum(totals(cell, counts) - one[shared], 0)
            total = np.maximum(totals(group, counts) - one[shared], 0)
            p = strengths[:, None] * p
            p += count
            p /= total + strengths[:, None]
            may_be_last = depth >= min(len(self.parents), _ALWAYS_KEPT)
            if depth and not may_be_last:
                continue
            logs = np.log(np.maximum(p, _LEAST_PROBABILITY))
            likelihood = of_singletons + logs @ self.counts[shared]
            choice = int(np.argmax(likelihood > likelihood.max() - _TIE))
            if separately and not depth:
                class_strength, p = float(strengths[choice]), p[choice]
            if may_be_last and likelihood.max() > best + _TIE:
                best, kept, strength = likelihood.max(), depth, float(strengths[choice])
            if depth >= _ALWAYS_KEPT:
                is_alone = total == 0
                if is_alone.all():
                    break
                of_singletons = of_singletons + logs @ (self.counts[shared] * is_alone)
                shared, p = shared[~is_alone], p.compress(~is_alone, axis=1)
        table = replace(self, strength=strength, class_strength=class_strength)
        if kept == len(self.parents):
            return table
        return table.without(self.parents[kept:]).recounted()

    def shrunk(self, p: Array, shrinkage: float) -> Array:
        """Shrink each class's probabilities toward their mean over the classes.

        The result is (1 − s) P(x | c) + s Σ_k P(k) P(x | k), where s is `shrinkage` after fading.
        This weakens the evidence that the table gives about the class.
        """
        if not shrinkage or not len(self.counts):
            return p
        shares = np.bincount(self.labels, self.counts, self.width) / self.counts.sum()
        shrinkage *= self._fading(_SHRINKAGE_ROWS)
        return (1 - shrinkage) * p + shrinkage * (p * shares).sum(axis=-1, keepdims=True)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached look-up structures out of a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _fading(self, halved_at: int) -> float:
        """Return 1 / (1 + (n / halved_at)²), which multiplies the blur or the shrinkage.

        n is Kish's effective sample size per class. A table that does not fade gets 1.
        """
        observations = total = self.counts.sum()
        if self.squares is not None and total:
            observations = total * (total / self.squares.sum())
        return float(1 / (1 + (observations / self.width / halved_at) ** 2)) if self.fades else 1

    @cached_property
    def _all_cells(self) -> Array:
        return self._look_up(list(np.indices(self.sizes).reshape(len(self.sizes), -1)))

    def _look_up(self, codes: list[Array], left_out: LeftOut | None = None) -> Array:
        rows, step = len(codes[-1]), max(_CELLS_AT_ONCE // self.width, 1)
        p, blur = np.empty((rows, self.width)), self.blur * self._fading(_BLUR_ROWS)
        for first in range(0, rows, step):
            *parents, child = (column[first : first + step] for column in codes)
            own = left_out and left_out.take(slice(first, first + step))
            piece = (1 - 2 * blur) * self._probability(parents, child, own)
            for shift in (-1, 1) if blur else ():
                neighbour = (child + shift).clip(0, self.sizes[-1] - 1)
                piece += blur * self._probability(parents, neighbour, own)
            p[first : first + step] = self.shrunk(piece, self.shrinkage)
        with np.errstate(divide="ignore"):  # a declared 0 stays impossible
            return np.log(np.maximum(p, _LEAST_PROBABILITY if self.strength else 0, out=p), out=p)

    def _probability(self, parents: list[Array], child: Array, left_out: LeftOut | None) -> Array:
        size, marginal, rows = self.sizes[-1], self._marginal[child, None], self._marginal.sum()
        if left_out:
            weights, is_same = left_out.weights[:, None], (left_out.values == child)[:, None]
            in_class = weights * (left_out.labels[:, None] * self.by_class == np.arange(self.width))
            marginal, rows = (
                np.maximum(marginal - weights * is_same, 0),
                np.maximum(rows - weights, 0),
            )
        p = (marginal + 1 / size) / (rows + 1)
        context = np.zeros(len(child), dtype=np.intp)
        for depth, at_depth in enumerate(self._counts_by_depth):
            m = self.strength if depth else self.class_strength or self.strength
            if depth:
                keys = context * (self.sizes[depth - 1] + 1) + parents[depth - 1] + 1
                context = _find(at_depth.context_keys, keys)
            if (depth or self.by_class) if self.hierarchical else depth == len(self.parents):
                count, total = _counts_at(at_depth, context, context * size + child)
                if left_out:
                    count, total = np.maximum([count - in_class * is_same, total - in_class], 0)
                p = (
                    (count + m * p) / (total + m)
                    if self.hierarchical
                    else (count + m) / (total + m * size)
                )
        return p

    @cached_property
    def _marginal(self) -> Array:
        return np.bincount(self.cells[-1], self.counts, self.sizes[-1])

    def _contexts(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield, for each depth from 0: the sorted keys of contexts, and two arrays over cells.

        These hold the index of each cell's context among the keys, and the cell's count. The count
        is 0 if one of the parents up to that depth is missing.
        """
        keys, context = np.zeros(1, dtype=np.intp), np.zeros(len(self.counts), dtype=np.intp)
        counts = self.counts
        yield keys, context, counts
        for parent, size in zip(self.cells[:-1], self.sizes, strict=False):
            keys, context = number(context * (size + 1) + parent + 1, len(keys) * (size + 1))
            counts = counts * (parent >= 0)
            yield keys, context, counts

    @cached_property
    def _counts_by_depth(self) -> list[_DepthCounts]:
        by_depth, size = [], self.sizes[-1]
        for depth, (keys, context, counts) in enumerate(self._contexts()):
            if not self.hierarchical and depth < len(self.parents):
                by_depth.append(_DepthCounts(keys, None, keys, None))  # only full depth is read
                continue
            cell_keys, cell = number(context * size + self.cells[-1], len(keys) * size)
            by_context = self._by_class(context, len(keys), counts)
            by_depth.append(
                _DepthCounts(
                    keys, by_context, cell_keys, self._by_class(cell, len(cell_keys), counts)
                )
            )
        return by_depth

    def _by_class(self, groups: Array, count: int, counts: Array) -> Any:
        """Add up the cells by group and class, with a last row of zeros."""
        shape = (count + 1, self.width)
        if math.prod(shape) > _DENSE_COUNTS and self.width > 1:
            return csr_array((counts, (groups, self.labels)), shape)
        places = groups * self.width + self.labels
        return np.bincount(places, counts, math.prod(shape)).reshape(shape)


def tables_among(factors: Sequence[Factor]) -> list[ProbabilityTable]:
    """Return the factors that are tables on the columns' own bins."""
    return [f for f in factors if isinstance(f, ProbabilityTable) and not f.cuts]


def _counted(
    codes: list[Array],
    labels: Array,
    weights: Array | None,
    squares: Array | None,
    sizes: Sequence[int],
    width: int,
) -> dict[str, Any]:
    """Count the rows in which the child is observed, and return the table's fields for them.

    Observations whose weights lie between different powers of 2 get separate cells, so that
    leave-one-out can subtract about the right weight for each.
    """
    keys, shape = [*codes, labels], [*sizes, width]
    if squares is not None:
        octaves = np.log2(np.maximum(squares / (1 if weights is None else weights), 1) * _OFF_WALLS)
        keys, shape = [*keys, octaves.astype(np.int16)], [*shape, int(octaves.max(initial=0)) + 1]
    cells, counts = occupied_cells(keys, shape, weights)
    seen = cells[len(codes) - 1] >= 0
    return {
        "cells": cells[: len(codes), seen],
        "labels": cells[len(codes), seen],
        "counts": counts[seen],
        "squares": None if squares is None else occupied_cells(keys, shape, squares)[1][seen],
    }


def _counts_at(at_depth: _DepthCounts, context: Array, cell_keys: Array) -> tuple[Array, Array]:
    """Return the counts of some cells, and those of their contexts, by class."""
    return _rows(at_depth.counts, _find(at_depth.cell_keys, cell_keys)), _rows(
        at_depth.totals, context
    )


def _rows(matrix: Any, rows: Array) -> Array:
    return matrix.take(rows, axis=0) if isinstance(matrix, np.ndarray) else matrix[rows].toarray()


def _find(sorted_keys: Array, keys: Array) -> Array:
    """Return each key's index in `sorted_keys`, or `len(sorted_keys)` if it is absent."""
    places = np.searchsorted(sorted_keys, keys)
    return np.where(np.append(sorted_keys, -1)[places] == keys, places, len(sorted_keys))
