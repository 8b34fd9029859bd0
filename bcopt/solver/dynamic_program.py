"""Dynamic programming over subsets of the nodes, as a beam search with pattern databases.

The problem is to give each node one parent set, with no cycle and at the least total cost c. Nodes
are placed one at a time, sources first, and each takes its cheapest parent set among the nodes
already placed. A *state* is the set S of placed nodes, held as a bit mask, and its least cost is

    g(∅) = 0,    g(S) = min over v in S of [g(S − v) + min over P ⊆ S − v of c(v, P)]

The states of one size form a *layer*. A state is pruned if g(S) + h(R) exceeds a limit, where h is
an admissible heuristic: a lower bound on the cost of the remaining nodes R.

The search over this order graph and its static pattern databases follow Yuan and Malone (2013).
Using the LP duals of cluster inequalities to strengthen the databases, and to choose their groups,
is bcopt's own. `docs/model.md` derives the bounds.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled, count_bits, inner_loop, lowest_bit
from bcopt.parent_sets import random_tags

MOST_NODES = 64
BIT = np.uint64(1) << np.arange(MOST_NODES, dtype=np.uint64)
_BLOCK = 4_096  # states that are expanded between two checks of the clock
_PENDING = 2_000_000  # successors, at about 50 bytes each, that are held before duplicates merge
_MOST_STEPS = 8_000_000  # the most edges of the order graph that `steps` keeps, at 20 bytes each
_NO_NODE = -1


class TooLarge(Exception):
    """A beam search would take too much memory."""


def members(masks: Array, nodes: int) -> Array:
    """Unpack bit masks of nodes into one row of Booleans for each mask."""
    in_bytes = np.ascontiguousarray(masks, dtype="<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(in_bytes, axis=1, count=nodes, bitorder="little").view(bool)


class Families:
    """Every node's parent sets as bit masks, cheapest first. `rows` are the caller's indices."""

    def __init__(self, nodes: int, children: Array, masks: Array, costs: Array, rows: Array):
        order = np.lexsort([costs, children])
        self.nodes = nodes
        self.children, self.masks = children[order], masks[order]
        self.costs, self.rows = costs[order], rows[order]
        self.starts = np.searchsorted(self.children, np.arange(nodes + 1))

    def of(self, v: int) -> slice:
        return slice(self.starts[v], self.starts[v + 1])

    def take(self, kept: Array) -> "Families":
        parts = self.children, self.masks, self.costs, self.rows
        return Families(self.nodes, *(part[kept] for part in parts))

    def least(self, values: Array) -> Array:
        """Return the least of some values among each node's families."""
        return np.minimum.reduceat(values, self.starts[:-1])

    def typical_step(self, tie: float) -> float:
        """Return the median, over the nodes, of the least family cost that exceeds `tie`."""
        steps = self.least(np.where(self.costs > tie, self.costs, np.inf))
        return float(np.median(steps[steps < np.inf])) if (steps < np.inf).any() else np.inf

    def wanted(self, slack: float | None) -> Array:
        """Return, for each node, the mask of parents that the dominance rule waits for.

        These are the parents in its cheapest family, or in all its families that cost at most
        `slack` more. Once they are placed, the node can be placed next without loss, so no other
        successor of that state is generated.
        """
        first = self.starts[:-1]
        if slack is None:
            return self.masks[first]
        is_close = self.costs <= self.costs[first][self.children] + slack
        return np.bitwise_or.reduceat(np.where(is_close, self.masks, np.uint64(0)), first)

    @cached_property
    def in_words(self) -> "_Words":
        place = np.arange(len(self.costs)) - self.starts[self.children]
        first = np.append(0, np.cumsum(-(-np.diff(self.starts) // 64)))
        word = first[self.children] + place // 64
        holds = np.ones((first[-1], 64, self.nodes), dtype=bool)  # padding is never available
        holds[word, place % 64] = members(self.masks, self.nodes)
        costs = np.full((first[-1], 64), np.inf)
        costs[word, place % 64] = self.costs
        packed = np.packbits(holds.transpose(0, 2, 1), axis=2, bitorder="little")
        return _Words(first, np.ascontiguousarray(packed).view("<u8")[:, :, 0].copy(), costs)


class _Words(NamedTuple):
    """The families as bitsets of 64, so that one OR excludes all with an unplaced parent."""

    first: Array  # each node's first word, and then the end
    holding: Array  # [word, u]: a bit for each of the word's families that has u as a parent
    costs: Array  # [word, bit]: that family's cost


class ClusterDuals(NamedTuple):
    """Multipliers y ≥ 0 for cluster inequalities, each given by the bit mask of C and a number j.

    The inequality says that at least j nodes of C have fewer than j parents in C. Every bound here
    is valid for any y ≥ 0, so the LP solver's tolerances cannot make it wrong.
    """

    clusters: Array
    js: Array
    duals: Array

    def take(self, kept: Array) -> "ClusterDuals":
        return ClusterDuals(*(part[kept] for part in self))

    @property
    def constant(self) -> float:
        """The constant term of the Lagrangian bound, Σ_C y_C · j."""
        return float(self.duals @ self.js)

    def costs(self, families: Families) -> Array:
        """Return each family's cost minus the duals of the inequalities that it helps to meet."""
        costs = families.costs.copy()
        for v in range(families.nodes):
            clusters, js, duals = self.take(self.clusters & BIT[v] != 0)
            own = families.of(v)
            costs[own] -= (np.bitwise_count(families.masks[own, None] & clusters) < js) @ duals
        return costs

    def fix_by_reduced_cost(self, families: Families, limit: float) -> Families:
        """Reduced-cost fixing: drop each family that takes the Lagrangian bound past `limit`."""
        costs = self.costs(families)
        least = families.least(costs)
        room = max(limit - least.sum() - self.constant, 0)
        return families.take(costs - least[families.children] <= room)

    def groups(self, nodes: int, largest: int) -> list[Array]:
        """Partition the nodes for the pattern databases, keeping the large duals within groups.

        This is average-linkage clustering. A pair of nodes has the weight Σ j · y_C / |C| over the
        clusters that hold both. The two groups with the highest mean weight between them are
        merged, for as long as any two together have at most `largest` nodes.
        """
        inside = members(self.clusters, nodes).astype(float)
        pull = inside.T @ (inside * (self.duals * self.js / inside.sum(axis=1))[:, None])
        label, size = np.arange(nodes), np.ones(nodes)
        while True:
            pairs = np.triu(np.outer(size, size), 1) * (size[:, None] + size <= largest)
            if not pairs.any():
                return [np.flatnonzero(label == each) for each in np.flatnonzero(size)]
            mean = np.where(pairs > 0, pull / np.maximum(pairs, 1), -1)
            a, b = divmod(int(mean.argmax()), nodes)
            pull[a] += pull[b]
            pull[:, a] += pull[:, b]
            label[label == b], size[a], size[b] = a, size[a] + size[b], 0


class LowerBound(NamedTuple):
    """The admissible heuristic h: a lower bound on the cost of the unplaced nodes R.

        h(R) = Σ_G table_G[R ∩ G] + Σ_C y_C · max(j − |C − R|, 0)

    The pattern database table_G holds the least cost of each subset of the group G, with cycles
    forbidden only within G. That already enforces the cluster inequalities within a group. So only
    the clusters C that cross groups are dualised, and the tables use the costs minus those duals.
    The same bound with y = 0 is sometimes higher, so both are computed and the larger is used.
    """

    group: Array  # of each node
    bit: Array  # each node's bit in an index into its group's table
    first: Array  # where each group's table starts, and then the end
    tables: Array  # one column with the crossing duals and, if there are any, one with y = 0
    crossing: ClusterDuals

    @classmethod
    def of(
        cls,
        families: Families,
        duals: ClusterDuals,
        groups: Sequence[Array],
        check: Callable[[], object],
    ) -> "LowerBound":
        group, bit = np.zeros((2, families.nodes), dtype=np.int64)
        crosses = np.ones(len(duals.duals), dtype=bool)
        for number, nodes in enumerate(groups):
            group[nodes], bit[nodes] = number, 1 << np.arange(len(nodes))
            crosses &= duals.clusters & ~BIT[nodes].sum() != 0
        crossing = duals.take(crosses)
        costs = [crossing.costs(families), families.costs] if crosses.any() else [families.costs]
        first = np.cumsum([0, *(1 << len(nodes) for nodes in groups)])
        tables = np.empty((first[-1], len(costs)))
        for (column, own), (number, nodes) in product(enumerate(costs), enumerate(groups)):
            check()
            tables[first[number] : first[number + 1], column] = _pattern_database(
                families.starts, families.masks, own, nodes
            )
        return cls(group, bit, first, tables, crossing)

    @property
    def of_all(self) -> float:
        """The bound on the cost of a whole network."""
        totals = self.tables[self.first[1:] - 1].sum(axis=0)
        return float(max(totals[0] + self.crossing.constant, totals[-1]))


@compiled
def _pattern_database(starts: Array, masks: Array, costs: Array, group: Array) -> Array:
    """Return the pattern database of a group G: each subset T's least cost if it is placed last.

    With best_v[A] the least cost of a family of v whose parents in G lie within A:

        table[∅] = 0,    table[T] = min over v in T of best_v[G − T] + table[T − v]
    """
    size, whole = len(group), (1 << len(group)) - 1
    best = np.empty((whole + 1, size))
    for subset in range(whole + 1):
        for i in range(size):
            best[subset, i] = np.inf
    for i in range(size):
        for family in range(starts[group[i]], starts[group[i] + 1]):
            parents = 0
            for place in range(size):
                parents |= count_bits(masks[family] & BIT[group[place]]) << place
            best[parents, i] = min(best[parents, i], costs[family])
    table = np.empty(whole + 1)
    table[0] = 0
    for subset in range(1, whole + 1):
        rest = subset
        while rest:
            smaller, rest = subset ^ (rest & -rest), rest & (rest - 1)
            for i in range(size):
                best[subset, i] = min(best[subset, i], best[smaller, i])
    for subset in range(1, whole + 1):
        least, rest = np.inf, subset
        while rest:
            i, rest = lowest_bit(rest), rest & (rest - 1)
            least = min(least, best[whole ^ subset, i] + table[subset ^ (1 << i)])
        table[subset] = least
    return table


@compiled
def _successors(
    states: Array, g: Array, words: _Words, wanted: Array, bound: LowerBound, limit: float
) -> tuple[Array, Array, Array]:
    """Expand each state. Return the successors with g + h ≤ limit, and their g and g + h."""
    nodes, room, count = len(wanted), len(states) * len(wanted), 0
    found, found_g, found_f = np.empty(room, dtype=np.uint64), np.empty(room), np.empty(room)
    h, scratch = np.empty(nodes), (np.empty(len(bound.first), dtype=np.int64), np.empty(nodes))
    unplaced = np.empty(nodes, dtype=np.uint64)  # all ones, or 0
    for i in range(len(states)):
        _bounds_after_each(bound, states[i], h, scratch)
        forced = _forced_node(wanted, states[i])
        for v in range(nodes):
            unplaced[v] = np.uint64(0) if states[i] & BIT[v] else ~np.uint64(0)
        for v in range(nodes):
            if unplaced[v] and forced in (_NO_NODE, v) and h[v] < np.inf:
                cost = _cheapest(words, v, unplaced, limit - g[i] - h[v])
                if cost < np.inf:
                    found[count], found_g[count] = states[i] | BIT[v], g[i] + cost
                    found_f[count] = found_g[count] + h[v]
                    count += 1
    return found[:count], found_g[:count], found_f[:count]


@inner_loop
def _cheapest(words: _Words, v: int, unplaced: Array, room: float) -> float:
    """Return the cost of v's cheapest family with no unplaced parent, or infinity past `room`."""
    for word in range(words.first[v], words.first[v + 1]):
        if words.costs[word, 0] > room:
            break
        ruled_out = np.uint64(0)
        for u in range(len(unplaced)):
            ruled_out |= words.holding[word, u] & unplaced[u]
        if ~ruled_out:
            cost: float = words.costs[word, lowest_bit(~ruled_out)]
            return cost if cost <= room else np.inf
    return np.inf


@inner_loop
def _bounds_after_each(
    bound: LowerBound, state: np.uint64, h: Array, scratch: tuple[Array, Array]
) -> None:
    """Set h[v] to h(R − v), for each node v in the set R of nodes that `state` has not placed."""
    (entries, own_duals), (clusters, js, duals), tables = scratch, bound.crossing, bound.tables
    for group in range(len(entries)):
        entries[group] = bound.first[group]
    for v in range(len(h)):
        entries[bound.group[v]] += 0 if state & BIT[v] else bound.bit[v]
        own_duals[v] = 0.0
    dual_term = 0.0
    for c in range(len(clusters)):
        due = js[c] - count_bits(state & clusters[c])
        if due > 0:
            dual_term, rest = dual_term + due * duals[c], clusters[c] & ~state
            while rest:
                own_duals[lowest_bit(rest)] += duals[c]
                rest &= rest - BIT[0]
    for v in range(len(h)):
        if not state & BIT[v]:
            with_duals, without = dual_term - own_duals[v], 0.0
            for group in range(len(entries) - 1):
                entry = entries[group] - (bound.bit[v] if group == bound.group[v] else 0)
                with_duals, without = with_duals + tables[entry, 0], without + tables[entry, -1]
            h[v] = max(with_duals, without)


@inner_loop
def _forced_node(wanted: Array, state: np.uint64) -> int:
    """The dominance rule: return the first unplaced node whose `wanted` parents are all placed.

    Return _NO_NODE if there is none.
    """
    for v in range(len(wanted)):
        if not state & BIT[v] and not wanted[v] & ~state:
            return v
    return _NO_NODE


@compiled
def _may_be_next(wanted: Array, states: Array, v: int) -> Array:
    """Mark the states in which the dominance rule allows v to be placed next."""
    marks = np.empty(len(states), dtype=np.bool_)
    for i in range(len(states)):
        forced = _forced_node(wanted, states[i])
        marks[i] = forced in (_NO_NODE, v)
    return marks


class Steps(NamedTuple):
    """The edges of the order graph into one layer. Each places one node, with one family."""

    states: Array  # the index of each edge's end in this layer, ascending
    earlier: Array  # the index of its start in the layer before
    families: Array


class BeamSearch:
    """A beam search through the layers, which keeps the states with g + h ≤ `limit`.

    If a layer has more than `width` states, it keeps those of least g + h, or with `all_or_nothing`
    raises TooLarge. Every network lost in that way costs at least `least_dropped`, so even a narrow
    beam gives a dual bound, and one that drops nothing is exact.

    Without a `slack`, the dominance rule preserves one optimum. With one, it preserves every
    network that costs at most `slack` more than the optimum.
    """

    def __init__(
        self,
        families: Families,
        bound: LowerBound,
        limit: float,
        width: int,
        check: Callable[[], object],
        slack: float | None = None,
        all_or_nothing: bool = False,
    ) -> None:
        self.families, self.limit, self.least_dropped = families, float(limit), np.inf
        self._bound, self._width, self._check = bound, width, check
        self._wanted, self._all_or_nothing = families.wanted(slack), all_or_nothing
        self.layers = [(np.zeros(1, dtype=np.uint64), np.zeros(1))]  # ascending states, and g
        while len(self.layers) <= families.nodes and len(self.layers[-1][0]):
            self.layers.append(self._next_layer(*self.layers[-1]))
        self.cost = float(self.layers[-1][1].min(initial=np.inf))

    @property
    def states(self) -> int:
        return sum(len(states) for states, _ in self.layers)

    def best(self) -> Array:
        """Return the families of the cheapest network found, in the order of placing."""
        families, state, chosen = self.families, self.layers[-1][0][0], []
        for states, g in self.layers[-2::-1]:
            before = state & ~BIT[: families.nodes]
            places = np.minimum(np.searchsorted(states, before), len(states) - 1)
            so_far = np.where((states[places] == before) & (before != state), g[places], np.inf)
            fits = families.masks & ~before[families.children] == 0
            chosen.append(
                np.where(fits, so_far[families.children] + families.costs, np.inf).argmin()
            )
            state = before[families.children[chosen[-1]]]
        return np.array(chosen[::-1])

    def steps(self) -> list[Steps]:
        """Return the edges on any full path of cost within the limit, by layer from the last."""
        found: list[Steps] = []
        alive, to_finish = np.zeros(1, dtype=np.intp), np.zeros(1)
        for (states, _), (earlier, g) in zip(self.layers[:0:-1], self.layers[-2::-1], strict=True):
            self._check()
            parts, kept = [], sum(len(each.states) for each in found)
            for part in self._steps_into(states[alive], self.limit - to_finish, earlier, g):
                parts.append(part)
                if (kept := kept + len(part[0])) > _MOST_STEPS:
                    raise TooLarge
            ends, places, families = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(ends, kind="stable")
            found.append(
                Steps(*(x[order].astype(np.int32) for x in (alive[ends], places, families)))
            )
            least = np.full(len(earlier), np.inf)
            np.minimum.at(least, places, to_finish[ends] + self.families.costs[families])
            alive = np.flatnonzero(least < np.inf)
            to_finish = least[alive]
        return found

    def best_by(self, gains: Array) -> Array:
        """Return the families of the network with the highest sum of `gains`, along `steps`.

        This is a longest path. The limit must admit only tied optima, so that any path along those
        edges is itself within the limit.
        """
        steps, total, choices = self.steps()[::-1], np.zeros(1), []
        for (ends, earlier, families), (states, _) in zip(steps, self.layers[1:], strict=True):
            totals = total[earlier] + gains[families]
            total = np.full(len(states), -np.inf)
            np.maximum.at(total, ends, totals)
            choices.append(np.zeros(len(states), dtype=np.intp))
            choices[-1][ends[totals == total[ends]]] = np.flatnonzero(totals == total[ends])
        state, chosen = 0, []
        for (_, earlier, families), choice in zip(steps[::-1], choices[::-1], strict=True):
            chosen.append(families[choice[state]])
            state = earlier[choice[state]]
        return np.array(chosen[::-1])

    def networks(self, width: int) -> tuple[Array, Array]:
        """Return the networks within the limit, as a family for each node, and their costs.

        The paths of the order graph are expanded backwards, from the sinks. A network has many
        topological orders, so equal partial networks are merged by a hash: the sum of a random tag
        for each family. If a layer has more than `width` partial networks, the costliest are
        dropped, which lowers `least_dropped`.
        """
        costs = self.families.costs
        if self.cost == np.inf:  # the beam has dropped every network
            raise TooLarge
        tags = random_tags(len(costs))
        state, spent, key, trail = np.zeros(1, np.int32), np.zeros(1), np.zeros(1, np.uint64), []
        for steps, (_, g) in zip(self.steps(), self.layers[-2::-1], strict=True):
            first, last = (np.searchsorted(steps.states, state, side) for side in ("left", "right"))
            least_after = costs[steps.families] + g[steps.earlier]
            parts: list[tuple[Array, ...]] = []
            for part, step in _ranges(first, last):
                self._check()
                ok = (total := spent[part] + least_after[step]) <= min(
                    self.limit, self.least_dropped
                )
                part, step = part[ok], step[ok]
                parts.append((key[part] + tags[steps.families[step]], total[ok], part, step))
                if sum(len(each[0]) for each in parts) > width + _PENDING:
                    parts = [self._distinct(parts, width)]
            key, _, part, step = self._distinct(parts, width)
            state, spent = steps.earlier[step], spent[part] + costs[steps.families[step]]
            trail.append((part.astype(np.int32), steps.families[step]))
        chosen = np.empty((len(spent), self.families.nodes), dtype=np.int32)
        each = part = np.arange(len(spent))
        while trail:
            previous, families = trail.pop()
            chosen[each, self.families.children[families[part]]] = families[part]
            part = previous[part]
        return chosen, spent

    def _next_layer(self, states: Array, g: Array) -> tuple[Array, Array]:
        parts, words = [(states[:0], g[:0], g[:0])], self.families.in_words
        for start in range(0, len(states), _BLOCK):
            self._check()
            block = slice(start, start + _BLOCK)
            found = _successors(
                states[block], g[block], words, self._wanted, self._bound, self.limit
            )
            parts.append((found[0].copy(), found[1].copy(), found[2].copy()))
            if sum(len(part[0]) for part in parts) > self._width + _PENDING:
                parts = [self._merged(parts)]
        return self._merged(parts)[:2]

    def _merged(self, parts: list[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
        """Keep each state once, at its least cost."""
        states, g, f = map(np.concatenate, zip(*parts, strict=True))
        if not len(states):
            return states, g, f
        order = np.argsort(states)
        states = states[order]
        first = np.flatnonzero(np.append(True, states[1:] != states[:-1]))
        g, f = (np.minimum.reduceat(values[order], first) for values in (g, f))
        if len(first) > self._width and self._all_or_nothing:
            raise TooLarge
        kept = self._most_promising(f, self._width)
        return states[first][kept], g[kept], f[kept]

    def _distinct(self, parts: list[tuple[Array, ...]], width: int) -> tuple[Array, ...]:
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        _, first = np.unique(columns[0], return_index=True)
        kept = first[self._most_promising(columns[1][first], width)]
        return tuple(column[kept] for column in columns)

    def _most_promising(self, totals: Array, width: int) -> Array | slice:
        if len(totals) <= width:
            return slice(None)
        order = np.argpartition(totals, width)
        self.least_dropped = min(self.least_dropped, float(totals[order[width]]))
        return np.sort(order[:width])

    def _steps_into(
        self, states: Array, room: Array, earlier: Array, g: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the edges from `earlier` into `states` with g + cost ≤ `room`, as in `Steps`."""
        families = self.families
        for v in range(families.nodes):
            ends = np.flatnonzero(states & BIT[v])
            before = states[ends] ^ BIT[v]
            places = np.minimum(np.searchsorted(earlier, before), len(earlier) - 1)
            ok = (earlier[places] == before) & _may_be_next(self._wanted, before, v)
            ends, places, before, own = ends[ok], places[ok], before[ok], families.of(v)
            count = np.searchsorted(families.costs[own], room[ends] - g[places], "right")
            for pair, family in _ranges(np.full(len(count), own.start), own.start + count):
                fits = families.masks[family] & ~before[pair] == 0
                yield ends[pair[fits]], places[pair[fits]], family[fits]


def _ranges(first: Array, last: Array) -> Iterator[tuple[Array, Array]]:
    """Yield all pairs (i, k) with first[i] ≤ k < last[i], in chunks that fit in memory."""
    counts = last - first
    edges = np.searchsorted(np.cumsum(counts), np.arange(_PENDING, counts.sum(), _PENDING))
    for piece in np.split(np.arange(len(counts)), edges):
        owners, ends = piece.repeat(counts[piece]), np.cumsum(counts[piece])
        yield owners, np.arange(len(owners)) + (last[piece] - ends).repeat(counts[piece])
