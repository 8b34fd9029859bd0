"""A study of solves: every formulation on every instance."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from time import process_time
from typing import Any

import pandas as pd

from bcopt.arguments import unknown_name
from bcopt.clock import PHASES
from bcopt.data.counts import Counts
from bcopt.data.dataset import Dataset, counts_of, settings_of
from bcopt.formulation import Formulation
from bcopt.solver.solution import STATISTICS
from bcopt.solving import solve
from bcopt.study.instances import as_problem, check_instance, formulation_for
from bcopt.study.runner import Runner, beside
from bcopt.study.scoring import proof_of
from bcopt.study.trial import Findings, Trial

_SIZES = ("arcs", "variables", "rows")
_TIMES = ("seconds", *(f"{phase}_seconds" for phase in PHASES))
_DTYPES: dict[str, type] = {
    "status": object,
    "caveats": object,
    **dict.fromkeys(("objective", "bound", "gap", *STATISTICS, *_SIZES, *_TIMES), float),
    "error": object,
    "warning": object,
}


def compare_solves(
    formulations: Mapping[str, str | Formulation | Callable[[Any], Formulation]],
    instances: Mapping[str, Any],
    *,
    solver: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Solve each formulation on each instance, and tabulate the proofs and their cost.

    Parameters
    ----------
    formulations : dict
        By name: a Formulation, a name from the catalogue, or a function of the instance that
        returns a Formulation. On listed scores, a Formulation without an objective maximises them.
    instances : dict
        By name: a Dataset, a pair ``(X, y)``, a list of nodes, or what `bcopt.read_scores` returns.
    solver : Highs, PyomoSolver, str or dict, optional
        As for `bcopt.solve`; or a dict of solvers, by the formulation's name. Each solve has the
        whole time limit.
    random_state : int, default=0
        Seeds the encoding of a pair ``(X, y)``, and Python's and NumPy's global generators.
    n_jobs : int, optional
        The number of joblib processes; -1 uses every core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then make the solves.
    checkpoint : path, optional
        A file that keeps each finished solve. A later call reuses those whose formulation, solver
        and instance are unchanged.
    progress : bool, default=True
        Show a progress bar on standard error.

    Returns
    -------
    DataFrame
        One row per ``instance`` and ``formulation``. From the `Solution` come ``status``,
        ``caveats``, ``objective``, ``bound``, ``gap``, its statistics (``root_bound``,
        ``cut_bound``, ``search_nodes``, ``lp_iterations``, ``cuts``), the numbers of ``arcs``,
        ``variables`` and ``rows``, and its timings (``stating_seconds`` and so on). ``seconds`` is
        the CPU time of it all, coefficients included: no solve reuses another's. A solve that
        raises has only its ``error``; any ``warning`` is kept too.

    Raises
    ------
    ValueError
        If an instance is none of these kinds, or the checkpoint cannot be used.
    KeyboardInterrupt
        At Ctrl-C. The finished solves are in the checkpoint, and in the exception's ``results``.

    Examples
    --------
    >>> scores = {"a": {(): -5.0, ("b",): -3.5}, "b": {(): -4.0, ("a",): -3.0}}
    >>> methods = {name: Formulation(None, acyclicity=name) for name in ("order", "cuts")}
    >>> results = compare_solves(methods, {"two": scores}, progress=False)
    >>> results[["formulation", "status", "objective"]]
      formulation   status  objective
    0       order  optimal       -7.5
    1        cuts  optimal       -7.5
    """
    if not all(isinstance(given, Mapping) and given for given in (formulations, instances)):
        raise ValueError("compare_solves needs a dict of formulations and a dict of instances.")
    runner = Runner(n_jobs, scheduler, checkpoint, progress, unit="solve")
    solvers = solver if isinstance(solver, Mapping) else dict.fromkeys(formulations, solver)
    if unknown := solvers.keys() - formulations.keys():
        raise unknown_name(min(unknown), formulations, "formulation in solver")
    for name, instance in instances.items():
        check_instance(instance, f"Instance {name!r}")
    trials = [
        Trial(_solve_one, name, (method, solvers.get(name)), instance, random_state)
        for instance in instances
        for name, method in formulations.items()
    ]
    labels = pd.DataFrame([(x.table, x.name) for x in trials], columns=["instance", "formulation"])
    return runner.run(trials, instances, partial(beside, labels, _DTYPES))


def _solve_one(method: tuple[Any, Any], instance: Any, seed: int) -> Findings:
    formulation, solver = method
    if callable(formulation):
        formulation = formulation(instance)
    if isinstance(instance, Dataset):
        instance = _without_caches(instance)
    start = process_time()
    data, scores = as_problem(instance, seed)
    solution = solve(formulation_for(formulation, scores), data, solver=solver)
    numbers = {
        "seconds": process_time() - start,
        "objective": solution.objective,
        "bound": solution.bound,
        "arcs": len(solution.arcs),
        "variables": solution.variables,
        "rows": solution.rows,
        **solution.statistics,
        **solution.timings.add_suffix("_seconds"),
    }
    return {name: float(value) for name, value in numbers.items()} | proof_of([solution])


def _without_caches(data: Dataset) -> Dataset:
    counts = counts_of(data)
    whole = None if counts.whole is counts else Counts(counts.whole.table)
    return Dataset(data.X, Counts(counts.table, whole), settings_of(data))
