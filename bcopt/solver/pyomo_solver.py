"""Any other solver that Pyomo knows."""

import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.common.tee import capture_output
from sklearn.base import BaseEstimator

from bcopt.milp.to_pyomo import weighted_sum
from bcopt.solver.backend import Outcome, Problem, Request

# The names of the time limit and of the relative gap, by the start of the solver's name.
_OPTIONS = {
    "scip": ("limits/time", "limits/gap"),
    "cbc": ("sec", "ratio"),
    "glpk": ("tmlim", "mipgap"),
    "gurobi": ("TimeLimit", "MIPGap"),
    "cplex": ("timelimit", "mip_tolerances_mipgap"),
    "highs": ("time_limit", "mip_rel_gap"),
}
_LONGEST = 1e6  # seconds, in place of no limit
_NO_GAP = 1e-7  # a bound within this share of the objective differs by rounding alone
_STATUSES: dict[str, Any] = {
    "optimal": "optimal",
    "globallyOptimal": "optimal",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "infeasibleOrUnbounded": "unbounded",
    "maxTimeLimit": "time_limit",
    "maxIterations": "time_limit",
    "maxEvaluations": "time_limit",
    "feasible": "time_limit",
    "intermediateNonInteger": "time_limit",
    "userInterrupt": "interrupted",
}


class PyomoSolver(BaseEstimator):
    """A MILP solver that Pyomo knows, in place of HiGHS. It gets the same cuts and recheck.

    Parameters
    ----------
    name : str
        As `pyomo.environ.SolverFactory` takes it: "scip_direct", "cbc", "glpk" and so on.
    time_limit, gap, tighten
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
    ) -> None:
        self.name = name
        self.time_limit = time_limit
        self.gap = gap
        self.options = options
        self.tighten = tighten


class PyomoBackend:
    warm = False

    def __init__(self, settings: PyomoSolver) -> None:
        self.gap, self.tighten, self._settings = settings.gap, settings.tighten, settings
        numbers = _create(settings.name).version() or ()
        self.version = f"{settings.name} {'.'.join(map(str, numbers))}"

    def open(self, problem: Problem, write: Callable[[str], None]) -> "_PyomoSession":
        return _PyomoSession(self._settings, problem, write)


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
        model.spare = pyo.Var(bounds=(0, 0))  # some writers refuse a model with no row
        model.rows.add(model.spare <= 1)
        matrix, lower, upper = problem.rows
        for i in range(len(lower)):
            entries = problem.rows.entries_of(i)
            variables = [self._x[j] for j in matrix.indices[entries]]
            body = weighted_sum(matrix.data[entries].tolist(), variables)
            model.rows.add((float(lower[i]), body, float(upper[i])))

    def run(self, request: Request) -> Outcome:
        with capture_output(log := io.StringIO()):
            results = _create(self._settings.name).solve(
                self._model, tee=True, load_solutions=False, options=self._options(request)
            )
        self._write(log.getvalue())
        condition = str(results.solver.termination_condition)
        if condition == "other" and "NO PRIMAL FEASIBLE" in log.getvalue():  # GLPK
            condition = "infeasible"
        outcome = Outcome(_STATUSES.get(condition, "failed"), iterations=np.nan, nodes=np.nan)
        if outcome.status in ("infeasible", "unbounded", "failed") or not len(results.solution):
            return outcome
        results.solver.status = "ok"  # or Pyomo refuses an incumbent that a limit left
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
        for prefix, (limit, gap) in _OPTIONS.items():
            if self._settings.name.removeprefix("appsi_").startswith(prefix):
                options = {limit: max(math.ceil(min(request.seconds, _LONGEST)), 1), gap: 0.0}
        return options | dict(self._settings.options or {})


def _create(name: str) -> Any:
    from pyomo.environ import SolverFactory  # slow to import, and HiGHS does without

    with capture_output(io.StringIO()):
        solver = SolverFactory(name)
        if not solver.available(exception_flag=False):
            raise ValueError(f"Pyomo finds no solver named {name!r}. Is it installed?")
    return solver
