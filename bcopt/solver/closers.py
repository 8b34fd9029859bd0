"""Cutting planes and branch and bound: the closers that are based on the LP relaxation.

A *closer* is an exact method that works to close the gap between the incumbent and the dual bound,
which is an upper bound since the objective is maximised. `maximise.py` runs the closers in turn.

CuttingPlanes    the cutting-plane loop at the root node
Branching        bcopt's own branch and bound, with pricing and cuts at every node
IntegerProgram   the MIP solver's branch and bound, repeated while its answer violates a constraint

The other closers are in `order_search.py`, `column_generation.py` and `without_paths.py`.

In this file, a *node* belongs to the search tree, and an *answer* is a solution of the LP or the
MIP. To *offer* an answer is to test its feasibility outside the solver (the *recheck*), and to make
it the incumbent if it passes and is better.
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

# The root loop has tailed off once its last _PATIENCE dual bounds differ by at most the share
# _PROGRESS of the gap, or, while there is no incumbent, of the bound's whole improvement.
_PATIENCE = 12
_PROGRESS = 0.01
_MOST_SLACK = 0.3  # a cut with more slack than this at the root is not passed to the MIP solver

# Thresholds on the parent sets that reduced-cost fixing leaves free. Up to _FEW_FAMILIES, the MIP
# solver's branch and bound is faster than bcopt's. Up to _MANY_FAMILIES, the MIP solver's
# general-purpose cuts still win on a long search, so it takes over after _LONG_SEARCH nodes.
_FEW_FAMILIES, _MANY_FAMILIES = 400, 2_500
_LONG_SEARCH = 500  # nodes
_STILL_GROWING = 0.5  # open nodes per explored node; with fewer, the search is nearly over
_CUT_ROUNDS = 1  # rounds of cuts at a fractional node; further rounds do not repay their time
_NODES_PER_HEURISTIC = 10  # the primal heuristics run at one node in this many
_STRONG_CANDIDATES = 10  # columns that are candidates for strong branching at a node
# The age limit for slack cuts during branching, in LP solves. It is higher than at the root,
# because best-first search jumps around the tree and would have to separate dropped cuts again.
_STALE_IN_A_TREE = 8
_FRACTIONAL = 1e-5  # a value further than this from an integer is fractional
_LEAST_LOSS = 1e-6  # a floor in the product score, so that a zero factor does not hide the other

_ITERATION_WORK = 20_000  # work units (see `Context.work`) for one simplex iteration
_EARLIER_ANSWERS = 5  # besides a MIP run's last solution, this many earlier ones are separated
# The objective value that rounding an answer may lose, in the solver's units (in which a typical
# cost is at least 1).
_ROUNDING_LOSS = 1e-4
_LOG_END = 600  # characters from the end of the log, which hold the solver's closing report


class CuttingPlanes:
    """The cutting-plane loop at the root: solve the LP relaxation, separate, and repeat.

    It ends when no cut is violated, the gap is closed or the dual bound tails off. It pauses, at
    most once, when `is_enough(engine, bounds)` is true of the rounds' dual bounds so far. That lets
    another closer use the duals, and the loop resumes if this closer is run again.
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
        # The root's statistics skip a restart, unless the restart has added parent sets.
        logs_bounds = not log.relaxation_bounds or bool(bounds) or state.context.is_enlarged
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

        self._is_finished = True  # unless the loop pauses below
        for outcome, accepted in engine.rounds(solve, root.add_cuts, "relaxation"):
            if outcome.status == "infeasible" and state.x is not None:
                return  # the incumbent is feasible, so this is numerical error; try the next closer
            _take_bound(engine, outcome, "relaxation")
            if (x := outcome.x) is None:
                return
            engine.duals = root.duals
            bounds.append(outcome.bound)
            if logs_bounds and not state.is_second:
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
            engine.cuts.append(kept.take(kept.upper - kept.activity(x) < _MOST_SLACK))

    def _has_stalled(self, engine: Engine) -> bool:
        bounds, state = self._bounds, engine.state
        gap = bounds[0] - bounds[-1] if state.x is None else bounds[-1] - state.value
        return len(bounds) > _PATIENCE and bounds[-_PATIENCE] - bounds[-1] <= _PROGRESS * gap


