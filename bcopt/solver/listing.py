"""Enumerating the k best structures, or all within a margin, once the optimum is proved.

If no constraint couples two children, the dynamic program over orders enumerates them, in beam
searches with a growing margin. Otherwise best-first branch and bound does. It finds the structures
in order of value, and removes each one that it has listed by a no-good cut.
"""

import heapq
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.equivalence import Equivalence
from bcopt.milp.finish import equivalence
from bcopt.milp.program import Constraints, Inequality, Program
from bcopt.solver.closers import CuttingPlanes, Decision, Node, SearchTree
from bcopt.solver.dynamic_program import BeamSearch, TooLarge
from bcopt.solver.engine import Answer, Engine
from bcopt.solver.maximise import parts_for, reason_for
from bcopt.solver.numerics import ScaledObjective
from bcopt.solver.order_search import GROUP, WIDEST, OrderProblem, PatternDatabases, cluster_duals
from bcopt.solver.relaxation import Cuts
from bcopt.solver.solution import Solution, Stop
from bcopt.solver.solve import Solve
from bcopt.solver.state import Goal, State

_FIRST_SHARE = 0.25  # the first search's margin, as a share of the full one or of `typical_step`
_FEW = 1_000  # until a search finds this many networks, the margin grows fourfold and not twofold
# The beam width for partial networks: this many per network asked for, within the two limits.
_PARTS_PER_NETWORK, _LEAST_PARTS, _MOST_PARTS = 3, 200_000, 3_000_000
_MEMBERS = 200  # the networks per equivalence class that a k-best search allows for
_MOST_OPEN = 2_000_000  # open branch-and-bound nodes, at about 300 bytes each
# If the beam search runs out of memory after listing more networks than this, branch and bound
# would be too slow to catch up, and is not tried.
_CATCHING_UP = 5_000
_NOTE_EVERY = 100  # structures


class Networks(NamedTuple):
    """Networks, best first. Each is a row of `choices`, which names a family for each node."""

    children: Array
    sets: Array
    choices: Array
    losses: Array  # against the optimum, in the user's units
    frontier: float  # every network that loses less than this is here


def near_optimum(solve: Solve, within: float, limit: int) -> tuple[str, Networks]:
    """Return how the listing ended, and up to `limit` of the networks within a margin."""
    status, listed = solve.prove(), _NetworkCollector()
    found, count = _NetworkCollector().add(solve.x[solve.program.arc] > 0, 0.0).networks(0.0), 0
    if status != "optimal":
        return status, found
    with _Listing(solve) as listing:
        for found in listing.by_orders(within, limit):
            count = len(found.losses)
        if found.frontier == np.inf or count == limit:
            return status, found
        if count > _CATCHING_UP:
            raise Stop("solver_limit")
        for x, loss in listing.by_branching(within, None):
            if len(listed.losses) == limit:
                break
            listed.add(x[solve.program.arc] > 0, loss)
    if len(listed.losses) >= max(count, 1):
        found = listed.networks(listing.frontier)
    return listing.status, found


def best_structures(solve: Solve, k: int) -> tuple[str, list[Solution]]:
    """Return how the search ended, and the `k` best structures that count as distinct."""
    same = equivalence(solve.model, solve.program.families, solve.objectives[0].cost)
    status, later = solve.prove(), list[Array]()
    if status != "optimal" or k == 1:
        return status, [solve.solution(status)]
    with _Listing(solve) as listing:
        is_done, room = False, _MEMBERS * k + _LEAST_PARTS
        for found in listing.by_orders(np.inf, room) if same.by_value else ():
            later = listing.distinct_among(found, same, k)
            if is_done := len(later) == k - 1 or found.frontier == np.inf:
                break
        for count, x in enumerate(() if is_done else listing.distinct_by_branching(same), 1):
            # Branching starts over, and may order ties differently.
            later = [*later[: count - 1], x]
            if count == k - 1:
                break
    first = solve.solution("optimal")
    ranks = [_as_rank(solve, first, x, rank) for rank, x in enumerate(later, 2)]
    if listing.status != "optimal":
        first.caveats += (f"only the best {len(later) + 1} of {k} structures were found",)
    return listing.status, [first, *ranks]


