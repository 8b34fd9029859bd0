"""Numerical safeguards: scaling, big-M coefficient tightening and safe dual bounds.

A solver's tolerances are absolute, so the constraints and the objective are rescaled, and a
constraint that no scaling can save is refused. No scale suits an objective whose costs are too far
apart: an error of 1e-7 in a variable that costs 1e9 outweighs every arc. Such an objective is
*wide*, and its dual bounds come from `safe_bound`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Objective, Part, Program

EPSILON = float(np.finfo(float).eps)

_LARGEST_DIGITS = 4  # the largest cost lies between 1e4 and 1e5
_MOST_DIGITS = 9  # or up to 1e10, if that keeps a typical cost from falling below 1
_NOISE = 1e-14  # a cost below this share of another is treated as rounding error
_COMMON = 0.1  # costs that differ by less than this share have an offset worth removing
_ALMOST_INTEGER = 1e-4  # a bound this near an integer is rounded up to it, not down
_ABSOLUTE, _RELATIVE = 1e-6, 1e-13  # values this close, in the solver's units, are tied
_FINEST = 1e-3  # of a wide objective's smallest cost: values this close are tied too
# Thresholds for `_is_wide`. The solver resolves about 1e-10 of the largest cost. A ratio of largest
# to smallest cost up to _AMPLE_SPAN is always safe. One up to _WIDEST_SPAN is safe if the variables
# are binary, and no two neighbours among the sorted costs differ by more than the factor _GULF.
_AMPLE_SPAN, _WIDEST_SPAN, _GULF = 1e6, 1e9, 1e3

_ORDINARY_DIGITS = 19  # each row's largest coefficient is scaled into [1, 2**20)
_HARMLESS = 2.0**10  # coefficients within this factor of each other are left as they were written
# The largest ratio of coefficients in one row. A solver drops a coefficient below 1e-9, and each
# row's largest is scaled to at least 1.
_WIDEST = 1e8
_CHAIN = 8  # column scaling reaches continuous variables up to this many rows from an integer one
_BOUND_PASSES = 2  # rounds of bound propagation, since one implied bound may lead to another
_BOUND_MARGIN = 1e-9  # a relative margin, so that an implied bound is valid despite rounding


class ScaledObjective(NamedTuple):
    """Costs for the solver. The user's objective is cost · x / scale + shift."""

    cost: Array
    scale: float
    shift: float
    is_integer: bool  # whether cost · x / scale is an integer in every solution
    is_wide: bool
    smallest: float  # the smallest absolute cost that is neither zero nor negligible
    best_corner: Array  # each column at the bound that its cost prefers, ignoring the constraints

    @classmethod
    def of(
        cls, objective: Objective, program: Program, incumbent: Array | None = None
    ) -> "ScaledObjective":
        """Move the part of the objective that all solutions share into `shift`, and scale the rest.

        Given an incumbent, costs that are too small to change its value in double precision are
        ignored in choosing the scale, and a wide objective is scaled by its smallest remaining
        cost.
        """
        free = program.lower < program.upper
        fixed, own = np.where(free, 0, program.lower), np.where(free, objective.cost, 0)
        cost = own.copy()
        shift = objective.constant + objective.cost @ fixed + _remove_offsets(cost, program, fixed)
        counted = cost if incumbent is None else _without_negligible(cost, program, incumbent)
        is_wide = _is_wide(np.where(counted, own, 0), program) and _is_wide(counted, program)
        sizes = np.abs(counted[counted != 0])
        scale = _scale(sizes, show_smallest=is_wide and incumbent is not None)
        fractions = np.where(program.integer, cost - np.rint(cost), cost)
        return cls(
            cost * scale,
            scale,
            float(shift),
            bool(scale >= 1 and not fractions.any()),
            is_wide,
            float(sizes.min(initial=np.inf)) * scale,
            np.where(cost > 0, program.upper, np.where(cost < 0, program.lower, 0)),
        )

    @property
    def trivial_bound(self) -> float:
        """The dual bound from the variables' bounds alone."""
        return self.value(self.best_corner)

    def value(self, x: Array) -> float:
        return accurate_dot(self.cost, x)

    def tolerance(self, x: Array, needs_safe_bounds: bool) -> float:
        """Return the largest difference from the value of `x` that counts as a tie."""
        if needs_safe_bounds:
            return min(_ABSOLUTE, _FINEST * self.smallest) + rounding_in(self.cost, x)
        return _ABSOLUTE + _RELATIVE * abs(float(self.cost @ x))

    def floor(self, bound: float) -> float:
        """Round a bound down to a value that a solution can have."""
        if not self.is_integer or self.is_wide:
            return bound
        return float(np.floor(bound / self.scale + _ALMOST_INTEGER) * self.scale)

    def in_solver_units(self, value: float) -> float:
        return float((value - self.shift) * self.scale)

    def in_user_units(self, value: float) -> float:
        return float(value / self.scale + self.shift)


