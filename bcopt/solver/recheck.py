"""The recheck: a feasibility check of each answer that does not rely on the solver's tolerances.

Integer columns are rounded, path variables are recomputed from the graph, and every constraint and
lazy rule is tested up to floating-point error. Where needed, the continuous columns are *polished*:
re-optimised by an LP with the integer columns fixed.
"""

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
    accurate_dot,
    badly_scaled,
    continuous_columns,
    to_ordinary_size,
)
from bcopt.solver.solution import Stop

if TYPE_CHECKING:
    from bcopt.solver.user_parts import UserParts

VIOLATION = 1e-3  # the least violation for which a cut is worth adding
PRESENT = 1e-6  # a smaller value is the solver's noise
_INTEGRALITY = 1e-5  # an integer column this near an integer is rounded to it
_NOISE = 1e-9  # so is a continuous one this near, if the constraints still hold
SUM_ERROR = 1e-13  # the floating-point error allowed in a row's activity, relative to its terms
# The error allowed in a row's sides, relative to its coefficients. It arises when the constant of a
# term such as 0.1 · (1 − x) is moved to the side.
_CONSTANT_ERROR = 1e-15
# The scale factors of iterative refinement. Each step gains about as many digits as the solver's
# tolerance allows.
_REFINEMENT_SCALES = (1.0, 1e6, 1e12)
# The most times that one structure is polished again for a lazy rule's new constraints.
_POLISHES = 20
_LARGEST_COST = 1e4  # the polishing LP's costs are scaled to this maximum
_CLEAR_DUAL = 1e-2  # at that scale, a dual or reduced cost above this is reliably non-zero
# Re-solves on the optimal face, each of which resolves six more digits of the costs.
_FACE_SOLVES = 4


class Lexicographic(NamedTuple):
    """The constraint by which a second objective keeps the first's optimum: cost · x ≥ least."""

    cost: Array
    least: float
    is_below_tolerance: bool  # whether the solver's tolerances are too coarse to enforce it


class Recheck:
    """Turns an answer into a structure that meets every constraint, or refuses it."""

    def __init__(
        self,
        program: Program,
        rules: "UserParts",
        cost: Array,
        lexicographic: Lexicographic | None,
        needs_safe_bounds: bool,
        backend: Callable[[], Backend],
    ) -> None:
        self._program, self._rules, self._lexicographic, self._needs_safe_bounds = (
            program,
            rules,
            lexicographic,
            needs_safe_bounds,
        )
        movable = continuous_columns(program)
        self._has_continuous = bool(movable.any())
        # Without polishing, the second objective could use the lexicographic constraint's tolerance
        # to gain at the expense of the first objective's continuous variables.
        self._always_polishes = needs_safe_bounds or (
            lexicographic is not None and bool(lexicographic.cost[movable].any())
        )
        costs = [cost] if lexicographic is None else [lexicographic.cost, cost]
        self._best_values = partial(best_values, backend, costs, needs_safe_bounds)

    @property
    def is_quick(self) -> bool:
        """Whether a check needs neither a solver nor a user's code, and so suits a callback."""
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
                best = polished(
                    program, stacked, longer, self._best_values, tidy=not self._needs_safe_bounds
                )
                if best is None:
                    return None
                x = best[: program.width]
            if (
                self._lexicographic is not None
                and accurate_dot(self._lexicographic.cost, x) < self._lexicographic.least
            ):
                return None
            if rules.accept(x):
                return x
            if not self._has_continuous or (attempt == _POLISHES and not self._needs_safe_bounds):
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
    """Return `x` with optimal continuous values for its integer ones, or None if infeasible.

    This uses iterative refinement (Gleixner, Steffy and Wolter, 2016): the residual violation is
    scaled up and the LP is solved again. So a big-M constraint cannot be met only within the
    solver's tolerance. With `tidy`, values that are very near integers are rounded if they stay
    feasible.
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
    for scale in _REFINEMENT_SCALES:
        activity = constraints.matrix.astype(np.longdouble) @ x
        below, above = ((side - activity).astype(float) for side in constraints[1:])
        bounds = scale * (lower - x[columns]), scale * (upper - x[columns])
        # Rounding error may make the LP infeasible. Only then are the rows relaxed, because the
        # objective would exploit the slack.
        for slack in (0, _rounding(constraints, x) / 2):
            magnified = Constraints(matrix, scale * (below - slack), scale * (above + slack))
            if (outcome := solve(columns, bounds, magnified)).status != "infeasible":
                break
        else:
            return None
        if outcome.x is None:
            break
        x[columns] = (x[columns] + outcome.x / scale).clip(lower, upper)
        if outcome.status == "inexact" and scale < _REFINEMENT_SCALES[-1]:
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
    needs_safe_bounds: bool,
    columns: Array,
    bounds: tuple[Array, Array],
    constraints: Constraints,
) -> Outcome:
    """Maximise several costs lexicographically, by LPs over the marked columns.

    After each LP, complementary slackness restricts the next to the optimal face: rows with a
    non-zero dual become equalities, and columns with a non-zero reduced cost are fixed. On that
    face the reduced costs are equivalent to the costs, and far smaller. So with `needs_safe_bounds`
    they are scaled up and maximised too, which resolves costs that the solver would otherwise
    ignore.

    The status is "inexact" if the solver's tolerance has let the answer leave the face.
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
        for _ in range(_FACE_SOLVES if needs_safe_bounds else 1):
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
            duals = np.where(np.abs(found.row_duals) > _CLEAR_DUAL, found.row_duals, 0)
            priced = np.abs(cost - matrix.T @ found.row_duals) > _CLEAR_DUAL
            below, above = np.where(duals > 0, above, below), np.where(duals < 0, below, above)
            lower, upper = np.where(priced, found.x, lower), np.where(priced, found.x, upper)
            noise = 8 * EPSILON * (np.abs(cost) + abs(matrix).T @ np.abs(duals))
            cost = cost - matrix.T @ duals
            cost[np.abs(cost) < noise] = 0
    assert outcome is not None and outcome.x is not None
    is_off_the_face = broken(Constraints(matrix, below, above), outcome.x).any()
    return outcome._replace(status="inexact") if is_off_the_face else outcome


def exclusion(program: Program, x: Array) -> Constraints:
    """Return a no-good cut against the binary values of an answer that has failed the recheck."""
    deciding = program.integer & (program.lower < program.upper) & program.is_stated
    is_continuous = continuous_columns(program)
    # If a violated constraint has only binary columns, a cut on just those is valid and stronger.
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
    """Return the violation of each constraint that floating-point error alone could explain."""
    sizes = np.abs(constraints.matrix.data)
    in_the_sum = SUM_ERROR * constraints.with_coefficients(sizes).activity(np.abs(x))
    in_the_limit = _CONSTANT_ERROR * constraints.per_row(sizes)
    return in_the_sum + np.minimum(in_the_limit, _NOISE * constraints.per_row(sizes, np.minimum))
