"""The solvers behind a solve: HiGHS in process, or any other that Pyomo knows.

Arrays go straight to highspy. Pyomo's own wrappers redirect the process's output, which hangs two
threads and hides the log in notebooks.
"""

import io
import math
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import highspy
import numpy as np
import pyomo.core as pyo
from pyomo.common.tee import capture_output
from sklearn.base import BaseEstimator

from bcopt.aliases import Array
from bcopt.arguments import listed
from bcopt.limits import clock
from bcopt.milp.program import Constraints
from bcopt.milp.to_pyomo import weighted_sum
from bcopt.solver import parts
from bcopt.solver.solution import UNPROVED_CAUSES, Event

_Status = highspy.HighsModelStatus
_STATUSES: dict[Any, Any] = {
    _Status.kOptimal: "optimal",
    _Status.kInfeasible: "infeasible",
    _Status.kUnbounded: "unbounded",
    _Status.kUnboundedOrInfeasible: "unbounded",
    _Status.kTimeLimit: "time_limit",
    _Status.kIterationLimit: "iteration_limit",
    _Status.kSolutionLimit: "node_limit",  # or the limit on improving solutions
    _Status.kObjectiveTarget: "objective_target",
    _Status.kMemoryLimit: "solver_limit",
    _Status.kInterrupt: "interrupted",
}
# HiGHS's options that would change what its answer means, each with the reason. The others steer
# its search or its log, or stop it early.
_REFUSED = {
    "time_limit": "write Highs(time_limit=...), which covers all the solves of a fit",
    "solve_relaxation": "a relaxation is no structure, and its bound is in solution.statistics",
    "objective_bound": "it hides structures from the proof, so write it as a constraint",
    **dict.fromkeys(
        ["user_objective_scale", "user_bound_scale", "allowed_cost_scale_factor"],
        "bcopt scales the model itself, and reads bounds and duals in those units",
    ),
    **dict.fromkeys(
        ["infinite_cost", "infinite_bound", "large_matrix_value"],
        "it changes which of the model's numbers count as finite",
    ),
    **dict.fromkeys(
        ["read_solution_file", "read_basis_file"],
        "each round is a different program, so pass start= to bcopt.solve",
    ),
    **dict.fromkeys(
        ["run_crossover", "run_centring", "icrash", "lp_presolve_requires_basis_postsolve"],
        "the rounds need each relaxation's exact vertex and duals",
    ),
    **dict.fromkeys(
        ["simplex_unscaled_solution_strategy", "presolve_rule_test"],
        "it skips checks on which a proof rests",
    ),
}
# Optimality proofs rely on these tolerances, so a user may lower them but not raise them.
_TOLERANCES = {
    "small_matrix_value": 1e-9,
    "ipm_optimality_tolerance": 1e-8,
    "kkt_tolerance": 1e-7,
    "optimality_tolerance": 1e-7,
    "mip_feasibility_tolerance": 1e-7,
    "primal_feasibility_tolerance": 1e-7,
    "dual_feasibility_tolerance": 1e-7,
    "primal_residual_tolerance": 1e-7,
    "dual_residual_tolerance": 1e-7,
}
_FIRST_ORDER_METHODS = ("pdlp", "hipdlp")  # they return only approximate optima
_DUAL_SIMPLEX = 1
_NOTICEABLE = 200_000  # non-zeros; a smaller linear program ends before Ctrl-C is missed
_POLL = 0.1  # seconds between looks for Ctrl-C
# HiGHS gives this harmless warning for every linear program that is passed as arrays.
_IDLE_WARNING = "No semi-integer/integer variables in model"
# With its default gap and integrality tolerance, HiGHS reports suboptimal solutions as optimal.
_PROOF_OPTIONS = {"mip_rel_gap": 0.0, "mip_feasibility_tolerance": 1e-7}
_EFFORT = {"proof": {}, "quick": {"mip_max_nodes": 1}, "first": {"mip_max_improving_sols": 1}}
# Options for linear programs. Presolve costs more than it saves on a tight relaxation, and leaves
# no dual ray if the LP is infeasible. bcopt has already scaled the constraints. Strategy 0 lets
# HiGHS choose: the primal simplex after new columns, and otherwise the dual simplex.
_LINEAR = {"presolve": "off", "simplex_scale_strategy": 0, "simplex_strategy": 0}
# Given a MIP start, these features of HiGHS cost several times what they save on bcopt's models.
_WITH_A_START = {
    "presolve": "off",
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}
# The names of the time limit and of the relative gap, by the start of the solver's name.
_PYOMO_OPTIONS = {
    "scip": ("limits/time", "limits/gap"),
    "cbc": ("sec", "ratio"),
    "glpk": ("tmlim", "mipgap"),
    "gurobi": ("TimeLimit", "MIPGap"),
    "cplex": ("timelimit", "mip_tolerances_mipgap"),
    "highs": ("time_limit", "mip_rel_gap"),
}
_LONGEST = 1e6  # seconds, in place of no limit
_NO_GAP = 1e-7  # a bound within this share of the objective differs by rounding alone
_PYOMO_STATUSES: dict[str, Any] = {
    "optimal": "optimal",
    "globallyOptimal": "optimal",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "infeasibleOrUnbounded": "unbounded",
    "maxTimeLimit": "time_limit",
    "maxIterations": "iteration_limit",
    "maxEvaluations": "node_limit",
    "minFunctionValue": "solver_limit",
    "feasible": "solver_limit",
    "intermediateNonInteger": "solver_limit",
    "userInterrupt": "interrupted",
}