def _as_rank(solve: Solve, first: Solution, x: Array, rank: int) -> Solution:
    objective, *then = solve.values_at(x)
    return replace(
        first,
        label=f"rank {rank}",
        objective=objective,
        bound=objective,
        then=then[0] if then else None,
        arcs=solve.model.builder.nodes.arcs(x[solve.program.arc] > 0),
        log=f"bcopt: rank {rank} was proved by the search in the log of rank 1\n",
        _values=solve.variables_at(x),
    )


class _Listing:
    """The two enumeration methods. As a context manager, it records an early stop in `status`."""

    def __init__(self, solve: Solve) -> None:
        self.solve, self.log, self.status = solve, solve.log, "optimal"
        self.frontier = 0.0  # as in `Networks`, for the listing by branch and bound
        self._problem: OrderProblem | None = None
        self._idle_arcs = _idle_arcs(solve)
        self._listed = _ListedCuts(solve.program, None, self._idle_arcs)
        # Use the first objective's engine, and rebuild it if its program has changed or its solver
        # gives no duals. Rescaling and a second objective both fix variables that a near-optimal
        # structure may need.
        self.engine = engine = solve.engines[0]
        x = engine.state.x
        if engine.program is not solve.program or not engine.state.backend.warm:
            goal = Goal(solve.program, solve.objectives[0])
            objective = ScaledObjective.of(goal.objective, goal.program, x)
            self.engine = self._engine_at(goal, objective, x)
        self.state = self.engine.state
        self._scale = self.state.objective.scale

    def __enter__(self) -> "_Listing":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if is_a_stop := isinstance(error, Stop | KeyboardInterrupt | TimeoutError):
            assert error is not None
            self.status = reason_for(error, self.log)
        self.log.end_round(finished=error is None)
        return is_a_stop

    def by_orders(self, within: float, limit: int) -> Iterator[Networks]:
        """Yield the networks within a growing margin, by beam search, if that applies.

        It ends when the list covers `within`, reaches `limit`, or has lost networks to the beam
        width.
        """
        state, log, program = self.state, self.log, self.engine.program
        cost, tolerance, margin = state.objective.cost, state.tolerance, within * self._scale
        builder = state.context.builder
        # Lazy rules and paths couple the families by constraints that are still to be written.
        if (
            builder.rules
            or builder.paths.read
            or state.needs_safe_bounds
            or not state.settings.uses("orders")
        ):
            return
        if not OrderProblem.can_hold(program, cost):
            return
        with log.stopwatch.phase("orders"):
            problem = self._problem = OrderProblem(program, cost, margin + 4 * tolerance)
        if problem.is_coupled or self._idle_arcs.any():
            return
        log.begin_round("listing")
        log.note("listing by the search over orders")
        optimum, duals = problem.top - state.value, cluster_duals(self.engine.duals)
        families = problem.families
        widest = float(np.maximum.reduceat(families.costs, families.starts[:-1]).sum()) - optimum
        width = int(np.clip(_PARTS_PER_NETWORK * limit, _LEAST_PARTS, _MOST_PARTS))
        step, check = (
            _FIRST_SHARE * min(margin, families.typical_step(tolerance)),
            state.context.time_left,
        )
        while True:
            slack = min(step, margin) + tolerance
            with log.stopwatch.phase("orders"):
                tables = PatternDatabases(
                    families, duals, optimum + slack + tolerance, GROUP, check
                )
                found = BeamSearch(
                    tables.families,
                    tables.bound,
                    optimum + slack,
                    WIDEST,
                    check,
                    slack + tolerance,
                )
                log.states += found.states
                try:
                    choices, costs = found.networks(width)
                except TooLarge:
                    return
            order = np.argsort(costs, kind="stable")
            is_all = step >= min(margin, widest)
            reached = np.inf if is_all else optimum + slack
            frontier = min(found.least_dropped, reached, *costs[order[limit : limit + 1]])
            order = order[: min(limit, int((costs <= found.least_dropped).sum()))]
            if not len(order):
                return
            log.note(f"{len(order):,} structures within {min(step, margin) / self._scale:.6g}")
            rows = tables.families.rows.astype(np.int32)
            yield Networks(
                problem.children,
                problem.sets,
                rows[choices[order]],
                np.maximum(costs[order] - optimum, 0) / self._scale,
                (frontier - optimum - tolerance) / self._scale,
            )
            if is_all or frontier < reached:
                return
            step *= 4 if len(order) < _FEW else 2

    def distinct_among(self, found: Networks, same: Equivalence, k: int) -> list[Array]:
        """Return ranks 2 to `k` from a list, using only the values whose ties are all in it."""
        problem, solve = self._problem, self.solve
        assert problem is not None
        tie = self.state.tolerance / self._scale
        choices = found.choices[found.losses < found.frontier - tie]
        tie_groups = np.cumsum(np.diff(found.losses[: len(choices)], prepend=0) > tie)
        classes = same.tags(found.children, found.sets)[choices].sum(axis=1)
        second = problem.gains(solve.objectives[-1].cost)[choices].sum(axis=1)
        seen, later = {(0, same.markov_class(solve.x[solve.program.arc] > 0))}, list[Array]()
        for i in np.lexsort([-second, tie_groups]).tolist():
            if len(later) < k - 1 and (key := (int(tie_groups[i]), int(classes[i]))) not in seen:
                seen.add(key)
                x = self.state.offer(problem.solution(choices[i]), "orders")
                assert x is not None, "the search over orders holds every constraint"
                later.append(x)
        return later

    def by_branching(
        self, within: float, same: Equivalence | None
    ) -> Iterator[tuple[Array, float]]:
        """Yield each structure with its loss, best first, by branch and bound.

        If `same` is given, the caller must add each structure to `_listed`, which then cuts off the
        equivalent structures too.
        """
        engine, state, log = self.engine, self.state, self.log
        with log.stopwatch.phase("relaxation"):
            if engine.root is None or engine.duals is None:
                CuttingPlanes().close(engine)
        log.begin_round("listing")
        log.note("listing by branching on the relaxation")
        self._listed = listed = _ListedCuts(engine.program, same, self._idle_arcs)
        engine.parts = engine.parts._replace(separators=[listed, *engine.parts.separators])
        tree = _ListingTree(engine, within * self._scale, listed)
        # Close the cost-free arcs out of constant columns that the optimum does not use. Otherwise
        # a constant could be inserted between two nodes, or replace another arc, and make a
        # spurious new structure.
        is_new = self._idle_arcs & (self.solve.x[engine.program.arc] == 0)
        closed = engine.program.arc[is_new & state.context.builder.is_constant[:, None]]
        tree.open[0] = tree.open[0]._replace(
            decisions=tuple(Decision(x, False, 0) for x in closed.tolist())
        )
        while tree.open:
            self.frontier = (state.value - tree.bound - state.tolerance) / self._scale
            if len(tree.open) > _MOST_OPEN:
                raise Stop("solver_limit")
            if tree.open[0].structure is None:
                with log.stopwatch.phase("integer"):
                    tree.explore_next()
                continue
            node = heapq.heappop(tree.open)
            tree.push(node.bound, node.decisions)
            x = np.zeros(engine.program.width)
            x[node.structure[0]] = node.structure[1]
            if not listed.holds(x):
                yield x, max(state.value - node.bound, 0) / self._scale
                if same is None:
                    listed.add(x)
                if len(listed.keys) % _NOTE_EVERY == 0:
                    log.note(f"{len(listed.keys):,} structures within {self.frontier:.6g}")
        self.frontier = np.inf

    def distinct_by_branching(self, same: Equivalence) -> Iterator[Array]:
        """Yield the structures from rank 2 on, each the best by any second objective."""
        solve = self.solve
        found: list[Array] = []
        seen: dict[int, float] = {}  # the latest loss of each Markov equivalence class
        for x, loss in self.by_branching(np.inf, same):
            if not found:
                x = solve.x
            elif len(solve.objectives) > 1:
                x = self._best_by_the_second(x, [same.constraint(arcs) for arcs in found])
            self._listed.add(x)
            found.append(x[solve.program.arc] > 0)
            if same.by_value:
                markov_class = same.markov_class(found[-1])
                if loss - seen.get(markov_class, -np.inf) <= self.state.tolerance / self._scale:
                    continue
                seen[markov_class] = loss
            if len(found) > 1:
                yield x

    def _best_by_the_second(self, x: Array, others: list[Inequality]) -> Array:
        """Maximise the second objective among the ties of `x`, under the no-good cuts `others`."""
        program, goal = self.engine.program, self.state.goal
        constraints = Constraints.stack([program.constraints, Constraints.at_most(others)])
        goal = goal._replace(program=replace(program, constraints=constraints))
        self.state.context.orders = None
        first = self._engine_at(goal, self.state.objective, x)
        first.duals, first.cuts = self.engine.duals, self.engine.cuts
        status, second = self.solve.prove_second(first)
        if status != "optimal":
            raise Stop(status)
        assert second.state.x is not None
        return second.state.x

    def _engine_at(self, goal: Goal, objective: ScaledObjective, x: Array | None) -> Engine:
        """Return an engine that has duals at hand, with `x` as its proved optimum."""
        assert x is not None
        state = State(self.solve.context, goal, objective, x, needs_duals=True)
        state.bound = state.value
        return Engine(state, parts_for(state))


