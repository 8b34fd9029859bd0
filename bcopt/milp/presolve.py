"""Presolve: giving columns to the parent sets that survive pruning, and dual fixing of arcs."""

from typing import NamedTuple

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.expressions import ColumnSum, Linear
from bcopt.milp.facts import Facts
from bcopt.milp.families import check_kept, links, partial_links
from bcopt.milp.program import ZERO, Constraints, FamilyColumns
from bcopt.milp.reserve import Reserve
from bcopt.milp.scoring import TIE, Reductions, Scored, Scoring, idle_arcs, removable_arcs
from bcopt.parent_sets import NONE, SetIndex


class Settled(NamedTuple):
    families: FamilyColumns
    partial_links: Constraints
    links: Constraints  # of the listed children
    reserve: Reserve | None


def settle_families(builder: Builder, objectives: list[Linear], reductions: Reductions) -> Settled:
    """Give columns to the sets that remain, and return them with the constraints that link them.

    The objectives' family sums become ordinary terms.
    """
    book, kept, reserve = builder.families, dict[int, Scored](), None
    is_listed = np.zeros(len(builder.nodes), dtype=bool)
    if book.children:
        scoring = Scoring(builder, objectives, reductions)
        for v in book.children:
            kept[v], is_listed[v] = scoring.kept(v)
            check_kept(sum(len(own.sets) for own in kept.values()), reductions.most_kept)

    columns, blocks = [np.empty(0, dtype=int)], []
    for v, own in kept.items():
        if len(named := book.named(v)):
            dropped = book.columns(v, named[SetIndex(own.sets).find(named) == NONE])
            blocks += [Constraints.of([len(dropped)], dropped, 1.0, 0, 0)] if len(dropped) else []
        columns.append(book.settle(v, own.sets))
        if not is_listed[v]:
            blocks.append(partial_links(columns[-1], own.sets, builder.arc[:, v]))
        for objective, values in zip(objectives, own.values, strict=True):
            objective.sums.append(ColumnSum(columns[-1], values))
    book.listed_children = set(np.flatnonzero(is_listed).tolist())
    for objective in objectives:
        objective.family_sums = []
    children = np.repeat(list(kept), [len(own.sets) for own in kept.values()]).astype(int)
    sets = parent_sets.joined([own.sets for own in kept.values()])
    families = FamilyColumns(np.concatenate(columns), children, sets, is_listed)
    if kept and (scoring.reserves or reductions.pools):
        leads = np.concatenate([own.leads for own in kept.values()])
        reserve = Reserve(scoring, families.columns[leads == np.inf])
    return Settled(families, Constraints.stack(blocks), links(families, builder.arc), reserve)


def useless_arcs(
    builder: Builder,
    constraints: Constraints,
    facts: Facts,
    costs: list[Array],
    margin: float | None,
) -> Array:
    """Dual fixing: mark the arcs that no constraint needs and that do not improve the objective.

    With a `margin`, an arc must lose more than that, unless it is a cost-free arc at a constant
    column.
    """
    first, last = costs[0][builder.arc], costs[-1][builder.arc]
    unwanted = (first < 0) | ((first == 0) & (last <= 0))
    if margin is not None:
        is_idle = idle_arcs(builder) & (first == 0) & unwanted
        unwanted = is_idle | (first < -margin - TIE * np.abs(first).max())
    return unwanted & removable_arcs(builder, constraints, facts, costs)


def pruned_arcs(builder: Builder, arcs: Array) -> Array:
    """Mark the arcs of a structure that presolve may have made unavailable.

    These are the arcs that dual fixing closed, and those of a parent set that the constraints allow
    but that has no variable. A start that has such arcs is allowed to drop them. If they were
    pruned as dominated, dropping the right ones loses nothing.
    """
    book, sets, marks = builder.families, parent_sets.of_graph(arcs), builder.useless.copy()
    for v in book.listed_children:
        own = sets[v : v + 1]
        if book.allows(builder.stated, v, own)[0] and book.existing(v, own)[0] == ZERO:
            marks[:, v] = True
    return marks & arcs
