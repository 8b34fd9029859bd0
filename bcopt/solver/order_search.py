"""The closer that runs the dynamic program over orders, as beam searches of growing width.

It solves the model without the constraints that couple one node's parents to another's, and without
lazy rules. That is a relaxation, so its optimum is a dual bound. If that optimum also passes the
recheck, it is optimal for the whole model. `dynamic_program.py` has the search itself.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.facts import SETTLED, Facts, children_of_rows
from bcopt.milp.families import consistent, count, possible
from bcopt.milp.program import Program
from bcopt.parent_sets import NONE, SetIndex
from bcopt.solver.dynamic_program import (
    BIT,
    MOST_NODES,
    BeamSearch,
    ClusterDuals,
    Families,
    LowerBound,
    TooLarge,
)
from bcopt.solver.engine import Engine, Proposal
from bcopt.solver.family_cuts import Cluster
from bcopt.solver.recheck import SUM_ERROR
from bcopt.solver.relaxation import Duals
from bcopt.solver.solution import Stop

_MOST_LISTED = 500_000  # the most parent sets to enumerate for children that are not listed
_MOST_CELLS = 20_000_000  # the largest matrix of one child's constraints by its parent sets
_STATE_WORK = 1_000  # work units (see `Context.work`) for one state
_LEAST_DUAL = 1e-9  # in the solver's units
# Group sizes for the pattern databases. A database doubles with each node: 16 nodes take 0.04
# seconds, and 20 take a second and 170 MB.
GROUP, LARGE_GROUP = 16, 20
# Building this many database entries takes as long as the cutting planes spend per parent set.
_ENTRIES_PER_SET = 256
BEAMS = (100, 1_000, 10_000)  # the widths of the beam searches before the exact one
WIDEST = 1_000_000  # states in one layer, which with their successors take about 300 MB
# Thresholds on the share of the gap that the widest of the BEAMS closes. Below the first, larger
# groups pay for themselves. Below the second, the exact search seldom finishes, and is skipped.
_DOUBTFUL, _HOPELESS = 0.5, 0.2
# With more than _NARROW nodes and at most _SPARSE parent sets, so many states tie that branch and
# bound is faster.
_NARROW, _SPARSE = 45, 2_500
# The root's duals are good enough once _ROUNDS rounds of cuts raise the LP's lower bound on the
# cost by less than the share _STALL.
_ROUNDS, _STALL = 5, 0.01


class OrderProblem:
    """The input to the dynamic program: each child's feasible parent sets, with their costs.

    A set is feasible if it meets the constraints on its child alone. `is_coupled` says whether the
    model has other constraints or variables, which this problem ignores. A set's cost is its loss
    against its child's best set, so a network's value is `top` minus its cost, in the solver's
    units. A set may be left out if a subset beats it by more than `slack`.
    """

    def __init__(self, program: Program, cost: Array, slack: float) -> None:
        self.program, nodes = program, len(program.arc)
        facts = _facts(program)
        own = [_open_sets(program, facts, v) for v in range(nodes)]
        self.children = np.repeat(np.arange(nodes), [len(sets) for sets, _ in own])
        self.sets = parent_sets.joined([sets for sets, _ in own])
        self._columns = np.concatenate([columns for _, columns in own])
        allowed, self.is_coupled = self._meeting_their_constraints()
        gains, every = self.gains(cost), np.ones(nodes, dtype=bool)
        # If one pattern database covers all the nodes, pruning the sets costs more than it saves.
        for v in range(0 if fits_one_table(program) else nodes):
            rows = np.flatnonzero(allowed & (self.children == v))
            allowed[rows] = ~parent_sets.dominated(self.sets[rows], gains[rows], every, slack)
        best, rows = np.full(nodes, -np.inf), np.flatnonzero(allowed)
        np.maximum.at(best, self.children[rows], gains[rows])
        self.top = float(best.sum())  # minus infinity if a node has no set left
        masks = np.append(BIT, np.uint64(0))[self.sets[rows]].sum(axis=1, dtype=np.uint64)
        children = self.children[rows]
        # A required ancestor must be placed first, as a parent must.
        ancestors = BIT[:nodes] @ program.ancestry.required.astype(np.uint64)
        masks |= np.bitwise_or.reduce(np.append(ancestors, np.uint64(0))[self.sets[rows]], axis=1)
        masks |= ancestors[children]
        self.families = Families(nodes, children, masks, best[children] - gains[rows], rows)

    @staticmethod
    def can_hold(program: Program, cost: Array) -> bool:
        """Say whether the objective is on parent sets and arcs alone, and few enough are open."""
        if len(program.arc) > MOST_NODES or cost[program.own_columns].any():
            return False
        facts, unlisted = _facts(program), np.flatnonzero(~program.families.is_listed).tolist()
        return sum(count(facts, v) for v in unlisted) <= _MOST_LISTED

    def gains(self, cost: Array) -> Array:
        """Return what each parent set adds to an objective, by its own column and its arcs."""
        return self._incidence.T @ cost

    def arcs(self, rows: Array) -> Array:
        """Return the adjacency matrix of the network with these parent sets."""
        return parent_sets.to_graph(self.sets[rows], self.children[rows])

    def solution(self, rows: Array) -> Array:
        """Return the network with these parent sets as columns, with all others at lower bounds."""
        x = np.where(np.isfinite(self.program.lower), self.program.lower, 0)
        x[self._incidence[:, rows].indices] = 1
        return x

    @cached_property
    def _incidence(self) -> csc_array:
        """For each parent set, the columns that it sets to 1."""
        arcs = np.where(
            self.sets == NONE, NONE, self.program.arc[self.sets, self.children[:, None]]
        )
        columns = np.column_stack([arcs, self._columns])
        starts = np.append(0, np.cumsum((columns != NONE).sum(axis=1)))
        entries = np.ones(starts[-1]), columns[columns != NONE], starts
        return csc_array(entries, (self.program.width, len(columns)))

    def _meeting_their_constraints(self) -> tuple[Array, bool]:
        """Mark the sets that meet the constraints on their child alone, and return `is_coupled`."""
        program, constraints = self.program, self.program.constraints
        free, children = program.lower < program.upper, children_of_rows(program, constraints)
        unsettled = children != SETTLED
        allowed = np.ones(len(self.children), dtype=bool)
        for v in range(len(program.arc)):
            local, rows = children == v, self.children == v
            if local.any() and local.sum() * rows.sum() <= _MOST_CELLS:
                own = constraints.take(local)
                fixed = own.activity(np.where(free, 0, program.lower))[:, None]
                matrix = own.with_coefficients(own.matrix.data * free[own.matrix.indices]).matrix
                activity = (matrix @ self._incidence[: own.width, rows]).toarray() + fixed
                excess = np.maximum(own.lower[:, None] - activity, activity - own.upper[:, None])
                allowed[rows] = (excess <= SUM_ERROR * own.largest()[:, None]).all(axis=0)
                unsettled &= ~local
        return allowed, bool(
            unsettled.any() or (free & program.own_columns).any() or program.depth_limits
        )


class PatternDatabases:
    """The families that reduced-cost fixing leaves under a cost limit, and their heuristic h.

    `size` is the most nodes in a group, and `least` is the lower bound on a whole network's cost.
    """

    def __init__(
        self,
        families: Families,
        duals: ClusterDuals,
        limit: float,
        size: int,
        check: Callable[[], float],
    ) -> None:
        self.families, self._duals = duals.fix_by_reduced_cost(families, limit), duals
        groups = duals.groups(families.nodes, size)
        self.bound = LowerBound.of(self.families, duals, groups, check)
        self.least = self.bound.of_all

    def within(self, limit: float) -> Families:
        return self._duals.fix_by_reduced_cost(self.families, limit)


class Optima(NamedTuple):
    """What a second objective needs to search among the networks that cost at most cost + slack."""

    problem: OrderProblem
    tables: PatternDatabases
    cost: float
    slack: float


class OrderSearch:
    """Beam searches of growing width, until one drops no state that could beat the best network."""

    phase = "orders"

    def __init__(self) -> None:
        self._problem: OrderProblem | None = None

    def can_take_over(self, engine: Engine, bounds: list[float]) -> bool:
        """Say whether the root's duals are good enough to pause the cutting-plane loop."""
        if engine.state.is_second:
            return self.applies(engine)
        is_small = fits_one_table(engine.program)
        if not ((is_small or len(bounds) > _ROUNDS) and self.applies(engine)):
            return False
        problem = self._problem_of(engine)
        if is_small and not problem.is_coupled:
            return True
        return len(bounds) > _ROUNDS and bounds[-_ROUNDS - 1] - bounds[-1] < _STALL * (
            problem.top - bounds[-1]
        )

    def applies(self, engine: Engine) -> bool:
        state, program = engine.state, engine.program
        if state.needs_safe_bounds or not (state.settings.uses("orders") and state.backend.warm):
            return False
        if engine.state.is_second:
            on_families = not state.objective.cost[program.own_columns].any()
            return on_families and state.context.orders is not None
        if program.ancestry.has_wanted_paths and state.context.relaxed_bound < np.inf:
            return False
        if program.is_forest:
            return False  # the relaxation of a forest is exact already
        is_sparse = np.count_nonzero(program.upper[program.families.columns]) <= _SPARSE
        if len(program.arc) > _NARROW and is_sparse:
            return False
        return OrderProblem.can_hold(program, state.objective.cost)

    def close(self, engine: Engine) -> None:
        engine.log.begin_round("orders")
        try:
            if engine.state.is_second:
                self._best_of_the_optima(engine, engine.state.context.orders)
            else:
                self._prove(engine, self._problem_of(engine))
        except TooLarge:
            engine.log.note("the search over orders has too many states, and hands over")

    def _problem_of(self, engine: Engine) -> OrderProblem:
        state = engine.state
        if self._problem is None:
            self._problem = OrderProblem(engine.program, state.objective.cost, 4 * state.tolerance)
        return self._problem

    def _prove(self, engine: Engine, problem: OrderProblem) -> None:
        state, log, duals = engine.state, engine.log, cluster_duals(engine.duals)
        if problem.top == -np.inf:
            raise Stop("infeasible")
        upper = problem.top - state.value  # the cost of the best network so far

        def tables_of(size: int) -> PatternDatabases:
            limit = upper + 4 * state.tolerance  # ties stay, for a second objective
            return PatternDatabases(problem.families, duals, limit, size, engine.time_left)

        tables = tables_of(LARGE_GROUP if fits_one_table(engine.program) else GROUP)
        for width in (*BEAMS, WIDEST):
            limit, is_last = upper - state.tolerance / 2, width == WIDEST
            families = tables.within(limit)
            found = BeamSearch(
                families, tables.bound, limit, width, engine.time_left, None, is_last
            )
            log.states += found.states
            state.context.work += _STATE_WORK * found.states
            if found.cost < upper:
                upper = found.cost
                self._offer(engine, problem, families.rows[found.best()])
            least = max(min(found.least_dropped, upper), tables.least)
            if least == np.inf:
                raise Stop("infeasible")
            state.take_bound(problem.top - least, "orders")
            if state.closed and problem.top - least <= state.value + state.tolerance:
                state.context.orders = Optima(
                    problem, tables, problem.top - state.value, 2 * state.tolerance
                )
            # Under coupling constraints, another closer's dual bound may already be as tight as
            # this relaxation can give.
            if state.closed or problem.top - upper >= state.bound - state.tolerance:
                return
            if width == BEAMS[-1]:
                share = (least - tables.least) / (upper - tables.least)
                is_dense = problem.families.nodes <= LARGE_GROUP
                if not is_dense and share < _HOPELESS:
                    return
                if is_dense or share < _DOUBTFUL:
                    tables = tables_of(LARGE_GROUP)

    def _best_of_the_optima(self, engine: Engine, optima: Optima) -> None:
        """Maximise the second objective lexicographically, over all the optima of the first."""
        state, (problem, tables, first, slack) = engine.state, optima
        families = tables.within(first + slack)
        found = BeamSearch(
            families, tables.bound, first + slack, WIDEST, engine.time_left, slack, True
        )
        engine.log.states += found.states
        if found.cost < np.inf:
            gains = problem.gains(state.objective.cost)[families.rows]
            best = found.best_by(gains)
            self._offer(engine, problem, families.rows[best])
            state.take_bound(float(gains[best].sum()), "orders")

    def _offer(self, engine: Engine, problem: OrderProblem, rows: Array) -> None:
        """Offer a network, or if it breaks a constraint, let the heuristics start from it."""
        value = engine.state.value
        engine.try_out(Proposal("orders", problem.arcs(rows), fixes_arcs=True))
        if engine.state.value == value:
            engine.run_heuristics(problem.solution(rows))


