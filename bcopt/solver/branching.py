"""Branching on arcs over the priced relaxation, for models too wide for an integer programme.

Every node's bound is a relaxation that the solver has proved, over all the columns. Unlike the
solver's own search, this one can price columns in and add rows at every node.
"""

import heapq
from itertools import count
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Program
from bcopt.solver.proof import Proof, Stop
from bcopt.solver.relaxation import WHOLE_LIMIT, Relaxation
from bcopt.solver.starts import Starts

# With fewer parent sets than the first left after fixing, the solver's own search is the faster.
# With fewer than the second, its general cuts still win on a long search, so it takes over.
_FEW_FAMILIES, _MANY_FAMILIES = 400, 2_500
_LONG_SEARCH = 500  # nodes
_STILL_GROWING = 0.5  # open nodes for each one explored; with fewer, the end is in sight
_CUT_ROUNDS = 1  # at a node whose answer is fractional; more cost more than the nodes they save
_NODES_PER_START, _KICKS = 10, 3  # this gives the order search about a tenth of the time
_NODES_PER_NOTE = 100
_FRACTIONAL = 1e-5
_LEAST_LOSS = 1e-6  # so that a side which loses nothing does not hide what the other loses


class _Decision(NamedTuple):
    """A column that is held at or above `value` if `up`, and else at or below it."""

    column: int
    up: bool
    value: float
    distance: float  # from the parent's answer


class _Node(NamedTuple):
    priority: tuple[float, int]
    bound: float
    decisions: tuple[_Decision, ...]


def suits_branching(proof: Proof) -> bool:
    if not (proof.backend.warm and proof.backend.tighten and proof.root is not None):
        return False
    rivals = proof.rivals()
    free = rivals.lower < rivals.upper
    only_families = rivals.families.covered.all() and not (free & ~_arcs_and_families(rivals)).any()
    many_families = free[rivals.families.columns].sum() > _FEW_FAMILIES
    return bool((only_families and many_families) or free.sum() > WHOLE_LIMIT)


def _arcs_and_families(program: Program) -> Array:
    """Mark those columns, and the ones that only serve the encoding."""
    marks = np.arange(program.width) >= program.model_columns
    marks[program.arc] = marks[program.families.columns] = True
    return marks


