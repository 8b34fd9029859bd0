"""Solving a built model for its objectives in turn. `parts_for` lists what the engine runs."""

import warnings
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt.aliases import Array
from bcopt.limits import clock
from bcopt.milp import ancestry
from bcopt.milp.builder import UserFunction
from bcopt.milp.finish import Finished, finish
from bcopt.milp.model import Model, describe, short_name
from bcopt.milp.program import Constraints, Objective, Program, padded
from bcopt.solver import closers, heuristics, parts, separators
from bcopt.solver.annealing import Annealing
from bcopt.solver.backends import Backend
from bcopt.solver.column_generation import ColumnGeneration, Prices
from bcopt.solver.engine import Closer, Engine, Heuristic, Parts, Proposal, Separator
from bcopt.solver.log import Log
from bcopt.solver.numerics import (
    ScaledObjective,
    conditioned,
    continuous_columns,
    exact_sum,
    rounding_in,
)
from bcopt.solver.order_search import OrderSearch
from bcopt.solver.path_cuts import PathCuts
from bcopt.solver.recheck import Lexicographic, broken
from bcopt.solver.solution import (
    UNPROVED_CAUSES,
    InfeasibleError,
    Solution,
    Status,
    Stop,
    stop_status,
)
from bcopt.solver.state import Context, Goal, State
from bcopt.solver.without_paths import WithoutPaths

_LAST_RESORT = 5.0  # seconds past the limit, only while there is no structure at all
_VISIBLE = 1e-6  # of a constraint's largest coefficient: the solver sees a term of this size
_LEVEL_SLACK = 1e-8  # of its terms, so that the solver's rounding cannot break an exact kept
_SEEN = 100  # a cost must be so many times the rounding of the objective's terms
_SHOWN = 1e-13  # of the objective's value: less does not show in it
_PROOFS = {  # by the source of the last bound
    "bounds": "the bounds of the variables",
    "relaxation": "the linear relaxation",
    "pricing": "the duals of the linear relaxation",
    "without_paths": "the optimum of the model without its required paths",
    "orders": "the search over orders",
    "branching": "branching on the relaxation",
    "integer": "the solver's branch and bound",
}


def parts_for(state: State, suggestions: Sequence[Proposal] = ()) -> Parts:
    """List the parts, each kind in the order in which it runs."""
    program, builder, user = state.program, state.context.builder, state.context.user
    without, uses = state.settings.without, state.settings.uses
    on_families = len(program.families.columns) > 0

    has_relations = program.ancestry.has_wanted_paths or len(program.ancestry.forbidden_ends)
    cuts_paths = (
        has_relations
        and program.families.is_listed.all()
        and not without >= {"path", "apart", "detour"}
    )

    def switched_on(functions: list[UserFunction]) -> list[UserFunction]:
        is_on = {name: uses(name) or name in parts.NAMES for name in _names(functions)}
        functions = [] if state.goal.is_relaxed else functions
        return [each for each in functions if is_on[short_name(each.function)]]

    separating: list[Separator] = [
        *(separators.UserCuts(user, each) for each in switched_on(builder.separators)),
        separators.PathConstraints(builder, without | (set() if cuts_paths else {"apart"})),
        separators.LazyConstraints(user),
    ]
    if on_families and uses("cluster"):
        separating.append(separators.ClusterCuts(program, without))
    elif uses("cycle") or uses("subset"):
        separating.append(separators.SubsetCuts(program, without))
    if not (uses("cycle") or builder.paths.by_powers):  # nothing else might remove a cycle
        strongest = separators.ClusterCuts if on_families else separators.SubsetCuts
        separating.append(separators.IntegerCycles(strongest(program)))
    if cuts_paths:
        separating.append(PathCuts(program, builder.paths, without))
    if uses("reach") and not (cuts_paths and uses("path")):
        separating.append(separators.ReachCuts(program, builder.paths))

    proposing: list[Heuristic] = [
        heuristics.Suggestions(suggestions),
        *(heuristics.UserHeuristic(user, each) for each in switched_on(builder.heuristics)),
    ]
    if uses("chain"):
        proposing.append(heuristics.Chain(state))
    if uses("one_order"):
        proposing.append(heuristics.OneOrder(state))
    if uses("annealing") and not state.is_second:
        proposing.append(Annealing(state))

    orders = OrderSearch()
    root = closers.CuttingPlanes(is_enough=orders.can_take_over)
    closing: list[Closer] = [
        root,
        orders,
        root,
        ColumnGeneration(after_a_proof=False),
        closers.Branching(),
        closers.IntegerProgram(),
    ]
    if uses("without_paths"):
        closing.insert(0, WithoutPaths(_run))
    return Parts(separating, proposing, closing)


