"""The solves of one fit: one solver, one deadline, and the account of an infeasible one."""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from bcopt.aliases import Arc, Array
from bcopt.clock import Stopwatch, announce
from bcopt.formulation import no_objective
from bcopt.milp.model import Model, Specification, describe
from bcopt.solver.backends import Solver, backend_of
from bcopt.solver.journal import Journal
from bcopt.solver.solution import InfeasibleError, Solution
from bcopt.solver.solve import Solve

_FOR_A_CONFLICT = 1.0  # seconds that finding one may take, even if the time is up


class Solves:
    """The clock runs from the moment that this is made."""

    def __init__(self, solver: Solver, verbose: bool) -> None:
        limit = math.inf if solver.time_limit is None else solver.time_limit
        self.deadline = perf_counter() + limit
        self.looks_for_a_budget = False  # whether the next solve is to raise AttributesMayDrop
        self._backend, self._verbose = backend_of(solver), verbose
        self._latest: Specification | None = None
        self._starts: set[frozenset[Arc]] = set()

    def begin(
        self, specification: Specification, label: str, unlike: Sequence[Array] = ()
    ) -> Solve:
        """Build a model, and hand it to the solver."""
        stopwatch = Stopwatch(self.deadline)
        announce(f"{label}: computing the coefficients and building the model")
        with stopwatch.phase("stating"):
            model = Model(specification, may_drop=not self.looks_for_a_budget)
        self.looks_for_a_budget, self._latest = False, model.specification
        return Solve(model, self._backend, Journal(stopwatch, self._verbose), label, unlike)

    def solve(
        self, specification: Specification, label: str, unlike: Sequence[Array] = ()
    ) -> Solution:
        solve = self.begin(specification, label, unlike)
        solution = solve.solution(solve.prove())
        if specification.start is not None:
            self._starts.add(frozenset(specification.start))
        return solution

    def was_improved_on(self, solution: Solution) -> bool:
        """Say whether a finished solve has started from this structure."""
        return frozenset(solution.arcs) in self._starts

    def conflict(self) -> InfeasibleError:
        """Drop the latest solve's constraints one at a time, and name those that conflict."""
        if (latest := self._latest) is None:
            return InfeasibleError("The search found no structure.")
        rules, minimal = list(latest.constraints), True
        if callable(latest.acyclicity):
            rules.append(latest.acyclicity)
        plain = latest._replace(
            objectives=[no_objective], acyclicity="auto", start=None, margin=None
        )
        self.deadline = max(self.deadline, perf_counter() + _FOR_A_CONFLICT)

        def feasible(constraints: list[Any]) -> bool:
            nonlocal minimal
            try:
                self.solve(plain._replace(constraints=constraints), "conflict")
            except InfeasibleError:
                return False
            except (TimeoutError, ValueError):  # without a limit on parents, it may be too large
                minimal = False
            return True

        if feasible(rules):
            return InfeasibleError(
                "No structure satisfies the constraints together with the objective's own rows and "
                "parent sets, or what the search asked for."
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
