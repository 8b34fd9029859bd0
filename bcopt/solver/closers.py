"""The closers that rest on the linear relaxation: cutting planes, branching, and the solver's own.

The fourth, the search over orders, is in `order_search.py`.
"""

import heapq
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.depth import families_by_layer
from bcopt.milp.program import Constraints, Program
from bcopt.solver.backends import Outcome, Request
from bcopt.solver.column_generation import ColumnGeneration
from bcopt.solver.engine import Engine
from bcopt.solver.numerics import badly_scaled
from bcopt.solver.recheck import exclusion
from bcopt.solver.relaxation import INTEGER_LIMIT, Cuts, Subproblem
from bcopt.solver.separators import level_constraints
from bcopt.solver.solution import Stop

_PATIENCE = 12  # rounds of cuts
_PROGRESS = 0.01  # of the gap, which so many rounds must close for another to follow
_ROOM = 0.3  # a cut with more slack than this only slows the integer program

# With fewer parent sets than the first left after fixing, the solver's own search is the faster.
# With fewer than the second, its general cuts still win on a long search, so it takes over.
_FEW_FAMILIES, _MANY_FAMILIES = 400, 2_500
_LONG_SEARCH = 500  # nodes
_STILL_GROWING = 0.5  # open nodes for each one explored; with fewer, the end is in sight
_CUT_ROUNDS = 1  # at a node whose answer is fractional; more cost more than the nodes they save
_NODES_PER_START = 10
_PROBES = 10  # columns that are candidates for strong branching at a node
_STALE_IN_A_TREE = 8  # solves; the next node is often far away, and its cuts would be found again
_FRACTIONAL = 1e-5
_LEAST_LOSS = 1e-6  # so that a side which loses nothing does not hide what the other loses

_ITERATION_WORK = 20_000  # of the simplex, in the steps by which the annealing counts its work
_EARLIER_ANSWERS = 5  # that an integer run passed on its way, and that are also cut off
# In the solver's units, where a typical cost is at least 1: what rounding an answer may take off.
_ROUNDING_LOSS = 1e-4
_LOG_END = 600  # characters, which hold the solver's closing report


class CuttingPlanes:
    """Rounds of cuts on the relaxation of the whole program, which is often enough.

    They end early once `is_enough` says so, and go on if this closer runs again.
    """

    phase = "relaxation"

    def __init__(self, is_enough: Callable[[Engine, list[float]], bool] = lambda *_: False) -> None:
        self._is_enough = is_enough
        self._bounds: list[float] = []
        self._is_finished = False

    def applies(self, engine: Engine) -> bool:
        return not self._is_finished

    def close(self, engine: Engine) -> None:
        state, log, program, bounds = engine.state, engine.log, engine.program, self._bounds
        is_first = not log.relaxation_bounds or bool(bounds) or state.context.is_enlarged
        root = engine.root = engine.root or engine.relaxation(
            (program.lower, program.upper), engine.model_constraints()
        )
        if state.warm_start is not None:
            (cuts, columns), state.warm_start = state.warm_start, None
            root.add_cuts([cuts])
            root.bring_in(columns)

        def solve() -> Outcome:
            log.begin_round("relaxation")
            return root.solve(engine.time_left())

        self._is_finished = True
        for outcome, accepted in engine.rounds(solve, root.add_cuts, "relaxation"):
            if outcome.status == "infeasible" and state.x is not None:
                return  # rounding has misled the solver, so the next closer decides
            _take_bound(engine, outcome, "relaxation")
            if (x := outcome.x) is None:
                return
            engine.duals = root.duals
            bounds.append(outcome.bound)
            if is_first and not state.is_second:
                log.relaxation_bounds.append(state.objective.in_user_units(outcome.bound))
            if accepted is None and len(bounds).bit_count() == 1:  # after rounds 1, 2, 4, 8 …
                engine.run_heuristics(x)
            if state.closed or self._has_stalled(engine):
                break
            if self._is_enough(engine, bounds):
                self._is_finished, self._is_enough = False, lambda *_: False
                return
        assert x is not None
        log.end_round()
        engine.run_heuristics(x)
        if (kept := root.cuts()).height:
            engine.cuts.append(kept.take(kept.upper - kept.activity(x) < _ROOM))

    def _has_stalled(self, engine: Engine) -> bool:
        bounds, state = self._bounds, engine.state
        gap = bounds[0] - bounds[-1] if state.x is None else bounds[-1] - state.value
        return len(bounds) > _PATIENCE and bounds[-_PATIENCE] - bounds[-1] <= _PROGRESS * gap


