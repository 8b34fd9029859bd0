"""The heuristics: each proposes arcs, among which the solver then finds a start.

Most hold the arcs to one order of the nodes, so that no cycle can occur. The solver still answers
the model's own constraints there, so a start respects whatever the user has asked.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.graphs import strong_components
from bcopt.limits import clock
from bcopt.milp.builder import UserFunction
from bcopt.milp.model import short_name
from bcopt.milp.program import Program
from bcopt.parent_sets import NONE
from bcopt.solver.engine import Engine, Proposal
from bcopt.solver.recheck import support
from bcopt.solver.relaxation import INTEGER_LIMIT
from bcopt.solver.state import State
from bcopt.solver.user_parts import UserParts

_FEW_PARENTS = 3  # to choose from, so that even the largest model is solved in a few seconds
_TIE_BREAK = 1e-3  # of a node's outgoing weight, among nodes that give up as little
_IMPROVEMENT = 1e-6  # in the solver's units; less is rounding
_KICK = 3  # nodes that are moved at random to leave a local optimum


class Suggestions:
    """The structures that were given as `start`, or to `m.suggest`."""

    def __init__(self, proposals: Sequence[Proposal]) -> None:
        self._proposals = proposals

    def propose(self, x: Array | None, effort: int) -> Iterator[Proposal]:
        yield from self._proposals if x is None else ()


class UserHeuristic:
    """A function that was given to `m.heuristic`."""

    def __init__(self, parts: UserParts, heuristic: UserFunction) -> None:
        self._parts, self._heuristic = parts, heuristic

    def propose(self, x: Array | None, effort: int) -> Iterator[Proposal]:
        for arcs in () if x is None else self._parts.structures(self._heuristic, x):
            yield Proposal(short_name(self._heuristic.function), arcs, exactly=True)


class RequiredPaths:
    """An order that begins where required paths do, which a relaxation is slow to find."""

    def __init__(self, state: State) -> None:
        self._state = state

    def propose(self, x: Array | None, effort: int) -> Iterator[Proposal]:
        program, read = self._state.program, self._state.context.builder.paths.read
        roots = sorted({u for (_, u, _), column in read.items() if program.lower[column] > 0})
        if x is None and roots:
            order = _order_by_gain(program, self._state.objective.cost, roots)
            yield Proposal("one_order", arcs_along(program, order))


class OneOrder:
    """The order that an answer suggests, or the best that a search by insertions finds near it."""

    def __init__(self, state: State) -> None:
        self._state = state

    def propose(self, x: Array | None, effort: int) -> Iterator[Proposal]:
        if x is None:
            return
        state, program, search = self._state, self._state.program, self._search
        order = _order_by_solution(program, x)
        if search is not None:
            order, worth = search.improve(order, effort, state.log.stopwatch.deadline)
            if search.is_exact and not state.is_promising(worth):
                return
        allowed, arcs = arcs_along(program, order), support(program, x)
        # Where a budget has dropped most nodes, the start is far smaller without them.
        linked = (arcs + arcs.T).sum(axis=0) > 0
        if search is None and state.context.builder.droppable and not linked.all():
            yield Proposal("one_order", allowed & linked & linked[:, None])
            if state.x is not None:
                return
        if (allowed != (program.upper[program.arc] > 0)).any():
            yield Proposal("one_order", allowed)

    @cached_property
    def _search(self) -> "InsertionSearch | None":
        return InsertionSearch.of(self._state.program, self._state.objective.cost)


def last_resorts(engine: Engine, suggestions: Sequence[Proposal]) -> Iterator[Proposal]:
    """Yield where to look for any structure at all, the quickest places first."""
    program, cost = engine.program, engine.state.objective.cost
    yield from suggestions
    by_gain = arcs_along(program, _order_by_gain(program, cost))
    if engine.state.context.builder.rules:  # one may be slow to judge a dense graph, or refuse it
        yield Proposal("last_resort", _heaviest(program, cost, by_gain, 0))
    if by_gain.sum() > INTEGER_LIMIT and not len(program.families.columns):
        yield Proposal("last_resort", _heaviest(program, cost, by_gain, _FEW_PARENTS))
    yield Proposal("last_resort", by_gain)
    if engine.duals is not None:
        order = _order_by_solution(program, engine.duals.x)
        yield Proposal("last_resort", arcs_along(program, order))


class InsertionSearch:
    """A local search over orders, for models in which every node chooses a parent set.

    Given an order, each node takes its best set among the nodes before it (Teyssier and Koller,
    2005). A move takes one node out and puts it back where the total is highest. The search
    ignores every other constraint.
    """

    def __init__(self, program: Program, cost: Array, is_exact: bool) -> None:
        columns, children, sets, is_listed = program.families
        arc_costs = np.vstack([cost[program.arc], np.zeros(len(is_listed))])  # the last for padding
        worth = cost[columns] + arc_costs[sets, children[:, None]].sum(axis=1)
        rows = np.flatnonzero(program.upper[columns] > 0)
        rows = rows[np.lexsort([-worth[rows], children[rows]])]
        self.is_exact = is_exact  # whether an order's worth bounds that of a start along it
        self._nodes, self._children, self._worth = len(is_listed), children[rows], worth[rows]
        self._parents = np.ascontiguousarray(sets[rows].T).astype(np.intp)
        self._starts = np.searchsorted(self._children, np.arange(self._nodes + 1))
        # An order may leave a node no set, and then loses more than any other can gain.
        self._stranded = -2 * self._nodes * float(np.abs(worth).max()) - 1
        self._holding = parent_sets.holding(sets[rows], self._nodes)
        self._random = np.random.default_rng(0)

    @classmethod
    def of(cls, program: Program, cost: Array) -> "InsertionSearch | None":
        families = program.families
        if not (families.is_listed.all() and (program.upper[families.columns] > 0).any()):
            return None
        others = cost.copy()
        others[families.columns] = others[program.arc] = 0
        return cls(program, cost, is_exact=not others.any())

    def improve(self, order: Array, kicks: int, deadline: float) -> tuple[Array, float]:
        """Climb from an order, and again after each of some random kicks. Return the best."""
        best, worth = self._climb(order, deadline)
        for _ in range(kicks):
            kicked = best.tolist()
            for v in self._random.choice(self._nodes, min(_KICK, self._nodes), replace=False):
                kicked.remove(v)
                kicked.insert(self._random.integers(self._nodes), v)
            rival, rival_worth = self._climb(np.array(kicked), deadline)
            if rival_worth >= worth:
                best, worth = rival, rival_worth
        return best, worth

    def _climb(self, order: Array, deadline: float) -> tuple[Array, float]:
        place = np.append(np.argsort(order), NONE)  # the last is for padding
        late = self._late_parents(place, slice(None))
        worth, unmoved, v = float(self._best(late == 0).sum()), 0, 0
        while unmoved < self._nodes and clock() < deadline:
            totals = self._totals_by_place(v, place, late)
            target, unmoved = int(totals.argmax()), unmoved + 1
            if totals[target] > worth + _IMPROVEMENT:
                place[place > place[v]] -= 1
                place[place >= target] += 1
                place[v], worth, unmoved = target, float(totals[target]), 1
                for rows in (self._holding[v], self._own(v)):
                    late[rows] = self._late_parents(place, rows)
            v = (v + 1) % self._nodes
        return np.argsort(place[:-1]), worth

    def _totals_by_place(self, v: int, place: Array, late: Array) -> Array:
        """Return the order's worth with `v` at each place, and the others in their order."""
        holding, own = self._holding[v], self._own(v)
        usable = late == 0
        usable[holding] = late[holding] == (place[v] > place[self._children[holding]])
        after_v = self._best(usable)
        usable[holding] = False
        before_v = self._best(usable)
        others = np.argsort(place[:-1])
        others = others[others != v]
        totals = after_v[others].sum() + np.append(0, np.cumsum((before_v - after_v)[others]))

        without_v = place - (place > place[v])
        earliest = without_v[self._parents[:, own]].max(axis=0, initial=NONE) + 1
        own_best = np.full(self._nodes, self._stranded)
        np.maximum.at(own_best, earliest, self._worth[own])
        return totals + np.maximum.accumulate(own_best)

    def _best(self, usable: Array) -> Array:
        """Return the worth of each child's first usable set."""
        rows = np.append(np.flatnonzero(usable), len(usable))
        first = rows[np.searchsorted(rows, self._starts[:-1])]
        return np.where(
            first < self._starts[1:], self._worth.take(first, mode="clip"), self._stranded
        )

    def _late_parents(self, place: Array, rows: Array | slice) -> Array:
        """Count, for some sets, the parents that come after their child."""
        return (place[self._parents[:, rows]] > place[self._children[rows]]).sum(
            axis=0, dtype=np.int8
        )

    def _own(self, v: int) -> slice:
        return slice(*self._starts[v : v + 2])


def _heaviest(program: Program, cost: Array, allowed: Array, count: int) -> Array:
    """Keep each node's `count` heaviest allowed arcs, those that are required, and the class's."""
    gains = np.where(allowed, cost[program.arc], -np.inf)
    kept = program.lower[program.arc] > 0
    np.put_along_axis(kept, np.argsort(-gains, axis=0)[:count], True, axis=0)
    kept[len(program.max_parents) :] = True
    return kept & allowed


def _order_by_gain(program: Program, cost: Array, roots: Sequence[int] = ()) -> Array:
    """Return Prim's order, which holds the heaviest tree, grown from `roots` if there are any."""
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


def _order_by_solution(program: Program, x: Array) -> Array:
    """Return an order that gives up little of a fractional or cyclic solution."""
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
    """Place next, among the nodes whose required parents are placed, the best by one of two rules.

    To `grow` is to take the node with the heaviest arc from those placed. Otherwise it is the one
    with the least weight from those not yet placed.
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
