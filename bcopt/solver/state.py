"""The state of a solve: what its stages share, and one objective's incumbent and dual bound."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.builder import blamed_on
from bcopt.milp.facts import is_coupled
from bcopt.milp.finish import Finished
from bcopt.milp.model import Model, describe
from bcopt.milp.program import Constraints, Objective, Program, padded
from bcopt.milp.scoring import Scored
from bcopt.solver.backends import Backend, Highs, HighsBackend
from bcopt.solver.log import Log
from bcopt.solver.numerics import ScaledObjective
from bcopt.solver.recheck import Lexicographic, Recheck
from bcopt.solver.relaxation import Cuts
from bcopt.solver.solution import Event, Stop
from bcopt.solver.user_parts import UserParts


class Context:
    """What all the stages of one solve share."""

    def __init__(self, model: Model, finished: Finished, backend: Backend, log: Log) -> None:
        self.builder, self.backend, self.log = model.builder, backend, log
        self.program, self.objectives, self.reserve = finished
        self.user, self.is_enlarged = UserParts(model, self.program, log), False
        # How far below the optimum a structure may lie and still be needed, in the user's units.
        self.margin = model.specification.margin
        if self.margin is None and len(self.objectives) > 1:
            self.margin = 0.0
        self.generated: list[Constraints] = []  # the model's constraints that were generated so far
        self.saw_cycle = False  # in an integer answer
        self.orders: Any = None  # the Optima, if the search over orders proved the first objective
        # The exact search's effort so far, in the *work units* of `evaluation.py`. The annealing is
        # scheduled by this deterministic clock, so that a solve does not depend on the machine's
        # speed.
        self.work = 0.0
        # In the user's units: a bound on the model without its required paths.
        self.relaxed_bound = np.inf
        self.beyond = -np.inf  # a dual bound on the full problem, if this model restricts it
        self.refused_start = False  # whether the user's start was found to be infeasible
        self.must_stop = False  # whether the callback has asked for that

    @cached_property
    def plain_highs(self) -> Backend:
        """HiGHS without the user's options, for work that needs duals or must not stop early."""
        plain = HighsBackend(Highs())
        plain.settings = self.backend.settings._replace(target=None)
        return plain

    def time_left(self) -> float:
        """Return the seconds that are left, or stop if there are none or the callback has asked."""
        self.log.show_life()
        if self.must_stop:
            raise Stop("callback")
        if (remaining := self.log.stopwatch.remaining) <= 0:
            raise Stop("time_limit")
        return remaining


class Goal(NamedTuple):
    """An objective to maximise over a program. A second one has a `lexicographic` constraint."""

    program: Program
    objective: Objective
    lexicographic: Lexicographic | None = None
    is_users: bool = True  # whether the user stated the objective, and so sees its values
    is_relaxed: bool = False  # whether the program lacks some of the user's constraints


