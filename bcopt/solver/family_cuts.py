"""Cuts on family variables, stored as rules that give the coefficient of any parent set.

Column generation needs this form, since it prices sets that have no variable yet. A family *counts*
for a cut if its coefficient is 1, and the cut says that at least j of the chosen families count.

Let M(w, P) be the parents P together with the required ancestors of P and of w; for j > 1 it is
just P. A cut is given by node sets H, A, B and perhaps G, E, Z. A family (w, P) counts if either
holds:

1. w is in H, M has fewer than j nodes of A, and P has a node of B (if B is given).
2. w is in G, M has no node of E, and M lacks some node of Z (if Z is not empty).

The cluster inequality of a set C is the first kind with H = A = C and no B. `path_cuts` derives the
others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled, inner_loop
from bcopt.milp.program import ZERO, Constraints, FamilyColumns, Inequality
from bcopt.parent_sets import NONE

# The flags in `FamilyCut.bits`. A family is tested on the OR of its child's and its parents' flags.
_IN_H, _IN_G, _MEETS_A, _MEETS_B, _MEETS_E = 1, 2, 4, 8, 16
_FIRST_OF_Z, MOST_IN_Z = 8, 8
_ALL_OF_Z = (2**MOST_IN_Z - 1) << _FIRST_OF_Z


class Cluster(NamedTuple):
    """A row's label: the sum of the cluster inequalities of `members`, over `js`, implies the row.

    The row's dual can then serve as the multiplier of each of those inequalities.
    """

    members: Array
    js: range


class FamilyCut(NamedTuple):
    """The cut Σ family[w, P] ≥ j over the families that count, or ≥ a path variable's `column`."""

    bits: Array  # each node's flags: row 0 for it as the child, and row 1 for it as a parent
    j: int = 1
    column: int = ZERO

    @classmethod
    def of(
        cls,
        required: Array,
        first: tuple[Array, Array, Array | None],
        second: tuple[Array, Array, Sequence[int]] | None = None,
        column: int = ZERO,
    ) -> "FamilyCut":
        """Make a cut with j = 1 from the masks (H, A, B), and perhaps (G, E) and the list Z."""
        (h, a, b), bits = first, np.zeros((2, len(required)), dtype=np.int32)
        below = required[a].any(axis=0)
        bits[0] = _IN_H * (h & ~below) + _MEETS_B * (b is None)
        bits[1] = _MEETS_A * (a | below) + (0 if b is None else _MEETS_B * b)
        if second is not None:
            g, e, z = second
            below = required[e].any(axis=0)
            bits[0] |= _IN_G * (g & ~below) + (_ALL_OF_Z << len(z) & _ALL_OF_Z if len(z) else 0)
            bits[1] |= _MEETS_E * (e | below)
            for place, node in enumerate(z, _FIRST_OF_Z):
                bits |= required[node].astype(np.int32) << place
                bits[1, node] |= 1 << place
        return cls(bits, 1, column)

    @classmethod
    def of_cluster(cls, required: Array, members: Array, j: int) -> "FamilyCut":
        """Make a cluster inequality. For j = 1 it is strengthened by the `required` ancestors."""
        inside = np.zeros(len(required), dtype=bool)
        inside[members] = True
        below = required[members].any(axis=0) & (j == 1)
        bits = [_IN_H * (inside & ~below) + _MEETS_B, _MEETS_A * (inside | below)]
        return cls(np.array(bits, dtype=np.int32), j)

    @property
    def favours_parents(self) -> Array:
        """Mark the children for which a parent set may count although a subset does not."""
        return self.bits[0] & (_IN_H | _MEETS_B) == _IN_H


def as_inequality(cut: FamilyCut, families: FamilyColumns) -> Inequality:
    """Write a cut in the form ≤. Only a cluster cut may have children that are not listed."""
    starts = np.searchsorted(families.children, np.arange(len(families.is_listed) + 1))
    rows, signs, ones = _row(cut.bits, cut.j, starts, families.sets, families.is_listed)
    if cut.column == ZERO:
        return families.columns[rows], signs, ones - cut.j
    return np.append(families.columns[rows], cut.column), np.append(signs, 1), ones


def as_constraints(cuts: Sequence[FamilyCut], families: FamilyColumns) -> Constraints:
    return Constraints.at_most([as_inequality(cut, families) for cut in cuts])


@compiled
def _row(
    bits: Array, j: int, starts: Array, sets: Array, is_listed: Array
) -> tuple[Array, Array, int]:
    """Return the sparsest form of a cut: its families, their signs and a constant.

    A listed child's family variables add up to 1. So where most of them count, their sum is written
    as 1 minus the sum of the others. That form is always used for a child that is not listed.
    """
    rows, signs, count, ones = np.empty(len(sets), np.int64), np.empty(len(sets)), 0, 0
    counts = np.empty(len(sets), np.bool_)
    for w in range(len(starts) - 1):
        if bits[0, w] & (_IN_H | _IN_G):
            own, counted = range(starts[w], starts[w + 1]), 0
            for family in own:
                counts[family] = _counts(bits, j, w, sets, family)
                counted += counts[family]
            from_one = 2 * counted > len(own) or not is_listed[w]
            ones += from_one
            for family in own:
                if counts[family] != from_one:
                    rows[count], signs[count] = family, 1 if from_one else -1
                    count += 1
    return rows[:count], signs[:count], ones


@compiled
def add_cut_duals(bits: Array, js: Array, duals: Array, w: int, sets: Array, prices: Array) -> None:
    """Add to the price of each of a child's sets the duals of the cuts that it counts for."""
    for cut in range(len(js)):
        own = bits[cut]
        if own[0, w] & (_IN_H | _IN_G):
            for family in range(len(sets)):
                prices[family] += duals[cut] * _counts(own, js[cut], w, sets, family)


@inner_loop
def _counts(bits: Array, j: int, w: int, sets: Array, family: int) -> bool:
    """Say whether w with the parents `sets[family]` has the coefficient 1 in a cut."""
    met, inside = bits[0, w], 0
    for place in range(sets.shape[1]):
        if sets[family, place] != NONE:
            met |= bits[1, sets[family, place]]
            inside += bits[1, sets[family, place]] & _MEETS_A
    first = met & (_IN_H | _MEETS_B) == _IN_H | _MEETS_B and inside < j * _MEETS_A
    return bool(first or (met & (_IN_G | _MEETS_E) == _IN_G and met & _ALL_OF_Z != _ALL_OF_Z))
