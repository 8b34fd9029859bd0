"""The built-in searches."""

from contextlib import suppress
from itertools import permutations
from typing import Any

import networkx as nx
import numpy as np
from sklearn.base import BaseEstimator

from bcopt.aliases import Arc, Name
from bcopt.arguments import whole_number
from bcopt.constraints import ArcCount, Require
from bcopt.data.dataset import Dataset
from bcopt.milp.formulation import Formulation
from bcopt.milp.view import View
from bcopt.scores import dependence
from bcopt.search.task import Task
from bcopt.solver.solution import InfeasibleError, Solution

_DIGITS = 12  # strengths that differ only by rounding are tied, and the earlier column wins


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
        if getattr(formulation.then, "only_orients", False):  # the tree has settled every direction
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


class Stepwise(BaseEstimator):
    """Solve, start the next solve from the answer, and repeat until nothing changes.

    It is made for an objective that reads `m.start`, such as `objectives.HeldOutGain`. The first
    solve starts from naive Bayes, or from the start that was given to `bcopt.solve`. If the
    constraints rule out every first step, the search starts from a small structure that meets them.

    Parameters
    ----------
    rounds : int
        The most solves.
    candidates : int
        In each round, an attribute may gain one of so many of its strongest partners.
    subsample : float
        The share of the arcs that a round may see, drawn with the classifier's seed. After a
        round that changes nothing, the next one sees them all.

    Attributes
    ----------
    weighted : bool
        True: the classifier weights the factors, unless it is told not to.

    Examples
    --------
    >>> import bcopt
    >>> method = bcopt.formulations.discriminative().set_params(search=Stepwise(rounds=2))
    >>> clf = bcopt.BayesNetClassifier(method).fit(*bcopt.load_table("wine"))
    >>> [solution.label for solution in clf.solutions_]
    ['step 1', 'step 2']
    """

    weighted = True

    def __init__(self, rounds: int = 4, candidates: int = 8, subsample: float = 1.0) -> None:
        self.rounds = rounds
        self.candidates = candidates
        self.subsample = subsample

    def __call__(self, formulation: Formulation, task: Task) -> list[tuple[Solution, float]]:
        if not 0 < self.subsample <= 1:
            raise ValueError(f"subsample lies above 0 and up to 1, not {self.subsample!r}.")
        data = task.data
        if data.target is None:
            raise ValueError("Stepwise needs a class. Give y to Dataset.from_table.")
        reached = [(data.target, v) for v in data.attributes] if task.start is None else task.start
        rng, share = np.random.default_rng(data.seed), self.subsample
        for step in range(1, whole_number("rounds", self.rounds, least=1) + 1):
            within = self._open_arcs(data, reached, share, rng)
            try:
                found = task.solve(formulation, f"step {step}", within=within, start=reached)
            except InfeasibleError:
                found = task.solve(formulation.maximize(_merely_feasible), "a feasible start")
            unchanged = set(found.arcs) == set(reached)
            if found.status != "optimal" or (unchanged and share == 1):
                break
            reached, share = found.arcs, 1.0 if unchanged else self.subsample
        return [(found, 1.0)]

    def _open_arcs(
        self, data: Dataset, reached: list[Arc], share: float, rng: np.random.Generator
    ) -> list[Arc]:
        """List the arcs reached, the class's, and the candidates that close no cycle."""
        count = whole_number("candidates", self.candidates)
        graph = nx.DiGraph(reached)
        graph.add_nodes_from(data.nodes)
        constants = set(data.constants)
        varied = [v for v, name in enumerate(data.attributes) if name not in constants]
        names = [data.attributes[v] for v in varied]
        strengths = dependence(data).to_numpy()[np.ix_(varied, varied)].round(_DIGITS)
        is_seen = rng.random(strengths.shape) <= share

        arcs = [*reached, *((data.target, name) for name in data.attributes)]
        for v, child in enumerate(names):
            closed = {child, *graph.pred[child], *nx.descendants(graph, child)}
            ranked = np.argsort(-strengths[:, v], kind="stable")
            partners = (names[u] for u in ranked[is_seen[ranked, v]].tolist())
            parents = [name for name in partners if name not in closed]
            arcs += [(parent, child) for parent in parents[:count]]
        return arcs


def _merely_feasible(m: View) -> Any:
    m.caveat("this structure only meets the constraints: the method's objective did not choose it")
    return near_naive_bayes(m)


def near_naive_bayes(m: View) -> Any:
    """Prefer many class arcs and few others."""
    weights = np.full((len(m.nodes),) * 2, -1.0)
    weights[-1] = len(m.nodes)
    return m.arc_sum(weights)


class SuperParents(BaseEstimator):
    """AODE's search: an equal mixture of one network for each super-parent.

    A constant is no super-parent. Where the constraints rule out some of a super-parent's arcs,
    the objective chooses among the others, and where they rule out all its networks it is
    skipped. The networks of a mixture must cover the same attributes, so where attributes drop
    out, one solve chooses them first.
    """

    pooling = "mixture"

    def __call__(self, formulation: Formulation, task: Task) -> list[tuple[Solution, float]]:
        data = task.data
        if data.target is None:
            raise ValueError("SuperParents needs a class. Give y to Dataset.from_table.")
        free = task.solve(formulation, "attributes")
        kept = [v for u, v in free.arcs if u == data.target]
        class_arcs = [(data.target, v) for v in kept]
        if len(kept) < len(data.attributes):
            formulation = formulation.subject_to(*(Require(*arc) for arc in class_arcs))

        def star(parent: Name) -> Solution | None:
            within = [*class_arcs, *((parent, v) for v in kept if v != parent)]
            for each in (formulation.subject_to(ArcCount(len(kept) - 1)), formulation):
                with suppress(InfeasibleError):
                    return task.solve(each, f"super-parent {parent}", within=within)
            return None

        found = []
        for parent in (v for v in kept if v not in data.constants):
            if task.solutions[-1].status == "optimal" and (solution := star(parent)):
                found.append(solution)
        return [(solution, 1.0) for solution in found or [free]]
