"""What a search may ask for, and running one: solves that share a solver and a deadline.

Where a parent-set score meets missing values, structural EM runs first, and the search then sees
the completed table.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import networkx as nx
import numpy as np
import pandas as pd

from bcopt.aliases import Arc, Array
from bcopt.arguments import whole_number
from bcopt.data.dataset import Dataset, IncompleteTableError, Nodes
from bcopt.graphs import graph_of
from bcopt.limits import Stopwatch, announce, clock
from bcopt.milp.formulation import Formulation, no_objective, specification_of
from bcopt.milp.model import Model, Specification, describe
from bcopt.network.generative import CrossValidation, folds_of
from bcopt.network.sampling import Completion
from bcopt.solver.backends import Solver, backend_of, checked_solver
from bcopt.solver.journal import Journal
from bcopt.solver.listing import best_structures
from bcopt.solver.solution import (
    CUT_SHORT,
    UNPROVED_CAUSES,
    InfeasibleError,
    Solution,
    UnprovedWarning,
    stop_status,
)
from bcopt.solver.solve import Solve

_FOR_A_CONFLICT = 1.0  # seconds that finding one may take, even if the time is up
T = TypeVar("T")
Structure: TypeAlias = Solution | nx.DiGraph | pd.DataFrame | Iterable[Arc]
_COMPLETED = (  # a caveat
    "missing cells were completed by structural EM: a proof covers one round's completed table, "
    "and the sequence of rounds is not proved"
)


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

    def __init__(
        self,
        source: Dataset | Nodes,
        solver: Solver | str | None,
        verbose: bool,
        start: Structure | None = None,
        spent: float = 0.0,
    ) -> None:
        """The clock starts now, less the seconds that the fit has already `spent`."""
        solver = checked_solver(solver)
        self.solutions: list[Solution] = []
        self.start = None if start is None else _arcs_of(start)
        limit = math.inf if solver.time_limit is None else solver.time_limit
        self._deadline = clock() - spent + limit
        self._source, self._backend, self._verbose = source, backend_of(solver), verbose
        self._completed: Dataset | None = None  # by structural EM, which solves then see
        self._looks_for_a_budget = False  # whether the next solve is to raise AttributesMayDrop
        self._latest: Specification | None = None
        self._starts: set[frozenset[Arc]] = set()  # from which a finished solve has gone on
        self._stopped: set[str] = set()  # how each search for the best structures ended
        self._validations: dict[Any, CrossValidation] = {}

    @property
    def data(self) -> Dataset:
        """The training rows, completed if structural EM has run. Bare nodes raise ValueError."""
        if not isinstance(self._source, Dataset):
            raise ValueError("The search needs a table. Solve on a Dataset, not a list of nodes.")
        return self._source if self._completed is None else self._completed

    @property
    def remaining(self) -> float:
        """The seconds that are left of the time limit."""
        return self._deadline - clock()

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
        self.solutions.append(self._solve(specification, label, found))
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
        status, ranks = best_structures(self._begin(specification, "rank 1"), k)
        self._stopped.add(status)
        self.solutions += ranks
        return ranks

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
        # Completed cells were drawn given the class, and would give it away.
        data = self._source if isinstance(self._source, Dataset) else self.data
        if data.target is None:
            raise ValueError("Cross-validation needs a class. Give y to Dataset.from_table.")
        if (key := repr(cv)) not in self._validations:
            folds = folds_of(data, cv)
            self._validations[key] = CrossValidation(data._settings, folds)
        accuracy = self._validations[key].accuracy(data._nodes.adjacency(_arcs_of(structure)))
        if isinstance(structure, Solution):
            structure.validation = accuracy
        return accuracy

    def _specification(
        self, formulation: Formulation, data: Dataset | None, start: Structure | None
    ) -> Specification:
        if "interrupted" in {*self._stopped, *(each.status for each in self.solutions[-1:])}:
            raise KeyboardInterrupt
        default = None if self.solutions else self.start
        source = next(x for x in (data, self._completed, self._source) if x is not None)
        specification = specification_of(formulation, source)
        return specification._replace(start=default if start is None else _arcs_of(start))

    def _begin(
        self, specification: Specification, label: str, unlike: Sequence[Array] = ()
    ) -> Solve:
        """Build a model, and hand it to the solver."""
        stopwatch = Stopwatch(self._deadline)
        announce(f"{label}: computing the coefficients and building the model")
        with stopwatch.phase("stating"):
            model = Model(specification, may_drop=not self._looks_for_a_budget)
        if self._completed is not None:
            model.view.caveat(_COMPLETED)
        self._looks_for_a_budget, self._latest = False, model.specification
        return Solve(model, self._backend, Journal(stopwatch, self._verbose), label, unlike)

    def _solve(
        self, specification: Specification, label: str, unlike: Sequence[Array] = ()
    ) -> Solution:
        solve = self._begin(specification, label, unlike)
        solution = solve.solution(solve.prove())
        if specification.start is not None:
            self._starts.add(frozenset(specification.start))
        return solution

    def _conflict(self) -> InfeasibleError:
        """Drop the latest solve's constraints one at a time, and name those that conflict."""
        if (latest := self._latest) is None:
            return InfeasibleError("The search found no structure.")
        rules, minimal = list(latest.constraints), True
        if callable(latest.acyclicity):
            rules.append(latest.acyclicity)
        plain = latest._replace(
            objectives=[no_objective], acyclicity="auto", start=None, margin=None
        )
        self._deadline = max(self._deadline, clock() + _FOR_A_CONFLICT)

        def feasible(constraints: list[Any]) -> bool:
            nonlocal minimal
            try:
                self._solve(plain._replace(constraints=constraints), "conflict")
            except InfeasibleError:
                return False
            except (TimeoutError, ValueError):  # without a limit on parents, it may be too large
                minimal = False
            return True

        if feasible(rules):
            return InfeasibleError(
                "No structure satisfies the constraints together with the objective's own "
                "constraints and parent sets, or what the search asked for."
            )
        # The method's own come first, so a conflict among those that the user added is preferred.
        needed: list[Any] = []
        for place, rule in enumerate(rules):
            if feasible(needed + rules[place + 1 :]):
                needed.append(rule)
        names = tuple(map(describe, needed))
        message = f"No acyclic structure satisfies {' together with '.join(names)}."
        if minimal and len(names) > 1:
            message += " Without any one of these, the others can be met."
        error = InfeasibleError(message)
        error.constraints = names
        return error


