"""Removing choices that no optimum needs, only where the whole stated model proves it safe."""

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.facts import Facts, removable
from bcopt.milp.rows import RowBlock

# With a second objective, a set must lose by this share of the scores. One that ties on the first
# objective may win on the second.
_TIE = 1e-9


def loose_arcs(builder: Builder, rows: RowBlock, facts: Facts, costs: list[Array]) -> Array:
    """Mark the arcs whose removal can break no row, those still to be generated included."""
    none = np.zeros(builder.arc.shape, dtype=bool)
    if not all(rule.monotone for rule in builder.rules):
        return none
    may_fall = removable(rows, builder.register.count)
    # Removing an arc can only lower a path's variable, which is safe if nothing holds that up.
    paths = np.fromiter(builder.paths.read.values(), dtype=int)
    wanted = ~may_fall[paths] | (facts.lower[paths] > 0)
    for cost in costs:
        wanted |= cost[paths] > 0
    if (wanted & (facts.upper[paths] > 0)).any():
        return none
    return may_fall[builder.arc] & ~facts.required


def useless_arcs(builder: Builder, rows: RowBlock, facts: Facts, costs: list[Array]) -> Array:
    """Mark the arcs that no row needs and that the objectives do not want."""
    first, last = costs[0][builder.arc], costs[-1][builder.arc]
    unwanted = (first < 0) | ((first == 0) & (last <= 0))
    return unwanted & loose_arcs(builder, rows, facts, costs)


def dominated(sets: Array, gain: Array, loose: Array, pinned: Array, has_second: bool) -> Array:
    """Mark each of a child's sets for which a subset gains as much and can be swapped in.

    The swap is safe if neither set is `pinned`, by standing in a row, and the parents that it
    removes are all `loose`.
    """
    margin = _TIE * np.abs(gain).max(initial=0) + np.finfo(float).tiny if has_second else 0.0
    gain = np.where(pinned, -np.inf, gain)
    return parent_sets.dominated(sets, gain, loose, margin) & ~pinned
