"""Scoring each child's parent sets, and pruning the dominated ones.

A parent set is dominated if a subset scores at least as well (Teyssier and Koller, 2005; de Campos
and Ji, 2011). It is pruned only if the compiled constraints show that replacing it by that subset
always stays feasible.

Values that a component has deferred are computed here. Each set comes with a *floor*, the value
that it must beat to survive, so a score can skip a set whose upper bound is no higher.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.milp.ancestry import out_arc_constraints, wanted_paths
from bcopt.milp.builder import Builder, blamed_on
from bcopt.milp.expressions import Linear
from bcopt.milp.facts import Facts, removable
from bcopt.milp.families import FamilySum, SetCoefficients, consistent
from bcopt.milp.program import ZERO, Constraints
from bcopt.parent_sets import NONE, POSITION, SetIndex
from bcopt.scores.local import ChildScores, joint_bound

TIE = 1e-9  # values that differ by less than this share are equal
_RESERVE_FROM = 3_000  # parent sets; with fewer, all that cannot be pruned get a variable at once
# Scoring gives up once it has taken this multiple of the time allowed for the children so far. The
# first children are the slowest, since later ones reuse their counts.
_SLOW_START = 4


class Reductions(NamedTuple):
    """What may be left out of a model."""

    prunes: bool = False
    reserves: bool = False
    margin: float | None = None  # keep every structure within this of the optimum, for a listing
    starts: Sequence[Array] = ()  # adjacency matrices, whose sets never wait in the reserve
    pools: bool = False  # whether to start from the smallest sets only, as `solver/pool.py` does
    seconds: float = np.inf  # the time limit for scoring, past which it raises TimeoutError
    # A limit on the sets that get a variable, in place of the usual one.
    most_kept: int | None = None


class Scored(NamedTuple):
    """Some of one child's parent sets, with their coefficients in each objective."""

    sets: Array
    values: list[Array]
    leads: Array  # 0 where nothing was pruned, and infinity for a set that is kept despite its lead

    def take(self, rows: Array) -> "Scored":
        return Scored(self.sets[rows], [each[rows] for each in self.values], self.leads[rows])


