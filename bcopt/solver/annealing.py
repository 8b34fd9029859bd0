"""Simulated annealing with ruin-and-recreate moves: the primal heuristic for any constraint.

A move removes the parents of a few related nodes (ruin). In a random order, each of them then
greedily takes its best parents given the rest (recreate; Schrimpf and others, 2000), skipping a
candidate now and then (the "blinks" of Christiaens and Vanden Berghe, 2020).

Constraints are handled by a penalty on each unit of violation. If a move has increased the
violation, the penalty rises and every node chooses again, until the increase is repaired or the
move is given up. From a feasible graph, a feasible move that loses Δ is accepted with probability
exp(−Δ / T), by Metropolis's rule, and the temperature T falls geometrically.

The constraints are read from the compiled model by `evaluation.py`, so a user's own need no code
here.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import repeat
from operator import call
from typing import NamedTuple

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.compiled import call_python, compiled, inner_loop, random_below, random_share, subroutine
from bcopt.limits import clock
from bcopt.milp.program import ZERO, Constraints, Program
from bcopt.parent_sets import NONE, POSITION
from bcopt.solver.engine import Proposal
from bcopt.solver.evaluation import (
    PATH_VIOLATION,
    ROW_VIOLATION,
    SLIGHT,
    UNCHOSEN,
    VALUE,
    WORK,
    Choices,
    Graph,
    Rows,
    Variables,
    Walks,
    change,
    new_graph,
    propagate,
    put_descendants_last,
    rows_of,
    update_walks,
    walks_of,
)
from bcopt.solver.heuristics import order_by_solution
from bcopt.solver.recheck import PRESENT
from bcopt.solver.state import State

# Effort is measured in work units (the elementary steps that `evaluation` counts) and not in
# seconds, so that a solve gives the same result on any machine. The first run on n nodes gets
# _FIRST_RUN · n · min(n, _NEARBY) units, which is about 20 milliseconds for n = 40.
_FIRST_RUN, _NEARBY = 2_500, 40
_LONGEST_RUN = 32  # as a multiple of the first run; several such runs beat one longer run
_SLICE = 5_000_000  # work units between two checks of the clock
_TEST_WORK, _OFFER_WORK = 1_000, 500_000  # work units for a lazy rule's test, and for a recheck
_PATIENCE = 4  # failed runs in a row that end a thorough search
# The work that the exact search gets between two runs, as a multiple of the next run's length. It
# gets more where no constraint couples the nodes, since it then finds good networks itself.
_COUPLED_TURN, _PLAIN_TURN = 0.5, 3.0
# The same before the first run on a forest. Its relaxation is exact unless a constraint spoils it,
# so a plain TAN is proved sooner, and never waits for these loops to compile.
_FOREST_TURN = 10.0
_BACK_OFF = 2.0  # each failed run multiplies the wait for the next by this

# The temperatures, penalties and precision below are multiples of `_typical_gain`. Changing them by
# a factor of three hardly changed the results, on 22 cases with nine kinds of constraint.
_HOT, _COLD = 0.1, 0.003
_LOW_PENALTY, _HIGH_PENALTY, _PROHIBITIVE = 0.02, 20.0, 1e7  # per unit of violation
_PRECISION = 1e-3  # a recheck that finds a graph worse by more than this turns labelling on
_RISE = 4.0  # the factor by which the penalty rises in each repair sweep
_MOST_RUINED = 10  # nodes
# The probabilities that a candidate is skipped, that a move starts with a penalty below the
# prohibitive one, and that a move ruins one node with all its children.
_SKIP_SHARE, _SOFT_SHARE, _STAR_SHARE = 0.1, 0.3, 0.2
_MOST_CHOICES = 300  # candidate arcs, for a node that is not listed


class _Model(NamedTuple):
    choices: Choices
    graph: Graph
    rows: Rows
    own: Variables
    walks: Walks


class _Search(NamedTuple):
    """The settings of a run, and its scratch arrays."""

    unit: float  # `_typical_gain`, the scale of the temperatures and penalties
    rows_are_monotone: bool  # whether adding an arc can never repair a violated row
    worth_is_all: bool  # whether the objective is just the sum of the choices' worths
    labelling: bool  # as for `propagate`
    test: int  # for `call_python`: the lazy rules' quick tests, or 0
    seed: Array
    nodes: Array  # scratch space for two lists of nodes
    is_saved: Array  # of each node: whether `saved` has its choices from before the move
    saved: Graph
    best: Graph  # the best feasible graph so far; only its adjacency and its VALUE are kept


class Annealing:
    """Schedules annealing runs of doubling length, which get rarer while they find nothing better.

    Together they take at most half of the time that was left when this heuristic was made.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        program = state.program
        nodes = len(program.arc)
        self._length = self._first_length = _FIRST_RUN * nodes * min(nodes, _NEARBY)
        self._runs = self._failures = 0
        # The next run is due at this `Context.work`.
        self._due = state.context.work + self._length * (_FOREST_TURN if program.is_forest else 1)
        self._labelling = False
        # The exact search has the other half.
        self._seconds_left = state.log.stopwatch.remaining / 2
        self._seed = np.zeros(1, dtype=np.uint64)

    def propose(self, x: Array | None, is_thorough: bool) -> Iterator[Proposal]:
        state, context = self._state, self._state.context
        while x is not None and self._seconds_left > 0 and not state.closed:
            is_urgent = (
                state.x is None or (is_thorough and state.is_coupled)
            ) and self._failures < _PATIENCE
            if context.work < self._due and not is_urgent:
                return
            value, started = state.value, clock()
            start = state.x if self._runs % 2 and state.x is not None else x
            yield from self._run(start, started + self._seconds_left)
            self._seconds_left -= clock() - started
            self._runs += 1
            self._failures = 0 if state.value > value + state.tolerance else self._failures + 1
            self._length = min(2 * self._length, _LONGEST_RUN * self._first_length)
            turn = _BACK_OFF**self._failures * (_COUPLED_TURN if state.is_coupled else _PLAIN_TURN)
            self._due = max(self._due, context.work) + self._length * turn

    def _run(self, start: Array | None, deadline: float) -> Iterator[Proposal]:
        """Run one cooling schedule from a rounding of `start`, and yield each improving graph."""
        state, user = self._state, self._state.context.user
        # A lazy rule without a quick `test` can only judge a graph in the recheck, so the run
        # pauses at each improving graph. If the rule yields new constraints, the run restarts from
        # the incumbent with those included.
        asks_rules = any(rule.test is None for rule in user.builder.rules)
        start, best, done, known = state.x if asks_rules else start, -np.inf, 0.0, None
        while done < self._length and clock() < deadline and not state.closed:
            state.context.time_left()
            if known != user.constraints.height:
                model, known = self._model_of(state.program, self._choices), user.constraints.height
                test = self._quick_tests(model.graph.adjacency)
                search = self._search_of(model, id(test) if test else 0)
                first, best = _rounded(state.program, self._choices, start), -np.inf
            best, work = max(best, state.value + state.tolerance), min(_SLICE, self._length - done)
            shares = np.array([done, done + work]) / self._length
            temperatures = search.unit * _HOT * (_COLD / _HOT) ** shares
            _make_moves(model, search, first, float(work), temperatures, best, asks_rules)
            first, done = first[:0], done + model.graph.totals[WORK]
            if search.best.totals[VALUE] > best:
                best, done = search.best.totals[VALUE], done + _OFFER_WORK
                yield Proposal("annealing", search.best.adjacency.copy(), fixes_arcs=True)
                start = state.x
                is_overrated = best > state.value + _PRECISION * search.unit
                self._labelling |= is_overrated and known == user.constraints.height

    @cached_property
    def _choices(self) -> Choices:
        return _choices_of(self._state.program, self._state.objective.cost)

    def _model_of(self, program: Program, choices: Choices) -> _Model:
        context, cost = self._state.context, self._state.objective.cost
        read, families = context.builder.paths.read, program.families
        by_graph = np.zeros(program.width, dtype=bool)
        by_graph[program.arc] = by_graph[list(read.values())] = True
        by_graph[families.columns[families.is_listed[families.children]]] = True
        rows, own = rows_of(
            program, Constraints.stack([program.unlinked, context.user.constraints]), cost, by_graph
        )
        graph = new_graph(choices, order_by_solution(program, np.zeros(program.width)))
        graph.totals[ROW_VIOLATION] = np.maximum(-rows.limit, 0)[np.isnan(rows.threshold)].sum()
        is_constant = program.lower == program.upper
        is_constant[choices.column] = False
        graph.totals[VALUE] = cost[is_constant] @ program.lower[is_constant]
        return _Model(choices, graph, rows, own, walks_of(program, read, cost))

    def _search_of(self, model: _Model, test: int) -> _Search:
        choices, graph, rows, own, walks = model
        nodes = len(graph.order)
        best = Graph(*(each.copy() for each in graph))
        best.totals[VALUE] = -np.inf
        costs = np.append(own.cost, walks.cost[walks.column[walks.column != NONE]])
        return _Search(
            _typical_gain(choices, costs),
            bool((rows.coefficients >= 0).all()),
            not costs.any(),
            self._labelling,
            test,
            self._seed,
            np.zeros((2, nodes), dtype=np.int64),
            np.zeros(nodes, dtype=bool),
            Graph(*(each.copy() for each in graph)),
            best,
        )

    def _quick_tests(self, adjacency: Array) -> Callable[[], bool] | None:
        tests = [rule.test for rule in self._state.context.builder.rules if rule.test is not None]
        shown = adjacency.view()
        shown.flags.writeable = False

        def pass_all() -> bool:
            return all(map(call, tests, repeat(shown)))

        return pass_all if tests else None


