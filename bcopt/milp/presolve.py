"""Removing the parent sets and arcs that no optimum needs, where the whole model proves it safe."""

from typing import NamedTuple

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.expressions import ColumnSum, Linear
from bcopt.milp.facts import Facts, removable
from bcopt.milp.families import check_kept, links
from bcopt.milp.program import Constraints, FamilyColumns
from bcopt.parent_sets import NONE, SetIndex

# Where ties are to be kept, a set must lose by this share of the scores too.
_TIE = 1e-9


class _Kept(NamedTuple):
    """One child's remaining sets, and what each objective's family sums give them."""

    sets: Array
    values: list[Array]
    covered: bool


def settle_families(
    builder: Builder, objectives: list[Linear], prune: bool, margin: float | None
) -> tuple[FamilyColumns, Constraints]:
    """Give columns to the sets that remain, and return them with the constraints that link them.

    The objectives' family sums become ordinary terms.
    """
    book, kept = builder.families, _remaining_sets(builder, objectives, prune, margin)
    covered = np.zeros(len(builder.nodes), dtype=bool)
    columns, blocks = [np.empty(0, dtype=int)], []
    for v, own in kept.items():
        named = book.named(v)
        dropped = book.columns(v, named[SetIndex(own.sets).find(named) == NONE])
        if len(dropped):
            blocks.append(Constraints.of([len(dropped)], dropped, 1.0, 0, 0))
        columns.append(book.columns(v, own.sets))
        blocks.append(links(columns[-1], own.sets, builder.arc[:, v], own.covered))
        covered[v] = own.covered
        for objective, values in zip(objectives, own.values, strict=True):
            objective.sums.append(ColumnSum(columns[-1], values))
    for objective in objectives:
        objective.family_sums = []
    children = np.repeat(list(kept), [len(own.sets) for own in kept.values()]).astype(int)
    sets = parent_sets.joined([own.sets for own in kept.values()])
    return FamilyColumns(np.concatenate(columns), children, sets, covered), Constraints.stack(
        blocks
    )


def _remaining_sets(
    builder: Builder, objectives: list[Linear], prune: bool, margin: float | None
) -> dict[int, _Kept]:
    book = builder.families
    if not book.children:
        return {}
    constraints, facts, width = builder.constraints(), builder.facts(), builder.register.count
    costs = [objective.dense(width) for objective in objectives]
    loose = loose_arcs(builder, constraints, facts, costs)
    # A lazy rule may put any variable that was read into a constraint.
    constrained = (facts.lower == facts.upper) | bool(builder.rules)
    constrained[constraints.matrix.indices] = True

    if margin is None and len(objectives) > 1:
        margin = 0.0  # a set that ties on the first objective may win on the second

    kept = {}
    for v in book.children:
        limits.running_stopwatch().check()
        sets, covered = book.open_sets(facts, v)
        index = SetIndex(sets)
        values = [_values(objective, v, index, len(sets)) for objective in objectives]
        needed = np.ones(len(sets), dtype=bool)
        if prune and covered:
            named = book.named(v)
            places = index.find(named)
            is_open = places != NONE
            places, columns = places[is_open], book.columns(v, named[is_open])
            # A set gains what the family sums, its arcs and its own variable are worth.
            arc_costs = np.append(costs[0][builder.arc[:, v]], 0)  # the last is for padding
            gain = values[0] + sum(arc_costs.take(parents) for parents in sets.T)
            gain[places] += costs[0][columns]
            pinned = np.zeros(len(sets), dtype=bool)
            pinned[places] = constrained[columns]
            needed = ~dominated(sets, gain, loose[:, v], pinned, margin)
        kept[v] = _Kept(sets[needed], [each[needed] for each in values], covered)
        check_kept(sum(len(own.sets) for own in kept.values()))
    return kept


def _values(objective: Linear, child: int, index: SetIndex, count: int) -> Array:
    """Add up what an objective's family sums give each of a child's open sets."""
    total = np.zeros(count)
    for terms in objective.family_sums:
        if terms.child == child:
            places = index.find(terms.sets)
            total += np.bincount(places[places != NONE], terms.values[places != NONE], count)
    return total


def loose_arcs(
    builder: Builder, constraints: Constraints, facts: Facts, costs: list[Array]
) -> Array:
    """Mark the arcs whose removal can break no constraint, those still to be generated included."""
    none = np.zeros(builder.arc.shape, dtype=bool)
    if not all(rule.monotone for rule in builder.rules):
        return none
    may_fall = removable(constraints, builder.register.count)
    # Removing an arc can only lower a path's variable, which is safe if nothing holds that up.
    paths = np.fromiter(builder.paths.read.values(), dtype=int)
    wanted = ~may_fall[paths] | (facts.lower[paths] > 0)
    for cost in costs:
        wanted |= cost[paths] > 0
    if (wanted & (facts.upper[paths] > 0)).any():
        return none
    return may_fall[builder.arc] & ~facts.required


def useless_arcs(
    builder: Builder,
    constraints: Constraints,
    facts: Facts,
    costs: list[Array],
    margin: float | None,
) -> Array:
    """Mark the arcs that no constraint needs, and that lose more than any `margin`."""
    first, last = costs[0][builder.arc], costs[-1][builder.arc]
    unwanted = (first < 0) | ((first == 0) & (last <= 0))
    if margin is not None:
        unwanted = first < -margin - _TIE * np.abs(first).max()
    return unwanted & loose_arcs(builder, constraints, facts, costs)


def dominated(sets: Array, gain: Array, loose: Array, pinned: Array, margin: float | None) -> Array:
    """Mark each of a child's sets for which a subset gains as much, or over `margin` more.

    The subset must be one that can be swapped in. That is safe if neither set is `pinned`, by
    standing in a constraint, and the parents that it removes are all `loose`.
    """
    rounding = _TIE * np.abs(gain).max(initial=0) + np.finfo(float).tiny
    lead = 0.0 if margin is None else margin + rounding
    gain = np.where(pinned, -np.inf, gain)
    return parent_sets.dominated(sets, gain, loose, lead) & ~pinned
