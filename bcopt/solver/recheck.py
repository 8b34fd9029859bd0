"""Checking a solver's answer without the solver's tolerances, and against the lazy rules."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.graphs import has_path_longer_than, is_acyclic
from bcopt.milp.program import Constraints, Program, padded
from bcopt.solver.backends import Backend, Outcome, Problem, Request
from bcopt.solver.numerics import (
    EPSILON,
    badly_scaled,
    continuous_columns,
    exact_sum,
    to_ordinary_size,
)
from bcopt.solver.solution import Stop

if TYPE_CHECKING:
    from bcopt.solver.user_parts import UserParts

VIOLATION = 1e-3  # a constraint that a relaxation breaks by less does not move the bound
PRESENT = 1e-6  # a smaller value is the solver's noise
_INTEGRALITY = 1e-5  # an integer column this near an integer is rounded to it
_NOISE = 1e-9  # so is a continuous one this near, if the constraints still hold
SUM_ERROR = 1e-13  # of the terms that a constraint adds up
_CONSTANT_ERROR = 1e-15  # of its coefficients, since a constant such as 0.1 · (1 − x) was folded in
_ZOOMS = (1.0, 1e6, 1e12)  # each step of refinement gains as many digits as the solver's tolerance
_POLISHES = 20  # times that a lazy rule may send one structure's continuous values back
_LARGEST_COST = 1e4  # in a linear program over the continuous columns
_CLEAR_PRICE = 1e-2  # at that scale: no cost that the solver overlooks can outweigh it
_PRICE_PASSES = 4  # each sees six digits more of the costs


class Lexicographic(NamedTuple):
    """The constraint by which a second objective keeps the first's optimum: cost · x ≥ least."""

    cost: Array
    least: float
    is_below_tolerance: bool  # whether the solver's tolerances are too coarse to hold it


class Recheck:
    """Turns an answer into a structure that meets every constraint, or refuses it."""

    def __init__(
        self,
        program: Program,
        rules: "UserParts",
        cost: Array,
        kept: Lexicographic | None,
        exact: bool,
        backend: Callable[[], Backend],
    ) -> None:
        self._program, self._rules, self._kept, self._exact = program, rules, kept, exact
        movable = continuous_columns(program)
        self._has_continuous = bool(movable.any())
        # Within that constraint's tolerance, a second objective could else trade on the first's
        # variables.
        self._always_polishes = exact or (kept is not None and bool(kept.cost[movable].any()))
        costs = [cost] if kept is None else [kept.cost, cost]
        self._best_values = partial(best_values, backend, costs, exact)

    @property
    def is_quick(self) -> bool:
        """Whether a check needs neither a solver nor a user's code, as inside a callback."""
        return not (self._has_continuous or self._rules.builder.rules)

    def __call__(self, x: Array, polish: bool = False) -> Array | None:
        program, rules, paths = self._program, self._rules, self._rules.builder.paths
        if (structure := as_structure(program, x)) is None:
            return None
        x = structure
        if paths.read:
            x[list(paths.read.values())] = paths.true_values(x[program.arc] > 0)
        if ((x < program.lower) | (x > program.upper)).any():
            return None
        for among, k in program.depth_limits:
            if has_path_longer_than(x[program.arc[np.ix_(among, among)]] > 0, k):
                return None
        for attempt in count(1):
            longer, blocks = rules.with_products(x), [program.constraints, rules.constraints]
            polish = polish or self._always_polishes or attempt > 1
            if polish or any(broken(each, longer).any() for each in blocks):
                stacked = Constraints.stack(blocks)
                best = polished(program, stacked, longer, self._best_values, tidy=not self._exact)
                if best is None:
                    return None
                x = best[: program.width]
            if self._kept is not None and exact_sum(self._kept.cost, x) < self._kept.least:
                return None
            if rules.accept(x):
                return x
            if not self._has_continuous or (attempt == _POLISHES and not self._exact):
                break
        return None


def support(program: Program, x: Array) -> Array:
    """Return each arc's value, or 0 if that is noise."""
    arcs = x[program.arc]
    return np.where(arcs > PRESENT, arcs, 0)


def rounded(program: Program, x: Array) -> Array | None:
    """Return `x` with its integer columns rounded, or None if one is fractional."""
    nearest = np.rint(x)
    distance = np.abs(x - nearest)
    if (distance[program.integer] > _INTEGRALITY).any():
        return None
    x = np.where(program.integer | (distance < _NOISE), nearest, x)
    return x.clip(program.lower, program.upper)


def as_structure(program: Program, x: Array) -> Array | None:
    """Return `x` rounded, if it is integer and acyclic."""
    integer = rounded(program, x)
    return integer if integer is not None and is_acyclic(integer[program.arc] > 0) else None


def broken(constraints: Constraints, x: Array) -> Array:
    """Mark the constraints that `x` breaks by more than floating-point rounding."""
    activity = constraints.activity(x)
    excess = np.maximum(constraints.lower - activity, activity - constraints.upper)
    return excess > (_rounding(constraints, x) if (excess > 0).any() else 0)


