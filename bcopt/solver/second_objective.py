"""The second objective, which is maximised among the optima of the first.

A *lexicographic constraint* holds the first objective at its optimum. Where the root's duals have
proved that optimum, complementary slackness also confines the search to the optimal face.
"""

from dataclasses import replace

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Objective, Program, padded
from bcopt.solver.engine import Engine
from bcopt.solver.numerics import (
    continuous_columns,
    exact_sum,
)
from bcopt.solver.recheck import Lexicographic, broken
from bcopt.solver.state import Goal

_VISIBLE = 1e-6  # of a constraint's largest coefficient: the solver sees a term of this size
_SLACK = 1e-8  # of its terms, so that the solver's rounding cannot break the constraint


def among_optima(first: Engine, objective: Objective) -> Goal:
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
    is_below_tolerance = state.needs_safe_bounds or bool(
        cost[movable].any() and objective.cost[movable].any()
    )
    kept = Lexicographic(cost, exact_sum(cost, state.x) - state.tolerance, is_below_tolerance)
    constraints = Constraints.stack([program.constraints, _as_constraint(kept, program, state.x)])
    return Goal(replace(program, constraints=constraints, implied=implied), objective, kept)


def _as_constraint(kept: Lexicographic, program: Program, x: Array) -> Constraints:
    """Write the constraint for the solver, weakened by any terms that are below its tolerance."""
    cost, least = kept.cost, kept.least
    if kept.is_below_tolerance:
        faint = (cost != 0) & (np.abs(cost) < _VISIBLE * np.abs(cost).max())
        best = np.where(cost > 0, program.upper, program.lower)
        least -= cost[faint] @ best[faint] + _SLACK * (np.abs(cost) @ (1 + np.abs(x)))
        cost = np.where(faint, 0, cost)
    columns = np.flatnonzero(cost)
    return Constraints.of([len(columns)], columns, cost[columns], least, np.inf)


def _lies_on(face: Program, equalities: Constraints, x: Array) -> bool:
    """Say whether rounding has left `x` on a face, as far as the model's own columns show."""
    own = face.is_stated
    within = (face.lower[own] <= x[own]).all() and (x[own] <= face.upper[own]).all()
    known = equalities.per_row(~padded(own, equalities.width)[equalities.matrix.indices]) == 0
    return bool(within and not (broken(equalities, x) & known).any())
