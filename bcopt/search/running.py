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
from bcopt.solver.solution import (
    CUT_SHORT,
    UNPROVED_CAUSES,
    InfeasibleError,
    Solution,
    UnprovedWarning,
    stop_status,
)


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
        found = list((formulation.search or one_solve)(formulation, task))
    except InfeasibleError:
        raise solves.conflict() from None
    except (KeyboardInterrupt, TimeoutError) as error:
        if not task.solutions:
            raise
        status = stop_status(error)
        found = [(_best_so_far(task.solutions, solves), 1.0)]
    if not found or not all(isinstance(x, tuple) and x[0] in task.solutions for x in found):
        raise TypeError("A search must return pairs of a Solution from task.solve and a weight.")
    classes = max(len(source.classes), 1) if isinstance(source, Dataset) else 1
    weights = np.array([np.broadcast_to(weight, classes) for _, weight in found])
    if not ((weights >= 0).all() and np.isfinite(weights).all() and weights.sum(axis=0).all()):
        raise ValueError("A search's weights must be finite, not negative, and not all 0.")

    _mark_unproved(found[0][0], {status, *task._stopped, *(x.status for x in task.solutions)})
    shares = weights / weights.sum(axis=0)
    return [(each, share) for (each, _), share in zip(found, shares, strict=True)], task.solutions


def one_solve(formulation: Formulation, task: Task) -> list[tuple[Solution, Any]]:
    return [(task.solve(formulation, "structure"), 1.0)]


def _best_so_far(solutions: list[Solution], solves: Solves) -> Solution:
    """Return the best validated structure, or else the first that no later solve went on from."""
    return max(solutions, key=lambda x: (x.validation or 0, not solves.was_improved_on(x)))


def _mark_unproved(chosen: Solution, statuses: set[str]) -> None:
    """Give the chosen structure the reason for which any of its fit's solves stopped early."""
    if (status := next((x for x in UNPROVED_CAUSES if x in statuses), None)) is None:
        return
    if chosen.status == "optimal":
        chosen.caveats += (CUT_SHORT,)
        outcome = "the search was cut short, and keeps what it had found"
    else:
        outcome = f"the best structure found is kept, unproved (gap {chosen.gap:.2%})"
    chosen.status = status
    warnings.warn(f"{UNPROVED_CAUSES[status]}: {outcome}.", UnprovedWarning, stacklevel=4)
