"""The LP relaxation, with column pricing, row generation, cut ageing and reduced-cost fixing.

The solver holds only a working subset of the program's columns. The others are priced after each
solve and added if their reduced cost is positive, so every dual bound that is returned holds for
all the program's columns. A cut is dropped once it has been slack for several solves. Parent sets
that are not in the program at all are priced by `column_generation.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bcopt.aliases import Array
from bcopt.limits import clock
from bcopt.milp.facts import activity_range
from bcopt.milp.program import NO_CONSTRAINTS, ZERO, Constraints, Program, padded
from bcopt.parent_sets import NONE
from bcopt.solver.backends import Backend, Outcome, Problem, Request
from bcopt.solver.log import Log
from bcopt.solver.numerics import safe_bound, to_ordinary_size

PRICED_FROM = 600  # with fewer optional columns than this, all of them are used from the start
DEFERRED_FROM = 20_000  # with more short constraints than this, they are added only as needed
INTEGER_LIMIT = 100_000  # with more columns than this, the MIP solver takes gigabytes
_SHORT = 3  # the most entries in a short constraint
FIRST_COLUMNS, NEW_COLUMNS = 4, 20  # columns per child: at the start, and in each pricing round
_NEW_CONSTRAINTS = 2_000  # the most violated deferred constraints that one round adds
_TOLERANCE = 1e-7  # the solver's own, on reduced costs and on constraints
_SLACK = 1e-3  # a row with more slack than this ages
STALE = 2  # the age limit: solves in a row in which a cut was slack, or a column priced out
NOT_PRICED = -1
_EMPTY_SLACK = 1e-9  # the relative violation allowed in a row whose columns are all fixed
_ROUNDING = 1e-15  # the relative error in moving fixed columns to a row's sides


class Cuts(NamedTuple):
    """Some constraints, and the name under which `Solution.cuts` counts them."""

    kind: str
    constraints: Constraints
    labels: Sequence[Any] | None = None  # for each row, a `Cluster` or `FamilyCut` for its dual


class Origin(NamedTuple):
    """The label of an LP row from the model: its block, its row there, and its scaling factor."""

    block: Constraints
    row: int
    factor: float


class Duals(NamedTuple):
    """An optimum of the LP relaxation, with its dual bound, reduced costs and row duals."""

    x: Array
    bound: float
    reduced_costs: Array
    constraints: Constraints
    row_duals: Array
    labels: Array  # of each constraint, or None

    def optimal_face(self, program: Program, noise: float) -> tuple[Program, Constraints]:
        """Return the LP's optimal face, as a program with fixed columns and a set of equalities.

        By complementary slackness, a column with a non-zero reduced cost stays at its bound, and a
        row with a non-zero dual stays tight. Values up to `noise` count as zero.
        """
        priced = np.abs(self.row_duals) > noise
        sides = np.where(self.row_duals > 0, self.constraints.upper, self.constraints.lower)[priced]
        face = _fixing(program, self.x, _step_loses(program, self.x, self.reduced_costs, noise))
        return face, self.constraints.take(priced)._replace(lower=sides, upper=sides)


def fix_by_reduced_cost(program: Program, x: Array, reduced_costs: Array, room: float) -> Program:
    """Apply reduced-cost fixing, given an LP optimum `x` and its `reduced_costs`.

    An integer column at a bound is fixed there if a unit step away would lower the dual bound by
    more than `room`.
    """
    return _fixing(program, x, program.integer & _step_loses(program, x, reduced_costs, room))


def _step_loses(program: Program, x: Array, reduced_costs: Array, room: float) -> Array:
    return ((x == program.lower) & (reduced_costs < -room)) | (
        (x == program.upper) & (reduced_costs > room)
    )


def _fixing(program: Program, x: Array, fixed: Array) -> Program:
    return replace(
        program, lower=np.where(fixed, x, program.lower), upper=np.where(fixed, x, program.upper)
    )


class Subproblem:
    """A problem as it is passed to a solver: with fixed columns removed, and rows scaled.

    A constraint may have columns past those of `bounds`. They lie in [0, 1], and cost nothing.
    """

    def __init__(
        self,
        backend: Backend,
        log: Log,
        cost: Array,
        bounds: tuple[Array, Array],
        blocks: Sequence[Constraints],
    ) -> None:
        self.backend, self.log = backend, log
        self.lower, self.upper = bounds
        self.given = len(self.lower)  # the columns that an outcome reports
        self.cost = padded(cost, self.given)
        self.free = self.lower < self.upper
        self.fixed = np.where(self.free, 0, self.lower)
        self.infeasible = bool((self.lower > self.upper).any())
        self.constraints, self._factors = self.reduced(blocks)

    def reduced(self, blocks: Sequence[Constraints]) -> tuple[Constraints, Array]:
        """Move the fixed columns to the sides, scale, and drop the constraints that are empty.

        It also returns each constraint's factor, which is 0 for one that was dropped.
        """
        constraints = Constraints.stack(blocks, len(self.lower))
        self._widen(constraints.width)
        matrix, constant, before = (
            constraints.matrix,
            constraints.activity(self.fixed),
            constraints.largest(),
        )
        matrix.data *= self.free.take(matrix.indices)
        matrix.eliminate_zeros()
        lower, upper, largest = (
            constraints.lower - constant,
            constraints.upper - constant,
            constraints.largest(),
        )
        empty, slack = largest == 0, _EMPTY_SLACK * before
        self.infeasible |= bool((empty & ((lower > slack) | (upper < -slack))).any())
        factor = to_ordinary_size(largest)
        if (factor != 1).any():
            matrix.data *= constraints.per_entry(factor)
            # Scaling a constraint up would magnify the rounding in what was moved.
            rounding = _ROUNDING * np.maximum(np.abs(constant), before) * (factor > 1)
            lower, upper = (lower - rounding) * factor, (upper + rounding) * factor
        constraints = Constraints(matrix, lower, upper)
        return constraints.take(~empty) if empty.any() else constraints, factor * ~empty

    def problem(self, columns: Array, integer: Array | None = None) -> Problem:
        """Return the problem on some of the free columns. The others are 0."""
        kinds = (
            np.zeros(len(self.lower), bool) if integer is None else padded(integer, len(self.lower))
        )
        constraints = self.constraints._replace(matrix=self.constraints.matrix[:, columns])
        offset = float(self.cost @ self.fixed)
        lower, upper = self.lower[columns], self.upper[columns]
        return Problem(self.cost[columns], offset, lower, upper, kinds[columns], constraints)

    def run_once(
        self, request: Request, integer: Array | None = None, columns: Array | None = None
    ) -> Outcome:
        """Solve from a cold start, on all the free columns or on some, which must ascend."""
        columns = np.flatnonzero(self.free) if columns is None else columns
        if self.infeasible:
            return Outcome("infeasible")
        if not len(columns):
            if not request.quiet:
                self.log.write(
                    "The constraints fix every variable, so there is nothing to search.\n"
                )
            return Outcome(
                "optimal", self.expanded(columns, columns), float(self.cost @ self.fixed)
            )
        if (start := request.start) is not None:
            request = request._replace(start=start[columns[columns < len(start)]])
        if report := request.on_solution:
            request = request._replace(on_solution=lambda x: report(self.expanded(columns, x)))
        session = self.backend.open(self.problem(columns, integer), self.log.write)
        outcome = self.log.count(session.run(request))
        x = None if outcome.x is None else self.expanded(columns, outcome.x)
        return outcome._replace(x=x, row_duals=None)

    def expanded(self, columns: Array, values: Array) -> Array:
        x = self.fixed.copy()
        x[columns] = values
        return x[: self.given]

    def _widen(self, width: int) -> None:
        self.cost, self.lower, self.fixed = (
            padded(x, width) for x in (self.cost, self.lower, self.fixed)
        )
        self.upper, self.free = padded(self.upper, width, 1), padded(self.free, width, True)


class Substitution:
    """Eliminates the arc variables of listed children from the LP, and restores them in answers.

    It substitutes A[u, v] = Σ family[v, S] over the sets S that contain u. Keeping the arc columns
    and their linking rows would make the simplex basis several times larger, and far more
    degenerate.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        columns, children, sets, is_listed = program.families
        family, place = np.nonzero((sets != NONE) & is_listed[children, None])
        self._family = columns[family]
        self._arc_of_family = program.arc[sets[family, place], children[family]]
        self._arcs = np.setdiff1d(program.arc[:, is_listed], [ZERO])
        self._has_listed_child = is_listed[children]
        self._row_of_family = family
        self._matrix: csr_array | None = None

    @cached_property
    def pricing_groups(self) -> Array:
        """The child of each arc and family that is priced, and NOT_PRICED for other columns."""
        program, (columns, children, _, is_listed) = self._program, self._program.families
        groups = np.full(program.width, NOT_PRICED, dtype=np.int16)
        groups[program.arc] = np.where(is_listed, NOT_PRICED, np.arange(len(program.arc)))
        groups[columns] = np.where(is_listed[children], children, NOT_PRICED)
        return groups

    def cost(self, cost: Array) -> Array:
        if not len(self._arcs):
            return cost
        moved = cost + np.bincount(self._family, cost[self._arc_of_family], len(cost))
        moved[self._arcs] = 0
        return moved

    def bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Move arc bounds onto families: close those with a closed arc or without a fixed one."""
        if not len(self._arcs):
            return lower, upper
        (columns, children, _, _), arc = self._program.families, self._program.arc
        held = np.bincount(self._row_of_family, lower[self._arc_of_family], len(columns))
        lacking = self._has_listed_child & (held < lower[arc].sum(axis=0)[children])
        closed = self._family[upper[self._arc_of_family] == 0]
        lower, upper = lower.copy(), upper.copy()
        upper[closed] = upper[columns[lacking]] = 0
        lower[self._arcs] = upper[self._arcs] = 0
        return lower, upper

    def constraints(self, blocks: Sequence[Constraints]) -> Sequence[Constraints]:
        if not len(self._arcs):
            return blocks
        constraints = Constraints.stack(blocks, self._program.width)
        if self._matrix is None or self._matrix.shape[0] != constraints.width:
            kept = np.delete(np.arange(constraints.width), self._arcs)
            ends = np.append(kept, self._arc_of_family), np.append(kept, self._family)
            self._matrix = csr_array(
                (np.ones(len(ends[0])), ends), (constraints.width, constraints.width)
            )
        return [constraints._replace(matrix=constraints.matrix @ self._matrix)]

    def restored(self, x: Array) -> Array:
        """Fill in the arcs of an answer."""
        if len(self._arcs):
            x[self._arcs] = np.bincount(self._arc_of_family, x[self._family], len(x))[self._arcs]
        return x


class Relaxation(Subproblem):
    """The LP relaxation of a program within some column bounds, re-solved from its last basis.

    Constraints that are appended to the shared list `generated` from now on are added before the
    next solve. With `safe`, its dual bounds come from `safe_bound`, and do not depend on the
    solver's tolerances. With `labels_origins`, the model's rows get an `Origin`, for column
    generation.
    """

    def __init__(
        self,
        backend: Backend,
        log: Log,
        cost: Array,
        bounds: tuple[Array, Array],
        blocks: Sequence[Constraints],
        substitution: Substitution,
        generated: list[Constraints],
        safe: bool,
        labels_origins: bool = False,
    ) -> None:
        self._substitution, self._safe, self._labels_origins = substitution, safe, labels_origins
        self._generated, self._taken = generated, len(generated)
        contradictory = bool((bounds[0] > bounds[1]).any())
        cost, bounds = substitution.cost(cost), substitution.bounds(*bounds)
        super().__init__(backend, log, cost, bounds, blocks)
        self.infeasible |= contradictory
        self.duals: Duals | None = None
        self.stale = STALE
        self._session: Any = None
        self._selects = backend.warm and backend.settings.uses("pricing")
        self._groups = padded(substitution.pricing_groups, len(self.lower), NOT_PRICED)
        optional = self.free & (self.lower == 0) & (self._groups != NOT_PRICED)
        self.prices = self._selects and optional.sum() > PRICED_FROM
        self._optional = optional & self.prices
        first = self._best_of_each_group(np.flatnonzero(self._optional), self.cost, FIRST_COLUMNS)
        self.columns = np.union1d(np.flatnonzero(self.free & ~self._optional), first)
        self._labels = self._origins(blocks, self._factors)
        self._deferred = self._defer_short_constraints()
        self._is_deferred = np.ones(self._deferred.height, dtype=bool)
        # A permanent row has the age -inf.
        self._row_age = np.full(self.constraints.height, -np.inf)
        self._column_age = np.zeros(len(self.columns))
        self._add_deferred_of(first)

    def reduced(self, blocks: Sequence[Constraints]) -> tuple[Constraints, Array]:
        return super().reduced(self._substitution.constraints(blocks))

    def expanded(self, columns: Array, values: Array) -> Array:
        return self._substitution.restored(super().expanded(columns, values))

    def add_cuts(self, cuts: Sequence[Cuts]) -> None:
        """Add constraints that are dropped again once they have long been slack."""
        self._take_generated()
        labels = [x for each in cuts for x in each.labels or [None] * each.constraints.height]
        self._add([each.constraints for each in cuts], np.fromiter(labels, object, len(labels)))

    def _add(self, blocks: Sequence[Constraints], labels: Array | None = None) -> None:
        if not blocks:
            return
        known = len(self.lower)
        new, factors = self.reduced(blocks)
        self._groups = padded(self._groups, len(self.lower), NOT_PRICED)
        self._optional = padded(self._optional, len(self.lower))
        if len(self.lower) > known:
            self.constraints = Constraints.stack([self.constraints], len(self.lower))
            self._activate(np.arange(known, len(self.lower)))
        self._append(new, droppable=labels is not None)
        if new.height:
            own = self._origins(blocks, factors) if labels is None else labels[factors > 0]
            self._labels[-new.height :] = own

    def _origins(self, blocks: Sequence[Constraints], factors: Array) -> Array:
        """Label the constraints of the model that `reduced` has kept, if that was asked for."""
        if not self._labels_origins:
            return np.full(np.count_nonzero(factors), None)
        rows = ((block, row) for block in blocks for row in range(block.height))
        origins = (Origin(*each, x) for each, x in zip(rows, factors.tolist(), strict=True) if x)
        return np.fromiter(origins, object)

    def bring_in(self, columns: Array) -> None:
        self._activate(columns[self._waiting()[columns]])

    def _take_generated(self) -> None:
        self._add(self._generated[self._taken :])
        self._taken = len(self._generated)

    def narrow(self, lower: Array, upper: Array) -> None:
        """Change the column bounds, as at a search node, to others within the initial ones."""
        lower, upper = self._substitution.bounds(lower, upper)
        lower, upper = padded(lower, len(self.lower)), padded(upper, len(self.lower), 1)
        moved = np.flatnonzero(((lower != self.lower) | (upper != self.upper))[self.columns])
        self.lower, self.upper = lower, upper
        if self._session and len(moved):
            columns = self.columns[moved]
            self._session.set_bounds(moved, lower[columns], upper[columns])
        self._activate(np.flatnonzero(self._waiting() & (lower > 0)))

    def cuts(self) -> Constraints:
        """Return the droppable constraints that are in use."""
        return self.constraints.take(self._row_age >= 0)

    def solve(self, seconds: float, quiet: bool = False) -> Outcome:
        """Solve the full LP, by pricing columns and adding deferred rows until none is needed."""
        self._take_generated()
        if not self.backend.warm or self.infeasible or not len(self.columns):
            return self.run_once(Request(seconds, quiet=quiet))
        deadline, self.duals = clock() + seconds, None
        self._drop_stale()
        self._session = self._session or self.backend.open(
            self.problem(self.columns), self.log.write
        )
        while True:
            request = Request(deadline - clock(), quiet=quiet)
            outcome = self.log.count(self._session.run(request))
            if outcome.status == "optimal":
                if self._is_optimal_over_all(outcome):
                    assert self.duals is not None
                    return outcome._replace(x=self.duals.x, bound=self.duals.bound)
            elif outcome.status != "infeasible" or not self._farkas_pricing(outcome.row_duals):
                return Outcome(outcome.status)
            if clock() > deadline:
                return Outcome("time_limit")
            quiet = True  # the rounds of pricing would bury the log

    def estimate(self, seconds: float) -> float:
        """Re-solve without pricing, for strong branching. The value is not a valid dual bound."""
        if self._session is None:
            return np.inf
        outcome = self.log.count(self._session.run(Request(seconds, quiet=True)))
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        return -np.inf if outcome.status == "infeasible" else outcome.bound

    def run_integer(self, request: Request, integer: Array) -> Outcome:
        """Look for an integer solution among the columns in use, or failing that among them all."""
        self._add_deferred(self._is_deferred & self._could_break(self._deferred))
        outcome = self.run_once(request, integer, np.sort(self.columns))
        if outcome.status == "infeasible" and self.prices and self.free.sum() <= INTEGER_LIMIT:
            self._add_deferred(self._is_deferred)
            return self.run_once(request, integer)
        return outcome

    def _could_break(self, constraints: Constraints) -> Array:
        """Mark the constraints that the columns in use are able to break."""
        least, most = activity_range(
            constraints, self.lower, np.where(self._waiting(), 0, self.upper)
        )
        return (least < constraints.lower) | (most > constraints.upper)

    def _is_optimal_over_all(self, outcome: Outcome) -> bool:
        """Add columns of positive reduced cost and violated deferred rows. Say if there were none.

        In that case the LP is solved, so this also records `duals` and ages the cuts and columns.
        """
        assert outcome.x is not None and outcome.row_duals is not None
        x = self.fixed.copy()
        x[self.columns] = outcome.x
        reduced_costs = self.cost - self.constraints.matrix.T @ outcome.row_duals
        waiting = self._waiting()
        wanted = np.flatnonzero(waiting & (reduced_costs > _TOLERANCE))
        self._activate(self._best_of_each_group(wanted, reduced_costs, NEW_COLUMNS))
        if self._add_broken_deferred(x) or len(wanted):
            return False
        bound = outcome.bound + np.maximum(reduced_costs[waiting], 0) @ self.upper[waiting]
        if self._safe:
            bounds = self.lower, self.upper
            bound, reduced_costs = safe_bound(
                self.cost, bounds, self.constraints, outcome.row_duals
            )
        self.duals = Duals(
            self._substitution.restored(x[: self.given].copy()),
            bound,
            reduced_costs[: self.given],
            self.constraints,
            outcome.row_duals,
            self._labels,
        )
        activity = self.constraints.activity(x)
        slack = (
            np.minimum(self.constraints.upper - activity, activity - self.constraints.lower)
            > _SLACK
        )
        self._row_age = np.where(slack | (self._row_age < 0), self._row_age + 1, 0)
        unwanted = (x == 0) & (reduced_costs < -_TOLERANCE) & self._optional
        self._column_age = np.where(unwanted[self.columns], self._column_age + 1, 0)
        return True

    def _farkas_pricing(self, ray: Array | None) -> bool:
        """Farkas pricing: add columns that might make the LP feasible, and say whether any could.

        The dual ray combines the rows into one that the present columns cannot meet. Without a
        valid ray, all the waiting columns are added.
        """
        waiting = self._waiting()
        if ray is None or not self._certifies(ray):
            self._activate(helpful := np.flatnonzero(waiting))
            return bool(len(helpful))
        strength = self.constraints.matrix.T @ ray / np.abs(ray).max()
        helpful = np.flatnonzero(waiting & (strength > _TOLERANCE))
        self._activate(self._best_of_each_group(helpful, self.cost, NEW_COLUMNS))
        return bool(len(helpful))

    def _certifies(self, ray: Array) -> bool:
        """Check that a dual ray proves infeasibility over the present columns (Farkas's lemma)."""
        strength, constraints = (self.constraints.matrix.T @ ray)[self.columns], self.constraints
        strength[np.abs(strength) < _TOLERANCE * np.abs(ray).max()] = 0
        best = np.where(strength > 0, self.upper[self.columns], self.lower[self.columns])
        needed = ray @ np.where(ray > 0, constraints.lower, np.where(ray < 0, constraints.upper, 0))
        return bool(strength @ np.where(strength != 0, best, 0) < needed)

    def _waiting(self) -> Array:
        """Mark the open columns that are not in the solver's LP at present."""
        waiting = self._optional & (self.upper > 0)
        waiting[self.columns] = False
        return waiting

    def _best_of_each_group(self, columns: Array, merit: Array, count: int) -> Array:
        ranked = columns[np.argsort(-merit[columns])]
        ranked = ranked[np.argsort(self._groups[ranked], kind="stable")]
        groups = self._groups[ranked]
        return ranked[np.arange(len(ranked)) - np.searchsorted(groups, groups) < count]

    def _activate(self, columns: Array) -> None:
        if not len(columns):
            return
        self.columns = np.concatenate([self.columns, columns])
        self._column_age = padded(self._column_age, len(self.columns))
        if self._session:
            bounds = self.lower[columns], self.upper[columns]
            self._session.add_columns(
                self.cost[columns], *bounds, self.constraints.matrix[:, columns]
            )
        self._add_deferred_of(columns[self._optional[columns]])

    def _append(self, new: Constraints, droppable: bool) -> None:
        if not new.height:
            return
        new = Constraints.stack([new], len(self.lower))
        self.constraints = Constraints.stack([self.constraints, new])
        ages = np.full(new.height, 0 if droppable else -np.inf)
        self._row_age = np.concatenate([self._row_age, ages])
        self._labels = np.concatenate([self._labels, np.full(new.height, None)])
        if self._session:
            self._session.add_rows(new._replace(matrix=new.matrix[:, self.columns]))

    def _drop_stale(self) -> None:
        """Drop old cuts and columns in batches, since each deletion costs the solver a restart."""
        if not (self._selects and self._session):
            return
        if self._row_age.max(initial=0) >= 2 * self.stale:
            stale = self._row_age >= self.stale
            self._session.drop_rows(np.flatnonzero(stale))
            self.constraints, self._row_age = self.constraints.take(~stale), self._row_age[~stale]
            self._labels = self._labels[~stale]
        if self._column_age.max() >= 4 * self.stale and len(self.columns) > 2 * PRICED_FROM:
            stale = (self._column_age >= 2 * self.stale) & (self.lower[self.columns] == 0)
            self._session.drop_columns(np.flatnonzero(stale))
            self.columns, self._column_age = self.columns[~stale], self._column_age[~stale]

    def _defer_short_constraints(self) -> Constraints:
        """Take the short inequalities out of the LP if they are very many, and return them."""
        constraints = self.constraints
        short = (constraints.lengths <= _SHORT) & (constraints.lower < constraints.upper)
        bounded = np.isfinite(self.upper - self.lower).all()
        if not (self._selects and bounded and short.sum() > DEFERRED_FROM):
            return NO_CONSTRAINTS
        self.constraints, self._labels = constraints.take(~short), self._labels[~short]
        return constraints.take(short)

    def _add_deferred_of(self, columns: Array) -> None:
        """Add the deferred rows of new columns now, or they would be violated a few at a time."""
        if not (self._deferred.height and len(columns)):
            return
        is_new = np.zeros(self._deferred.width, dtype=bool)
        is_new[columns] = True
        theirs = self._deferred.per_row(is_new[self._deferred.matrix.indices]) > 0
        self._add_deferred(theirs & self._is_deferred)

    def _add_deferred(self, chosen: Array) -> None:
        self._append(self._deferred.take(chosen), droppable=False)
        self._is_deferred = self._is_deferred & ~chosen

    def _add_broken_deferred(self, x: Array) -> bool:
        if not self._deferred.height:
            return False
        activity = self._deferred.activity(x)
        excess = np.maximum(activity - self._deferred.upper, self._deferred.lower - activity)
        broken = np.flatnonzero(excess > 10 * _TOLERANCE)
        worst = np.zeros(len(excess), dtype=bool)
        worst[broken[np.argsort(-excess[broken], kind="stable")[:_NEW_CONSTRAINTS]]] = True
        if len(broken):
            self._append(self._deferred.take(worst), droppable=True)
        return bool(len(broken))