class Branching:
    """bcopt's own branch and bound (branch, price and cut) over the LP relaxation.

    Unlike the MIP solver, it can price columns and separate cuts at every node, and can use
    numerically safe dual bounds. So it takes models that are too large for the MIP solver, models
    that need path cuts at every node, and objectives that are too badly scaled to trust the MIP
    solver's bounds (`State.needs_safe_bounds`).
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
        if _needs_path_cuts(engine):
            return True
        reduced = engine.after_fixing()
        free = reduced.lower < reduced.upper
        # Whether the only choice left is that of one parent set for each child.
        only_families = reduced.families.is_listed.all() and not (free & reduced.own_columns).any()
        many_families = free[reduced.families.columns].sum() > _FEW_FAMILIES
        return bool((only_families and many_families) or free.sum() > INTEGER_LIMIT)

    def close(self, engine: Engine) -> None:
        state, tree = engine.state, SearchTree(engine)
        engine.log.begin_round("branching")
        while tree.open and not state.closed and not self._should_hand_over(engine, tree):
            value = state.value
            if not tree.explore_next():
                return
            if not tree.open and state.x is None:
                raise Stop("infeasible")
            state.take_bound(tree.bound, "branching")
            if state.value > value and self._should_restart(engine):
                return

    def _should_restart(self, engine: Engine) -> bool:
        """Price the reserve at a new incumbent, and say whether the solve should restart.

        It should if column generation has added parent sets, or the objective can now be rescaled.
        """
        if (pricing := ColumnGeneration(after_a_proof=False)).applies(engine):
            pricing.close(engine)
        return bool(engine.successor or engine.rescaled())

    def _should_hand_over(self, engine: Engine, tree: "SearchTree") -> bool:
        """Say whether to hand a long search on a small enough model over to the MIP solver."""
        is_long = tree.explored >= _LONG_SEARCH and len(tree.open) >= _STILL_GROWING * tree.explored
        if engine.state.needs_safe_bounds or _needs_path_cuts(engine) or not is_long:
            return False
        free = tree.reduced.lower < tree.reduced.upper
        families = free[tree.reduced.families.columns].sum()
        return bool(families <= _MANY_FAMILIES and free.sum() <= INTEGER_LIMIT)


def _needs_path_cuts(engine: Engine) -> bool:
    """Say whether the model needs path cuts at every node, which the MIP solver cannot add."""
    return engine.program.ancestry.has_wanted_paths and bool(
        engine.program.families.is_listed.all()
    )


class Decision(NamedTuple):
    """A branching decision: column ≥ `value` if `up`, and otherwise column ≤ `value`."""

    column: int
    up: bool
    value: float
    # For updating pseudocosts after branching on a fractional value: the `Pseudocosts` that chose
    # the column, the distance from its LP value to `value`, and the parent node's dual bound.
    chooser: "Pseudocosts | None" = None
    distance: float = 0.0
    bound: float = np.inf


class Pseudocosts:
    """Each column's mean loss of dual bound per unit change, in its down and its up branches."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._losses, self._tries = np.zeros((2, 2, program.width))

    def learn(self, decisions: tuple[Decision, ...], bound: float) -> None:
        """Update a pseudocost from the dual `bound` of the node that these decisions lead to.

        Only the last decision counts, and only if these pseudocosts chose its column.
        """
        for column, up, _, chooser, distance, before in decisions[-1:]:
            if chooser is self and np.isfinite(loss := before - bound):
                self._losses[int(up), column] += max(loss, 0) / distance
                self._tries[int(up), column] += 1

    def split(
        self, x: Array, bound: float, probe: Callable[[Decision], float] | None = None
    ) -> list[Decision]:
        """Return the two branches on the fractional column of best score, or [] if there is none.

        With `probe`, which estimates a branch's dual bound, the best candidates that have no
        pseudocost yet are first initialised by strong branching. That is reliability branching with
        a threshold of 1 (Achterberg, Koch and Martin, 2005).
        """
        program, part = self._program, x - np.floor(x)
        fractional = program.integer & (np.minimum(part, 1 - part) > _FRACTIONAL)
        if not fractional.any():
            return []
        # Branch first on variables that are neither arcs nor families, such as which attributes are
        # used, since each settles many arcs. Arcs come next, and parent sets last.
        own = np.flatnonzero(fractional & program.own_columns)
        arcs = program.arc[fractional[program.arc]]
        columns = next(kind for kind in (own, arcs, np.flatnonzero(fractional)) if len(kind))

        def sides(column: int) -> list[Decision]:
            ends = (False, np.floor(x[column])), (True, np.ceil(x[column]))
            return [Decision(column, up, to, self, abs(to - x[column]), bound) for up, to in ends]

        ranked = columns[np.argsort(-self._scores(columns, part), kind="stable")]
        for column in ranked[: _STRONG_CANDIDATES if probe else 0].tolist():
            for side in sides(column):
                if probe and not self._tries[int(side.up), column]:
                    self.learn((side,), probe(side))
        columns = ranked[:_STRONG_CANDIDATES] if probe else ranked
        return sides(int(columns[self._scores(columns, part).argmax()]))

    def _scores(self, columns: Array, part: Array) -> Array:
        """Return each column's product score: its expected loss down times its expected loss up.

        `part` holds the fractional parts. A column with no pseudocost yet takes the average one.
        """
        mean = (self._losses.sum(axis=1) + 1) / (self._tries.sum(axis=1) + 1)
        tries = self._tries[:, columns]
        rates = np.where(tries > 0, self._losses[:, columns] / np.maximum(tries, 1), mean[:, None])
        return np.maximum(rates * [part[columns], 1 - part[columns]], _LEAST_LOSS).prod(axis=0)


