"""A classifier under a budget: first the attributes that predict, then the method over them.

The published objectives weigh how well a network fits all its attributes. Left to choose those too,
they buy the ones that predict each other, and not the class.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bcopt import objectives
from bcopt.aliases import Array, Name
from bcopt.data.dataset import Dataset
from bcopt.milp.formulation import Formulation
from bcopt.milp.view import AttributesMayDrop, View
from bcopt.scores import family_score
from bcopt.search.searches import near_naive_bayes
from bcopt.search.task import Task, run, run_search
from bcopt.solver.solution import Solution

_PUBLISHED = (
    objectives.Dependence,
    objectives.FamilyScore,
    objectives.Margin,
    objectives.HeldOutGain,
)


def run_for_a_classifier(formulation: Formulation, task: Task) -> list[tuple[Solution, Array]]:
    """Return what `run` does. If a constraint reads `m.used`, choose the attributes first."""
    task._looks_for_a_budget = _has_a_published_objective(formulation)
    try:
        return run(formulation, task)
    except AttributesMayDrop:
        task._looks_for_a_budget, task._completed = False, None
    search = partial(_attributes_first, formulation.search)
    return run(formulation._with(search=search), task)


def _attributes_first(search: Any, formulation: Formulation, task: Task) -> Any:
    # Among ties, the method is offered all that the budget still allows.
    informative = formulation.maximize(objectives.ClassInformation(), then=near_naive_bayes)
    # What an attribute tells about the class is no structure's score, and needs no completed table.
    data = Dataset(task.data.X, task.data._counts, replace(task.data._settings, missing="category"))
    bought = task.solve(informative, "attributes within the budget", data=data)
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
    return run_search(formulation._with(search=search).subject_to(bought_attributes), task)


def _has_a_published_objective(formulation: Formulation) -> bool:
    """A user's own objective is never overruled."""
    if formulation.objective is None:
        return formulation.then is None or type(formulation.then) is objectives.Relevance
    return type(formulation.objective) in _PUBLISHED


def _predicts(data: Dataset, attribute: Name) -> bool:
    alone, given = (family_score(data, data.target, x, "aic") for x in ([], [attribute]))
    return given > alone