def _names(functions: list[UserFunction]) -> list[str]:
    return [short_name(each.function) for each in functions]


def check_part_names(model: Model, without: Collection[str]) -> None:
    parts.check_names(without, _names([*model.builder.separators, *model.builder.heuristics]))


class Solve:
    """One model in the solver's hands. `engines` holds the one that ended each objective."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        log: Log,
        label: str,
        unlike: Sequence[Array] = (),
    ) -> None:
        self.model, self.log, self.label = model, log, label
        with log.stopwatch.phase("stating"):
            if ancestry.contradiction(model.builder):
                raise InfeasibleError("The required and forbidden paths contradict each other.")
            without = backend.settings.without | (set() if backend.warm else {"pricing"})
            program, objectives, reserve = finish(model, without, unlike)
            finished = Finished(*conditioned(program, objectives), reserve)
        log.stopwatch.grace = 0  # from here on, the best structure so far can be kept
        self._lists = model.specification.margin is not None  # which takes the true optimum
        if self._lists:
            backend = copy(backend)
            backend.settings = backend.settings._replace(gap=0.0)
        self.context = Context(model, finished, backend, log)
        self.engines: list[Engine] = []
        chosen = model.specification.acyclicity
        self._encoding = describe(chosen) if callable(chosen) else chosen.replace("auto", "cuts")
        log.note(f"{label}: acyclicity by {self._encoding}, {backend.version}")

    @property
    def program(self) -> Program:
        return self.context.program

    @property
    def objectives(self) -> list[Objective]:
        return self.context.objectives

    def prove(self) -> str:
        """Maximise each objective in turn, as far as the time allows, and return the status."""
        builder, start = self.model.builder, self.model.specification.start
        suggestions = (
            [] if start is None else [Proposal("start", builder.nodes.adjacency(start), True)]
        )
        if self.context.backend.settings.uses("suggestions"):
            suggestions += [Proposal("suggestions", arcs, True) for arcs in builder.suggestions]
        goal = Goal(self.program, self.objectives[0])
        status, first = maximise(self.context, goal, suggestions)
        if self._lists and status == "optimal" and first.state.bound > first.state.value:
            self.log.note("an option has loosened the gap, so HiGHS goes on without it")
            self.context.backend = self.context.plain_highs
            status, first = maximise(
                self.context, Goal(self.program, self.objectives[0]), start=first.state.x
            )
        self.engines = [first]
        if status == "optimal" and len(self.objectives) > 1:
            self.log.note("the second objective follows, among the optima of the first")
            status, second = self.prove_second(first)
            self.engines.append(second)
        x = self.engines[-1].state.x
        assert x is not None
        self.x: Array = x  # a listing may later offer the state a structure that ties with it
        return status

    def prove_second(self, first: Engine) -> tuple[str, Engine]:
        return maximise(self.context, _among_optima(first, self.objectives[1]), start=first.state.x)

    def solution(self, status: str) -> Solution:
        """Return the record of the solve, with the structure that `prove` has left."""
        self.model.refuse_late_changes()
        if callable(self.model.specification.acyclicity) and self.context.saw_cycle:
            message = f"The encoding {self._encoding} admits a cycle; bcopt cut it off."
            warnings.warn(message, stacklevel=2)
        x, first, builder = self.x, self.engines[0].state, self.model.builder
        values, log = self.values_at(x), self.log
        self._write_last_lines(status, values)
        return Solution(
            self.label,
            Status(status),
            tuple(dict.fromkeys([*builder.caveats, *_caveats(status, self.engines, values)])),
            values[0],
            values[0] + (first.overall_bound - first.value) / first.objective.scale,
            values[1] if len(values) > 1 else None,
            list(builder.nodes.names),
            builder.nodes.arcs(x[self.program.arc] > 0),
            self._encoding,
            self.context.backend.version,
            log.seconds,
            log.text,
            _progress=log.progress,
            _rounds=list(log.rounds),
            _components=builder.sizes,
            _gains=(places := np.flatnonzero(builder.gains), builder.gains.flat[places]),
            _target=builder.nodes.target,
            _statistics=log.statistics(),
            _cuts=dict(log.cuts),
            _timings=dict(log.stopwatch.timings),
            _values=self.variables_at(x),
        )

    def _write_last_lines(self, status: str, values: list[float]) -> None:
        self.log.end_table()
        generated = self.log.cuts["powers"] + self.log.cuts["paths"]
        self.log.note(f"{generated:,} constraints of the powers and of reachability were generated")
        for name, engine, value in zip(("objective", "then"), self.engines, values, strict=False):
            if status == "optimal" or engine is not self.engines[-1]:
                proof = _PROOFS[engine.state.bound_source]
                self.log.note(f"optimal, {name} {value:.10g}, proved by {proof}")
            else:
                self.log.note(f"{status}, {name} {value:.10g}, not proved")

    def values_at(self, x: Array) -> list[float]:
        """Return each objective's value, in the user's units."""
        return [exact_sum(np.append(o.cost, o.constant), np.append(x, 1)) for o in self.objectives]

    def variables_at(self, x: Array) -> dict[str, dict[str, Any]]:
        """Return the value of each variable on a component's block; a dict for an indexed one."""
        found: dict[str, dict[str, Any]] = {}
        x, column = x * self.program.units, self.model.builder.register.column
        for component, block in self.model.blocks.items():
            for variable in block.component_objects(pyo.Var):
                name = variable.getname(fully_qualified=True, relative_to=block)
                values = {index: float(x[column(each)]) for index, each in variable.items()}
                found.setdefault(component, {})[name] = (
                    values if variable.is_indexed() else values[None]
                )
        return found


