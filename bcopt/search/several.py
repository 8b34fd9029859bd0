"""The built-in searches."""

from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from bcopt.constraints import ArcCount, Require
from bcopt.formulation import Formulation
from bcopt.milp.view import View
from bcopt.objectives import Orientation
from bcopt.search.task import Task
from bcopt.solver.solution import InfeasibleError, Solution


class Incremental(BaseEstimator):
    """ITCAN's search: a tree, then its best h arcs for each h, chosen by cross-validation.

    The smallest h wins a tie, and an h that the constraints rule out is skipped. If they rule
    out every tree, the largest structure that they allow takes its place.

    Parameters
    ----------
    cv : int or scikit-learn splitter
    """

    def __init__(self, cv: Any = 5) -> None:
        self.cv = cv

    def __call__(self, formulation: Formulation, task: Task) -> list[tuple[Solution, float]]:
        target, attributes = task.data.target, task.data.attributes

        def size(solution: Solution) -> int:
            return sum(target not in arc for arc in solution.arcs)

        try:
            tree = task.solve(formulation.subject_to(ArcCount("spanning")), "tree")
        except InfeasibleError:
            most = size(task.solve(formulation.maximize(_most_arcs), "most arcs"))
            tree = task.solve(formulation.subject_to(ArcCount(most)), "tree")
        if isinstance(formulation.then, Orientation):  # the tree has settled every direction
            formulation = formulation.maximize(formulation.objective)
        scored = []
        within = [*tree.arcs, *((target, v) for v in attributes)]
        for h in range(size(tree)):
            if task.solutions[-1].status == "optimal":
                with suppress(InfeasibleError):
                    forest = formulation.subject_to(ArcCount(h))
                    scored.append(task.solve(forest, f"h = {h}", within=within))
                    task.cross_validate(scored[-1], self.cv)
        tree.label = f"h = {size(tree)}"
        task.cross_validate(tree, self.cv)
        return [(max([*scored, tree], key=lambda solution: solution.validation or 0), 1.0)]


def _most_arcs(m: View) -> Any:
    return m.arc_count(m.attributes, m.attributes)


class KBest(BaseEstimator):
    """The `k` best distinct structures, or all that exist, with equal weights.

    Structures that differ only in an orientation that the objective cannot see count once.

    Parameters
    ----------
    k : int
    """

    def __init__(self, k: int = 5) -> None:
        self.k = k

    def __call__(self, formulation: Formulation, task: Task) -> list[tuple[Solution, float]]:
        return [(solution, 1.0) for solution in task.best(formulation, self.k)]


class PerClass(BaseEstimator):
    """A multinet: one structure for each class, learned on its rows and scoring it alone.

    The classes' scores compare only if they cover the same attributes. So where attributes
    drop out, one solve on all the rows chooses them first.
    """

    def __call__(self, formulation: Formulation, task: Task) -> list[tuple[Solution, Any]]:
        data = task.data
        if data.y is None:
            raise ValueError("PerClass needs a class. Give y to Dataset.from_table.")
        rows_of = {label: data.take((data.y == label).to_numpy()) for label in data.classes}

        def each_class(formulation: Formulation, within: Any = None) -> list[Solution]:
            return [
                task.solve(formulation, f"class {label}", within=within, data=rows)
                for label, rows in rows_of.items()
            ]

        def scored(solution: Solution) -> list[Any]:
            return [v for u, v in solution.arcs if u == data.target]

        found = each_class(formulation)
        if any(len(scored(solution)) < len(data.attributes) for solution in found):
            shared = task.solve(formulation, "all classes")
            used = [v for v, degree in shared.graph.degree if degree and v != data.target]
            class_arcs = [arc for arc in shared.arcs if data.target in arc]
            same = formulation.subject_to(*(Require(data.target, v) for v in scored(shared)))
            found = each_class(same, [*permutations(used, 2), *class_arcs])
        return list(zip(found, np.eye(len(found)), strict=True))