def _choices_of(program: Program, cost: Array) -> Choices:
    """List each node's open parent sets, or its best single arcs if it is not listed."""
    columns, children, sets, is_listed = program.families
    nodes, is_free = len(is_listed), (program.lower < program.upper)[program.arc]
    arc_costs = np.vstack([np.where(is_free, cost[program.arc], 0), np.zeros(nodes)])  # for padding
    is_closed = np.vstack([program.upper[program.arc] == 0, np.zeros(nodes, dtype=bool)])
    is_open = is_listed[children] & (program.upper[columns] > 0)
    is_open &= ~is_closed[sets, children[:, None]].any(axis=1)
    rank = np.argsort(np.argsort(np.where(is_free, -arc_costs[:-1], np.inf), axis=0), axis=0)
    tails, heads = np.nonzero(is_free & ~is_listed & (rank < _MOST_CHOICES))
    required = program.lower[program.arc] > 0
    parents = parent_sets.joined([sets[is_open], tails.astype(POSITION)[:, None]])
    owners = np.append(children[is_open], heads)
    column = np.append(columns[is_open], np.full(len(heads), ZERO))
    worth = np.where(column == ZERO, 0, cost[column]) + arc_costs[parents, owners[:, None]].sum(
        axis=1
    )
    order = np.lexsort([-worth, owners])
    return Choices(
        np.searchsorted(owners[order], np.arange(nodes + 1)),
        parent_sets.joined([parents[order], parent_sets.of_graph(required)]),
        np.append(worth[order], np.zeros(nodes)),
        np.append(column[order], np.full(nodes, ZERO)),
        is_listed,
        1 + np.where(is_listed, 1, np.maximum(program.max_family - required.sum(axis=0), 0)),
        np.where(is_free, program.arc, ZERO).astype(np.int64),
    )


