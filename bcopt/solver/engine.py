"""Branch and cut: the three kinds of plug-in part, and the loop that they all run in.

A *separator* finds constraints that a point violates. A *heuristic* is a primal heuristic: it
proposes arcs among which to look for a structure. A *closer* is an exact method, which works to
close the gap between the dual bound and the incumbent. The engine knows none of them by name:
`maximise.parts_for` lists them.

HiGHS has no lazy constraints, and can warm-start only a linear program. So every kind of solve here
is a series of rounds: solve, offer the answer as an incumbent, separate it, and solve again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple, Protocol

import numpy as np

from bcopt.aliases import Array
from bcopt.graphs import is_acyclic
from bcopt.limits import clock
from bcopt.milp.presolve import pruned_arcs
from bcopt.milp.program import Constraints, Program
from bcopt.parent_sets import NONE
from bcopt.solver.backends import Backend, Outcome, Request
from bcopt.solver.numerics import ScaledObjective, continuous_columns
from bcopt.solver.recheck import as_structure, rounded, support
from bcopt.solver.relaxation import Cuts, Duals, Relaxation, Substitution, fix_by_reduced_cost
from bcopt.solver.solution import Stop
from bcopt.solver.state import State

_RETRIES = 30  # the most rounds for one proposal, while lazy rules or paths keep adding constraints
# Work units (see `Context.work`) for one round, and for each column in it.
_ROUND_WORK, _COLUMN_WORK = 2_000_000, 200
_ROUNDING = 1e-13  # a relative allowance for floating-point error in reduced-cost fixing
_FINER = 100  # restarting with a rescaled objective pays if the scale grows by this factor


class Answer(NamedTuple):
    """A solution of the LP or the MIP, as the separators see it."""

    x: Array
    arcs: Array  # the square matrix of arc values, with 0 for those within the solver's noise
    is_integer: bool
    is_structure: bool  # integer and acyclic
    reduced_costs: Array | None  # only if this is the root LP's optimum


class Proposal(NamedTuple):
    """A heuristic's output: the arcs that a structure may use, or with `fixes_arcs` must use."""

    source: str  # the name of the part that proposes them
    arcs: Array
    fixes_arcs: bool = False


class Separator(Protocol):
    # Whether its constraints are the model's own, and so must stay. Otherwise they are cuts: they
    # hold for every structure, and are dropped when they go slack.
    required: bool

    def separate(self, point: Answer) -> Iterable[Cuts]:
        """Yield constraints that the point breaks."""


class Heuristic(Protocol):
    def propose(self, x: Array | None, is_thorough: bool) -> Iterable[Proposal]:
        """Yield proposals near the answer `x`, which is None before the first LP is solved.

        `is_thorough` asks for more effort, as before the MIP solver starts or where no proof can
        follow.
        """


class Closer(Protocol):
    phase: str  # under which `Solution.timings` counts it

    def applies(self, engine: "Engine") -> bool:
        """Say whether to run now, with the gap still open."""

    def close(self, engine: "Engine") -> None:
        """Offer structures and dual bounds, until the gap closes or another closer should try."""


class Parts(NamedTuple):
    separators: Sequence[Separator]
    heuristics: Sequence[Heuristic]
    closers: Sequence[Closer]