def accurate_dot(cost: Array, x: Array) -> float:
    """Return cost · x, summed in extended precision so that cancellation spares the small terms."""
    terms = cost * x
    return float(terms[terms != 0].sum(dtype=np.longdouble))


def rounding_in(cost: Array, x: Array) -> float:
    """Estimate the floating-point error of cost · x in double precision."""
    return 2 * EPSILON * float(np.abs(cost) @ np.abs(x))


def safe_bound(
    cost: Array, bounds: tuple[Array, Array], constraints: Constraints, duals: Array
) -> tuple[float, Array]:
    """Return a safe dual bound, valid however inaccurate the duals y are, and the reduced costs r.

        cost · x = y · (A x) + r · x ≤ Σ yᵢ · sideᵢ + Σ max(rⱼ · lowerⱼ, rⱼ · upperⱼ)

    See Neumaier and Shcherbina (2004). The sums are taken in extended precision, in place of their
    directed rounding.
    """
    sides = np.where(duals > 0, constraints.upper, constraints.lower)
    priced = (duals != 0) & np.isfinite(sides)
    y = duals[priced].astype(np.longdouble)
    reduced_costs = cost - constraints.take(priced).matrix.T.astype(np.longdouble) @ y
    best = np.where(reduced_costs > 0, bounds[1], np.where(reduced_costs < 0, bounds[0], 0))
    return float(y @ sides[priced] + reduced_costs @ best), reduced_costs.astype(float)


def to_ordinary_size(largest: Array) -> Array:
    """Return row scaling factors that bring each row's `largest` coefficient into [1, 2**20).

    Each is a power of two, so that scaling causes no rounding error.
    """
    digits = np.log2(np.where(largest > 0, largest, 1))
    return 2.0 ** (np.floor(digits).clip(0, _ORDINARY_DIGITS) - np.floor(digits))


def continuous_columns(program: Program) -> Array:
    """Mark the model's own continuous columns that are free to move."""
    return ~program.integer & (program.lower < program.upper) & program.is_stated


def _is_wide(cost: Array, program: Program) -> bool:
    """Say whether the solver's tolerances on the largest costs could hide the smallest."""
    columns = np.flatnonzero((cost != 0) & (program.lower < program.upper))
    sizes, ranges = np.abs(cost[columns]), program.upper[columns] - program.lower[columns]
    is_binary = program.integer[columns] & (ranges == 1)
    sizes = np.append(sizes, (sizes * ranges)[~is_binary & np.isfinite(ranges)])
    if not len(sizes) or sizes.max() <= _AMPLE_SPAN * sizes.min():
        return False
    if sizes.max() > _WIDEST_SPAN * sizes.min() or not is_binary.all():
        return True
    sizes.sort()
    return bool((sizes[1:] > _GULF * sizes[:-1]).any())


def _without_negligible(cost: Array, program: Program, x: Array) -> Array:
    """Zero the smallest costs, as long as their total effect is below the rounding of cost · x."""
    columns = np.flatnonzero(cost)
    effects = np.abs(cost[columns]) * (program.upper[columns] - program.lower[columns])
    ascending = np.argsort(effects)
    counted = cost.copy()
    counted[columns[ascending[np.cumsum(effects[ascending]) < rounding_in(cost, x) / 2]]] = 0
    return counted


