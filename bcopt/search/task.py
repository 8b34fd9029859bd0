"""What a search may ask for, and running one: solves that share a solver and a deadline.

Where a parent-set score meets missing values, structural EM runs first, and the search then sees
the completed table.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd

from bcopt.aliases import Arc, Array
from bcopt.arguments import whole_number
from bcopt.data.dataset import Dataset, IncompleteTableError, Nodes
from bcopt.graphs import graph_of
from bcopt.limits import Stopwatch, announce, clock
from bcopt.milp.formulation import Formulation, specification_of
from bcopt.milp.model import Model, Specification
from bcopt.network.generative import CrossValidation, folds_of
from bcopt.network.sampling import Completion
from bcopt.search.diagnosis import Diagnosis
from bcopt.solver.backends import Solver, backend_of, checked_solver
from bcopt.solver.listing import best_structures
from bcopt.solver.log import Log
from bcopt.solver.maximise import check_part_names
from bcopt.solver.solution import (
    CUT_SHORT,
    UNPROVED_CAUSES,
    InfeasibleError,
    Solution,
    Status,
    UnprovedWarning,
    stop_status,
)
from bcopt.solver.solve import Solve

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
        verbose: int,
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
        self._stated: Model | None = None  # the constraints of the first solve, if read early
        self._refused: Specification | None = None  # a model that has no room for `start`
        self._search_share = 1.0  # of the time that is left, for one solve's insertion search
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
        status, ranks = best_structures(solve := self._begin(specification, "rank 1"), k)
        self._stopped.add(status)
        self._note_refusal(solve)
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

    def _reads_used(self, formulation: Formulation) -> bool:
        """Say whether a formulation's constraints read `m.used`, as a budget does."""
        self._stopwatch = Stopwatch(self._deadline)
        with self._stopwatch.phase("stating"):
            self._stated = Model(self._specification(formulation, None, None))
        return self._stated.builder.droppable

    def _begin(
        self, specification: Specification, label: str, unlike: Sequence[Array] = ()
    ) -> Solve:
        """Build a model, and hand it to the solver."""
        announce(f"{label}: computing the coefficients and building the model")
        model, self._stated = self._stated, None
        if model is None or not _is_same(model.specification, specification):
            model, self._stopwatch = None, Stopwatch(self._deadline)
        with self._stopwatch.phase("stating"):
            model = (model or Model(specification)).add_objectives()
        if self._latest is None:
            check_part_names(model, self._backend.settings.without)
        self._latest = model.specification
        log = Log(self._stopwatch, self._verbose)
        solve = Solve(model, self._backend, log, label, unlike, self._search_share)
        if self._completed is not None:
            solve.caveats.append(_COMPLETED)
        return solve

    def _solve(
        self, specification: Specification, label: str, unlike: Sequence[Array] = ()
    ) -> Solution:
        solve = self._begin(specification, label, unlike)
        solution = solve.solution(solve.prove())
        if specification.start is not None:
            self._starts.add(frozenset(specification.start))
        self._note_refusal(solve)
        return solution

    def _note_refusal(self, solve: Solve) -> None:
        if solve.context.refused_start and solve.model.specification.start == self.start:
            self._refused = self._refused or solve.model.specification

    def _conflict(self) -> InfeasibleError:
        """Return the error that names the constraints of the latest solve that conflict."""
        if self._latest is None:
            return InfeasibleError("The search found no structure.")
        return Diagnosis(self._latest, self._backend, self._deadline).conflict()

    def _warn_of_a_refused_start(self, formulation: Formulation) -> None:
        """Name what a start violates, unless that is only something that a search has added."""
        if self._refused is not None:
            stated = self._refused._replace(constraints=formulation._constraints())
            if fault := Diagnosis(stated, self._backend, self._deadline).fault_of_the_start():
                warnings.warn(f"The start was not used: {fault}.", stacklevel=3)


def _is_same(first: Specification, second: Specification) -> bool:
    """Say whether two specifications hold the very same table and components, and settings."""
    parts = ([x.data, x.within, x.margin, *x.objectives, *x.constraints] for x in (first, second))
    are_identical = all(a is b for a, b in zip_longest(*parts, fillvalue=first))
    return are_identical and (first.acyclicity, first.start) == (second.acyclicity, second.start)


def _arcs_of(structure: Structure) -> list[Arc]:
    return list(graph_of(structure).edges)


def run(formulation: Formulation, task: Task) -> list[tuple[Solution, Array]]:
    """Return the structures that a formulation's search chooses, with their weights.

    Each structure has a weight for every class, and a class's weights add up to 1.
    """
    source, status = task._source, "optimal"
    try:
        try:
            found = _search(formulation, task)
        except IncompleteTableError as error:  # a score has met missing values
            structural_em(formulation, task, error.reads_numbers)
            found = _search(formulation, task)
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


def _search(formulation: Formulation, task: Task) -> list[tuple[Solution, Any]]:
    """Return what a formulation's search does, or else its one solve."""
    if formulation.search:
        return list(formulation.search(formulation, task))
    if task._completed is not None:  # the last round of EM has answered it
        return [(task.solutions[-1], 1.0)]
    return [(task.solve(formulation, "structure"), 1.0)]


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
        gap = f" (gap {chosen.gap:.2%})" if chosen.gap < math.inf else ""
        outcome = f"the best structure found is kept, unproved{gap}"
    chosen.status = Status(status)
    warnings.warn(f"{UNPROVED_CAUSES[status]}: {outcome}.", UnprovedWarning, stacklevel=4)


# Structural EM (Friedman, 1998)

_MOST_ROUNDS = 10
_ROUND_SHARE = 0.25  # of the time that is left, for a round that is too large to prove


def structural_em(formulation: Formulation, task: Task, reads_numbers: bool) -> None:
    """Complete the table under the last structure and solve, until the structure stands.

    The first round draws each missing cell from its own column. Such noise invents arcs, which
    later rounds drop. That is the easy way round: an absent arc leaves no trace in the draws.
    """
    data, start, before = task.data, task.start, None
    completion = Completion(data._counts, data._settings, regressions=reads_numbers)
    for number in range(1, _MOST_ROUNDS + 1):
        task._completed = completion.dataset(data)
        task._search_share = _ROUND_SHARE
        solution = task.solve(formulation, f"EM round {number}", start=start)
        task._search_share = 1.0
        adjacency = data._nodes.adjacency(solution.arcs)
        if solution.status not in ("optimal", "unproved") or (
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