def fits_one_table(program: Program) -> bool:
    """Say whether one pattern database of all the nodes is faster than cuts and smaller groups."""
    nodes, sets = len(program.arc), len(program.families.columns)
    return nodes <= GROUP or (nodes <= LARGE_GROUP and 2**nodes <= _ENTRIES_PER_SET * sets)


def cluster_duals(duals: Duals | None) -> ClusterDuals:
    """Collect the positive duals of the LP rows that are labelled as cluster inequalities."""
    found = [
        (BIT[cluster.members].sum(), j, dual)
        for cluster, dual in (zip(duals.labels, duals.row_duals, strict=True) if duals else ())
        if isinstance(cluster, Cluster) and dual > _LEAST_DUAL
        for j in cluster.js
    ]
    kinds = np.uint64, np.uint8, float
    return ClusterDuals(
        *(np.array([each[i] for each in found], kind) for i, kind in enumerate(kinds))
    )


def _facts(program: Program) -> Facts:
    attributes, lower, upper = len(program.max_parents), program.lower, program.upper
    max_parents = np.append(program.max_parents, program.max_family[attributes:])
    allowed, required = upper[program.arc] > 0, lower[program.arc] > 0
    return Facts(lower, upper, allowed, required, max_parents, program.max_family, attributes)


def _open_sets(program: Program, facts: Facts, child: int) -> tuple[Array, Array]:
    """Return the parent sets that the bounds leave to a child, and the column of each, or NONE."""
    own = program.families.children == child
    columns, sets = program.families.columns[own], program.families.sets[own]
    required = columns[program.lower[columns] > 0]
    if not program.families.is_listed[child]:
        named, sets = SetIndex(sets), possible(facts, child, None)
        columns = np.append(columns, NONE)[named.find(sets)]
    is_open = consistent(facts, child, sets) & (np.append(program.upper, 1)[columns] > 0)
    for column in required:
        is_open &= columns == column
    return sets[is_open], columns[is_open]