def _remove_offsets(cost: Array, program: Program, fixed: Array) -> float:
    """Subtract from `cost`, in place, a multiple of each equality that is nearly parallel to it.

    Return the constant that this takes out of the objective. For example, a child's family
    variables add up to 1, so a large offset that all its scores share can be removed.
    """
    equalities = program.constraints.take(program.constraints.lower == program.constraints.upper)
    matrix, free = equalities.matrix, program.lower < program.upper
    ratios = np.where(free.take(matrix.indices), cost.take(matrix.indices) / matrix.data, np.nan)
    lowest, highest = (equalities.per_row(ratios, end, np.nan) for end in (np.fmin, np.fmax))
    sides, worth = equalities.lower - equalities.activity(fixed), 0.0
    for row in np.flatnonzero(highest - lowest < _COMMON * np.abs(highest)).tolist():
        entries = equalities.entries_of(row)
        movable = free[matrix.indices[entries]]
        columns, values = matrix.indices[entries][movable], matrix.data[entries][movable]
        own = cost[columns] / values  # an earlier equality may have changed these
        if np.ptp(own) < _COMMON * abs(own[0]):
            excess = own - own[0]
            cost[columns] = np.where(np.abs(excess) < _NOISE * abs(own[0]), 0, excess) * values
            worth += own[0] * sides[row]
    return worth


