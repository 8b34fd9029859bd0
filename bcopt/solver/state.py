"""What is known about one objective: its incumbent and its bound."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.program import Constraints, Objective, Program
from bcopt.solver.backends import Backend, Highs, HighsBackend
from bcopt.solver.journal import Journal
from bcopt.solver.numerics import ScaledObjective
from bcopt.solver.recheck import LazyRules, Level, Recheck


class Context:
    """What all the stages of one solve share."""

    def __init__(
        self, builder: Builder, rules: LazyRules, backend: Backend, journal: Journal
    ) -> None:
        self.builder, self.rules, self.backend, self.journal = builder, rules, backend, journal
        self.generated: list[Constraints] = []  # those of the model that answers have called for
        self.saw_cycle = False  # in an integer answer
        self.orders: Any = None  # the Optima, if the search over orders proved the first objective

    @cached_property
    def plain_highs(self) -> Backend:
        """HiGHS without the user's options, for work that needs duals or must not stop early."""
        return HighsBackend(Highs(gap=self.backend.gap, tighten=self.backend.tighten))


class Goal(NamedTuple):
    """An objective to maximise over a program, among the solutions that reach a `level`."""

    program: Program
    objective: Objective
    level: Level | None = None


class State:
    """The incumbent `x`, its `value` and the `bound`, in the solver's units.

    They change only through `offer` and `tighten`. In an `exact` state the solver's tolerances
    could hide part of the objective, so no bound is taken on the solver's word.
    """

    def __init__(
        self, context: Context, goal: Goal, objective: ScaledObjective, needs_duals: bool = False
    ) -> None:
        self.context, self.goal, self.objective = context, goal, objective
        self.program, self.journal = goal.program, context.journal
        self.exact = objective.is_wide or (goal.level is not None and goal.level.exact)
        lacks_duals = (needs_duals or self.exact) and not context.backend.warm
        self.backend = context.plain_highs if lacks_duals else context.backend
        self.recheck = Recheck(
            self.program,
            context.rules,
            objective.cost,
            goal.level,
            self.exact,
            lambda: context.plain_highs,
        )
        self.x: Array | None = None
        self.value, self.bound = -np.inf, objective.ceiling
        self.tolerance = objective.tolerance(np.zeros(self.program.width), self.exact)

    @property
    def allowed_gap(self) -> float:
        if self.x is None:
            return 0.0
        size = abs(self.objective.in_user_units(self.value)) * self.objective.scale
        return self.backend.gap * size

    @property
    def closed(self) -> bool:
        return not self.is_promising(self.bound)

    def is_promising(self, bound: float) -> bool:
        """Say whether a bound leaves room for a structure that beats the incumbent."""
        return self.objective.floor(bound) > self.value + self.tolerance + self.allowed_gap

    def offer(self, x: Array | None, polish: bool = False) -> Array | None:
        """Recheck an answer, and keep it if it is the best so far.

        Return it as rechecked, or None if it is no structure that meets the constraints.
        """
        if x is None or (x := self.recheck(x, polish)) is None:
            return None
        self.adopt(x)
        return x

    def adopt(self, x: Array) -> None:
        """Keep an answer that has passed the recheck, if it is the best so far."""
        if (value := self.objective.value(x)) > self.value:
            self.x, self.value = x, value
            self.tolerance = self.objective.tolerance(x, self.exact)
            self._report()

    def tighten(self, bound: float) -> None:
        """Take a value that no structure passes, unless it is the incumbent."""
        bound = max(self.objective.floor(bound), self.value)
        if bound <= self.value + self.tolerance:
            bound = self.value
        if bound < self.bound:
            self.bound = bound
            self._report()

    def _report(self) -> None:
        convert = self.objective.in_user_units
        value = np.nan if self.x is None else convert(self.value)
        self.journal.report(value, convert(max(self.bound, self.value)))