def _typical_gain(choices: Choices, other_costs: Array) -> float:
    """Return the mean, over the nodes, of the best choice's gain over having the fewest parents."""
    gains, sizes = [], parent_sets.sizes(choices.parents)
    for v, is_listed in enumerate(choices.is_listed):
        if len(worth := choices.worth[own := slice(*choices.first[v : v + 2])]):
            gains.append(abs(worth[0] - is_listed * worth[sizes[own].argmin()]))
    return float(np.mean(gains or [0]) or np.abs(other_costs).max(initial=0) or 1)


def _rounded(program: Program, choices: Choices, x: Array | None) -> Array:
    """Return the (node, choice) pairs that are positive in `x`, by decreasing value."""
    if x is None:
        return np.empty((0, 2), dtype=np.int64)
    owners = np.repeat(np.arange(len(program.arc)), np.diff(choices.first))
    own = slice(len(owners))
    arcs = program.arc[choices.parents[own, -1], owners]
    present = x[np.where(choices.is_listed[owners], choices.column[own], arcs)]
    chosen = np.flatnonzero(present > PRESENT)
    chosen = chosen[np.argsort(-present[chosen], kind="stable")]
    return np.column_stack([owners[chosen], chosen])


@compiled
def _make_moves(
    model: _Model,
    search: _Search,
    first: Array,
    work: float,
    temperatures: Array,
    best: float,
    stops: bool,
) -> None:
    """Start from those `first` choices that form no cycle, and anneal for `work` units.

    The temperature falls geometrically between the two `temperatures`. A feasible graph whose value
    exceeds `best` is stored in `search.best`. With `stops`, the first such graph ends the call.
    """
    _anneal(model, search, first, work, temperatures, best, stops)


