"""HiGHS, in process."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import highspy
import numpy as np

from bcopt.milp.program import Block
from bcopt.solver.backend import Outcome, Problem, Request, Solver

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
_DUAL, _PRIMAL = 1, 4
_WIDE = 2_000  # columns
_EFFORT = {"proof": {}, "quick": {"mip_max_nodes": 1}, "first": {"mip_max_improving_sols": 1}}
# With an incumbent in hand, these cost several times what they save on bcopt's models.
_WITH_A_START = {
    "presolve": "off",
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class Highs(Solver):
    """The HiGHS solver, and its settings.

    Parameters
    ----------
    time_limit : float or None
        Seconds of wall time for all the solves of one fit.
    gap : float
        Stop once the bound is within this share of the objective. The solution says so.
    threads : int
        More than one may choose another of several tied optima.
    options : dict, optional
        HiGHS's own options.
    tighten : bool
        Whether bcopt adds its cuts and starts. Without them the log shows an encoding alone.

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

    def _open(self, problem: Problem, write: Callable[[str], None]) -> "_Session":
        return _Session(problem, self._options(), write)

    def _options(self) -> dict[str, Any]:
        # HiGHS's default gaps and integer tolerance call wrong answers optimal.
        exact = {"mip_rel_gap": 0.0, "mip_feasibility_tolerance": 1e-7}
        return {"log_to_console": False, "threads": self.threads, **exact, **(self.options or {})}

    def _version(self) -> str:
        parts = (
            highspy.HIGHS_VERSION_MAJOR,
            highspy.HIGHS_VERSION_MINOR,
            highspy.HIGHS_VERSION_PATCH,
        )
        return "HiGHS {}.{}.{}".format(*parts)

    def _check(self) -> None:
        super()._check()
        if "time_limit" in (self.options or {}):
            raise ValueError("Write Highs(time_limit=...), which covers all the solves of a fit.")
        _set(highspy.Highs(), self._options())


class _Session:
    def __init__(self, problem: Problem, options: dict[str, Any], write: Callable[[str], None]):
        self._highs, self._write = highspy.Highs(), write
        self._integer = bool(problem.integer.any())
        # Presolve costs more than it saves on a tight linear relaxation.
        self._options = options if self._integer else {"presolve": "off", **options}
        # From a cold start, the dual simplex takes time quadratic in the number of columns.
        wide = len(problem.cost) > max(4 * len(problem.rows.lower), _WIDE)
        self._simplex = _PRIMAL if wide else _DUAL
        _set(self._highs, {"log_to_console": False})
        matrix = problem.rows.matrix
        _check(
            self._highs.passModel(
                len(problem.cost),
                matrix.shape[0],
                matrix.nnz,
                int(highspy.MatrixFormat.kRowwise),
                int(highspy.ObjSense.kMaximize),
                problem.offset,
                problem.cost,
                problem.lower,
                problem.upper,
                problem.rows.lower,
                problem.rows.upper,
                matrix.indptr,
                matrix.indices,
                matrix.data,
                problem.integer.astype(np.int32),
            )
        )

    def add(self, rows: Block) -> None:
        matrix, lower, upper = rows
        entries = matrix.nnz, matrix.indptr, matrix.indices, matrix.data
        _check(self._highs.addRows(len(lower), lower, upper, *entries))

    def run(self, request: Request) -> Outcome:
        highs = self._highs
        # The limit on a linear programme counts the earlier runs too.
        limit = max(request.seconds, 0) + (0 if self._integer else highs.getRunTime())
        own = {"time_limit": float(limit), "mip_abs_gap": float(request.gap)}
        if not self._integer:
            own["simplex_strategy"], self._simplex = self._simplex, _DUAL
        lean = {} if request.start is None else _WITH_A_START
        _set(highs, own | lean | self._options | _EFFORT[request.effort])
        if request.start is not None and self._integer:
            columns = np.arange(len(request.start), dtype=np.int32)
            highs.setSolution(len(columns), columns, request.start)
        interrupted = self._run_in_thread(request)
        if highs.getModelStatus() == _Status.kUnknown and not interrupted:
            # The primal simplex can give up a step short of the optimum, and stay stuck there.
            highs.clearSolver()
            _set(highs, {"simplex_strategy": _DUAL})
            interrupted = self._run_in_thread(request)

        found, info = highs.getModelStatus(), highs.getInfo()
        if found not in _STATUSES:
            return Outcome("interrupted" if interrupted else "failed")
        status = _STATUSES[_Status.kInterrupt if interrupted else found]
        feasible = info.primal_solution_status == int(highspy.kSolutionStatusFeasible)
        solution = highs.getSolution()
        x = np.array(solution.col_value) if feasible or found == _Status.kOptimal else None
        if self._integer:
            gaps = (highs.getOptionValue(name)[1] for name in ("mip_rel_gap", "mip_abs_gap"))
            if found == _Status.kOptimal and not any(gaps):
                return Outcome(status, x, info.objective_function_value)
            return Outcome(status, x, info.mip_dual_bound if x is not None else np.inf)
        if found != _Status.kOptimal:
            return Outcome(status)
        duals = np.array(solution.col_dual), np.array(solution.row_dual)
        return Outcome(status, x, info.objective_function_value, *duals)

    def _run_in_thread(self, request: Request) -> bool:
        """Run HiGHS, which is deaf to Ctrl-C in the main thread, and say whether that came."""
        highs, stop, done = self._highs, threading.Event(), threading.Event()

        def log(event: Any) -> None:
            # Passing a linear programme as arrays always draws this warning.
            if "in model with non-empty integrality" not in event.message:
                self._write(event.message)

        def poll(event: Any) -> None:
            if stop.is_set():
                event.interrupt()

        def work() -> None:
            try:
                highs.run()
            finally:
                done.set()

        highs.clearCallbacks()
        highs.cbLogging.subscribe(log)
        if self._integer:
            highs.cbMipInterrupt.subscribe(poll)
            if on_bound := request.on_bound:
                highs.cbMipInterrupt.subscribe(lambda e: on_bound(e.data_out.mip_dual_bound))
            if on_solution := request.on_solution:
                highs.cbMipImprovingSolution.subscribe(
                    lambda event: on_solution(np.array(event.data_out.mip_solution))
                )
        elif highs.getNumNz() > 20_000:  # a smaller one ends sooner than a user can notice
            highs.cbSimplexInterrupt.subscribe(poll)
        threading.Thread(target=work, daemon=True).start()
        try:
            while not done.is_set():
                try:
                    done.wait(0.1)
                except KeyboardInterrupt:
                    stop.set()
            return stop.is_set()
        finally:
            stop.set()


def _set(highs: highspy.Highs, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError(f"HiGHS has no option {name!r} that takes the value {value!r}.")


def _check(status: highspy.HighsStatus) -> None:
    if status == highspy.HighsStatus.kError:
        raise ValueError("HiGHS refused the model: a coefficient or a bound is out of its range.")