class Branching:
    """Always takes the open node with the best bound, so that the gap closes steadily."""

    def __init__(self, proof: Proof, relaxation: Relaxation, starts: Starts) -> None:
        self._proof, self._relaxation, self._starts = proof, relaxation, starts
        self._open: list[_Node] = []
        self._numbers = count()
        self._rivals, self._rivals_of = proof.rivals(), proof.value
        # What a unit step down or up has cost the bound, in all and how often (pseudocosts).
        self._losses = np.zeros((2, proof.program.width))
        self._tries = np.zeros((2, proof.program.width))
        self._generated = len(proof.generator.blocks)

    def run(self) -> None:
        """Search until the proof is closed, or the rest is better left to the integer rounds."""
        proof, journal, done = self._proof, self._proof.journal, 0
        proof.begin_round("branching on the relaxation")
        self._push(proof.bound, ())
        while self._open and not proof.closed and not self._is_better_left_to_the_solver(done):
            node = heapq.heappop(self._open)
            if not self._explore(node, with_start=done % _NODES_PER_START == 0):
                break
            journal.nodes += 1
            done += 1
            if not self._open and proof.x is None:
                raise Stop("infeasible")
            proof.lower_bound(self._open[0].bound if self._open else proof.value)
            if done % _NODES_PER_NOTE == 0:
                _, value, bound = proof.state()
                journal.note(
                    f"{done} nodes, {len(self._open)} open, incumbent {value:.10g}, "
                    f"bound {bound:.10g}"
                )
        proof.end_round("branching")

    def _is_better_left_to_the_solver(self, nodes: int) -> bool:
        if nodes < _LONG_SEARCH or len(self._open) < _STILL_GROWING * nodes:
            return False
        free = self._rivals.lower < self._rivals.upper
        families = free[self._rivals.families.columns].sum()
        return bool(families <= _MANY_FAMILIES and free.sum() <= WHOLE_LIMIT)

    def _explore(self, node: _Node, with_start: bool) -> bool:
        """Close a node or split it, and say whether either could be done."""
        proof, relaxation = self._proof, self._relaxation
        lower, upper = self._bounds(node.decisions)
        if (lower > upper).any():
            return True
        relaxation.narrow(lower, upper)
        for cut_round in count():
            relaxation.add(proof.generator.blocks[self._generated :])
            self._generated = len(proof.generator.blocks)
            outcome = relaxation.solve(proof.seconds(), quiet=True)
            if outcome.status in ("time_limit", "interrupted"):
                raise Stop(outcome.status)
            if (x := outcome.x) is None:
                return outcome.status == "infeasible"
            if cut_round == 0 and node.decisions:
                self._learn(node.decisions[-1], node.bound - outcome.bound)
            proof.offer(x)
            if not proof.is_promising(outcome.bound):
                self._drop(outcome.bound)
                return True
            column = self._choose(x)
            if column is not None and cut_round >= _CUT_ROUNDS:
                break
            found = proof.separate(x)
            relaxation.add(found, droppable=True)
            if not found and self._generated == len(proof.generator.blocks):
                break
        assert x is not None
        if column is None:
            return False
        if with_start:
            self._starts.near(x, _KICKS)
        below = np.floor(x[column])
        for up in (False, True):
            decision = _Decision(column, up, below + up, abs(below + up - x[column]))
            self._push(min(outcome.bound, node.bound), (*node.decisions, decision))
        return True

    def _drop(self, bound: float) -> None:
        """Keep the bound of a node that only a loosened gap closes, so that it is reported."""
        if self._proof.objective.floor(bound) > self._proof.value + self._proof.tolerance:
            self._push(bound, ())

    def _push(self, bound: float, decisions: tuple[_Decision, ...]) -> None:
        heapq.heappush(self._open, _Node((-bound, -next(self._numbers)), bound, decisions))

    def _bounds(self, decisions: tuple[_Decision, ...]) -> tuple[Array, Array]:
        if self._rivals_of < self._proof.value:
            self._rivals, self._rivals_of = self._proof.rivals(), self._proof.value
        program = self._rivals
        lower, upper = program.lower.copy(), program.upper.copy()
        for column, up, value, _ in decisions:
            if up:
                lower[column] = max(lower[column], value)
            else:
                upper[column] = min(upper[column], value)
        return lower, upper

    def _learn(self, decision: _Decision, loss: float) -> None:
        self._losses[int(decision.up), decision.column] += max(loss, 0) / decision.distance
        self._tries[int(decision.up), decision.column] += 1

    def _choose(self, x: Array) -> int | None:
        """Return the fractional column that should cost both sides most."""
        program, part = self._proof.program, x - np.floor(x)
        fractional = program.integer & (np.minimum(part, 1 - part) > _FRACTIONAL)
        if not fractional.any():
            return None
        # A component's own choices, such as which attributes to use, settle many arcs at once.
        own = np.flatnonzero(fractional & ~_arcs_and_families(program))
        arcs = program.arc[fractional[program.arc]]
        columns = next(kind for kind in (own, arcs, np.flatnonzero(fractional)) if len(kind))
        usual = (self._losses.sum(axis=1) + 1) / (self._tries.sum(axis=1) + 1)
        tries = self._tries[:, columns]
        rates = np.where(tries > 0, self._losses[:, columns] / np.maximum(tries, 1), usual[:, None])
        losses = np.maximum(rates * [part[columns], 1 - part[columns]], _LEAST_LOSS)
        return int(columns[losses.prod(axis=0).argmax()])
