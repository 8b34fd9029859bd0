"""Branch and cut: the three kinds of part, and the one loop that they all run in.

A *separator* finds constraints that a point breaks. A *heuristic* proposes arcs to look among.
A *closer* brings the bound down to the incumbent. The engine knows none of them by name:
`solve.parts_for` lists them.

HiGHS has no lazy constraints, and it re-solves only a linear programme warmly. So every kind of
solve here is a series of rounds: solve, offer the answer, separate it, and solve again.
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
from bcopt.milp.program import Constraints, Program
from bcopt.solver.backends import Backend, Outcome, Request
from bcopt.solver.journal import Stop
from bcopt.solver.numerics import ScaledObjective, continuous_columns
from bcopt.solver.recheck import as_structure, rounded, support
from bcopt.solver.relaxation import Cuts, Duals, Relaxation, Substitution, without_losers
from bcopt.solver.state import State

_RETRIES = 30  # of one start, while lazy rules or paths keep adding constraints
_ROUNDING = 1e-13  # of a bound, or of the largest cost: a loss so small fixes no column
_FINER = 100  # a fresh start pays if its scale is so many times finer


class Point(NamedTuple):
    """A solver's answer."""

    x: Array
    arcs: Array  # the value of each, or 0 if that is noise
    is_integer: bool
    is_structure: bool  # integer and acyclic
    reduced_costs: Array | None  # at the root's relaxation


class Proposal(NamedTuple):
    """Arcs among which the solver is to find a structure, or with `exactly` all of them."""

    title: str
    arcs: Array
    exactly: bool = False


class Separator(Protocol):
    # Whether its constraints are the model's own, and so must stay. Otherwise they are cuts: they
    # hold for every structure, and are dropped when they go slack.
    required: bool

    def separate(self, point: Point) -> Iterable[Cuts]:
        """Yield constraints that the point breaks."""


class Heuristic(Protocol):
    def propose(self, x: Array | None, effort: int) -> Iterable[Proposal]:
        """Yield proposals near an answer, or before any if `x` is None.

        `effort` is how many random restarts the engine can afford.
        """


class Closer(Protocol):
    phase: str  # under which `Solution.timings` counts it

    def applies(self, engine: "Engine") -> bool:
        """Say whether to run now, with the gap still open."""

    def close(self, engine: "Engine") -> None:
        """Offer structures and tighten the bound, until the gap is closed or another should try."""


class Parts(NamedTuple):
    separators: Sequence[Separator]
    heuristics: Sequence[Heuristic]
    closers: Sequence[Closer]


