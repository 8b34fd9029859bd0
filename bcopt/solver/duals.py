"""What bounds and duals rule out, once there is an incumbent."""

from dataclasses import replace

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Program
from bcopt.solver.relaxation import Duals


def without_losers(program: Program, x: Array, losses: Array, room: float) -> Program:
    """Fix each integer column at its bound in `x` if a step from there loses more than `room`."""
    at_bound = (x == program.lower) | (x == program.upper)
    return _fixing(program, x, program.integer & at_bound & (np.abs(losses) > room))


def optimal_face(program: Program, duals: Duals, noise: float) -> tuple[Program, Constraints]:
    """Return the bounds and rows that the relaxation's optima meet, by complementary slackness.

    They keep every priced column at its bound and every priced row tight.
    """
    x, rows = duals.x, duals.rows
    at_bound = (x == program.lower) | (x == program.upper)
    priced = np.abs(duals.row_duals) > noise
    sides = np.where(duals.row_duals > 0, rows.upper, rows.lower)[priced]
    face = _fixing(program, x, at_bound & (np.abs(duals.reduced_costs) > noise))
    return face, rows.take(priced)._replace(lower=sides, upper=sides)


def _fixing(program: Program, x: Array, fixed: Array) -> Program:
    return replace(
        program, lower=np.where(fixed, x, program.lower), upper=np.where(fixed, x, program.upper)
    )