def _scale(sizes: Array, show_smallest: bool) -> float:
    if not len(sizes):
        return 1.0
    typical = sizes.min() if show_smallest else np.median(sizes[sizes > _NOISE * sizes.max()])
    top, middle = np.floor(np.log10([sizes.max(), typical]))
    digits = min(max(_LARGEST_DIGITS - top, -middle), _MOST_DIGITS - top)
    return float(10.0 ** min(digits, np.finfo(float).maxexp // 4))  # far from overflow


def conditioned(program: Program, objectives: list[Objective]) -> tuple[Program, list[Objective]]:
    """Return an equivalent model with tightened big-M coefficients and scaled continuous columns.

    Raise ValueError if a constraint is still too badly scaled to trust the solver with it.
    """
    constraints, sizes = program.constraints, np.abs(program.constraints.matrix.data)
    is_harmless = not len(sizes) or sizes.max() <= _HARMLESS * sizes.min()
    # A safe bound needs the range of every column.
    if not is_harmless or (continuous_columns(program).any() and _any_wide(program, objectives)):
        for _ in range(_BOUND_PASSES):
            program = _with_implied_bounds(program)
    if is_harmless:
        return program, objectives
    constraints = _with_tightened_big_ms(constraints, program)
    units = _units(constraints, program)
    constraints = constraints.in_units(units)
    lower, upper = program.lower / units, program.upper / units
    program = replace(program, lower=lower, upper=upper, units=units, constraints=constraints)
    _refuse_wide_constraints(program)
    return program, [each._replace(cost=each.cost * units) for each in objectives]


def badly_scaled(parts: list[Part], row: int | None = None) -> ValueError:
    """Return an error that names the component of `row`, or of the worst-scaled constraint."""
    constraints = Constraints.stack([part.constraints for part in parts])
    largest, smallest = constraints.largest(), constraints.smallest()
    remedy = "Bring the coefficients closer in size, big-M constants above all."
    if not constraints.height:
        return ValueError(f"The solver cannot be trusted with this objective. {remedy}")
    row = int(np.argmax(largest / smallest)) if row is None else row
    ends = np.cumsum([part.constraints.height for part in parts])
    owner = parts[int(np.searchsorted(ends, row, side="right"))].owner
    return ValueError(
        f"In {owner}: a constraint has the coefficient {largest[row]:g} beside "
        f"{smallest[row]:g}, and the solver cannot be trusted with the model. {remedy}"
    )


def _with_implied_bounds(program: Program) -> Program:
    """Propagate bounds to the continuous variables, so that big-M coefficients can be tightened."""
    constraints, columns = program.constraints, program.constraints.matrix.indices
    lower, upper = program.lower.copy(), program.upper.copy()
    for sign, side in ((1, constraints.upper), (-1, constraints.lower)):
        values = sign * constraints.matrix.data
        least = values * np.where(values > 0, program.lower[columns], program.upper[columns])
        unbounded = np.isinf(least)
        least[unbounded] = 0
        margin = _BOUND_MARGIN * (constraints.per_row(np.abs(least)) + np.abs(side))
        room = constraints.per_entry(sign * side - constraints.per_row(least) + margin) + least
        usable = ~program.integer[columns] & (
            constraints.per_entry(constraints.per_row(unbounded)) == unbounded
        )
        for limit, combine, which in (
            (upper, np.minimum, values > 0),
            (lower, np.maximum, values < 0),
        ):
            combine.at(limit, columns[usable & which], (room / values)[usable & which])
    return replace(program, lower=lower, upper=upper)


def _with_tightened_big_ms(constraints: Constraints, program: Program) -> Constraints:
    """Apply coefficient tightening to the big-M constraints (Savelsbergh, 1994).

    In a · x ≤ b, let the excess be the maximum activity minus b. A binary variable's coefficient
    that is far larger than the excess is reduced to it, and b is adjusted so that the integer
    solutions stay the same.
    """
    matrix, lower, upper = Constraints.stack([constraints])
    is_binary = _binary(program)
    one_sided = np.isinf(lower) != np.isinf(upper)
    for row in np.flatnonzero(
        one_sided & (constraints.largest() > _HARMLESS * constraints.smallest())
    ).tolist():
        entries = constraints.entries_of(row)
        sign, side = (1.0, upper) if np.isfinite(upper[row]) else (-1.0, lower)
        columns, values = matrix.indices[entries], sign * matrix.data[entries]
        limit = sign * side[row]
        worst = np.where(values > 0, program.upper[columns], program.lower[columns])
        if not np.isfinite(worst).all():
            continue
        # The largest possible violation. A binary with a coefficient this large can switch the
        # constraint off alone.
        excess = math.fsum([*(values * worst), -limit])
        big = is_binary[columns] & (np.abs(values) > _HARMLESS * excess)
        if excess > 0 and big.any():
            shrunk = np.where(big, np.sign(values) * excess, values)
            rounding = 2 * EPSILON * abs(limit)  # what the user's own limit may be off by
            matrix.data[entries] = sign * shrunk
            side[row] = sign * math.fsum([*(shrunk * worst), -excess, min(rounding, excess)])
    return Constraints(matrix, lower, upper)


def _units(constraints: Constraints, program: Program) -> Array:
    """Return column scaling factors, which are powers of two, for the continuous variables.

    Each brings a column's coefficients near those of the integer or already scaled columns in its
    rows.
    """
    free, columns = program.lower < program.upper, constraints.matrix.indices
    digits, exponents = np.log2(np.abs(constraints.matrix.data)), np.zeros(program.width)
    settled = free & program.integer
    for _ in range(_CHAIN):
        known = np.where(settled[columns], digits + exponents[columns], -np.inf)
        wanted = constraints.per_entry(constraints.per_row(known, np.maximum, -np.inf)) - digits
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


def _refuse_wide_constraints(program: Program) -> None:
    """Refuse a row in which a non-binary column, or every binary one, is too small for the solver.

    Other tiny binary coefficients do no harm, since the recheck sees what the solver ignores.
    """
    constraints, columns = program.constraints, program.constraints.matrix.indices
    sizes = np.where(
        (program.lower < program.upper)[columns], np.abs(constraints.matrix.data), np.nan
    )
    is_binary = _binary(program)[columns]
    strongest_binary = constraints.per_row(np.where(is_binary, sizes, np.nan), np.fmax, np.nan)
    weakest_other = constraints.per_row(np.where(is_binary, np.nan, sizes), np.fmin, np.nan)
    largest = constraints.per_row(sizes, np.fmax, np.nan)
    for row in np.flatnonzero(largest > _WIDEST * np.fmin(weakest_other, strongest_binary))[:1]:
        raise badly_scaled(program.parts, int(row))


def _any_wide(program: Program, objectives: list[Objective]) -> bool:
    return any(_is_wide(each.cost, program) for each in objectives)


def _binary(program: Program) -> Array:
    return program.integer & (program.lower == 0) & (program.upper == 1)
