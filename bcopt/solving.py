"""Structures without an estimator."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from bcopt import formulations, limits
from bcopt.aliases import Name
from bcopt.arguments import known_nodes, unknown_name
from bcopt.data.dataset import Dataset, IncompleteTableError, Nodes
from bcopt.milp.formulation import Formulation, complete_model
from bcopt.search.task import Task, run, structural_em
from bcopt.solver.backends import Solver
from bcopt.solver.solution import Solution


def solve(
    formulation: str | Formulation,
    data: Dataset | Iterable[Name],
    *,
    solver: Solver | str | None = None,
    start: Any = None,
    target: Name | None = None,
    verbose: int = False,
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
        A structure to start from. If it violates a constraint, a warning names that, and the solve
        goes on without it. A solution brings its structure, and never its bound.
    target : name, optional
        Which of a list of nodes is the class. Without it, every node is an attribute.
    verbose : bool or int
        Stream the log's table, and at 2 the solver's own text too.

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
    solution = run(formulation := resolve(formulation), task)[0][0]
    task._warn_of_a_refused_start(formulation)
    return solution


def solve_all(
    formulation: str | Formulation,
    data: Dataset | Iterable[Name],
    *,
    solver: Solver | str | None = None,
    start: Any = None,
    target: Name | None = None,
    verbose: int = False,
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
    run(formulation := resolve(formulation), task)
    task._warn_of_a_refused_start(formulation)
    return task.solutions


def build_model(
    formulation: str | Formulation,
    data: Dataset | Iterable[Name],
    *,
    solver: Solver | str | None = None,
    target: Name | None = None,
) -> Any:
    """Return a formulation's complete Pyomo model, which any solver can answer.

    No constraint is left implicit and no parent set is dropped. Variables are indexed by position,
    and ``model.legend`` gives each position's name. A second objective is there as ``model.then``,
    deactivated. A search's own additions are not. Where a solve would run structural EM, so does
    this, and the model is the last round's.

    Parameters
    ----------
    formulation, data, solver, target
        As for `solve`.

    Returns
    -------
    pyomo.core.ConcreteModel

    Raises
    ------
    ValueError
        If the model would pass a size limit, or has a lazy rule.

    Examples
    --------
    >>> import bcopt
    >>> table = {"a": {(): -5, ("b",): -1}, "b": {(): -4, ("a",): -2}}
    >>> method = bcopt.Formulation(bcopt.objectives.ListedScores(table))
    >>> bcopt.build_model(method, ["a", "b"]).legend
    {0: 'a', 1: 'b'}
    """
    formulation, source = resolve(formulation), checked_source(data, target)
    task = Task(source, solver, verbose=False)
    without = task._backend.settings.without
    try:
        return complete_model(formulation, source, without)
    except IncompleteTableError as error:  # a score has met missing values
        structural_em(formulation, task, error.reads_numbers)
    return complete_model(formulation, task.data, without)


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