class Problem(NamedTuple):
    """Maximise cost · x + offset."""

    cost: Array
    offset: float
    lower: Array
    upper: Array
    integer: Array
    constraints: Constraints


class Request(NamedTuple):
    """The settings for one run of the solver. A backend may ignore all but `seconds`."""

    seconds: float
    start: Array | None = None  # a MIP start for the first columns, with NaN where unknown
    gap: float = 0.0  # absolute
    target: float = -np.inf  # a value at which to stop, if it is finite
    effort: Literal["proof", "quick", "first"] = "proof"
    on_solution: Callable[[Array], None] | None = None
    on_bound: Callable[[float], None] | None = None
    quiet: bool = False  # whether to leave the run out of the log


class Outcome(NamedTuple):
    """What one run found.

    The status is "optimal", "infeasible", "unbounded", "failed", or a reason for stopping early.
    "unbounded" may also mean infeasible, since solvers often cannot tell.
    """

    status: str
    x: Array | None = None
    bound: float = np.inf
    row_duals: Array | None = None  # an optimal LP's duals, or an infeasible LP's dual ray
    iterations: float = 0  # NaN if the solver does not say
    nodes: float = 0

    @property
    def stopped_early(self) -> bool:
        return self.status in UNPROVED_CAUSES


class Settings(NamedTuple):
    """What the user has asked of a solve, whichever the solver is."""

    gap: float
    without: frozenset[str]  # the parts that are switched off
    callback: Callable[[Event], Any] | None
    patience: float | None
    target: float | None = None  # stop at a structure with this value, in the user's units

    @classmethod
    def of(cls, solver: "Solver") -> "Settings":
        without = [*listed(solver.without or ()), *(() if solver.tighten else parts.NAMES)]
        return cls(solver.gap, frozenset(without), solver.callback, solver.patience)

    def uses(self, part: str) -> bool:
        return part not in self.without


class Backend(Protocol):
    """The interface to an LP and MIP solver, with the user's settings."""

    settings: Settings
    version: str
    warm: bool  # whether an LP session gives duals, and can be changed and warm-started

    def open(self, problem: Problem, write: Callable[[str], None]) -> Any:
        """Return a session, whose `run` takes a Request and gives an Outcome."""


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
        HiGHS's own options. One that would change what its answer means is refused. One that stops
        it early gives the solution a status of its own. ``objective_target`` is in your units.
    tighten : bool
        False switches off every built-in part that `without` can. The log then shows an encoding
        alone.
    without : list of str
        The cuts, heuristics and other parts to switch off, such as ``["cluster", "orders"]``. That
        never changes the optimum. An unknown name is an error that lists the names.
    callback : callable, optional
        ``callback(event)`` gets an `Event` at each better incumbent or bound. A true result stops
        the solve, with the status "callback".
    patience : float or None
        Where there are too many parent sets for a proof, this scales how long the search goes on
        without a gain. With None, it takes all the time.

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
        *,
        without: Collection[str] = (),
        callback: Callable[[Event], Any] | None = None,
        patience: float | None = 1.0,
    ) -> None:
        self.time_limit = time_limit
        self.gap = gap
        self.threads = threads
        self.options = options
        self.tighten = tighten
        self.without = without
        self.callback = callback
        self.patience = patience


