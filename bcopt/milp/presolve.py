"""Removing the parent sets and arcs that no optimum needs, where the whole model proves it safe.

Values that a component has deferred are computed here, once it is known which sets can matter.
"""

from typing import NamedTuple

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder, blamed_on
from bcopt.milp.expressions import ColumnSum, Linear
from bcopt.milp.facts import Facts, removable
from bcopt.milp.families import SetCoefficients, check_kept, links
from bcopt.milp.paths import ANY_LENGTH
from bcopt.milp.program import ZERO, Constraints, FamilyColumns
from bcopt.parent_sets import NONE, SetIndex

_TIE = 1e-9  # under a margin, an arc must lose by this share of the largest weight too


class _Kept(NamedTuple):
    """One child's remaining sets, and what each objective's family sums give them."""

    sets: Array
    values: list[Array]
    is_listed: bool


def settle_families(
    builder: Builder, objectives: list[Linear], prune: bool, margin: float | None
) -> tuple[FamilyColumns, Constraints, Constraints]:
    """Give columns to the sets that remain, and return them with the constraints that link them.

    The links of the listed children come last, by themselves. The objectives' family sums become
    ordinary terms.
    """
    book, kept = builder.families, _remaining_sets(builder, objectives, prune, margin)
    is_listed = np.zeros(len(builder.nodes), dtype=bool)
    columns, blocks, of_listed = [np.empty(0, dtype=int)], [], []
    for v, own in kept.items():
        named = book.named(v)
        dropped = book.columns(v, named[SetIndex(own.sets).find(named) == NONE])
        if len(dropped):
            blocks.append(Constraints.of([len(dropped)], dropped, 1.0, 0, 0))
        columns.append(book.settle(v, own.sets))
        (of_listed if own.is_listed else blocks).append(
            links(columns[-1], own.sets, builder.arc[:, v], own.is_listed)
        )
        is_listed[v] = own.is_listed
        for objective, values in zip(objectives, own.values, strict=True):
            objective.sums.append(ColumnSum(columns[-1], values))
    book.listed_children = set(np.flatnonzero(is_listed).tolist())
    for objective in objectives:
        objective.family_sums = []
    children = np.repeat(list(kept), [len(own.sets) for own in kept.values()]).astype(int)
    sets = parent_sets.joined([own.sets for own in kept.values()])
    families = FamilyColumns(np.concatenate(columns), children, sets, is_listed)
    return families, Constraints.stack(blocks), Constraints.stack(of_listed)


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

    book.check_scored(facts)
    kept = {}
    for v in book.children:
        limits.running_stopwatch().check()
        sets, is_listed = book.open_sets(facts, v)
        first, *others = (_Values(objective, v, sets) for objective in objectives)
        if prune and is_listed:
            # Besides the family sums, a set gains what its arcs and its own variable are worth.
            rest, pinned = np.zeros(len(sets)), None
            if len(book.named(v)):
                columns = book.existing(v, sets)
                rest += np.where(columns != ZERO, costs[0][columns], 0.0)
                pinned = constrained[columns] & (columns != ZERO)
            if (arc_costs := np.append(costs[0][builder.arc[:, v]], 0)).any():  # 0 for padding
                rest += sum(arc_costs.take(parents) for parents in sets.T)
            rows, values = first.unbeaten(rest, loose[:, v], pinned, margin)
            if margin is not None and not others and builder.is_constant.any():
                idle = _idle_arcs(builder)[:, v] & loose[:, v]
                needed = ~_tie_without(idle, sets[rows], values + rest[rows], pinned, rows)
                rows, values = rows[needed], values[needed]
        else:
            rows = np.arange(len(sets))
            values = first.at(rows)
        kept[v] = _Kept(sets[rows], [values, *(each.at(rows) for each in others)], is_listed)
        check_kept(sum(len(own.sets) for own in kept.values()))
    return kept


