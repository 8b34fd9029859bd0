"""The heuristic solve of a model with too many parent sets to score, on a pool of columns.

The model starts with only each node's smallest parent set. Whenever the insertion search finds a
better network, its sets get variables, and it is rechecked like any other answer. Constraints that
the search ignores are then met by simulated annealing over the *pool*: the sets that the search has
visited, and those near the incumbent's.

A dual bound over the pool would not hold for the other sets, so none is ever recorded.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.limits import clock
from bcopt.solver.engine import Engine, Proposal
from bcopt.solver.insertion_search import InsertionSearch
from bcopt.solver.maximise import parts_for
from bcopt.solver.numerics import ScaledObjective
from bcopt.solver.solution import Stop
from bcopt.solver.state import Context, Goal, State

_SETS_MET = 30_000  # the most visited sets that join the pool, over all nodes
# The time kept back to recheck the last network: the first number of seconds per node, but at most
# the second number's share of the time left.
_OFFER_SECONDS, _OFFER_SHARE = 0.002, 0.1
_REPORT_SECONDS = 10.0  # between two offers of the best network during one long annealing run
_COUPLED_SHARE = 0.4  # the insertion search's share of the time, if annealing may have to follow
_NOTABLE = 1e-5  # a relative improvement of the objective below this ends `Pool.anneal`


class Pool:
    """Runs the insertion search, and adds its parent sets to the model.

    `engine.state` holds the incumbent. The engine is replaced whenever the model grows.
    """

    def __init__(self, context: Context, any_structure: Callable[[], Array]) -> None:
        """`any_structure` returns some feasible structure, which may use sets outside the pool."""
        assert context.reserve is not None
        self._context, self._any_structure = context, any_structure
        self._reserve = context.reserve
        self._search: InsertionSearch | None = None
        self._offered, self._offered_at = -np.inf, clock()  # the last network's score, and when
        goal = Goal(context.program, context.objectives[0])
        state = State(context, goal, ScaledObjective.of(goal.objective, goal.program))
        self.bound = self._reserve.scoring.joint_bound()
        state.outside = state.objective.in_solver_units(self.bound)
        state.bound, state.bound_source = min(state.bound, state.outside), "insertion"
        self.engine = Engine(state, parts_for(state))
        self._is_coupled = state.is_coupled

    @property
    def best(self) -> Array:
        """The search's network, which may break a constraint that it does not know."""
        assert self._search is not None
        return self._search.best

    def search(self, suggestions: Sequence[Proposal], patience: float | None, share: float) -> None:
        """Search until it stalls, for at most a `share` of the time that is left."""
        context, stopwatch = self._context, self._context.log.stopwatch
        if self._search is None:
            for proposal in suggestions:
                self.offer(proposal)
            start = suggestions[0].arcs if suggestions else None
            precedes = context.program.ancestry.required
            self._search = InsertionSearch(self._reserve.scoring, precedes, start, self._check)
            self.offer(Proposal("insertion", self._search.best, fixes_arcs=True))
        kept_back = min(
            _OFFER_SECONDS * len(context.program.arc), _OFFER_SHARE * stopwatch.remaining
        )
        seconds = stopwatch.remaining - kept_back
        deadline = clock() + seconds * share * (_COUPLED_SHARE if self._is_coupled else 1)
        context.log.begin_round("insertion")
        try:
            with stopwatch.phase("starts"):
                for _ in self._search.run(patience, deadline):
                    self._offer_the_best()
        finally:
            if not context.must_stop:
                self._offer_the_best()
        context.log.end_round()

    def anneal(self) -> None:
        """Anneal under all the constraints, adding sets near the incumbent while that gains."""
        search, context = self._search, self._context
        assert search is not None
        x, program = self.engine.state.x, context.program
        is_met = x is not None and np.array_equal(x[program.arc] > 0, search.best)
        if is_met and not context.objectives[0].cost[program.own_columns].any():
            return
        context.time_left()
        self._add(search.sets_met(_SETS_MET // len(program.arc)))
        arcs, value = search.best, -np.inf
        while True:
            with context.log.stopwatch.phase("starts"):
                near = [search.sets_near(v, parents) for v, parents in enumerate(arcs.T)]
            self._add(near)
            self.engine.run_heuristics(self.engine.columns_of(arcs), is_thorough=True)
            if self.engine.state.x is None:
                self.offer(Proposal("last_resort", self._any_structure(), fixes_arcs=True))
            state, before = self.engine.state, value
            value = state.objective.in_user_units(state.value)
            if state.x is None or value <= before + _NOTABLE * abs(value):
                return
            arcs = state.x[state.program.arc] > 0

    def _offer_the_best(self) -> None:
        assert self._search is not None
        if self._search.score > self._offered:
            self._offered = self._search.score
            self.offer(Proposal("insertion", self._search.best, fixes_arcs=True))
            self._offered_at = clock()

    def _check(self) -> None:
        # Offering a network adds its sets to the pool. If annealing follows, doing so by the clock
        # would make the result depend on the machine's speed.
        if not self._is_coupled and clock() > self._offered_at + _REPORT_SECONDS:
            self._offer_the_best()
        self._context.log.show_life()
        if self._context.must_stop:
            raise Stop("callback")
        if self.engine.target is not None and self.engine.state.value >= self.engine.target:
            raise Stop("objective_target")

    def offer(self, proposal: Proposal) -> None:
        """Give a structure's sets their variables, and recheck it, even if the time is up."""
        self._add([each[None] for each in parent_sets.of_graph(proposal.arcs)])
        self.engine.try_out(proposal, seconds=max(self._context.log.stopwatch.remaining, 1.0))

    def _add(self, sets: Sequence[Array]) -> None:
        with self._context.log.stopwatch.phase_without_deadline("stating"):
            new = {v: self._reserve.scored_if_new(v, own) for v, own in enumerate(sets)}
            if any(len(own.sets) for own in new.values()):
                state = self.engine.state.enlarged(new)
                self.engine = Engine(state, parts_for(state))
