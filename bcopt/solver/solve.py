"""Solving a built model for its objectives in turn. `parts_for` lists what the engine runs."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt.aliases import Array
from bcopt.limits import clock
from bcopt.milp.finish import finish
from bcopt.milp.model import Model, describe
from bcopt.milp.program import Constraints, Objective, Program
from bcopt.solver import closers, heuristics, separators
from bcopt.solver.backends import Backend
from bcopt.solver.engine import Closer, Engine, Heuristic, Parts, Separator
from bcopt.solver.journal import Journal, Stop
from bcopt.solver.numerics import (
    ScaledObjective,
    conditioned,
    continuous_columns,
    exact_sum,
    rounding_in,
)
from bcopt.solver.order_search import OrderSearch
from bcopt.solver.recheck import LazyRules, Level, broken
from bcopt.solver.solution import (
    UNPROVED_CAUSES,
    InfeasibleError,
    Solution,
    stop_status,
)
from bcopt.solver.state import Context, Goal, State

_LAST_RESORT = 5.0  # seconds past the limit, only while there is no structure at all
_VISIBLE = 1e-6  # of a constraint's largest coefficient: the solver sees a term of this size
_LEVEL_SLACK = 1e-8  # of its terms, so that the solver's rounding cannot break an exact level
_SEEN = 100  # a cost must be so many times the rounding of the objective's terms
_SHOWN = 1e-13  # of the objective's value: less does not show in it


def parts_for(state: State, suggestions: Sequence[Array] = ()) -> Parts:
    """List the parts, each kind in the order in which it runs."""
    program, builder = state.program, state.context.builder
    paths, tighten = builder.paths, state.backend.tighten
    acyclicity = separators.ClusterCuts if len(program.families.columns) else separators.SubsetCuts

    separating: list[Separator] = [
        separators.PathConstraints(builder, tighten),
        separators.LazyConstraints(state.context.rules),
    ]
    proposing: list[Heuristic] = [heuristics.SuggestedArcs(suggestions)]
    if tighten:
        separating += [acyclicity(program), separators.ReachCuts(program, paths)]
        proposing += [heuristics.RequiredPaths(state), heuristics.OneOrder(state)]
    elif not paths.by_powers:  # nothing else might remove a cycle
        separating.append(acyclicity(program, integer_only=True))
    orders = OrderSearch()
    root = closers.CuttingPlanes(is_enough=orders.can_take_over)
    closing: list[Closer] = [root, orders, root, closers.Branching(), closers.IntegerProgramme()]
    return Parts(separating, proposing, closing)


class Solve:
    """One model in the solver's hands. `engines` holds the one that ended each objective."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        journal: Journal,
        label: str,
        unlike: Sequence[Array] = (),
    ) -> None:
        self.model, self.journal, self.label = model, journal, label
        with journal.stopwatch.phase("stating"):
            self.program, self.objectives = conditioned(*finish(model, backend.tighten, unlike))
        journal.stopwatch.grace = 0  # from here on, the best structure so far can be kept
        self._lists = model.specification.margin is not None  # which takes the true optimum
        if self._lists:
            backend = copy(backend)
            backend.gap = 0.0
        self.context = Context(model.builder, LazyRules(model, self.program), backend, journal)
        self.engines: list[Engine] = []
        chosen = model.specification.acyclicity
        self._encoding = describe(chosen) if callable(chosen) else chosen.replace("auto", "cuts")
        journal.note(f"{label}: acyclicity by {self._encoding}, {backend.version}")

    def prove(self) -> str:
        """Maximise each objective in turn, as far as the time allows, and return the status."""
        # Without tightening, only the start that the solve was given counts. It is the first.
        suggestions = self.model.builder.suggestions
        if not self.context.backend.tighten:
            suggestions = suggestions[: self.model.specification.start is not None]
        goal = Goal(self.program, self.objectives[0])
        status, first = maximise(self.context, goal, suggestions)
        if self._lists and status == "optimal" and first.state.bound > first.state.value:
            self.journal.note("an option has loosened the gap, so HiGHS goes on without it")
            self.context.backend = self.context.plain_highs
            status, first = maximise(self.context, goal, start=first.state.x)
        self.engines = [first]
        if status == "optimal" and len(self.objectives) > 1:
            status, second = self.prove_second(first)
            self.engines.append(second)
        x = self.engines[-1].state.x
        assert x is not None
        self.x: Array = x  # a listing may later offer the state a structure that ties with it
        return status

    def prove_second(self, first: Engine) -> tuple[str, Engine]:
        self.journal.stage = 2
        self.journal.note("the second objective, among the optima of the first")
        return maximise(self.context, _among_optima(first, self.objectives[1]), start=first.state.x)

    def solution(self, status: str) -> Solution:
        """Return the record of the solve, with the structure that `prove` has left."""
        self.model.refuse_late_changes()
        if callable(self.model.specification.acyclicity) and self.context.saw_cycle:
            message = f"The encoding {self._encoding} admits a cycle; bcopt cut it off."
            warnings.warn(message, stacklevel=2)
        x, first, builder = self.x, self.engines[0].state, self.model.builder
        values, journal = self.values_at(x), self.journal
        journal.note(f"{status}, objective {values[0]:.10g}")
        return Solution(
            self.label,
            status,
            tuple(dict.fromkeys([*builder.caveats, *_caveats(status, self.engines, values)])),
            values[0],
            values[0] + max(first.bound - first.value, 0) / first.objective.scale,
            values[1] if len(values) > 1 else None,
            list(builder.nodes.names),
            builder.nodes.arcs(x[self.program.arc] > 0),
            self._encoding,
            self.context.backend.version,
            journal.seconds,
            journal.log,
            _progress=journal.progress,
            _rounds=list(journal.rounds),
            _components=builder.sizes,
            _gains=(places := np.flatnonzero(builder.gains), builder.gains.flat[places]),
            _target=builder.nodes.target,
            _statistics=journal.statistics(),
            _cuts=dict(journal.cuts),
            _timings=dict(journal.stopwatch.timings),
            _values=self.variables_at(x),
        )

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
    context: Context, goal: Goal, suggestions: Sequence[Array] = (), start: Array | None = None
) -> tuple[str, Engine]:
    """Return the status, and the engine whose state has the incumbent. Raise if there is none."""
    status, engine = _run(context, goal, suggestions, start)
    if status == "unbounded" and engine.state.x is None:
        # A solver often cannot tell an unbounded model from an infeasible one.
        nothing = goal.objective._replace(cost=np.zeros(goal.program.width))
        feasibility, _ = _run(context, goal._replace(objective=nothing), (), None)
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
    context: Context, goal: Goal, suggestions: Sequence[Array], start: Array | None
) -> tuple[str, Engine]:
    """Run the closers, and again on a finer scale whenever the largest costs are settled."""
    journal, status = context.journal, "optimal"
    state = State(context, goal, ScaledObjective.of(goal.objective, goal.program))
    if start is not None:
        state.adopt(start)
    engine = Engine(state, parts_for(state, suggestions))
    try:
        while (finer := _close(engine)) is not None:
            journal.note("the largest coefficients are settled, so solving for the others")
            engine = Engine(finer, parts_for(finer))
    except (Stop, KeyboardInterrupt, TimeoutError) as error:
        status = reason_for(error, journal)
    if status in UNPROVED_CAUSES and status != "interrupted" and engine.state.x is None:
        try:
            _last_resort(engine, suggestions)
        except (Stop, KeyboardInterrupt, TimeoutError) as error:
            status = reason_for(error, journal)
    state = engine.state
    if status == "optimal" and state.bound <= state.value + 2 * state.tolerance:
        state.tighten(state.value)
    journal.end_round(finished=status == "optimal")
    return status, engine