class _Values:
    """What an objective's family sums give one child's open sets, computed only when asked."""

    def __init__(self, objective: Linear, child: int, sets: Array) -> None:
        self._owner, self._sets = objective.owner, sets
        own = [terms for terms in objective.family_sums if terms.child == child]
        # Only the last sum can know what is left to beat, so that should be one that can skip.
        own.sort(key=lambda terms: callable(terms.values) and terms.factor > 0)
        self._sums = [SetCoefficients(terms, sets) for terms in own]

    def at(self, rows: Array | slice, floor: Array | float = -np.inf) -> Array:
        """Return some rows' values. One that is at most its floor may be minus infinity."""
        total = np.zeros(len(self._sets[rows]))
        with blamed_on(self._owner):
            for coefficients in self._sums[:-1]:
                total += coefficients.at(rows)
            if self._sums:
                total += self._sums[-1].at(rows, floor - total)
        return total

    def unbeaten(
        self, rest: Array, loose: Array, pinned: Array | None, margin: float | None
    ) -> tuple[Array, Array]:
        """Return the rows and values of the sets that no subset can replace.

        A swap is safe if neither set is `pinned`, by standing in a constraint, and the parents
        that it removes are all `loose`. Each set gains its `rest` on top of its value.
        """
        values = np.empty(len(rest))

        def gain_of(rows: Array | slice, floor: Array) -> Array:
            values[rows] = own = self.at(rows, floor - rest[rows])
            return own + rest[rows]

        rows = parent_sets.unbeaten(self._sets, gain_of, loose, margin, pinned)[0]
        return rows, values[rows]


def _idle_arcs(builder: Builder) -> Array:
    """Mark the arcs to and from constant columns. A listing takes one only if it is priced."""
    return builder.is_constant | builder.is_constant[:, None]


def _tie_without(
    idle: Array, sets: Array, gains: Array, pinned: Array | None, rows: Array
) -> Array:
    """Mark the sets that hold an `idle` parent, and gain just as much without those."""
    is_free = np.ones(len(sets), dtype=bool) if pinned is None else ~pinned[rows]
    twins = SetIndex(sets).find(np.sort(np.where(np.append(idle, False)[sets], NONE, sets), axis=1))
    has_twin = (twins != NONE) & (twins != np.arange(len(sets))) & is_free & is_free[twins]
    return has_twin & np.isclose(gains, gains[twins], rtol=_TIE, atol=0)


def loose_arcs(
    builder: Builder, constraints: Constraints, facts: Facts, costs: list[Array]
) -> Array:
    """Mark the arcs whose removal can break no constraint, those still to be generated included."""
    none = np.zeros(builder.arc.shape, dtype=bool)
    if not all(rule.monotone for rule in builder.rules):
        return none
    is_about_leaving, sources = _about_leaving(builder, constraints)
    others = constraints.take(~is_about_leaving) if len(sources) else constraints
    may_fall = removable(others, builder.register.count)
    may_fall[builder.arc[sources]] = False
    # Removing an arc can only lower a path's variable, which is safe if nothing holds that up.
    paths = np.fromiter(builder.paths.read.values(), dtype=int)
    wanted = ~may_fall[paths] | (facts.lower[paths] > 0)
    for cost in costs:
        wanted |= cost[paths] > 0
    if (wanted & (facts.upper[paths] > 0)).any():
        return none
    return may_fall[builder.arc] & ~facts.required


def _about_leaving(builder: Builder, constraints: Constraints) -> tuple[Array, Array]:
    """Mark the constraints Σ_v R[u, v] ≥ 1 over every other node v, and return their sources u.

    Such a constraint only asks that some arc leave u, so it needs none of the other arcs.
    """
    if not builder.paths.read:
        return np.zeros(constraints.height, dtype=bool), np.empty(0, dtype=int)
    source = np.full(builder.register.count, NONE, dtype=float)
    for (k, u, _), column in builder.paths.read.items():
        source[column] = u if k == ANY_LENGTH else NONE
    entries = np.where(constraints.matrix.data == 1, source[constraints.matrix.indices], NONE)
    lowest, highest = (constraints.per_row(entries, end, NONE) for end in (np.minimum, np.maximum))
    marks = (lowest == highest) & (lowest != NONE) & (constraints.lengths == len(builder.nodes) - 1)
    marks &= (constraints.lower == 1) & (constraints.upper == np.inf)
    return marks, lowest[marks].astype(int)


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
        is_idle = _idle_arcs(builder) & (first == 0) & unwanted
        unwanted = is_idle | (first < -margin - _TIE * np.abs(first).max())
    return unwanted & loose_arcs(builder, constraints, facts, costs)


def pruned_arcs(builder: Builder, arcs: Array) -> Array:
    """Mark the arcs of a structure that pruning may have taken from the program.

    They are those that were closed as useless, and those of a parent set that the constraints allow
    but that has no variable. The structure loses nothing if it does without some of them.
    """
    book, sets, marks = builder.families, parent_sets.of_graph(arcs), builder.useless.copy()
    for v in book.listed_children:
        own = sets[v : v + 1]
        if book.allows(builder.stated, v, own)[0] and book.existing(v, own)[0] == ZERO:
            marks[:, v] = True
    return marks & arcs
