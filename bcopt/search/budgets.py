"""A classifier under a budget: first the attributes that predict, then the method over them.

The published objectives weigh how well a network fits all its attributes. Left to choose those too,
they buy the ones that predict each other, and not the class.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bcopt import objectives
from bcopt.aliases import Name
from bcopt.data.dataset import Dataset
from bcopt.milp.formulation import Formulation
from bcopt.milp.view import View
from bcopt.scores import family_score
from bcopt.search.searches import near_naive_bayes
from bcopt.search.task import Task
from bcopt.solver.solution import InfeasibleError


def has_a_budget(formulation: Formulation, task: Task) -> bool:
    """Say whether a constraint reads `m.used`, and the objective leaves the attributes to others.

    An objective does so by its attribute `attributes_first`, so a user's own is never overruled.
    """
    objective = formulation.objective or formulation.then
    may_choose = objective is None or getattr(objective, "attributes_first", False)
    return may_choose and task._reads_used(formulation)


def with_attributes_chosen(formulation: Formulation, task: Task) -> Formulation:
    """Choose the attributes within the budget, and return the formulation over those alone."""
    # Among ties, the method is offered all that the budget still allows.
    informative = formulation.maximize(objectives.ClassInformation(), then=near_naive_bayes)
    # What an attribute tells about the class is no structure's score, and needs no completed table.
    data = Dataset(task.data.X, task.data._counts, replace(task.data._settings, missing="category"))
    try:
        bought = task.solve(informative, "attributes within the budget", data=data)
    except InfeasibleError:
        raise task._conflict() from None
    kept = {v for arc in bought.arcs for v in arc}
    needed = [v for v in data.attributes if v in kept and _predicts(data, v)]

    def bought_attributes(m: View) -> Iterator[Any]:
        m.caveat(
            "the attributes were first chosen for their information about the class, so the proof "
            "covers only those"
        )
        dropped = [v for v in m.attributes if v not in kept]
        yield m.arc_count(dropped, m.nodes) + m.arc_count(m.nodes, dropped) == 0
        yield from (m.used[v] == 1 for v in needed)

    task.start = bought.arcs
    return formulation.subject_to(bought_attributes)


def _predicts(data: Dataset, attribute: Name) -> bool:
    alone, given = (family_score(data, data.target, x, "aic") for x in ([], [attribute]))
    return given > alone
