"""Deciding which parent sets become variables, once the whole model is known."""

from typing import NamedTuple

import numpy as np

from bcopt import clock, parent_sets
from bcopt.aliases import Array
from bcopt.milp import pruning
from bcopt.milp.builder import Builder
from bcopt.milp.expressions import ColumnSum, Linear
from bcopt.milp.families import check_kept, links
from bcopt.milp.program import FamilyColumns
from bcopt.milp.rows import RowBlock
from bcopt.parent_sets import NONE, SetIndex


class _Kept(NamedTuple):
    """One child's remaining sets, and what each objective's family sums give them."""

    sets: Array
    values: list[Array]
    covered: bool


def settle_families(
    builder: Builder, objectives: list[Linear], prune: bool
) -> tuple[FamilyColumns, RowBlock]:
    """Give columns to the sets that remain, and return them with the rows that link them.

    The objectives' family sums become ordinary terms.
    """
    book, kept = builder.families, _remaining_sets(builder, objectives, prune)
    covered = np.zeros(len(builder.nodes), dtype=bool)
    columns, blocks = [np.empty(0, dtype=int)], []
    for v, own in kept.items():
        named = book.named(v)
        dropped = book.columns(v, named[SetIndex(own.sets).find(named) == NONE])
        if len(dropped):
            blocks.append(RowBlock.of([len(dropped)], dropped, 1.0, 0, 0))
        columns.append(book.columns(v, own.sets))
        blocks.append(links(columns[-1], own.sets, builder.arc[:, v], own.covered))
        covered[v] = own.covered
        for objective, values in zip(objectives, own.values, strict=True):
            objective.sums.append(ColumnSum(columns[-1], values))
    for objective in objectives:
        objective.family_sums = []
    children = np.repeat(list(kept), [len(own.sets) for own in kept.values()]).astype(int)
    sets = parent_sets.joined([own.sets for own in kept.values()])
    return FamilyColumns(np.concatenate(columns), children, sets, covered), RowBlock.stack(blocks)


def _remaining_sets(builder: Builder, objectives: list[Linear], prune: bool) -> dict[int, _Kept]:
    book = builder.families
    if not book.children:
        return {}
    rows, facts, width = builder.rows(), builder.facts(), builder.register.count
    costs = [objective.dense(width) for objective in objectives]
    loose = pruning.loose_arcs(builder, rows, facts, costs)
    # A lazy rule may put any variable that was read into a row.
    in_a_row = (facts.lower == facts.upper) | bool(builder.rules)
    in_a_row[rows.matrix.indices] = True

    kept = {}
    for v in book.children:
        clock.running().check()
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
            pinned[places] = in_a_row[columns]
            needed = ~pruning.dominated(sets, gain, loose[:, v], pinned, len(objectives) > 1)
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