class HighsBackend:
    warm = True

    def __init__(self, settings: Highs) -> None:
        own = dict(settings.options or {})
        self._options = {
            "log_to_console": False,
            "threads": settings.threads,
            **_PROOF_OPTIONS,
            **own,
        }
        _set(highs := highspy.Highs(), self._options)
        for name in own:
            _check_meaning(name, highs.getOptionValue(name)[1])
        target = float(highs.getOptionValue("objective_target")[1])
        self.settings = Settings.of(settings)._replace(
            target=target if math.isfinite(target) else None
        )
        self._options.pop("objective_target", None)
        self.version = f"HiGHS {highs.version()}"

    def open(self, problem: Problem, write: Callable[[str], None]) -> "HighsSession":
        return HighsSession(problem, self._options, write)


class HighsSession:
    """One problem loaded into HiGHS. An LP can be changed and re-solved from its last basis."""

    def __init__(self, problem: Problem, options: dict[str, Any], write: Callable[[str], None]):
        self._highs, self._write, self._options = highspy.Highs(), write, options
        self._integer = bool(problem.integer.any())
        _set(self._highs, {"output_flag": False} | ({} if self._integer else _LINEAR) | options)
        matrix, row_lower, row_upper = problem.constraints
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
            # A warm-started simplex can fail just short of the optimum, so restart without a basis.
            highs.clearSolver()
            _set(highs, {"simplex_strategy": _DUAL_SIMPLEX})
            interrupted = self._run_in_thread(request)
        info = highs.getInfo()
        status = "interrupted" if interrupted else self._status(info)
        work = max(info.simplex_iteration_count, 0), max(info.mip_node_count, 0)
        answer = self._integer_answer(info) if self._integer else self._linear_answer(info)
        return Outcome(status, *answer, *work)

    def _status(self, info: Any) -> str:
        status = _STATUSES.get(self._highs.getModelStatus(), "failed")
        if status == "node_limit" and "mip_max_improving_sols" in self._options:
            most_nodes = self._highs.getOptionValue("mip_max_nodes")[1]
            return "solution_limit" if info.mip_node_count < most_nodes else status
        return status

    def _prepare(self, request: Request) -> None:
        # For an LP, HiGHS counts the session's earlier runs against the time limit too.
        limit = max(request.seconds, 0) + (0 if self._integer else self._highs.getRunTime())
        options: dict[str, Any] = {"time_limit": float(limit), "output_flag": not request.quiet}
        if self._integer:
            options |= {"mip_abs_gap": float(request.gap), "objective_target": request.target}
            options |= {} if request.start is None else _WITH_A_START
            options |= self._options | _EFFORT[request.effort]
        _set(self._highs, options)
        if request.start is not None and self._integer:
            columns = np.flatnonzero(~np.isnan(request.start)).astype(np.int32)
            self._highs.setSolution(len(columns), columns, request.start[columns])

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
        """Run HiGHS in a worker thread, so that Ctrl-C is noticed. Say whether it was pressed."""
        stop, done = threading.Event(), threading.Event()
        errors: list[BaseException] = []  # from the request's functions; HiGHS would swallow them
        self._subscribe(request, stop, errors)

        def work() -> None:
            try:
                self._highs.run()
            finally:
                done.set()

        worker = threading.Thread(target=work, daemon=True)
        raised: BaseException | None = None
        # An exception from a signal handler is held back until HiGHS has stopped, because the
        # process aborts if it exits while HiGHS is running.
        while not done.is_set():
            try:
                if not stop.is_set() and worker.ident is None:
                    worker.start()
                done.wait(_POLL)
            except BaseException as error:
                stop.set()
                raised = raised if isinstance(error, KeyboardInterrupt) else error
                if worker not in threading.enumerate():
                    break
        if raised is not None or errors:
            raise raised or errors[0]
        return stop.is_set()

    def _subscribe(
        self, request: Request, stop: threading.Event, errors: list[BaseException]
    ) -> None:
        highs, write = self._highs, self._write

        def poll(event: Any) -> None:
            if stop.is_set():
                event.interrupt()

        def log(event: Any) -> None:
            if _IDLE_WARNING not in event.message:
                write(event.message)

        def call(function: Callable[..., None], *arguments: Any) -> None:
            try:
                if not errors:
                    function(*arguments)
            except BaseException as error:
                errors.append(error)
                stop.set()

        highs.clearCallbacks()
        if not request.quiet:
            highs.cbLogging.subscribe(log)
        if not self._integer:
            if highs.getNumNz() > _NOTICEABLE:
                highs.cbSimplexInterrupt.subscribe(poll)
            return
        if on_bound := request.on_bound:
            highs.cbMipInterrupt.subscribe(
                lambda event: call(on_bound, event.data_out.mip_dual_bound)
            )
        highs.cbMipInterrupt.subscribe(poll)
        if on_solution := request.on_solution:
            highs.cbMipImprovingSolution.subscribe(
                lambda event: call(on_solution, np.array(event.data_out.mip_solution))
            )