class Node(NamedTuple):
    """An open node of the branch-and-bound tree: its dual bound, and the decisions on its path."""

    priority: tuple[float, int]  # for the heap: the highest bound first, and then the newest node
    bound: float
    decisions: tuple[Decision, ...]
    structure: Any = None  # for `listing.py`: the node's best structure, once that is known


class SearchTree:
    """The branch-and-bound tree, explored best bound first so that the gap closes steadily.

    A second objective is maximised under the *lexicographic constraint*, that the first objective
    stays at its optimum. The LP's tolerance may be too coarse to enforce that constraint. A
    separate LP then maximises the first objective at each node, and the node is pruned if that LP's
    bound falls below the first objective's optimum.
    """

    def __init__(self, engine: Engine, margin: float | None = None) -> None:
        """With a `margin` (for `listing.py`), keep the nodes within that margin of the optimum."""
        self.engine, self.state, self.margin = engine, engine.state, margin
        # In these cases the MIP solver cannot take over, so the tree must settle every node itself.
        self.is_exhaustive = engine.state.needs_safe_bounds or margin is not None
        self.open: list[Node] = []
        self.explored = 0
        self.reduced, self._reduced_at = engine.after_fixing(margin or 0), self.state.value
        program, lexicographic = engine.program, self.state.goal.lexicographic
        assert engine.root is not None
        self.relaxation = engine.root
        self.relaxation.stale = _STALE_IN_A_TREE
        # The first objective's LP, if the main LP cannot enforce the lexicographic constraint.
        self._first_lp = None
        if lexicographic is not None and lexicographic.is_below_tolerance:
            bounds, blocks = (program.lower, program.upper), engine.model_constraints()
            self._first_lp = engine.relaxation(bounds, blocks, lexicographic.cost)
        self._numbers = count()
        self._pseudocosts, self._first_pseudocosts = Pseudocosts(program), Pseudocosts(program)
        # The root's bound is infinite, except with a margin. Capping it by another closer's bound
        # would make the early nodes tie, and spoil the best-first order.
        self.push(np.inf if margin is None else self.state.bound, ())

    @property
    def bound(self) -> float:
        return self.open[0].bound if self.open else -np.inf

    def push(self, bound: float, decisions: tuple[Decision, ...], structure: Any = None) -> None:
        heapq.heappush(self.open, Node((-bound, -next(self._numbers)), bound, decisions, structure))

    def explore_next(self) -> bool:
        """Prune the best open node or branch on it. Return False if neither was possible.

        The tree is then incomplete, and the MIP solver must take over.
        """
        log = self.engine.log
        if not self._explore(heapq.heappop(self.open)):
            return False
        log.nodes += 1
        self.explored += 1
        return True

    def _explore(self, node: Node) -> bool:
        engine = self.engine
        lower, upper = self._bounds(node.decisions)
        if (lower > upper).any() or not self._may_meet_lexicographic(node, lower, upper):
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
                self._pseudocosts.learn(node.decisions, outcome.bound)
            if self.closes(node, bound := min(bound, outcome.bound), structure):
                return True
            sides = self._branch_on_first_objective() or self._pseudocosts.split(x, bound)
            if sides and cut_round >= _CUT_ROUNDS:
                break
        if x is None or not sides:
            return self.is_exhaustive and self._force_branching(node, bound, lower, upper, x)
        if sides[0].chooser is self._pseudocosts and self.margin is None:
            sides = self._pseudocosts.split(x, bound, partial(self._strong_branch, lower, upper))
        if self.margin is None and self.explored % _NODES_PER_HEURISTIC == 0:
            engine.run_heuristics(x)
        for decision in sides:
            self.push(bound, (*node.decisions, decision))
        return True

    def closes(self, node: Node, bound: float, structure: Array | None) -> bool:
        """Say whether a node can be pruned, given its dual bound and any structure found there."""
        state = self.state
        if state.is_promising(bound):
            return False
        # If only the user's gap tolerance prunes the node, its bound stays in the heap, so that the
        # reported dual bound remains valid. The search ends before it would explore that entry.
        if state.objective.floor(bound) > state.value + state.tolerance:
            self.push(bound, ())
        return True

    def _strong_branch(self, lower: Array, upper: Array, decision: Decision) -> float:
        """Strong branching: estimate the bound after one more decision, without pricing or cuts."""
        self.relaxation.narrow(*_narrowed(lower, upper, [decision]))
        return max(self.relaxation.estimate(self.engine.time_left()), self.state.value)

    def _solve(self) -> Outcome:
        return self.relaxation.solve(self.engine.time_left(), quiet=True)

    def _add_cuts(self, cuts: list[Cuts]) -> None:
        for relaxation in filter(None, [self.relaxation, self._first_lp]):
            relaxation.add_cuts(cuts)

    def _may_meet_lexicographic(self, node: Node, lower: Array, upper: Array) -> bool:
        """Say whether the first objective's LP bound at a node reaches that objective's optimum."""
        if self._first_lp is None or (lexicographic := self.state.goal.lexicographic) is None:
            return True
        self._first_lp.narrow(lower, upper)
        outcome = self._first_lp.solve(self.engine.time_left(), quiet=True)
        if outcome.stopped_early:
            raise Stop(outcome.status)
        self._first_pseudocosts.learn(node.decisions, outcome.bound)
        if outcome.x is not None and self.state.offer(outcome.x, "branching") is None:
            self._add_cuts(self.engine.separate(outcome.x))
        return outcome.status != "infeasible" and outcome.bound >= lexicographic.least

    def _branch_on_first_objective(self) -> list[Decision]:
        """Branch on the first objective's LP solution, while its bound exceeds the optimum."""
        if self._first_lp is None or (duals := self._first_lp.duals) is None:
            return []
        lexicographic = self.state.goal.lexicographic
        assert lexicographic is not None
        is_tight = duals.bound <= lexicographic.least + _ROUNDING_LOSS
        return [] if is_tight else self._first_pseudocosts.split(duals.x, duals.bound)

    def _force_branching(
        self, node: Node, bound: float, lower: Array, upper: Array, x: Array | None
    ) -> bool:
        """Branch at a node that is not pruned, but has no fractional column or no LP solution.

        This happens when a safe dual bound stays above the value of an answer that is integer
        within the tolerance. Once every integer column is fixed, the recheck gives the node's true
        value.
        """
        program, cost = self.engine.program, self.state.objective.cost
        x = (np.zeros(program.width) if x is None else x).clip(lower, upper)
        nearest = np.where(program.integer, np.rint(x), x)
        columns = np.flatnonzero(program.integer & (lower < upper) & program.is_stated)
        if not len(columns):
            if (structure := self.state.offer(nearest, "branching")) is not None:
                self.closes(node, self.state.objective.value(structure), structure)
            return True
        # Choose the column that is furthest from an integer in either LP's solution. Ties go to a
        # column that is not 0, and then to the largest absolute cost.
        other = self._first_lp.duals.x if self._first_lp and self._first_lp.duals else x
        fractionality = np.abs(x - nearest) + np.abs(other - nearest)
        ranked = np.lexsort([np.abs(cost[columns]), nearest[columns] != 0, fractionality[columns]])
        column = int(columns[ranked[-1]])
        below = min(nearest[column], upper[column] - 1)
        for up in (False, True):
            self.push(bound, (*node.decisions, Decision(column, up, below + up)))
        return True

    def _bounds(self, decisions: tuple[Decision, ...]) -> tuple[Array, Array]:
        """Return a node's column bounds. Reduced-cost fixing is redone for each new incumbent."""
        if self._reduced_at < self.state.value:
            self.reduced, self._reduced_at = (
                self.engine.after_fixing(self.margin or 0),
                self.state.value,
            )
        return _narrowed(self.reduced.lower, self.reduced.upper, decisions)