def _close(engine: Engine) -> State | None:
    """Run each closer that applies. Return a narrower state, if the proof should go on there."""
    state, journal = engine.state, engine.journal
    _, scale, shift, *_ = state.objective
    journal.note(f"the solver maximises (objective {0 - shift:+.12g}) * {scale:g}")
    if state.exact:
        journal.note("the coefficients span a wide range, so each bound comes from HiGHS's duals")
    engine.run_heuristics()
    for number, closer in enumerate(engine.parts.closers):
        # The first always runs, for the root's bound and duals.
        if number == 0 or (not state.closed and closer.applies(engine)):
            with journal.stopwatch.phase(closer.phase):
                closer.close(engine)
            journal.end_round()
            if (finer := engine.narrowed()) is not None:
                return finer
    return None


def reason_for(error: BaseException, journal: Journal) -> str:
    if isinstance(error, TimeoutError) and journal.stopwatch.remaining > 0:
        raise error  # it is a lazy rule's own
    return str(error) if isinstance(error, Stop) else stop_status(error)


def _last_resort(engine: Engine, suggestions: Sequence[Array]) -> None:
    """Look for any structure, for a few seconds past the limit."""
    stopwatch = engine.journal.stopwatch
    engine.journal.note("stopped with no structure, so looking for any")
    stopwatch.deadline = clock() + _LAST_RESORT
    with stopwatch.phase("starts"):
        for proposal in heuristics.last_resorts(engine, suggestions):
            engine.complete(proposal, engine.state.context.plain_highs, stopwatch.deadline, "first")
            if engine.state.x is not None:
                return


