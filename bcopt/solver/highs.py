"""HiGHS, in process.

Arrays go straight to highspy. Pyomo's own wrappers redirect the process's output, which hangs two
threads and hides the log in notebooks.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import highspy
import numpy as np
from sklearn.base import BaseEstimator

from bcopt.aliases import Array
from bcopt.milp.program import Constraints
from bcopt.solver.backend import Outcome, Problem, Request

_Status = highspy.HighsModelStatus
_STATUSES: dict[Any, Any] = {
    _Status.kOptimal: "optimal",
    _Status.kInfeasible: "infeasible",
    _Status.kUnbounded: "unbounded",
    _Status.kUnboundedOrInfeasible: "unbounded",
    _Status.kTimeLimit: "time_limit",
    _Status.kIterationLimit: "time_limit",
    _Status.kSolutionLimit: "time_limit",
    _Status.kInterrupt: "interrupted",
}
_DUAL_SIMPLEX = 1
_NOTICEABLE = 200_000  # non-zeros; a smaller linear programme ends before Ctrl-C is missed
_POLL = 0.1  # seconds between looks for Ctrl-C
# HiGHS warns so of every linear programme that is passed as arrays. It means nothing to a reader.
_IDLE_WARNING = "No semi-integer/integer variables in model"
# HiGHS's default gaps and integer tolerance call wrong answers optimal.
_EXACT = {"mip_rel_gap": 0.0, "mip_feasibility_tolerance": 1e-7}
_EFFORT = {"proof": {}, "quick": {"mip_max_nodes": 1}, "first": {"mip_max_improving_sols": 1}}
# Presolve costs more than it saves on a tight relaxation, and leaves no ray if it is infeasible.
# Rows arrive scaled. Strategy 0 takes the primal simplex after new columns, and else the dual.
_LINEAR = {"presolve": "off", "simplex_scale_strategy": 0, "simplex_strategy": 0}
# With an incumbent in hand, these cost several times what they save on bcopt's models.
_WITH_A_START = {
    "presolve": "off",
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class Highs(BaseEstimator):
    """The HiGHS solver, and its settings.

    Parameters
    ----------
    time_limit : float or None
        Seconds of wall time for one whole fit: its coefficients, its models and all its solves.
    gap : float
        Stop once the bound is within this share of the objective. The solution says so.
    threads : int
        More than one may choose another of several tied optima.
    options : dict, optional
        HiGHS's own options.
    tighten : bool
        Whether bcopt prunes, prices, and adds its cuts and starts. Without them the log shows an
        encoding alone.

    Examples
    --------
    >>> from bcopt import BayesNetClassifier, Highs
    >>> clf = BayesNetClassifier("bcom", solver=Highs(time_limit=10))
    """

    def __init__(
        self,
        time_limit: float | None = 60.0,
        gap: float = 0.0,
        threads: int = 1,
        options: Mapping[str, Any] | None = None,
        tighten: bool = True,
    ) -> None:
        self.time_limit = time_limit
        self.gap = gap
        self.threads = threads
        self.options = options
        self.tighten = tighten


class HighsBackend:
    warm = True

    def __init__(self, settings: Highs) -> None:
        self.gap, self.tighten = settings.gap, settings.tighten
        own = settings.options or {}
        if "time_limit" in own:
            raise ValueError("Write Highs(time_limit=...), which covers all the solves of a fit.")
        self._options = {"log_to_console": False, "threads": settings.threads, **_EXACT, **own}
        _set(highs := highspy.Highs(), self._options)
        self.version = f"HiGHS {highs.version()}"

    def open(self, problem: Problem, write: Callable[[str], None]) -> "HighsSession":
        return HighsSession(problem, self._options, write)


class HighsSession:
    """One problem inside HiGHS. A linear one can be changed, and is then solved warmly."""

    def __init__(self, problem: Problem, options: dict[str, Any], write: Callable[[str], None]):
        self._highs, self._write, self._options = highspy.Highs(), write, options
        self._integer = bool(problem.integer.any())
        _set(self._highs, {"output_flag": False} | ({} if self._integer else _LINEAR) | options)
        matrix, row_lower, row_upper = problem.rows
        _check(
            self._highs.passModel(
                len(problem.cost),
                len(row_lower),
                matrix.nnz,
                int(highspy.MatrixFormat.kRowwise),
                int(highspy.ObjSense.kMaximize),
                problem.offset,
                problem.cost,
                problem.lower,
                problem.upper,
                row_lower,
                row_upper,
                matrix.indptr,
                matrix.indices,
                matrix.data,
                problem.integer.astype(np.int32),
            )
        )

    def add_rows(self, rows: Constraints) -> None:
        matrix, lower, upper = rows
        entries = matrix.nnz, matrix.indptr, matrix.indices, matrix.data
        _check(self._highs.addRows(len(lower), lower, upper, *entries))

    def add_columns(self, cost: Array, lower: Array, upper: Array, by_row: Any) -> None:
        matrix = by_row.tocsc()
        entries = matrix.nnz, matrix.indptr, matrix.indices, matrix.data
        _check(self._highs.addCols(len(cost), cost, lower, upper, *entries))

    def drop_rows(self, rows: Array) -> None:
        _check(self._highs.deleteRows(len(rows), rows.astype(np.int32)))

    def drop_columns(self, columns: Array) -> None:
        _check(self._highs.deleteCols(len(columns), columns.astype(np.int32)))

    def set_bounds(self, columns: Array, lower: Array, upper: Array) -> None:
        _check(self._highs.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper))

    def run(self, request: Request) -> Outcome:
        highs = self._highs
        self._prepare(request)
        interrupted = self._run_in_thread(request)
        if highs.getModelStatus() not in _STATUSES and not interrupted:
            # A warm simplex can give up a step short of the optimum, and stay stuck there.
            highs.clearSolver()
            _set(highs, {"simplex_strategy": _DUAL_SIMPLEX})
            interrupted = self._run_in_thread(request)
        status: Any = (
            "interrupted" if interrupted else _STATUSES.get(highs.getModelStatus(), "failed")
        )
        info = highs.getInfo()
        work = max(info.simplex_iteration_count, 0), max(info.mip_node_count, 0)
        answer = self._integer_answer(info) if self._integer else self._linear_answer(info)
        return Outcome(status, *answer, *work)

    def _prepare(self, request: Request) -> None:
        # The limit on a linear programme counts the earlier runs too.
        limit = max(request.seconds, 0) + (0 if self._integer else self._highs.getRunTime())
        options: dict[str, Any] = {"time_limit": float(limit), "output_flag": not request.quiet}
        if self._integer:
            options["mip_abs_gap"] = float(request.gap)
            options |= {} if request.start is None else _WITH_A_START
            options |= self._options | _EFFORT[request.effort]
        _set(self._highs, options)
        if request.start is not None and self._integer:
            columns = np.arange(len(request.start), dtype=np.int32)
            self._highs.setSolution(len(columns), columns, request.start)

    def _integer_answer(self, info: Any) -> tuple[Array | None, float, None]:
        highs = self._highs
        proved = highs.getModelStatus() == _Status.kOptimal
        if not proved and info.primal_solution_status != int(highspy.kSolutionStatusFeasible):
            return None, np.inf, None
        gaps = (highs.getOptionValue(name)[1] for name in ("mip_rel_gap", "mip_abs_gap"))
        bound = info.objective_function_value if proved and not any(gaps) else info.mip_dual_bound
        return np.array(highs.getSolution().col_value), bound, None

    def _linear_answer(self, info: Any) -> tuple[Array | None, float, Array | None]:
        highs: Any = self._highs  # its stubs lack the ray
        if highs.getModelStatus() == _Status.kInfeasible:
            _, exists = highs.getDualRayExist()
            return None, np.inf, np.array(highs.getDualRay()[2]) if exists else None
        if highs.getModelStatus() != _Status.kOptimal:
            return None, np.inf, None
        solution = highs.getSolution()
        x, duals = np.array(solution.col_value), np.array(solution.row_dual)
        return x, info.objective_function_value, duals

    def _run_in_thread(self, request: Request) -> bool:
        """Run HiGHS, which is deaf to Ctrl-C in the main thread, and say whether that came."""
        stop, done = threading.Event(), threading.Event()
        self._subscribe(request, stop)

        def work() -> None:
            try:
                self._highs.run()
            finally:
                done.set()

        threading.Thread(target=work, daemon=True).start()
        try:
            while not done.is_set():
                try:
                    done.wait(_POLL)
                except KeyboardInterrupt:
                    stop.set()
            return stop.is_set()
        finally:
            stop.set()

    def _subscribe(self, request: Request, stop: threading.Event) -> None:
        highs, write = self._highs, self._write

        def poll(event: Any) -> None:
            if stop.is_set():
                event.interrupt()

        def log(event: Any) -> None:
            if _IDLE_WARNING not in event.message:
                write(event.message)

        highs.clearCallbacks()
        if not request.quiet:
            highs.cbLogging.subscribe(log)
        if not self._integer:
            if highs.getNumNz() > _NOTICEABLE:
                highs.cbSimplexInterrupt.subscribe(poll)
            return
        highs.cbMipInterrupt.subscribe(poll)
        if on_bound := request.on_bound:
            highs.cbMipInterrupt.subscribe(lambda event: on_bound(event.data_out.mip_dual_bound))
        if on_solution := request.on_solution:
            highs.cbMipImprovingSolution.subscribe(
                lambda event: on_solution(np.array(event.data_out.mip_solution))
            )


def _set(highs: highspy.Highs, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError(f"HiGHS has no option {name!r} that takes the value {value!r}.")


def _check(status: highspy.HighsStatus) -> None:
    if status == highspy.HighsStatus.kError:
        raise ValueError("HiGHS refused the model: a coefficient or a bound is out of its range.")