def _narrowed(lower: Array, upper: Array, decisions: Iterable[Decision]) -> tuple[Array, Array]:
    lower, upper = lower.copy(), upper.copy()
    for column, up, value, *_ in decisions:
        if up:
            lower[column] = max(lower[column], value)
        else:
            upper[column] = min(upper[column], value)
    return lower, upper


class IntegerProgram:
    """The MIP solver's branch and bound, with constraint generation in an outer loop.

    HiGHS has no lazy constraints. So while the MIP's optimum has a cycle or fails the recheck, the
    violated constraints are added and the MIP is solved again.
    """

    phase = "integer"

    def __init__(self) -> None:
        # No-good cuts. They may remove tied optima, so they are not passed to a second objective.
        self._no_goods: list[Constraints] = []
        self._earlier_answers: list[Array] = []  # the last MIP run's, if not accepted when found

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
                if claimed <= state.value + _ROUNDING_LOSS:  # the incumbent matches the MIP's value
                    if outcome.bound <= claimed + state.tolerance:
                        state.take_bound(state.value, "integer")
                    return
                answer = np.where(engine.program.integer, np.rint(outcome.x), outcome.x)
                engine.run_heuristics(answer)
                if state.closed:
                    return
                for x in self._earlier_answers:
                    engine.keep(engine.separate(x))
            # The answer fails the recheck but no separator cuts it off, so it relies on the
            # solver's tolerances. Remove it by a no-good cut.
            self._no_goods.append(exclusion(self._reduced, answer))
            engine.log.cuts["recheck"] += 1

    def _run(self, engine: Engine) -> Outcome:
        """Solve the MIP once, after reduced-cost fixing, and offer its improving solutions."""
        state, log = engine.state, engine.log
        log.begin_round("integer")
        reduced = self._reduced = engine.after_fixing()
        blocks, unaccepted = [*engine.model_constraints(), *engine.cuts, *self._no_goods], []
        if (
            state.settings.uses("levels")
            and len(reduced.families.columns)
            and not reduced.written_out
        ):
            blocks.append(level_constraints(reduced, state.context.builder.register.count))
        for limit in reduced.depth_limits if state.settings.uses("layers") else ():
            if limit.k and reduced.families.is_listed[limit.among].all():
                first_column = max(state.context.builder.register.count, *(x.width for x in blocks))
                blocks.append(families_by_layer(reduced, limit, first_column))

        def on_solution(x: Array) -> None:
            if not state.recheck.is_quick or state.offer(x, "integer") is None:
                unaccepted.append(x)

        def on_bound(bound: float) -> None:
            if bound > -np.inf:
                state.take_bound(bound, "integer")
            log.show_life()
            if state.context.must_stop and not state.closed:
                raise Stop("callback")

        request = Request(
            engine.time_left(),
            start=None if state.x is None else np.where(reduced.is_stated, state.x, np.nan),
            gap=state.allowed_gap,
            target=-np.inf if engine.target is None else engine.target,
            on_solution=on_solution,
            on_bound=on_bound,
        )
        bounds = reduced.lower, reduced.upper
        subproblem = Subproblem(state.backend, log, state.objective.cost, bounds, blocks)
        # Reduced-cost fixing keeps the incumbent, so "infeasible" is a numerical failure unless a
        # no-good cut has been added.
        failures = ["failed"] if state.x is None or self._no_goods else ["failed", "infeasible"]
        # After a failure, retry without the MIP start. HiGHS then presolves, which usually helps.
        for attempt in (request, request._replace(start=None)):
            outcome = subproblem.run_once(attempt, reduced.integer)
            state.context.work += _ITERATION_WORK * np.nan_to_num(outcome.iterations)
            is_empty = outcome.status == "optimal" and outcome.x is None
            if outcome.status not in failures and not is_empty:
                self._earlier_answers = unaccepted[-_EARLIER_ANSWERS - 1 : -1]
                for x in self._earlier_answers:
                    state.offer(x, "integer")
                # The answer that reached the user's target value may yet fail the recheck, so it is
                # not reported as an early stop.
                reached = outcome.status == "objective_target" and outcome.x is not None
                return outcome._replace(status="optimal") if reached else outcome
        error = badly_scaled(reduced.parts)
        error.add_note(f"The solver failed. Its log ends:\n{log.text[-_LOG_END:]}")
        raise error


def _take_bound(engine: Engine, outcome: Outcome, source: str) -> None:
    """Record the dual bound of a run on the whole program. Raise Stop if the solve is over."""
    state = engine.state
    if outcome.status == "infeasible":
        if state.x is None:
            raise Stop("infeasible")
        # Cuts and reduced-cost fixing remove nothing that beats the incumbent, so it is optimal.
        state.take_bound(state.value, source)
        raise Stop("optimal")
    if outcome.bound > -np.inf:
        state.take_bound(outcome.bound, source)
    if outcome.stopped_early:
        raise Stop(outcome.status)
    if not state.closed and engine.target is not None and state.value >= engine.target:
        raise Stop("objective_target")
