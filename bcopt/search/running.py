"""Running a formulation's search, and accounting for one that ends badly."""

import warnings
from typing import Any

import numpy as np

from bcopt.aliases import Array
from bcopt.data.dataset import Dataset
from bcopt.data.nodes import Nodes
from bcopt.formulation import Formulation
from bcopt.search.solves import Solves
from bcopt.search.task import Structure, Task
from bcopt.solver.solution import UNPROVED_CAUSES, InfeasibleError, Solution, UnprovedWarning


def run(
    formulation: Formulation,
    source: Dataset | Nodes,
    solves: Solves,
    start: Structure | None = None,
) -> tuple[list[tuple[Solution, Array]], list[Solution]]:
    """Return the chosen structures with their weights, and every solve.

    Each structure has a weight for every class, and a class's weights add up to 1.
    """
    task, status = Task(source, solves, start), "optimal"
    try:
        found = list((formulation.search or _one_solve)(formulation, task))
    except InfeasibleError:
        raise solves.conflict() from None
    except (KeyboardInterrupt, TimeoutError) as error:
        if not task.solutions:
            raise
        status = "time_limit" if isinstance(error, TimeoutError) else "interrupted"
        found = [(_best_so_far(task.solutions, solves), 1.0)]
    if not found or not all(isinstance(x, tuple) and x[0] in task.solutions for x in found):
        raise TypeError("A search must return pairs of a Solution from task.solve and a weight.")
    classes = max(len(source.classes), 1) if isinstance(source, Dataset) else 1
    weights = np.array([np.broadcast_to(weight, classes) for _, weight in found])
    if not ((weights >= 0).all() and np.isfinite(weights).all() and weights.sum(axis=0).all()):
        raise ValueError("A search's weights must be finite, not negative, and not all 0.")

    statuses = {status, *(solution.status for solution in task.solutions)} - {"optimal"}
    if statuses:
        _mark_unproved(found[0][0], "interrupted" if "interrupted" in statuses else "time_limit")
    shares = weights / weights.sum(axis=0)
    return [(each, share) for (each, _), share in zip(found, shares, strict=True)], task.solutions


def _one_solve(formulation: Formulation, task: Task) -> list[tuple[Solution, Any]]:
    return [(task.solve(formulation, "structure"), 1.0)]


def _best_so_far(solutions: list[Solution], solves: Solves) -> Solution:
    """Return the best validated structure, or else the first that no later solve went on from."""
    return max(solutions, key=lambda x: (x.validation or 0, not solves.was_improved_on(x)))


def _mark_unproved(chosen: Solution, status: str) -> None:
    if chosen.status == "optimal":
        chosen.caveats += ("this solve was proved, but the search was cut short",)
    chosen.status = status
    cause = UNPROVED_CAUSES[status]
    message = f"{cause}: the best structure found is kept, unproved (gap {chosen.gap:.2%})."
    warnings.warn(message, UnprovedWarning, stacklevel=4)