class Engine:
    """Runs the parts on one state."""

    def __init__(self, state: State, parts: Parts) -> None:
        self.state, self.parts = state, parts
        self.program, self.journal = state.program, state.journal
        self.root: Relaxation | None = None  # of the whole program
        self.duals: Duals | None = None  # its latest optimum
        self.cuts: list[Constraints] = []  # those that an integer programme should start with
        self._generated = state.context.generated
        self._tried: set[bytes] = set()

    def rounds(
        self, solve: Callable[[], Outcome], add: Callable[[list[Cuts]], None]
    ) -> Iterator[tuple[Outcome, Array | None]]:
        """Solve, offer and separate, until an answer breaks nothing or the caller has enough.

        Each outcome is yielded before it is separated, with its structure if that was accepted.
        """
        while True:
            known, outcome = len(self._generated), solve()
            yield outcome, self.state.offer(outcome.x)
            if outcome.x is None:
                return
            cuts = self.separate(outcome.x)
            if not cuts and len(self._generated) == known:
                return
            add(cuts)

    def separate(self, x: Array) -> list[Cuts]:
        """Run every separator. Keep what the model requires, and return the cuts."""
        with self.journal.stopwatch.phase("separation"):
            point, cuts = self._point(x), list[Cuts]()
            self.state.context.saw_cycle |= point.is_integer and not point.is_structure
            for separator in self.parts.separators:
                for found in separator.separate(point):
                    self.journal.cuts[found.kind] += found.constraints.height
                    if separator.required:
                        self._generated.append(found.constraints)
                    else:
                        cuts.append(found)
        return cuts

    def keep(self, cuts: list[Cuts]) -> None:
        """Keep cuts for the integer programmes to come."""
        self.cuts += [each.constraints for each in cuts]

    def run_heuristics(self, x: Array | None = None, effort: int = 0) -> None:
        with self.journal.stopwatch.phase("starts"):
            for heuristic in self.parts.heuristics:
                for proposal in () if self.state.closed else heuristic.propose(x, effort):
                    self.try_out(proposal)

    def try_out(self, proposal: Proposal) -> None:
        """Offer the best structure that a proposal allows, unless it has been tried."""
        if self.state.closed or (key := np.packbits(proposal.arcs).tobytes()) in self._tried:
            return
        self._tried.add(key)
        deadline = clock() + self.time_left() / 2  # the proof keeps the other half
        self.journal.note(f"a start, on {proposal.title}")
        with self.journal.stopwatch.phase("starts"):
            status = self.complete(proposal, self.state.backend, deadline, "quick")
        if status == "infeasible" and proposal.exactly:
            self.journal.note(
                "that start is ignored: it breaks a constraint, or holds what no optimum needs"
            )

    def complete(
        self,
        proposal: Proposal,
        backend: Backend,
        deadline: float,
        effort: Literal["quick", "first"],
    ) -> str:
        """Solve the model's own constraints on a proposal's arcs, and return the last status."""
        program, state = self.program, self.state
        blocks = [program.constraints, state.context.rules.constraints]
        relaxation = self.relaxation(_restricted(program, proposal), blocks, backend=backend)

        def solve() -> Outcome:
            outcome = relaxation.solve(deadline - clock())
            is_fractional = outcome.x is not None and as_structure(program, outcome.x) is None
            if is_fractional and state.is_promising(outcome.bound):
                request = Request(deadline - clock(), effort=effort)
                integer = relaxation.run_integer(request, program.integer)
                return integer._replace(bound=outcome.bound)
            return outcome if state.is_promising(outcome.bound) else outcome._replace(x=None)

        for outcome, accepted in islice(self.rounds(solve, relaxation.add_cuts), _RETRIES):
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
            self.journal,
            state.objective.cost if cost is None else cost,
            bounds,
            blocks,
            self._substitution,
            self._generated,
            safe=state.exact,
        )

    def model_constraints(self) -> list[Constraints]:
        return [self.program.constraints, *self.program.implied, *self._generated]

    def time_left(self) -> float:
        """Return the seconds that are left, or stop if there are none or the target is reached."""
        if self.target is not None and self.state.value >= self.target:
            raise Stop("objective_target")
        return self.journal.time_left()

    @property
    def target(self) -> float | None:
        """The value, in the solver's units, at which the user wants the solve to stop."""
        objective, target = self.state.objective, self.state.context.backend.target
        if target is None or self.journal.stage > 1:
            return None
        return (target - objective.shift) * objective.scale

    def rivals(self, margin: float = 0.0) -> Program:
        """Return the program without the steps that would fall `margin` short of the incumbent."""
        program, state, objective = self.program, self.state, self.state.objective
        if state.x is None:
            return program
        least = state.value - state.tolerance - margin
        if (duals := self.duals) is not None:
            room = duals.bound - least + _ROUNDING * np.abs(objective.cost).max()
            program = without_losers(program, duals.x, duals.reduced_costs, room)
        room = objective.ceiling - least + _ROUNDING * abs(objective.ceiling)
        program = without_losers(program, objective.corner, objective.cost, room)
        return _with_far_bounds(program, objective, room) if state.exact else program

    def narrowed(self) -> State | None:
        """Return a fresh state without the costs that are settled, if that sees the rest better."""
        state = self.state
        if not state.objective.is_wide or state.x is None:
            return None
        program = self.rivals()
        finer = ScaledObjective.of(state.goal.objective, program, state.x)
        if finer.is_wide and finer.scale < _FINER * state.objective.scale:
            return None
        program = replace(program, implied=[*program.implied, *self.cuts])
        fresh = State(state.context, state.goal._replace(program=program), finer)
        gap = (state.bound - state.value) * finer.scale / state.objective.scale
        fresh.bound = min(fresh.bound, finer.value(state.x) + gap)
        fresh.adopt(state.x)
        return fresh

    @cached_property
    def _substitution(self) -> Substitution:
        return Substitution(self.program)

    def _point(self, x: Array) -> Point:
        integer = rounded(self.program, x)
        is_structure = integer is not None and is_acyclic(integer[self.program.arc] > 0)
        at_root = self.duals is not None and x is self.duals.x
        reduced_costs = self.duals.reduced_costs if self.duals and at_root else None
        arcs = support(self.program, x)
        return Point(x, arcs, integer is not None, is_structure, reduced_costs)


def _restricted(program: Program, proposal: Proposal) -> tuple[Array, Array]:
    """Return the column bounds that leave only the proposal's arcs, or exactly those."""
    lower, upper, allowed = program.lower.copy(), program.upper.copy(), proposal.arcs
    upper[program.arc[~allowed]] = 0
    if proposal.exactly:
        lower[program.arc[allowed]] = 1
    columns, children, sets, _ = program.families
    is_closed = np.vstack([~allowed, np.zeros(len(allowed), dtype=bool)])  # the last is for padding
    upper[columns[is_closed[sets, children[:, None]].any(axis=1)]] = 0
    lower[program.model_columns :] = upper[program.model_columns :] = 0
    return lower, upper


def _with_far_bounds(program: Program, objective: ScaledObjective, room: float) -> Program:
    """Bound each priced continuous column where it would lose twice the `room`.

    A safe bound needs both ends of a column, and the end that the costs shun is often open.
    """
    columns = np.flatnonzero(continuous_columns(program) & (objective.cost != 0))
    if not (len(columns) and np.isfinite(room)):
        return program
    cost, lower, upper = objective.cost[columns], program.lower.copy(), program.upper.copy()
    far = objective.corner[columns] - 2 * room / cost - np.sign(cost)
    lower[columns] = np.where(np.isinf(lower[columns]) & (cost > 0), far, lower[columns])
    upper[columns] = np.where(np.isinf(upper[columns]) & (cost < 0), far, upper[columns])
    return replace(program, lower=lower, upper=upper)
