"""Construction and rounding heuristics. Each proposes arcs, on which the engine solves a sub-MIP.

Most allow only the arcs that follow one order of the nodes, so that no cycle can occur. The sub-MIP
has the model's own constraints, so its solution respects whatever the user has asked.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bcopt.aliases import Array
from bcopt.graphs import strong_components
from bcopt.milp.builder import UserFunction
from bcopt.milp.model import short_name
from bcopt.milp.program import Program
from bcopt.parent_sets import NONE
from bcopt.solver.engine import Engine, Proposal
from bcopt.solver.recheck import support
from bcopt.solver.relaxation import INTEGER_LIMIT
from bcopt.solver.state import State
from bcopt.solver.user_parts import UserParts

_FEW_PARENTS = 3  # candidate parents of each node, so that the largest sub-MIP takes only seconds
_TIE_BREAK = 1e-3  # the weight of a node's outgoing arcs, to break ties in `_greedy`
_MOST_FAILURES = 2


class Suggestions:
    """The structures that were given as `start`, or to `m.suggest`."""

    def __init__(self, proposals: Sequence[Proposal]) -> None:
        self._proposals = proposals

    def propose(self, x: Array | None, is_thorough: bool) -> Iterator[Proposal]:
        yield from self._proposals if x is None else ()


class UserHeuristic:
    """A function that was given to `m.heuristic`."""

    def __init__(self, parts: UserParts, heuristic: UserFunction) -> None:
        self._parts, self._heuristic = parts, heuristic

    def propose(self, x: Array | None, is_thorough: bool) -> Iterator[Proposal]:
        for arcs in () if x is None else self._parts.structures(self._heuristic, x):
            yield Proposal(short_name(self._heuristic.function), arcs, fixes_arcs=True)


class Chain:
    """A first structure under required paths: one directed path through all the nodes.

    If its order extends the required ancestor relations, it contains every required path. In a
    model without family variables, this also proposes the order of Prim's algorithm, grown from the
    sources of those paths. The LP relaxation is slow to find such an order.
    """

    def __init__(self, state: State) -> None:
        self._state = state

    def propose(self, x: Array | None, is_thorough: bool) -> Iterator[Proposal]:
        state, program = self._state, self._state.program
        required, is_constant = program.ancestry.required, state.context.builder.is_constant
        if x is not None or state.x is not None or not program.ancestry.has_wanted_paths:
            return
        arcs, is_open, last = program.lower[program.arc] > 0, program.upper[program.arc] > 0, NONE
        for v in np.argsort(required.sum(axis=0), kind="stable").tolist():
            if last != NONE and is_open[last, v]:
                arcs[last, v] = True
            last = v if is_open[v].any() or not is_constant[v] else last
        yield Proposal("chain", arcs, fixes_arcs=True)
        if not len(program.families.columns):
            roots = np.flatnonzero((required & ~(program.lower[program.arc] > 0)).any(axis=1))
            yield Proposal(
                "chain",
                arcs_along(program, _order_by_gain(program, state.objective.cost, roots.tolist())),
            )


class OneOrder:
    """LP rounding: derive an order of the nodes from an answer, and allow the arcs that follow it.

    It stops for good after `_MOST_FAILURES` calls in a row without a better incumbent.
    """

    def __init__(self, state: State) -> None:
        self._state, self._failures = state, 0

    def propose(self, x: Array | None, is_thorough: bool) -> Iterator[Proposal]:
        state, program, value = self._state, self._state.program, self._state.value
        if x is None or self._failures == _MOST_FAILURES:
            return
        allowed, arcs = arcs_along(program, order_by_solution(program, x)), support(program, x)
        # If a budget leaves most nodes without arcs, the sub-MIP is far smaller without them.
        linked = (arcs + arcs.T).sum(axis=0) > 0
        if state.context.builder.droppable and not linked.all():
            yield Proposal("one_order", allowed & linked & linked[:, None])
        if state.value == value and (allowed != (program.upper[program.arc] > 0)).any():
            yield Proposal("one_order", allowed)
        self._failures = 0 if state.value > value else self._failures + 1


def last_resorts(engine: Engine, suggestions: Sequence[Proposal]) -> Iterator[Proposal]:
    """Yield proposals for a solve that has stopped with no structure, the quickest first."""
    program, cost = engine.program, engine.state.objective.cost
    yield from suggestions
    by_gain = arcs_along(program, _order_by_gain(program, cost))
    # Under a lazy rule or a limit on depth, even a feasible dense graph can be slow to find.
    if engine.state.context.builder.rules or program.depth_limits:
        yield Proposal("last_resort", _heaviest(program, cost, by_gain, 0))
    if by_gain.sum() > INTEGER_LIMIT and not len(program.families.columns):
        yield Proposal("last_resort", _heaviest(program, cost, by_gain, _FEW_PARENTS))
    yield Proposal("last_resort", by_gain)
    if engine.duals is not None:
        order = order_by_solution(program, engine.duals.x)
        yield Proposal("last_resort", arcs_along(program, order))


def _heaviest(program: Program, cost: Array, allowed: Array, count: int) -> Array:
    """Keep each node's `count` heaviest allowed arcs, those that are required, and the class's."""
    gains = np.where(allowed, cost[program.arc], -np.inf)
    kept = program.lower[program.arc] > 0
    np.put_along_axis(kept, np.argsort(-gains, axis=0)[:count], True, axis=0)
    kept[len(program.max_parents) :] = True
    return kept & allowed


def _order_by_gain(program: Program, cost: Array, roots: Sequence[int] = ()) -> Array:
    """Return the order in which Prim's algorithm grows a heaviest tree, from `roots` if given."""
    gain = cost[program.arc]
    columns, children, sets, _ = program.families
    if len(columns):
        poorest = np.full(len(gain), np.inf)
        np.minimum.at(poorest, children, cost[columns])
        family, place = np.nonzero(sets != NONE)
        worth = (cost[columns] - poorest[children])[family]
        np.maximum.at(gain, (sets[family, place], children[family]), worth)
    is_open = program.upper[program.arc] > 0
    return _greedy(program, np.where(is_open, gain - gain.min() + 1, 0), grow=True, roots=roots)


