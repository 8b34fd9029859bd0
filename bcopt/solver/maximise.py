"""Maximising one objective over one program. `parts_for` lists what the engine runs."""

from collections.abc import Collection, Sequence

import numpy as np

from bcopt.aliases import Array
from bcopt.limits import clock
from bcopt.milp.builder import UserFunction
from bcopt.milp.model import Model, short_name
from bcopt.solver import closers, heuristics, parts, separators
from bcopt.solver.annealing import Annealing
from bcopt.solver.column_generation import ColumnGeneration, Lagrangian
from bcopt.solver.engine import Closer, Engine, Heuristic, Parts, Proposal, Separator
from bcopt.solver.log import Log
from bcopt.solver.numerics import ScaledObjective
from bcopt.solver.order_search import OrderSearch
from bcopt.solver.path_cuts import PathCuts
from bcopt.solver.solution import UNPROVED_CAUSES, InfeasibleError, Stop, stop_status
from bcopt.solver.state import Context, Goal, State
from bcopt.solver.without_paths import WithoutPaths

LAST_RESORT = 5.0  # seconds past the limit, only while there is no structure at all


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
    if not (uses("cycle") or builder.paths.by_powers):  # integer cycles must still be cut off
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
    require_a_structure(status, engine)
    return status, engine


def require_a_structure(status: str, engine: Engine) -> None:
    if engine.state.x is None:
        if status == "interrupted":
            raise KeyboardInterrupt
        if status == "time_limit":
            raise TimeoutError("The time ran out before any structure was found. Raise time_limit.")
        raise TimeoutError(f"{UNPROVED_CAUSES[status]} before any structure was found.")


def _run(
    context: Context, goal: Goal, suggestions: Sequence[Proposal] = (), start: Array | None = None
) -> tuple[str, Engine]:
    """Run the closers, and restart them whenever the model is enlarged or rescaled."""
    log, status = context.log, "optimal"
    state = State(context, goal, ScaledObjective.of(goal.objective, goal.program), start)
    engine = Engine(state, parts_for(state, suggestions))
    try:
        if state.needs_outside and context.reserve is not None:
            state.outside = state.objective.in_solver_units(Lagrangian(engine).restricted_bound)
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
    """Run each closer that applies. Return a new state if the solve should restart on that."""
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
    # The program is solved, but parent sets that have no variable may still improve on it.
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
    if engine.successor is None and (finer := engine.rescaled()) is not None:
        engine.log.note("the largest coefficients are settled, so solving for the others")
        return finer
    return engine.successor


def reason_for(error: BaseException, log: Log) -> str:
    """Return the status for an exception that stopped the solve."""
    if isinstance(error, TimeoutError) and log.stopwatch.remaining > 0:
        raise error  # time is left, so a user's function raised it
    return str(error) if isinstance(error, Stop) else stop_status(error)


def _last_resort(engine: Engine, suggestions: Sequence[Proposal]) -> None:
    """Look for any structure, for a few seconds past the limit."""
    stopwatch = engine.log.stopwatch
    engine.log.note("stopped with no structure, so looking for any")
    stopwatch.deadline = clock() + LAST_RESORT
    with stopwatch.phase("starts"):
        for proposal in heuristics.last_resorts(engine, suggestions):
            engine.solve_restricted(
                proposal, engine.state.context.plain_highs, stopwatch.deadline, "first"
            )
            if engine.state.x is not None:
                return