class State:
    """The incumbent `x`, its `value` and the dual `bound`, in the solver's units.

    `bound` holds for the program's columns. If some parent sets have no variable and were not
    pruned either, `outside` is a dual bound on the structures that use one of those.

    `offer`, `take_bound` and `take_outside` update these, and report to the log and the callback.
    If the solver's tolerances could hide part of the objective, the state `needs_safe_bounds`: dual
    bounds are then computed by `numerics.safe_bound`, and never taken from the solver.
    """

    def __init__(
        self,
        context: Context,
        goal: Goal,
        objective: ScaledObjective,
        start: Array | None = None,
        needs_duals: bool = False,
    ) -> None:
        """`start` is an incumbent that has already passed the recheck."""
        self.context, self.goal, self.objective = context, goal, objective
        self.program, self.log, lexicographic = goal.program, context.log, goal.lexicographic
        self.is_second = lexicographic is not None
        self.needs_safe_bounds = objective.is_wide or bool(
            lexicographic and lexicographic.is_below_tolerance
        )
        lacks_duals = (needs_duals or self.needs_safe_bounds) and not context.backend.warm
        self.backend = context.plain_highs if lacks_duals else context.backend
        self.settings = context.backend.settings
        self.recheck = Recheck(
            self.program,
            context.user,
            objective.cost,
            lexicographic,
            self.needs_safe_bounds,
            lambda: context.plain_highs,
        )
        self.x: Array | None = None
        self.value, self.bound = -np.inf, objective.trivial_bound
        self.bound_source = "bounds"  # the part that gave the bound; at first the variables' own
        self.outside = (
            np.inf if context.reserve and not (self.is_second or goal.is_relaxed) else -np.inf
        )
        self.warm_start: tuple[Cuts, Array] | None = None  # the root's first cuts and columns
        self.tolerance = objective.tolerance(np.zeros(self.program.width), self.needs_safe_bounds)
        if start is not None:
            self._keep(start)

    @cached_property
    def is_coupled(self) -> bool:
        """Whether a lazy rule or a written constraint ties one child's parents to anything else."""
        return bool(self.context.builder.rules) or is_coupled(self.program)

    @property
    def allowed_gap(self) -> float:
        if self.x is None:
            return 0.0
        size = abs(self.objective.in_user_units(self.value)) * self.objective.scale
        return self.settings.gap * size

    @property
    def closed(self) -> bool:
        """Whether the gap is closed, over the program's own columns."""
        return not self.is_promising(self.bound)

    @property
    def is_proved(self) -> bool:
        return self.closed and self.outside <= self.value + 2 * self.tolerance + self.allowed_gap

    @property
    def overall_bound(self) -> float:
        is_relevant = self.outside > self.value + 2 * self.tolerance
        return max(self.bound, self.value, self.outside if is_relevant else -np.inf)

    @property
    def least_wanted(self) -> float:
        """The least value of a structure that this solve must not miss."""
        if (margin := self.context.margin) is None:
            return self.value + self.tolerance + self.allowed_gap
        return self.value - margin * self.objective.scale - 4 * self.tolerance

    @property
    def needs_outside(self) -> bool:
        """Whether a parent set that has no variable could still be part of a wanted structure."""
        return self.outside > self.least_wanted + self.tolerance

    def is_promising(self, bound: float) -> bool:
        """Say whether a bound leaves room for a structure that beats the incumbent."""
        return self.objective.floor(bound) > self.value + self.tolerance + self.allowed_gap

    def offer(self, x: Array | None, source: str, polish: bool = False) -> Array | None:
        """Recheck an answer, and keep it if it is the best so far.

        Return it as rechecked, or None if it is no structure that meets the constraints.
        """
        if x is None or (x := self.recheck(x, polish)) is None:
            return None
        if self.objective.value(x) > self.value:
            self._keep(x)
            self._report(source)
        return x

    def take_bound(self, bound: float, source: str) -> None:
        """Record a dual bound, which need only hold for structures that beat the incumbent."""
        bound = max(self.objective.floor(bound), self.value)
        if bound <= self.value + self.tolerance:
            bound = self.value
        if bound < self.bound:
            self.bound, self.bound_source = bound, source
            self._report(source)

    def enlarged(self, new: dict[int, Scored]) -> "State":
        """Return a state with variables for the `new` sets, keeping the incumbent and bounds."""
        context = self.context
        assert context.reserve is not None
        program, objectives = context.reserve.brought_in(context.program, context.objectives, new)
        context.program, context.objectives, context.orders = program, objectives, None
        context.is_enlarged = True
        context.user.move_to(program)
        objective = objectives[0]._replace(cost=objectives[0].cost * self.goal.is_users)
        scaled, x = ScaledObjective.of(objective, program), self.x
        goal = self.goal._replace(program=program, objective=objective)
        state = State(context, goal, scaled, None if x is None else padded(x, program.width))
        state.outside = scaled.in_solver_units(self.objective.in_user_units(self.outside))
        bound = scaled.in_solver_units(self.objective.in_user_units(self.overall_bound))
        state.bound, state.bound_source = min(state.bound, scaled.floor(bound)), "pricing"
        return state

    def take_outside(self, bound: float, source: str) -> None:
        if bound < self.outside:
            self.outside = bound
            self._report(source)

    def _keep(self, x: Array) -> None:
        self.x, self.value = x, self.objective.value(x)
        self.tolerance = self.objective.tolerance(x, self.needs_safe_bounds)

    def _report(self, source: str) -> None:
        """Tell the log and the callback."""
        convert, log, callback = self.objective.in_user_units, self.log, self.settings.callback
        value = np.nan if self.x is None else convert(self.value)
        is_trivial = self.bound_source == "bounds" and not self.closed
        bound = np.inf if is_trivial else max(convert(self.overall_bound), self.context.beyond)
        if self.is_second:
            log.record_second(value, bound)
            return
        is_news = self.goal.is_users and log.record(source, value, bound)
        if is_news and callback is not None and not self.context.must_stop:
            nodes = self.context.builder.nodes
            graph = None if self.x is None else partial(nodes.graph, self.x[self.program.arc] > 0)
            event = Event(
                log.seconds, source, float(np.fmax(log.incumbent, -np.inf)), log.bound, graph
            )
            with blamed_on(f"the callback {describe(callback)}"):
                self.context.must_stop = bool(callback(event))
