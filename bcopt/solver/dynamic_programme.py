"""Dynamic programming over the orders of the nodes, bounded by the duals of cluster cuts.

The problem is to give each node one parent set, with no cycle and at the least cost. Nodes are
placed one at a time, sources first, and each takes its cheapest parent set among those placed.
A *state* is the set S of placed nodes, as the bits of one integer, and g(S) is its least cost. A
lower bound h on the cost of the rest prunes the states. The search over subsets and its pattern
databases follow Yuan and Malone (2013). `docs/model.md` derives the bounds.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.parent_sets import random_tags

MOST_NODES = 64
BIT = np.uint64(1) << np.arange(MOST_NODES, dtype=np.uint64)
_BLOCK = 16_384  # states that are expanded together, so that their arrays stay in the cache
_PENDING = 2_000_000  # candidates, at about 50 bytes each, before their duplicates are merged
_MOST_STEPS = 8_000_000  # that are kept for a listing, at about 20 bytes each
_NO_NODE = -1


class TooLarge(Exception):
    """A pass would take too much memory."""


def members(masks: Array, nodes: int) -> Array:
    """Spell out sets of nodes, as a row of Booleans for each."""
    in_bytes = np.ascontiguousarray(masks, dtype="<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(in_bytes, axis=1, count=nodes, bitorder="little").view(bool)


class Families:
    """Every node's parent sets, cheapest first. `rows` says where each came from."""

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
        """Return what the median node loses by its cheapest family that is not its best."""
        steps = self.least(np.where(self.costs > tie, self.costs, np.inf))
        return float(np.median(steps[steps < np.inf])) if (steps < np.inf).any() else np.inf

    def wanted(self, slack: float | None) -> Array:
        """Return the parents that each node waits for.

        They are those of its cheapest family, or of all that cost at most `slack` more. Once they
        are placed, placing the node at once loses nothing.
        """
        first = self.starts[:-1]
        if slack is None:
            return self.masks[first]
        is_close = self.costs <= self.costs[first][self.children] + slack
        return np.bitwise_or.reduceat(np.where(is_close, self.masks, np.uint64(0)), first)

    def cheapest(self, v: int, states: Array, room: Array) -> Array:
        """Return the cost of v's cheapest family within each state, or infinity past its `room`."""
        costs, tables = self.costs[self.of(v)], self._allowed_by_byte[v]
        found, waiting = np.full(len(states), np.inf), np.arange(len(states))
        in_bytes, first = states.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8), 0
        # Most states find a family in the first word, so the later ones are read ever more at once.
        while len(waiting):
            last = 4 * first + 1
            words = tables[0, :, first:last].take(in_bytes[:, 0], axis=0)
            for byte in range(1, len(tables)):
                words &= tables[byte, :, first:last].take(in_bytes[:, byte], axis=0)
            place = (words != 0).argmax(axis=1) if first else 0
            word = words[np.arange(len(words)), place] if first else words[:, 0]
            family = 64 * (first + place) + np.bitwise_count(~word & (word - 1)).astype(np.intp)
            has_one = word != 0
            found[waiting[has_one]] = costs[family[has_one]]
            if 64 * last >= len(costs):
                break
            goes_on = ~has_one & (room[waiting] >= costs[64 * last])
            waiting, in_bytes, first = waiting[goes_on], in_bytes[goes_on], last
        return found

    @cached_property
    def _allowed_by_byte(self) -> list[Array]:
        """For each node, each byte of a state and each value of it: the families that it allows.

        They are bits, in words of 64. A state allows those that all its bytes do.
        """
        tables, count = [], -(-self.nodes // 8)
        for v in range(self.nodes):
            masks = self.masks[self.of(v)]
            lacks = np.zeros((8 * count + 1, -(-len(masks) // 64) * 64), dtype=bool)
            lacks[:-1, : len(masks)], lacks[-1, : len(masks)] = ~members(masks, 8 * count).T, True
            bits = np.packbits(lacks, axis=1, bitorder="little").view("<u8")
            table = np.tile(bits[-1], (count, 1, 1))
            for bit in range(8):
                table = np.concatenate([table & bits[bit:-1:8, None], table], axis=1)
            tables.append(table)
        return tables


class Prices(NamedTuple):
    """A dual y ≥ 0 for each of some clusters C, in which j or more nodes have under j parents.

    Every bound here holds for any such y, so the solver's tolerances play no part.
    """

    clusters: Array
    js: Array
    duals: Array

    def take(self, kept: Array) -> "Prices":
        return Prices(*(part[kept] for part in self))

    @property
    def worth(self) -> float:
        return float(self.duals @ self.js)

    def costs(self, families: Families) -> Array:
        """Return each cost, less the duals of the clusters that its family counts for."""
        costs = families.costs.copy()
        for v in range(families.nodes):
            clusters, js, duals = self.take(self.clusters & BIT[v] != 0)
            own = families.of(v)
            costs[own] -= (np.bitwise_count(families.masks[own, None] & clusters) < js) @ duals
        return costs

    def affordable(self, families: Families, limit: float) -> Families:
        """Drop the families whose reduced cost alone takes the bound past a limit."""
        costs = self.costs(families)
        least = families.least(costs)
        room = max(limit - least.sum() - self.worth, 0)
        return families.take(costs - least[families.children] <= room)

    def groups(self, nodes: int, largest: int) -> list[Array]:
        """Part the nodes so that most of the duals lie within the groups.

        Two nodes are drawn together by y / |C| for each cluster that holds both. The two groups
        with the highest mean pull between them are merged, for as long as any two fit.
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


class Bound:
    """A lower bound on the cost of the nodes R that are still to be placed.

        h(R) = Σ_G table_G[R ∩ G] + Σ_C y_C · max(j − |C − R|, 0)

    A group's table, or pattern database, is the least priced cost of some of its nodes with no
    cycle among them. It settles the clusters within the group, so only the others are priced.
    """

    def __init__(
        self,
        families: Families,
        prices: Prices,
        groups: Sequence[Array],
        check: Callable[[], object],
    ) -> None:
        crossing = np.ones(len(prices.duals), dtype=bool)
        for group in groups:
            crossing &= prices.clusters & ~BIT[group].sum() != 0
        self._prices = prices = prices.take(crossing)
        self._refunds = members(prices.clusters, families.nodes) * prices.duals[:, None]
        costs = prices.costs(families)
        self._tables = [
            (group, _pattern_database(families, costs, group, check)) for group in groups
        ]
        self.of_all = prices.worth + sum(table[-1] for _, table in self._tables)

    def after_each(self, states: Array, left: Array) -> Array:
        """Return h(R − v) for each state and each node v that is `left` in it."""
        entries, h = [], np.empty(left.shape)
        for group, table in self._tables:
            steps = 1 << np.arange(len(group))
            index = (left[:, group] @ steps.astype(np.float32)).astype(np.intp)
            entries.append(table[index])
            h[:, group] = table[index[:, None] ^ steps]
        # An entry may be infinite, so the other groups' are added up and none is subtracted.
        for number, (group, _) in enumerate(self._tables if len(entries) > 1 else ()):
            h[:, group] += np.sum(entries[:number] + entries[number + 1 :], axis=0)[:, None]
        clusters, js, duals = self._prices
        if len(duals):
            due = js - np.minimum(np.bitwise_count(states[:, None] & clusters), js)
            h += (due @ duals)[:, None] - (due > 0).astype(float) @ self._refunds
        return h


def _pattern_database(
    families: Families, costs: Array, group: Array, check: Callable[[], object]
) -> Array:
    """Return, for each subset T of a group, its least cost when every node outside T is placed."""
    size = len(group)
    # First each node's least cost with its parents in the group held to each subset.
    best = np.full((size, 1 << size), np.inf)
    for i, v in enumerate(group.tolist()):
        check()
        own = families.of(v)
        parents = members(families.masks[own], families.nodes)[:, group] @ (1 << np.arange(size))
        np.minimum.at(best[i], parents, costs[own])
        for bit in range(size):
            halves = best[i].reshape(-1, 2, 1 << bit)
            # NumPy is slow along a short last axis, so those are taken one column at a time.
            for half in np.moveaxis(halves, 2, 0) if bit < 3 else [halves]:
                np.minimum(half[:, 1], half[:, 0], out=half[:, 1])
    table, sizes = np.full(1 << size, np.inf), np.bitwise_count(np.arange(1 << size))
    table[0] = 0
    for count in range(1, size + 1):
        check()
        subsets = np.flatnonzero(sizes == count)
        least, placed = np.full(len(subsets), np.inf), subsets ^ (len(table) - 1)
        for i in range(size):  # for a node outside the subset, the entry is still infinite
            np.minimum(least, best[i].take(placed) + table.take(subsets ^ (1 << i)), out=least)
        table[subsets] = least
    return table


class Steps(NamedTuple):
    """The ways into one layer's states: each from a state of the layer before, by one family."""

    states: Array  # ascending places in the layer
    earlier: Array
    families: Array


class Pass:
    """One sweep through the layers of states, keeping those with g + h ≤ `limit`.

    Past `width` states in a layer it keeps the most promising, or with `all_or_nothing` raises
    TooLarge. Whatever it has lost costs at least `cut`. Without a `slack` it keeps one optimum.
    With one, it keeps every network that costs at most so much more than the optimum.
    """

    def __init__(
        self,
        families: Families,
        bounds: Sequence[Bound],
        limit: float,
        width: int,
        check: Callable[[], object],
        slack: float | None = None,
        all_or_nothing: bool = False,
    ) -> None:
        self.families, self.limit, self.cut = families, limit, np.inf
        self._bounds, self._width, self._check = bounds, width, check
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
        """Return the steps that lie on a network within the limit, for each layer from the last."""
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
        """Return the families of the network that gains most, among those within the limit."""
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

        They are built from their sinks. One can be built in many orders, so equal parts of
        networks are merged, by the sum of a random tag for each family. Past `width` parts the
        costliest go, which lowers `cut`.
        """
        costs = self.families.costs
        if self.cost == np.inf:  # the pass has lost them all
            raise TooLarge
        tags = random_tags(len(costs))
        state, spent, key, trail = np.zeros(1, np.int32), np.zeros(1), np.zeros(1, np.uint64), []
        for steps, (_, g) in zip(self.steps(), self.layers[-2::-1], strict=True):
            first, last = (np.searchsorted(steps.states, state, side) for side in ("left", "right"))
            least_after = costs[steps.families] + g[steps.earlier]
            parts: list[tuple[Array, ...]] = []
            for part, step in _ranges(first, last):
                self._check()
                ok = (total := spent[part] + least_after[step]) <= min(self.limit, self.cut)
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
        parts = [(states[:0], g[:0], g[:0])]
        for start in range(0, len(states), _BLOCK):
            self._check()
            parts += self._expand(states[start : start + _BLOCK], g[start : start + _BLOCK])
            if sum(len(part[0]) for part in parts) > self._width + _PENDING:
                parts = [self._merged(parts)]
        return self._merged(parts)[:2]

    def _expand(self, states: Array, g: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the states that follow some others within the limit, with their g and g + h."""
        left = ~members(states, self.families.nodes)
        in_floats = left.astype(np.float32)
        least = self._bounds[0].after_each(states, in_floats)
        for bound in self._bounds[1:]:
            np.maximum(least, bound.after_each(states, in_floats), out=least)
        least += g[:, None]
        forced = self._forced(states, left)[:, None]
        may_follow = left & ((forced == _NO_NODE) | (forced == np.arange(left.shape[1])))
        by_node = np.ascontiguousarray((may_follow & (least <= self.limit) & (least < np.inf)).T)
        for v in np.flatnonzero(by_node.any(axis=1)).tolist():
            rows = np.flatnonzero(by_node[v])
            room = self.limit - (total := least[rows, v])
            cost = self.families.cheapest(v, states[rows], room)
            ok = (cost <= room) & (cost < np.inf)
            rows, cost = rows[ok], cost[ok]
            yield states[rows] | BIT[v], g[rows] + cost, total[ok] + cost

    def _forced(self, states: Array, left: Array) -> Array:
        """Return each state's first node that has nothing more to wait for, or _NO_NODE."""
        is_ready = left & (self._wanted & ~states[:, None] == 0)
        return np.where(is_ready.any(axis=1), is_ready.argmax(axis=1), _NO_NODE)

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
        self.cut = min(self.cut, float(totals[order[width]]))
        return np.sort(order[:width])

    def _steps_into(
        self, states: Array, room: Array, earlier: Array, g: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield places among `states` and `earlier`, and the families that join them in time."""
        families = self.families
        for v in range(families.nodes):
            ends = np.flatnonzero(states & BIT[v])
            before = states[ends] ^ BIT[v]
            places = np.minimum(np.searchsorted(earlier, before), len(earlier) - 1)
            forced = self._forced(before, ~members(before, families.nodes))
            ok = (earlier[places] == before) & ((forced == _NO_NODE) | (forced == v))
            ends, places, before, own = ends[ok], places[ok], before[ok], families.of(v)
            count = np.searchsorted(families.costs[own], room[ends] - g[places], "right")
            for pair, family in _ranges(np.full(len(count), own.start), own.start + count):
                fits = families.masks[family] & ~before[pair] == 0
                yield ends[pair[fits]], places[pair[fits]], family[fits]


def _ranges(first: Array, last: Array) -> Iterator[tuple[Array, Array]]:
    """Yield every i with every number from first[i] up to last[i], in pieces that fit in memory."""
    counts = last - first
    edges = np.searchsorted(np.cumsum(counts), np.arange(_PENDING, counts.sum(), _PENDING))
    for piece in np.split(np.arange(len(counts)), edges):
        owners, ends = piece.repeat(counts[piece]), np.cumsum(counts[piece])
        yield owners, np.arange(len(owners)) + (last[piece] - ends).repeat(counts[piece])