class Engine:
    """Runs the parts on one state."""

    def __init__(self, state: State, parts: Parts) -> None:
        self.state, self.parts = state, parts
        self.program, self.log = state.program, state.log
        self.root: Relaxation | None = None  # the root LP relaxation
        self.duals: Duals | None = None  # its latest optimum
        self.cuts: list[Constraints] = []  # the cut pool that each MIP solve starts with
        self.successor: State | None = None  # an enlarged model on which the solve is to restart
        self._generated = state.context.generated
        self._tried: set[tuple[bool, bytes]] = set()

    def rounds(
        self, solve: Callable[[], Outcome], add: Callable[[list[Cuts]], None], source: str
    ) -> Iterator[tuple[Outcome, Array | None]]:
        """Solve, offer and separate, until an answer violates nothing or the caller stops.

        Each outcome is yielded before it is separated, together with its structure if that passed
        the recheck.
        """
        while True:
            known, outcome = len(self._generated), solve()
            self.state.context.work += _ROUND_WORK + _COLUMN_WORK * self.program.width
            yield outcome, self.state.offer(outcome.x, source)
            if outcome.x is None:
                return
            cuts = self.separate(outcome.x)
            if not cuts and len(self._generated) == known:
                return
            add(cuts)

    def separate(self, x: Array) -> list[Cuts]:
        """Run every separator. Return the cuts, and store the model's own generated constraints."""
        with self.log.stopwatch.phase("separation"):
            point, cuts = self._point(x), list[Cuts]()
            self.state.context.saw_cycle |= point.is_integer and not point.is_structure
            for separator in self.parts.separators:
                for found in separator.separate(point):
                    self.log.cuts[found.kind] += found.constraints.height
                    if separator.required:
                        self._generated.append(found.constraints)
                    else:
                        cuts.append(found)
        return cuts

    def keep(self, cuts: list[Cuts]) -> None:
        """Add cuts to the pool for later MIP solves."""
        self.cuts += [each.constraints for each in cuts]

    def run_heuristics(self, x: Array | None = None, is_thorough: bool = False) -> None:
        with self.log.stopwatch.phase("starts"):
            for heuristic in self.parts.heuristics:
                for proposal in () if self.state.closed else heuristic.propose(x, is_thorough):
                    self.try_out(proposal)

    def try_out(self, proposal: Proposal, seconds: float | None = None) -> None:
        """Offer the best structure that a proposal allows, unless it has been tried."""
        key = proposal.fixes_arcs, np.packbits(proposal.arcs).tobytes()
        if self.state.closed or key in self._tried:
            return
        self._tried.add(key)
        deadline = clock() + (seconds or self.time_left() / 2)  # the proof keeps the other half
        with self.log.stopwatch.phase("starts"):
            status = self.solve_restricted(proposal, self.state.backend, deadline, "quick")
        if status == "infeasible" and proposal.source == "start":
            self.log.note("the start is ignored, since it breaks a constraint")
            self.state.context.refused_start = True

    def solve_restricted(
        self,
        proposal: Proposal,
        backend: Backend,
        deadline: float,
        effort: Literal["quick", "first"],
    ) -> str:
        """Solve the sub-MIP on a proposal's arcs, offer its solutions, and return the last status.

        The solver's text stays out of the log, since its "Optimal" and its bounds do not hold for
        the whole model.
        """
        program, state = self.program, self.state
        if proposal.fixes_arcs and not is_acyclic(proposal.arcs):
            return "infeasible"
        if proposal.fixes_arcs and (x := self._decided_by(proposal.arcs)) is not None:
            return "infeasible" if state.offer(x, proposal.source) is None else "optimal"
        blocks = [program.constraints, state.context.user.constraints]
        relaxation = self.relaxation(_restricted(state, proposal), blocks, backend=backend)

        def solve() -> Outcome:
            outcome = relaxation.solve(deadline - clock(), quiet=True)
            is_fractional = outcome.x is not None and as_structure(program, outcome.x) is None
            if is_fractional and state.is_promising(outcome.bound):
                request = Request(deadline - clock(), effort=effort, quiet=True)
                integer = relaxation.run_integer(request, program.integer)
                return integer._replace(bound=outcome.bound)
            return outcome if state.is_promising(outcome.bound) else outcome._replace(x=None)

        rounds = self.rounds(solve, relaxation.add_cuts, proposal.source)
        # A quick proposal that leaves arcs free gets one round only. If its answer violates a
        # generated constraint, annealing finds a structure sooner than more rounds would.
        is_guess = effort == "quick" and not proposal.fixes_arcs
        for outcome, accepted in islice(rounds, 1 if is_guess else _RETRIES):
            if outcome.status == "interrupted":
                raise Stop("interrupted")
            if accepted is not None or clock() > deadline:
                break
        return outcome.status

    def relaxation(
        self,
        bounds: tuple[Array, Array],
        blocks: Sequence[Constraints],
        cost: Array | None = None,
        backend: Backend | None = None,
    ) -> Relaxation:
        state = self.state
        return Relaxation(
            backend or state.backend,
            self.log,
            state.objective.cost if cost is None else cost,
            bounds,
            blocks,
            self._substitution,
            self._generated,
            safe=state.needs_safe_bounds,
            labels_origins=state.context.reserve is not None,
        )

    def model_constraints(self) -> list[Constraints]:
        return [self.program.constraints, *self.program.implied, *self._generated]

    def time_left(self) -> float:
        """Return the seconds that are left, or stop if there are none or the target is reached."""
        if self.target is not None and self.state.value >= self.target:
            raise Stop("objective_target")
        return self.state.context.time_left()

    @property
    def target(self) -> float | None:
        """The value, in the solver's units, at which the user wants the solve to stop."""
        objective, target = self.state.objective, self.state.settings.target
        if target is None or self.state.is_second or not self.state.goal.is_users:
            return None
        return objective.in_solver_units(target)

    def after_fixing(self, margin: float = 0.0) -> Program:
        """Return the program after reduced-cost fixing.

        An integer variable is fixed if moving it off its bound would take the dual bound more than
        `margin` below the incumbent. The test is made with the root LP's reduced costs, and again
        with all duals at 0, where the reduced costs are the objective's coefficients.
        """
        program, state, objective = self.program, self.state, self.state.objective
        if state.x is None or not (state.settings.uses("fixing") or state.needs_safe_bounds):
            return program
        least = state.value - state.tolerance - margin
        if (duals := self.duals) is not None:
            room = duals.bound - least + _ROUNDING * np.abs(objective.cost).max()
            program = fix_by_reduced_cost(program, duals.x, duals.reduced_costs, room)
        room = objective.trivial_bound - least + _ROUNDING * abs(objective.trivial_bound)
        program = fix_by_reduced_cost(program, objective.best_corner, objective.cost, room)
        return _with_far_bounds(program, objective, room) if state.needs_safe_bounds else program

    def rescaled(self) -> State | None:
        """Return a state with a rescaled objective, or None if rescaling would gain little.

        Once reduced-cost fixing has fixed the variables with the largest costs of a wide objective,
        the remaining costs can be scaled up to where the solver tells them apart.
        """
        state = self.state
        if (
            not state.objective.is_wide
            or state.x is None
            or (state.context.reserve and state.needs_outside)
        ):
            return None
        program = self.after_fixing()
        finer = ScaledObjective.of(state.goal.objective, program, state.x)
        if finer.is_wide and finer.scale < _FINER * state.objective.scale:
            return None
        program = replace(program, implied=[*program.implied, *self.cuts])
        fresh = State(state.context, state.goal._replace(program=program), finer, state.x)
        gap = (state.bound - state.value) * finer.scale / state.objective.scale
        fresh.bound = min(fresh.bound, finer.value(state.x) + gap)
        fresh.bound_source = state.bound_source
        fresh.outside = finer.in_solver_units(state.objective.in_user_units(state.outside))
        return fresh

    def columns_of(self, arcs: Array) -> Array:
        """Return a graph as a vector of columns, with its other variables at their lower bounds."""
        program, (columns, children, sets, _) = self.program, self.program.families
        inside = np.vstack([arcs, np.zeros(len(arcs), dtype=bool)])[sets, children[:, None]]
        has_all = inside.sum(axis=1) == arcs.sum(axis=0)[children]
        x = np.where(program.own_columns & np.isfinite(program.lower), program.lower, 0)
        x[program.arc[arcs]] = x[columns[has_all & (inside | (sets == NONE)).all(axis=1)]] = 1
        return x

    def _decided_by(self, arcs: Array) -> Array | None:
        """Return the solution that these arcs determine, or None if it takes a solver to find one.

        The path variables are left for the recheck to fill in.
        """
        program, (columns, children, _, is_listed) = self.program, self.program.families
        undecided = program.own_columns & (program.lower < program.upper)
        paths = list(self.state.context.builder.paths.read.values())
        undecided[paths] = False
        if undecided.any():
            return None
        x = self.columns_of(arcs)
        has_every_set = x[columns[is_listed[children]]].sum() == is_listed.sum()
        is_within = ((program.lower <= x) | ~program.is_stated).all() and (x <= program.upper).all()
        return x if has_every_set and is_within else None

    @cached_property
    def _substitution(self) -> Substitution:
        return Substitution(self.program)

    def _point(self, x: Array) -> Answer:
        integer = rounded(self.program, x)
        is_structure = integer is not None and is_acyclic(integer[self.program.arc] > 0)
        at_root = self.duals is not None and x is self.duals.x
        reduced_costs = self.duals.reduced_costs if self.duals and at_root else None
        arcs = support(self.program, x)
        return Answer(x, arcs, integer is not None, is_structure, reduced_costs)


