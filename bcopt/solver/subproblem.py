"""A problem as a solver should see it: without fixed columns, and with rows of ordinary size."""

from collections.abc import Sequence

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, padded
from bcopt.solver.backend import Backend, Outcome, Problem, Request
from bcopt.solver.journal import Journal

_ROW_SIZES = (1.0, 1e6)  # a row is scaled so that its largest coefficient lies between these
_EMPTY_SLACK = 1e-9  # of its largest coefficient, by which a row of fixed columns may miss
_ROUNDING = 1e-15  # of the terms that are moved to a row's sides


class Subproblem:
    """Rows and bounds, with the fixed columns moved to the sides.

    A row may have columns past those of `bounds`. They lie between 0 and 1, and cost nothing.
    """

    def __init__(
        self,
        backend: Backend,
        journal: Journal,
        cost: Array,
        bounds: tuple[Array, Array],
        blocks: Sequence[Constraints],
    ) -> None:
        self.backend, self.journal = backend, journal
        self.lower, self.upper = bounds
        self.given = len(self.lower)  # the columns that an outcome reports
        self.cost = padded(cost, self.given)
        self.free = self.lower < self.upper
        self.fixed = np.where(self.free, 0, self.lower)
        self.infeasible = bool((self.lower > self.upper).any())
        self.rows = self.reduced(blocks)

    def reduced(self, blocks: Sequence[Constraints]) -> Constraints:
        """Move the fixed columns to the sides, drop empty rows, and scale extreme ones."""
        rows = Constraints.stack(blocks, len(self.lower))
        self._widen(rows.width)
        matrix, constant, before = rows.matrix, rows.activity(self.fixed), rows.largest()
        matrix.data *= self.free.take(matrix.indices)
        matrix.eliminate_zeros()
        lower, upper, largest = rows.lower - constant, rows.upper - constant, rows.largest()
        empty, slack = largest == 0, _EMPTY_SLACK * before
        self.infeasible |= bool((empty & ((lower > slack) | (upper < -slack))).any())
        factor = np.divide(largest.clip(*_ROW_SIZES), largest, np.ones(len(empty)), where=~empty)
        if (factor != 1).any():
            matrix.data *= rows.per_entry(factor)
            # Scaling a row up would magnify the rounding in what was moved.
            rounding = _ROUNDING * np.maximum(np.abs(constant), before) * (factor > 1)
            lower, upper = (lower - rounding) * factor, (upper + rounding) * factor
        rows = Constraints(matrix, lower, upper)
        return rows.take(~empty) if empty.any() else rows

    def problem(self, columns: Array, integer: Array | None = None) -> Problem:
        """Return the problem on some of the free columns. The others are 0."""
        kinds = (
            np.zeros(len(self.lower), bool) if integer is None else padded(integer, len(self.lower))
        )
        rows = self.rows._replace(matrix=self.rows.matrix[:, columns])
        offset = float(self.cost @ self.fixed)
        lower, upper = self.lower[columns], self.upper[columns]
        return Problem(self.cost[columns], offset, lower, upper, kinds[columns], rows)

    def run_once(
        self, request: Request, integer: Array | None = None, columns: Array | None = None
    ) -> Outcome:
        """Solve from a cold start, on all the free columns or on some, which must ascend."""
        columns = np.flatnonzero(self.free) if columns is None else columns
        if self.infeasible:
            return Outcome("infeasible")
        if not len(columns):
            self.journal.write(
                "The constraints fix every variable, so there is nothing to search.\n"
            )
            return Outcome(
                "optimal", self.expanded(columns, columns), float(self.cost @ self.fixed)
            )
        if (start := request.start) is not None:
            request = request._replace(start=start[columns[columns < len(start)]])
        if report := request.on_solution:
            request = request._replace(on_solution=lambda x: report(self.expanded(columns, x)))
        session = self.backend.open(self.problem(columns, integer), self.journal.write)
        outcome = self.journal.count(session.run(request))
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
