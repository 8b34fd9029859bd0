"""What a search may ask for: solves that share one time limit, and cross-validation."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from bcopt.aliases import Arc
from bcopt.arguments import whole_number
from bcopt.data.dataset import Dataset, nodes_of, settings_of
from bcopt.data.nodes import Nodes
from bcopt.formulation import Formulation, specification_of
from bcopt.milp.model import Specification
from bcopt.network.validation import CrossValidation, folds_of
from bcopt.search.solves import Solves
from bcopt.solver.listing import best_structures
from bcopt.solver.solution import Solution

Structure: TypeAlias = Solution | nx.DiGraph | Iterable[Arc]


class Task:
    """One fit, as a search sees it.

    Attributes
    ----------
    solutions : list of Solution
        Every solve so far. After one that is not optimal the time is up, or the user has
        pressed Ctrl-C, and a search should return what it has.
    start : list of arcs, or None
        The structure that `bcopt.solve` was asked to start from.
    """

    def __init__(self, source: Dataset | Nodes, solves: Solves, start: Structure | None) -> None:
        self.solutions: list[Solution] = []
        self.start = None if start is None else _arcs_of(start)
        self._source, self._solves = source, solves
        self._stopped: set[str] = set()  # how each search for the best structures ended
        self._validations: dict[Any, CrossValidation] = {}

    @property
    def data(self) -> Dataset:
        """The training rows. Reading them raises ValueError in a solve on bare nodes."""
        if not isinstance(self._source, Dataset):
            raise ValueError("The search needs a table. Solve on a Dataset, not a list of nodes.")
        return self._source

    @property
    def remaining(self) -> float:
        """The seconds that are left of the time limit."""
        return self._solves.deadline - perf_counter()

    def solve(
        self,
        formulation: Formulation,
        label: str = "",
        *,
        within: Iterable[Arc] | None = None,
        unlike: Iterable[Solution] = (),
        data: Dataset | None = None,
        start: Structure | None = None,
    ) -> Solution:
        """Solve a formulation once, ignoring its own search.

        Parameters
        ----------
        formulation : Formulation
        label : str
            The solve's name in `solutions_`.
        within : list of arcs, optional
            The only arcs that may be chosen. The model is no larger than they need.
        unlike : list of Solution
            Structures to differ from, by more than an orientation that the objective cannot see.
        data : Dataset, optional
            Some of the rows, from ``task.data.take(rows)``.
        start : Solution, graph or list of arcs, optional
            A structure to start from, which components see as `m.start`. For the first solve the
            default is the task's own `start`.

        Returns
        -------
        Solution

        Raises
        ------
        InfeasibleError
            If no structure meets the constraints.
        TimeoutError
            If the time runs out before any is found.
        """
        specification = self._specification(formulation, data, start)
        nodes = specification.nodes
        if within is not None:
            specification = specification._replace(within=nodes.adjacency(within))
        found = [nodes.adjacency(solution.arcs) for solution in unlike]
        label = label or f"solve {len(self.solutions) + 1}"
        self.solutions.append(self._solves.solve(specification, label, found))
        return self.solutions[-1]

    def best(self, formulation: Formulation, k: int) -> list[Solution]:
        """Return a formulation's `k` best distinct structures, from one search.

        Structures that differ only in what the objective cannot see count once. If the time runs
        out, these are the ranks that were proved, and a caveat on the first says how many.

        Parameters
        ----------
        formulation : Formulation
        k : int

        Returns
        -------
        list of Solution

        Raises
        ------
        InfeasibleError, TimeoutError
            As `solve` does.
        """
        margin = np.inf if whole_number("k", k, least=1) > 1 else None
        specification = self._specification(formulation, None, None)._replace(margin=margin)
        status, ranks = best_structures(self._solves.begin(specification, "rank 1"), k)
        self._stopped.add(status)
        self.solutions += ranks
        return ranks

    def _specification(
        self, formulation: Formulation, data: Dataset | None, start: Structure | None
    ) -> Specification:
        if "interrupted" in {*self._stopped, *(each.status for each in self.solutions[-1:])}:
            raise KeyboardInterrupt
        default = None if self.solutions else self.start
        specification = specification_of(formulation, self._source if data is None else data)
        return specification._replace(start=default if start is None else _arcs_of(start))

    def cross_validate(self, structure: Solution | Iterable[Arc], cv: Any = 5) -> float:
        """Return a structure's accuracy on stratified folds, the same ones in every call.

        Bins are those of all the training rows, so the figure serves to compare structures, and
        flatters each of them a little.

        Parameters
        ----------
        structure : Solution or list of arcs
            A Solution keeps the result, as `validation`.
        cv : int or scikit-learn splitter

        Returns
        -------
        float
        """
        data = self.data
        if data.target is None:
            raise ValueError("Cross-validation needs a class. Give y to Dataset.from_table.")
        if (key := repr(cv)) not in self._validations:
            folds = folds_of(data, cv)
            self._validations[key] = CrossValidation(settings_of(data), folds)
        accuracy = self._validations[key].accuracy(nodes_of(data).adjacency(_arcs_of(structure)))
        if isinstance(structure, Solution):
            structure.validation = accuracy
        return accuracy


def _arcs_of(structure: Structure) -> list[Arc]:
    if isinstance(structure, Solution):
        return list(structure.arcs)
    if isinstance(structure, nx.Graph) and not structure.is_directed():
        raise TypeError("A structure needs directions. Give a networkx.DiGraph or a list of arcs.")
    return list(structure.edges if isinstance(structure, nx.DiGraph) else structure)
