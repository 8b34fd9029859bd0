"""Incremental evaluation of a graph's objective and constraint violation, for the annealing.

The graph determines the arc, family, reachability and power variables. The activity of a constraint
is updated only when one of those changes. Every other variable, such as a user's own, is handled by
bound propagation. Propagation may miss a violation, so each result must still pass the recheck.

A graph is held as the *choices* that each node has taken. For a listed node, a choice is a whole
parent set, and it takes one. For any other node, a choice is a single arc, and it takes as many as
its limit on parents allows.
"""

import math
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import count_bits, inner_loop, lowest_bit, subroutine
from bcopt.milp.facts import activity_range
from bcopt.milp.paths import ANY_LENGTH
from bcopt.milp.program import ZERO, Constraints, Program, padded
from bcopt.parent_sets import NONE

SLIGHT = 1e-7  # a smaller violation, or change of a bound, is rounding
_FAR = 1e8  # in place of an infinite bound; a double then still holds a constraint's slack
_VISITS = 30  # visits per row and variable in one propagation, since real bounds may never settle
_ONE = np.uint64(1)

# Indices into `Graph.totals`. UNCHOSEN counts the listed nodes that have no parent set yet. WORK
# counts work units, which are elementary steps of a few nanoseconds each.
VALUE, ROW_VIOLATION, PATH_VIOLATION, UNCHOSEN, WORK = range(5)


class Choices(NamedTuple):
    """What each node can take, best first. The last n choices are each node's required parents."""

    first: Array  # each node's first choice, and then the first of the required ones
    parents: Array  # as in `parent_sets`
    worth: Array  # what a choice adds to the objective, by its own column and its arcs
    column: Array  # the family variable of a parent set, or ZERO for a single arc
    is_listed: Array  # of each node
    room: Array  # how many choices each node may take, its required parents included
    arc: Array  # the column of each arc that is free, or else ZERO


class Graph(NamedTuple):
    taken: Array  # [v, i]: the i-th choice that v has taken; the first is its required parents
    degree: Array  # how many choices each has taken
    adjacency: Array
    order: Array  # a topological order
    place: Array  # of each node in the order
    totals: Array


class Rows(NamedTuple):
    """The constraints as activity ≤ limit, stored by the columns that the graph determines."""

    starts: Array  # of each column's entries
    rows: Array
    coefficients: Array
    limit: Array
    activity: Array
    # For a row that also has other variables: the activity above which it can tighten their bounds
    # or be violated. It is NaN for a row without any.
    threshold: Array
    active: Array  # the list of rows above their threshold; the last entry is its length
    slot: Array  # of each row in that list


class Variables(NamedTuple):
    """The variables that the graph does not determine, with their entries in `Rows`, by row."""

    starts: Array  # of each row's entries
    variables: Array
    coefficients: Array
    # Watch lists: list 2j has the rows to revisit when variable j's lower bound rises, and list
    # 2j + 1 those to revisit when its upper bound falls.
    list_starts: Array
    affected: Array
    stated: Array  # the model's lower bounds and upper bounds, as two rows
    bounds: Array  # the same after propagation
    integer: Array
    cost: Array
    queue: Array  # scratch, by row
    is_queued: Array
    excess: Array


class Walks(NamedTuple):
    """The state of the power and reachability variables, and of the limits on depth.

    The first four arrays are bitsets of nodes u, indexed by [k, v, word]. `sources` has those from
    which a walk of k arcs leads to v, or for k = 0 any path. The next three have those whose
    variable for that walk is fixed to 1, fixed to 0, or free.
    """

    sources: Array
    required: Array
    forbidden: Array
    free: Array
    column: Array  # of that variable, by [k, u, v]
    cost: Array  # of every column
    among: Array  # for each limit on depth, whether each node counts
    deepest: Array  # the limits
    depth: Array  # limits by nodes
    missing: Array  # for each node, how many required walks into it are missing
    excess: Array  # for each node, its forbidden walks plus its depth beyond the limits