def _idle_arcs(solve: Solve) -> Array:
    """Mark the free arcs at constant columns that do not affect the objective.

    Networks that differ only in these arcs are listed once. For `k_best` none is marked, since
    `Equivalence` already ignores them.
    """
    program, cost, is_constant = (
        solve.program,
        solve.objectives[0].cost,
        solve.model.builder.is_constant,
    )
    if solve.model.specification.margin == np.inf or not is_constant.any():
        return np.zeros(program.arc.shape, dtype=bool)
    is_counted = equivalence(solve.model, program.families, cost).counted
    return ~is_counted & (program.lower < program.upper)[program.arc]


class _ListedCuts:
    """The separator of no-good cuts against the structures that have been listed."""

    required = False

    def __init__(self, program: Program, same: Equivalence | None, idle_arcs: Array) -> None:
        self._program, self._same, self._idle_arcs = program, same, idle_arcs
        self.keys: set[Hashable] = set()

    def add(self, x: Array) -> None:
        self.keys.add(self._key(x))

    def holds(self, x: Array) -> bool:
        return self._key(x) in self.keys

    def separate(self, point: Answer) -> Iterator[Cuts]:
        if point.is_structure and self.holds(point.x):
            yield Cuts("listed", Constraints.at_most([self._cut(point.x)]))

    def _key(self, x: Array) -> Hashable:
        arcs = x[self._program.arc] > 0.5
        return (
            np.flatnonzero(arcs & ~self._idle_arcs).tobytes()
            if self._same is None
            else self._same.key(arcs)
        )

    def _cut(self, x: Array) -> Inequality:
        arc, families = self._program.arc, self._program.families
        if self._same is not None:
            return self._same.constraint(x[arc] > 0.5)
        # For a listed child, the chosen family variable alone determines all its incoming arcs.
        by_family = families.is_listed & ~self._idle_arcs.any(axis=0)
        chosen = families.columns[by_family[families.children] & (x[families.columns] > 0.5)]
        columns = np.concatenate([chosen, arc[~by_family & ~self._idle_arcs]])
        is_set = x[columns] > 0.5
        return columns, np.where(is_set, 1.0, -1.0), is_set.sum() - 1.0