class Branching:
    """Branching over the priced relaxation, for models too large for an integer program.

    Unlike the solver's own search, it can price columns in and add cuts at every node, and can
    take safe bounds. So it also proves every exact state.
    """

    phase = "integer"

    def applies(self, engine: Engine) -> bool:
        backend = engine.state.backend
        if engine.state.needs_safe_bounds:
            return True
        if not (
            backend.warm and engine.state.settings.uses("branching") and engine.duals is not None
        ):
            return False
        if _cuts_paths(engine):
            return True
        rivals = engine.after_fixing()
        free = rivals.lower < rivals.upper
        only_families = rivals.families.is_listed.all() and not (free & rivals.own_columns).any()
        many_families = free[rivals.families.columns].sum() > _FEW_FAMILIES
        return bool((only_families and many_families) or free.sum() > INTEGER_LIMIT)

    def close(self, engine: Engine) -> None:
        state, tree = engine.state, SearchTree(engine)
        engine.log.begin_round("branching")
        while tree.open and not state.closed and not self._suits_the_solver(engine, tree):
            value = state.value
            if not tree.explore_next():
                return
            if not tree.open and state.x is None:
                raise Stop("infeasible")
            state.take_bound(tree.bound, "branching")
            if state.value > value and self._starts_afresh(engine):
                return

    def _starts_afresh(self, engine: Engine) -> bool:
        """Say whether a better incumbent calls for a finer scale, or for the last parent sets."""
        if (pricing := ColumnGeneration(after_a_proof=False)).applies(engine):
            pricing.close(engine)
        return bool(engine.successor or engine.narrowed())

    def _suits_the_solver(self, engine: Engine, tree: "SearchTree") -> bool:
        is_long = tree.explored >= _LONG_SEARCH and len(tree.open) >= _STILL_GROWING * tree.explored
        if engine.state.needs_safe_bounds or _cuts_paths(engine) or not is_long:
            return False
        free = tree.rivals.lower < tree.rivals.upper
        families = free[tree.rivals.families.columns].sum()
        return bool(families <= _MANY_FAMILIES and free.sum() <= INTEGER_LIMIT)


def _cuts_paths(engine: Engine) -> bool:
    """Say whether paths need cuts at every search node, which the solver cannot add."""
    return engine.program.ancestry.has_wanted_paths and bool(
        engine.program.families.is_listed.all()
    )


class Decision(NamedTuple):
    """A column that is held at or above `value` if `up`, and else at or below it."""

    column: int
    up: bool
    value: float
    # If the parent's answer was fractional: who chose the column, how far it was, and the bound.
    chooser: "Pseudocosts | None" = None
    distance: float = 0.0
    bound: float = np.inf