def new_graph(choices: Choices, order: Array) -> Graph:
    """Return the graph of the required arcs alone, which follow `order`."""
    nodes = len(order)
    taken = np.zeros((nodes, choices.room.max()), dtype=np.int64)
    taken[:, 0] = choices.first[-1] + np.arange(nodes)
    adjacency = np.zeros((nodes + 1, nodes), dtype=bool)  # the last row is for padding
    adjacency[choices.parents[-nodes:], np.arange(nodes)[:, None]] = True
    count, order = np.ones(nodes, dtype=np.int64), order.astype(np.int64)
    totals = np.zeros(WORK + 1)
    totals[UNCHOSEN] = choices.is_listed.sum()
    return Graph(taken, count, adjacency[:-1].copy(), order, np.argsort(order), totals)


def rows_of(
    program: Program, constraints: Constraints, cost: Array, by_graph: Array
) -> tuple[Rows, Variables]:
    """Normalise the constraints for evaluation. `by_graph` marks the columns a graph determines.

    Each side of a constraint that can be violated becomes one ≤ row, with a largest coefficient of
    1.
    """
    width = max(constraints.width, program.width)
    lower, upper = padded(program.lower, width), padded(program.upper, width, 1)
    lower, upper, by_graph = lower.clip(-_FAR), upper.clip(max=_FAR), padded(by_graph, width)
    free = lower < upper
    matrix, below, above = Constraints.stack([constraints], width)
    both = Constraints.stack(
        [Constraints(matrix, below, above), Constraints(-matrix, -above, -below)]
    )
    both = both.take(activity_range(both, lower, upper)[1] > both.upper + SLIGHT)
    limit = both.upper - both.activity(np.where(free, 0, lower))
    both = both.with_coefficients(both.matrix.data * free[both.matrix.indices])
    size = np.where(both.largest() > 0, both.largest(), 1)
    both, limit = both.with_coefficients(both.matrix.data / both.per_entry(size)), limit / size

    decided = both.with_coefficients(
        both.matrix.data * by_graph[both.matrix.indices]
    ).matrix.tocsc()
    decided.eliminate_zeros()
    columns = np.flatnonzero(free & ~by_graph & padded(program.is_stated, width, True))
    own = both._replace(matrix=both.matrix[:, columns])
    most = activity_range(own, lower[columns], upper[columns])[1]
    threshold = np.where(own.lengths > 0, limit - most + SLIGHT, np.nan)
    active, slot = np.zeros((2, both.height + 1), dtype=np.int64)
    at_once = np.flatnonzero(threshold < 0)
    active[: len(at_once)], active[-1], slot[at_once] = at_once, len(at_once), range(len(at_once))
    entries = decided.indptr.astype(np.int64), decided.indices.astype(np.int64), decided.data
    rows = Rows(*entries, limit, np.zeros(both.height), threshold, active, slot)

    lists = 2 * own.matrix.indices + (own.matrix.data < 0)
    by_list, stated = np.argsort(lists, kind="stable"), np.array([lower[columns], upper[columns]])
    return rows, Variables(
        own.matrix.indptr.astype(np.int64),
        own.matrix.indices.astype(np.int64),
        own.matrix.data,
        np.searchsorted(lists[by_list], np.arange(2 * len(columns) + 1)),
        own.per_entry(np.arange(own.height))[by_list],
        stated,
        stated.copy(),
        padded(program.integer, width)[columns],
        padded(cost, width)[columns],
        np.zeros(own.height + 1, dtype=np.int64),
        np.zeros(own.height, dtype=bool),
        np.zeros(own.height),
    )


