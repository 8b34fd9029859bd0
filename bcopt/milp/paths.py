"""The linearised Boolean powers of the adjacency matrix, and reachability (transitive closure).

Only zero against non-zero matters, so a product is an AND and a sum is an OR. Once the arcs are
binary, the constraints force these variables to 0 or 1. Each method here writes a few of the
constraints, and never the same one twice. A complete model writes them all, and a solve generates
only those that its answers violate.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt import graphs, limits
from bcopt.aliases import Array
from bcopt.milp.columns import ColumnRegister, IndexedColumns
from bcopt.milp.program import ZERO, Constraints, Inequality

ANY_LENGTH = 0  # in place of a power's k, it means R
ACYCLIC = "acyclic"  # the name of the constraints R[v, v] = 0


class Paths:
    """Keeps the variables `power[k, u, v]`, `reach[u, v]` and `step[k, u, w, v]` on `block`.

    With `by_powers`, R is the OR of the powers. Otherwise it comes from R = A + R A, which has
    one solution in an acyclic graph and takes a factor of n fewer constraints.
    """

    def __init__(
        self, register: ColumnRegister, block: Any, arc: Array, by_powers: bool, eager: bool
    ) -> None:
        self.by_powers = by_powers
        self.read: dict[tuple[int, int, int], int] = {}  # the columns that components have read
        self._arc, self._nodes = arc, len(arc)
        self._power, self._reach, self._step = (
            IndexedColumns(register, block, name, integer=False, eager=eager)
            for name in ("power", "reach", "step")
        )
        self._written: set[Hashable] = set()
        self._pending: dict[str, list[Inequality]] = defaultdict(list)
        self._count = 0

    def variable(self, k: int, u: int, v: int) -> Any:
        """Return P[k, u, v] for k ≥ 2, or R[u, v]. It is binary, so that it is rounded."""
        self.read[k, u, v] = self._walk(k, u, v)
        is_reach = k == ANY_LENGTH
        variable = self._reach.variable((u, v)) if is_reach else self._power.variable((k, u, v))
        variable.domain = pyo.Binary
        return variable

    def true_values(self, arcs: Array) -> Array:
        """Return the true value of each variable in `read`, for an acyclic adjacency matrix."""
        lengths = {k for k, _, _ in self.read}
        matrices = {ANY_LENGTH: graphs.reach(arcs)} if ANY_LENGTH in lengths else {}
        power = step = arcs.astype(np.float32)
        for k in range(2, max(lengths) + 1):
            power = np.minimum(power @ step, 1)
            if k in lengths:
                matrices[k] = power > 0
        return np.array([matrices[k][u, v] for k, u, v in self.read], dtype=float)

    def take_constraints(self) -> dict[str, Constraints]:
        """Return the constraints written since the last call, by their name in the model."""
        pending, self._pending = self._pending, defaultdict(list)
        blocks = {name: Constraints.at_most(constraints) for name, constraints in pending.items()}
        if ACYCLIC in blocks:
            blocks[ACYCLIC] = blocks[ACYCLIC]._replace(lower=blocks[ACYCLIC].upper)
        return blocks

    def forbid_cycle(self, cycle: Sequence[int]) -> None:
        """Write the constraints by which the powers rule out one cycle."""
        self.follow([*cycle, cycle[0]])
        self._no_return(cycle[0])

    def follow(self, walk: Sequence[int]) -> None:
        """Write the lower bounds by which a walk of k arcs forces P[k] = 1 between its ends."""
        for k, (w, v) in enumerate(pairwise(walk[1:]), 1):
            self._extend(k, walk[0], w, v)

    def raise_reach(self, path: Sequence[int]) -> None:
        """Write the lower bounds by which a path forces R = 1 between its ends."""
        if self.by_powers:
            self.follow(path)
            self._reach_from_power(len(path) - 1, path[0], path[-1])
            return
        self._reach_from_power(1, path[0], path[1])
        for w, v in pairwise(path[1:]):
            self._extend(ANY_LENGTH, path[0], w, v)

    def bound_above(self, k: int, u: int, v: int, arcs: Array) -> None:
        """Write the upper bounds on P[k, u, v] or R[u, v], back along the marked `arcs`."""
        waiting, seen = [(k, v)], {(k, v)}
        while waiting:
            k, v = waiting.pop()
            if k == ANY_LENGTH and self.by_powers:
                self._reach_from_any_power(u, v)
                earlier = [(length, v) for length in range(2, self._nodes)]
            else:
                shorter = max(k - 1, ANY_LENGTH)
                self._last_step(shorter, u, v)
                tails = np.flatnonzero(arcs[:, v]).tolist() if shorter != 1 else []
                earlier = [(shorter, w) for w in tails if w != u]
            waiting += (each for each in earlier if each not in seen)
            seen.update(earlier)

    def write_acyclicity(self) -> None:
        """Write all the constraints of R[v, v] = 0."""
        for u in range(self._nodes):
            self._extend_all(range(1, self._nodes), u)
            self._no_return(u)

    def write_what_was_read(self) -> None:
        """Write all the constraints that define the variables that components have read."""
        longest: dict[int, int] = defaultdict(int)  # the highest power needed from each source
        for_reach = self._nodes - 1 if self.by_powers else 1
        for k, u, _ in self.read:
            longest[u] = max(longest[u], for_reach if k == ANY_LENGTH else k)
        for u, k in longest.items():
            self._extend_all(range(1, k), u)
        for k, u, v in self.read:
            self.bound_above(k, u, v, self._arc != ZERO)
            if k == ANY_LENGTH and self.by_powers:
                for length in range(1, self._nodes):
                    self._reach_from_power(length, u, v)
            elif k == ANY_LENGTH and self._is_new(("source", u)):
                self._extend_all([ANY_LENGTH], u)
                for head in np.flatnonzero(self._arc[u]).tolist():
                    self._reach_from_power(1, u, head)

    def _walk(self, k: int, u: int, v: int) -> int:
        """Return the column of A[u, v], R[u, v] or P[k, u, v]."""
        if k == 1:
            return int(self._arc[u, v])
        return self._reach.column((u, v)) if k == ANY_LENGTH else self._power.column((k, u, v))

    def _tails(self, k: int, u: int, v: int) -> list[int]:
        """List the nodes w from which an arc into v can extend a walk of k arcs from u."""
        tails = self._arc[:, v] != ZERO
        tails[u] = False
        return np.flatnonzero(tails & (self._arc[u] != ZERO) if k == 1 else tails).tolist()

    def _extend_all(self, lengths: Sequence[int], u: int) -> None:
        for k in lengths:
            for v in range(self._nodes):
                if k == ANY_LENGTH and v == u:  # R[u, u] has no variable
                    continue
                for w in self._tails(k, u, v):
                    self._extend(k, u, w, v)

    def _extend(self, k: int, u: int, w: int, v: int) -> None:
        """Write one of these constraints.

        power_lower:  P[k + 1, u, v] ≥ P[k, u, w] + A[w, v] − 1,  where P[1] is A
        reach_lower:  R[u, v] ≥ R[u, w] + A[w, v] − 1
        """
        if self._is_new(("extend", k, u, w, v)):
            name, length = ("reach_lower", k) if k == ANY_LENGTH else ("power_lower", k + 1)
            longer = self._walk(length, u, v)
            self._write(name, [self._walk(k, u, w), self._arc[w, v], longer], [1, 1, -1], 1)

    def _no_return(self, v: int) -> None:
        """acyclic:  Σ_k P[k, v, v] = 0, which is R[v, v] = 0."""
        if self._is_new(("no return", v)):
            returns = [self._walk(k, v, v) for k in range(2, self._nodes + 1)]
            self._write(ACYCLIC, returns, [1] * len(returns), 0)

    def _reach_from_power(self, k: int, u: int, v: int) -> None:
        """reach_lower:  R[u, v] ≥ P[k, u, v]."""
        if self._is_new(("reach", k, u, v)):
            columns = [self._walk(k, u, v), self._walk(ANY_LENGTH, u, v)]
            self._write("reach_lower", columns, [1, -1], 0)

    def _reach_from_any_power(self, u: int, v: int) -> None:
        """reach_upper:  R[u, v] ≤ Σ_k P[k, u, v]."""
        if self._is_new(("any power", u, v)):
            powers = [self._walk(k, u, v) for k in range(1, self._nodes)]
            self._write_at_most_sum("reach_upper", self._walk(ANY_LENGTH, u, v), powers)

    def _last_step(self, k: int, u: int, v: int) -> None:
        """Write that a walk into v ends with some arc.

        power_upper:  P[k + 1, u, v] ≤ Σ_w step[k, u, w, v]
        reach_upper:  R[u, v] ≤ A[u, v] + Σ_w step[0, u, w, v]
        step_upper:   step[k, u, w, v] ≤ P[k, u, w], or R[u, w];  step[k, u, w, v] ≤ A[w, v]
        """
        if not self._is_new(("last step", k, u, v)):
            return
        steps = []
        for w in self._tails(k, u, v):
            steps.append(step := self._step.column((k, u, w, v)))
            for limit in (self._walk(k, u, w), self._arc[w, v]):
                self._write_at_most_sum("step_upper", step, [limit])
        if k == ANY_LENGTH:
            self._write_at_most_sum("reach_upper", self._walk(k, u, v), [self._arc[u, v], *steps])
        else:
            self._write_at_most_sum("power_upper", self._walk(k + 1, u, v), steps)

    def _write_at_most_sum(self, name: str, column: int, others: list[int]) -> None:
        self._write(name, [column, *others], [1] + [-1] * len(others), 0)

    def _write(self, name: str, columns: list[int], coefficients: list[int], limit: int) -> None:
        self._count += 1
        remedy = "Read m.reach or m.power from fewer source nodes, or use acyclicity='auto'."
        limits.check(self._count, limits.CONSTRAINTS, "constraints for paths", remedy)
        self._pending[name].append((columns, coefficients, limit))

    def _is_new(self, key: Hashable) -> bool:
        is_new = key not in self._written
        self._written.add(key)
        return is_new