@subroutine
def _anneal(
    model: _Model,
    search: _Search,
    first: Array,
    work: float,
    temperatures: Array,
    best: float,
    stops: bool,
) -> None:
    choices, graph, rows, _, walks = model
    graph.totals[WORK] = 0
    for i in range(len(first)):
        v, choice = first[i, 0], first[i, 1]
        put_descendants_last(choices, graph, v, search.nodes[0])
        if graph.degree[v] < choices.room[v] and _fits(choices, graph, v, choice):
            change(choices, graph, rows, v, choice)
            if search.test and not call_python(search.test):
                change(choices, graph, rows, v, NONE)
    update_walks(choices, graph, rows, walks, 0)
    for v in range(len(graph.order)):
        if choices.is_listed[v] and graph.degree[v] == 1:
            _choose(model, search, v, _PROHIBITIVE * search.unit, 0.0)

    value, violation = _value_and_violation(model, search)
    violation += graph.totals[UNCHOSEN]
    while True:
        if violation < SLIGHT and value > max(best, search.best.totals[VALUE]):
            for u in range(len(graph.order)):
                for v in range(len(graph.order)):
                    search.best.adjacency[u, v] = graph.adjacency[u, v]
            search.best.totals[VALUE] = value
            if stops:
                return
        if graph.totals[WORK] >= work:
            return
        temperature = temperatures[0] * (temperatures[1] / temperatures[0]) ** (
            graph.totals[WORK] / work
        )
        least = value + temperature * math.log(random_share(search.seed))  # Metropolis's threshold
        least = least if violation < SLIGHT else -np.inf  # feasibility comes first
        new_value, new_violation = _move(model, search, violation, least)
        is_no_worse = new_violation < violation + SLIGHT
        if new_violation < violation - SLIGHT or (is_no_worse and new_value >= least):
            value, violation = new_value, new_violation
        else:
            _undo_move(model, search)


@subroutine
def _move(model: _Model, search: _Search, allowed: float, least: float) -> tuple[float, float]:
    """Make one ruin-and-recreate move, and return the new value and violation.

    While the violation exceeds `allowed` and the value is at least the acceptance threshold
    `least`, the penalty is raised and all nodes choose their parents again.
    """
    choices, graph, rows, _, walks = model
    nodes, seed, listed = len(graph.order), search.seed, search.nodes[1]
    for v in range(nodes):
        search.saved.order[v], search.is_saved[v] = graph.order[v], False
    graph.totals[WORK] += 3 * nodes
    count = _related_nodes(choices, graph, seed, listed)
    for i in range(count):
        _clear(model, search, listed[i])
    update_walks(choices, graph, rows, walks, 0)

    penalty = _PROHIBITIVE
    if random_share(seed) < _SOFT_SHARE:
        penalty = _LOW_PENALTY * (_HIGH_PENALTY / _LOW_PENALTY) ** random_share(seed)
    for i in range(count):
        _choose(model, search, _drawn(listed, i, count, seed), penalty * search.unit, _SKIP_SHARE)
    value, violation = _value_and_violation(model, search)
    while violation > allowed + SLIGHT and value >= least and penalty < _PROHIBITIVE:
        penalty = penalty * _RISE if penalty < _HIGH_PENALTY else _PROHIBITIVE
        for v in range(nodes):
            listed[v] = v
        for i in range(nodes):
            v = _drawn(listed, i, nodes, seed)
            _clear(model, search, v)
            _choose(model, search, v, penalty * search.unit, 0.0)
            value, violation = _value_and_violation(model, search)
            if violation < allowed + SLIGHT:
                break
    return value, violation + graph.totals[UNCHOSEN]


@inner_loop
def _drawn(listed: Array, done: int, count: int, seed: Array) -> int:
    """Take one step of a Fisher–Yates shuffle."""
    other = done + random_below(seed, count - done)
    listed[done], listed[other] = listed[other], listed[done]
    return int(listed[done])


@subroutine
def _related_nodes(choices: Choices, graph: Graph, seed: Array, listed: Array) -> int:
    """Write the nodes to ruin into `listed`, and return how many they are.

    The set starts from a random node, sometimes with all its children, and grows by random
    neighbours.
    """
    nodes, count = len(graph.order), 1
    listed[0] = random_below(seed, nodes)
    if random_share(seed) < _STAR_SHARE:
        for v in range(nodes):
            if choices.arc[listed[0], v] != ZERO and graph.adjacency[listed[0], v]:
                listed[count], count = v, count + 1
    for _ in range(random_below(seed, _MOST_RUINED)):
        v, other, neighbours = listed[random_below(seed, count)], NONE, 0
        for u in range(nodes):
            is_child = graph.adjacency[v, u] and choices.arc[v, u] != ZERO
            if is_child or (graph.adjacency[u, v] and choices.arc[u, v] != ZERO):
                neighbours += 1
                other = u if random_below(seed, neighbours) == 0 else other
        if random_below(seed, neighbours + 1) == 0:  # or a parent from one of v's best choices
            number = choices.first[v + 1] - choices.first[v]
            choice = choices.first[v] + int(number * random_share(seed) ** 3)
            other = choices.parents[choice, random_below(seed, choices.parents.shape[1])]
            other = random_below(seed, nodes) if other == NONE else other
        is_new = True
        for i in range(count):
            is_new &= listed[i] != other
        if is_new:
            listed[count], count = other, count + 1
        graph.totals[WORK] += nodes
    return count