def order_by_solution(program: Program, x: Array) -> Array:
    """Return an order whose backward arcs have little weight in `x`: a greedy feedback arc set."""
    return _greedy(program, x[program.arc], grow=False)


def arcs_along(program: Program, order: Array) -> Array:
    """Return the open arcs that follow an order, and those that can lie on no cycle."""
    place = np.argsort(order)
    backwards = place[:, None] > place
    return (program.upper[program.arc] > 0) & ~(_on_a_cycle(program) & backwards)


def _on_a_cycle(program: Program) -> Array:
    labels = strong_components(program.upper[program.arc] > 0)
    return labels[:, None] == labels


def _greedy(program: Program, weight: Array, grow: bool, roots: Sequence[int] = ()) -> Array:
    """Build an order greedily, always choosing among the nodes whose required parents are placed.

    With `grow`, the next node is the one with the heaviest arc from the placed nodes, as in Prim's
    algorithm. Otherwise it is the one with the least incoming weight from the unplaced nodes.
    """
    required, weight = program.lower[program.arc] > 0, weight * _on_a_cycle(program)
    waiting, into, out = required.sum(axis=0), weight.sum(axis=0), weight.sum(axis=1)
    attraction = np.zeros(len(weight))
    attraction[np.flatnonzero(program.max_parents == 0)] = np.inf  # such a node must be a root
    attraction[list(roots)] = np.inf
    order, left = [], np.ones(len(weight), dtype=bool)
    while left.any():
        ready = np.flatnonzero(left & (waiting == waiting[left].min()))
        v = ready[np.argmax((attraction if grow else _TIE_BREAK * out - into)[ready])]
        order.append(v)
        left[v] = False
        waiting, into, out = waiting - required[v], into - weight[v], out - weight[:, v]
        attraction = np.maximum(attraction, weight[v])
    return np.array(order)