def polished(
    program: Program,
    constraints: Constraints,
    x: Array,
    solve: Callable[[Array, tuple[Array, Array], Constraints], Outcome],
    tidy: bool = True,
) -> Array | None:
    """Return `x` with the best continuous values for its integer ones, or None if there are none.

    What the solver's tolerance lets through is magnified and solved again (iterative refinement:
    Gleixner, Steffy and Wolter, 2016), so a big M cannot turn it into an arc. With `tidy`, values
    that are all but integers become so.
    """
    movable = padded(continuous_columns(program), len(x))
    has_movable = constraints.per_row(movable[constraints.matrix.indices]) > 0
    if (broken(constraints, x) & ~has_movable).any():
        return None
    if not movable.any():
        return x
    constraints, columns = Constraints.stack([constraints.take(has_movable)], len(x)), movable
    lower, upper = (padded(side, len(x))[columns] for side in (program.lower, program.upper))
    matrix, x = constraints.matrix[:, columns], np.where(movable, 0, x)
    for zoom in _ZOOMS:
        activity = constraints.matrix.astype(np.longdouble) @ x
        below, above = ((side - activity).astype(float) for side in constraints[1:])
        bounds = zoom * (lower - x[columns]), zoom * (upper - x[columns])
        # Rounding may leave no exact solution. Slack is the last resort, as the costs profit by it.
        for slack in (0, _rounding(constraints, x) / 2):
            magnified = Constraints(matrix, zoom * (below - slack), zoom * (above + slack))
            if (outcome := solve(columns, bounds, magnified)).status != "infeasible":
                break
        else:
            return None
        if outcome.x is None:
            break
        x[columns] = (x[columns] + outcome.x / zoom).clip(lower, upper)
        if outcome.status == "inexact" and zoom < _ZOOMS[-1]:
            continue
        tidied = np.where(np.abs(x - np.rint(x)) < _NOISE, np.rint(x), x)
        tidied[columns] = tidied[columns].clip(lower, upper)
        for candidate in (tidied, x) if tidy else (x,):
            if not broken(constraints, candidate).any():
                return candidate
    raise badly_scaled(program.parts)


def best_values(
    backend: Callable[[], Backend],
    costs: Sequence[Array],
    exact: bool,
    columns: Array,
    bounds: tuple[Array, Array],
    constraints: Constraints,
) -> Outcome:
    """Maximise each of some costs in turn, over the marked columns, among the optima of the last.

    The optima are held by making the priced constraints tight and fixing the priced columns. On
    that face the reduced costs say the same as the costs, and are far smaller. So if `exact`,
    they are maximised too, and no cost is too small to count. The status is "inexact" if the
    solver's tolerance has let the answer leave the face.
    """
    factor = to_ordinary_size(constraints.largest())
    constraints = constraints.with_coefficients(
        constraints.matrix.data * constraints.per_entry(factor)
    )
    matrix, below, above = (
        constraints.matrix,
        constraints.lower * factor,
        constraints.upper * factor,
    )
    (lower, upper), outcome = bounds, None
    for cost in costs:
        cost = padded(cost, len(columns))[columns]
        for _ in range(_PRICE_PASSES if exact else 1):
            cost = np.where(lower < upper, cost, 0)
            if outcome is not None and not cost.any():
                break
            cost *= _LARGEST_COST / (np.abs(cost).max() or 1)
            linear = np.zeros(len(cost), dtype=bool)
            problem = Problem(cost, 0.0, lower, upper, linear, Constraints(matrix, below, above))
            found: Outcome = backend().open(problem, print).run(Request(np.inf, quiet=True))
            if found.status in ("unbounded", "interrupted"):
                raise Stop(found.status)
            if found.x is None or found.row_duals is None:
                return outcome or found
            outcome = found
            duals = np.where(np.abs(found.row_duals) > _CLEAR_PRICE, found.row_duals, 0)
            priced = np.abs(cost - matrix.T @ found.row_duals) > _CLEAR_PRICE
            below, above = np.where(duals > 0, above, below), np.where(duals < 0, below, above)
            lower, upper = np.where(priced, found.x, lower), np.where(priced, found.x, upper)
            noise = 8 * EPSILON * (np.abs(cost) + abs(matrix).T @ np.abs(duals))
            cost = cost - matrix.T @ duals
            cost[np.abs(cost) < noise] = 0
    assert outcome is not None and outcome.x is not None
    is_off_the_face = broken(Constraints(matrix, below, above), outcome.x).any()
    return outcome._replace(status="inexact") if is_off_the_face else outcome


def exclusion(program: Program, x: Array) -> Constraints:
    """Return a cut against the binary values of an answer that only tolerances favour."""
    deciding = program.integer & (program.lower < program.upper) & program.is_stated
    is_continuous = continuous_columns(program)
    # If a constraint on binary columns alone is broken, every answer that agrees on those goes too.
    for row in np.flatnonzero(broken(program.constraints, x)).tolist():
        columns = program.constraints.matrix[[row]].indices
        if not is_continuous[columns].any():
            deciding &= np.isin(np.arange(program.width), columns)
            break
    columns = np.flatnonzero(deciding)
    if (program.lower[columns] < 0).any() or (program.upper[columns] > 1).any():
        raise badly_scaled(program.parts)
    return Constraints.at_most([(columns, 2 * x[columns] - 1, x[columns].sum() - 1)])


def _rounding(constraints: Constraints, x: Array) -> Array:
    sizes = np.abs(constraints.matrix.data)
    in_the_sum = SUM_ERROR * constraints.with_coefficients(sizes).activity(np.abs(x))
    in_the_limit = _CONSTANT_ERROR * constraints.per_row(sizes)
    return in_the_sum + np.minimum(in_the_limit, _NOISE * constraints.per_row(sizes, np.minimum))
