"""Every network near the optimum, and what those networks agree on."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, overload

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax

from bcopt import parent_sets
from bcopt.aliases import Array, Name
from bcopt.arguments import whole_number
from bcopt.data.columns import labels_index
from bcopt.data.dataset import Dataset, IncompleteTableError
from bcopt.milp.formulation import Formulation
from bcopt.search.task import Task, structural_em
from bcopt.solver.backends import Solver
from bcopt.solver.listing import Networks, near_optimum
from bcopt.solver.solution import UNPROVED_CAUSES, InfeasibleError, Solution, UnprovedWarning
from bcopt.solver.solve import Solve
from bcopt.solving import checked_source, resolve


class NearOptimal(Sequence[nx.DiGraph]):
    """The networks that `near_optimal` has listed, as a sequence of graphs with the best first.

    They are held as arrays, and a graph is made when it is asked for. A network's probability is
    proportional to exp(objective) within this list. That is not the posterior over all networks,
    of which the many outside the list may hold most.

    Attributes
    ----------
    objectives : ndarray
        Each network's value, falling.
    within : float
        The margin that was asked for.
    complete : bool
        Whether every network within it is here.
    complete_within : float or None
        The largest margin that is fully listed. It is None if the optimum is unproved, or if not
        even all the networks that tie with it are here.
    solution : Solution
        The optimum, with the caveats, log and statistics of the whole search.
    """

    def __init__(self, found: Networks, within: float, solution: Solution, together: Array) -> None:
        self._together = together
        self._found, self.within, self.solution = found, within, solution
        self.objectives: Array = solution.objective - found.losses
        self.complete = bool(found.frontier == np.inf)
        listed = min(within, float(found.frontier))
        self.complete_within = listed if self.complete or listed > 0 else None

    def __len__(self) -> int:
        return len(self.objectives)

    @overload
    def __getitem__(self, index: int) -> nx.DiGraph: ...

    @overload
    def __getitem__(self, index: slice) -> list[nx.DiGraph]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        graph = nx.DiGraph(target=self.solution._target)
        graph.add_nodes_from(self.solution.nodes)
        graph.add_edges_from(
            arc for i in self._found.choices[index].tolist() for arc in self._arcs[i]
        )
        return graph

    def __iter__(self) -> Iterator[nx.DiGraph]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        margin = self.complete_within
        extent = "incomplete" + ("" if margin is None else f" past {margin:.6g}")
        count = f"{len(self):,} networks within {self.within:.6g} of {self.objectives[0]:.10g}"
        lines = [f"<NearOptimal: {count}, {'complete' if self.complete else extent}>"]
        return "\n".join([*lines, *(f"caveat: {text}" for text in self.solution.caveats)])

    def arc_probabilities(self) -> pd.DataFrame:
        """Return the probability of each arc, within this list.

        Returns
        -------
        DataFrame
            With parents down the side and children along the top. An arc that every network has
            gets exactly 1.
        """
        children, sets, choices, *_ = self._found
        nodes = choices.shape[1]
        present, absent = np.zeros((2, nodes, nodes))
        for v, chosen in enumerate(choices.T):
            own = np.flatnonzero(children == v)
            weight = np.bincount(chosen, self._probabilities, len(children))[own]
            holds = np.zeros((len(own), nodes + 1), dtype=bool)  # the last is for padding
            np.put_along_axis(holds, sets[own].astype(int), True, axis=1)
            present[:, v], absent[:, v] = weight @ holds[:, :-1], weight @ ~holds[:, :-1]
        names = labels_index(self.solution.nodes)
        return pd.DataFrame(present / (present + absent), names, names)

    def probability(self, holds: Callable[[nx.DiGraph], Any]) -> float:
        """Return the probability, within this list, of the networks that have some property.

        Parameters
        ----------
        holds : callable
            Takes a networkx.DiGraph. It is called once for each network.

        Returns
        -------
        float
        """
        verdicts = np.fromiter(map(bool, map(holds, self)), bool, len(self))
        yes, no = self._probabilities[verdicts].sum(), self._probabilities[~verdicts].sum()
        return float(yes / (yes + no))

    def classes(self) -> pd.DataFrame:
        """Group the networks into Markov equivalence classes, under the data's interventions.

        Returns
        -------
        DataFrame
            A row for each class, the most probable first. ``size`` counts its members in this
            list, and ``probability`` adds theirs up. ``first`` is the place of its best member, and
            ``objective`` that member's value.
        """
        children, sets, choices, *_ = self._found
        of_nodes = parent_sets.random_tags(choices.shape[1])
        tags = parent_sets.markov_tags(children, sets, of_nodes, self._together)
        keys = sum((tags[chosen] for chosen in choices.T), np.zeros(len(self), dtype=np.uint64))
        _, first, labels, sizes = np.unique(keys, True, True, True)
        probabilities = np.bincount(labels, self._probabilities)
        columns = {"size": sizes, "probability": probabilities, "objective": self.objectives[first]}
        classes = pd.DataFrame(columns | {"first": first}).sort_values("first")
        return classes.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def _probabilities(self) -> Array:
        return softmax(-self._found.losses)

    @cached_property
    def _arcs(self) -> dict[int, list[tuple[Name, Name]]]:
        """The arcs of each family that some network has."""
        (children, sets, choices, *_), names = self._found, self.solution.nodes
        used = np.flatnonzero(np.bincount(choices.ravel()))
        families = zip(used.tolist(), parent_sets.to_tuples(sets[used]), strict=True)
        return {i: [(names[u], names[children[i]]) for u in parents] for i, parents in families}


def near_optimal(
    formulation: str | Formulation,
    data: Dataset | Iterable[Name],
    within: float,
    *,
    limit: int = 1_000_000,
    solver: Solver | str | None = None,
    start: Any = None,
    target: Name | None = None,
    verbose: int = False,
) -> NearOptimal:
    """List every network whose objective is at least the optimum less a margin, each once.

    A network's value is the best over the components' own variables. `then` plays no part, and
    neither does the solver's `gap`. Where `solve` would run structural EM, the list is that of its
    last completed table, and a caveat says so.

    Parameters
    ----------
    formulation : str or Formulation
        Any method of one solve, under any constraints.
    data, solver, start, target, verbose
        As for `solve`.
    within : float
        In the objective's units. Under a log score, ``np.log(20)`` is a Bayes factor of 20.
    limit : int
        The most networks to list.

    Returns
    -------
    NearOptimal
        At the limit, the deadline or Ctrl-C it holds the best networks so far, and says to what
        margin it is complete. An `UnprovedWarning` then says so too.

    Raises
    ------
    ValueError
        If the margin is negative or not finite, or the formulation has a search.
    InfeasibleError, TimeoutError
        As `solve` does.

    References
    ----------
    Z. A. Liao, C. Sharma, J. Cussens and P. van Beek, "Finding all Bayesian network structures
    within a factor of optimal", AAAI 2019.

    Examples
    --------
    >>> import bcopt
    >>> table = {"a": {(): -5, ("b",): -1}, "b": {(): -4, ("a",): -2}}
    >>> method = bcopt.Formulation(bcopt.objectives.ListedScores(table))
    >>> near = bcopt.near_optimal(method, ["a", "b"], within=3)
    >>> near.objectives.tolist(), list(near[0].edges), near.complete
    ([-5.0, -7.0], [('b', 'a')], True)
    """
    formulation, limit = resolve(formulation), whole_number("limit", limit, least=1)
    if isinstance(within, bool) or not isinstance(within, Real) or not 0 <= within < np.inf:
        raise ValueError(
            f"within is a margin: a finite number that is not negative, not {within!r}."
        )
    if formulation.search is not None:
        raise ValueError(
            f"near_optimal needs a method of one solve, and this one has the search "
            f"{formulation.search!r}. Remove it with set_params(search=None)."
        )
    task = Task(checked_source(data, target), solver, verbose, start)
    first_only = formulation.maximize(formulation.objective)

    def begin() -> Solve:
        specification = task._specification(first_only, None, None)
        return task._begin(specification._replace(margin=float(within)), "near the optimum")

    try:
        try:
            solve = begin()
        except IncompleteTableError as error:  # a score has met missing values
            structural_em(first_only, task, error.reads_numbers)
            solve = begin()
        status, found = near_optimum(solve, within, limit)
    except InfeasibleError:
        raise task._conflict() from None
    task._note_refusal(solve)
    task._warn_of_a_refused_start(formulation)
    is_proved = solve.engines[0].state.is_proved
    solution = solve.solution("optimal" if is_proved else status)
    if task._completed is not None:
        solution.caveats += (
            "the list takes the completed cells as observed, so its probabilities are too sure",
        )
    if not getattr(formulation.objective, "is_log_score", False):
        solution.caveats += (
            "probabilities take exp(objective) as a network's weight, which means something only "
            "for a log score of the whole table",
        )
    near = NearOptimal(found, float(within), solution, solve.model.specification.set_together)
    if not near.complete:
        cause = UNPROVED_CAUSES.get(status, f"The limit of {limit:,} networks was reached")
        margin = near.complete_within
        extent = "" if margin is None else f" past a margin of {margin:.6g}"
        warnings.warn(f"{cause}: the list is incomplete{extent}.", UnprovedWarning, stacklevel=2)
    return near
