"""Checking a solver's answer without the solver's tolerances."""

from collections.abc import Callable

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Program, padded
from bcopt.solver.backend import Outcome
from bcopt.solver.conditioning import badly_scaled

_WHOLE = 1e-5  # an integer column this near a whole number is rounded to it
_NOISE = 1e-9  # so is a continuous one this near, if the rows still hold
_SUM_ERROR = 1e-13  # of the terms that a row adds up
_CONSTANT_ERROR = 1e-15  # of its coefficients, since a constant such as 0.1 · (1 − x) was folded in
_ZOOMS = (1.0, 1e6, 1e12)  # each step of refinement gains as many digits as the solver's tolerance


def rounded(program: Program, x: Array) -> Array | None:
    """Return `x` with its integer columns rounded, or None if one is fractional."""
    whole = np.rint(x)
    distance = np.abs(x - whole)
    if (distance[program.integer] > _WHOLE).any():
        return None
    return np.where(program.integer | (distance < _NOISE), whole, x).clip(
        program.lower, program.upper
    )


def broken_rows(rows: Constraints, x: Array) -> Array:
    """Mark the rows that `x` breaks by more than floating-point rounding."""
    activity = rows.activity(x)
    excess = np.maximum(rows.lower - activity, activity - rows.upper)
    return excess > (_rounding(rows, x) if (excess > 0).any() else 0)


def polished(
    program: Program,
    rows: Constraints,
    x: Array,
    solve: Callable[[tuple[Array, Array], Constraints], Outcome],
) -> Array | None:
    """Return `x` with the best continuous values for its integer ones, or None if there are none.

    What the solver's tolerance lets through is magnified and solved again (iterative refinement:
    Gleixner, Steffy and Wolter, 2016), so a big-M cannot turn it into a whole arc.
    """
    movable = padded(continuous_columns(program), len(x))
    has_movable = rows.per_row(movable[rows.matrix.indices]) > 0
    if (broken_rows(rows, x) & ~has_movable).any():
        return None
    if not movable.any():
        return x
    rows = rows.take(has_movable)
    lower, upper = (
        np.where(movable, padded(side, len(x)), x) for side in (program.lower, program.upper)
    )
    for zoom in _ZOOMS:
        activity, slack = rows.activity(x), _rounding(rows, x) / 2
        sides = zoom * (rows.lower - activity - slack), zoom * (rows.upper - activity + slack)
        outcome = solve((zoom * (lower - x), zoom * (upper - x)), Constraints(rows.matrix, *sides))
        if outcome.status == "infeasible":
            return None
        if outcome.x is None:
            break
        x = (x + outcome.x / zoom).clip(lower, upper)
        tidy = np.where(np.abs(x - np.rint(x)) < _NOISE, np.rint(x), x).clip(lower, upper)
        for candidate in (tidy, x):
            if not broken_rows(rows, candidate).any():
                return candidate
    raise badly_scaled(program.parts)


def continuous_columns(program: Program) -> Array:
    """Mark the continuous columns of the stated model that are free to move."""
    movable = ~program.integer & (program.lower < program.upper)
    movable[program.model_columns :] = False
    return movable


def exclusion(program: Program, x: Array) -> Constraints:
    """Return a row that cuts off the binary values of an answer that only tolerances favour."""
    deciding = program.integer & (program.lower < program.upper)
    deciding[program.model_columns :] = False
    is_continuous = continuous_columns(program)
    # If a row on binary columns alone is broken, every answer that agrees on those goes too.
    for row in np.flatnonzero(broken_rows(program.constraints, x)).tolist():
        columns = program.constraints.matrix[[row]].indices
        if not is_continuous[columns].any():
            deciding &= np.isin(np.arange(program.width), columns)
            break
    columns = np.flatnonzero(deciding)
    if (program.lower[columns] < 0).any() or (program.upper[columns] > 1).any():
        raise badly_scaled(program.parts)
    return Constraints.at_most([(columns, 2 * x[columns] - 1, x[columns].sum() - 1)])


def _rounding(rows: Constraints, x: Array) -> Array:
    sizes = np.abs(rows.matrix.data)
    in_the_sum = _SUM_ERROR * rows.with_coefficients(sizes).activity(np.abs(x))
    in_the_limit = _CONSTANT_ERROR * rows.per_row(sizes)
    return in_the_sum + np.minimum(in_the_limit, _NOISE * rows.per_row(sizes, np.minimum))
