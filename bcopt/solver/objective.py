"""An objective in the solver's units."""

from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Objective, Program

_LARGEST_DIGITS = 4  # the largest cost lies between 1e4 and 1e5
_MOST_DIGITS = 9  # or up to 1e10, if that keeps a typical cost from falling below 1
_NOISE = 1e-14  # a cost below this share of another is rounding, and no preference
_COMMON = 0.1  # costs that differ by less than this share have an offset worth removing
_ALMOST_WHOLE = 1e-4  # a bound this near a whole number is rounded up to it, not down


class ScaledObjective(NamedTuple):
    """Costs for the solver. The user's objective is cost · x / scale + shift."""

    cost: Array
    scale: float
    shift: float
    whole: bool  # whether cost · x / scale is a whole number in every solution

    @classmethod
    def of(cls, objective: Objective, program: Program) -> "ScaledObjective":
        """Take out what all solutions share, and scale the rest.

        A solver's tolerances are absolute, so they would swallow tiny costs, or the small
        differences between costs that share a large offset.
        """
        free = program.lower < program.upper
        fixed, cost = np.where(free, 0, program.lower), np.where(free, objective.cost, 0)
        shift = objective.constant + objective.cost @ fixed + _remove_offsets(cost, program, fixed)
        scale = _scale(np.abs(cost[cost != 0]))
        whole = scale >= 1 and not np.where(program.integer, cost - np.rint(cost), cost).any()
        return cls(cost * scale, float(scale), float(shift), bool(whole))

    def floor(self, bound: float) -> float:
        """Round a bound down to a value that a solution can have."""
        if not self.whole:
            return bound
        return float(np.floor(bound / self.scale + _ALMOST_WHOLE) * self.scale)

    def in_user_units(self, value: float) -> float:
        return float(value / self.scale + self.shift)


def _remove_offsets(cost: Array, program: Program, fixed: Array) -> float:
    """Subtract each equality that the costs nearly follow, and return what that is worth."""
    rows = program.constraints.take(program.constraints.lower == program.constraints.upper)
    matrix, free = rows.matrix, program.lower < program.upper
    ratios = np.where(free.take(matrix.indices), cost.take(matrix.indices) / matrix.data, np.nan)
    lowest, highest = (rows.per_row(ratios, end, np.nan) for end in (np.fmin, np.fmax))
    sides, worth = rows.lower - rows.activity(fixed), 0.0
    for row in np.flatnonzero(highest - lowest < _COMMON * np.abs(highest)).tolist():
        entries = rows.entries_of(row)
        movable = free[matrix.indices[entries]]
        columns, values = matrix.indices[entries][movable], matrix.data[entries][movable]
        own = cost[columns] / values  # an earlier row may have changed these
        if np.ptp(own) < _COMMON * abs(own[0]):
            excess = own - own[0]
            cost[columns] = np.where(np.abs(excess) < _NOISE * abs(own[0]), 0, excess) * values
            worth += own[0] * sides[row]
    return worth


def _scale(sizes: Array) -> float:
    if not len(sizes):
        return 1.0
    typical = np.median(sizes[sizes > _NOISE * sizes.max()])
    top, middle = np.floor(np.log10([sizes.max(), typical]))
    digits = min(max(_LARGEST_DIGITS - top, -middle), _MOST_DIGITS - top)
    return 10.0 ** min(digits, np.finfo(float).maxexp // 4)  # far from overflow
