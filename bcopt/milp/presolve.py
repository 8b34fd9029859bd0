"""Removing the parent sets and arcs that no optimum needs, where the whole model proves it safe.

Values that a component has deferred are computed here, once it is known which sets can matter.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.milp.ancestry import about_leaving, wanted_paths
from bcopt.milp.builder import Builder, blamed_on
from bcopt.milp.expressions import ColumnSum, Linear
from bcopt.milp.facts import Facts, removable
from bcopt.milp.families import SetCoefficients, check_kept, links
from bcopt.milp.program import ZERO, Constraints, FamilyColumns
from bcopt.milp.reserve import Reserve, Scored
from bcopt.parent_sets import NONE, SetIndex

_TIE = 1e-9  # under a margin, an arc must lose by this share of the largest weight too


_RESERVE_FROM = 3_000  # parent sets; with fewer, all that cannot be pruned get a variable at once


class Reductions(NamedTuple):
    """What may be left out of a model."""

    prunes: bool = False
    reserves: bool = False
    margin: float | None = None  # keep every structure so near the optimum, and not just an optimum
    starts: Sequence[Array] = ()  # adjacency matrices, whose sets never wait in the reserve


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
        scoring = _Scoring(builder, objectives, reductions)
        for v in book.children:
            kept[v], is_listed[v] = scoring.kept(v)
            check_kept(sum(len(own.sets) for own in kept.values()))

    columns, blocks, of_listed = [np.empty(0, dtype=int)], [], []
    for v, own in kept.items():
        named = book.named(v)
        dropped = book.columns(v, named[SetIndex(own.sets).find(named) == NONE])
        if len(dropped):
            blocks.append(Constraints.of([len(dropped)], dropped, 1.0, 0, 0))
        columns.append(book.settle(v, own.sets))
        linking = links(columns[-1], own.sets, builder.arc[:, v], is_listed[v])
        (of_listed if is_listed[v] else blocks).append(linking)
        for objective, values in zip(objectives, own.values, strict=True):
            objective.sums.append(ColumnSum(columns[-1], values))
    book.listed_children = set(np.flatnonzero(is_listed).tolist())
    for objective in objectives:
        objective.family_sums = []
    children = np.repeat(list(kept), [len(own.sets) for own in kept.values()]).astype(int)
    sets = parent_sets.joined([own.sets for own in kept.values()])
    families = FamilyColumns(np.concatenate(columns), children, sets, is_listed)
    if kept and scoring.reserves:
        leads = np.concatenate([own.leads for own in kept.values()])
        reserve = Reserve(builder, scoring.up_to, families.columns[leads == np.inf])
    return Settled(families, Constraints.stack(blocks), Constraints.stack(of_listed), reserve)


class _Scoring:
    """Scores each child's open sets, from the smallest up, and prunes as it goes."""

    def __init__(self, builder: Builder, objectives: list[Linear], reductions: Reductions) -> None:
        self._builder, self._book, self._reductions = builder, builder.families, reductions
        self._objectives = [copy(objective) for objective in objectives]
        constraints, self._facts = builder.constraints(), builder.facts()
        facts, book = self._facts, self._book
        costs = [objective.dense(builder.register.count) for objective in objectives]
        self._cost, self._loose = costs[0], loose_arcs(builder, constraints, facts, costs)
        # A lazy rule may put any variable that was read into a constraint.
        self._is_constrained = (facts.lower == facts.upper) | bool(builder.rules)
        self._is_constrained[constraints.matrix.indices] = True
        # A set that ties on the first objective may win on the second.
        self._margin = (
            0.0 if reductions.margin is None and len(objectives) > 1 else reductions.margin
        )
        book.check_scored(facts)

        nodes = range(len(builder.nodes))
        may_be_needed = facts.allowed & ~facts.required & ~self._loose
        self.reserves = bool(
            reductions.reserves
            and may_be_needed.any()
            and sum(book.open_count(facts, v) for v in nodes) > _RESERVE_FROM
            and all(book.is_listed(facts, v) for v in nodes)
        )

    def kept(self, v: int) -> tuple[Scored, bool]:
        """Return the sets of a child that get a variable now, and whether it can take no other."""
        limits.running_stopwatch().check()
        sets, is_listed = self._book.open_sets(self._facts, v)
        if not (self._reductions.prunes and is_listed):
            return self._scored(v, sets, np.arange(len(sets))), is_listed
        if not self.reserves:
            return self._unbeaten(v, sets, self._loose[:, v], self._margin), True
        # With the single parents, a chain through all the nodes can meet any required paths.
        best = self._unbeaten(v, sets, ~self._facts.required[:, v], self._margin)
        starts = [parent_sets.of_graph(start[:, v : v + 1]) for start in self._reductions.starts]
        is_single = parent_sets.sizes(sets) <= self._facts.required[:, v].sum() + 1
        rows = np.append(
            np.flatnonzero(is_single),
            SetIndex(sets).find(parent_sets.joined(starts)) if starts else [],
        )
        rows = np.unique(rows[rows != NONE]).astype(int)
        more = self._scored(v, sets, rows[SetIndex(best.sets).find(sets[rows]) == NONE])
        values = [np.append(*pair) for pair in zip(best.values, more.values, strict=True)]
        return Scored(
            np.vstack([best.sets, more.sets]), values, np.append(best.leads, more.leads + np.inf)
        ), True

    def up_to(self, v: int, lead: float) -> Scored:
        limits.running_stopwatch().check()
        sets, _ = self._book.open_sets(self._facts, v)
        return self._unbeaten(v, sets, ~self._facts.required[:, v], lead)

    def _unbeaten(self, v: int, sets: Array, loose: Array, margin: float | None) -> Scored:
        # Besides the family sums, a set gains what its arcs and its own variable are worth.
        builder, rest, pinned = self._builder, np.zeros(len(sets)), None
        if len(named := self._book.named(v)):
            columns = np.append(self._book.columns(v, named), ZERO)[SetIndex(named).find(sets)]
            rest += np.where(columns != ZERO, self._cost[columns], 0.0)
            pinned = (self._is_constrained[columns] | self.reserves) & (columns != ZERO)
        if (arc_costs := np.append(self._cost[builder.arc[:, v]], 0)).any():  # 0 for padding
            rest += sum(arc_costs.take(parents) for parents in sets.T)
        rows, values, leads = _Values(self._objectives[0], v, sets).unbeaten(
            rest, loose, pinned, margin
        )
        if self._reductions.margin is not None and builder.is_constant.any():
            idle = _idle_arcs(builder)[:, v] & self._loose[:, v]
            needed = ~_tie_without(idle, sets[rows], values + rest[rows], pinned, rows)
            rows, values, leads = rows[needed], values[needed], leads[needed]
        return self._scored(v, sets, rows, values)._replace(leads=leads)

    def _scored(self, v: int, sets: Array, rows: Array, *known: Array) -> Scored:
        others = self._objectives[len(known) :]
        values = [*known, *(_Values(each, v, sets).at(rows) for each in others)]
        return Scored(sets[rows], values, np.zeros(len(rows)))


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
    ) -> tuple[Array, Array, Array]:
        """Return the rows, values and leads of the sets that no subset can replace.

        A swap is safe if neither set is `pinned`, by standing in a constraint, and the parents
        that it removes are all `loose`. Each set gains its `rest` on top of its value.
        """
        values = np.empty(len(rest))

        def gain_of(rows: Array | slice, floor: Array) -> Array:
            values[rows] = own = self.at(rows, floor - rest[rows])
            return own + rest[rows]

        rows, leads = parent_sets.unbeaten(self._sets, gain_of, loose, margin, pinned)
        return rows, values[rows], leads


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
    # Removing an arc can only lower a path's variable, which is safe if nothing holds that up.
    if wanted_paths(builder, constraints, costs).any():
        return none
    is_about_leaving, sources = about_leaving(builder, constraints)
    others = constraints.take(~is_about_leaving) if len(sources) else constraints
    may_fall = removable(others, builder.register.count)
    may_fall[builder.arc[sources]] = False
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
