"""The closer that first solves the relaxation without the required paths.

Dominated parent sets can be pruned in that relaxation, so it is usually quick. If its optimum
happens to contain the paths, it is optimal for the whole model. Otherwise it gives a dual bound,
which also limits the sets that `column_generation` must price, and a network for the annealing to
repair.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import shortest_path

from bcopt import graphs
from bcopt.aliases import Array
from bcopt.limits import clock
from bcopt.milp.facts import removable
from bcopt.milp.program import Constraints, Program
from bcopt.solver.engine import Engine, Proposal
from bcopt.solver.solution import Stop
from bcopt.solver.state import Context, Goal

_SHARE = 1 / 3  # the share of the remaining time that the relaxation may take
# The most sources of missing paths that `_turned_away` tries. With more, no Markov equivalent graph
# is likely to have all the paths.
_MOST_SOURCES = 3


class WithoutPaths:
    phase = "relaxation"

    def __init__(self, run: Callable[[Context, Goal], tuple[str, Engine]]) -> None:
        self._run = run

    def applies(self, engine: Engine) -> bool:
        """Say whether nothing but required paths keeps the reserve from being pruned."""
        state, program, context = engine.state, engine.program, engine.state.context
        if not (program.ancestry.required.any() and state.needs_outside and context.reserve):
            return False
        paths = np.fromiter(context.builder.paths.read.values(), int)
        columns = np.append(program.arc, paths)
        may_fall = removable(program.unlinked, program.width) | (program.lower == program.upper)
        is_monotone = may_fall[columns].all() and all(x.monotone for x in context.builder.rules)
        is_first = not (context.is_enlarged or state.needs_safe_bounds)
        return bool(is_first and is_monotone and not state.goal.objective.cost[paths].any())

    def close(self, engine: Engine) -> None:
        state, context, stopwatch = engine.state, engine.state.context, engine.log.stopwatch
        goal = Goal(_relaxed(engine.program, context), state.goal.objective, is_users=False)
        deadline, stopwatch.deadline = stopwatch.deadline, clock() + _SHARE * engine.time_left()
        try:
            status, relaxed = self._run(context, goal._replace(is_relaxed=True))
        finally:
            stopwatch.deadline, context.orders = deadline, None
            context.user.move_to(engine.program)
        if status == "interrupted":
            raise Stop(status)
        if status == "infeasible":
            state.outside = -np.inf
            raise Stop(status)
        context.relaxed_bound = relaxed.state.objective.in_user_units(relaxed.state.overall_bound)
        state.outside = min(
            state.outside, bound := state.objective.in_solver_units(context.relaxed_bound)
        )
        state.take_bound(bound, "without_paths")
        if (x := relaxed.state.x) is not None:
            for arcs in _turned_away(x[engine.program.arc] > 0, engine.program.ancestry.required):
                engine.try_out(Proposal("without_paths", arcs, fixes_arcs=True))
        engine.run_heuristics(x)


def _turned_away(arcs: Array, required: Array) -> Iterator[Array]:
    """Yield a graph, then Markov equivalent ones with arcs turned away from missing paths' sources.

    Reversing a covered arc keeps the equivalence class (Chickering, 1995), and so keeps the value
    of any score-equivalent objective.
    """
    yield arcs
    for source in np.flatnonzero((required & ~graphs.reach(arcs)).any(axis=1))[:_MOST_SOURCES]:
        arcs, distance = (
            arcs.copy(),
            shortest_path(graphs.sparse_graph(arcs), directed=False, indices=source),
        )
        while len(
            towards := np.argwhere(graphs.covered_arcs(arcs) & (distance[:, None] > distance))
        ):
            u, v = towards[0]
            arcs[u, v], arcs[v, u] = False, True
        yield arcs


def _relaxed(program: Program, context: Context) -> Program:
    """Drop the required paths with their constraints, and the sets that are kept for their sake."""
    assert context.reserve is not None
    lower, upper = program.lower.copy(), program.upper.copy()
    is_required = np.zeros(program.width, dtype=bool)
    is_required[list(context.builder.paths.read.values())] = True
    is_required &= lower > 0
    lower[is_required] = upper[context.reserve.outscored] = 0
    matrix, below, above = constraints = program.constraints
    is_dropped = constraints.per_row(is_required[matrix.indices]) > 0
    below, above = np.where(is_dropped, -np.inf, below), np.where(is_dropped, np.inf, above)
    # The forbidden paths stay. They hold in the user's model, and their cuts never favour a larger
    # parent set, so pruning remains valid.
    ancestry = program.ancestry._replace(
        required=np.zeros_like(program.ancestry.required), has_wanted_paths=False
    )
    constraints = Constraints(matrix, below, above)
    return replace(program, lower=lower, upper=upper, constraints=constraints, ancestry=ancestry)