class Scoring:
    """Scores each child's open sets, from the smallest up, and prunes as it goes."""

    def __init__(self, builder: Builder, objectives: list[Linear], reductions: Reductions) -> None:
        self.builder, self._book, self._reductions = builder, builder.families, reductions
        self._objectives = [copy(objective) for objective in objectives]
        constraints, self.facts = builder.constraints(), builder.facts()
        facts, book = self.facts, self._book
        costs = [objective.dense(builder.register.count) for objective in objectives]
        self._cost, self._is_removable = (
            costs[0],
            removable_arcs(builder, constraints, facts, costs),
        )
        # A lazy rule may put any variable that was read into a constraint.
        self._is_constrained = (facts.lower == facts.upper) | bool(builder.rules)
        self._is_constrained[constraints.matrix.indices] = True
        # A set that ties on the first objective may win on the second.
        self._margin = (
            0.0 if reductions.margin is None and len(objectives) > 1 else reductions.margin
        )
        if not reductions.pools:
            book.check_scored(facts)
        self._began = limits.clock()

        nodes = range(len(builder.nodes))
        may_be_needed = facts.allowed & ~facts.required & ~self._is_removable
        self.reserves = bool(
            reductions.reserves
            and not reductions.pools
            and may_be_needed.any()
            and sum(book.open_count(facts, v) for v in nodes) > _RESERVE_FROM
            and all(book.is_listed(facts, v) for v in nodes)
        )

    def kept(self, v: int) -> tuple[Scored, bool]:
        """Return the sets of a child that get a variable now, and whether it can take no other."""
        if self._reductions.pools:
            smallest = np.flatnonzero(self.facts.required[:, v]).astype(POSITION)[None]
            return self.scored(v, parent_sets.joined([smallest, self._book.named(v)])), True
        stopwatch, share = (
            limits.running_stopwatch(),
            _SLOW_START * (v + 1) / len(self.builder.nodes),
        )
        deadline = stopwatch.deadline
        stopwatch.deadline = min(deadline, self._began + min(share, 1) * self._reductions.seconds)
        try:
            stopwatch.check()
            return self._kept_of_all(v)
        finally:
            stopwatch.deadline = deadline

    def scored(self, v: int, sets: Array) -> Scored:
        """Score those of some sets that are distinct, and open to the child."""
        rows = SetIndex(sets).distinct() if len(sets) > 1 else np.arange(len(sets))
        return self._scored(v, sets, rows[consistent(self.facts, v, sets[rows])])

    def quick_scorer(self, v: int) -> Callable[[Array, Array], Array]:
        """Return a function ``(sets, floor)`` that gives each set's value in the first objective.

        A set's members may be in any order. For a set that does not beat its floor, the function
        may answer minus infinity.
        """
        scores, factor = self._built_in(v)
        arc_costs = np.append(self._cost[self.builder.arc[:, v]], 0)  # 0 for padding
        unchecked = scores._unchecked() if scores else None
        if unchecked and factor == 1 and not arc_costs.any():
            return unchecked

        def terms(sets: Array, floor: Array) -> Array:
            rest = arc_costs[sets].sum(axis=1)
            if unchecked:
                return factor * unchecked(sets, (floor - rest) / factor) + rest
            values = _Values(self._objectives[0], v, np.sort(sets, axis=1))
            return values.at(slice(None), floor - rest) + rest

        return terms

    def scale(self) -> tuple[float, float]:
        """Return the size of a nat in the first objective, and the share of regression nodes.

        The size is 0 if some child's score is not a built-in one.
        """
        own = [self._built_in(v) for v in range(len(self.builder.nodes))]
        regressions = sum(bool(scores and scores._is_regression) for scores, _ in own)
        return min(factor for _, factor in own), regressions / len(own)

    def rows(self) -> int:
        """Return how many rows a built-in score reads. Any other counts as reading very many."""
        scores, _ = self._built_in(0)
        return len(scores.data) if scores else sys.maxsize

    def joint_bound(self) -> float:
        """Return a dual bound on the first objective that needs no set scored, or infinity."""
        own = [self._built_in(v) for v in range(len(self.builder.nodes))]
        children, factors, cost = [x for x, _ in own if x], {x for _, x in own}, self._cost
        if len(children) < len(own) or len(factors) > 1:
            return np.inf
        others = cost[cost != 0] @ np.where(cost > 0, self.facts.upper, self.facts.lower)[cost != 0]
        return float(factors.pop() * joint_bound(children) + others + self._objectives[0].constant)

    def _built_in(self, v: int) -> tuple[ChildScores | None, float]:
        """Return a child's built-in score and its factor, if that is its only family sum."""
        match self._sums[v]:
            case [FamilySum(_, None, ChildScores(score=str()) as scores, factor)] if factor > 0:
                return scores, factor
        return None, 0.0

    @cached_property
    def _sums(self) -> dict[int, list[FamilySum]]:
        by_child = defaultdict(list)
        for terms in self._objectives[0].family_sums:
            by_child[terms.child].append(terms)
        return by_child

    def _kept_of_all(self, v: int) -> tuple[Scored, bool]:
        sets, is_listed = self._book.open_sets(self.facts, v)
        if not (self._reductions.prunes and is_listed):
            return self._scored(v, sets, np.arange(len(sets))), is_listed
        if not self.reserves:
            return self._unbeaten(v, sets, self._is_removable[:, v], self._margin), True
        # Besides the undominated sets, keep the single parents and the starts' sets. With the
        # single parents, a chain through all the nodes can meet any consistent required paths.
        best = self._unbeaten(v, sets, ~self.facts.required[:, v], self._margin)
        starts = [parent_sets.of_graph(start[:, v : v + 1]) for start in self._reductions.starts]
        is_single = parent_sets.sizes(sets) <= self.facts.required[:, v].sum() + 1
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
        """Score the open sets of a child whose lead is at most `lead`."""
        limits.running_stopwatch().check()
        sets, _ = self._book.open_sets(self.facts, v)
        return self._unbeaten(v, sets, ~self.facts.required[:, v], lead)

    def _unbeaten(self, v: int, sets: Array, may_drop: Array, margin: float | None) -> Scored:
        # Besides the family sums, a set gains what its arcs and its own variable are worth.
        builder, rest, pinned = self.builder, np.zeros(len(sets)), None
        if len(named := self._book.named(v)):
            columns = np.append(self._book.columns(v, named), ZERO)[SetIndex(named).find(sets)]
            rest += np.where(columns != ZERO, self._cost[columns], 0.0)
            pinned = (self._is_constrained[columns] | self.reserves) & (columns != ZERO)
        if (arc_costs := np.append(self._cost[builder.arc[:, v]], 0)).any():  # 0 for padding
            rest += sum(arc_costs.take(parents) for parents in sets.T)
        rows, values, leads = _Values(self._objectives[0], v, sets).unbeaten(
            rest, may_drop, pinned, margin
        )
        if self._reductions.margin is not None and builder.is_constant.any():
            idle = idle_arcs(builder)[:, v] & self._is_removable[:, v]
            needed = ~_tie_without(idle, sets[rows], values + rest[rows], pinned, rows)
            rows, values, leads = rows[needed], values[needed], leads[needed]
        return self._scored(v, sets, rows, values)._replace(leads=leads)

    def _scored(self, v: int, sets: Array, rows: Array, *known: Array) -> Scored:
        others = self._objectives[len(known) :]
        values = [*known, *(_Values(each, v, sets).at(rows) for each in others)]
        return Scored(sets[rows], values, np.zeros(len(rows)))