def _arcs_of(structure: Structure) -> list[Arc]:
    return list(graph_of(structure).edges)


def run(formulation: Formulation, task: Task) -> list[tuple[Solution, Array]]:
    """Return the structures that a formulation's search chooses, with their weights.

    Each structure has a weight for every class, and a class's weights add up to 1.
    """
    source, status = task._source, "optimal"
    try:
        found = run_search(formulation, task)
    except InfeasibleError:
        raise task._conflict() from None
    except (KeyboardInterrupt, TimeoutError) as error:
        if not task.solutions:
            raise
        status = stop_status(error)
        found = [(_best_so_far(task), 1.0)]
    if not found or not all(isinstance(x, tuple) and x[0] in task.solutions for x in found):
        raise TypeError("A search must return pairs of a Solution from task.solve and a weight.")
    classes = max(len(source.classes), 1) if isinstance(source, Dataset) else 1
    weights = np.array([np.broadcast_to(weight, classes) for _, weight in found])
    if not ((weights >= 0).all() and np.isfinite(weights).all() and weights.sum(axis=0).all()):
        raise ValueError("A search's weights must be finite, not negative, and not all 0.")

    _mark_unproved(found[0][0], {status, *task._stopped, *(x.status for x in task.solutions)})
    shares = weights / weights.sum(axis=0)
    return [(each, share) for (each, _), share in zip(found, shares, strict=True)]


def run_search(formulation: Formulation, task: Task) -> list[tuple[Solution, Any]]:
    """Return what a formulation's search does, or else its one solve."""

    def search() -> list[tuple[Solution, Any]]:
        if formulation.search:
            return list(formulation.search(formulation, task))
        if task._completed is not None:  # the last round of EM has answered it
            return [(task.solutions[-1], 1.0)]
        return [(task.solve(formulation, "structure"), 1.0)]

    return completing_if_needed(formulation, task, search)


def _best_so_far(task: Task) -> Solution:
    """Return the best validated structure, or else the first that no later solve went on from."""
    if task._completed is not None and not any(x.validation for x in task.solutions):
        return task.solutions[-1]  # an earlier round saw a table that was completed less well
    return max(
        task.solutions, key=lambda x: (x.validation or 0, frozenset(x.arcs) not in task._starts)
    )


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


# Structural EM (Friedman, 1998)

_MOST_ROUNDS = 10


def completing_if_needed(formulation: Formulation, task: Task, work: Callable[[], T]) -> T:
    """Do some `work` on a task. If a score meets missing values, complete them and do it again."""
    try:
        return work()
    except IncompleteTableError as error:
        reads_numbers = error.reads_numbers
    _structural_em(formulation, task, reads_numbers)
    return work()


def _structural_em(formulation: Formulation, task: Task, reads_numbers: bool) -> None:
    """Complete the table under the last structure and solve, until the structure stands.

    The first round draws each missing cell from its own column. Such noise invents arcs, which
    later rounds drop. That is the easy way round: an absent arc leaves no trace in the draws.
    """
    data, start, before = task.data, task.start, None
    completion = Completion(data._counts, data._settings, regressions=reads_numbers)
    for number in range(1, _MOST_ROUNDS + 1):
        task._completed = completion.dataset(data)
        solution = task.solve(formulation, f"EM round {number}", start=start)
        adjacency = data._nodes.adjacency(solution.arcs)
        if solution.status != "optimal" or (
            before is not None and completion.is_same(before, adjacency)
        ):
            return
        if number == _MOST_ROUNDS:
            solution.caveats += (f"the structure still changed in round {number}, the last",)
        elif task.remaining <= 0:
            raise TimeoutError("The time ran out while the missing cells were completed.")
        else:
            completion.improve(completion.supported(adjacency), deadline=task._deadline)
        start, before = solution.arcs, adjacency