class Pseudocosts:
    """What a unit step down or up has cost one relaxation's bound, in all and how often."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._losses, self._tries = np.zeros((2, 2, program.width))

    def learn(self, decisions: tuple[Decision, ...], bound: float) -> None:
        """Note the bound that follows the last of some decisions, if that was chosen here."""
        for column, up, _, chooser, distance, before in decisions[-1:]:
            if chooser is self and np.isfinite(loss := before - bound):
                self._losses[int(up), column] += max(loss, 0) / distance
                self._tries[int(up), column] += 1

    def split(
        self, x: Array, bound: float, probe: Callable[[Decision], float] | None = None
    ) -> list[Decision]:
        """Return both sides of the fractional column that should cost them most, if any is.

        The most promising columns that have no record yet are first tried out by `probe`, which
        estimates a side's bound. That is reliability branching (Achterberg, Koch and Martin, 2005).
        """
        program, part = self._program, x - np.floor(x)
        fractional = program.integer & (np.minimum(part, 1 - part) > _FRACTIONAL)
        if not fractional.any():
            return []
        # A component's own choices, such as which attributes to use, settle many arcs at once.
        own = np.flatnonzero(fractional & program.own_columns)
        arcs = program.arc[fractional[program.arc]]
        columns = next(kind for kind in (own, arcs, np.flatnonzero(fractional)) if len(kind))

        def sides(column: int) -> list[Decision]:
            ends = (False, np.floor(x[column])), (True, np.ceil(x[column]))
            return [Decision(column, up, to, self, abs(to - x[column]), bound) for up, to in ends]

        ranked = columns[np.argsort(-self._scores(columns, part), kind="stable")]
        for column in ranked[: _PROBES if probe else 0].tolist():
            for side in sides(column):
                if probe and not self._tries[int(side.up), column]:
                    self.learn((side,), probe(side))
        columns = ranked[:_PROBES] if probe else ranked
        return sides(int(columns[self._scores(columns, part).argmax()]))

    def _scores(self, columns: Array, part: Array) -> Array:
        """Return the product of the losses that are expected on the two sides of some columns."""
        usual = (self._losses.sum(axis=1) + 1) / (self._tries.sum(axis=1) + 1)
        tries = self._tries[:, columns]
        rates = np.where(tries > 0, self._losses[:, columns] / np.maximum(tries, 1), usual[:, None])
        return np.maximum(rates * [part[columns], 1 - part[columns]], _LEAST_LOSS).prod(axis=0)


class Node(NamedTuple):
    priority: tuple[float, int]
    bound: float
    decisions: tuple[Decision, ...]
    structure: Any = None  # its best, where that is known


class SearchTree:
    """The open nodes. The one with the best bound is next, so that the gap closes steadily."""

    def __init__(self, engine: Engine, margin: float | None = None) -> None:
        """With a `margin`, keep whatever falls short of the incumbent by no more than that."""
        self.engine, self.state, self.margin = engine, engine.state, margin
        self.is_exhaustive = (
            engine.state.needs_safe_bounds or margin is not None
        )  # no closer can follow
        self.open: list[Node] = []
        self.explored = 0
        self.rivals, self._rivals_of = engine.after_fixing(margin or 0), self.state.value
        program, level = engine.program, self.state.goal.lexicographic
        assert engine.root is not None
        self.relaxation = engine.root
        self.relaxation.stale = _STALE_IN_A_TREE
        # The solver cannot see all of an exact level, so a relaxation of its own watches it.
        self._first = None
        if level is not None and level.is_below_tolerance:
            bounds, blocks = (program.lower, program.upper), engine.model_constraints()
            self._first = engine.relaxation(bounds, blocks, level.cost)
        self._numbers = count()
        self._costs, self._first_costs = Pseudocosts(program), Pseudocosts(program)
        # A bound from elsewhere would make all the early nodes look alike, so it is kept apart.
        self.push(np.inf if margin is None else self.state.bound, ())

    @property
    def bound(self) -> float:
        return self.open[0].bound if self.open else -np.inf

    def push(self, bound: float, decisions: tuple[Decision, ...], structure: Any = None) -> None:
        heapq.heappush(self.open, Node((-bound, -next(self._numbers)), bound, decisions, structure))

    def explore_next(self) -> bool:
        """Close the next node or split it, and say whether either could be done."""
        log = self.engine.log
        if not self._explore(heapq.heappop(self.open)):
            return False
        log.nodes += 1
        self.explored += 1
        return True

    def _explore(self, node: Node) -> bool:
        engine = self.engine
        lower, upper = self._bounds(node.decisions)
        if (lower > upper).any() or not self._may_reach_the_level(node, lower, upper):
            return True
        self.relaxation.narrow(lower, upper)
        bound, sides = node.bound, list[Decision]()
        for cut_round, (outcome, structure) in enumerate(
            engine.rounds(self._solve, self._add_cuts, "branching")
        ):
            if outcome.stopped_early:
                raise Stop(outcome.status)
            if outcome.status == "infeasible":
                return True
            if (x := outcome.x) is None:
                break
            if cut_round == 0:
                self._costs.learn(node.decisions, outcome.bound)
            if self.closes(node, bound := min(bound, outcome.bound), structure):
                return True
            sides = self._towards_the_level() or self._costs.split(x, bound)
            if sides and cut_round >= _CUT_ROUNDS:
                break
        if x is None or not sides:
            return self.is_exhaustive and self._split_blindly(node, bound, lower, upper, x)
        if sides[0].chooser is self._costs and self.margin is None:
            sides = self._costs.split(x, bound, partial(self._probe, lower, upper))
        if self.margin is None and self.explored % _NODES_PER_START == 0:
            engine.run_heuristics(x)
        for decision in sides:
            self.push(bound, (*node.decisions, decision))
        return True

    def closes(self, node: Node, bound: float, structure: Array | None) -> bool:
        """Say whether a node needs no more work, given its bound and any structure found there."""
        state = self.state
        if state.is_promising(bound):
            return False
        # A node that only a loosened gap closes stays, so that its bound is reported.
        if state.objective.floor(bound) > state.value + state.tolerance:
            self.push(bound, ())
        return True

    def _probe(self, lower: Array, upper: Array, decision: Decision) -> float:
        """Estimate the bound after one more decision, without pricing or cuts."""
        self.relaxation.narrow(*_decided(lower, upper, [decision]))
        return max(self.relaxation.estimate(self.engine.time_left()), self.state.value)

    def _solve(self) -> Outcome:
        return self.relaxation.solve(self.engine.time_left(), quiet=True)

    def _add_cuts(self, cuts: list[Cuts]) -> None:
        for relaxation in filter(None, [self.relaxation, self._first]):
            relaxation.add_cuts(cuts)

    def _may_reach_the_level(self, node: Node, lower: Array, upper: Array) -> bool:
        if self._first is None or (level := self.state.goal.lexicographic) is None:
            return True
        self._first.narrow(lower, upper)
        outcome = self._first.solve(self.engine.time_left(), quiet=True)
        if outcome.stopped_early:
            raise Stop(outcome.status)
        self._first_costs.learn(node.decisions, outcome.bound)
        if outcome.x is not None and self.state.offer(outcome.x, "branching") is None:
            self._add_cuts(self.engine.separate(outcome.x))
        return outcome.status != "infeasible" and outcome.bound >= level.least

    def _towards_the_level(self) -> list[Decision]:
        """Split the first objective's relaxation, for as long as that is too loose to prune."""
        if self._first is None or (duals := self._first.duals) is None:
            return []
        level = self.state.goal.lexicographic
        assert level is not None
        is_tight = duals.bound <= level.least + _ROUNDING_LOSS
        return [] if is_tight else self._first_costs.split(duals.x, duals.bound)

    def _split_blindly(
        self, node: Node, bound: float, lower: Array, upper: Array, x: Array | None
    ) -> bool:
        """Split a node whose answer looks integer, yet whose safe bound does not close it.

        With every integer column fixed, the recheck gives the node's true value.
        """
        program, cost = self.engine.program, self.state.objective.cost
        x = (np.zeros(program.width) if x is None else x).clip(lower, upper)
        nearest = np.where(program.integer, np.rint(x), x)
        columns = np.flatnonzero(program.integer & (lower < upper) & program.is_stated)
        if not len(columns):
            if (structure := self.state.offer(nearest, "branching")) is not None:
                self.closes(node, self.state.objective.value(structure), structure)
            return True
        other = self._first.duals.x if self._first and self._first.duals else x
        doubt = np.abs(x - nearest) + np.abs(other - nearest)
        ranked = np.lexsort([np.abs(cost[columns]), nearest[columns] != 0, doubt[columns]])
        column = int(columns[ranked[-1]])
        below = min(nearest[column], upper[column] - 1)
        for up in (False, True):
            self.push(bound, (*node.decisions, Decision(column, up, below + up)))
        return True

    def _bounds(self, decisions: tuple[Decision, ...]) -> tuple[Array, Array]:
        if self._rivals_of < self.state.value:
            self.rivals, self._rivals_of = (
                self.engine.after_fixing(self.margin or 0),
                self.state.value,
            )
        return _decided(self.rivals.lower, self.rivals.upper, decisions)


