"""Structures without an estimator."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from bcopt import formulations, limits
from bcopt.aliases import Name
from bcopt.arguments import known_nodes, unknown_name
from bcopt.data.dataset import Dataset, Nodes
from bcopt.milp.formulation import Formulation, complete_model
from bcopt.search.task import Task, completing_if_needed, run
from bcopt.solver.backends import Solver, checked_solver
from bcopt.solver.solution import Solution


def solve(
    formulation: str | Formulation,
    data: Dataset | Iterable[Name],
    *,
    solver: Solver | str | None = None,
    start: Any = None,
    target: Name | None = None,
    verbose: bool = False,
) -> Solution:
    """Find a formulation's best structure, and fit no classifier.

    Under a parent-set score, missing values that the table ignores are completed by structural EM.
    The result is then the last round's, and `solve_all` returns them all.

    Parameters
    ----------
    formulation : str or Formulation
        One with a search, such as `itcan`, is run whole.
    data : Dataset or list of names
        Solves on one Dataset share its coefficients and scores. A list gives nodes and no table.
    solver : Highs, PyomoSolver or str, optional
        The default is ``Highs()``.
    start : Solution, graph or list of arcs, optional
        A structure to start from. One that breaks a constraint is ignored.
    target : name, optional
        Which of a list of nodes is the class. Without it, every node is an attribute.
    verbose : bool
        Stream the solver's log.

    Returns
    -------
    Solution
        What a classifier would hold as `solution_`.

    Raises
    ------
    InfeasibleError
        If no structure meets the constraints.
    TimeoutError
        If the time runs out before any structure is found.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> bcopt.solve("tan", data).graph.number_of_edges()
    7
    """
    task = Task(checked_source(data, target), solver, verbose, start)
    return run(resolve(formulation), task)[0][0]


def solve_all(
    formulation: str | Formulation,
    data: Dataset | Iterable[Name],
    *,
    solver: Solver | str | None = None,
    start: Any = None,
    target: Name | None = None,
    verbose: bool = False,
) -> list[Solution]:
    """Run a formulation as `solve` does, and return every solve that its search made.

    Parameters
    ----------
    formulation, data, solver, start, target, verbose
        As for `solve`.

    Returns
    -------
    list of Solution
        What a classifier would hold as `solutions_`.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> [each.label for each in bcopt.solve_all(bcopt.formulations.k_best(k=2), data)]
    ['rank 1', 'rank 2']
    """
    task = Task(checked_source(data, target), solver, verbose, start)
    run(resolve(formulation), task)
    return task.solutions


def pyomo_model(formulation: Formulation, data: Dataset, solver: Solver | str | None) -> Any:
    """Return what `build_model` does: if structural EM is needed, the model of its last round."""
    task, tighten = Task(data, solver, verbose=False), checked_solver(solver).tighten
    return completing_if_needed(
        formulation, task, lambda: complete_model(formulation, task.data, tighten)
    )


def checked_source(data: Any, target: Name | None) -> Dataset | Nodes:
    if isinstance(data, Dataset):
        if target is not None and target != data.target:
            raise ValueError("A Dataset has its own class. Give y to Dataset.from_table instead.")
        return data
    names = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else None
    if names is None or getattr(data, "ndim", 1) > 1 or not all(isinstance(x, Name) for x in names):
        raise TypeError(
            f"data is a Dataset or a list of names, not a {type(data).__name__}. "
            "For a table, write Dataset.from_table(X, y)."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The nodes must differ, and these repeat: {repeated}.")
    target_last = known_nodes([] if target is None else [target], names)
    attributes = [name for name in names if name not in target_last]
    if not attributes:
        raise ValueError("There must be at least one node besides the class.")
    limits.check(len(attributes), limits.ATTRIBUTES, "nodes", "Use fewer.")
    return Nodes([*attributes, *target_last], target)


def resolve(formulation: str | Formulation) -> Formulation:
    """Look a name up in the catalogue."""
    if isinstance(formulation, Formulation):
        return formulation
    if not isinstance(formulation, str):
        hint = f" Write {formulation.__name__}()." if hasattr(formulation, "__name__") else ""
        raise TypeError(f"formulation is a name or a Formulation, not {formulation!r}.{hint}")
    if formulation not in formulations.__all__:
        raise unknown_name(formulation, formulations.__all__, "formulation")
    try:
        return getattr(formulations, formulation)()
    except TypeError as error:
        raise ValueError(f"{error}. Call bcopt.formulations.{formulation} yourself.") from None
