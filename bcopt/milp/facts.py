"""Bound propagation on the compiled constraints, and what it implies about the graph.

Facts are read from the compiled coefficients and not from the components' types, so a user's
function gets the same cuts, heuristics and parent sets as the built-in constraint that it
resembles.
"""

from typing import NamedTuple

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.columns import Domains
from bcopt.milp.program import Constraints, Program

COUPLING, SETTLED = -1, -2
_PASSES = 3  # rounds of propagation: enough to get from a fixed `used` to arcs and parent sets
_MARGIN = 1e-6  # a violation below this share of a coefficient fixes no variable
_ROUNDING = 1e-9  # the relative floating-point error allowed in a row's activity


class Facts(NamedTuple):
    """Tightened column bounds, and their meaning for the arcs."""

    lower: Array
    upper: Array
    allowed: Array
    required: Array
    max_parents: Array  # the most parents of each node, not counting the class
    max_family: Array  # the same, counting the class
    attributes: int  # how many of the nodes; the class, if any, follows them

    def attributes_in(self, sets: Array) -> Array:
        """Count the members of each parent set, the class left out."""
        return parent_sets.count_among(sets, np.arange(len(self.allowed)) < self.attributes)


def infer(constraints: Constraints, domains: Domains, arc: Array, attributes: int) -> Facts:
    """Fix binary columns by bound propagation, and detect the limits on each node's parents."""
    lower, upper, _ = domains
    sizes = np.abs(constraints.matrix.data)
    largest, rounding = (
        constraints.per_row(sizes, np.maximum),
        _ROUNDING * constraints.per_row(sizes),
    )
    for _ in range(_PASSES):
        if not _fix_forced(constraints, domains, largest, rounding):
            break
    allowed, required = upper[arc] > 0, lower[arc] > 0
    limits = _parent_limits(constraints, lower, upper, arc, attributes)
    return Facts(lower, upper, allowed, required, *limits, attributes)


def activity_range(constraints: Constraints, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Return each constraint's minimum and maximum activity within the column bounds."""
    coefficients, columns = constraints.matrix.data, constraints.matrix.indices
    at_lower, at_upper = coefficients * lower.take(columns), coefficients * upper.take(columns)
    least = constraints.per_row(np.minimum(at_lower, at_upper))
    return least, constraints.per_row(np.maximum(at_lower, at_upper, out=at_upper))


def _fix_forced(
    constraints: Constraints, domains: Domains, largest: Array, rounding: Array
) -> bool:
    """Fix each binary column whose other value would violate a row. Say whether any was fixed."""
    lower, upper, integer = domains
    least, most = activity_range(constraints, lower, upper)
    with np.errstate(invalid="ignore"):
        room_to_rise, room_to_fall = (
            constraints.upper - least + rounding,
            most - constraints.lower + rounding,
        )
    tight = np.fmin(room_to_rise, room_to_fall) < largest * (1 - _MARGIN)
    if not tight.any():
        return False
    constraints = constraints.take(tight)
    columns, positive = constraints.matrix.indices, constraints.matrix.data > 0
    free = (integer & (lower == 0) & (upper == 1)).take(columns)
    step = np.abs(constraints.matrix.data) * (1 - _MARGIN)
    cannot_rise = free & (step > constraints.per_entry(room_to_rise[tight]))
    cannot_fall = free & (step > constraints.per_entry(room_to_fall[tight]))
    upper[columns[np.where(positive, cannot_rise, cannot_fall)]] = 0
    lower[columns[np.where(positive, cannot_fall, cannot_rise)]] = 1
    return bool(cannot_rise.any() or cannot_fall.any())


def _parent_limits(
    constraints: Constraints, lower: Array, upper: Array, arc: Array, attributes: int
) -> tuple[Array, Array]:
    """Return `max_parents` and `max_family`, from the cardinality constraints on a node's arcs."""
    columns, coefficients = constraints.matrix.indices, constraints.matrix.data
    free = lower < upper
    is_free = free.take(columns)
    head = np.full(len(lower), -1.0)
    head[arc] = np.arange(len(arc))

    def shared_by_free_columns(values: Array) -> Array:
        """Return the value that all of a constraint's free entries have, or NaN."""
        values = np.where(is_free, values, np.nan)
        lowest, highest = (constraints.per_row(values, end, np.nan) for end in (np.fmin, np.fmax))
        return np.where(lowest == highest, lowest, np.nan)

    # It reads: unit · (free arcs into `child`) + fixed ≤ upper, or the same turned round.
    heads, unit = shared_by_free_columns(head.take(columns)), shared_by_free_columns(coefficients)
    about_one_node = (heads >= 0) & ~np.isnan(unit)
    child = np.where(about_one_node, heads, 0).astype(int)
    fixed = constraints.activity(np.where(free, 0, lower))
    side = np.where(unit > 0, constraints.upper, constraints.lower)
    room = np.floor((side - fixed) / unit + _MARGIN)

    def limits(tails: Array) -> Array:
        """Limit each node's arcs among `tails`, by the constraints that hold all the free ones."""
        counted = np.zeros(len(lower), dtype=bool)
        counted[tails] = free[tails]
        most = free[tails].sum(axis=0).astype(float)
        covers = about_one_node & (constraints.per_row(counted.take(columns)) == most[child])
        np.minimum.at(most, child[covers], room[covers])
        return np.maximum(most + lower[tails].sum(axis=0), 0).astype(int)

    return limits(arc[:attributes]), limits(arc)


def removable(constraints: Constraints, width: int) -> Array:
    """Mark the columns without down-locks: lowering one can never violate a constraint."""
    has_lower, has_upper = (
        constraints.per_entry(np.isfinite(side)) for side in (constraints.lower, constraints.upper)
    )
    result = np.ones(width, dtype=bool)
    result[
        constraints.matrix.indices[np.where(constraints.matrix.data > 0, has_lower, has_upper)]
    ] = False
    return result


def children_of_rows(program: Program, constraints: Constraints) -> Array:
    """Return, for each constraint, the one child that all its free arcs and families belong to.

    The result is COUPLING if there is no such child, and SETTLED if the constraint is redundant.
    """
    free, columns = program.lower < program.upper, constraints.matrix.indices
    owner = np.full(program.width, float(COUPLING))
    owner[program.arc] = np.arange(len(program.arc))
    owner[program.families.columns] = program.families.children
    owners = np.where(free[columns], owner[columns], np.nan)
    lowest, highest = (constraints.per_row(owners, end, np.nan) for end in (np.fmin, np.fmax))
    least, most = activity_range(constraints, program.lower, program.upper)
    is_settled = (least >= constraints.lower) & (most <= constraints.upper)
    return np.where(is_settled, SETTLED, np.where(lowest == highest, lowest, COUPLING)).astype(int)


def is_coupled(program: Program) -> bool:
    """Say whether a written constraint ties one child's parents to anything else."""
    has_paths = program.ancestry.has_wanted_paths or len(program.ancestry.forbidden_ends)
    has_rows = (children_of_rows(program, program.unlinked) == COUPLING).any()
    return bool(has_paths or has_rows or program.depth_limits)
