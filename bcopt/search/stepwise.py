"""A short sequence of solves, each near the network that the last one gave."""

from typing import Any

import networkx as nx
import numpy as np
from sklearn.base import BaseEstimator

from bcopt.aliases import Arc
from bcopt.arguments import whole_number
from bcopt.data.dataset import Dataset
from bcopt.formulation import Formulation
from bcopt.milp.view import View
from bcopt.scores import dependence
from bcopt.search.task import Task
from bcopt.solver.solution import InfeasibleError, Solution

_DIGITS = 12  # strengths that differ only by rounding are tied, and the earlier column wins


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