def _decided(lower: Array, upper: Array, decisions: Iterable[Decision]) -> tuple[Array, Array]:
    lower, upper = lower.copy(), upper.copy()
    for column, up, value, *_ in decisions:
        if up:
            lower[column] = max(lower[column], value)
        else:
            upper[column] = min(upper[column], value)
    return lower, upper


class IntegerProgram:
    """The solver's own branch and bound, again and again while its answer breaks a constraint."""

    phase = "integer"

    def __init__(self) -> None:
        # These may remove optima, so a second objective never sees them.
        self._excluded: list[Constraints] = []
        self._passed: list[Array] = []  # the latest run's answers that were not accepted at once

    def applies(self, engine: Engine) -> bool:
        return not engine.state.needs_safe_bounds

    def close(self, engine: Engine) -> None:
        state = engine.state
        engine.run_heuristics(engine.duals.x if engine.duals else state.x, is_thorough=True)
        while not state.closed:
            for outcome, _ in engine.rounds(lambda: self._run(engine), engine.keep, "integer"):
                _take_bound(engine, outcome, "integer")
                if outcome.status == "unbounded":
                    raise Stop("unbounded")
                assert outcome.x is not None
                if (claimed := state.objective.cost @ outcome.x) > state.value + _ROUNDING_LOSS:
                    state.offer(outcome.x, "integer", polish=True)
                if claimed <= state.value + _ROUNDING_LOSS:
                    if outcome.bound <= claimed + state.tolerance:
                        state.take_bound(state.value, "integer")
                    return
                answer = np.where(engine.program.integer, np.rint(outcome.x), outcome.x)
                engine.run_heuristics(answer)
                if state.closed:
                    return
                for x in self._passed:
                    engine.keep(engine.separate(x))
            # No separator objects to this answer, so only the solver's tolerances favour it.
            self._excluded.append(exclusion(self._rivals, answer))
            engine.log.cuts["recheck"] += 1

    def _run(self, engine: Engine) -> Outcome:
        """Run the solver once, and offer the structures that it passes."""
        state, log = engine.state, engine.log
        log.begin_round("integer")
        rivals = self._rivals = engine.after_fixing()
        blocks, refused = [*engine.model_constraints(), *engine.cuts, *self._excluded], []
        if (
            state.settings.uses("levels")
            and len(rivals.families.columns)
            and not rivals.written_out
        ):
            blocks.append(level_constraints(rivals, state.context.builder.register.count))
        for limit in rivals.depth_limits if state.settings.uses("layers") else ():
            if limit.k and rivals.families.is_listed[limit.among].all():
                first_column = max(state.context.builder.register.count, *(x.width for x in blocks))
                blocks.append(families_by_layer(rivals, limit, first_column))

        def on_solution(x: Array) -> None:
            if not state.recheck.is_quick or state.offer(x, "integer") is None:
                refused.append(x)

        def on_bound(bound: float) -> None:
            if bound > -np.inf:
                state.take_bound(bound, "integer")
            log.show_life()
            if state.context.must_stop and not state.closed:
                raise Stop("callback")

        request = Request(
            engine.time_left(),
            start=None if state.x is None else np.where(rivals.is_stated, state.x, np.nan),
            gap=state.allowed_gap,
            target=-np.inf if engine.target is None else engine.target,
            on_solution=on_solution,
            on_bound=on_bound,
        )
        bounds = rivals.lower, rivals.upper
        subproblem = Subproblem(state.backend, log, state.objective.cost, bounds, blocks)
        # The incumbent is among the rivals, so unless it was excluded they are feasible.
        failures = ["failed"] if state.x is None or self._excluded else ["failed", "infeasible"]
        # Without a start HiGHS presolves, which mends most of what made it fail.
        for attempt in (request, request._replace(start=None)):
            outcome = subproblem.run_once(attempt, rivals.integer)
            state.context.work += _ITERATION_WORK * np.nan_to_num(outcome.iterations)
            is_empty = outcome.status == "optimal" and outcome.x is None
            if outcome.status not in failures and not is_empty:
                self._passed = refused[-_EARLIER_ANSWERS - 1 : -1]
                for x in self._passed:
                    state.offer(x, "integer")
                # The answer that reached the target may yet fail the recheck.
                reached = outcome.status == "objective_target" and outcome.x is not None
                return outcome._replace(status="optimal") if reached else outcome
        error = badly_scaled(rivals.parts)
        error.add_note(f"The solver failed. Its log ends:\n{log.text[-_LOG_END:]}")
        raise error


def _take_bound(engine: Engine, outcome: Outcome, source: str) -> None:
    """Take the bound of a run on the whole program, and stop if that run was the last."""
    state = engine.state
    if outcome.status == "infeasible":
        if state.x is None:
            raise Stop("infeasible")
        state.take_bound(
            state.value, source
        )  # cuts and fixing remove nothing that beats the incumbent
        raise Stop("optimal")
    if outcome.bound > -np.inf:
        state.take_bound(outcome.bound, source)
    if outcome.stopped_early:
        raise Stop(outcome.status)
    if not state.closed and engine.target is not None and state.value >= engine.target:
        raise Stop("objective_target")