def _set(highs: highspy.Highs, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError(f"HiGHS has no option {name!r} that takes the value {value!r}.")


def _check_meaning(name: str, value: Any) -> None:
    """Refuse an option under which HiGHS's "optimal" would no longer be a proof."""
    if name in _REFUSED:
        reason = _REFUSED[name]
    elif name in _TOLERANCES and value > _TOLERANCES[name]:
        reason = f"a proof needs it at {_TOLERANCES[name]:g} or less. Highs(gap=...) stops sooner"
    elif name in ("solver", "mip_lp_solver") and value in _FIRST_ORDER_METHODS:
        reason = f"{value} only approximates a relaxation's optimum"
    else:
        return
    raise ValueError(f"The HiGHS option {name!r} cannot be honoured: {reason}.")


def _check(status: highspy.HighsStatus) -> None:
    if status == highspy.HighsStatus.kError:
        raise ValueError("HiGHS refused the model: a coefficient or a bound is out of its range.")


class PyomoSolver(BaseEstimator):
    """A MILP solver that Pyomo knows, in place of HiGHS. It gets the same cuts and recheck.

    Parameters
    ----------
    name : str
        As `pyomo.environ.SolverFactory` takes it: "scip_direct", "cbc", "glpk" and so on.
    time_limit, gap, tighten, without, callback, patience
        As for `Highs`. bcopt sets the time limit and a gap of 0 for SCIP, CBC, GLPK, Gurobi,
        CPLEX and HiGHS. For another solver, set them in `options`.
    options : dict, optional
        The solver's own options.
    """

    def __init__(
        self,
        name: str,
        time_limit: float | None = 60.0,
        gap: float = 0.0,
        options: Mapping[str, Any] | None = None,
        tighten: bool = True,
        *,
        without: Collection[str] = (),
        callback: Callable[[Event], Any] | None = None,
        patience: float | None = 1.0,
    ) -> None:
        self.name = name
        self.time_limit = time_limit
        self.gap = gap
        self.options = options
        self.tighten = tighten
        self.without = without
        self.callback = callback
        self.patience = patience


class PyomoBackend:
    warm = False

    def __init__(self, settings: PyomoSolver) -> None:
        self.settings, self._solver = Settings.of(settings), settings
        numbers = _create(settings.name).version() or ()
        self.version = f"{settings.name} {'.'.join(map(str, numbers))}"

    def open(self, problem: Problem, write: Callable[[str], None]) -> "_PyomoSession":
        return _PyomoSession(self._solver, problem, write)


class _PyomoSession:
    def __init__(self, settings: PyomoSolver, problem: Problem, write: Callable[[str], None]):
        self._settings, self._problem, self._write = settings, problem, write
        self._model = model = pyo.ConcreteModel()
        model.x = pyo.Var(
            range(len(problem.cost)),
            domain=lambda _, j: pyo.Integers if problem.integer[j] else pyo.Reals,
            bounds=lambda _, j: (float(problem.lower[j]), float(problem.upper[j])),
        )
        self._x = list(model.x.values())
        # Minimised, because interfaces disagree about the sign of a maximum's bound.
        model.loss = pyo.Objective(expr=weighted_sum((-problem.cost).tolist(), self._x))
        model.rows = pyo.ConstraintList()
        model.spare = pyo.Var(bounds=(0, 0))  # some writers refuse a model without constraints
        model.rows.add(model.spare <= 1)
        matrix, lower, upper = problem.constraints
        for i in range(len(lower)):
            entries = problem.constraints.entries_of(i)
            variables = [self._x[j] for j in matrix.indices[entries]]
            body = weighted_sum(matrix.data[entries].tolist(), variables)
            model.rows.add((float(lower[i]), body, float(upper[i])))

    def run(self, request: Request) -> Outcome:
        solver, started = _create(self._settings.name), clock()
        with capture_output(log := io.StringIO()):
            if self._settings.name.endswith("_persistent"):
                solver.set_instance(self._model)
            results = solver.solve(
                self._model, tee=True, load_solutions=False, options=self._options(request)
            )
        if not request.quiet:
            self._write(log.getvalue())
        condition = str(results.solver.termination_condition)
        if condition == "other" and "NO PRIMAL FEASIBLE" in log.getvalue():  # GLPK
            condition = "infeasible"
        unnamed = "solver_limit" if len(results.solution) else "failed"
        status = _PYOMO_STATUSES.get(condition, unnamed)
        if status == "solver_limit" and clock() - started >= request.seconds:
            status = "time_limit"
        outcome = Outcome(status, iterations=np.nan, nodes=np.nan)
        if outcome.status in ("infeasible", "unbounded", "failed") or not len(results.solution):
            return outcome
        # Otherwise Pyomo refuses to load a solution from a stopped run.
        results.solver.status = "ok"
        if hasattr(solver, "set_instance") and not results.solution[0].variable:
            solver.load_vars()  # a persistent interface may keep the values to itself
        else:
            self._model.solutions.load_from(results)
        problem = self._problem
        x = np.clip([v.value or 0.0 for v in self._x], problem.lower, problem.upper)
        value, lowest = problem.cost @ x, results.problem.lower_bound
        known = problem.integer.any() and isinstance(lowest, float) and math.isfinite(lowest)
        if outcome.status == "optimal" and not (known and -lowest > value + _NO_GAP * abs(value)):
            return outcome._replace(x=x, bound=value + problem.offset)
        return outcome._replace(x=x, bound=problem.offset - lowest if known else np.inf)

    def _options(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for prefix, (limit, gap) in _PYOMO_OPTIONS.items():
            if self._settings.name.removeprefix("appsi_").startswith(prefix):
                options = {limit: max(math.ceil(min(request.seconds, _LONGEST)), 1), gap: 0.0}
        return options | dict(self._settings.options or {})


def _create(name: str) -> Any:
    from pyomo.environ import SolverFactory  # slow to import, and HiGHS does not need it

    with capture_output(io.StringIO()):
        solver = SolverFactory(name)
        if not solver.available(exception_flag=False):
            raise ValueError(f"Pyomo finds no solver named {name!r}. Is it installed?")
    return solver


Solver: TypeAlias = Highs | PyomoSolver


def checked_solver(solver: Solver | str | None) -> Solver:
    solver = PyomoSolver(solver) if isinstance(solver, str) else solver or Highs()
    if not isinstance(solver, Highs | PyomoSolver):
        raise TypeError(f"solver is Highs(), a PyomoSolver or its name, not {solver!r}.")
    for name, value in (
        ("time_limit", solver.time_limit or 0),
        ("gap", solver.gap),
        ("patience", solver.patience or 0),
    ):
        if not (isinstance(value, int | float | np.number) and value >= 0):
            raise ValueError(f"{name} must be a number, 0 or more, not {value!r}.")
    if solver.patience is None and solver.time_limit is None:
        raise ValueError("patience=None takes all the time, so it needs a time_limit.")
    if solver.callback is not None and not callable(solver.callback):
        raise TypeError(f"callback is a function of an event, not {solver.callback!r}.")
    return solver


def backend_of(solver: Solver) -> Backend:
    """Return the backend, or raise ValueError if the solver is missing or refuses an option."""
    return HighsBackend(solver) if isinstance(solver, Highs) else PyomoBackend(solver)