def maximise(
    context: Context, goal: Goal, suggestions: Sequence[Proposal] = (), start: Array | None = None
) -> tuple[str, Engine]:
    """Return the status, and the engine whose state has the incumbent. Raise if there is none."""
    status, engine = _run(context, goal, suggestions, start)
    if status == "unbounded" and engine.state.x is None:
        # A solver often cannot tell an unbounded model from an infeasible one.
        goal = engine.state.goal
        nothing = goal.objective._replace(cost=np.zeros(goal.program.width))
        feasibility, _ = _run(context, goal._replace(objective=nothing, is_users=False), (), None)
        status = {"optimal": "unbounded", "unbounded": "infeasible"}.get(feasibility, feasibility)
    if status == "infeasible":
        raise InfeasibleError("No acyclic structure satisfies the constraints.")
    if status == "unbounded":
        owner = goal.objective.owner
        raise ValueError(f"In {owner}: it is unbounded. Give bounds to its variables.")
    if engine.state.x is None:
        if status == "interrupted":
            raise KeyboardInterrupt
        if status == "time_limit":
            raise TimeoutError("The time ran out before any structure was found. Raise time_limit.")
        raise TimeoutError(f"{UNPROVED_CAUSES[status]} before any structure was found.")
    return status, engine


def _run(
    context: Context, goal: Goal, suggestions: Sequence[Proposal] = (), start: Array | None = None
) -> tuple[str, Engine]:
    """Run the closers, and again whenever they hand on a larger or a finer model."""
    log, status = context.log, "optimal"
    state = State(context, goal, ScaledObjective.of(goal.objective, goal.program), start)
    engine = Engine(state, parts_for(state, suggestions))
    try:
        if state.needs_outside and context.reserve is not None:
            state.outside = state.objective.in_solver_units(Prices(engine).bound_on_the_variables)
        while (successor := _close(engine)) is not None:
            engine = Engine(successor, parts_for(successor))
    except (Stop, KeyboardInterrupt, TimeoutError) as error:
        status = reason_for(error, log)
    may_go_on = status in UNPROVED_CAUSES and status != "interrupted" and not goal.is_relaxed
    if may_go_on and engine.state.x is None:
        try:
            _last_resort(engine, suggestions)
        except (Stop, KeyboardInterrupt, TimeoutError) as error:
            status = reason_for(error, log)
    state = engine.state
    if status in ("optimal", "infeasible") and state.needs_outside:
        status = "unproved"
    if status == "optimal" and state.bound <= state.value + 2 * state.tolerance:
        state.take_bound(state.value, state.bound_source)
    log.end_round(finished=status == "optimal")
    return status, engine


def _close(engine: Engine) -> State | None:
    """Run each closer that applies. Return another state, if the proof should go on there."""
    state, log = engine.state, engine.log
    _, scale, shift, *_ = state.objective
    log.write(f"The solver's figures are (objective {0 - shift:+.12g}) * {scale:g}\n")
    if state.needs_safe_bounds:
        log.note("the coefficients span a wide range, so each bound comes from HiGHS's duals")
    engine.run_heuristics()
    ending: Stop | None = None
    try:
        for closer in engine.parts.closers:
            # The root is solved even if the gap is closed, for its bound and duals.
            is_root = isinstance(closer, closers.CuttingPlanes) and engine.root is None
            is_moot = (
                state.closed and state.bound_source == "without_paths" and not state.needs_outside
            )
            is_needed = (is_root and not is_moot) or (not state.closed and closer.applies(engine))
            if is_needed and (successor := _run_closer(engine, closer)) is not None:
                return successor
    except Stop as stop:
        if str(stop) not in ("optimal", "infeasible"):
            raise
        ending = stop
    # The program is settled. The parent sets outside it may not be.
    pricing = ColumnGeneration(after_a_proof=True)
    if pricing.applies(engine) and (successor := _run_closer(engine, pricing)) is not None:
        return successor
    if ending is not None:
        raise ending
    return None