@subroutine
def _clear(model: _Model, search: _Search, v: int) -> None:
    """Remove all but the required parents of v, and save its choices for `_undo_move`."""
    graph = model.graph
    if not search.is_saved[v]:
        search.is_saved[v], search.saved.degree[v] = True, graph.degree[v]
        for i in range(graph.degree[v]):
            search.saved.taken[v, i] = graph.taken[v, i]
    while graph.degree[v] > 1:
        change(model.choices, graph, model.rows, v, NONE)


@subroutine
def _undo_move(model: _Model, search: _Search) -> None:
    choices, graph, rows, _, walks = model
    for place in range(len(graph.order)):
        v = graph.order[place] = search.saved.order[place]
        graph.place[v] = place
        if search.is_saved[v]:
            _clear(model, search, v)
            for i in range(1, search.saved.degree[v]):
                change(choices, graph, rows, v, search.saved.taken[v, i])
    update_walks(choices, graph, rows, walks, 0)


@subroutine
def _choose(
    model: _Model, search: _Search, v: int, penalty: float, skip_probability: float
) -> None:
    """Give v its best parents greedily, at a `penalty` for each unit of violation.

    Each improving candidate is skipped with probability `skip_probability`.
    """
    choices, graph, rows, _, walks = model
    put_descendants_last(choices, graph, v, search.nodes[0])
    update_walks(choices, graph, rows, walks, graph.place[v])
    while graph.degree[v] < choices.room[v]:
        value, violation = _value_and_violation(model, search)
        # An upper bound on the violation that one choice can repair, to end the scan early.
        repairable = 0.0 if search.rows_are_monotone else violation - graph.totals[PATH_VIOLATION]
        for place in range(graph.place[v], len(graph.order)):
            repairable += walks.missing[graph.order[place]]
        best, best_gain = NONE, -np.inf if choices.is_listed[v] else 0.0
        for choice in range(choices.first[v], choices.first[v + 1]):
            graph.totals[WORK] += 3
            if search.worth_is_all and choices.worth[choice] + penalty * repairable <= best_gain:
                break
            if not _fits(choices, graph, v, choice):
                continue
            change(choices, graph, rows, v, choice)
            update_walks(choices, graph, rows, walks, graph.place[v])
            new_value, new_violation = _value_and_violation(model, search)
            added = new_violation - violation
            gain = new_value - value - (penalty * added if abs(added) > SLIGHT else 0.0)
            if gain > best_gain:
                is_last = choice + 1 == choices.first[v + 1]
                if is_last or random_share(search.seed) > skip_probability:
                    graph.totals[WORK] += _TEST_WORK if search.test else 0
                    if not search.test or call_python(search.test):
                        best, best_gain = choice, gain
            change(choices, graph, rows, v, NONE)
        if best != NONE:
            change(choices, graph, rows, v, best)
        update_walks(choices, graph, rows, walks, graph.place[v])
        if best == NONE:
            return


@inner_loop
def _fits(choices: Choices, graph: Graph, v: int, choice: int) -> bool:
    """Say whether a choice repeats no free arc and closes no cycle.

    `put_descendants_last` must have run for v, so that the nodes after v are its descendants.
    """
    for member in range(choices.parents.shape[1]):
        u = choices.parents[choice, member]
        if u != NONE and (
            graph.place[u] > graph.place[v] or (graph.adjacency[u, v] and choices.arc[u, v] != ZERO)
        ):
            return False
    return True


@inner_loop
def _value_and_violation(model: _Model, search: _Search) -> tuple[float, float]:
    """Return the graph's value, and its violation of the constraints."""
    totals, value, violation = model.graph.totals, 0.0, 0.0
    if len(model.own.cost):
        value, violation = propagate(model.rows, model.own, totals, search.labelling)
    return value + totals[VALUE], violation + totals[ROW_VIOLATION] + totals[PATH_VIOLATION]
