"""A linear relaxation that holds only the columns and rows that matter.

A column is left out until its reduced cost says that it would help, so every bound that this
returns is one for all the columns. A cut is dropped once it has long been slack.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.facts import activity_range
from bcopt.milp.program import NO_CONSTRAINTS, Constraints, padded
from bcopt.solver.backend import Backend, Outcome, Request
from bcopt.solver.journal import Journal
from bcopt.solver.subproblem import Subproblem
from bcopt.solver.substitution import Substitution

PRICED_FROM = 600  # with fewer optional columns than this, all of them are used from the start
DEFERRED_FROM = 20_000  # with more short rows than this, each waits until it is broken
WHOLE_LIMIT = 100_000  # columns, past which an integer programme takes gigabytes
_SHORT = 3  # entries
FIRST_COLUMNS, NEW_COLUMNS = 4, 20  # of each node: at the start, and in each round of pricing
_NEW_ROWS = 2_000  # the most deferred rows that one round brings in
_TOLERANCE = 1e-7  # the solver's own, on reduced costs and on rows
_SLACK = 1e-3  # a row with more room than this plays no part in the optimum
STALE = 2  # solves in a row in which a cut was slack, or a column unwanted
NOT_PRICED = -1


class Duals(NamedTuple):
    """An optimal relaxation, with what each column and row is worth there."""

    x: Array
    bound: float
    reduced_costs: Array
    rows: Constraints
    row_duals: Array


class Relaxation(Subproblem):
    """`groups` gives the node that each optional column belongs to, or else NOT_PRICED."""

    def __init__(
        self,
        backend: Backend,
        journal: Journal,
        cost: Array,
        bounds: tuple[Array, Array],
        blocks: Sequence[Constraints],
        groups: Array,
        substitution: Substitution,
    ) -> None:
        self._substitution = substitution
        contradictory = bool((bounds[0] > bounds[1]).any())
        cost, bounds = substitution.cost(cost), substitution.bounds(*bounds)
        super().__init__(backend, journal, cost, bounds, blocks)
        self.infeasible |= contradictory
        self.duals: Duals | None = None
        self._session: Any = None
        self._selects = backend.warm and backend.tighten
        self._groups = padded(groups, len(self.lower), NOT_PRICED)
        optional = self.free & (self.lower == 0) & (self._groups != NOT_PRICED)
        self.prices = self._selects and optional.sum() > PRICED_FROM
        self._optional = optional & self.prices
        first = self._best_of_each_group(np.flatnonzero(self._optional), self.cost, FIRST_COLUMNS)
        self.columns = np.union1d(np.flatnonzero(self.free & ~self._optional), first)
        self._deferred = self._defer_short_rows()
        self._is_deferred = np.ones(self._deferred.height, dtype=bool)
        self._row_age = np.full(self.rows.height, -np.inf)  # a row that must stay never ages
        self._column_age = np.zeros(len(self.columns))
        self._add_deferred_rows_of(first)

    def reduced(self, blocks: Sequence[Constraints]) -> Constraints:
        return super().reduced(self._substitution.rows(blocks))

    def expanded(self, columns: Array, values: Array) -> Array:
        return self._substitution.restored(super().expanded(columns, values))

    def add(self, blocks: Sequence[Constraints], droppable: bool = False) -> None:
        if not blocks:
            return
        known = len(self.lower)
        new = self.reduced(blocks)
        self._groups = padded(self._groups, len(self.lower), NOT_PRICED)
        self._optional = padded(self._optional, len(self.lower))
        if len(self.lower) > known:
            self.rows = Constraints.stack([self.rows], len(self.lower))
            self._activate(np.arange(known, len(self.lower)))
        self._append(new, droppable)

    def narrow(self, lower: Array, upper: Array) -> None:
        """Move to other bounds, within those that the relaxation began with."""
        lower, upper = self._substitution.bounds(lower, upper)
        lower, upper = padded(lower, len(self.lower)), padded(upper, len(self.lower), 1)
        moved = np.flatnonzero(((lower != self.lower) | (upper != self.upper))[self.columns])
        self.lower, self.upper = lower, upper
        if self._session and len(moved):
            columns = self.columns[moved]
            self._session.set_bounds(moved, lower[columns], upper[columns])
        self._activate(np.flatnonzero(self._waiting() & (lower > 0)))

    def cuts(self) -> Constraints:
        """Return the droppable rows that are in use."""
        return self.rows.take(self._row_age >= 0)

    def solve(self, seconds: float, quiet: bool = False) -> Outcome:
        """Solve over all the columns and rows."""
        if not self.backend.warm or self.infeasible or not len(self.columns):
            return self.run_once(Request(seconds))
        deadline, self.duals = perf_counter() + seconds, None
        self._drop_stale()
        self._session = self._session or self.backend.open(
            self.problem(self.columns), self.journal.write
        )
        while True:
            request = Request(deadline - perf_counter(), quiet=quiet)
            outcome = self.journal.count(self._session.run(request))
            if outcome.status == "optimal":
                if self._is_complete(outcome):
                    assert self.duals is not None
                    return outcome._replace(x=self.duals.x, bound=self.duals.bound)
            elif outcome.status != "infeasible" or not self._repair(outcome.row_duals):
                return Outcome(outcome.status)
            if perf_counter() > deadline:
                return Outcome("time_limit")
            quiet = True  # the rounds of pricing would bury the log

    def run_whole(self, request: Request, integer: Array) -> Outcome:
        """Look for a whole solution among the columns in use, or failing that among them all."""
        self._add_deferred_rows(self._is_deferred & self._could_break(self._deferred))
        outcome = self.run_once(request, integer, np.sort(self.columns))
        if outcome.status == "infeasible" and self.prices and self.free.sum() <= WHOLE_LIMIT:
            self._add_deferred_rows(self._is_deferred)
            return self.run_once(request, integer)
        return outcome

    def _could_break(self, rows: Constraints) -> Array:
        """Mark the rows that the columns in use are able to break."""
        least, most = activity_range(rows, self.lower, np.where(self._waiting(), 0, self.upper))
        return (least < rows.lower) | (most > rows.upper)

    def _is_complete(self, outcome: Outcome) -> bool:
        """Bring in the columns and rows that the optimum lacks, and say whether there were none."""
        assert outcome.x is not None and outcome.row_duals is not None
        x = self.fixed.copy()
        x[self.columns] = outcome.x
        reduced_costs = self.cost - self.rows.matrix.T @ outcome.row_duals
        waiting = self._waiting()
        wanted = np.flatnonzero(waiting & (reduced_costs > _TOLERANCE))
        self._activate(self._best_of_each_group(wanted, reduced_costs, NEW_COLUMNS))
        if self._add_broken_deferred_rows(x) or len(wanted):
            return False
        bound = outcome.bound + np.maximum(reduced_costs[waiting], 0) @ self.upper[waiting]
        self.duals = Duals(
            self._substitution.restored(x[: self.given].copy()),
            bound,
            reduced_costs[: self.given],
            self.rows,
            outcome.row_duals,
        )
        activity = self.rows.activity(x)
        slack = np.minimum(self.rows.upper - activity, activity - self.rows.lower) > _SLACK
        self._row_age = np.where(slack | (self._row_age < 0), self._row_age + 1, 0)
        unwanted = (x == 0) & (reduced_costs < -_TOLERANCE) & self._optional
        self._column_age = np.where(unwanted[self.columns], self._column_age + 1, 0)
        return True

    def _repair(self, ray: Array | None) -> bool:
        """Bring in columns that might make the rows feasible, and say whether any could.

        The ray is a combination of rows that the present columns cannot meet (Farkas's lemma).
        """
        waiting = self._waiting()
        if ray is None or not self._certifies(ray):
            self._activate(helpful := np.flatnonzero(waiting))
            return bool(len(helpful))
        strength = self.rows.matrix.T @ ray / np.abs(ray).max()
        helpful = np.flatnonzero(waiting & (strength > _TOLERANCE))
        self._activate(self._best_of_each_group(helpful, self.cost, NEW_COLUMNS))
        return bool(len(helpful))

    def _certifies(self, ray: Array) -> bool:
        """Check that Σ ray · row cannot reach its least allowed value with the present columns."""
        strength, rows = (self.rows.matrix.T @ ray)[self.columns], self.rows
        strength[np.abs(strength) < _TOLERANCE * np.abs(ray).max()] = 0
        best = np.where(strength > 0, self.upper[self.columns], self.lower[self.columns])
        needed = ray @ np.where(ray > 0, rows.lower, np.where(ray < 0, rows.upper, 0))
        return bool(strength @ np.where(strength != 0, best, 0) < needed)

    def _waiting(self) -> Array:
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
            self._session.add_columns(self.cost[columns], *bounds, self.rows.matrix[:, columns])
        self._add_deferred_rows_of(columns[self._optional[columns]])

    def _append(self, new: Constraints, droppable: bool) -> None:
        if not new.height:
            return
        new = Constraints.stack([new], len(self.lower))
        self.rows = Constraints.stack([self.rows, new])
        ages = np.full(new.height, 0 if droppable else -np.inf)
        self._row_age = np.concatenate([self._row_age, ages])
        if self._session:
            self._session.add_rows(new._replace(matrix=new.matrix[:, self.columns]))

    def _drop_stale(self) -> None:
        """Drop old rows and columns in batches, since each deletion costs the solver a restart."""
        if not (self._selects and self._session):
            return
        if self._row_age.max(initial=0) >= 2 * STALE:
            stale = self._row_age >= STALE
            self._session.drop_rows(np.flatnonzero(stale))
            self.rows, self._row_age = self.rows.take(~stale), self._row_age[~stale]
        if self._column_age.max() >= 4 * STALE and len(self.columns) > 2 * PRICED_FROM:
            stale = (self._column_age >= 2 * STALE) & (self.lower[self.columns] == 0)
            self._session.drop_columns(np.flatnonzero(stale))
            self.columns, self._column_age = self.columns[~stale], self._column_age[~stale]

    def _defer_short_rows(self) -> Constraints:
        rows = self.rows
        short = (rows.lengths <= _SHORT) & (rows.lower < rows.upper)
        bounded = np.isfinite(self.upper - self.lower).all()
        if not (self._selects and bounded and short.sum() > DEFERRED_FROM):
            return NO_CONSTRAINTS
        self.rows = rows.take(~short)
        return rows.take(short)

    def _add_deferred_rows_of(self, columns: Array) -> None:
        """Bring in the rows of new columns, which would else be broken a few in each solve."""
        if not (self._deferred.height and len(columns)):
            return
        is_new = np.zeros(self._deferred.width, dtype=bool)
        is_new[columns] = True
        theirs = self._deferred.per_row(is_new[self._deferred.matrix.indices]) > 0
        self._add_deferred_rows(theirs & self._is_deferred)

    def _add_deferred_rows(self, chosen: Array) -> None:
        self._append(self._deferred.take(chosen), droppable=False)
        self._is_deferred = self._is_deferred & ~chosen

    def _add_broken_deferred_rows(self, x: Array) -> bool:
        if not self._deferred.height:
            return False
        activity = self._deferred.activity(x)
        excess = np.maximum(activity - self._deferred.upper, self._deferred.lower - activity)
        broken = np.flatnonzero(excess > 10 * _TOLERANCE)
        worst = np.zeros(len(excess), dtype=bool)
        worst[broken[np.argsort(-excess[broken], kind="stable")[:_NEW_ROWS]]] = True
        if len(broken):
            self._append(self._deferred.take(worst), droppable=True)
        return bool(len(broken))
