"""The state of one objective's solve: its incumbent, its bound, and the rows found so far."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.clock import announce
from bcopt.milp.program import Constraints, Objective, Program
from bcopt.solver import cuts, path_rows, recheck
from bcopt.solver.backend import Backend, Outcome, Request
from bcopt.solver.clusters import Clusters
from bcopt.solver.duals import optimal_face, without_losers
from bcopt.solver.generation import RowGenerator
from bcopt.solver.journal import Journal
from bcopt.solver.objective import ScaledObjective
from bcopt.solver.relaxation import NOT_PRICED, Duals, Relaxation
from bcopt.solver.subproblem import Subproblem
from bcopt.solver.substitution import Substitution
from bcopt.solver.support import support
from bcopt.structure import is_acyclic

_ABSOLUTE, _RELATIVE = 1e-6, 1e-13  # values this close, in the solver's units, are tied
_POLISHES = 20  # times that a lazy rule may send one structure's continuous values back


class Stop(Exception):
    """The solve has ended, with this status."""


class Tools(NamedTuple):
    """What all the proofs of one solve share."""

    backend: Backend
    journal: Journal
    generator: RowGenerator


class Proof:
    """The incumbent and the bound of one objective, both in the solver's units."""

    def __init__(self, program: Program, objective: Objective, tools: Tools) -> None:
        self.program = program
        self.backend, self.journal, self.generator = self.tools = tools
        self.objective = ScaledObjective.of(objective, program)
        self.x: Array | None = None
        self.value, self.bound = -np.inf, float(self.objective.cost @ self._best_corner())
        self.root: Duals | None = None  # the latest optimal relaxation of the whole program
        self.cuts: list[Constraints] = []
        self.relaxation_bounds: list[float] = []
        self.progress: list[tuple[float, float, float]] = []
        self.rounds: list[tuple[str, float, float, float, int]] = []
        self.saw_cycle = self._in_round = False
        self._counted = self.journal.cuts.total()
        self._groups = _pricing_groups(program)
        self._substitution = Substitution(program)
        self._has_continuous = bool(recheck.continuous_columns(program).any())

    @property
    def tolerance(self) -> float:
        return _ABSOLUTE + _RELATIVE * (0 if self.x is None else abs(self.value))

    @property
    def allowed_gap(self) -> float:
        if self.x is None:
            return 0.0
        size = abs(self.objective.in_user_units(self.value)) * self.objective.scale
        return self.backend.gap * size

    @property
    def closed(self) -> bool:
        return not self.is_promising(self.bound)

    @property
    def checks_at_once(self) -> bool:
        """Whether `offer` needs neither a solver nor a user's code, as inside a callback."""
        return not (self._has_continuous or self.generator.builder.rules)

    def is_promising(self, bound: float) -> bool:
        return self.objective.floor(bound) > self.value + self.tolerance + self.allowed_gap

    def seconds(self) -> float:
        """Return the time that is left, or stop if there is none."""
        if (remaining := self.journal.stopwatch.remaining) <= 0:
            raise Stop("time_limit")
        return remaining

    def offer(self, x: Array | None, polish: bool = False) -> bool:
        """Keep `x` if it is the best structure so far, and say whether it is one at all."""
        if x is None or (x := self.as_structure(x)) is None:
            return False
        if (x := self._meeting_every_row(self.generator.with_true_paths(x), polish)) is None:
            return False
        if (value := float(self.objective.cost @ x)) > self.value:
            self.x, self.value = x, value
            self.record()
        return True

    def as_structure(self, x: Array) -> Array | None:
        """Return `x` rounded, if it is whole and acyclic."""
        whole = recheck.rounded(self.program, x)
        return whole if whole is not None and is_acyclic(whole[self.program.arc] > 0) else None

    def separate(self, x: Array) -> list[Constraints]:
        """Let the generator write the rows that `x` breaks, and return the violated cuts."""
        program, paths, tighten = self.program, self.generator.builder.paths, self.backend.tighten
        with self.journal.stopwatch.phase("separation"):
            is_whole = recheck.rounded(program, x) is not None
            is_structure = is_whole and self.as_structure(x) is not None
            self.saw_cycle |= is_whole and not is_structure
            self.generator.add_path_rows(x, is_structure, with_cuts=tighten)
            found = {}
            if not is_structure:
                self.generator.add_user_cuts(x)
                # On its own, an encoding gets cuts only if nothing else can remove a cycle.
                if tighten or (is_whole and not paths.by_powers):
                    found = self._acyclicity_cuts(x)
            if tighten and paths.read:
                rows = list(path_rows.reach_cuts(paths, program.arc, support(program, x), x))
                found |= {"reach": Constraints.at_most(rows)} if rows else {}
        self.journal.cuts.update({kind: rows.height for kind, rows in found.items()})
        return list(found.values())

    def model_rows(self) -> list[Constraints]:
        return [self.program.constraints, *self.program.implied, *self.generator.blocks]

    def relaxation(self, bounds: tuple[Array, Array], blocks: list[Constraints]) -> Relaxation:
        cost = self.objective.cost
        return Relaxation(
            self.backend, self.journal, cost, bounds, blocks, self._groups, self._substitution
        )

    def subproblem(self, bounds: tuple[Array, Array], blocks: list[Constraints]) -> Subproblem:
        return Subproblem(self.backend, self.journal, self.objective.cost, bounds, blocks)

    def rivals(self) -> Program:
        """Return the program without the integer steps that would lose to the incumbent."""
        program, cost, corner = self.program, self.objective.cost, self._best_corner()
        if self.x is None:
            return program
        if (root := self.root) is not None:
            room = root.bound - self.value + self.tolerance + _RELATIVE * np.abs(cost).max()
            program = without_losers(program, root.x, root.reduced_costs, room)
        best = cost @ corner
        room = best - self.value + self.tolerance + _RELATIVE * abs(best)
        return without_losers(program, corner, cost, room)

    def optima(self) -> Program:
        """Return the program whose solutions are as good as the incumbent."""
        program = self.rivals() if self.backend.tighten else self.program
        implied, root = [*program.implied, *self.cuts], self.root
        assert self.x is not None
        if root and root.bound <= self.value + self.tolerance and self.backend.tighten:
            face, tight_rows = optimal_face(program, root, 2 * self.tolerance)
            if _lies_on(face, tight_rows, self.x):
                program, implied = face, [*implied, tight_rows]
        cost = np.where(program.lower < program.upper, self.objective.cost, 0)
        columns, least = np.flatnonzero(cost), cost @ self.x - self.tolerance
        level = Constraints.of([len(columns)], columns, cost[columns], least, np.inf)
        return replace(
            program, constraints=Constraints.stack([program.constraints, level]), implied=implied
        )

    def settle(self, outcome: Outcome) -> None:
        """Take the bound of a run on the whole program, and stop if that run was the last."""
        if outcome.status == "infeasible":
            # Cuts and fixing remove nothing that beats the incumbent.
            self.bound = self.value
            raise Stop("infeasible" if self.x is None else "optimal")
        self.lower_bound(outcome.bound)
        if outcome.status in ("time_limit", "interrupted"):
            raise Stop(outcome.status)

    def lower_bound(self, bound: float) -> None:
        if -np.inf < bound and (bound := max(self.objective.floor(bound), self.value)) < self.bound:
            self.bound = bound
            self.record()

    def begin_round(self, title: str) -> None:
        self._in_round = True
        self.journal.note(f"round {len(self.rounds) + 1}, {title}")

    def end_round(self, kind: str) -> None:
        self._in_round = False
        added, self._counted = self.journal.cuts.total() - self._counted, self.journal.cuts.total()
        seconds, value, bound = self.state()
        self.rounds.append((kind, seconds, value, bound, added))
        self.journal.note(f"incumbent {value:.10g}, bound {bound:.10g}, {added} cuts added")

    def end_last_round(self) -> None:
        """Record a round that was cut short, or rows that starts have found since the last."""
        if self._in_round:
            self.end_round("unfinished")
        elif self.journal.cuts.total() > self._counted:
            self.end_round("starts")

    def state(self) -> tuple[float, float, float]:
        """Return the seconds so far, and the incumbent and the bound in the user's units."""
        convert = self.objective.in_user_units
        value = np.nan if self.x is None else convert(self.value)
        return self.journal.seconds, value, convert(max(self.bound, self.value))

    def record(self) -> None:
        self.progress.append(self.state())
        announce("incumbent {1:.10g}, bound {2:.10g}".format(*self.progress[-1]))

    @cached_property
    def _clusters(self) -> Clusters:
        return Clusters(self.program.families)

    def _acyclicity_cuts(self, x: Array) -> dict[str, Constraints]:
        program, root = self.program, self.root
        found = cuts.separate(program, self._clusters, x)
        on_arcs_alone = self.backend.tighten and not len(program.families.columns)
        if on_arcs_alone and "subset" in found and root is not None and x is root.x:
            tied = cuts.tied_subsets(program, x, root.reduced_costs)
            found["subset"] = Constraints.stack([found["subset"], tied])
        return found

    def _best_corner(self) -> Array:
        """Return the best values within the bounds, whatever the rows say."""
        cost, program = self.objective.cost, self.program
        return np.where(cost > 0, program.upper, np.where(cost < 0, program.lower, 0))

    def _meeting_every_row(self, x: Array, polish: bool) -> Array | None:
        """Recheck a structure against the bounds, the rows and the lazy rules."""
        program, generator = self.program, self.generator
        if ((x < program.lower) | (x > program.upper)).any():
            return None
        for _ in range(_POLISHES if self._has_continuous else 1):
            longer, blocks = generator.with_products(x), [program.constraints, generator.required]
            if polish or any(recheck.broken_rows(rows, longer).any() for rows in blocks):
                best = recheck.polished(
                    program, Constraints.stack(blocks), longer, self._solve_linear
                )
                if best is None:
                    return None
                x = best[: program.width]
            if generator.accepts(x):
                return x
        return None

    def _solve_linear(self, bounds: tuple[Array, Array], rows: Constraints) -> Outcome:
        outcome = self.subproblem(bounds, [rows]).run_once(Request(np.inf, quiet=True))
        if outcome.status in ("unbounded", "interrupted"):
            raise Stop(outcome.status)
        return outcome


def _pricing_groups(program: Program) -> Array:
    """Give each arc and family its child. The arcs of a covered child follow its families."""
    groups, families = np.full(program.width, NOT_PRICED, dtype=np.int16), program.families
    groups[program.arc] = np.where(families.covered, NOT_PRICED, np.arange(len(program.arc)))
    groups[families.columns] = np.where(
        families.covered[families.children], families.children, NOT_PRICED
    )
    return groups


def _lies_on(face: Program, tight_rows: Constraints, x: Array) -> bool:
    """Say whether rounding has left `x` on a face, as far as its stated columns show."""
    stated = slice(face.model_columns)
    within = (face.lower[stated] <= x[stated]).all() and (x[stated] <= face.upper[stated]).all()
    known = tight_rows.per_row(tight_rows.matrix.indices >= face.model_columns) == 0
    return bool(within and not (recheck.broken_rows(tight_rows, x) & known).any())