def _run_closer(engine: Engine, closer: Closer) -> State | None:
    with engine.log.stopwatch.phase(closer.phase):
        closer.close(engine)
    engine.log.end_round()
    if engine.successor is None and (finer := engine.narrowed()) is not None:
        engine.log.note("the largest coefficients are settled, so solving for the others")
        return finer
    return engine.successor


def reason_for(error: BaseException, log: Log) -> str:
    if isinstance(error, TimeoutError) and log.stopwatch.remaining > 0:
        raise error  # it is a lazy rule's own
    return str(error) if isinstance(error, Stop) else stop_status(error)


def _last_resort(engine: Engine, suggestions: Sequence[Proposal]) -> None:
    """Look for any structure, for a few seconds past the limit."""
    stopwatch = engine.log.stopwatch
    engine.log.note("stopped with no structure, so looking for any")
    stopwatch.deadline = clock() + _LAST_RESORT
    with stopwatch.phase("starts"):
        for proposal in heuristics.last_resorts(engine, suggestions):
            engine.solve_restricted(
                proposal, engine.state.context.plain_highs, stopwatch.deadline, "first"
            )
            if engine.state.x is not None:
                return


def _among_optima(first: Engine, objective: Objective) -> Goal:
    """Return the goal of maximising an objective among the solutions as good as an incumbent."""
    state, program = first.state, first.after_fixing()
    implied, duals = [*program.implied, *first.cuts], first.duals
    assert state.x is not None
    if (
        state.settings.uses("fixing")
        and not state.needs_safe_bounds
        and duals
        and duals.bound <= state.value + state.tolerance
    ):
        face, equalities = duals.optimal_face(program, 2 * state.tolerance)
        if _lies_on(face, equalities, state.x):
            program, implied = face, [*implied, equalities]
    cost = np.where(program.lower < program.upper, state.objective.cost, 0)
    movable = continuous_columns(program)
    exact = state.needs_safe_bounds or bool(cost[movable].any() and objective.cost[movable].any())
    kept = Lexicographic(cost, exact_sum(cost, state.x) - state.tolerance, exact)
    constraints = Constraints.stack([program.constraints, _as_constraint(kept, program, state.x)])
    return Goal(replace(program, constraints=constraints, implied=implied), objective, kept)


def _as_constraint(kept: Lexicographic, program: Program, x: Array) -> Constraints:
    """Write a kept for the solver. An exact one is weakened to what the solver can see."""
    cost, least = kept.cost, kept.least
    if kept.is_below_tolerance:
        faint = (cost != 0) & (np.abs(cost) < _VISIBLE * np.abs(cost).max())
        best = np.where(cost > 0, program.upper, program.lower)
        least -= cost[faint] @ best[faint] + _LEVEL_SLACK * (np.abs(cost) @ (1 + np.abs(x)))
        cost = np.where(faint, 0, cost)
    columns = np.flatnonzero(cost)
    return Constraints.of([len(columns)], columns, cost[columns], least, np.inf)


def _lies_on(face: Program, equalities: Constraints, x: Array) -> bool:
    """Say whether rounding has left `x` on a face, as far as the model's own columns show."""
    own = face.is_stated
    within = (face.lower[own] <= x[own]).all() and (x[own] <= face.upper[own]).all()
    known = equalities.per_row(~padded(own, equalities.width)[equalities.matrix.indices]) == 0
    return bool(within and not (broken(equalities, x) & known).any())


def _caveats(status: str, engines: list[Engine], values: list[float]) -> list[str]:
    if status != "optimal":
        return ["the first objective is proved, and the second is not"] if len(engines) > 1 else []
    caveats = []
    for engine, value in zip(engines, values, strict=True):
        state = engine.state
        if state.overall_bound > state.value:
            caveats.append("the gap was loosened, so a better structure may lie within the bound")
        # Large terms that cancel leave a value in which their rounding shows.
        assert state.x is not None
        cost = state.objective.cost / state.objective.scale
        unseen = _SEEN * rounding_in(cost, state.x)
        if unseen > _SEEN * _SHOWN * abs(value) and (np.abs(cost[cost != 0]) < unseen).any():
            caveats.append(
                f"the terms of {state.goal.objective.owner} are so large that doubles cannot hold "
                f"differences under {unseen / _SEEN:.0e}"
            )
    return caveats
