"""Rewriting a badly scaled model so that a solver's tolerances cannot change it, or refusing it."""

import math
from dataclasses import replace

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Objective, Part, Program

_HARMLESS = 2.0**10  # coefficients within this factor of each other are left as they were written
# A solver drops a coefficient below 1e-9, and rows are scaled so that their largest is at least 1.
_WIDEST = 1e8
_CHAIN = 8  # continuous variables are scaled up to so many rows away from an integer one
_BOUND_PASSES = 2  # a bound that one row implies may let another row imply one
_BOUND_MARGIN = 1e-9  # of a row's terms, so that rounding cannot make an implied bound cut anything
_EPSILON = float(np.finfo(float).eps)


def conditioned(program: Program, objectives: list[Objective]) -> tuple[Program, list[Objective]]:
    """Return the same model with big-M constants shrunk, and continuous columns in better units."""
    rows, sizes = program.constraints, np.abs(program.constraints.matrix.data)
    if not len(sizes) or sizes.max() <= _HARMLESS * sizes.min():
        return program, objectives
    for _ in range(_BOUND_PASSES):
        program = _with_implied_bounds(program)
    rows = _with_small_big_ms(rows, program)
    units = _units(rows, program)
    rows = rows.in_units(units)
    lower, upper = program.lower / units, program.upper / units
    program = replace(program, lower=lower, upper=upper, units=units, constraints=rows)
    _refuse_wide_rows(program)
    return program, [each._replace(cost=each.cost * units) for each in objectives]


def badly_scaled(parts: list[Part], row: int | None = None) -> ValueError:
    """Return the error that names a row's component, or that of the widest row."""
    rows = Constraints.stack([part.rows for part in parts])
    largest, smallest = rows.largest(), rows.smallest()
    remedy = "Bring the coefficients closer in size, big-M constants above all."
    if not rows.height:
        return ValueError(f"The solver cannot be trusted with this objective. {remedy}")
    row = int(np.argmax(largest / smallest)) if row is None else row
    ends = np.cumsum([part.rows.height for part in parts])
    owner = parts[int(np.searchsorted(ends, row, side="right"))].owner
    return ValueError(
        f"In {owner}: a row has the coefficient {largest[row]:g} beside {smallest[row]:g}, and "
        f"the solver cannot be trusted with the model. {remedy}"
    )


def _with_implied_bounds(program: Program) -> Program:
    """Give each continuous column the bounds that its rows imply, which tell how big is big."""
    rows, columns = program.constraints, program.constraints.matrix.indices
    lower, upper = program.lower.copy(), program.upper.copy()
    for sign, side in ((1, rows.upper), (-1, rows.lower)):
        values = sign * rows.matrix.data
        least = values * np.where(values > 0, program.lower[columns], program.upper[columns])
        unbounded = np.isinf(least)
        least[unbounded] = 0
        margin = _BOUND_MARGIN * (rows.per_row(np.abs(least)) + np.abs(side))
        room = rows.per_entry(sign * side - rows.per_row(least) + margin) + least
        usable = ~program.integer[columns] & (rows.per_entry(rows.per_row(unbounded)) == unbounded)
        for limit, combine, which in (
            (upper, np.minimum, values > 0),
            (lower, np.maximum, values < 0),
        ):
            combine.at(limit, columns[usable & which], (room / values)[usable & which])
    return replace(program, lower=lower, upper=upper)


def _with_small_big_ms(rows: Constraints, program: Program) -> Constraints:
    """Shrink each binary coefficient that is larger than it needs to be to switch its row off."""
    matrix, lower, upper = Constraints.stack([rows])
    is_binary = _binary(program)
    one_sided = np.isinf(lower) != np.isinf(upper)
    for row in np.flatnonzero(one_sided & (rows.largest() > _HARMLESS * rows.smallest())).tolist():
        entries = rows.entries_of(row)
        sign, side = (1.0, upper) if np.isfinite(upper[row]) else (-1.0, lower)
        columns, values = matrix.indices[entries], sign * matrix.data[entries]
        limit = sign * side[row]
        worst = np.where(values > 0, program.upper[columns], program.lower[columns])
        if not np.isfinite(worst).all():
            continue
        # How far the row can be broken. Any binary step of that size or more mends it.
        excess = math.fsum([*(values * worst), -limit])
        big = is_binary[columns] & (np.abs(values) > _HARMLESS * excess)
        if excess > 0 and big.any():
            shrunk = np.where(big, np.sign(values) * excess, values)
            rounding = 2 * _EPSILON * abs(limit)  # what the user's own limit may be off by
            matrix.data[entries] = sign * shrunk
            side[row] = sign * math.fsum([*(shrunk * worst), -excess, min(rounding, excess)])
    return Constraints(matrix, lower, upper)


def _units(rows: Constraints, program: Program) -> Array:
    """Give each continuous column a power of two that makes it as strong as its neighbours."""
    free, columns = program.lower < program.upper, rows.matrix.indices
    digits, exponents = np.log2(np.abs(rows.matrix.data)), np.zeros(program.width)
    settled = free & program.integer
    for _ in range(_CHAIN):
        known = np.where(settled[columns], digits + exponents[columns], -np.inf)
        wanted = rows.per_entry(rows.per_row(known, np.maximum, -np.inf)) - digits
        tells = (free & ~settled)[columns] & np.isfinite(wanted)
        if not tells.any():
            break
        lowest, highest = np.full(program.width, np.inf), np.full(program.width, -np.inf)
        np.minimum.at(lowest, columns[tells], wanted[tells])
        np.maximum.at(highest, columns[tells], wanted[tells])
        new = np.isfinite(lowest)
        # A unit larger than the column's whole range would hide that range in the tolerances.
        span = np.log2((program.upper - program.lower)[new])
        chosen = np.rint(np.minimum((lowest[new] + highest[new]) / 2, span))
        exponents[new] = np.where(2.0 ** np.abs(chosen) > _HARMLESS, chosen, 0)
        settled |= new
    return 2.0**exponents


def _refuse_wide_rows(program: Program) -> None:
    """Refuse a row in which the solver would lose sight of a column that is not binary.

    A tiny binary coefficient does no harm, since the recheck sees what the solver ignores.
    """
    rows, columns = program.constraints, program.constraints.matrix.indices
    sizes = np.where((program.lower < program.upper)[columns], np.abs(rows.matrix.data), np.nan)
    is_binary = _binary(program)[columns]
    strongest_binary = rows.per_row(np.where(is_binary, sizes, np.nan), np.fmax, np.nan)
    weakest_other = rows.per_row(np.where(is_binary, np.nan, sizes), np.fmin, np.nan)
    largest = rows.per_row(sizes, np.fmax, np.nan)
    for row in np.flatnonzero(largest > _WIDEST * np.fmin(weakest_other, strongest_binary))[:1]:
        raise badly_scaled(program.parts, int(row))


def _binary(program: Program) -> Array:
    return program.integer & (program.lower == 0) & (program.upper == 1)
