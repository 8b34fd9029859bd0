"""Leaving the arcs of covered children out of a relaxation.

Such an arc is the sum of the families that hold it. Its column and its row would make the
simplex's basis several times larger, and far more degenerate.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from bcopt.aliases import Array
from bcopt.milp.program import ZERO, Constraints, Program
from bcopt.parent_sets import NONE


class Substitution:
    """Turns costs, bounds and rows on those arcs into ones on the families, and answers back."""

    def __init__(self, program: Program) -> None:
        self._program = program
        columns, children, sets, covered = program.families
        family, place = np.nonzero((sets != NONE) & covered[children, None])
        self._family = columns[family]
        self._arc_of_family = program.arc[sets[family, place], children[family]]
        self._arcs = np.setdiff1d(program.arc[:, covered], [ZERO])
        self._covered_family = covered[children]
        self._row_of_family = family
        self._matrix: csr_array | None = None

    def cost(self, cost: Array) -> Array:
        if not len(self._arcs):
            return cost
        moved = cost + np.bincount(self._family, cost[self._arc_of_family], len(cost))
        moved[self._arcs] = 0
        return moved

    def bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Close each family that holds a closed arc or lacks a required one."""
        if not len(self._arcs):
            return lower, upper
        (columns, children, _, _), arc = self._program.families, self._program.arc
        held = np.bincount(self._row_of_family, lower[self._arc_of_family], len(columns))
        lacking = self._covered_family & (held < lower[arc].sum(axis=0)[children])
        closed = self._family[upper[self._arc_of_family] == 0]
        lower, upper = lower.copy(), upper.copy()
        upper[closed] = upper[columns[lacking]] = 0
        lower[self._arcs] = upper[self._arcs] = 0
        return lower, upper

    def rows(self, blocks: Sequence[Constraints]) -> Sequence[Constraints]:
        if not len(self._arcs):
            return blocks
        rows = Constraints.stack(blocks, self._program.width)
        if self._matrix is None or self._matrix.shape[0] != rows.width:
            kept = np.delete(np.arange(rows.width), self._arcs)
            ends = np.append(kept, self._arc_of_family), np.append(kept, self._family)
            self._matrix = csr_array((np.ones(len(ends[0])), ends), (rows.width, rows.width))
        return [rows._replace(matrix=rows.matrix @ self._matrix)]

    def restored(self, x: Array) -> Array:
        """Fill in the arcs of an answer."""
        if len(self._arcs):
            x[self._arcs] = np.bincount(self._arc_of_family, x[self._family], len(x))[self._arcs]
        return x
