"""Lexicographic optimisation: the second objective is maximised among the optima of the first.

A *lexicographic constraint* holds the first objective at its optimum. If the root LP's dual bound
equals that optimum, complementary slackness also confines the search to the LP's optimal face.
"""

from dataclasses import replace

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Objective, Program, padded
from bcopt.solver.engine import Engine
from bcopt.solver.numerics import (
    accurate_dot,
    continuous_columns,
)
from bcopt.solver.recheck import Lexicographic, broken
from bcopt.solver.state import Goal

_VISIBLE = 1e-6  # the smallest coefficient that the solver resolves, relative to the row's largest
_SLACK = 1e-8  # a relative slack, so that the solver's rounding cannot cut off the incumbent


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
    lexicographic = Lexicographic(
        cost, accurate_dot(cost, state.x) - state.tolerance, is_below_tolerance
    )
    constraints = Constraints.stack(
        [program.constraints, _as_constraint(lexicographic, program, state.x)]
    )
    return Goal(
        replace(program, constraints=constraints, implied=implied), objective, lexicographic
    )


def _as_constraint(lexicographic: Lexicographic, program: Program, x: Array) -> Constraints:
    """Write the lexicographic constraint as a row, relaxed by terms too small for the solver."""
    cost, least = lexicographic.cost, lexicographic.least
    if lexicographic.is_below_tolerance:
        faint = (cost != 0) & (np.abs(cost) < _VISIBLE * np.abs(cost).max())
        best = np.where(cost > 0, program.upper, program.lower)
        least -= cost[faint] @ best[faint] + _SLACK * (np.abs(cost) @ (1 + np.abs(x)))
        cost = np.where(faint, 0, cost)
    columns = np.flatnonzero(cost)
    return Constraints.of([len(columns)], columns, cost[columns], least, np.inf)


def _lies_on(face: Program, equalities: Constraints, x: Array) -> bool:
    """Check that `x` lies on the optimal face, which numerical error in the duals could prevent.

    Only the model's own columns, and the equalities on those alone, are tested.
    """
    own = face.is_stated
    within = (face.lower[own] <= x[own]).all() and (x[own] <= face.upper[own]).all()
    known = equalities.per_row(~padded(own, equalities.width)[equalities.matrix.indices]) == 0
    return bool(within and not (broken(equalities, x) & known).any())