def _among_optima(first: Engine, objective: Objective) -> Goal:
    """Return the goal of maximising an objective among the solutions as good as an incumbent."""
    state, tighten = first.state, first.state.backend.tighten
    program = first.rivals() if tighten else first.program
    implied, duals = [*program.implied, *first.cuts], first.duals
    assert state.x is not None
    if tighten and not state.exact and duals and duals.bound <= state.value + state.tolerance:
        face, equalities = duals.optimal_face(program, 2 * state.tolerance)
        if _lies_on(face, equalities, state.x):
            program, implied = face, [*implied, equalities]
    cost = np.where(program.lower < program.upper, state.objective.cost, 0)
    movable = continuous_columns(program)
    exact = state.exact or bool(cost[movable].any() and objective.cost[movable].any())
    level = Level(cost, exact_sum(cost, state.x) - state.tolerance, exact)
    constraints = Constraints.stack([program.constraints, _as_constraint(level, program, state.x)])
    return Goal(replace(program, constraints=constraints, implied=implied), objective, level)


def _as_constraint(level: Level, program: Program, x: Array) -> Constraints:
    """Write a level for the solver. An exact one is weakened to what the solver can see."""
    cost, least = level.cost, level.least
    if level.exact:
        faint = (cost != 0) & (np.abs(cost) < _VISIBLE * np.abs(cost).max())
        best = np.where(cost > 0, program.upper, program.lower)
        least -= cost[faint] @ best[faint] + _LEVEL_SLACK * (np.abs(cost) @ (1 + np.abs(x)))
        cost = np.where(faint, 0, cost)
    columns = np.flatnonzero(cost)
    return Constraints.of([len(columns)], columns, cost[columns], least, np.inf)


def _lies_on(face: Program, equalities: Constraints, x: Array) -> bool:
    """Say whether rounding has left `x` on a face, as far as the model's own columns show."""
    own = slice(face.model_columns)
    within = (face.lower[own] <= x[own]).all() and (x[own] <= face.upper[own]).all()
    known = equalities.per_row(equalities.matrix.indices >= face.model_columns) == 0
    return bool(within and not (broken(equalities, x) & known).any())


def _caveats(status: str, engines: list[Engine], values: list[float]) -> list[str]:
    if status != "optimal":
        return ["the first objective is proved, and the second is not"] if len(engines) > 1 else []
    caveats = []
    for engine, value in zip(engines, values, strict=True):
        state = engine.state
        if state.bound > state.value:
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