class _ListingTree(SearchTree):
    """Branch and bound for enumeration, which prunes at the optimum minus a margin.

    A node that is solved goes back into the heap with its best structure. That structure is listed
    when the node reaches the top, since no open node can then hold a better one.
    """

    def __init__(self, engine: Engine, margin: float, listed: _ListedCuts) -> None:
        super().__init__(engine, margin)
        self._listed, self._least = listed, engine.state.value - margin - engine.state.tolerance

    def closes(self, node: Node, bound: float, structure: Array | None) -> bool:
        if bound < self._least:
            return True
        if structure is None or self._listed.holds(structure):
            return False
        value = self.state.objective.value(structure)
        if bound > value + self.state.tolerance:
            return False
        if value >= self._least:
            self.push(value, node.decisions, (np.flatnonzero(structure), structure[structure != 0]))
        return True


class _NetworkCollector:
    """Turns adjacency matrices into `Networks`."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self._choices: list[Array] = []
        self._families: dict[tuple[int, ...], int] = {}  # by child and parents

    def add(self, arcs: Array, loss: float) -> Self:
        keys = ((v, *np.flatnonzero(column).tolist()) for v, column in enumerate(arcs.T))
        places = [self._families.setdefault(key, len(self._families)) for key in keys]
        self._choices.append(np.array(places, dtype=np.int32))
        self.losses.append(loss)
        return self

    def networks(self, frontier: float) -> Networks:
        children = np.array([key[0] for key in self._families])
        sets = parent_sets.from_lists(key[1:] for key in self._families)
        losses = np.maximum.accumulate(self.losses)  # ties may differ by rounding
        return Networks(children, sets, np.array(self._choices), losses, frontier)
