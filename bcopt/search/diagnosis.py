"""Naming the constraints that conflict, or the one that a start violates.

Both are found by solves without an objective, on some of the constraints.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt.graphs import is_acyclic
from bcopt.limits import Stopwatch, clock
from bcopt.milp import ancestry
from bcopt.milp.formulation import no_objective
from bcopt.milp.model import Component, Model, Specification, describe
from bcopt.milp.view import View
from bcopt.solver.backends import Backend
from bcopt.solver.log import Log
from bcopt.solver.solution import InfeasibleError
from bcopt.solver.solve import Solve

_LEAST_SECONDS = 1.0  # that a diagnosis may take, even if the time is up


class Diagnosis:
    """Questions about one model's constraints. An encoding of the user's counts as one of them."""

    def __init__(self, specification: Specification, backend: Backend, deadline: float) -> None:
        self._stated, self._backend = specification, copy(backend)
        self._backend.settings = backend.settings._replace(callback=None, target=None)
        self._deadline = max(deadline, clock() + _LEAST_SECONDS)
        self._plain = specification._replace(
            objectives=[no_objective], acyclicity="auto", start=None, margin=None
        )
        self._rules = list(specification.constraints)
        if callable(specification.acyclicity):
            self._rules.append(specification.acyclicity)
        self._is_sure = True  # whether every solve so far has ended with an answer
        self._has_pruned_lists = False

    def conflict(self) -> InfeasibleError:
        """Return the error that names a minimal set of conflicting constraints.

        This is the deletion filter of Chinneck and Dravnieks (1991).
        """
        if (suspects := self._on_contradictory_paths()) and not self._is_feasible(suspects):
            self._rules = suspects
        needs_objectives = self._is_feasible(self._rules)
        if needs_objectives:
            self._include_objectives()
            if self._is_feasible(self._rules) or not self._is_feasible([]):
                return InfeasibleError(
                    "No structure satisfies the constraints together with the objective's own "
                    "constraints and parent sets, or what the search asked for."
                )
        # The method's own come first, so a conflict among those that the user added is preferred.
        needed: list[Component] = []
        for place, rule in enumerate(self._rules):
            if self._is_feasible(needed + self._rules[place + 1 :]):
                needed.append(rule)
        names = tuple(map(describe, needed))
        message = f"No acyclic structure satisfies {' together with '.join(names)}"
        if self._has_pruned_lists:
            message += (
                " with the listed parent sets. Pruning may be the cause: a score file lacks the "
                "sets that a subset outscores, and a constraint may need one. Solve from the data, "
                "or list the sets with prune=False"
            )
        elif needs_objectives:
            message += " with the objective's own constraints and parent sets"
        if self._is_sure and len(names) > 1:
            message += ". Without any one of these constraints, the others can be met"
        error = InfeasibleError(f"{message}.")
        error.constraints = names
        return error

    def fault_of_the_start(self) -> str | None:
        """Say what the model's start violates, if anything."""
        start = self._stated.start or []
        if not is_acyclic(adjacency := self._stated.nodes.adjacency(start)):
            return "it has a cycle"

        def is_the_start(m: View) -> Iterator[Any]:
            yield m.arc_count(m.nodes, m.nodes) == len(start)

        self._plain = self._plain._replace(within=adjacency)
        if not self._is_feasible([is_the_start, *self._rules]):
            culprits = (x for x in self._rules if not self._is_feasible([is_the_start, x]))
            culprit = next(culprits, None)
            name = "the constraints together" if culprit is None else describe(culprit)
            return f"it violates {name}"
        self._include_objectives()
        if not self._is_feasible([is_the_start]):
            return f"{describe(self._stated.objectives[0])} does not allow all its parent sets"
        return None

    def _on_contradictory_paths(self) -> list[Component]:
        """Return the constraints that state a contradiction among the paths, if there is one."""
        builder = Model(self._plain._replace(constraints=self._rules)).builder
        columns = ancestry.contradiction(builder)
        owners = {
            x.owner for x in builder.parts if np.isin(x.constraints.matrix.indices, columns).any()
        }
        return [rule for rule in self._rules if f"the constraint {describe(rule)}" in owners]

    def _include_objectives(self) -> None:
        """Keep from now on what the objectives state besides their terms, such as listed sets."""

        def constraints_of_the_objectives(m: View) -> float:
            for objective in self._stated.objectives:
                m.block.add_component(f"part_{len(m.block.component_map())}", part := pyo.Block())
                outer, m.block = m.block, part
                objective(m)
                m.block = outer
            return 0.0

        self._plain = self._plain._replace(objectives=[constraints_of_the_objectives])

    def _is_feasible(self, constraints: Sequence[Component]) -> bool:
        stopwatch = Stopwatch(self._deadline)
        try:
            with stopwatch.phase("stating"):
                model = Model(self._plain._replace(constraints=constraints)).add_objectives()
            self._has_pruned_lists |= model.builder.families.pruned_lists
            Solve(model, self._backend, Log(stopwatch, verbose=0), "diagnosis").prove()
        except InfeasibleError:
            return False
        except (TimeoutError, ValueError):  # without a limit on parents, it may be too large
            self._is_sure = False
        return True
