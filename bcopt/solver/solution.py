"""The record of one solve, the events on its way, and the ways in which it can end."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from html import escape
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bcopt.aliases import Arc, Array, Name
from bcopt.data.columns import labels_index


class InfeasibleError(ValueError):
    """No acyclic structure satisfies the constraints.

    Attributes
    ----------
    constraints : tuple of str
        The names of a minimal set of them that conflict.
    """

    constraints: tuple[str, ...] = ()


class UnprovedWarning(UserWarning):
    """A fit kept a structure that it has not proved optimal."""


class Stop(Exception):
    """The solve has ended, with this status."""


class Status(StrEnum):
    """How a solve ended. Each member equals its name in lower case, such as ``"optimal"``."""

    OPTIMAL = auto()
    UNPROVED = auto()
    INTERRUPTED = auto()
    CALLBACK = auto()
    TIME_LIMIT = auto()
    ITERATION_LIMIT = auto()
    NODE_LIMIT = auto()
    SOLUTION_LIMIT = auto()
    OBJECTIVE_TARGET = auto()
    SOLVER_LIMIT = auto()

    def __repr__(self) -> str:
        return repr(self.value)


# Each status of a solve that stopped early, and how its UnprovedWarning begins.
UNPROVED_CAUSES = {
    "interrupted": "Interrupted",
    "callback": "The callback stopped the solve",
    "time_limit": "The time limit was reached",
    "iteration_limit": "The solver's iteration limit was reached",
    "node_limit": "The solver's limit on search nodes was reached",
    "solution_limit": "The solver's limit on improving solutions was reached",
    "objective_target": "The objective_target was reached",
    "solver_limit": "The solver stopped at a limit of its own, such as on memory",
    "unproved": "There are too many parent sets for a proof",
}
CUT_SHORT = "this solve was proved, but the search was cut short"  # a caveat
STATISTICS = ("root_bound", "cut_bound", "search_nodes", "lp_iterations", "cuts", "order_states")
ROUND_COLUMNS = ("objective", "kind", "seconds", "incumbent", "bound", "cuts")


def relative_gap(incumbent: float, bound: float) -> float:
    """Return (bound − incumbent) / |incumbent|, which is infinite while either is not known."""
    if bound <= incumbent:
        return 0.0
    return (bound - incumbent) / abs(incumbent) if incumbent and np.isfinite(incumbent) else np.inf


@dataclass
class Event:
    """A better incumbent or bound of the first objective, as a solver's `callback` gets it.

    Attributes
    ----------
    seconds : float
        On the clock of the solve's log.
    source : str
        The part of the solve that caused it.
    incumbent, bound : float
        In your units. Until they are known, they are minus and plus infinity.
    """

    seconds: float
    source: str
    incumbent: float
    bound: float
    _graph: Callable[[], nx.DiGraph] | None = field(repr=False)

    @property
    def gap(self) -> float:
        """(bound − incumbent) / |incumbent|, which is infinite while either is not known."""
        return relative_gap(self.incumbent, self.bound)

    @cached_property
    def graph(self) -> nx.DiGraph | None:
        """The incumbent structure, which has passed the recheck, or None."""
        return None if self._graph is None else self._graph()


@dataclass(repr=False, eq=False)
class Solution:
    """One solve, as plain data. It prints as a summary.

    Attributes
    ----------
    label : str
        Which of a fit's solves this is.
    status : Status
        "optimal", or why the solve stopped without a proof: "time_limit", "interrupted",
        "callback", "unproved" if the parent sets are too many, or by a solver's option
        "iteration_limit", "node_limit", "solution_limit", "objective_target" or "solver_limit".
    caveats : tuple of str
        What the proof does not cover, such as screened candidates or a loosened gap.
    objective, bound : float
        The structure's value, and the dual bound that no structure exceeds, in the user's units.
    then : float or None
        The value of the second objective.
    validation : float or None
        The structure's cross-validated accuracy, where a search asked for it.
    nodes, arcs : list
        The nodes' names, with the class last if there is one, and the pairs of parent and child.
    acyclicity, solver : str
        The encoding used, and the solver with its version.
    seconds : float
        Wall time from when the components have returned. It includes pruning, and the scores that
        `FamilyScore` defers until then. `timings` also counts the components' own work.
    log : str
        A table of incumbents and bounds, in lines that start with "bcopt:", and between them the
        solver's own text.
    """

    label: str
    status: Status
    caveats: tuple[str, ...]
    objective: float
    bound: float
    then: float | None
    nodes: list[Name]
    arcs: list[Arc]
    acyclicity: str
    solver: str
    seconds: float
    log: str
    # The plain data behind the tables. A version 1 model file has only the first five.
    _progress: list[tuple[float, float, float, str]]
    _rounds: list[tuple[Any, ...]]
    _components: dict[str, list[int]]
    _gains: tuple[Array, Array]  # the arcs' non-zero coefficients: flat indices, and values
    _target: Name | None
    _statistics: dict[str, float] = field(default_factory=dict)
    _cuts: dict[str, int] = field(default_factory=dict)
    _timings: dict[str, float] = field(default_factory=dict)
    _values: dict[str, dict[str, Any]] = field(default_factory=dict)
    validation: float | None = None

    @property
    def gap(self) -> float:
        """(bound − objective) / |objective|."""
        return relative_gap(self.objective, self.bound)

    @property
    def graph(self) -> nx.DiGraph:
        """The structure, as a new networkx.DiGraph. ``graph.graph["target"]`` names the class."""
        graph = nx.DiGraph(target=self._target)
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(self.arcs)
        return graph

    @property
    def variables(self) -> int:
        """The model's number of variables, those generated during the solve included."""
        return sum(size[0] for size in self._components.values())

    @property
    def rows(self) -> int:
        """Its number of constraints: those written out or generated, and not the cuts."""
        return sum(size[1] for size in self._components.values())

    @property
    def nonzeros(self) -> int:
        """The number of coefficients in those constraints."""
        return sum(size[2] for size in self._components.values())

    @property
    def components(self) -> pd.DataFrame:
        """The variables, constraints and non-zeros of each part of the model."""
        sizes = self._components
        return pd.DataFrame(list(sizes.values()), list(sizes), ["variables", "rows", "nonzeros"])

    @property
    def progress(self) -> pd.DataFrame:
        """A row for each better incumbent or bound, with the seconds and the part that found it."""
        return pd.DataFrame(self._progress, columns=["seconds", "incumbent", "bound", "source"])

    @property
    def rounds(self) -> pd.DataFrame:
        """The incumbent and the bound after each round, and how many constraints it added."""
        rounds = self._rounds
        return pd.DataFrame(rounds, pd.RangeIndex(1, len(rounds) + 1), list(ROUND_COLUMNS))

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each arc's coefficient in the objective, with a row for each parent."""
        matrix, (places, values) = np.zeros((len(self.nodes),) * 2), self._gains
        matrix.flat[places] = values
        names = labels_index(self.nodes)
        return pd.DataFrame(matrix, names, names)

    @property
    def statistics(self) -> pd.Series:
        """How hard the solve was. A figure that is not known is NaN.

        `root_bound` is the dual bound of the first LP relaxation, and `cut_bound` is the root's
        bound after generated constraints and cuts. `search_nodes`, `lp_iterations`, `cuts` and
        `order_states` are totals for the whole solve. The last counts the sets of nodes that the
        search over orders kept.
        """
        return pd.Series(self._statistics, list(STATISTICS), float, "statistics")

    @property
    def cuts(self) -> pd.Series:
        """The constraints added in the solve, counted by kind, and a lazy rule's by its name."""
        return pd.Series(self._cuts, dtype=int, name="cuts")

    @property
    def timings(self) -> pd.Series:
        """Seconds for coefficients, stating, relaxation, separation, starts, integer, orders."""
        return pd.Series(self._timings, dtype=float, name="seconds")

    @property
    def values(self) -> dict[str, dict[str, Any]]:
        """The variables on the components' blocks, as ``values[component][name]``.

        That is a number, or for an indexed variable a dict by index.
        """
        return deepcopy(self._values)

    def _summary(self) -> dict[str, str]:
        status = str(self.status)
        if status != "optimal":
            status += ", after this solve" if CUT_SHORT in self.caveats else ", not proved optimal"
        lines = {
            "solve": self.label,
            "status": status,
            "caveat": "; ".join(self.caveats),
            "objective": f"{self.objective:.10g} (bound {self.bound:.10g}, gap {self.gap:.2%})",
            "arcs": str(len(self.arcs)),
            "model": f"{self.variables:,} variables, {self.rows:,} rows, "
            f"acyclicity by {self.acyclicity}",
            "solver": f"{self.solver}, {self.seconds:.2f} s, rounds: {len(self._rounds)}",
        }
        return {name: text for name, text in lines.items() if text}

    def __repr__(self) -> str:
        return "\n".join(f"{name:<10} {text}" for name, text in self._summary().items())

    def _repr_html_(self) -> str:
        parts = {
            "Components": self.components.to_html(),
            "Rounds": self.rounds.to_html(),
            "Log": f"<pre>{escape(self.log)}</pre>",
        }
        details = (f"<details><summary>{x}</summary>{body}</details>" for x, body in parts.items())
        return f"<pre>{escape(repr(self))}</pre>{''.join(details)}"


def stop_status(error: BaseException) -> str:
    """Return the status of work that a TimeoutError or a KeyboardInterrupt has ended."""
    return "time_limit" if isinstance(error, TimeoutError) else "interrupted"
