"""Incumbents from small solves.

A start is the optimum of the stated rows with the arcs held to one order of the nodes. So it
respects whatever the user has stated, and no cycle can occur.
"""

from time import perf_counter
from typing import Literal

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Program
from bcopt.solver import orders
from bcopt.solver.backend import Outcome, Request
from bcopt.solver.order_search import OrderSearch
from bcopt.solver.proof import Proof, Stop
from bcopt.solver.relaxation import WHOLE_LIMIT, Relaxation
from bcopt.solver.support import support

_LAST_RESORT = 5.0  # seconds past the limit, only while there is no structure at all
_FEW_PARENTS = 3  # to choose from, so that even the widest model is solved in that time
_RETRIES = 30  # of one start, while lazy rules or paths keep adding rows


class Starts:
    """Offers one proof the structures that restricted solves give."""

    def __init__(self, proof: Proof) -> None:
        self._proof, self._program = proof, proof.program
        self._tried: set[bytes] = set()
        self._search = OrderSearch.of(proof.program, proof.objective.cost)

    def suggested(self, arcs: Array) -> None:
        self._solve(arcs, "suggested arcs", exactly=True)

    def from_required_paths(self) -> None:
        """Try an order that begins where required paths do, which a relaxation is slow to find."""
        proof, program = self._proof, self._program
        read = proof.generator.builder.paths.read
        roots = sorted({u for (_, u, _), column in read.items() if program.lower[column] > 0})
        if roots and proof.backend.tighten:
            order = orders.by_gain(program, proof.objective.cost, roots)
            self._solve(orders.along(program, order), "an order for the required paths")

    def near(self, x: Array, kicks: int = 0) -> None:
        """Try the order that `x` suggests, or the best that a search from there finds."""
        proof = self._proof
        if proof.closed or not proof.backend.tighten:
            return
        with proof.journal.stopwatch.phase("starts"):
            order = orders.by_solution(self._program, x)
            if self._search is not None:
                order, worth = self._search.improve(order, kicks, proof.journal.stopwatch.deadline)
                if self._search.is_exact and not proof.is_promising(worth):
                    return
            allowed = orders.along(self._program, order)
            # Where a budget has dropped most nodes, the start is far smaller without them.
            arcs = support(self._program, x)
            linked = (arcs + arcs.T).sum(axis=0) > 0
            if self._search is None and proof.generator.builder.droppable and not linked.all():
                self._solve(allowed & linked & linked[:, None], "the linked nodes in one order")
                if proof.x is not None:
                    return
            if (allowed != (self._program.upper[self._program.arc] > 0)).any():
                self._solve(allowed, "one node order")

    def last_resort(self, suggestions: list[Array]) -> None:
        """Look for any structure, for a few seconds past the time limit."""
        proof, program = self._proof, self._program
        proof.journal.note("out of time with no structure, so looking for any")
        tries = [(arcs, True) for arcs in suggestions]
        by_gain = orders.along(program, orders.by_gain(program, proof.objective.cost))
        if by_gain.sum() > WHOLE_LIMIT and not len(program.families.columns):
            tries.append((_heaviest(program, proof.objective.cost, by_gain), False))
        tries.append((by_gain, False))
        if proof.root is not None:
            tries.append((orders.along(program, orders.by_solution(program, proof.root.x)), False))
        deadline = perf_counter() + _LAST_RESORT
        with proof.journal.stopwatch.phase("starts"):
            for allowed, exactly in tries:
                if proof.x is None:
                    self._until_accepted(_restricted(program, allowed, exactly), deadline, "first")

    def _solve(self, allowed: Array, title: str, exactly: bool = False) -> None:
        proof = self._proof
        if proof.closed or (key := np.packbits(allowed).tobytes()) in self._tried:
            return
        self._tried.add(key)
        deadline = perf_counter() + proof.seconds() / 2  # the proof keeps the other half
        proof.journal.note(f"a start, on {title}")
        with proof.journal.stopwatch.phase("starts"):
            self._until_accepted(_restricted(self._program, allowed, exactly), deadline, "quick")

    def _until_accepted(
        self, bounds: tuple[Array, Array], deadline: float, effort: Literal["quick", "first"]
    ) -> None:
        """Solve within some bounds, and again whenever the answer breaks a row not yet written."""
        proof, generated = self._proof, self._proof.generator.blocks
        relaxation = proof.relaxation(bounds, [self._program.constraints, proof.generator.required])
        for _ in range(_RETRIES):
            known = len(generated)
            outcome = self._best_within(relaxation, deadline, effort)
            if outcome.x is None or not proof.is_promising(outcome.bound):
                return
            accepted = proof.offer(outcome.x)
            if accepted or perf_counter() > deadline:
                return
            new = [*proof.separate(outcome.x), *generated[known:]]
            if not new:
                return
            relaxation.add(new)

    def _best_within(
        self, relaxation: Relaxation, deadline: float, effort: Literal["quick", "first"]
    ) -> Outcome:
        outcome = relaxation.solve(deadline - perf_counter())
        is_fractional = outcome.x is not None and self._proof.as_structure(outcome.x) is None
        if is_fractional and self._proof.is_promising(outcome.bound):
            request = Request(deadline - perf_counter(), effort=effort)
            whole = relaxation.run_whole(request, self._program.integer)
            outcome = whole._replace(bound=outcome.bound)
        if outcome.status == "interrupted":
            self._proof.offer(outcome.x)
            raise Stop("interrupted")
        return outcome


def _heaviest(program: Program, cost: Array, allowed: Array) -> Array:
    """Keep each node's few heaviest allowed arcs, those that are required, and the class's."""
    gains = np.where(allowed, cost[program.arc], -np.inf)
    kept = program.lower[program.arc] > 0
    np.put_along_axis(kept, np.argsort(-gains, axis=0)[:_FEW_PARENTS], True, axis=0)
    kept[len(program.max_parents) :] = True
    return kept & allowed


def _restricted(program: Program, allowed: Array, exactly: bool) -> tuple[Array, Array]:
    """Return the column bounds that leave only the allowed arcs, or exactly those."""
    lower, upper = program.lower.copy(), program.upper.copy()
    upper[program.arc[~allowed]] = 0
    if exactly:
        lower[program.arc[allowed]] = 1
    columns, children, sets, _ = program.families
    is_closed = np.vstack([~allowed, np.zeros(len(allowed), dtype=bool)])  # the last is for padding
    upper[columns[is_closed[sets, children[:, None]].any(axis=1)]] = 0
    lower[program.model_columns :] = upper[program.model_columns :] = 0
    return lower, upper