def _restricted(state: State, proposal: Proposal) -> tuple[Array, Array]:
    """Return the column bounds that close all other arcs, and fix the proposal's if it says so."""
    program = state.program
    lower, upper, allowed = program.lower.copy(), program.upper.copy(), proposal.arcs
    upper[program.arc[~allowed]] = 0
    if proposal.fixes_arcs:
        lower[program.arc[allowed & ~pruned_arcs(state.context.builder, allowed)]] = 1
    columns, children, sets, _ = program.families
    is_closed = np.vstack([~allowed, np.zeros(len(allowed), dtype=bool)])  # the last is for padding
    upper[columns[is_closed[sets, children[:, None]].any(axis=1)]] = 0
    upper[program.integer & ~program.is_stated] = 0
    return lower, upper


def _with_far_bounds(program: Program, objective: ScaledObjective, room: float) -> Program:
    """Replace the infinite bound of each continuous column with a cost, on its losing side.

    A safe dual bound needs finite column bounds. The new bound lies where that column alone would
    lose more than twice the gap `room`, so it removes no solution of interest.
    """
    columns = np.flatnonzero(continuous_columns(program) & (objective.cost != 0))
    if not (len(columns) and np.isfinite(room)):
        return program
    cost, lower, upper = objective.cost[columns], program.lower.copy(), program.upper.copy()
    far = objective.best_corner[columns] - 2 * room / cost - np.sign(cost)
    lower[columns] = np.where(np.isinf(lower[columns]) & (cost > 0), far, lower[columns])
    upper[columns] = np.where(np.isinf(upper[columns]) & (cost < 0), far, upper[columns])
    return replace(program, lower=lower, upper=upper)