def walks_of(program: Program, read: dict[tuple[int, int, int], int], cost: Array) -> Walks:
    """Arrange the variables of `Paths.read`, and the limits on depth, for an evaluation."""
    nodes, limits = len(program.arc), program.depth_limits
    lengths = 1 + max((k for k, _, _ in read), default=-1)
    column = np.full((lengths, nodes, nodes), NONE)
    for key, each in read.items():
        column[key] = each

    def as_bits(marks: Array) -> Array:
        padded_marks = np.zeros((lengths, nodes, -(-nodes // 64) * 64), dtype=bool)
        padded_marks[:, :, :nodes] = (marks & (column != NONE)).transpose(0, 2, 1)
        return np.packbits(padded_marks, axis=2, bitorder="little").view(np.uint64)

    lower, upper = program.lower[column], program.upper[column]
    return Walks(
        as_bits(np.zeros_like(lower, dtype=bool)),
        as_bits(lower > 0),
        as_bits(upper < 1),
        as_bits(lower < upper),
        column,
        cost,
        np.array([each.among for each in limits], dtype=bool).reshape(-1, nodes),
        np.array([each.k for each in limits], dtype=np.int64),
        np.zeros((len(limits), nodes), dtype=np.int64),
        np.zeros(nodes),
        np.zeros(nodes),
    )


@inner_loop
def _flip(rows: Rows, totals: Array, column: int, step: float) -> None:
    """Update the rows for a column that goes from 0 to 1 (`step` 1), or from 1 to 0 (`step` −1)."""
    for entry in range(rows.starts[column], rows.starts[column + 1]):
        row = rows.rows[entry]
        before = rows.activity[row]
        now = rows.activity[row] = before + step * rows.coefficients[entry]
        limit, threshold = rows.limit[row], rows.threshold[row]
        if math.isnan(threshold):
            totals[ROW_VIOLATION] += max(now - limit, 0.0) - max(before - limit, 0.0)
        elif before <= threshold < now:
            rows.active[rows.active[-1]], rows.slot[row] = row, rows.active[-1]
            rows.active[-1] += 1
        elif now <= threshold < before:
            rows.active[-1] -= 1
            last = rows.active[rows.active[-1]]
            rows.active[rows.slot[row]], rows.slot[last] = last, rows.slot[row]
    totals[WORK] += 2 * (rows.starts[column + 1] - rows.starts[column])


@subroutine
def change(choices: Choices, graph: Graph, rows: Rows, v: int, choice: int) -> None:
    """Let a node take a choice, or with NONE give up the last one that it took."""
    is_taken = choice != NONE
    if is_taken:
        graph.taken[v, graph.degree[v]] = choice
    else:
        choice = graph.taken[v, graph.degree[v] - 1]
    step = 1 if is_taken else -1
    graph.degree[v] += step
    graph.totals[VALUE] += step * choices.worth[choice]
    graph.totals[UNCHOSEN] -= step * choices.is_listed[v]
    graph.totals[WORK] += 20
    _flip(rows, graph.totals, choices.column[choice], step)
    for place in range(choices.parents.shape[1]):
        u = choices.parents[choice, place]
        if u != NONE and choices.arc[u, v] != ZERO:
            graph.adjacency[u, v] = is_taken
            _flip(rows, graph.totals, choices.arc[u, v], step)


@subroutine
def put_descendants_last(choices: Choices, graph: Graph, v: int, scratch: Array) -> None:
    """Change the topological order so that the nodes after v are exactly its descendants."""
    nodes, front, back = len(graph.order), graph.place[v], 0
    graph.totals[WORK] += 4 * (nodes - front)
    for place in range(graph.place[v], nodes):
        w = graph.order[place]
        descends = w == v
        for i in range(graph.degree[w]):
            for member in range(choices.parents.shape[1]):
                u = choices.parents[graph.taken[w, i], member]
                descends |= u != NONE and graph.place[u] == nodes
        if descends:
            scratch[back], graph.place[w], back = w, nodes, back + 1
        else:
            graph.order[front], graph.place[w], front = w, front, front + 1
    for i in range(back):
        graph.order[front + i], graph.place[scratch[i]] = scratch[i], front + i


@subroutine
def update_walks(choices: Choices, graph: Graph, rows: Rows, walks: Walks, first: int) -> None:
    """Recompute reachability (R = A + R A), powers and depths for the nodes from place `first`."""
    lengths, nodes, words = walks.sources.shape
    if not lengths and not len(walks.deepest):
        return
    graph.totals[WORK] += (nodes - first) * 6 * (lengths * words + len(walks.deepest))
    for place in range(first, nodes):
        v, missing, excess = graph.order[place], 0, 0
        for limit in range(len(walks.deepest)):
            depth = 0
            for i in range(graph.degree[v] if walks.among[limit, v] else 0):
                for member in range(choices.parents.shape[1]):
                    u = choices.parents[graph.taken[v, i], member]
                    if u != NONE and walks.among[limit, u]:
                        depth = max(depth, walks.depth[limit, u] + 1)
            walks.depth[limit, v] = depth
            excess += max(depth - walks.deepest[limit], 0)
        for k in range(lengths):
            for word in range(words):
                now = _sources(choices, graph, walks.sources, k, v, word)
                missing += count_bits(walks.required[k, v, word] & ~now)
                excess += count_bits(walks.forbidden[k, v, word] & now)
                changed = (now ^ walks.sources[k, v, word]) & walks.free[k, v, word]
                walks.sources[k, v, word] = now
                while changed:
                    bit = lowest_bit(changed)
                    changed &= changed - _ONE
                    step = 1 if now >> np.uint64(bit) & _ONE else -1
                    column = walks.column[k, 64 * word + bit, v]
                    graph.totals[VALUE] += step * walks.cost[column]
                    _flip(rows, graph.totals, column, step)
        graph.totals[PATH_VIOLATION] += missing + excess - walks.missing[v] - walks.excess[v]
        walks.missing[v], walks.excess[v] = missing, excess


@inner_loop
def _sources(
    choices: Choices, graph: Graph, sources: Array, k: int, v: int, word: int
) -> np.uint64:
    found = np.uint64(0)
    for i in range(graph.degree[v]):
        for member in range(choices.parents.shape[1]):
            u = choices.parents[graph.taken[v, i], member]
            if u != NONE:
                if k <= 1 and u // 64 == word:
                    found |= _ONE << np.uint64(u % 64)
                if k != 1:
                    found |= sources[max(k - 1, ANY_LENGTH), u, word]
    return found


@subroutine
def propagate(rows: Rows, own: Variables, totals: Array, labelling: bool) -> tuple[float, float]:
    """Propagate bounds on the other variables. Return their best objective value and the violation.

    This is activity-based bound tightening (Savelsbergh, 1994). In Σ a_j x_j ≤ b, let s be the
    slack when every term is at its minimum. No term can rise by more than s, which may tighten a
    bound and so trigger other rows. A negative s counts as violation.

    With `labelling`, each variable that is still free is then fixed in turn at its best bound and
    propagated, without backtracking.
    """
    count, size, bounds = len(own.cost), len(own.queue), own.bounds
    if not count:
        return 0.0, 0.0
    for j in range(count):
        bounds[0, j], bounds[1, j] = own.stated[0, j], own.stated[1, j]
    head, tail, visits, labelled = 0, rows.active[-1], _VISITS * (rows.active[-1] + count), 0
    for i in range(tail):
        row = own.queue[i] = rows.active[i]
        own.is_queued[row], own.excess[row] = True, 0.0
    violation, work = 0.0, 2 * count
    while head != tail or (labelling and labelled < count):
        if head == tail:
            side = 0 if own.cost[labelled] > 0 else 1
            if bounds[0, labelled] < bounds[1, labelled] and abs(bounds[1 - side, labelled]) < _FAR:
                bounds[side, labelled] = bounds[1 - side, labelled]
                tail = _wake(rows, own, 2 * labelled + side, tail)
            labelled += 1
            continue
        row, head, visits = own.queue[head], (head + 1) % size, visits - 1
        own.is_queued[row] = False
        slack, entries = (
            rows.limit[row] - rows.activity[row],
            range(own.starts[row], own.starts[row + 1]),
        )
        for entry in entries:
            slack -= (
                own.coefficients[entry]
                * bounds[int(own.coefficients[entry] < 0), own.variables[entry]]
            )
        work += 6 + 3 * len(entries)
        if slack < -SLIGHT:
            violation, own.excess[row] = violation - slack - own.excess[row], -slack
        elif visits > 0:
            for entry in entries:
                j, coefficient = own.variables[entry], own.coefficients[entry]
                if abs(coefficient) * (bounds[1, j] - bounds[0, j]) > slack + SLIGHT:
                    span, side = max(slack, 0.0) / abs(coefficient), int(coefficient > 0)
                    span = np.floor(span + SLIGHT) if own.integer[j] else span
                    bounds[side, j] = bounds[1 - side, j] + (span if side else -span)
                    tail = _wake(rows, own, 2 * j + side, tail)
                    work += own.list_starts[2 * j + side + 1] - own.list_starts[2 * j + side]
    value = 0.0
    for j in range(count):
        value += own.cost[j] * bounds[int(own.cost[j] > 0), j]
    totals[WORK] += work
    return value, violation


@inner_loop
def _wake(rows: Rows, own: Variables, changed: int, tail: int) -> int:
    """Queue the rows that a changed bound affects, and return the queue's new end."""
    for entry in range(own.list_starts[changed], own.list_starts[changed + 1]):
        row = own.affected[entry]
        if rows.activity[row] > rows.threshold[row] and not own.is_queued[row]:
            own.queue[tail], own.is_queued[row] = row, True
            tail = (tail + 1) % len(own.queue)
    return tail