class _Values:
    """The coefficients of one child's open sets in an objective, computed on demand."""

    def __init__(self, objective: Linear, child: int, sets: Array) -> None:
        self._owner, self._sets = objective.owner, sets
        own = [terms for terms in objective.family_sums if terms.child == child]
        # Only the last sum can be given a floor, so put last one that can use it to skip sets.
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
        self, rest: Array, may_drop: Array, pinned: Array | None, margin: float | None
    ) -> tuple[Array, Array, Array]:
        """Return the rows, values and leads of the undominated sets.

        A subset may replace a set only if neither is `pinned` (its variable appears in a
        constraint), and every parent that it drops is marked in `may_drop`. Each set gains its
        `rest` on top of its value.
        """
        values = np.empty(len(rest))

        def gain_of(rows: Array | slice, floor: Array) -> Array:
            values[rows] = own = self.at(rows, floor - rest[rows])
            return own + rest[rows]

        rows, leads = parent_sets.unbeaten(self._sets, gain_of, may_drop, margin, pinned)
        return rows, values[rows], leads


def idle_arcs(builder: Builder) -> Array:
    """Mark the arcs to and from constant columns. A listing uses one only if it has a cost."""
    return builder.is_constant | builder.is_constant[:, None]


def _tie_without(
    idle: Array, sets: Array, gains: Array, pinned: Array | None, rows: Array
) -> Array:
    """Mark the sets that hold an `idle` parent, and gain just as much without those."""
    is_free = np.ones(len(sets), dtype=bool) if pinned is None else ~pinned[rows]
    twins = SetIndex(sets).find(np.sort(np.where(np.append(idle, False)[sets], NONE, sets), axis=1))
    has_twin = (twins != NONE) & (twins != np.arange(len(sets))) & is_free & is_free[twins]
    return has_twin & np.isclose(gains, gains[twins], rtol=TIE, atol=0)


def removable_arcs(
    builder: Builder, constraints: Constraints, facts: Facts, costs: list[Array]
) -> Array:
    """Mark the arcs whose removal can break no constraint, those still to be generated included."""
    none = np.zeros(builder.arc.shape, dtype=bool)
    if not all(rule.monotone for rule in builder.rules):
        return none
    # Removing an arc can only lower a path's variable, which is safe if nothing holds that up.
    if wanted_paths(builder, constraints, costs).any():
        return none
    is_out_arc, sources = out_arc_constraints(builder, constraints)
    others = constraints.take(~is_out_arc) if len(sources) else constraints
    may_fall = removable(others, builder.register.count)
    may_fall[builder.arc[sources]] = False
    return may_fall[builder.arc] & ~facts.required
